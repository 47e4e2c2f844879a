"""Categories as a file spells them, and as a model's encoder does."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import listing
from standoff._domains.space import Categories
from standoff._io.cells import MISSING, is_number
from standoff._io.labels import look_alikes, meaning


def category_column(cells: list[str], model: Categories | None, column: str) -> pd.Series:
    """Return the cells as the model's own values, or as text if it has none. Gaps are NaN."""
    codes, spellings = pd.factorize(np.array(cells, object))
    values = _as_text(spellings, column) if model is None else _matched(spellings, model, column)
    return pd.Series(np.array(values, object)[codes], dtype=object)


def are_numbers(model: Categories) -> bool:
    return not any(isinstance(value, str) for value in model.known)


def _as_text(spellings: Iterable[str], column: str) -> list[Any]:
    if alike := look_alikes([cell for cell in spellings if cell.lower() not in MISSING]):
        message = f"In column {column}, {listing(alike)} look alike, but are separate categories."
        warnings.warn(message, stacklevel=2)
    return [math.nan if cell.lower() in MISSING else cell for cell in spellings]


def _matched(spellings: Iterable[str], model: Categories, column: str) -> list[Any]:
    """Match by spelling, so that a known "NA" is no gap, and failing that by meaning."""
    accepted = [*model.missing_marks, *model.known]
    present = list(dict.fromkeys(value for value in accepted if not pd.isna(value)))
    gap = next((value for value in accepted if pd.isna(value)), math.nan)
    by_spelling, by_meaning = _unique_by(str.strip, present), _unique_by(meaning, present)
    numeric = are_numbers(model)
    values, unknown = [], []
    for cell in spellings:
        sense = meaning(
            cell.replace(",", ".").replace("\u2212", "-") if numeric and is_number(cell) else cell
        )
        if cell in by_spelling:
            values.append(by_spelling[cell])
        elif cell.lower() in MISSING:
            values.append(gap)
        elif sense in by_meaning:
            values.append(by_meaning[sense])
        else:
            values.append(float(str(sense)) if numeric else cell)
            unknown.append(cell)
    if unknown:
        message = f"The model knows no category {listing(unknown)} in column {column}."
        warnings.warn(message, stacklevel=2)
    return values


def _unique_by(key: Callable[[str], Hashable], values: list[Any]) -> dict[Hashable, Any]:
    keys = [key(str(value)) for value in values]
    counts = Counter(keys)
    pairs = zip(keys, values, strict=True)
    # Of "a" and " a", the key "a" means the first.
    return {key: value for key, value in pairs if counts[key] == 1 or key == str(value)}
