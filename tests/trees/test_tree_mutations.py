"""Break one part of the method, and see the checker or an oracle catch it.

Each mutation is of the data that a kernel is given, so nothing is compiled again.
"""

import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

import standoff
from standoff import StandoffError, Threat
from standoff._families.trees.grid import BRANCH, FIX, PRUNE, grid_of
from standoff._families.trees.read.aggregation import Mean, Sum
from standoff._families.trees.read.nodes import Nodes
from standoff._families.trees.solve import solver
from tests.oracles.trees import fitted


@pytest.fixture(scope="module")
def forest(digits):
    model = RandomForestClassifier(20, max_depth=6, random_state=0)
    return model.fit(*digits[:2]), digits[2][:4]


@pytest.fixture(scope="module")
def solved(forest):
    return standoff.measure(*forest, threat=Threat("l1", bounds=(0, 1)), timeout=None)


UNSOUND_GRIDS = {
    "rounding error counts for the model": lambda grid: {"sum_error": -(1 << 27)},
    "a tree is left out": lambda grid: {"roots": grid.roots[:-1]},
}


@pytest.mark.parametrize("norm", ["linf", "l1"])
@pytest.mark.parametrize("fault", UNSOUND_GRIDS)
def test_the_checker_catches_an_unsound_relaxation(forest, monkeypatch, fault, norm):
    def unsound(form, rules):
        grid = grid_of(form, rules)
        return grid._replace(**UNSOUND_GRIDS[fault](grid))

    monkeypatch.setattr(solver, "grid_of", unsound)
    result = standoff.measure(*forest, threat=Threat(norm, bounds=(0, 1)), timeout=None, queries=1)
    with pytest.raises(StandoffError, match="certificate does not prove"):
        standoff.check(result, forest[0])


def records(steps):
    """Yield a view of each step of a certificate."""
    at = 0
    while at < len(steps):
        end = at + 5 + 2 * steps[at + 4] * (steps[at] != BRANCH)
        yield steps[at:end]
        at = end


CORRUPTIONS = {
    "no multipliers on the edges": (PRUNE, slice(6, None, 2)),
    "no multiplier on the budget": (PRUNE, slice(2, 4)),
    "no multipliers to fix cells by": (FIX, slice(6, None, 2)),
    "branches on an empty range": (BRANCH, slice(2, 4)),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_the_checker_needs_every_part_of_a_proof(forest, solved, corruption):
    (kind, zeroed), steps = CORRUPTIONS[corruption], solved._certificates.steps.copy()
    for record in records(steps):
        record[zeroed] *= record[0] != kind
    forged = replace(solved, _certificates=replace(solved._certificates, steps=steps))
    assert standoff.check(solved, forest[0], strict=True).skipped == 0
    with pytest.raises(StandoffError, match="certificate does not prove"):
        standoff.check(forged, forest[0])


def is_sound(model, start):
    """Compare with the model's own labels on the integers near a row of one column."""
    moves = np.arange(-9.0, 10)
    flips = model.predict(start + moves[:, None]) != model.predict([[start]])
    result = standoff.measure(model, np.array([[start]]), threat=Threat("l1", integer=[0]))
    assert result.lower[0] > 0, result.note[0]
    return result.lower[0] <= abs(moves[flips]).min()


def zero(monkeypatch, aggregation, term):
    real = aggregation.fixed_point

    def without(self, *given):
        scores = real(self, *given)
        return scores._replace(**{term: 0 * getattr(scores, term)})

    monkeypatch.setattr(aggregation, "fixed_point", without)


def test_the_error_of_a_float32_sum_is_needed(monkeypatch):
    model = fitted("xgboost", np.arange(20.0)[:, None], np.arange(20) > 9, n_estimators=3)
    document = json.loads(model.get_booster().save_raw("json"))
    # From 2 on the exact margin is 2^-15, which float32 loses beside 1024.
    stumps = [2, 1025, 1024], [5, 2.0**-15, -1], [0, -1024, -1024]
    for tree, stump in zip(
        document["learner"]["gradient_booster"]["model"]["trees"], stumps, strict=True
    ):
        tree["split_conditions"] = list(map(float, stump))
    model.load_model(bytearray(json.dumps(document), "ascii"))
    assert is_sound(model, 0.0)
    zero(monkeypatch, Sum, "sum_error")
    assert not is_sound(model, 0.0)


def test_the_error_of_a_fixed_point_leaf_is_needed(monkeypatch):
    model = RandomForestClassifier(2, bootstrap=False).fit([[0.0], [3], [8]], [0, 1, 0])
    for tree in (member.tree_ for member in model.estimators_):
        leaves = tree.apply(np.float32([[3], [8]]))
        tree.value[leaves, 0] = [[0.5 - 2.0**-30, 0.5 + 2.0**-30], [0, 1]]  # the first looks tied
    assert is_sound(model, 0.0)
    zero(monkeypatch, Mean, "leaf_error")
    assert not is_sound(model, 0.0)


def test_the_cast_to_float32_is_needed(monkeypatch):
    model = fitted("tree", [[2.0**24], [2.0**24 + 8]], [0, 1])
    assert is_sound(model, 2.0**24 + 8)
    monkeypatch.setattr(Nodes, "on_float32", lambda nodes: nodes)
    assert not is_sound(model, 2.0**24 + 8)
