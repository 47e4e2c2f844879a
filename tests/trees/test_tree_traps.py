"""Inputs that a library reads otherwise than their numbers suggest."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import standoff
from standoff import StandoffError, Threat
from tests.expressions.cases import least_flips
from tests.oracles.trees import fitted, unfitted
from tests.trees.test_tree_models import GRID, INTEGER, assert_as_on_grid, sample


def framed(*dtypes):
    return lambda X: pd.DataFrame(X, columns=list("abc")).astype(
        dict(zip("abc", dtypes, strict=True))
    )


@pytest.mark.parametrize("kind", ["forest", "xgboost"])
def test_nullable_and_bool_columns(kind):
    (X, y), given = sample(1), framed("Int64", "Float32", "Float64")
    assert_as_on_grid(fitted(kind, given(X), y), given=given)
    dummies = pd.get_dummies(pd.DataFrame({"a": X[:, 0], "b": X[:, 1] > 3}), columns=["b"])
    model = fitted(kind, dummies, X[:, 1] > 3)
    result = standoff.measure(model, dummies[:4], threat=Threat("l0", one_hot=[[1, 2]]))
    assert result.lower.tolist() == result.upper.tolist() == [1] * 4


@pytest.mark.parametrize(("unit", "dtype"), [(1e17, np.float32), (1e45, np.float64)])
def test_cuts_far_out_behind_a_monotone_step(unit, dtype):
    X = (np.arange(1, 9)[:, None] * unit).astype(dtype)
    model = make_pipeline(FunctionTransformer(np.log1p), unfitted("tree")).fit(X, X[:, 0] > X[3])
    result = standoff.measure(model, X, threat=Threat(bounds=(0, np.inf)))
    least = abs(X[:, 0] - 20**0.5 * unit)
    np.testing.assert_allclose([result.lower, result.upper], [least, least], rtol=1e-3)


def test_steps_that_round_in_float16_get_no_proof():
    X, y = sample(1)
    model = make_pipeline(FunctionTransformer(np.log1p), unfitted("xgboost", n_estimators=10))
    model.fit(X.astype(np.uint8), y)
    threat = Threat("l1", bounds=(0, 7))  # whole numbers would get a proof by enumeration
    result = standoff.measure(model, X[:4].astype(np.uint8), threat=threat, queries=30)
    assert (result.lower == 0).all()
    assert "pass X as float64" in result.note[0]


def test_a_cut_that_depends_on_the_dtype_is_allowed_for_in_both():
    (X, y), given = sample(1), framed("f4", "f4", "f8")
    step = make_column_transformer((StandardScaler(), ["a", "b"]), remainder="passthrough")
    model = make_pipeline(step, unfitted("xgboost", n_estimators=10, max_depth=3)).fit(given(X), y)
    result = standoff.measure(model, given(X[:8]), threat=INTEGER, queries=30)
    assert result.lower.any()
    for grid in (given(GRID), given(GRID).astype(float)):
        least = least_flips(X[:8], result.label, GRID, model.predict(grid), INTEGER.norm)
        assert (result.lower <= least).all()


@pytest.mark.parametrize("given", [framed("f4", "i1", "f8"), lambda X: X.astype(np.uint8)])
def test_narrow_dtypes_that_the_steps_widen_are_exact(given):
    X, y = sample(1)
    model = make_pipeline(StandardScaler(), unfitted("xgboost")).fit(given(X), y)
    assert_as_on_grid(model, given=given)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_lightgbm_casts_an_integer_array_to_float32(dtype):
    X = 2**24 + np.repeat(np.arange(4, dtype=dtype), 5)[:, None]
    model = fitted("lightgbm", X.astype(float), X[:, 0] > 2**24)
    assert model.predict(X[5:6]) != model.predict(X[5:6].astype(float))
    result = standoff.measure(model, X[::5], queries=30)
    assert result.label.tolist() == [False, False, True, True]
    assert "casts to float32" in result.note[0]
    integer = standoff.measure(model, X[::5], threat=Threat(integer=[0]))
    assert integer.upper.tolist() == [2, 1, 1, 2]


def test_sparse_rows_stay_sparse_for_an_xgboost_with_column_names():
    X, y = sample(3)
    y[X[:, 1] == 0] = 0

    def matrix(rows, labels=None):
        return xgboost.DMatrix(sparse.csr_matrix(rows), labels, feature_names=list("abc"))

    booster = xgboost.train({"objective": "binary:logistic", "nthread": 1}, matrix(X, y), 5)
    assert_as_on_grid(booster, lambda X: booster.predict(matrix(X)) > 0.5, given=sparse.csr_matrix)


def test_stored_zeros_and_repeated_entries_are_named():
    X, y = sample(3)
    stored, rows = sparse.csr_matrix(X + 1), sparse.csr_matrix(X)
    stored.data -= 1
    with pytest.raises(StandoffError, match="eliminate_zeros"):
        standoff.measure(fitted("xgboost", rows, y), stored)
    assert standoff.measure(fitted("xgboost zero", rows, y), stored[:9]).exact.all()
    with pytest.raises(StandoffError, match="sum_duplicates"):
        standoff.measure(
            fitted("tree", X, y), sparse.csr_matrix(([1.0, 2], [0, 0], [0, 2]), (1, 3))
        )


def test_bounds_leave_a_code_that_no_split_lists():
    X = np.repeat(np.arange(8.0), 10)[:, None]
    settings = {"enable_categorical": True, "feature_types": ["c"], "max_cat_to_onehot": 9}
    model = fitted("xgboost", X, np.isin(X[:, 0], [2, 5]), **settings)
    result = standoff.measure(model, [[2.0], [5.0]], threat=Threat("l0", bounds=(2, 5)))
    assert result.lower.tolist() == result.upper.tolist() == [1, 1]


def test_xgboost_garbles_names_that_are_not_ascii():
    X, y = sample(1)
    rows = pd.DataFrame({"a": pd.Categorical.from_codes(X[:, 0].astype(int), list("é中bñcdeü"))})
    model = fitted("xgboost", rows.assign(b=X[:, 1]), y, enable_categorical=True)
    result = standoff.measure(model, rows.assign(b=X[:, 1])[:3], queries=100)
    assert (result.lower == 0).all()
    assert "not ASCII" in result.note[0]


def test_a_cut_under_the_range_of_another_branch_is_still_found():
    X = np.append(np.arange(-9.0, 0) * 10, np.arange(9))[:, None]
    steps = make_union("passthrough", FunctionTransformer(np.log1p))
    with np.errstate(invalid="ignore"):
        model = make_pipeline(steps, unfitted("tree")).fit(X, X[:, 0] < -50)
        result = standoff.measure(model, [[3.0]], queries=30)
    np.testing.assert_allclose([result.lower, result.upper], 58, rtol=1e-4)


def test_bagging_goes_by_a_count_that_was_set_after_fit():
    assert_as_on_grid(fitted("bagging", *sample(1)).set_params(n_estimators=1))
