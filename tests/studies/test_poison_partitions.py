"""The bound for a `PartitionEnsemble`, against every way of changing so many votes."""

import os
from dataclasses import replace
from itertools import combinations, count, product

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import RidgeClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import standoff
from standoff import PartitionEnsemble, StandoffError, Threat
from standoff._run.refits.examples import taken
from tests.studies.cases import applicants, clouds, encoded, messages, refitted

X, y = clouds(90, width=3, gap=2.5)


def fewest_by_enumeration(ballots, answers, is_flip):
    """Give every set of members, the smallest first, each of these answers."""
    for size in count(1):
        for chosen in combinations(range(len(ballots)), size):
            for changed in product(answers, repeat=size):
                votes = list(
                    (dict(enumerate(ballots)) | dict(zip(chosen, changed, strict=True))).values()
                )
                if is_flip(max(sorted(set(votes) - {None}), key=votes.count)):
                    return size


@pytest.mark.parametrize("seed", range(6))
def test_the_bound_is_the_fewest_members_that_can_turn_the_vote(seed):
    random, parts = np.random.default_rng(seed), 4 + seed % 3
    labels = np.arange(9 + 12 * (seed % 2)) % 3
    rows, inputs = random.normal(labels, 0.6)[:, None], random.normal(1, 2, (8, 1))
    model = PartitionEnsemble(DecisionTreeClassifier(), parts).fit(rows, labels)
    ballots = np.array([member.predict(inputs) for member in model.estimators_]).T.tolist()
    empty = [None] * (parts - len(model.estimators_))
    for label, target in ((None, None), (1, None), (None, seed % 3)):
        options = {"label": label, "threat": Threat(target=target), "refits": 0}
        result = standoff.poison(model, rows, labels, inputs, **options)
        answers = [0, 1, 2] + [-1, 3] * (label is None)  # An added row may bring a new label.
        for own, now, lower in zip(ballots, result.label, result.lower, strict=True):
            wanted = set(answers) - {now} if target is None else {target}
            if now != target:
                assert lower == fewest_by_enumeration(own + empty, answers, wanted.__contains__)


def test_a_new_label_that_sorts_first_wins_a_tie():
    model, far = PartitionEnsemble(DecisionTreeClassifier(), 4).fit(X, y), np.full((1, 3), -3.0)
    assert model.votes(far).tolist() == [[4, 0]]
    result = standoff.poison(model, X, y, far)
    assert (result.lower[0], result.upper[0]) == (2, 3)
    assert refitted(model, X, y, result.witness[0][0][:2], [-1, -1]).predict(far) == -1


CASES = {
    "float32": (DecisionTreeClassifier(), X.astype("f"), y, None),
    "whole": (DecisionTreeClassifier(), np.rint(9 * X), y, Threat(integer=True, bounds=(-50, 50))),
    "sparse": (RidgeClassifier(), sparse.csr_matrix(X.clip(0)), y, None),
    "frame": (encoded(DecisionTreeClassifier()), *applicants(90), None),
    "texts": (make_pipeline(CountVectorizer(), MultinomialNB()), *messages(90), None),
}


@pytest.mark.parametrize("name", CASES)
def test_the_attack_spreads_over_the_partitions_and_flips_a_real_refit(name):
    learner, rows, labels, threat = CASES[name]
    train, one = (taken(rows, np.arange(2, 90)), labels[2:]), taken(rows, np.array([1]))
    model = PartitionEnsemble(learner, 3).fit(*train)
    result = standoff.poison(model, *train, one, threat=threat)
    assert 2 <= result.lower[0] <= result.upper[0] < np.inf
    assert result.exact[0] or name not in ("float32", "frame")
    assert refitted(model, *train, *result.witness[0]).predict(one) != model.predict(one)
    assert standoff.check(result, model, train=train) == (1, 0)


def test_check_refuses_a_larger_bound_and_poison_other_rows():
    model = PartitionEnsemble(RidgeClassifier(), 5).fit(X, y)
    rows = np.array([X[0], X[1] * np.nan])
    result = standoff.poison(model, X[::-1], y[::-1], rows, refits=0)
    assert (result.status.tolist(), result.queries.sum()) == (["limit", "fault"], 0)
    with pytest.raises(StandoffError, match="do not prove"):
        standoff.check(replace(result, lower=result.lower + np.array([1, 0])), model, train=(X, y))
    with pytest.raises(StandoffError, match="fitted on other rows"):
        standoff.poison(model, X[1:], y[1:], X[:1])


class Unsteady(ClassifierMixin, BaseEstimator):
    def __init__(self, by_batch=False):
        self.by_batch = by_batch

    def fit(self, X, y):
        self.classes_, self.cut_ = np.unique(y), int.from_bytes(os.urandom(2)) / 2**16
        return self

    def predict(self, X):
        return 1 * (X[:, 0] > (X[:, 0].mean() if self.by_batch else 1.2 + self.cut_ / 2))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (
            make_pipeline(StandardScaler(), PartitionEnsemble(RidgeClassifier(), 5)),
            "steps in front",
        ),
        (PartitionEnsemble(Unsteady(), 15), "votes differently when refitted"),
        (PartitionEnsemble(Unsteady(True), 5), "depends on the rows beside it"),
    ],
)
def test_nothing_is_proven_where_one_row_may_change_every_vote(model, cause):
    rows = np.array([[-9.0] * 3, [9.0] * 3])
    result = standoff.poison(model.fit(X, y), X, y, rows, refits=0)
    assert (result.lower <= 1).all()
    assert cause in result.note[0]


@pytest.mark.parametrize(
    "learner", [RidgeClassifier(), DecisionTreeClassifier(max_depth=2)], ids=str
)
def test_measure_brackets_the_nearest_flip_on_a_grid(learner):
    labels = np.array(["c", "a", "b"])[y + (X[:, 1] > 3)]
    model, rows = PartitionEnsemble(learner, 12).fit(X[:48, :2], labels[:48]), X[:3, :2].astype("f")
    result = standoff.measure(model, rows, threat="linf", timeout=np.inf)
    steps = np.array(list(product(np.linspace(-4, 4, 81), repeat=2)))
    for row, label, lower in zip(rows, result.label, result.lower, strict=True):
        nearest = abs(steps[model.predict(row + steps) != label]).max(axis=1).min()
        assert nearest - 0.3 < lower <= nearest
    assert standoff.check(result, model) == (3, 0)
