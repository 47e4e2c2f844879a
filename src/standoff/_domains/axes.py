"""What a threat says of a column that takes its values from a list: categories, or some numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError, listing, suggestion
from standoff._core.threat import Threat
from standoff._domains.columns import ColumnRules
from standoff._domains.groups import Axis
from standoff._domains.space import Categories, Choice, category_key
from standoff._domains.table import Table


def with_listed_categories(
    known: Mapping[int, Categories], threat: Threat, table: Table
) -> dict[int, Categories]:
    """Add the values that a threat orders or links to those that the model is known to take.

    Those that it allows are added too, unless the model has a full list, which shows a misspelling.
    """
    found = dict(known)
    if not (threat.allowed or threat.ordered or threat.linked or threat.rules):
        return found
    columns, cells = ColumnRules(threat, table.all_columns), table.with_categories(known.keys())
    lists = {k: [*values] for k, values in columns.ordered.items()}
    for positions, link in zip(columns.links, threat.linked, strict=True):
        for k, name in zip(positions, link, strict=True):
            given = (
                link[name]
                if isinstance(link, dict)
                else ()
                if k in cells.numeric
                else cells.column(k).unique()
            )
            lists.setdefault(k, []).extend(given)
    for k in {*lists, *columns.allowed} - {*cells.numeric.tolist()}:
        own = found.get(k) or Categories(
            np.array(cells.column(k).dropna().unique(), object), is_partial=True
        )
        takes_more = own.is_partial or (own.is_open and k not in table.numeric)
        values = [*lists.get(k, ()), *columns.allowed.get(k, ()) * takes_more]
        # An order is a full list, so no stand-in is needed beside it.
        kept = [
            v
            for v in own.known
            if pd.isna(v) is True or not (own.is_partial and k in columns.ordered)
        ]
        found[k] = own._replace(
            known=np.fromiter([*kept, *(v for v in values if pd.isna(v) is not True)], object)
        )
    is_partial = np.isin(
        range(len(columns.names)), [k for k in known if known[k].is_partial and k not in lists]
    )
    is_partial[list(columns.allowed)] = False
    is_number = np.isin(range(len(columns.names)), table.numeric)
    columns.refuse(
        is_partial & is_number & columns.in_rules & ~columns.listed["frozen"],
        "is in a rule, but the model keeps no list of its categories. List them in allowed.",
    )
    return found


def category_numbers(choice: Choice) -> np.ndarray | None:
    """Return the categories as numbers, with NaN for a blank; or None if any is text."""
    values = np.where(choice.missing, np.nan, choice.values)
    return values.astype(float) if all(isinstance(v, int | float) for v in values) else None


def choice_axis(choice: Choice, columns: ColumnRules, norm: str) -> Axis:
    """Only the categories that the model knows are open. Numbers among them obey bounds too."""
    k, known = choice.position, choice.values[: choice.known].tolist()
    keys = set(map(category_key, known))
    for value in columns.allowed.get(k, ()):
        if value not in keys:
            raise StandoffError(
                f"allowed gives the column {columns.names[k]!r} the value {value!r}, which the "
                f"model does not know. {suggestion(value, known)}"
            )
    is_known = np.arange(len(choice.values)) < choice.known
    return axis_of(
        k, choice.values.tolist(), choice.missing, is_known, category_numbers(choice), columns, norm
    )


def axis_of(
    k: int,
    cells: list[Any],
    is_blank: np.ndarray,
    is_known: np.ndarray,
    numbers: np.ndarray | None,
    columns: ColumnRules,
    norm: str,
) -> Axis:
    """Return the axis of the column at position `k`, over these cells."""
    is_open, values = is_known.copy(), np.arange(len(cells), dtype=float)
    if numbers is not None:
        is_open &= (numbers >= columns.low[k]) & (numbers <= columns.high[k])
        is_open &= (numbers == np.rint(numbers)) | ~columns.listed["integer"][k]
        values = numbers
    if k in columns.allowed:
        allowed = set(columns.allowed[k])
        is_open &= [category_key(cell) in allowed for cell in cells]
    if k in columns.ordered:
        places = {value: place for place, value in enumerate(columns.ordered[k])}
        values = np.array([places.get(category_key(cell), np.nan) for cell in cells], float)
        if len(left_out := np.flatnonzero(np.isnan(values) & ~is_blank)):
            raise StandoffError(
                f"The order of the column {columns.names[k]!r} leaves out "
                f"{listing(dict.fromkeys(cells[j] for j in left_out))}. List every value that X "
                "holds or the model knows. To keep a value from being taken, use allowed."
            )
    return Axis(
        values=np.where(is_blank, np.nan, values),
        is_open=np.where(is_blank, columns.missing[k] < np.inf, is_open)
        & ~columns.listed["frozen"][k],
        way=int(columns.listed["increase_only"][k]) - int(columns.listed["decrease_only"][k]),
        cost=float(columns.cost[k]),
        blank_cost=np.inf if columns.listed["frozen"][k] else float(columns.missing[k]),
        by_distance=k in columns.ordered and norm != "l0",
        weighs=bool(k in columns.ordered or columns.has_cost[k]),
    )
