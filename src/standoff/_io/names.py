"""The cells of a table's columns of IDs and of groups."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import listing
from standoff._io.cells import unescape_formula
from standoff._io.labels import meaning

# A leading zero is part of a name, and a spreadsheet keeps only 15 digits of a number.
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,14})(\.0)?")


def as_names(cells: list[str]) -> np.ndarray:
    """Return the cells as whole numbers if all are spelled just so, and else as text."""
    if all(map(_WHOLE.fullmatch, cells)):
        return np.fromiter(map(float, cells), float, len(cells)).astype(np.int64)
    return np.fromiter(map(unescape_formula, cells), object, len(cells))


def group_column(heading: str, cells: list[str], is_text: bool) -> pd.Categorical:
    """`North` and `north` are one group, named by the first, unless the column `is_text`.

    So are `1` and `1.0`. Other spellings of a number may be codes, as `1.1` and `1.10` are, and a
    large group would hide a weak one. Only an empty cell is blank, since `NA` may be a place.
    """

    def key(cell: str) -> str:
        if is_text:
            return cell
        if whole := _WHOLE.fullmatch(cell):
            return whole[1]
        return word if isinstance(word := meaning(cell), str) else cell.casefold()

    codes, spellings = pd.factorize(np.array(cells, object))
    first: dict[str, str] = {}
    chosen = [first.setdefault(key(cell), cell) if cell else "" for cell in spellings]
    if joined := [pair for pair in zip(chosen, spellings, strict=True) if pair[0] != pair[1]]:
        warnings.warn(
            f"In the column {heading!r}, spellings such as {listing(joined[0])} are taken for one "
            "group. To keep them apart, name the column with --text.",
            stacklevel=2,
        )
    places: dict[Any, int] = {cell: k for k, cell in enumerate(first.values())} | {"": -1}
    names = as_names([*first.values()])
    names = names if len(set(names)) == len(names) else np.array([*first.values()], object)
    return pd.Categorical.from_codes(np.array([*map(places.get, chosen)])[codes], names)
