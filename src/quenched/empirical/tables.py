"""A table in a file as inputs and a target, with an account of all that was left out."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from quenched.empirical import formats
from quenched.empirical.cells import interpret
from quenched.empirical.delimited import normalised
from quenched.support import checks

_INDEX_HEADER = re.compile(r"|Unnamed: 0(\.\d+)*|__index_level_\d+__")
_SUMMARY = re.compile(r"\s*((grand |sub)?totals?|sum|average|mean)\W*", re.IGNORECASE)


class Table(NamedTuple):
    inputs: pd.DataFrame
    target: pd.Series
    notes: list[str]


def read_table(
    path: Path,
    target: str,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    decimal: str | None = None,
    sheet: str | None = None,
) -> Table:
    if decimal is not None:
        checks.choice("decimal mark", decimal, [".", ","])
    frame, decimal, found = formats.read(path, target, decimal, sheet)
    notes = list(found)
    frame = _named_columns(_without_empty_rows(frame, notes), notes)
    if frame.empty:
        raise ValueError(f"{path} has no rows of data under a header.")
    target = _find(target, frame)
    ignored = {_find(name, frame) for name in ignore} - {target}
    forced = {_find(name, frame) for name in categorical}
    notes += [f"Not used, as asked: {name!r}." for name in sorted(ignored)]
    _refuse_summary_row(frame)
    columns = {
        name: interpret(column, decimal, name in forced)
        for name, column in frame.items()
        if name not in ignored
    }
    labels = columns.pop(target)
    if not columns:
        raise ValueError(f"{path} has no column to learn from besides {target!r}.")
    # A file does not tell 1 from 1.0, and whole numbers may be classes.
    if labels.dtype.kind == "f" and (labels % 1 == 0).all() and labels.abs().max() < 2**53:
        labels = labels.astype(np.int64)
    notes += [
        f"{name!r} counts the rows. If it is an identifier, pass --ignore {name!r}."
        for name, column in columns.items()
        if column.dtype.kind in "fiu" and (np.diff(column) == 1).all()
    ]
    return Table(pd.DataFrame(columns), labels, notes)


def _blank(frame: pd.DataFrame) -> pd.DataFrame:
    blank = frame.isna()
    for position, (_, column) in enumerate(frame.items()):
        if column.dtype.kind == "O":
            blank.iloc[:, position] |= column.astype(str).str.strip() == ""
    return blank


def _without_empty_rows(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    empty = _blank(frame).all(axis=1)
    if not empty.any():
        return frame
    notes.append(f"Skipped {empty.sum():,} empty row(s), the first being row {empty.idxmax()}.")
    return frame[~empty]


def _named_columns(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    kept: dict[str, int] = {}
    for position, (name, column) in enumerate(frame.items()):
        blank = _blank(column.to_frame()).iloc[:, 0] if not name else None
        if blank is not None and blank.all():
            continue
        if not kept and _INDEX_HEADER.fullmatch(name):
            notes.append(f"Not used: column {position + 1}, an index without a name.")
        elif blank is not None:
            row = blank.idxmin()
            raise ValueError(
                f"Row {row}, column {position + 1}: {str(column[row])!r} has no header above it. "
                "Name the column, or quote any cell in that row that contains the delimiter."
            )
        elif kept.setdefault(name, position) != position:
            raise ValueError(
                f"Columns {kept[name] + 1} and {position + 1} are both named {name!r}. Rename one."
            )
    return frame.iloc[:, list(kept.values())]


def _find(name: str, frame: pd.DataFrame) -> str:
    """The column `name`, whatever its spaces and letter case."""
    if name in frame.columns:
        return name
    matches = [str(column) for column in frame if normalised(column) == normalised(name)]
    if len(matches) > 1:
        raise ValueError(f"The column {name!r} could be any of {matches}. Spell it exactly.")
    if not matches:
        hint = checks.suggestion(name, frame.columns)
        hint = hint if len(hint) < 400 else f"{hint[:400]}…"
        raise ValueError(f"There is no column {name!r} in the header. {hint}")
    return matches[0]


def _refuse_summary_row(frame: pd.DataFrame) -> None:
    for name, column in frame.items():
        last = column.iloc[-1]
        if isinstance(last, str) and _SUMMARY.fullmatch(last) and (column == last).sum() == 1:
            raise ValueError(
                f"Row {frame.index[-1]}, column {name!r}: {last!r} marks a summary, "
                "which is not a sample. Remove that row."
            )
