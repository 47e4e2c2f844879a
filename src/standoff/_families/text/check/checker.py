"""Replays the branch-and-bound trees of `specification.py`, and bounds each leaf from its duals."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from standoff._core.family import Checker, Form
from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._domains.words import MOST_WORDS, WordRules
from standoff._families.text.allowed_range import AllowedRange, CountBox, CountTable, least_words
from standoff._families.text.form import LOG, WordCounts, WordScores
from standoff._families.text.specification import CUT, LEAF, Halfspace, disjuncts_of
from standoff._search.certificates import Proof
from standoff._search.task import Task

SLACK = 2.0**-42  # of the magnitude of a bound: NumPy sums in pairs, so few roundings add up

_Problem = TypeVar("_Problem")  # what a threat can do to one text


class Subproblem(NamedTuple):
    limits: dict[int, tuple[int, int]]  # by variable: its range
    least: float  # of S
    most: float


class TreeChecker(ABC, Generic[_Problem]):
    """Replays a certificate. What a variable is, and so a leaf's bound, is up to a subclass."""

    def __init__(self, form: WordScores, rules: WordRules, workers: Workers) -> None:
        self.form, self.allowed = form, AllowedRange(form.bag, rules)
        cached = lru_cache(max(4, (1 << 23) // form.bag.width))
        self._halfspace = cached(partial(Halfspace, form, self.allowed))

    def holds(self, task: Task[WordRules], lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        rows = zip(
            self._problems(task.rows), task.labels.tolist(), lower.tolist(), proofs, strict=True
        )
        return np.array([self._row_holds(task.target, *row) for row in rows], bool)

    @abstractmethod
    def _problems(self, rows: np.ndarray) -> Iterator[_Problem]: ...

    @abstractmethod
    def _most_useful(self, halfspace: Halfspace, problem: _Problem, /) -> int:
        """Return a number of words beyond which more cannot help."""

    @abstractmethod
    def _can_branch(self, problem: _Problem, words: int, variable: int, /) -> bool: ...

    @abstractmethod
    def _bound(
        self,
        halfspace: Halfspace,
        problem: _Problem,
        node: Subproblem,
        words: int,
        weights: Iterator[float],
        /,
    ) -> float:
        """Take a leaf's weights, and bound `A + b * N(S)` from above over its subproblem."""

    def _row_holds(
        self, target: int, problem: _Problem, label: int, lower: float, proof: Proof
    ) -> bool:
        if lower <= 1 or label == target:  # A text that is not edited keeps its label.
            return True
        if not np.isfinite(proof[1]).all():
            return False
        steps, weights = iter(proof[0].tolist()), iter(proof[1].tolist())
        try:
            for disjunct in disjuncts_of(self.form, label, target):
                multipliers, words = tuple([next(weights) for _ in disjunct]), next(steps)
                is_valid = min(multipliers) >= 0 and 0.5 < sum(multipliers) < 2
                if not (is_valid and 0 < words <= MOST_WORDS):
                    return False
                halfspace = self._halfspace(disjunct, multipliers)
                if words + 1 < lower and words < self._most_useful(halfspace, problem):
                    return False
                if not self._tree_holds(halfspace, problem, words, steps, weights):
                    return False
        except StopIteration:
            return False
        return True

    def _tree_holds(
        self,
        halfspace: Halfspace,
        problem: _Problem,
        words: int,
        steps: Iterator[int],
        weights: Iterator[float],
    ) -> bool:
        stack = [Subproblem({}, *halfspace.size_range())]
        while stack:
            limits, least, most = subproblem = stack.pop()
            step = next(steps)
            if step == LEAF:
                if not self._bound(halfspace, problem, subproblem, words, weights) < 0:
                    return False
            elif step == CUT and least <= (size := next(weights)) <= most:
                stack += [Subproblem(limits, size, most), Subproblem(limits, least, size)]
            elif step >= 0 and self._can_branch(problem, words, step):
                at, (low, high) = next(steps), limits.get(step, (-(1 << 50), 1 << 50))
                sides = (max(low, at + 1), high), (low, min(high, at))
                stack += [Subproblem(limits | {step: side}, least, most) for side in sides]
            else:
                return False
        return True


class WordChecker(TreeChecker[CountBox]):
    """For words that are appended or deleted. A variable is the perturbation of one count."""

    def _problems(self, rows: np.ndarray) -> Iterator[CountBox]:
        return self.allowed.boxes(rows)

    def _most_useful(self, halfspace: Halfspace, box: CountBox) -> int:
        return halfspace.most_useful_words(box)

    def _can_branch(self, box: CountBox, words: int, column: int) -> bool:
        return column < self.form.bag.width

    def _bound(
        self,
        halfspace: Halfspace,
        box: CountBox,
        node: Subproblem,
        words: int,
        weights: Iterator[float],
    ) -> float:
        mu, duals = next(weights), np.array([next(weights) for _ in self.allowed.per_word])
        return _bound_by_counts(halfspace, box, node, words, mu, duals)


def _bound_by_counts(
    halfspace: Halfspace, box: CountBox, node: Subproblem, words: int, mu: float, duals: np.ndarray
) -> float:
    allowed, (limits, least, most) = halfspace.allowed, node
    if duals.min() < 0 or abs(mu) > 1e100:
        return np.inf
    promising = _promising(halfspace, words, mu, duals)
    columns = np.union1d(promising, [*box.columns, *limits]).astype(int)
    counts, low, high = 0 * columns, -allowed.falls[columns], allowed.rises[columns]
    own = np.searchsorted(columns, box.columns)
    counts[own], low[own], high[own] = box[1:]
    for column, (floor, ceiling) in limits.items():
        k = np.searchsorted(columns, column)
        low[k], high[k] = max(low[k], floor), min(high[k], ceiling)
    knapsacks, forced = allowed.knapsacks[columns], abs(np.clip(0, low, high))
    capacity = words * allowed.per_word
    left = capacity - np.bincount(knapsacks, forced, len(duals)).astype(int)
    if (low > high).any() or left.min() < 0:
        return -np.inf
    room = forced + left[knapsacks]
    within = CountBox(columns, counts, np.maximum(low, -room), np.minimum(high, room))
    costs, best = duals[knapsacks], np.full(len(columns), -np.inf)
    for at, changes in _candidates(halfspace, within, mu, costs):
        gains, sizes = halfspace.sums(columns[at], counts[at], changes)
        np.maximum.at(best, at, gains + mu * sizes - costs[at] * abs(changes))
    top, magnitude = halfspace.norm_bound(mu, least, most)
    magnitude += halfspace.magnitude(box.counts, mu, int(capacity.sum())) + duals @ capacity
    return float(best.sum() + duals @ capacity + top + SLACK * magnitude)


def _promising(halfspace: Halfspace, words: int, mu: float, duals: np.ndarray) -> np.ndarray:
    """Return the counts that might gain more than their dual, starting from 0.

    m copies make a count's value v at most m and at least 1, and gain
    `v * (slope + mu * weight * v ** (power - 1))`.
    """
    allowed, (slopes, errors, weights) = halfspace.allowed, halfspace.terms
    bag, unit_gains = allowed.bag, abs(slopes) + errors if allowed.bag.signed else slopes
    if bag.power:
        most = words * allowed.per_word.max()
        longest = bag.term_frequency(most) if bag.power == 2 and mu > 0 else 1.0
        unit_gains = unit_gains + mu * longest * weights
    dual = duals[0] if len(duals) == 1 else duals[allowed.knapsacks]
    found = np.flatnonzero(unit_gains > dual)
    return found[(allowed.rises[found] > 0) | (allowed.falls[found] > 0)]


def _candidates(
    halfspace: Halfspace, box: CountBox, mu: float, duals: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield perturbations among which each count has its best, and the count of each."""
    columns, counts, low, high = box
    bag, (slopes, errors, weights) = halfspace.allowed.bag, halfspace.terms[:, columns]
    if bag.tf == LOG:
        # From c copies, one more gains at most `steepest / c`. Stop once that is under the dual.
        largest = bag.term_frequency(counts + high + 1)
        steepest = slopes.clip(min=0) + 2 * max(mu, 0) * weights * largest
        enough = np.minimum(steepest / duals.clip(min=1e-100), 1e9).astype(np.int64) + 2 - counts
        lengths = np.clip(enough.clip(min=0), low, high) - low + 1
        for some in np.array_split(np.arange(len(columns)), 1 + lengths.sum() // (1 << 20)):
            at, starts = np.repeat(some, lengths[some]), np.cumsum(lengths[some]) - lengths[some]
            yield at, low[at] + np.arange(len(at)) - np.repeat(starts, lengths[some])
        return
    # Otherwise its gain is made of lines or parabolas: try their ends, and the tops.
    changes = [low, high, 0 * counts, -counts, 1 - counts]
    for sign in (1, -1) if bag.power == 2 and mu < 0 else ():
        with np.errstate(over="ignore"):
            top = (slopes + sign * (errors - duals)) / (-2 * mu * weights) - counts
        changes += [np.floor(top.clip(low, high)).astype(np.int64) + step for step in (0, 1)]
    yield np.tile(np.arange(len(columns)), len(changes)), np.clip(changes, low, high).ravel()


class CountChecker:
    def __init__(
        self,
        checker_of: Callable[[Form, Rules, Workers], Checker],
        form: WordCounts,
        rules: WordRules,
        workers: Workers,
    ) -> None:
        self.table = CountTable(AllowedRange(form.bag, rules))
        self.checker = checker_of(form.classifier, self.table.rules, workers)

    def holds(self, task: Task[WordRules], lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        claims = np.array([weights[0] if len(weights) else 0.0 for _, weights in proofs])
        holds = lower <= least_words(claims)
        for index, _, counted in self.table.tasks(task):
            pinned = counted.pinned()
            holds[index[pinned]] = True
            asked = np.flatnonzero(~pinned & (lower[index] > 1) & holds[index])
            if len(rows := index[asked]):
                inner = [(proofs[row][0], proofs[row][1][1:]) for row in rows]
                holds[rows] = self.checker.holds(counted.part(asked), claims[rows], inner)
        return holds
