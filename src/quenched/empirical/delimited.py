"""Delimited text as people save it: finding the delimiter, the header and the decimal mark."""

import csv
import io
import itertools
import re
import unicodedata
import warnings
from collections import Counter
from typing import NamedTuple

import pandas as pd

from quenched.empirical.cells import decimal_mark
from quenched.empirical.features import check_size

# In order of preference: a comma is the likeliest to be part of a cell instead.
_DELIMITERS = "\t;|, "
_SAMPLE_CHARACTERS = 2**20
_SAMPLE_ROWS = 500


class Raw(NamedTuple):
    frame: pd.DataFrame
    """Cells under their headers, indexed by the rows' numbers as a spreadsheet shows them."""
    decimal: str = "."
    notes: tuple[str, ...] = ()


def normalised(header: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", header).replace("_", " ").split()).casefold()


def parse(text: str, target: str, decimal: str | None) -> Raw:
    text = text.lstrip("\ufeff")
    if not text or text.isspace():
        raise ValueError("The table is empty: it has no rows.")
    samples = {delimiter: _sample(text, delimiter) for delimiter in _DELIMITERS}
    delimiter = max(samples, key=lambda key: _plausibility(samples[key], target))
    rows = samples[delimiter]
    start = _header_row(rows, target)
    header, body = [" ".join(cell.split()) for cell in rows[start]], rows[start + 1 :]
    widths = {len(row) for row in body if _filled(row)}
    if widths == {len(header) + 1} and all(row[-1].strip() for row in body if _filled(row)):
        # R writes no header cell above its row names. But so looks an unquoted decimal comma.
        names = [row[0] for row in body if _filled(row)]
        if delimiter != "," and len(set(names)) == len(names):
            header.insert(0, "")
    header += [""] * (max(widths, default=0) - len(header))
    check_size(max(text.count("\n") - start - 1, 1), len(header))
    cells = (
        (number, name, cell)
        for number, row in enumerate(body, start + 2)
        for name, cell in zip(header, row, strict=False)
    )
    decimal = decimal or decimal_mark(cells, delimiter)
    try:
        with warnings.catch_warnings():
            # A column of mixed types is examined cell by cell later.
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            frame = pd.read_csv(
                io.BytesIO(text.encode()),
                sep=delimiter,
                decimal=decimal,
                names=range(len(header)),
                skiprows=start + 1,
                skip_blank_lines=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
            )
    except pd.errors.ParserError as error:
        cause = re.sub(r".*C error: ", "", str(error)).strip()
        raise ValueError(
            f"The rows do not fit the header in row {start + 1}: {cause}. "
            f"Close every quotation mark, and quote any cell that contains {delimiter!r}."
        ) from error
    frame.columns = header
    frame.index += start + 2
    titles = sum(map(bool, map(_filled, rows[:start])))
    notes = [f"Skipped {titles} title row(s) above the header in row {start + 1}."] * bool(titles)
    return Raw(frame, decimal, (*notes, *["Commas are decimal marks."] * (decimal == ",")))


def has_column(text: str, target: str) -> bool:
    """For text delimited by tabs."""
    return any(_names(row, target) for row in _sample(text, "\t"))


def _sample(text: str, delimiter: str) -> list[list[str]]:
    head = text[: max(_SAMPLE_CHARACTERS, 3 * text.find("\n"))]
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = list(itertools.islice(reader, _SAMPLE_ROWS))
    except csv.Error:
        # Under the wrong delimiter, a wide row is one cell past the reader's limit.
        return [[]]
    return (rows if len(head) == len(text) else rows[:-1]) or [[]]


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _names(row: list[str], target: str) -> bool:
    return normalised(target) in map(normalised, row)


def _usual_width(rows: list[list[str]]) -> int:
    return max(Counter(filter(None, map(_filled, rows))).most_common(1), default=(0, 0))[0]


def _header_row(rows: list[list[str]], target: str) -> int:
    """The first row that names the target and is about as wide as the table."""
    width = _usual_width(rows)
    for least, named in ((width - 1, True), (2, True), (width - 1, False)):
        for index, row in enumerate(rows[:50]):
            if _filled(row) >= max(least, 2) and (not named or _names(row, target)):
                return index
    return 0


def _plausibility(rows: list[list[str]], target: str) -> tuple[bool, bool, bool]:
    header, width = rows[_header_row(rows, target)], _usual_width(rows)
    return width > 1, _names(header, target), abs(_filled(header) - width) <= 1
