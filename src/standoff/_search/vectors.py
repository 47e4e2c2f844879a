"""A matrix of stored rows, dense or sparse, and the few things that kernels ask of it."""

from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.jit import add, entry, kernel, larger
from standoff._core.structs import read_only, struct
from standoff._domains.rules import L1, L2


@struct
class Stored:
    """Row `i` is `dense[i] - shift`, or else row `i` of a CSR matrix.

    Subtracting on the fly keeps far-off data precise without a second copy of the model.
    """

    is_sparse: bool
    dense: np.ndarray
    shift: np.ndarray
    data: np.ndarray
    columns: np.ndarray
    starts: np.ndarray


def stored(matrix: Any, shift: np.ndarray) -> Stored:
    """Wrap a float64 matrix, with one type for every model, so that kernels compile once."""
    is_sparse = sparse.issparse(matrix)
    csr = (matrix.data, matrix.indices, matrix.indptr) if is_sparse else ([], [], [])
    return Stored(
        is_sparse,
        read_only(np.empty((0, 0)) if is_sparse else matrix),
        read_only(shift),
        read_only(csr[0]),
        read_only(csr[1], np.int64),
        read_only(csr[2], np.int64),
    )


def squared_lengths(matrix: Any, shift: np.ndarray) -> np.ndarray:
    """Return `|matrix[i] - shift|^2` for every row. A sparse matrix takes no shift."""
    if sparse.issparse(matrix):
        return np.asarray(matrix.multiply(matrix).sum(axis=1)).ravel()
    squares = np.empty(len(matrix))
    _fill_squares(read_only(matrix), read_only(shift), squares)
    return squares


@entry
def _fill_squares(matrix: np.ndarray, shift: np.ndarray, squares: np.ndarray) -> None:
    for i in range(len(squares)):
        total = 0.0
        for k in range(len(shift)):
            value = matrix[i, k] - shift[k]
            total = add(total, value * value)
        squares[i] = total


@kernel
def row_dot(rows: Stored, i: int, vector: np.ndarray) -> float:
    total = 0.0
    if rows.is_sparse:
        for at in range(rows.starts[i], rows.starts[i + 1]):
            total += rows.data[at] * vector[rows.columns[at]]
    else:
        row, shift = rows.dense[i], rows.shift
        for k in range(len(vector)):
            total = add(total, (row[k] - shift[k]) * vector[k])
    return total


@kernel
def row_difference(rows: Stored, first: int, second: int, out: np.ndarray) -> None:
    if rows.is_sparse:
        fill(out, 0.0)
        for at in range(rows.starts[first], rows.starts[first + 1]):
            out[rows.columns[at]] = rows.data[at]
        for at in range(rows.starts[second], rows.starts[second + 1]):
            out[rows.columns[at]] -= rows.data[at]
    else:
        minuend, subtrahend = rows.dense[first], rows.dense[second]
        for k in range(len(out)):
            out[k] = minuend[k] - subtrahend[k]


@kernel
def fill(values: np.ndarray, value: float) -> None:
    for k in range(len(values)):
        values[k] = value


@kernel
def dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for k in range(len(first)):
        total = add(total, first[k] * second[k])
    return total


@kernel
def add_multiple(total: np.ndarray, factor: float, vector: np.ndarray) -> None:
    for k in range(len(total)):
        total[k] += factor * vector[k]


@kernel
def dual_norm(vector: np.ndarray, norm: int) -> float:
    """Return the most that `vector @ d` gains from a change `d` of size 1."""
    if norm == L2:
        return np.sqrt(dot(vector, vector))
    total = 0.0
    if norm == L1:
        for k in range(len(vector)):
            total = larger(total, abs(vector[k]))
    else:
        for k in range(len(vector)):
            total = add(total, abs(vector[k]))
    return total
