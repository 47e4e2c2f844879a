"""The exports of skl2onnx and onnxmltools, held to onnxruntime on every allowed row."""

import pickle
import warnings
from dataclasses import replace
from types import SimpleNamespace

import lightgbm
import numpy as np
import onnx
import onnxmltools
import onnxruntime
import pandas as pd
import polars
import pytest
import xgboost
from click.testing import CliRunner
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
)
from sklearn.tree import DecisionTreeClassifier

from standoff import StandoffError, Threat, load, measure
from standoff._cli import main
from standoff._io.models import load_model
from tests.oracles import tables
from tests.oracles.promises import assert_certified

NORMS = ["l1", "l2", "linf", "l0"]
FLOATS = dict.fromkeys(["a", "b", *tables.FLAGS], np.float32)
DTYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(string)": object}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def exported(model, X, **settings):
    with warnings.catch_warnings(action="ignore"):
        return to_onnx(model, X[:1], **settings)


def session_of(proto, threads=1):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def run(session, rows, output=0):
    """Feed a table as its user would."""
    inputs, cells = session.get_inputs(), np.asarray(rows, object)
    parts = zip(inputs, np.split(cells, len(inputs), axis=1), strict=True)
    return session.run(None, {own.name: part.astype(DTYPES[own.type]) for own, part in parts})[
        output
    ]


def assert_least(proto, X, threat, predict=None, closes=True, **options):
    session = session_of(proto)
    oracle = SimpleNamespace(predict=predict or (lambda rows: run(session, rows)))
    result = measure(session, X, threat=threat, **options)
    np.testing.assert_array_equal(oracle.predict(X), result.label)
    least = [tables.least_flip(oracle, X.iloc[k], result.label[k], threat) for k in range(len(X))]
    assert (result.lower <= np.array(least) * (1 + 1e-12)).all()
    assert (result.lower > 0).all(), result.note
    if closes:
        np.testing.assert_allclose([result.lower, result.upper], [least, least], rtol=1e-4)
    assert tables.flips(oracle.predict(result.witness), result.label, threat)[
        np.isfinite(result.upper)
    ].all()
    assert_certified(result, session)


def pipeline(random, classifier, classes, mixes=False):
    X, y = tables.random_table(random, classes, rows=90)
    scaler = tables.pick(random, [StandardScaler(), MinMaxScaler(), SimpleImputer()])
    encoder = tables.pick(random, [OneHotEncoder(), OneHotEncoder(drop="first"), OrdinalEncoder()])
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), PCA(2) if mixes else scaler), ["a", "b"]),
        (encoder, list(tables.CATEGORIES)),
        remainder="passthrough",
    )
    X = X.astype(FLOATS)
    return tables.fitted(make_pipeline(columns, classifier), X, y), X


CLASSIFIERS = [
    DecisionTreeClassifier(random_state=0),
    ensemble.RandomForestClassifier(6, random_state=0),
    ensemble.GradientBoostingClassifier(n_estimators=5, learning_rate=0.5, random_state=0),
    ensemble.HistGradientBoostingClassifier(max_iter=5, learning_rate=0.5, min_samples_leaf=4),
    ensemble.BaggingClassifier(n_estimators=4, max_features=0.8, random_state=0),
    ensemble.AdaBoostClassifier(
        DecisionTreeClassifier(max_depth=2), n_estimators=5, random_state=0
    ),
    linear_model.LogisticRegression(),
    linear_model.SGDClassifier(random_state=0),
    MLPClassifier((3,), solver="lbfgs", max_iter=30, random_state=0),
]


@pytest.mark.parametrize(
    ("kind", "classes"), [*((k, 2) for k in range(9)), *((k, 3) for k in (0, 1, 2, 5, 6))]
)
def test_brackets_match_enumeration(kind, classes):
    random = np.random.default_rng([kind, classes])
    model, X = pipeline(random, CLASSIFIERS[kind], classes, mixes=kind == 6)
    threat = tables.random_rules(random, NORMS[(kind + classes) % 4], classes)
    assert_least(exported(model, X), X[:3], replace(threat, target=None), closes=kind < 8)


