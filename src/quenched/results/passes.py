"""The layout of an `online` result, shared by the theory and its twin."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from quenched.model.problem import Problem
from quenched.results.dataset import MODEL_DIMENSIONS, drop_single_unit, report_failures
from quenched.support.checks import Floats
from quenched.support.errors import QuenchedError


def label_pass(problem: Problem, runs: Sequence[Mapping[str, Floats]]) -> xr.Dataset:
    """Runs over `seed` and `alpha`, as far as all of them got, without what is not trained."""
    reached = min(len(run["m"]) for run in runs)
    dimensions = {**MODEL_DIMENSIONS, "readout": ("unit", "class")}
    trained = {"bias": problem.bias, "readout": problem.network.train_readout}
    variables = {}
    for name in runs[0]:
        if trained.get(name, True):
            values = np.stack([run[name][:reached] for run in runs])
            variables[name] = ("seed", "alpha", *dimensions.get(name, ()))[: values.ndim], values
    return drop_single_unit(xr.Dataset(variables))


def finish_pass(result: xr.Dataset, alpha: Any, failure: QuenchedError | None) -> xr.Dataset:
    """Put a result over the first of the sorted times into the caller's order, with a status."""
    times, places = np.unique(alpha, return_inverse=True)
    reached = result.sizes["alpha"]
    if np.ndim(alpha) == 0:
        return result.isel(alpha=0).assign(status="ok").assign_coords(alpha=alpha)
    status = report_failures("alpha", alpha, [failure if k >= reached else None for k in places])
    whole = result.pad(alpha=(0, len(times) - reached)).isel(alpha=places)
    return whole.assign(status=("alpha", status)).assign_coords(alpha=np.array(alpha))
