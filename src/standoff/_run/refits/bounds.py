"""The inputs that `poison` attacks: their labels, what counts as a flip, and the lower bounds.

`poison` states these bounds, and `check` works them out again.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline

from standoff._core.errors import StandoffError, Unsupported, plain
from standoff._core.kl_neighbors import KLNeighborsClassifier
from standoff._core.partition_ensemble import PartitionEnsemble
from standoff._domains.space import Space
from standoff._preprocess.steps import require_unchanged
from standoff._run.refits.examples import Examples, row_count, taken, widened
from standoff._run.refits.injection import Injection
from standoff._run.refits.naive_bayes import (
    BayesCounts,
    BernoulliSubproblem,
    MultinomialSubproblem,
    read_bayes,
)
from standoff._run.refits.neighbors import NeighborVotes, read_neighbors
from standoff._run.refits.partitions import PartitionVotes
from standoff._run.refits.trainer import RefitFailed
from standoff._search.task import UNKNOWN

_REFIT_TOLERANCE = 0.1

_Form = NeighborVotes | BayesCounts


class Bound(NamedTuple):
    """One added row is the trivial bound, given that a plain refit keeps the label."""

    rows: float = 1
    code: int = UNKNOWN  # the label for added rows that the proof found hardest to rule out
    subproblem: MultinomialSubproblem | None = None
    terms: Any = None  # the column or spelling of each term in the subproblem
    unsupported: str = ""


class Targets:
    """`labels` are the model's own, and `plain_labels` those of a refit with nothing added."""

    def __init__(self, injection: Injection, X: Any) -> None:
        training = injection.training
        self.injection, self.X = injection, X
        self.trainer, self.target = training.trainer, injection.threat.target
        _require_same_count(training.model, len(training.examples))
        self.plain, self.refusals = training.plain_refit(_REFIT_TOLERANCE), dict[int, str]()
        ask, model = partial(self._answers, np.arange(row_count(X))), self.trainer.model
        self._votes = None
        if type(model) is type(self.plain) is PartitionEnsemble and "predict" not in vars(model):
            self._votes = PartitionVotes(training, self.plain, X, ask)
            self.labels, self.plain_labels = self._votes.labels()
        else:
            self.labels = ask(partial(self.trainer.labels, model))
            self.plain_labels = ask(partial(self.trainer.labels, self.plain))
        if len(self.refusals) == row_count(X):
            raise StandoffError(f"The model refused every row of X. {self.refusals[0]}")
        self._form: _Form | PartitionVotes | None = None
        try:
            self._form = self._checked_form()
        except Unsupported as cause:
            self._unsupported = str(cause)

    def _checked_form(self) -> _Form | PartitionVotes:
        """A bound from the wrong rows says nothing of the model. These models keep a record."""
        injection, examples = self.injection, self.injection.training.examples
        if self.trainer.fit is not None:
            raise Unsupported("what fit= does")
        if self._votes is not None:
            self._votes.require_repeatable()
            return self._votes
        form = _read(self.plain, injection)
        if not _agree(form, _read(self.trainer.model, injection)):
            raise StandoffError(
                "The model holds other rows or counts than a refit on X_train and y_train does. "
                "Pass the rows and labels that it was fitted on. If fit had weights, pass fit=."
            )
        # One added row of float64 widens them all, and a value can then cross a threshold.
        if (X := widened(examples.X)) is not examples.X:
            wide = self.trainer.refit(Examples(X, examples.y))
            if not _agree(form, _read(wide, injection)):
                raise Unsupported("training rows that the model reads differently as float64")
        return form

    def _answers(self, rows: np.ndarray, ask: Callable[[Any], np.ndarray]) -> list[Any]:
        """One bad row must not sink the others, so find it."""
        try:
            return list(ask(taken(self.X, rows)).tolist())
        except RefitFailed as error:
            if len(rows) == 1:
                self.refusals[int(rows[0])] = str(error).partition(". ")[2].partition("\n")[0]
                return [None]
        return [own for half in np.array_split(rows, 2) for own in self._answers(half, ask)]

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
        if isinstance(self._form, PartitionVotes):
            return Bound(*self._form.fewest(row, target, len(self.injection.allowed) > 1))
        given, code = self.trainer.given(self.row(row)), self.code(refitted)
        try:
            if isinstance(self._form, NeighborVotes):
                return Bound(*self._form.fewest(given, code, target, self.injection.allowed))
            if isinstance(self._form, BayesCounts):
                return self._by_counts(self._form, given, code, target)
        except Unsupported as cause:
            return Bound(unsupported=str(cause))
        return Bound(unsupported=self._unsupported)

    def _by_counts(self, form: BayesCounts, row: Any, label: int, target: int) -> Bound:
        """Some other class has to pass the label; a target has to pass every class."""
        (message, terms), everyone = form.message(row), range(len(form.masses))
        if target == UNKNOWN:
            pairs = [(other, label) for other in everyone if other != label]
        else:
            pairs = [(target, other) for other in everyone if other != target]
        if not pairs:
            return Bound(np.inf)
        kind = MultinomialSubproblem if form.cut is None else BernoulliSubproblem
        subproblems = [kind(form, message, *pair, self.injection.allowed) for pair in pairs]
        totals = [sum(subproblem.fewest()) for subproblem in subproblems]
        at = int(np.argmin(totals) if target == UNKNOWN else np.argmax(totals))
        return Bound(max(totals[at], 1), subproblems[at].target, subproblems[at], terms)


def _require_same_count(model: Any, rows: int) -> None:
    """Some models remember how many rows they had. A sampler in a pipeline changes that number."""
    last = model[-1] if type(model) is Pipeline else model
    fitted = getattr(getattr(last, "neighbors_", last), "n_samples_fit_", rows)
    if fitted != rows:
        raise StandoffError(
            f"The model was fitted on {fitted:,} rows, but X_train has {rows:,}. "
            "Pass the rows that it was fitted on."
        )


def _read(model: Any, injection: Injection) -> _Form:
    """Read a fitted model for which injected rows can be counted, or raise `Unsupported`."""
    *steps, classifier = _parts(model)
    kind, space, length = type(classifier), injection.space, injection.length
    # Only then do the rules on a coordinate hold for the model's column in the same place.
    all_numbers = isinstance(space, Space) and space.table.width == len(space.table.all_columns)
    if kind in (KNeighborsClassifier, KLNeighborsClassifier):
        return read_neighbors(classifier, steps, injection.rules if all_numbers else None)
    if kind is PartitionEnsemble and steps:
        raise Unsupported("steps in front of a PartitionEnsemble (put them in its estimator)")
    if not (steps or all_numbers):
        raise Unsupported(f"a refit of {kind.__name__} on columns that are not numbers")
    if kind is BernoulliNB and length is None:
        length = classifier.n_features_in_
    if kind in (MultinomialNB, ComplementNB, BernoulliNB) and length is not None:
        return read_bayes(classifier, steps, injection.rules, length)
    raise Unsupported(f"a refit of {kind.__name__}")


def _parts(model: Any) -> list[Any]:
    require_unchanged(model)
    if type(model) is not Pipeline:
        return [model]
    return [p for _, step in model.steps if step not in (None, "passthrough") for p in _parts(step)]


def _agree(one: _Form, other: _Form) -> bool:
    """Say whether two models were fitted on the same rows, but for rounding as in float32."""
    first, second = one.checksum(), other.checksum()
    noise = 1e-6 * np.median(abs(first))
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-6, atol=noise)
