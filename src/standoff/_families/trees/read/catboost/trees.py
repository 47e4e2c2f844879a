"""From a fitted CatBoost model to the form of its trees."""

import sys
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit, softmax

from standoff._core.errors import MISREAD, Unsupported
from standoff._core.registry import register_deferred
from standoff._core.roundoff import DOUBLE
from standoff._domains.frames import as_pandas
from standoff._families.trees.form import EVERY_CLASS, TreeEnsemble
from standoff._families.trees.read.aggregation import Cutoff, Sum
from standoff._families.trees.read.catboost.categories import hashes_of, spelling, trained_hashes
from standoff._families.trees.read.catboost.counters import (
    TOO_MANY,
    Above,
    Condition,
    Counter,
    CounterAbove,
    Equals,
)
from standoff._families.trees.read.catboost.models import has_several_labels, loss_of, stored_in
from standoff._families.trees.read.catboost.stored import Stored
from standoff._families.trees.read.compose import Reading, column_steps, ensemble_of, over_cells
from standoff._families.trees.read.conditions import inlined
from standoff._families.trees.read.nodes import Nodes, RawTree
from standoff._preprocess.native_codes import NativeCodes
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.probes import require_agreement

_MOST_TESTS = 1 << 19
_PROBES = 64
_SOFTMAX_ERROR = 1e-9  # the library has a fast exponential of its own

Test = Above | tuple[int, np.ndarray]  # the second is a column, and the codes that go right


def read_catboost(model: Any, preprocess: Preprocessing, cutoff: Cutoff | None) -> TreeEnsemble:
    if has_several_labels(model):
        raise Unsupported("a CatBoostClassifier that gives several labels to a row")
    (read, stored), classes = read_splits(model, preprocess), np.asarray(model.classes_)
    trees, summation = _summation(read.trees, stored, model, len(classes))
    _require_same_scores(
        model, stored, read.given, summation.evaluate(trees, read.leaves)[0], summation
    )
    if cutoff is None:
        summation = _at_own_threshold(summation, _own_threshold(model, stored))
    elif len(stored.bias) > 1:
        cutoff = cutoff._replace(error=cutoff.error + _SOFTMAX_ERROR)
    scores = summation.fixed_point(trees, cutoff)
    return ensemble_of(read.cells, read.splits, scores, read.inputs, classes)


def read_splits(model: Any, preprocess: Preprocessing) -> tuple[Reading, Stored]:
    stored = stored_in(model)
    if not stored.trees:
        raise Unsupported("a booster with no trees")
    values = {k: _values_in(preprocess, k) for k in stored.categorical}
    hashes = {k: hashes_of(map(spelling, own)) for k, own in values.items()}
    if not all(np.isin(own, hashes[k]).all() for k, own in trained_hashes(stored, hashes).items()):
        raise Unsupported("categories of CatBoost's that no column of X can be traced to")
    codes = _Codes({k: (np.fromiter(own, object), True) for k, own in values.items()})
    steps = column_steps(preprocess.then([codes] if values else []))

    trees = Nodes.of(stored.trees, len(stored.conditions))
    used, feature = np.unique(trees.feature, return_inverse=True)
    trees, writer = replace(trees, feature=feature), _ConditionWriter(stored, hashes)
    # A model with no split at all still needs one tree here.
    written = [writer.tree(stored.conditions[k]) for k in used.tolist()] or [writer.constant()]
    if max(tree.feature.max() for tree in written) >= len(steps.columns):
        raise Unsupported(MISREAD)
    conditions = Nodes.of(written, len(steps.columns), categories_go_right=True).on_float32()
    cells, tests, inputs = over_cells(conditions, steps)

    points = steps.probes(inputs.unreadable)[:_PROBES]
    answers = conditions.values[conditions.leaves(steps.features(points)), 0]
    _require_same_order(model, stored, given := preprocess.transformed(points))
    splits = inlined(trees, conditions, tests, cells, TOO_MANY)
    return Reading(trees, cells, splits, inputs, given, trees.leaves(answers)), stored


