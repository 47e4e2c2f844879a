"""Brackets for a network: gradient attacks on the batch, then proofs row by row."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from standoff._core.clock import clock
from standoff._core.workers import PerThread, Workers
from standoff._domains.rules import Rules
from standoff._families.networks.bounds.reach import Reach
from standoff._families.networks.form import Network
from standoff._families.networks.solve.attack import Rivalry, attack
from standoff._families.networks.solve.ladder import Ladder
from standoff._families.networks.solve.patch_attack import attack_with_patches
from standoff._families.networks.solve.state import Search, new_search
from standoff._search.certificates import ProofRoom
from standoff._search.task import Brackets, Stop, Task

_ATTACKED_CELLS = 1 << 16  # of the rows that are attacked together
_NUDGES = (0.0, 1e-5, 1e-4, 1e-3, 1e-2)


class NetworkSolver:
    batch_cells = 1 << 20

    def __init__(self, form: Network, rules: Rules, workers: Workers) -> None:
        self.form, self.rules, self.workers, self.room = form, rules, workers, ProofRoom()
        self._workspaces: PerThread[tuple[Search, Reach | None]] = PerThread()

    def solve(self, task: Task) -> Brackets:
        found, count = task.no_brackets(), len(task.rows)
        found.witness[:] = task.rows
        found.lower[task.labels == task.target] = np.inf
        rows = np.flatnonzero(task.labels != task.target)
        upper, margins = np.full(count, np.inf), np.zeros(count)

        def prove(row: int, share: float, screening: bool) -> None:
            started, goals = clock(), self.form.goals(task, row)
            seconds = share * max(task.timeout - found.seconds[row], 0.3 * task.timeout)
            ladder = Ladder(*self._workspace(), goals, task, row, margins[row], seconds)
            ladder.upper = upper[row]
            ladder.screen() if screening else ladder.climb()
            if ladder.upper < upper[row] and not screening:
                upper[row], found.witness[row] = ladder.upper, ladder.witness
            if ladder.lower > found.lower[row]:
                found.lower[row] = ladder.lower
                found.keep_proof(row, ladder.proof, self.room)
            single = (
                self.form.single
                and ladder.stop == Stop.FINISHED
                and task.norm not in ("l0", "patch")
            )
            found.stop[row] = Stop.SINGLE if single else ladder.stop
            found.seconds[row] += clock() - started
            task.advance(not screening)

        def assail(form: Network, some: np.ndarray) -> None:
            started, rivalry = clock(), Rivalry(form, task.part(some))
            search: Callable[..., None] = attack_with_patches if task.norm == "patch" else attack
            search(rivalry, task.timeout * (0.4 if bounded else 0.9), lambda: self.workers.halt[0])
            upper[some], found.witness[some], margins[some] = (
                rivalry.upper,
                rivalry.witness,
                rivalry.needed,
            )
            found.seconds[some] += (clock() - started) / len(some)

        bounded = self.form.circuit is not None
        if bounded and task.budget is not None:
            self.workers.map(lambda row: prove(row, 0.25, True), rows.tolist())
            rows = rows[found.lower[rows] <= task.budget]
        most = min(256, _ATTACKED_CELLS // task.rows.shape[1])
        left = rows
        if len(rows) and (self.form.differentiate is None or self.form.is_small):
            parts = self.workers.slices(len(rows), most)
            self.workers.map(lambda part: assail(self.form, rows[part]), parts)
            # Where the reading shows no way to flip, the module itself may show that it is misread.
            left = rows[np.isinf(upper[rows])]
        if len(left) and self.form.differentiate is not None:
            # A module has threads of its own, or a device, and is not ours to share.
            for part in np.array_split(left, -(-len(left) // max(most, 1))):
                assail(replace(self.form, runs_itself=True), part)
        if bounded:
            self.workers.map(lambda row: prove(row, 1.0, False), rows.tolist())
        elif self.form.graph is not None:
            found.stop[rows] = Stop.MEMORY
            found.lower[rows] = 1.0 * (task.norm in ("l0", "patch"))
        found.found[:] = upper < np.inf
        if self.form.single:
            self._confirm(task, found)
        return found

    def _workspace(self) -> tuple[Search, Reach | None]:
        return self._workspaces.get(self._new_workspace)

    def _new_workspace(self) -> tuple[Search, Reach | None]:
        assert self.form.circuit is not None
        walls = max(len(self.form.classes), len(self.form.circuit.outputs))
        search = new_search(self.form.circuit, self.rules, walls, self.workers.halt)
        is_shared = self.rules.norm != "linf" and not self.rules.groups
        return search, Reach(search.e) if is_shared else None

    def _confirm(self, task: Task, found: Brackets) -> None:
        """Push each witness out until it flips alone and in a batch, which round differently."""
        assert task.flips is not None
        doubted, proposed = np.flatnonzero(found.found), found.witness.copy()
        for nudge in _NUDGES:
            if len(doubted) == 0:
                return
            points = proposed[doubted] + nudge * (proposed - task.rows)[doubted]
            points = found.witness[doubted] = task.rules.allowed(points, *task.box(doubted))
            alone = [
                task.flips(points[k : k + 1], doubted[k : k + 1])[0] for k in range(len(points))
            ]
            doubted = doubted[~(task.flips(points, doubted) & alone)]
        found.found[doubted] = False
