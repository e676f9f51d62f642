"""Weighted points that stand for one fresh sample."""

import math
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import ndtr, ndtri

from quenched.averages.label_noise import added_noise
from quenched.model.noise import AddedNoise, Additive
from quenched.model.problem import Problem
from quenched.numerics.lattice import lattice
from quenched.numerics.matrices import square_root
from quenched.support.checks import Floats
from quenched.support.errors import DivergenceError


class Samples(NamedTuple):
    causes: Floats
    """(direction + unit, point): x·W*/√d in units of `field_scale`, then standard normals."""
    labels: Floats
    noise: Floats
    """The part of each label that was added to the link."""
    weights: Floats


def field_scale(problem: Problem) -> Floats:
    """The symmetric root of the covariance of x·W*/√d within a cluster."""
    return square_root(problem.data.input_variance * problem.data.gram())


def draw_samples(problem: Problem, count: int, rng: np.random.Generator) -> Samples:
    """A lattice of `count` points for each cluster, or each mirror image, of a staged problem."""
    data, directions = problem.data, problem.data.directions
    noise, label_size = getattr(data, "noise", None), math.prod(data.label_shape)
    added, classes = isinstance(noise, AddedNoise), data.classes()
    size = directions + problem.units
    uniforms = lattice(rng, size + label_size, count)
    # A wider Gaussian, reweighted, makes the integrand fade at the cube's faces, and so periodic.
    widened = size + added * label_size
    smooth = classes is not None or data.label_kind == "real"
    # A label that jumps spoils that gain, and leaves only the cost of uneven weights.
    scale = 1 + (min(1, 4 / widened, 28 / widened**2) if smooth else 1 / widened)
    normals = scale * ndtri(uniforms[:widened])
    weights = np.exp(-(1 - scale**-2) * np.sum(normals**2, axis=0) / 2)
    chances = np.clip(ndtr(normals[size:]), 1e-16, 1 - 1e-16) if added else uniforms[size:]
    chances = chances.T.reshape(count, *data.label_shape)
    offsets = noise.sample(chances) if isinstance(noise, AddedNoise) else 0 * chances
    weights = _match_moments(weights, [*normals[:size], *_standard_noise(problem, offsets)])
    z, draws, root = normals[:directions], normals[directions:size], field_scale(problem)
    if classes:
        shifts = classes.centres @ root / data.input_variance
        cases = [
            (z + shift[:, None], np.full(count, label), share)
            for share, shift, label in zip(classes.weights, shifts, classes.labels, strict=True)
        ]
    else:
        images = [signs[:, None] * z for signs in _mirrors(problem, root)]
        cases = [(z, data.label(z.T @ root, chances), 1 / len(images)) for z in images]
    return Samples(
        np.hstack([np.vstack([z, draws]) for z, _, _ in cases]),
        np.concatenate([labels for _, labels, _ in cases]),
        np.concatenate([offsets] * len(cases)),
        np.concatenate([share * weights for _, _, share in cases]),
    )


def require_finite_kicks(problem: Problem) -> None:
    """Refuse noise so heavy that E[g²] is infinite, which a finite set of points would hide."""
    noise = getattr(problem.data, "noise", None)
    if not isinstance(noise, Additive) or np.isfinite(noise.moments()[1]):
        return
    edges, mass = noise.table()
    errors, mass = edges[32::64], mass.reshape(-1, 64).sum(axis=1)
    labels = np.multiply.outer(errors, np.ones(problem.data.label_shape))
    slopes = jax.vmap(jax.grad(problem.sample_loss), (None, 0, None))(
        np.full(problem.units, 0.3), labels, problem.network.initial_readout()
    )
    squares = mass * np.asarray(jax.numpy.sum(slopes**2, axis=1))
    if not squares[abs(errors) > 1e8].sum() <= 1e-3 * squares.sum() < np.inf:
        raise DivergenceError(
            "Under this noise the gradient has no finite variance, so the weights diverge at "
            "once. Use a loss with a bounded slope, such as losses.huber(1.0)."
        )


def _mirrors(problem: Problem, root: Floats) -> list[Floats]:
    """The identity and, if the label is even in some directions, the signs that flip them.

    Points without that symmetry would supply an overlap of their own, which then grows.
    """
    data, rng = problem.data, np.random.default_rng(0)
    z, chances = rng.standard_normal((256, data.directions)), rng.random((256, *data.label_shape))
    labels, same = data.label(z @ root, chances), np.ones(data.directions)

    def is_symmetry(signs: Floats) -> bool:
        return bool(np.allclose(data.label(z * signs @ root, chances), labels))

    if is_symmetry(-same):
        return [same, -same]
    even = [is_symmetry(signs) for signs in 1 - 2 * np.eye(data.directions)]
    return [same, np.where(even, -1.0, 1.0)] if any(even) else [same]


def _standard_noise(problem: Problem, offsets: Floats) -> Floats:
    mean, variance = added_noise(problem.data)
    if 0 < variance < np.inf:
        return np.atleast_2d((offsets.T - mean) / np.sqrt(variance))
    return np.zeros((0, len(offsets)))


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
