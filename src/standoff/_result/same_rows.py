"""Whether two containers hold the same rows, whatever their kinds and dtypes; and their digest."""

import hashlib
import json
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from standoff._domains.frames import as_pandas
from standoff._domains.table import batches, from_tensor


def as_table(X: Any) -> Any:
    """Return any container of rows or texts as a sparse matrix or a DataFrame."""
    X = from_tensor(as_pandas(X))
    if sparse.issparse(X) or isinstance(X, pd.DataFrame):
        return X
    rows = X if isinstance(X, np.ndarray) else np.array(X, object)
    # pandas' own type for text refuses the surrogates that stand for a message's undecodable bytes.
    dtype = object if rows.dtype.kind in "OU" else None
    return pd.DataFrame(rows.reshape(len(rows), prod(rows.shape[1:])), dtype=dtype, copy=False)


def has_names(table: Any) -> bool:
    return isinstance(table, pd.DataFrame) and all(isinstance(name, str) for name in table)


def same_rows(own: Any, given: Any) -> np.ndarray:
    """Compare two tables of one shape, row by row. Blank cells are equal."""
    if sparse.issparse(own) or sparse.issparse(given):
        own, given = (sparse.csr_matrix(X) for X in _in_one_precision(own, given))
        blank = [
            sparse.csr_matrix((np.isnan(X.data), X.indices, X.indptr), X.shape)
            for X in (own, given)
        ]
        return np.asarray(((own != given) > blank[0].multiply(blank[1])).sum(axis=1)).ravel() == 0
    if has_names(own) and set(own) == set(given):
        given = given[own.columns]
    same = np.ones(len(own), bool)
    for (_, ours), (_, theirs) in zip(own.items(), given.items(), strict=True):
        if _holds_numbers(ours) and _holds_numbers(theirs):
            old, new = map(_floats, _in_one_precision(ours, theirs))
            same &= (old == new) | (np.isnan(old) & np.isnan(new))
        else:
            same &= np.equal(*(cells.to_numpy(object, na_value=None) for cells in (ours, theirs)))
    return same


def digest_of(X: Any, y: np.ndarray | None) -> str:
    """Return the SHA-256 of the values of some rows and their labels, in order."""
    table = as_table(X)
    digest = hashlib.sha256(repr([*map(int, table.shape)]).encode())
    if sparse.issparse(table):
        table = sparse.csr_matrix(table, dtype=np.float64, copy=True)
        table.sum_duplicates(), table.eliminate_zeros()
        for part in (table.data, table.indices.astype("<i8"), table.indptr.astype("<i8")):
            digest.update(part)
    else:
        is_number = np.array([dtype.kind in "biuf" for dtype in table.dtypes])
        numbers = table.loc[:, is_number]
        for index in batches(np.arange(len(table)), table.shape[1]):
            values = _floats(numbers.iloc[index[0] : index[-1] + 1])
            # 0 has two spellings in bits, and NaN has many.
            digest.update(np.where(np.isnan(values), np.nan, values + 0.0).tobytes())
        for _, cells in table.loc[:, ~is_number].items():
            digest.update(_spelled(cells.to_numpy(object, na_value=None)))
    if y is not None:
        digest.update(_spelled(y.astype(float) if y.dtype.kind in "biuf" else y))
    return digest.hexdigest()


def _spelled(cells: np.ndarray) -> bytes:
    return json.dumps(cells.tolist(), default=str).encode()


def _holds_numbers(cells: pd.Series) -> bool:
    return cells.dtype.kind in "biuf"


def _floats(cells: Any) -> np.ndarray:
    return np.asarray(cells.to_numpy(np.float64, na_value=np.nan))


def _in_one_precision(*both: Any) -> tuple[Any, ...]:
    """A text file gives a float32 only enough digits to tell it from its neighbours."""
    dtypes = {str(getattr(cells, "dtype", "")) for cells in both}
    return tuple(c.astype(np.float32) for c in both) if dtypes == {"float32", "float64"} else both
