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
from quenched.theory.dynamics.process import Process, Tiling

_TILES_PER_CALL = 20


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
        self._shifted = centres.any() or self._problem.bias
        self.anchors = self.space.absorb(self._offsets, 1e-4)
        """Vectors to which all noise stays orthogonal."""
        self._batches = training.batches.draw(training.plan.rate, lambda: draws.uniforms(sources))
        source = np.arange(rows) // self._problem.units % sources
        self._same_batch = source[:, None] == source
        self._terms = bound(_terms, self._problem.for_samples(), curvatures)
        self._curvatures = curvatures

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
        space, units = self.space, self._problem.units
        h = self._deviations * space.values(noise)
        if self._shifted:
            h += space.spread(offsets) @ self._offsets
        arguments = (
            h.reshape(len(h), self._replicas, units, -1),
            self._labels,
            space.spread(readout),
        )
        terms = in_chunks(self._terms, _TILES_PER_CALL, *arguments)
        member, chance = (x[:, :, None] if np.ndim(x) else x for x in next(self._batches))
        averages = space.total(terms[:, :, :3] @ space.weights[..., None])[..., 0]
        slopes = terms[:, :, 3 : 3 + units]
        expected = (chance * slopes).reshape(h.shape)
        on_offsets = space.dots(expected, self._offsets) if self._shifted else 0 * offsets
        on_readout = 0 * readout
        if self._problem.network.train_readout:
            parts = chance * terms[:, :, 3 + units : 3 + units + readout[0, 0].size]
            on_readout = space.total(parts @ space.weights[..., None]).reshape(readout.shape)
        scatter = variance = curvatures = None
        if member is not chance and np.ndim(member):
            slopes = slopes * self._deviations[:, None]
            scatter = ((member.astype(np.float32) - chance) * slopes).reshape(h.shape)
            spread = (chance * (1 - chance)) ** 0.5 * slopes
            variance = space.gram(spread.reshape(h.shape)) * self._same_batch
        if self._curvatures:
            curvatures = (member * terms[:, :, -1:])[:, 0] * self._deviations**2
        expected *= self._deviations
        return Pull(expected, scatter, variance, on_offsets, on_readout, averages, curvatures)


def _terms(problem: Problem, curvatures: bool, h: Array, labels: Array, readouts: Array) -> Array:
    """(tile, replica, term, particle): loss, error, support, slopes, and what else is wanted."""

    def of_particle(h: Array, label: Array, readout: Array) -> list[Array]:
        loss, slopes = jax.value_and_grad(problem.sample_loss, argnums=(0, 2))(h, label, readout)
        terms = [loss, problem.sample_error(h, label, readout), jnp.any(slopes[0] != 0), *slopes[0]]
        if problem.network.train_readout:
            terms += list(slopes[1].ravel())
        if curvatures:
            terms.append(jax.hessian(problem.sample_loss)(h, label, readout)[0, 0])
        return [jnp.asarray(term, jnp.float32) for term in terms]

    of_tile = jax.vmap(jax.vmap(of_particle, (-1, -1, None)), (0, None, 0))
    return jnp.stack(jax.vmap(of_tile)(h, labels, readouts), axis=2)
