"""The posterior of up to three fields for any link, by quasi-Monte Carlo around each ω."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri

from quenched.model.linked import LinkedData
from quenched.numerics.compilation import fused_kernel, padded
from quenched.numerics.gaussians import safe_log
from quenched.numerics.matrices import inverse_root, on_eigenvalues, square_root
from quenched.numerics.normal_points import normal_points
from quenched.numerics.sobol import sobol
from quenched.posterior.channel import Channel, Moments, Observed, from_whitened
from quenched.posterior.labels import LabelLaw
from quenched.posterior.level_sets import WIDENING, level_set_sums
from quenched.support.checks import Floats

MAX_DIRECTIONS = 3
_BLOCK = 64
_COPIES = 16


class MultiIndex(Channel):
    resolution = 2e-2

    def __init__(self, data: LinkedData, law: LabelLaw) -> None:
        self.gram, self.directions = data.gram(), data.directions
        probe = square_root(self.gram) @ (1.5 * normal_points(self.directions, 2**14, 1)[0][0])
        outputs = np.asarray(clean_outputs(law, probe))
        self.law = law.with_values(outputs)
        self.discrete = len(self.law.values) > 0
        self.real = data.label_kind == "real"
        self.noise = data.label_noise
        self.noise_variance = data.added_variance
        values, counts = np.unique(outputs, return_counts=True)
        self.plateaus = values[counts > 12]
        """Outputs that the link takes with a probability, not a density."""
        self.stepped = bool(np.isin(outputs, self.plateaus).mean() > 0.999)

    def sample_noise(self, uniforms: Floats) -> Floats:
        return self.noise.apply(0 * uniforms, uniforms)

    def observe(self, labels: Floats) -> Observed:
        count, r = len(labels), self.directions
        if self.discrete:
            sums_of = partial(
                _discrete_sums, self.law, *normal_points(r, 256 << r, _COPIES, WIDENING)[:2]
            )
            labels = self.law.index_of(labels).astype(float)
            on_plateau: Any = np.zeros(count)
        else:
            rng, lines = np.random.default_rng(0), 0 if self.stepped else 16 << (r - 1)
            across = np.array([sobol(rng, r, max(lines, 2)) for _ in range(_COPIES)])[..., :lines]
            rule = ndtri(across[:, 1:]), self.sample_noise(across[:, 0])
            needed = self.law.added.spread_out or len(self.plateaus)
            points = normal_points(r, 128 << r if needed else 8, _COPIES, WIDENING)[0]
            sums_of = partial(level_set_sums, self.law, points, rule)
            on_plateau = np.isin(labels, self.plateaus) * float(self.law.added.exact_share > 0)

        def moments(omega: Floats, variance: Floats) -> Moments:
            table = padded(np.c_[labels, on_plateau, omega], count + -count % _BLOCK)
            blocks = table.reshape(-1, _BLOCK, r + 2).swapaxes(1, 2)
            sums = np.asarray(sums_of(blocks, square_root(variance))).reshape(-1, 1 + r + r * r)
            mass, one, two = np.split(sums[:count], [1, 1 + r], axis=1)
            # A label that no point explains is ignored, as if it said nothing.
            empty = mass < 1e-290
            two = (two + empty * np.eye(r).ravel()) / (mass + empty)
            unroot = inverse_root(variance)
            logs = safe_log(mass[:, 0] * ~empty[:, 0])
            return from_whitened(logs, one / (mass + empty), two.reshape(-1, r, r), unroot)

        return moments

    def precision(self, moments: Moments, variance: Floats) -> Floats:
        """−E[slope] and E[score²] agree as d → ∞, but at finite d each has its fault.

        The first lets q drift away from m while little is known, and the second breeds
        overconfidence once V is small, so each direction leans on the one that suits it.
        """
        slope = super().precision(moments, variance)
        squares = moments.score.T @ moments.score / len(moments.score)
        unknown = on_eigenvalues(lambda v: np.sqrt(np.minimum(v / self.gram[0, 0], 1)), variance)
        return np.asarray(slope + unknown @ (squares - slope) @ unknown)

    def error(self, q: Floats, variance: Floats) -> float:
        # Squared errors have heavier tails than error rates, and need a larger inner set.
        outer, inner, widening = (4096, 512, 1.3) if self.discrete else (2048, 2048, 1.5)
        means, weights, _ = normal_points(self.directions, outer, 1, widening)
        omega = (square_root(q) @ means[0]).reshape(self.directions, -1, _BLOCK).swapaxes(0, 1)
        points, masses, _ = normal_points(self.directions, inner, len(omega), widening)
        errors = _errors(self.law, self.real, omega, square_root(variance) @ points, masses)
        error = float(weights[0] @ np.ravel(errors))
        return (error if error > 1e-14 else 0.0) + self.noise_variance


@fused_kernel
def clean_outputs(law: LabelLaw, fields: Array) -> Array:
    return law.clean(fields)


@fused_kernel
def label_chances(law: LabelLaw, fields: Array) -> Array:
    return law.chances(law.clean(fields))


def outputs_around(law: LabelLaw, omega: Array, offsets: Array) -> Array:
    """The link at every column of `omega` plus every column of `offsets`, flattened."""
    return law.clean((omega[:, :, None] + offsets[:, None, :]).reshape(len(omega), -1))


@fused_kernel
def _discrete_sums(
    law: LabelLaw, points: Array, weights: Array, blocks: Array, root: Array
) -> Array:
    pairs = (points[:, :, None] * points[:, None]).reshape(len(points), -1, points.shape[-1])
    powers = jnp.concatenate([jnp.ones_like(weights)[:, None], points, pairs], 1) * weights[:, None]

    def of_block(block: tuple[Array, Array]) -> Array:
        table, copy = block
        chances = law.chances(outputs_around(law, table[2:], root @ points[copy]))
        chances = chances.reshape(len(chances), _BLOCK, -1)
        own = sum(jnp.where(table[0, :, None] == k, row, 0) for k, row in enumerate(chances))
        return own @ powers[copy].T

    return jnp.asarray(jax.lax.map(of_block, (blocks, jnp.arange(len(blocks)) % len(points))))


@fused_kernel
def _errors(law: LabelLaw, real: bool, omega: Array, offsets: Array, weights: Array) -> Array:
    def of_block(block: tuple[Array, Array]) -> Array:
        means, copy = block
        clean = outputs_around(law, means, offsets[copy])
        if not len(law.values):
            clean = clean.reshape(_BLOCK, -1)
            return (clean - (clean @ weights[copy])[:, None]) ** 2 @ weights[copy]
        chances = law.chances(clean).reshape(len(law.values), _BLOCK, -1) @ weights[copy]
        squares = jnp.sum(chances * (law.values[:, None] - law.values @ chances) ** 2, axis=0)
        return jnp.where(real, squares, 1 - chances.max(axis=0))

    return jnp.asarray(jax.lax.map(of_block, (omega, jnp.arange(len(omega)) % len(offsets))))
