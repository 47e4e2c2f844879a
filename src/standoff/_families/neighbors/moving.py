"""A `KnnModel` under one threat: its slopes along the changes that are allowed."""

from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.errors import Unsupported
from standoff._domains.rules import Rules
from standoff._families.neighbors.form import KnnModel
from standoff._families.neighbors.headroom import Headroom
from standoff._preprocess.jacobian import Jacobian
from standoff._search.vectors import stored


class MovingRanking:
    """A change `d` adds `(slopes[i] - shift) @ d` to the score of row `i`."""

    def __init__(self, form: KnnModel, rules: Rules) -> None:
        self.form, self.jacobian = form, Jacobian(form.inputs, rules)
        self.slopes, self.shift = form.slopes, form.shift
        if not self.jacobian.is_plain:
            self.slopes, self.shift = self._along_directions(), np.zeros(len(self.jacobian.columns))
        self.rows = stored(self.slopes, self.shift)
        self.headroom = Headroom(form.limit, self.jacobian)
        units = form.rounding.units
        self._drift_rate = self.jacobian.drift_rate(units)
        self._speed = self.jacobian.speed(units) + self._drift_rate
        self._longest = float(form.lengths.max())

    def _along_directions(self) -> Any:
        form, across = self.form, self.jacobian.directions.T
        if not 1e-60 < abs(across).max() < 1e60 and across.count_nonzero():
            raise Unsupported("a scale, or a pipeline, that stretches by more than 1e60")
        if sparse.issparse(form.slopes):
            return sparse.csr_array(form.slopes @ across)
        across = across.toarray() if across.nnz > 8 * sum(across.shape) else across
        slopes = np.empty((len(form.slopes), across.shape[1]))
        step = 1 + (1 << 18) // across.shape[0]
        for start in range(0, len(slopes), step):
            slopes[start : start + step] = (form.slopes[start : start + step] - form.shift) @ across
        return slopes

    def centred(self, points: np.ndarray) -> np.ndarray:
        return self.form.inputs.features(points) - self.form.origin

    def slack(self, points: np.ndarray, centred: np.ndarray) -> np.ndarray:
        """Bound the error that all rows share, near each of these inputs.

        Returns (m, 3) coefficients of a polynomial in the size of the change.
        """
        error, speed = self.form.rounding, self._speed
        drift, scaled = self.jacobian.drift(points, error.units), centred * error.units
        length = np.sqrt(np.einsum("ij,ij->i", scaled, scaled)) + drift
        mixing = 1.0
        if error.metric is not None:
            mixing = (np.abs(error.metric) / np.outer(error.units, error.units)).sum(axis=1).max()
        # A distance D grows to at most D + r, and (D + r)^2 / 2 <= D^2 + r^2. Each row adds
        # its own `rows[i] - 2 * relative * score_i`. The floors cover underflow.
        quadratic = error.quadratic + error.relative * mixing
        constant = error.constant + (error.linear + quadratic * length) * length
        linear = (error.linear + 2 * error.quadratic * length) * speed
        return np.column_stack(
            np.broadcast_arrays(
                constant + 1.001 * self._longest * drift + 1e-280,
                linear + 1.001 * self._longest * self._drift_rate + 1e-135,
                quadratic * speed**2,
            )
        )
