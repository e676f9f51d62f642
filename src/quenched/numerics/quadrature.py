"""Adaptive Gauss–Legendre panels, for many integrals at once."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray

from quenched.numerics.panels import ORDER, legendre
from quenched.support.checks import Floats

Indices = NDArray[np.intp]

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
def _mean_and_tail() -> Floats:
    """From values at the nodes to their mean and their last two Legendre coefficients."""
    nodes, weights = legendre(ORDER)
    degrees = np.array([0, ORDER - 2, ORDER - 1])
    basis = legvander(2 * nodes - 1, ORDER - 1)[:, degrees]
    return np.asarray(weights[:, None] * basis * np.sqrt(2 * degrees + 1))


class Panels(NamedTuple):
    low: Floats
    width: Floats
    row: Indices

    def nodes(self) -> Floats:
        return self.low[:, None] + self.width[:, None] * legendre(ORDER)[0]


def panel_sums(values: Floats, width: Floats, other_mass: Any) -> tuple[Floats, Floats]:
    """The integrals (quantity, panel) of values at the nodes, and each panel's relative error."""
    moments = values @ _mean_and_tail()
    moments *= width[:, None]
    sizes = np.abs(moments)
    mass = np.add.reduce(sizes[..., 0], axis=1, keepdims=True) + other_mass
    return moments[..., 0], np.fmax.reduce((sizes[..., 1] + sizes[..., 2]) / mass, initial=0.0)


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
    return adapt(integrand, edges, tolerance, negligible)[0]


def adapt(
    integrand: Callable[[Floats, Indices], Floats],
    edges: Floats,
    tolerance: float,
    negligible: float,
) -> tuple[Integrals, Panels]:
    """`integrate`, with the panels that it ended on."""
    row, column = np.nonzero(edges[:, 1:] > edges[:, :-1])
    panels = Panels(edges[row, column], edges[row, column + 1] - edges[row, column], row)
    budget = _MAX_GROWTH * len(row) + 1000
    settled, sums, mass = [], [], np.array(negligible)
    for round_ in range(1, _MAX_ROUNDS + 1):
        values, tails = panel_sums(integrand(panels.nodes(), panels.row), panels.width, mass)
        rough = tails > tolerance
        budget -= 2 * int(np.count_nonzero(rough))
        rough &= budget >= 0 and round_ < _MAX_ROUNDS
        settled.append([part[~rough] for part in panels])
        sums.append(values[:, ~rough])
        if not rough.any():
            break
        mass = mass + np.abs(sums[-1]).sum(axis=1, keepdims=True)
        low, half, row = panels.low[rough], panels.width[rough] / 2, panels.row[rough]
        panels = Panels(np.concatenate([low, low + half]), np.tile(half, 2), np.tile(row, 2))
    panels = Panels(*map(np.concatenate, zip(*settled, strict=True)))
    totals = [np.bincount(panels.row, part, len(edges)) for part in np.concatenate(sums, axis=1)]
    return Integrals(np.array(totals), float(tails.max())), panels
