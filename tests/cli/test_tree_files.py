"""Trees from `standoff fit`, and XGBoost's and LightGBM's own files, through the commands."""

import json
import re
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pytest
import skops.io
import xgboost
from click.testing import CliRunner
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, StandardScaler

import standoff
from standoff._cli import main, recipes
from standoff._io.data import read_data
from tests.oracles import tables
from tests.oracles.trees import fitted, unfitted

X, y = tables.random_table(np.random.default_rng(0), 2, rows=120)
X = X.rename(columns={"a": "years in job"}).astype({"job": "category", "floor": "category"})
y[X.job == "cook"] = 1


def run(command):
    return CliRunner().invoke(main, command, catch_exceptions=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(y=y).to_csv("train.csv", index=False)
    X.assign(y=y)[:5].iloc[:, ::-1].to_csv("test.csv", index=False)


def measured(path):
    done = run(f"measure {path} test.csv --label y --json -o run")
    assert done.exit_code == 0, done.stderr
    assert run(f"check run {path} --strict").exit_code == 0
    rows = json.loads(done.stdout)["rows"]
    assert all(row["exact"] and row["upper"] for row in rows)
    return [row["upper"] for row in rows]


def saved(path):
    if path.startswith("xgboost"):
        model = fitted("xgboost", X, y, enable_categorical=True)
        (model.get_booster() if "raw" in path else model).save_model(path)
    else:
        model = fitted("lightgbm", X, y, min_data_per_group=2)
        model.booster_.save_model(path)
    return model


@pytest.mark.parametrize("kind", ["tree", "forest"])
def test_fit_then_measure_then_check(kind, monkeypatch):
    monkeypatch.setattr(recipes, "_TREES", 10)
    assert run(f"fit {kind} train.csv --label y -o model").exit_code == 0
    assert len(measured("model")) == 5


@pytest.mark.parametrize("path", ["xgboost.json", "xgboost.ubj", "xgboost-raw.ubj", "lightgbm.txt"])
def test_a_file_gives_the_answers_of_the_model_in_memory(path):
    model = saved(path)
    expected = standoff.measure(model, X[:5]).upper
    assert measured(path) == pytest.approx(expected)
    skops.io.dump(model, "model.skops")
    assert measured("model.skops") == pytest.approx(expected)
    if not path.endswith("ubj"):
        Path(path).write_text(Path(path).read_text(), "utf-8-sig", newline="\r\n")
        assert measured(path) == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["xgboost", "lightgbm"])
def test_a_booster_behind_a_pipeline(kind):
    rows = X.rename(columns={"years in job": "a"})
    rows[:5].assign(y=y[:5]).to_csv("test.csv", index=False)
    front = tables.random_front(np.random.default_rng(1), mixes=False)
    model = make_pipeline(front[0], unfitted(kind)).fit(rows, y)
    skops.io.dump(model, "model.skops")
    assert measured("model.skops") == pytest.approx(standoff.measure(model, rows[:5]).upper)


@pytest.mark.parametrize(
    ("path", "pattern", "damage", "told"),
    [
        ("xgboost.json", r'"left_children":\[\d+', '"left_children":[99', "has the child 99"),
        ("xgboost.json", r'"right_children":\[\d+', '"right_children":[0', "has the child 0"),
        ("xgboost.json", r'"split_indices":\[\d+', '"split_indices":[8', "has the feature 8"),
        ("xgboost.json", r'"tree_info":\[0', '"tree_info":[5', "do not match its rounds"),
        ("xgboost.json", r'"tree_param".*', "", "cut short"),
        ("xgboost.json", r'"learner"', '"name"', "dump_model"),
        ("xgboost.json", r"binary:logistic", "reg:logistical", "damaged"),
        ("lightgbm.txt", r"left_child=-?\d+", "left_child=99", "has the child"),
        ("lightgbm.txt", r"left_child=-?\d+", "left_child=-99", "has the child"),
        ("lightgbm.txt", r"split_feature=\d+", "split_feature=-1", "has the feature -1"),
        ("lightgbm.txt", r"(?s)Tree=2.*", "", "cut short"),
        ("lightgbm.txt", r"objective=binary.*", "objective=lambdarank", "a ranker"),
    ],
)
def test_a_damaged_file_is_refused(path, pattern, damage, told):
    saved(path)
    Path(path).write_text(re.sub(pattern, damage, Path(path).read_text(), count=1))
    done = run(f"measure {path} test.csv --label y")
    assert (done.exit_code, path in done.stderr) == (2, True)
    assert told in " ".join(done.stderr.split())


