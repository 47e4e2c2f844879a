"""Sparse rows that stand for other rows than their dense copies do."""

from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.errors import StandoffError, Unsupported
from standoff._readers.pipeline import Front
from standoff._readers.trees.boosters import reads_absent_as_missing

_TINY = 1e-20  # a step that rounds takes this to 0, and a scaler does not


def require_plain_entries(model: Any, front: Front, given: Any) -> None:
    """`given` is a row as the classifier gets it, or None if that makes no difference."""
    space, rows = front.space, front.space.table.data
    if not space.table.is_sparse:
        return
    summed = rows.copy()
    summed.sum_duplicates()
    if summed.nnz < rows.nnz:
        raise StandoffError(
            "X has repeated entries, which trees do not add up. Call X.sum_duplicates() first."
        )
    if not (sparse.issparse(given) and reads_absent_as_missing(model)):
        return
    if getattr(model, "missing", None) == 0:
        return
    if not rows.data.all():
        raise StandoffError(
            "X stores zeros. XGBoost reads those as 0, and an absent entry as missing. Call "
            "X.eliminate_zeros(), or pass a dense array with NaN for each absent entry."
        )
    points = front.probes(np.zeros(space.width, bool))[:3]
    points[:, : space.table.width] = [[_TINY], [-_TINY], [1]]
    points[:, space.flags] = [[0], [0], [1]]
    if not front.transformed(points).data.all():
        raise Unsupported("a step that stores zeros in sparse rows, in front of XGBoost")
