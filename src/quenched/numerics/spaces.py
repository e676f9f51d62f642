"""Vector spaces of infinite dimension, of which only a few vectors are ever needed.

A vector is its float64 coordinates on orthonormal axes, and a new random vector takes a new axis.
Several independent scrambles go in step: arrays of coordinates are (scramble, vector, coordinate).
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from quenched.numerics.matrices import on_eigenvalues, square_root
from quenched.support.checks import Floats

TINY = 1e-56
_JITTER = 0.03
_MOST_SKEW = 2e-5
_WELL_APART = 0.25
"""One pass of Gram–Schmidt will do if it leaves this share of a squared norm."""


class Split(NamedTuple):
    """vectors ≈ lower @ axes, where axes = whitener @ vectors are orthonormal."""

    lower: Floats
    whitener: Floats
    rows: list[int]
    """The vectors that brought a new axis."""


def split(gram: Floats, floor: Floats, everywhere: bool = False) -> Split | None:
    """Gram–Schmidt that skips a vector whose squared remainder is below `floor` in all scrambles.

    None if a vector is needed in one scramble and all but vanishes in another; or, with
    `everywhere`, is below `floor` in another.
    """
    count, least = gram.shape[1], 1 if everywhere else 1e-4
    if count == 1:
        # The same, in a third of the time that the loop takes.
        ratios, size = (gram[:, 0] / floor).ravel().tolist(), np.sqrt(np.abs(gram))
        if max(ratios) <= 1:
            return Split(size[..., :0], size[:, :0], [])
        return Split(size, 1 / size, [0]) if min(ratios) >= least else None
    inverse, columns, whitener, rows = np.eye(count)[None], [], [], []
    for k in range(count):
        pivot = gram[:, k, k, None]
        excess = pivot[:, 0] / floor[:, k]
        if excess.max() <= 1:
            continue
        if excess.min() < least:
            return None
        scale = pivot**-0.5
        columns.append(gram[:, k] * scale)
        whitener.append(inverse[:, k] * scale)
        rows.append(k)
        if k + 1 < count:
            gram = gram - columns[-1][:, :, None] * columns[-1][:, None]
            inverse = inverse - columns[-1][:, :, None] * whitener[-1][:, None]
    shape = len(rows), len(gram), count
    lower, upper = np.array(columns).reshape(shape), np.array(whitener).reshape(shape)
    return Split(lower.transpose(1, 2, 0), upper.swapaxes(0, 1), rows)


def times(left: Any, right: Any) -> Any:
    """left @ right, for which BLAS is slow if there is nothing to sum over."""
    return left * right if left.shape[-1] == 1 else left @ right


def floor_of(gram: Floats, old: Floats, resolution: Any) -> Floats:
    """The least squared remainder that counts, given its Gram matrix and the old coordinates."""
    rest = gram.diagonal(0, 1, 2)
    return np.asarray(resolution**2 * np.vecdot(old, old) + (resolution**2 + 1e-9) * rest + TINY)


def jitter_of(floor: Floats) -> Floats:
    """The size of noise that is too small to matter, and gives `split` something to work on."""
    return _JITTER * np.sqrt(floor)[:, :, None]


def left_out(gram: Floats, parts: Split) -> Floats:
    """The squared remainder of each vector that `split` skipped, as a column."""
    return np.asarray(gram.diagonal(0, 1, 2) - np.vecdot(parts.lower, parts.lower))[..., None]


def share_of(squares: Floats, coordinates: Floats) -> Floats:
    """For each scramble, the sum of `squares` over the squared norms of some vectors."""
    flat = coordinates.reshape(len(coordinates), -1)
    return np.asarray(squares.sum(axis=(1, 2)) / (np.vecdot(flat, flat) + TINY))


class Frame:
    """Eigenspaces of relative dimensions `fractions`, each with axes of its own. It is exact.

    Only linear maps that act on each eigenspace as a number can be applied to its vectors.
    """

    values_are_coordinates = True

    def __init__(self, scrambles: int, capacity: int, fractions: Any = (1.0,)) -> None:
        self.scrambles, self.capacity, self.used = scrambles, capacity, 0
        self._roots = np.sqrt(fractions)
        self.size = capacity * len(self._roots)
        self.neglected = np.zeros(scrambles)
        """The largest share of a vector's squared norm that `absorb` has left out."""

    def by_eigenspace(self, numbers: Floats) -> Floats:
        """One number for each eigenspace, as a factor for vectors."""
        return np.tile(numbers, self.capacity)

    def fresh(self, count: int, roots: Floats | None = None) -> Floats:
        """Independent unit vectors: isotropic, or with these amplitudes in the eigenspaces."""
        vectors = np.zeros((self.scrambles, count, self.capacity, len(self._roots)))
        for k in range(count):
            vectors[:, k, self.used + k] = self._roots if roots is None else roots
        self.used += count
        return vectors.reshape(self.scrambles, count, self.size)

    def values(self, coordinates: Floats) -> Any:
        """Vectors in the form that can be updated: here, the coordinates themselves."""
        return coordinates

    def absorb(self, values: Any, resolution: Any) -> Floats:
        """The inverse of `values`."""
        return np.asarray(values)

    def dots(self, left: Any, right: Any) -> Floats:
        """The inner products of values."""
        return np.asarray(left @ right.mT)

    def spread(self, numbers: Floats) -> Any:
        """An array whose first axis counts the scrambles, made ready to combine values."""
        return numbers

    def tidy(self, live: Sequence[Floats], turn_wanted: bool = False) -> Any:
        """Turn the axes so that these vectors, which change in place, need only the first few.

        Gives the turn, for `turned`, if it is wanted.
        """
        stacked = self._by_axis(np.concatenate(live, axis=1))[:, :, : self.used]
        found: Any = np.linalg.qr(stacked, "reduced" if turn_wanted else "r")
        turn, triangle = found if turn_wanted else (None, found)
        self.used, start = triangle.shape[2], 0
        packed = triangle.transpose(0, 3, 2, 1).reshape(self.scrambles, stacked.shape[3], -1)
        for vectors in live:
            vectors[..., : packed.shape[2]] = packed[:, start : start + vectors.shape[1]]
            vectors[..., packed.shape[2] :] = 0
            start += vectors.shape[1]
        return turn

    def turned(self, vectors: Floats, turn: Floats) -> Floats:
        """What a turn leaves of other vectors. Its transpose carries vectors back through it."""
        moved = np.zeros_like(vectors)
        before = self._by_axis(vectors)[:, :, : turn.shape[2]]
        self._by_axis(moved)[:, :, : turn.shape[3]] = turn.mT @ before
        return moved

    def _by_axis(self, vectors: Floats) -> Floats:
        """A view as (scramble, eigenspace, axis, vector)."""
        shape = *vectors.shape[:2], self.capacity, len(self._roots)
        return vectors.reshape(shape).transpose(0, 3, 2, 1)


