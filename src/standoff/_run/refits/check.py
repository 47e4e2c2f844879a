"""`check` for a result of `poison`: every bound is worked out again, and every witness refitted."""

from collections.abc import Callable
from typing import Any

import numpy as np

from standoff._core.errors import CheckFailed, StandoffError
from standoff._result.poisoning import Poisoning
from standoff._run.refits.bounds import Targets
from standoff._run.refits.examples import Examples, row_count
from standoff._run.refits.injection import Injection
from standoff._run.refits.trainer import Fit, RefitFailed
from standoff._run.refits.training import Training

Require = Callable[[np.ndarray, Any, str], None]


def check_poisoning(
    result: Poisoning, model: Any, train: Any, fit: Fit | None, require: Require
) -> int:
    """Return the number of bounds that were proved."""
    if not (isinstance(train, tuple | list) and len(train) == 2):
        raise StandoffError(
            "This result is from poison, so its check refits the model. Pass "
            "train=(X_train, y_train), or on the command line --train."
        )
    try:
        training = Training(model, train[0], train[1], fit, result.seed)
        X = training.alike(result.X, "X")
        injection = Injection(training, result.threat, result.planted_label, result.length, X)
        targets = Targets(injection, X)
    except StandoffError as error:
        raise CheckFailed(f"This result is for another model or training set. {error}") from None
    if len({row_count(X), len(result.witness), len(result.lower), len(result.upper)}) > 1:
        raise CheckFailed("The result's rows, witnesses and bounds differ in number.")
    rows, lower, upper = np.arange(len(result)), result.lower, result.upper
    require(rows, (lower >= 0) & (lower <= upper), "its bracket is upside down")
    require(rows, (lower == 0) | (result.evidence == "certificate"), "its bound has no evidence")
    claims = rows[(lower > 0) | np.isfinite(upper)]
    same = [targets.labels[row] == result.label[row] for row in claims]
    require(claims, np.array(same, bool), "the model gives it another label")
    proven = np.array([lower[row] <= targets.bound(row).rows for row in claims], bool)
    require(claims, proven, "the training rows do not prove its lower bound")
    for row in rows[np.isfinite(upper)]:
        if fault := _fault(result, targets, row):
            require(rows[[row]], np.array([False]), fault)
    return int(np.sum(lower > 0))


def _fault(result: Poisoning, targets: Targets, row: int) -> str:
    training, (X, y) = targets.injection.training, result.witness[row]
    added = Examples(training.alike(X, "witness") if len(y) else X, np.asarray(y))
    if not row_count(added.X) == len(y) == result.upper[row]:
        return "its witness does not have `upper` rows"
    if not targets.injection.admits(added):
        return "its witness is outside the bounds, or breaks another rule"
    try:
        label = targets.label_after(row, added)
    except RefitFailed:
        return "the model cannot be refitted with its witness"
    if not targets.is_flip(row, label):
        return "a refit with its witness does not flip it"
    return "" if label == result.witness_label[row] else "a refit gives it another `witness_label`"
