"""One scramble from start to end: set the kernel up, drive it, and read what it observed."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from quenched.averages.test_metrics import Students, population_metrics
from quenched.numerics.lazy_gaussian import Revealed
from quenched.numerics.matrices import square_root
from quenched.support.checks import Floats
from quenched.support.threads import stop_if_abandoned
from quenched.tasks.training import Training
from quenched.theory.dynamics import kernel, particles
from quenched.theory.dynamics.correlation import correlation
from quenched.theory.dynamics.kernel import Constants, Controls, Observed, State, Weights
from quenched.theory.dynamics.layout import BLOCKS_PER_CALL, History, Layout, moving_sums

Curves = dict[str, Floats]


@dataclass(frozen=True)
class Process:
    """A training run at d → ∞, with its start resolved."""

    training: Training
    alpha: float
    overlap: Floats
    variance: Floats
    free_m: Floats
    free_bias: bool
    curvatures: bool = False
    """Record them in every large scramble, so that the response shares its compilation."""

    @functools.cached_property
    def root(self) -> Floats:
        """The symmetric square root of the teacher's Gram matrix."""
        return square_root(self.training.problem.data.gram())

    @property
    def noiseless(self) -> bool:
        """Whether every step uses every sample, with no heat."""
        optimizer, plan = self.training.optimizer, self.training.plan
        return (
            optimizer.batches != "fresh" and optimizer.fraction == 1 and not plan.temperature.any()
        )

    def layout(self, particles: int, poles: int) -> Layout:
        training = self.training
        shape = training.problem.units, training.replicas, training.problem.data.directions
        batches = training.optimizer.batches
        if batches != "fresh" and training.optimizer.fraction == 1:
            batches = "full"
        return Layout(particles, *shape, batches, poles, self.curvatures)


class Probe(NamedTuple):
    """A perturbation of the second replica at each step. The replicas then share all noise."""

    force: Floats
    kick: Floats


class Chunk(NamedTuple):
    observed: Observed
    """NumPy arrays, with the step as their first axis."""
    rotations: Floats


