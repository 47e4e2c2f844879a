"""CatBoost, held to its own `predict` on every row that a threat allows."""

import copy
import json
from types import SimpleNamespace

import catboost
import numpy as np
import pandas as pd
import polars
import pytest
import skops.io
from click.testing import CliRunner
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from standoff import StandoffError, Threat, check, extract, load, measure
from standoff._cli import main
from standoff._families.trees.read import conditions
from standoff._families.trees.read.catboost.cbm import document_of
from standoff._families.trees.read.catboost.models import stored_in
from standoff._io.data import read_data
from standoff._io.models import load_model
from standoff._run.refits.training import Training
from tests.oracles import tables
from tests.oracles.promises import assert_certified

NATIVE = list(tables.CATEGORIES)
QUIET = {"silent": True, "thread_count": 1, "allow_writing_files": False}
SETTINGS = [
    {"max_ctr_complexity": 4, "model_size_reg": 0},
    {"max_ctr_complexity": 4, "model_size_reg": 0, "depth": 5},
    {"one_hot_max_size": 3},
    {"grow_policy": "Depthwise"},
    {"grow_policy": "Lossguide", "max_leaves": 5, "one_hot_max_size": 3},
    {"simple_ctr": ["Buckets", "Counter"], "combinations_ctr": "BinarizedTargetMeanValue"}
    | {"max_ctr_complexity": 3, "model_size_reg": 0},
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def booster(**settings):
    return catboost.CatBoostClassifier(
        **{"iterations": 12, "depth": 4, "learning_rate": 0.5, **QUIET, **settings}
    )


def flat(predict):
    """With several outputs, the library gives a column of labels."""
    return SimpleNamespace(predict=lambda rows: np.ravel(predict(rows)))


def assert_exact(model, X, threat, predict=None, **options):
    result, oracle = measure(model, X, threat=threat, **options), flat(predict or model.predict)
    least = [tables.least_flip(oracle, X.iloc[k], result.label[k], threat) for k in range(len(X))]
    np.testing.assert_allclose([result.lower, result.upper], [least, least], rtol=1e-4)
    assert (result.lower <= np.array(least) * (1 + 1e-12)).all()
    found = np.isfinite(least)
    assert tables.flips(oracle.predict(result.witness), result.label, threat)[found].all()
    assert_certified(result, model)


@pytest.mark.parametrize("seed", range(8))
def test_brackets_match_enumeration(seed):
    random, classes = np.random.default_rng(seed), 2 + (seed in (2, 4, 6, 7))
    X, y = tables.random_table(random, classes, rows=200)
    model = booster(cat_features=NATIVE, **SETTINGS[seed % 6]).fit(X, y)
    model.set_scale_and_bias(0.7, random.normal(size=(classes > 2) * 2 + 1).tolist())
    if "max_ctr_complexity" in SETTINGS[seed % 6]:
        assert max(len(counter.weights) for counter in stored_in(model).counters) > 1
    threat = tables.random_rules(random, ["l1", "l2", "linf", "l0"][seed % 4], classes)
    assert_exact(model, X[:4], threat)


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(20)
    return *tables.random_table(random, 2, rows=200), tables.random_rules(random, "l1", 2)


@pytest.mark.parametrize("loss", ["Logloss", "MultiClass"])
def test_cut_offs(table, loss):
    X, y, threat = table
    model = booster(cat_features=NATIVE, loss_function=loss).fit(X, y)
    model.set_probability_threshold(0.8)
    assert_exact(model, X[:3], threat)
    cut = lambda rows: (model.predict_proba(rows)[:, 1] >= 0.3) * 1  # noqa: E731
    assert_exact(model, X[:3], threat, cut, threshold=0.3)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda own: FixedThresholdClassifier(own, threshold=0.7),
        lambda own: CalibratedClassifierCV(own, ensemble=False, cv=2),
    ],
)
def test_wrappers_and_pipelines(table, wrap):
    X, y, threat = table
    columns = make_column_transformer(
        (SimpleImputer(strategy="most_frequent"), ["job"]),
        (OrdinalEncoder(dtype=int), ["floor"]),
        remainder=StandardScaler(),
    )
    model = make_pipeline(columns, booster(cat_features=[0, 1])).fit(X, y)
    assert_exact(copy.deepcopy(wrap(FrozenEstimator(model)).fit(X, y)), X[:3], threat)


