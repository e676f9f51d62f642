"""A measure with many atoms, as one with a few that integrates smooth functions alike."""

import itertools

import numpy as np

from quenched.support.checks import Floats

_ORDER = 10
_PIECE = 2**14
"""Atoms are condensed this many at a time, which fit in the cache."""


def condense(points: Floats, weights: Floats, edges: Floats) -> tuple[Floats, Floats]:
    """Gauss's rule for the atoms between each two `edges`. Points and edges must be ascending.

    The new weights are positive, and the new points lie within the range of those they replace.
    """
    points, weights = points[weights > 0], weights[weights > 0]
    cuts = np.unique([0, *np.searchsorted(points, edges), len(points)])
    rules = [_gauss(points[a:b], weights[a:b]) for a, b in itertools.pairwise(cuts)]
    nodes, masses = np.hstack([np.zeros((2, 0)), *rules])
    return nodes[masses > 0], masses[masses > 0]


def _gauss(points: Floats, weights: Floats) -> Floats:
    """Nodes above weights, from the Jacobi matrix that Lanczos's recurrence builds."""
    if len(points) > _PIECE:
        pieces = [np.s_[k : k + _PIECE] for k in range(0, len(points), _PIECE)]
        return _gauss(*np.hstack([_gauss(points[piece], weights[piece]) for piece in pieces]))
    low, width, mass = points[0], points[-1] - points[0], weights.sum()
    if len(points) <= _ORDER:
        return np.array([points, weights])
    if not width:
        return np.array([[low], [mass]])
    places, vector = (points - low) / width, np.sqrt(weights / mass)
    jacobi, before, coupling = np.zeros((_ORDER + 1, _ORDER + 1)), 0 * vector, 0.0
    for k in range(_ORDER):
        image = places * vector - coupling * before
        jacobi[k, k] = image @ vector
        image -= jacobi[k, k] * vector
        jacobi[k + 1, k] = coupling = np.sqrt(image @ image)
        if coupling < 1e-12:
            break
        before, vector = vector, image / coupling
    nodes, axes = np.linalg.eigh(jacobi[: k + 1, : k + 1])
    return np.array([low + width * np.clip(nodes, 0, 1), mass * axes[0] ** 2])
