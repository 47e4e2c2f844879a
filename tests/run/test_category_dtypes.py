"""Columns of objects, nullable numbers and dates must reach the model as they were given."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from standoff import Threat, check, inspect, load, measure, save


def assert_just_under(lower, distances):
    """Within the gap that `Result.exact` allows."""
    assert ((lower <= distances) & (lower >= distances * (1 - 1e-4))).all()


@pytest.mark.parametrize(
    ("cells", "step"),
    [
        (["a", "b", None], OneHotEncoder(handle_unknown="ignore")),
        (["a", "b", None, np.nan], OneHotEncoder()),
        ([1, 2, None], OneHotEncoder(handle_unknown="ignore")),
        ([1.5, 2.5, None], SimpleImputer(add_indicator=True)),
    ],
)
def test_none_reaches_the_model_as_it_was_given(cells, step, tmp_path):
    X = pd.DataFrame({"cell": pd.Series(cells * 5, dtype=object)})
    X["hours"] = np.arange(len(X), dtype=float)
    is_none = np.array([cell is None for cell in X.cell])
    steps = make_column_transformer((step, ["cell"]), remainder="passthrough")
    model = make_pipeline(steps, LogisticRegression(C=100)).fit(X, is_none)

    result = measure(model, X, threat=Threat(missing=np.inf))

    np.testing.assert_array_equal(result.label, is_none)
    assert (model.predict(result.witness) != is_none).all()
    by_hours = abs(model.decision_function(X) / model[-1].coef_[0, -1])
    assert_just_under(result.lower[is_none], by_hours[is_none])
    save(result, tmp_path / "run.standoff")
    assert check(load(tmp_path / "run.standoff"), model, strict=True).proved == len(X)


def encoded(cells):
    X = pd.DataFrame({"cell": pd.concat([cells] * 4, ignore_index=True)})
    model = make_pipeline(OneHotEncoder(), LogisticRegression(C=100))
    return X, model.fit(X, np.arange(len(X)) % len(cells) == 0)


@pytest.mark.parametrize(
    "cells", [pd.Series([1, 2, 3], dtype=object), pd.Series([1, 2, None], dtype="Int8")]
)
def test_numbers_that_are_categories(cells):
    X, model = encoded(cells)

    result = measure(model, X)

    np.testing.assert_array_equal(result.label, model.predict(X))
    assert_just_under(result.lower, 1)
    assert result.witness.cell.dtype == cells.dtype
    check(result, model, strict=True)


def test_an_encoder_of_dates_is_named_and_its_values_are_tried():
    X, model = encoded(pd.Series(pd.date_range("2020", periods=3, unit="ns")))

    result = measure(model, X, queries=100)

    assert "an encoder of dates" in inspect(model, X).reason
    assert result.exact.all()
    assert (model.predict(result.witness) != model.predict(X)).all()


def test_text_that_only_an_unknown_step_reads_is_safe_only_while_it_stays():
    X = pd.DataFrame({"job": ["Sales", "Tech"] * 3})
    steps = FunctionTransformer(pd.DataFrame.copy), OneHotEncoder()
    model = make_pipeline(*steps, LogisticRegression()).fit(X, X.job == "Tech")

    result = measure(model, X)

    np.testing.assert_array_equal(result.label, X.job == "Tech")
    assert_just_under(result.lower, 1)
    assert "FunctionTransformer" in inspect(model, X).reason
    assert len(result.to_frame()) == len(X)
    check(result, model)
