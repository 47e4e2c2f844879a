"""Sparse rows whose entries are unsorted or repeated. scikit-learn computes on them as they lie.

It squares a repeated entry piece by piece, which gives the wrong length under any metric. Most
metrics also walk along two rows in step, which goes wrong unless both are sorted. Only "euclidean"
and "cosine" are worked out from products, in any order.
"""

from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.errors import Unsupported
from standoff._preprocess.pipeline import Preprocessing

MOST_WIDENED = 1 << 23  # float32 values that are copied to float64, which is quicker to work with


def stored_rows(matrix: Any, any_order: bool = False, may_be_single: bool = False) -> Any:
    """Return training points as float64: CSR where that saves much, else dense. Seldom a copy.

    Only a `KnnModel` can take points that `may_be_single`.
    """
    if sparse.issparse(matrix):
        remedy = "call sum_duplicates() on them, and fit the model again"
        matrix = _canonical(matrix, any_order, "sparse training rows", remedy)
        cells = matrix.shape[0] * matrix.shape[1]
        if cells > 1 << 22 and matrix.nnz < cells / 10:
            return sparse.csr_array(matrix, dtype=np.float64)
        matrix = matrix.toarray()
    matrix = np.asarray(matrix)
    stays = may_be_single and matrix.dtype == np.float32 and matrix.size > MOST_WIDENED
    return np.ascontiguousarray(matrix, np.float32 if stays else np.float64)


def require_plain_inputs(preprocess: Preprocessing, any_order: bool) -> None:
    """Refuse inputs that the classifier would see as other rows than they stand for."""
    table, arrive_sparse = preprocess.space.table, preprocess.inputs.is_sparse
    if table.is_sparse:
        remedy = "call X.sum_duplicates() first"
        _canonical(table.data, any_order or not arrive_sparse, "sparse inputs", remedy)
    if preprocess.steps and arrive_sparse:
        features = preprocess.real_features(preprocess.probes(preprocess.inputs.unreadable)).tocsr()
        remedy = "have it hand on dense rows"
        _canonical(features, any_order, "a pipeline that makes sparse rows", remedy)


def _canonical(matrix: Any, any_order: bool, what: str, remedy: str) -> Any:
    # A new wrapper, since SciPy remembers its answer and the arrays may have changed since.
    rows = sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
    if rows.has_canonical_format:
        return rows
    rows = rows.copy()
    rows.sum_duplicates()
    if rows.nnz < matrix.nnz:
        raise Unsupported(f"{what} with repeated entries ({remedy})")
    if not any_order:
        raise Unsupported(f"{what} with unsorted entries, under this metric ({remedy})")
    return rows
