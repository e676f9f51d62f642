"""Real fits at finite size: the twin of `theory.erm`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from quenched.model.penalty import Penalty
from quenched.model.problem import Problem
from quenched.numerics.functions import Staged, name_of
from quenched.numerics.precision import float64
from quenched.probes.convexity import is_sum_over_outputs, shape_of
from quenched.results.dataset import stack, summarise, with_record
from quenched.results.layouts import curve_of
from quenched.simulate.fits.local_fit import local_fit
from quenched.simulate.fits.minimise import minimise
from quenched.simulate.fits.objectives import DataTerm
from quenched.simulate.instances.drawing import (
    draw_instance,
    feature_count,
)
from quenched.simulate.instances.grading import grade
from quenched.support import checks
from quenched.support.checks import Floats
from quenched.support.errors import warn
from quenched.tasks.points import Points
from quenched.tasks.runs import Runs

Values = dict[str, Floats]


class Fit(NamedTuple):
    weights: Floats
    bias: Floats
    readout: Floats


@float64
def erm(
    problem: Problem, alpha: Any, d: int, seeds: int, seed: int = 0, per_seed: bool = False
) -> xr.Dataset:
    """Minimise Σ loss + (ridge/2)‖w‖² + lasso‖w‖₁ on `seeds` training sets of alpha·d samples.

    A convex problem is solved until its optimality conditions hold to 1e-7 or better. Any other
    gives a local minimum from a random start, with a warning. Random features are the real
    non-linear ones, in training and in testing.
    """
    checks.instance("problem", problem, Problem, "Problem(data, loss)")
    points = Points(problem, alpha)
    runs = Runs(d, seeds, seed, per_seed, problem.data.directions)
    for index in range(len(points)):
        single, ratio, _ = points[index]
        n, width = runs.samples(ratio), feature_count(single.data, d)
        unknowns = min(width * problem.units, max(width, 6000))
        needed = 8 * (4 * n * max(width, d) + 2 * min(unknowns, n * problem.units) ** 2)
        checks.memory(needed, f"A fit of {n:,} samples with {width:,} weights", "Lower d or alpha.")
    obstacles: set[str] = set()

    def at(index: int) -> Values:
        single, ratio, penalty = points[index]
        staged = single.staged()
        fit = _fitter(single, staged, penalty, obstacles)
        splits = problem.is_least_squares and problem.penalty.quadratic and not obstacles
        floor = staged.data.irreducible_mse() if splits else None
        rngs = [np.random.default_rng([seed, index, repeat]) for repeat in range(seeds)]
        return stack([_run(staged, fit, runs.samples(ratio), d, floor, rng) for rng in rngs])

    with np.errstate(all="ignore"):
        fits = curve_of(points, at, seeds)
    for obstacle in obstacles:
        warn(
            f"simulate.erm found a local minimum from a random start, with no proof of optimality: "
            f"{obstacle}. Use simulate.training to choose the start and the optimiser."
        )
    arguments = {"problem": problem, "alpha": points.alpha} | vars(runs)
    return with_record(summarise(fits, per_seed), "simulate", "erm", arguments)


Fitter = Callable[[Floats, Floats, np.random.Generator], Fit]


def _fitter(problem: Problem, staged: Problem, penalty: Penalty, obstacles: set[str]) -> Fitter:
    loss = staged.loss
    assert isinstance(loss, Staged)
    flaw, kinked, _ = shape_of(loss, staged.data)
    obstacle = ""
    if problem.spherical or not problem.network.linear:
        obstacle = "the network or the sphere makes the problem non-convex"
    elif flaw:
        obstacle = f"the loss {name_of(problem.loss)} is not a finite convex function"
    elif kinked and not is_sum_over_outputs(loss, staged.data):
        obstacle = f"the loss {name_of(problem.loss)} has kinks that couple its outputs"
    if obstacle:
        obstacles.add(obstacle)
        return lambda rows, labels, rng: Fit(*local_fit(staged, rows, labels, penalty, rng))

    def fit(rows: Floats, labels: Floats, _: np.random.Generator) -> Fit:
        term = DataTerm(loss, labels)
        return Fit(*minimise(rows, term, problem.units, kinked, penalty, problem.bias), np.zeros(0))

    return fit


def _run(
    problem: Problem, fit: Fitter, n: int, d: int, floor: float | None, rng: np.random.Generator
) -> Values:
    instance = draw_instance(problem.data, d, rng)
    rows, labels = instance.draw(rng, n)
    fits = [fit(rows, labels, rng)]
    if floor is not None:
        # Two fits on independent samples differ by twice the variance.
        other = fit(*instance.draw(rng, n), rng)
        fits.append(Fit(*(a - b for a, b in zip(fits[0], other, strict=True))))
    weights, bias, readout = map(np.array, zip(*fits, strict=True))
    measured = instance.measure(problem, weights, bias, readout, rng)
    values = {name: value[0] for name, value in measured.items()}
    values |= training_metrics(problem, fits[0], rows, labels)
    if floor is not None:
        variance = (measured["q"][1, 0, 0] + measured["bias"][1, 0] ** 2) / 2
        values |= {"squared_bias": values["test_mse"] - floor - variance, "variance": variance}
    return values


def training_metrics(problem: Problem, fit: Fit, rows: Floats, labels: Floats) -> Values:
    error, loss, _ = grade(problem, rows @ fit.weights + fit.bias, labels, labels, fit.readout)
    norm2 = np.mean(fit.weights**2)
    return {"weight_norm2": norm2, "train_error": error.mean(), "train_loss": loss.mean()}
