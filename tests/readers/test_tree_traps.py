"""Inputs that a library reads otherwise than their numbers suggest."""

import pandas as pd
import pytest

import standoff
from standoff import Threat
from tests.oracles.trees import fitted
from tests.readers.test_tree_models import assert_as_on_grid, sample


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
