"""The order in which directions become learnable, read off a Hermite expansion.

Given the learnt subspace U, sort the terms by their degree in the directions outside U, whatever
their degree inside. The lowest such degree is the next leap, and the directions that those terms
involve join U. Only projectors enter, so nothing depends on a basis.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from quenched.numerics.hermite import Expansion, Exponents
from quenched.numerics.matrices import rows_near_axes
from quenched.support.checks import Floats

_STANDARD_ERRORS = 5


class Stair(NamedTuple):
    leap: int
    basis: Floats
    """(new direction, direction), orthonormal."""
    blur: float
    """The typical error, as an angle, of the subspace learnt so far."""


def stairs(expansion: Expansion) -> Iterator[Stair]:
    """Each stair in turn, until no term that stands out from the errors leaves the subspace."""
    directions = expansion.exponents.shape[1]
    ladder = _Ladder(expansion.exponents)
    # Copies moved by typical errors climb the same stairs, which carries the errors along.
    copies = expansion.coefficients + np.insert(expansion.errors, 0, 0, axis=0)
    outside = np.tile(np.eye(directions), (len(copies), 1, 1))
    rounding = 1e-11 * np.sqrt(expansion.mean_square)
    while np.trace(outside[0]) > 0.5:
        for leap in range(1, ladder.degree + 1):
            pairs = zip(copies, outside, strict=True)
            slopes = np.stack([ladder.slopes(copy, rest, leap) for copy, rest in pairs])
            new = _significant_axes(slopes, ladder.ends[leap - 1 :] * copies.shape[2], rounding)
            if new.size:
                break
        else:
            return
        outside = outside - new.swapaxes(1, 2) @ new
        blur = np.sqrt(np.mean(np.sum((outside[1:] - outside[0]) ** 2, axis=(1, 2))))
        yield Stair(leap, rows_near_axes(new[0].T @ new[0]), float(blur))


class _Ladder:
    """Derivatives of an expansion: ∂ᵢ turns the term k into √kᵢ times the term k − eᵢ."""

    def __init__(self, exponents: Exponents) -> None:
        self.totals = exponents.sum(axis=1)
        self.degree = int(self.totals.max())
        self.ends = np.searchsorted(self.totals, np.arange(self.degree), side="right")
        """The number of terms up to each degree."""
        directions, lower = exponents.shape[1], self.ends[-1]
        places = (self.degree + 1) ** np.arange(directions)
        keys = exponents @ places
        order = np.argsort(keys)
        source = order[np.searchsorted(keys[order], keys[:lower] + places[:, None])].ravel()
        factors = np.sqrt(exponents[:lower].T + 1.0).ravel()
        self.gradient = sparse.csr_array(
            (factors, (np.arange(len(source)), source)), shape=(len(source), len(exponents))
        )

    def slopes(self, coefficients: Floats, outside: Floats, leap: int) -> Floats:
        """The gradient, outside U, of the terms that have degree `leap` outside U."""
        if np.trace(outside) > len(outside) - 0.5:
            return self._along(outside, coefficients * (self.totals == leap)[:, None])
        # ∇ᵀ·outside·∇ counts the degree outside U, so a polynomial in it selects one degree.
        for other in sorted(set(range(self.degree + 1)) - {leap}, reverse=True):
            lowered = self._along(outside, coefficients).reshape(-1, coefficients.shape[1])
            coefficients = (self.gradient.T @ lowered - other * coefficients) / (leap - other)
        return self._along(outside, coefficients)

    def _along(self, projector: Floats, coefficients: Floats) -> Floats:
        return np.asarray(projector @ (self.gradient @ coefficients).reshape(len(projector), -1))


def _significant_axes(slopes: Floats, cuts: np.ndarray, rounding: float) -> Floats:
    """For each copy, the directions in which the slopes stand out from their errors.

    High degrees add more error than signal, so every truncation is tried.
    """
    best, clearest = np.zeros((len(slopes), 0, slopes.shape[1])), (0, 0.0)
    for cut in cuts:
        kept = slopes[:, :, :cut]
        errors = kept[1:] - kept[0]
        error = np.sqrt(np.linalg.eigvalsh(errors @ errors.swapaxes(1, 2))[:, -1].mean())
        squares, axes = np.linalg.eigh(kept @ kept.swapaxes(1, 2))
        sizes = np.sqrt(np.maximum(squares[0], 0))
        level = _STANDARD_ERRORS * error + rounding + 1e-7 * sizes[-1]
        count = int(np.sum(sizes > level))
        if count and (count, sizes[-count] / level) > clearest:
            best, clearest = axes[:, :, -count:].swapaxes(1, 2), (count, sizes[-count] / level)
    return best
