"""Tables with a column of free text, which holds separators, quotation marks and line breaks."""

import csv
import io
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice

import numpy as np

from standoff._core.errors import StandoffError, listing
from standoff._files.csv_columns import column_position, named
from standoff._files.csv_layout import Layout, Row, is_number
from standoff._files.labels import meaning

_SAMPLED_ROWS = 200
_TITLE_ROWS = 10
_USUAL_NAMES = {"text", "message", "sms", "body", "content", "email", "mail", "review", "v2"}


def parse_text_table(
    content: str, label: str | None, text: str | None, classes: Collection[object], is_plain: bool
) -> tuple[list[str], np.ndarray | None]:
    """Return the texts, and their labels if there is a `label` column.

    Without `text`, the texts are the longest column. With no columns, each line is a text; in a
    file that `is_plain`, only tabs make columns.
    """
    csv.field_size_limit(max(csv.field_size_limit(), min(len(content), (1 << 31) - 1)))
    wanted = [column for column in (label, text) if column is not None]
    separator = _separator(content, "\t" if is_plain and not wanted else "\t;,|")
    rows = _rows(content, separator) if separator else _lines(content, is_plain)
    if not rows:
        raise StandoffError("It is empty. Give a file with at least one text.")
    width = _usual_width(rows[:_SAMPLED_ROWS])
    top = _header_row(rows, wanted, width, classes)
    names = None if top is None else [cell.strip() for cell in rows[top][1]]
    rows = rows[0 if top is None else top + 1 :]
    if not rows:
        raise StandoffError("It has a header, and no texts. Give a file with at least one.")
    layout = Layout(separator, len(names) if names else width, names, rows[0][0])
    label_at = None if label is None else column_position(label, layout)
    text_at = _longest(rows, layout, label_at) if text is None else column_position(text, layout)
    if text_at == label_at:
        raise StandoffError("--text and --label name the same column. Give two different ones.")
    labels = None if label_at is None else [_label(row, label_at) for row in rows]
    y = None if labels is None else np.array(labels, object)
    return _texts(rows, layout, text_at, label_at), y


def _split(content: str, separator: str, quoted: bool, most: int | None = None) -> list[Row]:
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    spaced, tight = (content.count(f'{separator}{gap}"', 0, 1 << 16) for gap in (" ", ""))
    reader = csv.reader(
        io.StringIO(content, newline=None),
        delimiter=separator,
        quoting=quoting,  # type: ignore[arg-type]
        skipinitialspace=quoted and spaced > tight,
        strict=True,
    )
    rows, line = [], 1
    try:
        for cells in islice(reader, most):
            if any(map(str.strip, cells)):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise StandoffError(
            f"Line {line:,} cannot be split into cells ({error}). Check its quotation marks."
        ) from None
    return rows


def _rows(content: str, separator: str) -> list[Row]:
    """Between tabs, quotation marks are often plain text. One left open would swallow lines."""
    if separator != "\t":
        return _split(content, separator, True)
    literal = _split(content, separator, False)
    try:
        quoted = _split(content, separator, True)
    except StandoffError:
        return literal
    whole_lines = len({len(cells) for _, cells in literal}) == 1
    return literal if whole_lines and len(quoted) < len(literal) else quoted


def _lines(content: str, is_plain: bool) -> list[Row]:
    """Read one column. A spreadsheet quotes the texts that hold a comma; a person does not."""
    try:
        rows = [] if is_plain else _split(content, ",", True)
    except StandoffError:
        rows = []
    if rows and all(len(cells) == 1 for _, cells in rows):
        return rows
    lines = enumerate(io.StringIO(content, newline=None), 1)
    return [(number, [line.rstrip("\n")]) for number, line in lines if line.strip()]


def _separator(content: str, choices: str) -> str:
    """Choose the separator that cuts most rows to one width, if nearly all have that many cells."""
    shares = {}
    for separator in choices:
        for quoted in (True, False):
            try:
                sample = _split(content[: 1 << 22], separator, quoted, _SAMPLED_ROWS)
            except StandoffError:
                continue
            if sample and (width := _usual_width(sample)) > 1:
                lengths = np.array([len(cells) for _, cells in sample])
                lengths = lengths[min(np.argmax(lengths > 1), _TITLE_ROWS, len(lengths) // 2) :]
                if np.mean(lengths > 1) >= 0.9:
                    shares[separator] = np.mean(lengths == width)
            break
    return max(shares, key=shares.__getitem__, default="")


def _usual_width(rows: list[Row]) -> int:
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _header_row(
    rows: list[Row], wanted: Sequence[str], width: int, classes: Collection[object]
) -> int | None:
    """Find the header by a name that it holds, or else by a label that never comes again."""
    names = [name for name in wanted if not is_number(name)]
    for row, (_, cells) in enumerate(rows[:_TITLE_ROWS]):
        if any(named(name, [cell.strip() for cell in cells]) is not None for name in names):
            return row
    known, top = set(map(meaning, classes)), None
    columns = [Counter(meaning(c[k]) for _, c in rows[:2000] if len(c) > k) for k in range(width)]
    labels = [k for k, seen in enumerate(columns) if 2 * len(seen) <= min(seen.total(), 200)]
    for row, (_, cells) in enumerate(rows[:_TITLE_ROWS]):
        held = [(k, meaning(cells[k])) for k in labels if k < len(cells) and cells[k].strip()]
        if known & set(map(meaning, cells)) or any(columns[k][value] > 1 for k, value in held):
            break
        if _USUAL_NAMES & {cell.strip().lower() for cell in cells}:
            return row
        if not (labels or names):
            break
        top = row if labels or top is None else top
    return top


def _longest(rows: list[Row], layout: Layout, label_at: int | None) -> int:
    sizes: Counter[int] = Counter()
    for _, cells in rows[:2000]:
        sizes.update(
            {k: len(cell) for k, cell in enumerate(cells[: layout.width]) if k != label_at}
        )
    if not sizes:
        raise StandoffError("It has no column but the labels. Check the separator between cells.")
    (best, most), *others = sizes.most_common()
    rivals = [k for k, size in others if 4 * size > most and size > 12 * len(rows[:2000])]
    if rivals:
        used, *unused = (layout.names[k] if layout.names else k + 1 for k in (best, *rivals))
        message = f"The texts are read from column {used!r}, not {listing(unused)}. See --text."
        warnings.warn(message, stacklevel=2)
    return best


def _texts(rows: list[Row], layout: Layout, text_at: int, label_at: int | None) -> list[str]:
    """A last column that was not quoted spills into cells with no name. Those are joined again."""
    later = layout.names[text_at + 1 :] if layout.names else []
    is_last = not any(later) and (layout.names is not None or text_at == layout.width - 1)
    is_last = is_last and (label_at is None or label_at < text_at)
    texts = []
    for line, cells in rows:
        if is_last:
            spilt = cells[text_at:]
            while spilt and not spilt[-1].strip():
                spilt.pop()
            texts.append(layout.separator.join(spilt))
        elif len(cells) <= text_at or any(map(str.strip, cells[layout.width :])):
            raise StandoffError(
                f"Line {line:,} has {len(cells):,} cells, but the table has {layout.width:,} "
                "columns. Mend or remove that line, and quote any text that holds the separator."
            )
        else:
            texts.append(cells[text_at])
    return [text.strip() for text in texts]


def _label(row: Row, position: int) -> str:
    line, cells = row
    if position >= len(cells) or not cells[position].strip():
        raise StandoffError(f"Line {line:,} has no label. Fill it in, or remove the line.")
    return cells[position].strip()
