"""Whether k words can cross one wall: branch and bound on `knapsack.relax`."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from standoff._core.clock import clock
from standoff._families.text.bag import Leeway, Tally
from standoff._families.text.form import CUT, LEAF, Wall
from standoff._families.text.solve.knapsack import CHANGE, HIGH, LOW, PLACE, relax

SLACK = 2.0**-34  # of the magnitude of a bound, for its rounding; the checker needs far less
_TILTS = 12  # that are tried in one case


class Outcome(NamedTuple):
    """With neither a solution nor a proof, the effort ran out."""

    margin: float  # roughly the best that this many words reach
    solution: Any = None
    proof: tuple[list[int], list[float]] | None = None


class _Point(NamedTuple):
    """The relaxation's answer for one tilt."""

    gain: float
    size: float
    margin: float  # of the whole `changes`
    changes: dict[int, int]
    split: tuple[int, int] | None
    weights: list[float]


class Queues:
    """The counts that can change, in groups that differ only in their slopes."""

    def __init__(self, leeway: Leeway) -> None:
        rises, falls = leeway.rises, leeway.falls
        # Where a count can move both ways but not alike, no order of slopes says which is best.
        self.loose = np.flatnonzero((rises != falls) & leeway.bag.signed)
        self.members = np.flatnonzero((rises > 0) & ((rises == falls) | (not leeway.bag.signed)))
        keys = [part[self.members] for part in (leeway.kinds, rises, leeway.bag.weights)]
        self.groups = np.zeros(len(self.members), np.int64)
        for key in keys:
            if len(key) and key.min() < key.max():
                values, codes = np.unique(key, return_inverse=True)
                self.groups = self.groups * len(values) + codes
        _, firsts, sizes = np.unique(self.groups, return_index=True, return_counts=True)
        firsts, ends = self.members[firsts], np.cumsum(sizes)
        columns = [ends - sizes, ends, leeway.kinds[firsts], -falls[firsts], rises[firsts]]
        self.table = np.ascontiguousarray(np.column_stack(columns), np.int64)
        width = leeway.bag.width
        self.scratch = np.zeros(width, bool), np.empty((width + 1, 8), np.int64), np.empty(width)


