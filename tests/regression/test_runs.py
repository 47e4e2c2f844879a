"""What a flip is for a regressor, and its way through files, commands and reports."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import skops.io
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor

import standoff
from standoff import StandoffError, Threat, measure
from standoff._cli import main
from standoff._core.band import Band
from tests.regression.test_regressors import ROWS, TRAIN, VALUES, catboost, lightgbm, xgboost

PLANE = LinearRegression().fit(TRAIN, TRAIN @ [3, 4, 0])
STAIRS = DecisionTreeRegressor().fit([[0], [1], [2], [3]], [0, 5, 10, 11])
numbers = st.floats(-1e30, 1e30)


@given(before=numbers, width=numbers.map(abs), cancels=st.booleans())
def test_an_edge_is_the_first_float_on_its_upper_side(before, width, cancels):
    band, before = Band(abs(before) if cancels else width), np.array([before])
    edges = band.edges(before)[0]
    assert band.positions(edges, before.repeat(2)).tolist() == [0, 2]
    assert band.positions(np.nextafter(edges, -np.inf), before.repeat(2)).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("flip", "distance", "after"),
    [({"tolerance": 5}, 1.5, 10), ({"threshold": 5}, 0.5, 5), ({"tolerance": "10%"}, 0.5, 5)],
)
def test_ties_and_a_share_of_zero(flip, distance, after):
    result = measure(STAIRS, [[0.0]], **flip)
    np.testing.assert_allclose([result.lower, result.upper], distance, rtol=1e-6)
    assert (result.score[0], result.witness_score[0]) == (0, after)


@pytest.mark.parametrize("model", [PLANE, PLANE.predict])
@pytest.mark.parametrize("flip", [{"tolerance": 2}, {"threshold": 5}])
def test_y_holds_true_values(model, flip):
    result = measure(model, np.zeros((2, 3)), [1.5, 7], budget=0.1, queries=200, **flip)
    assert (result.verdict(0.1) == "broken").tolist() == [False, True]
    assert "1 mispredicted" in repr(result)


def test_a_function_is_attacked_within_its_queries():
    asked = []

    def predict(rows):
        asked.append(len(rows))
        return np.column_stack([rows[:, 2], PLANE.predict(rows)])

    threat = Threat("l2", target="above")
    result = measure(predict, ROWS, threat=threat, tolerance=5, output=1, queries=400)
    assert sum(asked) == result.queries.sum()
    assert result.queries.max() <= 400
    np.testing.assert_allclose(result.upper, 1, rtol=0.02)
    assert (result.witness_score - result.score > 5).all()
    assert standoff.check(result, predict).proved == 0


def test_a_prediction_that_is_no_number_is_a_fault():
    result = measure(
        lambda rows: np.where(rows[:, 0] > 9, np.nan, rows[:, 0]),
        [[10.0], [0.0]],
        tolerance=1,
        queries=100,
    )
    assert result.status.tolist() == ["fault", "unsupported"]
    assert "it predicts nan" in result.note[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "is a regressor.* tolerance=.* threshold="),
        ({"tolerance": 1, "threshold": 1}, "Give only one"),
        ({"tolerance": -1}, "0 or more"),
        ({"tolerance": "ten"}, "such as '10%'"),
        ({"tolerance": "nan%"}, "such as '10%'"),
        ({"threshold": np.inf}, "finite"),
        ({"tolerance": 1, "output": 0}, "the model makes one"),
        (
            {"tolerance": 1, "output": 2, "model": LinearRegression().fit(ROWS, ROWS[:, :2])},
            "0 to 1",
        ),
        ({"tolerance": 1, "output": "price"}, "position"),
        ({"tolerance": 1, "y": list("abcd")}, "true values"),
        ({"tolerance": 1, "threat": Threat(target="up")}, "'below', 'above'"),
        ({"tolerance": 1, "model": LinearRegression()}, "not fitted"),
        ({"tolerance": 1, "model": lambda rows: ["a"] * len(rows)}, "not numbers"),
        ({"tolerance": 1, "model": LogisticRegression().fit(ROWS, [0, 0, 1, 1])}, "a classifier"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(StandoffError, match=message):
        measure(**{"model": PLANE, "X": ROWS} | arguments)


@pytest.mark.parametrize(
    "model", [PLANE, xgboost().fit(TRAIN, VALUES), KNeighborsRegressor(2).fit(TRAIN, VALUES)]
)
def test_check_refuses_a_changed_claim(model):
    result = measure(model, ROWS, tolerance=4, queries=100)
    assert standoff.check(result, model).proved == len(ROWS)
    for changes, cause in [
        ({"tolerance": 0.5}, "certificate"),
        ({"lower": result.upper * (1 - 1e-15), "tolerance": 3.0}, "certificate"),
        ({"score": result.score + 0.01}, "`score`"),
        ({"witness_score": result.witness_score + 0.01}, "`witness_score`"),
    ]:
        with pytest.raises(StandoffError, match=cause):
            standoff.check(replace(result, **changes), model)


def test_a_checkpoint_keeps_the_band(tmp_path):
    first = measure(PLANE, ROWS, tolerance="10.0 %", checkpoint=(path := tmp_path / "run"))
    again = measure(PLANE, ROWS, tolerance="10%", checkpoint=path)
    pd.testing.assert_frame_equal(first.to_frame(), again.to_frame())
    assert standoff.check(standoff.load(path), PLANE, strict=True).proved == len(ROWS)
    with pytest.raises(StandoffError, match="another threshold, tolerance or output"):
        measure(PLANE, ROWS, tolerance="20%", checkpoint=path)


def test_a_classifier_shows_its_probabilities():
    for labels in (VALUES > 16, np.digitize(VALUES, [14, 19])):
        model = LogisticRegression(max_iter=500).fit(TRAIN, labels)
        frame = (result := measure(model, ROWS)).to_frame()
        at = np.arange(len(ROWS)), result.label if labels.max() > 1 else 1
        np.testing.assert_allclose(frame.score, model.predict_proba(ROWS)[at])
        np.testing.assert_allclose(frame.witness_score, model.predict_proba(result.witness)[at])


def _saved(kind, folder):
    path = folder / "model.json"
    if kind == "skops":
        skops.io.dump(model := KNeighborsRegressor(1).fit(TRAIN, VALUES), path)
    else:
        model = {
            "xgboost": xgboost,
            "lightgbm": lightgbm,
            "catboost": partial(catboost, loss_function="Tweedie:variance_power=1.5"),
        }[kind]()
        getattr(model.fit(TRAIN, VALUES), "booster_", model).save_model(str(path))
    return model, [str(path), *["--missing", "nan"] * (kind == "xgboost")]


@pytest.mark.parametrize("kind", ["skops", "xgboost", "lightgbm", "catboost"])
def test_the_commands_show_the_predictions(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, (path, *loading) = _saved(kind, tmp_path)
    scores = model.predict(ROWS)
    np.savetxt(
        "rows.csv", np.column_stack([ROWS, scores + np.array([0, 0.5, -0.5, 9])]), delimiter=","
    )
    options = "--label -1 --tolerance 20% --budget 0.001 --min-safe 0.75 --json -o run.standoff"
    options += " --report page.html --export out.csv"
    done = CliRunner().invoke(main, ["measure", path, "rows.csv", *loading, *options.split()])
    assert done.exit_code == 0, done.output
    printed = json.loads(done.stdout)
    assert (printed["gate"]["safe"], printed["gate"]["rows"]) == (3, 4)
    np.testing.assert_allclose([row["score"] for row in printed["rows"]], scores)
    np.testing.assert_allclose(pd.read_csv("out.csv").score, scores)
    assert "the prediction moves by more than 20%" in (tmp_path / "page.html").read_text()
    done = CliRunner().invoke(
        main, ["check", "run.standoff", path, "rows.csv", "--label", "-1", *loading]
    )
    assert done.exit_code == 0, done.output


def test_the_report_shows_a_prediction_before_and_after(tmp_path):
    standoff.report(measure(STAIRS, [[0.0]], [1.5], threshold=7), path := tmp_path / "page.html")
    page = path.read_text()
    assert all(words in page for words in ("the prediction goes from", ">10<", "7 or more"))
