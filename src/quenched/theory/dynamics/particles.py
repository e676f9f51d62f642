"""The particles that stand for the training samples: their fields, labels, noise and batches."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from scipy.special import ndtri

from quenched.model.priors import split_uniform
from quenched.model.source import Data
from quenched.numerics.random_bits import normal, random_words, uniform
from quenched.numerics.sobol import sobol_integers
from quenched.support.checks import Floats
from quenched.theory.dynamics.layout import BLOCKS_PER_CALL, HOLDING_TIMES, Layout


class Particles(NamedTuple):
    """One scramble. The last axis counts the particles."""

    fields: Array
    """x·W*/√d in an orthonormal basis of the teacher's span, one row a direction."""
    labels: Array
    ones: Array
    """For means: XLA sums much faster by a matrix product than inside a fused loop."""
    normal_bits: Array
    holding_bits: Array


class Clocks(NamedTuple):
    """Persistent batches. `switches` is twice their count so far, plus 1 while inside."""

    switches: Any
    pressure: Any
    """Uniform at first, and divided by the chance of staying at each step; switch above 1."""


def draw(
    data: Data, root: Floats, layout: Layout, same_batches: bool, rng: np.random.Generator
) -> Particles:
    """Draw a scramble for staged `data`. `root` is the square root of its Gram matrix."""
    classes, count = data.classes(), layout.particles
    label_size = int(np.prod(data.label_shape))
    labelling = 1 if classes else 0 if getattr(data, "noise", None) is None else label_size
    holding = HOLDING_TIMES * layout.replicas if layout.batches == "persistent" else 0
    # The first dimensions of a net are its best, so they go to what matters most.
    early = min(2 * layout.rows, layout.sobol_normals)
    sizes = [data.directions, labelling, early, holding, layout.sobol_normals - early]
    net = np.split(sobol_integers(rng, sum(sizes), count), np.cumsum(sizes)[:-1])
    fields = np.sqrt(data.input_variance) * ndtri((net[0] + 0.5) / 2**32)
    chances = (net[1] + 0.5) / 2**32
    if classes:
        index, _ = split_uniform(chances[0], classes.weights)
        fields += root @ classes.centres[index].T
        labels = classes.labels[index]
    else:
        shaped = chances.T.reshape(count, *data.label_shape) if labelling else chances
        labels = data.label(fields.T @ root, shaped)
    holding_bits = net[3].reshape(layout.replicas, holding // layout.replicas, count)
    if same_batches:
        holding_bits[1:] = holding_bits[0]
    arrays = (
        fields.astype(np.float32),
        labels.T.astype(np.float32),
        np.ones((1, count), np.float32),
        np.concatenate([net[2], net[4]]),
        holding_bits,
    )
    return Particles(*jax.device_put(arrays))


def draw_keys(layout: Layout, same_batches: bool, rng: np.random.Generator) -> tuple[Any, Any]:
    """For each step of a call, the keys of each row's noise and of each replica's batch."""
    shape = BLOCKS_PER_CALL, layout.block, layout.rows + layout.replicas, 2
    noise, batches = np.split(rng.integers(2**32, size=shape, dtype=np.uint32), [layout.rows], 2)
    return noise, batches[:, :, [0] * layout.replicas] if same_batches else batches


def normals(particles: Particles, used: Array, keys: Array) -> Array:
    """Standard normals: the net's next dimensions while it has any, else pseudo-random."""
    available, count = particles.normal_bits.shape
    from_net = lax.dynamic_slice_in_dim(particles.normal_bits, used, len(keys))
    return normal(jnp.where(used + len(keys) <= available, from_net, random_words(keys, count)))


def batch_uniforms(particles: Particles, keys: Array) -> Array:
    return uniform(random_words(keys, particles.fields.shape[1]))


def start_clocks(holding_bits: ArrayLike, fraction: float) -> Clocks:
    uniforms = ((np.asarray(holding_bits)[:, :2] >> 9) + np.float32(0.5)).astype(np.float32) / 2**23
    if not uniforms.size:
        return Clocks(np.zeros(0, np.int32), np.zeros(0, np.float32))

    inside = (uniforms[:, 0] < fraction).astype(np.int32)
    return Clocks(inside, uniforms[:, 1])


def advance_clocks(
    clocks: Clocks, particles: Particles, keys: Array, enter: Array, stay: Array
) -> Clocks:
    """One step of each two-state chain. A holding time costs one uniform, so a net can set it."""
    odds = jnp.stack([enter / (1 - enter), (1 - stay) / stay]).astype(jnp.float32)
    inside, count = clocks.switches & 1, clocks.switches >> 1
    pressure = clocks.pressure + clocks.pressure * jnp.where(inside, odds[1], odds[0])
    restart = batch_uniforms(particles, keys)
    for k in range(2, HOLDING_TIMES):
        restart = jnp.where(count == k - 2, uniform(particles.holding_bits[:, k]), restart)
    switch = pressure > 1
    return Clocks(
        jnp.where(switch, (clocks.switches ^ 1) + 2, clocks.switches),
        jnp.where(switch, restart, pressure),
    )
