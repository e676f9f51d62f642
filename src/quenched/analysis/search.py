"""The least of a function of a few positive parameters, which may lie at 0 or at infinity."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from quenched.support.checks import Floats
from quenched.support.errors import ConvergenceError

DECADE = math.log(10)
_FLAT = 1e-9
"""Errors that differ by less than this share are equal to within the solver's accuracy."""
_NEGLIGIBLE = 1e-11
"""As a share of the error at the start."""


class Range(NamedTuple):
    """Where to look, in the logarithm of a parameter."""

    low: float
    start: float
    high: float


def minimise(error: Callable[[Any], float], ranges: list[Range]) -> list[float]:
    """Scan each parameter by decades, polish them together, and move to the ends where as good."""
    best = [each.start for each in ranges]

    def along(k: int) -> Callable[[float], float]:
        return lambda log: error([*best[:k], log, *best[k + 1 :]])

    for _ in range(len(ranges)):
        for k, each in enumerate(ranges):
            best[k] = _line(along(k), each._replace(start=best[k]), polish=len(ranges) == 1)
    if len(ranges) > 1:
        scale = abs(error(best)) or 1.0
        bounds = [(each.low, each.high) for each in ranges]
        inward = [0.7 if log < each.start else -0.7 for log, each in zip(best, ranges, strict=True)]
        simplex = np.vstack([best, best + np.diag(inward)])
        options = {"initial_simplex": simplex, "xatol": 1e3, "fatol": _FLAT, "maxfev": 600}
        found = optimize.minimize(
            lambda x: error(x) / scale, best, method="Nelder-Mead", bounds=bounds, options=options
        )
        best[:] = found.x
        for k, each in enumerate(ranges):
            best[k] = next(
                (
                    end
                    for end in (each.low, each.high)
                    if along(k)(end) <= error(best) + _FLAT * scale
                ),
                best[k],
            )
    return best


def _line(error: Callable[[float], float], search: Range, polish: bool) -> float:
    """The best of a scan outwards from the start, which stops on each side once all is flat."""
    scanned = {search.start: error(search.start)}
    for end in (search.high, search.low):
        steps = math.ceil(abs(end - search.start) / DECADE)
        trail = [scanned[search.start]]
        for log in np.linspace(search.start, end, steps + 1)[1:]:
            trail.append(error(log))
            scanned[float(log)] = trail[-1]
            rising = len(trail) > 3 and (np.diff(trail[-4:]) > _FLAT * abs(trail[-1])).all()
            if rising or trail[-1] == math.inf:
                break
    logs = sorted(scanned)
    errors: Floats = np.array([scanned[log] for log in logs])
    good = errors <= errors.min() + _FLAT * abs(errors.min()) + _NEGLIGIBLE * abs(
        scanned[search.start]
    )
    if good.all():
        return search.start
    if good[0] and logs[0] == search.low:
        return search.low
    if good[-1] and logs[-1] == search.high:
        return search.high
    k = int(errors.argmin())
    if not polish:
        return logs[k]
    bounds = logs[max(k - 1, 0)], logs[min(k + 1, len(logs) - 1)]
    with np.errstate(invalid="ignore"):
        found = optimize.minimize_scalar(
            error, bounds=bounds, method="bounded", options={"xatol": 2e-5}
        )
    best = float(found.x) if found.fun <= errors[k] else logs[k]
    if math.inf in (error(best - 1e-3), error(best + 1e-3)):
        raise ConvergenceError(
            f"The error is still falling at {math.exp(best):.3g}, beyond which the problem has no "
            "solution. Fix the parameter near that value, or add a small ridge."
        )
    return best
