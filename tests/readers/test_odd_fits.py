"""Classifiers whose fit left them with other outputs than their classes suggest."""

import numpy as np
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.svm import SVC

from standoff import measure

X, y = np.arange(12.0)[:, None], np.arange(12) // 4


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_an_svc_that_lost_a_class_to_its_weights(kernel):
    model = SVC(kernel=kernel).fit(X, y, sample_weight=1.0 * (y != 1))

    result = measure(model, X, queries=20)

    np.testing.assert_array_equal(result.label, model.predict(X))
    assert "a weight of zero on a whole class" in result.note[0]


def test_a_ridge_classifier_with_several_labels_to_a_row():
    model = RidgeClassifier().fit(X, np.column_stack([y == 0, y < 2, y == 2]))
    result = measure(model, X)
    np.testing.assert_array_equal(result.label, model.predict(X))
    with np.errstate(divide="ignore"):  # one label never changes
        margins = abs(model.decision_function(X)) / np.linalg.norm(model.coef_, axis=1)
    np.testing.assert_allclose(result.lower, margins.min(axis=1), rtol=1e-6)