@pytest.mark.parametrize("kind", [1, 2, 6])
def test_a_threshold_cuts_the_probability(kind):
    random = np.random.default_rng(kind)
    model, X = pipeline(random, CLASSIFIERS[kind], 2)
    session, threat = session_of(proto := exported(model, X)), tables.random_rules(random, "l1", 2)

    def predict(rows):
        return np.array([line[1] >= 0.41 for line in run(session, rows, 1)], int)

    assert_least(proto, X[:3], replace(threat, target=None), predict, threshold=0.41)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosters_with_blanks_and_native_codes(library, classes):
    random = np.random.default_rng(classes)
    X = random.integers(0, 6, (300, 2)).astype(np.float32)
    y = (np.isin(X[:, 0], [1, 4]) + (X[:, 1] > 2) * 1) % classes
    X[::9, 1], y[::9], types = np.nan, 1, [("x", FloatTensorType([None, 2]))]
    if library == "xgboost":
        model = xgboost.XGBClassifier(n_estimators=4, n_jobs=1).fit(X, y)
        proto = onnxmltools.convert_xgboost(model, initial_types=types)
    else:
        model = lightgbm.LGBMClassifier(n_estimators=4, learning_rate=0.5, n_jobs=1, verbose=-1)
        model.set_params(min_data_per_group=1, cat_smooth=1).fit(X, y, categorical_feature=[0])
        proto = onnxmltools.convert_lightgbm(model, initial_types=types)
    threat, rows = Threat("l1", missing=1.5), X[:12].astype(float)
    result, own = measure(proto, rows, threat=threat), measure(model, rows, threat=threat)
    assert result.exact.all()
    np.testing.assert_allclose(result.lower, own.lower, rtol=1e-5, atol=1e-6)
    assert (run(session_of(proto), result.witness) != result.label).all()
    assert_certified(result, proto)


def stumps(cuts, weight, mode="BRANCH_LEQ", missing=0):
    """Each tree gives the second class this weight where its test is false."""
    count, floats = len(cuts), onnx.TensorProto.FLOAT
    node = onnx.helper.make_node(
        *("TreeEnsembleClassifier", ["x"], ["label", "scores"]),
        domain="ai.onnx.ml",
        classlabels_int64s=[0, 1],
        nodes_treeids=np.repeat(range(count), 3),
        nodes_nodeids=[0, 1, 2] * count,
        nodes_featureids=[0] * 3 * count,
        nodes_modes=[mode, "LEAF", "LEAF"] * count,
        nodes_values=np.repeat(cuts, 3) * 1.0,
        nodes_truenodeids=[1, 0, 0] * count,
        nodes_falsenodeids=[2, 0, 0] * count,
        nodes_missing_value_tracks_true=[missing] * 3 * count,
        class_treeids=np.repeat(range(count), 2),
        class_nodeids=[1, 2] * count,
        class_ids=[0, 0] * count,
        class_weights=[0.0, weight] * count,
    )
    graph = onnx.helper.make_graph(
        [node],
        "stumps",
        [onnx.helper.make_tensor_value_info("x", floats, [None, None])],
        [onnx.helper.make_empty_tensor_value_info(name) for name in node.output],
    )
    opsets = [onnx.helper.make_opsetid(*own) for own in (("", 17), ("ai.onnx.ml", 1))]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)


@pytest.mark.parametrize("missing", [0, 1])
@pytest.mark.parametrize("mode", ["LEQ", "LT", "GT", "GTE", "EQ", "NEQ"])
def test_every_comparison(mode, missing):
    proto, rows = stumps([2], 1.0, f"BRANCH_{mode}", missing), np.array([[1], [2], [3], [np.nan]])
    result = measure(proto, rows, threat=Threat("l1", integer=[0], bounds=(1, 3), missing=0.5))
    labels = run(session_of(proto), rows)
    sizes = np.nan_to_num(abs(rows - rows.T), nan=0.5)
    least = np.where(labels != labels[:, None], sizes, np.inf).min(axis=1)
    np.testing.assert_allclose([result.lower, result.upper], [least, least], rtol=1e-4)


def test_a_tie_counts_against_a_forest_unless_every_order_of_summation_agrees():
    """Fifty votes of 0.01 are under a half on one thread, and may be over it on two."""
    proto, row, threat = stumps(np.arange(100) + 0.5, 0.01), [[0.0]], Threat("l1", integer=[0])
    assert run(session_of(proto), [[50]])[0] == 0
    serial = measure(session_of(proto), row, threat=threat)
    assert (serial.lower[0], serial.upper[0]) == (51, 51)
    for model in (proto, session_of(proto, 2)):
        assert measure(model, row, threat=threat).lower[0] == 50
    assert measure(stumps(np.arange(8) + 0.5, 1 / 8), row, threat=threat).lower[0] == 5
    assert measure(session_of(stumps(np.arange(20) + 0.5, 1 / 20)), row, threat=threat).upper == 10


