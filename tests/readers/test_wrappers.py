"""Wrappers that do not simply pass on the label of the model inside."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsOneClassifier
from sklearn.neighbors import NearestCentroid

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
