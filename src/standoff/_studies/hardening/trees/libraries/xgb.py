"""XGBoost's trees, written into the document that it saves."""

import json
from typing import Any

import numpy as np

from standoff._families.trees.read.xgb import forest_of
from standoff._studies.hardening.trees.ensembles import Settings
from standoff._studies.hardening.trees.growing import Limits, Tree
from standoff._studies.hardening.trees.libraries.common import Routing, unless_open

_NO_PARENT = 2**31 - 1


def settings(model: Any, y: np.ndarray) -> Settings | None:
    booster = model.get_booster()
    config = json.loads(booster.save_config())["learner"]["gradient_booster"]
    config = config.get("gbtree", config)
    own = config["tree_train_param"]
    is_constrained = "1" in own["monotone_constraints"] or own["interaction_constraints"]
    if is_constrained or config["gbtree_model_param"]["num_parallel_tree"] != "1":
        return None
    share = np.prod([float(own[f"colsample_by{part}"]) for part in ("tree", "level", "node")])
    limits = Limits(
        depth=unless_open(int(own["max_depth"])),
        leaves=unless_open(int(own["max_leaves"])),
        features=int(np.ceil(share * booster.num_features())),
        least_rows=1,
        least_weight=float(own["min_child_weight"]),
        least_gain=float(own["gamma"]) / 2,
    )
    is_binary = len(model.classes_) == 2
    return Settings(
        booster.num_boosted_rounds(),
        limits,
        rows=float(own["subsample"]),
        class_weights=np.array([1, model.scale_pos_weight or 1]) if is_binary else 1.0,
        learning_rate=float(own["eta"]),
        l2=float(own["lambda"]),
        blank=-np.inf if np.isnan(model.missing) else model.missing,
    )


def install(model: Any, rounds: list[list[Tree]], routing: Routing) -> None:
    booster, trees = model.get_booster(), [tree for own in rounds for tree in own]
    if len(rounds) < booster.num_boosted_rounds():
        model.n_estimators = len(rounds)
    document = json.loads(booster.save_raw("json"))
    forest, outer = forest_of(document["learner"]), document["learner"]["gradient_booster"]
    forest["trees"] = [
        _tree(tree, old, routing) for tree, old in zip(trees, forest["trees"], strict=False)
    ]
    forest["gbtree_model_param"]["num_trees"] = str(len(trees))
    del forest["tree_info"][len(trees) :], forest["iteration_indptr"][len(rounds) + 1 :]
    if "weight_drop" in outer:
        outer["weight_drop"] = [1.0] * len(trees)
    config = booster.save_config()
    booster.load_model(bytearray(json.dumps(document), "utf-8"))
    booster.load_config(config)


def _tree(tree: Tree, old: dict[str, Any], routing: Routing) -> dict[str, Any]:
    count, sets = len(tree.left), routing.sets(tree)
    sizes = np.array([len(codes) for codes in sets.values()], int)
    arrays = {
        "left_children": tree.left,
        "right_children": tree.right,
        "parents": np.append(_NO_PARENT, np.flatnonzero(~tree.is_leaf).repeat(2)),
        "split_indices": tree.feature,
        # The library sends a value left if it is under the condition.
        "split_conditions": np.where(
            tree.is_leaf, tree.score, np.nextafter(tree.threshold, np.inf)
        ),
        "split_type": np.isin(np.arange(count), list(sets)) * 1,
        "default_left": (routing.missing_left(tree) & ~tree.is_leaf) * 1,
        "base_weights": tree.score,
        "loss_changes": 2 * tree.gain,
        "sum_hessian": tree.weight,
        "categories": np.concatenate([np.empty(0, int), *sets.values()]),
        "categories_nodes": np.array(list(sets), int),
        "categories_segments": sizes.cumsum() - sizes,
        "categories_sizes": sizes,
    }
    shape = old["tree_param"] | {"num_nodes": str(count), "num_deleted": "0"}
    return old | {name: array.tolist() for name, array in arrays.items()} | {"tree_param": shape}
