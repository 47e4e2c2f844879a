"""Rows in a form, and with hashes, that depend on their own values alone.

One added row can change the dtype of all the others: integers and float32 widen, and a categorical
column gains a category or turns into text. In *canonical* rows none of that shows. Numbers are
float64, categories are their values, every blank is NaN, and a frame has no index of its own.
"""

from collections.abc import Iterator
from decimal import Decimal
from hashlib import blake2b
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

_FLOAT32_STEP = np.uint64(1 << 29)  # in units of the last bit of a float64


def canonical(X: Any, is_batch: bool = False) -> Any:
    """Return an array, a CSR matrix or a frame. Texts come as a flat array of objects.

    is_batch: the rows may be few, so a column that is all blank can be one of texts.
    """
    if sparse.issparse(X):
        X = sparse.csr_matrix(X, dtype=float, copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
        return X
    if not isinstance(X, pd.DataFrame) and nw.dependencies.is_into_dataframe(X):
        X = nw.from_native(X).to_pandas()
    if isinstance(X, pd.DataFrame):
        columns = {k: _column(column, is_batch) for k, (_, column) in enumerate(X.items())}
        return pd.DataFrame(columns).infer_objects().set_axis(X.columns, axis=1)
    # NumPy alone would spell out the numbers in lists that also hold texts.
    return _cells(np.asarray(X, object if isinstance(X, list | tuple) else None), is_batch)


def _column(column: pd.Series, is_batch: bool) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return _cells(column.to_numpy(float, na_value=np.nan), is_batch)
    return _cells(column.to_numpy(object), is_batch)


def _cells(cells: np.ndarray, is_batch: bool) -> np.ndarray:
    if cells.dtype.kind in "biuf":
        return np.ascontiguousarray(cells, float) + 0.0  # which also turns -0.0 into 0.0
    if cells.dtype.kind == "c":
        raise ValueError("Complex data not supported. Pass real numbers.")
    values = [canonical_cell(cell) for cell in cells.flat]
    has_texts = not all(type(value) is float for value in values)
    may_have = is_batch and all(value != value for value in values)
    return np.array(values, object if has_texts or may_have else float).reshape(cells.shape)


def canonical_cell(cell: Any) -> float | str | bytes:
    if isinstance(cell, str | bytes):
        return cell.item() if isinstance(cell, np.generic) else cell
    if cell is None or cell is pd.NA:
        return np.nan
    if isinstance(cell, Real | Decimal | np.bool_):
        return float(cell) + 0.0
    raise TypeError(
        f"X holds a {type(cell).__name__}, which has no stable hash. Each cell of that argument "
        "must be a string or a number: convert that column first."
    )


def row_hashes(rows: Any, salt: int, rounded: bool = False) -> list[bytes]:
    """Hash each canonical row by its cells that are not 0, so that its container does not matter.

    rounded: keep only float32's 24 bits of each number, so that a copy in float32, or one that a
        parser of text has moved by a last bit, hashes alike.
    """
    hashes, key = [], salt.to_bytes(8, "little")
    for columns, numbers, texts in _contents(rows):
        kept = numbers != 0
        bits = np.where(np.isnan(numbers), np.nan, numbers)[kept].view(np.uint64)
        if rounded:  # to the nearest, and a half to the even one
            odd = bits // _FLOAT32_STEP % 2
            bits = (bits + _FLOAT32_STEP // 2 - 1 + odd) // _FLOAT32_STEP
        content = columns[kept].astype("<i8").tobytes() + bits.astype("<u8").tobytes()
        start = f"{len(bits)} {texts!a}".encode()
        hashes.append(blake2b(start + content, digest_size=16, salt=key).digest())
    return hashes


def _contents(rows: Any) -> Iterator[tuple[np.ndarray, np.ndarray, list[tuple[int, Any]]]]:
    """Yield each row's columns, their numbers, and its texts with their columns."""
    if sparse.issparse(rows):
        for start, end in zip(rows.indptr[:-1], rows.indptr[1:], strict=True):
            yield rows.indices[start:end], rows.data[start:end], []
        return
    table = np.asarray(rows).reshape(len(rows), -1)
    columns = np.arange(table.shape[1])
    for row in table:
        if table.dtype != object:
            yield columns, row, []
            continue
        texts = [(k, cell) for k, cell in enumerate(row) if isinstance(cell, str | bytes)]
        numbers = [0.0 if isinstance(cell, str | bytes) else cell for cell in row]
        yield columns, np.array(numbers, float), texts
