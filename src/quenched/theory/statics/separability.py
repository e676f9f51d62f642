"""The number of samples per dimension up to which a hyperplane separates the two labels."""

from collections.abc import Callable

import numpy as np
from scipy import optimize
from scipy.special import ndtr

from quenched.model.noun import require_single_numbers
from quenched.model.source import Data
from quenched.numerics.gaussians import normal_density
from quenched.numerics.precision import float64
from quenched.support import checks
from quenched.support.checks import Floats
from quenched.support.errors import UnsupportedError
from quenched.theory.statics.assembly import ridge_of
from quenched.theory.statics.labels import binary_nodes


@float64
def separability(data: Data, bias: bool = True) -> float:
    """α* = 1/min over (s, b) of E(ξ − label·(s·ν + b))₊², or inf if every sample is separable.

    ν is the input along the teacher or the clusters' axis, in units of the noise, and ξ is
    standard normal. Below α* the hinge loss reaches zero and the logistic loss has no minimiser.
    """
    checks.instance("data", data, Data, "data.TwoClusters(variance=1.0)")
    bias = checks.flag("bias", bias)
    require_single_numbers(data, "separability")
    if (labels := data.cluster_labels()) is not None:
        shares, centres, variance = data.along_one_axis()
        centres = centres * (data.prior.second_moment / variance) ** 0.5
        return _threshold(shares, labels, centres, lambda s: (1 + s * s, 2 * s), bias)
    teacher = data.teacher_side()
    if teacher.label_kind != "binary" or teacher.directions > 1:
        raise UnsupportedError(
            "separability needs labels ±1 from clusters or from a teacher with one direction. "
            "For others, look for where the train_loss of theory.erm with losses.hinge leaves zero."
        )
    prior = ridge_of(data)
    rank = prior.rank
    if features := data.feature_map():
        bias = bias or features.hermite().mean != 0
        rank = features.width_ratio if prior.rest else min(features.width_ratio, rank)
    if rank == np.inf:
        return np.inf
    # With no penalty the weights span everything, so only the best linear predictor of ν counts.
    explained = prior.gains(1.0, 1e-14 * prior.least_eigenvalue).overlap
    nu, weights, labels = binary_nodes(teacher.staged())
    if weights[labels > 0].sum() * weights[labels < 0].sum() == 0 and bias:
        return np.inf
    if explained > 1 - 1e-12 and _splits(nu[weights > 0], labels[weights > 0], bias):
        return np.inf
    unseen = max(1 - explained, 0)
    threshold = _threshold(
        weights, labels, explained**0.5 * nu, lambda s: (1 + unseen * s * s, 2 * unseen * s), bias
    )
    return float(rank * threshold)


def _splits(nu: Floats, labels: Floats, bias: bool) -> bool:
    """Whether one threshold on ν, which without a bias has to be zero, gives the labels."""
    if not bias:
        return len(np.unique(labels * np.sign(nu))) == 1
    return int(np.count_nonzero(np.diff(labels[np.argsort(nu)]))) == 1


def _threshold(
    weights: Floats,
    labels: Floats,
    means: Floats,
    variance: Callable[[float], tuple[float, float]],
    bias: bool,
) -> float:
    """For margins that are Gaussian, with mean label·(s·means + b) and variance `variance(s)`."""

    def log_shortfall(parameters: Floats) -> tuple[float, Floats]:
        s, b = parameters
        total, growth = variance(s)
        k = -labels * (s * means + b * bias) / total**0.5
        tail, density = ndtr(k), normal_density(k)
        value = total * (weights @ ((1 + k * k) * tail + k * density)) + 1e-300
        pulls = -2 * total**0.5 * weights * labels * (k * tail + density)
        slopes = [pulls @ means + growth * (weights @ tail), pulls.sum() * bias]
        return np.log(value), np.array(slopes) / value

    found = optimize.minimize(
        log_shortfall, np.zeros(2), jac=True, method="BFGS", options={"gtol": 1e-10}
    )
    return float(np.exp(-found.fun)) if found.fun > -680 else np.inf
