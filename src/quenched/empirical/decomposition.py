"""The principal axes of a sample, from its columns, from random features or from a kernel."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg

from quenched.support.checks import Floats

_BLOCK_ROWS = 8192
_EPSILON = float(np.finfo(float).eps)


class Decomposition(NamedTuple):
    """The centred Gram matrix of the rows is basis·diag(eigenvalues)·basisᵀ."""

    basis: Floats
    eigenvalues: Floats


Decompose = Callable[[np.ndarray], Decomposition]
"""From the indices of some rows to their decomposition."""


def of_columns(matrix: np.ndarray, rows: np.ndarray) -> Decomposition:
    """Works through blocks of rows, so that only the basis is as large as the matrix."""
    parts = np.array_split(rows, -(-len(rows) // max(_BLOCK_ROWS, 4 * matrix.shape[1])))
    first = matrix[rows[0]].astype(float)
    total, varies = np.zeros_like(first), np.zeros(len(first), bool)
    for part in parts:
        shifted = matrix[part] - first
        total += shifted.sum(axis=0)
        varies |= shifted.any(axis=0)
    if not varies.any():
        return Decomposition(np.zeros((len(rows), 0)), np.zeros(0))
    offset = total / len(rows)

    def centred(part: np.ndarray) -> Floats:
        block = matrix[part] - first
        block -= offset
        return np.asarray(block if varies.all() else block[:, varies])

    # QR rather than XᵀX, which would square the ratio of the columns' scales.
    if varies.sum() >= len(rows):
        basis, singular, _ = np.linalg.svd(_triangle(centred(rows).T).T)
        rank = _rank(singular, len(rows))
        return Decomposition(basis[:, :rank], singular[:rank] ** 2)
    triangle = np.zeros((0, varies.sum()))
    for part in parts:
        triangle = _triangle(np.vstack([triangle, centred(part)]))
    _, singular, axes = np.linalg.svd(triangle)
    rank = _rank(singular, len(rows))
    whitening = axes[:rank].T / singular[:rank]
    basis = np.empty((len(rows), rank))
    for part, block in zip(parts, np.array_split(basis, len(parts)), strict=True):
        np.matmul(centred(part), whitening, out=block)
    return Decomposition(basis, singular[:rank] ** 2)


def of_kernel(kernel: Floats, rows: np.ndarray) -> Decomposition:
    gram = kernel[np.ix_(rows, rows)]
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    eigenvalues, basis = scipy.linalg.eigh(gram.T, overwrite_a=True, driver="evd")
    rank = min(int((eigenvalues > 10 * _EPSILON * len(rows)).sum()), len(rows) - 1)
    start = len(rows) - rank
    return Decomposition(np.ascontiguousarray(basis[:, start:]), eigenvalues[start:])


def _triangle(matrix: Floats) -> Floats:
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _rank(singular: Floats, rows: int) -> int:
    return min(int((singular > 1e3 * _EPSILON * singular[0]).sum()), rows - 1)
