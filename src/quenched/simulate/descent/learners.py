"""Real updates of real weights. Several copies of a network train side by side on one dataset."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quenched.model.problem import Problem
from quenched.numerics.compilation import bound, padded, padded_size
from quenched.simulate.descent.inputs import Inputs, Singles
from quenched.support.checks import Floats
from quenched.tasks.training import KICK, Training


class Learners:
    """The replicas; then, for each waiting step, a kicked copy and a pushed copy of the first.

    The perturbed copies share the first replica's batches and thermal noise.
    """

    def __init__(self, training: Training, start: Floats, n: int, rng: np.random.Generator) -> None:
        self._training, self._rng, self._n = training, rng, n
        problem, waiting = training.problem, training.waiting_steps
        self._source = np.r_[np.arange(training.replicas), np.zeros(2 * len(waiting), int)]
        copies, readout = len(self._source), problem.network.initial_readout()
        self._shapes = start.shape, (problem.units,), readout.shape
        self._all = np.tile(
            np.r_[start.ravel(), np.zeros(problem.units), readout.ravel()], (copies, 1)
        )
        self._all = self._all.astype(np.float32)
        self.weights, self.bias, self.readout = self._parts(self._all)
        """Views, of which the weights are (copy, unit, width)."""
        self._trained = training.trained(start.size)
        self._state = training.optimizer.init(self._all[:, self._trained])
        self._field = rng.choice(np.array([-1, 1], np.float32), start.shape if len(waiting) else 0)
        self._forces = np.array([training.force(step) for step in waiting])
        self._batches = training.batches.draw(
            training.plan.rate, lambda: rng.random((training.replicas, n))
        )
        size = padded_size(n)
        # One array, with the batch as its last row, since each argument of a call costs time.
        self._fields = np.zeros((copies, problem.units + 1, size), np.float32)
        self._slopes = bound(_slopes, problem.for_samples())
        self._real = jax.device_put((np.arange(size) < n).astype(np.float32))

    def _parts(self, flat: Singles) -> list[Singles]:
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes])
        parts = zip(np.split(flat, ends[:-1], axis=1), self._shapes, strict=True)
        return [part.reshape(len(flat), *shape) for part, shape in parts]

    def use(self, inputs: Inputs) -> None:
        self._inputs = inputs
        labels = padded(inputs.labels, self._fields.shape[2])
        self._labels = jax.device_put(labels.T.astype(np.float32))

    def evaluate(self, d: int) -> tuple[Floats, Singles]:
        """Each copy's mean loss, error and share of samples with a gradient; and its gradient.

        That is of the batch's losses and the ridge, and for the bias and readout divided by d.
        """
        problem, n, (copies, units, width) = self._training.problem, self._n, self.weights.shape
        h = self._fields[:, :units, :n]
        h[:] = self._inputs.forward(self.weights.reshape(-1, width)).reshape(h.shape)
        if problem.bias:
            h += self.bias[:, :, None]
        member = next(self._batches).member
        self._fields[:, units, :n] = member[self._source] if np.ndim(member) else member
        packed = np.asarray(self._slopes(self._real, self._fields, self._labels, self.readout))
        size = units * self._fields.shape[2]
        slopes, sums = packed[:, :size].reshape(copies, units, -1)[:, :, :n], packed[:, size:]
        pull = self._inputs.backward(slopes.reshape(-1, n)).reshape(copies, units, width)
        if problem.ridge:
            pull += problem.ridge * self.weights
        gradient = np.concatenate([pull.reshape(copies, -1), sums[:, 3:] / d], axis=1)
        return sums[:, :3].astype(float) / n, gradient

    def on_weights(self, gradient: Singles) -> Singles:
        return gradient[:, : self.weights[0].size].reshape(self.weights.shape)

    def update(self, step: int, gradient: Singles) -> None:
        training, problem, weights = self._training, self._training.problem, self.weights
        rate, heat = (float(values[step]) for values in training.plan)
        kicked, pushed = self._perturbed()
        if len(self._forces):
            forces = self._forces * (training.waiting_steps <= step)
            self.on_weights(gradient)[pushed] -= forces[:, None, None] * self._field
        self._all[:, self._trained], self._state = training.optimizer.update(
            self._all[:, self._trained], gradient[:, self._trained], self._state, step, rate
        )
        if heat:
            noise = self._rng.standard_normal((training.replicas, *weights.shape[1:]), np.float32)
            weights += heat * noise[self._source]
        if len(self._forces):
            weights[kicked][training.waiting_steps == step] += KICK * self._field
        if not problem.penalty.quadratic:
            weights[:] = problem.penalty.proximal(weights, rate)
        if problem.spherical:
            weights /= np.sqrt(np.vecdot(weights, weights) / weights.shape[2])[:, :, None]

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


def _slopes(problem: Problem, real: Array, fields: Array, labels: Array, readouts: Array) -> Array:
    """∂loss/∂h on the batch, then sums: loss, error, support, bias and readout gradients."""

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
        # A GPU would otherwise round the terms of these sums to 10 bits.
        return jnp.append(slopes, jnp.dot(jnp.concatenate(terms), real, precision="highest"))

    if len(fields) == 1:
        return of_copy((fields[0], readouts[0]))[None]
    return jnp.asarray(jax.lax.map(of_copy, (fields, readouts)))
