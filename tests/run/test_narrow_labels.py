"""A row's label is the one that the model gives it in the caller's own dtypes."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from standoff import measure
from tests.oracles.promises import assert_certified


def test_a_float32_column_among_others_is_labelled_in_float32():
    X = pd.DataFrame({"rate": np.float32([0.1, 0.2, 0.3, 0.4, 0.5]), "count": 7})
    scaler = make_column_transformer((StandardScaler(), ["rate"]))
    model = make_pipeline(scaler, LogisticRegression()).fit(X, X.rate > 0.3)
    model[-1].intercept_[:] = 0  # the middle row is at the mean, but only in float32
    assert (model.predict(X) != model.predict(X.astype(float))).sum() == 1

    result = measure(model, X)

    np.testing.assert_array_equal(result.label, model.predict(X))
    assert (model.predict(result.witness) != result.label).all()
    assert_certified(result, model)
