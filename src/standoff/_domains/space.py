"""The coordinates in which rows are measured.

First come the table's numbers. Then, for each of those columns that can have a missing value, a
flag: it is 1 where the value is missing, and the number is then 0. Last, for each categorical
column, one coordinate per category, of which exactly one is 1. Scalers, imputers and encoders are
all affine in these coordinates. A number on a `Grid` is held as its level.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from standoff._domains.grid import Grid
from standoff._domains.table import Table

_AS_IT_IS = object()

# Given some ways to spell each of a file's cells, it returns the one whose hash the model holds, if
# any, and whether the cell may be a category of the training rows.
Speller = Callable[[list[list[str]]], list[tuple[str | None, bool]]]


class Categories(NamedTuple):
    """What a model knows of one categorical column."""

    known: np.ndarray
    missing_marks: tuple[Any, ...] = ()  # values that stand for a missing one, as NaN does
    speller: Speller | None = None  # in place of `known`, if the model keeps only hashes
    is_partial: bool = False  # the model keeps no list of them, so some stand for others
    is_open: bool = False  # a value that is not known may act like none of those that are


def category_key(value: Any) -> Hashable:
    """Return a key that is equal for equal categories. Encoders tell None from NaN."""
    if pd.isna(value) is not True:
        return value
    return ("missing", "nan" if isinstance(value, float | np.floating) else repr(value))


class Choice:
    """A categorical column. Its values are those that the model knows, then any others in `X`."""

    def __init__(
        self,
        position: int,
        start: int,
        column: pd.Series,
        model: Categories,
        blankable: bool,
        is_foreign: bool,
    ) -> None:
        """A `blankable` column gets each blank that the model knows, whether or not `X` has it."""
        marks = set(map(category_key, model.missing_marks))

        def is_missing(value: Any) -> bool:
            return pd.isna(value) is True or category_key(value) in marks

        known = model.known.tolist()
        blanks = [*filter(is_missing, known)] or [*model.missing_marks, np.nan][:1]
        # polars and Arrow have one null, which pandas spells as NaN but an encoder sees as None.
        self._null = blanks[0] if is_foreign and column.dtype == "category" else _AS_IT_IS
        values = {category_key(v): v for v in known if not is_missing(v)}
        self.position, self.known, self.is_open = position, len(values), model.is_open
        for value in self._distinct(column)[1]:
            values.setdefault(category_key(value), value)
        has_one = any(map(is_missing, values.values()))
        holds_any = column.dtype == object and not is_foreign
        if blankable and (not has_one or (holds_any and any(map(is_missing, known)))):
            values |= {category_key(blank): blank for blank in blanks[: None if holds_any else 1]}
        self.values = np.fromiter(values.values(), object, len(values))
        self.missing = np.array([is_missing(value) for value in self.values], bool)
        self.coordinates = start + np.arange(len(values))
        self._codes = {key: code for code, key in enumerate(values)}
        self._cells = _like(self.values, column.dtype)

    def _distinct(self, column: pd.Series) -> tuple[np.ndarray, list[Any]]:
        places, values = _distinct(column)
        if self._null is not _AS_IT_IS:
            values = [self._null if pd.isna(value) is True else value for value in values]
        return places, values

    def codes(self, column: pd.Series) -> np.ndarray:
        """Return each cell's place among the values, or -1."""
        places, values = self._distinct(column)
        return np.array([self._codes.get(category_key(v), -1) for v in values], int)[places]

    def cells(self, points: np.ndarray) -> pd.Series:
        return self._cells.iloc[points[:, self.coordinates].argmax(axis=1)]


