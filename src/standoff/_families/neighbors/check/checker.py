"""Re-proving a `KnnModel` bound from its certificate. Every point is scored afresh, in float64."""

from collections.abc import Iterator
from copy import copy
from functools import cache, partial
from itertools import islice

import numpy as np

from standoff._core.roundoff import DOUBLE
from standoff._core.structs import read_only
from standoff._core.threat import NORM_ORDERS
from standoff._core.workers import Workers
from standoff._domains.rules import NORM_CODES, Rules
from standoff._families.neighbors.check.cells import new_cell_replay, replay_cells
from standoff._families.neighbors.check.replay import Claims, Products, Replay, replay_all
from standoff._families.neighbors.discrete import all_swaps, norm_left, swapped, total_norm
from standoff._families.neighbors.form import LEAF, SPLIT, KnnModel, most_constraints
from standoff._families.neighbors.index import Index, can_index, index_pays, labelled, new_index
from standoff._families.neighbors.overflow import overflow_radii, stays_in_range
from standoff._families.neighbors.rows import squared_lengths
from standoff._families.neighbors.scores import AffineScores, products
from standoff._families.neighbors.vote import new_vote
from standoff._preprocess.jacobian import Boxes
from standoff._search.certificates import Proof, joined, starts
from standoff._search.task import Task

_CELLS_AT_ONCE = 1 << 20
_INDEXED_ROWS = 1024  # in one block


