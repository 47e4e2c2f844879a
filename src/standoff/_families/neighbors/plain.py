"""`Neighbors`: the plain description of a third party's k-nearest-neighbour classifier."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import pairwise_distances
from sklearn.utils import gen_batches

from standoff._core.errors import StandoffError, Unsupported, suggestion
from standoff._core.family import Form
from standoff._core.roundoff import DOUBLE, SINGLE
from standoff._domains.table import dense
from standoff._families.neighbors.form import COSINE
from standoff._families.neighbors.read.forms import knn_form
from standoff._families.neighbors.read.metrics import OPAQUE, Metric
from standoff._families.neighbors.read.sparse_rows import require_plain_inputs, stored_rows
from standoff._families.neighbors.rows import squared_lengths
from standoff._preprocess.pipeline import Preprocessing

_ORDERS = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": np.inf, "cosine": COSINE}
_CELLS = 1 << 22  # in one array of distances, or one dense copy of some points
_PRODUCTS = 1 << 25  # in one array of rough ones
LEAST_SIFTED = 1 << 15  # points, from which rough products pick out those worth a distance


@dataclass(frozen=True, eq=False)
class Neighbors:
    """A k-nearest-neighbour classifier: the `k` points nearest to an input each cast one vote.

    `points` is a 2-D array or sparse matrix with one training point in each row, in the space that
    the classifier sees, after any pipeline steps. `labels` has the class of each. `metric` is
    "euclidean", "manhattan", "chebyshev" or "cosine". Under the first and the last, brackets are
    exact. Under the other two, the lower bound is from the triangle inequality.

    The bounds hold whether your classifier sums differences or expands the square into
    `|x|^2 - 2 x.p + |p|^2`, in any order. Give `points` in the dtype in which it computes: if they
    or the inputs are float32, the bounds allow for float32 arithmetic. Its search must be exact,
    and no approximate index. Under the exact metrics a large C-ordered float32 array, which may be
    a `numpy.memmap`, is read where it lies.

    A tie in distance counts as a possible flip. So does a tie in the vote, as there can be for an
    even `k` or three classes, and a bracket may then stay open. Pass `ties_to_first=True` if a tied
    vote always goes to the first of the sorted classes, as by `numpy.bincount(votes).argmax()`.
    """

    points: Any
    labels: Any
    k: int = 1
    metric: str = "euclidean"
    ties_to_first: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "points", _checked_points(self.points))
        self._require_finite()
        count = self.points.shape[0]
        object.__setattr__(self, "labels", _checked_labels(self.labels, count))
        if isinstance(self.k, bool) or not isinstance(self.k, Integral) or not 1 <= self.k <= count:
            raise StandoffError(
                f"Neighbors has k={self.k!r}. Give a whole number from 1 to {count}, the number of "
                "its points."
            )
        if not isinstance(self.metric, str) or self.metric not in _ORDERS:
            raise StandoffError(
                f"Neighbors does not know the metric {self.metric!r}. "
                + suggestion(self.metric, _ORDERS)
            )
        if not isinstance(self.ties_to_first, bool | np.bool_):
            raise StandoffError(
                f"Neighbors has ties_to_first={self.ties_to_first!r}. Give True or False."
            )

    @property
    def classes(self) -> np.ndarray:
        """The distinct labels, sorted."""
        return self._coded[0]

    @cached_property
    def _coded(self) -> tuple[np.ndarray, np.ndarray]:
        classes = np.unique(self.labels)
        return classes, np.searchsorted(classes, self.labels).astype(np.int32)

    @cached_property
    def _squares(self) -> np.ndarray:
        """The points' squared lengths."""
        points = self.points.astype(float) if sparse.issparse(self.points) else self.points
        return squared_lengths(points, np.zeros(points.shape[1]))

    def predict(self, features: Any) -> np.ndarray:
        """Label each row of a 2-D array, in float64. Ties go to the first point, and class."""
        classes, codes = self._coded
        # By this name scikit-learn sums the squared differences, and does not expand them.
        metric = "sqeuclidean" if self.metric == "euclidean" else self.metric
        winners = [
            np.bincount(codes[near][np.argsort(distances, kind="stable")[: self.k]]).argmax()
            for near, distances in self._distances(features, metric)
        ]
        return classes[np.array(winners, int)]

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Return (rows, classes): 1 for each class that may win as near ties fall, else 0."""
        classes, codes = self._coded
        scores, power = np.zeros((len(features), len(classes))), 1 + (self.metric == "euclidean")
        for row, (near, distances) in enumerate(self._distances(features, self.metric)):
            powers = distances**power
            kth = np.partition(powers, self.k - 1)[self.k - 1]
            size = 1.0 if self.metric == "cosine" else np.sum(abs(features[row]) ** power)
            error = self._unit * (size + kth) + 1e-6 * kth
            sure = np.bincount(codes[near][powers < kth - error], minlength=len(classes))
            tied = np.bincount(codes[near][abs(powers - kth) <= error], minlength=len(classes))
            free = self.k - sure.sum()
            least = sure + np.maximum(free - (tied.sum() - tied), 0)
            most = sure + np.minimum(tied, free)
            scores[row] = most >= max(least.max(), 1)
            if self.ties_to_first:
                scores[row, 1:] *= most[1:] > np.maximum.accumulate(least)[:-1]
        return scores

    def compose(self, preprocess: Preprocessing) -> Form:
        """Return the form that the solvers take, behind these pipeline steps. standoff calls it."""
        inputs, any_order = preprocess.inputs, self.metric in ("euclidean", "cosine")
        self._require_width(inputs.matrix.shape[1])
        if preprocess.space.table.has_half or self.points.dtype == np.float16:
            raise Unsupported("distances that may be computed in float16 (use float32 or float64)")
        require_plain_inputs(preprocess, any_order)
        points = stored_rows(self.points, any_order, may_be_single=any_order)
        if self.metric == "cosine" and not self._squares.all():
            raise Unsupported("the metric 'cosine' on a point that is all zeros (leave it out)")
        # Even beside float64 inputs, the squared lengths of float32 points are float32 sums.
        single = np.float32 in (inputs.dtype, self.points.dtype)
        metric = Metric(
            order=_ORDERS[self.metric],
            units=np.ones(points.shape[1]),
            search=OPAQUE,
            ties_to_first=bool(self.ties_to_first),
            expands=self.metric == "euclidean",
            single=single,
            sums_single=single and self.metric != "chebyshev",
        )
        classes, codes = self._coded
        return knn_form(inputs, points, codes, classes, metric, int(self.k))

    @property
    def _unit(self) -> float:
        """A share of their size within which two distances count as tied."""
        return float(
            12 * (self.points.shape[1] + 16) * (SINGLE if self.points.dtype == "f" else DOUBLE)
        )

    def _distances(self, features: Any, metric: str) -> Iterator[tuple[Any, np.ndarray]]:
        """Yield for each row the points that may tie with its nearest, and their distances."""
        features = np.asarray(dense(features), np.float64)
        if features.ndim != 2 or not np.isfinite(features).all():
            raise StandoffError("Neighbors labels a 2-D array of finite numbers.")
        self._require_width(features.shape[1])
        count = self.points.shape[0]
        sifts = count >= LEAST_SIFTED and self.metric in ("euclidean", "cosine")
        sifts = sifts and not sparse.issparse(self.points) and self.points.dtype.char in "fd"
        size = 1 + (_PRODUCTS if sifts else _CELLS) // count
        for rows in gen_batches(len(features), size) if len(features) else ():
            if sifts:
                for row, near in zip(features[rows], self._sifted(features[rows]), strict=True):
                    yield near, self._all_pairs(row[None], near, metric)[0]
            else:
                for distances in self._all_pairs(features[rows], np.arange(count), metric):
                    yield slice(None), distances

    def _all_pairs(self, features: np.ndarray, near: np.ndarray, metric: str) -> np.ndarray:
        as_needed = (lambda part: part) if metric in ("euclidean", "cosine") else dense
        batches = gen_batches(len(near), 1 + _CELLS // features.shape[1])
        parts = (as_needed(self.points[near[at]]).astype(float, copy=False) for at in batches)
        return np.hstack([pairwise_distances(features, part, metric) for part in parts])

    def _sifted(self, features: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the points that products in their own dtype cannot put well behind the k-th."""
        squares, dtype, is_cosine = self._squares, self.points.dtype, self.metric == "cosine"
        step = max(1, min(64, len(squares) // (64 * self.k)))
        with np.errstate(all="ignore"):
            sizes = np.einsum("ij,ij->i", features, features)
            factors = (
                -1 / np.sqrt(squares + (squares == 0)) if is_cosine else np.array(-2)
            ).astype(dtype)
            offsets = np.array(0, dtype) if is_cosine else squares.astype(dtype)
            slacks = (4 * self._unit + 1e-5) * (
                np.sqrt(sizes) if is_cosine else 2 * (sizes + squares.max())
            )
            keys = features.astype(dtype) @ self.points.T
            keys *= factors
            keys += offsets
        for own, slack in zip(keys, slacks, strict=True):
            kth = np.partition(own[::step], self.k - 1)[self.k - 1]  # no nearer than the true one
            in_range = 1e-15 < slack < 1e15 and np.isfinite(own).all()
            yield np.flatnonzero(own <= kth + slack) if in_range else np.arange(len(own))

    def _require_finite(self) -> None:
        values = self.points
        if sparse.issparse(values):
            values = values.data
        elif values.dtype == np.float32:  # the squares are needed anyway, and cannot overflow
            values = self._squares
        if not np.isfinite(values).all():
            raise StandoffError(
                "Neighbors has points with NaN or infinity. Every value must be finite."
            )

    def _require_width(self, width: int) -> None:
        if width != self.points.shape[1]:
            raise StandoffError(
                f"Neighbors is given {width} columns, but its points have {self.points.shape[1]}. "
                "Give the points as the classifier sees them, after any pipeline steps."
            )


def _checked_points(given: Any) -> Any:
    wanted = "Give a 2-D array or sparse matrix of real numbers, with one point in each row."
    try:
        points = sparse.csr_array(given) if sparse.issparse(given) else np.asarray(given)
        points = points.astype(np.float64) if points.dtype == object else points
    except (TypeError, ValueError) as error:
        raise StandoffError(f"Neighbors cannot read its points ({error}). {wanted}") from None
    if points.ndim != 2 or 0 in points.shape or points.dtype.kind not in "biuf":
        raise StandoffError(
            f"Neighbors has points of shape {points.shape} and dtype {points.dtype}. {wanted}"
        )
    return points


def _checked_labels(given: Any, count: int) -> np.ndarray:
    try:
        labels = np.asarray(given)
        if labels.shape != (count,):
            raise StandoffError(
                f"Neighbors has {count} points, but labels of shape {labels.shape}. "
                "Give one label for each point."
            )
        if pd.isna(labels).any():
            raise StandoffError("Neighbors has a missing label. Leave that point out.")
        np.unique(labels)
    except (TypeError, ValueError) as error:
        raise StandoffError(
            f"Neighbors cannot sort its labels ({error}). Give all numbers, or all text."
        ) from None
    return labels
