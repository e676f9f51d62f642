"""The best that any algorithm can do."""

import math
from typing import Any

import numpy as np
import xarray as xr

from quenched.model.source import Data
from quenched.numerics.precision import float64
from quenched.results.dataset import with_record
from quenched.results.layouts import posterior_curve
from quenched.support import checks
from quenched.tasks.points import check_alpha
from quenched.theory.inference.solvers import solver_of


@float64
def bayes(data: Data, alpha: Any, branch: str = "optimal") -> xr.Dataset:
    """The posterior mean ŵ = E[W* | inputs, labels], as d → ∞ with n = alpha·d.

    Returns `q` = ŵᵀŵ/d, which equals `m`; `weight_mse` = ‖ŵ − W*‖²/d; the `test_error` of the
    best prediction; and `free_entropy` = E ln P(labels | inputs)/d. Where several fixed points
    are stable, "uninformed" is the one that message passing reaches, "informed" the one next to
    the teacher, and "optimal" the one of largest free entropy. `alpha=inf` is the oracle, whose
    free entropy is NaN.
    """
    alpha = check_alpha(alpha, infinite=True)
    checks.choice("branch", branch, ["optimal", "uninformed", "informed"])
    solver = solver_of(data, "theory.bayes")

    def point(index: int) -> dict[str, Any]:
        value = float(np.ravel(alpha)[index])
        q, variance, entropy = solver.oracle() if value == math.inf else solver.solve(value, branch)
        results = {"m": q, "q": q, "weight_mse": np.trace(variance)}
        return results | {"test_error": solver.channel.error(q, variance), "free_entropy": entropy}

    result = posterior_curve(data.directions, alpha, point)
    details = {}
    if np.ndim(alpha) and (ends := solver.transition()) and ends[0] < ends[1]:
        details["hard_phase"] = list(ends)
    arguments = {"data": data, "alpha": alpha, "branch": branch}
    return with_record(result, "theory", "bayes", arguments, **details)
