"""Every kind of ensemble against enumeration, in every norm and under every rule."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

import standoff
from standoff import Threat
from standoff._families.trees.solve import state
from tests.oracles import tables
from tests.oracles.promises import ORDERS, assert_certified, assert_promises
from tests.oracles.seeds import SEEDS
from tests.oracles.trees import ENSEMBLES, REFUSE_NAN, Cells, around, fitted, thresholds, unfitted

NORMS = list(ORDERS)


def awkward_table(random, classes, has_missing):
    """Few distinct values, so duplicates conflict and leaves split evenly; at odd scales."""
    X = random.integers(-3, 4, (70, 3)) * random.choice([0.1, 1.0, 1e-4, 3e5], 3)
    X += random.choice([0, 0, 1 / 3], 3)
    scores = (X / X.std(axis=0)) @ random.normal(size=(3, classes))
    y = (scores - scores.mean(axis=0) + random.normal(size=scores.shape)).argmax(axis=1)
    y[: 2 * classes] = np.arange(2 * classes) % classes
    X[random.random(X.shape) < 0.15 * has_missing] = np.nan
    return X, y


def on_thresholds(random, model, X):
    rows, splits = X.copy(), [split for split in thresholds(model) if abs(split[1]) < 1e38]
    for row in rows[1:]:
        column, limit = tables.pick(random, splits)
        row[column] = tables.pick(random, around(limit))
    return rows


def assert_as_enumerated(result, row, by_flips, by_ties):
    lower, upper = result.lower[row], result.upper[row]
    told = f"{row=} {lower=} {upper=} {by_flips=} {by_ties=} {result.note[row]}"
    assert lower <= by_flips, told
    assert lower >= by_ties * (1 - 1e-4) - 1e-6, told
    assert upper <= by_flips * (1 + 1e-4) + 1e-6 or by_ties < by_flips, told


@pytest.mark.parametrize("kind", ENSEMBLES)
@pytest.mark.parametrize("seed", SEEDS[: max(2, len(SEEDS) // 3)])
def test_brackets_match_every_cell(kind, seed):
    random = np.random.default_rng([seed, list(ENSEMBLES).index(kind)])
    classes = 2 + seed % 2 * random.integers(1, 3)
    X, y = awkward_table(random, classes, kind not in REFUSE_NAN and random.random() < 0.5)
    model = fitted(kind, X, y, seed)
    rows, cells = on_thresholds(random, model, X[:4]), Cells(model, 3)
    for norm in NORMS:
        target = random.integers(classes) if random.random() < 0.3 else None
        threat = Threat(norm, target=target, missing=np.inf)
        result = standoff.measure(model, rows, threat=threat, timeout=None)
        for place, row in enumerate(rows):
            assert_as_enumerated(result, place, *cells.least_flips(row, norm, target))
        flipped = model.predict(result.witness) != result.label
        np.testing.assert_array_equal(flipped, np.isfinite(result.upper))
        assert_certified(result, model)


@pytest.mark.parametrize("seed", range(len(SEEDS) + 2))
def test_pipelines_and_rules_match_every_allowed_row(seed):
    kind = ["tree", "shallow forest", "histogram", "xgboost", "lightgbm"][seed % 5]
    random = np.random.default_rng([seed, list(ENSEMBLES).index(kind), 1])
    classes = random.integers(2, 4)
    X, y = tables.random_table(random, classes)
    steps = tables.random_front(random, mixes=False)
    model = tables.fitted(make_pipeline(*steps, unfitted(kind, seed)), X, y)
    threat = tables.random_rules(random, NORMS[seed % 4], classes)
    result = standoff.measure(model, X[:3], threat=threat, timeout=None)
    tables.assert_valid(result, model)
    for place in range(3):
        least = tables.least_flip(model, X.iloc[place], result.label[place], threat)
        assert result.lower[place] <= least
        assert result.upper[place] == pytest.approx(least, rel=1e-4)
    assert result.exact.all()


@pytest.mark.parametrize("kind", ENSEMBLES)
def test_trees_of_one_leaf_never_flip(kind):
    model = fitted(kind, np.ones((40, 2)), np.arange(40) % 8 == 0)
    result = standoff.measure(model, np.array([[1.0, 1.0], [-5.0, 0.0]]))
    assert np.isinf(result.lower).all()
    assert_promises(result, model)


def test_an_evenly_split_leaf_and_a_tied_vote_go_to_the_first_class():
    X, y = np.array([[0.0], [0], [1], [1], [2], [2]]), [1, 1, 0, 1, 0, 0]
    for model in (fitted("tree", X, y), RandomForestClassifier(2, bootstrap=False).fit(X, y)):
        result = standoff.measure(model, np.array([[0.0], [2.0]]))
        np.testing.assert_allclose([result.lower, result.upper], [[0.5, 1.5]] * 2, rtol=1e-4)


@pytest.fixture(scope="module")
def forest(digits):
    model = RandomForestClassifier(20, max_depth=6, random_state=0)
    return model.fit(*digits[:2]), digits[2][:8]


@pytest.fixture(scope="module", params=NORMS)
def solved(request, forest):
    threat = Threat(request.param, bounds=(0, 1))
    return standoff.measure(*forest, threat=threat, timeout=None)


def assert_contains(result, exact):
    assert (result.lower <= exact.upper).all()
    assert (result.upper >= exact.lower).all()


def test_a_real_forest_closes_and_is_the_same_on_any_threads(forest, solved):
    assert solved.exact.all()
    assert_promises(solved, forest[0])
    again = standoff.measure(*forest, threat=solved.threat, timeout=None, n_jobs=1)
    np.testing.assert_array_equal([again.lower, again.upper], [solved.lower, solved.upper])


def test_a_budget_is_decided(forest, solved):
    for budget in (*np.quantile(solved.upper, [0.2, 0.7]) * 1.001, 0.0):
        result = standoff.measure(*forest, threat=solved.threat, budget=budget, timeout=None)
        verdicts = np.where(solved.upper <= budget, "broken", "safe")
        np.testing.assert_array_equal(result.verdict(budget), verdicts)
        assert_promises(result, forest[0])


def test_no_time_still_gives_a_witness(forest, solved):
    result = standoff.measure(*forest, threat=solved.threat, timeout=0)
    assert np.isfinite(result.upper).all()
    assert_contains(result, solved)
    assert_promises(result, forest[0])


def test_the_cap_on_memory_widens_the_bracket(forest, monkeypatch):
    exact = standoff.measure(*forest, threat="l1", timeout=None)
    monkeypatch.setattr(state, "MAX_DEPTH", 3)
    result = standoff.measure(*forest, threat="l1", timeout=None)
    assert any("cap on memory" in note for note in result.note)
    assert_contains(result, exact)
    assert_promises(result, forest[0])


def test_a_proof_past_its_cap_leaves_the_solver_as_evidence(forest, monkeypatch):
    monkeypatch.setattr(state, "MAX_PROOF_STEPS", 64)
    result = standoff.measure(*forest, timeout=None)
    assert result.exact.all()
    assert standoff.check(result, forest[0]).skipped == (result.evidence == "solver").sum() > 0


def test_float32_rows_get_float32_witnesses(forest):
    model, X = forest
    result = standoff.measure(model, X.astype(np.float32), timeout=None)
    assert result.witness.dtype == np.float32
    assert result.exact.all()
    assert_promises(result, model)
