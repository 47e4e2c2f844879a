"""`check`: re-prove a result from the model and the result alone."""

from typing import Any, NamedTuple

import numpy as np

from standoff._check import CHECKERS
from standoff._core.changes import distances
from standoff._core.errors import CheckFailed, StandoffError, Unsupported
from standoff._core.result import Result
from standoff._core.table import Table
from standoff._core.task import UNKNOWN, Task
from standoff._core.threat import column_limits
from standoff._core.workers import Workers
from standoff._readers import read
from standoff._readers.metrics import LARGEST
from standoff._run import inputs
from standoff._run.predictor import Predictor


class Checked(NamedTuple):
    proved: int  # bounds re-proved from their certificates
    skipped: int  # bounds above zero that have no certificate


def check(result: Result, model: Any, *, strict: bool = False) -> Checked:
    """Re-prove each lower bound, and have the model confirm each label and witness again.

    Raise `StandoffError` at the first claim that fails. With `strict=True`, a bound that has no
    certificate fails too.
    """
    if not isinstance(result, Result):
        raise StandoffError(
            f"check takes a Result and then a model, not a {type(result).__name__}. "
            "For a saved result, call standoff.load first."
        )
    inputs.require_classifier(model)
    try:
        table, witnesses = inputs.aligned(model, result.X), inputs.aligned(model, result.witness)
    except StandoffError as error:
        raise CheckFailed(f"This result is for another model. {error}") from None
    if len({len(table), len(witnesses), len(result.lower), len(result.upper)}) > 1:
        raise CheckFailed("The result's rows, witnesses and bounds differ in number.")
    everyone = np.arange(len(table))
    certified, claimed = result.evidence == "certificate", result.lower > 0
    skipped = claimed & ~certified
    _require(
        everyone, (result.lower >= 0) & (result.lower <= result.upper), "its bracket is upside down"
    )
    _require(everyone, ~claimed | (result.evidence != "none"), "its lower bound has no evidence")
    _require(everyone, ~skipped | (not strict), "its lower bound has no certificate")
    with Workers(-1) as workers:
        checker = _checker(result, model, table, workers)
        classes = None if checker is None else checker.form.classes
        audit = _Audit(result, table, witnesses, Predictor(model, witnesses, classes))
        for index in table.batches(everyone):
            audit.batch(index, checker)
    return Checked(int(certified.sum()), int(skipped.sum()))


def _checker(result: Result, model: Any, table: Table, workers: Workers) -> Any:
    certificates = result._certificates
    if not certificates.method:
        return None
    if certificates.method not in CHECKERS:
        raise StandoffError(
            f"This result has {certificates.method!r} certificates, which this version of standoff "
            "cannot read. Upgrade standoff."
        )
    try:
        form = read(model, table)
    except Unsupported:
        form = None
    if form is None or (form.method, form.fingerprint) != (
        certificates.method,
        certificates.fingerprint,
    ):
        raise CheckFailed(
            "This result was measured on another model. Pass that model, or measure this one."
        )
    return CHECKERS[form.method](form, workers)


def _require(rows: np.ndarray, holds: Any, otherwise: str) -> None:
    if not holds.all():
        failed = rows[~holds]
        others = f" So do {len(failed) - 1} more." if len(failed) > 1 else ""
        raise CheckFailed(
            f"Row {failed[0]} fails: {otherwise}.{others} Do not rely on it; measure again."
        )


class _Audit:
    def __init__(self, result: Result, table: Table, witnesses: Table, predict: Predictor) -> None:
        self.result, self.table, self.witnesses, self.predict = result, table, witnesses, predict
        self.low, self.high = (
            side[table.numeric] for side in column_limits(result.threat, table.all_columns)
        )
        self.known_classes = len(predict.classes)
        self.target = self._code(result.threat.target)
        self.labels = np.array([self._code(label) for label in result.label.tolist()])
        self.witness_labels = np.array(
            [self._code(label) for label in result.witness_label.tolist()]
        )
        fixed = np.setdiff1d(np.arange(len(table.all_columns)), table.numeric)
        alike = table.data.shape == witnesses.data.shape and table.width == witnesses.width
        if not alike or (
            len(fixed) and not table.data.iloc[:, fixed].equals(witnesses.data.iloc[:, fixed])
        ):
            raise CheckFailed(
                "The witnesses differ from X in their columns, or in one that is text."
            )
        self.original = Predictor(predict.model, table, predict.classes)

    def _code(self, label: Any) -> int:
        return UNKNOWN if label is None else self.predict.code(label)

    def batch(self, index: np.ndarray, checker: Any) -> None:
        result, rows, labels = self.result, self.table.values(index), self.labels[index]
        lower, upper = result.lower[index], result.upper[index]
        found, proven = np.isfinite(upper), (lower > 0) & (result.evidence[index] == "certificate")
        self._witnesses(index[found], rows[found])
        # A proof without a target shows what the label is. Every other label is asked for.
        implied = checker is not None and checker.form.proves_labels and self.target == UNKNOWN
        asked = (labels != UNKNOWN) & ~(proven & implied)
        answers = self.original(rows[asked], index[asked])
        _require(index[asked], answers == labels[asked], "the model gives it another label")
        if proven.any():
            self._bounds(index[proven], rows[proven], checker)

    def _witnesses(self, index: np.ndarray, rows: np.ndarray) -> None:
        points, upper, labels = (
            self.witnesses.values(index),
            self.result.upper[index],
            self.labels[index],
        )
        inside = ((points >= self.low) & (points <= self.high)).all(axis=1)
        _require(index, inside, "its witness is outside the bounds")
        sizes = distances(rows, points, self.result.threat.norm)
        _require(
            index,
            np.abs(sizes - upper) <= 1e-12 * upper,
            "its witness is not at the distance `upper`",
        )
        answers = self.predict(points, index)
        flips = (answers != labels) & (answers != UNKNOWN) & (labels != UNKNOWN)
        flips &= (self.target == UNKNOWN) | (answers == self.target)
        _require(index, flips, "the model does not flip on its witness")
        _require(
            index,
            answers == self.witness_labels[index],
            "its witness gets another label than `witness_label`",
        )

    def _bounds(self, index: np.ndarray, rows: np.ndarray, checker: Any) -> None:
        certificates, labels, norm = (
            self.result._certificates,
            self.labels[index],
            self.result.threat.norm,
        )
        sound = ((rows >= self.low) & (rows <= self.high) & (np.abs(rows) < LARGEST)).all(axis=1)
        sound &= (labels >= 0) & (labels < self.known_classes) & (self.target < self.known_classes)
        _require(
            index,
            sound & (checker is not None and norm in checker.form.norms),
            "no proof can apply to it",
        )
        task = Task(
            rows=rows,
            labels=labels,
            norm=norm,
            low=self.low,
            high=self.high,
            target=self.target,
            dtype=self.table.dtype,
        )
        holds = checker.holds(task, self.result.lower[index], certificates.of(index))
        _require(index, holds, "its certificate does not prove its lower bound")
