"""Re-proving a `Ranking` bound. It scores every stored row afresh, in float64."""

from typing import Any

import numpy as np
from scipy import sparse

from standoff._check.replay import Claims, Replay, replay_all
from standoff._core.certificates import Proof
from standoff._core.task import Task
from standoff._core.threat import NORM_ORDERS
from standoff._core.workers import Workers
from standoff._forms.ranking import Ranking, most_walls, stretch
from standoff._forms.stored import NORM_CODES, read_only, squared_lengths
from standoff._forms.vote import new_vote


class RankingChecker:
    def __init__(self, form: Ranking, workers: Workers) -> None:
        self.form, self.workers = form, workers
        width = form.slopes.shape[1]
        self.slopes = form.slopes - form.shift if form.shift.any() else form.slopes
        error = 4 * (width + 8) * 2.0**-53
        self.squares = squared_lengths(self.slopes, np.zeros(width)) * (1 + error) + 1e-300
        self.block_size = form.block_size(8, workers.count)

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        """Say for each row whether its proof shows that no change under `lower` flips it."""
        blocks = self.workers.slices(len(lower), self.block_size)
        return np.concatenate(
            self.workers.map(
                lambda rows: self._block(task, rows, lower[rows], proofs[rows]), blocks
            )
        )

    def _block(self, task: Task, rows: slice, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        form, points = self.form, task.rows[rows]
        centred, low, high = points - form.origin, task.low - points, task.high - points
        slack = form.slack(centred, stretch(task.norm, points.shape[1])).T
        with np.errstate(over="ignore", invalid="ignore"):
            # No allowed change is larger than the way to the furthest corner.
            corner = np.linalg.norm(np.maximum(-low, high), NORM_ORDERS[task.norm], axis=1)
            sizes = np.minimum(lower, 1.25 * corner + 1e-150)
            slack = 2 * (slack[0] + (slack[1] + slack[2] * sizes) * sizes)
        anchors = [self._anchors(steps) for steps, _ in proofs]
        trees = [steps[1 + len(a) :] for (steps, _), a in zip(proofs, anchors, strict=True)]
        weights = [weights for _, weights in proofs]
        all_anchors = np.concatenate(anchors)
        claims = Claims(
            labels=task.labels[rows],
            sizes=sizes,
            slack=slack,
            low=low,
            high=high,
            scores=self._products(centred),
            cross=self._products(self.slopes[all_anchors]),
            anchors=all_anchors,
            anchor_starts=_starts(anchors),
            steps=np.concatenate(trees, dtype=np.int32),
            step_starts=_starts(trees),
            weights=np.concatenate(weights, dtype=np.float64),
            weight_starts=_starts(weights),
        )
        holds = np.empty(len(points), np.bool_)
        replay_all(self._scratch(task), claims, holds)
        return holds

    def _anchors(self, steps: np.ndarray) -> np.ndarray:
        """Return the proof's anchors. If they are malformed, return none: the rest then fails."""
        anchors = (
            steps[1 : 1 + min(max(int(steps[0]), 0), self.form.seats)] if len(steps) else steps
        )
        valid = all(0 <= anchor < len(self.form.labels) for anchor in anchors.tolist())
        return anchors if valid else anchors[:0]

    def _products(self, vectors: Any) -> np.ndarray:
        if sparse.issparse(self.slopes):
            return (sparse.csr_array(vectors) @ self.slopes.T).toarray(order="C")
        return vectors @ self.slopes.T

    def _scratch(self, task: Task) -> Replay:
        form = self.form
        count, width = form.slopes.shape
        return Replay(
            rows=form.rows,
            intercepts=read_only(form.intercepts),
            squares=self.squares,
            row_errors=read_only(form.rounding.rows),
            relative_error=float(form.rounding.relative),
            labels=read_only(form.labels, np.int32),
            norm=NORM_CODES[task.norm],
            stretch=stretch(task.norm, width),
            most_walls=most_walls(width),
            vote=new_vote(form.seats, form.quorum, task.target, form.class_sizes),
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


def _starts(parts: list[np.ndarray]) -> np.ndarray:
    return np.cumsum([0, *map(len, parts)])
