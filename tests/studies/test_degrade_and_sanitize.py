import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

import standoff
from standoff import Threat
from standoff._studies.degrading.poisoner import Poisoner
from standoff._studies.surrogates import Influence, LeastSquares, Scores
from tests.studies.cases import applicants, clouds, encoded, joined, messages, refitted

TRAIN, VALID, TEST = clouds(200), clouds(200, 1), clouds(1000, 2)


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), LinearSVC(random_state=0)),
        KNeighborsClassifier(1),
        KNeighborsClassifier(5),
        SVC(C=10),
        DecisionTreeClassifier(random_state=0),
    ],
    ids=str,
)
def test_added_rows_stay_in_range_and_hurt_unseen_rows(model):
    (X, y), before = TRAIN, model.fit(*TRAIN).score(*TEST)
    found = standoff.degrade(model, X, y, *VALID, fraction=0.1, refits=30)
    assert found.X_added.shape == (20, 6)
    assert ((found.X_added >= X.min(axis=0)) & (found.X_added <= X.max(axis=0))).all()
    victim = refitted(model, X, y, found.X_added, found.y_added)
    assert found.accuracy_before == model.score(*VALID)
    assert found.accuracy_after == victim.score(*VALID)
    assert victim.score(*TEST) < before - 0.03
    assert model.score(*TEST) == before


@pytest.mark.parametrize("refits", [1, 12])
def test_the_search_is_no_weaker_than_the_random_labels_that_it_starts_with(refits, monkeypatch):
    baselines, offer = [], Poisoner.offer

    def spy(poisoner, added, method, is_baseline=False):
        baselines.extend([added] * is_baseline)
        return offer(poisoner, added, method, is_baseline)

    monkeypatch.setattr(Poisoner, "offer", spy)
    model = RandomForestClassifier(7, random_state=0).fit(*TRAIN)
    found = standoff.degrade(model, *TRAIN, *VALID, fraction=0.1, refits=refits)
    (added,) = baselines
    originals = (added.X[:, None] == TRAIN[0]).all(axis=2).nonzero()[1]
    assert (added.y != TRAIN[1][originals]).all()
    assert found.accuracy_after <= refitted(model, *TRAIN, added.X, added.y).score(*VALID)
    assert found.method == ("random wrong labels" if refits == 1 else "a subpopulation attack")


def test_few_refits_do_as_well_against_a_linear_model_as_one_for_each_row():
    def bands(rows, seed):
        X, y = clouds(rows, seed, width=16, gap=0.5)
        return X * (-1) ** np.arange(16) / 5 + clouds(rows, seed + 9, width=1, gap=1)[0], y

    train, test = bands(600, 0), bands(2000, 1)
    model = victim = LinearSVC(random_state=0).fit(*train)
    ends, corners = (train[0].min(axis=0), train[0].max(axis=0)), []
    for count in range(1, 31):
        corners.append(np.where(victim.coef_[0] < 0, *ends))
        victim = refitted(model, *train, corners, np.zeros(count, int))
    found = standoff.degrade(model, *train, *bands(600, 2), fraction=0.05, refits=20)
    loss = model.score(*test) - refitted(model, *train, found.X_added, found.y_added).score(*test)
    assert loss >= 0.9 * (model.score(*test) - victim.score(*test)) > 0.03


def test_the_estimate_between_refits_solves_the_least_squares_problem():
    points = np.column_stack([TRAIN[0], np.ones(200)])
    scores = Scores(np.array([np.zeros(6), np.ones(6)]), np.array([0, -3.6]))
    earlier, added = np.full(6, -2.0), 9 * np.eye(6)[:3] + 1
    estimate = LeastSquares(Influence(scores, points, np.zeros(6), np.ones(6)), [earlier])
    for point in added:
        estimate.add(point, 0, 1, copies=2)
    gaps, new = abs(scores.of(TRAIN[0])[:, 1]), np.column_stack([added, np.ones(3)]) * 2**0.5
    near = np.vstack([points[np.argsort(gaps)[:80]], [*earlier, 1]])
    rows = np.vstack([new, near, np.sqrt(1 + 0.003 * 81) * np.eye(7)])
    wanted = np.pad((-1 - scores.of(added)[:, 1]) * 2**0.5, (0, 88))
    moved = np.diff(estimate.scores.of(TRAIN[0]) - scores.of(TRAIN[0]))[:, 0]
    assert moved == pytest.approx(points @ np.linalg.lstsq(rows, wanted)[0])


