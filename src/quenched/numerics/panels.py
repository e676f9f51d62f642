"""Fixed Gauss–Legendre rules on panels, and edges that crowd where an integrand changes."""

import functools
from typing import Any

import numpy as np

from quenched.support.checks import Floats

ORDER = 20


@functools.cache
def legendre(order: int) -> tuple[Floats, Floats]:
    """The Gauss–Legendre rule on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


def panel_rule(edges: Any, order: int = ORDER) -> tuple[Floats, Floats]:
    """Nodes and weights on the panels between `edges`, which may be unsorted or repeated."""
    edges, (nodes, weights) = np.unique(edges), legendre(order)
    widths = np.diff(edges)[:, None]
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
