"""Brackets for a network: gradient attacks on the batch, then a radius search for each row.

With a budget, intervals and then a quick query at that radius screen out rows that need no attack.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from standoff._core.clock import clock
from standoff._core.workers import PerThread, Workers
from standoff._domains.rules import Rules
from standoff._families.networks.engine.device import Device, TorchDevice
from standoff._families.networks.engine.inputs import Inputs
from standoff._families.networks.engine.intervals import propagated
from standoff._families.networks.engine.maps import Model
from standoff._families.networks.form import Network
from standoff._families.networks.graph_certificate import BY_INTERVALS
from standoff._families.networks.solve.attack import AttackBatch, attack, attack_with_patches
from standoff._families.networks.solve.radius_search import RadiusSearch
from standoff._families.networks.solve.verifiers import FlatVerifier, GraphVerifier, Verifier
from standoff._search.certificates import ProofRoom
from standoff._search.task import Brackets, Stop, Task

_ATTACKED_CELLS = 1 << 16  # of the rows that are attacked together
_TRIED_BY_INTERVALS = 16  # rows, before intervals are given up on
_OVERSHOOTS = (0.0, 1e-5, 1e-4, 1e-3, 1e-2)


class NetworkSolver:
    def __init__(self, form: Network, rules: Rules, workers: Workers) -> None:
        self.form, self.rules, self.workers, self.room = form, rules, workers, ProofRoom()
        self._verifiers: PerThread[Verifier] = PerThread()

    def solve(self, task: Task) -> Brackets:
        found, count = task.no_brackets(), len(task.rows)
        found.witness[:] = task.rows
        found.lower[task.labels == task.target] = np.inf
        rows = np.flatnonzero(task.labels != task.target)
        upper, margins = np.full(count, np.inf), np.zeros(count)

        def prove(row: int, share: float, screening: bool) -> None:
            started, unsafe = clock(), self.form.unsafe(task, row)
            seconds = share * max(task.timeout - found.seconds[row], 0.3 * task.timeout)
            verifier = self._verifiers.get(self._new_verifier)
            search = RadiusSearch(verifier, unsafe, task, row, margins[row], seconds)
            search.upper = upper[row]
            search.screen() if screening else search.run()
            if search.upper < upper[row] and not screening:
                upper[row], found.witness[row] = search.upper, search.witness
            if search.lower > found.lower[row]:
                found.lower[row] = search.lower
                found.keep_proof(row, search.proof, self.room)
            single = self.form.single and task.norm not in ("l0", "patch")
            is_limited = single and search.stop == Stop.FINISHED  # by float32 rounding
            found.stop[row] = Stop.SINGLE if is_limited else search.stop
            found.seconds[row] += clock() - started
            task.advance(not screening)

        def run_attack(form: Network, some: np.ndarray) -> None:
            started, batch = clock(), AttackBatch(form, task.part(some))
            run = attack_with_patches if task.norm == "patch" else attack
            run(batch, task.timeout * (0.4 if bounded else 0.9), lambda: self.workers.halt[0])
            upper[some], found.witness[some] = batch.upper, batch.witness
            margins[some] = batch.confidence
            found.seconds[some] += (clock() - started) / len(some)

        bounded = self.form.graph is not None and not self.form.graph.is_too_large
        if bounded and task.budget is not None:
            rows = self._screen_by_intervals(task, rows, found)
            self.workers.map(lambda row: prove(row, 0.25, True), rows.tolist())
            rows = rows[found.lower[rows] <= task.budget]
        most = min(256, _ATTACKED_CELLS // task.rows.shape[1])
        left = rows
        if len(rows) and (self.form.differentiate is None or self.form.is_small):
            parts = self.workers.slices(len(rows), most)
            self.workers.map(lambda part: run_attack(self.form, rows[part]), parts)
            # Where the reading shows no way to flip, the module itself may show that it is misread.
            left = rows[np.isinf(upper[rows])]
        if len(left) and self.form.differentiate is not None:
            # A module has threads of its own, or a device, and is not ours to share.
            for part in np.array_split(left, -(-len(left) // max(most, 1))):
                run_attack(replace(self.form, runs_itself=True), part)
        if bounded:
            self.workers.map(lambda row: prove(row, 1.0, False), rows.tolist())
        elif self.form.graph is not None:
            found.stop[rows] = Stop.MEMORY
            found.lower[rows] = 1.0 * (task.norm in ("l0", "patch"))
        found.found[:] = upper < np.inf
        if self.form.single:
            self._confirm(task, found)
        return found

    def _screen_by_intervals(self, task: Task, rows: np.ndarray, found: Brackets) -> np.ndarray:
        """Prove rows safe at the budget in batches, while that pays. Return the others."""
        if task.norm != "linf" or len(rows) < _TRIED_BY_INTERVALS:
            return rows
        model, radius = self._model, (task.budget or 0.0) * (1 + 1e-9) + 1e-300
        proof = np.array([BY_INTERVALS], np.int32), np.array([radius])

        def screen(some: np.ndarray) -> None:
            started, box = (
                clock(),
                Inputs.around(task.rows[some], *task.box(some), task.rules, radius),
            )
            with np.errstate(all="ignore"):
                intervals = propagated(model, box.low.T.copy(), box.high.T.copy())
                for unsafe, places in self.form.grouped(task, some):
                    safe = unsafe.best_of_each(intervals.margins(unsafe, places)).min(axis=0) > 0
                    found.lower[some[places[safe]]] = radius
            found.seconds[some] += (clock() - started) / len(some)

        def screen_all(some: np.ndarray) -> None:
            width = max(*model.widths, int(model.graph.starts[-1])) * 2
            model.in_batches(len(some), width, lambda part: screen(some[part]))

        first, rest = np.split(rows, [_TRIED_BY_INTERVALS])
        rest = rest[np.argsort(task.labels[rest], kind="stable")]  # few specifications a batch
        self.workers.map(screen_all, [first])
        if found.lower[first].any():
            self.workers.map(
                lambda part: screen_all(rest[part]), self.workers.slices(len(rest), 256)
            )
        for row in rows[found.lower[rows] > 0].tolist():
            found.keep_proof(row, proof, self.room)
        return rows[found.lower[rows] == 0]

    @cached_property
    def _model(self) -> Model:
        assert self.form.graph is not None
        place = self.form.device
        return Model(self.form.graph, Device() if place is None else TorchDevice(place))

    def _new_verifier(self) -> Verifier:
        if (net := self.form.flat) is None:
            return GraphVerifier(self._model, self.rules, self.workers.halt)
        constraints = max(len(self.form.classes), len(net.outputs))
        return FlatVerifier(net, self.rules, constraints, self.workers.halt)

    def _confirm(self, task: Task, found: Brackets) -> None:
        """Push each witness out until it flips alone and in a batch, which round differently."""
        assert task.flips is not None
        doubted, proposed = np.flatnonzero(found.found), found.witness.copy()
        for overshoot in _OVERSHOOTS:
            if len(doubted) == 0:
                return
            points = proposed[doubted] + overshoot * (proposed - task.rows)[doubted]
            points = found.witness[doubted] = task.rules.allowed(points, *task.box(doubted))
            each = zip(points[:, None], doubted[:, None], strict=True)
            alone = [task.flips(point, row)[0] for point, row in each]
            doubted = doubted[~(task.flips(points, doubted) & alone)]
        found.found[doubted] = False
