"""The penalty, or the parameter of a loss, with the least test error."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import optimize

from quenched.model.noun import numbers_of, replace
from quenched.model.penalty import Penalty
from quenched.model.problem import Problem
from quenched.numerics.precision import float64
from quenched.results.dataset import with_record
from quenched.results.layouts import curve_of
from quenched.support import checks
from quenched.support.checks import Floats
from quenched.support.errors import ConvergenceError, QuenchedError, UnsupportedError, warn
from quenched.tasks.points import Point, Points
from quenched.theory.statics.erm import PointSolver
from quenched.theory.statics.observables import Values

MAX_PARAMETERS = 3
_DECADE = math.log(10)
_FLAT = 1e-9
"""Errors that differ by less than this share are equal to within the solver's accuracy."""


class Range(NamedTuple):
    """Where to look, in the logarithm of a parameter."""

    low: float
    start: float
    high: float


@float64
def tune(problem: Problem, parameters: str | Sequence[str], alpha: Any) -> xr.Dataset:
    """The result of `theory.erm` where `test_error` is least, holding the best values by name.

    `parameters` are dotted paths, such as "ridge", "lasso" or "loss.delta", searched over
    positive values. If the error keeps falling towards an end, the value is reported as 0 or inf
    beside the limit of the error. A warning says so for inf, where the weights may vanish.
    """
    checks.instance("problem", problem, Problem, "Problem(data, loss)")
    names = _check_names(problem, parameters)
    points, solver = Points(problem, alpha), PointSolver()
    if clash := set(names) & set(points.arrays):
        raise ValueError(f"{clash.pop()} is being tuned, so it must be a single number.")
    endless: set[str] = set()

    def at(index: int) -> Values:
        single, ratio, (ridge, lasso) = points[index]

        def result(logs: Sequence[float], complete: bool = False) -> Values:
            chosen = {"ridge": ridge, "lasso": lasso} | dict(
                zip(names, np.exp(logs).tolist(), strict=True)
            )
            varied = single
            for name in set(names) - {"ridge", "lasso"}:
                varied = replace(varied, name, chosen[name])
            point = Point(varied, ratio, Penalty(chosen["ridge"], chosen["lasso"]))
            return solver.everything(point) if complete else solver.test_metrics(point)

        ranges = [_range(name, numbers_of(single)[name], ratio) for name in names]
        best = _search(_forgiving(result, [each.start for each in ranges]), ranges)
        values = result(best, complete=True)
        for name, log, (low, _, high) in zip(names, best, ranges, strict=True):
            values[name] = np.array(0.0 if log <= low else np.inf if log >= high else math.exp(log))
            endless.update([name] if log >= high else [])
        return values

    curve = curve_of(points, at)
    if endless:
        warn(
            f"The best {' and '.join(sorted(endless))} is at infinity: the error keeps falling as "
            "it grows. The result holds inf, beside the quantities at the largest value searched."
        )
    arguments = {"problem": problem, "alpha": points.alpha}
    return with_record(curve, "theory", "erm", arguments, tuned=names)


def _check_names(problem: Problem, parameters: Any) -> list[str]:
    names = [parameters] if isinstance(parameters, str) else parameters
    if not isinstance(names, Sequence):
        raise TypeError(f'parameters must be a name, such as "ridge", or a list, got {names!r}.')
    if not 1 <= len(set(names)) == len(names) <= MAX_PARAMETERS:
        raise ValueError(f"parameters must be 1 to {MAX_PARAMETERS} different names, got {names}.")
    return [checks.choice("parameter", name, numbers_of(problem)) for name in names]


def _range(name: str, given: float, alpha: float) -> Range:
    if name in ("ridge", "lasso"):
        return Range(-9 * _DECADE, -_DECADE / 2, 7 * _DECADE + math.log(max(alpha, 1)))
    if not 0 < given < math.inf:
        raise ValueError(f"{name} is searched over positive values, so it must start at one.")
    centre = math.log(given)
    return Range(centre - 5 * _DECADE, centre, centre + 5 * _DECADE)


def _forgiving(
    result: Callable[[Sequence[float]], Values], start: list[float]
) -> Callable[[Any], float]:
    """The test error, which is infinite at values that the problem or the theory refuses."""
    known = {tuple(start): float(result(start)["test_error"])}

    def error(logs: Any) -> float:
        key = tuple(map(float, logs))
        if key not in known:
            try:
                known[key] = float(result(key)["test_error"])
            except (ValueError, QuenchedError):
                known[key] = math.inf
        return known[key]

    if not math.isfinite(known[tuple(start)]):
        raise UnsupportedError(
            "The test error is infinite, since the noise has no variance, so it cannot be tuned."
        )
    return error


def _search(error: Callable[[Any], float], ranges: list[Range]) -> list[float]:
    """Scan each parameter by decades, polish them together, and move to the ends where as good."""
    best = [each.start for each in ranges]

    def along(k: int) -> Callable[[float], float]:
        return lambda log: error([*best[:k], log, *best[k + 1 :]])

    for _ in range(len(ranges)):
        for k, each in enumerate(ranges):
            best[k] = _line(along(k), each._replace(start=best[k]), polish=len(ranges) == 1)
    if len(ranges) > 1:
        scale = error(best)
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
                    if along(k)(end) <= error(best) * (1 + _FLAT)
                ),
                best[k],
            )
    return best


def _line(error: Callable[[float], float], search: Range, polish: bool) -> float:
    """The best of a scan outwards from the start, which stops on each side once all is flat."""
    scanned = {search.start: error(search.start)}
    for end in (search.high, search.low):
        steps = math.ceil(abs(end - search.start) / _DECADE)
        trail = [scanned[search.start]]
        for log in np.linspace(search.start, end, steps + 1)[1:]:
            trail.append(error(log))
            scanned[float(log)] = trail[-1]
            rising = len(trail) > 3 and (np.diff(trail[-4:]) > _FLAT * trail[-1]).all()
            if rising or trail[-1] == math.inf:
                break
    logs = sorted(scanned)
    errors: Floats = np.array([scanned[log] for log in logs])
    good = errors <= errors.min() * (1 + _FLAT) + 1e-13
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
