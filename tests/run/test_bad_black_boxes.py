"""A black box that misbehaves is named, is never called safe, and loses no finished work."""

import signal
import time

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier

from standoff import StandoffError, check, measure
from standoff._run import predictor

X = np.linspace(-1, 1, 24).reshape(8, 3)
needs_alarms = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no alarms here")


def honest(rows):
    return (rows[:, 0] > 0.05).astype(int)


def after(calls, misbehave):
    made = []

    def model(rows):
        made.append(len(rows))
        return honest(rows) if len(made) <= calls else misbehave(rows)

    return model, made


def hang(rows):
    while True:
        try:  # noqa: SIM105 (a retry loop, as clients of a service have)
            time.sleep(60)
        except Exception:
            pass


WRONG = {
    "shape": (lambda rows: honest(rows)[1:], r"answer of shape"),
    "nothing": (lambda rows: None, "returned None"),
    "ragged": (lambda rows: [[0]] + [[0, 1]] * len(rows), "not an array of labels"),
    "fractions": (lambda rows: rows[:, 0] + 1e-7, "not a label"),
    "records": (lambda rows: [{"label": 1}] * len(rows), "not a label"),
    "infinite": (lambda rows: np.full(len(rows), np.inf), "not a label"),
    "words in columns": (lambda rows: [["a", "b"]] * len(rows), "not an array of labels"),
}
CHANGED = {
    "raises": (lambda rows: 1 / 0, "refuses even a row that it took before.*ZeroDivisionError"),
    "text": (lambda rows: np.full(len(rows), "error"), "always answer in the same way"),
    "list of text": (lambda rows: ["error"] * len(rows), "always answer in the same way"),
    "scores": (lambda rows: rows, "always answer in the same way"),
}


@pytest.mark.parametrize("kind", WRONG)
def test_a_wrong_first_answer_is_an_error(kind):
    with pytest.raises(StandoffError, match=WRONG[kind][1]):
        measure(WRONG[kind][0], X)


@pytest.mark.parametrize("kind", [*WRONG, *CHANGED, pytest.param("hangs", marks=needs_alarms)])
def test_a_later_failure_keeps_the_witnesses(kind, monkeypatch):
    misbehave, message = {**WRONG, **CHANGED, "hangs": (hang, "no answer in")}[kind]
    if kind == "hangs":
        monkeypatch.setattr(predictor, "_LEAST_PATIENCE", 1.0)
    model, made = after(12, misbehave)
    result = measure(model, X, timeout=100)
    assert result.to_frame().note.str.contains(message).all()
    assert set(result.status) == {"fault"}
    assert np.isfinite(result.upper).all()
    assert len(made) < 200
    check(result, honest)


@needs_alarms
def test_a_hang_leaves_the_callers_alarm_as_it_was(monkeypatch):
    monkeypatch.setattr(predictor, "_FIRST_PATIENCE", 0.05)
    before = signal.getsignal(signal.SIGALRM)
    with pytest.raises(StandoffError, match=r"no answer in 0\.05 seconds"):
        measure(hang, X)
    assert signal.getsignal(signal.SIGALRM) == before


def test_rows_of_finished_groups_are_no_fault():
    X = np.random.default_rng(0).normal(size=(600, 3))
    model, calls = after(10**9, None)
    measure(model, X, queries=60, timeout=None)
    result = measure(after(len(calls) // 2, lambda rows: None)[0], X, queries=60, timeout=None)
    assert (result.status[0], result.status[-1]) == ("unsupported", "fault")


@pytest.mark.parametrize("refuse", ["raise", "nan"])
def test_refused_rows_count_as_queries_and_never_as_flips(refuse):
    asked = []

    def model(rows):
        asked.append(len(rows))
        outside = np.abs(rows).max(axis=1) > 1.2
        if refuse == "raise" and outside.any():
            raise ValueError("out of range")
        return np.where(outside[:, None], np.nan, np.eye(2)[honest(rows)])

    result = measure(model, np.vstack([X, [9, 9, 9]]), queries=400, timeout=None)
    assert result.status.tolist() == ["unsupported"] * 8 + ["fault"]
    assert sum(asked) == result.queries.sum()
    assert result.queries.max() <= 400
    assert (result.upper[:8] >= np.abs(X[:, 0] - 0.05)).all()
    assert np.isfinite(result.upper[:8]).all()


@pytest.mark.parametrize("noise", [0.5, 0.03])
@pytest.mark.parametrize("rows", [1, 8])
def test_random_answers_are_noticed(noise, rows):
    random = np.random.default_rng(0)
    result = measure(lambda x: honest(x) ^ (random.random(len(x)) < noise), X[:rows], queries=600)
    assert all("different answers to the same input" in note for note in result.note)
    assert set(result.verdict(10.0)) == {"open"}


def test_random_answers_about_texts_are_noticed():
    random = np.random.default_rng(0)
    result = measure(
        lambda x: random.integers(2, size=len(x)), ["a b", "c d"], threat="words", queries=300
    )
    assert set(result.status) == {"fault"}
    assert result.witness == ["a b", "c d"]


def test_answers_that_go_by_the_place_in_the_batch_are_noticed():
    model = DummyClassifier(strategy="uniform", random_state=0).fit(X, honest(X))
    assert set(measure(model, X, queries=300).status) == {"fault"}


@pytest.mark.parametrize("norm", ["l2", "l0"])
def test_a_constant_model_is_never_safe(norm):
    result = measure(lambda rows: np.ones((len(rows), 2)), X, threat=norm, queries=500)
    assert set(result.verdict(0.0)) == {"open"}
    assert not result.exact.any()
    np.testing.assert_array_equal(result.witness, X)
