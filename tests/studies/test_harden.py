from itertools import product

import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import standoff
from standoff import Threat
from standoff._run.job import subject_of
from standoff._studies.hardening.pruning import cover
from standoff._studies.worst_case import maximise_linear
from tests.oracles.seeds import SEEDS
from tests.studies.cases import applicants, brittle, clouds, encoded, messages


def gain(model, train, test, threat, budget, **options):
    """Return how far proven accuracy rises on unseen rows, having checked the rest."""
    labels = model.fit(*train).predict(test[0])
    hardened = standoff.harden(model, *train, threat=threat, budget=budget, **options)
    assert type(hardened) is type(model)
    assert (model.predict(test[0]) == labels).all()
    assert hardened.score(*test) >= model.score(*test) - 0.04
    before, after = (
        standoff.measure(m, *test, threat=threat, budget=budget, queries=20)  # only proofs count
        for m in (model, hardened)
    )
    return after.robust_accuracy(budget)[0] - before.robust_accuracy(budget)[0]


@pytest.mark.parametrize(
    "classifier",
    [
        LinearSVC(),
        DecisionTreeClassifier(random_state=0),
        MLPClassifier((8,), solver="lbfgs", random_state=0),
    ],
    ids=str,
)
def test_a_model_stops_leaning_on_a_brittle_column(classifier):
    model = make_pipeline(StandardScaler(), classifier)
    (X, y), test = brittle(200), brittle(200, 1)
    X[:2, 0] = X[1::-1, 0]  # so that a tree prefers the perfect column
    assert gain(model, (X, y), test, "linf", 0.2, rounds=4, max_loss=0.03, timeout=1) > 0.3


@pytest.mark.parametrize("p", [2, 1], ids=["by prototypes", "by pruning"])
def test_one_neighbour_is_hardened(p):
    train, valid, test = (clouds(400, seed, 2, 2.5) for seed in range(3))
    model = KNeighborsClassifier(1, p=p)
    assert gain(model, train, test, "l2", 0.4, valid=valid, rounds=1) > 0.08


def test_a_spam_filter_learns_to_ignore_appended_words():
    model, threat = make_pipeline(CountVectorizer(), MultinomialNB()), Threat("words", target="ham")
    # A third of the messages are spam.
    assert gain(model, messages(200), messages(200, 1), threat, 4, rounds=4, timeout=None) > 0.1 / 3


def test_frames_with_categories_gaps_and_rules():
    threat = Threat("l2", integer=["age"], increase_only=["age"], scale={"age": 30, "pay": 0.5})
    model = encoded(LogisticRegression(C=100))
    assert gain(model, applicants(150), applicants(200, 1), threat, 1.0, rounds=3) > 0.03


def test_it_says_so_when_nothing_helps():
    X, y = clouds(60, gap=30)
    model = LogisticRegression().fit(X, y)
    with pytest.warns(UserWarning, match="plain refit"):
        same = standoff.harden(model, X, y, threat="l2", budget=0.1)
    assert same is not model
    assert (same.coef_ == model.coef_).all()


def test_the_cap_on_clean_accuracy_holds_on_the_validation_rows():
    (X, y), valid = brittle(200), brittle(300, 1)
    X[:, 0] += np.random.default_rng(0).normal(0, 1.5, 200)
    valid[0][:, 0] += np.random.default_rng(1).normal(0, 1.5, 300)
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, y)
    options = {"threat": "linf", "budget": 0.06, "valid": valid, "rounds": 4}
    tight, loose = (standoff.harden(model, X, y, max_loss=cap, **options) for cap in (0.01, 0.3))
    assert tight.score(*valid) >= model.score(*valid) - 0.01 > loose.score(*valid)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_cover_is_a_least_one_for_two_classes(seed):
    random = np.random.default_rng(seed)
    for classes in (2, 3):
        codes = np.append(np.arange(classes), random.integers(classes, size=9 - classes))
        edges = (random.random((9, 9)) < 0.2) & (codes[:, None] != codes)
        edges |= edges.T
        dropped = cover(sparse.csr_array(edges), codes)
        assert not edges[~dropped][:, ~dropped].any()
        subsets = map(np.array, product([False, True], repeat=9))
        least = min(9 - kept.sum() for kept in subsets if not edges[kept][:, kept].any())
        assert dropped.sum() <= least + (classes > 2)


@pytest.mark.parametrize("norm", ["l2", "l1", "linf", "l0"])
def test_the_steepest_point_obeys_the_rules_and_is_not_beaten(norm):
    random, budget = np.random.default_rng(0), 1.5
    rows, slopes = random.random((8, 4)), random.normal(size=(8, 4))
    scale = None if norm == "l0" else [1, 0.2, 0.3, 0.5]
    threat = Threat(norm, bounds=(0, 1), frozen=[0], increase_only=[1], scale=scale)
    rules = subject_of(len, rows, threat, None).rules
    points, (low, high) = maximise_linear(rules, rows, slopes, budget, rows[:2]), rules.limits(rows)
    assert ((points >= low) & (points <= high)).all()
    assert (rules.sizes(rows, points) <= budget + 1e-9).all()
    for _ in range(500):
        others = np.where(random.random((8, 4)) < 0.5, rows, random.uniform(low, high))
        fits = rules.sizes(rows, others) <= budget
        assert (((points - others) * slopes).sum(axis=1)[fits] >= -1e-9).all()
