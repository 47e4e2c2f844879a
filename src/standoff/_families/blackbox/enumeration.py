"""Trying every change to one input in order of size, which bounds the smallest that flips it.

If the model keeps its label on every change under some size, that size is a lower bound. A size is
begun only if the queries suffice for all of its changes, since a part of them proves nothing more.

A search is a generator that yields its questions, so that those of many inputs go to the model in
one batch. `_run/enumeration/enumerator.py` answers them, through `Trial.record`.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from enum import IntEnum
from itertools import islice
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from standoff._core.clock import clock
from standoff._domains.neighbourhood import Change, Neighbourhood
from standoff._search.task import UNKNOWN, Stop

_MOST_LISTED = 1 << 20
_LISTED_PER_QUERY = 4  # since changes that break a rule cost no query
_FEWEST_ASKED, _MOST_ASKED = 8, 1024  # at once


class Outcome(IntEnum):
    KEPT = 0  # no flip
    FLIPPED = 1
    REFUSED = 2
    FORBIDDEN = 3  # by a rule between columns, so the model is not asked


class Question(NamedTuple):
    changes: list[Change]
    scored: bool = False  # margins are wanted. Otherwise outcomes are, and margins may come too.


class Answers(NamedTuple):
    """Arrays with an entry for each change. What the model was not asked, or lacks, is None."""

    labels: Any
    outcomes: Any
    margins: Any


Search = Iterator[Question]


class Trial:
    """What is known of one input's neighbourhood. No change is asked about twice."""

    def __init__(
        self, changes: Neighbourhood, queries: int, budget: float | None, tried: float, upper: float
    ) -> None:
        """The changes under `tried` are known not to flip, and one of size `upper` to flip."""
        self.changes, self.left, self.upper = changes, queries, upper
        self.budget = np.inf if budget is None else budget
        self.enough = budget or 0.0  # a flip of this size ends the search
        self.outcomes: dict[Change, Outcome] = {}
        self.margins: dict[Change, float] = {}  # how far the best flip's score is from the lead
        self.best: Change | None = None
        self.best_label = UNKNOWN
        self.stop, self.deadline = Stop.QUERIES, np.inf
        self.passed = 0  # of the listed changes, so many from the first on do not flip
        self._tried, self._unlisted = tried, iter(changes)
        self._most_listed = min(max(_LISTED_PER_QUERY * queries, 4096), _MOST_LISTED)
        self._listed: list[tuple[float, Any]] = []
        self._list_more()
        self._advance()

    @property
    def lower(self) -> float:
        return self._listed[min(self.passed, len(self._listed) - 1)][0]

    @property
    def is_settled(self) -> bool:
        return not self.would_gain(self.lower)

    def would_gain(self, size: float) -> bool:
        """Say whether the changes of this size still matter."""
        return self.upper > self.enough and size < self.upper * (1 - 1e-9) and size <= self.budget

    def kept(self) -> list[tuple[float, Change]]:
        """Return the changes, with their sizes, on whose answers the bound rests."""
        under = self._listed[: bisect_left(self._listed, self.lower, key=itemgetter(0))]
        return [entry for entry in under if self.outcomes.get(entry[1]) is Outcome.KEPT]

    def record(self, changes: list[Change], answers: Answers) -> None:
        labels, outcomes, margins = answers
        if margins is not None:
            self.margins.update(zip(changes, margins.tolist(), strict=True))
        if outcomes is None:
            return
        known = list(Outcome)
        self.outcomes.update(zip(changes, (known[k] for k in outcomes.tolist()), strict=True))
        for place in np.flatnonzero(outcomes == Outcome.FLIPPED).tolist():
            if (size := self.changes.size(changes[place])) < self.upper:
                self.best, self.best_label, self.upper = changes[place], labels[place], size
        self._advance()

    def exhaust(
        self, keep: int = 0, up_to: float = np.inf, key: Callable[[Change], Any] | None = None
    ) -> Search:
        """Try the changes up to some size. `key` orders those of one size, the likeliest first.

        It leaves `keep` queries, unless with those it can be sure to settle the input.
        """
        while not self.is_settled and self.lower <= up_to and not self._is_stuck():
            count = min(max(_FEWEST_ASKED, self.passed // 2), _MOST_ASKED)
            if (end := self._whole_sizes(self.left - keep, count)[0]) == self.passed:
                if keep == 0 or not self._whole_sizes(self.left, np.inf)[1]:
                    return
                keep = 0
                continue
            listed = self._listed[self.passed : end]
            if key is not None:
                listed.sort(key=lambda entry: (entry[0], key(entry[1])))
            waiting, asked = (change for _, change in listed if change not in self.outcomes), 0
            while not self.is_settled and (some := list(islice(waiting, max(count, asked // 4)))):
                yield Question(some)
                asked += len(some)
            self._advance()

    def _is_stuck(self) -> bool:
        """Say whether the next change is one that no query can get past, and if so, note why."""
        if not self._has(self.passed):
            return True
        change = self._listed[self.passed][1]
        if change is None or self.outcomes.get(change) is Outcome.REFUSED:
            self.stop = Stop.UNLISTED if change is None else Stop.UNANSWERED
            return True
        return False

    def _whole_sizes(self, queries: int, wanted: float) -> tuple[int, bool]:
        """Find where in the list to stop, for at least `wanted` and at most `queries` questions.

        That is between two sizes. Also say whether the input would then be settled.
        """
        end, unasked, place = self.passed, 0, self.passed
        while unasked <= queries and self._has(place):
            size, change = self._listed[place]
            if change is None or (place > self.passed and size > self._listed[place - 1][0]):
                end, settles = place, not self.would_gain(size)
                if settles or change is None or unasked >= wanted:
                    return end, settles
            unasked += change not in self.outcomes
            place += 1
        return end, False

    def _advance(self) -> None:
        while self._has(self.passed):
            size, change = self._listed[self.passed]
            is_passed = self.outcomes.get(change) in (Outcome.KEPT, Outcome.FORBIDDEN)
            if change is None or not (is_passed or size < self._tried):
                return
            self.passed += 1

    def _has(self, place: int) -> bool:
        """List the changes as far as this place, if time and memory allow."""
        if place == len(self._listed):
            if clock() > self.deadline:
                self.stop = Stop.TIME
            elif place >= self._most_listed:
                self.stop = Stop.MEMORY if place >= _MOST_LISTED else Stop.QUERIES
            else:
                self._list_more()
        return place < len(self._listed)

    def _list_more(self) -> None:
        more = list(islice(self._unlisted, min(16 + len(self._listed), 1024)))
        self._listed += more
        if self.changes.obeys is not None and (new := [c for _, c in more if c is not None]):
            broken = np.flatnonzero(~self.changes.obeys(self.changes.points(new)))
            self.outcomes.update((new[k], Outcome.FORBIDDEN) for k in broken.tolist())
