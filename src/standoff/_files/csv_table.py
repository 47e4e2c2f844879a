"""CSV, TSV and space-separated tables, as people and spreadsheets save them."""

import math
import re
import warnings
from array import array
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError, listing, suggestion
from standoff._files.csv_layout import MISSING, TRUTH, Layout, find_layout, fits, is_number, rows
from standoff._files.reading import check_cells

_MAYBE_THOUSANDS = re.compile(r"\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*")
_WHOLE_WITH_COMMA = re.compile(r"^([-+]?\d+),0{1,2}$")


def parse_table(
    content: bytes, label: str | None, wanted: Sequence[str] | None
) -> tuple[Any, np.ndarray | None]:
    """Return the rows, as a DataFrame if there is a header, and the labels as text.

    `label` is a column's name or its position, from 1 or back from -1. `wanted` names the model's
    columns, which then come back in its order and spelling.
    """
    layout = find_layout(content, [*([label] if label else []), *(wanted or [])])
    label_at = None if label is None else _label_position(label, layout)
    positions, names = _feature_columns(layout, label_at, wanted)
    numbers, labels, marks = array("d"), [], _DecimalMarks()
    for line, cells in rows(content, layout.separator):
        if line < layout.first_line:
            continue
        if not fits(cells, layout.width):
            raise StandoffError(
                f"Line {line:,} has {len(cells):,} cells, but the table has {layout.width:,} "
                "columns. Mend or remove that line, and quote any cell that holds the separator."
            )
        features = [cells[k] for k in positions]
        joined = "".join(features)
        marks.note(line, features, joined)
        try:
            if "_" in joined:  # Python would read 1_0 as ten.
                raise ValueError
            numbers.fromlist(list(map(float, features)))
        except ValueError:
            numbers.fromlist([_number(cells, k, line, layout) for k in positions])
        check_cells(len(numbers))
        if label_at is not None:
            labels.append(_label(cells, label_at, line, layout))
    marks.check(layout.separator)
    X = np.frombuffer(numbers).reshape(-1, len(positions))
    y = None if label_at is None else np.array(labels, object)
    return X if names is None else pd.DataFrame(X, columns=names), y


class _DecimalMarks:
    """Watches the points and commas of a whole file, since 1,234 alone has two meanings."""

    def __init__(self) -> None:
        self.examples: dict[str, str] = {}
        self.surely_decimal: set[str] = set()

    def note(self, line: int, cells: list[str], joined: str) -> None:
        for mark in ".,":
            if mark in joined and mark not in self.surely_decimal:
                marked = [cell for cell in cells if mark in cell]
                self.examples.setdefault(mark, f"{marked[0]!r} on line {line:,}")
                if not all(map(_MAYBE_THOUSANDS.fullmatch, marked)):
                    self.surely_decimal.add(mark)

    def check(self, separator: str) -> None:
        advice = "Save it with commas between cells, decimal points and no thousands separators."
        if len(self.examples) == 2:
            raise StandoffError(f"It has both {' and '.join(self.examples.values())}. {advice}")
        for mark, example in self.examples.items():
            # Semicolons come from the countries where a point groups thousands.
            if mark not in self.surely_decimal and (mark == "," or separator == ";"):
                raise StandoffError(f"The mark in {example} may be decimal or thousands. {advice}")


def _number(cells: list[str], position: int, line: int, layout: Layout) -> float:
    cell = cells[position].strip().lower()
    if cell in MISSING:
        return math.nan
    if not is_number(cell):
        raise StandoffError(
            f"{_place(line, position, layout)} holds {cells[position][:60]!r}, which is not a "
            "number. Mend the cell, or if that column holds the labels, name it with --label."
        )
    return TRUTH[cell] if cell in TRUTH else float(cell.replace(",", "."))


def _label(cells: list[str], position: int, line: int, layout: Layout) -> str:
    if not (label := cells[position].strip()):
        raise StandoffError(
            f"{_place(line, position, layout)} has no label. Fill it in, or remove the line."
        )
    return _WHOLE_WITH_COMMA.sub(r"\1", label)


def _place(line: int, position: int, layout: Layout) -> str:
    name = f" ({layout.names[position]!r})" if layout.names else ""
    return f"Line {line:,}, column {position + 1}{name}"


def _label_position(label: str, layout: Layout) -> int:
    if layout.names and (position := _named(label, layout.names)) is not None:
        return position
    if re.fullmatch(r"-?\d{1,9}", label) and 1 <= abs(int(label)) <= layout.width:
        return int(label) - 1 if int(label) > 0 else layout.width + int(label)
    advice = f"With no header, give its position: 1 to {layout.width}, or -1 for the last."
    raise StandoffError(
        f"It has no column {label!r}. {suggestion(label, layout.names) if layout.names else advice}"
    )


def _named(name: str, names: list[str]) -> int | None:
    """Find a column by its exact name, or else whatever its letter case and spacing."""
    if name in names:
        return names.index(name)
    near = [k for k, other in enumerate(names) if other.lower().split() == name.lower().split()]
    return near[0] if len(near) == 1 else None


def _feature_columns(
    layout: Layout, label_at: int | None, wanted: Sequence[str] | None
) -> tuple[list[int], list[str] | None]:
    """Return the positions of the columns to read, and their names."""
    header = layout.names
    # A column with no name is a margin, or the row numbers that pandas and R write.
    positions = [k for k in range(layout.width) if k != label_at and (not header or header[k])]
    if not positions:
        raise StandoffError("It has no column but the labels. Check the separator between cells.")
    if header is None:
        return positions, None
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise StandoffError(f"It has more than one column named {listing(repeated)}. Rename them.")
    if unnamed := [k + 1 for k, name in enumerate(header) if k and not name and k != label_at]:
        warnings.warn(f"Column {listing(unnamed)} has no name, so it is left out.", stacklevel=2)
    names = [header[k] for k in positions]
    if wanted is None:
        return positions, names
    found = [_named(name, names) for name in wanted]
    spare = [names[k] for k in sorted(set(range(len(names))).difference(found))]
    if absent := [name for name, k in zip(wanted, found, strict=True) if k is None]:
        others = f" Its other columns are {listing(spare)}." if spare else ""
        raise StandoffError(
            f"The model needs the column {listing(absent)}. Add or rename it, and do not give it "
            f"as the label.{others}"
        )
    if spare:
        advice = " If one holds the labels, name it with --label." if label_at is None else ""
        warnings.warn(f"The model does not use the column {listing(spare)}.{advice}", stacklevel=2)
    return [positions[k] for k in found if k is not None], list(wanted)
