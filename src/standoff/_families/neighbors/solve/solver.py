"""Sharing the inputs out among threads, in blocks that suit the matrix products."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from standoff._core.clock import clock
from standoff._core.threat import NORM_ORDERS
from standoff._core.workers import PerThread, Workers
from standoff._domains.rules import Rules
from standoff._families.neighbors.form import LEAF, KnnModel
from standoff._families.neighbors.overflow import overflow_radii, stays_in_range
from standoff._families.neighbors.scores import AffineScores
from standoff._families.neighbors.solve.anchors import Anchoring, choose_anchors
from standoff._families.neighbors.solve.branching import solve_by_cases
from standoff._families.neighbors.solve.rows import Block, search_block
from standoff._families.neighbors.solve.sketch import Screen, products
from standoff._families.neighbors.solve.state import Search, new_search
from standoff._preprocess.jacobian import Boxes
from standoff._search.certificates import ProofRoom
from standoff._search.proof_buffer import collect
from standoff._search.task import Brackets, Stop, Task, is_flip


class KnnSolver:
    """Exact brackets under L2, L1 and L-infinity. It can work the labels out for itself."""

    def __init__(self, form: KnnModel, rules: Rules, workers: Workers) -> None:
        self.form, self.workers, self.room = form, workers, ProofRoom()
        self.moving = AffineScores(form, rules)
        self.jacobian, self.screen = self.moving.jacobian, Screen(self.moving, workers)
        self.block_size = self.moving.block_size(4, workers.count)
        self.scratch: PerThread[tuple[Search, np.ndarray]] = PerThread()
        # How far a change of size 1 moves the features, in the columns that move them least.
        self.pace = 1.0
        if (
            not self.jacobian.is_plain
            and (paces := sparse.linalg.norm(self.jacobian.directions, axis=1)).any()
        ):
            self.pace = max(paces[paces > 0].min(), 1e-4 * paces.max())

    def solve(self, task: Task) -> Brackets:
        if task.rules.discrete:
            found = solve_by_cases(self, task)
            room = self._room(task.rows, self.moving.centred(task.rows))
            found.stop[(found.stop == Stop.FINISHED) & _cut_short(found.lower, room)] = Stop.RANGE
        else:
            count = len(task.rows)
            cutoffs, timeouts = np.full(count, np.inf), np.full(count, task.timeout)
            found = self.solve_boxes(task, self.jacobian.boxes(task), cutoffs, timeouts)
            found.witness = self.jacobian.moved(task.rows, found.witness)
        if self.form.rounding.single:
            found.stop[(found.stop == Stop.FINISHED) & found.found] = Stop.SINGLE
        return found

    def solve_boxes(
        self, task: Task, boxes: Boxes, cutoffs: np.ndarray, timeouts: np.ndarray
    ) -> Brackets:
        """Give every input a short turn in a block; then give each hard one a thread to itself."""
        found = Brackets.empty(boxes.labels, boxes.low.shape[1])
        centred = self.moving.centred(boxes.points)
        found.witness[:] = 0
        if task.rules.discrete:
            found.lower = np.linalg.norm(boxes.nearest(), NORM_ORDERS[task.norm], axis=1) * (
                1 - 1e-12
            )
        room, upper = self._room(boxes.points, centred), np.full(len(centred), np.inf)
        run = _Run(
            self, task, boxes, centred, np.minimum(cutoffs, room), room, timeouts, found, upper
        )
        count, width = self.form.slopes.shape
        short_turn = 5e6 + count * width / 4
        usable = room > 0
        if usable.all():
            blocks = self.workers.slices(len(usable), self.block_size)
        else:
            blocks = [slice(row, row + 1) for row in np.flatnonzero(usable)]
        self.workers.map(lambda rows: run.search(rows, short_turn), blocks)
        hard = np.flatnonzero(run.has_time_left(slice(None)))
        self.workers.map(lambda row: run.search(slice(row, row + 1), np.inf), hard)
        if self.form.is_constant:
            for row in np.flatnonzero(~usable).tolist():
                found.labels[row], found.lower[row] = 0, np.inf
                found.keep_proof(row, (np.array([0, LEAF], np.int32), np.empty(0)), self.room)
        if not task.rules.discrete:
            found.stop[(found.stop == Stop.FINISHED) & _cut_short(found.lower, room)] = Stop.RANGE
        return found

    def _room(self, points: np.ndarray, centred: np.ndarray) -> np.ndarray:
        """Return how far claims may reach. An input that would overflow the sketch gets none."""
        fits = np.abs(centred).max(axis=1) < 1e15 * self.screen.input_unit
        return np.where(
            fits, overflow_radii(self.form.limit, self.moving.jacobian, points) * (1 - 1e-6), 0.0
        )


def _cut_short(lower: np.ndarray, room: np.ndarray) -> np.ndarray:
    return np.isfinite(lower) & (lower >= 0.99 * room)


@dataclass
class _Run:
    solver: KnnSolver
    task: Task  # for its settings
    boxes: Boxes
    centred: np.ndarray
    cutoffs: np.ndarray
    headroom: np.ndarray
    timeouts: np.ndarray
    found: Brackets
    upper: np.ndarray

    def has_time_left(self, rows: slice) -> np.ndarray:
        return (self.found.stop[rows] == Stop.TIME) & (
            self.found.seconds[rows] < self.timeouts[rows]
        )

    def search(self, rows: slice, work_cap: float) -> None:
        search, room = self._scratch()
        solver = self.solver
        screen = self.solver.screen
        found = self.found
        started = clock()
        boxes, centred = self.boxes.part(rows), self.centred[rows]
        count, scaled = len(centred), centred / screen.input_unit
        rough = products(scaled.astype(np.float32), screen.rows, room)
        anchors, anchor_starts, outcomes = self._anchors(search, centred, rough, found.labels[rows])
        if self.task.rules.discrete and not self.task.cautious:  # a swap alone may be enough
            flipped = is_flip(outcomes, boxes.labels, self.task.target)
            self.upper[rows][flipped & (found.lower[rows] == 0)] = 0
        trust, whole_box = self._trust(boxes, centred, self.cutoffs[rows])
        jacobian = solver.jacobian
        block = Block(
            points=boxes.points.take(jacobian.columns, axis=1) / jacobian.scale,
            centred=np.ascontiguousarray(centred),
            low=np.ascontiguousarray(boxes.low),
            high=np.ascontiguousarray(boxes.high),
            lengths=np.linalg.norm(scaled * screen.units, axis=1) + 1e-30,
            slack=solver.moving.shared_error(boxes.points, centred),
            trust=trust,
            rough=rough,
            cross=products(screen.moves[anchors], screen.moves, room[rough.size :]),
            anchors=anchors,
            anchor_starts=anchor_starts,
            timeouts=self.timeouts[rows] - found.seconds[rows],
            work_cap=work_cap,
            labels=found.labels[rows],
            lower=found.lower[rows],
            upper=self.upper[rows],
            changes=found.witness[rows],
            stop=found.stop[rows],
            seconds=found.seconds[rows],
            proof_ends=np.empty((count, 2), np.int64),
        )
        found.seconds[rows] += (clock() - started) / count
        # The proofs of cases are counted once they are put together.
        store, done = ProofRoom() if self.task.rules.discrete else solver.room, 0
        while done < count and not search.halt[0]:
            first, done = done, search_block(search, block, done)
            collect(search.kept, block.proof_ends[first:done], found, rows.start + first, store)
        block.lower[whole_box & (block.lower > 0.75 * trust)] = np.inf
        # The votes alone can rule out a flip, but only while each row gets one seat at most.
        headroom, at_target = self.headroom[rows], block.labels == self.task.target
        cut = ~(stays_in_range(block.lower, headroom) | whole_box | at_target)
        block.lower[cut] = headroom[cut]
        found.found[rows] = np.isfinite(block.upper)
        self.task.advance(count - int(self.has_time_left(rows).sum()))

    def _anchors(
        self, search: Search, centred: np.ndarray, rough: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        n_neighbors = self.solver.form.n_neighbors
        leaders = min(len(search.labels), n_neighbors + 4)
        anchoring = Anchoring(
            rows=search.rows,
            intercepts=search.intercepts,
            rough_intercepts=search.sketch.intercepts,
            row_labels=search.labels,
            vote=search.vote,
            leaders=np.empty(leaders, np.int64),
            scores=np.empty(leaders),
            centred=np.ascontiguousarray(centred),
            rough=rough,
            labels=labels,
            outcomes=np.empty_like(labels),
            anchors=np.empty(len(labels) * n_neighbors, np.int64),
            anchor_starts=np.empty(len(labels) + 1, np.int64),
        )
        choose_anchors(anchoring)
        starts = anchoring.anchor_starts
        return anchoring.anchors[: starts[-1]], starts, anchoring.outcomes

    def _scratch(self) -> tuple[Search, np.ndarray]:
        search, room = self.solver.scratch.get(self._new_scratch)
        return search._replace(cautious=self.task.cautious), room  # type: ignore[attr-defined]

    def _new_scratch(self) -> tuple[Search, np.ndarray]:
        solver = self.solver
        search = new_search(solver.moving, solver.screen.sketch, self.task, solver.workers.halt)
        size = solver.block_size * solver.moving.products_per_input * len(solver.form.labels)
        return search, np.empty(size, np.float32)

    def _trust(
        self, boxes: Boxes, centred: np.ndarray, cutoffs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how far to search from each input, and whether that is twice across its box.

        Rounding grows with the input, so without a box every claim has to end somewhere.
        """
        solver, norm = self.solver, self.task.norm
        far = 64 * (solver.form.extent + np.linalg.norm(centred, axis=1)) / solver.pace + 1e-100
        far *= np.sqrt(boxes.low.shape[1]) if norm == "l1" else 1.0
        if np.isinf(boxes.high[:, 0]).all():
            return np.minimum(far, cutoffs), np.zeros(len(far), bool)
        corner = np.minimum(np.maximum(-boxes.low, boxes.high), far[:, None])
        across = 2 * np.linalg.norm(corner, NORM_ORDERS[norm], axis=1) + 1e-30 * far
        far = np.minimum(far, cutoffs)
        return np.minimum(far, across), across <= far
