"""scikit-learn's trees, forests and boosters."""

from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.ensemble._hist_gradient_boosting.common import PREDICTOR_RECORD_DTYPE
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier, _tree

from standoff._studies.hardening.trees.ensembles import Settings
from standoff._studies.hardening.trees.growing import Limits, Tree
from standoff._studies.hardening.trees.libraries.common import (
    Routing,
    bitset,
    class_weights,
    unless_open,
)

_SINGLE = (DecisionTreeClassifier, ExtraTreeClassifier)
_FORESTS = (ensemble.RandomForestClassifier, ensemble.ExtraTreesClassifier)
_BOOSTING, _HISTOGRAM = ensemble.GradientBoostingClassifier, ensemble.HistGradientBoostingClassifier
_OF_THE_OLD_TREES = (
    *("oob_score_", "oob_scores_", "oob_decision_function_", "oob_improvement_"),
    *("train_score_", "validation_score_"),
)


def settings(model: Any, y: np.ndarray) -> Settings | None:
    kind, constraints = type(model), ("monotonic_cst", "interaction_cst")
    if any(getattr(model, name, None) is not None for name in constraints):
        return None
    if kind in _SINGLE:
        return Settings(1, _limits(model, len(y)), class_weights=class_weights(model, y))
    if kind in _FORESTS:
        drawn = model.max_samples or 1.0
        return Settings(
            len(model.estimators_),
            _limits(model.estimators_[0], len(y)),
            rows=drawn if isinstance(drawn, float) else drawn / len(y),
            bootstrap=model.bootstrap,
            class_weights=class_weights(model, y),
        )
    if kind is _BOOSTING:
        limits, rate = _limits(model.estimators_[0, 0], len(y)), model.learning_rate
        return Settings(len(model.estimators_), limits, model.subsample, learning_rate=rate)
    if kind is not _HISTOGRAM:
        return None
    features = int(np.ceil(model.max_features * model.n_features_in_))
    sizes = unless_open(model.max_depth), unless_open(model.max_leaf_nodes)
    return Settings(
        model.n_iter_,
        Limits(*sizes, features, model.min_samples_leaf, 0.0, 0.0),
        class_weights=class_weights(model, y),
        learning_rate=model.learning_rate,
        l2=model.l2_regularization,
    )


def _limits(member: Any, rows: int) -> Limits:
    leaf, split = (
        size * rows if isinstance(size, float) else size
        for size in (member.min_samples_leaf, member.min_samples_split)
    )
    return Limits(
        depth=unless_open(member.max_depth),
        leaves=unless_open(member.max_leaf_nodes),
        features=member.max_features_,
        least_rows=max(leaf, split / 2),
        least_weight=member.min_weight_fraction_leaf * rows,
        least_gain=max(member.min_impurity_decrease, member.ccp_alpha) * rows,
    )


def install(model: Any, rounds: list[list[Tree]], routing: Routing) -> None:
    for name in _OF_THE_OLD_TREES:
        # A warm start adds to a booster's lists by round, so those stay, with no figure in them.
        if np.ndim(vars(model).pop(name, None)) == 1 and type(model) is _BOOSTING:
            setattr(model, name, np.full(len(rounds), np.nan))
    if type(model) is _HISTOGRAM:
        order = np.arange(model.n_features_in_)
        if model._preprocessor is not None:  # it moves the categorical columns to the front
            order = np.argsort(np.argsort(~model.is_categorical_, kind="stable"))
        model._predictors = [[_predictor(tree, order, routing) for tree in own] for own in rounds]
        return
    members: Any = [model]
    if type(model) not in _SINGLE:
        if len(rounds) < len(model.estimators_):
            model.estimators_, model.n_estimators = model.estimators_[: len(rounds)], len(rounds)
        members = model.estimators_
    if type(model) is _BOOSTING:
        members, model.n_estimators_ = members.flat, len(rounds)
    for member, tree in zip(members, (tree for own in rounds for tree in own), strict=True):
        values = tree.totals / tree.weight[:, None]
        impurity = 1 - (values**2).sum(axis=1)
        if type(model) is _BOOSTING:
            values = tree.score[:, None] / model.learning_rate
        member.tree_ = _structure(tree, values, impurity, member.n_features_in_)


def _structure(tree: Tree, values: np.ndarray, impurity: np.ndarray, width: int) -> Any:
    nodes = np.zeros(len(values), _tree.NODE_DTYPE)
    nodes["left_child"], nodes["right_child"] = tree.left, tree.right
    nodes["feature"] = np.where(tree.is_leaf, _tree.TREE_UNDEFINED, tree.feature)
    nodes["threshold"] = np.where(tree.is_leaf, _tree.TREE_UNDEFINED, tree.threshold)
    nodes["impurity"], nodes["missing_go_to_left"] = impurity, ~tree.is_leaf
    nodes["n_node_samples"], nodes["weighted_n_node_samples"] = tree.rows, tree.weight
    structure = _tree.Tree(width, np.array([values.shape[1]], np.intp), 1)
    state = {"max_depth": tree.depth[-1], "node_count": len(nodes), "nodes": nodes}
    structure.__setstate__(state | {"values": np.ascontiguousarray(values[:, None])})
    return structure


def _predictor(tree: Tree, order: np.ndarray, routing: Routing) -> Any:
    nodes, sets = np.zeros(len(tree.left), PREDICTOR_RECORD_DTYPE), routing.sets(tree)
    nodes["left"], nodes["right"] = routing.children(tree).clip(0)
    nodes["feature_idx"], nodes["num_threshold"] = order[tree.feature], tree.threshold
    nodes["value"], nodes["count"], nodes["gain"] = tree.score, tree.rows, tree.gain
    nodes["depth"], nodes["is_leaf"] = tree.depth, tree.is_leaf
    nodes["is_categorical"][list(sets)], nodes["bitset_idx"][list(sets)] = 1, range(len(sets))
    nodes["missing_go_to_left"] = 1 - nodes["is_categorical"]
    bitsets = np.array([bitset(codes, 8) for codes in sets.values()], np.uint32).reshape(-1, 8)
    return TreePredictor(nodes, bitsets, bitsets)
