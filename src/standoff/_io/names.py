"""The cells of a table's columns of IDs and of groups."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from standoff._io.cells import unescape_formula
from standoff._io.labels import meaning

# A leading zero is part of a name, and a spreadsheet keeps only 15 digits of a number.
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,14})(\.0)?")


def as_names(cells: list[str]) -> np.ndarray:
    """Return the cells as whole numbers if all are spelled just so, and else as text."""
    if all(map(_WHOLE.fullmatch, cells)):
        return np.fromiter(map(float, cells), float, len(cells)).astype(np.int64)
    return np.fromiter(map(unescape_formula, cells), object, len(cells))


def group_column(cells: list[str]) -> pd.Categorical:
    """Spellings of one value, such as `North` and `north`, are one group, named by the first.

    Only an empty cell is blank, since `NA` may be a place.
    """
    codes, spellings = pd.factorize(np.array(cells, object))
    first: dict[Hashable, str] = {}
    chosen = [first.setdefault(meaning(cell), cell) if cell else "" for cell in spellings]
    places: dict[Any, int] = {cell: k for k, cell in enumerate(first.values())} | {"": -1}
    names = as_names([*first.values()])
    return pd.Categorical.from_codes(np.array([*map(places.get, chosen)])[codes], names)
