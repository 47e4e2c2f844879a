"""Shares the rows out among threads, and turns each one's cells and costs into a bracket."""

from collections import deque
from contextlib import suppress

import numpy as np

from standoff._core.jit import entry, now
from standoff._core.roundoff import inward
from standoff._core.structs import pointer_to, read_only, struct
from standoff._core.workers import PerThread, Workers
from standoff._domains.rules import Rules
from standoff._families.trees.form import TreeEnsemble
from standoff._families.trees.grid import (
    Inputs,
    base_scores,
    cost_of,
    fill_costs,
    grid_of,
    inputs_of,
    line_of,
    size_under,
)
from standoff._families.trees.solve.radius_search import solve_row
from standoff._families.trees.solve.state import OUT_OF_MEMORY, OUT_OF_TIME, Search, new_search
from standoff._search.certificates import Proof, ProofRoom
from standoff._search.task import UNKNOWN, Brackets, Stop, Task

# A call costs as much as an easy row, so it takes several. After this long it hands the rest back.
_ROWS_PER_CALL, _SECONDS_PER_CALL = 32, 0.05


@struct
class Batch:
    """A task, and its answers. The base scores have a line per row, or one for all."""

    inputs: Inputs
    base: np.ndarray
    labels: np.ndarray
    target: int
    error_sign: int
    goal: float
    timeout: float
    ended: np.ndarray
    proven: np.ndarray  # a cost under which nothing flips
    found: np.ndarray
    cells: np.ndarray  # of the cheapest flip
    units: np.ndarray  # by class, as are the spans
    spans: np.ndarray  # in the search's certificate, until the next call; -1 past the cap
    seconds: np.ndarray
    has_costs: bool = False  # the caller has put the one row's cell costs in the search


