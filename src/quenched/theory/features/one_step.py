"""One large gradient step on a wide first layer, as d → ∞."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from quenched.model.source import Data
from quenched.numerics.precision import float64
from quenched.results.curves import labelled
from quenched.results.dataset import with_record
from quenched.tasks.one_step import prepare_one_step
from quenched.tasks.points import check_alpha
from quenched.theory.statics.erm import erm


@float64
def one_step(
    data: Data,
    activation: Callable[..., Any],
    width_ratio: float,
    learning_rate: float,
    alpha: Any,
    ridge: float = 0.1,
) -> xr.Dataset:
    """w_k ← w_k + learning_rate·s_k·Σ (y − ȳ)·activation′(h_k)·x/√d, over alpha·d samples.

    There are width_ratio·d units, with readout signs s_k = ±1. `m` is the overlap s_k·w_k·w*/d that
    each gains, `q` its squared norm, and `cosine` their ratio. No readout on the new features beats
    `test_mse_bound`, the label's variance given the one direction learnt.
    `random_features_test_mse` is the error of a readout with this `ridge` if no step is taken.
    """
    alpha = check_alpha(alpha)
    step = prepare_one_step(data, activation, width_ratio, learning_rate, ridge)
    samples = xr.DataArray(alpha, dims=["alpha"] if np.ndim(alpha) else [])
    drift = step.learning_rate * step.mean_slope * samples
    m = drift * xr.DataArray(step.correlation, dims="direction")
    scatter = step.learning_rate**2 * samples * step.label_variance * step.mean_square_slope
    q = 1 + drift**2 * step.linear_variance + scatter
    without_step = erm(step.without_step(), alpha)
    arrays = {
        "m": m,
        "q": q,
        "cosine": m / np.sqrt(q * data.prior.second_moment),
        "test_mse_bound": xr.full_like(q, step.bound),
        "test_mse_bound_stderr": xr.full_like(q, step.bound_stderr),
        "random_features_test_mse": without_step.test_mse,
        "status": without_step.status,
    }
    result = labelled(
        {k: (x.dims, x.values) for k, x in arrays.items()}, {"alpha": np.array(alpha)}
    )
    arguments = {
        "data": data,
        "activation": activation,
        "width_ratio": step.width_ratio,
        "learning_rate": step.learning_rate,
        "alpha": alpha,
        "ridge": step.ridge,
    }
    return with_record(result, "theory", "one_step", arguments)