def test_a_raw_model_and_a_class_that_no_row_had():
    random = np.random.default_rng(1)
    X, y = tables.random_table(random, 3)
    settings = {"iterations": 8, "loss_function": "MultiClassOneVsAll", "classes_count": 5}
    model = catboost.CatBoost(settings | QUIET).fit(X, 4 - 2 * y, cat_features=NATIVE)
    bounds = dict.fromkeys(tables.NUMBERS, (0, tables.MOST))
    threat = Threat("l1", bounds=bounds, integer=tables.NUMBERS, one_hot=[tables.FLAGS])
    assert_exact(model, X[:3], threat, lambda rows: model.predict(rows, "Class"))


def by_kind(kinds, **settings):
    """Return a model that only the last kind flips, and a row of the first."""
    X = pd.DataFrame({"size": np.arange(300) % 7 * 1.0, "kind": np.resize(kinds, 300)})
    labels = np.where(X.kind == kinds[-1], "yes", "no")
    return booster(cat_features=["kind"], **settings).fit(X, labels), X[:1]


@pytest.mark.parametrize("one_hot_max_size", [2, 9])
@pytest.mark.parametrize("kinds", [["a", "b", "é" * 40], [3, 20, 95], [False, True]], ids=str)
def test_a_row_may_take_a_training_category_that_x_lacks(kinds, one_hot_max_size):
    model, row = by_kind(kinds, one_hot_max_size=one_hot_max_size)
    result = measure(model, row, threat="l1")
    assert result.exact[0]
    assert result.upper[0] == 1
    assert model.predict(result.witness)[0] == "yes"
    if one_hot_max_size == 2:
        value = result.witness.kind[0]
        assert value.endswith("(hashed)") if kinds[0] == "a" else value == kinds[-1]
    named = measure(model, row.astype({"kind": pd.CategoricalDtype(kinds)}), threat="l1")
    assert named.witness.kind[0] == kinds[-1]


def test_a_one_way_code_can_reach_one_that_no_split_names():
    X = pd.DataFrame({"code": np.resize([1, 5, 9], 90)})
    model = booster(cat_features=[0], one_hot_max_size=9, iterations=1, depth=1).fit(X, X.code == 5)
    for rule in ("increase_only", "decrease_only"):
        assert measure(model, X[1:2], threat=Threat("l0", **{rule: ["code"]})).upper[0] == 1


@pytest.mark.parametrize(
    ("mark", "kinds", "rules"),
    [("?", ["a", "b", "c"], {}), (4, [5, 1, 2], {"decrease_only": ["kind"], "missing": np.inf})],
)
def test_an_imputers_mark_does_not_stand_for_the_categories_that_no_split_names(mark, kinds, rules):
    X = pd.DataFrame({"kind": [kinds[0]] * 60 + kinds[1:] * 20 + [mark] * 5})
    imputer = SimpleImputer(missing_values=mark, strategy="most_frequent")
    stump = booster(cat_features=[0], one_hot_max_size=9, iterations=1, depth=1)
    model = make_pipeline(imputer.set_output(transform="pandas"), stump)
    model.fit(X, X.kind.isin(kinds[1:]))
    result = measure(model, X.iloc[[0, -1]], threat=Threat("l0", **rules))
    assert (result.lower[0], result.upper[0]) == (1, 1)
    assert model.predict(result.witness[:1])[0]