class KnnChecker:
    def __init__(self, form: KnnModel, rules: Rules, workers: Workers) -> None:
        self.form, self.workers, self.scores = form, workers, AffineScores(form, rules)
        self.jacobian = self.scores.jacobian
        self.slopes = form.slopes - form.shift if form.shift.any() else form.slopes
        self.gradients = self.slopes if self.jacobian.is_plain else self.scores.gradients
        error = 4 * (self.gradients.shape[1] + 8) * DOUBLE
        squares = squared_lengths(self.scores.gradients, self.scores.shift)
        self.squares = squares * (1 + error) + 1e-300
        self._index = cache(partial(new_index, self.scores))

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        """Say for each row whether its proof shows that no perturbation under `lower` flips it."""
        if self.form.output_map is not None:
            holds = np.zeros(len(lower), bool)
            for form, rows in self.form.classifiers(task):
                checker = copy(self)  # the rest does not depend on labels
                checker.form = form
                holds[rows] = checker.holds(task.part(rows), lower[rows], [proofs[k] for k in rows])
            return holds
        if task.rules.discrete:
            return self._discrete_holds(task, lower, proofs)
        return self._boxes_hold(task, self.jacobian.boxes(task), lower, proofs)

    def _discrete_holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        """Check that the subproblems of `discrete.py` leave nothing out, and that each holds."""
        jacobian, holds = self.jacobian, np.ones(len(lower), bool)
        # On a lattice, it is enough to pass the last size under the claim.
        before = np.array([task.rules.lattice_sizes(size * (1 + 1e-12))[0] for size in lower])
        lower = np.fmin(lower, before * (1 + 1e-9) + 1e-100)
        roots = np.stack(jacobian.limits(task), axis=1)
        highs = np.broadcast_to(task.limits[1], task.rows.shape)

        def claims() -> Iterator[tuple[int, np.ndarray, np.ndarray, float, Proof]]:
            for row, point in enumerate(task.rows):
                reader = _TreeReader(proofs[row], task.rules.integer[jacobian.columns])
                try:
                    for swaps in all_swaps(task.rules, point, highs[row]):
                        if total_norm(task.norm, swaps, 0.0) >= lower[row]:
                            break
                        radius = norm_left(task.norm, swaps, lower[row])
                        for box, proof in reader.leaves(roots[row]):
                            yield row, swapped(point, swaps), box, radius, proof
                except _Malformed:
                    holds[row] = False

        waiting = claims()
        while some := list(islice(waiting, 1 + _CELLS_AT_ONCE // task.rows.shape[1])):
            rows, points, limits, radii = (np.array([claim[k] for claim in some]) for k in range(4))
            low, high = limits.swapaxes(0, 1) / jacobian.scale
            boxes = Boxes(points=points, labels=task.labels[rows], low=low, high=high)
            holds[rows[~self._boxes_hold(task, boxes, radii, [claim[4] for claim in some])]] = False
        return holds

    def _boxes_hold(
        self, task: Task, boxes: Boxes, lower: np.ndarray, proofs: list[Proof]
    ) -> np.ndarray:
        def block(rows: slice) -> np.ndarray:
            return self._block_holds(task, boxes.part(rows), lower[rows], proofs[rows], index)

        index = None
        size = self.scores.block_size(8, self.workers.count, self.scores.products_per_input)
        has_cells = any(len(steps) and steps[0] <= SPLIT for steps, _ in proofs)
        # A proof of one cell has no split, and may still count on screening by its box.
        if index_pays(self.scores) or (has_cells and can_index(self.scores)):
            index, size = labelled(self._index(), self.form.labels), _INDEXED_ROWS
        return np.concatenate(self.workers.map(block, self.workers.slices(len(lower), size)))

    def _block_holds(
        self, task: Task, boxes: Boxes, lower: np.ndarray, proofs: list[Proof], index: Index | None
    ) -> np.ndarray:
        centred, order = self.scores.centred(boxes.points), NORM_ORDERS[task.norm]
        with np.errstate(over="ignore", invalid="ignore"):
            # No allowed perturbation is larger than the way to the furthest corner.
            corner = np.linalg.norm(np.maximum(-boxes.low, boxes.high), order, axis=1)
            radii = np.minimum(lower, 1.25 * corner + 1e-150)
        claims = Claims(
            np.ascontiguousarray(centred),
            boxes.labels,
            radii,
            self.scores.shared_error(boxes.points, centred),
            np.ascontiguousarray(boxes.low),
            np.ascontiguousarray(boxes.high),
            *joined(proofs),
        )
        holds, replay = np.empty(len(lower), np.bool_), self._new_replay(task)
        if index is None:
            replay_all(replay, self._products(centred, proofs), claims, holds)
        else:
            replay_cells(replay, new_cell_replay(index), claims, holds)
        limit = overflow_radii(self.form.limit, self.jacobian, boxes.points)
        in_range = stays_in_range(radii, limit) | stays_in_range(lower, limit)
        holds &= in_range | (boxes.labels == task.target)
        return holds | (np.linalg.norm(boxes.nearest(), order, axis=1) * (1 - 1e-13) >= lower)

    def _products(self, centred: np.ndarray, proofs: list[Proof]) -> Products:
        screening = [self._screening_points(steps) for steps, _ in proofs]
        points = np.concatenate(screening)
        scores, cross = (
            products(centred, self.slopes),
            products(self.gradients[points], self.gradients),
        )
        return Products(scores, cross, points, starts(screening))

    def _screening_points(self, steps: np.ndarray) -> np.ndarray:
        """Return those that a proof names. If they are malformed, none: the rest then fails."""
        count = min(max(int(steps[0]), 0), self.form.n_neighbors) if len(steps) else 0
        points = steps[1 : 1 + count]
        return (
            points if all(0 <= i < len(self.form.labels) for i in points.tolist()) else points[:0]
        )

    def _new_replay(self, task: Task) -> Replay:
        form, (count, width) = self.form, self.gradients.shape
        return Replay(
            slopes=self.scores.slope_rows,
            gradients=self.scores.gradient_rows,
            intercepts=read_only(form.intercepts),
            squares=self.squares,
            errors=read_only(form.rounding.points),
            relative_error=float(form.rounding.relative),
            labels=read_only(form.labels, np.int32),
            norm=NORM_CODES[task.norm],
            stretch=self.jacobian.l2_radius,
            most_constraints=most_constraints(width),
            vote=new_vote(form, task.target),
            centred=np.empty(0),
            scores=np.empty(0),
            low=np.empty(0),
            high=np.empty(0),
            steps=np.empty(0, np.int32),
            multipliers=np.empty(0),
            near=np.empty(count, np.bool_),
            state=np.empty(count, np.int8),
            claimed_by=np.empty(count, np.int64),
            path=np.empty(count, np.int64),
            normal=np.empty(width),
            combined=np.empty(width),
        )


class _Malformed(Exception):
    pass


class _TreeReader:
    """Reads the trees of splits on integer columns from a proof, one after another."""

    def __init__(self, proof: Proof, integer: np.ndarray) -> None:
        self._left, self._integer = list(proof), integer

    def leaves(self, box: np.ndarray) -> Iterator[tuple[np.ndarray, Proof]]:
        stack = [box]
        while stack:
            box, step = stack.pop(), int(self._take(0, 1)[0])
            if step <= LEAF:
                weights = self._take(1, int(self._take(0, 1)[0]))
                yield box, (self._take(0, LEAF - step), weights)
                continue
            value = self._take(1, 1)[0]
            splits = step < len(self._integer) and self._integer[step] and abs(value) < 2.0**52
            if not (splits and value % 1 == 0 and box[0, step] <= value < box[1, step]):
                raise _Malformed
            below, above = box.copy(), box.copy()
            below[1, step], above[0, step] = value, value + 1
            stack += [above, below]

    def _take(self, side: int, count: int) -> np.ndarray:
        """Take so many steps (side 0) or weights (side 1)."""
        if not 0 <= count <= len(self._left[side]):
            raise _Malformed
        taken, self._left[side] = self._left[side][:count], self._left[side][count:]
        return taken
