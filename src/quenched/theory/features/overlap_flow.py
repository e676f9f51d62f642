"""The Saad–Solla equations, for any loss, network and label.

Write w = W*·a + u with u ⊥ W*, and C = uᵀu/d. A fresh sample has h = a·z + φ + bias, where φ is
Gaussian with covariance Δ·C. With g = ∂loss/∂h, rate η, ridge λ and Gram matrix G,

    da/dα = −η (E[g zᵀ] G⁻¹ + λ a)
    dC/dα = −η (E[g φᵀ] + E[φ gᵀ] + 2λ C) + η² Δ E[g gᵀ]
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from quenched.model.problem import Init, Problem
from quenched.numerics.breaks import trace
from quenched.numerics.functions import along as along_line
from quenched.numerics.matrices import square_root
from quenched.support.checks import Floats
from quenched.support.errors import UnsupportedError
from quenched.theory.features.fresh_samples import Samples, field_scale, input_variance


class State(NamedTuple):
    """Each field starts with an axis that counts independent sets of points."""

    along: Any
    across: Any
    bias: Any
    readout: Any


class Flow:
    """The equations for several sets of points at once, as one system over a flat vector."""

    def __init__(self, problem: Problem, init: Init, samples: list[Samples]) -> None:
        along_teacher, variances = init.resolve(problem)
        readout = problem.network.initial_readout()
        start = State(along_teacher, np.diag(variances), np.zeros(problem.units), readout)
        self.problem, self.gram = problem, problem.data.gram()
        self.inverse_gram = np.linalg.pinv(self.gram)
        self.field_scale, self.turning = field_scale(problem), _turning_helps(problem)
        self.evaluations, self.views = 0, problem.units if readout.size else 1
        self.shapes = [(len(samples), *part.shape) for part in start]
        self.start = self.pack(State(*map(np.broadcast_to, start, self.shapes)))
        self.on_device = jax.device_put((problem, jax.tree.map(lambda *x: np.stack(x), *samples)))
        traits = np.column_stack([along_teacher, readout.reshape(problem.units, -1)])
        # The outputs of a linear network are told apart by their classes.
        self.alike = (
            (traits[:, None] == traits).all(axis=2) if readout.size else np.eye(problem.units)
        )

    def pack(self, state: State) -> Floats:
        return np.concatenate([part.ravel() for part in state])

    def unpack(self, vector: Floats) -> State:
        parts = np.split(vector, np.cumsum([np.prod(shape) for shape in self.shapes])[:-1])
        return State(*map(np.reshape, parts, self.shapes))

    def overlaps(self, state: State) -> tuple[Floats, Floats]:
        m = state.along @ self.gram
        return m, m @ state.along.mT + state.across

    def velocity(self, vector: Floats, rate: float) -> Floats:
        self.evaluations += 1
        problem, state = self.problem, self._symmetrised(self.unpack(vector))
        variance = input_variance(problem.data)
        # The symmetric root treats the units alike, as a Cholesky factor would not.
        root = square_root(variance * state.across)
        with_causes, squares, mean, readout = self._averages(state, root)
        with_fields, with_draws = np.split(with_causes, [len(self.gram)], axis=2)
        with_fields = with_fields @ self.field_scale
        # What a symmetry cancels must stay zero, or an instability would amplify the rounding.
        size = np.sqrt(np.trace(squares, axis1=1, axis2=2))[:, None, None]
        with_fields[(state.along == 0) & (abs(with_fields) < 1e-13 * size)] = 0
        along = -rate * (with_fields @ self.inverse_gram + problem.ridge * state.along)
        pull = -rate * (with_draws @ root + problem.ridge * state.across)
        across = pull + pull.mT + rate**2 * variance * squares
        if problem.spherical:
            aligned = np.sum(along * (state.along @ self.gram), axis=2)
            norms = np.diagonal(self.overlaps(state)[1], axis1=1, axis2=2)
            growth = ((aligned + np.diagonal(across, axis1=1, axis2=2) / 2) / norms)[:, :, None]
            along, across = (
                along - growth * state.along,
                across - (growth + growth.mT) * state.across,
            )
        bias, readout = rate * problem.bias * mean, rate * problem.network.train_readout * readout
        return self.pack(self._symmetrised(State(along, across, -bias, -readout)))

    def _averages(self, state: State, root: Floats) -> tuple[Floats, ...]:
        """E[g·causes], E[g gᵀ], E[g] and E[∂loss/∂readout].

        The points are used once for each hidden unit, with the normals shifted cyclically. Then no
        unit is favoured, and the error in a small asymmetry between units is small in proportion.
        """
        mixing = np.concatenate([state.along @ self.field_scale, root], axis=2)
        sets, units, size = mixing.shape
        directions, unit = size - units, np.arange(units)
        orders = [
            np.r_[:directions, directions + np.roll(unit, shift)] for shift in range(self.views)
        ]
        frames = np.tile(np.eye(size)[orders], (sets, 1, 1, 1))
        shares = np.full((self.views, units), 1 / self.views)
        if self.turning:
            # Reflect the points so that a unit's kink always cuts them in the same place.
            lengths = np.maximum(np.linalg.norm(mixing, axis=2, keepdims=True), 1e-150)
            normal = (mixing / lengths + np.eye(size)[directions:])[..., None]
            frames = 2 * normal * (normal.mT @ frames) / (normal.mT @ normal) - frames
            shares = np.eye(units)
        to_fields = self.field_scale @ frames[:, :, :directions]
        views = mixing[:, None] @ frames, to_fields, state.bias, state.readout
        products, readout = map(
            np.asarray,
            _sums(
                *self.on_device, views, self.field_scale @ np.eye(size)[:directions], self.turning
            ),
        )
        with_causes, squares, mean = np.split(products, [size, size + units], axis=3)
        with_causes, squares, mean = (
            np.einsum("vk,svk...->sk...", shares, x)
            for x in (with_causes @ frames.mT, squares, mean[..., 0])
        )
        if state.readout.size:
            readout = np.einsum("vk,svk...->vsk...", shares, readout).swapaxes(0, 1)
        return with_causes, (squares + squares.mT) / 2, mean, readout.sum(axis=1)

    def _symmetrised(self, state: State) -> State:
        """Units that start alike stay alike."""
        units = len(self.alike)
        if self.alike.sum() == units:
            return state
        group, apart = self.alike.astype(float), 1 - np.eye(units)

        def mean(x: Floats) -> Floats:
            rows = x.reshape(len(x), units, -1)
            return np.asarray((group @ rows / group.sum(axis=1)[:, None]).reshape(x.shape))

        pairs = group @ (state.across * apart) @ group / np.maximum(group @ apart @ group, 1)
        diagonal = mean(np.diagonal(state.across, axis1=1, axis2=2))
        across = pairs * apart + diagonal[:, None] * np.eye(units)
        return State(mean(state.along), across, mean(state.bias), mean(state.readout))


def _turning_helps(problem: Problem) -> bool:
    """Whether the activation has a kink at zero, and the label can follow points that move."""
    activation, data = problem.network.hidden_activation(), problem.data
    if activation is None or not (data.reads_fields and data.label_kind == "real"):
        return False
    try:
        teacher = data.teacher_side()
        teacher.label_noise.density()
    except UnsupportedError:
        return False

    def values_and_slopes(h: Floats) -> tuple[Floats, Floats]:
        values, slopes, _ = along_line(activation, np.zeros(()), np.ones(()), (), h)
        return values, slopes

    breaks = trace(values_and_slopes, np.array([-0.013, 0.01])).breaks
    return teacher.link_kind == "real" and bool((np.abs(breaks) < 1e-6).any())


@partial(jax.jit, static_argnames="turning")
def _sums(
    problem: Any, samples: Samples, views: tuple[Array, ...], unturned: Array, turning: bool
) -> Any:
    """For each set of points and each view of it: E[g·(causes, g, 1)], and E[∂loss/∂readout]."""

    def of_set(arguments: tuple[Any, ...]) -> Any:
        points, mixings, to_fields, bias, readout = arguments

        def mixed(matrix: Array) -> Any:
            # An explicit sum fuses into one loop over the points; a thin matrix product does not.
            return sum(a[:, None] * x for a, x in zip(matrix.T, points.causes, strict=True))

        def link(z: Array) -> Any:
            return jax.vmap(problem.data.teacher_side().link, -1)(z if len(z) > 1 else z[0])

        noise = points.labels - link(mixed(unturned)) if turning else 0

        def of_view(view: tuple[Array, Array]) -> tuple[Array, Array]:
            labels = points.labels
            if turning:
                labels = link(mixed(view[1])) + noise
            gradients = jax.vmap(jax.grad(problem.sample_loss, argnums=(0, 2)), (1, 0, None), -1)
            g, on_readout = gradients(bias[:, None] + mixed(view[0]), labels, readout)
            columns = jnp.concatenate([points.causes, g, jnp.ones_like(g[:1])])
            trained = problem.network.train_readout
            return (
                g * points.weights @ columns.T,
                on_readout @ points.weights if trained else readout,
            )

        return jax.lax.map(of_view, (mixings, to_fields))

    return jax.lax.map(of_set, (samples, *views))
