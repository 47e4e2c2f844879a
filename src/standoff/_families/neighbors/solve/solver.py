"""Sharing the inputs out among threads, in blocks that suit the way they are screened."""

from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.threat import NORM_ORDERS
from standoff._core.workers import PerThread, Workers
from standoff._domains.rules import Rules
from standoff._families.neighbors.form import LEAF, KnnModel
from standoff._families.neighbors.overflow import overflow_radii, stays_in_range
from standoff._families.neighbors.scores import AffineScores
from standoff._families.neighbors.solve.discrete import solve_discrete
from standoff._families.neighbors.solve.radius_search import Block
from standoff._families.neighbors.solve.screens import new_screen
from standoff._families.neighbors.solve.state import Search, new_search
from standoff._preprocess.jacobian import Boxes
from standoff._search.certificates import ProofRoom
from standoff._search.proof_buffer import NO_NEWS, collect
from standoff._search.task import Brackets, Stop, Task


class KnnSolver:
    """Exact brackets under L2, L1 and L-infinity. It can work the labels out for itself."""

    def __init__(self, form: KnnModel, rules: Rules, workers: Workers) -> None:
        self.form, self.workers, self.proof_room = form, workers, ProofRoom()
        self.scores = AffineScores(form, rules)
        self.jacobian, self.screen = self.scores.jacobian, new_screen(self.scores, workers)
        self.scratch: PerThread[tuple[Search, Any]] = PerThread()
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
            solver.form, solver.scores, solver.scratch = form, scores, PerThread()
            scores.form = form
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

        Every input gets a short turn in a block; then the hard ones are shared out afresh.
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
            blocks = self.workers.slices(len(usable), self.screen.block_size)
        else:
            blocks = [slice(row, row + 1) for row in np.flatnonzero(usable)]
        self.workers.map(lambda rows: run.search(rows, self.screen.short_turn), blocks)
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
        solver, task, found = self.solver, self.task, self.found
        search, scratch = solver.scratch.get(self._new_scratch)
        boxes, centred = self.boxes.part(rows), np.ascontiguousarray(self.centred[rows])
        max_radii, whole_box = self._max_radii(boxes, centred, self.cutoffs[rows])
        block = Block(
            numbers=boxes.points.take(solver.jacobian.columns, axis=1) / solver.jacobian.scale,
            centred=centred,
            low=np.ascontiguousarray(boxes.low),
            high=np.ascontiguousarray(boxes.high),
            shared_errors=solver.scores.shared_error(boxes.points, centred),
            max_radii=max_radii,
            timeouts=self.timeouts[rows],
            work=work,
            cautious=task.cautious,
            is_swapped=bool(task.rules.discrete),
            labels=found.labels[rows],
            lower=found.lower[rows],
            upper=self.upper[rows],
            deltas=found.witness[rows],
            stop=found.stop[rows],
            would_meet=np.zeros(len(centred), np.bool_),
            seconds=found.seconds[rows],
            proof_ends=np.empty((len(centred), 2), np.int64),
        )
        # The proofs of discrete subproblems are counted once they are put together.
        room = ProofRoom() if task.rules.discrete else solver.proof_room
        for search_from in solver.screen.passes(search, scratch, block):
            block.proof_ends[:], done = NO_NEWS, 0
            while done < len(centred) and not search.limits.halt[0]:
                first, done = done, search_from(done)
                ends = block.proof_ends[first:done]
                collect(search.tree.kept, ends, found, rows.start + first, room)
        if solver.form.rounding.single and not task.rules.discrete:
            block.stop[(block.stop == Stop.FINISHED) & block.would_meet] = Stop.ROUNDING
        block.lower[whole_box & (block.lower > 0.75 * max_radii)] = np.inf
        # The votes alone can rule out a flip, but only while no point is returned twice.
        in_range, at_target = self.in_range[rows], block.labels == task.target
        cut = ~(stays_in_range(block.lower, in_range) | whole_box | at_target)
        block.lower[cut] = in_range[cut]
        found.found[rows] = np.isfinite(block.upper)
        task.advance(len(centred) - int(self.has_time_left(rows).sum()))

    def _new_scratch(self) -> tuple[Search, Any]:
        solver = self.solver
        search = new_search(solver.scores, solver.screen.model, self.task, solver.workers.halt)
        return search, solver.screen.new_scratch(solver.form)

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
