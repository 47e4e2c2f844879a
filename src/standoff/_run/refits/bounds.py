"""The inputs that `poison` attacks: their labels, what counts as a flip, and the lower bounds.

`poison` states these bounds, and `check` works them out again.
"""

from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline

from standoff._core.errors import StandoffError, Unsupported, plain
from standoff._run.refits.examples import Examples, row_count, taken, widened
from standoff._run.refits.injection import Injection
from standoff._run.refits.naive_bayes import BernoulliSubproblem, MultinomialSubproblem
from standoff._run.refits.reading import Bayes, Neighbours, read_refittable
from standoff._run.refits.trainer import RefitFailed
from standoff._search.task import UNKNOWN

_REFIT_TOLERANCE = 0.1


class Bound(NamedTuple):
    """One added row is the trivial bound, given that a plain refit keeps the label."""

    rows: float = 1
    code: int = UNKNOWN  # the label for added rows that the proof found hardest to rule out
    subproblem: MultinomialSubproblem | None = None
    terms: Any = None  # the column or spelling of each term in the subproblem
    unsupported: str = ""


class Prover:
    def __init__(self, injection: Injection, refit: Any) -> None:
        self.injection, self.unsupported = injection, ""
        self.reading: Neighbours | Bayes | None = None
        try:
            if injection.training.trainer.fit is not None:
                raise Unsupported("what fit= does")
            self.reading = self._checked(self._read(refit))
        except Unsupported as cause:
            self.unsupported = str(cause)

    def _read(self, model: Any) -> Neighbours | Bayes:
        return read_refittable(
            model, self.injection.space, self.injection.rules, self.injection.length
        )

    def _checked(self, reading: Neighbours | Bayes) -> Neighbours | Bayes:
        """A bound from the wrong rows says nothing of the model. These models keep a record."""
        trainer, examples = self.injection.training.trainer, self.injection.training.examples
        if not _agree(reading, self._read(trainer.model)):
            raise StandoffError(
                "The model holds other rows or counts than a refit on X_train and y_train does. "
                "Pass the rows and labels that it was fitted on. If fit had weights, pass fit=."
            )
        # One added row of float64 widens them all, and a value can then cross a threshold.
        if (X := widened(examples.X)) is not examples.X:
            wide = trainer.refit(Examples(X, examples.y))
            if not _agree(reading, self._read(wide)):
                raise Unsupported("training rows that the model reads differently as float64")
        return reading

    def bound(self, row: Any, label: int, target: int) -> Bound:
        """Bound one row, in its container, to which the plain refit gives this label."""
        reading, row = self.reading, self.injection.training.trainer.given(row)
        try:
            if isinstance(reading, Neighbours):
                features = reading.features(row)
                return Bound(*reading.form.fewest(features, label, target, self.injection.allowed))
            if isinstance(reading, Bayes):
                return self._by_counts(reading, row, label, target)
        except Unsupported as cause:
            return Bound(unsupported=str(cause))
        return Bound(unsupported=self.unsupported)

    def _by_counts(self, reading: Bayes, row: Any, label: int, target: int) -> Bound:
        """Some other class has to pass the label; a target has to pass every class."""
        (message, terms), everyone = reading.message(row), range(len(reading.form.masses))
        if target == UNKNOWN:
            pairs = [(other, label) for other in everyone if other != label]
        else:
            pairs = [(target, other) for other in everyone if other != target]
        if not pairs:
            return Bound(np.inf)
        kind = MultinomialSubproblem if reading.cut is None else BernoulliSubproblem
        subproblems = [kind(reading.form, message, *pair, self.injection.allowed) for pair in pairs]
        totals = [sum(subproblem.fewest()) for subproblem in subproblems]
        at = int(np.argmin(totals) if target == UNKNOWN else np.argmax(totals))
        return Bound(max(totals[at], 1), subproblems[at].target, subproblems[at], terms)


def _agree(one: Neighbours | Bayes, other: Neighbours | Bayes) -> bool:
    """Say whether two models were fitted on the same rows, but for rounding as in float32."""
    first, second = one.form.checksum(), other.form.checksum()
    noise = 1e-6 * np.median(abs(first))
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-6, atol=noise)


class Targets:
    """`labels` are the model's own, and `plain_labels` those of a refit with nothing added."""

    def __init__(self, injection: Injection, X: Any) -> None:
        training = injection.training
        self.injection, self.X, self.trainer, self.target = (
            injection,
            X,
            training.trainer,
            injection.threat.target,
        )
        _require_same_count(training.model, len(training.examples))
        self.plain, self.refusals = training.plain_refit(_REFIT_TOLERANCE), dict[int, str]()
        everyone = np.arange(row_count(X))
        self.labels = self._labels(self.trainer.model, everyone)
        self.plain_labels = self._labels(self.plain, everyone)
        if len(self.refusals) == len(everyone):
            raise StandoffError(f"The model refused every row of X. {self.refusals[0]}")
        self._prover = Prover(injection, self.plain)

    def _labels(self, model: Any, rows: np.ndarray) -> list[Any]:
        """One bad row must not sink the others, so find it."""
        try:
            return list(self.trainer.labels(model, taken(self.X, rows)).tolist())
        except RefitFailed as error:
            if len(rows) == 1:
                self.refusals[int(rows[0])] = str(error).partition(". ")[2].partition("\n")[0]
                return [None]
        return [label for half in np.array_split(rows, 2) for label in self._labels(model, half)]

    def row(self, row: int) -> Any:
        return taken(self.X, np.array([row]))

    def code(self, label: Any) -> int:
        """An abstention comes after the classes."""
        classes = self.trainer.classes.tolist()
        return classes.index(label) if label in classes else len(classes)

    def label_after(self, row: int, added: Examples) -> Any:
        """Return the row's label from a real refit with these rows, or raise `RefitFailed`."""
        refit = self.trainer.refit(self.injection.training.examples + added)
        return plain(self.trainer.labels(refit, self.row(row))[0])

    def is_flip(self, row: int, label: Any) -> bool:
        return bool(label != self.labels[row] and (self.target is None or label == self.target))

    def bound(self, row: int) -> Bound:
        label, refitted = self.labels[row], self.plain_labels[row]
        if row in self.refusals or self.is_flip(row, refitted):
            return Bound(0)
        if self.target is not None and label == self.target:
            return Bound(np.inf)
        target = UNKNOWN if self.target is None else self.code(self.target)
        return self._prover.bound(self.row(row), self.code(refitted), target)


def _require_same_count(model: Any, rows: int) -> None:
    """Some models remember how many rows they had. A sampler in a pipeline changes that number."""
    last = model[-1] if type(model) is Pipeline else model
    fitted = getattr(getattr(last, "neighbors_", last), "n_samples_fit_", rows)
    if fitted != rows:
        raise StandoffError(
            f"The model was fitted on {fitted:,} rows, but X_train has {rows:,}. "
            "Pass the rows that it was fitted on."
        )
