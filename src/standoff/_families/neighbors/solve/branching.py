"""Whole numbers and categories, by branch and bound over a solver that knows only boxes.

Each row opens its cases in the order of their bounds. All rows move in
step, so that the inner solver and the model each see large batches.
"""

from dataclasses import replace
from typing import Protocol

import numpy as np

from standoff._core.clock import clock
from standoff._families.neighbors.cases import size_left, swapped, total_size
from standoff._families.neighbors.solve.case_tree import Case, CaseTree
from standoff._preprocess.jacobian import Boxes, Jacobian
from standoff._search.certificates import NO_PROOF, ProofRoom
from standoff._search.task import Brackets, Stop, Task

MOST_CASES = 1 << 19  # for all the rows in step; about 300 MB
_ROWS_IN_STEP = 128
_CELLS_PER_ROUND = 1 << 21
# A change in fractions is tried at these multiples, rounded. The later ones only for a first flip.
_STRETCHES, _USUAL_STRETCHES = np.array([1.0, 1.04, 1.01, 1.1, 1.2, 1.4, 2.0]), 2


class BoxSolver(Protocol):
    jacobian: Jacobian
    room: ProofRoom

    def solve_boxes(
        self, task: Task, boxes: Boxes, cutoffs: np.ndarray, timeouts: np.ndarray
    ) -> Brackets:
        """Return brackets whose witnesses are changes. Nothing past a cutoff is looked for."""


def solve_by_cases(solver: BoxSolver, task: Task) -> Brackets:
    found = task.no_brackets()
    for start in range(0, len(task.rows), _ROWS_IN_STEP):
        _InStep(solver, task, found, range(start, len(task.rows))[:_ROWS_IN_STEP]).run()
    return found


class _InStep:
    def __init__(self, solver: BoxSolver, task: Task, found: Brackets, rows: range) -> None:
        self.solver, self.jacobian, self.task, self.found = solver, solver.jacobian, task, found
        own = task.part(np.array(rows))
        low, high = self.jacobian.room(own)
        reachable = np.broadcast_to(own.limits[1], own.rows.shape)
        self.trees = [
            CaseTree(row, self.jacobian, task.rows[row], reachable[k], low[k], high[k], task.budget)
            for k, row in enumerate(rows)
        ]

    def run(self) -> None:
        most = 2
        while self.trees:
            started = clock()
            share = max(1, _CELLS_PER_ROUND // (self.task.rows.shape[1] * 8 * len(self.trees)))
            cases = [case for tree in self.trees for case in tree.next_cases(min(most, share))]
            spent = np.zeros(len(self.task.rows))
            for cautious in (False, True):
                self._solve([case for case in cases if case.cautious == cautious], cautious, spent)
            rest = max(0.0, clock() - started - spent.sum()) / max(len(cases), 1)
            np.add.at(spent, [case.tree.row for case in cases], rest)
            self.found.seconds += spent
            self._retire()
            most = min(2 * most, 512)

    def _solve(self, cases: list[Case], cautious: bool, spent: np.ndarray) -> None:
        if not cases:
            return
        task, norm, scale = self.task, self.task.norm, self.jacobian.scale
        rows = np.array([case.tree.row for case in cases])
        low, high = np.stack([case.box() for case in cases], axis=1)
        points = np.array([swapped(task.rows[case.tree.row], case.swaps) for case in cases])
        boxes = Boxes(points=points, labels=task.labels[rows], low=low / scale, high=high / scale)
        cutoffs = np.array([size_left(norm, c.swaps, c.tree.cutoff) for c in cases])
        timeouts = (task.timeout - self.found.seconds[rows]) / np.bincount(rows)[rows]
        settings = replace(
            task, budget=None, cautious=cautious or task.cautious, advance=lambda _: None
        )
        answer = self.solver.solve_boxes(settings, boxes, cutoffs, timeouts)
        np.add.at(spent, rows, answer.seconds)
        unproven = answer.lower < cutoffs * (1 - 1e-6)
        changes = np.where(answer.found[:, None], answer.witness, boxes.nearest()) * scale
        # Dividing by the scale and multiplying again leaves whole numbers an ulp off.
        whole, nearest = task.rules.integer[self.jacobian.columns], np.rint(changes)
        changes = np.where(
            whole & (abs(changes - nearest) <= 1e-13 * abs(nearest)), nearest, changes
        )
        changes = changes.clip(low, high)
        refused = self._try(cases, rows, points, changes, np.flatnonzero(unproven))
        for k, case in enumerate(cases):
            bound = total_size(norm, case.swaps, answer.lower[k])
            case.take_bound(bound, answer.proofs.get(k, NO_PROOF) if answer.certified[k] else None)
            if unproven[k]:
                change = changes[k] if answer.found[k] else None
                case.tree.go_on(case, change, low[k], high[k], answer.stop[k], refused[k])

    def _try(
        self,
        cases: list[Case],
        rows: np.ndarray,
        points: np.ndarray,
        changes: np.ndarray,
        places: np.ndarray,
    ) -> np.ndarray:
        """Ask the model about allowed rows near these changes. Mark those that it refused as is."""
        task, jacobian, count = self.task, self.jacobian, len(_STRETCHES) + 1
        whole, refused = task.rules.integer[jacobian.columns], np.zeros(len(cases), bool)
        tried = changes[places, None] * np.append(_STRETCHES, 1.0)[:, None]
        tried[:, -1] = np.where(
            whole, np.sign(tried[:, -1]) * np.ceil(abs(tried[:, -1])), tried[:, -1]
        )
        upper = np.array([cases[k].tree.upper for k in places])
        wanted = np.isinf(upper)[:, None] | ~np.isin(
            np.arange(count), range(_USUAL_STRETCHES, count - 1)
        )
        wanted[:, 1:] &= (whole & (changes[places] % 1 != 0)).any(axis=1, keepdims=True)
        at, kind = np.nonzero(wanted)
        owners = rows[places[at]]
        tries = points[places[at]]
        tries[:, jacobian.columns] += tried[at, kind]
        tries = task.rules.allowed(tries, *task.box(owners))
        sizes = task.rules.sizes(task.rows[owners], tries)
        asked = np.flatnonzero(sizes < upper[at])
        assert task.flips is not None
        flipped = task.flips(tries[asked], owners[asked])
        for k in asked[flipped].tolist():
            cases[places[at[k]]].tree.take_witness(tries[k], sizes[k])
        refused[places[at[asked[~flipped & (kind[asked] == 0)]]]] = True
        return refused

    def _retire(self) -> None:
        found, crowded = self.found, sum(tree.count for tree in self.trees) > MOST_CASES
        largest, going = max(self.trees, key=lambda tree: tree.count), []
        for tree in self.trees:
            if tree.is_done():
                found.stop[tree.row] = tree.stop
            elif found.seconds[tree.row] >= self.task.timeout:
                found.stop[tree.row] = Stop.TIME
            elif crowded and tree is largest:
                found.stop[tree.row] = Stop.MEMORY
            else:
                going.append(tree)
                continue
            found.lower[tree.row], proof = tree.conclusion()
            found.keep_proof(tree.row, proof, self.solver.room)
            found.witness[tree.row], found.found[tree.row] = tree.witness, tree.upper < np.inf
            self.task.advance(1)
        self.trees = going
