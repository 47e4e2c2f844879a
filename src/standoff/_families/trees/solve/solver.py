"""Sharing the rows out among threads, and turning each one's cells and costs into a bracket."""

from collections import deque

import numpy as np

from standoff._core.roundoff import inward
from standoff._core.structs import read_only
from standoff._core.workers import PerThread, Workers
from standoff._domains.rules import Rules
from standoff._families.trees.form import TreeEnsemble
from standoff._families.trees.grid import cost_of, grid_of, size_under
from standoff._families.trees.solve.rows import Rows, solve_rows
from standoff._families.trees.solve.state import NO_MEMORY, NO_TIME, Search, new_search
from standoff._search.certificates import Proof, ProofRoom
from standoff._search.task import UNKNOWN, Brackets, Stop, Task

_ROWS_PER_CALL = 32


class TreesSolver:
    """Exact brackets in every norm. A cautious task gets witnesses that no rounding can undo."""

    def __init__(self, form: TreeEnsemble, rules: Rules, workers: Workers) -> None:
        self.grid, self.workers, self.room = grid_of(form, rules), workers, ProofRoom()
        self._searches: PerThread[Search] = PerThread()

    def solve(self, task: Task) -> Brackets:
        found, rows = task.no_brackets(), self._rows(task)
        waiting = deque(self.workers.slices(len(task.rows), _ROWS_PER_CALL))

        def work(_: int) -> None:
            search = self._search(task)
            while not search.halt[0] and (part := _next(waiting)):
                end = solve_rows(search, rows, part.start, part.stop)
                # Slow rows go back one by one, so that no thread is left with them all.
                waiting.extendleft(slice(k, k + 1) for k in range(end, part.stop)[::-1])
                for row in () if task.cautious else range(part.start, end):
                    found.keep_proof(row, _proof(search, rows, row), self.room)
                task.advance(0 if task.cautious else end - part.start)

        self.workers.map(work, range(min(self.workers.count, len(task.rows))))
        if not task.cautious:
            found.lower = size_under(rows.proven, task.norm)
        found.stop[:] = Stop.SINGLE if task.rules.dtype == np.float32 else Stop.FINISHED
        found.stop[rows.ended == NO_TIME] = Stop.TIME
        found.stop[rows.ended == NO_MEMORY] = Stop.MEMORY
        found.found, found.seconds = rows.found, rows.seconds
        found.witness = self._points(task, rows.cells)
        return found

    def _rows(self, task: Task) -> Rows:
        count, classes = len(task.rows), len(self.grid.base)
        return Rows(
            values=read_only(task.rows),
            low=read_only(task.limits[0]),
            high=read_only(task.limits[1]),
            labels=read_only(task.labels, np.int64),
            goal=_goal(task),
            timeout=float(task.timeout),
            ended=np.zeros(count, np.int64),
            proven=np.zeros(count),
            found=np.zeros(count, np.bool_),
            cells=np.zeros((count, len(self.grid.blur)), np.uint32),
            units=np.zeros((count, classes)),
            proof_spans=np.zeros((count, classes, 2), np.int64),
            seconds=np.zeros(count),
        )

    def _search(self, task: Task) -> Search:
        search = self._searches.get(lambda: new_search(self.grid, self.workers.halt))
        return search._replace(  # type: ignore[attr-defined]
            target=int(task.target),
            contested=bool(task.target != UNKNOWN and len(self.grid.base) > 2),
            hope=-1 if task.cautious else 1,
        )

    def _points(self, task: Task, cells: np.ndarray) -> np.ndarray:
        """Move each row to the nearest point of its cells."""
        grid, points, numbers = self.grid, task.rows.copy(), self.grid.numbers
        least, most = grid.least, grid.most
        if task.cautious and grid.blur.any():
            blur = 2 * np.repeat(grid.blur, np.diff(grid.cell_starts))
            blur *= ~task.rules.integer[grid.coordinate]
            least, most = least * (1 + blur * np.sign(least)), most * (1 - blur * np.sign(most))
        gaps, flags = task.rules.fillable
        points[:, gaps] = np.where(
            points[:, flags], task.rules.costs.typical[gaps], points[:, gaps]
        )
        points[:, flags] = cells[:, gaps] == grid.cell_starts[gaps + 1] - 1
        own, values = cells[:, :numbers], points[:, :numbers]
        least, most = inward(least, most, task.rules.dtype)
        stays = (values >= grid.least[own]) & (values <= grid.most[own])
        points[:, :numbers] = np.where(stays, values, np.clip(values, least[own], most[own]))
        points[:, grid.coordinate[grid.cell_starts[numbers] :]] = 0
        np.put_along_axis(points, grid.coordinate[cells[:, numbers:]], 1, axis=1)
        return points


def _next(waiting: deque[slice]) -> slice | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _goal(task: Task) -> float:
    if task.budget is None:
        return np.inf
    if task.norm == "l0":
        return float(np.floor(task.budget) + 1)
    return cost_of(max(task.budget * (1 + 1e-9), 1e-100), task.norm)


def _proof(search: Search, rows: Rows, row: int) -> Proof | None:
    spans = rows.proof_spans[row].tolist()
    if any(end < 0 for _, end in spans) or sum(b - a for a, b in spans) > search.proof_room:
        return None
    return np.concatenate([search.proof[a:b] for a, b in spans]), rows.units[row].copy()
