"""A lower bound on the injected rows that flip a vote of k nearest neighbours.

Wherever they lie, `j` injected rows in the top k leave the rest of it to the `k - j` nearest stored
rows, as Jia, Liu, Cao and Gong (2022) observe. Giving all of them one label is never worse than
mixing labels, so it is enough to try each `j` and each label. Stored rows whose distances rounding
cannot tell apart are ranked in the attacker's favour.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import preprocessing
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import pairwise_distances

from standoff._core.errors import Unsupported
from standoff._core.jit import entry
from standoff._core.mail import MailText
from standoff._core.structs import pointer_to
from standoff._domains.rules import Rules
from standoff._domains.space import Space
from standoff._domains.table import Table
from standoff._families.neighbors.read.metrics import Metric, read_metric
from standoff._families.neighbors.read.settings import n_neighbors_of
from standoff._families.neighbors.read.sparse_rows import stored_rows
from standoff._families.neighbors.vote import Vote, spare_votes
from standoff._preprocess.pipeline import Preprocessing
from standoff._run.refits.examples import transformed

_LEARN_NOTHING = (
    *(preprocessing.Normalizer, preprocessing.Binarizer),
    *(FrozenEstimator, HashingVectorizer, MailText),
)


@dataclass(frozen=True, eq=False, kw_only=True)
class NeighborVotes:
    steps: list[Any]
    metric: Metric
    points: Any  # float64 features of the training rows, dense or CSR
    labels: np.ndarray
    classes: int
    n_neighbors: int
    quorum: int
    unit: float  # the rounding of one operation in the model's search
    # A ball tree also measures distances to its nodes, which lie as far out as any row may.
    outermost: float

    def fewest(self, row: Any, label: int, target: int, allowed: np.ndarray) -> tuple[float, int]:
        """Bound the added rows that flip one row. Name the label that comes closest."""
        row = stored_rows(transformed(self.steps, row), self.metric.any_order)
        row = _scaled(row, self.metric.units)
        if not abs(row).max() < self.metric.limit:
            raise Unsupported("a row whose distances may overflow")
        low, high = self._distances(row)
        n_neighbors = self.n_neighbors
        near = np.flatnonzero(low <= np.partition(high, n_neighbors - 1)[n_neighbors - 1])
        low, high, labels = low[near], high[near], self.labels[near]
        lows, highs = np.append(np.sort(low), np.inf), np.append(-np.inf, np.sort(high))
        # From outside the top k, an added row may still change how the model breaks a tie.
        for added in range(n_neighbors + 1):
            kept = n_neighbors - added
            sure = np.bincount(labels[high < lows[kept]], minlength=self.classes)
            tied = np.bincount(labels[low <= highs[kept]], minlength=self.classes) - sure
            for code in allowed[np.argsort(-sure[allowed], kind="stable")].tolist():
                inside = sure + added * (np.arange(self.classes) == code)
                if _can_flip(Vote(n_neighbors, self.quorum, target, sure, inside, tied, label, 0)):
                    return max(added, 1), code
        return np.inf, int(allowed[0])

    def checksum(self) -> np.ndarray:
        """Return numbers that stand for the labelled rows, in whatever order those come."""
        weights = np.random.default_rng(0).uniform(1, 2, self.points.shape[1])
        sums = self.points @ weights, abs(self.points) @ weights
        return np.concatenate([own[np.lexsort((own, self.labels))] for own in sums])

    def _distances(self, row: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return a range for each distance, or its square, that holds the model's and ours."""
        order, error = self.metric.order, 16 * (self.points.shape[1] + 64) * self.unit
        if order == 0:  # cosine
            distances = pairwise_distances(row, self.points, "cosine")[0]
            is_tiny = np.minimum(self._lengths, _lengths(row, 2)) < 1e-5  # and is not normalised
            is_zero = np.minimum(self._lengths, _lengths(row, 2)) == 0
            error += 2.0 * (is_tiny & ~is_zero)
            return distances - error, distances + error
        reach = self._lengths.clip(self.outermost) + _lengths(row, order)
        floor = self.points.shape[1] * (1e-36 if self.unit > 1e-9 else 1e-300)  # for underflow
        if order == 2:
            distances = pairwise_distances(row, self.points, "euclidean")[0] ** 2
            error = error * reach**2 + floor
        else:
            name = "manhattan" if order == 1 else "minkowski"
            power = {} if order == 1 else {"p": order}
            distances = pairwise_distances(row, self.points, name, **power)[0]
            error = error * reach + floor ** (1 / (1 if order == np.inf else order))
        return distances - error, distances + error

    @cached_property
    def _lengths(self) -> np.ndarray:
        return _lengths(self.points, self.metric.order or 2)


