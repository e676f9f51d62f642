"""What `tune` and `tune_schedule` minimise, and how their results say so."""

import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from quenched.numerics.functions import name_of
from quenched.results.dataset import RECORD, record_of
from quenched.support import checks

Objective = str | Callable[[xr.Dataset], Any]
Reader = Callable[[xr.Dataset], float]


def reader(objective: Objective) -> Reader:
    """The objective's value at one point of a result. NaN counts as the worst."""
    if not (isinstance(objective, str) or callable(objective)):
        raise TypeError(
            f'objective must be a name, such as "test_loss", or a function of the result, '
            f"got {objective!r}."
        )

    def read(result: xr.Dataset) -> float:
        if isinstance(objective, str):
            names = [str(name) for name, values in result.items() if values.dtype.kind == "f"]
            value = np.asarray(result[quantity(objective, names)])
        else:
            value = np.asarray(objective(result))
        if value.size != 1 or value.dtype.kind not in "iuf":
            raise ValueError(
                f"The objective must be one number, got {value!r}. Reduce it in a function, such "
                "as lambda result: result.class_error.mean()."
            )
        return math.inf if np.isnan(value) else float(value.item())

    return read


def quantity(name: str, names: Sequence[str]) -> str:
    """The verbs of kernels have only real labels, and call their test error `test_mse`."""
    renamed = name == "test_error" and name not in names
    return checks.choice("objective", "test_mse" if renamed else name, names)


def mark_tuned(
    result: xr.Dataset, paths: Sequence[str], objective: Objective, **details: Any
) -> xr.Dataset:
    """Write "tuned" at these dotted paths of the record: the values there were only a start."""
    record = record_of(result)
    for path in paths:
        *tables, last = path.split(".")
        inner = record
        for table in tables:
            inner = inner[table]
        inner[last] = "tuned"
    name = objective if isinstance(objective, str) else {"function": name_of(objective)}
    record["details"] |= {**details, "objective": name}
    return result.assign_attrs({RECORD: json.dumps(record)})
