"""A training sample's output at temperature T: the law exp(−[(z − ω)²/2V + loss(z)]/T).

It is log-concave with its mode at the proximal point η, so a few panels about η integrate it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quenched.numerics.compilation import in_chunks
from quenched.numerics.functions import Staged
from quenched.numerics.panels import ORDER, legendre, row_panels
from quenched.support.checks import Floats
from quenched.theory.statics.scalar_loss import Mesh, ScalarLoss

_DEPTH = 40.0
"""The law is cut off where its logarithm has fallen by this much."""
_MODES_AT_ONCE, _PANELS_AT_ONCE = 512, 512


class Modes(NamedTuple):
    """One entry for each sample."""

    point: Floats
    force: Floats
    loss: Floats
    label: Floats
    response: Floats
    first: Floats
    last: Floats
    """Beyond these outputs a naive formula overflows, and the loss goes on as a straight line."""


class OutputLaw:
    """Panels about each mode. With ω = η − Vg they serve any nearby V, as those of a `Mesh` do."""

    def __init__(self, loss: Staged, modes: Modes, cuts: Floats, temperature: float) -> None:
        """`cuts` are the outputs (sample, cut) at which the loss changes its character."""
        self.modes, self.temperature, table = modes, temperature, np.array(modes).T
        ends = in_chunks(lambda part: _ends(loss, part, temperature), _MODES_AT_ONCE, table)
        inner = (cuts - modes.point[:, None]).clip(ends[:, :1], ends[:, 1:])
        # The first panel is never empty, so that a sample whose mode is NaN keeps its place.
        edges = np.nan_to_num(np.hstack([ends, inner, 0 * ends[:, :1]]))
        edges[:, 0] = np.minimum(edges[:, 0], -1e-300)
        self._sample, starts, widths = row_panels(edges)
        self._firsts = self._sample.searchsorted(np.arange(len(table)))
        panels = np.c_[table[self._sample], starts, widths]
        # The rows are z − η, the loss, its slope + g, and the weight without the Gaussian factor.
        self._nodes = in_chunks(
            lambda part: _nodes(loss, part, temperature), _PANELS_AT_ONCE, panels, result_axis=1
        )

    def _weighted(self, response: Floats) -> Callable[[Any], Floats]:
        """The function that takes the mean of values at the nodes, for each sample's V."""
        shift, width = self._nodes[0], self.temperature * response[self._sample, None]
        weight = self._nodes[3] * np.exp(shift * shift * (-0.5 / width))
        mass = np.add.reduceat(weight @ np.ones(ORDER), self._firsts)
        return lambda x: np.add.reduceat(np.einsum("pn,pn->p", weight, x), self._firsts) / mass

    def errors(self, response: Floats) -> Floats:
        """The mean loss, squared error and misclassification. Zero has to be among the cuts."""
        (shift, loss, *_), mean = self._nodes, self._weighted(response)
        output = self.modes.point[self._sample, None] + shift
        label = self.modes.label[self._sample, None]
        return np.array([mean(loss), mean((output - label) ** 2), mean(1.0 * (output * label < 0))])

    def mean_force(self, response: Floats) -> Floats:
        """g alone, from the mean output, which is continuous even if a kink is not among the cuts."""
        return np.array([self.modes.force + self._weighted(response)(self._nodes[0]) / response])

    def forces(self, response: Floats) -> Floats:
        """g and −∂g/∂ω. Integration by parts gives each two forms, of which one may cancel."""
        (shift, _, slope, _), mean = self._nodes, self._weighted(response)
        force, width = self.modes.force, self.temperature * response
        moved, bend = mean(shift), mean(slope)
        kept = (mean(shift * shift) - moved**2) / width
        by_slope = force - bend, (mean(slope * shift) - bend * moved) / width
        by_output = force + moved / response, (1 - kept) / response
        return np.where(kept > 0.5, by_slope, by_output)


@dataclass
class ThermalMesh(Mesh):
    law: OutputLaw

    def serves(self, response: float) -> bool:
        return 0.7 * self.response <= response <= 1.3 * self.response

    def _at(self, means: Callable[[Floats], Floats], response: float) -> Floats:
        responses = self.law.modes.response * (response / self.response)
        return means(responses).reshape(-1, *self.offset.shape)

    def errors(self, response: float) -> tuple[Floats, Floats, Floats]:
        loss, mse, wrong = self._at(self.law.errors, response)
        return loss, mse, wrong

    def forces(self, response: float, stretch: Floats) -> tuple[Floats, Floats]:
        force, stiffness = self._at(self.law.forces, response)
        return force, stiffness * stretch


class ThermalLoss(ScalarLoss):
    def __init__(self, loss: Staged, labels: list[float], temperature: float) -> None:
        super().__init__(loss, labels)
        self.temperature = temperature

    def completed(self, mesh: Mesh) -> Mesh:
        if not mesh.response:
            return mesh
        point, force, _, loss = mesh.solved.reshape(4, -1)
        case = np.repeat(mesh.case, ORDER)
        own, response = mesh.cases.label[case], mesh.cases.responses(mesh.response)[case]
        label, first, last = self.reach[:, own]
        modes = Modes(point, force, loss, label, response, first, last)
        law = OutputLaw(self.loss, modes, self.landmarks[own], self.temperature)
        return ThermalMesh(**vars(mesh), law=law)


def loss_at(loss: Staged, labels: list[float], temperature: float) -> ScalarLoss:
    return ThermalLoss(loss, labels, temperature) if temperature else ScalarLoss(loss, labels)


def _rise(loss: Staged, table: Array, shift: Array) -> tuple[Array, Array, Array]:
    """At η + shift (sample, node): the loss, its slope + g, and its height above the tangent."""
    point, force, at_mode, label, _, first, last = table.T[:7, :, None]
    z = point + shift
    inside = jnp.clip(z, first, last)

    def values(z: Array) -> Array:
        return jnp.asarray(jax.vmap(jax.vmap(loss, (0, None)))(z, label[:, 0]), float)

    value, slope = jax.jvp(values, (inside,), (jnp.ones_like(inside),))
    value += slope * (z - inside)
    height = jnp.maximum(value - at_mode + force * (z - point), 0)
    return value, slope + force, height


@jax.jit
def _ends(loss: Staged, table: Array, temperature: Array) -> Array:
    """The shifts (sample, side) at which the law is cut off, to 3%, by bisection of their logs."""
    response = table[:, 4:5]

    def halve(step: Array, shift: Array) -> Array:
        trial = shift * jnp.exp(-16 * 0.5**step)
        height = _rise(loss, table, trial)[2] + trial**2 / (2 * response)
        return jnp.where(height < _DEPTH * temperature, shift, trial)

    widest = jnp.sqrt(2 * _DEPTH * temperature * response) * jnp.array([-1.0, 1.0])
    return jnp.asarray(jax.lax.fori_loop(0, 10, halve, widest))


@jax.jit
def _nodes(loss: Staged, panels: Array, temperature: Array) -> Array:
    nodes, weights = legendre(ORDER)
    start, width = panels[:, -2:-1], panels[:, -1:]
    shift = start + width * nodes
    value, slope, height = _rise(loss, panels, shift)
    weight = width * weights * jnp.exp(-height / temperature)
    felt = height < jnp.inf
    return jnp.stack([shift, *(jnp.where(felt, x, 0) for x in (value, slope, weight))])
