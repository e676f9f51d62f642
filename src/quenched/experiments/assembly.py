"""Gathering the points of a sweep, in whatever order they come, into one dataset."""

import array
import json
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from quenched.experiments.grids import Grid
from quenched.experiments.points import Point

_POINT = "_point"


class _Group:
    """Points of one shape. Only their bytes are kept, so memory is that of the result."""

    def __init__(self, template: Point) -> None:
        self.template = template
        self.indices = array.array("q")
        self.buffers = {
            name: bytearray() for name in template.arrays if not _is_axis(template, name)
        }

    def add(self, index: int, point: Point) -> None:
        self.indices.append(index)
        for name, buffer in self.buffers.items():
            buffer += point.arrays[name].values.tobytes()

    def dataset(self) -> xr.Dataset:
        variables: dict[str, Any] = {_POINT: np.array(self.indices)}
        for name, (dims, _, values) in self.template.arrays.items():
            if name in self.buffers:
                shape = (len(self.indices), *values.shape)
                variables[name] = (
                    (_POINT, *dims),
                    np.ndarray(shape, values.dtype, self.buffers[name]),
                )
            else:
                variables[name] = dims, values
        return xr.Dataset(variables)


def _is_axis(point: Point, name: str) -> bool:
    return point.arrays[name].dims == (name,)


class Assembly:
    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.status = np.full(grid.size, "pending", object)
        self.messages: dict[int, str] = {}
        self._groups: dict[Hashable, _Group] = {}
        self._first: tuple[int, str] = grid.size, "{}"

    def add(self, index: int, point: Point) -> None:
        self.status[index] = sys.intern(point.status)
        if point.message:
            self.messages[index] = point.message
        if point.status != "ok":
            return
        layout = tuple(
            (name, dims, values.shape, values.dtype.str, _is_axis(point, name) and values.tobytes())
            for name, (dims, _, values) in point.arrays.items()
        )
        if layout not in self._groups:
            clash = {dim for part in point.arrays.values() for dim in part.dims} & {*self.grid.axes}
            if clash:
                raise ValueError(
                    f"Each point already has a dimension {clash.pop()!r}, so it cannot be swept "
                    "too. Give it single values in the grid, or leave it out of the grid."
                )
            self._groups[layout] = _Group(point)
        self._groups[layout].add(index, point)
        self._first = min(self._first, (index, point.record))

    @property
    def record(self) -> dict[str, Any]:
        """That of the first point that has a result."""
        return dict(json.loads(self._first[1]))

    def dataset(self) -> xr.Dataset:
        """Points of unequal extent, as in a sweep over `steps`, are padded with NaN."""
        groups = sorted(self._groups.values(), key=lambda group: min(group.indices))
        coordinates = {
            name for g in groups for name, part in g.template.arrays.items() if part.is_coordinate
        }
        joined = _joined([group.dataset() for group in groups])
        for name in set(self.grid.axes) & set(joined.data_vars):
            # A verb may echo the swept value. A result that merely shares its name is kept.
            echo = name in coordinates
            joined = joined.drop_vars(name) if echo else joined.rename({name: f"{name}_result"})
        for name in sorted(coordinates & set(joined.data_vars)):
            first = joined[name].isel({_POINT: 0}, drop=True)
            if (joined[name] == first).all():
                joined[name] = first
        joined = joined.reindex({_POINT: np.arange(self.grid.size)})

        own = xr.DataArray(self.status, dims=_POINT)
        inner = joined.get("status", own)
        joined["status"] = inner.where(inner.notnull(), "absent").where(own == "ok", own)
        if self.messages:
            texts = [self.messages.get(index, "") for index in range(self.grid.size)]
            joined["message"] = _POINT, np.array(texts, object)
        variables = {
            name: self._unfolded(variable)
            for name, variable in joined.variables.items()
            if name != _POINT
        }
        result = xr.Dataset(variables, self.grid.labels)
        return result.set_coords(sorted(coordinates & set(result.data_vars)))

    def _unfolded(self, variable: xr.Variable) -> xr.Variable:
        if _POINT not in variable.dims:
            return variable
        variable = variable.transpose(_POINT, ...)
        values = variable.values
        if values.dtype.kind == "O":
            values = np.where(pd.isna(values), "", values).astype(str)
        shape = (*self.grid.shape, *values.shape[1:])
        return xr.Variable((*self.grid.axes, *variable.dims[1:]), values.reshape(shape))


def _joined(parts: list[xr.Dataset]) -> xr.Dataset:
    if not parts:
        return xr.Dataset(coords={_POINT: np.zeros(0, int)})
    if len(parts) == 1:
        return parts[0]
    labelled = [
        part.assign_coords({d: np.arange(size) for d, size in part.sizes.items() if d not in part})
        if any(
            other.sizes.get(d) != part.sizes[d] for other in parts for d in {*part.dims} - {_POINT}
        )
        else part
        for part in parts
    ]
    return xr.concat(labelled, _POINT, data_vars="all", coords="minimal", join="outer")
