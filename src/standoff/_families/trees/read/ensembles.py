"""One reader for every kind of tree ensemble."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import ensemble, tree

from standoff._core.errors import Unsupported
from standoff._core.fingerprint import fingerprint
from standoff._core.roundoff import SINGLE
from standoff._families.trees.form import TreeEnsemble
from standoff._families.trees.read import lgbm, scikit, xgb
from standoff._families.trees.read.agreement import require_agreement
from standoff._families.trees.read.boosters import LabelledBooster, booster_in
from standoff._families.trees.read.cells import on_cells
from standoff._families.trees.read.dtypes import require_cells_hold_in_own_dtypes
from standoff._families.trees.read.entries import read_steps
from standoff._families.trees.read.native import (
    has_native_categories,
    native_categories,
    worded_columns,
)
from standoff._families.trees.read.nodes import Nodes
from standoff._families.trees.read.tallies import Cutoff, Tally
from standoff._preprocess.columns import ColumnWise
from standoff._preprocess.native_codes import NativeCodes
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.steps import unwrapped

_PROBES = 16

_LAYOUTS: dict[type, Callable[[Any], tuple[Nodes, Tally]]] = {
    tree.DecisionTreeClassifier: scikit.lone_tree,
    tree.ExtraTreeClassifier: scikit.lone_tree,
    ensemble.RandomForestClassifier: scikit.forest,
    ensemble.ExtraTreesClassifier: scikit.forest,
    ensemble.BaggingClassifier: scikit.bagging,
    ensemble.AdaBoostClassifier: scikit.ada_boost,
    ensemble.GradientBoostingClassifier: scikit.gradient_boosting,
    ensemble.HistGradientBoostingClassifier: scikit.histogram_boosting,
}


def is_trees(model: Any) -> bool:
    return type(model) in _LAYOUTS or booster_in(model) is not None


def read_cut_trees(
    model: Any,
    preprocess: Preprocessing,
    threshold: float,
    method: str,
    inclusive: bool,
    for_second: bool,
    complement: bool,
) -> TreeEnsemble:
    """Give one class the rows where the method's answer for it is above the threshold."""
    threshold = threshold if inclusive else float(np.nextafter(threshold, np.inf))
    cutoff = Cutoff(threshold, int(for_second), method == "predict_proba", complement=complement)
    return read_trees(model, preprocess, cutoff)


def read_calibrated_trees(
    model: Any, preprocess: Preprocessing, chance: float, answer_at: Callable[[Any], Any]
) -> TreeEnsemble:
    """Give the second class the rows whose calibrated probability is above `chance`.

    `answer_at` undoes the calibration, which may have been worked out in float32.
    """
    steps, model = unwrapped(model)
    with np.errstate(all="ignore"):
        answers = answer_at(chance + np.array([-8, 0, 8]) * SINGLE)
        unsure = np.ptp(answers) + 8 * SINGLE * (abs(answers[1]) + abs(answer_at(0.5)))
    if not np.isfinite(unsure):
        raise Unsupported(f"a threshold of {chance:g}, which only rounding reaches")
    cutoff = Cutoff(float(answers[1]), 1, not hasattr(model, "decision_function"), float(unsure))
    return read_trees(model, preprocess.then(steps), cutoff)


def read_trees(model: Any, preprocess: Preprocessing, cutoff: Cutoff | None = None) -> TreeEnsemble:
    if cutoff is not None and len(model.classes_) != 2:
        raise Unsupported("a threshold on more than two classes")
    given, coded = None, preprocess
    if has_native_categories(model):
        given = preprocess.transformed(_readable_row(preprocess))
        if (codes := NativeCodes(native_categories(model, worded_columns(given)))).known:
            coded = preprocess.then([codes])
    steps = read_steps(model, coded, given)
    layout = _LAYOUTS.get(type(model))
    nodes, tally = layout(model) if layout else _boosted(model, given, preprocess)
    form = compose(nodes, tally, steps, np.asarray(model.classes_), cutoff)
    points = np.maximum(preprocess.probes(form.inputs.unreadable), steps.edges + 1)[:_PROBES]
    given, features = preprocess.transformed(points), steps.features(points)
    require_agreement(model, given, features, nodes, tally, cutoff)
    return form


def compose(
    nodes: Nodes, tally: Tally, steps: ColumnWise, classes: np.ndarray, cutoff: Cutoff | None = None
) -> TreeEnsemble:
    """Return the form of these trees behind these preprocessing steps."""
    cells, splits, inputs = on_cells(nodes, steps)
    require_cells_hold_in_own_dtypes(nodes, steps, cells, inputs.unreadable)
    scores = tally.scores(nodes, cutoff)
    if len(scores.base) != len(classes):
        raise Unsupported("trees whose scores do not match the classes")
    # The last digits of a logarithm differ between machines, so those cuts count as float32.
    with np.errstate(over="ignore"):
        ends = cells.most.astype(np.float32)
    return TreeEnsemble(
        cells=cells,
        splits=splits,
        scores=scores,
        inputs=inputs,
        classes=classes,
        fingerprint=fingerprint(classes.tolist(), ends, *splits, *scores[:3]),
    )


def _readable_row(preprocess: Preprocessing) -> np.ndarray:
    """Return a row that the steps can take, to learn what kind of table they hand on."""
    unreadable = np.zeros(preprocess.space.width, bool)
    unreadable[preprocess.space.flags] = True
    row = preprocess.probes(unreadable)[:1]
    row[0, : preprocess.space.table.width] = np.rint(row[0, : preprocess.space.table.width])
    for _, numbers, edge in preprocess.features.monotone_steps:
        row[0, numbers] = np.maximum(row[0, numbers], edge + 1)
    return row


def _boosted(model: Any, given: Any, preprocess: Preprocessing) -> tuple[Nodes, Tally]:
    library, booster = booster_in(model) or ("", None)
    raw = type(model) is LabelledBooster
    if library == "xgboost":
        # Only the classifier stops at the best round.
        best = None if raw else getattr(model, "best_iteration", None)
        rounds, missing = None if best is None else best + 1, np.nan if raw else model.missing
        if preprocess.stores_zeros and sparse.issparse(given) and missing != 0:
            raise Unsupported(
                "XGBoost behind signed hashing, where it tells words that cancel from none at all "
                "(set alternate_sign=False, or missing=0)"
            )
        return xgb.read(booster, rounds, missing, sparse.issparse(given), 0.0 if raw else None)
    if not raw and callable(model.objective):
        raise Unsupported("an objective of the model's own")
    if not raw and any(k.startswith("pred") and v for k, v in model.get_params().items()):
        raise Unsupported("LightGBM's options for prediction, such as pred_early_stop")
    # Whole numbers in an array keep their dtype, and the library casts that to float32.
    casts = _is_whole_array(given)
    if preprocess.space.table.outgrows_single and not casts:
        own = preprocess.given(lambda rows: rows.astype(np.int64)).transformed(
            _readable_row(preprocess)
        )
        if _is_whole_array(own):
            raise Unsupported("whole numbers that LightGBM casts to float32 (pass X as float64)")
    return lgbm.read(booster, casts)


def _is_whole_array(rows: Any) -> bool:
    return isinstance(rows, np.ndarray) and rows.dtype.kind in "biu"
