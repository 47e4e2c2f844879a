"""Shares the rows out among threads, and runs the radius search of each (`_search/radius.py`)."""

from dataclasses import dataclass

import numpy as np

from standoff._core.clock import clock
from standoff._core.roundoff import LARGEST, inward
from standoff._core.workers import PerThread, Workers
from standoff._domains.rules import Rules
from standoff._families.expressions.form import ExpressionGraph
from standoff._families.expressions.problem import Box, Problem
from standoff._families.expressions.solve.search import query, radius_under
from standoff._families.expressions.solve.state import (
    BROKEN,
    CLOSED,
    FLIPS,
    MAY_FLIP,
    OUT_OF_MEMORY,
    OUT_OF_TIME,
    OUT_OF_WORK,
    Search,
    new_search,
)
from standoff._search.certificates import NO_PROOF, Proof, ProofRoom, joined
from standoff._search.radius import next_radius, next_step
from standoff._search.task import Brackets, Stop, Task

_FIRST_SIZE, _GAP = 0.05, 2e-5  # a proof ends this share under the cheapest flip
# A query that takes more work than this, plus some times all before it, gets a smaller radius.
_WORK_LIMIT, _WORK_LIMIT_TIMES = 1e6, 2
_ATTACK_SHARE = 0.3  # of that limit, after each query that fails
# Shares of the timeout. In many columns, a search by queries finds nearer witnesses with the rest.
_TIME, _CAUTIOUS_TIME = 0.65, 0.1
_GROWTH, _LEAST_WORK = 4.0, 1e5  # from one finished query to the next
_MOST_DOUBLINGS, _MOST_FAILURES, _MOST_CAUTIOUS_FAILURES = 14, 40, 5


class ExpressionSolver:
    """A cautious task gets no bounds, but witnesses that no rounding can undo."""

    def __init__(self, form: ExpressionGraph, rules: Rules, workers: Workers) -> None:
        self.problem, self.workers, self.room = Problem(form, rules), workers, ProofRoom()
        self._searches: PerThread[Search] = PerThread()

    def solve(self, task: Task) -> Brackets:
        found, form, typical = task.no_brackets(), self.problem.form, task.rules.costs.typical
        found.witness[:] = task.rows
        found.stop[:] = Stop.SINGLE if task.rules.dtype == np.float32 else Stop.FINISHED

        def work(row: int) -> None:
            search = self._searches.get(lambda: new_search(form, typical, self.workers.halt))
            started, radius_search = clock(), _RadiusSearch(self.problem, search, task, row)
            if radius_search.run() == OUT_OF_TIME:
                found.stop[row] = Stop.TIME
            if not task.cautious:
                found.lower[row], proof = radius_search.bound()
                if found.lower[row] > 0:
                    found.keep_proof(row, proof, self.room)
                task.advance(1)
            # A point that only may flip is worth the model's time if it is much the cheaper.
            doubtful, sure = search.incumbent_costs
            kind = FLIPS if task.cautious or sure <= doubtful * (1 + 1e-3) else MAY_FLIP
            if search.incumbent_costs[kind] < np.inf:
                found.found[row] = True
                found.witness[row] = _as_coordinates(search.incumbents[kind], task, row)
            found.seconds[row] = clock() - started

        self.workers.map(work, range(len(task.rows)))
        return found


@dataclass
class _Target:
    """How far the search for one class has come. Radii are sizes here, and not costs."""

    box: Box
    step: float
    proven: float = 0.0
    proof: Proof | None = NO_PROOF
    work: float = 0.0  # of the last query that finished
    reach: float = 0.0  # of the last attack
    doublings: int = 0
    failures: int = 0
    is_settled: bool = False


