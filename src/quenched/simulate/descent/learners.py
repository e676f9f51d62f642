"""Real updates of real weights. Several copies of a network train side by side on one dataset."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quenched.model.problem import Problem
from quenched.numerics.compilation import jit_loop, padded_size
from quenched.simulate.descent.inputs import Inputs, Singles
from quenched.support.checks import Floats
from quenched.tasks.training import KICK, Training


class Gradient(NamedTuple):
    """Of the sum of the losses over the batch, and the ridge."""

    weights: Singles
    bias: Floats
    readout: Floats


class Learners:
    """The replicas; then, for each waiting step, a kicked copy and a pushed copy of the first.

    The perturbed copies share the first replica's batches and thermal noise.
    """

    def __init__(self, training: Training, start: Floats, n: int, rng: np.random.Generator) -> None:
        self._training, self._rng, self._n = training, rng, n
        problem, waiting = training.problem, training.waiting_steps
        self._source = np.r_[np.arange(training.replicas), np.zeros(2 * len(waiting), int)]
        copies = len(self._source)
        self.weights = np.stack([start.astype(np.float32)] * copies)
        """(copy, unit, width)"""
        self.bias = np.zeros(self.weights.shape[:2])
        self.readout = np.stack([problem.network.initial_readout()] * copies)
        self._velocity = Gradient(*map(np.zeros_like, (self.weights, self.bias, self.readout)))
        self._field = rng.choice(np.array([-1, 1], np.float32), start.shape if len(waiting) else 0)
        self._plan = np.transpose(training.plan)
        self._forces = np.array([training.force(step) for step in waiting])
        self._inside = rng.random((training.replicas, n)) < training.optimizer.fraction
        padded = padded_size(n)
        # One array, with the batch as its last row, since each argument of a call costs time.
        self._fields = np.zeros((copies, problem.units + 1, padded), np.float32)
        leaves, self._structure = jax.tree.flatten(problem.for_samples())
        self._fixed = jax.device_put((leaves, (np.arange(padded) < n).astype(np.float32)))
        self._readout: Any = self.readout
        if not problem.network.train_readout:
            self._readout = jax.device_put(self.readout)

    def use(self, inputs: Inputs) -> None:
        self._inputs = inputs
        padding = [(0, self._fields.shape[2] - self._n)] + [(0, 0)] * (inputs.labels.ndim - 1)
        self._labels = jnp.asarray(np.pad(inputs.labels, padding, "edge").T.astype(np.float32))

    def evaluate(self) -> tuple[Floats, Gradient]:
        """Each copy's mean loss, error and share of samples with a gradient; and its gradient."""
        problem, n, (copies, units, width) = self._training.problem, self._n, self.weights.shape
        h = self._fields[:, :units, :n]
        h[:] = self._inputs.forward(self.weights.reshape(-1, width)).reshape(h.shape)
        if problem.bias:
            h += self.bias[:, :, None].astype(np.float32)
        self._fields[:, units, :n] = self._inside[self._source]
        arguments = *self._fixed, self._fields, self._labels, self._readout
        packed = np.asarray(_slopes(self._structure, *arguments))
        size = units * self._fields.shape[2]
        slopes, sums = (
            packed[:, :size].reshape(copies, units, -1)[:, :, :n],
            packed[:, size:].astype(float),
        )
        pull = self._inputs.backward(slopes.reshape(-1, n)).reshape(copies, units, width)
        if problem.ridge:
            pull += np.float32(problem.ridge) * self.weights
        readout = sums[:, 3 + units :].reshape(self.readout.shape)
        return sums[:, :3] / n, Gradient(pull, sums[:, 3 : 3 + units], readout)

    def update(self, step: int, gradient: Gradient, d: int) -> None:
        training, problem = self._training, self._training.problem
        rate, temperature, enter, stay = self._plan[step].tolist()
        kicked, pushed = self._perturbed()
        if len(self._forces):
            forces = self._forces * (training.waiting_steps <= step)
            gradient.weights[pushed] -= forces[:, None, None] * self._field
        moving = True, problem.bias, problem.network.train_readout
        parts: list[Any] = [self.weights, self.bias, self.readout]
        velocities: list[Any] = list(self._velocity)
        slopes: list[Any] = list(gradient)
        for part, velocity, slope, scale, moves in zip(
            parts, velocities, slopes, (1, d, d), moving, strict=True
        ):
            if moves:
                velocity *= training.optimizer.momentum
                velocity -= rate / scale * slope
                part += velocity
        weights = self.weights
        if temperature:
            heat = self._rng.standard_normal((training.replicas, *weights.shape[1:]), np.float32)
            weights += (2 * temperature * rate) ** 0.5 * heat[self._source]
        if len(self._forces):
            weights[kicked][training.waiting_steps == step] += KICK * self._field
        if problem.lasso:
            weights -= np.clip(weights, -rate * problem.lasso, rate * problem.lasso)
        if problem.spherical:
            weights /= np.sqrt(np.vecdot(weights, weights) / weights.shape[2])[:, :, None]
        if training.optimizer.fraction < 1:
            chance = enter if enter == stay else np.where(self._inside, stay, enter)
            self._inside = self._rng.random(self._inside.shape) < chance

    def responses(self) -> tuple[Floats, Floats]:
        """The response to each kick, and to each steady field, averaged over the weights."""
        along_field = (
            np.tensordot(self.weights - self.weights[0], self._field, 2) / self._field.size
        )
        kicked, pushed = self._perturbed()
        return along_field[kicked] / KICK, along_field[pushed] / self._forces

    def _perturbed(self) -> tuple[slice, slice]:
        first, count = self._training.replicas, len(self._forces)
        return slice(first, first + count), slice(first + count, None)


@jit_loop(static_argnums=0)
def _slopes(
    structure: Any, numbers: list[Array], real: Array, fields: Array, labels: Array, readouts: Array
) -> Array:
    """∂loss/∂h on the batch, then sums: loss, error, support, bias and readout gradients.

    The problem comes flattened, since flattening it at every step would cost more than the rest.
    """
    problem: Problem = jax.tree.unflatten(structure, numbers)

    def of_sample(h: Array, label: Array, readout: Array) -> tuple[Array, Array, Array]:
        loss, slopes = jax.value_and_grad(problem.sample_loss, argnums=(0, 2))(h, label, readout)
        error, moves = problem.sample_error(h, label, readout), jnp.any(slopes[0] != 0)
        return jnp.stack([loss, error, moves]).astype(h.dtype), slopes[0], slopes[1].ravel()

    def of_copy(copy: tuple[Array, Array]) -> Array:
        h, batch, readout = copy[0][:-1], copy[0][-1] > 0, copy[1].astype(jnp.float32)
        over_samples = jax.vmap(of_sample, in_axes=(-1, -1, None), out_axes=-1)
        metrics, slopes, readout_slopes = over_samples(h, labels, readout)
        slopes = jnp.where(batch, slopes, 0)
        terms = [jnp.where(real > 0, metrics, 0), slopes, jnp.where(batch, readout_slopes, 0)]
        return jnp.append(slopes, jnp.concatenate(terms) @ real)

    if len(fields) == 1:
        return of_copy((fields[0], readouts[0]))[None]
    return jnp.asarray(jax.lax.map(of_copy, (fields, readouts)))
