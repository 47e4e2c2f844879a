"""What `harden` does around its recipes: scoring, limits, interruptions and what it says."""

import time

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score, make_scorer

import standoff
from standoff import StandoffError, Threat
from standoff._run.refits.training import Training
from standoff._studies.hardening import search
from standoff._studies.hardening.context import Defence, Recipe
from standoff._studies.hardening.harden import hardened
from standoff._studies.hardening.minibatches import minibatches
from tests.studies.cases import brittle

X, y = brittle(80)
X[:, 1] *= 3
MODEL = LogisticRegression(C=1e6).fit(X * [0, 1], y)
STURDY = clone(MODEL).fit(X * [1, 0], y)
OPTIONS = {"threat": "linf", "budget": 0.2, "valid": (X, y), "fit": lambda *_: MODEL}


def offer(monkeypatch, models):
    recipe = Recipe(lambda rounds: f"round {rounds}", models, patience=None)
    monkeypatch.setattr(search, "SPECIFIC", (lambda _: Defence(lambda _: recipe, (1.0,), 0),))
    monkeypatch.setattr(search, "GENERAL", ())


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def test_ctrl_c_keeps_the_best_model_so_far(monkeypatch, capsys):
    def models(context):
        yield from (STURDY, MODEL)
        raise KeyboardInterrupt

    offer(monkeypatch, models)
    with pytest.warns(UserWarning, match="interrupted"):
        assert standoff.harden(MODEL, X, y, progress=True, **OPTIONS) is STURDY
    printed = capsys.readouterr()
    assert "round 2: clean 100.0%, proven 0.0%" in printed.err
    result = standoff.measure(STURDY, X[y == 1], y[y == 1], threat="linf")
    (line,) = (line for line in printed.out.splitlines() if "class 1" in line)
    assert line.split()[4:6] == ["0.0%", f"{result.robust_accuracy(0.2)[0]:.1%}"]


def test_the_time_limit_shortens_the_schedule_and_keeps_its_model(monkeypatch, capsys, clock):
    seen = []

    def models(context):
        for batch in minibatches(context, 8, 10**6):
            seen.append(batch.progress)
            clock[0] += 1
        yield STURDY
        pytest.fail("no model is asked for after the limit")

    offer(monkeypatch, models)
    assert standoff.harden(MODEL, X, y, max_seconds=50, **OPTIONS) is STURDY
    assert (len(seen), round(seen[-1], 1)) == (50, 1)
    assert "time limit" in capsys.readouterr().out


def test_it_says_when_nothing_is_proven_and_the_classes_overlap(monkeypatch, capsys):
    offer(monkeypatch, lambda context: iter([STURDY]))
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        standoff.harden(MODEL, X, y, **OPTIONS | {"budget": 9}, progress=False)
    said = " ".join(str(warning.message) for warning in caught)
    assert all(part in said for part in ("plain refit", "Nothing was proven", "classes overlap"))
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("threat", "budget", "pairs"),
    [
        ("linf", 0.49, 0),
        ("linf", 0.5, 1),
        ("l1", 0.9, 0),
        ("l0", 1, 2),
        (Threat("linf", frozen=[0]), 9, 0),
        (Threat("linf", increase_only=[0]), 0.9, 0),
        (Threat("linf", target=1), 0.9, 0),
        (Threat("linf", target=1), 1, 1),
    ],
)
def test_pairs_overlap_only_where_the_threat_lets_them_meet(monkeypatch, threat, budget, pairs):
    offer(monkeypatch, lambda context: iter(()))
    rows = np.array([[0.0, 0], [1, 1], [5, 5], [8, 8]]), np.array([0, 1, 0, 1])
    training = Training(LogisticRegression().fit(*rows), *rows, None, 0)
    assert hardened(training, threat, budget, rows).overlap == (pairs, 4)


@pytest.mark.parametrize(
    ("scoring", "metric"),
    [("balanced_accuracy", balanced_accuracy_score), (make_scorer(f1_score), f1_score)],
)
def test_a_row_that_is_not_safe_is_a_mistake_in_the_score(monkeypatch, scoring, metric):
    offer(monkeypatch, lambda context: iter(()))
    rows = X[kept := (y == 0) | (np.arange(80) < 20)], y[kept]
    model = LogisticRegression().fit(*rows)
    found = hardened(Training(model, *rows, None, 0), "l2", 1.5, rows, scoring=scoring)
    is_safe = standoff.measure(model, *rows).verdict(1.5) == "safe"
    assert found.before.overall.proven == metric(rows[1], np.where(is_safe, rows[1], 1 - rows[1]))
    ratio = np.divide(*found.judge.scoring.class_weights[::-1])
    assert ratio == pytest.approx(4 if scoring == "balanced_accuracy" else 21 / 19, rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scoring": "roc_auc"}, "labels alone"),
        ({"scoring": "acuracy"}, "cannot score"),
        ({"scoring": None}, "cannot score"),
        ({"scoring": f1_score}, "make_scorer"),
        ({"max_seconds": -1}, "0 or more"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(StandoffError, match=message):
        standoff.harden(MODEL, X, y, **OPTIONS, **options)
