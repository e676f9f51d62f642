"""Gaussian mixtures whose centres lie along one direction w*."""

from typing import ClassVar

import numpy as np

from quenched.model import priors
from quenched.model.source import Classes, Data
from quenched.support import checks


class Clusters(Data):
    variance: float

    directions: ClassVar[int] = 1
    label_kind: ClassVar[str] = "binary"
    label_shape: ClassVar[tuple[int, ...]] = ()

    @property
    def input_variance(self) -> float:
        return self.variance


class TwoClusters(Clusters):
    """x = y·w*/√d + √variance·N(0, I), with P(y = +1) = positive_fraction and w* from `prior`."""

    positive_fraction: float = 0.5
    prior: priors.Prior = priors.Gaussian()
    _numbers: ClassVar[tuple[str, ...]] = ("variance", "positive_fraction")

    def __post_init__(self) -> None:
        self._check_number("variance", above=0)
        self._check_number("positive_fraction", above=0, below=1)
        checks.instance("prior", self.prior, priors.Prior, "priors.Gaussian()")

    def classes(self) -> Classes:
        signs = np.array([1.0, -1.0])
        weights = np.array([self.positive_fraction, 1 - self.positive_fraction])
        return Classes(weights, signs[:, None], signs)


class ThreeClusters(Clusters):
    """x = c·w*/√d + √variance·N(0, I), with label +1 at c = ±1 (a quarter each), −1 at c = 0.

    No linear rule separates them: use `networks.Door`.
    """

    prior: ClassVar[priors.Prior] = priors.Gaussian()
    _numbers: ClassVar[tuple[str, ...]] = ("variance",)

    def __post_init__(self) -> None:
        self._check_number("variance", above=0)

    def classes(self) -> Classes:
        centres = np.array([1.0, -1.0, 0.0])
        return Classes(np.array([0.25, 0.25, 0.5]), centres[:, None], 2 * centres**2 - 1)
