"""The sample side: weighted particles with clusters, labels and batches, and the loss on them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quenched.averages.fresh_samples import Causes, causes_of, uniforms_needed
from quenched.model.problem import Problem
from quenched.numerics.compilation import bound, in_chunks
from quenched.numerics.spaces import Particles
from quenched.support.checks import Floats
from quenched.theory.dynamics.particles import Draws, tiled
from quenched.theory.dynamics.process import TILE, Process, Tiling

_TILES_PER_CALL = 30


class Pull(NamedTuple):
    """What the samples make of the weights. Averages are for one sample, in the batch or not."""

    slopes: Any
    """√Δ·∂loss/∂h times the chance of being in the batch, as values with one vector a row."""
    scatter: Any
    """What the actual batch adds to that, if it is random."""
    variance: Any
    """The Gram matrix that the scatter has at d → ∞."""
    on_offsets: Floats
    """(scramble, row, direction + 1): the mean slope times the centre, and alone."""
    on_readout: Floats
    averages: Floats
    """(scramble, replica, 3): the loss, the error, and the share of samples with a slope."""
    curvatures: Any


class Samples:
    def __init__(
        self,
        process: Process,
        tiling: Tiling,
        key: Sequence[int],
        capacity: int,
        replicas: int,
        shared_batches: bool,
        curvatures: bool,
    ) -> None:
        training, data = process.training, process.training.problem.data
        self._problem, self._replicas, sources = (
            training.problem,
            replicas,
            1 if shared_batches else replicas,
        )
        rows, lasting = replicas * self._problem.units, sources * training.batches.lasting_uniforms
        draws = Draws(key, tiling, uniforms_needed(data), rows, lasting)
        parts = (causes_of(data, uniforms, process.widening) for uniforms in draws.causes)
        self._causes = causes = Causes(*map(np.concatenate, zip(*parts, strict=True)))
        if data.reads_fields:
            draws.leading = tiled(causes.normals.T.astype(np.float32))
        self.space = Particles(tiling.sizes, capacity, tiled(causes.weights), draws.normals)
        _, centres, variances = data.clusters()
        self._deviations = tiled(np.sqrt(variances[None, causes.cluster], dtype=np.float32))
        self._offsets = tiled(
            np.c_[centres, 1 + 0 * variances][causes.cluster].T.astype(np.float32)
        )
        self.shifted = centres.any() or self._problem.bias
        self.anchors = self.space.absorb(self._offsets, 1e-4)
        """Vectors to which all noise stays orthogonal."""
        self._batches = training.batches.draw(training.plan.rate, lambda: draws.uniforms(sources))
        source = np.arange(rows) // self._problem.units % sources
        self._same_batch = source[:, None] == source
        self._terms = bound(_terms, self._problem.for_samples(), curvatures)
        self._curvatures, self._units = curvatures, self._problem.units
        self._ones = np.ones((sum(tiling.sizes), replicas, 1, TILE), np.float32)
        self._weighted_offsets = (self._offsets * self.space.weights).mT

    def label(self, fields: Floats) -> None:
        """Label the particles, given the coordinates of the teacher's fields."""
        values = self._deviations * self.space.values(fields)
        by_particle = values.swapaxes(1, 2).reshape(-1, values.shape[1]).astype(float)
        labels = self._problem.data.label(self._causes.cluster, by_particle, self._causes.uniforms)
        self._labels = tiled(labels.T.astype(np.float32))
        flat = self._labels.reshape(len(values), -1, values.shape[2])
        self.anchors = np.concatenate([self.anchors, self.space.absorb(flat, 1e-4)], axis=1)

    def pull(self, noise: Floats, offsets: Floats, readout: Floats) -> Pull:
        """At h = √Δ·noise + offsets·(centre, 1), for the next batch. `noise` is in coordinates."""
        space, units = self.space, self._units
        h = self._deviations * space.values(noise)
        if self.shifted:
            h += space.spread(offsets) @ self._offsets
        member, chance = (x[:, :, None] if np.ndim(x) else x for x in next(self._batches))
        shape = len(h), self._replicas, units, h.shape[2]
        # Only a trained readout needs the batch in the sums, and each argument costs time.
        chances = [chance * self._ones] if self._problem.network.train_readout else []
        arguments = h.reshape(shape), self._labels, space.weights, space.spread(readout), *chances
        packed = in_chunks(self._terms, _TILES_PER_CALL, *arguments)
        ends = units * h.shape[2], (units + self._curvatures) * h.shape[2]
        slopes, sums = packed[..., : ends[0]].reshape(shape), space.total(packed[..., ends[1] :])
        on_readout = sums[..., 3:].reshape(readout.shape) if chances else 0 * readout
        expected = (chance * slopes).reshape(h.shape)
        on_offsets = space.total(expected @ self._weighted_offsets) if self.shifted else 0 * offsets
        scatter = variance = curvatures = None
        if member is not chance and np.ndim(member):
            slopes = slopes * self._deviations[:, None]
            scatter = (np.subtract(member, chance, dtype=np.float32) * slopes).reshape(h.shape)
            spread = (chance * (1 - chance)) ** 0.5 * slopes
            variance = space.gram(spread.reshape(h.shape)) * self._same_batch
        if self._curvatures:
            curvatures = (member * packed[:, :, None, slice(*ends)])[:, 0] * self._deviations**2
        expected *= self._deviations
        return Pull(expected, scatter, variance, on_offsets, on_readout, sums[..., :3], curvatures)


def _terms(
    problem: Problem, curvatures: bool, h: Array, labels: Array, weights: Array, *more: Array
) -> Array:
    """For each tile and replica: the slopes, any curvatures, and then the weighted sums.

    Those are of the loss, the error, the support and any slope in the readout.
    """

    def of_particle(h: Array, label: Array, readout: Array, *chance: Array) -> Any:
        loss, slopes = jax.value_and_grad(problem.sample_loss, argnums=(0, 2))(h, label, readout)
        terms = [loss, problem.sample_error(h, label, readout), jnp.any(slopes[0] != 0)]
        terms += list(chance[0][0] * slopes[1].ravel()) if chance else []
        own = list(slopes[0])
        own += [jax.hessian(problem.sample_loss)(h, label, readout)[0, 0]] if curvatures else []
        return own, [jnp.asarray(term, jnp.float32) for term in terms]

    chances = len(more) - 1
    of_replica = jax.vmap(of_particle, (-1, -1, None, *[-1] * chances))
    own, terms = jax.vmap(jax.vmap(of_replica, (0, None, 0, *[0] * chances)))(h, labels, *more)
    sums = [jnp.sum(term * weights, axis=2, keepdims=True) for term in terms]
    return jnp.concatenate([*own, *sums], axis=2, dtype=jnp.float32)
