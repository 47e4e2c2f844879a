"""Replays a tree of boxes, as `problem` describes it, with the trees' checker at its leaves."""

import numpy as np

from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._families.side_constraints.problem import (
    BOUND,
    EMPTY,
    SPLIT,
    Problem,
    RowProblem,
    split,
)
from standoff._families.trees.check.checker import Replay, TreesChecker
from standoff._families.trees.form import TreeEnsemble
from standoff._families.trees.grid import base_scores, cost_of
from standoff._search.certificates import Proof
from standoff._search.task import Task


class ConstrainedTreesChecker:
    def __init__(self, form: TreeEnsemble, rules: Rules, workers: Workers) -> None:
        self.trees, self.workers = TreesChecker(form, rules, workers), workers

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        audit = _Audit(self.trees, task)

        def part(rows: slice) -> list[bool]:
            replay, places = self.trees.replay(task), range(rows.start, rows.stop)
            return [audit.holds(replay, k, cost_of(lower[k], task.norm), proofs[k]) for k in places]

        return np.concatenate(self.workers.map(part, self.workers.slices(len(lower), 16)))


class _Reader:
    def __init__(self, values: np.ndarray) -> None:
        self.values, self.at = values, 0

    def take(self, count: int) -> np.ndarray:
        if not 0 <= count <= len(self.values) - self.at:
            raise IndexError
        self.at += count
        return self.values[self.at - count : self.at]

    def one(self) -> float:
        return self.take(1).item()


class _Audit:
    def __init__(self, trees: TreesChecker, task: Task) -> None:
        self.trees, self.task, self.bases = trees, task, base_scores(trees.form, task)
        self.problem = Problem(trees.grid, task)

    def holds(self, replay: Replay, row: int, radius: float, proof: Proof) -> bool:
        if self.task.labels[row] == self.task.target:
            return True
        replay.base[:] = self.bases[min(row, len(self.bases) - 1)]
        boxes = [(own := RowProblem(self.problem, row)).root]
        steps, weights = map(_Reader, proof)
        try:
            while boxes:
                box, kind = boxes.pop(), steps.one()
                if kind == SPLIT:
                    k, threshold = int(steps.one()), weights.one()
                    if k < 0 or not abs(threshold) < 1e300:
                        return False
                    boxes += split(box, k, threshold)[::-1]
                elif not self._leaf(replay, own, row, radius, box, kind, steps, weights):
                    return False
        except IndexError:
            return False
        return (steps.at, weights.at) == (len(proof[0]), len(proof[1]))

    def _leaf(
        self,
        replay: Replay,
        problem: RowProblem,
        row: int,
        radius: float,
        box: np.ndarray,
        kind: float,
        steps: _Reader,
        weights: _Reader,
    ) -> bool:
        rules, reach = steps.take(int(steps.one())), weights.one()
        multipliers = np.zeros(len(problem.limits))
        multipliers[rules] = weights.take(len(rules))
        if kind == BOUND:
            tilted = weights.one()
            own = steps.take(int(steps.one())), weights.take(len(replay.base))
        if kind not in (EMPTY, BOUND) or not reach >= radius:
            return False
        if not problem.tighten(reach, box):
            return True
        offset = problem.tilt(box, multipliers, kind == BOUND, replay)
        if kind == EMPTY:
            return offset > 1e-280
        if not (offset + tilted >= radius and (self.task.norm in ("l1", "l2") or not len(rules))):
            return False
        return tilted == 0 or self.trees.proves(replay, self.task, row, tilted, own)
