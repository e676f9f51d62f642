"""What the cells of a table's column mean: numbers, categories, or a mistake to point out."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NoReturn

import numpy as np
import pandas as pd

_MISSING = {"", "na", "n/a", "nan", "null", "<na>", "?", "-", "–", "—", "."}
_SPREADSHEET_ERROR = re.compile(r"#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!|#+)")
_QUANTITY = re.compile(r"[-+−(<>~$€£¥\s]*\d[\d.,'\s]*([)%$€£¥-]*|\s[^\W\d]{1,3})")
_DOTTED_DATE = re.compile(r"\d{1,2}\.\d{1,2}\.\d{2,4}")
_SPACES = "' \u00a0\u202f’"


def _number(decimal: str) -> re.Pattern[str]:
    """Thousands may be grouped, but only in threes: 1.5 is no number if commas are decimal."""
    group = f"[{',' if decimal == '.' else '.'}{_SPACES}]"
    mark = re.escape(decimal)
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return re.compile(rf"[-+−]?({whole}({mark}\d*)?|{mark}\d+)([eE][-+]?\d+)?", re.ASCII)


_NUMBER = {decimal: _number(decimal) for decimal in ".,"}


def decimal_mark(cells: Iterable[tuple[int, str, str]], delimiter: str) -> str:
    """The decimal mark that these (row, column, text) show, or an error if they could be either."""
    votes: Counter[str] = Counter()
    doubtful = None
    for row, column, text in cells:
        marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text.strip())]
        if len(marks) == 1:
            votes[marks[0]] += 1
        elif marks and not doubtful and ("," in text or ("." in text and delimiter == ";")):
            doubtful = row, column, text
    if doubtful and not votes:
        _refuse(*doubtful, "could have decimals or thousands. Pass --decimal . or --decimal ,")
    return "," if votes[","] > votes["."] else "."


def interpret(column: pd.Series, decimal: str, categorical: bool) -> pd.Series:
    """A column of numbers or of clean text. Its index holds the rows' numbers in the file."""
    name = str(column.name)
    fill = f"Fill it in, remove the row, or pass --ignore {name!r}."
    if column.isna().any():
        count = column.isna().sum()
        more = f" ({count:,} are in this column)" if count > 1 else ""
        raise ValueError(
            f"Row {column.isna().idxmax()}, column {name!r}: the value is missing{more}. {fill}"
        )
    if column.dtype.kind in "fiu":
        infinite = np.isinf(column)
        if infinite.any():
            _refuse(
                infinite.idxmax(), name, str(column[infinite].iloc[0]), f"is not finite. {fill}"
            )
        return column.astype("category") if categorical else column

    codes, levels = pd.factorize(column)
    texts = [" ".join(str(level).split()) for level in levels]

    def refuse(level: int, cause: str) -> NoReturn:
        _refuse(column.index[np.argmax(codes == level)], name, texts[level], cause)

    way_out = f"Correct it or, if the column holds categories, pass --categorical {name!r}."
    for level, text in enumerate(texts):
        if not text:
            refuse(level, f"is a missing value. {fill}")
        if not categorical and (text.lower() in _MISSING or _SPREADSHEET_ERROR.fullmatch(text)):
            refuse(level, f"is a missing value. {way_out}")
    if categorical:
        return pd.Series(np.array(texts)[codes], column.index, "category", name)

    is_number = np.array([bool(_NUMBER[decimal].fullmatch(text)) for text in texts])
    if is_number.all():
        dropped = _SPACES + ("," if decimal == "." else ".")
        plain = str.maketrans(decimal + "−", ".-", dropped)
        values = np.array([float(text.translate(plain)) for text in texts])
        return pd.Series(values[codes], column.index, name=name)
    quantities = np.array(
        [bool(_QUANTITY.fullmatch(text) and not _DOTTED_DATE.fullmatch(text)) for text in texts]
    )
    if (is_number | quantities)[codes].mean() >= 0.5:
        refuse(
            int(is_number.argmin()), f"is not a number with the decimal mark {decimal!r}. {way_out}"
        )
    spellings: dict[str, str] = {}
    for level, text in enumerate(texts):
        other = spellings.setdefault(text.casefold(), text)
        if other != text and len(texts) <= len(column) / 2:
            refuse(level, f"differs from {other!r} only in letter case. {way_out}")
    return pd.Series(np.array(texts, object)[codes], column.index, name=name)


def _refuse(row: int, column: str, text: str, cause: str) -> NoReturn:
    raise ValueError(f"Row {row}, column {column!r}: {text!r} {cause}")