def _values_in(preprocess: Preprocessing, column: int) -> list[Any]:
    """Return the values of a categorical feature that the library takes, each once."""
    lookup = preprocess.features.lookups.get(column)
    if lookup is None or lookup.values is None:
        raise Unsupported("categories that another step has turned into numbers")
    # Behind an encoder, a look-up holds the codes as floats.
    values = (int(v) if isinstance(v, float) and v.is_integer() else v for v in lookup.values)
    if not (taken := list(dict.fromkeys(v for v in values if spelling(v) is not None))):
        raise Unsupported(f"the column {lookup.name!r}, which holds no text or whole number")
    return taken


class _Codes(NativeCodes):
    """CatBoost takes a missing number, but raises on a missing category."""

    def transform(self, rows: Any) -> np.ndarray:
        features = super().transform(rows)
        if np.isnan(features[:, list(self.known)]).any():
            raise ValueError("a category is neither text nor a whole number")
        return features


register_deferred(NativeCodes.read, _Codes)


def _summation(trees: Nodes, stored: Stored, model: Any, classes: int) -> tuple[Nodes, Sum]:
    """Return the trees with their scale applied and a value for each class, and how they add up."""
    values, count, places = trees.values * stored.scale, len(trees.roots), stored.class_places
    if len(stored.bias) == 1:
        base = np.append(0.0, stored.bias)
        return replace(trees, values=values), Sum(
            outputs=np.ones(count, int), base=base, logit_scale=1.0
        )
    if len(places) != len(stored.bias) or places.max() >= classes:
        raise Unsupported("trees whose scores do not match the classes")
    # A class with no output can never win.
    spread = np.zeros((len(values), classes))
    base = np.full(classes, stored.bias.min() - count * abs(values).max() - 1)
    spread[:, places], base[places] = values, stored.bias
    is_softmax = loss_of(model) != "MultiClassOneVsAll" and len(places) == classes
    return replace(trees, values=spread), Sum(
        outputs=np.full(count, EVERY_CLASS), base=base, logit_scale=1.0 if is_softmax else None
    )


def _own_threshold(model: Any, stored: Stored) -> float:
    """`predict` compares a single output with the logit of this probability."""
    return float(model.get_probability_threshold()) if len(stored.bias) == 1 else 0.5


def _at_own_threshold(summation: Sum, threshold: float) -> Sum:
    """Move the label's cut. The scores are then no longer the logits of the probabilities."""
    if threshold == 0.5:
        return summation
    if not 1e-9 < threshold < 1 - 1e-9:
        raise Unsupported(f"a threshold of {threshold:g}, which only rounding reaches")
    cut, error = logit(threshold), 256 * DOUBLE / (1 - threshold)
    return replace(
        summation, base=summation.base + np.array([cut, 0]), logit_scale=None, link_error=error
    )


def _require_same_order(model: Any, stored: Stored, given: Any) -> None:
    if isinstance(frame := as_pandas(given), pd.DataFrame):
        names, own = list(map(str, frame.columns)), model.feature_names_
        placed = [name for k in stored.columns for name in names[k : k + 1]]
        if own not in (placed, list(map(str, stored.columns))) and {*own} <= {*names}:
            raise Unsupported("columns that reach CatBoost in another order than in training")


def _require_same_scores(
    model: Any, stored: Stored, given: Any, scores: np.ndarray, summation: Sum
) -> None:
    """Compare our reading with the real model on some rows, since another release may differ."""
    try:
        with warnings.catch_warnings(action="ignore"):
            raw = model.predict(given, "RawFormulaVal").reshape(len(scores), -1)
            labels, probabilities = np.ravel(model.predict(given)), model.predict_proba(given)
    except (sys.modules["catboost"].CatBoostError, TypeError, ValueError) as error:
        raise Unsupported(f"a model that raised {error!r} on rows like these") from None
    places, allowed = stored.class_places, 1e-9 * (1 + abs(scores).max(axis=1, keepdims=True))
    require_agreement(scores[:, places], raw if len(places) == 1 else raw[:, places], allowed)
    if summation.logit_scale is not None:
        require_agreement(softmax(scores, axis=1), probabilities, allowed)
    if (threshold := _own_threshold(model, stored)) != 0.5:
        scores = np.column_stack([np.full(len(scores), threshold), probabilities[:, 1]])
    given_score = np.where(labels[:, None] == model.classes_, scores, -np.inf).max(axis=1)
    require_agreement(given_score, scores.max(axis=1), allowed[:, 0])


