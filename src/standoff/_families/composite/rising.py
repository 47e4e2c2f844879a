"""Probabilities that rise with one score, so that a cut-off on them is a cut-off on that score.

Rounding decides what happens on a level stretch of an isotonic calibration. So no formula gives the
cut: bisection on the calibration itself finds the two floats between which it lies.
"""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.svm import SVC, NuSVC

from standoff._core.errors import Unsupported
from standoff._families.composite import platt
from standoff._preprocess.columns import Ranks
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.probes import real_scores, require_agreement

_FAR = 1e30


class Rising(NamedTuple):
    model: Any
    method: str  # which gives the score
    chances: Callable[[np.ndarray], np.ndarray]  # of both classes, at some scores
    knots: np.ndarray  # scores between which the probabilities rise; in the scores' own dtype

    def cut(self, is_second: Callable[[np.ndarray], np.ndarray]) -> float:
        """Return the least score at which the probabilities give the second class."""
        ranks = Ranks(self.knots.dtype)

        def sides(places: np.ndarray) -> np.ndarray:
            return is_second(self.chances(ranks.values(places).astype(ranks.dtype)))

        ends = ranks.of(np.array([-_FAR, _FAR] if self.method == "decision_function" else [0, 1]))
        inside = self.knots[:-1] + np.diff(self.knots) * np.linspace(0, 1, 17)[:, None]
        near = ranks.of(self.knots) + np.array([[-1], [0], [1]])
        places = np.unique([*ends, *near.ravel(), *ranks.of(inside.ravel())]).clip(*ends)
        turns = np.flatnonzero(np.diff(own := sides(places)))
        if len(turns) != 1 or own[0]:
            raise Unsupported("probabilities that do not cross their cut-off once, on the way up")
        low, high = places[turns[0] : turns[0] + 2].tolist()
        while low + 1 < high:
            middle = (low + high) // 2
            low, high = (low, middle) if sides(np.array([middle]))[0] else (middle, high)
        return float(ranks.values(np.array(high)))


def rising_probability(model: Any, preprocess: Preprocessing) -> Rising | None:
    """A sigmoid calibration is not among these, since a formula gives its cut."""
    if type(model) in (SVC, NuSVC) and len(model.classes_) == 2 and model._probA.any():
        features, chances = preprocess.probed[1], partial(platt.chances, model)
        ours = chances(real_scores(features, model.decision_function)[:, 0])
        require_agreement(ours, real_scores(features, model.predict_proba), np.array(1e-9))
        knots = (logit(platt.curve()[0]) + model._probB[0]) / model._probA[0]
        return Rising(model, "decision_function", chances, np.sort(knots))
    if type(model) is not CalibratedClassifierCV or len(model.classes_) != 2:
        return None
    member, *others = model.calibrated_classifiers_
    if others or member.method == "sigmoid":
        return None
    given = _GivenScores() if hasattr(member.estimator, "decision_function") else _GivenChances()
    calibration, calibrator = copy(member), member.calibrators[0]
    calibration.estimator, given.classes_ = given, member.estimator.classes_
    method = "decision_function" if type(given) is _GivenScores else "predict_proba"
    with_dtype = _real_dtype(member.estimator, method, preprocess)
    knots = getattr(calibrator, "X_thresholds_", np.array([0.0, 1.0]))
    if knots.dtype.itemsize < with_dtype.itemsize:
        raise Unsupported("a calibration that was fitted in float32, and is given float64")
    return Rising(member.estimator, method, calibration.predict_proba, knots.astype(with_dtype))


def _real_dtype(model: Any, method: str, preprocess: Preprocessing) -> np.dtype:
    """Return the dtype of a model's scores. The first row that it takes shows it."""
    if not hasattr(preprocess, "space"):
        raise Unsupported("a calibration around a vectoriser (put the vectoriser in front)")
    if preprocess.space.widens and preprocess.space.table.has_single:
        raise Unsupported("a calibration of scores in two precisions (pass X as float64)")
    for row in range(min(len(preprocess.space), 32)):
        try:
            rows = preprocess.transformed(preprocess.space.values(np.array([row])))
            return real_scores(rows, getattr(model, method)).dtype
        except Unsupported:
            pass
    raise Unsupported("a model that raises on rows like these")


class _GivenScores(ClassifierMixin, BaseEstimator):
    """Stands in for the model inside a calibration. Its rows are its own answers."""

    classes_: np.ndarray

    def decision_function(self, scores: np.ndarray) -> np.ndarray:
        return scores


class _GivenChances(ClassifierMixin, BaseEstimator):
    classes_: np.ndarray

    def predict_proba(self, chances: np.ndarray) -> np.ndarray:
        return np.column_stack([1 - chances, chances])
