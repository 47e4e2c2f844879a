"""Timeouts, on a clock that only the model moves."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from standoff import Threat, measure
from standoff._core import clock

TEXTS = ["win a free prize now", "see you at home later", "claim your cash", "lunch at noon"] * 5


@pytest.fixture
def time(monkeypatch):
    fake = SimpleNamespace(now=0.0, perf_counter=lambda: fake.now)
    monkeypatch.setattr(clock, "time", fake)
    return fake


def slow_pipeline(time, seconds, *steps):
    def wait(rows):
        time.now += seconds(rows)
        return rows

    return make_pipeline(FunctionTransformer(wait), *steps, LogisticRegression(C=100))


def table_model(time):
    X = np.random.default_rng(0).normal(size=(60, 30))
    # One row is free, for the attempt to read the model. A step that asks this cannot be traced.
    model = slow_pipeline(time, lambda rows: 0.002 * len(rows) * (len(rows) > 1))
    model.fit(X, X.sum(axis=1) > 0)
    return model, X[:5], "l2"


def text_model(time, delete=False):
    vectoriser = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 3))
    model = slow_pipeline(time, lambda texts: 1e-5 * sum(map(len, texts)), vectoriser)
    long = " ".join(f"{TEXTS[0]} code{k}" for k in range(30))
    return model.fit(TEXTS, [1, 0] * 10), [long, TEXTS[1] * 20], Threat("words", delete=delete)


CASES = {"table": table_model, "text": text_model, "deletions": lambda time: text_model(time, True)}


@pytest.mark.parametrize("case", CASES)
def test_a_timeout_bounds_a_pipeline_that_is_only_attacked(case, time):
    model, X, threat = CASES[case](time)
    started = time.now
    result = measure(model, X, threat=threat, timeout=1)
    spent = time.now - started
    assert set(result.status) == {"unsupported"}
    assert np.isfinite(result.upper).all()
    assert 0.5 * len(X) < spent < 1.3 * len(X)
    assert result.seconds.sum() == pytest.approx(spent)


@pytest.mark.parametrize("case", ["table", "text"])
def test_time_in_a_function_is_free_and_is_reported(case, time):
    model, X, threat = CASES[case](time)
    started = time.now
    result = measure(model.predict, X, threat=threat, timeout=0.01, queries=200)
    assert result.seconds.sum() == pytest.approx(time.now - started)
    unlimited = measure(model.predict, X, threat=threat, timeout=None, queries=200)
    assert result.upper.tolist() == unlimited.upper.tolist()
    assert (result.seconds > 0.1).all()
