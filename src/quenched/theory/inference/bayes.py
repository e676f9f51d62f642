"""The best that any algorithm can do."""

import math
from typing import Any

import numpy as np
import xarray as xr

from quenched.model.source import Data
from quenched.numerics.precision import float64
from quenched.results.dataset import check_alpha, drop_single_unit, over_alpha, with_record
from quenched.support import checks
from quenched.support.progress import progress
from quenched.tasks.amp import MATRIX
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

    def point(_: int, value: float) -> xr.Dataset:
        q, variance, entropy = solver.oracle() if value == math.inf else solver.solve(value, branch)
        advance(1)
        single = len(q) == 1
        overlap: Any = q[0, 0] if single else (MATRIX, q)
        results = {"m": overlap, "q": overlap, "weight_mse": np.trace(variance)}
        results |= {"test_error": solver.channel.error(q, variance), "free_entropy": entropy}
        return xr.Dataset(results) if single else drop_single_unit(xr.Dataset(results))

    with progress("Bayes-optimal theory", np.size(alpha)) as advance:
        result = over_alpha(alpha, point)
    details = {}
    if np.ndim(alpha) and (ends := solver.transition()) and ends[0] < ends[1]:
        details["hard_phase"] = list(ends)
    arguments = {"data": data, "alpha": alpha, "branch": branch}
    return with_record(result, "theory", "bayes", arguments, **details)
