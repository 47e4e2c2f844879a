"""`check`: re-prove a result from the model and the result alone."""

from copy import copy
from typing import Any, NamedTuple

import numpy as np

from standoff._core.errors import CheckFailed, StandoffError, Unsupported
from standoff._core.family import AnyForm
from standoff._core.workers import Workers
from standoff._domains.table import batches, sampled
from standoff._families.dispatch import METHODS, checker_of, in_arithmetic
from standoff._io.migrations import question_of
from standoff._result.poisoning import Poisoning
from standoff._result.result import Result
from standoff._run.batch import LABELS_COMPARED
from standoff._run.enumeration import check as enumeration
from standoff._run.job import subject_of
from standoff._run.refits.check import check_poisoning
from standoff._run.regression import RegressionPredictor, model_and_band
from standoff._run.smoothing.model import Smoothed
from standoff._run.smoothing.retest import retest
from standoff._run.subject import AnySubject
from standoff._search.task import UNKNOWN, Task, is_flip


class Checked(NamedTuple):
    proved: int  # bounds re-proved from their certificates
    skipped: int  # rows with no certificate, among them those whose bound is 0 for want of a proof


def check(
    result: Result, model: Any, *, strict: bool = False, train: Any = None, fit: Any = None
) -> Checked:
    """Re-prove each lower bound, and have the model confirm each label and witness again.

    Raise `StandoffError` at the first claim that fails. With `strict=True`, so does a run that is
    not finished, and a row with no certificate. A bound of 0 has none. It passes only where there
    is nothing to prove: in a row that is a fault, lies on the boundary, or is broken at the run's
    budget. A result of `poison` needs `train=(X_train, y_train)`, and the same `fit` if it had one.
    A smoothed model's statistical bounds are tested against fresh noise, and count as skipped.
    """
    if not isinstance(result, Result):
        raise StandoffError(
            f"check takes a Result and then a model, not a {type(result).__name__}. "
            "For a saved result, call standoff.load first."
        )
    if isinstance(result, Poisoning):
        return Checked(check_poisoning(result, model, train, fit, _require), 0)
    if result.smoothing is not None or isinstance(model, Smoothed):
        retest(result, model, _require)
        if strict:
            raise CheckFailed("This result has no certificate, since its bounds are statistical.")
        return Checked(0, int(np.sum(result.status != "fault")))
    layout, result = result._layout(), result._flat()
    model, band = model_and_band(model, result, layout)
    try:
        X, threat = question_of(result)
        subject = subject_of(model, X, threat, result.threshold, is_new=False, band=band)
        rows, witnesses = subject.space, subject.witnesses(result.witness)
    except StandoffError as error:
        raise CheckFailed(f"This result is for another model. {error}") from None
    if len({len(rows), len(witnesses), len(result.lower), len(result.upper)}) > 1:
        raise CheckFailed("The result's rows, witnesses and bounds differ in number.")
    everyone = np.arange(len(rows))
    certified, claimed = result._certified(), result.lower > 0
    budget, waiting = result._origin.budget, result._origin.waiting
    needs_none = (result.status == "fault") | result.exact
    is_unproven = result._origin.unsupported and not certified.any()
    if budget is not None and not is_unproven:
        needs_none |= result.upper <= budget
    skipped = ~certified & (claimed | ~needs_none)
    _require(
        everyone, (result.lower >= 0) & (result.lower <= result.upper), "its bracket is upside down"
    )
    is_proof = ~np.isin(result.evidence, ("none", "statistical"))
    _require(everyone, ~claimed | is_proof, "its lower bound has no evidence")
    if result._plans is not None:
        has_none = result._plans.complete & (result._plans.counts() == 0)
        _require(everyone, ~has_none | np.isinf(result.lower), "nothing shows that it has no plan")
    with Workers(-1) as workers:
        audit = _Audit(result, subject, witnesses, workers)
        plans = [*map(audit.of_plans, result._plans.as_results(result) if result._plans else ())]
        for index in batches(everyone, subject.space.width):
            audit.batch(index, plans)
    if strict:
        if len(waiting):
            raise CheckFailed(
                f"The run is not finished: {len(waiting):,} of its {len(result):,} rows were not "
                "reached. Run it again to go on."
            )
        if is_unproven and skipped.any():
            raise CheckFailed(
                "This result has no certificate, since standoff cannot reason about "
                f"{result._origin.unsupported}."
            )
        _require(everyone, ~skipped, "its lower bound has no certificate")
        if (result.status == "fault").all():
            raise CheckFailed("No row of this result could be measured, so it proves nothing.")
    return Checked(int(certified.sum()), int(skipped.sum()))


