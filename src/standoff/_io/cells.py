"""A table as rows of text cells, which every format of table is read into, and what a cell means.

`1,234` is ambiguous by itself, so the decimal mark and the grouping of thousands are settled for a
whole file. Text that a spreadsheet would run as a formula (CSV injection) is escaped.
"""

import datetime
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError
from standoff._io.reading import Account

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null"})
TRUTH = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(
    r"[-+\u2212]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE
)
_FORMATTED_NUMBER = re.compile(r"[-+\u2212($€£¥'\s]*\d[\d.,'\u2019\s]*[-)%$€£¥\s]*")
_SIGN = r"\s*[-+\u2212]?[1-9]\d{0,2}"
_MAYBE_THOUSANDS = re.compile(_SIGN + r"[.,]\d{3}\s*")
_FORMULA = re.compile(r"(?![+-]?\d*\.?\d+\Z)(\s*[=+\-@]|[\t\r])")  # a number is safe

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
    booleans: Collection[int] = ()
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


def stray_quote_error(line: int) -> StandoffError:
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
    return _NUMBER.fullmatch(cell.strip()) is not None or cell.strip().lower() in TRUTH


def as_number(cell: str) -> float:
    """Read a cell that `is_number`."""
    cell = cell.strip().lower()
    return TRUTH[cell] if cell in TRUTH else float(cell.replace(",", ".").replace("\u2212", "-"))


def looks_numeric(cell: str) -> bool:
    """Say whether a cell is a number, or one such as $1,200 or 12 % that is no category either."""
    return is_number(cell) or _FORMATTED_NUMBER.fullmatch(cell[:60]) is not None


@dataclass(frozen=True)
class Grouping:
    """One way to set thousands apart."""

    separator: str  # as a pattern
    decimal: str  # the marks that may follow

    def removed(self, cell: str) -> str:
        """Return a number that is grouped this way without its separators, and any other as is."""
        grouped = rf"{_SIGN}({self.separator}\d{{3}})+([{self.decimal}]\d*)?\s*"
        if type(cell) is StoredNumber or not re.fullmatch(grouped, cell):
            return cell
        return re.sub(self.separator, "", cell)


_GROUPINGS = (
    Grouping(",", "."),
    Grouping(r"\.", ","),
    Grouping("[ \xa0\u2009\u202f'\u2019]", ".,"),
)


def grouping_of(cell: str) -> Grouping | None:
    """Return the grouping that a cell shows beyond doubt, as 1,234.5 and 1.234.567 do."""
    if _MAYBE_THOUSANDS.fullmatch(cell):
        return None
    return next((way for way in _GROUPINGS if way.removed(cell) != cell), None)


def ungrouped(cell: str) -> str:
    return cell if (way := grouping_of(cell)) is None else way.removed(cell)


class DecimalMarks:
    """The decimal marks seen in a file, which must use just one, and unambiguously."""

    def __init__(self, separator: str | None) -> None:
        self._separator = separator  # between cells; None unless the file is text
        self._examples: dict[str, str] = {}
        self._surely_decimal: set[str] = set()
        self.grouping: Grouping | None = None

    def settled_by(self, cells: list[str], line: int) -> bool:
        """Start again if these are the first cells to show a grouping, which implies the mark."""
        for cell in () if self.grouping else cells:
            if not is_number(cell) and (way := grouping_of(cell)):
                implied = {way.decimal} if len(way.decimal) == 1 else set()
                self.grouping, self._surely_decimal = way, implied
                self._examples = dict.fromkeys(implied, self._example(cell, line))
                return True
        return False

    def _example(self, cell: str, line: int) -> str:
        return f"{cell!r} on {'row' if self._separator is None else 'line'} {line:,}"

    def note(self, cells: list[str], joined: str, line: int) -> None:
        for mark in ".,":
            if mark in joined and mark not in self._surely_decimal:
                marked = [c for c in cells if mark in c and type(c) is not StoredNumber]
                if marked and mark not in self._examples:
                    self._examples[mark] = self._example(marked[0], line)
                if not all(map(_MAYBE_THOUSANDS.fullmatch, marked)):
                    self._surely_decimal.add(mark)

    def check(self) -> None:
        advice = "Save it with commas between cells, decimal points and no thousands separators."
        if self._separator is None:
            advice = "Store those cells as numbers, not as text."
        if len(self._examples) == 2:
            raise StandoffError(f"It has both {' and '.join(self._examples.values())}. {advice}")
        for mark, example in self._examples.items():
            # Semicolons come from the countries where a point groups thousands. So may the text in
            # a workbook, where a number that its spreadsheet understood would be stored as one.
            if mark not in self._surely_decimal and (mark == "," or self._separator in (";", None)):
                raise StandoffError(f"The mark in {example} may be decimal or thousands. {advice}")


def escape_formula(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unescape_formula(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text
