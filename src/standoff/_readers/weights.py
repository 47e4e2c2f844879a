"""From a classifier's weights on its features to a `Linear` form on a row's coordinates."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.errors import MISREAD, Unsupported
from standoff._core.roundoff import DOUBLE, SINGLE
from standoff._core.table import dense
from standoff._forms.contest import MOST_WALLS
from standoff._forms.election import Election
from standoff._forms.linear import Linear, grain_of
from standoff._readers.pipeline import Front


@dataclass(frozen=True, eq=False, kw_only=True)
class Weights:
    """Scores `features @ slopes.T + intercepts`, each computed as a sum of `terms` products."""

    slopes: np.ndarray
    intercepts: np.ndarray
    sizes: np.ndarray  # the slopes with no cancellation
    terms: int
    grain: float  # every product of parameters, and every intercept, is a multiple of this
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
            grain=grain_of(np.append(slopes, intercepts)),
            narrow=slopes.dtype.itemsize < 8,
        )


def own_rounding(terms: int) -> float:
    """Bound the relative error of our sums over this many columns, and then over walls."""
    return 2 * (terms + MOST_WALLS + 16) * DOUBLE


def is_single(front: Front, narrow: bool) -> bool:
    """Say whether a classifier whose parameters are this narrow may compute in float32."""
    table = front.space.table
    return narrow and (table.has_narrow or front.probed[1].dtype.itemsize < 8)


def require_no_half(front: Front, parameters: np.dtype) -> None:
    if parameters == np.float16 and front.space.table.has_narrow:
        raise Unsupported("a classifier that may compute in float16 (pass X as float64)")


def behind(front: Front, weights: Weights, classes: np.ndarray) -> Linear:
    """Return one score for each row of weights. The caller says how they elect."""
    inputs, table = front.inputs, front.space.table
    single = is_single(front, weights.narrow)
    relative = (weights.terms + 8) * (SINGLE if single else DOUBLE)
    if relative > 0.01:
        raise Unsupported("float32 weights on so many features")
    relative = 1.02 * relative + own_rounding(sum(inputs.matrix.shape))
    relative += 2.0**-23 * (table.dtype == np.float32)  # a witness is rounded to that dtype
    slopes = np.ascontiguousarray((inputs.matrix @ weights.slopes.T).T)
    errors = (1.02 * inputs.errors + relative * abs(inputs.matrix)) @ weights.sizes.T
    offsets = weights.sizes @ (1.02 * inputs.error_offset + relative * abs(inputs.offset))
    # The floor covers underflow, and makes a witness for a score of exactly 0 a real change.
    floor = 1e-30 * abs(slopes).max(axis=1) + (1e-40 if single else 1e-290)
    whole = inputs.is_exact and not inputs.offset.any()
    return Linear(
        inputs=inputs,
        election=Election(classes=len(classes)),
        slopes=slopes,
        intercepts=weights.intercepts + weights.slopes @ inputs.offset,
        errors=np.ascontiguousarray(errors.T),
        error_offset=offsets + relative * abs(weights.intercepts) + floor,
        grain=weights.grain * grain_of(inputs.matrix.data) if whole else 0.0,
        single=single or inputs.dtype == np.float32,
        classes=classes,
    )


def mixed(form: Linear, mixing: Any, election: Election) -> Linear:
    """Return the form whose scores are `mixing` times this one's."""
    mixing = sparse.csr_array(np.asarray(mixing, float))
    sizes = abs(mixing) * np.diff(mixing.indptr)[:, None].clip(max=2)  # a sum rounds again
    return replace(
        form,
        election=election,
        slopes=np.ascontiguousarray(mixing @ form.slopes),
        intercepts=mixing @ form.intercepts,
        errors=np.ascontiguousarray(sizes @ form.errors),
        error_offset=sizes @ form.error_offset,
    ).named()


def real_scores(features: Any, method: Callable[[Any], Any]) -> np.ndarray:
    """Return what a classifier's own method makes of some probe rows."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of column names
            return np.asarray(method(features.copy())).reshape(features.shape[0], -1)
    except Exception as error:
        raise Unsupported(f"a classifier that raised {error!r} on rows like these") from None


def require_agreement(ours: np.ndarray, real: np.ndarray, allowed: np.ndarray) -> None:
    if ours.shape != real.shape or not (abs(ours - real) <= allowed).all():
        raise Unsupported(MISREAD)


def confirmed(form: Linear, front: Front, method: Callable[[Any], Any]) -> Linear:
    """Compare the scores with the classifier's own."""
    points = form.inputs.clip(front.probed[0], front.space.gaps, front.space.flags)
    allowed = abs(points) @ form.errors.T + form.error_offset
    require_agreement(
        points @ form.slopes.T + form.intercepts, real_scores(front.probed[1], method), allowed
    )
    return form
