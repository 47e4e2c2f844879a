"""Every study of training refuses bad input in the same words."""

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import standoff
from standoff import StandoffError
from tests.studies.cases import clouds

X, y = clouds(40)
MODEL = LogisticRegression().fit(X, y)
STUDIES = {
    "poison": lambda model, X_train, y_train, **k: standoff.poison(
        model, X_train, y_train, X[:1], **k
    ),
    "degrade": lambda *given, **k: standoff.degrade(*given, X, y, **{"fraction": 0.1} | k),
    "harden": lambda *given, **k: standoff.harden(*given, **{"threat": "l2", "budget": 1} | k),
    "sanitize": lambda *given, **k: standoff.sanitize(*given, X, y, **k),
}


class Uncloneable(LogisticRegression):
    def __init__(self, strength=1.0):
        super().__init__(C=strength)
        self.strength = strength + 1


class NeedsWeights(LogisticRegression):
    def fit(self, X, y, weights):
        return super().fit(X, y, weights)


@pytest.mark.parametrize("study", STUDIES)
def test_models_and_rows_that_do_not_fit(study):
    for cause, given in {
        "cannot be cloned and refitted": (MODEL.predict, X, y),
        "is not fitted": (LogisticRegression(), X, y),
        "cannot be cloned, so": (Uncloneable().fit(X, y), X, y),
        "FrozenEstimator": (FrozenEstimator(MODEL), X, y),
        "pass fit=": (NeedsWeights().fit(X, y, None), X, y),
        "X_train has 5 columns": (MODEL, X[:, :5], y),
        "X_train has 40 rows": (MODEL, X, y[:-1]),
        "y_train holds the label 2": (MODEL, X, y * 2),
        "y_train holds labels such as": (MODEL, X, y.astype(str)),
        "no row of the model's class 1": (MODEL, X, y * 0),
        "NaN": (MODEL, X * np.nan, y),
    }.items():
        with pytest.raises(StandoffError, match=cause):
            STUDIES[study](*given)


@pytest.mark.parametrize("study", ["poison", "degrade", "harden"])
def test_rows_that_give_another_model(study):
    with pytest.raises(StandoffError, match="differs from the model on"):
        STUDIES[study](MODEL, X, 1 - y)


@pytest.mark.parametrize(
    ("study", "option", "cause"),
    [
        *(("degrade", {"fraction": bad}, "from 0 to 1") for bad in (-0.1, 3, np.nan, "0.1")),
        ("degrade", {"label": 5}, "not one of the model's classes"),
        ("poison", {"length": 5}, "length is for texts"),
        ("poison", {"budget": 1.5}, "whole number"),
        ("harden", {"budget": -1}, "0 or more"),
        ("harden", {"max_loss": 2}, "from 0 to 1"),
        ("harden", {"valid": X}, "the pair"),
        ("sanitize", {"fit": 3}, "must be a function"),
    ],
)
def test_bad_options(study, option, cause):
    with pytest.raises(StandoffError, match=cause):
        STUDIES[study](MODEL, X, y, **option)


def test_neighbours_know_how_many_rows_they_had():
    with pytest.raises(StandoffError, match="fitted on 40 rows, but X_train has 39"):
        STUDIES["poison"](KNeighborsClassifier().fit(X, y), X[1:], y[1:])


def test_fit_stands_in_for_the_models_own():
    def fit(model, X, y):
        return model.fit(X, y, 1 + y)

    model = fit(NeedsWeights(), X, y)
    result = STUDIES["poison"](model, X, y, fit=fit)
    assert np.isfinite(result.upper[0])
    assert standoff.check(result, model, train=(X, y), fit=fit).proved == 1
