"""What `harden` reports is no more than a fresh `measure`, or an attacker, finds."""

from itertools import product

import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import standoff
from standoff import Threat
from standoff._run.refits.examples import Examples
from standoff._run.refits.training import Training
from standoff._studies.hardening.harden import hardened
from standoff._studies.hardening.judge import Scoring


def rows(seed, count=120):
    """The first column tells the label by a hair, and the second by far but not always."""
    random, y = np.random.default_rng(seed), np.arange(count) % 2
    return np.column_stack([0.01 * y, y + random.normal(0, 0.3, count), random.random(count)]), y


def found(model, train, valid, threat="linf", budget=0.1, **options):
    return hardened(Training(model, *train, None, 0), threat, budget, valid, rounds=2, **options)


def proven(model, valid, threat="linf", budget=0.1):
    return standoff.measure(model, *valid, threat=threat).robust_accuracy(budget)[0]


def test_a_blank_that_only_the_validation_rows_have_costs_what_the_threat_says():
    train, valid, threat = rows(0), rows(1), Threat("linf", missing=0.05)
    train[0][0, 2] = valid[0][0, 1] = np.nan
    outcome = found(
        DecisionTreeClassifier(max_depth=2).fit(*train), train, valid, threat, max_loss=1
    )
    assert outcome.method
    assert outcome.after.overall.proven <= proven(outcome.model, valid, threat) + 1e-12


def test_a_model_that_is_better_than_every_candidate_comes_back_as_a_copy():
    train, valid = rows(0), rows(1)
    robust = found(DecisionTreeClassifier(max_depth=2).fit(*train), train, valid, max_loss=1).model
    outcome = found(robust, train, valid, max_loss=0)
    assert outcome.model is not robust
    assert proven(outcome.model, valid) == proven(robust, valid) > 0.5
    assert "a copy of the model" in outcome.warnings()[0]


def test_a_refit_that_lacks_the_weights_of_the_fit_is_named():
    X, y = rows(0)
    model = LogisticRegression().fit(X[:, 1:], y, sample_weight=1 + 9 * y)
    outcome = found(model, (X[:, 1:], y), None, max_loss=1)
    assert any("pass fit=" in words for words in outcome.warnings())


def test_rows_outside_the_threat_count_as_broken_and_are_named():
    train, threat = rows(0), Threat("linf", bounds=(0.5, 9))
    outcome = found(LogisticRegression().fit(*train), train, rows(1), threat)
    assert outcome.after.overall.attacked == 0
    assert any("outside the bounds" in words for words in outcome.warnings())


@pytest.mark.parametrize("name", ["precision_macro", "f1_macro", "balanced_accuracy"])
def test_a_proven_score_holds_whichever_wrong_labels_the_attacker_picks(name):
    truth, X = np.array([0, 0, 0, 0, 1, 1, 1, 2, 2]), np.eye(9)
    trainer = Training(DecisionTreeClassifier().fit(X, truth), X, truth, None, 0).trainer
    scoring, is_right = Scoring(name, trainer, Examples(X, truth)), np.arange(9) % 4 > 0
    scores = []
    for shifts in product((1, 2), repeat=3):
        given = truth.copy()
        given[~is_right] = (truth[~is_right] + shifts) % 3
        scores.append(scoring(truth, given))
    bound = scoring.at_worst(truth, is_right, (truth + 1) % 3)
    assert bound <= min(scores)
    assert bound == min(scores) or name != "balanced_accuracy"


def test_a_hardened_booster_can_be_trained_further():
    train = rows(0)
    model = GradientBoostingClassifier(n_estimators=3, warm_start=True).fit(*train)
    outcome = found(model, train, rows(1), max_loss=1)
    assert outcome.method
    assert len(outcome.model.set_params(n_estimators=5).fit(*train).estimators_) == 5
