"""One-pass SGD as d → ∞: the overlaps follow ordinary differential equations."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from scipy.integrate import RK45

from quenched.averages.test_metrics import Students, population_metrics
from quenched.model.optim import Scheduled, tabulate
from quenched.model.problem import Init, Problem
from quenched.numerics.lattice import SIZES
from quenched.numerics.precision import float64
from quenched.results.dataset import stack, standard_errors, with_record
from quenched.results.layouts import pass_curve
from quenched.support import checks
from quenched.support.checks import Floats
from quenched.support.errors import (
    ConvergenceError,
    DivergenceError,
    QuenchedError,
    UnsupportedError,
    warn,
)
from quenched.support.progress import progress
from quenched.tasks.online import check_online
from quenched.theory.features.fresh_samples import draw_samples, require_finite_kicks
from quenched.theory.features.overlap_flow import Flow, State

MAX_UNITS = 16
_SETS = 8
_MOST_WORK = 2**28
"""Points × views × units × evaluations of one set, beyond which the effort is not raised."""
_MOST_EVALUATIONS = 60_000


@float64
def online(
    problem: Problem,
    optimizer: Scheduled,
    alpha: Any,
    init: Init = Init(),
    tolerance: float = 1e-3,
    seed: int = 0,
) -> xr.Dataset:
    """w ← w − rate·(∇loss + ridge·w/d) on one new sample at a time, after alpha·d samples.

    Gives `m`, `q` and the test metrics, and `bias` and `readout` if they are trained. The Gaussian
    averages are sampled, and `tolerance` is the standard error wanted, relative to max(1, |value|).
    Units that start alike stay alike: give `Init` a matrix of overlaps to see them specialise.
    """
    alpha = check_online(problem, optimizer, alpha, init)
    tolerance = checks.number("tolerance", tolerance, at_least=1e-7, at_most=0.1)
    seed = checks.integer("seed", seed)
    if problem.units > MAX_UNITS:
        raise UnsupportedError(
            f"theory.online takes up to {MAX_UNITS} units, got {problem.units}. "
            "simulate.online takes any number."
        )
    times, staged = np.unique(alpha), problem.staged()
    require_finite_kicks(staged)
    rate = _rate_of(optimizer, times[-1])
    points = SIZES[0]
    while True:
        rng = np.random.default_rng([seed, points])
        flow = Flow(staged, init, [draw_samples(staged, points, rng) for _ in range(_SETS)])
        longest = times[-1] / 100 if callable(optimizer.learning_rate) else np.inf
        states, failure = _integrate(flow, rate, times, tolerance, longest)
        arrays = _measure(flow, states, points, rng) if states else {}
        excess = _largest_stderr(arrays) / tolerance if states else 0
        cost = flow.evaluations * flow.views * problem.units
        larger = [size for size in SIZES if points < size <= _MOST_WORK / max(cost, 1)]
        if excess <= 1 or not larger:
            break
        # The error falls about as 1/points, and faster if the integrand is smooth.
        points = next((size for size in larger if size > excess * points / 3), larger[-1])
    if excess > 1:
        warn(
            f"The standard error reaches {excess * tolerance:.2g}, above tolerance={tolerance:g}; "
            "see the stderr of each quantity. Leaving a plateau magnifies every error, so a start "
            "with larger overlaps, or more unequal ones, helps."
        )
    arguments = {
        "problem": problem,
        "optimizer": optimizer,
        "alpha": alpha,
        "init": init,
        "tolerance": tolerance,
        "seed": seed,
    }
    result = pass_curve(problem, alpha, arrays, failure)
    return with_record(result, "theory", "online", arguments, points=_SETS * points)


def _rate_of(optimizer: Scheduled, end: float) -> Callable[[float], float]:
    """Momentum forgets within a few samples, which is no time at all, so it scales the rate."""
    schedule, gain = optimizer.learning_rate, optimizer.gain
    if not callable(schedule):
        return lambda _: gain * schedule
    tabulate("learning_rate", schedule, np.linspace(0, end, 257))
    return lambda time: gain * checks.number("learning_rate", schedule(time), at_least=0)


def _integrate(
    flow: Flow, rate: Callable[[float], float], times: Floats, tolerance: float, longest: float
) -> tuple[list[State], QuenchedError | None]:
    """The state at as many of `times` as can be reached, and why the rest cannot."""

    def velocity(time: float, vector: Floats) -> Floats:
        if not (abs(vector) < 1e30).all():
            # A trial step overshot, and the solver will shorten it.
            return np.full_like(vector, np.nan)
        return flow.velocity(vector, rate(float(time)))

    states = [flow.unpack(flow.start)] if times[0] == 0 else []
    if len(states) == len(times):
        return states, None
    with np.errstate(all="ignore"), progress("online", times[-1]) as advance:
        if not np.isfinite(velocity(0, flow.start)).all():
            return states, DivergenceError("The gradient of the loss is not finite at the start.")
        accuracy = {"rtol": tolerance / 100, "atol": tolerance / 3000}
        solver = RK45(velocity, 0, flow.start, times[-1], max_step=longest, **accuracy)
        while len(states) < len(times):
            solver.step()
            if solver.status == "failed" or abs(solver.y).max() > 1e12:
                return states, DivergenceError(
                    f"The weights diverge near alpha={solver.t:.4g}. Lower the learning rate."
                )
            if solver.nfev > _MOST_EVALUATIONS:
                return states, ConvergenceError(
                    f"The integration used up its steps at alpha={solver.t:.4g}. "
                    "Stop earlier, or raise the tolerance."
                )
            passed = times[len(states) : np.searchsorted(times, solver.t, side="right")]
            states += map(flow.unpack, map(solver.dense_output(), passed))
            advance(solver.step_size)
    return states, None


def _measure(
    flow: Flow, states: list[State], points: int, rng: np.random.Generator
) -> dict[str, Floats]:
    history = State(*(np.stack(part, axis=1) for part in zip(*states, strict=True)))
    runs = []
    for students in map(Students, *flow.overlaps(history), history.bias, history.readout):
        metrics = population_metrics(
            flow.problem, flow.gram, students, rng, 2 ** min(points.bit_length() + 2, 17)
        )
        runs.append({**students._asdict(), "q": students.field_q, **metrics})
    arrays = stack(runs)
    return {name: x.mean(axis=0) for name, x in arrays.items()} | standard_errors(arrays)


def _largest_stderr(arrays: dict[str, Floats]) -> float:
    # A squared error is infinite under heavy-tailed noise, which is no fault of the sampling.
    ratios = [
        np.nan_to_num(arrays[f"{name}_stderr"] / np.maximum(1, abs(arrays[name]))).max()
        for name in ("m", "q", "test_error")
    ]
    return float(max(ratios))
