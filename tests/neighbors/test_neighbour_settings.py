"""Settings that `predict` reads afresh on some of its paths, and as fitted on the others."""

from copy import deepcopy

import numpy as np
import pytest
from sklearn.neighbors import BallTree, KNeighborsClassifier, RadiusNeighborsClassifier

from standoff import KLNeighborsClassifier, StandoffError, Threat, measure
from tests.oracles.promises import assert_certified

POINTS = np.array([[3, 0], [2, 2.2], [0, 0], [4.5, 3.5]])
LABELS, INPUT = [0, 1, 0, 1], np.array([[3.0, 2.0]])
CHANGES = np.mgrid[-2:2:81j, -2:2:81j].reshape(2, -1).T
WEIGHTS = {"w": np.array([9.0, 0.1])}


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize(
    ("fitted", "changed", "proven"),
    [
        ({}, {"p": 1}, False),
        ({"p": 1}, {"p": 3}, False),
        ({}, {"metric": "chebyshev"}, False),
        ({"metric": "cosine"}, {"metric": "l2"}, False),
        ({"p": 3}, {"metric_params": WEIGHTS}, False),
        ({"p": 3, "metric_params": WEIGHTS}, {"metric_params": None}, False),
        ({"p": 1, "metric_params": {"p": 3}}, {}, False),
        ({"weights": "distance"}, {"weights": "uniform", "p": 1}, False),
        ({"p": 1}, {"p": 2}, True),
        ({"p": 1}, {"metric": "manhattan"}, True),
        ({"p": 3, "metric_params": WEIGHTS}, {}, True),
        ({}, {"weights": "distance", "n_neighbors": 3, "p": 1}, True),
        ({}, {"algorithm": "kd_tree"}, True),
        ({"algorithm": "kd_tree"}, {"algorithm": "brute", "p": 1}, True),
    ],
)
def test_a_setting_changed_after_fit_is_followed_or_named(fitted, changed, proven):
    model = KNeighborsClassifier(1, algorithm="brute").set_params(**deepcopy(fitted))
    model.fit(POINTS, LABELS).set_params(**deepcopy(changed))
    model.predict(INPUT)  # This writes `p` into `metric_params`.
    result = measure(model, INPUT, queries=100)
    assert_certified(result, model)
    assert (result.lower[0] > 0) == proven
    assert proven or "fit it again" in result.note[0]
    for layout in "CF":
        flips = model.predict(np.array(INPUT + CHANGES, order=layout)) != result.label[0]
        assert result.lower[0] <= np.linalg.norm(CHANGES[flips], axis=1).min(initial=np.inf)


@pytest.mark.parametrize("target", [None, 2])
@pytest.mark.parametrize("when", ["before fit", "after fit"])
def test_an_outlier_label_may_be_taken_for_a_position(when, target):
    model = RadiusNeighborsClassifier(1.0, metric="manhattan", algorithm="brute")
    model.set_params(outlier_label=1 if when == "before fit" else None)
    model.fit(np.array([[0.0], [10.0]]), [1, 2]).set_params(outlier_label=1)
    result = measure(model, np.zeros((1, 1)), threat=Threat(target=target))
    assert_certified(result, model)
    assert result.lower[0] == pytest.approx(1)


def test_an_outlier_label_is_a_label_where_there_is_no_shortcut():
    model = RadiusNeighborsClassifier(1.0, outlier_label=1).fit([[0.0], [10.0]], [1, 2])
    assert measure(model, [[0.0]]).lower[0] == pytest.approx(9)


@pytest.mark.parametrize(
    ("model", "setting"),
    [
        (KNeighborsClassifier(1), {"n_neighbors": None}),
        (KNeighborsClassifier(1), {"n_neighbors": 0}),
        (KNeighborsClassifier(1), {"n_neighbors": 1.5}),
        (RadiusNeighborsClassifier(), {"radius": None}),
        (RadiusNeighborsClassifier(), {"radius": -1.0}),
    ],
)
def test_a_setting_that_cannot_predict_is_named(model, setting):
    with pytest.raises(StandoffError, match=f"{min(setting)}=.* Set it to"):
        measure(model.fit(POINTS, LABELS).set_params(**setting), INPUT)


def test_a_radius_whose_square_rounds_in_its_own_dtype_is_named():
    model = RadiusNeighborsClassifier(np.float32(2.1), algorithm="brute").fit(POINTS, LABELS)
    assert "Python float" in measure(model, INPUT, queries=20).note[0]


def test_a_quorum_changed_to_a_fraction_is_named():
    model = KLNeighborsClassifier(3, 2).fit(POINTS, LABELS).set_params(l=2.5)
    assert "l=2.5" in measure(model, INPUT, queries=20).note[0]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_model_that_was_fitted_on_a_search_tree_goes_by_its_metric(metric):
    X = np.random.default_rng(0).normal(size=(50, 3))
    model, rows = KNeighborsClassifier(1).fit(X, X[:, 0] > 0), X[:3] + 0.1
    expected = measure(model, rows)
    result = measure(model.fit(BallTree(X, metric=metric), X[:, 0] > 0), rows, queries=50)
    if metric == "euclidean":
        assert result.exact.all()
        np.testing.assert_allclose(result.upper, expected.upper, rtol=1e-6)
    else:
        assert (result.lower == 0).all()
        assert "a search tree with another metric" in result.note[0]
