"""Test error and loss from overlaps: a Gaussian average over one fresh sample.

The average is by scrambled Sobol points, so it is unbiased, and its noise shows in the spread
over independent calls. The error rate of a single unit on clusters is in closed form.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quenched.averages.label_noise import added_noise, with_expected
from quenched.model.problem import Problem
from quenched.numerics.compilation import jit_loop
from quenched.numerics.matrices import square_root
from quenched.numerics.precision import float64
from quenched.numerics.sobol import sobol, wide_normals
from quenched.support.checks import Floats

_STATES_PER_CALL = 16


class Students(NamedTuple):
    """Trained networks as a fresh sample sees them. The first axis counts the networks."""

    m: Floats
    """(…, unit, direction)"""
    q: Floats
    """(…, unit, unit)"""
    bias: Floats
    """(…, unit)"""
    readout: Floats


class _Nodes(NamedTuple):
    """Cases, each a label and what caused it, and under each case Gaussian draws."""

    causes: Floats
    labels: Floats
    mean_labels: Floats
    case_weights: Floats
    draws: Floats
    weights: Floats


@float64
def population_metrics(
    problem: Problem, gram: Floats, students: Students, rng: np.random.Generator, points: int
) -> dict[str, Floats]:
    """`test_error`, `test_loss` and `test_mse` of each student, from `points` Sobol points.

    `problem` is staged, `gram` is the covariance W*ᵀW*/d, and `points` is a power of two.
    """
    if problem.data.classes() is None:
        nodes, label_variance = _teacher_nodes(problem, gram, rng, points)
        slope = students.m @ np.linalg.pinv(gram)
        covariance = students.q - slope @ students.m.swapaxes(1, 2)
    else:
        nodes, label_variance = _cluster_nodes(problem, rng, points), 0.0
        slope, covariance = students.m, problem.data.input_variance * students.q
    spread = square_root(covariance)
    count = len(slope)
    on_device = jax.device_put((problem.for_samples(), nodes))
    pieces = []
    for start in range(0, count, _STATES_PER_CALL):
        rows = np.minimum(np.arange(start, start + _STATES_PER_CALL), count - 1)
        states = slope[rows], spread[rows], students.bias[rows], students.readout[rows]
        pieces.append(_average(*on_device, states))
    error, loss, mse = np.concatenate(pieces)[:count].T
    mse = mse + label_variance
    real = problem.data.label_kind == "real"
    return {"test_error": mse if real else error, "test_loss": loss, "test_mse": mse}


def _cluster_nodes(problem: Problem, rng: np.random.Generator, points: int) -> _Nodes:
    classes = problem.data.classes()
    assert classes is not None
    # One unit makes each cluster a one-dimensional integral, which needs far fewer points.
    count = max(points // 16, 256) if problem.units == 1 else points // 2
    draws, weights = wide_normals(sobol(rng, problem.units, count))
    return _Nodes(
        classes.centres.T,
        classes.labels,
        classes.labels,
        classes.weights,
        draws[:, None, :],
        np.outer(classes.weights, weights),
    )


def _teacher_nodes(
    problem: Problem, gram: Floats, rng: np.random.Generator, points: int
) -> tuple[_Nodes, float]:
    data = problem.data
    gaussians, label_size = data.directions + problem.units, int(np.prod(data.label_shape))
    uniforms = sobol(rng, gaussians + label_size, points)
    normals, weights = wide_normals(uniforms[:gaussians])
    fields = square_root(gram) @ normals[: data.directions]
    chances = uniforms[gaussians:].T.reshape(points, *data.label_shape)
    labels, mean_labels = with_expected(data, fields.T, chances)
    label_variance = label_size * added_noise(data).variance
    draws = normals[data.directions :, :, None]
    return _Nodes(fields, labels, mean_labels, weights, draws, weights[:, None]), label_variance


@jit_loop()
def _average(problem: Problem, nodes: _Nodes, states: tuple[Array, ...]) -> Array:
    def over_nodes(function: Callable[..., Array], h: Array, labels: Floats) -> Array:
        under_case = jax.vmap(function, in_axes=(1, None))
        return jnp.ravel(jax.vmap(under_case, in_axes=(1, 0))(h, labels))

    def of_state(state: tuple[Array, ...]) -> Array:
        slope, spread, bias, readout = state
        mean = bias[:, None] + sum(
            s[:, None] * c for s, c in zip(slope.T, nodes.causes, strict=True)
        )
        noise = sum(s[:, None, None] * z for s, z in zip(spread.T, nodes.draws, strict=True))
        h = mean[:, :, None] + noise

        def squared_error(h: Array, label: Array) -> Array:
            return jnp.sum((problem.network.output(h, readout) - label) ** 2)

        positive = None
        if problem.data.label_kind == "binary" and len(mean) == 1:
            positive = problem.network.chance_positive(mean[0], spread[0, 0])
        loss = over_nodes(partial(problem.sample_loss, readout=readout), h, nodes.labels)
        mse = over_nodes(squared_error, h, nodes.mean_labels)
        # Products with a matrix, because XLA makes a slow fused loop of a weighted sum.
        if positive is None:
            error = over_nodes(partial(problem.sample_error, readout=readout), h, nodes.labels)
            return jnp.stack([error, loss, mse]) @ nodes.weights.ravel()
        rate = nodes.case_weights @ jnp.where(nodes.labels > 0, 1 - positive, positive)
        return jnp.append(rate, jnp.stack([loss, mse]) @ nodes.weights.ravel())

    return jnp.asarray(jax.lax.map(of_state, states))
