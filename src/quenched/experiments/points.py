"""One point of a sweep: computing it, and keeping it in a file."""

import contextlib
import json
import threading
import uuid
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from quenched.numerics.precision import float64
from quenched.results.dataset import RECORD
from quenched.support.errors import QuenchedError, QuenchedWarning

_MESSAGE_LENGTH = 400


class Array(NamedTuple):
    dims: tuple[str, ...]
    is_coordinate: bool
    values: np.ndarray


@dataclass
class Point:
    """A result as plain arrays, which are far cheaper to send and to store than a Dataset."""

    arrays: dict[str, Array] = field(default_factory=dict)
    record: str = "{}"
    status: str = "ok"
    message: str = ""
    """Why it failed, or else its first warning."""

    @property
    def is_final(self) -> bool:
        """A solver's verdict would be the same next time. A crash or a full memory might not."""
        return self.status not in ("error", "crashed")


def failure(error: BaseException, status: str) -> Point:
    return Point(status=status, message=f"{type(error).__name__}: {error}"[:_MESSAGE_LENGTH])


@float64
def compute(call: Callable[[], Any]) -> Point:
    try:
        with _collector.collecting() as messages:
            result = _as_dataset(call())
        arrays = {}
        for name, variable in result.variables.items():
            values = np.asarray(variable.values)
            values = values.astype(str) if values.dtype.kind in "OT" else values
            arrays[str(name)] = Array(tuple(map(str, variable.dims)), name in result.coords, values)
    except Exception as error:
        return failure(error, error.status if isinstance(error, QuenchedError) else "error")
    message = "".join(messages[:1])[:_MESSAGE_LENGTH]
    return Point(arrays, result.attrs.get(RECORD, "{}"), message=message)


def _as_dataset(result: Any) -> xr.Dataset:
    if isinstance(result, xr.Dataset):
        return result
    if isinstance(result, xr.DataArray):
        return result.to_dataset(name=result.name or "value")
    if isinstance(result, Mapping):
        return xr.Dataset(result)
    if np.ndim(result) or np.asarray(result).dtype.kind not in "biuf":
        raise TypeError(f"The verb must return a Dataset, a number or a dict, got {result!r}.")
    return xr.Dataset({"value": np.asarray(result)})


class _Collector:
    """`warnings.catch_warnings` for many threads at once: it is entered by the first alone."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._messages: dict[int, list[list[str]]] = {}
        self._restore = contextlib.ExitStack()

    @contextlib.contextmanager
    def collecting(self) -> Iterator[list[str]]:
        thread = threading.get_ident()
        with self._lock:
            if not self._messages:
                self._install()
            stack = self._messages.setdefault(thread, [])
            stack.append([])
        try:
            yield stack[-1]
        finally:
            with self._lock:
                stack.pop()
                if not stack:
                    del self._messages[thread]
                if not self._messages:
                    self._restore.close()

    def _install(self) -> None:
        self._restore.enter_context(warnings.catch_warnings())
        warnings.simplefilter("always", QuenchedWarning)
        show = warnings.showwarning

        def route(message: Any, category: type[Warning], *details: Any, **more: Any) -> None:
            stack = self._messages.get(threading.get_ident())
            if stack and issubclass(category, QuenchedWarning):
                stack[-1].append(str(message))
            else:
                show(message, category, *details, **more)

        warnings.showwarning = route


_collector = _Collector()


class Store:
    """A folder with one file for each point, named by the fingerprint of its call."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, key: str, point: Point) -> None:
        layout = [(name, array.dims, array.is_coordinate) for name, array in point.arrays.items()]
        header = json.dumps([key, layout, point.record, point.status, point.message]).encode()
        arrays = [array.values for array in point.arrays.values()]
        # No fsync, which would be most of a cheap point's cost: the checksums catch a power cut.
        draft = self.folder / f".{uuid.uuid4().hex}.npz"
        try:
            np.savez(draft, *arrays, header=np.frombuffer(header, np.uint8))
            draft.replace(self._path(key))
        finally:
            draft.unlink(missing_ok=True)

    def read(self, key: str) -> Point | None:
        """None if the file is absent, or fails its checksums."""
        try:
            with self._path(key).open("rb") as file, np.load(file, allow_pickle=False) as archive:
                own_key, layout, *texts = json.loads(archive["header"].tobytes())
                arrays = {
                    name: Array(tuple(dims), is_coordinate, archive[f"arr_{index}"])
                    for index, (name, dims, is_coordinate) in enumerate(layout)
                }
        except PermissionError:
            raise
        except (OSError, EOFError, ValueError, LookupError, RuntimeError, zipfile.BadZipFile):
            return None
        return Point(arrays, *texts) if own_key == key else None

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.npz"
