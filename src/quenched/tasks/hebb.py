"""What defines the Hebb estimator beyond its weights, for its theory and its simulation alike."""

import numpy as np

from quenched.model import losses
from quenched.model.problem import Problem
from quenched.model.source import Data
from quenched.support import checks
from quenched.support.errors import UnsupportedError


def hebb_problem(data: Data) -> Problem:
    """Hebb's rule minimises no loss, so its losses are reported under the square loss."""
    if checks.instance("data", data, Data, "data.TwoClusters(1)").feature_map():
        raise UnsupportedError(
            "hebb takes clusters or a teacher. On random features, use erm with losses.square and "
            "a large ridge, which gives the same direction."
        )
    return Problem(data, losses.square)


def hebb_bias(data: Data, alpha: float) -> float:
    """For two clusters at ±w* the bias of least error, (q/m)(Δ/2) ln(ρ/(1 − ρ)); otherwise none."""
    labels, (shares, centres, variances) = data.cluster_labels(), data.clusters()
    opposed = len(shares) == 2 and np.array_equal(centres, np.c_[labels]) and sum(centres) == 0
    if not (opposed and data.isotropic and variances[0] == variances[1]):
        return 0.0
    ratio = 1 + variances[0] / (alpha * data.prior.second_moment)
    return float(ratio * variances[0] / 2 * (np.log(shares) @ centres).item())
