"""LightGBM's trees, read from the text that it saves."""

import re
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import Unsupported, listing
from standoff._core.roundoff import DOUBLE
from standoff._families.trees.read.aggregation import Sum, round_robin
from standoff._families.trees.read.nodes import Nodes, RawTree, set_bits
from standoff._preprocess.links import Affine, Function

OBJECTIVES = ("binary", "cross_entropy", "multiclass", "multiclassova")
# For a regressor: the functions from the sum to the prediction.
_LINKS = {
    **dict.fromkeys(["regression", "regression_l1", "huber", "fair", "quantile", "mape"], ()),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], ("exp",)),
    "cross_entropy": ("expit",),
    "cross_entropy_lambda": ("exp", "log1p"),
    "custom": (),
}

_ZERO = float(np.float32(1e-35))  # the library reads anything this small as 0
_UNDER_ZERO = float(np.nextafter(-_ZERO, -1))
_CATEGORICAL, _DEFAULT_LEFT = 1, 2  # bits of a decision type; the next two say what is missing
_NONE_MISSING, _ZERO_MISSING = 0, 1
_TEXT = 1e6  # the cost of text in a column with no list, which the library cannot read at all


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


def read(booster: Any, casts_to_float32: bool, regresses: bool = False) -> tuple[Nodes, Sum]:
    head, *blocks = sections(booster.model_to_string())
    objective, *options = head.get("objective", "custom").split()
    if objective not in (_LINKS if regresses else OBJECTIVES):
        raise Unsupported(f"the objective {objective!r}")
    if any(block.get("is_linear", "0") != "0" for block in blocks):
        raise Unsupported("LightGBM's linear leaves")
    if not blocks:
        raise Unsupported("a booster with no trees")
    trees = list(map(tree_of, blocks))
    nodes = Nodes.of(trees, booster.num_feature(), sentinel=(_UNDER_ZERO, _ZERO))
    nodes = nodes.on_float32() if casts_to_float32 else nodes
    outputs, base = round_robin(len(blocks), np.zeros(int(head["num_tree_per_iteration"])))
    if regresses:
        if len(base) > 2 or set(options) - {"sqrt"}:
            raise Unsupported(
                f"the objective {head['objective']!r}"
                if options
                else "a regressor with several outputs"
            )
        mean = [Affine(1 / len(blocks))] * ("average_output" in head)
        names = _LINKS[objective] or ("signed_square",) * ("sqrt" in options)
        return nodes, Sum(outputs=outputs, base=base, link=(*mean, *map(Function, names)))
    scale = float(dict(o.partition(":")[::2] for o in options).get("sigmoid", 1))
    if "average_output" in head:
        scale /= np.count_nonzero(outputs == outputs[0])
    error = 16 * DOUBLE / scale
    if objective == "multiclassova":  # each class's own sigmoid flattens as its score grows
        highest = np.zeros(len(blocks))
        np.maximum.at(highest, nodes.tree, nodes.values[:, 0])
        if (top := scale * np.bincount(outputs, highest).max()) > 30:
            raise Unsupported("one-against-all scores so large that their probabilities tie")
        return nodes, Sum(outputs=outputs, base=base, link_error=error * (1 + np.exp(top)))
    return nodes, Sum(outputs=outputs, base=base, logit_scale=scale, link_error=error)


def tree_of(block: dict[str, str]) -> RawTree:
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
    categories = {k: sets[int(threshold[k])] for k in np.flatnonzero(categorical).tolist()}
    missing_right = np.where(missing == _NONE_MISSING, threshold < 0, kinds & _DEFAULT_LEFT == 0)
    near_zero = (threshold >= -_ZERO) & (threshold < _ZERO)
    threshold = np.where(near_zero, np.where(threshold < 0, _UNDER_ZERO, _ZERO), threshold)

    def padded(splits: np.ndarray, filler: int = 0) -> np.ndarray:
        return np.concatenate([splits, np.full(len(values), filler, splits.dtype)])

    left, right = (
        padded(np.where(child < 0, count + ~child, child + len(values) * (child >= count)), -1)
        for child in (numbers(block, "left_child"), numbers(block, "right_child"))
    )
    return RawTree(
        left=left,
        right=right,
        feature=padded(numbers(block, "split_feature")),
        threshold=padded(threshold),
        missing_right=padded(missing_right | categorical),
        values=np.append(np.zeros(count), values)[:, None],
        has_sentinel=padded((missing == _ZERO_MISSING) & ~categorical),
        categories=categories,
    )


