"""Errors and losses of a student on given samples."""

import jax
import numpy as np
from jax import Array

from quenched.model.networks import Linear
from quenched.model.problem import Problem
from quenched.numerics.compilation import padded_size
from quenched.numerics.precision import float64
from quenched.support.checks import Floats


@float64
def grade(problem: Problem, h: Floats, labels: Floats, targets: Floats, readout: Floats) -> Floats:
    """Each sample's error and loss against its label, and squared error against its target."""
    rows = np.arange(padded_size(len(h))) % len(h)
    return np.asarray(_grade(problem, h[rows], labels[rows], targets[rows], readout))[:, : len(h)]


@jax.jit
def _grade(problem: Problem, h: Array, labels: Array, targets: Array, readout: Array) -> Array:
    def of_sample(h: Array, label: Array, target: Array) -> Array:
        mse = ((problem.network.output(h, readout) - target) ** 2).sum()
        error, loss = (
            problem.sample_error(h, label, readout),
            problem.sample_loss(h, label, readout),
        )
        return jax.numpy.stack([error, loss, mse])

    return jax.vmap(of_sample, out_axes=1)(h, labels, targets)


def has_class_error(problem: Problem) -> bool:
    return problem.data.label_kind == "binary" and isinstance(problem.network, Linear)


def error_by_label(errors: Floats, labels: Floats, shares: Floats) -> Floats:
    """The mean error at label +1 and at label −1; NaN for a label that never occurs."""
    members = shares[:, None] * (labels[:, None] == [1, -1])
    with np.errstate(invalid="ignore"):
        return np.asarray(errors @ members / members.sum(axis=0))
