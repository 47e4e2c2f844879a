"""`check` must refuse every claim that is false, whatever the certificate says."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

from standoff import KLNeighborsClassifier, StandoffError, Threat, check, measure

CASES = {
    "1-NN": (KNeighborsClassifier(1), Threat()),
    "3-NN in a box": (KNeighborsClassifier(3), Threat("linf", bounds=(0, 1))),
    "4-NN with a target": (KNeighborsClassifier(4), Threat("l1", target=2)),
    "3 of 4": (KLNeighborsClassifier(4, 3), Threat()),
    "Manhattan": (KNeighborsClassifier(3, p=1), Threat()),
    "logistic": (LogisticRegression(), Threat()),
    "logistic with a target": (LogisticRegression(), Threat("l1", bounds=(0, 1), target=2)),
    "duels": (SVC(kernel="linear"), Threat("linf")),
    "kernel": (SVC(), Threat()),
    "whole logistic": (LogisticRegression(), Threat(integer=[0, 1, 2], scale=4)),
    "whole 3-NN": (KNeighborsClassifier(3), Threat(integer=[0, 1, 2], scale=4)),
}


@pytest.fixture(scope="module", params=CASES)
def case(request, blobs):
    model, threat = CASES[request.param]
    X_train, y_train, X = blobs
    if threat.integer:
        X_train, X = 20 * X_train, np.rint(20 * X)
    model.fit(X_train, y_train)
    result = measure(model, X, threat=threat, timeout=None, queries=1000)
    return model, result, np.flatnonzero(np.isfinite(result.upper) & (result.lower > 0))


def overstated(result, row):
    """Claim more than the row's own witness allows, and hide that witness."""
    lower, upper = result.lower.copy(), result.upper.copy()
    lower[row], upper[row] = result.upper[row] * 1.001, np.inf
    return replace(result, lower=lower, upper=upper)


def test_an_honest_result_passes(case):
    model, result, _ = case
    assert check(result, model, strict=True) == (len(result), 0)


def test_a_raised_bound_fails(case):
    model, result, rows = case
    for row in rows:
        with pytest.raises(StandoffError, match=f"Row {row} fails: its certificate"):
            check(overstated(result, row), model)


def test_no_forged_certificate_proves_a_false_bound(case):
    model, result, rows = case
    random, proofs = np.random.default_rng(0), result._certificates
    for row in random.choice(rows, 50):
        steps, weights = proofs.steps.copy(), proofs.weights.copy()
        mine = steps[proofs.step_starts[row] : proofs.step_starts[row + 1]]
        if len(mine):
            forged = [-1, -2, -3, 0, 1, 2**31 - 1, -(2**31), *random.choice(mine, 5)]
            mine[random.integers(len(mine), size=2)] = random.choice(forged, 2)
        if random.random() < 0.3:
            weights *= random.choice([-1, 0, 1e300, np.nan, 1, 1], len(weights))
        forgery = replace(proofs, steps=steps, weights=weights)
        with pytest.raises(StandoffError, match="its certificate"):
            check(replace(overstated(result, row), _certificates=forgery), model)


@pytest.mark.parametrize(("share", "told"), [(0.5, "does not flip"), (1.0, "not at the distance")])
def test_a_moved_witness_fails(case, share, told):
    model, result, rows = case
    told = "breaks another rule" if result.threat.integer else told
    witness, lower, upper = result.witness.copy(), result.lower.copy(), result.upper.copy()
    witness[rows] = (result.X[rows] + witness[rows]) / 2
    lower[rows], upper[rows] = 0, upper[rows] * share
    with pytest.raises(StandoffError, match=told):
        check(replace(result, witness=witness, lower=lower, upper=upper), model)


def test_another_label_fails(case):
    model, result, _ = case
    labels, upper = (result.label + 1) % 3, np.full(len(result), np.inf)
    with pytest.raises(StandoffError, match="fails"):
        check(replace(result, label=labels, upper=upper), model)


def test_another_model_fails(case, blobs):
    model, result, _ = case
    with pytest.raises(StandoffError, match="another model"):
        check(result, clone(model).fit(blobs[0][1:], blobs[1][1:]))


def test_a_bound_with_no_certificate_is_skipped_unless_strict(case):
    model, result, rows = case
    evidence = result.evidence.copy()
    evidence[rows[0]] = "solver"
    assert check(replace(result, evidence=evidence), model) == (len(result) - 1, 1)
    with pytest.raises(StandoffError, match="no certificate"):
        check(replace(result, evidence=evidence), model, strict=True)
