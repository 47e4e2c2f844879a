"""What stands around the trees: categories, cut-offs, monotone steps, containers and refusals."""

from itertools import product

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn import preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline

import standoff
from standoff import StandoffError, Threat
from tests.oracles import tables
from tests.oracles.trees import ENSEMBLES, fitted, unfitted

GRID = np.array(list(product(range(8), repeat=3)), float)
INTEGER = Threat("l1", bounds=(0, 7), integer=[0, 1, 2], missing=np.inf)


def sample(seed=0, classes=2):
    random = np.random.default_rng(seed)
    X = GRID[random.integers(len(GRID), size=150)]
    scores = X @ [1, -1, 0.5] + 3 * (X[:, 0] % 3 == 0) + random.normal(size=len(X))
    return X, np.searchsorted(np.quantile(scores, np.arange(1, classes) / classes), scores)


def assert_as_on_grid(model, predict=None, rows=GRID[5::47], given=np.array, **options):
    """Compare with the nearest integer point that gets another label. Missing values stay so."""
    predict = predict or model.predict
    result = standoff.measure(model, given(rows), threat=INTEGER, timeout=None, **options)
    for row, lower, upper in zip(rows, result.lower, result.upper, strict=True):
        labels = predict(given(np.vstack([row, GRID + 0 * row])))
        least = np.nansum(abs(GRID - row), axis=1)[labels[1:] != labels[0]].min(initial=np.inf)
        assert least * (1 - 1e-4) <= lower <= least == upper
    assert standoff.check(result, model, strict=True).skipped == 0


@pytest.mark.parametrize("kind", ENSEMBLES)
def test_a_threshold_moves_the_cut(kind):
    model = fitted(kind, *sample())
    # Forests of whole votes tie with 0.75 exactly.
    cut = 0.75 if kind == "forest" else np.quantile(model.predict_proba(GRID)[:, 1], 0.6) - 1e-3
    assert_as_on_grid(model, lambda X: model.predict_proba(X)[:, 1] >= cut, threshold=float(cut))


@pytest.mark.parametrize("kind", ["forest", "ada", "xgboost"])
def test_wrappers_that_move_the_cut(kind):
    inner = make_pipeline(preprocessing.StandardScaler(), unfitted(kind))
    wrappers = [
        FixedThresholdClassifier(inner, threshold=0.75, pos_label=0),
        TunedThresholdClassifierCV(inner, cv=2, thresholds=np.array([0.43, 0.56])),
        CalibratedClassifierCV(inner, cv=2, ensemble=False),
        OneVsRestClassifier(inner),
    ]
    if hasattr(inner, "decision_function"):
        settings = {"threshold": 0.3, "response_method": "decision_function"}
        wrappers += [FixedThresholdClassifier(inner, pos_label=k, **settings) for k in (0, 1)]
    for wrapper in wrappers:
        assert_as_on_grid(tables.fitted(wrapper, *sample()), rows=GRID[5::90])


@pytest.mark.parametrize(
    "step",
    [
        preprocessing.QuantileTransformer(n_quantiles=20),
        preprocessing.PowerTransformer(),
        preprocessing.FunctionTransformer(np.log1p),
        preprocessing.FunctionTransformer(np.sqrt),
        preprocessing.FunctionTransformer(np.negative),
        preprocessing.KBinsDiscretizer(3, encode="ordinal", strategy="uniform"),
        preprocessing.Binarizer(threshold=3),
        preprocessing.MinMaxScaler(clip=True),
    ],
    ids=str,
)
def test_monotone_steps(step):
    model = tables.fitted(make_pipeline(step, unfitted("xgboost")), *sample(1, 3))
    assert_as_on_grid(model)
    result = standoff.measure(model, GRID[5::47] + 0.3, threat=Threat(bounds=(0, 8)))
    assert result.exact.all()


@pytest.mark.parametrize("imputer", ["passthrough", SimpleImputer(add_indicator=True)], ids=str)
def test_fixed_missing_values_take_the_default_direction(imputer):
    (X, y), rows = sample(2), GRID[5::47].copy()
    X[(X[:, 0] > 4) & (y == 0), 0], rows[::2, 0], rows[::3, 1] = np.nan, np.nan, np.nan
    model = make_pipeline(imputer, preprocessing.RobustScaler(), unfitted("histogram"))
    assert_as_on_grid(model.fit(X, y), rows=rows)


@pytest.mark.parametrize("kind", ["forest", "xgboost", "lightgbm"])
def test_sparse_rows(kind):
    X, y = sample(3)
    y[X[:, 1] == 0] = 0  # for XGBoost an absent entry is missing, and not less than 1
    assert_as_on_grid(fitted(kind, sparse.csr_matrix(X), y), given=sparse.csr_matrix)


def test_early_stopping_binds_the_classifier_but_not_xgboosts_raw_booster():
    (X, y), valid = sample(), [(sample(1)[0], sample(1)[1] ^ (np.arange(150) % 4 == 0))]
    model = unfitted("xgboost", n_estimators=40, early_stopping_rounds=8, learning_rate=0.6)
    booster = model.fit(X, y, eval_set=valid, verbose=False).get_booster()
    assert ((booster.inplace_predict(GRID) > 0.5) != model.predict(GRID)).any()
    assert_as_on_grid(model)
    assert_as_on_grid(booster, lambda X: booster.inplace_predict(X) > 0.5)


