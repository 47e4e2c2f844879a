"""Readers for the naive Bayes models that look each feature up in a table."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.errors import Unsupported
from standoff._families.linear.decision_rule import DecisionRule
from standoff._families.linear.form import Cells, LinearModel
from standoff._families.linear.read.weights import (
    Weights,
    compose,
    own_rounding,
    with_scores_compared,
)
from standoff._preprocess.columns import NO_NUMBER, ColumnWise
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.probes import is_single, real_scores, require_agreement

# Takes features and a value of each. Returns the class scores that each adds, NaN where it raises.
_Lookup = Callable[[np.ndarray, np.ndarray], np.ndarray]


def read_bernoulli(model: Any, preprocess: Preprocessing) -> LinearModel:
    present = model.feature_log_prob_
    with np.errstate(divide="ignore"):
        absent = np.log(1 - np.exp(present))
    weights = Weights.of(present - absent, model.class_log_prior_ + absent.sum(axis=1))
    if model.binarize is None:
        form = compose(preprocess, weights, model.classes_)
        return with_scores_compared(form, preprocess, model.predict_joint_log_proba).named()
    steps = ColumnWise(preprocess)
    _require_one_dtype(steps, model.binarize)
    features = np.flatnonzero(steps.numbers != NO_NUMBER)

    def lookup(features: np.ndarray, values: np.ndarray) -> np.ndarray:
        return weights.slopes[:, features] * (values > model.binarize)

    cuts = features, lambda values: values > model.binarize
    return _summed(model, steps, lookup, weights.intercepts, *cuts)


def read_categorical(model: Any, preprocess: Preprocessing) -> LinearModel:
    tables, steps = model.feature_log_prob_, ColumnWise(preprocess)
    _require_one_dtype(steps, 0)
    sizes = np.array([table.shape[1] for table in tables])
    entries, starts = np.hstack(tables), np.cumsum(sizes) - sizes
    if not np.isfinite(entries).all():
        raise Unsupported("weights that are infinite or enormous")

    def lookup(features: np.ndarray, values: np.ndarray) -> np.ndarray:
        known = (values > -1) & (values < sizes[features])  # the library drops the fraction
        codes = np.where(known, values, 0).astype(int)
        return np.where(known, entries[:, starts[features] + codes], np.nan)

    numbers = np.flatnonzero(steps.numbers != NO_NUMBER)
    features = np.repeat(numbers, sizes[numbers] + 1)
    codes = np.concatenate([np.empty(0), *(np.arange(size + 1) for size in sizes[numbers])])
    cuts = features, lambda values: np.where(codes == 0, values > -1, values >= codes)
    return _summed(model, steps, lookup, model.class_log_prior_, *cuts)


def _require_one_dtype(steps: ColumnWise, cut: float) -> None:
    """Cuts are found in the witnesses' dtype. They must hold for narrower columns of `X` too."""
    space = steps.preprocess.space
    if space.widens and space.table.has_single:
        with np.errstate(over="ignore"):
            rounded = float((np.float16 if space.table.has_half else np.float32)(cut))
        if rounded > cut or not steps.inputs.is_exact:
            raise Unsupported("cuts that depend on the dtype of a column (pass X as float64)")


def _summed(
    model: Any,
    steps: ColumnWise,
    lookup: _Lookup,
    intercepts: np.ndarray,
    cut_features: np.ndarray,
    side: Callable[[np.ndarray], np.ndarray],
) -> LinearModel:
    """Tabulate what each category, missing value and cell adds to the scores."""
    space, inputs = steps.preprocess.space, steps.inputs
    cells = _cells(steps.numbers[cut_features], *steps.cuts(cut_features, side))
    indicators = np.setdiff1d(
        np.arange(space.table.width, space.width), inputs.unreadable.nonzero()
    )
    places = np.append(indicators, space.width + np.arange(len(cells.columns)))
    coordinates = np.append(indicators, cells.columns)
    values = np.append(np.ones(len(indicators)), np.clip(0.0, cells.first, cells.last))
    # Pair each place with every feature of its column.
    known = np.flatnonzero(steps.columns >= 0)
    shape = len(space.table.all_columns), len(steps.columns)
    owned = sparse.csr_array((np.ones(len(known)), (steps.columns[known], known)), shape)
    at, features = owned[space.positions[coordinates]].nonzero()
    added = lookup(features, steps.at(features, coordinates[at], values[at]))
    slopes, sizes = np.zeros((2, space.width + len(cells.columns), len(intercepts)))
    np.add.at(slopes, places[at], added.T)
    np.add.at(sizes, places[at], abs(added.T))
    refused = np.isnan(slopes.sum(axis=1))
    slopes[refused] = sizes[refused] = 0
    # A missing number is held at 0, where its cell must not count.
    zero_cells = space.width + np.flatnonzero(cells.holding(0.0))
    for number, flag in zip(space.nullable, space.flags, strict=True):
        own = zero_cells[cells.columns[zero_cells - space.width] == number]
        slopes[flag] -= slopes[own].sum(axis=0)
        sizes[flag] += sizes[own].sum(axis=0)
    constant = np.flatnonzero(steps.columns < 0)
    fixed = lookup(constant, steps.features(steps.row[None])[0, constant])
    single = is_single(steps.preprocess, model.feature_log_prob_[0].dtype.itemsize < 8)
    relative = own_rounding(len(slopes) + shape[1]) + single * (shape[1] + 8) * 2.0**-23
    form = LinearModel(
        inputs=replace(inputs, unreadable=inputs.unreadable | refused[: space.width]),
        decision_rule=DecisionRule(classes=len(intercepts)),
        slopes=np.ascontiguousarray(slopes.T),
        intercepts=intercepts + fixed.sum(axis=1),
        errors=np.ascontiguousarray(relative * sizes.T),
        error_offset=relative * (abs(intercepts) + abs(fixed).sum(axis=1) + 1),
        cells=replace(cells, barred=refused[space.width :]),
        single=single,
        classes=model.classes_,
    )
    _compare(form, model, steps.preprocess)
    return form.named()


def _cells(columns: np.ndarray, last: np.ndarray, first: np.ndarray) -> Cells:
    """Return the ranges between the cuts, given each cut's column."""
    ends = np.unique(columns), np.full(len(np.unique(columns)), np.inf)
    cuts = np.vstack([np.column_stack([columns, last, first]), np.column_stack([*ends, ends[1]])])
    columns, last, following = np.unique(cuts, axis=0).T
    opens = np.diff(columns, prepend=-1) != 0
    after, first = (np.where(opens, -np.inf, np.roll(end, 1)) for end in (last, following))
    return Cells(columns=columns.astype(int), after=after, first=first, last=last)


def _compare(form: LinearModel, model: Any, preprocess: Preprocessing) -> None:
    """Compare the scores with the model's own, on probes moved into cells that it accepts."""
    cells, random = form.cells, np.random.default_rng(0)
    points = preprocess.probes(form.inputs.unreadable)
    usable, missing = np.flatnonzero(~cells.barred), points[:, preprocess.space.flags] > 0
    for point in points:
        order = random.permutation(usable)
        point[cells.columns[order]] = np.clip(0.0, cells.first[order], cells.last[order])
    points[:, preprocess.space.nullable] *= ~missing
    lifted = np.hstack([points, cells.holding(points[:, cells.columns])])
    real = real_scores(preprocess.real_features(points), model.predict_joint_log_proba)
    allowed = abs(lifted) @ form.errors.T + form.error_offset
    require_agreement(lifted @ form.slopes.T + form.intercepts, real, allowed)
