"""Reading the models for which added training rows can be counted.

A refit also refits the steps in front of the classifier. So each step must be one that added rows
cannot change, or a vectoriser whose new words the bound allows for.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import preprocessing
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array

from standoff._core.errors import Unsupported
from standoff._core.kl_neighbors import KLNeighborsClassifier
from standoff._core.mail import MailText
from standoff._domains.space import Space
from standoff._domains.table import Table
from standoff._families.neighbors.read.metrics import Metric, read_metric
from standoff._families.neighbors.read.settings import n_neighbors_of
from standoff._families.neighbors.read.sparse_rows import stored_rows
from standoff._families.text.read.tokens import tokeniser_of
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.steps import require_unchanged
from standoff._run.refits.naive_bayes import BayesCounts, Message
from standoff._run.refits.neighbors import NeighborVotes

_LEARN_NOTHING = (
    *(preprocessing.Normalizer, preprocessing.Binarizer),
    *(FrozenEstimator, HashingVectorizer, MailText),
)


@dataclass(frozen=True, eq=False)
class Neighbours:
    form: NeighborVotes
    steps: list[Any]
    units: np.ndarray
    any_order: bool
    limit: float

    def features(self, row: Any) -> Any:
        row = _scaled(stored_rows(_through(self.steps, row), self.any_order), self.units)
        if not abs(row).max() < self.limit:
            raise Unsupported("a row whose distances may overflow")
        return row


@dataclass(frozen=True, eq=False)
class Bayes:
    form: BayesCounts
    steps: list[Any]
    rules: Any
    cut: float | None  # for Bernoulli naive Bayes: a term is present where its value is above this

    def message(self, row: Any) -> tuple[Message, Any]:
        """Return a row's terms and, where rows can be built from them, their columns or words."""
        if self.steps and type(self.steps[-1]) is CountVectorizer:
            return self._words(next(iter(_through(self.steps[:-1], row))))
        features = check_array(_through(self.steps, row), accept_sparse="csr")
        if self.cut is not None:
            features = preprocessing.binarize(features, threshold=self.cut)
        features = sparse.csr_array(stored_rows(features, any_order=True), copy=True)
        features.eliminate_zeros()
        if not (features.data > 0).all():
            raise Unsupported("a negative count")
        at, known = features.indices, np.ones(features.nnz, bool)
        most, integer, terms = known * (np.inf if self.cut is None else 1.0), known, None
        if not self.steps and self.cut is None:
            most, integer, terms = self.rules.high[at].clip(0), self.rules.integer[at], at
        return Message(features.data, self.form.seen[:, at], known, most, integer, at), terms

    def _words(self, text: Any) -> tuple[Message, list[str]]:
        vectoriser, listed = self.steps[-1], self.rules.listed
        counts, places = Counter(vectoriser.build_analyzer()(text)), vectoriser.vocabulary_
        terms = [term for term in counts if self.form.grows or term in places]
        at = np.array([places.get(term, -1) for term in terms], int)
        binary, known = vectoriser.binary or self.cut is not None, at >= 0
        usable = [listed is None or set(term.split(" ")) <= listed.keys() for term in terms]
        most = np.where(usable, 1.0 if binary or not self.rules.repeat else np.inf, 0.0)
        own = np.array([1 if binary else counts[term] for term in terms], float)
        seen, integer = self.form.seen[:, at] * known, np.ones(len(terms), bool)
        return Message(own, seen, known, most, integer, at[known]), terms


def read_refittable(model: Any, space: Any, rules: Any, length: float | None) -> Neighbours | Bayes:
    """Read a fitted model, or raise `Unsupported`."""
    *steps, classifier = _parts(model)
    # Only then do the rules on a coordinate hold for the model's column in the same place.
    all_numbers = isinstance(space, Space) and space.table.width == len(space.table.all_columns)
    if type(classifier) in (KNeighborsClassifier, KLNeighborsClassifier):
        for place, step in enumerate(steps):
            if not (place == 0 and all_numbers and _spans_the_bounds(step, rules)):
                _require_fixed(step)
        return _neighbours(classifier, steps, rules if all_numbers and not steps else None)
    if not (steps or all_numbers):
        raise Unsupported(f"a refit of {type(classifier).__name__} on columns that are not numbers")
    if type(classifier) is BernoulliNB:
        length = classifier.n_features_in_ if length is None else length
    if type(classifier) in (MultinomialNB, ComplementNB, BernoulliNB) and length is not None:
        return _bayes(classifier, steps, rules, length)
    raise Unsupported(f"a refit of {type(classifier).__name__}")


def _parts(model: Any) -> list[Any]:
    require_unchanged(model)
    if type(model) is not Pipeline:
        return [model]
    return [p for _, step in model.steps if step not in (None, "passthrough") for p in _parts(step)]


def _require_fixed(step: Any) -> None:
    listed = type(step) is CountVectorizer and step.fixed_vocabulary_
    if not (listed or type(step) in _LEARN_NOTHING):
        raise Unsupported(f"how added rows change the {type(step).__name__}")


