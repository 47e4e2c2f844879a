"""Labelled rows or texts in the caller's own container, which can be cut up and joined."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse


@dataclass(frozen=True, eq=False)
class Examples:
    X: Any
    y: np.ndarray

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Any) -> "Examples":
        index = np.arange(len(self))[index]
        return Examples(taken(self.X, index), self.y[index])

    def __add__(self, other: "Examples") -> "Examples":
        return Examples(stacked(self.X, other.X), np.concatenate([self.y, other.y]))


def row_count(X: Any) -> int:
    return int(X.shape[0]) if sparse.issparse(X) else len(X)


def taken(X: Any, index: np.ndarray) -> Any:
    """Return a copy of these rows."""
    if isinstance(X, list):
        return [X[row] for row in index.tolist()]
    return X.iloc[index] if isinstance(X, pd.DataFrame | pd.Series) else X[index]


def stacked(first: Any, second: Any) -> Any:
    if row_count(second) == 0:
        return first
    if isinstance(first, list):
        return [*first, *second]
    if isinstance(first, pd.DataFrame | pd.Series):
        return pd.concat([first, second], ignore_index=True)
    if sparse.issparse(first):
        return type(first)(sparse.vstack([first, second], format="csr"))
    return np.concatenate([first, second])


def widened(X: Any) -> Any:
    """Return the rows with their short floats as float64; the same object, if they have none."""
    short = (np.float16, np.float32)
    if isinstance(X, pd.DataFrame):
        names = [name for name, kind in X.dtypes.items() if kind in short]
        return X.astype(dict.fromkeys(names, float)) if names else X
    return X.astype(float) if getattr(X, "dtype", None) in short else X


def in_container_of(like: Any, X: Any) -> Any:
    """Return rows of the same columns, or texts, in the kind of container that `like` is."""
    if isinstance(like, list):
        return list(X)
    if isinstance(like, pd.Series):
        return X if isinstance(X, pd.Series) else pd.Series(list(X), name=like.name)
    if sparse.issparse(like):
        return type(like)(X)
    X = X.toarray() if sparse.issparse(X) else X
    if not isinstance(like, pd.DataFrame):
        return np.array(X, object) if like.ndim == 1 else np.asarray(X)
    return pd.DataFrame(X).infer_objects().set_axis(like.columns, axis=1)


def transformed(steps: list[Any], rows: Any) -> Any:
    for step in steps:
        rows = step.transform(rows)
    return rows
