"""What defines the Hebb estimator beyond its weights, for its theory and its simulation alike."""

import math

from quenched.model import losses
from quenched.model.clusters import TwoClusters
from quenched.model.features import RandomFeatures
from quenched.model.problem import Problem
from quenched.model.source import Data
from quenched.support.errors import UnsupportedError


def hebb_problem(data: Data) -> Problem:
    """Hebb's rule minimises no loss, so its losses are reported under the square loss."""
    if isinstance(data, RandomFeatures):
        raise UnsupportedError(
            "hebb takes clusters or a teacher. On random features, use erm with losses.square and "
            "a large ridge, which gives the same direction."
        )
    return Problem(data, losses.square)


def hebb_bias(data: Data, alpha: float) -> float:
    """For two clusters the bias of least error, (q/m)(Δ/2) ln(ρ/(1 − ρ)); otherwise none."""
    if not isinstance(data, TwoClusters):
        return 0.0
    ratio = 1 + data.variance / (alpha * data.prior.second_moment)
    odds = data.positive_fraction / (1 - data.positive_fraction)
    return ratio * data.variance / 2 * math.log(odds)
