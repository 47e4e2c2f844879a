"""LightGBM's trees, written into the text that it saves."""

import re
from typing import Any

import numpy as np

from standoff._studies.hardening.trees.ensembles import Settings
from standoff._studies.hardening.trees.growing import Limits, Tree
from standoff._studies.hardening.trees.libraries.common import (
    Routing,
    bitset,
    class_weights,
    unless_open,
)

_ON_CATEGORIES, _MISSING_LEFT = 1, 2 | 2 << 2  # decision types
_END = "end of trees"


def settings(model: Any, y: np.ndarray) -> Settings | None:
    # The saved text has each parameter under one name, whichever alias the caller used.
    own = dict(re.findall(r"^\[(\w+): (.*)\]$", model.booster_.model_to_string(1), re.MULTILINE))
    if "1" in own["monotone_constraints"] or own["interaction_constraints"]:
        return None
    if own["boosting"] == "rf":
        return None
    share = float(own["feature_fraction"]) * float(own["feature_fraction_bynode"])
    limits = Limits(
        depth=unless_open(int(own["max_depth"])),
        leaves=int(own["num_leaves"]),
        features=int(np.ceil(share * model.n_features_in_)),
        least_rows=int(own["min_data_in_leaf"]),
        least_weight=float(own["min_sum_hessian_in_leaf"]),
        least_gain=float(own["min_gain_to_split"]) / 2,
    )
    weights = class_weights(model, y)
    if len(weights) == 2:
        odds = np.mean(y == model.classes_[0]) / np.mean(y == model.classes_[1])
        weights[1] *= odds if own["is_unbalance"] == "1" else float(own["scale_pos_weight"])
    return Settings(
        model.booster_.current_iteration(),
        limits,
        rows=float(own["bagging_fraction"]) if int(own["bagging_freq"]) > 0 else 1.0,
        class_weights=weights,
        learning_rate=float(own["learning_rate"]),
        l2=float(own["lambda_l2"]),
    )


def install(model: Any, rounds: list[list[Tree]], routing: Routing) -> None:
    if len(rounds) < model.booster_.current_iteration():
        model.n_estimators = len(rounds)
    text = model.booster_.model_to_string(1)
    # Without the sizes of its trees, the library reads them one after another.
    head, tail = text.partition("\ntree_sizes=")[0], text.partition(f"\n{_END}")[2]
    trees = (_text(tree, routing) for own in rounds for tree in own)
    blocks = [f"Tree={place}\n{tree}\n" for place, tree in enumerate(trees)]
    model.booster_.model_from_string("\n\n".join([head, *blocks, _END + tail]))


def _text(tree: Tree, routing: Routing) -> str:
    is_leaf, is_split, sets = tree.is_leaf, ~tree.is_leaf, routing.sets(tree)
    numbers = np.where(is_leaf, -is_leaf.cumsum(), is_split.cumsum() - 1)
    left, right = numbers[routing.children(tree)[:, is_split]]
    words = [bitset(codes, codes.max() // 32 + 1) for codes in sets.values()]
    threshold, kind = tree.threshold.astype(float), np.full(len(is_leaf), _MISSING_LEFT)
    threshold[list(sets)], kind[list(sets)] = range(len(sets)), _ON_CATEGORIES
    lines: dict[str, Any] = {
        "num_leaves": is_leaf.sum(),
        "num_cat": len(sets),
        "split_feature": tree.feature[is_split],
        "split_gain": 2 * tree.gain[is_split],
        "threshold": threshold[is_split],
        "decision_type": kind[is_split],
        "left_child": left,
        "right_child": right,
    }
    for name, nodes in (("leaf", is_leaf), ("internal", is_split)):
        lines[f"{name}_value"], lines[f"{name}_weight"] = tree.score[nodes], tree.weight[nodes]
        lines[f"{name}_count"] = tree.rows[nodes]
    if sets:
        lines["cat_boundaries"] = np.cumsum([0, *map(len, words)])
        lines["cat_threshold"] = np.concatenate(words)
    lines |= {"is_linear": 0, "shrinkage": 1}
    return "\n".join(f"{k}={' '.join(map(repr, np.ravel(v).tolist()))}" for k, v in lines.items())
