"""`Neighbors`: the plain description of a third party's k-nearest-neighbour classifier."""

from collections.abc import Iterator
from dataclasses import dataclass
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
from standoff._preprocess.pipeline import Preprocessing

_ORDERS = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": np.inf, "cosine": COSINE}
_CELLS = 1 << 22  # in one array of distances, or one dense copy of some points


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
    and no approximate index.

    Your rule for ties is not known, so a tie in distance or in the vote counts as a possible flip.
    Where the vote can tie, as it can for an even `k`, a bracket may therefore stay open.
    """

    points: Any
    labels: Any
    k: int = 1
    metric: str = "euclidean"

    def __post_init__(self) -> None:
        object.__setattr__(self, "points", _checked_points(self.points))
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

    @property
    def classes(self) -> np.ndarray:
        """The distinct labels, sorted."""
        return np.unique(self.labels)

    def predict(self, features: Any) -> np.ndarray:
        """Label each row of a 2-D array, in float64. Ties go to the first point, and class."""
        classes, codes = np.unique(self.labels, return_inverse=True)
        # By this name scikit-learn sums the squared differences, and does not expand them.
        metric = "sqeuclidean" if self.metric == "euclidean" else self.metric
        winners = [
            np.bincount(codes[np.argsort(distances, kind="stable")[: self.k]]).argmax()
            for distances in self._distances(features, metric)
        ]
        return classes[np.array(winners, int)]

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Return (rows, classes): 1 for each class that may win as near ties fall, else 0."""
        classes, codes = np.unique(self.labels, return_inverse=True)
        unit = 12 * (features.shape[1] + 16) * (SINGLE if self.points.dtype == "f" else DOUBLE)
        scores, power = np.zeros((len(features), len(classes))), 1 + (self.metric == "euclidean")
        for row, distances in enumerate(self._distances(features, self.metric)):
            powers = distances**power
            kth = np.partition(powers, self.k - 1)[self.k - 1]
            size = 1.0 if self.metric == "cosine" else np.sum(abs(features[row]) ** power)
            error = unit * (size + kth) + 1e-6 * kth
            sure = np.bincount(codes[powers < kth - error], minlength=len(classes))
            tied = np.bincount(codes[abs(powers - kth) <= error], minlength=len(classes))
            free = self.k - sure.sum()
            least = sure + np.maximum(free - (tied.sum() - tied), 0)
            scores[row] = sure + np.minimum(tied, free) >= max(least.max(), 1)
        return scores

    def compose(self, preprocess: Preprocessing) -> Form:
        """Return the form that the solvers take, behind these pipeline steps. standoff calls it."""
        inputs, any_order = preprocess.inputs, self.metric in ("euclidean", "cosine")
        self._require_width(inputs.matrix.shape[1])
        if preprocess.space.table.has_half or self.points.dtype == np.float16:
            raise Unsupported("distances that may be computed in float16 (use float32 or float64)")
        require_plain_inputs(preprocess, any_order)
        points = stored_rows(self.points, any_order)
        if self.metric == "cosine" and not abs(points).sum(axis=1).all():
            raise Unsupported("the metric 'cosine' on a point that is all zeros (leave it out)")
        # Even beside float64 inputs, the squared lengths of float32 points are float32 sums.
        single = np.float32 in (inputs.dtype, self.points.dtype)
        metric = Metric(
            order=_ORDERS[self.metric],
            units=np.ones(points.shape[1]),
            search=OPAQUE,
            expands=self.metric == "euclidean",
            single=single,
            sums_single=single and self.metric != "chebyshev",
        )
        classes, codes = np.unique(self.labels, return_inverse=True)
        return knn_form(inputs, points, codes.astype(np.int32), classes, metric, int(self.k))

    def _distances(self, features: Any, metric: str) -> Iterator[np.ndarray]:
        """Yield each row's distance to every point."""
        features = np.asarray(dense(features), np.float64)
        if features.ndim != 2 or not np.isfinite(features).all():
            raise StandoffError("Neighbors labels a 2-D array of finite numbers.")
        self._require_width(features.shape[1])
        count, width = self.points.shape
        as_needed = (lambda part: part) if metric in ("euclidean", "cosine") else dense
        for rows in gen_batches(len(features), 1 + _CELLS // count) if len(features) else ():
            parts = (as_needed(self.points[at]) for at in gen_batches(count, 1 + _CELLS // width))
            yield from np.hstack(
                [pairwise_distances(features[rows], part.astype(float), metric) for part in parts]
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
    if not np.isfinite(points.data if sparse.issparse(points) else points).all():
        raise StandoffError(
            "Neighbors has points with NaN or infinity. Every value must be finite."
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
