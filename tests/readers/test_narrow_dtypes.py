"""Dtypes in which the model rounds more coarsely than it does on the witnesses."""

import numpy as np
import pandas as pd
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

from standoff import check, measure

HALVES = np.mgrid[1000:1030, 1000:1030].reshape(2, -1).T.astype(np.float16)
LABELS = HALVES.astype(float) @ [1, 0.7] > 1724


def assert_no_row_is_nearer_than_its_bound(model, X):
    labels, values = model.predict(X), np.asarray(X, float)
    result = measure(model, X, queries=2)
    distances = np.linalg.norm(values[:, None] - values, axis=2)
    nearest = np.where(labels[:, None] != labels, distances, np.inf).min(axis=1)
    np.testing.assert_array_equal(result.label, labels)
    assert (result.lower <= nearest).all()
    assert "pass X as float64" in result.note[0]
    assert measure(model, X.astype(float)[:5]).exact.all()


@pytest.mark.parametrize("scaler", [StandardScaler, MinMaxScaler, MaxAbsScaler])
def test_scalers_keep_float16(scaler):
    model = make_pipeline(scaler(), LogisticRegression(C=1e4)).fit(HALVES.astype(float), LABELS)
    assert_no_row_is_nearer_than_its_bound(model, HALVES)


def test_weights_cast_to_float16():
    model = LogisticRegression().fit(HALVES, LABELS)
    model.coef_, model.intercept_ = np.float16([[1, 0.7]]), np.float16([-1724])
    assert_no_row_is_nearer_than_its_bound(model, HALVES)


def test_binarize_is_cast_to_the_dtype_of_the_rows():
    X = pd.DataFrame({"rate": np.float32([0, 0.1, 0.2] * 4), "flag": np.int8([0, 1] * 6)})
    assert_no_row_is_nearer_than_its_bound(BernoulliNB(binarize=0.1).fit(X, X.rate > 0.15), X)


def test_an_imputer_fitted_in_float32_fills_float64_rows_with_float32_means():
    X = np.random.default_rng(0).random((30, 2)).astype(np.float32)
    X[::4, 0] = np.nan
    model = make_pipeline(SimpleImputer(), LogisticRegression()).fit(X, X[:, 1] > 0.5)
    result = measure(model, X[:5].astype(float))
    assert result.exact.all()
    assert check(result, model, strict=True).proved == 5
