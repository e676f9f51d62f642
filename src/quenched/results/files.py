"""Storing results as NetCDF or CSV. A write either completes or leaves the old file whole."""

import json
import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xarray as xr

from quenched.results.csv_files import read_csv, write_csv
from quenched.results.dataset import FORMAT_VERSION, RECORD, record_of
from quenched.results.stored_sweeps import read_store
from quenched.support import checks
from quenched.support.version import __version__

_ESCAPED = "quenched_escaped_names"


def save(result: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write `result` to a file that `load` reads back whole, in this and every later release.

    Parameters
    ----------
    result
        Any `xarray.Dataset`.
    path
        A file that ends in `.nc` (NetCDF) or `.csv` (up to 20 million rows). It is replaced only
        once the new one is complete.

    Examples
    --------
    >>> qn.save(qn.classic.cover_probability([1, 2], d=10), "cover.csv")
    """
    checks.instance("result", result, xr.Dataset, "the result of theory.training")
    path = _check_suffix(path)
    stamp = {"format_version": FORMAT_VERSION, "library_version": __version__}
    result = result.assign_attrs({RECORD: result.attrs.get(RECORD, json.dumps(stamp))})
    with replacing(path) as draft:
        if path.suffix.lower() == ".nc":
            _write_netcdf(result, draft)
        else:
            write_csv(result, draft)


def load(path: str | os.PathLike[str]) -> xr.Dataset:
    """Read a file written by `save`, or a sweep's store. Nothing is computed, and no code is run.

    Parameters
    ----------
    path
        A `.nc` or `.csv` file, or the folder of a store, written by this or an earlier release.

    Returns
    -------
    xarray.Dataset
        The result as it was saved; a function of yours is a description in its record. For a
        store, every point along `point`, with its swept values, `library_version`, `method`,
        `question`, `experiment` and `record` as coordinates.

    Examples
    --------
    >>> _ = qn.sweep(lambda x: x**2, {"x": [1, 2, 3]}, store="squares")
    >>> qn.load("squares").value.values.tolist()
    [1, 4, 9]
    """
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder {path}.")
    if path.is_dir():
        return read_store(path)
    _check_suffix(path)
    try:
        result = _read_netcdf(path) if path.suffix.lower() == ".nc" else read_csv(path)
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
    require_writable(path.parent)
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


# Given an open file, HDF5 takes no lock. Some network file systems have none, and we need none:
# only private drafts are ever written.
def _write_netcdf(result: xr.Dataset, path: Path) -> None:
    names = dict.fromkeys(map(str, [*result.variables, *result.dims]))
    if any("/" in name for name in names):
        # HDF5 reads a slash as a folder.
        escaped = {name: name.replace("%", "%25").replace("/", "%2F") for name in names}
        escaped = {name: new for name, new in escaped.items() if new != name}
        originals = {new: name for name, new in escaped.items()}
        result = result.rename(escaped).assign_attrs({_ESCAPED: json.dumps(originals)})
    with path.open("w+b") as file:
        result.drop_encoding().to_netcdf(file, engine="h5netcdf")


def _read_netcdf(path: Path) -> xr.Dataset:
    with path.open("rb") as file:
        result = xr.load_dataset(file, engine="h5netcdf").drop_encoding()
    originals = json.loads(result.attrs.pop(_ESCAPED, "{}"))
    return result.rename(originals)


def require_writable(folder: Path) -> None:
    """Try a write, since permission bits do not tell of quotas or of a network's rules."""
    existing = next(path for path in [folder, *folder.absolute().parents] if os.path.exists(path))
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        message = f"{existing} is not a folder that can be written to ({error.strerror})."
        raise type(error)(message) from None


def check_writable(out: Path, folder: Path) -> None:
    """Refuse an --out whose `folder` cannot be written, before the work rather than after it."""
    try:
        require_writable(folder)
    except OSError as error:
        raise ValueError(f"--out {out}: {error}") from None
