"""The verification query for texts: can an edit of k words reach one halfspace?

It is branch and bound (Land and Doig, 1960) over the integer counts, with the knapsack relaxation
as the bound. Under an L2 norm, `b * sqrt(S)` is replaced by a line above it, of slope `mu`: a
tangent where it is concave, and a secant where it is convex. A secant is tightened by branching on
the range of `S`.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from standoff._core.clock import clock
from standoff._domains.words import MOST_WORDS
from standoff._families.text.allowed_range import AllowedRange, CountBox
from standoff._families.text.solve.knapsack import CHANGE, COLUMN, HIGH, LOW, relax
from standoff._families.text.solve.radius_search import Verdict
from standoff._families.text.solve.spelling import Perturbation
from standoff._families.text.specification import CUT, LEAF, Halfspace

SLACK = 2.0**-34  # of the magnitude of a bound, for its rounding; the checker needs far less
_DUAL_STEPS = 12  # values of mu that are tried in one subproblem


class Relaxed(NamedTuple):
    """The relaxation's answer for one value of `mu`."""

    gain: float
    size: float
    margin: float  # of the integer `changes`
    changes: dict[int, int]
    split: tuple[int, int] | None
    weights: list[float]


class BranchAndBound(ABC):
    """The search. What a variable is, and so how a subproblem is relaxed, is up to a subclass."""

    root: np.ndarray  # the limits on the variables
    moves_per_word: int  # the most that one word changes the counts, in all

    def __init__(self, halfspace: Halfspace, knapsacks: int = 1) -> None:
        self.halfspace, self.allowed, self._knapsacks = halfspace, halfspace.allowed, knapsacks

    @abstractmethod
    def relaxed(self, words: int, given: np.ndarray, mu: float) -> Relaxed | None:
        """Return None if the limits take more words than that."""

    @abstractmethod
    def _branches(self, given: np.ndarray, column: int, at: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the limits for a value above `at`, and then for the others."""

    def _take_up(self, columns: np.ndarray, counts: np.ndarray) -> None:
        gains, sizes = self.halfspace.sums(columns, counts, 0)
        self._counts, self.size = counts, float(sizes.sum())
        self.margin = self.halfspace.margin(float(gains.sum()), self.size)

    def verify(self, words: int, max_nodes: int, deadline: float) -> Verdict[Perturbation]:
        """Find a counterexample of at most `words`, or prove that there is none."""
        steps: list[int] = []
        weights: list[float] = []
        stack, self._best = [(self.root, *self.halfspace.size_range())], -math.inf
        while stack:
            if (max_nodes := max_nodes - 1) < 0 or clock() > deadline:
                return Verdict(self._best)
            given, least, most = stack.pop()
            action, detail = self._solve_node(words, given, least, most)
            if action == "counterexample":
                return Verdict(detail.margin, counterexample=detail.changes)
            if action == "leaf":
                steps.append(LEAF)
                weights += detail
            elif action == "cut":
                steps.append(CUT)
                weights.append(detail)
                stack += [(given, detail, most), (given, least, detail)]
            elif detail is None:  # Only rounding stands between this subproblem and the halfspace.
                return Verdict(self._best)
            else:
                steps += detail
                stack += [(side, least, most) for side in self._branches(given, *detail)]
        return Verdict(self._best, proof=(steps, weights))

    def _solve_node(
        self, words: int, given: np.ndarray, least: float, most: float
    ) -> tuple[str, Any]:
        halfspace, power = self.halfspace, self.allowed.bag.power
        b, size = halfspace.intercept, max(self.size, halfspace.least_size)
        small = large = None  # points on either side of the best size
        for _ in range(_DUAL_STEPS):
            mu = norm_multiplier(halfspace, size, least, most)
            point = self.relaxed(words, given, mu)
            if point is None:
                return "leaf", [0.0] * (1 + self._knapsacks)
            self._best = max(self._best, point.margin)
            if point.margin >= 0:
                return "counterexample", point
            if self._refutes(point, words, mu, least, most):
                return "leaf", point.weights
            if power < 2 or b <= 0:
                within = least * (1 + 1e-9) < point.size < most * (1 - 1e-9)
                if power == 2 and within and halfspace.margin(point.gain, point.size) < 0:
                    return "cut", point.size
                if point.split is None and power == 2 and most == math.inf:
                    return "cut", 4 * least
                return "split", point.split
            small, large = (point, large) if point.size < size else (small, point)
            size, margin = _best_between(halfspace, small or point, large or point)
            if margin >= 0:
                break
        assert point is not None
        return "split", _difference(small or point, large or point)

    def _refutes(self, point: Relaxed, words: int, mu: float, least: float, most: float) -> bool:
        norm_bound, magnitude = self.halfspace.norm_bound(mu, least, most)
        if (bound := point.gain + mu * point.size + norm_bound) >= 0:
            return False
        magnitude += self.halfspace.magnitude(self._counts, mu, words * self.moves_per_word)
        return bound + SLACK * magnitude < 0


class Queues:
    """The counts that can change, in groups that differ only in their slopes."""

    def __init__(self, allowed: AllowedRange) -> None:
        rises, falls = allowed.rises, allowed.falls
        # Where a count can move both ways but not alike, no order of slopes says which is best.
        self.asymmetric = np.flatnonzero((rises != falls) & allowed.bag.signed)
        self.members = np.flatnonzero((rises > 0) & ((rises == falls) | (not allowed.bag.signed)))
        keys = [part[self.members] for part in (allowed.knapsacks, rises, allowed.bag.weights)]
        self.groups = np.zeros(len(self.members), np.int64)
        for key in keys:
            if len(key) and key.min() < key.max():
                values, codes = np.unique(key, return_inverse=True)
                self.groups = self.groups * len(values) + codes
        _, firsts, sizes = np.unique(self.groups, return_index=True, return_counts=True)
        firsts, ends = self.members[firsts], np.cumsum(sizes)
        fields = [ends - sizes, ends, allowed.knapsacks[firsts], -falls[firsts], rises[firsts]]
        self.table = np.ascontiguousarray(np.column_stack(fields), np.int64)
        width = allowed.bag.width
        self.scratch = np.zeros(width, bool), np.empty((width + 1, 8), np.int64), np.empty(width)


class CountSearch(BranchAndBound):
    """For words that are appended or deleted. A variable is the perturbation of one count."""

    def __init__(self, halfspace: Halfspace, queues: Queues) -> None:
        per_word = halfspace.allowed.per_word
        super().__init__(halfspace, len(per_word))
        self.queues, self.moves_per_word = queues, int(per_word.sum())
        self._duals, self._report = np.zeros(len(per_word)), np.zeros(6)
        self._box: CountBox | None = None

    def load(self, box: CountBox) -> float:
        """Take up a text. Return its margin."""
        if box is not self._box:
            self._box, self.root = box, np.array(box, np.int64)
            if len(self.queues.asymmetric):
                asymmetric = np.setdiff1d(self.queues.asymmetric, box.columns)
                self.root = np.hstack([self.root, self._absent(asymmetric)])
            self._take_up(box.columns, box.counts)
        return self.margin

    def prepare(self) -> None:
        """Sort the queues and compile the kernel, which no row should pay for."""
        if "_order" not in vars(self):
            self.relaxed(0, self.root, 0.0)

    def most_words(self, box: CountBox) -> tuple[int, int]:
        return self.halfspace.most_useful_words(box), MOST_WORDS

    def relaxed(self, words: int, given: np.ndarray, mu: float) -> Relaxed | None:
        allowed, (held, items, densities) = self.allowed, self.queues.scratch
        bag, table = allowed.bag, self.queues.table
        fixed = self.halfspace.terms, allowed.knapsacks, table, self._order, bag.tf, bag.power
        scratch = held, items, densities, self._duals, self._report
        count = relax(*fixed, mu, allowed.per_word, words, given, *scratch)
        if count < 0:
            return None
        gain, size, integer_gain, integer_size, column, at = self._report.tolist()
        return Relaxed(
            gain=gain,
            size=size,
            margin=self.halfspace.margin(integer_gain, integer_size),
            changes=dict(items[:count, COLUMN : CHANGE + 1 : CHANGE].tolist()),
            split=(int(column), int(at)) if column >= 0 else None,
            weights=[mu, *(dual * (1 + 1e-12) for dual in self._duals.tolist())],
        )

    def _branches(self, given: np.ndarray, column: int, at: int) -> tuple[np.ndarray, np.ndarray]:
        if column not in given[COLUMN]:
            given = np.hstack([given, self._absent(np.array([column]))])
        above, below, k = given.copy(), given.copy(), int((given[COLUMN] == column).argmax())
        above[LOW, k], below[HIGH, k] = at + 1, at
        return above, below

    def _absent(self, columns: np.ndarray) -> np.ndarray:
        low, high = -self.allowed.falls[columns], self.allowed.rises[columns]
        return np.array([columns, 0 * columns, low, high])

    @cached_property
    def _order(self) -> np.ndarray:
        slopes, errors, _ = self.halfspace.terms[:, self.queues.members]
        strengths = abs(slopes) + errors if self.allowed.bag.signed else slopes
        return self.queues.members[np.lexsort((-strengths, self.queues.groups))]


def norm_multiplier(halfspace: Halfspace, size: float, least: float, most: float) -> float:
    """Return the slope of a line above `b * N(S)`: its tangent at `size`, or its secant."""
    b, power = halfspace.intercept, halfspace.allowed.bag.power
    if power < 2:
        # A little above a negative `b`, so that the text with no terms does not tie.
        return power * max(b, b * (1 - 1e-6))
    return b / (2 * math.sqrt(size) if b > 0 else math.sqrt(least) + math.sqrt(most))


def _best_between(halfspace: Halfspace, small: Relaxed, large: Relaxed) -> tuple[float, float]:
    """Return the size at which a mixture of two points has its greatest margin, and that margin."""
    size, gain = large.size, large.gain
    if large.size > small.size and large.gain < small.gain:
        loss = (small.gain - large.gain) / (large.size - small.size)
        size = min(max((halfspace.intercept / (2 * loss)) ** 2, small.size), large.size)
        gain = small.gain - loss * (size - small.size)
    return max(size, halfspace.least_size / 4), gain + halfspace.intercept * math.sqrt(max(size, 0))


def _difference(first: Relaxed, second: Relaxed) -> tuple[int, int] | None:
    """Return a column and a value that separate two points, or else split one of them."""
    pairs = {
        column: (first.changes.get(column, 0), second.changes.get(column, 0))
        for column in first.changes | second.changes
    }
    column = max(pairs, key=lambda k: abs(pairs[k][0] - pairs[k][1]), default=-1)
    if column < 0 or pairs[column][0] == pairs[column][1]:
        return first.split or second.split
    return column, sum(pairs[column]) // 2
