"""The arguments of `online`, checked once for the theory and its twin."""

from typing import Any

from quenched.model.noun import require_single_numbers
from quenched.model.optim import Optimizer
from quenched.model.problem import Init, Problem
from quenched.support import checks
from quenched.support.errors import UnsupportedError


def check_online(problem: Any, optimizer: Any, alpha: Any, init: Any) -> Any:
    """`alpha` as a float or an array. Here it is a time, so it may be zero."""
    checks.instance("problem", problem, Problem, "Problem(data, loss)")
    checks.instance("optimizer", optimizer, Optimizer, "optim.OnePass(0.5)")
    checks.instance("init", init, Init, "Init(variance=0.1)")
    if not optimizer.sampling().one_at_a_time:
        raise UnsupportedError(
            f"online follows one sample at a time, so it needs optim.OnePass, got {optimizer!r}. "
            "For batches use training."
        )
    require_single_numbers(problem, "online")
    if not problem.data.isotropic or not problem.penalty.quadratic:
        raise UnsupportedError(
            "online needs isotropic data and no lasso, since only then do the overlaps obey closed "
            "equations. simulate.training takes every problem."
        )
    init.resolve(problem)
    return checks.number_or_array("alpha", alpha, at_least=0)
