"""Gaussian averages of the proximal map of a loss of one output, on panels that follow its kinks."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import erfc

from quenched.model.convexity import profile
from quenched.model.functions import Staged
from quenched.numerics.breaks import Trace
from quenched.numerics.proximal import scalar_proximal, slope_and_curvature
from quenched.numerics.quadrature import ORDER, Indices, Integrals, integrate, normal_density
from quenched.support.checks import Floats

GAUSSIAN_EDGES = np.array([-8.5, -3.5, 0, 3.5, 8.5])
WIDE_EDGES = np.array([-38, -17, *GAUSSIAN_EDGES, 17, 38])
"""A fresh sample's loss may grow exponentially, which moves its mass far into the tails."""
_LOG_CURVATURE_STEP = 3.0
_SMALL_CHUNK, _LARGE_CHUNK = 32, 512


class Steps(NamedTuple):
    """P(label = +1 | ν) as a staircase, each step of which may be blurred by a Gaussian."""

    thresholds: Floats
    levels: Floats
    blur: Floats
    """The variance of each step's blur."""


class Gate(NamedTuple):
    """The chance of a label where ω has the standard score x, and ν = correlation·x + √doubt·ξ."""

    steps: Steps
    correlation: float
    doubt: float

    def edges(self) -> Floats:
        thresholds, levels, blur = self.steps
        if blur[0]:
            thresholds, blur = thresholds[:1], np.array([np.abs(np.diff(levels)) @ blur])
        places = thresholds[:, None] + np.sqrt(self.doubt + blur)[:, None] * GAUSSIAN_EDGES
        return np.ravel(places) / (self.correlation or 1e-300)

    def __call__(self, x: Floats, labels: Floats) -> tuple[Floats, Floats]:
        """The chance Z, and its derivative in the mean of ν."""
        thresholds, levels, blur = self.steps
        mean, signs = self.correlation * x, labels[:, None]
        rises, widths = levels[1:] - levels[:-1], np.sqrt(self.doubt + blur)
        u = (mean[..., None] - thresholds) / widths
        # Only the tail beyond each step is added, so that a tiny chance keeps its digits.
        tails = np.copysign(erfc(np.abs(u) * 0.5**0.5), u) @ (rises / 2)
        level = levels[np.searchsorted(thresholds, mean, side="right")]
        chance = ((1 - signs) / 2 + signs * level) - signs * tails
        return chance, signs * (normal_density(u) @ (rises / widths))


class Cases(NamedTuple):
    """Kinds of sample. In each, the loss is that of one line and ω is Gaussian."""

    line: Indices
    mean: Floats
    deviation: Floats
    weight: Floats
    gate: Gate | None = None


