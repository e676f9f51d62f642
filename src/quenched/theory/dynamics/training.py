"""`theory.training`: the exact training curve at d → ∞."""

from collections.abc import Sequence
from typing import Any

import xarray as xr

from quenched.model.optim import Optimizer
from quenched.model.problem import Init, Problem
from quenched.numerics.precision import float64
from quenched.results.dataset import check_alpha, over_alpha, with_record
from quenched.results.training import label_training
from quenched.support import checks
from quenched.support.errors import UnsupportedError, warn
from quenched.tasks.training import check_training
from quenched.theory.dynamics import accuracy, response
from quenched.theory.dynamics.scramble import Process
from quenched.theory.dynamics.symmetry import free_overlaps


@float64
def training(
    problem: Problem,
    optimizer: Optimizer,
    alpha: Any,
    steps: int,
    init: Init = Init(),
    replicas: int = 1,
    two_time: bool | Sequence[int] = False,
    tolerance: float = 1e-3,
    seed: int = 0,
) -> xr.Dataset:
    """Overlaps, errors and losses after 0 … `steps` updates, as d → ∞ at alpha = n/d.

    The curve is exact at any learning rate. Every quantity `x` comes with `x_stderr`, which is at
    most `tolerance`·max(1, |x|) for `m`, `q` and the errors, or else there is a warning.

    `replicas=2` trains two copies from one start with independent batches and noise, and adds
    their `distance`. `two_time`, True or a list of waiting steps, adds `correlation`, `response`
    and `integrated_response`.
    """
    request = check_training(problem, optimizer, steps, replicas, two_time)
    alpha, seed = check_alpha(alpha), checks.integer("seed", seed)
    tolerance = checks.number("tolerance", tolerance, at_least=1e-5)
    if isinstance(init, str) or problem.lasso or not problem.data.isotropic:
        raise UnsupportedError(
            "theory.training rests on rotation invariance, so it needs isotropic data, no lasso "
            "and an Init(...). simulate.training takes any problem; theory.erm gives its minimum."
        )
    overlap, variance = checks.instance("init", init, Init, "Init(variance=1)").resolve(problem)
    two_times = len(request.waiting_steps) > 0
    by_adjoint = two_times and response.suits_adjoint(request)
    free_m, free_bias = free_overlaps(request.problem, overlap)
    if not free_m.all():
        which = "m stays 0" if not free_m.any() else "some overlaps m stay 0"
        warn(
            f"{which} for ever at d → ∞: the problem is even, and the start has no overlap to "
            "break the symmetry. At finite d a random start has about 1/√d; try Init(overlap=0.01)."
        )
    efforts = []

    def solve(_: int, value: float) -> xr.Dataset:
        process = Process(
            request,
            value,
            overlap,
            variance,
            free_m,
            free_bias,
            by_adjoint and request.replicas == 1,
        )
        estimate = accuracy.solve(process, tolerance, seed)
        layout, curves = estimate.layout, estimate.curves()
        if two_times:
            curves |= response.response_curves(process, layout, seed, by_adjoint)
        scrambles = estimate.values.count
        efforts.append(
            {"particles": layout.particles, "poles": layout.poles, "scrambles": scrambles}
        )
        return label_training(request, curves)

    result = over_alpha(alpha, solve)
    arguments = {"problem": problem, "optimizer": optimizer, "alpha": alpha, "steps": steps}
    arguments |= {"init": init, "replicas": replicas, "two_time": two_time}
    arguments |= {"tolerance": tolerance, "seed": seed}
    return with_record(result, "theory", "training", arguments, effort=efforts)
