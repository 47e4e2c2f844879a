"""`Tree` and `Trees`, as the reader of another library's classifier would return them."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import standoff
from standoff import StandoffError, Threat
from standoff._families.trees.plain import Tree, Trees
from tests.oracles.trees import fitted
from tests.trees.test_tree_models import GRID, assert_as_on_grid, sample


class Foreign(ClassifierMixin, BaseEstimator):
    def __init__(self, form):
        self.form = form

    def fit(self, X, y=None):
        self.classes_, self.n_features_in_ = self.form.classes, np.shape(X)[1]
        return self

    def predict(self, X):
        return self.form.predict(np.nan_to_num(X))


standoff.register(Foreign)(lambda model: model.form)


def stump(threshold=0.5, value=(0, -1.0, 1.0), feature=0):
    return Tree([feature, -2, -2], [threshold, 0, 0], [1, -1, -1], [2, -1, -1], value)


def of_forest(forest):
    trees = [
        Tree(t.feature, t.threshold, t.children_left, t.children_right, t.value[:, 0])
        for t in (member.tree_ for member in forest.estimators_)
    ]
    return Trees(trees, forest.classes_, dtype=np.float32)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_forest_behind_a_scaler_is_exact(classes):
    X, y = sample(1, classes)
    scaler = StandardScaler().fit(X)
    forest = fitted("shallow forest", scaler.transform(X), np.array(list("abc"))[y])
    model = make_pipeline(scaler, Foreign(of_forest(forest)).fit(X))
    assert (model.predict(GRID) == forest.predict(scaler.transform(GRID))).all()
    assert_as_on_grid(model)


@pytest.mark.parametrize("base", [0.7, [-0.2, 0.5]])
def test_leads_are_added_to_the_base(base):
    trees = [stump(2.5), stump(4.5, feature=1), stump(1.5, (0, 0.1, -0.4), feature=2)]
    form = Trees(trees, [False, True], base)
    assert form.predict([[3, 0, 2], [0, 0, 0]]).tolist() == [True, False]
    assert_as_on_grid(Foreign(form).fit(GRID))


@pytest.mark.parametrize(("dtype", "first"), [("float64", 2**24 + 1), ("float32", 2**24 + 2)])
def test_the_dtype_moves_the_cut(dtype, first):
    X = np.array([[2.0**24]])
    model = Foreign(Trees([stump(2.0**24)], [0, 1], dtype=dtype)).fit(X)
    result = standoff.measure(model, X, threat=Threat("l1", integer=[0]))
    assert result.lower[0] == result.upper[0] == first - 2**24


@pytest.mark.parametrize("lead", [0.0, -0.25], ids=["a tie", "a lead that float32 loses"])
def test_rounding_and_ties_count_against_the_model(lead):
    # Past 1, float32 makes 0 of `2**24 + lead - 2**24`, which may go either way.
    trees = [stump(1, (0, -(2.0**24), 2.0**24)), stump(2, (0, lead, 2.0**20))]
    form = Trees([*trees, stump(0, (0, -(2.0**24), -(2.0**24)))], [0, 1])
    result = standoff.measure(Foreign(form).fit([[0.0]]), np.zeros((1, 1)))
    np.testing.assert_allclose([result.lower[0], result.upper[0]], [1, 2], rtol=1e-4)


def test_a_missing_value_is_never_guessed_at():
    X, model = np.array([[0.0], [np.nan], [3.0]]), Foreign(Trees([stump()], [0, 1]))
    logarithm = make_pipeline(FunctionTransformer(np.log1p), model).fit(X[::2])
    for unknown, rows in [(model, X), (logarithm, X[::2])]:
        with np.errstate(all="ignore"):
            result = standoff.measure(unknown, rows, queries=20)
        assert (result.lower == 0).all()
        assert "no rule for one" in result.note[0]
    assert standoff.measure(make_pipeline(SimpleImputer(), model).fit(X), X).exact.all()
    with pytest.raises(StandoffError, match="given NaN"):
        model.form.predict(X)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"left": [3, -1, -1]}, "node 0 has the child 3"),
        ({"left": [1, 0, -1], "right": [2, 2, -1], "feature": [0] * 3}, "has the child 0"),
        ({"left": [1, 1, -1], "right": [2, 2, -1], "feature": [0] * 3}, "more than one parent"),
        ({"right": [2, 2, -1]}, "node 1 has a right child but no left"),
        ({"feature": [-1, 0, 0]}, "has the feature -1"),
        ({"feature": [0.0, 0, 0]}, "feature must hold integers"),
        ({"threshold": [0.5]}, "one entry per node"),
        ({"threshold": [np.nan, 0, 0]}, "node 0 has the threshold NaN"),
        ({"value": [0, 1, np.inf]}, "node 2 is a leaf whose value is not finite"),
        ({"value": np.zeros((3, 1, 2))}, r"shape \(3, 1, 2\)"),
        ({"value": [[0], [1, 2], [3]]}, "rows differ in length"),
        (dict.fromkeys(["feature", "threshold", "left", "right", "value"], ()), "no nodes"),
    ],
)
def test_a_malformed_tree_is_refused(change, said):
    with pytest.raises(StandoffError, match=said):
        replace(stump(), **change)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"trees": []}, "one or more"),
        ({"trees": stump()}, "one or more"),
        ({"trees": [stump(), stump(value=np.eye(3, 2))]}, r"Tree 1 has values of shape \(3, 2\)"),
        ({"classes": [0, 1, 2]}, "for 3 classes"),
        ({"classes": [0, 0]}, "distinct classes"),
        ({"base": [1, 2, 3]}, "one for each of the 2"),
        ({"base": np.nan}, "finite number"),
        ({"dtype": np.float16}, "float32 or float64"),
    ],
)
def test_a_malformed_ensemble_is_refused(change, said):
    with pytest.raises(StandoffError, match=said):
        replace(Trees([stump()], [0, 1]), **change)


def test_a_feature_that_the_rows_lack_is_named():
    model = Foreign(Trees([stump(feature=3)], [0, 1])).fit(GRID)
    with pytest.raises(StandoffError, match="feature 3, but the rows have 3"):
        standoff.measure(model, GRID[:2])