def chunks(
    process: Process,
    layout: Layout,
    history: History,
    rng: np.random.Generator,
    advance: Callable[[float], None],
    probe: Probe | None = None,
) -> Iterator[Chunk]:
    """Run one scramble in pieces, so that a divergence or an interrupt stops it early."""
    training = process.training
    bare = training.problem.for_samples()
    drawn = particles.draw(training.problem.data, process.root, layout, probe is not None, rng)
    state = _initial_state(process, layout, drawn)
    constants = _constants(process, layout, history, probe is not None)
    schedules = [*training.plan, *(probe or np.zeros((2, training.steps)))]
    size, start = BLOCKS_PER_CALL * layout.block, 0.0
    for first in range(0, training.steps + 1, size):
        count = min(size, training.steps + 1 - first)
        table = np.zeros((len(schedules), size))
        for row, values in zip(table, schedules, strict=True):
            row[: len(values[first : first + size])] = values[first : first + size]
        keys = particles.draw_keys(layout, probe is not None, rng)
        now = Controls._make([*table.reshape(len(schedules), BLOCKS_PER_CALL, layout.block), *keys])
        blocks = -(-count // layout.block)
        state, logs = kernel.advance(layout, state, bare, constants, drawn, now, np.int64(blocks))
        observed, rotations = jax.device_get(logs)
        observed = jax.tree.map(lambda a, n=count: a.reshape(size, *a.shape[2:])[:n], observed)
        with np.errstate(over="ignore", invalid="ignore"):
            weights = observed.weights
            q = (np.sum(weights.m**2, axis=2) + np.sum(weights.u**2, axis=2)).max(axis=1)
            loss = observed.averages[:, :, 0].max(axis=1)
        start = start or max(q[0], loss[0], 1.0)
        training.check_growth(first, q, loss, start)
        stop_if_abandoned()
        advance(count * layout.work_per_step)
        yield Chunk(observed, rotations[:blocks])


def run(
    process: Process,
    layout: Layout,
    history: History,
    rng: np.random.Generator,
    advance: Callable[[float], None],
) -> Curves:
    """The curves of one scramble. The axis after the step counts the replicas."""
    waiting_steps = process.training.waiting_steps
    pieces, path = [], []
    for chunk in chunks(process, layout, history, rng, advance):
        pieces.append(_one_time(process, layout, chunk))
        if len(waiting_steps):
            path.append((*chunk.observed.weights[:2], chunk.rotations))
    curves = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    if path:
        m, u, rotations = map(np.concatenate, zip(*path, strict=True))
        products = correlation(layout, m, u, rotations, waiting_steps)
        norm2 = np.einsum("trkk->tr", curves["q"]) / layout.units
        curves |= process.training.two_time_curves(products, norm2)
    return curves


def _one_time(process: Process, layout: Layout, chunk: Chunk) -> Curves:
    observed = chunk.observed
    split = (len(observed.averages), layout.replicas, layout.units)
    m, u = (part.reshape(*split, -1) for part in observed.weights[:2])
    w = np.concatenate([m, u], axis=3)
    curves = {
        "m": m @ process.root,
        "q": w @ w.swapaxes(2, 3),
        "bias": observed.weights.bias.reshape(split),
        "readout": observed.weights.readout,
        "train_error": observed.averages[:, :, 1],
        "train_loss": observed.averages[:, :, 0],
        "support_fraction": observed.averages[:, :, 2],
    }
    if layout.replicas == 2:
        curves["distance"] = np.sqrt(np.sum((w - w[:, ::-1]) ** 2, axis=(2, 3)) / layout.units)
    return curves


def with_test_metrics(
    process: Process, curves: Curves, rng: np.random.Generator, points: int
) -> Curves:
    """Add the test metrics, and average over the replicas."""
    problem, (steps, replicas) = process.training.problem, curves["m"].shape[:2]
    parts = (curves[name] for name in Students._fields)
    students = Students(*(part.reshape(steps * replicas, *part.shape[2:]) for part in parts))
    metrics = population_metrics(problem, problem.data.gram(), students, rng, points)
    curves = curves | {name: values.reshape(steps, replicas) for name, values in metrics.items()}
    return {name: values.mean(axis=1) for name, values in curves.items()}


def _constants(process: Process, layout: Layout, history: History, probed: bool) -> Constants:
    training, problem = process.training, process.training.problem
    heated_by = np.arange(layout.rows) % (layout.units if probed else layout.rows)
    numbers: Any = Constants(
        process.alpha,
        problem.data.input_variance,
        problem.ridge,
        training.optimizer.momentum,
        training.optimizer.fraction,
        problem.spherical,
        np.tile(process.free_m, (layout.replicas, 1)),
        problem.bias and process.free_bias,
        np.eye(layout.rows)[heated_by],
        history.resolution,
        not process.noiseless,
        *moving_sums(training.steps, layout.poles, history.poles),
    )
    return Constants(*(np.asarray(number, float) for number in numbers))


def _initial_state(process: Process, layout: Layout, drawn: particles.Particles) -> State:
    units, directions, replicas = layout.units, layout.directions, layout.replicas
    axes = np.eye(layout.axes)
    weights = Weights(
        np.tile(process.overlap @ process.root, (replicas, 1)),
        np.tile(np.sqrt(process.variance)[:, None] * axes[:units], (replicas, 1)),
        np.zeros(layout.rows),
        np.stack([process.training.problem.network.initial_readout()] * replicas),
    )
    sample_rows, weight_rows = (layout.slots, layout.particles), (layout.slots, layout.axes)
    v, f = np.zeros(sample_rows, np.float32), np.zeros(weight_rows)
    sums = np.zeros((2, layout.kept, layout.slots))
    if not layout.fresh:
        # Revealing the matrix along the teacher's fields keeps all later noise orthogonal to them.
        fields = np.asarray(drawn.fields, float)
        lower = np.linalg.cholesky(np.einsum("in,jn->ij", fields, fields) / layout.particles)
        v[:directions] = np.einsum("ij,jn->in", np.linalg.inv(lower), fields)
        f[:directions] = np.sqrt(process.alpha) * axes[2 * units : 2 * units + directions]
        sums[1, -directions:, :directions] = np.eye(directions)
    return State(
        np.int64(0),
        weights,
        Weights(*map(np.zeros_like, weights)),
        Revealed(np.zeros(weight_rows), np.zeros(sample_rows, np.float32), v, f),  # type: ignore[arg-type]
        sums,
        axes[units : 2 * units],
        np.int64(0),
        (np.float64(0), np.float64(0)),
        particles.start_clocks(drawn.holding_bits, process.training.optimizer.fraction),
    )
