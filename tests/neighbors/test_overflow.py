"""Distances that overflow or underflow in the model: no bound reaches past where it goes wrong."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.neighbors import KNeighborsClassifier, RadiusNeighborsClassifier

from standoff import KLNeighborsClassifier, StandoffError, Threat, check, measure
from tests.oracles.promises import assert_certified, assert_promises
from tests.oracles.seeds import SEEDS

pytestmark = pytest.mark.filterwarnings(
    "ignore:(overflow|invalid value|divide by zero) encountered:RuntimeWarning:(sklearn|numpy)",
    "ignore:Outlier label",
)


def column(values, dtype=np.float32):
    return np.array(values, dtype).reshape(-1, 1)


@pytest.mark.parametrize(
    ("p", "dtype", "other", "start", "flipped"),
    [
        (10, np.float32, 4e3, 1e4, 1.12e4),
        (10, np.float32, 100, 1e3, 7.3e3),
        (20, np.float32, 50, 120, 135),
        (20, np.float32, 4e-3, 0.012, 0.005),
        (100, np.float64, 4e-4, 7e-4, 5.5e-4),
        (100, np.float64, 500, 1600, 1720),
    ],
)
def test_a_large_power_is_not_proven_past_a_real_flip(p, dtype, other, start, flipped):
    model = KNeighborsClassifier(1, p=p, algorithm="brute").fit(column([0, other], dtype), [0, 1])
    result = measure(model, column(start, dtype), queries=100)
    assert_certified(result, model)
    assert model.predict(column([start, flipped], dtype)).tolist() == [1, 0]
    assert result.lower[0] <= abs(flipped - start)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree"])
@pytest.mark.parametrize(
    ("p", "dtype", "scale"),
    [(2, "f4", 1e-22), (2, "f4", 1e18), (20, "f4", 0.01), (20, "f4", 15), (100, "f8", 1e-3)],
)
def test_nothing_flips_within_a_bound_at_the_edge_of_the_range(p, dtype, scale, algorithm, seed):
    random = np.random.default_rng([seed, 800])
    points, inputs = np.split((random.uniform(-2, 2, (26, 2)) * scale).astype(dtype), [20])
    settings = {"algorithm": algorithm, "leaf_size": 2} | ({"metric": "l2"} if p == 2 else {"p": p})
    model = [
        KNeighborsClassifier(1, **settings),
        KNeighborsClassifier(3, weights="distance", **settings),
        RadiusNeighborsClassifier(0.7 * scale, outlier_label=-1, **settings),
    ][seed % 3].fit(points, (points[:, 0] > 0).astype(int))
    result = measure(model, inputs, threat="linf", queries=50)
    assert_certified(result, model)
    for x, label, lower in zip(inputs, result.label, result.lower, strict=True):
        tries = (x + lower * random.uniform(-1.3, 1.3, (200, 2)).clip(-0.999, 0.999)).astype(dtype)
        assert (model.predict(tries) == label).all()


def test_a_large_power_costs_nothing_on_ordinary_data():
    model = KNeighborsClassifier(1, p=20, algorithm="brute").fit(column([0, 0.1]), [0, 1])
    assert measure(model, column(0.02)).lower[0] == pytest.approx(0.03, rel=1e-4)


@pytest.mark.parametrize(
    ("container", "metric"),
    [(sparse.csr_matrix, "euclidean"), (np.asarray, "l2"), (np.asarray, "cosine")],
)
def test_an_input_whose_square_overflows_float32_says_so(container, metric):
    model = KNeighborsClassifier(1, metric=metric, algorithm="brute")
    model.fit(container(column([-1e14, 1e14])), [0, 1])
    result = measure(model, container(column(1.8e19)), queries=50)
    assert model.predict(container(column(1.9e19)))[0] == 0
    assert result.lower[0] == 0
    assert "overflow" in result.note[0]


def test_training_rows_that_overflow_are_named_with_the_remedy():
    model = KNeighborsClassifier(1, p=20, algorithm="brute").fit(column([0, 50]), [0, 1])
    assert "pass X as float64" in measure(model, column(10), queries=50).note[0]
    assert measure(model, column(10, np.float64)).lower[0] == pytest.approx(15)


@pytest.mark.parametrize("metric", ["l2", "l1"])
def test_the_votes_alone_prove_nothing_past_an_overflow(metric):
    # Where every distance is infinite, the first point is returned three times.
    model = KNeighborsClassifier(3, metric=metric).fit(column([0, 1, 2]), [1, 0, 0])
    result = measure(model, column(1), queries=50)
    assert_certified(result, model)
    assert 1e18 < result.lower[0] < (2e19 if metric == "l2" else 4e38)
    with pytest.raises(StandoffError, match="does not prove"):
        check(replace(result, lower=np.array([np.inf])), model)


@pytest.mark.parametrize("threat", [Threat(), Threat(integer=[0])])
def test_an_input_too_far_out_for_the_solver_says_so(threat):
    model = KNeighborsClassifier(1).fit([[0.0], [1.0]], [0, 1])
    result = measure(model, [[1e30], [0.0]], threat=threat, queries=50)
    assert_certified(result, model)
    assert "too far out" in result.note[0]
    assert result.exact[1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("points", [[2], [0], [2, 2], [0, 1]])
@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(1),
        KNeighborsClassifier(1, metric="l2"),
        KNeighborsClassifier(1, p=3),
        KNeighborsClassifier(1, metric="cosine"),
        KLNeighborsClassifier(1, 1),
    ],
)
def test_a_model_of_one_class_is_unflippable_anywhere(model, points, dtype):
    model.fit(column(points, dtype), [7] * len(points))
    result = measure(model, column([0.3, 2, 1e25], dtype))
    assert_promises(result, model)
    assert np.isinf(result.lower).all()


def test_float32_cosines_name_their_remedy(digits):
    points, labels, inputs = digits
    model = KNeighborsClassifier(1, metric="cosine").fit(points.astype(np.float32), labels)
    result = measure(model, inputs.astype(np.float32), timeout=None)
    assert_promises(result, model)
    assert not result.exact.all()
    random = np.random.default_rng(0)
    for row, x in enumerate(result.X):
        way = (result.witness[row] - x) / result.upper[row] * result.lower[row]
        tries = (x + way * (1 - 1e-6) + random.normal(0, 1e-7, (100, 64))).astype(np.float32)
        assert (model.predict(tries) == result.label[row]).all()
    assert all("pass X as float64" in note for note in result.note[~result.exact])
    assert measure(model, inputs, timeout=None).exact.all()
    assert set(result.status[~result.exact]) == {"rounding"}
    assert f"{np.sum(~result.exact)} solved in full, with only float32 rounding" in repr(result)
    assert "limit" not in repr(result)


def test_a_tie_in_float32_is_not_put_down_to_rounding():
    """The second row's double has the other label, and the model always prefers the first."""
    points = np.array([[1, 0], [1, 1], [1, 1], [-1, 1]], np.float32)
    model = KNeighborsClassifier(1, metric="cosine").fit(points, [0, 0, 1, 1])
    result = measure(model, np.array([[1, 0.1]], np.float32), timeout=None, queries=1)
    assert result.lower[0] < result.upper[0] / 2
    assert result.status[0] == "limit"
