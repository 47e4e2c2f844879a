"""XGBoost's trees, read from the document that it saves."""

import json
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from standoff._core.errors import Unsupported
from standoff._core.roundoff import SINGLE
from standoff._families.trees.read.aggregation import Sum
from standoff._families.trees.read.nodes import (
    Nodes,
    RawTree,
    last_cast_to_at_most,
    last_cast_to_under,
)
from standoff._families.trees.read.ubjson import decoded
from standoff._preprocess.links import Function

# For two classes: the margin above which the label is the second.
CUTS = {"binary:logistic": 0.0, "reg:logistic": 0.0, "binary:logitraw": 0.5, "binary:hinge": 0.0}
MULTICLASS = ("multi:softprob", "multi:softmax")
# For a regressor: the function from the sum to the prediction.
_LINKS = {
    **dict.fromkeys(["reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror"], ""),
    **dict.fromkeys(["reg:absoluteerror", "reg:quantileerror", "binary:logitraw"], ""),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie"], "exp"),
    **dict.fromkeys(["survival:aft", "survival:cox"], "exp"),
    **dict.fromkeys(["reg:logistic", "binary:logistic"], "expit"),
}


def learner_of(booster: Any) -> dict[str, Any]:
    return decoded(bytes(booster.save_raw("ubj")))["learner"]


def forest_of(learner: dict[str, Any]) -> dict[str, Any]:
    booster = learner["gradient_booster"]
    return booster.get("gbtree", booster)["model"]


def trees_of(learner: dict[str, Any]) -> list[RawTree]:
    return [_tree(tree) for tree in forest_of(learner).get("trees", ())]


def has_vector_leaves(learner: dict[str, Any]) -> bool:
    trees = forest_of(learner).get("trees", ())
    return any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in trees)


def category_names(learner: dict[str, Any]) -> dict[int, np.ndarray]:
    """Return the names, by code, of each column that was a `category`. Version 3.0 kept none."""
    encodings = forest_of(learner).get("cats", {}).get("enc", ())
    return {k: _names(own) for k, own in enumerate(encodings) if len(own["values"])}


def read(
    booster: Any,
    rounds: int | None,
    missing: float,
    is_sparse: bool,
    logit_cut: float | None,
    output: int | None = None,
) -> tuple[Nodes, Sum]:
    """Read the first `rounds` rounds. `logit_cut` replaces the cut of `binary:logitraw`.

    With an `output`, the booster is a regressor, and only that output's trees are read.
    """
    learner = learner_of(booster)
    objective, forest = learner["objective"]["name"], forest_of(learner)
    if "trees" not in forest:
        raise Unsupported("XGBoost's linear booster")
    if objective not in ((*CUTS, *MULTICLASS) if output is None else _LINKS):
        raise Unsupported(f"the objective {objective!r}")
    if has_vector_leaves(learner):
        raise Unsupported("XGBoost's trees with vector leaves")
    trees = trees_of(learner)[: None if rounds is None else forest["iteration_indptr"][rounds]]
    if not trees:
        raise Unsupported("a booster with no trees")
    if (weights := learner["gradient_booster"].get("weight_drop")) is not None:
        trees = [t._replace(values=t.values * w) for t, w in zip(trees, weights, strict=False)]
    outputs, is_dart = np.asarray(forest["tree_info"][: len(trees)], int), weights is not None
    if output is None:
        summation = _sum(learner, outputs, is_dart, logit_cut)
    else:
        output %= int(learner["learner_model_param"].get("num_target", 1))
        trees = [tree for tree, own in zip(trees, outputs, strict=True) if own == output]
        summation = _regression(learner, output, len(trees), is_dart)
    nodes = Nodes.of(trees, booster.num_features(), categories_go_right=True)
    nodes = replace(nodes, threshold=last_cast_to_under(nodes.threshold))
    if (sentinel := _sentinel(missing, is_sparse)) is not None:
        nodes = replace(nodes, sentinel=sentinel, has_sentinel=np.ones(len(nodes.feature), bool))
    return nodes, summation


