"""The posterior of one row of the weights, under the prior tilted by exp(field·w − wᵀAw/2)."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from quenched.model.priors import Components, Prior
from quenched.support.checks import Floats


class Rows(NamedTuple):
    log_partition: Floats
    mean: Floats
    """(row, direction)"""
    covariance: Floats
    """(row, direction, direction)"""


def row_components(prior: Prior, directions: int) -> Components:
    """The law of a row of independent entries; means and variances are (component, direction)."""
    weights, means, variances = prior.components()
    picks = np.array(list(itertools.product(np.flatnonzero(weights), repeat=directions)))
    return Components(weights[picks].prod(axis=1), means[picks], variances[picks])


def is_discrete(prior: Prior) -> bool:
    return not prior.components().variances.any()


def denoise(components: Components, fields: Floats, precision: Floats) -> Rows:
    weights, centres, variances = components
    scales, identity = np.sqrt(variances)[:, :, None], np.eye(len(precision))
    inner = identity + scales * precision * scales.swapaxes(1, 2)
    covariances = scales * np.linalg.inv(inner) * scales.swapaxes(1, 2)
    residuals = fields - (centres @ precision)[:, None, :]
    shifts = residuals @ covariances
    logs = np.sum(residuals * shifts / 2, axis=2) + centres @ fields.T
    constants = np.sum(centres @ precision * centres, axis=1) + np.linalg.slogdet(inner)[1]
    logs += (np.log(weights) - constants / 2)[:, None]
    log_partition = logsumexp(logs, axis=0)
    shares = np.exp(logs - log_partition)
    shares /= shares.sum(axis=0)
    means = centres[:, None, :] + shifts
    mean = np.sum(shares[:, :, None] * means, axis=0)
    gaps = (means - mean).swapaxes(0, 1)
    between = (shares.T[:, :, None] * gaps).swapaxes(1, 2) @ gaps
    return Rows(log_partition, mean, between + np.tensordot(shares.T, covariances, 1))
