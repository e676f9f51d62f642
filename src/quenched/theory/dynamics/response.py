"""Response functions: all waiting times by the adjoint, or a few by perturbing a second replica."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quenched.model.problem import Problem
from quenched.numerics.functions import name_of
from quenched.numerics.precision import float64
from quenched.support.checks import Floats
from quenched.support.errors import UnsupportedError
from quenched.support.progress import progress
from quenched.support.threads import in_threads
from quenched.tasks.training import KICK, Training
from quenched.theory.dynamics import adjoint
from quenched.theory.dynamics.estimate import Tally
from quenched.theory.dynamics.layout import Layout, history_of
from quenched.theory.dynamics.scramble import Curves, Probe, Process, chunks

MAX_ADJOINT_STEPS = 1500
MAX_PROBES = 16
_SCRAMBLES = 8


def suits_adjoint(training: Training) -> bool:
    """False if the response takes probes, and a refusal that says why if neither will do."""
    problem, waiting = training.problem, training.waiting_steps
    window = training.steps - int(waiting[0])
    if problem.units > 1:
        obstacle = "a network of several units"
    elif window > MAX_ADJOINT_STEPS:
        obstacle = f"more than {MAX_ADJOINT_STEPS:,} steps after the first waiting step"
    elif _slope_jumps(problem):
        obstacle = f"a slope that jumps, as that of {name_of(problem.loss)} does on this network"
    else:
        return True
    if len(waiting) > MAX_PROBES:
        raise UnsupportedError(
            f"With {obstacle}, the response is measured at up to {MAX_PROBES} waiting steps. "
            f"List them, as in two_time=[0, {training.steps // 2}]."
        )
    return False


def response_curves(process: Process, layout: Layout, seed: int, by_adjoint: bool) -> Curves:
    tally = Tally()
    for curves in (_by_adjoint if by_adjoint else _by_probes)(process, layout, seed):
        tally.add(curves)
    return tally.mean | {f"{name}_stderr": tally.stderr(name) for name in tally.mean}


def _by_adjoint(process: Process, layout: Layout, seed: int) -> Iterator[Curves]:
    training = process.training
    waiting, first = training.waiting_steps, int(training.waiting_steps[0])
    layout = replace(layout, replicas=1, curvatures=True)

    @float64
    def record(index: int) -> tuple[np.ndarray, Floats]:
        rng = np.random.default_rng([seed, 1, index])
        curvatures, norms, done = [], [], 0
        for chunk in chunks(process, layout, history_of(layout.poles), rng, lambda _: None):
            wanted = slice(max(first - done, 0), None)
            curvatures.append(chunk.observed.curvatures[wanted].copy())
            norms.append(chunk.observed.norms[wanted, 0])
            done += len(chunk.observed.norms)
        return np.concatenate(curvatures), np.concatenate(norms)

    records = in_threads(functools.partial(record, index) for index in range(_SCRAMBLES))
    curvatures, norms = map(np.stack, zip(*records, strict=True))
    if layout.fresh:
        # No sample is seen twice, so only the mean curvature acts.
        curvatures[:, :, :-1] = 0
    for kick, force in zip(*adjoint.responses(process, curvatures, norms, first), strict=True):
        kick, force = (np.pad(rows, ((first, 0), (0, 1))) for rows in (kick, force))
        since = np.cumsum(force[:, ::-1], axis=1)[:, ::-1]
        yield {
            "response": kick[:, waiting - first],
            "integrated_response": since[:, waiting - first],
        }


def _by_probes(process: Process, layout: Layout, seed: int) -> Iterator[Curves]:
    training = process.training
    layout = replace(layout, replicas=2, particles=max(layout.particles, 2**14))
    clock, waiting = np.arange(training.steps), training.waiting_steps
    idle = np.zeros(training.steps)
    probes = [(Probe(idle, KICK * (clock == step)), KICK) for step in waiting]
    for step in waiting:
        force = training.force(step)
        probes.append((Probe(force * (clock >= step), idle), force))
    work = _SCRAMBLES * len(probes) * (training.steps + 1) * layout.work_per_step
    with progress("Measuring the response", work) as advance:

        @float64
        def measure(index: int, probe: Probe, size: float) -> Floats:
            rng = np.random.default_rng([seed, 1, index])
            pieces = chunks(process, layout, history_of(layout.poles), rng, advance, probe)
            return np.asarray(np.concatenate([c.observed.displacement for c in pieces]) / size)

        for index in range(_SCRAMBLES):
            tasks = (functools.partial(measure, index, *probe) for probe in probes)
            kicked, pushed = np.split(np.stack(list(in_threads(tasks, layout.bytes_per_run))), 2)
            yield {"response": kicked.T, "integrated_response": pushed.T}


def _slope_jumps(problem: Problem) -> bool:
    """Whether the slope changes, somewhere, by more than its derivative accounts for."""
    rng, data = np.random.default_rng(0), problem.data
    classes = data.classes()
    fields = rng.standard_normal((16, data.directions))
    labels = classes.labels if classes else data.label(fields, rng.random((16, *data.label_shape)))
    # Irrational offsets keep the grid off the kinks, which users put at round numbers.
    grid = np.sinh(np.linspace(-5, 5, 40_000) + 1e-5 * np.pi)
    readout = problem.network.initial_readout()
    slope, curvature = np.asarray(_derivatives(problem.for_samples(), grid, labels, readout))
    with np.errstate(invalid="ignore", over="ignore"):
        steepest = np.maximum(np.abs(curvature[:, 1:]), np.abs(curvature[:, :-1]))
        excess = np.abs(np.diff(slope)) - 2 * steepest * np.diff(grid)
        typical = np.abs(slope[:, np.abs(grid) < 3]).mean(axis=1, keepdims=True)
        return bool(np.any(excess > 1e-4 * (typical + np.abs(slope[:, 1:]))))


@jax.jit
def _derivatives(problem: Problem, grid: Array, labels: Array, readout: Array) -> Array:
    def loss(h: Array, label: Array) -> Array:
        return problem.sample_loss(h[None], label, readout)

    both = jax.value_and_grad(jax.grad(loss))
    return jnp.stack(jax.vmap(jax.vmap(both, (0, None)), (None, 0))(grid, labels))
