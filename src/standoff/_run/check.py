"""`check`: re-prove a result from the model and the result alone."""

from typing import Any, NamedTuple

import numpy as np

from standoff._check import CHECKERS
from standoff._core.errors import CheckFailed, StandoffError, Unsupported
from standoff._core.poisoning import Poisoning
from standoff._core.result import Result
from standoff._core.table import Table, batches
from standoff._core.task import UNKNOWN, Task, is_flip
from standoff._core.workers import Workers
from standoff._forms import Form
from standoff._run import inputs
from standoff._run.job import subject_of
from standoff._run.refits.check import check_poisoning
from standoff._run.subject import Subject


class Checked(NamedTuple):
    proved: int  # bounds re-proved from their certificates
    skipped: int  # bounds above zero that have no certificate


def check(
    result: Result, model: Any, *, strict: bool = False, train: Any = None, fit: Any = None
) -> Checked:
    """Re-prove each lower bound, and have the model confirm each label and witness again.

    Raise `StandoffError` at the first claim that fails. With `strict=True`, a bound that has no
    certificate fails too. A result of `poison` needs `train=(X_train, y_train)`, and the same `fit`
    if it had one.
    """
    if not isinstance(result, Result):
        raise StandoffError(
            f"check takes a Result and then a model, not a {type(result).__name__}. "
            "For a saved result, call standoff.load first."
        )
    if isinstance(result, Poisoning):
        return Checked(check_poisoning(result, model, train, fit, _require), 0)
    model = inputs.classifier(model, result.X, result.output, result.threshold)
    try:
        threshold = inputs.checked_threshold(
            result.threshold, model, getattr(model, "classes_", None)
        )
        subject = subject_of(model, result.X, result.threat, threshold)
        table, witnesses = subject.space.table, subject.witnesses(result.witness)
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
        audit = _Audit(result, subject, witnesses, workers)
        for index in batches(everyone, subject.space.width):
            audit.batch(index)
    return Checked(int(certified.sum()), int(skipped.sum()))


def _form(result: Result, subject: Subject) -> Form | None:
    certificates = result._certificates
    if not certificates.method:
        return None
    if certificates.method not in CHECKERS:
        raise StandoffError(
            f"This result has {certificates.method!r} certificates, which this version of standoff "
            "cannot read. Upgrade standoff."
        )
    try:
        form = subject.read()
    except Unsupported:
        form = None
    if form is None or (form.method, form.fingerprint) != (
        certificates.method,
        certificates.fingerprint,
    ):
        raise CheckFailed(
            "This result was measured on another model. Pass that model, or measure this one."
        )
    return form if subject.threat.norm in form.norms else None


def _require(rows: np.ndarray, holds: Any, otherwise: str) -> None:
    if not holds.all():
        failed = rows[~holds]
        others = f" So do {len(failed) - 1} more." if len(failed) > 1 else ""
        raise CheckFailed(
            f"Row {failed[0]} fails: {otherwise}.{others} Do not rely on it; measure again."
        )


class _Audit:
    def __init__(
        self, result: Result, subject: Subject, witnesses: Table, workers: Workers
    ) -> None:
        self.result, self.subject, self.witnesses = result, subject, witnesses
        self.form = form = _form(result, subject)
        self.checker: Any = form and CHECKERS[form.method](form, subject.rules, workers)
        self.predict = subject.predictor(None if form is None else form.classes)
        self.target = subject.target(self.predict)
        self.labels = self.predict.codes(result.label)
        self.witness_labels = self.predict.codes(result.witness_label)
        if not subject.matches(witnesses):
            raise CheckFailed(
                "The witnesses differ from X in their columns, or in one that is text."
            )

    def batch(self, index: np.ndarray) -> None:
        result, rows, form = self.result, self.subject.space.values(index), self.form
        task = Task(
            rows=rows, labels=self.labels[index], rules=self.subject.rules, target=self.target
        )
        found = np.isfinite(result.upper[index])
        proven = (result.lower[index] > 0) & (result.evidence[index] == "certificate")
        sound = np.ones(len(index), bool)
        sound[list(self.subject.faults(rows, form))] = False
        _require(index, sound | ~(found | proven), "it breaks the threat's own rules")
        self._witnesses(index[found], task.part(found))
        searched = proven & ~task.pinned()
        implied = searched & (form is not None and form.proves_labels(task))
        asked = (task.labels != UNKNOWN) & ~implied
        answers = self.predict(rows[asked], index[asked])
        _require(index[asked], answers == task.labels[asked], "the model gives it another label")
        known = 0 if form is None else len(form.classes)
        applies = (task.labels >= 0) & (task.labels < known) & (self.target < known)
        _require(index, applies | ~proven, "no proof can apply to it")
        if form is not None and searched.any():
            index, task = index[searched], form.inputs.clipped(task.part(searched))
            holds = self.checker.holds(task, result.lower[index], result._certificates.of(index))
            _require(index, holds, "its certificate does not prove its lower bound")

    def _witnesses(self, index: np.ndarray, task: Task) -> None:
        points, upper = self.subject.space.values(index, self.witnesses), self.result.upper[index]
        inside = (task.rules.allowed(points, *task.limits) == points).all(axis=1)
        _require(index, inside, "its witness is outside the bounds, or breaks another rule")
        sizes = task.rules.sizes(task.rows, points)
        _require(
            index,
            np.abs(sizes - upper) <= 1e-12 * upper,
            "its witness is not at the distance `upper`",
        )
        answers = self.predict(points, index)
        refused = index[answers == UNKNOWN]
        cause = self.predict.refusals.get(refused[0], "no label") if len(refused) else ""
        _require(index, answers != UNKNOWN, f"the model refuses its witness ({cause})")
        flips = is_flip(answers, task.labels, self.target)
        _require(index, flips, "the model does not flip on its witness")
        _require(
            index,
            answers == self.witness_labels[index],
            "its witness gets another label than `witness_label`",
        )
