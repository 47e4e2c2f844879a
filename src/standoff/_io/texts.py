"""Texts and their labels, from a table, a file of lines, an mbox file or a folder of mail.

Free text has no numbers by which to tell a header from a row, as `layout` does. So a header is
found by its names, and a skipped line that may be a row counts against the gate.
"""

import os
import warnings
from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, listing
from standoff._io.cells import Grid, Row, is_number, stray_quote_error
from standoff._io.data import Data, from_table, with_labels
from standoff._io.delimited import text_grid
from standoff._io.labels import meaning
from standoff._io.layout import (
    SAMPLED_ROWS,
    TITLE_ROWS,
    Layout,
    commonest,
    find_name,
    guessed_header,
)
from standoff._io.mail import is_mail, parse_mail, sorted_mail
from standoff._io.reading import ZIP_START, FilePath, ReadOptions, read_bytes, reading
from standoff._io.stored_tables import stored_grid

_USUAL_NAMES = {"text", "message", "sms", "body", "content", "email", "mail", "review", "v2"}


def read_texts(path: FilePath, **given: Any) -> Data:
    """Read texts or mail. The keywords are those of `ReadOptions`. Mail names its own encoding."""
    options = ReadOptions(**given)
    if options.pixels is not None:
        raise StandoffError("--pixels is for images, but the model takes texts. Drop it.")
    if len(options.text) > 1:
        raise StandoffError("Texts come from one column. Give --text once.")
    if os.path.isdir(path):
        data = sorted_mail(Path(path), options)
    else:
        with reading(path, "a table of texts, or mail"):
            grid = stored_grid(content := read_bytes(path), options.columns, options)
            if grid is None and is_mail(content):
                data = Data(parse_mail(content), None, mail=True)
            else:
                data = _parse_table(grid or _split(content, Path(path), options), options)
    if data.mail and options.columns:
        raise StandoffError(
            f"{path} is mail, which has no columns. Drop --label, --text, --id and --by."
        )
    return with_labels(data, len(data.X), path, options)


def _split(content: bytes, path: Path, options: ReadOptions) -> Grid:
    if content.startswith(ZIP_START):
        raise StandoffError("It is a zip file, but no workbook. Unpack it.")
    # In a .txt file, commas are those of prose unless an option speaks of columns.
    is_plain = ".txt" in path.suffixes
    separators = "\t" if is_plain and not options.columns else "\t;,|"
    return text_grid(options.as_utf8(content), separators, is_plain, options.account)


def _parse_table(grid: Grid, options: ReadOptions) -> Data:
    """By default the texts are the longest column."""
    rows, names = list(grid.rows(())), grid.names
    if not rows:
        raise StandoffError("It is empty. Give a file with at least one text.")
    width = commonest(len(cells) for _, cells in rows[: 2 * SAMPLED_ROWS])
    label, text = options.label, next(iter(options.text), None)
    wanted, classes, account = options.columns, set(map(meaning, options.classes)), options.account
    if names is None and (top := _header_row(rows, wanted, width, classes)) is not None:
        names, above = [cell.strip() for cell in rows[top][1]], rows[: top + 1]
        names = None if len(names) == 1 < width else names  # a title, and no header
        account.unread += _possible_rows(above, wanted, width, classes)
        if names and not _is_named(names, wanted):
            warnings.warn(guessed_header(listing(names, 3)[:80]), stacklevel=2)
        account.skip(top + (not names), "line", " above the table")
        rows = rows[top + 1 :]
    if not rows:
        raise StandoffError("It has a header, and no texts. Give a file with at least one.")
    layout = Layout(grid.separator, len(names) if names else width, names, rows[0][0])
    label_at = None if label is None else layout.position(label)
    naming_at = [*map(layout.position, options.naming)]
    others = [label_at, *naming_at]
    text_at = _longest(rows, layout, others) if text is None else layout.position(text)
    if text_at == label_at:
        raise StandoffError("--text and --label name the same column. Give two different ones.")
    labels = [] if label_at is None else [layout.label_in(row, label_at) for row in rows]
    if not any(texts := _texts(rows, layout, text_at, others)):
        raise StandoffError(
            f"Column {layout.column(text_at)} is empty. Name the texts with --text."
        )
    if label_at is not None and layout.separator:
        _require_separate_rows(rows, label_at, {*labels}, layout.separator)
    naming = [
        (layout.heading(k), ["".join(cells[k : k + 1]).strip() for _, cells in rows])
        for k in naming_at
    ]
    return from_table(texts, np.array(labels, object) if labels else None, naming, options)


