"""Telling scores from probabilities, since each is read as a label in its own way.

A reading needs evidence. A single output is cut at 0 only if it is seen to be a score, so a
probability of any making is asked about, also in a module that cannot be traced.
"""

from collections.abc import Callable, Iterator
from math import prod

import numpy as np

from standoff._core.errors import StandoffError
from standoff._families.networks.read.runtime import Runtime

_PROBES, _PROBED_CELLS = 32, 1 << 17
_STRETCHES = (1.0, -1.0, 30.0, -30.0, 1000.0, -1000.0)
_ROUNDING = 0.01  # by which a probability, even in half precision, may leave its range


def probe_count(shape: tuple[int, ...]) -> int:
    return int(np.clip(_PROBED_CELLS // max(prod(shape), 1), 1, _PROBES))


def require_evident_label(model: Runtime, rows: np.ndarray) -> None:
    """Ask for `threshold=` where the largest output, or the sign of the only one, may be wrong."""
    if model.last_step in ("softmax", "dense") and model.output_count > 1:
        return
    if model.head or (model.is_logits and model.last_step != "sigmoid"):
        return
    if model.output_count == 1 and not _is_score(model, rows):
        raise StandoffError(
            "The network has one output, which was not seen on both sides of 0, so it may be a "
            "probability. Say where it is cut with threshold= (--threshold on the command line): "
            "0.5 for a probability, or 0 for a logit."
        )
    if model.output_count > 1 and _are_separate_probabilities(model, rows):
        raise StandoffError(
            f"The network's {model.output_count} outputs look like separate probabilities, as for "
            "several labels at once. Say where each is cut with threshold= (--threshold on the "
            "command line). If the label is the largest, leave out the last sigmoid."
        )


def note_threshold(model: Runtime, rows: np.ndarray, threshold: float) -> None:
    """Take the model for multi-label, unless its outputs are the shares of exclusive classes."""
    if model.output_count == 1 or model.head:
        return
    if _always(model, rows, _sum_to_one) or _always(model, rows, lambda y: _sum_to_one(np.exp(y))):
        return
    model.note_multilabel(threshold)


def _is_score(model: Runtime, rows: np.ndarray) -> bool:
    low = high = 0.0
    for outputs in _probed(model, rows):
        low, high = outputs.min(initial=low), outputs.max(initial=high)
        largest = max(-low, high)
        if min(-low, high) > _ROUNDING * min(largest, 1.0):
            return True
        if model.last_step == "dense" and largest > 1 + _ROUNDING:
            return True
    return False


def _are_separate_probabilities(model: Runtime, rows: np.ndarray) -> bool:
    return model.last_step == "sigmoid" or (
        _always(model, rows, lambda y: abs(y - 0.5) <= 0.5 + _ROUNDING)
        and not _always(model, rows, _sum_to_one)
    )


def _sum_to_one(outputs: np.ndarray) -> np.ndarray:
    return abs(outputs.sum(axis=1) - 1) <= _ROUNDING


def _always(model: Runtime, rows: np.ndarray, holds: Callable[[np.ndarray], np.ndarray]) -> bool:
    with np.errstate(over="ignore"):
        return all(holds(outputs).all() for outputs in _probed(model, rows))


def _probed(model: Runtime, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the finite outputs for these rows and for noise, then for both ever farther out."""
    noise = np.random.default_rng(0).standard_normal((probe_count(model.shape), *model.shape))
    for stretch in _STRETCHES:
        for points in (rows, noise):
            try:
                outputs = model.decision_function(points * stretch).astype(float)
            except Exception:  # a model may refuse rows that it was never meant for
                continue
            yield outputs[np.isfinite(outputs).all(axis=1)]
