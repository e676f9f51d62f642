"""The part of the squared error that no predictor can remove."""

import numpy as np

from quenched.model import noise as noises
from quenched.model.features import teacher_of
from quenched.model.source import Data
from quenched.numerics.quadrature import Indices, integrate, normal_density
from quenched.support.checks import Floats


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
