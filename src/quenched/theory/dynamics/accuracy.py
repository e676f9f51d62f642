"""Choosing the effort that meets a tolerance."""

import math
from dataclasses import replace

from quenched.numerics.compilation import padded_size
from quenched.support import checks
from quenched.support.errors import DivergenceError, warn
from quenched.theory.dynamics.estimate import COARSENING, FEWEST_SCRAMBLES, SMOOTH, Estimate
from quenched.theory.dynamics.layout import Layout, default_poles
from quenched.theory.dynamics.scramble import Process

_MOST_SCRAMBLES = 512
_FEWEST_PARTICLES = 2**13
_MOST_PARTICLES = 2**19
_MOST_KEPT = 450
_QUICK_DIVERGENCE = 50
_WORK_BUDGET = 4e9
"""Particle steps of one linear unit: about a minute on two cores."""
_TRAINING_SIDE = ("m", "q", "train_error", "distance")
_CONTROLLED = (*_TRAINING_SIDE, "test_error")


def solve(process: Process, tolerance: float, seed: int) -> Estimate:
    """Add scrambles, particles and history until the tolerance is met, or warn that it is not."""
    estimate = Estimate(process, starting_layout(process), seed)
    checks.memory(estimate.layout.bytes_per_run, "The solver", "Use fewer units.")
    steps = process.training.steps + 1
    budget = max(_WORK_BUDGET, 3 * FEWEST_SCRAMBLES * steps * estimate.layout.work_per_step)
    scrambles, blown_at = FEWEST_SCRAMBLES, 0
    while True:
        cost = steps * estimate.layout.work_per_step
        budget -= (scrambles - estimate.values.count) * cost
        try:
            estimate.extend(scrambles)
            changed = estimate.worst(estimate.raw_change, SMOOTH)[0] > tolerance / 2
            if changed and not estimate.checked_closely:
                estimate.check_closely()
        except DivergenceError as error:
            # Near the edge of stability compression can blow up by itself. A real divergence is
            # quick, or comes at the same step with a finer history.
            real = error.step < _QUICK_DIVERGENCE or abs(error.step - blown_at) < 0.03 * error.step
            finer = replace(estimate.layout, poles=2 * estimate.layout.poles)
            if real or not _feasible(finer, budget / steps):
                raise
            estimate, scrambles = Estimate(process, finer, seed), FEWEST_SCRAMBLES
            blown_at = error.step
            continue
        reducible = estimate.worst(estimate.compression, SMOOTH)[0] < tolerance
        needed = (
            scrambles * min(estimate.worst(estimate.stderr, _CONTROLLED)[0] / tolerance, 1e6) ** 2
        )
        better = _better_layout(estimate, tolerance, needed, budget / steps)
        if better:
            estimate, scrambles = Estimate(process, better, seed), FEWEST_SCRAMBLES
        elif (
            needed > scrambles and reducible and budget >= 2 * cost and scrambles < _MOST_SCRAMBLES
        ):
            # The worst of many noisy errors overstates the need, so approach it in stages.
            aim = min(2 + 0.6 * (needed - scrambles), 3 * scrambles, budget / cost)
            scrambles = min(scrambles + 2 * math.floor(aim / 2), _MOST_SCRAMBLES)
        else:
            _warn_if_short(estimate, tolerance)
            return estimate


def starting_layout(process: Process) -> Layout:
    """The small scrambles need several particles for each slot, and more as alpha grows."""
    training = process.training
    layout = process.layout(_FEWEST_PARTICLES, default_poles(training.steps))
    wanted = COARSENING * layout.slots * max(4 * process.alpha, 12)
    particles = min(padded_size(math.ceil(wanted), _FEWEST_PARTICLES), 2**16)
    # With no noise to sample, a short run draws all it needs from the Sobol net.
    short = layout.poles == default_poles(0)
    return replace(layout, particles=particles // 2 if process.noiseless and short else particles)


def _better_layout(
    estimate: Estimate, tolerance: float, needed: float, budget_per_step: float
) -> Layout | None:
    """A layout worth starting again for, if more scrambles of this one will not do."""
    layout, candidates = estimate.layout, []
    if estimate.worst(estimate.compression, SMOOTH)[0] > tolerance / 2:
        candidates.append(replace(layout, poles=2 * layout.poles))
    biased = estimate.worst(estimate.extrapolation, _TRAINING_SIDE)[0] > 2 * tolerance
    little_to_lose = 4 * estimate.values.count * layout.work_per_step < budget_per_step
    if biased or (needed > _MOST_SCRAMBLES / 2 and little_to_lose):
        candidates.append(replace(layout, particles=4 * layout.particles))
    return next((better for better in candidates if _feasible(better, budget_per_step)), None)


def _feasible(layout: Layout, budget_per_step: float) -> bool:
    allowed = layout.particles <= _MOST_PARTICLES and layout.kept <= _MOST_KEPT
    affordable = FEWEST_SCRAMBLES * layout.work_per_step <= budget_per_step
    return allowed and affordable and layout.bytes_per_run < 2**30


def _warn_if_short(estimate: Estimate, tolerance: float) -> None:
    shortfalls = []
    reached, name = estimate.worst(estimate.stderr, _CONTROLLED)
    if not reached <= tolerance:
        shortfalls.append(f"the standard error of {name} is {reached:.2g}")
    drift, name = estimate.worst(estimate.extrapolation, _TRAINING_SIDE)
    if drift > 2 * tolerance:
        shortfalls.append(f"{name} still moves by {drift:.2g} with the number of particles")
    if shortfalls:
        warn(
            f"tolerance={tolerance:g} was not reached: after {estimate.values.count} scrambles of "
            f"{estimate.layout.particles:,} particles, {' and '.join(shortfalls)}. "
            "Ask for a larger tolerance or fewer steps, or average runs with different seeds."
        )
