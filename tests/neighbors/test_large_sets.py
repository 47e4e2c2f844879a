"""What only large or hard problems set off, forced on small ones and held to enumeration."""

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

from standoff import KLNeighborsClassifier, Threat, measure
from standoff._families.neighbors import plain
from standoff._families.neighbors.read import sparse_rows
from standoff._families.neighbors.solve import screens, state
from tests.neighbors.test_knn import assert_exact, small_problem
from tests.oracles.neighbours import ABSTAIN, euclidean_scores
from tests.oracles.promises import assert_certified, assert_promises
from tests.oracles.seeds import FEW_SEEDS, SEEDS


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("k", "quorum"), [(2, 1), (3, 1), (5, 1), (4, 3)])
def test_cores_from_remembered_products_agree_with_enumeration(k, quorum, seed, monkeypatch):
    monkeypatch.setattr(state, "SMO_AFTER", 0)
    random = np.random.default_rng([seed, k, 1200])
    points, labels, inputs = small_problem(random, k)
    model = KLNeighborsClassifier(k, quorum, abstain_label=ABSTAIN).fit(points, labels)
    threat = Threat(target=labels[0] if seed % 3 == 2 else None)
    assert_exact(model, euclidean_scores(points), labels, k, inputs, threat, quorum)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("k", [1, 5])
@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (state, "SMO_AFTER", np.inf),
        (state, "GRAM_ROWS", 270),
        (screens, "LEAST_LAZY_WIDTH", 1),
        (sparse_rows, "MOST_WIDENED", 0),
    ],
)
def test_a_shortcut_changes_no_bracket(owner, name, value, k, metric, digits, monkeypatch):
    points, labels, inputs = digits
    points = np.concatenate([points, points[:50]]).astype(np.float32)
    inputs = np.concatenate([inputs[:8], points[:1]]).astype(float)
    model = KNeighborsClassifier(k, metric=metric).fit(points, np.append(labels, labels[:50]))
    usual = measure(model, inputs, timeout=None)
    monkeypatch.setattr(owner, name, value)
    result = measure(model, inputs, timeout=None)
    assert_promises(result, model)
    assert_certified(usual, model)
    assert result.exact.all()
    np.testing.assert_allclose(result.lower, usual.lower, rtol=1e-4)


@pytest.mark.parametrize("seed", FEW_SEEDS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_bounds_from_the_scores_alone_hold_where_they_are_tight(metric, seed, monkeypatch):
    """In two columns, the parts of two gradients across the input often do point opposite ways."""
    monkeypatch.setattr(sparse_rows, "MOST_WIDENED", 0)
    random = np.random.default_rng([seed, 1300])
    points = (random.normal(size=(400, 2)) * 10.0 ** random.integers(-2, 3)).astype(np.float32)
    inputs = points[:20] * random.normal(1, 0.1, (20, 2))
    model = KNeighborsClassifier(1, metric=metric, algorithm="brute").fit(
        points, np.arange(400) % 3
    )
    usual = measure(model, inputs, timeout=None)
    monkeypatch.setattr(screens, "LEAST_LAZY_WIDTH", 1)
    result = measure(model, inputs, timeout=None)
    assert_promises(result, model)
    np.testing.assert_allclose(result.lower, usual.lower, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sifting_changes_no_label_or_tie(dtype, metric, digits, monkeypatch):
    points, labels, inputs = digits
    points = np.concatenate([points, points[:300]]).astype(dtype)
    form = plain.Neighbors(points, np.append(labels, labels[300:]), 3, metric)
    inputs = np.concatenate([inputs, points[:9], 1e60 * inputs[:1], 1e-60 * inputs[:1]])
    expected = form.predict(inputs), form.scores(inputs)
    monkeypatch.setattr(plain, "LEAST_SIFTED", 0)
    labels, is_clear = form.predict(inputs), expected[1].sum(axis=1) == 1
    assert expected[1][np.arange(len(labels)), labels].all()
    assert metric == "cosine" or (labels == expected[0]).all()  # there, products break the ties
    assert 5 < is_clear.sum() < len(labels)
    np.testing.assert_array_equal(form.scores(inputs), expected[1])
