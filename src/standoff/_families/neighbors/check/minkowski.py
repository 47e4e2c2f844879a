"""Re-proving a triangle-inequality bound, in plain float64 NumPy.

The radius is its own certificate. The checker takes the form's error bounds as given, and works out
the rest for itself: the Lipschitz constant, each training point's least and greatest distance
within the radius, and the votes that those distances allow.
"""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from standoff._core.roundoff import DOUBLE
from standoff._core.threat import NORM_ORDERS
from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._domains.table import dense
from standoff._families.neighbors.check.separable.bound import separable_holds
from standoff._families.neighbors.form import COSINE, MinkowskiModel
from standoff._families.neighbors.overflow import overflow_radii, stays_in_range
from standoff._families.neighbors.separable import SeparableDistances
from standoff._preprocess.jacobian import Jacobian
from standoff._search.certificates import Proof
from standoff._search.task import UNKNOWN, Task

_CDIST_NAMES = {1.0: "cityblock", 2.0: "euclidean", np.inf: "chebyshev"}


class MinkowskiChecker:
    def __init__(self, form: MinkowskiModel, rules: Rules, workers: Workers) -> None:
        self.form, self.workers, self.jacobian = form, workers, Jacobian(form.inputs, rules)
        matrix = form.transform if form.transform.ndim == 2 else sparse.diags_array(form.transform)
        matrix, self.ones = sparse.csr_array(matrix), np.ones(len(form.transform))
        # For any order, ||v @ matrix|| <= |v|_1 * the largest row sum <= |v|_2 * this.
        self.gain = np.sqrt(len(self.ones)) * abs(matrix).sum(axis=1).max()
        self.separable = SeparableDistances.of(form, self.jacobian)
        exact = _operator_norm(
            self.jacobian.directions @ matrix, NORM_ORDERS[rules.norm] or 1.0, form.order or 2.0
        )
        self.lipschitz = (exact + self.gain * self.jacobian.rounding_error_slope(self.ones)) * (
            1 + 1e-10
        )

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        """Say for each row whether no perturbation under `lower` flips it."""
        form, features = self.form, self.form.inputs.features(task.rows)
        errors = self.gain * self.jacobian.rounding_error(task.rows, self.ones)
        in_range = overflow_radii(form.limit, self.jacobian, task.rows)

        def is_safe(row: int) -> bool:
            ends = self._cosine_ends if form.order == COSINE else self._minkowski_ends
            own, x = task.part(slice(row, row + 1)), features[row]
            with np.errstate(all="ignore"):
                if len(proofs[row][0]):
                    return self.separable is not None and separable_holds(
                        self.separable,
                        own,
                        self._distances(x),
                        lower[row],
                        in_range[row],
                        proofs[row],
                    )
                if task.norm == "l0":  # under 1, nothing changes
                    return bool(lower[row] <= 1)
                if not stays_in_range(lower[row], in_range[row]):
                    return False
                near, far = ends(x, lower[row], errors[row])
                if np.isnan(far).any() or np.isnan(near).any():
                    return False
                if form.values is not None:
                    return not _may_leave_band(form, own, near, far)
                return not _Vote(form, int(task.labels[row]), task.target, near, far).may_flip()

        safe = np.array(self.workers.map(is_safe, range(len(lower))), bool)
        return (safe | (task.labels == task.target)) & (lower <= self.jacobian.swap_costs(task))

    def _displacement(self, radius: float, error: float) -> float:
        """Bound how far the features that the model sees can be from the input's."""
        return error + (self.lipschitz * radius if self.lipschitz else 0.0)

    def _minkowski_ends(
        self, x: np.ndarray, radius: float, error: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the least and the greatest distance that the model may see to each point."""
        form, moved = self.form, self._displacement(radius, error)
        if moved == np.inf:
            return np.zeros(len(form.labels)), np.full(len(form.labels), np.inf)
        moved += 3 * form.underflow * form.ball_tree
        moved += form.cast_error and form.cast_error * np.linalg.norm(x, form.order)
        distances = self._distances(x)
        longest = distances.max() + moved
        moved += 4 * form.relative_error * longest + 1e-150
        ends = np.maximum(distances - moved, 0), distances + moved
        cancelled = 2 * (len(x) + 8) * DOUBLE * (2 * np.linalg.norm(x) + longest) ** 2
        for end, sign in zip(ends, (-1, 1), strict=True):
            if form.expands:
                end[:] = np.sqrt(np.maximum(end**2 + sign * cancelled, 0))
            # Above this, `underflow ** power` is lost in the rounding of `end ** power`.
            small = end < form.underflow * 2 ** (60 / form.power)
            powers = (end[small] / form.underflow) ** form.power + sign
            end[small] = form.underflow * np.maximum(powers, 0) ** (1 / form.power)
        return ends

    def _cosine_ends(
        self, x: np.ndarray, radius: float, error: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The same for one less the cosine. `x` turns by an angle with at most this `sine`."""
        form, length = self.form, np.linalg.norm(x)
        sine = self._displacement(radius, error) / length + 3 * form.underflow * form.ball_tree
        if not (length > 1e-5 and sine < 0.5):  # the model does not normalise a tiny input
            return np.zeros(len(form.labels)), np.full(len(form.labels), 3.0)
        cosine, cosines, ends = np.sqrt(1 - sine**2), 1 - self._distances(x), []
        for sign in (1, -1):
            start = np.clip(cosines + sign * form.relative_error, -1, 1)
            turned = start * cosine + sign * np.sqrt((1 - start) * (1 + start)) * sine
            turned[sign * start >= cosine] = sign  # it can turn all the way to the point, or away
            ends.append(np.maximum(1 - turned - sign * form.relative_error, 0))
        return ends[0], ends[1]

    def _distances(self, x: np.ndarray) -> np.ndarray:
        form, step = self.form, 1 + (1 << 18) // len(x)
        distances, transform = np.empty(len(form.labels)), form.transform
        for start in range(0, len(distances), step):
            points, out = dense(form.examples[start : start + step]), distances[start:][:step]
            if form.order == COSINE:
                lengths = np.sqrt(np.einsum("ij,ij->i", points, points) * (x @ x))
                out[:] = 1 - points @ x / np.where(lengths > 0, lengths, 1)
            elif form.order in _CDIST_NAMES and transform.ndim == 1 and (transform == 1).all():
                out[:] = cdist(x[None], points, _CDIST_NAMES[form.order])[0]
            else:
                gaps = (points - x) @ transform if transform.ndim == 2 else (points - x) * transform
                out[:] = _norm(gaps, form.order)
        return distances


def _may_leave_band(form: MinkowskiModel, task: Task, near: np.ndarray, far: np.ndarray) -> bool:
    """Say whether the weighted values of any possible top k reach an edge of one row's band.

    In any order of the points, the top k holds the first `m`, for some `m < k`, and its other
    members are no further than the next point, unless it is the first k.
    """
    assert form.values is not None
    k, order = form.n_neighbors, np.argsort(far, kind="stable")
    near, far, (slopes, offsets) = near[order], far[order], form.edges(task)
    for c, (slope, offset) in enumerate(zip(slopes[0], offsets[0], strict=True)):
        if c == task.labels[0] or task.target not in (UNKNOWN, c):
            continue
        values = slope * form.values[order]
        gains = values + offset + form.mean_error * (abs(values) + abs(offset)) + 1e-300
        if form.weighted:
            gains = gains / np.where(gains >= 0, near, far)
        for m in range(k):
            others = np.sort(gains[m:][near[m:] <= far[m]])[::-1][: k - m]
            if len(others) == k - m and not gains[:m].sum() + others.sum() < 0:
                return True
    return False


class _Vote:
    """The votes that are possible when each point's distance lies between `near` and `far`."""

    def __init__(
        self, form: MinkowskiModel, label: int, target: int, near: np.ndarray, far: np.ndarray
    ) -> None:
        self.form, self.label, self.target, self.near, self.far = form, label, target, near, far
        self.classes = np.arange(len(form.classes))

    def may_flip(self) -> bool:
        return self._may_flip_top_k() if self.form.n_neighbors else self._may_flip_ball()

    def _may_flip_ball(self) -> bool:
        form = self.form
        maybe, surely = self.near <= form.radius, self.far <= form.radius
        if not surely.any() and any(map(self._is_flip, form.outliers)):
            return True
        most = np.bincount(form.labels[maybe], self._weights(self.near[maybe]), len(self.classes))
        least = np.bincount(form.labels[surely], self._weights(self.far[surely]), len(self.classes))
        return any(
            self._may_win(c, most[c, None], least[None]).any()
            for c in filter(self._is_flip, np.flatnonzero(most).tolist())
        )

    def _may_flip_top_k(self) -> bool:
        """For each class and each count `t` of its points in the top k, bound every class's weight.

        The class does best with its `t` nearest points. Any point that is surely nearer than the
        last of those, or than the (k+1)-th of all, is then in the top k as well.
        """
        k, labels, near, far = self.form.n_neighbors, self.form.labels, self.near, self.far
        nearest = np.argpartition(far, k - 1)[:k]  # no other point can be forced in
        kth_far, next_near = far[nearest].max(), np.partition(np.append(near, np.inf), k)[k]
        votes = labels[nearest, None] == self.classes
        weights = votes * self._weights(far[nearest])[:, None]
        possible = near <= kth_far
        near, labels = near[possible], labels[possible]
        for c in filter(self._is_flip, np.unique(labels).tolist()):
            own = np.sort(near[labels == c])[:k]
            taken = np.arange(1, len(own) + 1)
            forced = (far[nearest] < np.maximum(own, next_near)[:, None]).astype(float)
            counts, least = forced @ votes, forced @ weights
            third_class = np.sum((labels != c) & (labels != self.label))
            unfilled = np.maximum(k - taken - third_class - counts[:, self.label], 0)
            least[:, self.label] += unfilled * self._weights(kth_far)
            fits = taken + counts.sum(axis=1) - counts[:, c] <= k
            if (fits & self._may_win(c, np.cumsum(self._weights(own)), least)).any():
                return True
        return False

    def _is_flip(self, label: int) -> bool:
        return bool(label != self.label and self.target in (UNKNOWN, label))

    def _weights(self, distances: np.ndarray) -> np.ndarray:
        return 1 / distances if self.form.weighted else np.ones_like(distances)

    def _may_win(self, c: int, most: np.ndarray, least: np.ndarray) -> np.ndarray:
        """Say, case by case, whether class `c` may beat the label; under a target, all others."""
        others = self.classes[self.classes != c] if self.target != UNKNOWN else [self.label]
        most, least = most[:, None], least[:, others]
        if self.form.weighted:
            return ~(most * (1 + 1e-6) < least).any(axis=1)
        loses_tie = self.form.ties_to_first & (c > self.classes[others])
        return ~((most < least) | ((most == least) & loses_tie)).any(axis=1)


def _operator_norm(matrix: sparse.csr_array, source: float, order: float) -> float:
    """Bound `||d @ matrix||_order` over `||d||_source <= 1`, by the least of three inequalities."""
    matrix = sparse.csr_array(matrix)
    matrix.eliminate_zeros()
    if matrix.nnz == 0:
        return 0.0
    rows = np.array([_norm(row, order) for row in np.split(matrix.data, matrix.indptr[1:-1])])
    # With 1/s = max(0, 1/p - 1/source), Hölder gives ||d * rows||_p <= ||rows||_s. The norm is at
    # most that for p = 1, and equal to it for p = order where no two rows share a column.
    disjoint = len(np.unique(matrix.indices)) == matrix.nnz
    inverse = max(0.0, (1 / order if disjoint else 1) - 1 / source)
    bound = float(_norm(rows, 1 / inverse if inverse else np.inf))
    if disjoint or max(matrix.shape) > 3000:
        return bound
    into_euclidean = matrix.shape[0] ** max(0.0, 0.5 - 1 / source)
    out_of_euclidean = matrix.shape[1] ** max(0.0, 1 / order - 0.5)
    return min(bound, into_euclidean * out_of_euclidean * np.linalg.norm(matrix.toarray(), 2))


def _norm(vectors: np.ndarray, order: float) -> np.ndarray:
    """Return the norm along the last axis, with no overflow or underflow in its powers."""
    sizes = np.abs(vectors)
    top = sizes.max(axis=-1, initial=1e-300, keepdims=True)
    if order == np.inf:
        return top[..., 0]
    return top[..., 0] * ((sizes / top) ** order).sum(axis=-1) ** (1 / order)