class Particles(Frame):
    """Axes that are spelt out on weighted particles, so that any function can act on each entry.

    Values are float32 arrays (tile, vector, particle), and scramble k has `tiles[k]` tiles. Fresh
    noise is exactly orthogonal to every axis, so whatever is linear has no sampling error.
    """

    values_are_coordinates = False

    def __init__(
        self, tiles: Sequence[int], capacity: int, weights: Floats, normals: Callable[[int], Any]
    ) -> None:
        """`weights` is (tile, particle), and `normals(count)` gives values of new noise."""
        super().__init__(len(tiles), capacity)
        self._owner, self._normals = np.repeat(np.arange(len(tiles)), tiles), normals
        self._members = 1.0 * (np.arange(len(tiles))[:, None] == self._owner)
        self.weights = weights[:, None].astype(np.float32)
        self._root = np.sqrt(self.weights)
        self._rows = np.empty((len(weights), capacity, weights.shape[1]), np.float32)
        self._to_axes = np.zeros((len(tiles), capacity, capacity))
        """The axes are this times the rows, which saves passes over them until the next `tidy`."""
        self.spare = np.zeros((len(tiles), 0, capacity))
        """Noise that has been drawn ahead, `ahead` vectors at a time, since that is faster."""
        self.ahead = 0

    def total(self, by_tile: np.ndarray) -> Floats:
        flat = self._members @ by_tile.reshape(len(by_tile), -1)
        return np.asarray(flat.reshape(self.scrambles, *by_tile.shape[1:]))

    def spread(self, numbers: Floats) -> Any:
        return numbers.astype(np.float32).take(self._owner, axis=0)

    def dots(self, left: Any, right: Any) -> Floats:
        return self.total((left * self.weights) @ right.mT)

    def gram(self, values: Any) -> Floats:
        """`dots(values, values)` in double precision."""
        return self.scaled_gram(values * self._root)

    def values(self, coordinates: Floats) -> Any:
        return self.scaled(coordinates) / self._root

    def scaled(self, coordinates: Floats) -> Any:
        return self._combine(coordinates[..., : self.used])

    def fresh(self, count: int, roots: Floats | None = None) -> Floats:
        if (missing := count - self.spare.shape[1]) > 0:
            self.draw_ahead(max(missing, self.ahead))
        vectors, self.spare = self.spare[:, :count], self.spare[:, count:]
        return vectors.copy()

    def draw_ahead(self, count: int) -> None:
        used = self.used
        np.multiply(self._normals(count), self._root, out=self._rows[:, used : used + count])
        old, gram = self._measure_new_rows(count)
        self._append(old, np.linalg.inv(np.linalg.cholesky(gram)))
        new = np.tile(np.eye(count, self.size, used), (self.scrambles, 1, 1))
        self.spare = np.concatenate([self.spare, new], axis=1)

    def absorb(self, values: Any, resolution: Any) -> Floats:
        """The coordinates of `values`. What is new in them gets axes, unless below `resolution`."""
        return self.absorb_scaled(values * self._root, resolution)

    def absorb_scaled(
        self, scaled: Any, resolution: Any, expected: Any = None, variance: Any = 0.0
    ) -> Floats:
        """`absorb` for scaled values.

        They may be known to be `expected` plus a part that is independent of all the past, with the
        Gram matrix `variance`. The coordinates use those facts, and not their estimates.
        """
        count, used, random = scaled.shape[1], self.used, expected is not None
        self._rows[:, used : used + count] = scaled
        if random:
            self._rows[:, used + count : used + 2 * count] = expected
        along, grams = self._measure_new_rows(count * (1 + random))
        along, old = along[:, :count], along[:, -count:]
        gram, known = grams[:, :count, :count], grams[:, -count:, -count:]
        sizes = gram.diagonal(0, 1, 2) + np.vecdot(along, along)
        parts = split(gram, np.maximum(_WELL_APART * sizes, 1e-24), everywhere=True)
        if parts and len(parts.rows) == count:
            self._append(along, parts.whitener)
        else:
            missed, parts = self._absorb_closely(scaled, along, np.maximum(resolution, 2e-5))
            if random:
                known = self.scaled_gram(expected - self._combine(old))
            else:
                old = old + missed
        coordinates = np.zeros((self.scrambles, count, self.size))
        coordinates[..., :used] = old
        lower = _with_gram(parts, known + variance) if random else parts.lower
        coordinates[..., used : self.used] = lower
        return np.asarray(coordinates - coordinates @ self.spare.mT @ self.spare)

    def _absorb_closely(self, scaled: Any, old: Floats, resolution: Any) -> tuple[Any, Split]:
        """Subtract the old axes twice, since what rounding left of them would pile up."""
        rest = scaled - self._combine(old)
        gram = self.scaled_gram(rest)
        floor = floor_of(gram, old, resolution)
        while (parts := split(gram, floor)) is None:
            noise = self._normals(rest.shape[1]) * self._root
            rest += self.spread(jitter_of(floor)) * (noise - self._combine(self._along_axes(noise)))
            gram = self.scaled_gram(rest)
        whole = np.concatenate([old, parts.lower], axis=2)
        self.neglected = np.maximum(self.neglected, share_of(left_out(gram, parts), whole))
        if not parts.rows:
            return 0.0, parts
        count = len(parts.rows)
        self._rows[:, self.used : self.used + count] = times(self.spread(parts.whitener), rest)
        missed, gram = self._measure_new_rows(count)
        lower = np.linalg.cholesky(gram)
        whitener = np.linalg.inv(lower)
        self._append(missed, whitener)
        refined = Split(parts.lower @ lower, whitener @ parts.whitener, parts.rows)
        return parts.lower @ missed, refined

    def tidy(self, live: Sequence[Floats], turn_wanted: bool = False) -> Any:
        turn = super().tidy([*live, self.spare], turn_wanted=True)
        before = turn.shape[2]
        mixing = self.spread(turn[:, 0].mT @ self._to_axes[:, :before, :before])
        for rows, own in zip(self._rows, mixing, strict=True):
            # Tile by tile, the product stays in the processor's cache.
            rows[: self.used] = own @ rows[:before]
        self._to_axes[:] = np.eye(self.capacity)
        self._keep_orthonormal()
        return turn

    def _keep_orthonormal(self) -> None:
        """A new axis inherits the rounding of the old ones, which can compound over a long run."""
        used = self.used
        probe = np.tile(np.cos(np.arange(used) ** 2), (self.scrambles, 1, 1))
        if np.abs(self._along_axes(self._combine(probe)) - probe).max() > _MOST_SKEW:
            rows = self._rows[:, :used]
            gram = self.total(rows @ rows.mT)
            self._to_axes[:, :used, :used] = on_eigenvalues(lambda v: v**-0.5, gram)

    def _measure_new_rows(self, count: int) -> tuple[Floats, Floats]:
        """For the next `count` rows: their coordinates, and the Gram matrix of what those miss."""
        used, rows = self.used, self._rows[:, : self.used + count]
        products = self.total(rows[:, used:] @ rows.mT)
        old = products[..., :used] @ self._to_axes[:, :used, :used].mT
        return old, products[..., used:] - old @ old.mT

    def _append(self, old: Floats, whitener: Floats) -> None:
        """Make axes of whitener @ (the next rows, less their part `old` along the axes so far)."""
        known, new = np.s_[: self.used], np.s_[self.used : self.used + old.shape[1]]
        self._to_axes[:, new, new] = whitener
        self._to_axes[:, new, known] = times(-whitener, old @ self._to_axes[:, known, known])
        self.used = new.stop

    def _along_axes(self, scaled: Any) -> Floats:
        known = np.s_[: self.used]
        return self.total(scaled @ self._rows[:, known].mT) @ self._to_axes[:, known, known].mT

    def _combine(self, coordinates: Floats) -> Any:
        known = np.s_[: coordinates.shape[2]]
        return self.spread(coordinates @ self._to_axes[:, known, known]) @ self._rows[:, known]

    def scaled_gram(self, scaled: Any) -> Floats:
        if scaled.shape[1] == 1:
            squares = self.total(np.vecdot(scaled, scaled))[..., None]
            # One row has nothing to cancel against, so float32 will do unless it underflows.
            if squares.min() > 1e-20:
                return squares
        wide = scaled.astype(float)
        return self.total(wide @ wide.mT)


def _with_gram(parts: Split, gram: Floats) -> Floats:
    """The coordinates nearest to `parts.lower` whose Gram matrix is `gram`, within their span."""
    if parts.lower.shape[1:] == (1, 1):
        return np.sqrt(np.maximum(gram, 0))
    return np.asarray(parts.lower @ square_root(parts.whitener @ gram @ parts.whitener.mT))
