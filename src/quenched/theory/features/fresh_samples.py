"""Weighted points that stand for one fresh sample."""

import math
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import ndtr, ndtri

from quenched.model.problem import Problem
from quenched.model.source import Data
from quenched.numerics.densities import tabulated
from quenched.numerics.lattice import lattice
from quenched.numerics.matrices import square_root
from quenched.probes.symmetry import keeps_data
from quenched.support.checks import Floats
from quenched.support.errors import DivergenceError


class Samples(NamedTuple):
    causes: Floats
    """(direction + unit, point): x·W*/√d in units of `field_scale`, then standard normals."""
    labels: Floats
    weights: Floats


def input_variance(data: Data) -> float:
    variances = data.clusters().variances
    if np.ptp(variances):
        raise data.refusal("that its clusters have one variance")
    return float(variances[0])


def field_scale(problem: Problem) -> Floats:
    """The symmetric root of the covariance of x·W*/√d within a cluster."""
    return square_root(input_variance(problem.data) * problem.data.gram())


def draw_samples(problem: Problem, count: int, rng: np.random.Generator) -> Samples:
    """A lattice of `count` points for each cluster, or each mirror image, of a staged problem."""
    data, directions = problem.data, problem.data.directions
    label_size, added = math.prod(data.label_shape), data.added_variance > 0
    size = directions + problem.units
    uniforms = lattice(rng, size + label_size, count)
    # A wider Gaussian, reweighted, makes the integrand fade at the cube's faces, and so periodic.
    widened = size + added * label_size
    smooth = not data.reads_fields or data.label_kind == "real"
    # A label that jumps spoils that gain, and leaves only the cost of uneven weights.
    scale = 1 + (min(1, 4 / widened, 28 / widened**2) if smooth else 1 / widened)
    normals = scale * ndtri(uniforms[:widened])
    weights = np.exp(-(1 - scale**-2) * np.sum(normals**2, axis=0) / 2)
    chances = np.clip(ndtr(normals[size:]), 1e-16, 1 - 1e-16) if added else uniforms[size:]
    chances = chances.T.reshape(count, *data.label_shape)
    causes = np.zeros(count, int), np.zeros((count, directions)), chances
    offsets = data.label(*causes) - data.expected_label(*causes)
    noise = (
        np.atleast_2d(offsets.T) / data.added_variance**0.5
        if 0 < data.added_variance < np.inf
        else []
    )
    weights = _match_moments(weights, [*normals[:size], *noise])
    z, draws, root = normals[:directions], normals[directions:size], field_scale(problem)
    shares, centres, _ = data.clusters()
    images = [signs[:, None] * z for signs in _mirrors(data)]
    cases = [
        (
            image + root @ centre[:, None] / input_variance(data),
            data.label(np.full(count, cluster), image.T @ root, chances),
            share / len(images),
        )
        for cluster, (share, centre) in enumerate(zip(shares, centres, strict=True))
        for image in images
    ]
    return Samples(
        np.hstack([np.vstack([z, draws]) for z, _, _ in cases]),
        np.concatenate([labels for _, labels, _ in cases]),
        np.concatenate([share * weights for _, _, share in cases]),
    )


def require_finite_kicks(problem: Problem) -> None:
    """Refuse noise so heavy that E[g²] is infinite, which a finite set of points would hide."""
    if np.isfinite(problem.data.added_variance):
        return
    table = tabulated(problem.data.teacher_side().label_noise.density().log_shape)
    labels = np.multiply.outer(table.centres[32::64], np.ones(problem.data.label_shape))
    slopes = jax.vmap(jax.grad(problem.sample_loss), (None, 0, None))(
        np.full(problem.units, 0.3), labels, problem.network.initial_readout()
    )
    if not table.average(np.repeat(np.sum(np.square(slopes), axis=1), 64)) < np.inf:
        raise DivergenceError(
            "Under this noise the gradient has no finite variance, so the weights diverge at "
            "once. Use a loss with a bounded slope, such as losses.huber(1.0)."
        )


def _mirrors(data: Data) -> list[Floats]:
    """The identity and, if the label is even in some directions, the signs that flip them.

    Points without that symmetry would supply an overlap of their own, which then grows.
    """
    same = np.ones(data.directions)
    if not data.reads_fields:
        return [same]
    if keeps_data(data, np.diag(-same)):
        return [same, -same]
    even = [keeps_data(data, np.diag(signs)) for signs in 1 - 2 * np.eye(data.directions)]
    return [same, np.where(even, -1.0, 1.0)] if any(even) else [same]


def _match_moments(weights: Floats, variables: list[Floats]) -> Floats:
    """The nearest weights under which the variables have mean 0 and covariance I exactly."""
    rows = np.array([np.ones_like(weights), *variables])
    first, second = np.triu_indices(len(rows))
    weights = weights / float(weights.sum())
    if len(weights) < 8 * len(first):
        return weights
    products = rows[first] * rows[second]
    missing = (first == second) - products @ weights
    shift = np.linalg.lstsq(products * weights @ products.T, missing)[0]
    matched = weights * (1 + shift @ products)
    # Rare outliers that the points have missed cannot be made up for by weights.
    return np.asarray(matched if np.abs(matched - weights).sum() < 0.2 else weights)
