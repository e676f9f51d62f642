"""Small dense matrices. Each function takes one symmetric matrix, or a stack of them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from quenched.support.checks import Floats


def on_eigenvalues(function: Callable[[Floats], Any], matrix: Floats) -> Floats:
    values, axes = np.linalg.eigh((matrix + matrix.mT) / 2)
    return np.asarray(axes * function(values)[..., None, :] @ axes.mT)


def at_least(floor: float, matrix: Floats) -> Floats:
    return on_eigenvalues(lambda values: np.maximum(values, floor), matrix)


def square_root(matrix: Floats) -> Floats:
    """The symmetric root. Negative eigenvalues count as zero."""
    return on_eigenvalues(lambda values: np.sqrt(np.maximum(values, 0)), matrix)


def inverse_root(matrix: Floats) -> Floats:
    return on_eigenvalues(lambda values: values**-0.5, matrix)


def on_span(projector: Floats, matrix: Floats) -> float:
    """The mean eigenvalue of a covariance within a subspace.

    What is left of the other directions by rounding counts as zero, since a root would magnify it.
    """
    total = float(np.sum(projector * matrix))
    rounding = 4 * np.finfo(float).eps * float(np.sum(np.abs(projector * matrix)))
    return total / float(np.trace(projector)) if total > rounding else 0.0


def rows_near_axes(projector: Floats, noise: float = 0.0) -> Floats:
    """Orthonormal rows that span the range, near the coordinate axes and in their order.

    Entries below `noise` become zero.
    """
    rows = []
    for _ in range(round(np.trace(projector))):
        row = projector[np.argmax(np.diag(projector) > 0.9 * np.diag(projector).max())]
        row = np.where(np.abs(row) < noise * np.linalg.norm(row), 0, row)
        rows.append(row / np.linalg.norm(row))
        away = np.eye(len(row)) - np.outer(rows[-1], rows[-1])
        projector = away @ projector @ away
    return np.array(rows)
