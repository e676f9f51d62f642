"""Gaussian odds and ends: panel rules, truncated moments, mixtures and matrix functions."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import erfcx, log_ndtr

from quenched.support.checks import Floats

LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2
Terms = tuple[Floats, Floats, Floats]
"""The log mass, mean and variance of each part of a mixture, along the first axis."""


def log_normal(x: Any, variance: Any = 1.0) -> Floats:
    return np.asarray(-(x**2) / (2 * variance) - np.log(variance) / 2 - LOG_ROOT_TWO_PI)


@functools.cache
def legendre(order: int) -> tuple[Floats, Floats]:
    """The Gauss–Legendre rule on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


def panel_rule(edges: Any, order: int) -> tuple[Floats, Floats]:
    """Nodes and weights on the panels between `edges`, which may be unsorted or repeated."""
    edges, (nodes, weights) = np.unique(edges), legendre(order)
    widths = (edges[1:] - edges[:-1])[:, None]
    return (edges[:-1, None] + widths * nodes).ravel(), (widths * weights).ravel()


def row_panels(edges: Floats) -> tuple[np.ndarray, Floats, Floats]:
    """The row, start and width of each non-empty panel, for one set of edges in each row."""
    edges = np.sort(edges, axis=1)
    widths = np.diff(edges, axis=1)
    rows, columns = np.nonzero(widths > 0)
    return rows, edges[rows, columns], widths[rows, columns]


def row_rules(edges: Floats, order: int) -> tuple[np.ndarray, Floats, Floats]:
    """The row, position and weight of every node, for one set of edges in each row."""
    rows, starts, widths = row_panels(edges)
    nodes, weights = legendre(order)
    positions = starts[:, None] + widths[:, None] * nodes
    return np.repeat(rows, order), positions.ravel(), np.outer(widths, weights).ravel()


def around(centres: Floats, offsets: Floats) -> Floats:
    """Edges at each centre ± `offsets`, reaching no further than halfway to the next centre."""
    centres = np.unique(centres)
    middles = np.concatenate([[-np.inf], (centres[1:] + centres[:-1]) / 2, [np.inf]])
    edges = centres[:, None] + np.concatenate([-offsets, [0], offsets])
    return np.asarray(np.clip(edges, middles[:-1, None], middles[1:, None]).ravel())


def growing(start: float, stop: float, ratio: float = 3.0) -> Floats:
    """start, start·ratio, … while below `stop`."""
    return np.asarray(start * ratio ** np.arange(max(np.log(stop / start) / np.log(ratio), 0)))


def hazard(x: Floats) -> Floats:
    """φ(x)/Φ(x), accurate in both tails."""
    return np.asarray(np.sqrt(2 / np.pi) / erfcx(-x / np.sqrt(2)))


def truncated(low: Floats, high: Floats) -> Terms:
    """A standard normal restricted to (low, high), however far out that lies."""
    low, high = np.clip(low, -1e100, 1e100), np.clip(high, -1e100, 1e100)
    side = np.where(low + high > 0, -1.0, 1.0)
    low, high = np.minimum(side * low, side * high), np.maximum(side * low, side * high)
    log_high = log_ndtr(high)
    inside = np.maximum(-np.expm1(np.minimum(log_ndtr(low) - log_high, 0)), 1e-100)
    at_low, at_high = hazard(low) * (1 - inside) / inside, hazard(high) / inside
    mean = np.clip(at_low - at_high, low, high)
    variance = np.clip(1 + low * at_low - high * at_high - mean**2, 0, 1)
    return log_high + np.log(inside), side * mean, variance


def mix(terms: Terms) -> Terms:
    """The whole mixture. One with no mass is left a standard normal."""
    logs, means, variances = terms
    top = logs.max(axis=0)
    empty = np.isneginf(top)
    shares = np.exp(logs - np.where(empty, 0, top))
    total = shares.sum(axis=0) + empty
    shares /= total
    mean = (shares * means).sum(axis=0)
    variance = (shares * (variances + (means - mean) ** 2)).sum(axis=0)
    return top + np.log(total), mean, variance + empty


def safe_log(x: Any) -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(x))


def on_eigenvalues(function: Callable[[Floats], Any], matrix: Floats) -> Floats:
    """A function of a symmetric matrix, or of each in a stack."""
    values, axes = np.linalg.eigh((matrix + matrix.swapaxes(-1, -2)) / 2)
    return np.asarray(axes * function(values)[..., None, :] @ axes.swapaxes(-1, -2))


def at_least(floor: float, matrix: Floats) -> Floats:
    return on_eigenvalues(lambda values: np.maximum(values, floor), matrix)


def square_root(matrix: Floats) -> Floats:
    return on_eigenvalues(lambda values: np.sqrt(np.maximum(values, 0)), matrix)