@pytest.mark.parametrize("objective", ["binary:logitraw", "binary:hinge", "multi:softmax"])
def test_xgboost_objectives(objective):
    model = fitted("xgboost", *sample(4, 2 + objective.startswith("multi")), objective=objective)
    assert_as_on_grid(model)
    booster, cut = model.get_booster(), objective == "binary:logitraw"
    assert_as_on_grid(
        booster, lambda X: booster.inplace_predict(X) > 0 if cut else model.predict(X)
    )


@pytest.mark.parametrize("objective", ["binary", "multiclass", "multiclassova"])
def test_lightgbm_objectives(objective):
    model = fitted("lightgbm", *sample(5, 2 + (objective != "binary")), objective=objective)
    assert_as_on_grid(model)
    assert_as_on_grid(model.booster_, model.predict)


NATIVE = {
    "histogram": {"categorical_features": ["the job"]},
    "xgboost": {"enable_categorical": True, "max_cat_to_onehot": 1},
    "lightgbm": {"min_data_per_group": 2, "cat_smooth": 0},
}


@pytest.mark.parametrize("kind", NATIVE)
@pytest.mark.parametrize("names", [list("hgfedcba"), [10, 3, 77, 4, 5, 60, 8, 9]], ids=str)
@pytest.mark.parametrize("classes", [2, 3])
def test_native_categories(kind, names, classes):
    def frame(X):
        jobs = pd.Categorical.from_codes(np.nan_to_num(X[:, 0], nan=-1).astype(int), names)
        return pd.DataFrame({"b": X[:, 1], "the job": jobs, "c": X[:, 2]})

    (X, y), rows = sample(6, classes), GRID[5::47].copy()
    X[::11, 0] = rows[1, 0] = np.nan
    model = fitted(kind, frame(X), y, **NATIVE[kind])
    threat = Threat("l1", bounds={"b": (0, 7), "c": (0, 7)}, integer=["b", "c"])
    result = standoff.measure(model, frame(rows), threat=threat, timeout=None)
    for row, label, upper in zip(rows, result.label, result.upper, strict=True):
        others = np.vstack([GRID, GRID[:64] + np.array([np.nan, 0, 0])])
        swapped = np.nan_to_num(others[:, 0], nan=-1) != np.nan_to_num(row[0], nan=-1)
        sizes = abs(others - row)[:, 1:].sum(axis=1) + swapped
        assert upper == sizes[model.predict(frame(others)) != label].min(initial=np.inf)
    assert result.exact.all()
    assert (result.witness["the job"] != result.X["the job"]).drop(1).any()
    assert standoff.check(result, model, strict=True).skipped == 0


@pytest.mark.parametrize("kind", NATIVE)
def test_native_categories_given_as_codes(kind):
    X, y = sample(7)
    settings = {
        "histogram": {"categorical_features": [0]},
        "xgboost": NATIVE["xgboost"] | {"feature_types": ["c", "q", "q"]},
    }
    if kind == "lightgbm":
        model = unfitted(kind, **NATIVE[kind]).fit(X, y, categorical_feature=[0])
    else:
        model = fitted(kind, X, y, **settings[kind])
    result = standoff.measure(model, GRID[5::47], threat=Threat("l0", frozen=[1, 2]))
    for row, label, lower in zip(result.X, result.label, result.lower, strict=True):
        flips = (model.predict(GRID[(GRID[:, 1:] == row[1:]).all(axis=1)]) != label).any()
        assert lower == (1 if flips else np.inf)
    assert result.exact.all()


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (unfitted("lightgbm", linear_tree=True), "linear leaves"),
        (make_pipeline(TfidfTransformer(), unfitted("forest")), "TfidfTransformer"),
        (unfitted("gradient", init=LogisticRegression()), "starts from a LogisticRegression"),
        (unfitted("xgboost", multi_strategy="multi_output_tree"), "vector leaves"),
    ],
)
def test_what_cannot_be_proved_is_named_and_still_attacked(model, named):
    X, y = sample(8, 3)
    result = standoff.measure(tables.fitted(model, X, y), X[:6], queries=300)
    assert (result.lower == 0).all()
    assert np.isfinite(result.upper).all()
    assert named in result.note[0]


def test_a_model_that_scores_otherwise_than_we_read_gets_no_proof(monkeypatch):
    model = fitted("gradient", *sample())
    real = type(model).decision_function
    monkeypatch.setattr(type(model), "decision_function", lambda self, X: real(self, X) + 0.01)
    result = standoff.measure(model, GRID[:2], queries=50)
    assert "does not predict as its stored parameters say" in result.note[0]


def test_regressors_and_rankers_are_refused_by_name():
    X, y = sample()
    for model, named in [
        (RandomForestRegressor(2).fit(X, y), "RandomForestRegressor is a regressor"),
        (xgboost.XGBRegressor(n_estimators=2).fit(X, y), "XGBRegressor is a regressor"),
        (xgboost.XGBRanker(n_estimators=2).fit(X, y, group=[150]), "XGBRanker is a ranker"),
        (xgboost.train({}, xgboost.DMatrix(X, y), 2), "XGBoost booster is a regressor"),
        (lightgbm.LGBMRanker(verbose=-1).fit(X, y, group=[150]).booster_, "'lambdarank'.* ranker"),
    ]:
        with pytest.raises(StandoffError, match=named):
            standoff.measure(model, X)


def test_a_damaged_tree_is_refused_before_anything_walks_it():
    model = fitted("forest", *sample())
    model.estimators_[2].tree_.children_right[0] = 10**6
    with pytest.raises(StandoffError, match="in tree 2, node 0 has the child 1000000"):
        standoff.measure(model, GRID[:2])
