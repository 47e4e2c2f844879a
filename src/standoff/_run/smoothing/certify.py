"""`measure` for a smoothed model: a label from `predict`, then a radius from fresh votes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import numpy as np

from standoff._core.clock import clock
from standoff._core.errors import StandoffError
from standoff._run.smoothing.confidence import Schedule
from standoff._run.smoothing.subject import SmoothedSubject
from standoff._run.smoothing.votes import Purpose, Voter
from standoff._search.task import UNKNOWN, Brackets, Stop

if TYPE_CHECKING:
    from standoff._run.job import Request
    from standoff._run.predictor import Predictor

_SAMPLED = "All the samples are drawn. More queries may raise the bound; no witness is sought."
_GAVE_UP = "Sampling stopped early, since the votes show that the bound will not reach the budget."
_ABSTAINS = (
    "It abstains: the votes do not show that the label has a majority, so there is no bound."
)


def require_own_options(request: "Request") -> None:
    """Refuse the options of `measure` that would do nothing for a smoothed model."""
    for name in ("threshold", "output"):
        if getattr(request, name) is not None:
            raise StandoffError(f"{name} says how the base model votes. Give it to smooth instead.")
    idle = [n for n in ("tolerance", "alternatives", "starts") if getattr(request, n) is not None]
    for name in idle + ["arithmetic"] * (request.arithmetic != "model"):
        raise StandoffError(
            f"{name} would do nothing for a smoothed model, whose bound comes from votes, with no "
            "solver and no attack. Leave it out."
        )


class Certifier:
    def __init__(self, subject: SmoothedSubject, queries: int, budget: float | None, seed: int):
        smoothing = subject.smoothed.smoothing
        samples, failure = queries - smoothing.samples, smoothing.failure_probability
        least = int(-np.log2(failure)) + 1  # so many votes, all alike, show a majority
        if samples < least:
            raise StandoffError(
                f"queries is {queries:,}, but {smoothing.samples:,} samples choose a row's label, "
                f"and a bound needs at least {least} more. Raise queries, or give smooth fewer "
                "samples."
            )
        self.subject, self.smoothed, self.seed = subject, subject.smoothed, seed
        self.schedule = Schedule(samples, failure, subject.stretch, budget)

    def digest(self) -> str:
        return self.subject.digest(self.schedule.looks, self.schedule.budget, self.seed)

    def brackets(
        self, predict: "Predictor", index: np.ndarray, advance: Callable[[int], None]
    ) -> Brackets:
        """Return these rows' labels and lower bounds. No witness is sought."""
        voter, known = cast(Voter, predict), Brackets.empty(np.full(len(index), UNKNOWN), 0)
        for places in voter.groups(np.arange(len(index))):
            started, before = clock(), voter.queries[index[places]]
            known.merge(places, self._sampled(voter, index[places]))
            spent = voter.queries[index[places]] - before
            known.seconds[places] = (clock() - started) * spent / max(1, spent.sum())
            advance(len(places))
        return known

    def _sampled(self, voter: Voter, index: np.ndarray) -> Brackets:
        known = Brackets.empty(voter.own_labels(index), 0)
        streams = voter.streams(index, Purpose.MEASURE, self.seed)
        votes, is_refused = np.zeros(len(index), np.int64), known.labels == UNKNOWN
        active, looks = np.flatnonzero(~is_refused), self.schedule.looks
        for look, samples in enumerate(np.diff([0, *looks]).tolist()):
            if len(active) == 0:
                break
            tally = voter.tally([streams[k] for k in active], index[active], samples)
            votes[active] += tally[np.arange(len(active)), known.labels[active]]
            is_refused[active] = tally[:, UNKNOWN] > 0
            known.lower[active] = self.schedule.radius(votes[active], look)
            known.stop[active] = Stop.QUERIES if look == len(looks) - 1 else Stop.DECIDED
            active = active[self.schedule.goes_on(votes[active], look) & ~is_refused[active]]
        for place in np.flatnonzero(is_refused).tolist():
            stop = Stop.FAULT if voter.failure is None else Stop.CUT_SHORT
            known.fault(place, voter.refusal(int(index[place])), stop)
        return known


def reasons_for_stopping(known: Brackets, decided: np.ndarray) -> list[tuple[np.ndarray, str, str]]:
    """Return the rows, status and note of each reason. The last that applies to a row is given."""
    sampled = known.stop == Stop.QUERIES
    return [
        (sampled, "limit", _SAMPLED),
        (known.stop == Stop.DECIDED, "limit", _GAVE_UP),
        (sampled & (known.lower == 0), "limit", _ABSTAINS),
        (decided, "decided", "Statistically safe at the budget."),
    ]
