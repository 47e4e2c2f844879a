"""A CatBoost model as plain data. The library follows its indices with no check, so all are here.

A fault is a ValueError, whose text completes "it is damaged: ...".
"""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from standoff._core.errors import Unsupported
from standoff._families.trees.read.catboost.counters import (
    FREQUENCIES,
    KINDS,
    MEANS,
    Above,
    Condition,
    Counter,
    CounterAbove,
    Counts,
    Equals,
)
from standoff._families.trees.read.nodes import RawTree, require_sound

NAMES_KEY = "standoff.categories"  # in a model's metadata: names of categories, as a JSON list
DEEPEST = 16  # of a symmetric tree

_NAN_ABOVE = 2  # the last of the rules for NaN
_SLOT = np.dtype([("key", "<u8"), ("entry", "<u4")])  # of a hash table with linear probing
_MEAN = np.dtype([("sum", "<f4"), ("count", "<i4")])
_EMPTY = np.uint64(2**64 - 1)
_MOST_ELEMENTS, _MOST_CLASSES, _MOST_CONDITIONS, _WIDEST = 64, 1 << 16, 1 << 22, 1 << 20


@dataclass(frozen=True, eq=False, kw_only=True)
class Stored:
    """Output `c` is `bias[c]`, plus `scale` times the sum of the trees' values for it."""

    trees: list[RawTree]  # their features are the conditions, and true goes right
    conditions: list[Condition]
    scale: float
    bias: np.ndarray
    class_places: np.ndarray  # by output. A class that no training row had has no output
    columns: list[int]  # of all its features, in order. Some may have been dropped
    categorical: list[int]
    missing_above: set[int]  # the columns in which NaN is above every border
    settings: dict[str, Any]  # of the training
    names: list[str]  # of categories, if they were saved with the model

    @property
    def counters(self) -> list[Counter]:
        own = (each.counter for each in self.conditions if isinstance(each, CounterAbove))
        return list(dict.fromkeys(own))


def stored_of(document: dict[str, Any]) -> Stored:
    """Check what `cbm.document_of` returns, and put it in terms of columns."""
    for part, words in (("texts", "text"), ("embeddings", "embedding"), ("estimates", "estimated")):
        if document[part]:
            raise Unsupported(f"CatBoost's {words} features")
    outputs, info = document["outputs"], document["info"]
    _require(1 <= outputs <= _MOST_CLASSES, "its number of classes is out of range")
    bias = document["bias"] if len(document["bias"]) else np.full(outputs, document["single_bias"])
    _require(len(bias) == outputs, "its biases do not match its classes")
    numbers = np.concatenate([document["values"], bias, [document["scale"]]])
    _require((abs(numbers) < 1e50).all(), "a leaf, a bias or the scale is enormous or not finite")
    leaves = len(document["values"]) / outputs
    _require(len(document["weights"]) in (0, leaves), "its leaves' weights and values differ")
    conditions = _Features(document).conditions
    trees = (_asymmetric_trees if len(document["steps"]) else _symmetric_trees)(document)
    require_sound(trees, len(conditions))
    return Stored(
        trees=trees,
        conditions=conditions,
        scale=document["scale"],
        bias=bias,
        class_places=class_places(info, outputs),
        columns=sorted(own["column"] for own in (*document["numeric"], *document["categorical"])),
        categorical=[feature["column"] for feature in document["categorical"]],
        missing_above={
            feature["column"]
            for feature in document["numeric"]
            if feature["has_nan"] and feature["nan_as"] == _NAN_ABOVE
        },
        settings=dict(json.loads(info.get("params") or "{}")),
        names=list(map(str, json.loads(info.get(NAMES_KEY, "[]")))),
    )


def _require(holds: Any, fault: str) -> None:
    if not holds:
        raise ValueError(fault)


def class_places(info: dict[str, Any], outputs: int) -> np.ndarray:
    """Return the place among the classes of each output. A single output is for the second."""
    listed = json.loads(info.get("class_params") or info.get("multiclass_params") or "{}")
    count, stated = max(outputs, 2), listed.get("classes_count", 0)
    places = np.array(listed.get("class_to_label", range(count)), float)
    classes = len(listed.get("class_names", ())) or stated or count
    fits = 0 <= stated <= _MOST_CLASSES and np.isin(places, range(classes)).all()
    _require(fits and len(set(places)) == len(places), "its classes do not match its outputs")
    return places.astype(int) if outputs > 1 else np.ones(1, int)


