"""Tables with a column of free text, whatever the format that their cells come from."""

import warnings
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from standoff._core.errors import StandoffError, listing
from standoff._io.account import Account
from standoff._io.cells import Grid, Row, is_number, swallowed
from standoff._io.columns import column_position, label_in, named
from standoff._io.labels import meaning
from standoff._io.layout import SAMPLED_ROWS, TITLE_ROWS, Layout, guessed_header

_USUAL_NAMES = {"text", "message", "sms", "body", "content", "email", "mail", "review", "v2"}


def parse_text_table(
    grid: Grid, label: str | None, text: str | None, classes: Collection[object], account: Account
) -> tuple[list[str], np.ndarray | None]:
    """Return the texts, which by default are the longest column, and any labels."""
    rows, names = list(grid.rows(())), grid.names
    if not rows:
        raise StandoffError("It is empty. Give a file with at least one text.")
    width = _usual_width(rows[: 2 * SAMPLED_ROWS])
    wanted = [column for column in (label, text) if column is not None]
    if names is None and (top := _header_row(rows, wanted, width, classes)) is not None:
        names, above = [cell.strip() for cell in rows[top][1]], rows[: top + 1]
        names = None if len(names) == 1 < width else names  # a title, and no header
        account.unread += _doubtful(above, wanted, width, classes)
        if names and not _is_named(names, wanted):
            warnings.warn(guessed_header(listing(names, 3)[:80]), stacklevel=2)
        account.skip(top + (not names), "line", " above the table")
        rows = rows[top + 1 :]
    if not rows:
        raise StandoffError("It has a header, and no texts. Give a file with at least one.")
    layout = Layout(grid.separator, len(names) if names else width, names, rows[0][0])
    label_at = None if label is None else column_position(label, layout)
    text_at = _longest(rows, layout, label_at) if text is None else column_position(text, layout)
    if text_at == label_at:
        raise StandoffError("--text and --label name the same column. Give two different ones.")
    labels = None if label_at is None else [label_in(row, label_at, layout) for row in rows]
    y = None if labels is None else np.array(labels, object)
    if not any(texts := _texts(rows, layout, text_at, label_at)):
        raise StandoffError(
            f"Column {layout.column(text_at)} is empty. Name the texts with --text."
        )
    if labels is not None and label_at is not None and layout.separator:
        _require_separate_rows(rows, label_at, {*labels}, layout.separator)
    return texts, y


def _require_separate_rows(rows: list[Row], label_at: int, labels: set[str], mark: str) -> None:
    """Refuse a text of several lines, each of which has a label where a row has its own."""
    for line, cells in rows:
        if "\n" in (record := mark.join(cells)):
            at = -1 if label_at == len(cells) - 1 else label_at
            lines = [inner.split(mark) for inner in record.split("\n")]
            if all(len(inner) > max(at, 1) and inner[at].strip() in labels for inner in lines):
                raise swallowed(line)


def _usual_width(rows: list[Row]) -> int:
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _is_named(cells: list[str], wanted: Sequence[str]) -> bool:
    """Say whether a line holds the name of a `wanted` column, or a usual name for one of texts."""
    cells = [cell.strip() for cell in cells]
    found = (named(name, cells) is not None for name in wanted if not is_number(name))
    return any(found) or not _USUAL_NAMES.isdisjoint(map(str.lower, cells))


def _doubtful(
    skipped: list[Row], wanted: Sequence[str], width: int, classes: Collection[object]
) -> int:
    """Count the lines, of a header and the titles above it, that may be rows."""
    (_, header), known = skipped[-1], set(map(meaning, classes))
    is_guessed = not _is_named(header, wanted)

    def may_be_row(cells: list[str]) -> bool:
        if not known.isdisjoint(map(meaning, cells)):
            return not _is_named(cells, ())
        return is_guessed and (width == 1 or any(cells[1:]))

    return sum(len(cells) >= width and may_be_row(cells) for _, cells in skipped)


def _header_row(
    rows: list[Row], wanted: Sequence[str], width: int, classes: Collection[object]
) -> int | None:
    """Find the header by a name that it holds, or else by a label that never comes again."""
    names = [name for name in wanted if not is_number(name)]
    for row, (_, cells) in enumerate(rows[:TITLE_ROWS]):
        if any(named(name, [cell.strip() for cell in cells]) is not None for name in names):
            return row
    known, top = set(map(meaning, classes)), None
    columns = [Counter(meaning(c[k]) for _, c in rows[:2000] if len(c) > k) for k in range(width)]
    labels = [k for k, seen in enumerate(columns) if 2 * len(seen) <= min(seen.total(), 200)]
    for row, (_, cells) in enumerate(rows[:TITLE_ROWS]):
        held = [(k, meaning(cells[k])) for k in labels if k < len(cells) and cells[k].strip()]
        if known & set(map(meaning, cells)) or any(columns[k][value] > 1 for k, value in held):
            break
        if _USUAL_NAMES & {cell.strip().lower() for cell in cells}:
            return row
        if not (labels or names):
            if width > 1 == sum(map(bool, cells)):  # a title
                top = row if len(cells) == 1 else top
                continue
            break
        top = row if labels or top is None else top
    return top


def _longest(rows: list[Row], layout: Layout, label_at: int | None) -> int:
    if layout.names and layout.names[-3:-1] == ["note", "changes"]:  # an export
        return layout.width - 1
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
        if is_last and layout.separator is not None:
            spilt = cells[text_at:]
            while spilt and not spilt[-1].strip():
                spilt.pop()
            texts.append(layout.separator.join(spilt))
        elif len(cells) <= text_at or any(map(str.strip, cells[layout.width :])):
            raise layout.misfit(line, cells)
        else:
            texts.append(cells[text_at])
    return [text.strip() for text in texts]
