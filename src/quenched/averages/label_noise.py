"""The part of the squared error that no predictor can remove."""

from typing import NamedTuple

import numpy as np

from quenched.model import noise as noises
from quenched.model.features import teacher_of
from quenched.model.source import Data
from quenched.numerics.gaussians import normal_density
from quenched.numerics.quadrature import Indices, integrate
from quenched.support.checks import Floats


class Added(NamedTuple):
    mean: float
    variance: float


def added_noise(data: Data) -> Added:
    """The moments of the noise that is added to each output of the link, if any is."""
    noise = getattr(teacher_of(data), "noise", None)
    return Added(*noise.moments()) if isinstance(noise, noises.AddedNoise) else Added(0.0, 0.0)


def with_expected(data: Data, fields: Floats, uniforms: Floats) -> tuple[Floats, Floats]:
    """Labels, and the same with their added noise replaced by its mean.

    That noise's share of a squared error is then known exactly, however heavy its tails.
    """
    teacher = teacher_of(data)
    if teacher is None or not isinstance(teacher.noise, noises.AddedNoise):
        labels = data.label(fields, uniforms)
        return labels, labels
    clean = teacher.clean_label(fields)
    return teacher.noise.apply(clean, uniforms), clean + added_noise(teacher).mean


def irreducible_mse(data: Data) -> float | None:
    """E Var(label | teacher's field) for one output, or None where it is not known exactly."""
    teacher = teacher_of(data)
    if teacher is None or teacher.label_shape:
        return None
    noise = teacher.noise
    if noise is None:
        return 0.0
    if isinstance(noise, noises.Flip):
        return 4 * noise.probability * (1 - noise.probability)
    if isinstance(noise, noises.AddedNoise):
        return noise.moments()[1]
    if teacher.directions > 1:
        return None

    def variance(nu: Floats, _: Indices) -> Floats:
        logits = teacher.clean_label(teacher.prior.second_moment**0.5 * nu.reshape(-1, 1))
        return np.asarray((1 - np.tanh(logits / 2) ** 2).reshape(1, *nu.shape) * normal_density(nu))

    return float(integrate(variance, np.linspace(-9, 9, 37)[None], 1e-11).values[0, 0])
