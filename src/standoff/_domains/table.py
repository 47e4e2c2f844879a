"""The caller's rows: plain float64 for the solvers, and their own container for the model."""

import sys
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from standoff._core.errors import StandoffError, listing
from standoff._domains.frames import (
    as_pandas,
    foreign_rows,
    is_foreign_column,
    is_foreign_frame,
    like_column,
    like_frame,
)


class Table:
    """An array, sparse matrix, or DataFrame of any library, seen as rows of numbers.

    Rows of more than one dimension are flattened. Text columns, and those listed as `categorical`,
    are left out of that view.
    """

    def __init__(self, X: Any, name: str = "X", categorical: Collection[int] = ()) -> None:
        self.data = _container(from_tensor(as_pandas(X)), name)
        self.given = X if is_foreign_frame(X) else self.data  # as the model gets it
        self.is_frame = isinstance(self.data, pd.DataFrame)
        self.is_sparse = sparse.issparse(self.data)
        self.frame = self.data if self.is_frame else None  # wherever columns differ in kind
        if self.is_frame:
            self.frame = _inferred(self.data, categorical)
        elif categorical or self.data.dtype.kind in "OU":
            cells = self.data.toarray() if self.is_sparse else self.data.reshape(len(self), -1)
            self.frame = pd.DataFrame(cells, dtype=object if cells.dtype.kind in "OU" else None)
            self.frame = _with_numbers(self.frame, categorical)
        self.all_columns: Sequence[Hashable]
        if self.frame is None:
            self.all_columns = range(int(np.prod(self.data.shape[1:])))
            self.numeric, dtypes = np.arange(len(self.all_columns)), [self.data.dtype]
        else:
            self.all_columns = list(self.frame.columns)
            numbers = [dtype.kind in "biuf" for dtype in self.frame.dtypes]
            self.numeric = np.setdiff1d(np.flatnonzero(numbers), list(categorical)).astype(int)
            dtypes = [getattr(d, "subtype", d) for d in self.frame.dtypes.iloc[self.numeric]]
        self.width = len(self.numeric)
        self.is_bool = np.zeros(len(self.all_columns), bool)
        self.is_bool[self.numeric] = [dtype.kind == "b" for dtype in dtypes]
        # A witness keeps float32, since a cast by the caller could undo its flip.
        single = bool(dtypes) and all(dtype == np.float32 for dtype in dtypes)
        self.dtype = np.dtype(np.float32 if single else np.float64)
        self.has_single = any(str(dtype).lower() in ("float32", "float16") for dtype in dtypes)
        self.has_sparse = self.is_frame and bool(self._sparse_columns)
        self.has_half = any(dtype == np.float16 for dtype in dtypes)
        self.has_narrow = any(dtype.itemsize < 8 for dtype in dtypes)
        # An array of whole numbers that a cast to float32 may change.
        whole = self.frame is None and not self.is_sparse and self.data.dtype.kind in "iu"
        self.outgrows_single = whole and (
            max(int(self.data.max(initial=0)), -int(self.data.min(initial=0))) > 2**24
        )
        if len(self) == 0 or len(self.all_columns) == 0:
            lacking = "rows" if len(self) == 0 else "columns"
            raise StandoffError(f"{name} has no {lacking}, so there is nothing to measure.")

    def __len__(self) -> int:
        return int(self.data.shape[0])

    def with_categories(self, positions: Collection[int]) -> "Table":
        """Return the same rows, with these columns left out of the numbers."""
        if not positions:
            return self
        table = Table(self.data, categorical=positions)
        table.given = self.given
        return table

    def reordered(self, names: list[str], name: str) -> "Table":
        return Table(
            self.data[names] if self.given is self.data else self.given.select(names), name
        )

    def numbers(self, position: int, rows: Any = slice(None)) -> np.ndarray:
        """Return one column of numbers."""
        if self.frame is not None:
            return self.column(position).iloc[rows].to_numpy(np.float64, na_value=np.nan)
        if self.is_sparse:
            return self.data[:, [position]].toarray().ravel()[rows].astype(np.float64)
        return self.data[rows, *np.unravel_index(position, self.data.shape[1:])].astype(np.float64)

    def own_rows(self, index: np.ndarray) -> Any:
        """Return a copy of these rows, just as the caller gave them."""
        if self.given is not self.data:
            return foreign_rows(self.given, index)
        return self.data.take(index) if self.is_frame else self.data[index]

    def column(self, position: int) -> pd.Series:
        """Return a column that is not among the numbers."""
        assert self.frame is not None
        return self.frame.iloc[:, position]

    def values(self, index: np.ndarray) -> np.ndarray:
        """Return these rows, in rising order, as C-ordered float64: perhaps the caller's own."""
        in_one_run = len(index) and index[-1] - index[0] == len(index) - 1
        run = slice(index[0], index[-1] + 1) if in_one_run else index
        if self.frame is not None:
            rows = self.frame.iloc[run, self.numeric].to_numpy(np.float64, na_value=np.nan)
        else:
            rows = self.data[run].toarray() if self.is_sparse else self.data[run]
        return np.ascontiguousarray(rows.reshape(len(index), self.width), dtype=np.float64)

    def nullable(self) -> np.ndarray:
        """Return the places, among the numbers, of the columns that have a missing value."""
        if self.frame is not None:
            return np.flatnonzero(self.frame.iloc[:, self.numeric].isna().any())
        if self.is_sparse:
            return np.unique(self.data.indices[np.isnan(self.data.data)]).astype(int)
        if self.data.dtype.kind != "f" or not np.isnan(self.data.min()):
            return np.empty(0, int)
        return np.flatnonzero(np.isnan(self.data).any(axis=0))

    def rebuild(
        self, values: np.ndarray, index: np.ndarray, kept: np.ndarray, others: Mapping[int, Any]
    ) -> Any:
        """Return these rows in the caller's kind of container, with new numbers and `others`.

        The numbers become floats, but those marked in `kept` stay in their dtype where they fit.
        """
        values = values.astype(self.dtype, copy=False)
        if self.frame is None:
            values = _in_dtype(values, self.data.dtype) if kept.all() else values
            if self.is_sparse:
                return type(self.data)(values)
            return values.reshape(len(values), *self.data.shape[1:])
        if self.is_frame and self.width == len(self.all_columns) and not kept.any():
            frame = pd.DataFrame(values, self.frame.index[index], self.frame.columns, copy=False)
            return self._as_sparse(frame)
        columns, given = dict(others), self.frame.iloc[index]
        floats = pd.DataFrame(values[:, ~kept], columns=self.numeric[~kept])
        rest = np.setdiff1d(np.arange(len(self.all_columns)), floats.columns).tolist()
        own = dict(zip(rest, (cells for _, cells in given.iloc[:, rest].items()), strict=True))
        for position, new in zip(self.numeric[kept].tolist(), values.T[kept], strict=True):
            if not np.array_equal(own[position].to_numpy(np.float64, na_value=np.nan), new, True):
                columns[position] = _in_dtype(new, own[position].dtype)
        # One call joins them all, since pandas takes a millisecond to insert a column.
        parts = (pd.Series(columns.get(k, own[k]), name=k).reset_index(drop=True) for k in rest)
        frame = pd.concat([floats, *parts], axis=1).sort_index(axis=1)
        if self.is_frame:
            return self._as_sparse(frame.set_axis(given.index).set_axis(given.columns, axis=1))
        if self.data.dtype.kind in "OU":
            return frame.to_numpy(object).astype(self.data.dtype.char)
        return type(self.data)(frame.to_numpy()) if self.is_sparse else frame.to_numpy()

    def _as_sparse(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Keep sparse columns sparse: steps turn them into a matrix, whose zeros may be missing."""
        for position, fill in self._sparse_columns.items():
            if not isinstance((cells := frame.iloc[:, position]).dtype, pd.SparseDtype):
                fill = cells.dtype.type(fill) if cells.dtype.kind == "f" else fill
                frame.isetitem(position, pd.arrays.SparseArray(cells, fill_value=fill))
        return frame

    @cached_property
    def _sparse_columns(self) -> dict[int, Any]:
        dtypes = enumerate(self.data.dtypes)
        return {k: dtype.fill_value for k, dtype in dtypes if isinstance(dtype, pd.SparseDtype)}

    def join(self, parts: list[Any]) -> Any:
        """Stack batches that `rebuild` returned."""
        if self.is_frame:
            return pd.concat(parts)
        return sparse.vstack(parts, format="csr") if self.is_sparse else np.concatenate(parts)


def is_tensor(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def from_tensor(value: Any) -> Any:
    """Return a PyTorch tensor as an array, and anything else as it is."""
    return value.numpy(force=True) if is_tensor(value) else value


def dense(rows: Any) -> np.ndarray:
    return rows.toarray() if sparse.issparse(rows) else np.asarray(rows)


def like_given(rows: Any, given: Any) -> Any:
    """Return finished rows as a tensor, or a polars or Arrow table, if the caller gave one."""
    if is_foreign_frame(given):
        return like_frame(rows, given)
    if is_foreign_column(given):
        return like_column(rows, given)
    return sys.modules["torch"].from_numpy(rows).to(given.device) if is_tensor(given) else rows


def batches(index: np.ndarray, width: int, cells: int = 1 << 22) -> list[np.ndarray]:
    """Split row numbers so that the values of one batch take bounded memory."""
    size = max(1, cells // max(1, width))
    return [index[start : start + size] for start in range(0, len(index), size)]


def sampled(index: np.ndarray, most: int) -> np.ndarray:
    """Pick from one to `most` of these row numbers, in order, and the same each time."""
    most = max(1, most)
    if len(index) <= most:
        return index
    return np.sort(np.random.default_rng(0).choice(index, most, replace=False))


def part(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `values[rows]`, for rows in rising order, with no copy where that is all of them."""
    return values if len(rows) == len(values) else values[rows]


def with_part(values: np.ndarray, rows: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return `values` with these rows replaced. Neither array is written to."""
    if len(rows) in (0, len(values)):
        return new if len(rows) else values
    values = values.copy()
    values[rows] = new
    return values


def _in_dtype(values: np.ndarray, dtype: Any) -> Any:
    """Cast to this dtype, or else to int64, if no value changes by it."""
    for candidate in (getattr(dtype, "subtype", dtype), np.dtype(np.int64)):
        with np.errstate(invalid="ignore", over="ignore"):
            cast = np.nan_to_num(values).astype(getattr(candidate, "numpy_dtype", candidate))
        if isinstance(candidate, np.dtype):
            if (cast == values).all() or candidate.kind == "f":
                return cast if (cast == values).all() else values
        elif (cast == np.nan_to_num(values)).all():
            return pd.Series(cast, dtype=candidate).mask(np.isnan(values))
    return values


def _with_numbers(frame: pd.DataFrame, categorical: Collection[int]) -> pd.DataFrame:
    """Find the columns of an array of objects that hold numbers."""
    for position in frame.columns.difference(list(categorical)):
        kind = pd.api.types.infer_dtype(frame[position])
        if frame[position].dtype == object and kind not in ("string", "mixed", "mixed-integer"):
            frame[position] = pd.to_numeric(frame[position], errors="coerce")
    return frame


def _inferred(frame: pd.DataFrame, categorical: Collection[int]) -> pd.DataFrame:
    """Find the columns of objects that hold numbers. An encoder must get its own as they are."""
    inferred = frame.infer_objects()
    for position in np.flatnonzero(frame.dtypes.to_numpy() != inferred.dtypes.to_numpy()).tolist():
        if position in categorical or inferred.dtypes.iloc[position].kind not in "biuf":
            inferred.isetitem(position, frame.iloc[:, position])
    for position in np.setdiff1d(np.flatnonzero(inferred.dtypes == "object"), list(categorical)):
        cells = inferred.iloc[:, int(position)]
        if pd.api.types.infer_dtype(cells) == "boolean":  # yes, no and blank, as `read_csv` gives
            inferred.isetitem(int(position), cells.astype("boolean"))
    return inferred


def _container(X: Any, name: str) -> Any:
    if isinstance(X, pd.DataFrame):
        if X.columns.has_duplicates:
            repeated = listing(X.columns[X.columns.duplicated()])
            raise StandoffError(f"{name} has more than one column named {repeated}. Rename them.")
        return X
    try:
        data = X.tocsr() if sparse.issparse(X) else np.asarray(X)
        if data.dtype.kind == "U" and not isinstance(X, np.ndarray):
            data = np.array(X, object)  # NumPy would turn the numbers beside the text into text
    except (TypeError, ValueError) as error:
        raise StandoffError(
            f"{name} must hold numbers, in rows of equal length: {error}. "
            "Pass an array, a sparse matrix or a DataFrame."
        ) from None
    if data.dtype.kind not in "biufOU":
        raise StandoffError(f"{name} must hold real numbers, but its dtype is {data.dtype}.")
    if data.ndim < 2:
        raise StandoffError(
            f"{name} must have one row per input, but its shape is {data.shape}. "
            f"For a single input, pass [{name}]."
        )
    return data
