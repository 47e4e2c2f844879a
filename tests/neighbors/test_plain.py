"""`Neighbors`, as a third party's reader returns it."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from standoff import StandoffError, Threat, measure, register
from standoff._core import registry
from standoff._families.neighbors.plain import Neighbors
from tests.oracles.promises import ORDERS, assert_promises
from tests.oracles.seeds import SEEDS

METRICS = ["euclidean", "manhattan", "chebyshev", "cosine"]
GRID = np.dstack(np.meshgrid(*[np.linspace(0.01, 1, 100)] * 2)).reshape(-1, 2)


class Theirs(ClassifierMixin, BaseEstimator):
    """It expands the square in its points' dtype. Ties go to the last point, and the last class."""

    def __init__(self, k=1, metric="euclidean"):
        self.k, self.metric = k, metric

    def fit(self, X, y):
        self.points_ = X
        self.classes_, self.codes_ = np.unique(y, return_inverse=True)
        return self

    def predict(self, X):
        X, points = np.asarray(X, self.points_.dtype), self.points_
        if self.metric == "euclidean":
            distances = (
                (X**2).sum(1)[:, None] - 2 * (X[:, None] * points).sum(2) + (points**2).sum(1)
            )
        else:
            distances = cdist(X, points, self.metric.replace("manhattan", "cityblock"))
        votes = self.codes_[::-1][np.argsort(distances[:, ::-1], kind="stable")[:, : self.k]]
        counts = (votes[:, :, None] == np.arange(len(self.classes_))).sum(axis=1)
        return self.classes_[::-1][counts[:, ::-1].argmax(axis=1)]


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(registry._READERS, Theirs, None)  # so that it is taken out again
    register(Theirs)(lambda m: Neighbors(m.points_, m.classes_[m.codes_], m.k, m.metric))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("k", [1, 2, 3, 4])
def test_no_point_of_a_grid_flips_below_the_bound_whatever_the_tie_rule(k, metric, seed):
    random = np.random.default_rng([seed, k, 900])
    points, inputs = np.split(random.uniform(0.1, 1, (21, 2)), [15])
    points = np.round(points, 1) if seed % 2 else points
    model = Theirs(k, metric).fit(points, np.arange(15) % 3)
    norm, target = ["l2", "l1", "linf"][seed % 3], [None, None, 1][(seed + k) % 3]
    result = measure(
        model, inputs, threat=Threat(norm, bounds=(0.01, 1), target=target), queries=20
    )
    assert_promises(result, model)
    assert "unsupported" not in result.status
    labels = model.predict(GRID)
    for x, label, lower in zip(inputs, result.label, result.lower, strict=True):
        flips = (labels != label) & (target is None or labels == target)
        assert lower <= np.linalg.norm(GRID[flips] - x, ORDERS[norm], axis=1).min(initial=np.inf)


@pytest.mark.parametrize("metric", METRICS)
def test_with_no_ties_it_is_bounded_as_scikit_learn_is(metric, blobs):
    points, labels, inputs = blobs
    theirs, usual = (
        make_pipeline(StandardScaler(), kind(3, metric=metric)).fit(points, labels == 0)
        for kind in (Theirs, KNeighborsClassifier)
    )
    result, expected = (measure(m, inputs, timeout=None, queries=50) for m in (theirs, usual))
    assert_promises(result, theirs)
    np.testing.assert_allclose(result.lower, expected.lower, rtol=1e-4)
    assert result.exact.all()


@pytest.mark.parametrize("k", [2, 5])
def test_a_declared_rule_for_tied_votes_closes_the_brackets(k, blobs, monkeypatch):
    points, labels, inputs = blobs
    register(Theirs)(lambda m: Neighbors(m.points_, m.classes_[m.codes_], m.k, ties_to_first=True))
    usual, model = KNeighborsClassifier(k).fit(points, labels), Theirs(k).fit(points, labels)
    winners = Neighbors(points, labels, k, ties_to_first=True).scores(points)
    np.testing.assert_array_equal(winners, np.eye(3)[usual.predict(points)])
    monkeypatch.setattr(Theirs, "predict", lambda _, X: usual.predict(X))
    result = measure(model, inputs, timeout=None)
    assert_promises(result, model)
    assert result.exact.all()
    np.testing.assert_allclose(result.lower, measure(usual, inputs, timeout=None).lower, rtol=1e-4)


def test_a_refused_tie_gives_way_to_a_clear_win():
    model = Theirs(2).fit(np.array([[0.0], [1.0], [3.0], [4.0]]), [1, 1, 0, 0])
    result = measure(model, [[0.0]], queries=1)
    np.testing.assert_allclose([result.lower[0], result.upper[0]], [1.5, 2.5], rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_square_expanded_in_float32_flips_nothing_below_the_bound(dtype):
    points, inputs = np.split(100 + 3 * np.random.default_rng(0).normal(size=(60, 3)), [20])
    model = Theirs().fit(points.astype(np.float32), np.arange(20) % 2)
    result = measure(model, inputs.astype(dtype))
    assert_promises(result, model)
    rows = np.flatnonzero(result.lower > 0)
    assert len(rows) > 20
    for row in rows:
        way = (result.witness[row] - result.X[row]) / result.upper[row] * result.lower[row]
        tries = result.X[row] + way * np.linspace(0.8, 0.999, 200)[:, None]
        assert (model.predict(tries) == result.label[row]).all()


@pytest.mark.parametrize("container", [np.asarray, sparse.coo_matrix])
@pytest.mark.parametrize("metric", METRICS)
def test_it_predicts_as_scikit_learn_does(metric, container, blobs):
    points, labels, inputs = blobs
    labels = np.array(["c", "a", "b"])[labels]
    form = Neighbors(container(points), labels, 4, metric)
    expected = KNeighborsClassifier(4, metric=metric).fit(points, labels).predict(inputs)
    assert form.classes.tolist() == ["a", "b", "c"]
    np.testing.assert_array_equal(form.predict(inputs), expected)
    np.testing.assert_array_equal(form.classes[form.scores(inputs).argmax(axis=1)], expected)
    assert len(form.predict(inputs[:0])) == 0
    with pytest.raises(StandoffError, match="given 3 columns, but its points have 4"):
        form.predict(inputs[:, :3])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"points": [0.0, 1.0]}, r"shape \(2,\)"),
        ({"points": [["a"], ["b"]]}, "real numbers"),
        ({"points": [[0.0], [1.0, 2.0]]}, "cannot read its points"),
        ({"points": [[0.0], [np.nan]]}, "finite"),
        ({"labels": [0]}, "one label for each point"),
        ({"labels": [0, None]}, "missing label"),
        ({"labels": np.array([0, "a"], object)}, "all numbers, or all text"),
        ({"k": 3}, "from 1 to 2"),
        ({"k": 1.0}, "whole number"),
        ({"metric": "euclidian"}, "Did you mean 'euclidean'"),
    ],
)
def test_a_description_that_cannot_work_is_refused(given, message):
    with pytest.raises(StandoffError, match=message):
        Neighbors(**{"points": [[0.0], [1.0]], "labels": [0, 1], **given})


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("metric", "dtype", "cause"), [("euclidean", "f2", "float16"), ("cosine", "f8", "all zeros")]
)
def test_rounding_that_cannot_be_bounded_is_named(metric, dtype, cause):
    model = Theirs(1, metric).fit(np.array([[0, 0], [1, 2]], dtype), [0, 1])
    assert cause in measure(model, [[1.0, 1.0]], queries=20).note[0]
