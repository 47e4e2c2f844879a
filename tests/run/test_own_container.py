"""Every label in a result is what the model's own `predict` gives on the caller's container."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler, OneHotEncoder
from sklearn.svm import SVC
from xgboost import XGBClassifier

import standoff
from standoff import Threat
from tests.oracles.seeds import SEEDS
from tests.oracles.tables import fitted, pick

NAMES = ["a", "b", "c"]
GRID = np.mgrid[0:4, 0:4, 0:4].reshape(3, -1).T * 1.0


def frame(dtype, names=NAMES):
    return lambda rows: pd.DataFrame(rows, columns=names).astype(int).astype(dtype)


CONTAINERS = {
    "array": lambda rows: rows,
    "float32 array": lambda rows: rows.astype(np.float32),
    "int array": lambda rows: rows.astype(int),
    "csr": sparse.csr_matrix,
    **{
        str(dtype): frame(dtype)
        for dtype in ("float64", "float32", "int64", "uint8", "Int64", "Float64", "object")
    },
    "arrow-backed": frame("int64[pyarrow]"),
    "sparse columns": frame(pd.SparseDtype(float, 0.0)),
    "category": frame(pd.CategoricalDtype([3, 1, 0, 2])),
    "numbered columns": frame("float64", [0, 1, 2]),
    "polars": lambda rows: pl.DataFrame(rows, schema=NAMES, orient="row"),
    "polars integers": lambda rows: pl.DataFrame(rows.astype(np.int32), NAMES, orient="row"),
    "arrow": lambda rows: pa.table(dict(zip(NAMES, rows.T, strict=True))),
}
CLASSIFIERS = [
    LogisticRegression,
    lambda: RandomForestClassifier(4, random_state=0),
    lambda: HistGradientBoostingClassifier(max_iter=4, min_samples_leaf=3),
    lambda: XGBClassifier(n_estimators=4, n_jobs=1, enable_categorical=True),
    lambda: XGBClassifier(n_estimators=4, n_jobs=1, enable_categorical=True),
    lambda: LGBMClassifier(n_estimators=4, min_child_samples=3, min_data_per_group=2, verbose=-1),
]
WRAPPERS = [
    lambda model: model,
    lambda model: make_pipeline(MaxAbsScaler(), model),
    lambda model: make_pipeline(FunctionTransformer(), model),
    lambda model: FixedThresholdClassifier(model, threshold=0.43),
    lambda model: CalibratedClassifierCV(model, ensemble=False, cv=2),
    lambda model: GridSearchCV(model, {}, cv=2),
    OneVsRestClassifier,
]


def labels_of(model, rows):
    with warnings.catch_warnings(action="ignore"):  # of column names
        return model.predict(rows)


def a_model_that_takes(random, wrap):
    """Fit on this container or on another, until the libraries accept the pair."""
    rows = random.choice(GRID, 120)
    y = (np.sin(rows @ random.normal(size=3)) + 1.5 * (rows[:, 0] == 0) > 0.4).astype(int)
    y[:4] = [0, 1, 0, 1]
    for _ in range(40):
        model = pick(random, WRAPPERS)(pick(random, CLASSIFIERS)())
        own = pick(random, [wrap, wrap, CONTAINERS["array"], CONTAINERS["float64"]])
        try:
            return fitted(model, own(rows), y), labels_of(model, wrap(GRID))
        except (ValueError, TypeError):
            continue
    raise AssertionError("no model takes this container")


@pytest.mark.filterwarnings("ignore:.*[Ss]parse")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", CONTAINERS)
def test_containers_wrappers_and_boosters_agree_with_predict(kind, seed):
    random, wrap = np.random.default_rng([seed, *kind.encode()]), CONTAINERS[kind]
    model, labels = a_model_that_takes(random, wrap)
    rows = random.choice(len(GRID), 8, replace=False)
    rules = {} if kind == "category" else {"bounds": (0, 3), "integer": [0, 1, 2]}
    X, threat = wrap(GRID[rows]), Threat("l0", **rules)
    result = standoff.measure(model, X, threat=threat, n_jobs=1, queries=300)
    assert type(result.witness) is type(result.X) is type(X)
    assert_array_equal(result.label, labels[rows])
    assert_array_equal(result.witness_label, labels_of(model, result.witness))
    changed = (GRID[rows, None] != GRID).sum(axis=2)
    least = np.where(labels[rows, None] != labels, changed, np.inf).min(axis=1)
    assert (result.lower <= least).all()
    assert (least <= result.upper).all()
    if result._origin.unsupported is None:
        assert_array_equal(result.upper, least)
    standoff.check(result, model)


TABLES = {"polars": pl.DataFrame, "arrow": pa.table}


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_other_libraries_tables_are_matched_by_name(make, tmp_path):
    train = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
    columns = make_column_transformer(("passthrough", ["a", "b"]))
    model = make_pipeline(columns, LogisticRegression()).fit(train, train.a > 0)
    X = make({"b": [3.0], "a": [0.1]})
    result = standoff.measure(model, X, threat=Threat(frozen=[0]), checkpoint=tmp_path / "run")
    assert result.exact.all()
    assert result.upper[0] < 0.3
    assert np.asarray(result.witness["b"]).tolist() == [3.0]
    stored = standoff.load(tmp_path / "run")
    assert stored.witness.equals(result.witness)
    assert standoff.check(stored, model, strict=True) == (1, 0)
    again = standoff.measure(model, X, threat=Threat(frozen=[0]), checkpoint=tmp_path / "run")
    assert again.seconds == result.seconds
    standoff.report(stored, tmp_path / "page.html")
    standoff.save(stored, tmp_path / "rows.csv")
    assert pd.read_csv(tmp_path / "rows.csv").b.tolist() == [3.0]


@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
def test_text_nulls_and_bools_come_back_in_their_own_dtypes(make):
    random = np.random.default_rng(0)
    cells = {
        "job": pick_many(random, ["clerk", "cook", None]),
        "hours": pick_many(random, [10, 20, 40, None]),
        "owner": pick_many(random, [True, False]),
    }
    X, twin = make(cells), pd.DataFrame(cells).assign(job=pd.Series(cells["job"], dtype=object))
    y = (twin.job.isna() * 2 + twin.owner + twin.hours.fillna(50) / 30 > 2).to_numpy()
    columns = [(OneHotEncoder(), ["job"]), (SimpleImputer(add_indicator=True), ["hours"])]
    front = make_column_transformer(*columns, ("passthrough", ["owner"]))
    model = make_pipeline(front, LogisticRegression()).fit(twin, y)
    threat = Threat("l1", integer=["hours"], scale={"hours": 10})
    result, expected = (standoff.measure(model, rows, threat=threat) for rows in (X, twin))
    assert result.exact.all()
    assert_allclose(result.upper, expected.upper)
    assert result.witness.schema == X.schema
    assert result.to_frame().changes.tolist() == expected.to_frame().changes.tolist()


def pick_many(random, values):
    return [values[k] for k in random.integers(len(values), size=60)]


@pytest.mark.parametrize("make", [XGBClassifier, HistGradientBoostingClassifier])
def test_a_booster_reads_the_categories_of_a_polars_frame(make):
    random = np.random.default_rng(0)
    kinds = pl.Enum(["w", "u", "v"])
    X = pl.DataFrame({"k": random.choice(["u", "v", "w"], 300), "x": random.normal(size=300)})
    X = X.with_columns(pl.col("k").cast(kinds))
    options = {LGBMClassifier: {"verbose": -1}, XGBClassifier: {"enable_categorical": True}}
    try:
        model = fitted(make(**options.get(make, {})), X, (X["k"] == "v").to_numpy())
    except (TypeError, ValueError):
        pytest.skip("this release takes no polars categories")
    result = standoff.measure(model, X[:6])
    assert result.exact.all(), result.note
    assert result.upper.tolist() == [1] * 6
    assert result.witness.schema == X.schema


def test_a_polars_column_of_texts():
    model = make_pipeline(CountVectorizer(), MultinomialNB()).fit(["win cash", "see you"], [1, 0])
    result = standoff.measure(model, pl.Series("text", ["win cash"]), threat="words")
    assert result.exact.all()
    assert model.predict(result.witness).tolist() == [0]
    assert result.witness.name == "text"


def test_sparse_rows_stay_sparse_for_a_wrapped_booster_with_names():
    x = np.arange(120)[:, None] % 4 * 1.0
    model = FixedThresholdClassifier(XGBClassifier(n_estimators=5, n_jobs=1))
    model.fit(pd.DataFrame(np.where(x == 0, np.nan, x), columns=["a"]), x[:, 0] % 3 == 0)
    result = standoff.measure(model, sparse.csr_matrix([[0.0]]))
    assert result.label.tolist() == [True]
    assert result.upper[0] < 1e-9


def test_sparse_columns_reach_a_booster_as_a_sparse_matrix():
    wrap, x = frame(pd.SparseDtype(float, 0.0), ["a"]), np.arange(100)[:, None] % 2 * 1.0
    model = make_pipeline(MaxAbsScaler(), XGBClassifier(n_estimators=5, n_jobs=1))
    model.fit(wrap(x), x[:, 0])
    result = standoff.measure(model, wrap(x[1:2]), threat=Threat("l1", bounds=(0, 1)))
    assert_allclose([result.lower, result.upper], 1, rtol=1e-6)


def test_numbered_columns_keep_their_categories():
    random = np.random.default_rng(0)
    X = pd.DataFrame({0: pd.Categorical(random.integers(1, 5, 300)), 1: random.normal(size=300)})
    booster = LGBMClassifier(n_estimators=8, verbose=-1, min_data_per_group=2)
    model = make_pipeline(FunctionTransformer(), booster).fit(X, X[1] + 2 * (X[0] == 2) > 1)
    result = standoff.measure(model, X[:20])
    assert result.exact.all()
    assert_array_equal(result.label, labels_of(model, X[:20]))
    assert (labels_of(model, result.witness) != result.label).all()


def test_an_array_of_large_integers_is_cast_as_lightgbm_casts_it():
    A = 2**26 + np.arange(200)[:, None]
    model = LGBMClassifier(n_estimators=5, verbose=-1)
    model.fit(pd.DataFrame(A, columns=["a"]), A[:, 0] > 2**26 + 102)
    result = standoff.measure(model, A[100:101], threat=Threat("l1", integer=[0]))
    assert result.lower[0] <= result.upper[0] == 1


def test_a_booster_fitted_on_categories_takes_their_codes():
    X = pd.DataFrame({"k": pd.Categorical(["u", "v", "w"] * 40), "x": np.arange(120.0)})
    model = LGBMClassifier(n_estimators=5, verbose=-1, min_data_per_group=2).fit(X, X.k == "v")
    result = standoff.measure(model, np.array([[1.0, 5.0]]))
    assert (result.label.tolist(), result.upper.tolist()) == ([True], [1])


def test_a_model_that_goes_by_position_gets_a_warning_for_another_order():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 2)), columns=["a", "b"])
    model = LGBMClassifier(n_estimators=3, verbose=-1).fit(X, X.a > 0)
    with pytest.warns(UserWarning, match="another order"):
        result = standoff.measure(model, X[["b", "a"]][:10])
    assert_array_equal(result.label, model.predict(X[:10]))


@pytest.mark.parametrize(
    "make",
    [
        LogisticRegression,
        RandomForestClassifier,
        GaussianNB,
        SVC,
        lambda: KNeighborsClassifier(1),
        lambda: KNeighborsClassifier(3, p=1),
        lambda: MLPClassifier((4,), solver="lbfgs", random_state=0),
    ],
)
def test_one_label_that_disagrees_with_the_reading_voids_every_bound(make, monkeypatch):
    X = np.random.default_rng(0).normal(size=(60, 2))
    X[41] = 3
    model = make().fit(X, X[:, 0] > 0)
    predict = type(model).predict
    monkeypatch.setattr(
        type(model), "predict", lambda self, rows: predict(self, rows) ^ (rows == 3).all(axis=1)
    )
    result = standoff.measure(model, X, queries=50)
    assert_array_equal(result.label, model.predict(X))
    assert set(result.status) <= {"unsupported", "fault"}
    assert not result.lower.any()


def test_a_data_loader_brings_its_rows_and_labels():
    module = torch.nn.Linear(2, 2, bias=False)
    module.weight.data = torch.eye(2)
    rows, labels = torch.tensor([[3.0, 1], [0, 1], [4, 1]]), torch.tensor([0, 1, 1])
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(rows, labels), 2)
    result = standoff.measure(module, loader, threat="linf")
    np.testing.assert_allclose(result.lower, [1, 0.5, 1.5], rtol=1e-3)
    assert result.verdict(0.1).tolist() == ["safe", "safe", "broken"]
    with pytest.raises(standoff.StandoffError, match="labels of its own"):
        standoff.measure(module, loader, labels)
