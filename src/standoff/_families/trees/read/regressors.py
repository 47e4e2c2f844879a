"""Regressors made of trees: their leaves as one fixed-point score, and the link that follows it."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import ensemble, tree
from sklearn.dummy import DummyRegressor

from standoff._core.errors import Unsupported
from standoff._core.fingerprint import fingerprint
from standoff._core.roundoff import DOUBLE, LARGEST
from standoff._families.trees.form import EVERY_CLASS, LARGEST_VALUE, Link, Scores, TreeEnsemble
from standoff._families.trees.read import boosters, scikit
from standoff._families.trees.read.aggregation import Sum
from standoff._families.trees.read.catboost.models import is_catboost
from standoff._families.trees.read.catboost.trees import read_splits
from standoff._families.trees.read.compose import Reading, ensemble_of, over_cells
from standoff._families.trees.read.ensembles import PROBES, read_booster, steps_before
from standoff._families.trees.read.nodes import Nodes
from standoff._preprocess import links
from standoff._preprocess.outputs import OutputMap, Step, predictions
from standoff._preprocess.pipeline import Preprocessing

_FAST_EXPONENTIAL = 1e-9  # the roundoff of CatBoost's own
_AVERAGED = (
    *(tree.DecisionTreeRegressor, tree.ExtraTreeRegressor, ensemble.BaggingRegressor),
    *(ensemble.RandomForestRegressor, ensemble.ExtraTreesRegressor),
)
_BOOSTED = (ensemble.GradientBoostingRegressor, ensemble.HistGradientBoostingRegressor)


def is_tree_regressor(model: Any) -> bool:
    is_booster = boosters.booster_in(model) is not None or is_catboost(model)
    return type(model) in (*_AVERAGED, *_BOOSTED) or (is_booster and boosters.is_regressor(model))


def read_tree_regressor(model: Any, preprocess: Preprocessing, column: int) -> TreeEnsemble:
    summation: Sum | None
    if is_catboost(model):
        read, summation = _catboost(model, preprocess, column)
    else:
        read, summation = _laid_out(model, preprocess, column)
    scores, steps = _mean(read.trees) if summation is None else _sum(read.trees, summation)
    output_map = OutputMap(steps)
    output_map.require_agreement(
        scores.base[1] + scores.values[read.leaves, 0].sum(axis=1),
        scores.sum_error + scores.leaf_error[read.leaves].sum(axis=1),
        predictions(model, read.given, column),
    )
    form = ensemble_of(read.cells, read.splits, scores, read.inputs, np.arange(2))
    return replace(form, output_map=output_map)


def with_signs(form: TreeEnsemble, signs: np.ndarray) -> TreeEnsemble:
    """Return the form whose classes score these multiples of the raw score."""
    scores, is_pair = form.scores, len(signs) == 2
    scores = scores._replace(
        values=scores.values * (signs[1:] if is_pair else signs),
        outputs=np.full(len(scores.outputs), 1 if is_pair else EVERY_CLASS),
        base=scores.base[1] * signs,
    )
    return replace(form, scores=scores, fingerprint=fingerprint(form.fingerprint, signs))


def _laid_out(model: Any, preprocess: Preprocessing, column: int) -> tuple[Reading, Sum | None]:
    """Return the trees and how they add up, or None if they are averaged."""
    steps, given = steps_before(model, preprocess)
    summation: Sum | None = None
    if type(model) in _AVERAGED:
        nodes = scikit.averaged_regressors(model, column)
    elif type(model) is ensemble.GradientBoostingRegressor:
        nodes, summation = scikit.gradient_boosting(model, DummyRegressor)
        summation = replace(summation, link=links.link_of(model._loss, DOUBLE))
    elif type(model) is ensemble.HistGradientBoostingRegressor:
        nodes, summation = scikit.histogram_boosting(model)
        summation = replace(summation, link=links.link_of(model._loss, DOUBLE))
    else:
        nodes, summation = read_booster(model, given, preprocess, column)
    cells, splits, inputs = over_cells(nodes, steps)
    points = steps.probes(inputs.unreadable)[:PROBES]
    leaves, given = nodes.leaves(steps.features(points)), preprocess.transformed(points)
    return Reading(nodes, cells, splits, inputs, given, leaves), summation


def _catboost(model: Any, preprocess: Preprocessing, column: int) -> tuple[Reading, Sum]:
    read, stored = read_splits(model, preprocess)
    # A regressor's `predict` goes by the loss that it was given by name, and a plain one is raw.
    kind = getattr(model, "_get_default_prediction_type", lambda: "RawFormulaVal")()
    if kind not in ("RawFormulaVal", "Exponent"):
        raise Unsupported(f"CatBoost's predictions of the type {kind}")
    trees = replace(read.trees, values=read.trees.values[:, [column]] * stored.scale)
    return read._replace(trees=trees), Sum(
        outputs=np.ones(len(trees.roots), int),
        base=np.array([0.0, stored.bias[column]]),
        link=(links.Function("exp", _FAST_EXPONENTIAL),) * (kind == "Exponent"),
    )


def _sum(nodes: Nodes, summation: Sum) -> tuple[Scores, tuple[Step, ...]]:
    scores = replace(summation, has_cut=False).fixed_point(nodes, None)
    assert scores.link is not None
    return scores, (links.Affine(scores.link.unit, 0.0, summation.precision), *summation.link)


def _mean(nodes: Nodes) -> tuple[Scores, tuple[Step, ...]]:
    """Whole numbers and the like add up exactly, so a move by just the tolerance is no flip.

    With one tree nothing is added, and the leaves' ranks are exact whatever their values.
    """
    values, count = nodes.values[:, 0], len(nodes.roots)
    if not (largest := abs(values).max()) < LARGEST:
        raise Unsupported("a leaf that is infinite or enormous")
    step: Step
    if count == 1:
        levels, rounded = np.unique(values, return_inverse=True)
        step, errors = links.Levels(levels), np.zeros(len(values))
    else:
        # Counted from their middle, the leaves keep their digits. No sum needs more than 50 bits.
        span = max(np.ptp(values), largest * count * 2.0**-23, 1e-250)
        unit = 2.0 ** math.ceil(math.log2(span)) / LARGEST_VALUE
        centre = np.rint((values.max() + values.min()) / 2 / unit) * unit
        step, rounded = links.Mean(unit, centre, count), np.rint((values - centre) / unit)
        error = 1 + math.ceil(2 * count * (count + 2) * DOUBLE * largest / unit)
        errors = error * (rounded * unit + centre != values)
    outputs, link = np.ones(count, int), Link(nodes.threshold)
    return Scores(1.0 * rounded[:, None], outputs, np.zeros(2), errors, 0, link), (step,)
