"""Proven lower bounds on added training rows. `poison` states them, and `check` repeats them."""

from typing import Any, NamedTuple

import numpy as np

from standoff._core.errors import StandoffError, Unsupported
from standoff._run.refits.examples import Examples, widened
from standoff._run.refits.planted_counts import Contest
from standoff._run.refits.planted_presence import PresenceContest
from standoff._run.refits.planting import Plot
from standoff._run.refits.reading import Bayes, Neighbours, read_planting
from standoff._search.task import UNKNOWN


class Bound(NamedTuple):
    """One added row is the trivial bound, given that a plain refit keeps the label."""

    rows: float = 1
    code: int = UNKNOWN  # the label for added rows that the proof found hardest to rule out
    contest: Contest | None = None
    terms: Any = None  # the column or spelling of each term in the contest
    unsupported: str = ""


class Prover:
    def __init__(self, plot: Plot, refit: Any) -> None:
        self.plot, self.unsupported = plot, ""
        self.reading: Neighbours | Bayes | None = None
        try:
            if plot.training.trainer.fit is not None:
                raise Unsupported("what fit= does")
            self.reading = self._checked(self._read(refit))
        except Unsupported as cause:
            self.unsupported = str(cause)

    def _read(self, model: Any) -> Neighbours | Bayes:
        return read_planting(model, self.plot.space, self.plot.rules, self.plot.length)

    def _checked(self, reading: Neighbours | Bayes) -> Neighbours | Bayes:
        """A bound from the wrong rows says nothing of the model. These models keep a record."""
        trainer, examples = self.plot.training.trainer, self.plot.training.examples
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
        reading, row = self.reading, self.plot.training.trainer.given(row)
        try:
            if isinstance(reading, Neighbours):
                features = reading.features(row)
                return Bound(*reading.form.fewest(features, label, target, self.plot.allowed))
            if isinstance(reading, Bayes):
                return self._by_counts(reading, row, label, target)
        except Unsupported as cause:
            return Bound(unsupported=str(cause))
        return Bound(unsupported=self.unsupported)

    def _by_counts(self, reading: Bayes, row: Any, label: int, target: int) -> Bound:
        """Some rival has to pass the label; a target has to pass every class."""
        (message, terms), everyone = reading.message(row), range(len(reading.form.masses))
        if target == UNKNOWN:
            pairs = [(rival, label) for rival in everyone if rival != label]
        else:
            pairs = [(target, holder) for holder in everyone if holder != target]
        if not pairs:
            return Bound(np.inf)
        kind = Contest if reading.cut is None else PresenceContest
        contests = [kind(reading.form, message, *pair, self.plot.allowed) for pair in pairs]
        totals = [sum(contest.fewest()) for contest in contests]
        at = int(np.argmin(totals) if target == UNKNOWN else np.argmax(totals))
        return Bound(max(totals[at], 1), contests[at].rival, contests[at], terms)


def _agree(one: Neighbours | Bayes, other: Neighbours | Bayes) -> bool:
    """Say whether two models were fitted on the same rows, but for rounding as in float32."""
    first, second = one.form.tally(), other.form.tally()
    noise = 1e-6 * np.median(abs(first))
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-6, atol=noise)
