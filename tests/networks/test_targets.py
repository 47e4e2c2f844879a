"""Flips to one class, which must pass all the others, against independent oracles."""

import itertools

import numpy as np
import pytest
import torch
from scipy.optimize import minimize

import standoff
from standoff import Threat
from standoff._families.networks.solve.radius_search import RadiusSearch
from tests.networks.test_perceptrons import assert_near
from tests.oracles.networks import distance, steps_of_mlp
from tests.oracles.seeds import SEEDS


def euclidean_distance(model, row, target):
    """Solve one quadratic program for each pattern of the one hidden layer, in the unit box."""
    (first, last), (shift, bias), least = model.coefs_, model.intercepts_, np.inf
    for pattern in map(np.array, itertools.product([0, 1], repeat=len(shift))):
        slopes, scores = (first * pattern) @ last, (shift * pattern) @ last + bias
        signs = 2 * pattern - 1
        leads = np.delete(slopes[:, [target]] - slopes, target, axis=1)
        A = np.hstack([first * signs, leads]).T
        b = np.append(shift * signs, np.delete(scores[target] - scores, target))
        answer = minimize(
            lambda x: ((x - row) @ (x - row), 2 * (x - row)),
            row,
            jac=True,
            method="SLSQP",
            bounds=[(0, 1)] * len(row),
            constraints={
                "type": "ineq",
                "fun": lambda x, A=A, b=b: A @ x + b,
                "jac": lambda x, A=A: A,
            },
            tol=1e-14,
        )
        if (A @ answer.x + b > -1e-9).all():
            least = min(least, np.linalg.norm(answer.x - row))
    return least


def oracle(model, row, norm, target):
    if norm == "l2":
        return euclidean_distance(model, row, target)
    return distance(steps_of_mlp(model), row, None, norm, 0, 1, len(row), target=target)


def rows_by_rank(model, X, target):
    """Return a row for each place that the target holds behind the label."""
    scores = model.predict_proba(X)
    ranks, rows = np.unique((scores > scores[:, [target]]).sum(axis=1), return_index=True)
    return X[rows[ranks > 0]]


@pytest.mark.parametrize("norm", ["linf", "l1", "l2", "l0"])
@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_target_in_any_place_is_bracketed_at_the_optimum(fit_mlp, norm, seed):
    X = np.random.default_rng(seed).random((24, 3))
    model = fit_mlp(X, classes=4, hidden=(5,), seed=seed)
    target = model.predict(X[:1])[0]
    rows = rows_by_rank(model, X, target)
    threat = Threat(norm, bounds=(0, 1), target=target)
    result = standoff.measure(model, rows, threat=threat, timeout=None)
    assert standoff.check(result, model, strict=True).skipped == 0
    for place, row in enumerate(rows):
        # Under L2 a leaf is solved by gradient steps, and not by a linear program.
        assert_near(result, place, oracle(model, row, norm, target), 1e-3 if norm == "l2" else 1e-4)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_targeted_patch_against_every_image(fit_mlp, seed):
    every = np.array(list(itertools.product([0.0, 1.0], repeat=9)))
    X = np.random.default_rng(seed).permutation(every)[:24]
    model = fit_mlp(X, classes=4, hidden=(5,), seed=seed)
    target = model.predict(X[:1])[0]
    rows = rows_by_rank(model, X, target)
    threat = Threat("patch", bounds=(0, 1), integer=range(9), target=target)
    result = standoff.measure(model, rows, threat=threat, timeout=None)
    for place, row in enumerate(rows):
        changes = (every[model.predict(every) == target] != row).reshape(-1, 3, 3)
        side = min(np.ptp(np.argwhere(changed), axis=0).max() + 1 for changed in changes)
        assert result.lower[place] == result.upper[place] == side


@pytest.mark.parametrize("norm", ["linf", "l1", "l2"])
def test_the_attack_alone_reaches_the_tip_of_a_narrow_wedge(monkeypatch, norm):
    """Class 2 wins where x > 1 + 5 |y|. A step against either other class alone helps the other."""
    module = torch.nn.Linear(2, 3).double()
    module.weight.data = torch.tensor([[0, 5], [0, -5], [1, 0]]).double()
    module.bias.data = torch.tensor([0, 0, -1]).double()
    monkeypatch.setattr(RadiusSearch, "run", lambda self: None)
    threat = Threat(norm, target=2)
    result = standoff.measure(module, [[0, 0.1]], threat=threat, timeout=None, queries=1)
    nearest = np.linalg.norm([1, 0.1], {"linf": np.inf, "l1": 1, "l2": 2}[norm])
    assert nearest <= result.upper[0] < 1.5 * nearest
