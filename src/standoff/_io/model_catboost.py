"""CatBoost's own files. The library follows the indices in them with no check, so we check first.

A binary file is checked whole. A JSON file is checked as far as loading it needs, and is then
checked whole in its binary form, before anything is predicted.
"""

import io
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from standoff._core.errors import StandoffError, Unsupported
from standoff._core.extras import extra
from standoff._families.trees.read.boosters import is_regressor
from standoff._families.trees.read.catboost.cbm import document_of
from standoff._families.trees.read.catboost.counters import FREQUENCIES, MEANS
from standoff._families.trees.read.catboost.models import catboost_estimator, loss_of
from standoff._families.trees.read.catboost.stored import (
    DEEPEST,
    NAMES_KEY,
    class_places,
    stored_of,
)

_DEEPEST_ASYMMETRIC = 200


def check_binary(content: bytes) -> None:
    try:
        stored_of(document_of(content))
    except Unsupported as cause:
        raise StandoffError(
            f"It holds {cause}, which standoff cannot validate or prove anything about. If you "
            "trust it, load it in Python and call standoff.measure there."
        ) from None


def load_binary(content: bytes) -> Any:
    check_binary(content)
    model = catboost_estimator(_empty_model().load_model(stream=io.BytesIO(content)))
    if is_regressor(model):  # `predict` applies the link only of a loss that this class was given
        regressor = extra("catboost", "catboost").CatBoostRegressor(loss_function=loss_of(model))
        return regressor.load_model(stream=io.BytesIO(content))
    if not 2 <= len(model.classes_) == len(set(model.classes_)):
        raise ValueError("it does not list two or more distinct classes")
    return model


def load_json(document: dict[str, Any]) -> Any:
    features = document["features_info"]
    lists = (("float_features", "borders"), ("categorical_features", "values"), ("ctrs", "borders"))
    conditions = sum(
        len(_of_type(list, feature.get(values, [])))
        for kind, values in lists
        for feature in _of_type(list, features.get(kind, []))
    )
    if "oblivious_trees" in document:
        widths = {_symmetric_width(tree, conditions) for tree in document["oblivious_trees"]}
    else:
        widths = {width for tree in document["trees"] for width in _leaf_widths(tree, conditions)}
    if len(widths) != 1 or not (outputs := widths.pop()):
        raise ValueError("its leaves do not all hold a value for each class")
    info = document.get("model_info", {}).items()
    class_places({k: own if isinstance(own, str) else json.dumps(own) for k, own in info}, outputs)
    if len(_of_type(list, document.get("scale_and_bias", [1, []]))) != 2:
        raise ValueError("it lacks a scale or a bias")
    if document.get("ctr_data") is not None:
        document["ctr_data"] = dict(map(_checked_table, document["ctr_data"].items()))
    # Written again, the file holds nothing that two parsers could read in two ways.
    with TemporaryDirectory() as folder:
        (path := Path(folder, "model.json")).write_text(json.dumps(document, allow_nan=False))
        model = _empty_model().load_model(str(path), "json")
    names = [entry["value"] for entry in features.get("cat_features_hash") or ()]
    model.get_metadata()[NAMES_KEY] = json.dumps(names)
    return load_binary(bytes(model._serialize_model()))


def _empty_model() -> Any:
    return extra("catboost", "catboost").CatBoost()


def _of_type(kind: type, value: Any) -> Any:
    """The library takes a value of another type for an empty one."""
    if type(value) is not kind:
        raise ValueError(f"it holds {value!r:.40} in place of a value of the type {kind.__name__}")
    return value


def _check_split(split: dict[str, Any], conditions: int) -> None:
    if not 0 <= _of_type(int, split["split_index"]) < conditions:
        raise ValueError(f"a tree has the split {split['split_index']}, which the model lacks")


def _symmetric_width(tree: dict[str, Any], conditions: int) -> int:
    splits, values = _of_type(list, tree["splits"] or []), _of_type(list, tree["leaf_values"])
    if len(splits) > DEEPEST or len(values) % (1 << len(splits)):
        raise ValueError("a tree's leaves do not match its splits")
    for split in splits:
        _check_split(split, conditions)
    return len(values) >> len(splits)


def _leaf_widths(node: dict[str, Any], conditions: int, depth: int = 0) -> set[int]:
    if "value" in _of_type(dict, node):
        return {len(node["value"]) if isinstance(node["value"], list) else 1}
    if depth > _DEEPEST_ASYMMETRIC:
        raise ValueError(f"a tree is deeper than {_DEEPEST_ASYMMETRIC}")
    _check_split(node["split"], conditions)
    left, right = (_leaf_widths(node[side], conditions, depth + 1) for side in ("left", "right"))
    return left | right


def _checked_table(item: tuple[str, Any]) -> tuple[str, Any]:
    counter, table = json.loads(item[0]), item[1]
    stride, size = _of_type(int, table["hash_stride"]), len(_of_type(list, table["hash_map"]))
    usual = 3 if counter["type"] in MEANS else 2 if counter["type"] in FREQUENCIES else stride
    if not 2 <= stride == usual <= size or size % stride:
        raise ValueError("a table of counts is cut off")
    return json.dumps(counter), table
