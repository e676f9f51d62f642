"""A teacher's data seen through a layer of fixed random features."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from quenched.model.priors import Prior
from quenched.model.source import Data
from quenched.model.teacher import Teacher
from quenched.numerics.functions import Shapes, Staged, evaluate, name_of, stage_scalar
from quenched.numerics.gaussians import normal_density
from quenched.numerics.quadrature import Indices, integrate
from quenched.support import checks
from quenched.support.checks import Floats


class Hermite(NamedTuple):
    """activation(u) = mean + slope·u + a part of variance `rest` that is uncorrelated with u."""

    mean: float
    slope: float
    rest: float


class RandomFeatures(Data):
    """The student sees activation(F x/√d), where F is p × d, standard normal, p = width_ratio·d.

    `alpha` stays n/d, and the preactivation is features·w/√p. `width_ratio=inf` is the kernel
    limit. Features with a non-zero mean give the student a free bias.
    """

    teacher: Teacher
    activation: Callable[..., Any]
    width_ratio: float
    _numbers: ClassVar[tuple[str, ...]] = ("width_ratio",)

    def __post_init__(self) -> None:
        checks.instance("teacher", self.teacher, Teacher, "data.Teacher(links.sign)")
        stage_scalar("activation", self.activation)
        self._check_number("width_ratio", above=0, infinite=True)

    def _signatures(self) -> dict[str, Shapes]:
        return {"activation": ((),)}

    @property
    def directions(self) -> int:
        return self.teacher.directions

    @property
    def prior(self) -> Prior:
        return self.teacher.prior

    @property
    def label_kind(self) -> str:
        return self.teacher.label_kind

    @property
    def label_shape(self) -> tuple[int, ...]:
        return self.teacher.label_shape

    @property
    def isotropic(self) -> bool:
        return False

    def label(self, fields: Floats, uniforms: Floats) -> Floats:
        return self.teacher.label(fields, uniforms)


def hermite_of(features: RandomFeatures) -> Hermite:
    """κ₀, κ₁ and κ*² of the activation, at the variance that F x/√d has."""
    spectrum = features.teacher.spectrum
    variance = float(spectrum.fractions @ spectrum.eigenvalues) if spectrum else 1.0
    activation = stage_scalar("activation", features.activation)
    return _hermite(activation, variance**0.5)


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


def teacher_of(data: Data) -> Teacher | None:
    """The teacher that labels the data, if one does."""
    source = data.teacher if isinstance(data, RandomFeatures) else data
    return source if isinstance(source, Teacher) else None
