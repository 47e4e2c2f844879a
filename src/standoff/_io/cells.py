"""A table as rows of text cells, which every format of table is read into."""

import datetime
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError
from standoff._io.account import Account

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null"})
_TRUTH = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(
    r"[-+\u2212]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE
)
_DRESSED_NUMBER = re.compile(r"[-+\u2212($€£¥'\s]*\d[\d.,'\u2019\s]*[-)%$€£¥\s]*")

Row = tuple[int, list[str]]  # the number of the line or row, from 1, and the cells


@dataclass(frozen=True, eq=False)
class Grid:
    # Yields the rows that are not empty. It may leave the columns that it is given blank.
    rows: Callable[[Collection[int]], Iterator[Row]]
    separator: str | None = None  # None unless the file is text
    height: int = 0  # the most rows that it can hold, where that is known
    # Only Parquet states the rest.
    names: list[str] | None = None
    numbers: dict[int, np.ndarray] = field(default_factory=dict)  # columns that need no parsing
    categorical: Collection[int] = ()
    index: list[Any] | None = None


def filled(rows: Iterable[Row], account: Account | None = None) -> Iterator[Row]:
    """Yield the rows that are not empty, and account for the others after the last."""
    empty = 0
    for row in rows:
        if (cells := row[1]) and (cells[0].strip() or any(map(str.strip, cells))):
            yield row
        else:
            empty += 1
    if account is not None:
        account.skip(empty, "empty row")


def swallowed(line: int) -> StandoffError:
    return StandoffError(
        f"A quotation mark on line {line:,} takes the rows below it into one cell. Remove it, or "
        "quote that cell whole."
    )


class StoredNumber(str):
    """A cell that its file holds as a number, so that its point is surely decimal."""


def spelled(value: Any) -> str:
    """Return a stored value as a CSV file would have it, with every digit."""
    if isinstance(value, str):
        return value
    if isinstance(value, float | Decimal):
        return StoredNumber(str(value).removesuffix(".0"))
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else str(value)


def is_number(cell: str) -> bool:
    """Say whether a cell is a number, with either decimal mark, or a truth value."""
    return _NUMBER.fullmatch(cell.strip()) is not None or cell.strip().lower() in _TRUTH


def as_number(cell: str) -> float:
    """Read a cell that `is_number`."""
    cell = cell.strip().lower()
    return _TRUTH[cell] if cell in _TRUTH else float(cell.replace(",", ".").replace("\u2212", "-"))


def looks_numeric(cell: str) -> bool:
    """Say whether a cell is a number, or one such as $1,200 or 12 % that is no category either."""
    return is_number(cell) or _DRESSED_NUMBER.fullmatch(cell[:60]) is not None
