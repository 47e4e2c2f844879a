"""One run, counted up for the page."""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from standoff._core.labels import as_words
from standoff._core.threat import WORDS
from standoff._result.limits import Limit
from standoff._result.poisoning import Poisoning
from standoff._result.result import STATUSES, Result

_NOTES_SHOWN = 4


class Tally(NamedTuple):
    """Rows at one budget. `safe` includes `certified`, and `broken` includes `wrong`."""

    budget: float
    safe: int
    certified: int
    open: int
    broken: int


class Stop(NamedTuple):
    """The rows of one status, and their commonest notes: the words, the count and a first row."""

    status: str
    rows: int
    notes: list[tuple[str, int, int]]
    other_notes: int


class Run:
    def __init__(self, result: Result, title: str) -> None:
        if result.label.ndim > 1:
            truth = None if result.y is None else as_words(result.y)
            own, flipped = as_words(result.label), as_words(result.witness_label)
            result = replace(result, label=own, witness_label=flipped, y=truth)
        self.result, self.title, self.rows = result, title, len(result)
        self.unit, self.margins = result._unit(), result._margins()
        self.has_truth, self.origin = result.y is not None, result._origin
        self.is_poisoning = isinstance(result, Poisoning)
        self.is_text = result.threat.norm == WORDS
        self.stopped_at = self.origin.budget
        self.is_wrong = result._misclassified()
        self.wrong = int(self.is_wrong.sum())
        self.correct = int((result.label == result.y).sum()) if self.has_truth else None
        # The rows that an attack turned from right to wrong.
        self.flipped = np.flatnonzero(np.isfinite(result.upper) & ~self.is_wrong)
        self.stops = {status: self._stop(status) for status in STATUSES}
        self.exact, self.witnessed = int(result.exact.sum()), int(np.isfinite(result.upper).sum())
        bounded = result.lower > 0
        self.certified = int((bounded & (result.evidence == "certificate")).sum())
        self.uncertified = int(bounded.sum()) - self.certified
        self.unbounded = self.rows - int(bounded.sum())
        # Rows that have the target label are safe for nothing, and could hide that no other is.
        target = result.threat.target
        self._is_exposed = np.full(self.rows, target is None) | (result.label != target)
        self.at_target = self.rows - int(self._is_exposed.sum())
        self.unflippable = int(np.isinf(result.lower).sum())

    @cached_property
    def changes(self) -> Any:
        return self.result._changes()

    @property
    def median(self) -> tuple[float, float]:
        """Half the rows or more are safe below the first size, and as many broken by the second.

        Rows that have the target label are left out, unless there are no others.
        """
        rows = self._is_exposed | (self.at_target == self.rows)
        attacked = np.where(self.is_wrong, 0.0, self.result.upper)[rows]
        proven, middle = np.minimum(self.result.lower[rows], attacked), (len(attacked) - 1) // 2
        return float(np.sort(proven)[middle]), float(np.sort(attacked)[middle])

    def limits(self, budget: float | None) -> list[Limit]:
        return self.result._limits().listed(budget)

    def exposed_but_safe(self, budget: float) -> int:
        return int(np.sum((self.result.verdict(budget) == "safe") & self._is_exposed))

    def reach(self, budget: float | None) -> float:
        return self.margins.reach(budget, self.stops["decided"].rows > 0)

    def tally(self, budget: float) -> Tally:
        certified, safe, unbroken = (
            self.rows - int(np.searchsorted(ends, budget, "right"))
            for ends in (self.margins.certified, self.margins.proven, self.margins.attacked)
        )
        return Tally(budget, safe, certified, unbroken - safe, self.rows - unbroken)

    def _stop(self, status: str) -> Stop:
        rows = np.flatnonzero(self.result.status == status)
        notes = self.result.note[rows].tolist()
        common = Counter(filter(None, notes)).most_common()
        shown = [
            (" ".join(note.split()), count, int(rows[notes.index(note)]))
            for note, count in common[:_NOTES_SHOWN]
        ]
        return Stop(status, len(rows), shown, sum(n for _, n in common[_NOTES_SHOWN:]))
