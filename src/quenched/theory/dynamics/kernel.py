"""The compiled kernel: one scramble of the effective process, advanced by blocks of steps."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from quenched.model.problem import Problem
from quenched.numerics import lazy_gaussian
from quenched.numerics.compilation import jit_loop
from quenched.numerics.lazy_gaussian import Revealed, Settings, inner
from quenched.theory.dynamics import particles as sampling
from quenched.theory.dynamics.layout import BLOCKS_PER_CALL, CURVATURE_PARTICLES, Layout
from quenched.theory.dynamics.particles import Clocks, Particles


class Weights(NamedTuple):
    """w = m·(the teacher's orthonormal basis) + u, with one row for each unit of each replica."""

    m: Any
    u: Any
    bias: Any
    readout: Any


class Constants(NamedTuple):
    alpha: Any
    input_variance: Any
    ridge: Any
    momentum: Any
    fraction: Any
    spherical: Any
    free_m: Any
    """1 for each overlap that may move, and 0 where a symmetry holds it at zero."""
    free_bias: Any
    heat_sharing: Any
    """Maps rows to the axes of their thermal noise."""
    resolution: Any
    crowding: Any
    decay: Any
    gain: Any


class Controls(NamedTuple):
    """What is applied at each step. `force` and `kick` act on the last replica."""

    rate: Any
    temperature: Any
    enter: Any
    stay: Any
    force: Any
    kick: Any
    noise_keys: Any
    batch_keys: Any


class State(NamedTuple):
    step: Any
    weights: Weights
    velocity: Weights
    known: Revealed
    history: Any
    """Moving sums of the coordinates of u and of g: all that compression keeps."""
    field: Any
    """The direction of the applied force or kick, for each unit."""
    normals_used: Any
    slopes: Any
    """The mean square of the first replica's g: at the last step, and the largest so far."""
    clocks: Clocks


class Observed(NamedTuple):
    """Measured before each step's update."""

    weights: Weights
    averages: Any
    """Loss, error and share of samples with a gradient, for each replica."""
    displacement: Any
    """The last replica's offset from the first, along the applied field."""
    norms: Any
    curvatures: Any


@jit_loop(static_argnums=0, donate_argnums=1)
def advance(
    layout: Layout,
    state: State,
    problem: Problem,
    constants: Constants,
    particles: Particles,
    controls: Controls,
    blocks: Array,
) -> tuple[State, tuple[Observed, Array]]:
    """Run `blocks` blocks; return what each step observed and how each block turned the frame."""
    step = jax.jit(functools.partial(_step, layout, problem, constants, particles))
    turn = jax.jit(functools.partial(_end_block, layout))

    def block(state: State, index: Array) -> tuple[State, Any]:
        now = jax.tree.map(lambda values: values[index], controls)
        state, observed = lax.scan(step, state, (jnp.arange(layout.block), now))
        state, rotation = turn(state)
        return state, (observed, rotation)

    def record(index: Array, carry: tuple[State, Any]) -> tuple[State, Any]:
        state, outputs = block(carry[0], index)
        return state, jax.tree.map(lambda log, new: log.at[index].set(new), carry[1], outputs)

    # A GPU would otherwise round float32 products to 10 bits.
    with jax.default_matmul_precision("highest"):
        shapes = jax.eval_shape(block, state, blocks)[1]
        logs = jax.tree.map(lambda s: jnp.zeros((BLOCKS_PER_CALL, *s.shape), s.dtype), shapes)
        state, logs = lax.fori_loop(0, blocks, record, (state, logs))
    return state, logs


def _step(
    layout: Layout,
    problem: Problem,
    constants: Constants,
    particles: Particles,
    state: State,
    inputs: tuple[Array, Controls],
) -> tuple[State, Observed]:
    within, controls = inputs
    rows, weights = layout.rows, state.weights
    slot = layout.kept + within * rows
    first_axis = layout.old_axes + 2 * within * rows
    axes = jax.nn.one_hot(first_axis + jnp.arange(2 * rows), layout.axes)
    settings = Settings(constants.alpha, constants.resolution, constants.crowding)
    fine = settings._replace(resolution=constants.resolution * _sharpening(*state.slopes))
    deviation = jnp.sqrt(constants.input_variance)

    normals = sampling.normals(particles, state.normals_used, controls.noise_keys)
    u = _across_replicas(layout, weights.u, -1)
    known, noise, u_coordinates = lazy_gaussian.forward(state.known, u, normals, slot, fine)
    noise = _across_replicas(layout, noise, +1)
    h = lazy_gaussian.combine(weights.m, particles.fields) + deviation.astype(jnp.float32) * noise
    h += weights.bias.astype(jnp.float32)[:, None]

    batch = _batch(layout, constants, particles, state.clocks, controls.batch_keys)
    sampled = _sample_gradients(layout, problem, constants, particles, h, weights.readout, batch)
    g = _across_replicas(layout, sampled.g, -1)
    known, pulled, g_coordinates = lazy_gaussian.backward(known, g, axes[:rows], slot, settings)
    pulled = _across_replicas(layout, pulled, +1)
    if layout.batches == "independent":
        pulled -= _control_variate(constants, weights.u, noise, sampled.fluctuation)

    last_replica = jnp.pad(state.field, ((rows - layout.units, 0), (0, 0)))
    gradient = Weights(
        constants.free_m * (constants.ridge * weights.m + constants.alpha * sampled.m),
        constants.ridge * weights.u + deviation * pulled - controls.force * last_replica,
        constants.free_bias * constants.alpha * sampled.bias,
        constants.alpha * sampled.readout,
    )
    velocity = jax.tree.map(
        lambda v, slope: constants.momentum * v - controls.rate * slope, state.velocity, gradient
    )
    moved = jax.tree.map(jnp.add, weights, velocity)
    heat = jnp.sqrt(2 * controls.temperature * controls.rate) * constants.heat_sharing @ axes[rows:]
    u = moved.u + heat + controls.kick * last_replica
    length = jnp.sqrt(jnp.sum(moved.m**2, axis=1) + jnp.sum(u**2, axis=1))
    norms = jnp.where(constants.spherical, length, 1)
    moved = moved._replace(m=moved.m / norms[:, None], u=u / norms[:, None])

    clocks = state.clocks
    if layout.batches == "persistent":
        clocks = sampling.advance_clocks(
            clocks, particles, controls.batch_keys, controls.enter, controls.stay
        )
    history, used = state.history, state.normals_used
    if not layout.fresh:
        history = _remember(layout, constants, state, u_coordinates, g_coordinates)
        used += rows * jnp.any(lax.dynamic_slice_in_dim(u_coordinates, slot, rows, axis=1) != 0)
    offset = weights.u[-layout.units :] - weights.u[: layout.units]
    displacement = jnp.sum(offset * state.field) / layout.units
    observed = Observed(weights, sampled.averages, displacement, norms, sampled.curvatures)
    slope2 = jnp.sum(g_coordinates[: layout.units] ** 2)
    slopes = slope2, jnp.maximum(slope2, state.slopes[1])
    state = State(
        state.step + 1, moved, velocity, known, history, state.field, used, slopes, clocks
    )
    return state, observed


def _sharpening(slope2: Array, largest: Array) -> Array:
    """As the samples come to be fitted, their fields must stay finer than their residuals."""
    return jnp.sqrt(jnp.clip(100 * (slope2 + 1e-300) / (largest + 1e-300), 1e-7, 1))


def _across_replicas(layout: Layout, rows: Array, sign: int) -> Array:
    """Subtract the first replica from the second, or add it back.

    The lazy matrix sees the difference, so that close replicas keep their relative precision.
    """
    if layout.replicas == 1:
        return rows
    first, second = jnp.split(rows, 2)
    return jnp.concatenate([first, second + sign * first])


def _batch(
    layout: Layout, constants: Constants, particles: Particles, clocks: Clocks, keys: Array
) -> Array | None:
    if layout.batches == "independent":
        return jnp.less(sampling.batch_uniforms(particles, keys), jnp.float32(constants.fraction))
    return (clocks.switches & 1) == 1 if layout.batches == "persistent" else None


class _Sampled(NamedTuple):
    g: Array
    fluctuation: Array
    m: Array
    bias: Array
    readout: Array
    averages: Array
    curvatures: Array


def _sample_gradients(
    layout: Layout,
    problem: Problem,
    constants: Constants,
    particles: Particles,
    h: Array,
    readouts: Array,
    batch: Array | None,
) -> _Sampled:
    """The loss's slope at every particle, and its averages."""
    per_particle = functools.partial(jax.vmap, in_axes=(-1, -1, None), out_axes=-1)
    loss_and_slopes = per_particle(jax.value_and_grad(problem.sample_loss, argnums=(0, 2)))
    fraction = constants.fraction.astype(jnp.float32)
    replicas = []
    for replica, own in enumerate(jnp.split(h, layout.replicas)):
        arguments = own, particles.labels, readouts[replica].astype(jnp.float32)
        loss, (slope, readout_slope) = loss_and_slopes(*arguments)
        error = per_particle(problem.sample_error)(*arguments)
        member = 1.0 if batch is None else batch[replica].astype(jnp.float32)
        # An independent batch knows nothing of the slopes, so its mean can stand in for it.
        share = fraction if layout.batches == "independent" else member
        terms = [loss[None], error[None], jnp.any(slope != 0, axis=0)[None], share * slope]
        if problem.network.train_readout:
            terms.append(share * readout_slope.reshape(-1, layout.particles))
        means = inner(particles.ones, jnp.concatenate(terms, dtype=jnp.float32))[0]
        averages, bias, readout = jnp.split(means, [3, 3 + layout.units])
        shape = readouts[replica].shape
        readout = readout.reshape(shape) if problem.network.train_readout else jnp.zeros(shape)
        curvatures = jnp.zeros(0, jnp.float32)
        if layout.curvatures:
            curvature = member * per_particle(jax.hessian(problem.sample_loss))(*arguments)[0, 0]
            curvatures = jnp.append(curvature[:CURVATURE_PARTICLES], curvature.mean())
        overlap = inner(share * slope, particles.fields)
        replicas.append(
            _Sampled(
                member * slope,
                (member - share) * slope,
                overlap,
                bias,
                readout[None],
                averages[None],
                curvatures,
            )
        )
    return _Sampled(*map(jnp.concatenate, zip(*replicas, strict=True)))


def _control_variate(constants: Constants, u: Array, noise: Array, fluctuation: Array) -> Array:
    """The pull along u that the batch's zero-mean fluctuation has at finite N alone."""
    gram = u @ u.T
    _, whitener = lazy_gaussian.factorise(gram, 1e-2 * jnp.diag(gram) + 1e-60)
    return jnp.asarray(constants.alpha * inner(fluctuation, noise) @ whitener.T @ whitener @ u)


def _remember(layout: Layout, constants: Constants, state: State, u: Array, g: Array) -> Array:
    """Feed this step to the moving sums. The last rows pin u(0), and the teacher's fields.

    Each sum is fed by the next faster one. That spans the same space as independent sums, whose
    slow members are so alike early in a run that rounding would erase real directions.
    """
    summed = layout.poles * layout.rows
    sums, pins = jnp.split(state.history, [summed], axis=1)
    feed = jnp.concatenate([jnp.stack([u, g]), sums[:, : -layout.rows]], axis=1)
    decay, gain = (jnp.repeat(x, layout.rows)[:, None] for x in (constants.decay, constants.gain))
    pins = pins.at[0, : layout.rows].add(jnp.where(state.step == 0, u, 0))
    return jnp.concatenate([decay * sums + gain * feed, pins], axis=1)


def _end_block(layout: Layout, state: State) -> tuple[State, Array]:
    """Compress the history, then turn the frame so that its last axes are free again."""
    if layout.fresh:
        known, history = jax.tree.map(jnp.zeros_like, state.known), state.history
    else:
        known, history = lazy_gaussian.compress(state.known, state.history)
    kept = layout.kept
    alive = [state.weights.u, state.velocity.u, state.field, known.e[:kept], known.f[:kept]]
    rotation, _ = jnp.linalg.qr(jnp.concatenate(alive).T)
    rotation = jnp.pad(rotation, ((0, 0), (0, layout.axes - layout.old_axes)))
    state = state._replace(
        weights=state.weights._replace(u=state.weights.u @ rotation),
        velocity=state.velocity._replace(u=state.velocity.u @ rotation),
        known=known._replace(e=known.e @ rotation, f=known.f @ rotation),
        history=history,
        field=state.field @ rotation,
    )
    return state, rotation
