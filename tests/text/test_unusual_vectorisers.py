"""Vectorisers and word lists that are out of the ordinary, with weights set by hand."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import standoff
from standoff import Threat


def filter_with(weights, intercept, **options):
    linear = LogisticRegression()
    linear.coef_, linear.intercept_ = np.array([[*weights.values()]], float), np.array([intercept])
    linear.classes_, linear.n_features_in_ = np.arange(2), len(weights)
    return make_pipeline(CountVectorizer(vocabulary=list(weights), **options).fit([""]), linear)


def assert_fewest(words, model, text, **rules):
    result = standoff.measure(model, [text], threat=Threat("words", **rules), timeout=None)
    assert (result.lower[0], result.upper[0]) == (words, words)
    assert model.predict(result.witness) != model.predict([text])
    standoff.check(result, model)
    return result.witness[0]


@pytest.mark.parametrize("repeat", [True, False])
def test_a_listed_word_that_only_ends_n_grams_can_part_two_others(repeat):
    model = filter_with({"aa": 1, "cc aa": -5, "dd bb": 0}, -0.5, ngram_range=(1, 2))
    assert assert_fewest(2, model, "cc", words=["aa", "bb"], repeat=repeat) == "cc bb aa"


def test_the_only_unknown_word_is_kept_for_where_no_other_will_do():
    weights = {"aa": 1, "dd": 1, "cc aa": -5, "cc dd": -5, "aa dd": -5, "dd aa": -5}
    model = filter_with(weights | {"aa bb": -5, "dd bb": -5}, -1.5, ngram_range=(1, 2))
    witness = assert_fewest(4, model, "cc", words=["aa", "bb", "dd", "other"], repeat=False)
    assert witness.split()[1::2] == ["bb", "other"]
