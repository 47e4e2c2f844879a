"""Links, lists of values, rules and `max_changes`, against enumeration and general solvers."""

import itertools
from functools import cache

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import standoff
from standoff import Threat
from tests.oracles.people import Case, training_rows
from tests.oracles.programs import project_on_halfspace
from tests.oracles.promises import assert_certified
from tests.oracles.seeds import FEW_SEEDS, SEEDS

NORMS = ["l1", "l2", "linf", "l0"]
NUMBERS = ["paid", "billed", "fee", "term", "years", "share"]
EXACT = {
    "logistic": lambda: (StandardScaler(), LogisticRegression()),
    "boosted": lambda: ("passthrough", LGBMClassifier(n_estimators=12, num_leaves=6, verbose=-1)),
    "logarithms": lambda: (FunctionTransformer(np.log1p), LogisticRegression(max_iter=500)),
    "clipped": lambda: (MinMaxScaler(clip=True), LogisticRegression()),
    "binarised": lambda: (StandardScaler(), BernoulliNB()),
}
BOUNDED = {
    "neighbours": lambda: (StandardScaler(), KNeighborsClassifier(1)),
    "network": lambda: (
        StandardScaler(),
        MLPClassifier((6,), solver="lbfgs", tol=0.1, random_state=0),
    ),
    "gaussian": lambda: (StandardScaler(), GaussianNB()),
    "kernel": lambda: (StandardScaler(), SVC()),
}


@cache
def fitted(kind, seed, blanks):
    X, y = training_rows(seed, blanks)
    step, classifier = (EXACT | BOUNDED)[kind]()
    numbers = step if kind == "boosted" else make_pipeline(SimpleImputer(), step)
    encoder = OneHotEncoder(sparse_output=False), ["grade", "job"]
    steps = make_column_transformer((numbers, NUMBERS), encoder).set_output(transform="pandas")
    return make_pipeline(steps, classifier).fit(X, y), X


def against_enumeration(kind, seed, case, is_black_box=False):
    """Assert that each bracket holds the truth, and that each witness is an allowed person."""
    model, X = fitted(kind, seed, case.blanks)
    rows, given = case.rows(X, 4), model.predict if is_black_box else model
    threat = case.threat
    result = standoff.measure(
        given, rows, threat=threat, timeout=5 if kind in EXACT else 0.1, queries=60, starts=X[:50]
    )
    assert "fault" not in result.status, result.note
    truths = []
    for k, (_, row) in enumerate(rows.iterrows()):
        table = case.candidates(row)
        truths.append(
            case.sizes(row, table)[model.predict(table) != result.label[k]].min(initial=np.inf)
        )
        if result.upper[k] < np.inf:
            witness = result.witness.iloc[[k]]
            assert model.predict(witness)[0] != result.label[k]
            assert case.sizes(row, witness)[0] == pytest.approx(result.upper[k])
    assert (result.lower <= np.multiply(truths, 1 + 1e-12)).all(), (result.lower, truths)
    assert_certified(result, given)
    return result, np.array(truths)


def assert_exact(kind, seed, case):
    result, truths = against_enumeration(kind, seed, case)
    assert result.exact.all(), result.to_frame()
    np.testing.assert_allclose(result.upper, truths, rtol=1e-4)