def _form(result: Result, subject: AnySubject) -> AnyForm | None:
    certificates = result._certificates
    # A network that the first release could not read has another fingerprint now that it is read.
    was_unread = result._origin.format == 1 and certificates.method == "network"
    was_unread = was_unread and (result.status == "unsupported").any() and not result.lower.any()
    if not certificates.method or was_unread:
        return None
    if certificates.method not in METHODS:
        raise StandoffError(
            f"This result has {certificates.method!r} certificates, which this version of standoff "
            "cannot read. Upgrade standoff."
        )
    try:
        form = in_arithmetic(subject.read(), result.arithmetic)
    except Unsupported as cause:
        raise CheckFailed(
            f"The certificates cannot be checked, since standoff cannot reason about {cause}. "
            "Either this is another model, or its libraries differ from those of the run: "
            f"{', '.join(map(' '.join, result._origin.versions.items()))}."
        ) from None
    # The checker of "separable" also takes the "curved" proofs that these models once got.
    methods = {form.method, "curved"} if form.method == "separable" else {form.method}
    if certificates.method not in methods or form.fingerprint != certificates.fingerprint:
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
        self, result: Result, subject: AnySubject, witnesses: Any, workers: Workers
    ) -> None:
        self.subject = subject
        self.form = form = _form(result, subject)
        self.checker: Any = form and checker_of(form, subject.rules, workers)
        self.predict = subject.predictor(None if form is None else form.classes)
        if result.label.ndim > 1:
            self.predict.expect_several_labels()
        if isinstance(self.predict, RegressionPredictor):
            if result.score is None or result.witness_score is None:
                raise CheckFailed("This result is for another model, which is a classifier.")
            self.predict.own[:] = result.score
        self.target = subject.target(self.predict)
        self.labels = self.predict.codes(result.label)
        self._take_witnesses(result, witnesses)

    def of_plans(self, plans: Result) -> "_Audit":
        """Return the audit of the same rows, with one plan of each for its witness."""
        audit = copy(self)
        audit._take_witnesses(plans, self.subject.witnesses(plans.witness))
        return audit

    def _take_witnesses(self, result: Result, witnesses: Any) -> None:
        self.result, self.witnesses, subject = result, witnesses, self.subject
        self.witness_labels = self.predict.codes(result.witness_label)
        if not subject.matches(witnesses):
            raise CheckFailed(
                "The witnesses differ from X in their columns, or in one that is text."
                + " Or they are not the floats of its grid." * (subject.threat.step is not None)
                + " Or a derived column does not follow its rule." * bool(subject.threat.rules)
            )

    def batch(self, index: np.ndarray, plans: "list[_Audit]") -> None:
        result, rows, form = self.result, self.subject.space.values(index), self.form
        task = Task(
            rows=rows,
            labels=self.labels[index],
            rules=self.subject.rules,
            target=self.target,
            classes=self.predict.classes,
            predictions=self.predict.predictions(index),
        )
        found = np.isfinite(result.upper[index])
        proven = (result.lower[index] > 0) & (result.evidence[index] == "certificate")
        sound = np.ones(len(index), bool)
        sound[list(self.subject.faults(rows, form))] = False
        _require(index, sound | ~(found | proven), "it breaks the threat's own rules")
        self._predictions(index[task.labels != UNKNOWN])
        self._witnesses(index[found], task.part(found))
        self._plans(index, task, plans)
        enumerated = proven & result._certificates.by_enumeration(index)
        proven &= ~enumerated
        searched = proven & ~self.subject.pinned(task)
        implied = searched & (form is not None and form.proves_labels(task))
        implied[sampled(np.arange(len(index)), LABELS_COMPARED)] = False
        asked = (task.labels != UNKNOWN) & (~implied | self.predict.is_quick)
        answers = self.predict.own_labels(index[asked])
        _require(index[asked], answers == task.labels[asked], "the model gives it another label")
        known = 0 if form is None else len(form.classes) or len(task.classes)
        applies = (task.labels >= 0) & (task.labels < known) & (self.target < known)
        _require(index, applies | ~proven, "no proof can apply to it")
        if len(at := index[enumerated]):
            claims = task.part(enumerated), result.lower[at], result._certificates.of(at)
            holds = enumeration.holds(self.predict, at, *claims)
            _require(at, holds, "the model does not keep its label on every change under `lower`")
        if form is not None and searched.any():
            index, task = index[searched], task.part(searched)
            holds = self.checker.holds(task, result.lower[index], result._certificates.of(index))
            _require(index, holds, "its certificate does not prove its lower bound")

    def _plans(self, index: np.ndarray, task: Task[Any], plans: "list[_Audit]") -> None:
        """Each is a witness. They are in order, and none changes all the columns of another."""
        earlier: list[np.ndarray] = []
        least = np.where(np.isfinite(self.result.upper), self.result.lower, np.inf)[index]
        for number, audit in enumerate(plans, 1):
            cost = audit.result.upper[index]
            has = np.isfinite(cost)
            _require(index, cost >= least, f"its plan {number} is out of order")
            try:
                audit._predictions(index[has])
                audit._witnesses(index[has], task.part(has))
            except CheckFailed as failure:
                raise CheckFailed(f"In plan {number}: {failure}") from None
            points = self.subject.space.values(index, audit.witnesses)
            rows, coordinates = np.nonzero(task.rules.changed(task.rows, points))
            columns = np.zeros(points.shape, bool)
            columns[rows, task.rules.column[coordinates]] = True
            for other in earlier:
                differ = (columns > other).any(axis=1) & (other > columns).any(axis=1)
                _require(index, differ | ~has, "one of its plans has all the columns of another")
            least, earlier = cost, [*earlier, columns]

    def _predictions(self, index: np.ndarray) -> None:
        """A regressor's bands lie around its stored predictions, so those must be the model's."""
        result, predict = self.result, self.predict
        if not isinstance(predict, RegressionPredictor):
            return
        found = index[np.isfinite(result.upper[index])]
        for rows, points, stored, name in (
            (index, np.empty((len(index), 0)), result.score, "score"),
            (
                found,
                self.subject.space.values(found, self.witnesses),
                result.witness_score,
                "witness_score",
            ),
        ):
            assert stored is not None
            agrees = predict.agrees(predict.values([points], rows), stored[rows], rows)
            is_unknown = np.isnan(stored[rows]) & (name == "witness_score")
            _require(rows, agrees | is_unknown, f"the model does not predict its `{name}`")

    def _witnesses(self, index: np.ndarray, task: Task[Any]) -> None:
        points, upper = self.subject.space.values(index, self.witnesses), self.result.upper[index]
        unmoved = self.subject.project(task, points, np.arange(len(index))) == points
        inside = unmoved.all(axis=tuple(range(1, points.ndim)))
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