class _RadiusSearch:
    """The target class with the weakest proof is always queried next."""

    def __init__(self, problem: Problem, search: Search, task: Task, row: int) -> None:
        self.problem, self.search, self.task = problem, search, task
        self.deadline = clock() + task.timeout * (_CAUTIOUS_TIME if task.cautious else _TIME)
        self.wanted = FLIPS if task.cautious else MAY_FLIP
        self.goal = np.inf if task.budget is None else max(task.budget * (1 + 1e-7), 1e-100)
        self.enough = float(task.budget or 0.0) ** (1 + (task.norm == "l2"))
        shrink = 1 - _GAP * (1 + (task.norm == "l2"))
        self.under = (1.0, 0.5) if problem.counts_columns else (shrink, 0.0)
        self.costs, box = problem.of_row(task, row)
        first = self.goal if self.goal < np.inf else 1.0 if task.norm == "l0" else _FIRST_SIZE
        boxes = (problem.flipping(box, task, row, c) for c in problem.targets(task, row))
        self.targets, search.incumbent_costs[:] = [_Target(own, first) for own in boxes], np.inf

    def run(self) -> int:
        work, ended = 0.0, CLOSED
        while waiting := [target for target in self.targets if not target.is_settled]:
            target = min(waiting, key=lambda each: each.proven)
            limit = _WORK_LIMIT + _WORK_LIMIT_TIMES * work
            ended = self._verify(target, limit)
            work += self.search.report[1]
            if ended in (OUT_OF_WORK, OUT_OF_MEMORY):
                seed, size = 1 + abs(self.task.seed) + target.failures, min(target.reach, self.goal)
                ended = self._query(target, size, _ATTACK_SHARE * limit, seed % (1 << 62))
            if ended in (OUT_OF_TIME, BROKEN):
                break
        return ended

    def bound(self) -> tuple[float, Proof | None]:
        proofs = [target.proof for target in self.targets if target.proof is not None]
        steps, _, weights, _ = joined([NO_PROOF, *proofs])
        lower = min((target.proven for target in self.targets), default=np.inf)
        return lower, (steps, weights) if len(proofs) == len(self.targets) else None

    @property
    def _top(self) -> float:
        """The radius whose proof would end the search."""
        cost = radius_under(self.search.incumbent_costs[self.wanted], self.under, self.enough)
        return min(self.problem.size_over(max(cost, 0.0)), self.goal)

    def _query(self, target: _Target, size: float, work_limit: float, seed: int = 0) -> int:
        search, radius = self.search, self.problem.cost_under(size)
        search.low[0], search.high[0], search.nan[0] = target.box
        limits = self.enough, float(work_limit), self.deadline - clock()
        return query(search, self.costs, self.wanted, int(seed), radius, self.under, *limits)

    def _verify(self, target: _Target, work_limit: float) -> int:
        """Run one query, keep its proof, and choose the next step."""
        size, cautious = next_radius(target.proven, target.step, self._top), self.task.cautious
        if self._top == np.inf and (target.doublings > _MOST_DOUBLINGS or size > LARGEST):
            size = np.inf
        ended, proof = self._query(target, size, work_limit), self.search.proof
        radius, work, steps, weights = self.search.report.tolist()
        reached = self.problem.size_over(max(radius, 0.0))
        step = reached - target.proven
        if ended != CLOSED:
            target.failures, target.doublings = target.failures + 1, 0
            target.reach = 4 * max(target.reach, size)
            target.step = step / 2 if step < np.inf else target.step
            most = _MOST_CAUTIOUS_FAILURES if cautious else _MOST_FAILURES
            target.is_settled = target.failures > most or step <= _GAP * target.proven
            return ended
        if reached > target.proven:
            fits = steps <= len(proof.steps) and weights <= len(proof.weights)
            kept = proof.steps[: int(steps)].copy(), proof.weights[: int(weights)].copy()
            target.proven, target.proof = reached, kept if fits else None
        if work < _LEAST_WORK:
            target.step, target.doublings = 2 * step, target.doublings + 1
        else:
            target.step = next_step(step, work / max(target.work, _LEAST_WORK), _GROWTH)
        target.work, target.is_settled = work, target.proven >= self._top * (1 - 1e-9)
        return ended


def _as_coordinates(point: np.ndarray, task: Task, row: int) -> np.ndarray:
    """Set the flags of the blanks, and round away from the row to the witnesses' dtype."""
    rules, blank = task.rules, np.isnan(point)
    up, down = inward(point, point, rules.dtype)
    point = np.where(blank, 0.0, np.where(point > task.rows[row], up, down)) + 0.0
    point[rules.flags] = blank[rules.nullable]
    return point
