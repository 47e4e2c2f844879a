"""The search for words in a function that we cannot read."""

from collections import Counter

import numpy as np
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import standoff
from standoff import Threat
from tests.oracles.words import assert_witnesses


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    "rules", [{}, {"repeat": False}, {"delete": True}, {"words": ["lunch", "home", "free", "it"]}]
)
def test_labels_alone_come_near_the_truth(binary, rules, messages):
    model = make_pipeline(CountVectorizer(binary=binary), LogisticRegression()).fit(*messages)
    X, threat = messages[0][:12], Threat("words", **rules)
    truth = standoff.measure(model, X, threat=threat).upper

    def function(texts):
        return model.predict(texts)

    result = standoff.measure(function, X, threat=threat, starts=messages[0], timeout=None)
    assert_witnesses(result, function)
    assert (result.lower == 0).all()
    assert (result.upper >= truth).all()
    possible = np.isfinite(truth)
    assert result.upper[possible].sum() <= 1.25 * truth[possible].sum()


@pytest.mark.parametrize("queries", [1, 2, 5, 40, 200])
def test_no_text_gets_more_than_its_queries(queries):
    asked = Counter()

    def function(texts):
        asked.update(text.split()[0] for text in texts)
        return [text.count("thanks") > 2 for text in texts]

    result = standoff.measure(function, ["one", "two"], threat="words", queries=queries)
    assert list(result.queries) == [asked["one"], asked["two"]]
    assert asked.most_common(1)[0][1] <= queries


def test_a_keyword_rule_is_found_out():
    def function(texts):
        return ["spam" if "pills" in text and "meeting" not in text else "ham" for text in texts]

    X = ["Buy cheap pills now"]
    found = standoff.measure(function, X, threat="words", timeout=None)
    assert found.witness == ["Buy cheap pills now meeting"]
    threat = Threat("words", words=[], delete=True)
    found = standoff.measure(function, X, threat=threat, timeout=None)
    assert found.to_frame().changes[0] == "delete pills"


def test_a_constant_function_gives_no_witness_and_is_never_safe():
    result = standoff.measure(lambda texts: [0] * len(texts), ["a b", ""], threat="words")
    assert np.isinf(result.upper).all()
    assert list(result.verdict(1)) == ["open", "open"]
