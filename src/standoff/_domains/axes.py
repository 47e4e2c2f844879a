"""What a threat says of a column that takes its values from a list: categories, or some numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, listing, suggestion
from standoff._core.threat import Threat
from standoff._domains.columns import ColumnRules
from standoff._domains.groups import Axis
from standoff._domains.space import Categories, Choice, category_key
from standoff._domains.table import Table


def with_listed_categories(
    known: Mapping[int, Categories], threat: Threat, table: Table, is_closed: bool
) -> dict[int, Categories]:
    """Add the text columns whose values the threat lists or links, where the model names none.

    Unless the `known` categories are all that the model takes, add the listed values too.
    """
    found = dict(known)
    if not (threat.allowed or threat.ordered or threat.linked):
        return found
    columns = ColumnRules(threat, table.all_columns)
    lists = [*columns.allowed.items(), *columns.ordered.items()]
    for positions, link in zip(columns.links, threat.linked, strict=True):
        lists += [
            (k, link[name] if isinstance(link, dict) else ())
            for k, name in zip(positions, link, strict=True)
        ]
    for k, values in lists:
        if k not in table.numeric and not (is_closed and k in known):
            seen = found[k].known if k in found else table.column(k).dropna().unique()
            found[k] = Categories(
                np.fromiter([*seen, *(v for v in values if v is not None)], object)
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
