"""The slopes of a `KnnModel` in any of their storages: float64, sparse, or float32 as given."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from standoff._core.jit import add, entry, kernel
from standoff._core.structs import read_only, struct
from standoff._search import vectors
from standoff._search.vectors import Stored, stored


@dataclass(frozen=True, eq=False)
class ScaledRows:
    """The float64 matrix `factors[:, None] * values - shift`, of which only slices are ever made.

    So float32 training points, which may be a memory-mapped file, are never copied whole.
    """

    values: np.ndarray  # float32, C-ordered
    factors: np.ndarray
    shift: np.ndarray | None = None  # only the checker's copy has one

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> np.ndarray:
        scaled = self.values[rows] * self.factors[rows][..., None]
        return scaled if self.shift is None else scaled - self.shift

    def __sub__(self, shift: np.ndarray) -> "ScaledRows":
        assert self.shift is None
        return ScaledRows(self.values, self.factors, shift)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


@struct
class Rows:
    """Row `i` is `factors[i] * single[i] - shift` or, where there are no factors, `double`'s."""

    double: Stored
    single: np.ndarray
    factors: np.ndarray


def rows_of(matrix: Any, shift: np.ndarray) -> Rows:
    """Wrap a matrix, with one type for every storage, so that kernels compile once."""
    nothing = np.empty((0, 0))
    if isinstance(matrix, ScaledRows):
        assert matrix.shift is None
        return Rows(
            stored(nothing, shift), read_only(matrix.values, "f"), read_only(matrix.factors)
        )
    return Rows(stored(matrix, shift), read_only(nothing, "f"), read_only([]))


def squared_lengths(matrix: Any, shift: np.ndarray) -> np.ndarray:
    """Return `|matrix[i] - shift|^2` for every row, in float64."""
    if isinstance(matrix, np.ndarray) and matrix.dtype == np.float32:
        matrix = ScaledRows(matrix, np.ones(len(matrix)))
    if not isinstance(matrix, ScaledRows):
        return vectors.squared_lengths(matrix, shift)
    squares = np.empty(len(matrix))
    _fill_squares(rows_of(matrix, shift), squares)
    return squares


@entry
def _fill_squares(rows: Rows, squares: np.ndarray) -> None:
    shift = rows.double.shift
    for i in range(len(squares)):
        row, factor, total = rows.single[i], rows.factors[i], 0.0
        for k in range(len(shift)):
            total = add(total, (factor * row[k] - shift[k]) ** 2)
        squares[i] = total


@kernel
def row_dot(rows: Rows, i: int, vector: np.ndarray) -> float:
    if len(rows.factors) == 0:
        return vectors.row_dot(rows.double, i, vector)
    row, factor, shift, total = rows.single[i], rows.factors[i], rows.double.shift, 0.0
    for k in range(len(vector)):
        total = add(total, (factor * row[k] - shift[k]) * vector[k])
    return total


@kernel
def row_difference(rows: Rows, first: int, second: int, out: np.ndarray) -> None:
    if len(rows.factors) == 0:
        vectors.row_difference(rows.double, first, second, out)
        return
    minuend, subtrahend = rows.single[first], rows.single[second]
    up, down = rows.factors[first], rows.factors[second]
    for k in range(len(out)):
        out[k] = up * minuend[k] - down * subtrahend[k]
