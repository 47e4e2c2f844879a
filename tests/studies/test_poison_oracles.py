"""Brackets on added training rows, against brute force with real refits."""

from itertools import combinations_with_replacement, product

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, MinMaxScaler, StandardScaler

import standoff
from standoff import KLNeighborsClassifier, StandoffError, Threat
from tests.oracles.poisoning import fewest_rows, refitted
from tests.oracles.seeds import FEW_SEEDS, SEEDS
from tests.studies.cases import clouds


def with_scores_compared(result, model, X_train, y_train):
    for row in np.flatnonzero(np.isfinite(result.upper)):
        X_added, y_added = result.witness[row]
        assert len(X_added) == len(y_added) == result.upper[row]
        label = refitted(model, X_train, y_train, X_added, y_added).predict(result.X[row : row + 1])
        assert label[0] == result.witness_label[row] != result.label[row]
    standoff.check(result, model, train=(X_train, y_train), strict=True)
    return result


def neighbour_case(seed, on_grid):
    random = np.random.default_rng(seed)
    classes, k = 2 + seed % 2, int(random.integers(1, 6))
    points = random.integers(0, 4, (17, 2)) if on_grid else random.normal(size=(17, 2))
    points = points * 10.0 ** random.integers(-3, 4)
    y = np.append(np.arange(classes), (points[classes:14, 0] > points[:, 0].mean()) * (classes - 1))
    model = KNeighborsClassifier(
        k,
        metric=str(random.choice(["euclidean", "manhattan", "chebyshev"])),
        algorithm=str(random.choice(["brute", "kd_tree", "ball_tree"])),
    )
    model = KLNeighborsClassifier(k, k // 2 + 1) if seed % 3 == 2 else model
    points = points.astype(np.float32 if seed % 4 == 3 else float)
    return model.fit(points[:14], y), points[:14], y, points[14:]


@pytest.mark.parametrize("on_grid", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_neighbours_match_brute_force(seed, on_grid):
    model, X_train, y_train, X = neighbour_case(seed, on_grid)
    label, target = [(None, None), (None, 1), (0, None), (1, 0)][(seed + on_grid) % 4]
    threat, labels = Threat(target=target), model.classes_ if label is None else [label]
    result = standoff.poison(model, X_train, y_train, X, threat=threat, label=label)
    with_scores_compared(result, model, X_train, y_train)
    for row in range(len(X)):
        candidates = list(product([X[row]], labels))
        fewest = fewest_rows(model, X_train, y_train, X[[row]], candidates, 5, target)[0]
        assert result.lower[row] <= fewest
        if not on_grid:
            assert result.lower[row] == fewest == result.upper[row]


@pytest.mark.parametrize("seed", FEW_SEEDS)
def test_no_other_place_beats_the_query_itself(seed):
    model, X_train, y_train, X = neighbour_case(seed, seed % 2)
    places = [*X, X.mean(axis=0), X_train[0]]
    fewest = fewest_rows(model, X_train, y_train, X, list(product(places, model.classes_)), 2)
    assert (standoff.poison(model, X_train, y_train, X).lower <= fewest).all()


def test_a_far_row_that_rescales_the_columns_is_not_ruled_out():
    X_train = np.array([[0, 0], [0, 1], [0, 2], [9, 5], [9, 5.1], [9, 4.9]])
    y_train, X = np.repeat([0, 1], 3), np.array([[0, 5.0]])
    for scaler in (StandardScaler(), MinMaxScaler()):
        model = make_pipeline(scaler, KNeighborsClassifier(3)).fit(X_train, y_train)
        assert fewest_rows(model, X_train, y_train, X, [([1e6, 0], 0)], 1) == 1
        result = with_scores_compared(
            standoff.poison(model, X_train, y_train, X), model, X_train, y_train
        )
        assert (result.lower[0], result.status[0]) == (1, "unsupported")
        assert type(scaler).__name__ in result.note[0]
    # Within the training range, no row can move this scaler.
    threat = Threat(bounds=(X_train.min(axis=0), X_train.max(axis=0)))
    result = standoff.poison(model, X_train, y_train, X, threat=threat)
    assert result.lower[0] == result.upper[0] == 2


def texts_case(seed):
    random = np.random.default_rng(seed)
    words, classes = np.array(["aa", "bb", "cc"]), 2 + (seed % 5 == 4)
    y = np.append(np.arange(classes), random.integers(0, classes, random.integers(1, 6)))
    chances = random.dirichlet(np.ones(3), classes)
    train = [" ".join(random.choice(words, random.integers(1, 7), p=chances[c])) for c in y]
    X = [" ".join(random.choice([*words, "uu"], random.integers(1, 6))) for _ in range(10)]
    vectoriser = CountVectorizer(
        binary=seed % 4 == 1,
        vocabulary=[*words, "zz"] if seed % 6 == 3 else None,
        ngram_range=(1, 1 + (seed % 7 == 5)),
    )
    kind = [MultinomialNB, BernoulliNB, ComplementNB, MultinomialNB][(seed + seed // 4) % 4]
    kind = MultinomialNB if kind is ComplementNB and classes > 2 else kind
    bayes = kind(alpha=random.choice([0.1, 1.0, 3.0]), fit_prior=bool(seed % 3))
    return make_pipeline(vectoriser, bayes).fit(train, y), train, y, X


@pytest.mark.parametrize("seed", FEW_SEEDS)
def test_naive_bayes_on_texts_holds_against_every_short_message(seed):
    model, train, y, X = texts_case(seed)
    label, target = [(None, None), (1, None), (None, 0), (0, None)][seed % 4]
    # With a label fixed there is time to try longer messages.
    length = 1 if label is None else 2
    words = ["aa", "bb", "cc", "uu", "zz"]
    messages = [c for n in range(length + 1) for c in combinations_with_replacement(words, n)]
    candidates = list(
        product(map(" ".join, messages), model.classes_ if label is None else [label])
    )
    fewest = fewest_rows(model, train, y, X, candidates, 2, target)
    threat = Threat("words", target=target)
    result = standoff.poison(
        model, train, y, X, threat=threat, label=label, length=length, budget=9
    )
    with_scores_compared(result, model, train, y)
    assert (result.lower <= fewest).all()
    assert (np.minimum(result.upper, 3) >= np.minimum(fewest, 3)).all()
    assert np.mean(np.minimum(result.lower, 3) == np.minimum(fewest, 3)) >= 0.5


@pytest.mark.parametrize("seed", FEW_SEEDS)
def test_naive_bayes_on_counts_holds_against_every_small_row(seed):
    random = np.random.default_rng(seed)
    y = np.arange(6) % 2
    X_train = random.poisson(random.gamma(1, 1.5, (2, 3))[y])
    X, model = random.poisson(1.5, (12, 3)), MultinomialNB().fit(X_train, y)
    rows = [row for row in product(range(3), repeat=3) if sum(row) <= 2]
    fewest = fewest_rows(model, X_train, y, X, list(product(rows, [0, 1])), 2)
    whole = standoff.poison(model, X_train, y, X, threat=Threat(integer=range(3)), length=2)
    free = standoff.poison(model, X_train, y, X, length=2)
    for result in (whole, free):
        assert (with_scores_compared(result, model, X_train, y).lower <= fewest).all()
    assert (np.minimum(whole.upper, 3) >= np.minimum(fewest, 3)).all()
    assert np.mean(np.minimum(whole.lower, 3) == np.minimum(fewest, 3)) >= 0.75


@pytest.mark.parametrize("seed", FEW_SEEDS)
def test_bernoulli_naive_bayes_holds_against_every_row(seed):
    random, y = np.random.default_rng(seed), np.arange(12) % (2 + seed % 2)
    X_train = 1.0 * (random.random((12, 3)) < random.beta(0.4, 0.4, (3, 3))[y])
    X, model = np.array([*product([0.0, 1.0], repeat=3)]), BernoulliNB().fit(X_train, y)
    fewest = fewest_rows(model, X_train, y, X, list(product(X, model.classes_)), 2)
    result = with_scores_compared(standoff.poison(model, X_train, y, X), model, X_train, y)
    assert (result.lower <= fewest).all()
    assert np.mean(np.minimum(result.lower, 3) == np.minimum(fewest, 3)) >= 0.5


@pytest.mark.parametrize(
    "setting", [{"min_df": 2}, {"max_df": 0.9}, {"max_df": 1}, {"max_features": 3}]
)
def test_a_vocabulary_that_added_rows_can_shrink_or_shift_gets_no_bound(setting):
    train, y = ["aa bb", "aa bb", "cc dd", "cc dd", "ee ee ee"], np.array([0, 0, 1, 1, 1])
    model = make_pipeline(CountVectorizer(**setting), MultinomialNB()).fit(train, y)
    result = standoff.poison(model, train, y, ["ee cc dd " * 5], length=1)
    assert result.lower[0] == 1
    assert result.upper[0] == 1 or "vocabulary" in result.note[0]


def test_far_rows_that_upset_a_ball_tree_are_not_ruled_out():
    X_train, y_train = clouds(17, width=2)
    model = KNeighborsClassifier(1, algorithm="ball_tree", leaf_size=1).fit(X_train, y_train)
    X = X_train[y_train == 0][:2] + 1e-3
    free = standoff.poison(model, X_train, y_train, X, label=0, refits=1)
    assert (free.lower.tolist(), "ball tree" in free.note[0]) == ([1, 1], True)
    for end, lower in [(10, np.inf), (1e16, 1)]:
        threat = Threat(bounds=(-end, end))
        result = standoff.poison(model, X_train, y_train, X, threat=threat, label=0, budget=0)
        assert (result.lower == lower).all()


def test_a_tiny_alpha_lets_rounding_flip_bernoulli_naive_bayes():
    X_train, y_train, X = np.ones((6000, 1)), np.arange(6000) % 2, np.zeros((1, 1))
    model = BernoulliNB(alpha=1e-10, class_prior=[0.505, 0.495]).fit(X_train, y_train)
    fewest = fewest_rows(model, X_train, y_train, X, [([1.0], 0)], 61)
    assert standoff.poison(model, X_train, y_train, X, label=0, budget=0).lower <= fewest


@pytest.mark.parametrize(
    "model",
    [BernoulliNB(binarize=0.1), make_pipeline(Binarizer(threshold=0.1), KNeighborsClassifier(5))],
    ids=str,
)
def test_one_row_of_float64_moves_float32_rows_across_a_threshold(model):
    X_train = np.repeat([[0.1, 0.1], [1, 0]], 20, axis=0).astype("f")
    y_train, X = np.repeat([0, 1], 20), np.zeros((1, 2))
    model.fit(X_train, y_train)
    assert fewest_rows(model, X_train, y_train, X, [([1.0, 0.0], 1)], 1) == 1
    assert standoff.poison(model, X_train, y_train, X).lower == 1


def test_an_empty_text_still_holds_an_n_gram_of_no_words():
    train, y, X = ["aa", "bb cc dd ee", "bb cc dd ee"], np.array([0, 1, 1]), [""]
    model = make_pipeline(CountVectorizer(ngram_range=(0, 2)), ComplementNB()).fit(train, y)
    fewest = fewest_rows(model, train, y, X, [("", 0), ("", 1)], 4)
    assert standoff.poison(model, train, y, X, length=0).lower <= fewest < np.inf


@pytest.mark.parametrize("model", [KNeighborsClassifier(), MultinomialNB(), BernoulliNB()], ids=str)
def test_no_bound_comes_from_rows_that_the_model_was_not_fitted_on(model):
    X_train, y_train = clouds(300)
    X_train = X_train.clip(0)
    model.fit(X_train, y_train)
    standoff.poison(model, X_train[::-1], y_train[::-1], X_train[:1], budget=0)
    with pytest.raises(StandoffError, match="other rows or counts"):
        standoff.poison(model, X_train, np.append(y_train[1::-1], y_train[2:]), X_train[:1])


def test_counts_in_a_frame_of_mixed_dtypes():
    random, y = np.random.default_rng(0), np.arange(40) % 2
    X = pd.DataFrame({"a": random.poisson(1 + 3 * y), "b": random.poisson(4 - 3 * y), "c": y > 0})
    model = MultinomialNB().fit(X, y)
    assert (standoff.poison(model, X, y, X[:2], length=2).lower > 1).all()
    X["a"] = X["a"].astype("category")
    assert (standoff.poison(model, X, y, X[:2], length=2).lower == 1).all()
