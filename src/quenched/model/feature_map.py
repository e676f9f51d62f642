"""A layer of fixed random features, and the Gaussian features that act like it."""

import functools
from typing import NamedTuple

import numpy as np

from quenched.numerics.functions import Staged, evaluate, name_of
from quenched.numerics.gaussians import normal_density
from quenched.numerics.quadrature import Indices, integrate
from quenched.support.checks import Floats


class Hermite(NamedTuple):
    """activation(u) = mean + slope·u + a part of variance `rest` that is uncorrelated with u."""

    mean: float
    slope: float
    rest: float

    @property
    def centred(self) -> bool:
        # A mean that was subtracted to a few digits does no harm at any width that can be trained.
        return self.mean**2 <= 1e-6 * (self.slope**2 + self.rest)


class FeatureMap(NamedTuple):
    """activation(F x/√d), where F is a standard normal matrix with width_ratio·d rows."""

    activation: Staged
    width_ratio: float
    deviation: float
    """That of F x/√d."""

    def hermite(self) -> Hermite:
        """κ₀, κ₁ and κ*² of the activation."""
        return _hermite(self.activation, self.deviation)


@functools.lru_cache(maxsize=64)
def _hermite(activation: Staged, scale: float) -> Hermite:

    def moments(x: Floats, _: Indices) -> Floats:
        values = evaluate(activation, scale * x.ravel()).reshape(x.shape)
        return np.array([values, x * values, values**2]) * normal_density(x)

    with np.errstate(all="ignore"):
        mean, slope, square = integrate(moments, np.linspace(-16, 16, 129)[None], 1e-13).values[
            :, 0
        ]
    if not np.isfinite(square) or square - mean**2 <= 1e-12 * square:
        raise ValueError(f"The activation {name_of(activation)} must be finite and not constant.")
    rest = square - mean**2 - slope**2
    return Hermite(
        mean if mean**2 > 1e-20 * square else 0.0,
        slope / scale if slope**2 > 1e-20 * square else 0.0,
        rest if rest > 1e-13 * square else 0.0,
    )
