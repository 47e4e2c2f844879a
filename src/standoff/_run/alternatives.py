"""`alternatives=`: enumerating the plans of a batch's rows, in step with each other.

`_search/plans.py` says which sets of columns to try. Each try is the row's own task with the other
columns held, so every family solves it, and the model confirms it, as any other. A round takes the
tries of many rows as one batch.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from standoff._core.clock import clock
from standoff._core.family import Solver
from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._domains.table import batches, with_part
from standoff._families.dispatch import solver_of
from standoff._result.result import is_exact
from standoff._run.batch import Batch
from standoff._run.job import Job
from standoff._run.oracle import is_black_box
from standoff._run.predictor import Predictor
from standoff._search.plans import Enumeration, Plans, Solution, Subproblem
from standoff._search.task import UNKNOWN, Brackets, Task

_CELLS = 1 << 15  # in the rows that go together; each may hold a witness for every set
_PER_ROUND = 16  # subproblems of one row
_LEAST_QUERIES = 40  # for one subproblem of a black box


class PlanSearch:
    """Each plan that is asked for gives a row as much time and as many queries again."""

    def __init__(self, job: Job, workers: Workers, attack: Callable[[Batch], None]) -> None:
        self.job, self.attack, self.rules = job, attack, job.settings.rules
        self.columns = _Columns(self.rules)
        # A box cannot forbid filling or blanking, so that takes a solver with rules of its own.
        self._solver = lru_cache(64)(partial(self._new_solver, workers))

    def add_plans(self, batch: Batch) -> None:
        """Give the batch's brackets their plans. A row's first plan becomes its witness."""
        known = batch.known
        rows = np.setdiff1d(np.flatnonzero(known.labels != UNKNOWN), list(known.faults)).astype(int)
        for group in batches(rows, batch.task.rows.shape[1], _CELLS):
            known.plans.update(zip(group.tolist(), self._enumerate(batch, group), strict=True))
        if not np.isnan(known.scores).all():
            _score(batch)
        if firsts := {row: plans.listed[0] for row, plans in known.plans.items() if plans.listed}:
            rows = np.array([*firsts])
            costs, _, points, labels, scores = zip(*firsts.values(), strict=True)
            known.witness = with_part(known.witness, rows, np.array(points))
            known.upper[rows], known.witness_labels[rows] = costs, labels
            known.witness_scores[rows] = scores

    def _enumerate(self, batch: Batch, rows: np.ndarray) -> list[Plans]:
        job, predict, count = self.job, batch.predict, self.job.alternatives
        firsts = self._solutions(batch.task, batch.known, rows)
        searches = [_Search(Enumeration(first, self.columns.all, count)) for first in firsts]
        is_opaque = job.proving_form is None
        is_timed = not is_black_box(predict, is_opaque)
        seconds = np.full(len(rows), count * job.settings.timeout)
        ceilings = predict.queries[batch.index[rows]] + min(count * job.queries, 1 << 61)
        while predict.failure is None:
            # A round may use only a share of what is left, since more rounds will follow.
            queries = (ceilings - predict.queries[batch.index[rows]]) // (count + 1)
            sizes = np.array([min(len(search.waiting), _PER_ROUND) for search in searches])
            sizes *= (seconds > 0) & ((queries >= sizes * _LEAST_QUERIES) | (not is_opaque))
            if len(going := np.flatnonzero(sizes)) == 0:
                break
            started, owners = clock(), np.repeat(going, sizes[going])
            subproblems = [searches[k].waiting.popleft() for k in owners.tolist()]
            timeout = float(seconds[going].sum()) / len(owners) / (count + 1)
            solutions, spent = self._round(
                batch, rows[owners], subproblems, timeout, max(0, int(queries[going].min()))
            )
            for k, solution in zip(owners.tolist(), solutions, strict=True):
                searches[k].take(solution)
            spent = np.bincount(owners, spent.clip((clock() - started) / len(owners)), len(rows))
            batch.known.seconds[rows] += spent
            seconds -= spent * is_timed
        return [search.enumeration.plans() for search in searches]

    def _round(
        self,
        batch: Batch,
        rows: np.ndarray,
        subproblems: list[Subproblem],
        timeout: float,
        queries: int,
    ) -> tuple[list[Solution], np.ndarray]:
        """Solve a subproblem of each of these rows, which repeat. Return their seconds too."""
        held = self.columns.held([each.free for each in subproblems])
        task = replace(
            batch.task_of(np.arange(len(batch.index))).part(rows),
            held=held,
            timeout=timeout,
            advance=lambda count: None,
        )
        starts = np.where(held, task.rows, np.array([each.start for each in subproblems]))
        numbers, seconds = self.rules.fillable[0], np.zeros(len(rows))
        solutions: dict[int, Solution] = {}
        patterns, which = np.unique(held[:, numbers], axis=0, return_inverse=True)
        with _counting_afresh(batch.predict, np.unique(batch.index[rows])):
            for k, pattern in enumerate(patterns):
                at, fixed = np.flatnonzero(which.ravel() == k), tuple(numbers[pattern].tolist())
                own = replace(task.part(at), rules=self._with_blanks_fixed(fixed))
                tries = Batch(own, batch.index[rows[at]], batch.predict, queries)
                self._solve(tries, fixed, starts[at])
                found = self._solutions(own, tries.known, np.arange(len(at)))
                solutions.update(zip(at.tolist(), found, strict=True))
                seconds[at] = tries.known.seconds
        return [solutions[k] for k in range(len(rows))], seconds

    def _solve(self, tries: Batch, fixed: tuple[int, ...], starts: np.ndarray) -> None:
        """Where the solver leaves a bracket open, try the start, and then an attack."""
        if (form := self.job.proving_form) is not None:
            tries.solve(self._solver(fixed), form)
        if len(rows := np.flatnonzero(~is_exact(tries.known.lower, tries.known.upper))):
            tries.confirm(rows, starts[rows], partial(tries.predict, owners=tries.index[rows]))
        self.attack(tries)

    def _new_solver(self, workers: Workers, fixed: tuple[int, ...]) -> Solver:
        assert self.job.form is not None
        return solver_of(self.job.form, self._with_blanks_fixed(fixed), workers)

    def _with_blanks_fixed(self, numbers: tuple[int, ...]) -> Rules:
        return self.rules.with_blanks_fixed(np.array(numbers)) if numbers else self.rules

    def _solutions(self, task: Task, known: Brackets, rows: np.ndarray) -> list[Solution]:
        lower, upper, points = known.lower[rows], known.upper[rows], known.witness[rows]
        changed = self.rules.changed(task.rows[rows], points) & np.isfinite(upper)[:, None]
        ends = lower.tolist(), upper.tolist(), is_exact(lower, upper).tolist()
        witnesses, labels = map(np.copy, points), known.witness_labels[rows].tolist()
        return list(map(Solution, *ends, self.columns.sets(changed), witnesses, labels))


class _Search:
    """One row's enumeration, and the subproblems of its latest step that are left to solve."""

    def __init__(self, enumeration: Enumeration) -> None:
        self.enumeration, self._steps = enumeration, enumeration.steps()
        self.waiting: deque[Subproblem] = deque()
        self._begin(next(self._steps, []))

    def take(self, solution: Solution) -> None:
        self._solved.append(solution)
        if len(self._solved) == self._asked:
            try:
                self._begin(self._steps.send(self._solved))
            except StopIteration:
                return

    def _begin(self, subproblems: list[Subproblem]) -> None:
        self._solved: list[Solution] = []
        self._asked = len(subproblems)
        self.waiting.extend(subproblems)