def _require_separate_rows(rows: list[Row], label_at: int, labels: set[str], mark: str) -> None:
    """Refuse a text of several lines, each of which has a label where a row has its own."""
    for line, cells in rows:
        if "\n" in (record := mark.join(cells)):
            at = -1 if label_at == len(cells) - 1 else label_at
            lines = [inner.split(mark) for inner in record.split("\n")]
            if all(len(inner) > max(at, 1) and inner[at].strip() in labels for inner in lines):
                raise stray_quote_error(line)


def _is_named(cells: list[str], wanted: Sequence[str]) -> bool:
    """Say whether a line holds the name of a `wanted` column, or a usual name for one of texts."""
    return _holds_any(cells, wanted) or any(c.strip().lower() in _USUAL_NAMES for c in cells)


def _holds_any(cells: list[str], wanted: Sequence[str]) -> bool:
    cells = [cell.strip() for cell in cells]
    return any(find_name(name, cells) is not None for name in wanted if not is_number(name))


def _possible_rows(
    skipped: list[Row], wanted: Sequence[str], width: int, classes: set[Hashable]
) -> int:
    """Count the lines, of a header and the titles above it, that may be rows."""
    is_guessed = not _is_named(skipped[-1][1], wanted)

    def may_be_row(cells: list[str]) -> bool:
        if not classes.isdisjoint(map(meaning, cells)):
            return not _is_named(cells, ())
        return is_guessed and (width == 1 or any(cells[1:]))

    return sum(len(cells) >= width and may_be_row(cells) for _, cells in skipped)


def _header_row(
    rows: list[Row], wanted: Sequence[str], width: int, classes: set[Hashable]
) -> int | None:
    """Find the header by a name that it holds, or else by a label that never comes again."""
    names = [name for name in wanted if not is_number(name)]
    for row, (_, cells) in enumerate(rows[:TITLE_ROWS]):
        if _holds_any(cells, names):
            return row
    top = None
    columns = [Counter(meaning(c[k]) for _, c in rows[:2000] if len(c) > k) for k in range(width)]
    labels = [k for k, seen in enumerate(columns) if 2 * len(seen) <= min(seen.total(), 200)]
    for row, (_, cells) in enumerate(rows[:TITLE_ROWS]):
        held = [(k, meaning(cells[k])) for k in labels if k < len(cells) and cells[k].strip()]
        if classes & set(map(meaning, cells)) or any(columns[k][value] > 1 for k, value in held):
            break
        if _is_named(cells, ()):
            return row
        if not (labels or names):
            if width > 1 == sum(map(bool, cells)):  # a title
                top = row if len(cells) == 1 else top
                continue
            break
        top = row if labels or top is None else top
    return top


def _longest(rows: list[Row], layout: Layout, aside: list[int | None]) -> int:
    if layout.names and layout.names[-3:-1] == ["note", "changes"]:  # an export
        return layout.width - 1
    sizes: Counter[Any] = Counter()
    for _, cells in rows[:2000]:
        sizes.update(dict(enumerate(map(len, cells[: layout.width]))))
    for position in aside:
        sizes.pop(position, None)
    if not sizes:
        raise StandoffError("It has no column but the labels. Check the separator between cells.")
    (best, most), *others = sizes.most_common()
    also_long = [k for k, size in others if 4 * size > most and size > 12 * len(rows[:2000])]
    if also_long:
        used, *unused = (layout.names[k] if layout.names else k + 1 for k in (best, *also_long))
        message = f"The texts are read from column {used!r}, not {listing(unused)}. See --text."
        warnings.warn(message, stacklevel=2)
    return best


def _texts(rows: list[Row], layout: Layout, text_at: int, others: list[int | None]) -> list[str]:
    """An unquoted last column overflows into cells with no name. Those are joined again."""
    later = layout.names[text_at + 1 :] if layout.names else []
    is_last = not any(later) and (layout.names is not None or text_at == layout.width - 1)
    is_last = is_last and all(k is None or k < text_at for k in others)
    texts = []
    for line, cells in rows:
        if is_last and layout.separator is not None:
            pieces = cells[text_at:]
            while pieces and not pieces[-1].strip():
                pieces.pop()
            texts.append(layout.separator.join(pieces))
        elif len(cells) <= text_at or any(map(str.strip, cells[layout.width :])):
            raise layout.length_error(line, cells)
        else:
            texts.append(cells[text_at])
    return [text.strip() for text in texts]
