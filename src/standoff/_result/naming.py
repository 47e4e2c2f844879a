"""What the rows are called, and which groups they belong to."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError, listing, plain, suggestion
from standoff._core.figures import counted
from standoff._domains.frames import as_pandas
from standoff._domains.table import from_tensor

MOST_GROUPS = 100_000


class Naming(NamedTuple):
    ids: pd.Index | None
    groups: dict[str, pd.Categorical]

    @classmethod
    def checked(cls, ids: Any, by: Any, X: Any, rows: int) -> "Naming":
        return cls(checked_ids(ids, X, rows), _checked_groups(by, X, rows))


def checked_ids(ids: Any, X: Any, rows: int) -> pd.Index | None:
    """Return one name for each row. They are given as a column of `X`, or as a sequence."""
    if ids is None:
        return None
    cells = _column(ids, X, rows, "ids")
    is_blank = cells.isna().to_numpy() | (cells == "").to_numpy(bool, na_value=True)
    if len(blank := np.flatnonzero(is_blank)):
        raise StandoffError(
            f"The ID is blank in {counted(len(blank), 'row')}, such as row {blank[0]} (counted "
            "from 0). Give each row an ID of its own."
        )
    index = pd.Index(cells.array, name=cells.name, copy=True)
    if index.has_duplicates:
        first = plain(index[index.duplicated().argmax()])
        raise StandoffError(
            f"The ID {first!r} names the rows {listing(np.flatnonzero(index == first), 4)} "
            "(counted from 0). Give each row an ID of its own."
        )
    return index


def _checked_groups(by: Any, X: Any, rows: int) -> dict[str, pd.Categorical]:
    """Return each way to split the rows, by its name.

    `by` is a column of `X` or a list of such, a value for each row, or a table of such values.
    """
    if by is None:
        return {}
    by, columns = as_pandas(by), getattr(as_pandas(X), "columns", ())
    if isinstance(by, Mapping | pd.DataFrame):
        given = dict(by.items())
    elif isinstance(by, list) and len(by) != rows and all(isinstance(n, str) for n in by):
        given = {name: name for name in by} if len(by) <= len(columns) else {"group": by}
    else:
        name = by if isinstance(by, str) else getattr(by, "name", None)
        given = {"group" if name is None else name: by}
    groups = {str(name): as_groups(_column(v, X, rows, "by")) for name, v in given.items()}
    for name, values in groups.items():
        if len(values.categories) > MOST_GROUPS:
            raise StandoffError(
                f"{name!r} has {len(values.categories):,} values, and at most {MOST_GROUPS:,} can "
                "be groups. Put its values into bands."
            )
    return groups


def as_groups(cells: Any) -> pd.Categorical:
    """Return the values as categories, in order. A blank has the code -1."""
    codes, found = pd.factorize(cells)
    values = list(found.tolist())
    order = sorted(range(len(values)), key=lambda k: label_order(values[k]))
    places = np.append(np.argsort(order), -1).astype(np.int32)
    ordered = np.fromiter((values[k] for k in order), object, len(order))
    return pd.Categorical.from_codes(places[codes], pd.Index(ordered, object, tupleize_cols=False))


def label_order(label: Any) -> tuple[bool, Any]:
    """Numbers come first, by size."""
    return (False, label) if isinstance(label, Real) else (True, str(label))


def row_names(ids: pd.Index | None, X: Any, rows: int) -> pd.Index:
    if ids is not None:
        return ids
    return X.index if isinstance(X, pd.DataFrame | pd.Series) else pd.RangeIndex(rows)


def is_named(index: pd.Index) -> bool:
    """Say whether an index is more than the rows' positions."""
    return index.name is not None or not index.equals(pd.RangeIndex(len(index)))


def _column(given: Any, X: Any, rows: int, option: str) -> pd.Series:
    X, given = as_pandas(X), from_tensor(as_pandas(given))
    if isinstance(given, str):
        if given not in (columns := getattr(X, "columns", ())):
            advice = suggestion(given, columns) + " Or pass" if len(columns) else "Pass"
            raise StandoffError(
                f"{option} names the column {given!r}, which X does not have. {advice} the values "
                "themselves, one for each row."
            )
        return X[given]
    are_indexed = isinstance(given, pd.Series) and isinstance(X, pd.DataFrame | pd.Series)
    if are_indexed and len(given) == rows and not given.index.equals(X.index):
        raise StandoffError(
            f"{option} has another index than X, so it may be in another order. Pass "
            f"{option}.loc[X.index], or {option}.to_numpy() if the order is right."
        )
    if not pd.api.types.is_list_like(given) or np.shape(given) != (rows,):
        raise StandoffError(
            f"{option} must be a column of X, or hold one value for each of its {rows:,} rows."
        )
    return given if isinstance(given, pd.Series) else pd.Series(given)
