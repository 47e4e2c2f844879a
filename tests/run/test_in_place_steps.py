"""A step that writes to its input changes what the next member of a wrapper is given."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import standoff

X = np.random.default_rng(1).normal(size=(300, 2)) + 0.01
Y = np.column_stack([X.sum(axis=1) > 0, X[:, 1] > X[:, 0]]) * 1
WRAPPERS = [(MultiOutputClassifier, Y), (OneVsRestClassifier, Y)]
WRAPPERS += [(OneVsRestClassifier, Y.sum(axis=1)), (OneVsOneClassifier, Y.sum(axis=1))]


@pytest.mark.parametrize(("wrapper", "y"), WRAPPERS)
def test_it_gets_no_bound_within_a_wrapper_but_does_in_front(wrapper, y):
    inside = wrapper(make_pipeline(StandardScaler(copy=False), LogisticRegression()))
    result = standoff.measure(inside.fit(X.copy(), y), X[:3], queries=100)
    assert not result.lower.any()
    assert "StandardScaler that may write to its input" in result.note[0]
    in_front = make_pipeline(StandardScaler(copy=False), wrapper(LogisticRegression()))
    assert standoff.measure(in_front.fit(X.copy(), y), X[:3]).lower.all()
