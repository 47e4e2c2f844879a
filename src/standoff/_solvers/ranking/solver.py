"""Sharing the inputs out among threads, in blocks that suit the matrix products."""

import threading
import time
from dataclasses import dataclass

import numpy as np

from standoff._core.task import Brackets, Stop, Task
from standoff._core.threat import NORM_ORDERS
from standoff._core.workers import Workers
from standoff._forms.ranking import Ranking, stretch
from standoff._solvers.ranking.anchors import Anchoring, choose_anchors
from standoff._solvers.ranking.rows import Block, search_block
from standoff._solvers.ranking.sketch import Screen
from standoff._solvers.ranking.state import Search, new_search

# Once the proofs of one run add up to the first size, only those under the second are kept.
_ALL_PROOF_BYTES, _SMALL_PROOF_BYTES = 1 << 29, 1 << 15


class RankingSolver:
    """Exact brackets under L2, L1 and L-infinity. It can work the labels out for itself."""

    def __init__(self, form: Ranking, workers: Workers) -> None:
        self.form, self.workers, self.proof_bytes = form, workers, 0
        self.screen = Screen(form, workers)
        self.block_size = form.block_size(4, workers.count)

    def solve(self, task: Task) -> Brackets:
        """Give every input a short turn in a block; then give each hard one a thread to itself."""
        run = _Run(self, task, Brackets.empty(task), np.full(len(task.rows), np.inf))
        count, width = self.form.slopes.shape
        short_turn = 5e6 + count * width / 4
        # An input this far out would overflow the sketch. It is left with the trivial bracket.
        far = 1e15 * self.screen.sketch.input_unit
        usable = np.abs(task.rows - self.form.origin).max(axis=1) < far
        if usable.all():
            blocks = self.workers.slices(len(usable), self.block_size)
        else:
            blocks = [slice(row, row + 1) for row in np.flatnonzero(usable)]
        self.workers.map(lambda rows: run.search(rows, short_turn), blocks)
        hard = np.flatnonzero(run.has_time_left(slice(None)))
        self.workers.map(lambda row: run.search(slice(row, row + 1), np.inf), hard)
        return run.found


@dataclass
class _Run:
    solver: RankingSolver
    task: Task
    found: Brackets
    upper: np.ndarray

    def __post_init__(self) -> None:
        self._threads = threading.local()

    def has_time_left(self, rows: slice) -> np.ndarray:
        return (self.found.stop[rows] == Stop.TIME) & (self.found.seconds[rows] < self.task.timeout)

    def search(self, rows: slice, work_cap: float) -> None:
        search, room = self._scratch()
        screen, found, started = self.solver.screen, self.found, time.perf_counter()
        points = self.task.rows[rows]
        count, centred = len(points), points - self.solver.form.origin
        scaled = centred / screen.sketch.input_unit
        rough = screen.products(scaled.astype(np.float32), room)
        anchors, anchor_starts = self._anchors(search, centred, rough, found.labels[rows])
        trust, whole_box = self._trust(points, centred)
        block = Block(
            points=points,
            centred=centred,
            lengths=np.linalg.norm(scaled * screen.units, axis=1) + 1e-30,
            slack=self.solver.form.slack(centred, stretch(self.task.norm, points.shape[1])),
            trust=trust,
            rough=rough,
            cross=screen.products(screen.matrix[anchors], room[rough.size :]),
            anchors=anchors,
            anchor_starts=anchor_starts,
            timeouts=self.task.timeout - found.seconds[rows],
            work_cap=work_cap,
            labels=found.labels[rows],
            lower=found.lower[rows],
            upper=self.upper[rows],
            changes=found.witness[rows] - points,
            stop=found.stop[rows],
            seconds=found.seconds[rows],
            proof_ends=np.empty((count, 2), np.int64),
        )
        found.seconds[rows] += (time.perf_counter() - started) / count
        done = 0
        while done < count and not search.halt[0]:
            first, done = done, search_block(search, block, done)
            self._collect_proofs(search, block.proof_ends[first:done], rows.start + first)
        block.lower[whole_box & (block.lower > 0.75 * trust)] = np.inf
        found.witness[rows], found.found[rows] = points + block.changes, np.isfinite(block.upper)
        self.task.advance(count - int(self.has_time_left(rows).sum()))

    def _anchors(
        self, search: Search, centred: np.ndarray, rough: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        seats = self.solver.form.seats
        leaders = min(len(search.labels), seats + 4)
        anchoring = Anchoring(
            rows=search.rows,
            intercepts=search.intercepts,
            rough_intercepts=search.sketch.intercepts,
            row_labels=search.labels,
            vote=search.vote,
            leaders=np.empty(leaders, np.int64),
            scores=np.empty(leaders),
            centred=centred,
            rough=rough,
            labels=labels,
            anchors=np.empty(len(labels) * seats, np.int64),
            anchor_starts=np.empty(len(labels) + 1, np.int64),
        )
        choose_anchors(anchoring)
        return anchoring.anchors[: anchoring.anchor_starts[-1]], anchoring.anchor_starts

    def _scratch(self) -> tuple[Search, np.ndarray]:
        if not hasattr(self._threads, "scratch"):
            solver = self.solver
            products = min(solver.block_size, len(self.upper)) * solver.form.products_per_input
            self._threads.scratch = (
                new_search(solver.form, solver.screen.sketch, self.task, solver.workers.halt),
                np.empty(products * len(solver.form.labels), np.float32),
            )
        return self._threads.scratch

    def _trust(self, points: np.ndarray, centred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how far to search from each input, and whether that is twice across its box.

        Rounding grows with the input, so without a box every claim has to end somewhere.
        """
        task = self.task
        far = 64 * (self.solver.form.extent + np.linalg.norm(centred, axis=1)) + 1e-100
        far *= np.sqrt(points.shape[1]) if task.norm == "l1" else 1.0
        if not (np.isfinite(task.low).all() and np.isfinite(task.high).all()):
            return far, np.zeros(len(far), bool)
        corner = np.minimum(np.maximum(points - task.low, task.high - points), far[:, None])
        across = 2 * np.linalg.norm(corner, NORM_ORDERS[task.norm], axis=1) + 1e-30 * far
        return np.minimum(far, across), across <= far

    def _collect_proofs(self, search: Search, ends: np.ndarray, first_row: int) -> None:
        steps, weights = search.kept.steps, search.kept.weights
        step_start = weight_start = 0
        for row, (step_end, weight_end) in enumerate(ends.tolist(), first_row):
            if step_end > step_start:
                proof = steps[step_start:step_end].copy(), weights[weight_start:weight_end].copy()
                size = proof[0].nbytes + proof[1].nbytes
                self.solver.proof_bytes += size
                if size <= _SMALL_PROOF_BYTES or self.solver.proof_bytes <= _ALL_PROOF_BYTES:
                    self.found.proofs[row] = proof
                else:
                    self.found.proofs.pop(row, None)
                step_start, weight_start = step_end, weight_end
            elif step_end >= 0:
                self.found.proofs.pop(row, None)