def _base_scores(learner: dict[str, Any]) -> np.ndarray:
    stored = json.loads(learner["learner_model_param"]["base_score"])
    return np.atleast_1d(np.float32(stored)).astype(float)


def _summed(dart: bool, **fields: Any) -> Sum:
    # Dart adds the base to each tree's score, and takes it away again.
    return Sum(precision=SINGLE * (1 + 3 * dart), in_order=not dart, **fields)


def _logit(base: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the margin of a base score, and its error: the library's own logit cancels."""
    if not 1e-6 < base[0] < 1 - 1e-6:
        raise Unsupported("a base score within 1e-6 of 0 or 1")
    return np.log(base / (1 - base)), 4 * SINGLE / (1 - base[0])


def _regression(learner: dict[str, Any], output: int, count: int, dart: bool) -> Sum:
    """The base score is stored as a prediction, so the link is undone on it."""
    objective, scores = learner["objective"]["name"], _base_scores(learner)
    if objective == "reg:quantileerror" and int(learner["learner_model_param"]["num_target"]) > 1:
        raise Unsupported("several quantiles in one booster, which the library may put in order")
    base, error, link = scores[[output % len(scores)]], 0.0, _LINKS[objective]
    if link == "expit":
        base, error = _logit(base)
    elif link == "exp":
        with np.errstate(all="ignore"):
            base = np.log(base)
    return _summed(
        dart,
        outputs=np.ones(count, int),
        base=np.append(0.0, base),
        link_error=error + 4 * SINGLE * bool(link),
        link=(Function(link, SINGLE),) if link else (),
    )


def _sum(learner: dict[str, Any], outputs: np.ndarray, dart: bool, cut: float | None) -> Sum:
    objective, settings = learner["objective"]["name"], learner["learner_model_param"]
    base, summed, error = _base_scores(learner), partial(_summed, dart), 16 * SINGLE
    if objective in MULTICLASS:
        base = np.resize(base, int(settings["num_class"]))
        return summed(outputs=outputs, base=base, logit_scale=1.0, link_error=error)
    if outputs.any():
        raise Unsupported("a booster with several outputs")
    if logistic := objective.endswith("logistic"):
        base, cancelled = _logit(base)
        error += cancelled
    cut = cut if cut is not None and objective == "binary:logitraw" else CUTS[objective]
    base, scale = np.append(cut, base), 1.0 if logistic else None
    return summed(outputs=outputs + 1, base=base, logit_scale=scale, link_error=error)


def _sentinel(missing: float, is_sparse: bool) -> tuple[float, float] | None:
    """Return the range of features that count as missing, besides NaN."""
    if missing == missing:
        if is_sparse and missing != 0:
            raise Unsupported(f"sparse rows, where {missing:g} also stands for a missing value")
        return float(last_cast_to_under(missing)), float(last_cast_to_at_most(np.float32(missing)))
    return (-5e-324, 0.0) if is_sparse else None


def _tree(tree: dict[str, Any]) -> RawTree:
    conditions = np.asarray(tree["split_conditions"], np.float32)
    codes = np.asarray(tree["categories"], int)
    sets = zip(
        tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True
    )
    return RawTree(
        left=np.asarray(tree["left_children"], np.int64),
        right=np.asarray(tree["right_children"], np.int64),
        feature=np.asarray(tree["split_indices"], np.int64),
        threshold=conditions,
        missing_right=np.asarray(tree["default_left"]) == 0,
        values=conditions.astype(float)[:, None],
        categories={int(node): codes[start : start + size] for node, start, size in sets},
    )


def _names(encoding: dict[str, Any]) -> np.ndarray:
    if "offsets" not in encoding:
        return np.array(np.asarray(encoding["values"]).tolist(), object)
    text, ends = np.asarray(encoding["values"]).astype(np.uint8).tobytes(), encoding["offsets"]
    if not text.isascii():  # the library counts characters, and then cuts bytes
        raise Unsupported(
            "categories whose names are not ASCII, which XGBoost stores cut short (rename them, "
            "and fit it again)"
        )
    names = [text[a:b].decode() for a, b in pairwise(ends)]
    return np.array(names, object)
