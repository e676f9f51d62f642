"""Storing results as NetCDF or CSV. A write either completes or leaves the old file whole."""

import json
import math
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from quenched.results.dataset import FORMAT_VERSION, RECORD, record_of
from quenched.support import checks
from quenched.support.version import __version__

MAX_CSV_ROWS = 20_000_000
# A spreadsheet runs a cell that starts with one of these; a leading apostrophe keeps it text.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def save(result: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write `result` to a `.nc` (NetCDF) or `.csv` file, which `load` reads back whole."""
    checks.instance("result", result, xr.Dataset, "the result of theory.training")
    path = _check_suffix(path)
    stamp = {"format_version": FORMAT_VERSION, "library_version": __version__}
    result = result.assign_attrs({RECORD: result.attrs.get(RECORD, json.dumps(stamp))})
    with replacing(path) as draft:
        if path.suffix.lower() == ".nc":
            result.drop_encoding().to_netcdf(draft, engine="h5netcdf")
        else:
            _table_with_layout(result).to_csv(draft, index=False)


def load(path: str | os.PathLike[str]) -> xr.Dataset:
    """Read a file written by `save`. A function comes back as a description, never as code."""
    path = _check_suffix(path)
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        result = _read_netcdf(path) if path.suffix.lower() == ".nc" else _read_csv(path)
        version = int(record_of(result)["format_version"])
    except PermissionError:
        raise
    except (OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"{path} is damaged, was edited, or was not written by quenched.save "
            f"({type(error).__name__}: {error})."
        ) from error
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this quenched reads up to version "
            f"{FORMAT_VERSION}. Upgrade quenched."
        )
    return result


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft path, which takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft{path.suffix}")
    try:
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _check_suffix(path: str | os.PathLike[str]) -> Path:
    path = Path(path)
    if path.suffix.lower() not in (".nc", ".csv"):
        raise ValueError(f"path must end in .nc or .csv, got {str(path)!r}.")
    return path


def _read_netcdf(path: Path) -> xr.Dataset:
    return xr.load_dataset(path, engine="h5netcdf").drop_encoding()


def _table_with_layout(result: xr.Dataset) -> pd.DataFrame:
    """One row per combination of coordinates. The last column's first cell says how to fold it."""
    sizes = {str(name): size for name, size in result.sizes.items()}
    rows = math.prod(sizes.values())
    if rows > MAX_CSV_ROWS:
        raise ValueError(
            f"This result makes {rows:,} rows, and the limit for CSV is {MAX_CSV_ROWS:,}. "
            "Save it as .nc, or select part of it."
        )
    columns = {}
    for name in dict.fromkeys([*sizes, *result.coords, *result.data_vars]):
        values = result[name].variable.set_dims(sizes).values.ravel()
        text = values.dtype.kind in "OUT"
        columns[_as_text(name)] = [_as_text(value) for value in values] if text else values
    layout = {
        "sizes": sizes,
        "coords": list(result.coords),
        "variables": {
            name: [variable.dims, "str" if variable.dtype.kind in "OUT" else variable.dtype.name]
            for name, variable in result.variables.items()
        },
        "record": record_of(result),
    }
    table = pd.DataFrame(columns, index=range(rows))
    table[RECORD] = [json.dumps(layout), *[""] * (rows - 1)]
    return table


def _as_text(value: Any) -> str:
    text = str(value)
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _read_csv(path: Path) -> xr.Dataset:
    table = pd.read_csv(path, dtype=str, keep_default_na=False, encoding="utf-8-sig")
    layout = json.loads(table[RECORD].iloc[0])
    sizes = layout["sizes"]
    # A file cut in mid-row would otherwise give a shortened last number.
    if len(table) != math.prod(sizes.values()) or not _ends_with_whole_row(path):
        raise ValueError("rows are missing or extra")
    variables = {}
    for name, (dims, dtype) in layout["variables"].items():
        column = table[_as_text(name)]
        if dtype == "str":
            values = column.str.removeprefix("'").to_numpy(str)
        elif dtype == "bool":
            values = (column.str.lower() == "true").to_numpy()
        else:
            values = column.replace("", "nan").to_numpy(str).astype(dtype)
        full = xr.Variable(list(sizes), values.reshape(list(sizes.values())))
        variable = full.isel({dim: 0 for dim in sizes if dim not in dims})
        if not xr.DataArray(variable).broadcast_equals(xr.DataArray(full)):
            raise ValueError(f"the rows were reordered, or {name} was changed")
        variables[name] = variable.transpose(*dims)
    coords = {name: variables.pop(name) for name in layout["coords"]}
    return xr.Dataset(variables, coords, {RECORD: json.dumps(layout["record"])})


def _ends_with_whole_row(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-min(16, path.stat().st_size), os.SEEK_END)
        return file.read().rstrip().endswith((b",", b'"'))


def check_writable(out: Path, folder: Path) -> None:
    """Refuse an --out whose `folder` cannot be written, before the work rather than after it."""
    existing = next(path for path in [folder, *folder.absolute().parents] if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise ValueError(f"--out {out}: {existing} is not a folder that can be written to.")