class Space:
    """Turns the rows of `table` into coordinates, and back."""

    def __init__(
        self, table: Table, categories: Mapping[int, Categories], blankable: Sequence[int] = ()
    ) -> None:
        """`blankable` lists columns that can be blank, besides those that are so in some row."""
        self.table = table.with_categories(categories.keys())
        listed = np.flatnonzero(np.isin(self.table.numeric, blankable))
        self.nullable = np.union1d(self.table.nullable(), listed)
        self.flags = self.table.width + np.arange(len(self.nullable))
        self.width = self.table.width + len(self.nullable)
        self.choices: list[Choice] = []
        for position in sorted(categories):
            column, known = self.table.column(position), categories[position]
            settings = position in blankable, table.given is not table.data
            self.choices.append(Choice(position, self.width, column, known, *settings))
            self.width += len(self.choices[-1].values)
        self.kept = np.zeros(self.table.width, bool)  # numbers whose witnesses keep their dtype
        self.grid: Grid | None = None

    def __len__(self) -> int:
        return len(self.table)

    @property
    def given(self) -> Any:
        return self.table.given

    @property
    def dtype(self) -> np.dtype:
        return self.table.dtype

    def without_grid(self) -> "Space":
        """Return the space in which every number is held as its value."""
        space = copy(self)
        space.grid = None
        return space

    def numbers(self, place: int) -> np.ndarray:
        """Return one of the first coordinates for every row, with NaN for a blank."""
        values = self.table.numbers(int(self.table.numeric[place]))
        return values if self.grid is None else self.grid.levels(values, place)

    def alike(self, table: Table) -> Table:
        """Return other rows with these columns, in the view that `values` needs."""
        return table.with_categories([choice.position for choice in self.choices])

    @cached_property
    def positions(self) -> np.ndarray:
        """For each coordinate, the position of the table's column that it belongs to."""
        positions = [self.table.numeric, self.table.numeric[self.nullable]]
        positions += [np.full(len(choice.values), choice.position) for choice in self.choices]
        return np.concatenate(positions)

    def values(self, index: np.ndarray, table: Table | None = None) -> np.ndarray:
        """Return the coordinates of these rows. Do not write to them."""
        table = self.table if table is None else table
        numbers = table.values(index)
        numbers = numbers if self.grid is None else self.grid.levels(numbers)
        if self.width == table.width:
            return numbers
        points = np.zeros((len(index), self.width))
        points[:, : table.width] = numbers
        points[:, self.flags] = missing = np.isnan(numbers[:, self.nullable])
        points[:, self.nullable] = np.where(missing, 0.0, numbers[:, self.nullable])
        for choice in self.choices:
            codes = choice.codes(table.column(choice.position).iloc[index])
            points[np.arange(len(index)), choice.coordinates[codes]] = np.where(
                codes < 0, np.nan, 1
            )
        return points

    def rebuild(self, points: np.ndarray, index: np.ndarray) -> Any:
        """Return versions of the rows `index` in the table's container. It may share `points`."""
        numbers = points[:, : self.table.width]
        if self.grid is not None:
            # A number that has not moved keeps its own float, be it on the grid or not.
            rows, places = np.unique(index, return_inverse=True)
            own, dtype = self.table.values(rows), self.dtype
            with np.errstate(over="ignore"):
                same = numbers.astype(dtype) == self.grid.levels(own).astype(dtype)[places]
            numbers = np.where(same, own[places], self.grid.values(numbers))
        if len(self.nullable):
            numbers = numbers.copy()
            numbers[:, self.nullable] = np.where(
                points[:, self.flags], np.nan, numbers[:, self.nullable]
            )
        others = {choice.position: choice.cells(points) for choice in self.choices}
        return self.table.rebuild(numbers, index, self.kept, others)

    @property
    def widens(self) -> bool:
        """Say whether changed rows have a wider dtype, in which a model may round another way."""
        return (self.table.has_narrow or self.table.outgrows_single) and self.table.dtype == float

    @property
    def is_plain(self) -> bool:
        """Say whether `rebuild` gives back an unchanged row just as the caller gave it."""
        table = self.table
        if table.frame is None:
            return not table.is_sparse and table.data.dtype == table.dtype
        return (
            table.given is table.data and table.is_frame and {*table.data.dtypes} == {table.dtype}
        )

    def needs_own_dtypes(self, points: np.ndarray, index: np.ndarray) -> bool:
        """Say whether these are the table's rows unchanged, and `rebuild` would widen them."""
        if not self.widens or not np.array_equal(points[:1], self.values(index[:1])):
            return False
        rows, places = np.unique(index, return_inverse=True)
        return np.array_equal(points, self.values(rows)[places])


def _distinct(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Return each cell's place in a short list of values, with each kind of missing one apart."""
    places, present = pd.factorize(column)
    values, absent = list(present.astype(object)), places < 0
    if absent.any():
        cells = column[absent].to_numpy(object)
        kinds, _ = pd.factorize(np.array([type(cell).__name__ for cell in cells]))
        places[absent] = len(values) + kinds
        values += list(cells[np.unique(kinds, return_index=True)[1]])
    return places, values


def _like(values: np.ndarray, dtype: Any) -> pd.Series:
    """Put the values in a column's own dtype, if that changes none of them."""
    cells = pd.Series(values, dtype=object)
    if isinstance(dtype, pd.CategoricalDtype):
        new = [value for value in cells.dropna() if value not in dtype.categories]
        dtype = pd.CategoricalDtype([*dtype.categories, *new], dtype.ordered) if new else dtype
    try:
        cast = cells.astype(dtype)
    except (TypeError, ValueError, OverflowError):
        return cells.infer_objects()
    same = list(map(category_key, cast.to_numpy(object))) == list(map(category_key, values))
    return cast if same else cells.infer_objects()