@pytest.mark.parametrize("turn", [0, 1])
@pytest.mark.parametrize("kind", ["logistic", "boosted"])
@pytest.mark.parametrize("seed", SEEDS)
def test_linear_models_and_trees_are_exact(kind, seed, turn):
    norm = NORMS[(seed + seed // 4 + turn) % 4]
    case = Case(seed, norm, blanks=seed % 2 == 1, relative=seed % 4 == 2 and norm != "l0")
    assert_exact(kind, seed, case)


@pytest.mark.parametrize("kind", EXACT)
@pytest.mark.parametrize("seed", SEEDS)
def test_derived_columns_and_curved_pipelines_are_exact(kind, seed):
    derived = kind in ("logistic", "boosted") or seed % 2 == 0
    case = Case(seed, NORMS[seed % 4], derived, blanks=seed % 3 == 1, relative=seed % 8 == 2)
    assert_exact(kind, seed, case)


@pytest.mark.parametrize("kind", BOUNDED)
@pytest.mark.parametrize("seed", FEW_SEEDS)
def test_other_families_get_a_sound_bound_and_valid_witnesses(kind, seed):
    case = Case(
        seed, NORMS[seed % 4], derived=seed % 2 == 0, blanks=seed % 5 == 4, relative=seed % 4 == 1
    )
    result, _ = against_enumeration(kind, seed, case)
    assert (result.lower > 0).all()


def test_trying_every_change_closes_a_networks_bracket():
    model, X = fitted("network", 0, False)
    threat = Threat("l0", only=["grade", "job"], max_changes=1)
    result = standoff.measure(model, X[:8], threat=threat, timeout=5)
    for k, label in enumerate(result.label):
        row = X.iloc[[k]]
        others = [row.assign(**{name: v}) for name in threat.only for v in X[name].unique()]
        flips = (model.predict(pd.concat(others)) != label).any()
        assert result.lower[k] == result.upper[k] == (1 if flips else np.inf)
    assert_certified(result, model)


@pytest.mark.parametrize("seed", FEW_SEEDS)
def test_a_black_box_gets_valid_witnesses(seed):
    case = Case(seed, NORMS[seed % 4], derived=seed % 2 == 0, relative=seed % 4 == 1)
    result, truths = against_enumeration("logistic", seed, case, is_black_box=True)
    assert np.isfinite(result.upper).sum() >= np.isfinite(truths).sum() / 2


def continuous(seed, dtype):
    """Rows of odd scales, on an equation and under two inequalities: `matrix @ x <= limit`."""
    random, units = np.random.default_rng(seed), np.array([1e3, 1e3, 1e3, 0.01, 1.0])
    a, b, d, e = random.random((4, 300))
    X = pd.DataFrame(np.column_stack([a, b, a + b, d, e]) * units, columns=list("abcde")).astype(
        dtype
    )
    y = np.sin(5 * a + seed) + b * d - e + 0.3 * random.normal(size=300) > 0
    rules = ["c == a + b", "a <= b", "b + 50000 * d - 300 * e <= 1100"]
    matrix = np.array([[1, 1, -1, 0, 0], [-1, -1, 1, 0, 0], [1, -1, 0, 0, 0], [0, 1, 0, 5e4, -300]])
    limit = np.array([0, 0, 0, 1100])
    return X, y, X[(limit[2:] >= X @ matrix[2:].T).all(axis=1)].head(4), units, rules, matrix, limit


def least_change(row, regions, norm, units, matrix, limit, most):
    """Try each region, as more halfspaces and a box, with each set of columns that may move."""
    sizes, counts = [], range(1, 6) if norm == "l0" else [most or 5]
    for count, (normals, gaps, low, high) in itertools.product(counts, regions):
        for support in itertools.combinations(range(5), min(count, most or 5)):
            moves = np.isin(range(5), support)
            ends = [np.where(moves, side * np.inf, 0) for side in (-1, 1)]
            ends = (
                np.maximum(ends[0], (low - row) / units),
                np.minimum(ends[1], (high - row) / units),
            )
            if (ends[0] > ends[1]).any():
                continue
            box = np.vstack([np.eye(5)[ends[0] > 0], -np.eye(5)[ends[1] < 0]])
            size = project_on_halfspace(
                np.vstack([normals * units, -matrix * units, box]),
                np.concatenate(
                    [
                        gaps - normals @ row,
                        np.minimum(matrix @ row - limit, 0),
                        ends[0][ends[0] > 0],
                        -ends[1][ends[1] < 0],
                    ]
                ),
                norm.replace("l0", "l1"),
                *ends,
            )
            sizes.append(len(support) if norm == "l0" and size < np.inf else size)
        if norm == "l0" and min(sizes, default=np.inf) < np.inf:
            break
    return min(sizes, default=np.inf)


def leaves(tree, label, node=0, low=np.full(5, -np.inf), high=np.full(5, np.inf)):  # noqa: B008
    if tree.children_left[node] < 0:
        return [(np.empty((0, 5)), np.empty(0), low, high)] * int(
            tree.value[node].argmax() != label
        )
    at, cut = np.arange(5) == tree.feature[node], tree.threshold[node]
    left = leaves(tree, label, tree.children_left[node], low, np.where(at, cut, high))
    return left + leaves(tree, label, tree.children_right[node], np.where(at, cut, low), high)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("kind", ["linear", "tree"])
@pytest.mark.parametrize("seed", FEW_SEEDS)
def test_continuous_rules_agree_with_a_general_solver(kind, seed, norm):
    X, y, rows, units, rules, matrix, limit = continuous(seed, "f" if seed % 3 == 1 else "d")
    linear = make_pipeline(StandardScaler(), LogisticRegression())
    model = (
        linear if kind == "linear" else DecisionTreeClassifier(max_depth=3, random_state=0)
    ).fit(X, y)
    most = [None, 2, None, 3][seed % 4]
    threat = Threat(norm, rules=rules, max_changes=most, scale=None if norm == "l0" else units)
    result = standoff.measure(model, rows, threat=threat, timeout=5)
    assert_certified(result, model)
    after = result.witness.to_numpy(float)
    assert (after[:, 0] <= after[:, 1]).all()
    assert (after @ matrix.T <= limit + (1e-3 if seed % 3 == 1 else 1e-10)).all()
    for k, row in enumerate(rows.to_numpy(float)):
        if kind == "linear":
            w = (-1) ** result.label[k] * linear[1].coef_ / linear[0].scale_
            gap = w @ linear[0].mean_ - (-1) ** result.label[k] * linear[1].intercept_
            regions = [(w, gap, -np.inf, np.inf)]
        else:
            regions = leaves(model.tree_, result.label[k])
        truth = least_change(row, regions, norm, units, matrix, limit, most)
        assert result.lower[k] <= truth + 1e-6
        np.testing.assert_allclose([result.lower[k], result.upper[k]], truth, rtol=2e-4, atol=1e-5)


@pytest.mark.parametrize("seed", FEW_SEEDS)
def test_a_quotient_in_front_of_a_tree_agrees_with_a_general_solver(seed):
    """In each leaf, the quotient's range is two halfspaces on its sources."""
    X, y, rows, units, _, matrix, limit = continuous(seed, "d")
    norm, below = NORMS[seed % 3], np.array([1.0, 1, 0, 0, 0])
    model = DecisionTreeClassifier(max_depth=3, random_state=0)
    model.fit(X.assign(e=X.b / (X.a + X.b)), y ^ (X.a > X.b))
    rows, bounds = rows.assign(e=rows.b / (rows.a + rows.b)), dict.fromkeys("ab", (1e-3, None))
    threat = Threat(norm, rules="e == b / (a + b)", scale=units, bounds=bounds)
    result = standoff.measure(model, rows, threat=threat, timeout=5)
    assert_certified(result, model)
    for k, row in enumerate(rows.to_numpy()):
        regions = []
        for _, _, low, high in leaves(model.tree_, result.label[k]):
            normals = [1, -1] * (
                np.eye(5)[1] - np.outer([max(low[4], 0), min(high[4], 1)], below)
            ).T
            low, high = (
                np.append(np.maximum(low[:2], 1e-3), [*low[2:4], row[4]]),
                np.append(high[:4], row[4]),
            )
            regions.append((normals.T, np.zeros(2), low, high))
        truth = least_change(row, regions, norm, units, matrix[:0], limit[:0], None)
        assert result.lower[k] <= truth + 1e-6
        np.testing.assert_allclose([result.lower[k], result.upper[k]], truth, rtol=2e-4, atol=1e-5)
