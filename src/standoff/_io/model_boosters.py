"""The boosters' own files. Their libraries follow the indices in them with no check.

So each model is read by our own readers first, and reaches its library only if it is sound.
"""

import json
import re
from collections.abc import Iterator
from typing import Any
from zipfile import ZipFile

import numpy as np

from standoff._core.errors import StandoffError
from standoff._core.extras import extra
from standoff._families.trees.read import lgbm, ubjson, xgb
from standoff._families.trees.read.boosters import LabelledBooster, as_estimator
from standoff._families.trees.read.catboost import cbm
from standoff._families.trees.read.nodes import require_sound
from standoff._io import model_catboost

_LIBRARIES = ("xgboost", "lightgbm", "catboost")
_FROM_OWN_FILE = "_standoff_lacks_missing"


def is_booster(content: bytes) -> bool:
    return content.startswith(cbm.START) or re.match(rb"\s*(\{|tree\s)", content) is not None


def parse_booster(content: bytes) -> Any:
    """Return the model in what the `save_model` of XGBoost, LightGBM or CatBoost writes."""
    if content.startswith(cbm.START):
        return model_catboost.load_binary(content)
    if re.match(rb"\{[iUIlL]", content):
        return _load_xgboost(content, ubjson.decoded(content))
    text = "\n".join(line.rstrip() for line in content.decode("utf-8").splitlines()).lstrip()
    if text.startswith("{"):
        if "features_info" in (document := json.loads(content)):
            return model_catboost.load_json(document)
        return _load_xgboost(text.encode(), document)
    if not text.startswith("tree\n"):
        raise not_a_model()
    # The sizes are offsets in bytes, which other line ends make wrong. The library can do without.
    text = re.sub(r"\ntree_sizes=.*", "", text).rstrip() + "\n"
    _check_lightgbm(text)
    return as_estimator(extra("lightgbm", "lightgbm").Booster(model_str=text))


def check_boosters(archive: ZipFile) -> None:
    """Check the boosters in a skops file, which hands them to their libraries as it is loaded."""
    for node in _nodes(json.loads(archive.read("schema.json"))):
        library = str(node.get("__module__")).partition(".")[0]
        if library not in _LIBRARIES:
            continue
        extra(library, library)
        if library == "catboost":
            if "__model" in (state := node["content"]["content"]):
                model_catboost.check_binary(archive.read(state["__model"]["file"]))
        elif node.get("__class__") == "Booster":
            state = node["content"]["content"]
            if library == "xgboost":
                _check_xgboost(ubjson.decoded(archive.read(state["handle"]["file"]))["Model"])
            else:
                _check_lightgbm(text := json.loads(state["_handle"]["content"]))
                _check_tree_sizes(text)


def _nodes(schema: Any) -> Iterator[dict[str, Any]]:
    waiting = [schema]
    while waiting:
        if isinstance(value := waiting.pop(), dict):
            yield value
            waiting.extend(value.values())
        elif isinstance(value, list):
            waiting.extend(value)


def not_a_model() -> StandoffError:
    return StandoffError(
        "It is not a model that standoff reads. Give a file from `standoff fit`, skops.io.dump, "
        "or the save_model of XGBoost, LightGBM or CatBoost. What dump_model writes cannot be "
        "loaded."
    )


def _load_xgboost(content: bytes, document: dict[str, Any]) -> Any:
    if "learner" not in document:
        raise not_a_model()
    _check_xgboost(document)
    xgboost = extra("xgboost", "xgboost")
    labelled = as_estimator(xgboost.Booster(model_file=bytearray(content)))
    saver = document["learner"]["attributes"].get("scikit_learn", "")
    if "classifier" not in saver and "regressor" not in saver:
        return labelled
    # Unlike the raw booster, the estimator that saved this file stops at its best round.
    model = xgboost.XGBClassifier() if "classifier" in saver else xgboost.XGBRegressor()
    model.load_model(bytearray(content))
    setattr(model, _FROM_OWN_FILE, True)
    return model


def is_from_xgboost_file(model: Any) -> bool:
    return hasattr(model, _FROM_OWN_FILE)


def lacks_missing(model: Any) -> bool:
    """Say whether a model is XGBoost's, and does not know the `missing=` of its fit."""
    is_raw = type(model) is LabelledBooster and model.library == "xgboost"
    return is_raw or hasattr(model, _FROM_OWN_FILE)


