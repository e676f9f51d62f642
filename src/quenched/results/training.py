"""The labels of a training curve, which theory and simulation share."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from quenched.results.dataset import MODEL_DIMENSIONS, drop_single_unit
from quenched.support.checks import Floats
from quenched.tasks.training import Training

_DIMENSIONS = MODEL_DIMENSIONS | {
    "readout": ("unit", "class"),
    "correlation": ("waiting_step",),
    "decorrelation": ("waiting_step",),
    "response": ("waiting_step",),
    "integrated_response": ("waiting_step",),
}


def label_training(
    training: Training, arrays: Mapping[str, Floats], leading: tuple[str, ...] = ()
) -> xr.Dataset:
    """A dataset of `arrays`, whose axes are `leading`, then the step, then the quantity's own."""
    problem = training.problem
    unwanted = {
        "bias": not problem.bias,
        "readout": not problem.network.train_readout,
        "support_fraction": problem.data.label_kind != "binary",
    }
    variables = {}
    for name, values in arrays.items():
        quantity = name.removesuffix("_stderr")
        if not unwanted.get(quantity):
            dims = (*leading, "step", *_DIMENSIONS.get(quantity, ()))
            variables[name] = dims[: values.ndim], values
    time = training.time
    coords = {"step": ("step", np.arange(training.steps + 1)), "time": ("step", time)}
    if len(training.waiting_steps):
        coords["waiting_step"] = "waiting_step", training.waiting_steps
        coords["waiting_time"] = "waiting_step", time[training.waiting_steps]
    return drop_single_unit(xr.Dataset(variables, coords))
