"""From a classifier's weights on its features to a `LinearModel` form on a row's coordinates."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from standoff._core.errors import Unsupported
from standoff._core.roundoff import DOUBLE, SINGLE
from standoff._domains.table import dense
from standoff._families.linear.decision_rule import DecisionRule
from standoff._families.linear.form import LinearModel, lattice_step_of
from standoff._families.linear.subproblem import MAX_CONSTRAINTS
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.probes import is_single, real_scores, require_agreement


@dataclass(frozen=True, eq=False, kw_only=True)
class Weights:
    """Scores `features @ slopes.T + intercepts`, each computed as a sum of `terms` products."""

    slopes: np.ndarray
    intercepts: np.ndarray
    sizes: np.ndarray  # the slopes with no cancellation
    terms: int
    lattice_step: float  # every product of parameters, and every intercept, is a multiple of this
    narrow: bool  # stored as float32, so float32 inputs are scored in float32

    @classmethod
    def of(cls, slopes: Any, intercepts: Any) -> "Weights":
        slopes = np.atleast_2d(dense(slopes))
        intercepts = np.broadcast_to(np.asarray(intercepts, float).ravel(), len(slopes))
        if not (abs(np.append(slopes, intercepts)) < 1e100).all():
            raise Unsupported("weights that are infinite or enormous")
        return cls(
            slopes=slopes.astype(float),
            intercepts=intercepts,
            sizes=abs(slopes).astype(float),
            terms=int(np.count_nonzero(slopes, axis=1).max()),
            lattice_step=lattice_step_of(np.append(slopes, intercepts)),
            narrow=slopes.dtype.itemsize < 8,
        )


def own_rounding(terms: int) -> float:
    """Bound the relative error of our sums over this many columns, and then over constraints."""
    return 2 * (terms + MAX_CONSTRAINTS + 16) * DOUBLE


def require_no_half(preprocess: Preprocessing, parameters: np.dtype) -> None:
    if parameters == np.float16 and preprocess.space.table.has_narrow:
        raise Unsupported("a classifier that may compute in float16 (pass X as float64)")


def compose(preprocess: Preprocessing, weights: Weights, classes: np.ndarray) -> LinearModel:
    """Return one score for each row of weights. The decision rule is their argmax."""
    inputs, table = preprocess.inputs, preprocess.space.table
    single = is_single(preprocess, weights.narrow)
    relative = (weights.terms + 8) * (SINGLE if single else DOUBLE)
    if relative > 0.01:
        raise Unsupported("float32 weights on so many features")
    relative = 1.02 * relative + own_rounding(sum(inputs.matrix.shape))
    relative += 2.0**-23 * (table.dtype == np.float32)  # a witness is rounded to that dtype
    slopes = np.ascontiguousarray((inputs.matrix @ weights.slopes.T).T)
    errors = (1.02 * inputs.errors + relative * abs(inputs.matrix)) @ weights.sizes.T
    offsets = weights.sizes @ (1.02 * inputs.error_offset + relative * abs(inputs.offset))
    # The floor covers underflow, and makes a witness for a score of exactly 0 a real perturbation.
    floor = 1e-30 * abs(slopes).max(axis=1) + (1e-40 if single else 1e-290)
    exact = inputs.is_exact and not inputs.offset.any()
    return LinearModel(
        inputs=inputs,
        decision_rule=DecisionRule(classes=len(classes)),
        slopes=slopes,
        intercepts=weights.intercepts + weights.slopes @ inputs.offset,
        errors=np.ascontiguousarray(errors.T),
        error_offset=offsets + relative * abs(weights.intercepts) + floor,
        lattice_step=weights.lattice_step * lattice_step_of(inputs.matrix.data) if exact else 0.0,
        single=single or inputs.dtype == np.float32,
        classes=classes,
    )


def mapped_scores(
    form: LinearModel, score_map: ArrayLike, decision_rule: DecisionRule
) -> LinearModel:
    """Return the form whose scores are `score_map` times this one's."""
    matrix = sparse.csr_array(np.asarray(score_map, float))
    sizes = abs(matrix) * np.diff(matrix.indptr)[:, None].clip(max=2)  # a sum rounds again
    return replace(
        form,
        decision_rule=decision_rule,
        slopes=np.ascontiguousarray(matrix @ form.slopes),
        intercepts=matrix @ form.intercepts,
        errors=np.ascontiguousarray(sizes @ form.errors),
        error_offset=sizes @ form.error_offset,
    ).named()


def with_scores_compared(
    form: LinearModel, preprocess: Preprocessing, method: Callable[[Any], Any]
) -> LinearModel:
    """Compare the scores with the classifier's own."""
    (probes, features), space = preprocess.probed, preprocess.space
    points = form.inputs.clip(probes, space.nullable, space.flags)
    allowed = abs(points) @ form.errors.T + form.error_offset
    require_agreement(
        points @ form.slopes.T + form.intercepts, real_scores(features, method), allowed
    )
    return form
