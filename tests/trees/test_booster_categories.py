"""Categories whose names a booster stores in part, or not at all."""

import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
import skops.io
import xgboost
from click.testing import CliRunner
from sklearn.model_selection import FixedThresholdClassifier

from standoff import Threat, check, load, measure
from standoff._cli import main

ROWS = 600
FROZEN = Threat("l1", frozen=["kind"])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(path, rows):
    rows.to_csv("rows.csv", index=False)
    return CliRunner().invoke(main, f"measure {path} rows.csv --norm linf --jobs 1 -o run")


def said(done):
    return " ".join(done.stderr.split())


def nameless(names):
    """Return XGBoost as version 3.0 saved it, and a row. Only the first kind flips, past 8."""
    random = np.random.default_rng(0)
    kinds = pd.Categorical.from_codes(random.integers(0, len(names), ROWS), names)
    X = pd.DataFrame({"kind": kinds, "size": random.integers(0, 10, ROWS) * 1.0})
    model = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1)
    model.fit(X, (X.kind == names[0]) & (X["size"] > 8)).save_model("model.json")
    with open("model.json") as file:
        document = json.load(file)
    del document["learner"]["gradient_booster"]["model"]["cats"]
    with open("model.json", "w") as file:
        json.dump(document | {"version": [3, 0, 0]}, file)
    model.load_model("model.json")
    return model, X[X.kind == names[0]][:1].assign(size=1.0)


@pytest.mark.parametrize("names", [[1, 2], [7, 3, 5], ["u", "v", "w"]], ids=str)
def test_with_no_stored_names_a_category_is_read_by_its_dtype(names):
    model, row = nameless(names)
    result = measure(model, row, threat=FROZEN)
    assert result.exact.all()
    assert result.upper[0] == pytest.approx(8)
    flipped = measure(model, row.assign(size=9.0), threat=Threat("l0", frozen=["size"]))
    assert flipped.lower[0] == flipped.upper[0] == 1
    assert flipped.witness.kind.dtype == row.kind.dtype
    check(result, model, strict=True)


def test_a_dtype_that_has_lost_categories_gets_no_proof():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"kind": pd.Categorical(random.integers(0, 4, ROWS)), "size": 1.0})
    model = xgboost.XGBClassifier(n_estimators=3, enable_categorical=True, feature_types=["c", "q"])
    model.fit(X.astype(int), X.kind == 3)
    row = X[X.kind == 0][:1]
    assert measure(model, row, threat="l0").lower[0] == 1
    result = measure(model, row.assign(kind=row.kind.cat.remove_unused_categories()), queries=50)
    assert result.lower[0] == 0
    assert "fewer categories than in training" in result.note[0]


def test_the_command_line_refuses_categories_with_no_stored_names():
    done = run("model.json", nameless([1, 2])[1])
    assert done.exit_code == 2
    assert "as before version 3.1" in said(done)


def test_codes_beside_a_named_column_may_take_any_code():
    random = np.random.default_rng(0)
    kinds = pd.Categorical(random.choice(["u", "v"], ROWS))
    X = pd.DataFrame({"kind": kinds, "code": random.integers(0, 4, ROWS)})
    model = xgboost.XGBClassifier(n_estimators=3, enable_categorical=True, feature_types=["c", "c"])
    result = measure(model.fit(X, X.code == 3), X[X.code == 0][:1], threat="l0")
    assert result.lower[0] == result.upper[0] == 1


def graded(grades, ordered=False, zones=4):
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "zone": random.integers(0, zones, ROWS),
            "grade": pd.Categorical(random.choice(grades, ROWS), grades, ordered),
            "size": random.normal(size=ROWS),
        }
    )
    return X, (X.grade == grades[0]) & (X["size"] > 0)


@pytest.mark.parametrize("grades", [["b", "a", "c"], [0, 1, 2], [1, 2, 3]], ids=str)
@pytest.mark.parametrize(
    ("listed", "ordered", "zones"),
    [
        ("auto", False, 2),
        ("auto", True, 2),
        (["zone"], False, 4),
        (["grade", "zone"], False, 4),
        (["grade", "zone"], False, 2),
    ],
    ids=str,
)
def test_lightgbms_names_go_to_their_own_columns(grades, listed, ordered, zones):
    X, y = graded(grades, ordered, zones)
    model = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1)
    model.fit(X, y, categorical_feature=listed).booster_.save_model("model.txt")
    rows = X[:12]
    done = run("model.txt", rows)
    assert done.exit_code == 0, done.stderr
    result = load("run")
    assert (result.label == model.predict(rows)).all()
    assert result.upper == pytest.approx(measure(model, rows, threat="linf").upper)
    assert result.exact.all()


def test_names_that_fit_two_columns_are_refused():
    X, y = graded([1, 2, 3], ordered=True, zones=3)
    model = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1).fit(X, y)
    model.booster_.save_model("model.txt")
    done = run("model.txt", X[(X.zone == 1) & (X.grade == 1)][:2])
    assert done.exit_code == 2
    assert "does not record their column" in said(done)
    assert run("model.txt", X[:20]).exit_code == 0
    assert (load("run").label == model.predict(X[:20])).all()


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_a_file_gets_its_dtypes_behind_a_wrapper(library):
    X, y = graded([10, 20, 30])
    booster = {
        "lightgbm": lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1),
        "xgboost": xgboost.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1),
    }[library]
    model = FixedThresholdClassifier(booster, threshold=0.3).fit(X, y)
    skops.io.dump(model, "model.skops")
    done = run("model.skops", X[:8])
    assert done.exit_code == 0, done.stderr
    assert load("run").upper == pytest.approx(measure(model, X[:8], threat="linf").upper)
