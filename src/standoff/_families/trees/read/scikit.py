"""scikit-learn's trees, forests and boosters."""

from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier
from sklearn.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)

from standoff._core.errors import Unsupported
from standoff._core.roundoff import DOUBLE
from standoff._families.trees.form import EVERY_CLASS
from standoff._families.trees.read.aggregation import Aggregation, Mean, Sum, round_robin
from standoff._families.trees.read.nodes import Nodes, RawTree, set_bits
from standoff._preprocess.steps import require_unchanged

_TREES = (DecisionTreeClassifier, ExtraTreeClassifier, DecisionTreeRegressor, ExtraTreeRegressor)


def single_tree(model: Any) -> tuple[Nodes, Aggregation]:
    return _on_float32([_tree(model)], model, _takes_nan(model)), Mean()


def forest(model: Any) -> tuple[Nodes, Aggregation]:
    trees = [_tree(member) for member in model.estimators_]
    return _on_float32(trees, model, _takes_nan(model.estimators_[0])), Mean()


def bagging(model: Any) -> tuple[Nodes, Aggregation]:
    trees, count = [], model.n_estimators  # `predict` goes by this, even if it was set after `fit`
    if count > len(model.estimators_):
        raise Unsupported("a BaggingClassifier with fewer members than n_estimators")
    for k, member in enumerate(model.estimators_[:count]):
        tree, features = _tree(member), model.estimators_features_[k]
        values = np.zeros((len(tree.left), len(model.classes_)))
        values[:, member.classes_.astype(int)] = tree.values
        trees.append(tree._replace(feature=features[tree.feature.clip(0)], values=values))
    return _on_float32(trees, model, _takes_nan(model.estimators_[0])), Mean()


def averaged_regressors(model: Any, output: int) -> Nodes:
    """Return the trees of a forest, of bagging, or of a regressor that is one tree."""
    members = getattr(model, "estimators_", [model])
    trees = [_tree(member, output) for member in members]
    if hasattr(model, "estimators_features_"):
        if model.n_estimators != len(
            members
        ):  # `predict` goes by it, even if it is set after `fit`
            raise Unsupported("a BaggingRegressor with other members than n_estimators")
        pairs = zip(trees, model.estimators_features_, strict=True)
        trees = [tree._replace(feature=own[tree.feature.clip(0)]) for tree, own in pairs]
    return _on_float32(trees, model, _takes_nan(members[0]))


def ada_boost(model: Any) -> tuple[Nodes, Aggregation]:
    """Each tree votes with its weight. Of two classes, the score is twice the margin's share."""
    trees, classes = [], model.classes_
    for member, weight in zip(model.estimators_, model.estimator_weights_, strict=False):
        tree = _tree(member)
        votes = member.classes_[tree.values.argmax(axis=1), None] == classes
        trees.append(tree._replace(values=votes * weight))
    voting = Sum(
        outputs=np.full(len(trees), EVERY_CLASS),
        base=np.zeros(len(classes)),
        precision=4 * DOUBLE,  # the library also takes a share of each weight from the others
        logit_scale=len(classes) / (len(classes) - 1) ** 2 / model.estimator_weights_.sum(),
        decision_scale=2 / model.estimator_weights_.sum(),
    )
    return _on_float32(trees, model, False), voting


def gradient_boosting(model: Any, dummy: Any = DummyClassifier) -> tuple[Nodes, Sum]:
    start = model.init_
    is_constant = type(start) is dummy and getattr(start, "strategy", "") != "stratified"
    if not (start == "zero" or is_constant):
        raise Unsupported(f"a booster that starts from a {type(start).__name__}")
    trees = [_tree(member) for member in model.estimators_.flat]
    trees = [tree._replace(values=tree.values * model.learning_rate) for tree in trees]
    initial = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0]
    outputs, base = round_robin(len(trees), initial)
    scale = 2.0 if model.loss == "exponential" else 1.0
    return _on_float32(trees, model, False), Sum(outputs=outputs, base=base, logit_scale=scale)


def histogram_boosting(model: Any) -> tuple[Nodes, Sum]:
    order = np.arange(model.n_features_in_)
    if model._preprocessor is not None:  # it moves the categorical columns to the front
        order = np.argsort(~model.is_categorical_, kind="stable")
    trees = [_histogram_tree(tree, order) for stage in model._predictors for tree in stage]
    outputs, base = round_robin(len(trees), model._baseline_prediction.ravel())
    return Nodes.of(trees, len(order)), Sum(outputs=outputs, base=base, logit_scale=1.0)


def _histogram_tree(predictor: Any, order: np.ndarray) -> RawTree:
    nodes, sets = predictor.nodes, predictor.raw_left_cat_bitsets
    categorical = np.flatnonzero((nodes["is_categorical"] != 0) & (nodes["is_leaf"] == 0))
    return RawTree(
        left=np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64)),
        right=nodes["right"].astype(np.int64),
        feature=order[nodes["feature_idx"]],
        threshold=nodes["num_threshold"],
        missing_right=nodes["missing_go_to_left"] == 0,
        values=nodes["value"][:, None],
        categories={
            node: set_bits(sets[nodes["bitset_idx"][node]]) for node in categorical.tolist()
        },
    )


def _tree(member: Any, output: int = 0) -> RawTree:
    if type(member) not in _TREES:
        raise Unsupported(f"an ensemble of {type(member).__name__}")
    require_unchanged(member)
    tree = member.tree_
    return RawTree(
        left=tree.children_left,
        right=tree.children_right,
        feature=tree.feature,
        threshold=tree.threshold,
        missing_right=tree.missing_go_to_left == 0,
        values=tree.value[:, output],
    )


def _takes_nan(member: Any) -> bool:
    return bool(member._support_missing_values(np.zeros((1, 1))))


def _on_float32(trees: list[RawTree], model: Any, takes_nan: bool) -> Nodes:
    nodes = Nodes.of(trees, model.n_features_in_, takes_nan=takes_nan, takes_infinity=False)
    return nodes.on_float32()