def test_frames_keep_their_categories_bounds_and_label():
    X, y = applicants(100)
    model, threat = encoded(LogisticRegression()).fit(X, y), Threat(bounds={"age": (18, 90)})
    valid = applicants(100, 1)
    found = standoff.degrade(model, X, y, *valid, fraction=0.1, threat=threat, label="no", refits=9)
    added = found.X_added
    assert added["age"].between(18, 90).all()
    assert added["pay"].dropna().between(X["pay"].min(), X["pay"].max()).all()
    assert (set(added["job"]) <= set(X["job"]), set(found.y_added)) == (True, {"no"})
    assert refitted(model, X, y, added, found.y_added).score(*valid) == found.accuracy_after
    assert found.accuracy_after < found.accuracy_before


def test_sparse_rows_in_three_classes(blobs):
    X, y = sparse.csr_matrix(blobs[0]), blobs[1]
    model = LogisticRegression(C=10).fit(X[:90], y[:90])
    found = standoff.degrade(model, X[:90], y[:90], X[90:], y[90:], fraction=0.1, refits=12)
    assert sparse.issparse(found.X_added)
    assert found.accuracy_after < found.accuracy_before


def test_a_fraction_of_zero_adds_nothing():
    found = standoff.degrade(LogisticRegression().fit(*TRAIN), *TRAIN, *VALID, fraction=0)
    assert (found.X_added.shape, found.accuracy_after) == ((0, 6), found.accuracy_before)


def test_the_dictionary_attack_loses_ham_and_sanitize_undoes_it():
    (X, y), (test, truth) = messages(200), messages(300, 3)
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(X, y)
    options = {"fraction": 0.02, "label": "spam", "length": 20_000, "refits": 8}
    found = standoff.degrade(model, X, y, *messages(100, 1), **options)
    assert max(len(text.split()) for text in found.X_added) <= 20_000
    victim = refitted(model, X, y, found.X_added, found.y_added)
    assert np.mean(victim.predict(test)[truth == "ham"] == "spam") > 0.1
    poisoned = X + found.X_added, np.concatenate([y, found.y_added])
    cured = standoff.sanitize(victim, *poisoned, *messages(100, 2))
    assert cured.suspect[-4:].all()
    assert cured.suspect[:-4].sum() <= 4
    assert cured.model.score(test, truth) >= model.score(test, truth) - 0.01


@pytest.mark.parametrize("model", [LogisticRegression(), KNeighborsClassifier(1)], ids=str)
def test_sanitize_finds_planted_rows_and_spares_clean_data(model):
    before = model.fit(*TRAIN).score(*TEST)
    assert standoff.sanitize(model, *TRAIN, *VALID).suspect.mean() <= 0.08
    found = standoff.degrade(model, *TRAIN, *clouds(200, 3), fraction=0.1, refits=20)
    X, y = joined(TRAIN[0], found.X_added), np.concatenate([TRAIN[1], found.y_added])
    cured = standoff.sanitize(clone(model).fit(X, y), X, y, *VALID)
    assert cured.suspect[-20:].mean() >= 0.7
    assert cured.suspect[:-20].mean() <= 0.15
    by_hand = clone(model).fit(X[~cured.suspect], y[~cured.suspect])
    assert (cured.model.predict(TEST[0]) == by_hand.predict(TEST[0])).all()
    assert cured.model.score(*TEST) >= before - 0.02


def test_sanitize_undoes_rows_that_inflate_the_variances_of_naive_bayes():
    def rare_words(rows, seed):
        random, y = np.random.default_rng(seed), np.arange(rows) % 2
        chances = np.where(np.arange(20) % 2 == y[:, None], 0.4, 0.05)
        return random.lognormal(size=(rows, 20)) * (random.random((rows, 20)) < chances), y

    (X, y), test = rare_words(600, 0), rare_words(2000, 1)
    model = GaussianNB().fit(X, y)
    found = standoff.degrade(model, X, y, *rare_words(300, 2), fraction=0.03, refits=40)
    X, y = joined(X, found.X_added), np.concatenate([y, found.y_added])
    victim = GaussianNB().fit(X, y)
    assert victim.score(*test) < model.score(*test) - 0.05
    cured = standoff.sanitize(victim, X, y, *rare_words(300, 3))
    assert cured.suspect[-18:].all()
    assert cured.model.score(*test) >= model.score(*test) - 0.01


def test_sanitize_finds_wrong_labels_in_a_frame():
    X, y = applicants(200)
    wrong = np.arange(200) % 7 == 0
    y = np.where(wrong, np.roll(y, 1), y)
    model = encoded(DecisionTreeClassifier(random_state=0)).fit(X, y)
    cured = standoff.sanitize(model, X, y, *applicants(300, 1))
    assert cured.suspect[wrong].mean() > 0.5 > 2 * cured.suspect[~wrong].mean()
