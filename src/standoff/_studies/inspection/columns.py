"""What each column of a table holds, found in one pass over it."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import plain
from standoff._core.roundoff import LARGEST
from standoff._domains.space import Choice, Space
from standoff._domains.table import Table

FEW_VALUES = 200
_FIRST_ROWS = 1000  # most columns show in these that they have more values than a few


@dataclass(frozen=True, eq=False)
class Number:
    """A column that moves as a number. Blanks, and values too large to measure, are left out."""

    position: int
    name: Hashable
    kind: str  # of its dtype
    low: float
    high: float
    spread: float  # the standard deviation
    is_whole: bool
    has_blanks: bool
    values: list[float] | None  # in order, if there are few

    @classmethod
    def of(cls, table: Table, position: int) -> "Number":
        dtype = table.data.dtype if table.frame is None else table.column(position).dtype
        cells = table.numbers(position)
        own = cells[abs(cells) < LARGEST]
        has_few = len(pd.unique(own[:_FIRST_ROWS])) <= FEW_VALUES
        has_few = has_few and len(distinct := pd.unique(own)) <= FEW_VALUES
        low, high = (float(own.min()), float(own.max())) if len(own) else (0.0, 0.0)
        return cls(
            position=position,
            name=table.all_columns[position],
            kind=dtype.kind,
            low=low,
            high=high,
            spread=float(own.std()) if low < high else 0.0,
            is_whole=bool(len(own) and (own == np.rint(own)).all()),
            has_blanks=bool(np.isnan(cells).any()),
            values=sorted(distinct.tolist()) if has_few else None,
        )

    @property
    def is_yes_or_no(self) -> bool:
        return self.kind == "b" or self.values in ([0], [1], [0, 1])

    @property
    def scale(self) -> float:
        """The standard deviation, rounded up, since a larger scale is a wider threat.

        It is never less than the gap between two neighbouring values. Otherwise a switch that is
        seldom on, with a deviation of 0.05, would cost 20 to flip.
        """
        if self.low == self.high:
            return outward(min(max(abs(self.low), 1.0), 1e99), 2, up=True)
        gap = float(np.diff(self.values).min()) if self.values else float(self.is_whole)
        return outward(min(max(self.spread, gap * (1 - 1e-9), 1e-99), 1e99), 2, up=True)

    @property
    def bounds(self) -> tuple[float, float]:
        if self.is_whole:
            return self.low, self.high
        # Enough digits to give the ends to a hundredth of the range.
        size, span = max(abs(self.low), abs(self.high)), self.high - self.low
        digits = 3 + max(0, int(math.log10(size / span)))
        return outward(self.low, digits, up=False), outward(self.high, digits, up=True)


@dataclass(frozen=True, eq=False)
class Category:
    """A column that moves among a list of values. No list holds a blank."""

    position: int
    name: Hashable
    values: list[Any]  # those that the model knows, then any others in the rows
    known: int
    codes: np.ndarray  # each row's place in `values`, or -1 for a blank
    dtype_order: list[Any] | None  # of an ordered `category` dtype

    @classmethod
    def of(cls, table: Table, choice: Choice) -> "Category":
        cells = table.column(choice.position)
        places = np.where(choice.missing, -1, np.cumsum(~choice.missing) - 1).astype(np.int32)
        is_ordered = getattr(cells.dtype, "ordered", False)
        return cls(
            position=choice.position,
            name=table.all_columns[choice.position],
            values=[plain(value) for value in choice.values[~choice.missing]],
            known=choice.known,
            codes=places[choice.codes(cells)],
            dtype_order=cells.cat.categories.tolist() if is_ordered else None,
        )

    @property
    def has_blanks(self) -> bool:
        return bool((self.codes < 0).any())


def columns_of(space: Space) -> tuple[list[Number], list[Category]]:
    table = space.table
    numbers = [Number.of(table, position) for position in table.numeric.tolist()]
    return numbers, [Category.of(table, choice) for choice in space.choices]


def outward(value: float, digits: int, up: bool) -> float:
    """Round to so many significant digits, in one direction."""
    context = Context(digits, ROUND_CEILING if up else ROUND_FLOOR)
    return float(Decimal(repr(value)).normalize(context))