class _ConditionWriter:
    """Writes each condition as a decision tree over the features, with leaves of 0 and 1."""

    def __init__(self, stored: Stored, hashes: Mapping[int, np.ndarray]) -> None:
        self._missing_above, self._hashes, self._count = stored.missing_above, hashes, 0
        self._latest: tuple[Counter, np.ndarray] | None = None  # its conditions come together
        self._nodes: list[Any] = []  # an answer, or a test and its two children

    def constant(self) -> RawTree:
        self._nodes = [False]
        return self._finished()

    def tree(self, condition: Condition) -> RawTree:
        self._nodes = []
        if isinstance(condition, CounterAbove):
            counter = condition.counter
            if self._latest is None or self._latest[0] != counter:
                self._latest = counter, counter.entries(self._hashes)
            truth, axes = condition.holds()[self._latest[1]], [*counter.columns, *counter.tests]
        else:
            truth, axes = np.array([False, True]), [condition]
        # The last axis takes one split where the others take many, so it is the longest.
        order = np.argsort(truth.shape, kind="stable")
        self._grow(truth.transpose(order), [axes[k] for k in order])
        return self._finished()

    def _grow(self, truth: np.ndarray, axes: list[Any]) -> int:
        """Add the tree for a truth table, and return its root."""
        if truth.all() or not truth.any():
            self._nodes.append(truth.any())
            return len(self._nodes) - 1
        seen: dict[bytes, int] = {}
        groups = np.array([seen.setdefault(line.tobytes(), len(seen)) for line in truth])
        return self._divide(truth, axes, groups, 0, len(seen))

    def _divide(
        self, truth: np.ndarray, axes: list[Any], groups: np.ndarray, first: int, end: int
    ) -> int:
        """Halve a range of groups. Each holds the values of the first axis that act alike."""
        if end - first == 1:
            return self._grow(truth[(groups == first).argmax()], axes[1:])
        middle, node, self._count = (first + end) // 2, len(self._nodes), self._count + 1
        if self._count > _MOST_TESTS:
            raise Unsupported(TOO_MANY)
        self._nodes.append(None)
        left = self._divide(truth, axes, groups, first, middle)
        right = self._divide(truth, axes, groups, middle, end)
        test: Test = axes[0]
        if isinstance(axes[0], Equals):
            test = axes[0].column, np.flatnonzero(self._hashes[axes[0].column] == axes[0].hash)
        elif not isinstance(axes[0], Above):
            # A value that cannot get here goes as the one before it, which saves breakpoints.
            present = np.flatnonzero((groups >= first) & (groups < end))
            nearest = present[(present.searchsorted(range(len(groups)), "right") - 1).clip(0)]
            test = axes[0], np.flatnonzero(groups[nearest] >= middle)
        self._nodes[node] = test, left, right
        return node

    def _finished(self) -> RawTree:
        count, categories = len(self._nodes), {}
        left, right, feature = np.full((3, count), -1)
        threshold, values, missing_right = np.zeros(count), np.zeros((count, 1)), [False] * count
        for k, node in enumerate(self._nodes):
            if not isinstance(node, tuple):
                values[k] = node
                continue
            test, left[k], right[k] = node
            if isinstance(test, Above):
                feature[k], threshold[k] = test
                missing_right[k] = test.column in self._missing_above
            else:
                feature[k], categories[k] = test
        return RawTree(
            left, right, feature, threshold, np.array(missing_right), values, False, categories
        )
