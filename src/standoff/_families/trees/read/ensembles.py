"""One reader for every kind of tree ensemble: lay out, compose, then compare with the model."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import ensemble, tree

from standoff._core.errors import MISREAD, Unsupported
from standoff._core.roundoff import SINGLE
from standoff._families.trees.form import TreeEnsemble
from standoff._families.trees.read import boosters, lgbm, native, scikit, xgb
from standoff._families.trees.read.aggregation import Aggregation, Cutoff, Sum
from standoff._families.trees.read.catboost.models import is_catboost
from standoff._families.trees.read.catboost.trees import read_catboost
from standoff._families.trees.read.compose import column_steps, compose
from standoff._families.trees.read.nodes import Nodes
from standoff._preprocess.columns import ColumnWise
from standoff._preprocess.native_codes import NativeCodes
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.probes import real_scores
from standoff._preprocess.steps import unwrapped

PROBES, _TOLERANCE = 16, 1e-4

LAYOUTS: dict[type, Callable[[Any], tuple[Nodes, Aggregation]]] = {
    tree.DecisionTreeClassifier: scikit.single_tree,
    tree.ExtraTreeClassifier: scikit.single_tree,
    ensemble.RandomForestClassifier: scikit.forest,
    ensemble.ExtraTreesClassifier: scikit.forest,
    ensemble.BaggingClassifier: scikit.bagging,
    ensemble.AdaBoostClassifier: scikit.ada_boost,
    ensemble.GradientBoostingClassifier: scikit.gradient_boosting,
    ensemble.HistGradientBoostingClassifier: scikit.histogram_boosting,
}


def is_trees(model: Any) -> bool:
    """Say whether this is a classifier made of trees."""
    is_booster = boosters.booster_in(model) is not None or is_catboost(model)
    return type(model) in LAYOUTS or (is_booster and not boosters.is_regressor(model))


def read_cut_trees(
    model: Any,
    preprocess: Preprocessing,
    threshold: float,
    method: str,
    inclusive: bool,
    for_second: bool,
    complement: bool,
) -> TreeEnsemble:
    """Give one class the rows where the method's output for it is above the threshold."""
    threshold = threshold if inclusive else float(np.nextafter(threshold, np.inf))
    cutoff = Cutoff(threshold, int(for_second), method == "predict_proba", complement=complement)
    return read_trees(model, preprocess, cutoff)


def read_calibrated_trees(
    model: Any, preprocess: Preprocessing, threshold: float, uncalibrated: Callable[[Any], Any]
) -> TreeEnsemble:
    """Give the second class the rows whose calibrated probability is above `threshold`.

    `uncalibrated` undoes the calibration, which may have been worked out in float32.
    """
    steps, model = unwrapped(model)
    with np.errstate(all="ignore"):
        outputs = uncalibrated(threshold + np.array([-8, 0, 8]) * SINGLE)
        error = np.ptp(outputs) + 8 * SINGLE * (abs(outputs[1]) + abs(uncalibrated(0.5)))
    if not np.isfinite(error):
        raise Unsupported(f"a threshold of {threshold:g}, which only rounding reaches")
    cutoff = Cutoff(float(outputs[1]), 1, not hasattr(model, "decision_function"), float(error))
    return read_trees(model, preprocess.then(steps), cutoff)


def read_trees(model: Any, preprocess: Preprocessing, cutoff: Cutoff | None = None) -> TreeEnsemble:
    if cutoff is not None and len(model.classes_) != 2:
        raise Unsupported("a threshold on more than two classes")
    if is_catboost(model):
        return read_catboost(model, preprocess, cutoff)
    steps, given = steps_before(model, preprocess)
    layout = LAYOUTS.get(type(model))
    nodes, aggregation = layout(model) if layout else read_booster(model, given, preprocess)
    form = compose(nodes, aggregation, steps, np.asarray(model.classes_), cutoff)
    points = steps.probes(form.inputs.unreadable)[:PROBES]
    outputs = aggregation.evaluate(nodes, nodes.leaves(steps.features(points)))
    given = preprocess.transformed(points)
    _require_agreement(model, given, *outputs)
    if cutoff is not None and not cutoff.on_probability and isinstance(aggregation, Sum):
        margins = aggregation.decision_scale * np.diff(outputs[0])
        real = real_scores(given, model.decision_function)
        if not np.allclose(margins, real[:, :1], _TOLERANCE, _TOLERANCE):
            raise Unsupported(MISREAD)
    return form