def likely_lists(booster: Any) -> dict[int, list[Any]]:
    """Return the lists of category names by column, as far as the model alone suggests one.

    The library keeps one list for each column of dtype `category`, in order, but not the columns.
    A list's column held only its codes in training, and holds its names in a data file.
    """
    lists, codes = booster.pandas_categorical or [], _training_codes(booster)
    split = np.isin(range(len(codes)), categorical_columns(booster))
    filled = np.array([[own == range(len(names)) for own in codes] for names in lists])
    costs = _misfits(lists, codes) - 2 * split - filled.reshape(-1, len(codes))
    options = _best_columns(costs)
    return {own[0]: names for own, names in zip(options, lists, strict=True) if len(own) == 1}


def named_columns(booster: Any, rows: pd.DataFrame) -> list[int]:
    """Return the columns under which the fewest of a file's values are new to the model."""
    lists, codes = booster.pandas_categorical or [], _training_codes(booster)
    costs, likely = _misfits(lists, codes), likely_lists(booster)
    all_unknown = np.zeros(costs.shape, bool)
    for k in np.flatnonzero(np.isfinite(costs).any(axis=0)).tolist():
        values = pd.Series(rows.iloc[:, k].dropna().unique(), dtype=object)
        numbers = pd.to_numeric(values, errors="coerce")
        unseen = ~numbers.between(codes[k].start, codes[k].stop - 1)
        for place, names in enumerate(lists):
            unknown = ~values.isin(names)
            all_unknown[place, k] = len(values) and unknown.all()
            costs[place, k] += unknown.sum() - unseen.sum() - _TEXT * numbers.isna().any()
            # Where each name is its own code, any column gives the same predictions.
            costs[place, k] -= (likely.get(k) == names == list(range(len(names)))) / 2**20
    options = _best_columns(costs)
    for place, own in enumerate(options):
        if len(own) != 1 or (own[0] not in likely and all_unknown[place, own[0]]):
            raise _ambiguous(lists[place])
    chosen = {own[0]: names for own, names in zip(options, lists, strict=True)}
    for column, names in likely.items():  # the file's cells have been read by these
        if chosen.get(column) != names:
            raise _ambiguous(names)
    return list(chosen)


def _ambiguous(names: list[Any]) -> Unsupported:
    return Unsupported(
        f"the categories {listing(names)}, but LightGBM does not record their column, and these "
        "rows do not settle it (give more rows, or measure a DataFrame in Python)"
    )


def _training_codes(booster: Any) -> list[Any]:
    """Return the range of each column's training values, or None if they cannot be codes."""
    codes: list[range | None] = []
    for info in sections(booster.model_to_string(1))[0]["feature_infos"].split():
        values = np.array([] if info == "none" else info.strip("[]").split(":"), float)
        values = values if info.startswith("[") else values[values >= 0]  # -1 is for the rest
        if not len(values):
            codes.append(range(0))
        elif ((values >= 0) & (values < 2**31) & (values == np.floor(values))).all():
            codes.append(range(int(values.min()), int(values.max()) + 1))
        else:
            codes.append(None)
    return codes


def _misfits(lists: list[list[Any]], codes: list[Any]) -> np.ndarray:
    """Return, by list and column, infinity where the column's values are not the list's codes."""
    needed = [np.inf if own is None else own.stop for own in codes]
    return np.where(np.less.outer(list(map(len, lists)), needed), np.inf, 0.0)


def _best_columns(costs: np.ndarray) -> list[list[int]]:
    """Return each list's columns, over the assignments of least cost that keep the lists' order."""

    def before(costs: np.ndarray) -> np.ndarray:
        totals = np.zeros(costs.shape)
        for place in range(1, len(costs)):
            least = np.minimum.accumulate(totals[place - 1] + costs[place - 1])
            totals[place] = np.append(np.inf, least[:-1])
        return totals

    totals = before(costs) + costs + before(costs[::-1, ::-1])[::-1, ::-1]
    return [np.flatnonzero((line == line.min()) & (line < np.inf)).tolist() for line in totals]