class Lines:
    """A loss as a function of the output, at each of a few labels.

    Landmarks η are the kinks and the places where the curvature has changed by a fixed factor.
    They sit at ω = η + V·slope, so for any V they cut ω into panels with a smooth proximal map.
    """

    def __init__(self, loss: Staged, labels: list[float]) -> None:
        self.loss, self.labels = jax.device_put(loss), np.array(labels)
        marks = [_landmarks(profile(loss, label).slope) for label in labels]
        longest = max(mark.shape[1] for mark in marks)
        padded = [np.pad(mark, [(0, 0), (0, longest - mark.shape[1])], "edge") for mark in marks]
        self._points, self._slopes = np.stack(padded, axis=1)
        self._reach = np.stack([self.labels, self._points[:, 0], self._points[:, -1]])
        far = np.full((len(labels), 1), np.inf)
        self._brackets = np.hstack([-far, self._points, far])

    def forces(self, cases: Cases, response: float, tolerance: float) -> Integrals:
        """For each case, weight × the mean of g, g² and −∂g/∂ω, and with a gate of g·∂ln Z."""
        return self._average(cases, response, GAUSSIAN_EDGES, tolerance, measuring=False)

    def metrics(self, cases: Cases, response: float, tolerance: float) -> Integrals:
        """For each case, weight × the mean of the loss, squared error, misclassification and 1."""
        edges = GAUSSIAN_EDGES if response else WIDE_EDGES
        return self._average(cases, response, edges, tolerance, measuring=True)

    def _average(
        self, cases: Cases, response: float, edges: Floats, tolerance: float, measuring: bool
    ) -> Integrals:
        line, mean, deviation, weight, gate = cases
        marks = ((self._points + response * self._slopes)[line] - mean[:, None]) / deviation[
            :, None
        ]
        common = np.concatenate([edges, gate.edges()]) if gate else edges
        cuts = np.concatenate([marks, np.broadcast_to(common, (len(line), len(common)))], axis=1)
        cuts = np.sort(np.minimum(np.maximum(cuts, edges[0]), edges[-1]))

        def integrand(x: Floats, case: Indices) -> Floats:
            own = line[case]
            cell = (marks[case] < x[:, ORDER // 2, None]).sum(axis=1)
            table = np.empty((len(x), ORDER + 6))
            table[:, :ORDER] = mean[case, None] + deviation[case, None] * x
            table[:, ORDER : ORDER + 3] = self._reach.T[own]
            table[:, -3] = self._brackets[own, cell]
            table[:, -2] = self._brackets[own, cell + 1]
            table[:, -1] = response
            point, force, stiffness, loss = self._proximal(table)
            density = weight[case, None] * normal_density(x)
            labels = self.labels[own]
            chance, slope = gate(x, labels) if gate else (1.0, 0.0)
            if measuring:
                margin = labels[:, None] * point
                wrong = np.where(np.abs(margin) < 1e-20, 0.5, margin < 0)
                values = [loss, (point - labels[:, None]) ** 2, wrong, np.ones_like(x)]
                density = density * chance
                return np.where(density > 0, np.array(values) * density, 0)
            pulled = force * chance
            return np.array([pulled, force * pulled, stiffness * chance, force * slope]) * density

        return integrate(integrand, cuts, tolerance, 1e-7 if measuring else 1e-300)

    def _proximal(self, table: Floats) -> Floats:
        """Two fixed shapes, so that there are at most two compilations."""
        count = len(table)
        size = _SMALL_CHUNK if count <= 6 * _SMALL_CHUNK else _LARGE_CHUNK
        chunks = table[np.minimum(np.arange(-(-count // size) * size), count - 1)]
        parts = [_proximal(self.loss, chunk) for chunk in chunks.reshape(-1, size, ORDER + 6)]
        return np.concatenate([np.asarray(part) for part in parts], axis=1)[:, :count]


def _landmarks(slope: Trace) -> Floats:
    """The landmarks and the slopes there, from the first finite point to the last."""
    x, value, curvature = slope.x, slope.value, slope.derivative
    felt = curvature > 1e-11 * np.abs(value) / (1 + np.abs(x)) + 1e-20 * slope.typical
    level = np.floor(np.log(np.where(felt, curvature, 1e-300)) / _LOG_CURVATURE_STEP + 0.37)
    broken = slope.jumps | slope.corners
    chosen = np.r_[True, (np.diff(level) != 0) | broken] | np.r_[broken, True]
    # The sign of the output, which decides the error, changes at zero.
    zero = np.searchsorted(x, 0.0)
    marks = np.stack([x, value])
    origin = [[0.0], [_hermite(slope, zero)]]
    return np.hstack([marks[:, :zero][:, chosen[:zero]], origin, marks[:, zero:][:, chosen[zero:]]])


def _hermite(slope: Trace, right: int) -> float:
    """The slope at zero, by cubic interpolation between the points on either side of it."""
    (a, b), (fa, fb), (da, db) = (part[right - 1 : right + 1] for part in slope[:3])
    t, width = -a / (b - a), b - a
    bow = t * (1 - t) * ((1 - t) * (width * da - fb + fa) - t * (width * db - fb + fa))
    return float(np.clip(fa + t * (fb - fa) + bow, fa, fb))


@jax.jit
def _proximal(loss: Staged, table: Array) -> Array:
    omega = table[:, :ORDER].ravel()
    label, first, last, low, high, response = jnp.repeat(table[:, ORDER:], ORDER, axis=0).T

    def values(z: Array) -> Array:
        return jnp.asarray(jax.vmap(loss)(z, label), float)

    def derivatives(z: Array) -> tuple[Array, Array]:
        # Where a naive formula overflows, the loss goes on as a straight line.
        inside = jnp.clip(z, first, last)
        slope, curvature = slope_and_curvature(values, inside)
        return slope, jnp.where(z == inside, curvature, 0)

    point, force, stiffness = scalar_proximal(derivatives, omega, response, low, high)
    inside = jnp.clip(point, first, last)
    plain = values(point)
    straight = (point == inside) | (jnp.abs(force) < 1e15)
    value = jnp.where(straight, values(inside) - force * (point - inside), plain)
    return jnp.stack([point, force, stiffness, value]).reshape(4, -1, ORDER)
