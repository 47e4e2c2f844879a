"""Sparse rows that stand for other rows than their dense copies do."""

from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.errors import StandoffError
from standoff._families.trees.read.boosters import reads_absent_as_missing
from standoff._preprocess.columns import ColumnWise
from standoff._preprocess.pipeline import Preprocessing


def read_steps(model: Any, preprocess: Preprocessing, given: Any) -> ColumnWise:
    """`given` is a row as the classifier gets it, or None if that makes no difference."""
    table = preprocess.space.table
    tells_zeros_apart = (
        sparse.issparse(given)
        and reads_absent_as_missing(model)
        and getattr(model, "missing", None) != 0
    )
    if table.is_sparse:
        summed = table.data.copy()
        summed.sum_duplicates()
        if summed.nnz < table.data.nnz:
            raise StandoffError(
                "X has repeated entries, which trees do not add up. Call X.sum_duplicates() first."
            )
        if tells_zeros_apart and not table.data.data.all():
            raise StandoffError(
                "X stores zeros. XGBoost reads those as 0, and an absent entry as missing. Call "
                "X.eliminate_zeros(), or pass a dense array with NaN for each absent entry."
            )
    return (_WithStoredZeros if tells_zeros_apart else ColumnWise)(preprocess)


class _WithStoredZeros(ColumnWise):
    """Tells a zero that a step stored from an absent entry, which alone is missing to XGBoost.

    A stored zero becomes the least float64 of its sign. XGBoost's cast to float32 makes that 0
    again, and a step that rounds or underflows keeps the sign, so each feature stays monotone.
    """

    def features(self, points: np.ndarray, preprocess: Preprocessing | None = None) -> np.ndarray:
        rows = sparse.csr_array((preprocess or self.preprocess).real_features(points), dtype=float)
        rows.data = np.where(rows.data == 0, np.copysign(5e-324, rows.data), rows.data)
        return rows.toarray()