class _Features:
    """Numbers the conditions as the library does: borders, one-hot values, borders of counters."""

    def __init__(self, document: dict[str, Any]) -> None:
        numeric, categorical = document["numeric"], document["categorical"]
        columns = [feature["column"] for feature in (*numeric, *categorical)]
        _require(len(set(columns)) == len(columns), "two features are in one column")
        for features in (numeric, categorical):
            places = np.array([(-1, -1), *((own["index"], own["column"]) for own in features)])
            steps = np.diff(places, axis=0)
            in_order = (steps[:, 0] > 0) & (steps[:, 0] <= steps[:, 1])
            _require(in_order.all() and places.max() < _WIDEST, "its features are out of order")
        borders = [own["borders"] for own in (*numeric, *document["counters"])]
        count = sum(map(len, [*borders, *(own["values"] for own in document["one_hots"])]))
        _require(count <= _MOST_CONDITIONS, f"it has more than {_MOST_CONDITIONS:,} borders")
        rising = all((own[:-1] <= own[1:]).all() and not np.isnan(own).any() for own in borders)
        _require(rising, "its borders are out of order")
        _require(
            all(0 <= own["nan_as"] <= _NAN_ABOVE for own in numeric), "a rule for NaN is unknown"
        )

        self._categorical = {own["index"]: own["column"] for own in categorical if own["is_used"]}
        thresholds = [
            ((own["index"], border), Above(own["column"], border))
            for own in numeric
            for border in own["borders"].tolist()
        ]
        one_hots = [
            ((own["index"], value), Equals(self._column(own["index"]), value))
            for own in document["one_hots"]
            for value in own["values"].tolist()
        ]
        self._tests: dict[str, Any] = {"thresholds": dict(thresholds), "one_hots": dict(one_hots)}
        _require(len(dict(one_hots)) == len(one_hots), "a category is listed twice")
        self._counters = {_key(own["counter"]): self._counter(own) for own in document["tables"]}
        self.conditions: list[Condition] = [test for _, test in thresholds]
        self.conditions += [test for _, test in one_hots]
        for own in document["counters"]:
            self.conditions += self._on_counter(own["borders"].tolist(), **own["formula"])

    def _column(self, index: int) -> int:
        _require(index in self._categorical, f"it has no categorical feature {index}")
        return int(self._categorical[index])

    def _counter(self, table: dict[str, Any]) -> Counter | None:
        """Return None for a table that has outlived its trees, as after `shrink`."""
        kind, combination = table["counter"]["kind"], table["counter"]["combination"]
        _require(0 <= kind < len(KINDS), "a kind of counter is unknown")
        columns = tuple(map(self._categorical.get, combination["categories"].tolist()))
        tests = tuple(
            known.get(test)
            for part, known in self._tests.items()
            for test in combination[part].tolist()
        )
        counts = _counts(table, KINDS[kind])
        if None in (*columns, *tests) or not 0 < len(columns) == len(set(columns)):
            return None
        return Counter(KINDS[kind], columns, tests, counts)  # type: ignore[arg-type]

    def _on_counter(self, borders: list[float], counter: Any, **formula: Any) -> list[CounterAbove]:
        if (found := self._counters.get(_key(counter))) is None:
            raise ValueError("a counter has no table, or names a feature that the model lacks")
        if found.kind not in (*MEANS, *FREQUENCIES):
            last = found.counts.values.shape[1] - (found.kind == "Borders")
            _require(0 <= formula["target_border"] < last, "a counter names no class of its table")
        _require(borders, "a counter has no border")
        return [CounterAbove(found, border=border, **formula) for border in borders]


def _key(counter: dict[str, Any]) -> tuple[Any, ...]:
    parts = counter["combination"].values()
    _require(sum(map(len, parts)) <= _MOST_ELEMENTS, "a counter combines too many features")
    return counter["kind"], counter["target_classifier"], *(tuple(p.tolist()) for p in parts)


def _counts(table: dict[str, Any], kind: str) -> Counts:
    width = 1 if kind in FREQUENCIES else 2 if kind in MEANS else table["target_classes"]
    _require(width > 0 and len(table["counts"]) % (4 * width) == 0, "a table of counts is cut off")
    if kind in MEANS:
        means = table["counts"].view(_MEAN)
        values = np.column_stack([means["sum"], means["count"]])
    else:
        values = table["counts"].view("<i4").reshape(-1, width)
        fits = (values >= 0).all() and (values.sum(axis=1, dtype=np.int64) < 2**31).all()
        _require(fits, "a count is out of range")
    keys, entries = _hashed(table["slots"])
    _require((entries < len(values)).all(), "a key of a counter has no counts")
    _require(len(np.unique(keys)) == len(keys), "a key of a counter is listed twice")
    return Counts(keys, values[entries], table["denominator"])


