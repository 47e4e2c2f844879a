"""The scores of a `KnnModel` as affine functions of the perturbation, and their rounding error."""

from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.errors import Unsupported
from standoff._domains.rules import Rules
from standoff._families.neighbors.form import KnnModel
from standoff._families.neighbors.rows import ScaledRows, rows_of
from standoff._preprocess.jacobian import Jacobian

_PRODUCT_BYTES = 1 << 28  # for all threads together, unless the points take four times that
_CACHED_BYTES = 1 << 22  # a narrow model's products are bound by memory, so they are kept small
_BLOCK_WORK = 1e11  # a product cannot be interrupted, and Ctrl-C must not wait for long


class AffineScores:
    """A perturbation `d` adds `(gradients[i] - shift) @ d` to the score of point `i`.

    The gradients are the form's slopes times the Jacobian of the preprocessing.
    """

    def __init__(self, form: KnnModel, rules: Rules) -> None:
        self.form, self.jacobian = form, Jacobian(form.inputs, rules)
        self.gradients, self.shift = form.slopes, form.shift
        if not self.jacobian.is_plain:
            self.gradients, self.shift = self._gradients(), np.zeros(len(self.jacobian.columns))
        self.slope_rows = rows_of(form.slopes, form.shift)
        self.gradient_rows = rows_of(self.gradients, self.shift)
        # One product for the input, and one for each screening point that it usually has.
        self.products_per_input = 2 + form.n_neighbors // 2
        self._error_rate = self.jacobian.rounding_error_slope(form.rounding.units)
        self._lipschitz = self.jacobian.lipschitz_bound(form.rounding.units) + self._error_rate
        self._longest = float(form.lengths.max())

    def _gradients(self) -> Any:
        form, matrix = self.form, self.jacobian.directions.T
        if not 1e-60 < abs(matrix).max() < 1e60 and matrix.count_nonzero():
            raise Unsupported("a scale, or a pipeline, that stretches by more than 1e60")
        if sparse.issparse(form.slopes):
            return sparse.csr_array(form.slopes @ matrix)
        matrix = matrix.toarray() if matrix.nnz > 8 * sum(matrix.shape) else matrix
        gradients, step = (
            np.empty((len(form.slopes), matrix.shape[1])),
            1 + 2**18 // len(form.shift),
        )
        for at in range(0, len(gradients), step):
            gradients[at : at + step] = (form.slopes[at : at + step] - form.shift) @ matrix
        return gradients

    def block_size(self, itemsize: int, threads: int, products_per_input: int) -> int:
        """Return how many inputs one thread should score at a time."""
        count, width = self.form.slopes.shape
        # Each block is a pass over the points, so a large set gets room in proportion.
        memory = max(_PRODUCT_BYTES, 1.1 * count * width) / threads
        memory = min(memory, _CACHED_BYTES * max(1, (width / 32) ** 2))
        products = min(memory / itemsize, _BLOCK_WORK / (itemsize * width)) / count
        return int(np.clip(products / products_per_input, 1, 256))

    def centred(self, rows: np.ndarray) -> np.ndarray:
        return self.form.inputs.features(rows) - self.form.origin

    def shared_error(self, rows: np.ndarray, centred: np.ndarray) -> np.ndarray:
        """Bound the part of a score's rounding error that all points share, near each input.

        Returns (m, 3) coefficients of a polynomial in the radius.
        """
        error = self.form.rounding
        input_error, scaled = self.jacobian.rounding_error(rows, error.units), centred * error.units
        length = np.sqrt(np.einsum("ij,ij->i", scaled, scaled)) + input_error
        row_sum = 1.0
        if error.metric is not None:
            row_sum = (np.abs(error.metric) / np.outer(error.units, error.units)).sum(axis=1).max()
        # A distance D grows to at most D + r, and (D + r)^2 / 2 <= D^2 + r^2. Each point adds
        # its own `points[i] - 2 * relative * score_i`. The small constants cover underflow.
        quadratic = error.quadratic + error.relative * row_sum
        constant = error.constant + (error.linear + quadratic * length) * length
        linear = (error.linear + 2 * error.quadratic * length) * self._lipschitz
        return np.column_stack(
            np.broadcast_arrays(
                constant + 1.001 * self._longest * input_error + 1e-280,
                linear + 1.001 * self._longest * self._error_rate + 1e-135,
                quadratic * self._lipschitz**2,
            )
        )


def products(vectors: Any, matrix: Any, memory: np.ndarray | None = None) -> np.ndarray:
    """Return `vectors @ matrix.T` as a C-ordered array, in `memory` if that is large enough."""
    if sparse.issparse(matrix):
        return (sparse.csr_array(vectors) @ matrix.T).toarray(order="C")
    if isinstance(matrix, ScaledRows):
        whole, step = np.empty((len(vectors), len(matrix))), 1 + (1 << 17) // matrix.shape[1]
        for at in range(0, len(matrix), step):
            np.matmul(vectors, matrix[at : at + step].T, whole[:, at : at + step])
        return whole
    size = len(vectors) * len(matrix)
    out = memory[:size] if memory is not None and size <= len(memory) else None
    return np.matmul(
        vectors, matrix.T, out if out is None else out.reshape(-1, len(matrix)), order="C"
    )
