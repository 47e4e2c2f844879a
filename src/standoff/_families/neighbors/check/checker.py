"""Re-proving a `KnnModel` bound. It scores every stored row afresh, in float64."""

from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.roundoff import DOUBLE
from standoff._core.structs import read_only
from standoff._core.threat import NORM_ORDERS
from standoff._core.workers import Workers
from standoff._domains.rules import NORM_CODES, Rules
from standoff._families.neighbors.check.cases import cases_hold
from standoff._families.neighbors.check.replay import Claims, Replay, replay_all
from standoff._families.neighbors.form import KnnModel, most_constraints
from standoff._families.neighbors.overflow import overflow_radii, stays_in_range
from standoff._families.neighbors.scores import AffineScores
from standoff._families.neighbors.vote import new_vote
from standoff._preprocess.jacobian import Boxes
from standoff._search.certificates import Proof, joined, starts
from standoff._search.task import Task
from standoff._search.vectors import squared_lengths


class KnnChecker:
    def __init__(self, form: KnnModel, rules: Rules, workers: Workers) -> None:
        self.form, self.workers, self.moving = form, workers, AffineScores(form, rules)
        self.slopes = form.slopes - form.shift if form.shift.any() else form.slopes
        self.moves = self.slopes if self.moving.jacobian.is_plain else self.moving.gradients
        width = self.moves.shape[1]
        error = 4 * (width + 8) * DOUBLE
        self.squares = squared_lengths(self.moves, np.zeros(width)) * (1 + error) + 1e-300
        self.block_size = self.moving.block_size(8, workers.count)

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        """Say for each row whether its proof shows that no change under `lower` flips it."""

        def boxes_hold(boxes: Boxes, sizes: np.ndarray, proofs: list[Proof]) -> np.ndarray:
            def block(rows: slice) -> np.ndarray:
                return self._block(task, boxes.part(rows), sizes[rows], proofs[rows])

            blocks = self.workers.slices(len(sizes), self.block_size)
            return np.concatenate(self.workers.map(block, blocks))

        if task.rules.discrete:
            return cases_hold(boxes_hold, self.moving.jacobian, task, lower, proofs)
        return boxes_hold(self.moving.jacobian.boxes(task), lower, proofs)

    def _block(
        self, task: Task, boxes: Boxes, lower: np.ndarray, proofs: list[Proof]
    ) -> np.ndarray:
        centred, order = self.moving.centred(boxes.points), NORM_ORDERS[task.norm]
        slack = self.moving.shared_error(boxes.points, centred).T
        with np.errstate(over="ignore", invalid="ignore"):
            # No allowed change is larger than the way to the furthest corner.
            corner = np.linalg.norm(np.maximum(-boxes.low, boxes.high), order, axis=1)
            sizes = np.minimum(lower, 1.25 * corner + 1e-150)
            slack = 2 * (slack[0] + (slack[1] + slack[2] * sizes) * sizes)
        anchors = [self._anchors(steps) for steps, _ in proofs]
        trees = [(s[1 + len(a) :], w) for (s, w), a in zip(proofs, anchors, strict=True)]
        steps, step_starts, weights, weight_starts = joined(trees)
        all_anchors = np.concatenate(anchors)
        claims = Claims(
            labels=boxes.labels,
            sizes=sizes,
            slack=slack,
            low=np.ascontiguousarray(boxes.low),
            high=np.ascontiguousarray(boxes.high),
            scores=_products(centred, self.slopes),
            cross=_products(self.moves[all_anchors], self.moves),
            anchors=all_anchors,
            anchor_starts=starts(anchors),
            steps=steps,
            step_starts=step_starts,
            weights=weights,
            weight_starts=weight_starts,
        )
        holds = np.empty(len(lower), np.bool_)
        replay_all(self._scratch(task), claims, holds)
        room = overflow_radii(self.form.limit, self.moving.jacobian, boxes.points)
        holds &= (
            stays_in_range(sizes, room)
            | stays_in_range(lower, room)
            | (boxes.labels == task.target)
        )
        return holds | (np.linalg.norm(boxes.nearest(), order, axis=1) * (1 - 1e-13) >= lower)

    def _anchors(self, steps: np.ndarray) -> np.ndarray:
        """Return the proof's anchors. If they are malformed, return none: the rest then fails."""
        anchors = (
            steps[1 : 1 + min(max(int(steps[0]), 0), self.form.n_neighbors)]
            if len(steps)
            else steps
        )
        valid = all(0 <= anchor < len(self.form.labels) for anchor in anchors.tolist())
        return anchors if valid else anchors[:0]

    def _scratch(self, task: Task) -> Replay:
        form = self.form
        count, width = self.moves.shape
        return Replay(
            rows=self.moving.stored_gradients,
            intercepts=read_only(form.intercepts),
            squares=self.squares,
            row_errors=read_only(form.rounding.points),
            relative_error=float(form.rounding.relative),
            labels=read_only(form.labels, np.int32),
            norm=NORM_CODES[task.norm],
            stretch=self.moving.jacobian.stretch,
            most_constraints=most_constraints(width),
            vote=new_vote(form, task.target),
            scores=np.empty(0),
            low=np.empty(0),
            high=np.empty(0),
            steps=np.empty(0, np.int32),
            weights=np.empty(0),
            near=np.empty(count, np.bool_),
            state=np.empty(count, np.int8),
            claimed_by=np.empty(count, np.int64),
            path=np.empty(count, np.int64),
            normal=np.empty(width),
            pull=np.empty(width),
        )


def _products(vectors: Any, matrix: Any) -> np.ndarray:
    if sparse.issparse(matrix):
        return (sparse.csr_array(vectors) @ matrix.T).toarray(order="C")
    return np.ascontiguousarray(vectors @ matrix.T)
