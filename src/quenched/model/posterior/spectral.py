"""The optimal spectral estimator: message passing linearised around knowing nothing.

With G(y) = E[zzᵀ | y] − I, it is the top eigenvector of Σ xxᵀ ⊗ T(y) for T = G/(1 + G). For one
direction this is the preprocessing of Luo, Alghamdi and Lu (2019).
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

from quenched.model.posterior.channel import Channel, Observed
from quenched.model.posterior.gaussians import at_least, on_eigenvalues, square_root
from quenched.model.posterior.iteration import Start, multiply
from quenched.model.source import Data
from quenched.support.checks import Floats
from quenched.support.errors import ConvergenceError

_LEAST_VARIANCE = 0.03
"""Bounds T from below, which costs almost no overlap and saves many Lanczos steps."""


class _Guess(NamedTuple):
    overlap: float
    """Its squared cosine with the teacher, estimated from the data alone."""
    weights: Floats
    score: Floats
    """weights = rowsᵀ·score, up to a multiple of the weights themselves."""


def estimate(
    data: Data, channel: Channel, observed: Observed, rows: Floats
) -> tuple[Floats, Start]:
    """Directions with columns of squared norm d, and the matching start for message passing.

    Where E[z | y] is not zero, the linear estimate Σ x·E[z | y] competes with the eigenvectors.
    """
    (n, d), r, delta = rows.shape, data.directions, data.input_variance
    root, rng = square_root(channel.gram), np.random.default_rng(0)
    moments = observed(np.zeros((n, r)), channel.gram)
    score = moments.score @ root
    excess = delta * (root @ moments.slope @ root + score[:, :, None] * score[:, None, :])
    linear = []
    strengths, axes = np.linalg.eigh(delta * score.T @ score / d)
    for strength, axis in zip(strengths, axes.T, strict=True):
        if strength > 1e-3 * n / d:
            part = np.outer(score @ axis, axis)
            linear.append(_Guess(strength / (1 + strength), multiply(rows.T, part), part))
    guesses = list(linear)
    enough = len(linear) >= r and min(guess.overlap for guess in linear) > 0.5
    # An eigenvector leaves the bulk only if α·E[G²] exceeds one.
    if not linear or (not enough and np.sum(excess**2) > d):
        for guess in _eigenvectors(rows, excess, delta, rng):
            side = -1 if sum(np.sum(guess.weights * g.weights) for g in linear) < 0 else 1
            guesses.append(_Guess(guess.overlap, side * guess.weights, side * guess.score))
    chosen = _spanning(sorted(guesses, key=lambda guess: -guess.overlap), r)
    scales = [np.sqrt(d * _rank(g.weights) / np.sum(g.weights**2)) for g in chosen]
    total = sum(s * g.weights for s, g in zip(scales, chosen, strict=True))
    # Directions about which the data say nothing are filled at random.
    missing = on_eigenvalues(lambda values: 1.0 * (values < 0.05), total.T @ total / d)
    total = total + rng.standard_normal((d, r)) @ missing
    sizes = [s * np.sqrt(g.overlap) for s, g in zip(scales, chosen, strict=True)]
    weights = sum(s * g.weights for s, g in zip(sizes, chosen, strict=True)) @ root
    message = sum(s * g.score for s, g in zip(sizes, chosen, strict=True)) @ np.linalg.inv(root)
    variance = at_least(0.05 * channel.gram[0, 0], channel.gram - weights.T @ weights / d)
    start = Start(weights, variance, message @ channel.gram @ np.linalg.inv(variance))
    return total * np.sqrt(d) / np.linalg.norm(total, axis=0), start


def _eigenvectors(
    rows: Floats, excess: Floats, delta: float, rng: np.random.Generator
) -> list[_Guess]:
    d, r = rows.shape[1], excess.shape[1]
    if np.abs(excess).max() < 1e-6:
        return [_Guess(1 / d, rng.standard_normal((d, r)), np.zeros((len(rows), r)))]
    filters = on_eigenvalues(lambda g: 1 - 1 / np.maximum(1 + g, _LEAST_VARIANCE), excess) / delta
    single = rows.astype(np.float32, copy=False)

    def message(vector: Floats) -> Floats:
        return np.asarray(np.einsum("nij,nj->ni", filters, multiply(single, vector.reshape(d, r))))

    operator = LinearOperator(
        (d * r, d * r), lambda vector: multiply(single.T, message(vector)).ravel(), dtype=float
    )
    count, guess = min(r * r, d * r - 1), rng.standard_normal(d * r)
    try:
        values, vectors = eigsh(operator, count, which="LA", v0=guess, tol=1e-2, maxiter=2000)
    except ArpackNoConvergence as error:
        raise ConvergenceError(
            "The spectral estimator did not converge. Start at random."
        ) from error
    guesses = []
    for value, vector in zip(values[::-1], vectors.T[::-1], strict=True):
        score = message(vector)
        # An informative eigenvector has eigenvalue 1, and noise makes up this share of it.
        noise = delta * np.sum(score**2) / d
        overlap = float(np.clip(1 - noise, 0.02, 0.9)) if value > 0.5 else 1 / d
        guesses.append(_Guess(overlap, vector.reshape(d, r), score))
    return guesses


def _rank(weights: Floats) -> int:
    values = np.linalg.svd(weights, compute_uv=False)
    return int(np.sum(values > 0.4 * values[0]))


def _spanning(guesses: list[_Guess], directions: int) -> list[_Guess]:
    """The best guesses, each of which reaches a direction that those before it do not."""
    chosen, total = guesses[:1], guesses[0].weights / np.linalg.norm(guesses[0].weights)
    for guess in guesses[1:]:
        more = total + guess.weights / np.linalg.norm(guess.weights)
        if _rank(total) < min(_rank(more), directions):
            chosen, total = [*chosen, guess], more
    return chosen
