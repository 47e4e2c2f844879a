"""Replaying the proof of a bound for a tree ensemble, in whole numbers, on the whole model."""

import math

import numpy as np

from standoff._core.structs import read_only
from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._families.trees.check.steps import Replay, refutes
from standoff._families.trees.form import TreeEnsemble
from standoff._families.trees.grid import BUDGET_BITS, cost_of, grid_of
from standoff._search.certificates import Proof
from standoff._search.task import UNKNOWN, Task


class TreesChecker:
    def __init__(self, form: TreeEnsemble, rules: Rules, workers: Workers) -> None:
        self.grid, self.workers = grid_of(form, rules), workers

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        def part(rows: slice) -> list[bool]:
            replay = self._replay(task)
            places = range(rows.start, rows.stop)
            return [self._row_holds(replay, task, k, lower[k], proofs[k]) for k in places]

        return np.concatenate(self.workers.map(part, self.workers.slices(len(lower), 64)))

    def _replay(self, task: Task) -> Replay:
        grid = self.grid
        cells, columns = len(grid.least), len(grid.blur)
        return Replay(
            grid=grid,
            halt=self.workers.halt,
            targeted=bool(task.target != UNKNOWN),
            costs=np.empty(cells),
            missing=np.empty(columns, np.bool_),
            steps=np.empty(cells, np.int64),
            died=np.empty(cells, np.int64),
            extra=np.empty(cells, np.int64),
            before=np.empty(cells, np.int64),
            onward=np.empty(cells, np.int64),
            worth=np.empty(cells, np.int64),
            best=np.empty(columns, np.int64),
            paid=np.zeros(columns, np.int64),
            toll=np.zeros(len(grid.children), np.int64),
            path=np.empty((2 * len(grid.column) + 2, 5), np.int64),
            branches=np.empty(1 << 14, np.int64),
        )

    def _row_holds(self, replay: Replay, task: Task, row: int, lower: float, proof: Proof) -> bool:
        """A proof gives each class a unit of cost, then refutes each rival in turn."""
        steps, units = read_only(proof[0], np.int32), proof[1].tolist()
        label, cost, at = int(task.labels[row]), cost_of(lower, task.norm), 0
        low, high = task.box(slice(row, row + 1))
        place = read_only(task.rows[row]), read_only(low[0]), read_only(high[0])
        if len(units) != len(self.grid.base) or not cost > 0:
            return False
        for rival, unit in enumerate(units):
            if rival == label or task.target not in (UNKNOWN, rival):
                continue
            exact = unit == np.inf or (math.frexp(unit)[0] == 0.5 and 1e-300 < unit < 1e295)
            if not (exact and cost <= unit * (1 << BUDGET_BITS)):
                return False
            if (at := refutes(replay, *place, label, rival, cost, unit, steps, at)) < 0:
                return False
        return at == len(steps)
