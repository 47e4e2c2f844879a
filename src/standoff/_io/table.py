"""Parsing a `Grid` into columns of numbers and of categories, as the model expects them."""

import math
import sys
import warnings
from array import array
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError
from standoff._io.cells import (
    MISSING,
    TRUTH,
    DecimalMarks,
    Grid,
    Row,
    as_number,
    is_number,
    looks_numeric,
)
from standoff._io.introspection import Expected
from standoff._io.labels import are_numbers, category_column, meaning
from standoff._io.layout import Layout, feature_columns, find_layout, fits, guessed_header
from standoff._io.reading import ReadOptions, check_cells


def parse_table(
    grid: Grid, options: ReadOptions, expected: Expected
) -> tuple[Any, np.ndarray | None, list[tuple[str, list[str]]]]:
    """Return the rows, the labels as text, and the heading and cells of each naming column.

    The rows are a DataFrame if they have names or categories. Columns that the model names come
    back in its order and spelling.
    """
    label, account = options.label, options.account
    named = options.columns + (expected.names or [])
    values = {str(value).strip() for held in expected.categories.values() for value in held.known}
    classes = set(map(meaning, options.classes))
    layout = find_layout(grid, named, values.__contains__, lambda cell: meaning(cell) in classes)
    account.skip(layout.titles, "line", " above the table")
    label_at = None if label is None else layout.position(label)
    naming_at = [*map(layout.position, options.naming)]
    aside = naming_at[0] if options.id else None, naming_at[bool(options.id) :]
    positions, names = feature_columns(layout, label_at, *aside, expected.names, expected.width)
    check_cells((grid.height - layout.first_line + 1) * len(positions))
    if expected.categories:
        expected.check_width(len(positions))
    known = {positions[k]: categories for k, categories in expected.categories.items()}
    textual = {*known, *map(layout.position, options.text)}
    if expected.width is None:  # A model says for itself which columns hold categories.
        textual.update(grid.categorical)
    try:
        numbers, words, lines, y = _read(grid, layout, positions, textual, label_at, naming_at)
    except StandoffError:
        # Tables of numbers, which are the large ones, are spared this pass.
        if not expected.takes_text:
            raise
        textual |= _mostly_text(grid, layout, positions)
        numbers, words, lines, y = _read(grid, layout, positions, textual, label_at, naming_at)
    naming = [(layout.heading(k), words[k]) for k in naming_at]
    words = {k: cells for k, cells in words.items() if k in textual and k in positions}
    if layout.width == 1 and lines:
        account.unread += lines[-1] - layout.first_line + 1 - len(lines)  # may be blank cells
    numeric = [k for k in positions if k not in words]
    # A model may compute a float32 column in float32, even beside wider ones.
    stored = {k: grid.numbers[k] for k in numeric if k in grid.numbers}
    is_widened = any(column.dtype != numbers.dtype for column in stored.values())
    if options.model is not None:  # `fit` takes them as numbers
        stored |= _bools(grid, layout, dict(zip(numeric, numbers.T, strict=True)))
    has_bools = any(column.dtype.kind == "b" for column in stored.values())
    if not (words or has_bools or (names and is_widened)):
        return numbers if names is None else pd.DataFrame(numbers, grid.index, names), y, naming
    columns: dict[int, Any] = dict(zip(numeric, numbers.T, strict=True)) | stored
    for k, cells in words.items():
        if k in known and are_numbers(known[k]):
            _check_numbers(cells, k, lines, layout)
        columns[k] = category_column(cells, known.get(k), layout.column(k))
    header = {name.casefold() for name in layout.names or ()}
    is_guessed = header and not grid.names and header.isdisjoint(map(str.casefold, named))
    if is_guessed and len(words) == len(positions):
        warnings.warn(guessed_header(layout.line(layout.first_line - 1)), stacklevel=2)
        account.unread += 1
    labels = names or range(len(positions))
    X = pd.DataFrame({name: columns[k] for name, k in zip(labels, positions, strict=True)})
    return X if grid.index is None else X.set_axis(grid.index), y, naming