def steps_before(model: Any, preprocess: Preprocessing) -> tuple[ColumnWise, Any]:
    """Return all that comes before the splits. For a booster, also a row as it is given one."""
    given, coded = None, preprocess
    if native.has_native_categories(model):
        given = preprocess.transformed(_readable_row(preprocess))
        codes = NativeCodes(native.native_categories(model, native.categorical_dtypes(given)))
        if codes.known:
            coded = preprocess.then([codes])
    absent_is_missing = sparse.issparse(given) and boosters.reads_absent_as_missing(model)
    return column_steps(coded, absent_is_missing and getattr(model, "missing", None) != 0), given


def _require_agreement(
    model: Any, given: Any, scores: np.ndarray, probabilities: np.ndarray | None
) -> None:
    """Compare our reading with the real model on some rows, since another release may differ."""
    try:
        with warnings.catch_warnings(action="ignore"):
            real = model.predict(given) if probabilities is None else model.predict_proba(given)
    except Exception as error:
        raise Unsupported(f"a model that raised {error!r} on rows like these") from None
    if probabilities is None:
        own = scores[np.arange(len(real)), np.searchsorted(model.classes_, real)]
        errors = scores.max(axis=1) - own
    else:
        errors = abs(probabilities - real)
    if not (errors <= _TOLERANCE).all():
        raise Unsupported(MISREAD)


def _readable_row(preprocess: Preprocessing) -> np.ndarray:
    """Return a row that the steps can take, to learn what kind of table they hand on."""
    unreadable = np.zeros(preprocess.space.width, bool)
    unreadable[preprocess.space.flags] = True
    row = preprocess.probes(unreadable)[:1]
    row[0, : preprocess.space.table.width] = np.rint(row[0, : preprocess.space.table.width])
    for _, numbers, start in preprocess.features.monotone_steps:
        row[0, numbers] = np.maximum(row[0, numbers], start + 1)
    return row


def read_booster(
    model: Any, given: Any, preprocess: Preprocessing, output: int | None = None
) -> tuple[Nodes, Sum]:
    """With an `output`, read the booster as a regressor."""
    library, booster = boosters.booster_in(model) or ("", None)
    raw = type(model) is boosters.LabelledBooster
    if library == "xgboost":
        # Only the estimator stops at the best round.
        best = None if raw else getattr(model, "best_iteration", None)
        rounds, missing = None if best is None else best + 1, np.nan if raw else model.missing
        if preprocess.stores_zeros and sparse.issparse(given) and missing != 0:
            raise Unsupported(
                "XGBoost behind signed hashing, where it tells words that cancel from none at all "
                "(set alternate_sign=False, or missing=0)"
            )
        cut = 0.0 if raw else None
        return xgb.read(booster, rounds, missing, sparse.issparse(given), cut, output)
    if not raw and callable(model.objective) and output is None:
        raise Unsupported("an objective of the model's own")
    if not raw and any(k.startswith("pred") and v for k, v in model.get_params().items()):
        raise Unsupported("LightGBM's options for prediction, such as pred_early_stop")
    # Integers in an array keep their dtype, and the library casts that to float32.
    casts = _is_integer_array(given)
    if preprocess.space.table.outgrows_single and not casts:
        on_integers = preprocess.given(lambda rows: rows.astype(np.int64))
        if _is_integer_array(on_integers.transformed(_readable_row(preprocess))):
            raise Unsupported("whole numbers that LightGBM casts to float32 (pass X as float64)")
    return lgbm.read(booster, casts, regresses=output is not None)


def _is_integer_array(rows: Any) -> bool:
    return isinstance(rows, np.ndarray) and rows.dtype.kind in "biu"
