"""Experiment files: the library's constructors, spelt in TOML. Nothing in them is evaluated."""

import inspect
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import xarray as xr

from quenched import simulate, theory
from quenched.model.description import build_arguments
from quenched.support import checks

MAX_FILE_BYTES = 2**20
MAX_GRID_POINTS = 100_000


@dataclass(frozen=True)
class Call:
    verb: Callable[..., xr.Dataset]
    arguments: dict[str, Any]

    def __call__(self) -> xr.Dataset:
        return self.verb(**self.arguments)


def read(path: Path) -> dict[str, Call]:
    """The calls that a file asks for: "theory", and "simulation" if it has a `simulate` table."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than 1 MiB, the limit for an experiment file.")
    text = charset_normalizer.from_path(path).best()
    if text is None:
        raise ValueError(f"{path} is not a text file. An experiment is written in TOML.")
    try:
        return _calls(tomllib.loads(str(text)))
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from error


def _calls(keys: dict[str, Any]) -> dict[str, Call]:
    if "question" not in keys:
        near = [f" (there is a key {key!r})" for key in keys if key.lower().startswith("qu")]
        raise ValueError(
            f"The key 'question' is missing{''.join(near)}. "
            f"It is one of: {', '.join(theory.__all__)}."
        )
    question = checks.choice("question", keys.pop("question"), theory.__all__)
    verb = getattr(theory, question)
    known = [*inspect.signature(verb).parameters, "simulate"]
    for key in keys:
        if key not in known:
            raise ValueError(f"Unknown key {key!r}. {checks.suggestion(key, known)}")
    twin_keys = keys.pop("simulate", None)
    calls = {"theory": Call(verb, build_arguments(verb, _with_grids(keys)))}
    if twin_keys is not None:
        if question not in simulate.__all__:
            raise ValueError(f"question = {question!r} has no simulation: remove 'simulate'.")
        checks.instance("simulate", twin_keys, dict, "{ d = 1000, seeds = 8 }")
        twin = getattr(simulate, question)
        shared = {key: keys[key] for key in keys if key in inspect.signature(twin).parameters}
        arguments = build_arguments(twin, _with_grids(shared | twin_keys), "simulate.")
        calls["simulation"] = Call(twin, arguments)
    return calls


def _with_grids(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: grid(**build_arguments(grid, value, f"{key}."))
        if key in ("alpha", "n") and isinstance(value, dict)
        else value
        for key, value in keys.items()
    }


def grid(start: float, stop: float, count: int, log: bool = False) -> list[float]:
    """`count` values from `start` to `stop`, evenly spaced or, with `log`, in equal ratios."""
    space = np.geomspace if checks.flag("log", log) else np.linspace
    bounds = {"above": 0} if log else {}
    ends = checks.number("start", start, **bounds), checks.number("stop", stop, **bounds)
    count = checks.integer("count", count, at_least=1, at_most=MAX_GRID_POINTS)
    return [float(f"{value:.12g}") for value in space(*ends, count)]
