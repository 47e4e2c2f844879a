"""Sharing the inputs out among threads, in blocks that suit the screen's matrix products."""

from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.clock import clock
from standoff._core.threat import NORM_ORDERS
from standoff._core.workers import PerThread, Workers
from standoff._domains.rules import Rules
from standoff._families.neighbors.form import LEAF, KnnModel
from standoff._families.neighbors.overflow import overflow_radii, stays_in_range
from standoff._families.neighbors.scores import AffineScores, products
from standoff._families.neighbors.solve.discrete import solve_discrete
from standoff._families.neighbors.solve.radius_search import Block, search_block
from standoff._families.neighbors.solve.screening import Nearest, Screen, choose_screening_points
from standoff._families.neighbors.solve.state import Search, new_search
from standoff._preprocess.jacobian import Boxes
from standoff._search.certificates import ProofRoom
from standoff._search.proof_buffer import collect
from standoff._search.task import Brackets, Stop, Task, is_flip


class KnnSolver:
    """Exact brackets under L2, L1 and L-infinity. It can work the labels out for itself."""

    def __init__(self, form: KnnModel, rules: Rules, workers: Workers) -> None:
        self.form, self.workers, self.proof_room = form, workers, ProofRoom()
        self.scores = AffineScores(form, rules)
        self.jacobian, self.screen = self.scores.jacobian, Screen(self.scores, workers)
        self.block_size = self.scores.block_size(4, workers.count)
        self.scratch: PerThread[tuple[Search, np.ndarray]] = PerThread()
        # How far a perturbation of norm 1 moves the features, in the columns that move them least.
        self.least_gain = 1.0
        if not self.jacobian.is_plain:
            gains = sparse.linalg.norm(self.jacobian.directions, axis=1)
            self.least_gain = (
                max(gains[gains > 0].min(), 1e-4 * gains.max()) if gains.any() else 1.0
            )

    def solve(self, task: Task) -> Brackets:
        if self.form.output_map is not None:
            return self._by_labelling(task)
        if task.rules.discrete:
            found = solve_discrete(self.solve_boxes, self.jacobian, self.proof_room, task)
            _mark_out_of_range(found, self._in_range(task.rows, self.scores.centred(task.rows)))
        else:
            count = len(task.rows)
            cutoffs, timeouts = np.full(count, np.inf), np.full(count, task.timeout)
            found = self.solve_boxes(task, self.jacobian.boxes(task), cutoffs, timeouts)
            found.witness = self.jacobian.moved(task.rows, found.witness)
        if self.form.rounding.single:
            found.stop[(found.stop == Stop.FINISHED) & found.found] = Stop.SINGLE
        return found

    def _by_labelling(self, task: Task) -> Brackets:
        """A cautious task's labels leave out the points in doubt, so its bounds are no proof."""
        found = task.no_brackets()
        for form, rows in self.form.classifiers(task):
            solver, scores = copy(self), copy(self.scores)  # the rest does not depend on labels
            solver.form, solver.scores, solver.scratch, scores.form = (
                form,
                scores,
                PerThread(),
                form,
            )
            flips = partial(_flips_among, task.flips, rows)
            answer = solver.solve(replace(task.part(rows), flips=flips))
            if task.cautious:
                answer.lower[:] = 0
            found.merge(rows, answer)
            found.witness[rows], found.found[rows] = answer.witness, answer.found
        return found

    def solve_boxes(
        self, task: Task, boxes: Boxes, cutoffs: np.ndarray, timeouts: np.ndarray
    ) -> Brackets:
        """Return brackets whose witnesses are perturbations. Nothing past a cutoff is looked for.

        Every input gets a short turn in a block; then each hard one gets a thread to itself.
        """
        found = Brackets.empty(boxes.labels, boxes.low.shape[1])
        found.witness[:], centred = 0, self.scores.centred(boxes.points)
        if task.rules.discrete:
            to_box = np.linalg.norm(boxes.nearest(), NORM_ORDERS[task.norm], axis=1)
            found.lower = to_box * (1 - 1e-12)
        in_range, upper = self._in_range(boxes.points, centred), np.full(len(centred), np.inf)
        cutoffs, usable = np.minimum(cutoffs, in_range), in_range > 0
        run = _Run(self, task, boxes, centred, cutoffs, in_range, timeouts, found, upper)
        if usable.all():
            blocks = self.workers.slices(len(usable), self.block_size)
        else:
            blocks = [slice(row, row + 1) for row in np.flatnonzero(usable)]
        count, width = self.form.slopes.shape
        self.workers.map(lambda rows: run.search(rows, 5e6 + count * width / 4), blocks)
        hard = np.flatnonzero(run.has_time_left(slice(None)))
        self.workers.map(lambda row: run.search(slice(row, row + 1), np.inf), hard)
        if self.form.is_constant:
            for row in np.flatnonzero(~usable).tolist():
                found.labels[row], found.lower[row] = 0, np.inf
                found.keep_proof(row, (np.array([0, LEAF], np.int32), np.empty(0)), self.proof_room)
        if not task.rules.discrete:
            _mark_out_of_range(found, in_range)
        return found

    def _in_range(self, rows: np.ndarray, centred: np.ndarray) -> np.ndarray:
        """Return how far claims may reach. An input that would overflow the screen gets none."""
        fits = np.abs(centred).max(axis=1) < 1e15 * self.screen.input_unit
        radii = overflow_radii(self.form.limit, self.jacobian, rows)
        return np.where(fits, radii * (1 - 1e-6), 0.0)


def _flips_among(flips: Any, rows: np.ndarray, points: np.ndarray, of: np.ndarray) -> Any:
    return flips(points, rows[of])