def test_a_new_category_is_measured_but_is_no_move():
    X = pd.DataFrame({"kind": ["a"] * 70 + ["b"] * 70 + ["c"] * 70 + [*"defghij"]})
    model = booster(cat_features=["kind"], simple_ctr="Counter").fit(X, X.kind > "c")
    rows = pd.DataFrame({"kind": ["a", "new", None]})
    result = measure(model, rows, threat="l0")
    assert result.upper[:2].tolist() == [1, 1]
    assert result.witness.kind[0].endswith("(hashed)")
    assert result.status.tolist() == ["closed", "closed", "fault"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", ["Min", "Max"])
def test_a_blank_goes_its_own_way(mode, dtype):
    X = np.resize([0, 1, 2, np.nan], 80).astype(dtype)[:, None]
    model = booster(nan_mode=mode).fit(X, np.isnan(X[:, 0]))
    result = measure(model, X[:4], threat=Threat("l1", missing=2.5))
    np.testing.assert_allclose([result.lower, result.upper], 2.5, rtol=1e-6)
    fixed = measure(model, X[:3], threat=Threat("l1", bounds=(-9, 9)))
    assert np.isinf(fixed.lower).all()
    assert_certified(result, model)


@pytest.mark.parametrize(
    "given", [np.asarray, polars.from_pandas, lambda X: X[X.columns[::-1]]], ids=range(3)
)
def test_containers_and_column_orders(given):
    X = pd.DataFrame({"size": np.arange(90) % 9, "kind": np.arange(90) % 4})
    model = booster(cat_features=[1]).fit(X, (X["size"] > 5) | (X.kind == 3))
    result = measure(copy.deepcopy(model), given(X[:3]), threat=Threat("l1", cost=4))
    np.testing.assert_allclose(result.lower, [4, 4, 3.5], rtol=1e-4)
    assert result.exact.all()
    assert model.predict(result.witness).all()


def test_what_is_not_read_is_named(table, monkeypatch):
    X, y, _ = table
    numbers = X[tables.NUMBERS]
    for model, kind in [
        (catboost.CatBoostRegressor(2, **QUIET).fit(numbers, y), "regressor"),
        (catboost.CatBoost({"iterations": 2} | QUIET).fit(numbers, y), "regressor"),
        (catboost.CatBoostRanker(2, **QUIET).fit(numbers, y, group_id=[0] * 200), "ranker"),
        (booster(), "not fitted"),
    ]:
        with pytest.raises(StandoffError, match=kind):
            measure(model, numbers)
    several = booster(loss_function="MultiLogloss").fit(numbers, np.c_[y, X.a > 1])
    result = measure(several, numbers[:2], queries=50)
    assert "several labels" in result.note[0]
    assert result.label.shape == (2, 2)
    texts = X[["a", "job"]].assign(job=X.job + " of " + X.floor.astype(str))
    worded = booster(text_features=["job"]).fit(texts, y)
    assert "text features" in measure(worded, texts[:2], queries=50).note[0]
    worded.save_model("model.cbm")
    with pytest.raises(StandoffError, match="text features"):
        load_model("model.cbm")
    monkeypatch.setattr(conditions, "_MOST_SPLITS", 5)
    model = booster(cat_features=NATIVE).fit(X, y)
    assert "max_ctr_complexity=1" in measure(model, X[:2], queries=50).note[0]


@pytest.mark.parametrize("name", ["model.cbm", "model.json", "model.skops"])
def test_the_command_line_finds_the_spelling_of_training(name):
    kinds = [" low", " ?", "7", " high"]
    model, row = by_kind(kinds)
    rows = pd.concat([row.assign(kind=kind) for kind in kinds[:3]])
    if name.endswith("skops"):
        skops.io.dump(model, name)
    else:
        pool = catboost.Pool(row.assign(kind=" high"), cat_features=["kind"])
        model.save_model(name, name.partition(".")[2], pool=pool)
    rows.assign(kind=["low", " ?", "7.0"], y="no").iloc[:, ::-1].to_csv("rows.csv", index=False)
    done = CliRunner().invoke(main, f"measure {name} rows.csv --label y --norm l1 --jobs 1 -o run")
    assert done.exit_code == 0, done.output
    result = load("run")
    assert result.X.kind.tolist() == kinds[:3]
    np.testing.assert_allclose([result.lower, result.upper], 1, rtol=1e-4)
    assert (result.witness.kind == " high").all() == name.endswith("json")
    assert CliRunner().invoke(main, f"check run {name}").exit_code == 0
    assert check(result, load_model(name)).proved == 3


@pytest.mark.parametrize(
    ("kinds", "one_hot_max_size", "cells"),
    [
        (["A", "B", "a"], 9, ["A", "B", "a"]),
        (["False", "maybe", "True"], 9, ["False", "maybe", "TRUE"]),
        (["Low", "HIGH", "7.0"], 2, ["LOW", "high", "7"]),
    ],
)
def test_another_case_is_tried_only_if_a_cell_is_no_training_category(
    kinds, one_hot_max_size, cells
):
    model, row = by_kind(kinds, one_hot_max_size=one_hot_max_size)
    pd.concat([row.assign(kind=cell) for cell in cells]).to_csv("rows.csv", index=False)
    assert read_data("rows.csv", model=model).X.kind.tolist() == kinds


def test_a_refit_keeps_the_categories_and_the_threshold(capfd):
    X = pd.DataFrame({"size": np.arange(90) % 7, "kind": np.arange(90) % 5})
    y, model = X.kind.isin([1, 3]), catboost.CatBoostClassifier(4, depth=2, thread_count=1)
    model.fit(X, y, cat_features=["kind"]).set_probability_threshold(0.3)
    capfd.readouterr()
    refit = Training(model, X, y, None, 0).plain_refit(0.0)
    np.testing.assert_array_equal(refit.predict_proba(X), model.predict_proba(X))
    assert refit.get_probability_threshold() == 0.3
    assert not capfd.readouterr().out
    model.save_model("model.cbm")
    X.assign(y=y).to_csv("rows.csv", index=False)
    done = CliRunner().invoke(main, "harden model.cbm rows.csv --label y --budget 1")
    assert "skops.io.dump" in done.output


def test_a_copy_from_seed_rows_that_lack_a_category():
    model, _ = by_kind(["a", "b", "c"])
    seeds = pd.DataFrame({"size": np.arange(20.0), "kind": ["a", "c"] * 10})
    assert extract(model, seeds, queries=60, student=DecisionTreeClassifier()).agreement == 1
    with pytest.raises(StandoffError, match="Pass the DataFrame"):
        measure(model, catboost.Pool(seeds, cat_features=["kind"]))


@pytest.fixture(scope="module")
def combined(table):
    return booster(cat_features=NATIVE, **SETTINGS[0]).fit(*table[:2])


def put(array, value):
    array[:] = value


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda own: put(own["splits"], 10**6), "outside 0 to"),
        (lambda own: put(own["sizes"], 3), "do not match its splits"),
        (lambda own: put(own["values"], np.nan), "not finite"),
        (lambda own: put(own["tables"][0]["slots"], 0), "no empty slot"),
        (lambda own: put(own["tables"][0]["counts"], 255), "count is out of range"),
        (
            lambda own: put(own["tables"][0]["counter"]["combination"]["categories"], 9),
            "has no table",
        ),
    ],
)
def test_a_damaged_binary_file_is_refused_before_the_library_sees_it(combined, damage, cause):
    combined.save_model("model.cbm")
    with open("model.cbm", "r+b") as file:
        damage(document_of(content := bytearray(file.read())))
        file.seek(0)
        file.write(content)
    with pytest.raises(StandoffError, match=cause):
        load_model("model.cbm")


def test_a_binary_file_that_is_cut_short(combined, tmp_path):
    content = combined._serialize_model()
    for size in (4, 7, 200, len(content) - 1):
        (tmp_path / "model.cbm").write_bytes(content[:size])
        with pytest.raises(StandoffError, match="ends too early"):
            load_model("model.cbm")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda own: own["oblivious_trees"][0]["splits"][0].update(split_index=10**6), "lacks"),
        (lambda own: own["oblivious_trees"][0]["leaf_values"].pop(), "do not match"),
        (lambda own: next(iter(own["ctr_data"].values())).update(hash_stride=0), "cut off"),
        (lambda own: own["ctr_data"].popitem(), "has no table"),
        (lambda own: own["model_info"]["class_params"].update(class_to_label=[0, 9]), "classes"),
    ],
)
def test_a_damaged_json_file_is_refused(combined, tmp_path, damage, cause):
    combined.save_model("model.json", "json")
    damage(document := json.loads((tmp_path / "model.json").read_text()))
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(StandoffError, match=cause):
        load_model("model.json")