class _Columns:
    """Between sets of the columns that can change, as bits, and masks over the coordinates."""

    def __init__(self, rules: Rules) -> None:
        firsts = np.union1d(rules.column[rules.movable], rules.fillable[0])
        self._is_listed, self._count = np.isin(rules.column, firsts), len(firsts)
        self._bit = firsts.searchsorted(rules.column) * self._is_listed  # of each coordinate
        self.all = (1 << self._count) - 1

    def sets(self, marked: np.ndarray) -> list[int]:
        bits = np.zeros((len(marked), self._count), bool)
        rows, coordinates = np.nonzero(marked & self._is_listed)
        bits[rows, self._bit[coordinates]] = True
        return [int.from_bytes(line, "little") for line in np.packbits(bits, 1, "little")]

    def held(self, sets: list[int]) -> np.ndarray:
        """Mark the coordinates of all other columns. One that follows others is never held."""
        packed = b"".join(free.to_bytes(-(-self._count // 8), "little") for free in sets)
        lines = np.frombuffer(packed, np.uint8).reshape(len(sets), -1)
        return self._is_listed & (np.unpackbits(lines, 1, bitorder="little")[:, self._bit] == 0)


@contextmanager
def _counting_afresh(predict: Predictor, index: np.ndarray) -> Iterator[None]:
    """Count these rows' queries from 0 for a while, so that one limit suits them all."""
    before, predict.queries[index] = predict.queries[index], 0
    try:
        yield
    finally:
        predict.queries[index] += before


def _score(batch: Batch) -> None:
    known = batch.known
    places = [(row, k) for row, plans in known.plans.items() for k in range(len(plans.listed))]
    if places:
        rows, owners = np.unique([row for row, _ in places], return_inverse=True)
        points = np.array([known.plans[row].listed[k].witness for row, k in places])
        _, scores = batch.predict.reported(batch.index[rows], known.labels[rows], owners, points)
        for (row, k), score in zip(places, scores.tolist(), strict=True):
            known.plans[row].listed[k] = known.plans[row].listed[k]._replace(score=score)
