"""Learning curves of convex estimators."""

from typing import Any

import numpy as np
import xarray as xr

from quenched.model.problem import Problem
from quenched.numerics.precision import float64
from quenched.results.dataset import with_record
from quenched.results.layouts import curve_of
from quenched.support import checks
from quenched.tasks.points import Point, Points
from quenched.theory.statics.assembly import assemble
from quenched.theory.statics.driver import Solution, Solver
from quenched.theory.statics.equations import Model, Setting
from quenched.theory.statics.observables import Values, fresh_metrics, observe


@float64
def erm(problem: Problem, alpha: Any) -> xr.Dataset:
    """The minimiser of Σ loss + (ridge/2)‖w‖² + lasso‖w‖₁ as d → ∞, for any convex loss.

    Gives `m`, `q`, `bias`, `weight_norm2`, and the test and train errors and losses. Labels ±1
    add `class_error`, and `losses.square` with a teacher adds `squared_bias` and `variance`.
    The problem's numbers may be arrays aligned with `alpha`. `ridge=0` is the limit of a small
    ridge: the minimiser of least norm, if there is one.

    >>> import quenched as qn
    >>> noiseless = qn.Problem(qn.data.Teacher(qn.links.linear), qn.losses.square)
    >>> round(float(qn.theory.erm(noiseless, alpha=0.5).test_error), 6)
    0.5
    """
    checks.instance("problem", problem, Problem, "Problem(data, loss)")
    points, solver = Points(problem, alpha), PointSolver()
    result = curve_of(points, lambda index: solver.everything(points[index]))
    return with_record(result, "theory", "erm", {"problem": problem, "alpha": points.alpha})


class PointSolver:
    """Solves one point after another, each starting from the last."""

    def __init__(self) -> None:
        self._solver = Solver()
        self._problem: Problem | None = None
        self._models: dict[bool, Model] = {}

    @np.errstate(all="ignore")
    def solution(self, point: Point) -> Solution:
        problem, alpha, penalty = point
        if problem is not self._problem:
            self._problem, self._models = problem, {}
        if penalty.quadratic not in self._models:
            self._models[penalty.quadratic] = assemble(problem, penalty.quadratic)
        return self._solver.solve(self._models[penalty.quadratic], Setting(alpha, penalty))

    @np.errstate(all="ignore")
    def everything(self, point: Point) -> Values:
        return observe(point.problem, self.solution(point))

    @np.errstate(all="ignore")
    def test_metrics(self, point: Point) -> Values:
        equations, x, _ = self.solution(point)
        fields = equations.blurred(equations.fields(x)[0])
        return fresh_metrics(point.problem, equations.model.channel, fields)
