"""Neighbour models at the edge of the arithmetic: brackets may widen, and stay right."""

from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse
from sklearn.neighbors import KNeighborsClassifier

from standoff import Threat, check, measure
from standoff._families.neighbors.solve import state
from standoff._search import proof_buffer
from tests.oracles.promises import assert_promises
from tests.oracles.seeds import SEEDS


@pytest.mark.parametrize("scale", [1e-90, 1e-60, 1e-9, 1e9, 1e60, 1e78, 1e98])
@pytest.mark.parametrize(("k", "norm"), [(1, "l2"), (3, "l2"), (1, "linf"), (2, "l1")])
def test_brackets_follow_the_scale_of_the_data(k, norm, scale, blobs):
    points, labels, inputs = blobs
    plain = measure(KNeighborsClassifier(k).fit(points, labels), inputs, threat=norm, timeout=None)
    model = KNeighborsClassifier(k).fit(points * scale, labels)
    result = measure(model, inputs * scale, threat=norm, timeout=None)
    assert_promises(result, model)
    np.testing.assert_allclose(result.lower / scale, plain.lower, rtol=1e-4)
    np.testing.assert_allclose(result.upper / scale, plain.upper, rtol=1e-4)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree"])
@pytest.mark.parametrize(("offset", "dtype"), [(1e7, np.float64), (1e3, np.float32)])
def test_no_rounding_of_the_model_flips_a_row_below_the_bound(offset, dtype, algorithm, seed):
    random = np.random.default_rng([seed, 600])
    points, inputs = np.split((offset + 3 * random.normal(size=(70, 6))).astype(dtype), [60])
    model = KNeighborsClassifier(1 + seed % 3, algorithm=algorithm).fit(points, np.arange(60) % 2)
    result = measure(model, inputs)
    assert_promises(result, model)
    for row in np.flatnonzero(np.isfinite(result.upper) & (result.lower > 0)):
        way = (result.witness[row] - inputs[row]) / result.upper[row]
        tries = (inputs[row] + result.lower[row] * random.normal(way, 0.02, (300, 6))).astype(dtype)
        sizes = np.linalg.norm(tries.astype(float) - inputs[row], axis=1)
        assert (sizes[model.predict(tries) != result.label[row]] >= result.lower[row]).all()
    assert algorithm == "brute" or dtype == np.float32 or result.exact.all()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_bound_holds_in_exact_arithmetic(seed):
    random = np.random.default_rng([seed, 700])
    own, other, x = random.normal(size=(3, 5)) * 10.0 ** random.integers(-6, 7, 5)
    result = measure(KNeighborsClassifier(1).fit([own, other], [0, 1]), [x], threat="linf")
    own, other, x = np.vectorize(Fraction, otypes=[object])([own, other, x])
    distance = abs(((x - other) ** 2 - (x - own) ** 2).sum()) / 2 / abs(other - own).sum()
    assert result.lower[0] <= distance <= result.upper[0]
    assert result.exact[0]


@pytest.mark.parametrize("labels", [[0, 1, 1], [1, 0, 1]])
def test_duplicate_points_with_two_labels_prove_nothing(labels):
    model = KNeighborsClassifier(1).fit([[0.0], [0.0], [5.0]], labels)
    result = measure(model, [[0.0], [1.0], [5.0]])
    assert_promises(result, model)
    np.testing.assert_allclose(result.lower, [0, 0, 2.5], atol=1e-6)


def test_a_row_on_a_boundary_is_at_distance_zero():
    model = KNeighborsClassifier(1).fit([[0.0], [2.0]], ["a", "b"])
    result = measure(model, [[1.0], [0.0]])
    assert_promises(result, model)
    np.testing.assert_allclose(result.upper, [0, 1], atol=1e-6)
    assert result.exact.all()


@pytest.mark.parametrize(("labels", "distance"), [([1, 1, 0], 1.5), ([0, 0, 1], np.inf)])
def test_a_tied_vote_flips_only_to_an_earlier_class(labels, distance):
    result = measure(KNeighborsClassifier(2).fit([[0.0], [1.0], [3.0]], labels), [[0.0]])
    np.testing.assert_allclose([result.lower[0], result.upper[0]], distance, rtol=1e-6)


def test_a_model_of_one_class_cannot_be_flipped():
    model = KNeighborsClassifier(1).fit([[0.0], [1.0]], [7, 7])
    result = measure(model, [[0.3]])
    assert_promises(result, model)
    assert (result.lower[0], result.exact[0], result.verdict(1e9)[0]) == (np.inf, True, "safe")


def test_a_box_that_holds_no_flip_is_proven_safe():
    model = KNeighborsClassifier(1).fit([[0.0, 0.0], [3.0, 0.0]], [0, 1])
    result = measure(model, [[0.5, 0.5]], threat=Threat(bounds=(0, 1)))
    assert_promises(result, model)
    assert result.lower[0] == np.inf


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_wide_sparse_rows_give_the_dense_answer(metric):
    rows = sparse.random_array((303, 15_000), density=0.004, rng=0, format="csr")
    labels = np.arange(300) % 2
    model = KNeighborsClassifier(1, metric=metric).fit(rows[:300], labels)
    result = measure(model, rows[300:], timeout=None)
    assert_promises(result, model)
    dense = measure(model.fit(rows[:300].toarray(), labels), rows[300:].toarray(), timeout=None)
    assert result.exact.all()
    np.testing.assert_allclose(result.upper, dense.upper, rtol=1e-4)


def test_a_cap_on_memory_costs_time_or_drops_the_proof(digits, monkeypatch):
    points, labels, inputs = digits
    model = KNeighborsClassifier(3).fit(points, labels)
    whole = measure(model, inputs, timeout=None)
    monkeypatch.setattr(state, "MOST_PAIRED", 12)
    monkeypatch.setattr(proof_buffer, "MOST_STEPS", 12)
    capped = measure(model, inputs, timeout=None, queries=200)
    np.testing.assert_allclose(capped.lower, whole.lower, rtol=1e-4)
    assert check(capped, model).skipped == np.sum(capped.evidence == "solver") > 0