def _read(
    grid: Grid,
    layout: Layout,
    positions: list[int],
    textual: set[int],
    label_at: int | None,
    naming_at: list[int],
    marks: DecimalMarks | None = None,
) -> tuple[np.ndarray, dict[int, list[str]], Sequence[int], np.ndarray | None]:
    """Return the numbers, the cells of each text or naming column, the lines, and the labels."""
    numeric = [k for k in positions if k not in textual]
    parsed = [k for k in numeric if k not in grid.numbers]
    unused = set(range(layout.width)).difference(parsed, textual, [label_at], naming_at)
    words: dict[int, list[str]] = {k: [] for k in positions if k in textual}
    words |= {k: [] for k in naming_at}
    numbers, lines, labels = array("d"), array("q"), []
    marks = marks or DecimalMarks(layout.separator)
    for line, cells in _body(grid, layout, unused):
        features = [cells[k] for k in parsed]
        if marks.grouping:
            features = list(map(marks.grouping.removed, features))
        joined = "".join(features)
        marks.note(features, joined, line)
        try:
            if "_" in joined:  # Python would read 1_0 as ten.
                raise ValueError
            numbers.fromlist(list(map(float, features)))
        except ValueError:
            # This settles what 1,234 meant on the lines above, so those are read again.
            if marks.settled_by(features, line):
                return _read(grid, layout, positions, textual, label_at, naming_at, marks)
            placed = zip(features, parsed, strict=True)
            numbers.fromlist([_number(cell, k, line, layout) for cell, k in placed])
        for k, column in words.items():
            column.append(sys.intern(cells[k].strip()))
        lines.append(line)
        if label_at is not None:
            labels.append(layout.label_in((line, cells), label_at))
    marks.check()
    y = None if label_at is None else np.array(labels, object)
    table = np.frombuffer(numbers).reshape(len(lines), len(parsed))
    if parsed != numeric:
        columns = grid.numbers | dict(zip(parsed, table.T, strict=True))
        table = np.column_stack([columns[k] for k in numeric])
    return table, words, lines, y


def _body(grid: Grid, layout: Layout, unused: Collection[int]) -> Iterator[Row]:
    for line, cells in grid.rows(unused):
        if line >= layout.first_line:
            if not fits(cells, layout.width):
                raise layout.length_error(line, cells)
            yield line, cells


def _bools(grid: Grid, layout: Layout, numbers: dict[int, np.ndarray]) -> dict[int, Any]:
    """Return the columns of true and false, which stay yes or no. Their first cells tell."""
    found = [k for k in numbers if k in grid.booleans]
    undecided = {k for k in numbers if k not in grid.numbers}
    for _, cells in _body(grid, layout, ()) if undecided else ():
        spelled = {k: cells[k].strip().lower() for k in undecided}
        found += [k for k, cell in spelled.items() if cell in TRUTH]
        if not (undecided := {k for k, cell in spelled.items() if cell in MISSING}):
            break
    is_binary = {k: np.isin(np.nan_to_num(numbers[k]), (0, 1)).all() for k in found}
    return {k: pd.array(numbers[k], "boolean") for k in found if is_binary[k]}


def _mostly_text(grid: Grid, layout: Layout, positions: list[int]) -> set[int]:
    """Return the columns with more words than numbers. In any other, a word is a typo."""
    votes: Counter[int] = Counter()
    vote = lru_cache(1 << 16)(_vote)
    positions = [k for k in positions if k not in grid.numbers]
    for _, cells in _body(grid, layout, set(range(layout.width)).difference(positions)):
        for k in positions:
            votes[k] += vote(cells[k])
    return {k for k in positions if votes[k] > 0}


def _vote(cell: str) -> int:
    if cell.strip().lower() in MISSING:
        return 0
    return -1 if looks_numeric(cell) else 1


def _number(spelled: str, position: int, line: int, layout: Layout) -> float:
    cell = spelled.strip().lower()
    if cell in MISSING:
        return math.nan
    if not is_number(cell):
        raise StandoffError(
            f"{layout.place(line, position)} holds {spelled[:60]!r}, which is not a "
            "number. Mend the cell. If that column holds the labels, name it with --label; if "
            "categories, with --text."
        )
    return as_number(cell)


def _check_numbers(cells: list[str], position: int, lines: Sequence[int], layout: Layout) -> None:
    for cell in dict.fromkeys(cells):
        if not (is_number(cell) or cell.lower() in MISSING):
            raise StandoffError(
                f"{layout.place(lines[cells.index(cell)], position)} holds {cell[:60]!r}, but "
                "the model's categories there are numbers. Mend the cell."
            )
