"""Brackets on words, against every edit of a text over a small vocabulary."""

import warnings

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import (
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.linear_model import LogisticRegression, Perceptron, RidgeClassifier
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.svm import SVC, LinearSVC

import standoff
from standoff import Threat
from tests.oracles.seeds import FEW_SEEDS, SEEDS
from tests.oracles.words import WORDS, assert_witnesses, corpus, edits, fewest

EXACT = {
    "counts": lambda: [CountVectorizer(), MultinomialNB()],
    "complement": lambda: [CountVectorizer(), ComplementNB()],
    "bernoulli": lambda: [CountVectorizer(), BernoulliNB()],
    "whole weights": lambda: [CountVectorizer(), Perceptron()],
    "indicators": lambda: [CountVectorizer(binary=True), LogisticRegression(C=10)],
    "selected": lambda: [CountVectorizer(), SelectKBest(chi2, k=3), MaxAbsScaler(), LinearSVC()],
    "tf-idf": lambda: [TfidfVectorizer(), LinearSVC()],
    "tf-idf bayes": lambda: [CountVectorizer(), TfidfTransformer(), MultinomialNB()],
    "float32": lambda: [TfidfVectorizer(dtype=np.float32), LogisticRegression(C=10)],
    "sublinear": lambda: [TfidfVectorizer(sublinear_tf=True), SVC(kernel="linear")],
    "sublinear, no norm": lambda: [TfidfVectorizer(sublinear_tf=True, norm=None), LinearSVC()],
    "l1": lambda: [TfidfVectorizer(norm="l1"), RidgeClassifier()],
    "binary tf-idf": lambda: [TfidfVectorizer(binary=True, stop_words=["ee"]), LinearSVC()],
    "hashing": lambda: [HashingVectorizer(n_features=3), LinearSVC()],
    "hashing, no norm": lambda: [HashingVectorizer(n_features=3, norm=None), LinearSVC()],
    "hashing, l1": lambda: [HashingVectorizer(n_features=3, norm="l1"), LinearSVC()],
    "hashed indicators": lambda: [HashingVectorizer(n_features=4, binary=True), LinearSVC()],
}
GRAMS = {
    "bigram counts": lambda: [CountVectorizer(ngram_range=(1, 2)), MultinomialNB()],
    "bigram tf-idf": lambda: [TfidfVectorizer(ngram_range=(1, 2)), LinearSVC()],
    "trigram bits": lambda: [CountVectorizer(ngram_range=(2, 3), binary=True), LinearSVC()],
    "sublinear grams": lambda: [
        TfidfVectorizer(ngram_range=(1, 3), sublinear_tf=True, min_df=2, stop_words=["ee"]),
        LogisticRegression(C=10),
    ],
    "hashed bigrams": lambda: [HashingVectorizer(n_features=16, ngram_range=(1, 2)), LinearSVC()],
}
TABLES = {
    "neighbours": lambda: [CountVectorizer(), KNeighborsClassifier(1)],
    "neighbours of bits": lambda: [CountVectorizer(binary=True), KNeighborsClassifier(3)],
    "bernoulli at two": lambda: [CountVectorizer(), BernoulliNB(binarize=1.5)],
}
CLASSES = {
    "counts": EXACT["counts"],
    "tf-idf": EXACT["tf-idf"],
    "one against the rest": lambda: [TfidfVectorizer(), OneVsRestClassifier(LinearSVC())],
    "one-vs-one": lambda: [CountVectorizer(), SVC(kernel="linear")],
    "tf-idf one-vs-one": lambda: [TfidfVectorizer(), OneVsOneClassifier(LinearSVC())],
}
LISTED = ["aa", "cc", "dd", "other"]
RULES = [
    {},
    {"delete": True},
    {"repeat": False},
    {"words": LISTED},
    {"delete": True, "repeat": False, "words": LISTED},
    {"delete": True, "repeat": False},
]


def words_for(model, threat):
    """Return words that between them can do all that any word can."""
    if threat.words is not None:
        return threat.words
    if not isinstance(model[0], HashingVectorizer) or model[0].ngram_range != (1, 1):
        return [*WORDS, "other"]
    hasher = HashingVectorizer(n_features=model[0].n_features, norm=None)
    many = [f"w{k}" for k in range(200)]
    effects = hasher.transform(many).toarray() @ np.arange(1, hasher.n_features + 1)
    return [many[k] for k in np.unique(effects, return_index=True)[1]]


def compare(steps, seed, rules, classes=2, deepest=4, **options):
    """Return the result, and the true sizes as far as `deepest`."""
    random, threat = np.random.default_rng(seed), Threat("words", **rules)
    texts, labels = corpus(random, classes)
    with warnings.catch_warnings(action="ignore"):
        model = make_pipeline(*steps()).fit(texts, labels)
    X = ["", *texts[:5], " ".join(texts[5:7])]
    options = {"timeout": None, "queries": 300} | options
    result = standoff.measure(model, X, threat=threat, **options)
    predict = model.predict
    if "threshold" in options:
        method = getattr(model, "predict_proba", None) or model.decision_function

        def predict(X):
            return (method(X).reshape(len(X), -1)[:, -1] >= options["threshold"]).astype(int)

    assert_witnesses(result, model, predict)
    assert "unsupported" not in result.status, result.note
    ordered = model[0].ngram_range != (1, 1)
    if isinstance(model[0], HashingVectorizer) and threat.words is None and not ordered:
        threat = Threat("words", **rules | {"repeat": True})  # a bucket has many words
    words = words_for(model, threat)
    truth = np.array([fewest(predict, text, threat, words, deepest, ordered) for text in X])
    assert (result.lower.clip(max=deepest + 1) <= truth).all(), (result.lower, truth)
    return result, truth


def rules_for(seed, name):
    return RULES[(seed + len(name)) % len(RULES)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", EXACT)
def test_single_words_are_exact_with_a_certificate(name, seed):
    result, truth = compare(EXACT[name], seed, rules_for(seed, name))
    np.testing.assert_array_equal(result.upper.clip(max=5), truth)
    if name != "complement":  # With no prior, a text with no words is a tie.
        np.testing.assert_array_equal(result.lower.clip(max=5), truth)
    assert (result.evidence == "certificate").all()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", GRAMS)
def test_n_grams_are_sound_and_appending_closes(name, seed):
    rules = rules_for(seed, name)
    budget = 2 + seed % 2
    result, truth = compare(GRAMS[name], seed, rules, deepest=3, budget=budget)
    if "delete" not in rules and name != "hashed bigrams":
        expected = np.where(truth <= budget, "broken", "safe")
        np.testing.assert_array_equal(result.verdict(budget), expected)


@pytest.mark.parametrize("seed", FEW_SEEDS)
@pytest.mark.parametrize("name", TABLES)
def test_other_models_go_through_integer_rules(name, seed):
    # Counts are full of tied distances, which no search resolves. The bounds hold at any moment.
    result, _ = compare(TABLES[name], seed, rules_for(seed, name), timeout=0.03)
    assert (result.lower >= 1).all()
    assert result._certificates.method == "counts"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_forest_behind_counts_is_exact(seed):
    forest = RandomForestClassifier(5, max_depth=3, random_state=seed)
    counter, rules = CountVectorizer(), RULES[seed % len(RULES)]
    result, truth = compare(lambda: [counter, forest], seed, rules)
    for row in np.flatnonzero(result.lower.clip(max=5) < truth):
        # Rounding decides a mean probability of a half, so the bound stops at such a tie.
        words = rules.get("words", WORDS)
        texts = edits(result.X[row], int(result.lower[row]), result.threat, words, False)
        assert np.isclose(forest.predict_proba(counter.transform(texts)), 0.5, 0, 1e-12).any()
    np.testing.assert_array_equal(result.upper.clip(max=5), truth)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", CLASSES)
def test_several_classes_and_targets(name, seed):
    rules = rules_for(seed // 2, name) | {"target": 1 if seed % 2 else None}
    result, truth = compare(CLASSES[name], seed, rules, classes=3)
    if name == "counts" or (rules["target"] is None and "one-vs-one" not in name):
        np.testing.assert_array_equal(result.lower.clip(max=5), truth)
        np.testing.assert_array_equal(result.upper.clip(max=5), truth)


@pytest.mark.parametrize("seed", FEW_SEEDS)
@pytest.mark.parametrize("name", ["counts", "bernoulli", "tf-idf"])
def test_a_threshold_moves_the_wall(name, seed):
    threshold = np.random.default_rng(seed).uniform(0.05, 0.95)
    result, truth = compare(EXACT[name], seed, rules_for(seed, name), threshold=threshold)
    np.testing.assert_array_equal(result.lower.clip(max=5), truth)
    np.testing.assert_array_equal(result.upper.clip(max=5), truth)
