"""Wrappers that do not simply pass on the label of the model inside."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.tree import DecisionTreeClassifier

from standoff import measure


@pytest.mark.parametrize(
    "member",
    [FixedThresholdClassifier(LogisticRegression(), threshold=0.9), NearestCentroid()],
    ids=["cut-off", "centroids"],
)
def test_two_class_all_vs_all_also_heeds_the_score_of_its_member(member):
    random = np.random.default_rng(0)
    y = np.arange(200) % 2
    X = (random.normal(size=(200, 2)) + y[:, None]) * [1, 10]
    model = OneVsOneClassifier(member).fit(X, y)
    labels = model.predict(X)
    parted = np.flatnonzero(labels != model.estimators_[0].predict(X))
    distances = np.linalg.norm(X[:, None] - X, axis=2)
    nearest = np.where(labels[:, None] != labels, distances, np.inf).min(axis=1)
    assert len(parted)

    for row in [*parted[:3], *np.flatnonzero(labels == 0)[:3]]:
        result = measure(model, X[[row]], queries=2)
        assert result.label[0] == labels[row]
        assert result.lower[0] <= nearest[row]
        assert "a OneVsOneClassifier around" in result.note[0]


def noisy_line():
    random = np.random.default_rng(0)
    X = random.normal(size=(100, 1))
    return X, (X[:, 0] + random.normal(size=100) > 0) * 1


@pytest.mark.parametrize(
    "member",
    [
        RandomForestClassifier(10, random_state=0),
        DecisionTreeClassifier(min_samples_leaf=10),
        KNeighborsClassifier(10),
    ],
    ids=["forest", "tree", "neighbours"],
)
@pytest.mark.parametrize("threshold", [0.1, 0.2, 0.3, 0.7])
def test_one_vs_rest_takes_the_first_probability_from_the_second(member, threshold):
    """So a tie can go the other way: 1 - 0.9 is under 0.1."""
    model = FixedThresholdClassifier(OneVsRestClassifier(member), threshold=threshold, pos_label=0)
    line = np.linspace(-3, 3, 3001)[:, None]
    labels = model.fit(*noisy_line()).predict(line)
    rows, own = line[::100], labels[::100]
    nearest = np.where(own[:, None] != labels, abs(rows - line.T), np.inf).min(axis=1)
    result = measure(model, rows)
    assert (result.label == own).all()
    assert (result.lower <= nearest).all()
    assert result.exact.all()


def test_a_link_that_differs_from_the_models_gets_no_proof(monkeypatch):
    def steeper(self, X):
        return expit(np.outer(self.decision_function(X), [-2, 2]))

    model = LogisticRegression().fit(*noisy_line())
    monkeypatch.setattr(LogisticRegression, "predict_proba", steeper)
    result = measure(model, [[4.0], [3.5], [3.0], [2.5], [0.0]], threshold=0.8, queries=50)
    assert (result.lower == 0).all()
    assert "does not predict as its stored parameters say" in result.note[0]


def test_a_cut_on_a_score_that_differs_from_the_trees_gets_no_proof(monkeypatch):
    booster = GradientBoostingClassifier(n_estimators=5)
    model = FixedThresholdClassifier(booster, threshold=0.2, response_method="decision_function")
    model.fit(*noisy_line())
    kind, real = type(booster), type(booster).decision_function
    monkeypatch.setattr(kind, "decision_function", lambda self, X: 0.999 * real(self, X))
    monkeypatch.setattr(kind, "predict_proba", lambda s, X: expit(np.outer(real(s, X), [-1, 1])))
    assert measure(model, [[2.0]], queries=50).lower[0] == 0