def _mark_out_of_range(found: Brackets, in_range: np.ndarray) -> None:
    cut_short = np.isfinite(found.lower) & (found.lower >= 0.99 * in_range)
    found.stop[(found.stop == Stop.FINISHED) & cut_short] = Stop.RANGE


@dataclass
class _Run:
    """One call of `solve_boxes`. Each thread searches its own rows of these arrays."""

    solver: KnnSolver
    task: Task  # for its settings
    boxes: Boxes
    centred: np.ndarray
    cutoffs: np.ndarray
    in_range: np.ndarray
    timeouts: np.ndarray
    found: Brackets
    upper: np.ndarray  # of the proposed witnesses

    def has_time_left(self, rows: slice) -> np.ndarray:
        timed_out = self.found.stop[rows] == Stop.TIME
        return timed_out & (self.found.seconds[rows] < self.timeouts[rows])

    def search(self, rows: slice, work: float) -> None:
        solver, screen, task, found = self.solver, self.solver.screen, self.task, self.found
        search, memory = solver.scratch.get(self._new_scratch)
        started, boxes = clock(), self.boxes.part(rows)
        centred = np.ascontiguousarray(self.centred[rows])
        count, scaled = len(centred), centred / screen.input_unit
        scores32 = products(scaled.astype(np.float32), screen.slopes, memory)
        points, starts, winners = self._screening(search, centred, scores32, found.labels[rows])
        if task.rules.discrete and not task.cautious:  # a swap alone may be enough
            flipped = is_flip(winners, boxes.labels, task.target)
            self.upper[rows][flipped & (found.lower[rows] == 0)] = 0
        max_radii, whole_box = self._max_radii(boxes, centred, self.cutoffs[rows])
        block = Block(
            numbers=boxes.points.take(solver.jacobian.columns, axis=1) / solver.jacobian.scale,
            centred=centred,
            low=np.ascontiguousarray(boxes.low),
            high=np.ascontiguousarray(boxes.high),
            lengths=np.linalg.norm(scaled * screen.units, axis=1) + 1e-30,
            shared_errors=solver.scores.shared_error(boxes.points, centred),
            max_radii=max_radii,
            scores32=scores32,
            cross=products(screen.gradients[points], screen.gradients, memory[scores32.size :]),
            screening_points=points,
            screening_starts=starts,
            timeouts=self.timeouts[rows] - found.seconds[rows],
            work=work,
            cautious=task.cautious,
            labels=found.labels[rows],
            lower=found.lower[rows],
            upper=self.upper[rows],
            deltas=found.witness[rows],
            stop=found.stop[rows],
            seconds=found.seconds[rows],
            proof_ends=np.empty((count, 2), np.int64),
        )
        found.seconds[rows] += (clock() - started) / count
        # The proofs of discrete subproblems are counted once they are put together.
        room, done = ProofRoom() if task.rules.discrete else solver.proof_room, 0
        while done < count and not search.limits.halt[0]:
            first, done = done, search_block(search, block, done)
            collect(search.tree.kept, block.proof_ends[first:done], found, rows.start + first, room)
        block.lower[whole_box & (block.lower > 0.75 * max_radii)] = np.inf
        # The votes alone can rule out a flip, but only while no point is returned twice.
        in_range, at_target = self.in_range[rows], block.labels == task.target
        cut = ~(stays_in_range(block.lower, in_range) | whole_box | at_target)
        block.lower[cut] = in_range[cut]
        found.found[rows] = np.isfinite(block.upper)
        task.advance(count - int(self.has_time_left(rows).sum()))

    def _screening(
        self, search: Search, centred: np.ndarray, scores32: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the screening points, where each input's start, and the labels voted for."""
        model, k = search.model, self.solver.form.n_neighbors
        top = min(len(model.labels), k + 4)
        nearest = Nearest(
            slopes=model.slopes,
            intercepts=model.intercepts,
            intercepts32=model.float32.intercepts,
            point_labels=model.labels,
            vote=search.vote,
            top=np.empty(top, np.int64),
            top_scores=np.empty(top),
            centred=centred,
            scores32=scores32,
            labels=labels,
            winners=np.empty_like(labels),
            screening_points=np.empty(len(labels) * k, np.int64),
            starts=np.empty(len(labels) + 1, np.int64),
        )
        choose_screening_points(nearest)
        return nearest.screening_points[: nearest.starts[-1]], nearest.starts, nearest.winners

    def _new_scratch(self) -> tuple[Search, np.ndarray]:
        solver = self.solver
        search = new_search(solver.scores, solver.screen.model, self.task, solver.workers.halt)
        size = solver.block_size * solver.scores.products_per_input * len(solver.form.labels)
        return search, np.empty(size, np.float32)

    def _max_radii(
        self, boxes: Boxes, centred: np.ndarray, cutoffs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how far to search from each input, and whether that is twice across its box.

        Rounding grows with the input, so without a box every claim has to end somewhere.
        """
        extent, norm = self.solver.form.extent, self.task.norm
        far = 64 * (extent + np.linalg.norm(centred, axis=1)) / self.solver.least_gain + 1e-100
        far *= np.sqrt(boxes.low.shape[1]) if norm == "l1" else 1.0
        if np.isinf(boxes.high[:, 0]).all():
            return np.minimum(far, cutoffs), np.zeros(len(far), bool)
        corner = np.minimum(np.maximum(-boxes.low, boxes.high), far[:, None])
        across = 2 * np.linalg.norm(corner, NORM_ORDERS[norm], axis=1) + 1e-30 * far
        far = np.minimum(far, cutoffs)
        return np.minimum(far, across), across <= far
