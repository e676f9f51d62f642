"""Fixed points of x → x + residual(x) in a few unknowns of order one, and paths of them."""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from quenched.support.checks import Floats

_MAX_MOVE = 2.0
_ROUGH = 1e-3


class Equations(Protocol):
    def residual(self, x: Floats) -> Floats:
        """The undamped update minus x. NaN where it cannot be evaluated."""

    def resolution(self, x: Floats) -> tuple[Floats, float]:
        """Steps for finite differences, and the noise in the residual."""


class Root(NamedTuple):
    x: Floats
    jacobian: Floats


def _size(vector: Floats) -> float:
    sizes = np.abs(vector).tolist()
    return float(max(sizes)) if math.isfinite(sum(sizes)) else math.inf


def jacobian_of(equations: Equations, x: Floats, residual: Floats) -> Floats:
    steps = equations.resolution(x)[0]
    columns = [equations.residual(x + step) - residual for step in np.diag(steps)]
    return np.asarray(np.array(columns).T / steps)


def _inverse(matrix: Floats) -> Floats:
    try:
        return np.asarray(np.linalg.inv(matrix))
    except np.linalg.LinAlgError:
        return matrix * np.nan


def newton(
    equations: Equations, x: Floats, jacobian: Floats | None, tolerance: float, steps: int = 24
) -> Root | None:
    """A root whose residual and Newton step are both below `tolerance`, or down to their noise.

    A Jacobian from a nearby problem is kept, with Broyden's updates, for as long as it works.
    """
    residual = equations.residual(x)
    if _size(residual) == np.inf:
        return None
    fresh, refreshes = False, 0
    for _ in range(steps):
        if jacobian is None:
            jacobian, fresh, refreshes = jacobian_of(equations, x, residual), True, refreshes + 1
        inverse = _inverse(jacobian)
        step = -inverse @ residual
        size = _size(step)
        if max(size, _size(residual)) < tolerance:
            return Root(x + step, jacobian)
        if size == np.inf:
            if fresh:
                return None
            jacobian = None
            continue
        share = min(1, _MAX_MOVE / size)
        for _ in range(3 if fresh else 1):
            trial = equations.residual(x + share * step)
            # Progress is measured in x, since near a transition a small residual says little.
            ratio = _size(inverse @ trial) / size
            if ratio < 1 - share / 4:
                break
            share /= 4
        else:
            noise = 100 * equations.resolution(x)[1]
            if fresh or (_size(residual) < noise and size < noise):
                settled = _size(residual) < noise and size < max(noise, 1e-6)
                return Root(x, jacobian) if settled else None
            jacobian = None
            continue
        step = share * step
        jacobian = jacobian + (trial - residual - jacobian @ step)[:, None] * (step / (step @ step))
        x, residual, fresh = x + step, trial, False
        if ratio > 0.4:
            jacobian = None
        if refreshes > steps // 4:
            break
    return None


def relax(equations: Equations, x: Floats, tolerance: float, steps: int = 80) -> Root | None:
    """Follow dx/dt = residual by implicit steps that lengthen until they are Newton's.

    Slower than a path, but it needs none, so it crosses transitions where x jumps.
    """
    residual, duration = equations.residual(x), 1.0
    for _ in range(steps):
        if _size(residual) == np.inf:
            return None
        jacobian = jacobian_of(equations, x, residual)
        near = _size(_inverse(jacobian) @ residual) < 0.1
        if near and (root := newton(equations, x, jacobian, tolerance)):
            return root
        for _ in range(12):
            inverse = _inverse(np.eye(len(x)) / duration - jacobian)
            step = inverse @ residual
            size = _size(step)
            if size < np.inf and np.linalg.eigvals(inverse).real.min() > 0:
                step *= min(1, _MAX_MOVE / max(size, 1e-300))
                trial = equations.residual(x + step)
                surprise = _size(inverse @ (trial - residual - jacobian @ step))
                if surprise < 0.7 * _size(step):
                    break
            duration /= 4
        else:
            return None
        if size < _MAX_MOVE:
            duration *= 5 if surprise < 0.25 * size else 1.5
        x, residual = x + step, trial
    return None


def follow(path: Callable[[float], Equations], start: Root, tolerance: float) -> Root | None:
    """Carry a root of `path(0)` to `path(1)`, in steps that lengthen while they succeed."""
    root, slope = start, np.zeros_like(start.x)
    here, stride, failures = 0.0, 0.25, 0
    while failures < 5:
        there = min(1.0, here + stride)
        guess = root.x + slope * (there - here)
        goal = tolerance if there == 1 else max(tolerance, _ROUGH)
        found = newton(path(there), guess, root.jacobian, goal)
        if found is None:
            stride, failures = (there - here) / 3, failures + 1
            continue
        if there == 1:
            return found
        slope = (found.x - root.x) / (there - here)
        root, here, stride = found, there, 1.5 * stride
    return relax(path(1.0), root.x, tolerance)


def extrapolate(times: list[float], points: list[Floats], time: float) -> Floats:
    """The polynomial through the earlier `points`, at `time`."""
    weights = [1.0] * len(times)
    for i, own in enumerate(times):
        for other in times[:i] + times[i + 1 :]:
            weights[i] *= (time - other) / (own - other)
    return np.asarray(np.dot(weights, points))
