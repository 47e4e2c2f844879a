"""To XGBoost, a zero that a step stores in sparse rows is a number, not a missing value."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from standoff import Threat, check, measure


def boosted(*steps):
    return make_pipeline(*steps, xgboost.XGBClassifier(n_estimators=5, n_jobs=1))


def encoder():
    return make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")


def test_a_blank_that_is_filled_with_zero_is_not_missing():
    random = np.random.default_rng(0)
    X = pd.DataFrame({"kind": random.integers(0, 20, 2000), "size": random.uniform(0.1, 9, 2000)})
    y = (X.kind == 19) & (X["size"] < 4)
    X.loc[X["size"] < 1, "size"] = np.nan
    model = boosted(encoder(), SimpleImputer(strategy="constant", fill_value=0)).fit(X, y)
    result = measure(model, pd.DataFrame({"kind": [3], "size": [np.nan]}), threat="l0")
    assert result.lower[0] == result.upper[0] == 1
    check(result, model, strict=True)


@pytest.mark.parametrize("sparse_from", ["X", "a step"])
def test_a_number_that_is_rounded_to_zero_is_not_missing(sparse_from):
    sizes = np.arange(-12, 13) / 4
    X = pd.DataFrame({"kind": np.arange(1000) // 50, "size": np.resize(sizes, 1000)})
    y, rows = (X["size"] == 0) | (X["size"] > 2), X[:25]
    steps, free = [encoder()], Threat("l1", frozen=["kind"])
    if sparse_from == "X":
        X, steps, free = sparse.csr_matrix(X[["size"]]), [], Threat("l1")
        rows = X[:25]
    model = boosted(*steps, FunctionTransformer(np.rint)).fit(X, y)
    result, labels = measure(model, rows, threat=free), model.predict(rows)
    nearest = np.where(labels[:, None] != labels, abs(sizes[:, None] - sizes), np.inf).min(axis=1)
    assert (result.label == labels).all()
    assert (result.lower <= nearest).all()
    assert (result.upper <= nearest + 1e-6).all()
    assert result.exact.all()
