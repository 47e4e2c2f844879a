"""The rows and witnesses of a result, or added training rows, as one table."""

from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from standoff._core.errors import StandoffError
from standoff._core.labels import as_words
from standoff._domains.frames import as_pandas
from standoff._domains.table import from_tensor
from standoff._io.reading import MOST_CELLS, FilePath
from standoff._io.table_writers import SUFFIXES, check_fits_excel, suffix_of, write_table
from standoff._io.writing import check_output
from standoff._result.alternatives import Alternatives
from standoff._result.poisoning import Poisoning
from standoff._result.result import Result

_MOST_SPARSE_COLUMNS = 10_000
_RESULT_COLUMNS = 12  # `row`, and those of `to_frame()`
_PLAN_COLUMNS = 4
_READ_ONLY = (".xls", ".ods")


def is_export(path: FilePath) -> bool:
    """Say whether a path is named as a table, and so not as a result file."""
    return suffix_of(path) in (*SUFFIXES, *_READ_ONLY)


def check_export(path: FilePath | None, *inputs: FilePath | None) -> None:
    """Refuse, before any work, an export that cannot be written."""
    if path is not None and suffix_of(path) not in SUFFIXES:
        raise StandoffError(
            f"Cannot export to {path}. End its name with one of {', '.join(SUFFIXES)}."
        )
    check_output(path, *inputs)


def check_room(path: FilePath | None, X: Any, extra: int, plans: int | None = None) -> None:
    """Refuse, before any work, an export of these rows or texts that its format cannot hold.

    `extra` counts the columns of true labels and of groups.
    """
    if path is None or suffix_of(path) != ".xlsx":
        return
    others = _RESULT_COLUMNS + extra + _PLAN_COLUMNS * bool(plans)
    if isinstance(X, list):
        check_fits_excel(len(X), others + 1, max(map(len, X)))
    else:
        width = 1 if sparse.issparse(X) and X.shape[1] > _MOST_SPARSE_COLUMNS else prod(X.shape[1:])
        check_fits_excel(X.shape[0] * (plans or 1), others + width)


def export(result: Result, path: FilePath) -> None:
    """Write a line per row: its name and groups, its line of `to_frame()`, and its witness.

    A result of `poison` gets a line per added row, and one with alternatives a line per plan. If
    writing fails, `path` is untouched.
    """
    check_export(path)
    lines, found = result.to_frame(), np.isfinite(result.upper)
    names = lines.index.to_flat_index()
    lines = lines.reset_index(drop=True)
    lines["witness_label"] = _scattered(lines[["witness_label"]][found], found)["witness_label"]
    if result.y is not None:
        lines.insert(0, "true_value" if result._band() else "true_label", as_words(result.y))
    heading = "row" if result.ids is None or result.ids.name is None else str(result.ids.name)
    for place, (name, cells) in enumerate([(heading, names), *result.groups.items()]):
        lines.insert(place, _free(name, set(lines.columns)), np.asarray(cells))
    if isinstance(result, Poisoning):
        lines, cells = _with_added_rows(lines, result)
    elif result.alternatives is not None:
        lines, cells = _with_plans(lines, result.alternatives)
    else:
        cells = _scattered(_cells(result._flat().witness)[found], found)
    write_table(_side_by_side(lines, cells), path)


def export_rows(X: Any, y: np.ndarray, label: str, path: FilePath) -> None:
    """Write rows as the readers of data take them, with their labels in a last column."""
    write_table(pd.concat([_cells(X, None), pd.Series(y, name=label)], axis=1), path)


def _cells(X: Any, most_sparse_columns: int | None = _MOST_SPARSE_COLUMNS) -> pd.DataFrame:
    """Return rows or texts under the names of their columns: x0, x1 and so on if they have none."""
    X = from_tensor(as_pandas(X))
    if sparse.issparse(X):
        is_large = prod(X.shape) > MOST_CELLS
        if most_sparse_columns is not None and (is_large or X.shape[1] > most_sparse_columns):
            return pd.DataFrame({"witness": _pairs(X.tocsr())}, dtype=object)
        if is_large:
            raise StandoffError(
                f"The table would have more than {MOST_CELLS:,} cells. Use fewer rows."
            )
        X = X.toarray()
    if isinstance(X, pd.Series):
        X = X.to_frame("text" if X.name is None else X.name)
    elif isinstance(X, list) or (isinstance(X, np.ndarray) and X.ndim == 1):
        X = pd.DataFrame({"text": X}, dtype=object)
    elif isinstance(X, np.ndarray):
        rows = X.reshape(len(X), prod(X.shape[1:]))
        X = pd.DataFrame(rows, dtype=object if rows.dtype.kind in "OU" else None)
    names = [f"x{name}" if isinstance(name, int | np.integer) else str(name) for name in X.columns]
    return X.set_axis(names, axis=1).reset_index(drop=True)


def _pairs(rows: sparse.csr_matrix) -> list[str]:
    """Spell each row as LIBSVM does, with positions from 0."""
    rows = rows.sorted_indices()
    pairs = list(map("{}:{!r}".format, rows.indices.tolist(), rows.data.tolist()))
    return [" ".join(pairs[start:end]) for start, end in pairwise(rows.indptr)]


def _scattered(cells: pd.DataFrame, filled: np.ndarray) -> pd.DataFrame:
    """Put the rows at the places that are `filled`, and blanks between."""
    cells = cells.set_axis(np.flatnonzero(filled))
    if filled.all():
        return cells
    # A missing value would turn integers into floats, and round the large ones.
    exact = {name: object for name, dtype in cells.dtypes.items() if dtype.kind in "biu"}
    return (cells.astype(exact) if exact else cells).reindex(range(len(filled)))


def _with_added_rows(lines: pd.DataFrame, result: Poisoning) -> tuple[pd.DataFrame, pd.DataFrame]:
    counts = np.array([len(y) for _, y in result.witness])
    added = [pair for pair in result.witness if len(pair[1])] or [result.witness[0]]
    rows, labels = zip(*added, strict=True)
    if sparse.issparse(rows[0]):
        cells = _cells(sparse.vstack(rows, format="csr"))
    else:
        cells = pd.concat(map(_cells, rows), ignore_index=True)
    origin = np.repeat(np.arange(len(counts)), np.maximum(counts, 1))
    filled, lines = counts[origin] > 0, lines.iloc[origin].reset_index(drop=True)
    lines["added_label"] = _scattered(pd.DataFrame(np.concatenate(labels)), filled)[0]
    return lines, _scattered(cells, filled)


def _with_plans(lines: pd.DataFrame, plans: Alternatives) -> tuple[pd.DataFrame, pd.DataFrame]:
    own = plans._lines().rename(columns={"exact": "plan_exact", "status": "plans_status"})
    origin, found = own.index.to_numpy(), own["plan"].to_numpy() > 0
    lines = lines.iloc[origin].reset_index(drop=True).assign(**own.reset_index(drop=True))
    parts = [_cells(each.witness) for each in plans._numbered or [plans._result]]
    places = (own["plan"].to_numpy() - 1) * len(plans) + origin
    return lines, _scattered(pd.concat(parts).iloc[places[found]], found)


def _side_by_side(lines: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    """Where names clash, the data's stays, so that the model can be given the witnesses again."""
    taken = {name.strip().casefold() for name in cells.columns}
    return pd.concat([lines.rename(columns=lambda name: _free(name, taken)), cells], axis=1)


def _free(name: str, taken: set[str]) -> str:
    return _free(f"result_{name}", taken) if taken & {name, name.strip().casefold()} else name
