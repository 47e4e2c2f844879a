"""Where the table is in a delimited text file: its separator, width, header and first row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from standoff._core.errors import StandoffError

MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "null"})
TRUTH = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE)
_DRESSED_NUMBER = re.compile(r"[-+\u2212($€£¥'\s]*\d[\d.,'\u2019\s]*[-)%$€£¥\s]*")
_SAMPLED_ROWS = 100

Row = tuple[int, list[str]]  # the line number, from 1, and the cells


@dataclass(frozen=True)
class Layout:
    separator: str
    width: int
    names: list[str] | None  # None where there is no header
    first_line: int  # of the data


def find_layout(content: bytes, names: Sequence[str], values: Container[str]) -> Layout:
    """Work out the layout from the first rows. Known names mark a header, and known values data."""
    separator = _separator(content)
    sample = list(islice(rows(content, separator), _SAMPLED_ROWS))
    if not sample:
        raise StandoffError("It is empty. Give a file with at least one row.")
    usual = _usual_length(sample)
    width = max(_filled_length(cells) for _, cells in sample if len(cells) == usual)
    sample = [(line, [cell.strip() for cell in cells]) for line, cells in sample]
    full = (
        k for k, (_, cells) in enumerate(sample) if fits(cells, width) and _is_full(cells, width)
    )
    top = next(full, 0)
    line, cells = sample[top]
    if _is_header(line, cells[:width], [row for _, row in sample[top + 1 :]], names, values):
        return Layout(separator, width, cells[:width], line + 1)
    # With no header to end the title, any line that may be data is read as data.
    first_line = next(
        (line for line, cells in sample if _is_full(cells, width) or any(map(is_number, cells))),
        line,
    )
    return Layout(separator, width, None, first_line)


def rows(content: bytes, separator: str) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")
    lines = (line.strip().expandtabs(1) for line in text) if separator == " " else text
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise StandoffError(
            f"Line {line:,} cannot be split into cells ({error}). Check its quotation marks."
        ) from None


def fits(cells: list[str], width: int) -> bool:
    """Say whether a row has this many cells, and nothing but separators after them."""
    return len(cells) >= width and not any(map(str.strip, cells[width:]))


def is_number(cell: str) -> bool:
    """Say whether a cell is a number, with either decimal mark, or a truth value."""
    return _NUMBER.fullmatch(cell.strip()) is not None or cell.strip().lower() in TRUTH


def looks_numeric(cell: str) -> bool:
    """Say whether a cell is a number, or one such as $1,200 or 12 % that is no category either."""
    return is_number(cell) or _DRESSED_NUMBER.fullmatch(cell[:60]) is not None


def _separator(content: bytes) -> str:
    """Choose the separator that gives most numbers. The comma, a decimal mark too, loses ties."""
    scores = {}
    for separator in "\t;|,":
        sample: list[Row] = []
        with suppress(StandoffError):  # A wrong separator makes quotation marks look misplaced.
            sample.extend(islice(rows(content, separator), _SAMPLED_ROWS))
        if sample and _usual_length(sample) > 1:
            scores[separator] = sum(sum(map(looks_numeric, cells[:50])) for _, cells in sample)
    return max(scores, key=scores.__getitem__, default=" ")


def _usual_length(sample: list[Row]) -> int:
    """Return the commonest number of cells among rows that hold a number, unless few do."""
    data = [cells for _, cells in sample if any(map(is_number, cells))]
    counts = Counter(map(len, data if 10 * len(data) >= len(sample) else [c for _, c in sample]))
    return max(counts, key=lambda length: (counts[length], length))


def _filled_length(cells: list[str]) -> int:
    return max(k for k, cell in enumerate(cells, 1) if cell.strip())


def _is_full(cells: list[str], width: int) -> bool:
    """Tell a row of the table from a title, which a spreadsheet pads with empty cells."""
    return 2 * sum(map(bool, cells)) > width


def _is_header(
    line: int, cells: list[str], body: list[list[str]], names: Sequence[str], values: Container[str]
) -> bool:
    spelled = {cell.casefold() for cell in cells}
    found = [name for name in names if name.strip().casefold() in spelled]
    if any(not is_number(name) for name in found) or len(found) == len(names) > 1:
        return True
    if "?" in cells:  # It may stand where the row's only number would.
        return False
    numbers = [cell for cell in cells if is_number(cell)]
    if not numbers:
        # A category comes again further down its column. A name does not.
        below = {place for row in body if row[: len(cells)] != cells for place in enumerate(row)}
        filled = [(k, cell) for k, cell in enumerate(cells) if cell.lower() not in MISSING]
        new = [cell for k, cell in filled if (k, cell) not in below and cell not in values]
        return bool(new) and 2 * len(new) >= len(filled)
    if len(numbers) < 2 or numbers != [str(k) for k in range(len(numbers))]:
        return False
    # pandas names columns 0, 1, 2 when it has no better names. Above fractions, they are names.
    if any(is_number(cell) and re.search("[.,]", cell) for row in body for cell in row):
        return True
    raise StandoffError(
        f"Line {line:,} counts 0, 1 and so on, so it may be a header or a row of data. "
        "Give the file a header of names that are not numbers."
    )
