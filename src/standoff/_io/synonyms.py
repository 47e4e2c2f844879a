"""Files of synonyms: on each line a word and what may replace it, or one JSON object of those."""

import csv
import json
from collections.abc import Iterator
from typing import Any

from standoff._core.errors import StandoffError
from standoff._core.threat_fields import plain_synonyms
from standoff._io.delimited import lines_of
from standoff._io.reading import FilePath, read_bytes, reading

_MOST_BYTES = 32 << 20
_EXAMPLE = "Write a word and then its synonyms, as in: free, gratis, at no cost"


def load_synonyms(path: FilePath) -> dict[str, list[str]]:
    """Read a table for `Threat(substitute=...)` from a CSV, TSV or JSON file."""
    with reading(path, "a table of synonyms"):
        if len(content := read_bytes(path)) > _MOST_BYTES:
            raise StandoffError(
                f"It is larger than {_MOST_BYTES >> 20} MiB, the limit for synonyms. "
                "Keep only the words that the texts hold."
            )
        table: dict[str, list[str]] = {}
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
    """Lines differ in length, so the separator is the first mark on each that can be one."""
    for number, line in enumerate(lines_of(content), 1):
        if line.lstrip().startswith("#"):
            continue
        separator = min("\t;|,", key=lambda mark: (line + mark).index(mark))
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise StandoffError(f"Line {number:,} cannot be split into cells ({error}).") from None
        # A spreadsheet may hold all the synonyms in one cell.
        word, *synonyms = (cell.strip() for cell in cells or [""])
        synonyms = [part.strip() for cell in synonyms for part in cell.split(",") if part.strip()]
        if word or synonyms:
            yield f"Line {number:,}: ", word, synonyms
