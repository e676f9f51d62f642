"""One seed of a training run: draw the data, train, and measure every step."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from quenched.model.problem import Init
from quenched.model.source import Data
from quenched.numerics.precision import float64
from quenched.simulate.descent.inputs import DenseInputs, Inputs, LazyInputs
from quenched.simulate.descent.learners import Learners
from quenched.simulate.instances.drawing import draw_instance
from quenched.simulate.instances.gaussian import Instance
from quenched.support.checks import Floats
from quenched.support.threads import stop_if_abandoned
from quenched.tasks.training import Training

_MOST_PENDING_STEPS = 256
_MOST_PENDING_WEIGHTS = 2**23


@dataclass(frozen=True)
class Setup:
    training: Training
    plain_data: Data
    init: Init | str
    d: int
    n: int
    seed: int
    stop_below: float | None
    stop_gradient_below: float | None
    matrix_free: bool
    fixed_data: bool

    @property
    def copies(self) -> int:
        return self.training.replicas + 2 * len(self.training.waiting_steps)

    @property
    def products(self) -> int:
        """How many vectors one training set multiplies, on each side."""
        uses = self.training.steps + 1 if self.training.batches.reused else 1
        return uses * self.copies * self.training.problem.units


@float64
def trajectory(setup: Setup, index: int, advance: Callable[[float], None]) -> dict[str, Floats]:
    """The curves of the seed `index`. After a stop they hold their last value."""
    training = setup.training
    data_rng = np.random.default_rng([setup.seed, 0, 0 if setup.fixed_data else index])
    rng = np.random.default_rng([setup.seed, 1, index])
    instance = draw_instance(training.problem.data, setup.d, data_rng)
    inputs = _draw_inputs(setup, instance, data_rng)
    learners = Learners(training, _start(setup, instance, inputs, rng), setup.n, rng)
    learners.use(inputs)
    log = _Log(setup, instance, index)
    with np.errstate(over="ignore", invalid="ignore"):
        for step in range(training.steps + 1):
            averages, gradient = learners.evaluate(setup.d)
            averages = averages[: training.replicas]
            stopped = _should_stop(setup, averages, learners, gradient)
            last = stopped or step == training.steps
            if log.add(learners, averages) or last or not math.isfinite(averages[0, 0]):
                advance(log.flush())
            if last:
                break
            stop_if_abandoned()
            learners.update(step, gradient)
            if not training.batches.reused:
                learners.use(_draw_inputs(setup, instance, data_rng))
    advance(training.steps - step)
    return log.curves() | {"stopped": np.array(stopped), "stop_step": np.array(step)}


def _draw_inputs(setup: Setup, instance: Instance, rng: np.random.Generator) -> Inputs:
    if setup.matrix_free:
        return LazyInputs(instance, setup.n, rng, setup.products)
    return DenseInputs(instance, setup.n, rng)


def _start(setup: Setup, instance: Instance, inputs: Inputs, rng: np.random.Generator) -> Floats:
    """w(0), with one row for each unit."""
    problem = setup.training.problem
    if isinstance(setup.init, str):
        from quenched.simulate.descent.spectral import spectral_start

        assert isinstance(inputs, DenseInputs)
        return np.asarray(spectral_start(setup.plain_data, inputs.rows, inputs.labels).T)
    return instance.start(problem, setup.init, rng)


def _should_stop(setup: Setup, averages: Floats, learners: Learners, gradient: np.ndarray) -> bool:
    if setup.stop_below is not None and averages[:, 0].max() < setup.stop_below:
        return True
    if setup.stop_gradient_below is None:
        return False
    weights, gradient = (
        learners.weights[: len(averages)],
        learners.on_weights(gradient)[: len(averages)],
    )
    problem = setup.training.problem
    # At a weight of zero the penalty's kink balances any force that it can.
    held, slope = problem.penalty.envelope(gradient, 1)[0], problem.penalty.sharp(abs(weights))[1]
    gradient = gradient + np.where(weights == 0, -held, slope * np.sign(weights))
    if problem.spherical:
        gradient = gradient - np.mean(gradient * weights, axis=2, keepdims=True) * weights
    return bool(np.mean(gradient**2, axis=(1, 2)).max() < setup.stop_gradient_below**2)


class _Log:
    """Collects the students of several steps, since grading them together is much cheaper."""

    def __init__(self, setup: Setup, instance: Instance, index: int) -> None:
        self._training, self._instance = setup.training, instance
        self._test_seed = [setup.seed, 2, index]
        self._pending: list[tuple[np.ndarray, ...]] = []
        self._pieces: defaultdict[str, list[np.ndarray]] = defaultdict(list)
        self._path: list[np.ndarray] = []
        self._steps, self._start = 0, 0.0

    def add(self, learners: Learners, averages: Floats) -> bool:
        """Note this step, and say whether it is time to flush."""
        replicas = self._training.replicas
        parts = learners.weights, learners.bias, learners.readout
        self._pending.append((*(part[:replicas].copy() for part in parts), averages))
        if len(self._training.waiting_steps):
            self._path.append(self._pending[-1][0])
            names = "response", "integrated_response"
            for name, values in zip(names, learners.responses(), strict=True):
                self._pieces[name].append(values[None])
        size = self._pending[0][0].size
        return len(self._pending) >= min(_MOST_PENDING_STEPS, _MOST_PENDING_WEIGHTS / size)

    def flush(self) -> int:
        weights, bias, readout, averages = map(np.stack, zip(*self._pending, strict=True))
        count, replicas = weights.shape[:2]
        norm2 = (np.vecdot(weights, weights) / weights.shape[3]).max(axis=(1, 2))
        loss = averages[:, :, 0].max(axis=1)
        self._start = self._start or max(norm2[0], loss[0], 1.0)
        self._training.check_growth(self._steps, norm2, loss, self._start)
        stacked, biases, readouts = (
            part.reshape(count * replicas, *part.shape[2:])
            for part in (weights.swapaxes(2, 3), bias, readout)
        )
        # The same test points every time, so that the curve is smooth.
        rng = np.random.default_rng(self._test_seed)
        graded = self._instance.measure(self._training.problem, stacked, biases, readouts, rng)
        curves = {name: x.reshape(count, replicas, *x.shape[1:]) for name, x in graded.items()}
        curves |= {"bias": bias, "readout": readout}
        names = "train_loss", "train_error", "support_fraction"
        curves |= dict(zip(names, np.moveaxis(averages, 2, 0), strict=True))
        if replicas == 2:
            curves["distance"] = np.sqrt(np.mean((weights - weights[:, ::-1]) ** 2, axis=(2, 3)))
        for name, values in curves.items():
            self._pieces[name].append(values.mean(axis=1, dtype=float))
        self._pending.clear()
        self._steps += count
        return int(count)

    def curves(self) -> dict[str, Floats]:
        held = np.minimum(np.arange(self._training.steps + 1), self._steps - 1)
        curves = {name: np.concatenate(pieces)[held] for name, pieces in self._pieces.items()}
        if self._path:
            path = np.reshape(self._path, (self._steps, -1)).astype(float)
            products = path @ path[held[self._training.waiting_steps]].T / path.shape[1]
            curves |= self._training.two_time_curves(products[held], np.mean(path**2, axis=1)[held])
        return curves