class TreesSolver:
    """Exact brackets in every norm. A cautious task gets witnesses that no rounding can undo."""

    def __init__(self, form: TreeEnsemble, rules: Rules, workers: Workers) -> None:
        self.grid, self.workers, self.room = grid_of(form, rules), workers, ProofRoom()
        self.form = form
        self._searches: PerThread[Search] = PerThread()

    def solve(self, task: Task) -> Brackets:
        found, batch = task.no_brackets(), self.batch(task)
        waiting = deque(self.workers.slices(len(task.rows), _ROWS_PER_CALL))

        def work(_: int) -> None:
            search = self.search()
            while not search.halt[0] and (part := _next(waiting)):
                end = _solve_rows(search, batch, part.start, part.stop)
                # Slow rows go back one by one, so that no thread is left with them all.
                waiting.extendleft(slice(k, k + 1) for k in range(end, part.stop)[::-1])
                for row in () if task.cautious else range(part.start, end):
                    found.keep_proof(row, _proof(search, batch, row), self.room)
                task.advance(0 if task.cautious else end - part.start)

        self.workers.map(work, range(min(self.workers.count, len(task.rows))))
        if not task.cautious:
            found.lower = size_under(batch.proven, task.norm)
        found.stop[:] = Stop.SINGLE if task.rules.dtype == np.float32 else Stop.FINISHED
        found.stop[batch.ended == OUT_OF_TIME] = Stop.TIME
        found.stop[batch.ended == OUT_OF_MEMORY] = Stop.MEMORY
        found.found, found.seconds = batch.found, batch.seconds
        ends = self.cell_ends(task)
        found.witness, possible = self.witnesses(task.rules, task.rows, batch.cells, ends)
        found.found &= possible
        return found

    def search(self) -> Search:
        """Return this thread's working memory."""
        return self._searches.get(lambda: new_search(self.grid, self.workers.halt))

    def solve_costs(self, batch: Batch, row: int, cutoff: float, seconds: float) -> Proof | None:
        """Find the cheapest flip under a cutoff, by the costs that are in this thread's search."""
        given = {"goal": float(cutoff), "timeout": float(seconds), "has_costs": True}
        _solve_rows(search := self.search(), batch._replace(**given), row, row + 1)  # type: ignore[attr-defined]
        return _proof(search, batch, row)

    def batch(self, task: Task) -> Batch:
        count, classes = len(task.rows), len(self.grid.base)
        return Batch(
            inputs=inputs_of(task),
            base=base_scores(self.form, task),
            labels=read_only(task.labels, np.int64),
            target=int(task.target),
            error_sign=-1 if task.cautious else 1,
            goal=_goal(task),
            timeout=float(task.timeout),
            ended=np.zeros(count, np.int64),
            proven=np.zeros(count),
            found=np.zeros(count, np.bool_),
            cells=np.zeros((count, len(self.grid.cut_error)), np.uint32),
            units=np.zeros((count, classes)),
            spans=np.zeros((count, classes, 2), np.int64),
            seconds=np.zeros(count),
        )

    def cell_ends(self, task: Task) -> np.ndarray:
        """Return each cell's least and greatest value, and then those that a witness may take."""
        grid, least, most = self.grid, self.grid.low.copy(), self.grid.high.copy()
        if task.cautious:  # keep off a level of a `step` that rounding may put in either cell
            shared = np.flatnonzero((np.diff(grid.coordinate) == 0) & (most[:-1] == least[1:]))
            least[shared + 1] += 1
            most[shared] -= 1
        low, high = least, most
        if task.cautious and grid.cut_error.any():
            error = 2 * np.repeat(grid.cut_error, np.diff(grid.cell_starts))
            error *= ~task.rules.integer[grid.coordinate]
            low, high = low * (1 + error * np.sign(low)), high * (1 - error * np.sign(high))
        return np.array([least, most, *inward(low, high, task.rules.dtype)])

    def witnesses(
        self, rules: Rules, starts: np.ndarray, cells: np.ndarray, ends: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Project each point onto its cells. Also mark the points whose cells all hold one."""
        grid, points, numeric = self.grid, starts.copy(), self.grid.numeric
        (least, most, low, high), (fillable, flags) = ends, rules.fillable
        typical = rules.costs.typical[fillable]
        points[:, fillable] = np.where(points[:, flags], typical, points[:, fillable])
        points[:, flags] = cells[:, fillable] == grid.cell_starts[fillable + 1] - 1
        own, values = cells[:, :numeric], points[:, :numeric]
        stays = (values >= least[own]) & (values <= most[own])
        points[:, :numeric] = np.where(stays, values, np.clip(values, low[own], high[own]))
        points[:, grid.coordinate[grid.cell_starts[numeric] :]] = 0
        np.put_along_axis(points, grid.coordinate[cells[:, numeric:]], 1, axis=1)
        return points, (least <= most)[own].all(axis=1)


@entry
def _solve_rows(search: Search, batch: Batch, first: int, end: int) -> int:
    """Solve at least one of these rows. Return the first that is left."""
    s, called = pointer_to(search), now()
    row, progress, proof = s.row, s.progress, s.certificate
    row.error_sign, row.stops_at_flip = batch.error_sign, not batch.has_costs
    s.query.must_beat_all = batch.target != UNKNOWN and len(s.grid.base) > 2
    for i in range(first, end):
        started = now()
        if i > first and (started > called + _SECONDS_PER_CALL or proof.written > proof.cap):
            return i
        row.label, row.deadline = batch.labels[i], started + batch.timeout
        proof.end = proof.written + 2 * proof.cap  # since earlier, weaker proofs stay in the buffer
        for c in range(len(row.base)):
            row.base[c] = batch.base[min(i, len(batch.base) - 1), c]
        if not batch.has_costs:
            low, high = (
                batch.inputs.low[line_of(batch.inputs.low, i)],
                batch.inputs.high[line_of(batch.inputs.high, i)],
            )
            fill_costs(s.grid, pointer_to(batch.inputs), i, low, high, row.costs, row.missing)
            for c in range(len(row.costs) if s.grid.max_changes else 0):
                row.changes[c] = row.costs[c] > 0
        batch.ended[i] = solve_row(s, batch.target, batch.goal)
        batch.proven[i], batch.found[i] = np.inf, s.primal.upper < np.inf
        for k in range(len(s.primal.incumbent)):
            batch.cells[i, k] = s.primal.incumbent[k]
        for c in range(len(progress.proven)):
            batch.proven[i] = min(batch.proven[i], progress.proven[c])
            batch.units[i, c], batch.spans[i, c, 0] = progress.unit[c], progress.span[c, 0]
            batch.spans[i, c, 1] = progress.span[c, 1] if progress.span[c, 1] < proof.end else -1
        batch.seconds[i] = now() - started
    return end


def _next(waiting: deque[slice]) -> slice | None:
    with suppress(IndexError):
        return waiting.popleft()
    return None


def _goal(task: Task) -> float:
    """Return a cost just over the task's budget."""
    if task.budget is None:
        return np.inf
    if task.norm == "l0":
        return float(np.floor(task.budget) + 1)
    return cost_of(max(task.budget * (1 + 1e-9), 1e-100), task.norm)


def _proof(search: Search, batch: Batch, row: int) -> Proof | None:
    spans, proof = batch.spans[row].tolist(), search.certificate
    if any(end < 0 for _, end in spans) or sum(b - a for a, b in spans) > proof.cap:
        return None
    return np.concatenate([proof.steps[a:b] for a, b in spans]), batch.units[row].copy()
