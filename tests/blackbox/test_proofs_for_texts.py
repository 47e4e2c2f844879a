"""Edits in place on a text model that we cannot read, against trying every text."""

import itertools
import zlib
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from standoff import StandoffError, Threat, check, measure
from tests.oracles.seeds import FEW_SEEDS

SYNONYMS = {"good": ["fine", "nice", "fair"], "film": ["movie"], "plot": ["tale", "story"]}
TEXTS = ["a good film", "good plot, good film, good plot", "plot good plot film", "nothing here"]
SWAPS, TYPOS = Threat("words", substitute=SYNONYMS), Threat("words", typos=True)


def noise(text, seed=0):
    return zlib.crc32(f"{seed} {text} {text}".encode()) * 2654435761 % 2**32 / 2**32


def versions(text):
    """Yield every text that the synonyms make, and its number of edits."""
    words = text.replace(",", " ,").split()
    for picked in itertools.product(*([word, *SYNONYMS.get(word, ())] for word in words)):
        yield " ".join(picked).replace(" ,", ","), sum(map(str.__ne__, picked, words))


def counting(words, needed, scored=True):
    """A model that flips once so many of these words are gone, and what it was asked."""
    asked = Counter()

    def model(texts):
        asked.update(texts)
        gone = np.array(
            [sum(w not in text.split() for w in words) + noise(text) / 4 for text in texts]
        )
        return (
            np.column_stack([np.full(len(gone), needed - 0.5), gone]) if scored else gone >= needed
        )

    return model, asked


@pytest.mark.parametrize("queries", [12, 60, 10_000])
@pytest.mark.parametrize("scored", [False, True])
@pytest.mark.parametrize("seed", FEW_SEEDS)
def test_brackets_hold_the_truth_and_close_with_enough_queries(seed, scored, queries):
    def labels(texts):
        return np.array([noise(text, seed) > 0.98 for text in texts])

    def scores(texts):
        return np.array([[0.98, noise(text, seed)] for text in texts])

    model = scores if scored else labels
    result = measure(model, TEXTS, threat=SWAPS, queries=queries, timeout=None)
    truths = [
        min((n for other, n in versions(text) if labels([other])[0] != own), default=np.inf)
        for text, own in zip(TEXTS, labels(TEXTS), strict=True)
    ]
    assert ((result.lower <= truths) & (truths <= result.upper)).all()
    assert queries < 10_000 or result.lower.tolist() == result.upper.tolist() == truths
    assert result.queries.max() <= queries
    assert check(result, model, strict=True).proved == len(TEXTS)


@pytest.mark.parametrize("scored", [False, True])
def test_one_typo_is_ruled_out_and_few_texts_are_asked_twice(scored):
    model, asked = counting(["very", "good", "fun"], 2, scored)
    result = measure(model, ["it is very good fun"], threat=TYPOS, timeout=None)
    assert (result.lower[0], result.upper[0], result.status[0]) == (2, 2, "closed")
    assert asked.total() == result.queries[0] <= len(asked) + 18
    check(result, model, strict=True)
    with pytest.raises(StandoffError, match="does not keep its label"):
        check(result, lambda texts: np.array(["goood" in t or t in result.witness for t in texts]))


@pytest.mark.parametrize(("scored", "queries"), [(True, 300), (False, 1000)])
def test_the_words_that_matter_are_found_in_a_long_text(scored, queries):
    words = [f"w{k}x" for k in range(120)]
    model, _ = counting(words[5::24], 4, scored)
    result = measure(model, [" ".join(words)], threat=TYPOS, queries=queries, timeout=None)
    assert (result.lower[0], result.upper[0], result.status[0]) == (1, 4, "limit")


def test_a_budget_limits_the_edits_that_are_tried():
    model, asked = counting(["good", "film", "plot"], 3)
    result = measure(model, ["good film plot"], threat=SWAPS, budget=1)
    assert (result.verdict(1)[0], result.lower[0]) == ("safe", 2)
    assert {*asked} == {text for text, edits in versions("good film plot") if edits <= 1}


def test_nothing_is_ruled_out_where_words_may_be_appended():
    def model(texts):
        return ["zebra" in text.split()[-1:] or "fair movie" in text for text in texts]

    result = measure(model, TEXTS[:1], threat=replace(SWAPS, words=["yak"]), timeout=None)
    assert (result.lower[0], result.upper[0]) == (1, 2)
    result = measure(model, TEXTS[:1], threat=replace(SWAPS, words=["zebra"]), timeout=None)
    assert (result.lower[0], result.witness[0]) == (1, "a good film zebra")


def test_an_estimator_that_is_not_read_is_proven_by_its_labels():
    texts = [text for text, _ in versions(TEXTS[2])]
    y = [("fine" in text) + ("movie" in text) + ("tale" in text) > 1 for text in texts]
    model = make_pipeline(CountVectorizer(ngram_range=(1, 2)), DecisionTreeClassifier()).fit(
        texts, y
    )
    result = measure(model, TEXTS[2:], threat=SWAPS, timeout=None)
    assert result.lower.tolist() == result.upper.tolist() == [2, np.inf]
    assert check(result, model, strict=True).proved == 2


@pytest.mark.parametrize("kind", ["labels", "scores", "padding"])
def test_a_model_with_no_one_answer_gets_no_proof(kind):
    random = np.random.default_rng(0)
    model = {
        "labels": lambda texts: random.random(len(texts)) < 0.1,
        "scores": lambda texts: random.normal([9, 0], 0.3, (len(texts), 2)),
        "padding": lambda texts: [len(text) < max(map(len, texts)) for text in texts],
    }[kind]
    result = measure(model, TEXTS, threat=SWAPS)
    assert not result.lower.any()
    assert all("different answers to the same input" in note for note in result.note)


def test_a_model_that_dies_proves_nothing_and_keeps_its_witness():
    model, asked = counting(["very", "good", "fun"], 2)
    result = measure(
        lambda x: model(x) if len(asked) < 200 else None, ["very good fun"], threat=TYPOS
    )
    assert (result.lower[0], result.upper[0], result.status[0]) == (0, 2, "fault")
    check(result, model)
