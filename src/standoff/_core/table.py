"""The caller's rows: plain float64 for the solvers, and their own container for the model."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from standoff._core.errors import StandoffError, listing

_CELLS_PER_BATCH = 1 << 22


class Table:
    """An array, sparse matrix or DataFrame, seen as rows of numbers.

    Rows of more than one dimension are flattened. A frame's columns that are not numbers are
    left out of that view, and so never change.
    """

    def __init__(self, X: Any, name: str = "X") -> None:
        self.data = _container(X, name)
        self.is_frame = isinstance(self.data, pd.DataFrame)
        self.is_sparse = sparse.issparse(self.data)
        self.all_columns: Sequence[Hashable]
        if self.is_frame:
            self.all_columns = list(self.data.columns)
            self.numeric = np.flatnonzero([dtype.kind in "biuf" for dtype in self.data.dtypes])
            single = all(dtype == np.float32 for dtype in self.data.dtypes.iloc[self.numeric])
        else:
            self.all_columns = range(int(np.prod(self.data.shape[1:])))
            self.numeric = np.arange(len(self.all_columns))
            single = self.data.dtype == np.float32
        self.width = len(self.numeric)
        # A witness keeps float32, since a cast by the caller could undo its flip.
        self.dtype = np.dtype(np.float32 if single else np.float64)
        if len(self) == 0 or self.width == 0:
            lacking = "rows" if len(self) == 0 else "columns of numbers"
            raise StandoffError(f"{name} has no {lacking}, so there is nothing to measure.")

    def __len__(self) -> int:
        return int(self.data.shape[0])

    def batches(self, index: np.ndarray) -> list[np.ndarray]:
        """Split row numbers so that the values of one batch take bounded memory."""
        size = max(1, _CELLS_PER_BATCH // self.width)
        return [index[start : start + size] for start in range(0, len(index), size)]

    def take(self, index: np.ndarray) -> Any:
        """Return these rows as they were given."""
        return self.data.iloc[index] if self.is_frame else self.data[index]

    def values(self, index: np.ndarray) -> np.ndarray:
        """Return these rows as a new C-ordered float64 matrix."""
        if self.is_frame:
            rows = self.data.iloc[index, self.numeric].to_numpy(np.float64, na_value=np.nan)
            return np.array(rows, order="C")
        rows = self.data[index].toarray() if self.is_sparse else self.data[index]
        return np.ascontiguousarray(rows.reshape(len(index), self.width), dtype=np.float64)

    def rebuild(self, values: np.ndarray, index: np.ndarray) -> Any:
        """Return these rows, in the caller's kind of container, with their numbers replaced."""
        values = values.astype(self.dtype, copy=False)
        if self.is_sparse:
            return type(self.data)(values)
        if not self.is_frame:
            return values.reshape(len(values), *self.data.shape[1:])
        frame = pd.DataFrame(values, self.data.index[index], self.data.columns[self.numeric])
        for position in np.setdiff1d(np.arange(len(self.all_columns)), self.numeric):
            column = self.data.iloc[index, position]
            frame.insert(int(position), column.name, column.array)
        return frame

    def join(self, parts: list[Any]) -> Any:
        """Stack batches that `rebuild` returned."""
        if self.is_frame:
            return pd.concat(parts)
        return sparse.vstack(parts, format="csr") if self.is_sparse else np.concatenate(parts)


def _container(X: Any, name: str) -> Any:
    if isinstance(X, pd.DataFrame):
        if X.columns.has_duplicates:
            repeated = listing(X.columns[X.columns.duplicated()])
            raise StandoffError(f"{name} has more than one column named {repeated}. Rename them.")
        return X.infer_objects()
    try:
        data = X.tocsr() if sparse.issparse(X) else np.asarray(X)
        if data.dtype == object:
            data = data.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise StandoffError(
            f"{name} must hold numbers, in rows of equal length: {error}. "
            "Pass an array, a sparse matrix or a DataFrame."
        ) from None
    if data.dtype.kind not in "biuf":
        raise StandoffError(f"{name} must hold real numbers, but its dtype is {data.dtype}.")
    if data.ndim < 2:
        raise StandoffError(
            f"{name} must have one row per input, but its shape is {data.shape}. "
            f"For a single input, pass [{name}]."
        )
    return data
