"""The cheapest flips of one row whose sets of changed columns do not contain one another.

Let `c(S)` be the least cost of a flip that changes only the columns `S`. A *plan* is a cheapest
flip on a set with no needless column: `c(T) > c(S)` for each proper subset `T`. Plans are taken in
order of cost. A later one cannot contain an earlier one, and is passed over if a listed one
contains it.

The search is best-first, as in Lawler's method for the k best solutions. Its frontier holds the
largest sets that contain no plan met so far, each with its cheapest flip. The cheapest of these is
the next plan. Each set that contains it then gives way to those that lack one of its columns.

A set of columns is an int, with one bit for each.
"""

from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np

MOST_SETS = 1024  # in one row's frontier
_TIE = 1 + 1e-9  # costs within this factor are equal


class Subproblem(NamedTuple):
    """The search for a row's cheapest flip that changes only the `free` columns."""

    free: int
    start: np.ndarray  # a flip with one more column, which may still flip once that is put back


class Solution(NamedTuple):
    """The bracket of a subproblem, and the witness if `cost` is finite."""

    lower: float
    cost: float
    exact: bool
    changed: int
    witness: np.ndarray
    label: int

    def leaves_nothing_under(self, cost: float) -> bool:
        return self.exact or self.lower > cost


class FoundPlan(NamedTuple):
    cost: float
    exact: bool  # proven to have no needless column, and no cheaper plan that could take its place
    witness: np.ndarray
    label: int
    score: float = np.nan


class Plans(NamedTuple):
    """One row's plans, the cheapest first."""

    listed: list[FoundPlan]
    complete: bool  # proven to be all that there are

    def with_labels(self, codes: np.ndarray) -> "Plans":
        return self._replace(listed=[p._replace(label=int(codes[p.label])) for p in self.listed])

    def merit(self) -> tuple[int, int, float]:
        """Order two tries at one row: by what they prove, then by their plans."""
        proven = self.complete + sum(plan.exact for plan in self.listed)
        return proven, len(self.listed), -sum(plan.cost for plan in self.listed)


class Enumeration:
    """Lists the plans of one row. The caller solves the subproblems, and may stop at any time."""

    def __init__(self, first: Solution, columns: int, count: int) -> None:
        """`first` is the solution with all the `columns` free. `count` plans are wanted."""
        self._first, self._count, self._frontier = first, count, {columns: first}
        self._listed: list[Solution] = []
        self._proven, self._complete = True, False

    def steps(self) -> Generator[list[Subproblem], list[Solution], None]:
        """Yield subproblems that can be solved together, and receive their solutions."""
        while self._frontier:
            best = min(self._frontier.values(), key=_cost_and_size)
            self._proven &= all(s.leaves_nothing_under(best.cost) for s in self._frontier.values())
            if best.cost == np.inf:
                break
            if not self._is_in_a_plan(best.changed):
                best = yield from self._without_needless_changes(best)
            if not self._is_in_a_plan(best.changed):
                self._listed.append(best._replace(exact=self._proven))
            if len(self._listed) == self._count:
                return
            unsolved = self._exclude(best.changed)
            if len(self._frontier) + len(unsolved) > MOST_SETS:
                return
            if unsolved:
                solutions = yield unsolved
                self._frontier.update(zip((each.free for each in unsolved), solutions, strict=True))
        self._complete = self._proven

    def plans(self) -> Plans:
        """Return the plans so far. Where brackets are open, they were not found in order."""
        listed = self._listed or [self._first._replace(exact=False)] * (self._first.cost < np.inf)
        plans = (FoundPlan(s.cost, s.exact, s.witness, s.label) for s in listed)
        return Plans(sorted(plans, key=lambda plan: plan.cost), self._complete)

    def _without_needless_changes(
        self, plan: Solution
    ) -> Generator[list[Subproblem], list[Solution], Solution]:
        needed, most = 0, plan.cost * _TIE  # a column that a set needs, its subsets need too
        while plan.changed.bit_count() > 1 and (doubted := [*_members(plan.changed & ~needed)]):
            solutions = yield [Subproblem(plan.changed ^ one, plan.witness) for one in doubted]
            self._proven &= all(s.cost <= most or s.leaves_nothing_under(most) for s in solutions)
            needed |= sum(one for one, s in zip(doubted, solutions, strict=True) if s.cost > most)
            tied = [solution for solution in solutions if solution.cost <= most]
            plan = min(tied, key=lambda solution: solution.changed.bit_count(), default=plan)
        return plan

    def _exclude(self, columns: int) -> list[Subproblem]:
        """Split the sets that contain these columns. Return the parts that are left to solve."""
        split = {free: s for free, s in self._frontier.items() if _is_within(columns, free)}
        kept = [free for free in self._frontier if free not in split]
        unsolved = []
        for free, solution in split.items():
            del self._frontier[free]
            for one in _members(columns):
                part = free ^ one
                if self._is_in_a_plan(part) or any(_is_within(part, other) for other in kept):
                    continue
                if solution.changed & one:
                    unsolved.append(Subproblem(part, solution.witness))
                else:
                    self._frontier[part] = solution
        return unsolved

    def _is_in_a_plan(self, columns: int) -> bool:
        return any(_is_within(columns, plan.changed) for plan in self._listed)


def _cost_and_size(solution: Solution) -> tuple[float, int]:
    return solution.cost, solution.changed.bit_count()


def _is_within(part: int, whole: int) -> bool:
    return part & whole == part


def _members(columns: int) -> Iterator[int]:
    while columns:
        yield (lowest := columns & -columns)
        columns ^= lowest