def _spans_the_bounds(step: Any, rules: Any) -> bool:
    """A scaler that goes by the extremes stays as it is, if no added row can pass them."""
    if type(step) is preprocessing.MinMaxScaler:
        least, most = step.data_min_, step.data_max_
    elif type(step) is preprocessing.MaxAbsScaler:
        least, most = -step.max_abs_, step.max_abs_
    else:
        return False
    alike = len(least) == len(rules.low) and least.dtype == np.float64
    return alike and bool((rules.low >= least).all() and (rules.high <= most).all())


def _through(steps: list[Any], rows: Any) -> Any:
    for step in steps:
        rows = step.transform(rows)
    return rows


def _scaled(rows: Any, units: np.ndarray) -> Any:
    return rows if (units == 1).all() else rows @ sparse.diags_array(units)


def _neighbours(classifier: Any, steps: list[Any], rules: Any) -> Neighbours:
    """rules: those on the model's own columns, if there are any."""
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
    form = NeighborVotes(
        points=points,
        labels=model._y.astype(np.int64),
        classes=len(model.classes_),
        n_neighbors=n_neighbors_of(model),
        quorum=int(getattr(classifier, "l", 1)),
        order=metric.order,
        unit=2.0**-24 if single else 2.0**-53,
        outermost=_outermost(points, metric, rules) if _may_use_balls(model) else 0.0,
    )
    return Neighbours(form, steps, metric.units, metric.any_order, metric.limit)


def _may_use_balls(model: Any) -> bool:
    """With more rows, "auto" can turn from brute force to a tree."""
    if sparse.issparse(model._fit_X):
        return False
    may_turn = model.algorithm == "auto" and model.n_features_in_ <= 15
    return bool(model._fit_method == "ball_tree" or (may_turn and model.metric == "seuclidean"))


def _outermost(points: Any, metric: Metric, rules: Any) -> float:
    """Return a length that no stored row passes, nor any that may be added."""
    width = points.shape[1]
    ends = np.inf if rules is None else np.maximum(abs(rules.low), abs(rules.high))[:width]
    if not np.max(ends) < metric.limit:
        raise Unsupported(
            "a ball tree, in which far rows can hide near ones (give bounds, or use brute force)"
        )
    corner = np.maximum(ends * metric.units, abs(points).max(axis=0))
    return float(np.linalg.norm(corner, metric.order))


def _bayes(model: Any, steps: list[Any], rules: Any, length: float) -> Bayes:
    alpha, complement = model.alpha, type(model) is ComplementNB
    if np.ndim(alpha) or not 1e-10 <= alpha < 1e10:
        raise Unsupported("naive Bayes with an alpha of 0, or one for each column")
    if complement and (model.norm or len(model.classes_) != 2):
        raise Unsupported("ComplementNB with norm=True, or with more than two classes")
    cut = getattr(model, "binarize", None)
    if type(model) is BernoulliNB and (cut is None or not 0 <= cut < (1 if steps else np.inf)):
        raise Unsupported(f"BernoulliNB with binarize={cut!r}")
    log_prior = None if model.fit_prior and model.class_prior is None else model.class_log_prior_
    grows = False
    if steps:
        vectoriser = _counter([step for step in steps if type(step) is not MailText])
        grows = type(vectoriser) is CountVectorizer and not vectoriser.fixed_vocabulary_
        length *= vectoriser.ngram_range[1] - vectoriser.ngram_range[0] + 1
    form = BayesCounts(
        alpha=float(alpha),
        seen=model.feature_count_,
        masses=(model.feature_count_ + alpha).sum(axis=1),
        sizes=model.class_count_,
        # For two classes, the complement of one is the other.
        log_prior=np.zeros(2) if complement else log_prior,
        grows=grows,
        length=length,
    )
    return Bayes(form, steps, rules, cut)


def _counter(steps: list[Any]) -> Any:
    """Return the one step, if it only counts words."""
    step = steps[-1]
    if len(steps) > 1 or type(step) not in (CountVectorizer, HashingVectorizer):
        raise Unsupported(f"how added rows change the {type(step).__name__}")
    tokeniser_of(step)
    if not 1 <= step.ngram_range[0] <= step.ngram_range[1]:
        raise Unsupported(f"the ngram_range {step.ngram_range!r}")
    if type(step) is HashingVectorizer:
        if step.norm is not None or step.alternate_sign:
            raise Unsupported("hashed counts that are signed or normalised")
    elif not step.fixed_vocabulary_:
        keeps_common = isinstance(step.max_df, float) and step.max_df == 1
        keeps_rare = step.min_df == 0 or (isinstance(step.min_df, int) and step.min_df == 1)
        if not (keeps_common and keeps_rare and step.max_features is None):
            raise Unsupported("a vocabulary that min_df, max_df or max_features may change")
    if np.dtype(step.dtype).itemsize < 4:
        raise Unsupported(f"counts of type {np.dtype(step.dtype)}, which can overflow")
    return step
