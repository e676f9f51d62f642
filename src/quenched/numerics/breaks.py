"""Where a black-box function of one variable, or its derivative, jumps."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from quenched.support.checks import Floats

_SPLIT = np.linspace(0, 1, 9)
_MAX_LEVELS = 45
_MAX_CELLS = 2000


class Trace(NamedTuple):
    """A function on sorted points that close in on every break to rounding error."""

    x: Floats
    value: Floats
    derivative: Floats
    jumps: NDArray[np.bool_]
    """For each gap between points, whether the value jumps in it."""
    corners: NDArray[np.bool_]
    """For each gap, whether the derivative does."""
    typical: float
    """The size of the function near the origin, which sets the size of its rounding errors."""

    @property
    def breaks(self) -> Floats:
        """The first point past each jump or corner."""
        return self.x[1:][self.jumps | self.corners]


def trace(evaluate: Callable[[Floats], tuple[Floats, Floats]], grid: Floats) -> Trace:
    """Split each cell of `grid` until Simpson's rule on the derivative gives the function's rise.

    `evaluate` returns the value and the derivative at a flat array of points.
    """
    typical = float(np.nanmax(np.abs(evaluate(grid)[0][np.abs(grid) < 3]), initial=0))
    low, high = grid[:-1], grid[1:]
    seen = []
    for _ in range(_MAX_LEVELS):
        x = low[:, None] + (high - low)[:, None] * _SPLIT
        x[:, -1] = high
        value, derivative = (part.reshape(x.shape) for part in evaluate(x.ravel()))
        seen.append(np.stack([x, value, derivative]).reshape(3, -1))
        width, rise = np.diff(x[:, ::2]), np.diff(value[:, ::2])
        mean = (derivative[:, :-1:2] + 4 * derivative[:, 1::2] + derivative[:, 2::2]) / 6
        place = np.abs(x[:, 1::2])
        rounding = (typical + np.abs(value[:, 1::2])) * (1 + width) + place * np.abs(mean)
        rough = np.abs(rise - width * mean) > 1e-4 * np.abs(rise) + 1e-14 * rounding
        rough &= width > 2e-15 * place + 1e-24
        if not 0 < rough.sum() < _MAX_CELLS:
            break
        low, high = x[:, :-1:2][rough], x[:, 2::2][rough]
    points = np.concatenate(seen, axis=1)
    points = points[:, np.isfinite(points).all(axis=0)]
    points = points[:, np.unique(points[0], return_index=True)[1]]
    # Exactly on a break, automatic differentiation returns a convention and not a limit.
    broken = np.logical_or(*_breaks(points, typical))
    points = points[:, ~np.r_[False, broken[1:] & broken[:-1], False]]
    return Trace(points[0], points[1], points[2], *_breaks(points, typical), typical)


def _breaks(points: Floats, typical: float) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    width, rise, bend = np.abs(np.diff(points))
    place, size, slope = np.maximum(np.abs(points[:, 1:]), np.abs(points[:, :-1]))
    jumps = (width < 1e-14 * place + 1e-23) & (rise > 1e-9 * (typical + size) + 4 * width * slope)
    nearby = np.pad(bend, 2)
    isolated = bend > 4 * (nearby[:-4] + nearby[4:]) + 1e-6 * slope + 1e-12 * typical
    return jumps, (width < 1e-10 * (1 + place)) & isolated
