"""None in a column of objects: a category to an encoder, and a missing number to an imputer."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from standoff import check, load, measure, save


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

    result = measure(model, X)

    np.testing.assert_array_equal(result.label, is_none)
    assert (model.predict(result.witness) != is_none).all()
    by_hours = abs(model.decision_function(X) / model[-1].coef_[0, -1])
    np.testing.assert_allclose(result.lower[is_none], by_hours[is_none], rtol=1e-6)
    save(result, tmp_path / "run.standoff")
    assert check(load(tmp_path / "run.standoff"), model, strict=True).proved == len(X)