@pytest.fixture(scope="module")
def loans():
    """A forest pipeline, its export and its rows, under names that skl2onnx respells."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "monthly pay": random.normal(3e3, 1e3, 200).round(2),
            "2nd-job": random.choice(["none", "shop", "é", ""], 200),
            "age": random.integers(18, 70, 200),
        }
    )
    y = np.where(X["monthly pay"] / 1e3 + (X["2nd-job"] == "é") + X.age / 40 > 4.4, "yes", "no")
    X.loc[::7, "monthly pay"] = np.nan
    texts = make_pipeline(SimpleImputer(missing_values="", strategy="constant"), OneHotEncoder())
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer((numbers, [0]), (texts, [1]), remainder=StandardScaler())
    forest = ensemble.RandomForestClassifier(7, max_depth=4, random_state=0)
    model = make_pipeline(columns, forest).fit(X, y)
    return model, exported(model, X.astype({"monthly pay": np.float32})), X[:12]


@pytest.mark.parametrize("given", [lambda X: X[X.columns[::-1]], polars.from_pandas, np.asarray])
def test_an_export_has_the_brackets_of_its_forest(loans, given):
    model, proto, X = loans
    own = measure(model, X, threat=Threat("l2", scale={"monthly pay": 1e3}, integer=["age"]))
    name = 0 if given is np.asarray else "monthly pay"
    result = measure(proto, given(X), threat=Threat("l2", scale={name: 1e3}))
    assert result.exact.all()
    np.testing.assert_allclose(result.lower, own.lower, atol=1e-5)
    assert_certified(result, proto)


def test_rows_that_the_graph_cannot_take_are_faults(loans):
    _, proto, X = loans
    rows = X[:3].assign(age=[30, 30.5, 30], **{"2nd-job": ["shop", "shop", "new"]})
    assert measure(proto, rows).status.tolist() == ["closed", "fault", "fault"]
    with pytest.raises(StandoffError, match="lacks the model's columns 'age'"):
        measure(proto, X.drop(columns="age"))


def test_the_command_line_reads_a_csv_file(loans, tmp_path):
    model, proto, X = loans
    onnx.save(proto, "model.onnx")
    X.assign(y=model.predict(X)).iloc[:, ::-1].to_csv("rows.csv", index=False)
    (tmp_path / "threat.toml").write_text('norm = "l1"\n[scale]\n"monthly pay" = 1000\n')
    command = "measure model.onnx rows.csv --label y --threat threat.toml --jobs 1 -o run"
    done = CliRunner().invoke(main, command)
    assert done.exit_code == 0, done.output
    own = measure(proto, X, threat=Threat("l1", scale={"monthly pay": 1e3}))
    np.testing.assert_array_equal(load("run").lower, own.lower)
    assert CliRunner().invoke(main, "check run model.onnx").exit_code == 0
    restored = pickle.loads(pickle.dumps(load_model("model.onnx")))
    np.testing.assert_array_equal(restored.predict(X), own.label)


def test_a_column_of_text_that_the_graph_drops_and_a_study_that_refits():
    X = pd.DataFrame({"pay": np.float32([1, 2, 5, 6]), "ref": ["a", "b", "c", "d"]})
    columns, y = make_column_transformer(("passthrough", ["pay"])), [0, 0, 1, 1]
    model = make_pipeline(columns, DecisionTreeClassifier()).fit(X, y)
    onnx.save(exported(model, X), "model.onnx")
    X.assign(y=y).to_csv("rows.csv", index=False)
    done = CliRunner().invoke(main, "measure model.onnx rows.csv --label y --jobs 1 -o run")
    assert done.exit_code == 0, done.output
    np.testing.assert_allclose(load("run").lower, [2.5, 1.5, 1.5, 2.5], rtol=1e-5)
    done = CliRunner().invoke(main, "harden model.onnx rows.csv --label y --budget 1")
    assert "an ONNX graph cannot be cloned" in done.output


def test_a_step_that_is_not_read_is_named():
    X, y = tables.random_table(np.random.default_rng(0), 2)
    X = X[tables.NUMBERS].to_numpy(np.float32)
    model = make_pipeline(Normalizer(), DecisionTreeClassifier()).fit(X, y)
    result = measure(exported(model, X), X[:2], queries=50)
    assert "the ONNX operator Normalizer" in result.note[0]
    assert not result.lower.any()


@pytest.mark.parametrize(
    ("name", "place", "value", "cause"),
    [
        ("nodes_falsenodeids", 0, 0, "has the child 0"),
        ("nodes_falsenodeids", 0, 1, "more than one parent"),
        ("nodes_truenodeids", 0, 9, "a node that it lacks"),
        ("nodes_featureids", 0, -4, "has the feature -4"),
        ("class_ids", 1, 7, "do not match its classes"),
    ],
)
def test_damaged_trees_are_refused_before_the_runtime_sees_them(name, place, value, cause):
    proto = stumps([1, 2], 0.5)
    next(own for own in proto.graph.node[0].attribute if own.name == name).ints[place] = value
    onnx.save(proto, "model.onnx")
    with pytest.raises(StandoffError, match=cause):
        load_model("model.onnx")
