"""The search by queries, held against the true answer for the model that it cannot see."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from standoff import Threat, check, load, measure, save
from tests.oracles.promises import ORDERS, assert_promises
from tests.oracles.seeds import SEEDS


def to_halfspace(gap, weights, room, norm):
    """The least change that adds `gap` to the score, if each column can go `room` the right way."""
    weights = np.abs(weights)
    if norm in ("l1", "l0"):
        order = np.argsort(-weights * (room if norm == "l0" else 1))
        gains = np.cumsum((weights * room)[order])
        last = np.searchsorted(gains, gap)
        spare = (gains[last] - gap) / weights[order[last]]
        return last + 1 if norm == "l0" else room[order[: last + 1]].sum() - spare
    heading, low, high = weights if norm == "l2" else 1.0, 0.0, 1e6
    for _ in range(80):
        change = np.minimum((low + high) / 2 * heading, room)
        low, high = (low, (low + high) / 2) if weights @ change > gap else ((low + high) / 2, high)
    return np.linalg.norm(change, ORDERS[norm])


@pytest.mark.parametrize("seed", SEEDS[: max(1, len(SEEDS) // 6)])
@pytest.mark.parametrize("norm", ORDERS)
@pytest.mark.parametrize(("scored", "queries"), [(False, 1200), (True, 150)])
def test_a_flat_boundary_is_reached_under_every_rule(scored, queries, norm, seed):
    random = np.random.default_rng([seed, 600])
    weights, scale = random.normal(size=14), 10 ** random.uniform(-3, 3, 14)
    X, asked = random.uniform(0.3, 0.7, (4, 14)), []
    cut = (X @ weights).max() + 0.5

    def model(rows):
        asked.append(rows)
        scores = np.column_stack([np.full(len(rows), cut), rows / scale @ weights])
        return special.softmax(scores, axis=1) if scored else scores.argmax(axis=1)

    rules = {"frozen": [0], "increase_only": [1, 2], "decrease_only": [3]}
    threat = Threat(norm, bounds=(0, scale), scale=None if norm == "l0" else scale, **rules)
    result = measure(model, X * scale, threat=threat, queries=queries, timeout=None, seed=seed)
    room = np.where(weights > 0, 1 - X, X)
    room[:, [0, *(k for k in (1, 2, 3) if (weights[k] > 0) == (k == 3))]] = 0
    truth = np.array(
        [to_halfspace(cut - x @ weights, weights, r, norm) for x, r in zip(X, room, strict=True)]
    )
    assert (truth * (1 - 1e-9) <= result.upper).all()
    assert np.mean(result.upper / truth) < 1.05
    seen = np.concatenate(asked)
    assert len(seen) == result.queries.sum()
    assert result.queries.max() <= queries
    assert ((seen >= 0) & (seen <= scale)).all()
    assert np.isin(seen[:, 0], X[:, 0] * scale[0]).all()
    check(result, model)


@pytest.mark.parametrize("norm", ORDERS)
def test_a_hidden_tree_gives_up_its_nearest_leaf(norm, blobs):
    points, labels, inputs = blobs
    model = DecisionTreeClassifier(max_depth=4, random_state=0).fit(points, labels)
    tree, leaves, open_nodes = model.tree_, [], [(0, np.zeros(4), np.ones(4))]
    for node, low, high in open_nodes:
        if tree.children_left[node] < 0:
            leaves.append((tree.value[node].argmax(), low, high))
            continue
        split, cut = np.arange(4) == tree.feature[node], tree.threshold[node]
        open_nodes.append((tree.children_left[node], low, np.where(split, cut, high)))
        open_nodes.append((tree.children_right[node], np.where(split, cut, low), high))
    threat = Threat(norm, bounds=(0, 1))
    result = measure(model.predict, inputs, threat=threat, queries=1500, timeout=None)
    truth = [
        min(
            np.linalg.norm(x.clip(*box) - x, ORDERS[norm]) for label, *box in leaves if label != own
        )
        for x, own in zip(inputs, result.label, strict=True)
    ]
    assert_promises(result, model.predict)
    assert 1 - 1e-5 <= np.mean(result.upper / truth) < 1.1


def test_hidden_neighbours_are_nearly_as_easy_as_known_ones(digits):
    points, labels, inputs = digits
    model, threat = KNeighborsClassifier(1).fit(points[:300], labels[:300]), Threat(bounds=(0, 1))
    calls = []

    def hidden(rows):
        calls.append(len(rows))
        return model.predict(rows)

    result = measure(hidden, inputs, threat=threat, queries=2000, timeout=None)
    assert result.queries.sum() > 40 * len(calls)
    assert np.mean(result.upper / measure(model, inputs, threat=threat).upper) < 1.2


@pytest.mark.parametrize("norm", ORDERS)
def test_whole_numbers_and_categories_match_enumeration(norm, tmp_path):
    worth = {"red": 0.0, "green": 2.5, "blue": -1.0}

    def model(rows):
        assert (rows[["a", "b"]] % 1 == 0).all(axis=None)
        assert (rows[["p", "q"]].sum(axis=1) == 1).all()
        score = 1.1 * rows.a - 0.7 * rows.b + 1.5 * rows.q + rows.colour.map(worth).astype(float)
        return np.where(score > 5.05, "yes", "no")

    grid = pd.MultiIndex.from_product([range(7), range(7), [0, 1], worth], names=[*"abq", "colour"])
    grid = grid.to_frame(index=False).assign(p=lambda rows: 1 - rows.q)
    X = grid.iloc[[2, 31, 100, 291]]
    threat = Threat(norm, bounds=(0, 6), integer=["a", "b"], one_hot=[["p", "q"]])
    result = measure(model, X, threat=threat, queries=400, timeout=None)
    for (_, x), label, upper in zip(X.iterrows(), result.label, result.upper, strict=True):
        flips = grid[model(grid) != label]
        costs = [flips.a - x.a, flips.b - x.b, flips.q != x.q, flips.colour != x.colour]
        assert upper == pytest.approx(np.linalg.norm(np.array(costs, float), ORDERS[norm], 0).min())
    save(result, tmp_path / "run.standoff")
    assert check(load(tmp_path / "run.standoff"), model) == (4, 0)


@pytest.mark.parametrize("container", [np.float32, sparse.csr_array, lambda X: X.reshape(-1, 2, 2)])
def test_a_target_is_reached_in_any_container(container, blobs):
    points, labels, inputs = blobs
    model = LogisticRegression().fit(points, labels)

    def hidden(rows):
        return model.predict(rows.reshape(rows.shape[0], 4))

    inputs = np.concatenate([inputs[model.predict(inputs) != 2][:3], points[labels == 2][:1]])
    result = measure(hidden, container(inputs), threat=Threat(target=2), queries=500, timeout=None)
    assert_promises(result, hidden)
    assert np.isfinite(result.upper[:3]).all()


def test_the_scores_of_an_unsupported_model_are_used(digits):
    class Unknown(LogisticRegression):
        pass

    points, labels, inputs = digits
    known, unknown = (
        kind(max_iter=300).fit(points, labels) for kind in (LogisticRegression, Unknown)
    )
    result = measure(unknown, inputs, queries=150, timeout=None)
    margins = known.decision_function(inputs).max(axis=1, keepdims=True) - known.decision_function(
        inputs
    )
    lengths = np.linalg.norm(known.coef_[result.label, None] - known.coef_, axis=2)
    truth = np.divide(margins, lengths, np.full(margins.shape, np.inf), where=lengths > 0).min(
        axis=1
    )
    assert np.mean(result.upper / truth) < 1.03


def test_a_budget_stops_the_queries_and_a_seed_repeats_them():
    def model(rows):
        return rows.sum(axis=1) > 1

    first, second = (measure(model, np.zeros((2, 5)), budget=0.6, timeout=None) for _ in "ab")
    assert first.verdict(0.6).tolist() == ["broken"] * 2
    assert first.queries.max() < 1000
    np.testing.assert_array_equal(first.witness, second.witness)


@pytest.mark.parametrize("queries", [1, 2, 5, 9, 30])
@pytest.mark.parametrize("norm", ["l2", "l0"])
def test_few_queries_are_never_exceeded(norm, queries):
    X = np.array([[0.0, 0.0], [1.0, 1.0]])
    result = measure(lambda rows: rows[:, 0] > 0.5, X, threat=norm, queries=queries)
    assert result.queries.max() <= queries
    assert queries < 9 or np.isfinite(result.upper).all()
