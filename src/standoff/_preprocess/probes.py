"""Comparing our reading of a classifier with its own scores, on probe rows."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from standoff._core.errors import MISREAD, Unsupported

if TYPE_CHECKING:
    from standoff._preprocess.pipeline import Preprocessing


def is_single(preprocess: "Preprocessing", narrow: bool) -> bool:
    """Say whether a classifier whose parameters are this narrow may compute in float32."""
    table = preprocess.space.table
    return narrow and (table.has_narrow or preprocess.probed[1].dtype.itemsize < 8)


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
