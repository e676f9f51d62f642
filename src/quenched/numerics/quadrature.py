"""Gauss–Legendre panels, fixed or adaptive, for many integrals at once."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray

from quenched.support.checks import Floats

Indices = NDArray[np.intp]

ORDER = 20
_MAX_ROUNDS = 40
_MAX_GROWTH = 8


class Integrals(NamedTuple):
    values: Floats
    """(quantity, integral)"""
    error: float
    """The worst panel's last Legendre coefficients, relative to the mass of the integrand.

    It bounds the error at a kink. A smooth integrand has about its square.
    """


@functools.cache
def _rule(order: int) -> tuple[Floats, Floats]:
    nodes, weights = legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


def panel_rule(edges: Floats, order: int = ORDER) -> tuple[Floats, Floats]:
    """Nodes and weights of `order` points on each panel between sorted `edges`."""
    nodes, weights = _rule(order)
    widths = np.diff(edges)[:, None]
    return (edges[:-1, None] + widths * nodes).ravel(), (widths * weights).ravel()


def normal_density(x: Floats) -> Floats:
    return np.exp(-0.5 * x * x) * (2 * np.pi) ** -0.5


@functools.cache
def _mean_and_tail() -> Floats:
    """From values at the nodes to their mean and their last two Legendre coefficients."""
    nodes, weights = _rule(ORDER)
    degrees = np.array([0, ORDER - 2, ORDER - 1])
    basis = legendre.legvander(2 * nodes - 1, ORDER - 1)[:, degrees]
    return np.asarray(weights[:, None] * basis * np.sqrt(2 * degrees + 1))


def integrate(
    integrand: Callable[[Floats, Indices], Floats],
    edges: Floats,
    tolerance: float = 1e-7,
    negligible: float = 1e-300,
) -> Integrals:
    """One integral for each row of sorted `edges`, halving the panels that are not resolved.

    `integrand(x, row)` takes (panel, node) positions and each panel's row, and returns
    (quantity, panel, node). Errors are judged against a quantity's mass over all the rows, plus
    `negligible`. Repeated edges cost nothing.
    """
    row, column = np.nonzero(edges[:, 1:] > edges[:, :-1])
    low = edges[row, column]
    width = edges[row, column + 1] - low
    budget = _MAX_GROWTH * len(row) + 1000
    nodes = _rule(ORDER)[0]
    rows, sums = [], []
    settled_mass, error = negligible, 0.0
    for round_ in range(_MAX_ROUNDS):
        moments = integrand(low[:, None] + width[:, None] * nodes, row) @ _mean_and_tail()
        moments *= width[:, None]
        sizes = np.abs(moments)
        mass = sizes[..., 0].sum(axis=1, keepdims=True) + settled_mass
        tails = np.fmax.reduce((sizes[..., 1] + sizes[..., 2]) / mass, axis=0, initial=0.0)
        rough = tails > tolerance
        count = np.count_nonzero(rough)
        budget -= 2 * count
        if not count or budget < 0 or round_ == _MAX_ROUNDS - 1:
            rows.append(row)
            sums.append(moments[..., 0])
            error = max(error, float(tails.max()))
            break
        rows.append(row[~rough])
        sums.append(moments[:, ~rough, 0])
        settled_mass = settled_mass + np.abs(sums[-1]).sum(axis=1, keepdims=True)
        low, width, row = low[rough], width[rough] / 2, row[rough]
        low, width, row = np.concatenate([low, low + width]), np.tile(width, 2), np.tile(row, 2)
    owners, parts = np.concatenate(rows), np.concatenate(sums, axis=1)
    return Integrals(np.array([np.bincount(owners, part, len(edges)) for part in parts]), error)