def with_missing(model: Any, missing: float) -> Any:
    """Return a model that `lacks_missing` as one that takes this value for a missing one."""
    if np.isnan(missing):
        return model
    if type(model) is LabelledBooster:
        # Only XGBoost's estimators hold the value. One predicts as the raw booster does, if it
        # has no best round to stop at and is given probabilities.
        if xgb.learner_of(model.booster)["objective"]["name"] == "binary:logitraw":
            raise StandoffError(
                "With the objective binary:logitraw, --missing can only be nan. Leave such "
                "cells of the data blank."
            )
        model.booster.set_attr(best_iteration=None, best_score=None)
        xgboost, content = extra("xgboost", "xgboost"), model.booster.save_raw()
        model = xgboost.XGBRegressor() if model.regresses else xgboost.XGBClassifier()
        model.load_model(content)
        setattr(model, _FROM_OWN_FILE, True)
    model.missing = missing
    return model


def _check_xgboost(document: dict[str, Any]) -> None:
    learner = document["learner"]
    settings, forest = learner["learner_model_param"], xgb.forest_of(learner)
    width = int(settings["num_feature"])
    outputs = max(1, int(settings["num_class"]), int(settings.get("num_target", 1)))
    if "trees" not in forest:
        if len(forest["weights"]) != (width + 1) * outputs:
            raise ValueError("its weights do not match its columns and classes")
        return
    if xgb.has_vector_leaves(learner):
        raise StandoffError(
            "It holds trees with vector leaves, which standoff cannot validate. "
            "If you trust it, load it in Python and call standoff.measure there."
        )
    trees, classes = forest["trees"], np.asarray(forest["tree_info"])
    require_sound(xgb.trees_of(learner), width)
    rounds = np.asarray(forest.get("iteration_indptr", [0, len(trees)]))
    if not (
        [tree["id"] for tree in trees] == list(range(len(classes)))
        and ((classes >= 0) & (classes < outputs)).all()
        and (rounds[0], rounds[-1]) == (0, len(trees))
        and (np.diff(rounds) >= 0).all()
        and len(learner["gradient_booster"].get("weight_drop", trees)) == len(trees)
        and all(map(_has_sound_parts, trees))
    ):
        raise ValueError("its trees do not match its rounds, classes or categories")


def _has_sound_parts(tree: dict[str, Any]) -> bool:
    """Check what the library follows besides children and features: parents and categories."""
    parents, codes = np.asarray(tree["parents"]), np.asarray(tree["categories"])
    starts, sizes = np.asarray(tree["categories_segments"]), np.asarray(tree["categories_sizes"])
    return bool(
        len(parents) == len(tree["left_children"]) == int(tree["tree_param"]["num_nodes"])
        and ((parents[1:] >= 0) & (parents[1:] < len(parents))).all()
        and min(tree["left_children"]) >= -1
        and np.array_equal(np.flatnonzero(tree["split_type"]), tree["categories_nodes"])
        and ((starts >= 0) & (sizes > 0) & (starts + sizes <= len(codes))).all()
        and ((codes >= 0) & (codes < 1 << 24)).all()
    )


def _check_lightgbm(text: str) -> None:
    if "\nend of trees" not in text:
        raise ValueError("its trees have no end")
    head, *blocks = lgbm.sections(text)
    width, outputs = int(head["max_feature_idx"]) + 1, int(head["num_tree_per_iteration"])
    named = re.search(r"num_class:(\d+)", head.get("objective", ""))
    classes = {int(head["num_class"]), int(named[1]) if named else outputs}
    if outputs < 1 or len(blocks) % outputs or classes != {outputs}:
        raise ValueError("its trees do not match its classes")
    require_sound(list(map(lgbm.tree_of, blocks)), width)
    for block in blocks:
        features, ends = (lgbm.numbers(block, name) for name in ("leaf_features", "cat_boundaries"))
        words = len(lgbm.numbers(block, "cat_threshold"))
        if not (
            ((features >= 0) & (features < width)).all()
            and len(features) == lgbm.numbers(block, "num_features").sum()
            and len(features) == len(lgbm.numbers(block, "leaf_coeff", float))
            and len(ends[1:]) == int(block["num_cat"])
            and (np.diff(ends, prepend=0, append=words) >= 0).all()
        ):
            raise ValueError("a tree's linear leaves or sets of categories are out of range")


def _check_tree_sizes(text: str) -> None:
    starts = [found.start() for found in re.finditer(rb"\n(Tree=|end of trees)", text.encode())]
    sizes = lgbm.numbers(lgbm.sections(text)[0], "tree_sizes")
    if len(sizes) and not np.array_equal(sizes, np.diff(starts)):
        raise ValueError("its trees are not where its head says")
