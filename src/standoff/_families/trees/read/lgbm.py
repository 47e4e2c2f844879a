"""LightGBM's trees, read from the text that it saves."""

import re
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from standoff._core.errors import Unsupported
from standoff._core.roundoff import DOUBLE
from standoff._families.trees.read.nodes import Nodes, Tree, joined, last_cast_to_at_most, set_bits
from standoff._families.trees.read.tallies import Sum, Tally, boosted

OBJECTIVES = ("binary", "cross_entropy", "multiclass", "multiclassova")

_ZERO = float(np.float32(1e-35))  # the library reads anything this small as 0
_UNDER_ZERO = float(np.nextafter(-_ZERO, -1))
_CATEGORICAL, _DEFAULT_LEFT = 1, 2  # bits of a decision type; the next two say what is missing
_NONE_MISSING, _ZERO_MISSING = 0, 1


def sections(text: str) -> list[dict[str, str]]:
    """Return the settings at the head of a model, and then those of each tree."""
    return [
        dict(line.partition("=")[::2] for line in block.splitlines())
        for block in text.partition("\nend of trees")[0].split("\nTree=")
    ]


def numbers(block: dict[str, str], name: str, kind: type = int) -> np.ndarray:
    return np.array(block.get(name, "").split(), kind)


def categorical_columns(booster: Any) -> list[int]:
    """A column that held one category is listed only among the training parameters."""
    text = booster.model_to_string(1)
    infos = sections(text)[0]["feature_infos"].split()
    listed = re.search(r"^\[categorical_feature: ([\d,]+)\]", text, re.MULTILINE)
    columns = {k for k, info in enumerate(infos) if info != "none" and not info.startswith("[")}
    return sorted(columns.union(map(int, listed[1].split(",")) if listed else ()))


def read(booster: Any, casts_to_single: bool) -> tuple[Nodes, Tally]:
    head, *blocks = sections(booster.model_to_string())
    objective, *options = head.get("objective", "custom").split()
    if objective not in OBJECTIVES:
        raise Unsupported(f"the objective {objective!r}")
    if any(block.get("is_linear", "0") != "0" for block in blocks):
        raise Unsupported("LightGBM's linear leaves")
    if not blocks:
        raise Unsupported("a booster with no trees")
    nodes = joined(list(map(tree_of, blocks)), booster.num_feature(), band=(_UNDER_ZERO, _ZERO))
    if casts_to_single:
        nodes = replace(nodes, threshold=last_cast_to_at_most(nodes.threshold))
    outputs, base = boosted(len(blocks), np.zeros(int(head["num_tree_per_iteration"])))
    steepness = float(dict(o.partition(":")[::2] for o in options).get("sigmoid", 1))
    if "average_output" in head:
        steepness /= np.count_nonzero(outputs == outputs[0])
    blind = 16 * DOUBLE / steepness
    if objective == "multiclassova":  # each class's own sigmoid flattens as its score grows
        highest = np.zeros(len(blocks))
        np.maximum.at(highest, nodes.tree, nodes.values[:, 0])
        if (top := steepness * np.bincount(outputs, highest).max()) > 30:
            raise Unsupported("one-against-all scores so large that their probabilities tie")
        return nodes, Sum(outputs=outputs, base=base, blind=blind * (1 + np.exp(top)))
    return nodes, Sum(outputs=outputs, base=base, steepness=steepness, blind=blind)


def tree_of(block: dict[str, str]) -> Tree:
    """Return the splits, and then the leaves, as one run of nodes."""
    values, kinds = numbers(block, "leaf_value", float), numbers(block, "decision_type")
    threshold, count = numbers(block, "threshold", float), len(kinds)
    if not len(values) == count + 1 == int(block["num_leaves"]):
        raise ValueError("a tree's leaves and splits differ in number")
    words, missing = numbers(block, "cat_threshold"), kinds >> 2 & 3
    sets = [set_bits(words[start:end]) for start, end in pairwise(numbers(block, "cat_boundaries"))]
    categorical = kinds & _CATEGORICAL != 0
    if not np.isin(threshold[categorical], range(len(sets))).all():
        raise ValueError("a split has no set of categories")
    listed = {node: sets[int(threshold[node])] for node in np.flatnonzero(categorical).tolist()}
    missing_right = np.where(missing == _NONE_MISSING, threshold < 0, kinds & _DEFAULT_LEFT == 0)
    near_zero = (threshold >= -_ZERO) & (threshold < _ZERO)
    threshold = np.where(near_zero, np.where(threshold < 0, _UNDER_ZERO, _ZERO), threshold)

    def padded(splits: np.ndarray, filler: int = 0) -> np.ndarray:
        return np.concatenate([splits, np.full(len(values), filler, splits.dtype)])

    left, right = (
        padded(np.where(child < 0, count + ~child, child + len(values) * (child >= count)), -1)
        for child in (numbers(block, "left_child"), numbers(block, "right_child"))
    )
    return Tree(
        left=left,
        right=right,
        feature=padded(numbers(block, "split_feature")),
        threshold=padded(threshold),
        missing_right=padded(missing_right | categorical),
        values=np.append(np.zeros(count), values)[:, None],
        banded=padded((missing == _ZERO_MISSING) & ~categorical),
        listed=listed,
    )