def _hashed(content: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a hash table's keys and entries. A look-up must find each key, and must end."""
    count, rest = divmod(len(content), _SLOT.itemsize)
    _require(count.bit_count() == 1 and not rest, "a hash table has the wrong size")
    slots = content.view(_SLOT)
    filled, empty = np.flatnonzero(slots["key"] != _EMPTY), np.flatnonzero(slots["key"] == _EMPTY)
    _require(len(empty), "a hash table has no empty slot")
    keys, before = slots["key"][filled], empty[empty.searchsorted(filled) - 1]
    homes = (keys % np.uint64(count)).astype(np.int64)
    reached = (filled - homes) % count < (filled - before) % count
    _require(reached.all(), "a key is misplaced in its hash table")
    return keys, slots["entry"][filled]


def _spans(document: dict[str, Any]) -> list[slice]:
    sizes, ends = document["sizes"], np.append(0, np.cumsum(document["sizes"], dtype=np.int64))
    fits = np.array_equal(document["starts"], ends[:-1]) and ends[-1] == len(document["splits"])
    _require(fits and (sizes >= 0).all(), "its trees do not match its splits")
    return list(map(slice, ends[:-1].tolist(), ends[1:].tolist()))


def _symmetric_trees(document: dict[str, Any]) -> list[RawTree]:
    """Each level has one condition. That of level `k` is bit `k` of a leaf's number."""
    spans, depths, outputs = _spans(document), document["sizes"], document["outputs"]
    _require((depths <= DEEPEST).all(), f"a tree is deeper than {DEEPEST}")
    ends = np.cumsum(outputs << depths.astype(np.int64))
    _require(ends[-1:].sum() == len(document["values"]), "its trees do not match its leaves")
    trees = []
    for span, values in zip(spans, np.split(document["values"], ends), strict=False):
        left, level, leaf = _full_tree(span.stop - span.start)
        feature = np.append(document["splits"][span], 0)[level]
        trees.append(_tree(left, left + (left >= 0), feature, values.reshape(-1, outputs)[leaf]))
    return trees


@cache
def _full_tree(depth: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each node's left child, its level, and its number as a leaf, level by level."""
    count, leaves = (1 << depth) - 1, np.arange(1 << depth).reshape([2] * depth).T.ravel()
    left = np.append(2 * np.arange(count) + 1, np.full(count + 1, -1))
    level = np.repeat(np.arange(depth + 1), 1 << np.arange(depth + 1))
    return left, level, np.append(np.zeros(count, int), leaves)


def _asymmetric_trees(document: dict[str, Any]) -> list[RawTree]:
    """A node has a step to each child. A step of 0 ends the walk, at that node's own values."""
    steps, starts, outputs = document["steps"], document["value_starts"], document["outputs"]
    _require(len(steps) == len(starts) == len(document["splits"]), "its nodes lack some parts")
    starts = np.where(steps.all(axis=1), 0, starts.astype(np.int64))
    fits = (starts % outputs == 0) & (starts + outputs <= len(document["values"]))
    _require(fits.all() and len(starts) * outputs <= 4 * len(document["values"]), "it lacks leaves")
    # The library looks up a condition at a leaf too.
    ends, last = ~steps.any(axis=1), document["splits"][steps.any(axis=1)].max(initial=0)
    unused = document["splits"][ends]
    _require(((unused >= 0) & (unused <= last)).all(), "a leaf has a stray split")
    values, trees = document["values"][starts[:, None] + np.arange(outputs)], []
    for span in _spans(document):
        # Node `count + k` is the leaf for the side of split `k` that has no step.
        own, count = steps[span].astype(np.int64), span.stop - span.start
        _require((own < count - np.arange(count)[:, None]).all(), "a step leaves its tree")
        children = np.arange(count)[:, None] + np.where(own > 0, own, count)
        left, right = np.vstack([np.where(ends[span, None], -1, children), -np.ones_like(own)]).T
        feature = np.tile(document["splits"][span], 2)
        trees.append(_tree(left, right, feature, np.tile(values[span], (2, 1))))
    return trees


def _tree(left: np.ndarray, right: np.ndarray, feature: np.ndarray, values: np.ndarray) -> RawTree:
    return RawTree(left, right, feature, np.full(len(left), 0.5), np.zeros(len(left), bool), values)
