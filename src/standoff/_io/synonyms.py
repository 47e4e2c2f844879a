"""Files of synonyms: on each line a word and what may replace it, or one JSON object of those."""

import csv
import json
import re
from collections.abc import Iterator
from typing import Any

from standoff._core.errors import StandoffError
from standoff._core.threat_fields import plain_synonyms
from standoff._io.cells import Row, filled
from standoff._io.delimited import lines_of, unfenced
from standoff._io.layout import TITLE_ROWS
from standoff._io.reading import FilePath, read_bytes, reading

_MOST_BYTES = 32 << 20
_EXAMPLE = "Write a word and then its synonyms, as in: free, gratis, at no cost"
_SYNONYMS = re.compile(r"(synonym|substitute|replacement)s?[ _]?\d*", re.IGNORECASE)
_JOINED = re.compile(r"""[;|\t]|^[\[({]['"]|^\[|\]$""")  # another separator, or a printed list
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


def load_synonyms(path: FilePath) -> dict[str, list[str]]:
    """Read a table for `Threat(substitute=...)` from a CSV, TSV or JSON file."""
    with reading(path, "a table of synonyms"):
        if len(content := read_bytes(path)) > _MOST_BYTES:
            raise StandoffError(
                f"It is larger than {_MOST_BYTES >> 20} MiB, the limit for synonyms. "
                "Keep only the words that the texts hold."
            )
        table: dict[str, list[str]] = {}
        content = unfenced(content)
        is_json = content.lstrip().startswith((b"{", b"["))
        for place, word, synonyms in (_json_entries if is_json else _line_entries)(content):
            try:
                for key, listed in plain_synonyms({word: synonyms}).items():
                    table.setdefault(key, []).extend(listed)
            except StandoffError as error:
                raise StandoffError(f"{place}{error}") from None
        if not table:
            raise StandoffError(f"It lists no synonym. {_EXAMPLE}")
        return table


def _json_entries(content: bytes) -> Iterator[tuple[str, Any, Any]]:
    # As pairs, so that a word that comes twice keeps both its lists.
    pairs = json.loads(content.decode(), object_pairs_hook=tuple)
    if not isinstance(pairs, tuple):
        raise StandoffError('It must be one JSON object, such as {"free": ["gratis"]}.')
    return (("", word, synonyms) for word, synonyms in pairs)


def _line_entries(content: bytes) -> Iterator[tuple[str, Any, Any]]:
    at, first = 0, 0  # the column of the word, and the first that is read
    for count, (number, cells) in enumerate(filled(_rows(content))):
        if count <= TITLE_ROWS and (header := _header(number, cells)):
            if count:
                raise StandoffError(f"Line {number} is a header. Remove the lines above it.")
            at, first = header
            continue
        # A spreadsheet may hold all the synonyms in one cell.
        parts = ",".join(cells[first:at] + cells[at + 1 :]).split(",")
        synonyms = [part.strip() for part in parts if part.strip()]
        for joined in filter(_JOINED.search, synonyms):
            raise StandoffError(
                f"On line {number:,}, {joined!r} may be several synonyms. Part them by commas, "
                "with no brackets. To keep it as one, use a JSON file."
            )
        yield f"Line {number:,}: ", "".join(cells[at : at + 1]), synonyms


def _rows(content: bytes) -> Iterator[Row]:
    """Lines differ in length, so the separator is the first mark on each that can be one."""
    for number, line in enumerate(lines_of(content), 1):
        if line.lstrip().startswith(("#", "sep=")):
            continue
        if found := _CONTROL.search(line):
            raise StandoffError(
                f"Line {number:,} holds the control character {found[0]!r}. Remove it."
            )
        separator = min("\t;|,", key=lambda mark: (line + mark).index(mark))
        cells = next(csv.reader([line.rstrip() + "\n"], delimiter=separator, skipinitialspace=True))
        if cells and cells[-1].endswith("\n"):
            raise StandoffError(
                f"A quotation mark on line {number:,} is not closed there. Remove it, or join "
                "that cell's lines."
            )
        yield number, [cell.strip() for cell in cells]


def _header(number: int, cells: list[str]) -> tuple[int, int] | None:
    """If the cells name the columns, return that of the word, and the first that has a name."""
    words = [k for k, cell in enumerate(cells) if cell.lower() in ("word", "words")]
    if not words or not any(map(_SYNONYMS.fullmatch, cells)):
        return None
    for k, cell in enumerate(cells):
        if cell and k != words[0] and not _SYNONYMS.fullmatch(cell):
            raise StandoffError(
                f"Line {number} names a column {cell!r}. Remove that column or, if it holds "
                'synonyms, name it "synonyms".'
            )
    return words[0], next(k for k, cell in enumerate(cells) if cell)
