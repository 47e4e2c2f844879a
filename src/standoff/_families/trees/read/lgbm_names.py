"""Which columns LightGBM's lists of category names are for, where no DataFrame says so.

The library keeps one list for each column of dtype `category`, in order, whether or not it splits
on that column as a category. It does not keep the columns. But a list's column held only its
codes in training, and holds its names in a data file.
"""

from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import Unsupported, listing
from standoff._families.trees.read import lgbm

_TEXT = 1e6  # the cost of text in a column with no list, which the library cannot read at all


def likely_lists(booster: Any) -> dict[int, list[Any]]:
    """Return the lists by column, as far as the model alone suggests one."""
    lists, codes = booster.pandas_categorical or [], _training_codes(booster)
    split = np.isin(range(len(codes)), lgbm.categorical_columns(booster))
    filled = np.array([[own == range(len(names)) for own in codes] for names in lists])
    costs = _misfits(lists, codes) - 2 * split - filled.reshape(-1, len(codes))
    options = _best_columns(costs)
    return {own[0]: names for own, names in zip(options, lists, strict=True) if len(own) == 1}


def named_columns(booster: Any, rows: pd.DataFrame) -> list[int]:
    """Return the columns under which the fewest of a file's values are new to the model."""
    lists, codes = booster.pandas_categorical or [], _training_codes(booster)
    costs, likely = _misfits(lists, codes), likely_lists(booster)
    strangers = np.zeros(costs.shape, bool)
    for k in np.flatnonzero(np.isfinite(costs).any(axis=0)).tolist():
        values = pd.Series(rows.iloc[:, k].dropna().unique(), dtype=object)
        numbers = pd.to_numeric(values, errors="coerce")
        unseen = ~numbers.between(codes[k].start, codes[k].stop - 1)
        for place, names in enumerate(lists):
            unknown = ~values.isin(names)
            strangers[place, k] = len(values) and unknown.all()
            costs[place, k] += unknown.sum() - unseen.sum() - _TEXT * numbers.isna().any()
            # Where each name is its own code, any column gives the same predictions.
            costs[place, k] -= (likely.get(k) == names == list(range(len(names)))) / 2**20
    options = _best_columns(costs)
    for place, own in enumerate(options):
        if len(own) != 1 or (own[0] not in likely and strangers[place, own[0]]):
            raise _ambiguous(lists[place])
    chosen = {own[0]: names for own, names in zip(options, lists, strict=True)}
    for column, names in likely.items():  # the file's cells have been read by these
        if chosen.get(column) != names:
            raise _ambiguous(names)
    return list(chosen)


def _ambiguous(names: list[Any]) -> Unsupported:
    return Unsupported(
        f"the categories {listing(names)}, but LightGBM does not record their column, and these "
        "rows do not settle it (give more rows, or measure a DataFrame in Python)"
    )


def _training_codes(booster: Any) -> list[Any]:
    """Return the range of each column's training values, or None if they cannot be codes."""
    codes: list[range | None] = []
    for info in lgbm.sections(booster.model_to_string(1))[0]["feature_infos"].split():
        values = np.array([] if info == "none" else info.strip("[]").split(":"), float)
        values = values if info.startswith("[") else values[values >= 0]  # -1 is for the rest
        if not len(values):
            codes.append(range(0))
        elif ((values >= 0) & (values < 2**31) & (values == np.floor(values))).all():
            codes.append(range(int(values.min()), int(values.max()) + 1))
        else:
            codes.append(None)
    return codes


def _misfits(lists: list[list[Any]], codes: list[Any]) -> np.ndarray:
    """Return, by list and column, infinity where the column's values are not the list's codes."""
    needed = [np.inf if own is None else own.stop for own in codes]
    return np.where(np.less.outer(list(map(len, lists)), needed), np.inf, 0.0)


def _best_columns(costs: np.ndarray) -> list[list[int]]:
    """Return each list's columns, over the assignments of least cost that keep the lists' order."""

    def before(costs: np.ndarray) -> np.ndarray:
        totals = np.zeros(costs.shape)
        for place in range(1, len(costs)):
            least = np.minimum.accumulate(totals[place - 1] + costs[place - 1])
            totals[place] = np.append(np.inf, least[:-1])
        return totals

    totals = before(costs) + costs + before(costs[::-1, ::-1])[::-1, ::-1]
    return [np.flatnonzero((line == line.min()) & (line < np.inf)).tolist() for line in totals]
