"""The layout that the results of `erm` and `hebb` share between theory and simulation."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from quenched.model.noun import numbers_of, replace
from quenched.model.problem import Problem
from quenched.results.dataset import MODEL_DIMENSIONS, check_alpha, report_failures
from quenched.support.checks import Floats
from quenched.support.errors import QuenchedError, UnsupportedError
from quenched.support.progress import progress

_DIMENSIONS = MODEL_DIMENSIONS | {"class_error": ("label",)}


class Points:
    """A problem whose numbers may be arrays aligned with `alpha`, one point at a time."""

    def __init__(self, problem: Problem, alpha: Any) -> None:
        self.problem, self.alpha = problem, check_alpha(alpha)
        self.arrays = {path: x for path, x in numbers_of(problem).items() if np.ndim(x)}
        if self.arrays and np.ndim(self.alpha) == 0:
            self.alpha = np.full(len(next(iter(self.arrays.values()))), self.alpha)
        for path, values in self.arrays.items():
            if len(values) != len(self.alpha):
                raise ValueError(
                    f"{path} has {len(values)} entries and the curve has {len(self.alpha)} points. "
                    "Arrays must be aligned with alpha; for a grid, use sweep."
                )

    def __len__(self) -> int:
        return int(np.size(self.alpha))

    def __getitem__(self, index: int) -> tuple[Problem, float, float, float]:
        """The problem with single numbers apart from its penalties; alpha; the ridge; the lasso."""
        problem = self.problem
        for path, values in self.arrays.items():
            if path not in ("ridge", "lasso"):
                problem = replace(problem, path, values[index])
        numbers = self.alpha, problem.ridge, problem.lasso
        alpha, ridge, lasso = (x if isinstance(x, float) else float(x[index]) for x in numbers)
        return problem, alpha, ridge, lasso


def curve_of(
    points: Points, solve: Callable[[int], Mapping[str, Floats]], leading: tuple[str, ...] = ()
) -> xr.Dataset:
    """`solve(index)` at each point, as a result whose variables start with the axes `leading`.

    A single point raises. In a curve a failed point is NaN, and there is one warning.
    """
    rows: list[Mapping[str, Floats]] = []
    failures: list[QuenchedError | None] = []
    with progress("Solving", len(points)) as advance:
        for index in range(len(points)):
            try:
                rows.append(solve(index))
                failures.append(None)
            except QuenchedError as error:
                if isinstance(error, UnsupportedError) or np.ndim(points.alpha) == 0:
                    raise
                rows.append({})
                failures.append(error)
            advance(1)
    shapes = {name: np.shape(value) for row in rows for name, value in row.items()}
    shapes = shapes or _blank_shapes(points.problem, leading)
    single = points.problem.units == points.problem.data.directions == 1
    variables: dict[str, Any] = {}
    for name, shape in shapes.items():
        axes = _DIMENSIONS.get(name.removesuffix("_stderr"), ())
        values = np.array([row.get(name, np.full(shape, np.nan)) for row in rows], float)
        if single and "unit" in axes:
            values, axes = values.reshape(values.shape[: -len(axes)]), ()
        variables[name] = ("alpha", *leading, *axes), values
    variables["status"] = "alpha", report_failures("alpha", np.atleast_1d(points.alpha), failures)
    coords: dict[str, Any] = {path: ("alpha", np.array(x)) for path, x in points.arrays.items()}
    coords["alpha"] = np.array(points.alpha, ndmin=1)
    if not single:
        units = np.arange(points.problem.units)
        directions = np.arange(points.problem.data.directions)
        coords |= {"unit": units, "other_unit": units, "direction": directions}
    if "class_error" in shapes:
        coords["label"] = [1, -1]
    curve = xr.Dataset(variables, coords)
    return curve if np.ndim(points.alpha) else curve.isel(alpha=0)


def _blank_shapes(problem: Problem, leading: tuple[str, ...]) -> dict[str, tuple[int, ...]]:
    """The variables of a curve on which every point has failed."""
    units = problem.units
    names = ["weight_norm2", "test_error", "test_loss", "test_mse", "train_error", "train_loss"]
    shapes = {"m": (units, problem.data.directions), "q": (units, units), "bias": (units,)}
    return {k: (1,) * len(leading) + v for k, v in (shapes | dict.fromkeys(names, ())).items()}