@pytest.mark.parametrize("path", ["xgboost.ubj", "lightgbm.txt"])
def test_a_missing_library_names_its_extra(path, monkeypatch):
    skops.io.dump(saved(path), "model.skops")
    library = Path(path).stem
    monkeypatch.setitem(sys.modules, library, None)
    for file in (path, "model.skops"):
        assert f'".[{library}]"' in run(f"measure {file} test.csv --label y").stderr


@pytest.mark.parametrize("path", ["own.json", "raw.ubj", "raw.skops"])
def test_xgboosts_own_file_needs_its_missing_value_for_a_gate(path):
    rows = np.arange(60.0)[:, None] % 6
    model = xgboost.XGBClassifier(missing=0, n_estimators=5, n_jobs=1).fit(rows, rows[:, 0] == 0)
    if path == "raw.skops":
        skops.io.dump(model.get_booster(), path)
    else:
        (model.get_booster() if "raw" in path else model).save_model(path)
    Path("rows.csv").write_text("1,0\n2,0\n3,0\n")
    command, gate = f"measure {path} rows.csv --label 2", "--budget 5 --min-safe 90%"
    assert "so NaN is assumed" in run(command).stderr
    refused = run(f"{command} {gate}")
    assert (refused.exit_code, "Give it as --missing" in refused.stderr) == (2, True)
    assert run(f"{command} {gate} --missing nan").exit_code == 0
    assert "Gate failed: 0 of 3" in run(f"{command} {gate} --missing 0").stdout
    run(f"{command} --missing 0 -o run")
    assert standoff.load("run").upper == pytest.approx([1, 2, 3])
    assert [run(f"check run {path} {flag}").exit_code for flag in ("--missing 0", "")] == [0, 1]


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda model: model,
        lambda model: make_pipeline(MaxAbsScaler(), model),
        lambda model: GridSearchCV(model, {"max_depth": [2]}, cv=2),
    ],
)
def test_an_entry_that_a_libsvm_file_lacks_is_missing_for_xgboost(wrapped):
    rows = np.random.default_rng(0).integers(0, 2, (60, 3)) * 1.0
    dump_svmlight_file(rows, rows[:, 0], "rows.svm")
    model = wrapped(xgboost.XGBClassifier(n_estimators=5, n_jobs=1))
    skops.io.dump(model.fit(*load_svmlight_file("rows.svm")), "model")
    done = run("measure model rows.svm --norm l0 --bounds 0 1 --budget 1 --min-safe 40% -o run")
    result = standoff.load("run")
    assert (done.exit_code, "0 of 60 rows" in done.stdout) == (1, True)
    assert (result.label == result.y).all()
    assert run("check run model rows.svm").exit_code == 0


def test_a_step_that_takes_only_dense_rows_is_given_them():
    rows = np.random.default_rng(0).integers(0, 2, (60, 3)) * 1.0
    dump_svmlight_file(rows, rows[:, 0], "rows.svm")
    model = make_pipeline(StandardScaler(), xgboost.XGBClassifier(n_estimators=5, n_jobs=1))
    assert np.array_equal(read_data("rows.svm", model=model.fit(rows, rows[:, 0])).X, rows)


def test_lightgbm_keeps_the_indices_of_a_libsvm_file():
    rows = np.random.default_rng(0).normal(size=(100, 3))
    dump_svmlight_file(rows, rows[:, 0] > 0, "rows.svm", zero_based=False)
    settings = {"objective": "binary", "verbose": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset("rows.svm", params=settings), 5)
    booster.save_model("model.txt")
    refused = run("measure model.txt rows.svm")
    assert (refused.exit_code, "--first-index 0" in refused.stderr) == (2, True)
    run("measure model.txt rows.svm --first-index 0 -o run")
    assert np.array_equal(standoff.load("run").label, booster.predict("rows.svm") > 0.5)


def test_a_zero_in_a_libsvm_file_is_no_missing_value():
    model = xgboost.XGBClassifier(n_estimators=1, n_jobs=1).fit(np.eye(2), [0, 1])
    Path("rows.svm").write_text("0 0:0 1:1\n1 0:2 1:0\n")
    assert read_data("rows.svm", model=model).X.tolist() == [[0, 1], [2, 0]]
    Path("rows.svm").write_text("0 0:0 1:1\n1 0:2\n")
    with pytest.raises(standoff.StandoffError, match="Give a table"):
        read_data("rows.svm", model=model)