def _lengths(rows: Any, order: float) -> np.ndarray:
    return (sparse.linalg.norm if sparse.issparse(rows) else np.linalg.norm)(rows, order, axis=1)


@entry
def _can_flip(vote: Vote) -> bool:
    return spare_votes(pointer_to(vote)) >= 0


def read_neighbors(classifier: Any, steps: list[Any], rules: Rules | None) -> NeighborVotes:
    """rules: those on the columns that the first step takes, if they are all numbers."""
    for place, step in enumerate(steps):  # A refit refits these too, so they must learn nothing.
        listed = type(step) is CountVectorizer and step.fixed_vocabulary_
        spans = place == 0 and rules is not None and _spans_the_bounds(step, rules)
        if not (listed or spans or type(step) in _LEARN_NOTHING):
            raise Unsupported(f"how added rows change the {type(step).__name__}")
    rules = None if steps else rules
    model = getattr(classifier, "neighbors_", classifier)
    if callable(model.weights) or (model.weights == "distance" and n_neighbors_of(model) > 1):
        raise Unsupported("votes that are weighted by distance")
    space = Space(Table(model._fit_X[:1]), {})
    metric = read_metric(model, Preprocessing([], space, space.rebuild).inputs)
    if metric.matrix is not None:
        raise Unsupported("added rows under the metric 'mahalanobis'")
    points = _scaled(stored_rows(model._fit_X, metric.any_order), metric.units)
    if not abs(points).max() < metric.limit:
        raise Unsupported("training values whose distances may overflow")
    single = model._fit_X.dtype == np.float32 and (metric.single or bool(steps))
    return NeighborVotes(
        steps=steps,
        metric=metric,
        points=points,
        labels=model._y.astype(np.int64),
        classes=len(model.classes_),
        n_neighbors=n_neighbors_of(model),
        quorum=int(getattr(classifier, "l", 1)),
        unit=2.0**-24 if single else 2.0**-53,
        outermost=_outermost(points, metric, rules) if _may_use_balls(model) else 0.0,
    )


def _spans_the_bounds(step: Any, rules: Rules) -> bool:
    """A scaler that goes by the extremes stays as it is, if no added row can pass them."""
    if type(step) is preprocessing.MinMaxScaler:
        least, most = step.data_min_, step.data_max_
    elif type(step) is preprocessing.MaxAbsScaler:
        least, most = -step.max_abs_, step.max_abs_
    else:
        return False
    alike = len(least) == len(rules.low) and least.dtype == np.float64
    return alike and bool((rules.low >= least).all() and (rules.high <= most).all())


def _scaled(rows: Any, units: np.ndarray) -> Any:
    return rows if (units == 1).all() else rows @ sparse.diags_array(units)


def _may_use_balls(model: Any) -> bool:
    """With more rows, "auto" can turn from brute force to a tree."""
    if sparse.issparse(model._fit_X):
        return False
    may_turn = model.algorithm == "auto" and model.n_features_in_ <= 15
    return bool(model._fit_method == "ball_tree" or (may_turn and model.metric == "seuclidean"))


def _outermost(points: Any, metric: Metric, rules: Rules | None) -> float:
    """Return a length that no stored row passes, nor any that may be added."""
    width = points.shape[1]
    ends = np.inf if rules is None else np.maximum(abs(rules.low), abs(rules.high))[:width]
    if not np.max(ends) < metric.limit:
        raise Unsupported(
            "a ball tree, in which far rows can hide near ones (give bounds, or use brute force)"
        )
    corner = np.maximum(ends * metric.units, abs(points).max(axis=0))
    return float(np.linalg.norm(corner, metric.order))
