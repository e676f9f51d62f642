"""Learning curves of convex estimators."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from quenched.model.problem import Problem
from quenched.numerics.precision import float64
from quenched.results.dataset import with_record
from quenched.results.estimators import Points, curve_of
from quenched.support import checks
from quenched.theory.statics.assembly import assemble
from quenched.theory.statics.driver import Solver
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
    points, solve = Points(problem, alpha), point_solver()
    result = curve_of(points, lambda index: solve(*points[index], True))
    return with_record(result, "theory", "erm", {"problem": problem, "alpha": points.alpha})


def point_solver() -> Callable[[Problem, float, float, float, bool], Values]:
    """`solve(problem, alpha, ridge, lasso, complete)`, where each call starts from the last.

    The problem's own penalties are ignored, so that changing them rebuilds nothing. Unless
    `complete`, only the test metrics are computed.
    """
    solver = Solver()
    last: list[tuple[Problem, bool, Model]] = []

    @np.errstate(all="ignore")
    def solve(problem: Problem, alpha: float, ridge: float, lasso: float, complete: bool) -> Values:
        if not (last and last[0][0] is problem and last[0][1] == bool(lasso)):
            last[:] = [(problem, bool(lasso), assemble(problem, bool(lasso)))]
        solution = solver.solve(last[0][2], Setting(alpha, ridge, lasso))
        if complete:
            return observe(problem, solution)
        equations = solution.equations
        fields = equations.blurred(equations.fields(solution.x)[0])
        return fresh_metrics(problem, equations.model.channel, fields)

    return solve
