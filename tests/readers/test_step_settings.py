"""Settings of steps whose effect the probe rows do not show."""

import numpy as np
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from standoff import Threat, check, measure


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_scaler_clips_to_its_present_range(dtype):
    X = np.array([[-1000], [1], [2], [3], [1000]], dtype)
    model = make_pipeline(MinMaxScaler((0.1, 0.7), clip=True), LogisticRegression())
    model.fit(X, [0, 0, 0, 0, 1])
    assert measure(model, X[1:2]).lower[0] == np.inf

    model[0].set_params(feature_range=(-500, 500))

    assert model.predict([[1], [1e6]]).tolist() == [0, 1]
    assert measure(model, X[1:2]).lower[0] < 1e6


@pytest.mark.parametrize("order", [1, -1])
def test_a_missing_value_is_not_clipped(order):
    X = np.random.default_rng(0).uniform(5, 9, (40, 2))
    y, X[::4, 0] = X[:, 1] + X[:, 0] / 4 > 8.75, np.nan
    steps = [SimpleImputer(), MinMaxScaler(clip=True)][::order]
    model = make_pipeline(*steps, LogisticRegression()).fit(X, y)
    slope = model[-1].coef_[0, 1] * model["minmaxscaler"].scale_[1]

    result = measure(model, X[::4], threat=Threat(missing=np.inf))

    np.testing.assert_allclose(result.lower, abs(model.decision_function(X[::4]) / slope))
    assert result.exact.all()
    assert np.isnan(result.witness[:, 0]).all()
    check(result, model, strict=True)


def weighted(weight, X, y):
    steps = ColumnTransformer([("all", "passthrough", [0, 1])], transformer_weights={"all": weight})
    return make_pipeline(steps, LogisticRegression()).fit(X, y)


def test_a_whole_weight_overflows_a_small_integer():
    X = np.column_stack([np.arange(40), np.zeros(40)]).astype(np.int8)
    model = weighted(3, X, X[:, 0] > 10)
    assert model.predict(np.int8([[39, 0], [43, 0]])).tolist() == [True, False]

    assert measure(model, X[-1:], threat=Threat(integer=[0, 1])).lower[0] <= 4


def test_one_weight_for_each_column():
    X = np.random.default_rng(0).normal(size=(20, 2))
    model = weighted(np.array([2.0, 5.0]), X, X.sum(axis=1) > 0)
    slope = np.linalg.norm(model[-1].coef_ * [2, 5])

    np.testing.assert_allclose(measure(model, X).lower, abs(model.decision_function(X)) / slope)
