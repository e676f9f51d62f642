"""What the channel side and the prior side tell each other.

A fresh sample's preactivation is ω = m·ν + √spread·ξ + bias, where the teacher's field ν has
unit variance. Arrays have one entry for each sector: a set of outputs that symmetry treats alike.
One output is one sector. K outputs are two: the plane of their differences, and their mean.
"""

import math
from typing import NamedTuple

import numpy as np

from quenched.model.penalty import Penalty
from quenched.support.checks import Floats


class Fields(NamedTuple):
    m: Floats
    """(sector, direction)"""
    spread: Floats
    """q − m², which is kept apart because it can be far smaller than q."""
    response: Floats
    """V"""
    bias: float = 0.0

    @property
    def variance(self) -> Floats:
        return np.asarray(np.vecdot(self.m, self.m) + self.spread)


class Forces(NamedTuple):
    """m̂, q̂ and V̂. The channel gives them for one sample, and the prior takes them times α."""

    signal: Floats
    noise: Floats
    stiffness: Floats
    pull: float = 0.0
    """E g, which a free bias brings to zero."""
    error: float = 0.0
    """The relative error that an adaptive quadrature estimates."""


class Channel:
    """Averages over one sample of the proximal map of its loss."""

    sectors = 1
    directions = 1
    noise = 1e-12
    """The roughness of the forces as functions of the fields."""
    tolerance = 1e-7
    """The gap to the solutions under `alternatives` that is good enough."""
    feels_bias = True
    """False if the loss ignores a shift of all outputs."""

    def forces(self, fields: Fields) -> Forces:
        raise NotImplementedError

    def metrics(self, fields: Fields) -> dict[str, Floats]:
        """The mean `loss`, `mse`, `error` and `class_error` at η; with V = 0, of a fresh sample."""
        raise NotImplementedError

    def overlaps(self, fields: Fields, norms: Floats) -> dict[str, Floats]:
        """`m`, `q`, `bias` and `weight_norm2` with the axes and scaling of a result."""
        raise NotImplementedError

    def alternatives(self) -> list["Channel"]:
        """Other rules for the same averages: a finer grid, or the independent parts of a sample."""
        return []

    def refined(self) -> "Channel | None":
        return None


class PriorSide:
    """The weights that a penalty lets through, given the forces on them."""

    mean_eigenvalue: float
    least_eigenvalue: float

    def fields(self, forces: Forces, penalty: Penalty) -> tuple[Fields, Floats]:
        """The fields, and ‖w‖² per weight in each sector."""
        raise NotImplementedError


def rounding_noise(fields: Fields) -> float:
    """The rounding error of ω in units of its narrowest feature, √spread."""
    spread = fields.spread.item(0) + 1e-300
    return float(3e-16 * (abs(fields.bias) + math.hypot(*fields.m[0], spread**0.5)) / spread**0.5)
