"""Categories for a model that does not tell us its own: those that its rows show."""

import numpy as np

from standoff._domains.space import Categories, Space
from standoff._domains.table import Table

_MOST_CATEGORIES = 200  # a column with more holds names or free text, and is left as it is


def seen_categories(table: Table, space: Space | None = None) -> dict[int, Categories]:
    """Return the values in each column of text, and in each that `space` holds as categories."""
    listed = [] if space is None else [choice.position for choice in space.choices]
    text = np.setdiff1d(np.arange(len(table.all_columns)), table.numeric).tolist()
    table, found = Table(table.data, categorical=listed) if listed else table, {}
    for position in {*text, *listed}:
        column = table.column(position)
        try:
            values = np.array(column.dropna().unique(), object)
        except TypeError:  # cells such as lists
            continue
        if position in listed or (column.dtype.kind == "O" and len(values) <= _MOST_CATEGORIES):
            found[position] = Categories(values)
    return found
