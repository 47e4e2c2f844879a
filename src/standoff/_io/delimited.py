"""CSV, TSV and space-separated text: choosing the separator, and splitting lines into a `Grid`."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from standoff._core.errors import StandoffError
from standoff._io.cells import (
    Grid,
    Row,
    filled,
    grouping_of,
    is_number,
    looks_numeric,
    stray_quote_error,
)
from standoff._io.layout import SAMPLED_ROWS, TITLE_ROWS, commonest, usual_length
from standoff._io.reading import Account

_ONE_COLUMN = "\x1f"  # a separator that no line holds
_OPENING_FENCE = re.compile(rb"\s*```\w*[ \t]*(?=[\r\n])")


def number_grid(content: bytes, account: Account) -> Grid:
    """Split a table of numbers and categories."""
    content = unfenced(content)
    separator = _number_separator(content)
    height = max(content.count(b"\n"), content.count(b"\r")) + (content[-1:] not in b"\r\n")
    return Grid(lambda _: filled(_number_rows(content, separator), account), separator, height)


def text_grid(content: bytes, separators: str, is_plain: bool, account: Account) -> Grid:
    """Split a table of free text, which holds separators, quotation marks and line breaks.

    With no columns, each line is a cell. In a file that `is_plain`, it is taken as it stands.
    """
    content = unfenced(content)
    csv.field_size_limit(max(csv.field_size_limit(), min(len(content), (1 << 31) - 1)))
    separator = _text_separator(content, separators)
    rows = _text_rows(content, separator) if separator else _one_column(content, is_plain)
    return Grid(lambda _: filled(rows, account), separator)


def lines_of(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8")


def unfenced(content: bytes) -> bytes:
    """Blank the Markdown fence around a pasted table. Its lines keep their numbers."""
    if (opening := _OPENING_FENCE.match(content)) is None:
        return content
    table = content[opening.end() :].rstrip().removesuffix(b"```")
    return re.sub(rb"[^\r\n]", b"", opening[0]) + table


def _split(lines: Iterable[str], separator: str, **dialect: Any) -> Iterator[Row]:
    reader, line = csv.reader(lines, delimiter=separator, strict=True, **dialect), 1
    try:
        for cells in reader:
            if reader.line_num > line and _spans_rows(cells, separator):
                raise stray_quote_error(line)
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise StandoffError(
            f"Line {line:,} cannot be split into cells ({error}). Check its quotation marks."
        ) from None


def _spans_rows(cells: list[str], separator: str) -> bool:
    """Say whether each line of a record would be a row too, with numbers in the same places."""
    lines = separator.join(cells).split("\n")
    shapes = {tuple(map(is_number, line.split(separator))) for line in lines}
    return len(shapes) == 1 and len(shape := shapes.pop()) == len(cells) and any(shape)


def _number_rows(content: bytes, separator: str) -> Iterator[Row]:
    lines = lines_of(content)
    if separator == " ":
        lines = (line.strip().expandtabs(1) for line in lines)
    elif separator == _ONE_COLUMN:
        # This is how pandas and `csv` tell a blank cell in the only column from an empty line.
        lines = ("#N/A" if line.strip() == '""' else line for line in lines)
    return _split(lines, separator, skipinitialspace=True)


def _number_separator(content: bytes) -> str:
    """Choose the separator that gives most numbers. The comma, a decimal mark too, loses ties."""
    scores: dict[str, int] = {}
    for separator in "\t;|, ":
        if separator == " " and scores:
            break
        sample: list[Row] = []
        with suppress(StandoffError):  # A wrong separator makes quotation marks look misplaced.
            sample.extend(islice(filled(_number_rows(content, separator)), SAMPLED_ROWS))
        if sample and usual_length(sample) > 1:
            scores[separator] = sum(sum(map(_numeric_weight, cells[:50])) for _, cells in sample)
    return max(scores, key=scores.__getitem__, default=_ONE_COLUMN)


def _numeric_weight(cell: str) -> int:
    """Count a grouped number as the pieces that a split at its commas would give."""
    return 1 + cell.count(",") if grouping_of(cell) else looks_numeric(cell)


def _text_cells(content: bytes, separator: str, quoted: bool) -> Iterator[Row]:
    if not quoted:
        return _split(lines_of(content), separator, quoting=csv.QUOTE_NONE)
    spaced, tight = (content.count(f'{separator}{gap}"'.encode(), 0, 1 << 16) for gap in (" ", ""))
    return _split(lines_of(content), separator, skipinitialspace=spaced > tight)


def _text_rows(content: bytes, separator: str) -> list[Row]:
    """Between tabs, quotation marks are often plain text. One left open would swallow lines."""
    if separator != "\t":
        return list(_text_cells(content, separator, True))
    literal = list(_text_cells(content, separator, False))
    try:
        quoted = list(_text_cells(content, separator, True))
    except StandoffError:
        return literal
    whole_lines = len({len(cells) for _, cells in filled(literal)}) == 1
    return literal if whole_lines and len(quoted) < len(literal) else quoted


def _one_column(content: bytes, is_plain: bool) -> list[Row]:
    """A spreadsheet quotes the texts that hold a comma; a person does not."""
    with suppress(StandoffError):
        rows = [] if is_plain else list(_text_cells(content, ",", True))
        if rows and all(len(cells) == 1 for _, cells in filled(rows)):
            return rows
    lines = enumerate(lines_of(content), 1)
    return [(number, [line.rstrip("\n")]) for number, line in lines]


def _text_separator(content: bytes, choices: str) -> str:
    """Choose the separator that cuts most rows to one width, if nearly all have that many cells."""
    shares = {}
    for separator in choices:
        for quoted in (True, False):
            try:
                sample = islice(filled(_text_cells(content, separator, quoted)), 2 * SAMPLED_ROWS)
                lengths = [len(cells) for _, cells in sample]
            except StandoffError:
                continue
            if (width := commonest(lengths)) > 1:
                titles = next(row for row, length in enumerate(lengths) if length > 1)
                lengths = lengths[min(titles, TITLE_ROWS, len(lengths) // 2) :]
                if 10 * lengths.count(1) <= len(lengths):
                    shares[separator] = lengths.count(width) / len(lengths)
            break
    return max(shares, key=shares.__getitem__, default="")