class Cases:
    def __init__(self, wall: Wall, queues: Queues) -> None:
        self.wall, self.queues, self.leeway = wall, queues, wall.leeway
        self._prices, self._report = np.zeros(len(wall.leeway.steps)), np.zeros(6)
        self._tally: Tally | None = None

    def load(self, tally: Tally) -> float:
        """Take up a text. Return its margin."""
        if tally is not self._tally:
            self._tally, self._given = tally, np.array(tally, np.int64)
            if len(self.queues.loose):
                loose = np.setdiff1d(self.queues.loose, tally.places)
                self._given = np.hstack([self._given, self._absent(loose)])
            gains, sizes = self.wall.sums(tally.places, tally.counts, 0)
            self.size = float(sizes.sum())
            self._margin = self.wall.margin(float(gains.sum()), self.size)
        return self._margin

    def prepare(self) -> None:
        """Sort the queues and compile the kernel, which no row should pay for."""
        if "_order" not in vars(self):
            self._relaxed(0, self._given, 0.0)

    def attempt(self, words: int, effort: int, deadline: float) -> Outcome:
        """Find changes of at most `words` that cross the wall, or prove that there are none."""
        steps: list[int] = []
        weights: list[float] = []
        waiting, self._best = [(self._given, *self.wall.first_range())], -math.inf
        while waiting:
            if (effort := effort - 1) < 0 or clock() > deadline:
                return Outcome(self._best)
            given, least, most = waiting.pop()
            verdict, detail = self._examine(words, given, least, most)
            if verdict == "crossed":
                return Outcome(detail.margin, solution=detail.changes)
            if verdict == "leaf":
                steps.append(LEAF)
                weights += detail
            elif verdict == "cut":
                steps.append(CUT)
                weights.append(detail)
                waiting += [(given, detail, most), (given, least, detail)]
            elif detail is None:  # Only rounding stands between this case and the wall.
                return Outcome(self._best)
            else:
                steps += detail
                waiting += [(side, least, most) for side in self._sides(given, *detail)]
        return Outcome(self._best, proof=(steps, weights))

    def _examine(self, words: int, given: np.ndarray, least: float, most: float) -> tuple[str, Any]:
        wall, power = self.wall, self.leeway.bag.power
        b, size = wall.intercept, max(self.size, wall.least_size)
        small = large = None  # points on either side of the best size
        for _ in range(_TILTS):
            tilt = first_tilt(wall, size, least, most)
            point = self._relaxed(words, given, tilt)
            if point is None:
                return "leaf", [0.0] * (1 + len(self._prices))
            self._best = max(self._best, point.margin)
            if point.margin >= 0:
                return "crossed", point
            if self._refutes(point, words, tilt, least, most):
                return "leaf", point.weights
            if power < 2 or b <= 0:
                within = least * (1 + 1e-9) < point.size < most * (1 - 1e-9)
                if power == 2 and within and wall.margin(point.gain, point.size) < 0:
                    return "cut", point.size
                if point.split is None and power == 2 and most == math.inf:
                    return "cut", 4 * least
                return "split", point.split
            small, large = (point, large) if point.size < size else (small, point)
            size, margin = _best_between(wall, small or point, large or point)
            if margin >= 0:
                break
        assert point is not None
        return "split", _difference(small or point, large or point)

    def _refutes(self, point: _Point, words: int, tilt: float, least: float, most: float) -> bool:
        ceiling, magnitude = self.wall.ceiling(tilt, least, most)
        if (bound := point.gain + tilt * point.size + ceiling) >= 0:
            return False
        assert self._tally is not None
        magnitude += self.wall.magnitude(self._tally, tilt, words * int(self.leeway.steps.sum()))
        return bound + SLACK * magnitude < 0

    def _relaxed(self, words: int, given: np.ndarray, tilt: float) -> _Point | None:
        leeway, (held, items, slopes) = self.leeway, self.queues.scratch
        fixed: Any = self.wall.terms, leeway.kinds, self.queues.table, self._order
        case: Any = leeway.bag.curve, leeway.bag.power, tilt, leeway.steps, words, given
        scratch: Any = held, items, slopes, self._prices, self._report
        count = relax(*fixed, *case, *scratch)
        if count < 0:
            return None
        gain, size, whole_gain, whole_size, place, at = self._report.tolist()
        return _Point(
            gain=gain,
            size=size,
            margin=self.wall.margin(whole_gain, whole_size),
            changes=dict(items[:count, PLACE : CHANGE + 1 : CHANGE].tolist()),
            split=(int(place), int(at)) if place >= 0 else None,
            weights=[tilt, *(price * (1 + 1e-12) for price in self._prices.tolist())],
        )

    def _sides(self, given: np.ndarray, place: int, at: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the limits for a change above `at`, and then for the others."""
        if place not in given[PLACE]:
            given = np.hstack([given, self._absent(np.array([place]))])
        above, below, k = given.copy(), given.copy(), int((given[PLACE] == place).argmax())
        above[LOW, k], below[HIGH, k] = at + 1, at
        return above, below

    def _absent(self, places: np.ndarray) -> np.ndarray:
        return np.array([places, 0 * places, -self.leeway.falls[places], self.leeway.rises[places]])

    @cached_property
    def _order(self) -> np.ndarray:
        slopes, errors, _ = self.wall.terms[:, self.queues.members]
        strengths = abs(slopes) + errors if self.leeway.bag.signed else slopes
        return self.queues.members[np.lexsort((-strengths, self.queues.groups))]


def first_tilt(wall: Wall, size: float, least: float, most: float) -> float:
    """Return the slope of a line above `b * N(S)`: its tangent at `size`, or its chord."""
    b, power = wall.intercept, wall.leeway.bag.power
    if power < 2:
        # A little above a negative `b`, so that the text with no terms does not tie.
        return power * max(b, b * (1 - 1e-6))
    return b / (2 * math.sqrt(size) if b > 0 else math.sqrt(least) + math.sqrt(most))


def _best_between(wall: Wall, small: _Point, large: _Point) -> tuple[float, float]:
    """Return the size at which a mixture of two points comes nearest the wall, and its margin."""
    size, gain = large.size, large.gain
    if large.size > small.size and large.gain < small.gain:
        loss = (small.gain - large.gain) / (large.size - small.size)
        size = min(max((wall.intercept / (2 * loss)) ** 2, small.size), large.size)
        gain = small.gain - loss * (size - small.size)
    return max(size, wall.least_size / 4), gain + wall.intercept * math.sqrt(max(size, 0))


def _difference(first: _Point, second: _Point) -> tuple[int, int] | None:
    """Return a count and a change of it that part two points, or else split one of them."""
    pairs = {
        place: (first.changes.get(place, 0), second.changes.get(place, 0))
        for place in first.changes | second.changes
    }
    place = max(pairs, key=lambda k: abs(pairs[k][0] - pairs[k][1]), default=-1)
    if place < 0 or pairs[place][0] == pairs[place][1]:
        return first.split or second.split
    return place, sum(pairs[place]) // 2
