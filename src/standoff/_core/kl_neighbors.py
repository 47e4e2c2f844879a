"""Nearest neighbours that answer only when enough of them agree."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from standoff._core.errors import BadParameter
from standoff._core.labels import with_label


def _is_label(value: Any) -> bool:
    """NaN equals no label, itself included, and a fraction would be taken for a score."""
    if isinstance(value, str | Integral | np.bool_):
        return True
    return isinstance(value, Real) and float(value).is_integer()


class KLNeighborsClassifier(ClassifierMixin, BaseEstimator):
    """The (k, l) rule: the commonest class among the `k` nearest rows, if `l` of them agree on it.

    Otherwise the answer is `abstain_label`: text or a whole number. By default that is "abstain"
    among text labels, and among numbers -1, or one less than the least label if that is negative.
    `abstain_label_` holds the label in use. Distance is Euclidean, and a tied vote goes to the
    first class.
    """

    def __init__(self, k: int = 5, l: int = 3, *, abstain_label: Any = None) -> None:  # noqa: E741
        self.k = k
        self.l = l
        self.abstain_label = abstain_label

    def fit(self, X: Any, y: Any) -> "KLNeighborsClassifier":
        whole = isinstance(self.k, Integral) and isinstance(self.l, Integral)
        if not (whole and 1 <= self.l <= self.k):
            raise BadParameter(
                f"l={self.l!r} of k={self.k!r} neighbours cannot agree. "
                "Choose whole numbers with 1 <= l <= k."
            )
        if not (self.abstain_label is None or _is_label(self.abstain_label)):
            raise BadParameter(
                f"abstain_label={self.abstain_label!r} cannot stand among labels. "
                "Choose text or a whole number."
            )
        X, y = validate_data(self, X, y, accept_sparse="csr")
        if self.k > len(y):
            raise BadParameter(
                f"k={self.k} is more than the number of rows (n_samples = {len(y)}). Lower k."
            )
        self.neighbors_ = KNeighborsClassifier(self.k).fit(X, y)
        self.classes_ = self.neighbors_.classes_
        self.abstain_label_ = self.abstain_label
        if self.abstain_label is None:
            text = isinstance(self.classes_[0], str)
            self.abstain_label_ = "abstain" if text else min(int(self.classes_[0]), 0) - 1
        if self.abstain_label_ in self.classes_.tolist():
            raise BadParameter(
                f"{self.abstain_label_!r} is one of the classes. Choose another abstain_label."
            )
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", reset=False)
        votes = np.rint(self.neighbors_.predict_proba(X) * self.neighbors_.n_neighbors)
        agreed = votes.max(axis=1) >= self.l
        answers = with_label(self.classes_, self.abstain_label_)
        return answers[np.where(agreed, votes.argmax(axis=1), len(self.classes_))]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, with an abstention counted as wrong."""
        return float(np.average(self.predict(X) == column_or_1d(y), weights=sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
