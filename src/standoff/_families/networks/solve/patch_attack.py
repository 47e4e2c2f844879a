"""An adversarial patch attack: the smallest square, at any position, that flips each row.

For a side, the linearised margins of the target classes rank the positions. The best few get PGD
steps with momentum, and the best of those get more. The side is then found by bisection.
"""

from collections.abc import Callable

import numpy as np

from standoff._core.clock import clock
from standoff._families.networks.solve.attack import AttackBatch

_Trial = tuple[int, int, int, np.ndarray]  # a target class, a top, a left and a content

_TARGETS = 9
_ROUNDS = ((24, 2), (6, 5), (2, 10))  # the trials that a row keeps, and their steps


def attack_with_patches(batch: AttackBatch, seconds: float, halted: Callable[[], bool]) -> None:
    image = batch.task.rules.image
    assert image is not None
    for row in range(len(batch.upper)):
        deadline = clock() + seconds
        patches, longest = _Patches(batch, row, seconds), max(image.height, image.width)
        failed, side = 0, min(int(batch.task.budget or max(2, longest // 7)), longest)
        while failed < side <= longest and not halted():
            patches.try_side(side)
            upper = batch.upper[row]
            failed = failed if upper <= side else side
            if not batch.unfinished()[row] or (clock() > deadline and upper < np.inf):
                break
            side = (
                int(failed + upper) // 2 if upper < np.inf else min(longest, side + 1 + side // 2)
            )


class _Patches:
    def __init__(self, batch: AttackBatch, row: int, seconds: float) -> None:
        task = batch.task
        assert task.rules.image is not None
        self.batch, self.row, self.image = batch, row, task.rules.image
        self.own, (self.low, self.high) = task.rows[row], task.box(slice(row, row + 1))
        # A slow model gets fewer trials. About four sides are tried.
        planned = 4 * sum(kept * steps for kept, steps in _ROUNDS)
        self.share = min(1.0, seconds / (batch.gradient_time * planned + 1e-300))
        self.targets = batch.targets(max(1, round(_TARGETS * self.share)))[row]
        self.margins, self.gradients = self._evaluate(
            np.tile(self.own, (len(self.targets), 1)), self.targets
        )
        self.spans = np.where(self.low < self.high, self.high - self.low, 0.0)
        self.last: tuple[_Trial, int] | None = None  # the last side's best trial, and that side

    def try_side(self, side: int) -> None:
        height, width = min(side, self.image.height), min(side, self.image.width)
        trials = self._starts(height, width, max(1, round(_ROUNDS[0][0] * self.share)))
        masks = np.zeros((len(trials), len(self.own)), bool)
        for mask, (_, top, left, _) in zip(masks, trials, strict=True):
            mask[self.image.places[:, top : top + height, left : left + width]] = True
        points = np.where(masks, [start for *_, start in trials], self.own)
        targets = np.array([target for target, *_ in trials])
        places = np.array([place for _, *place, _ in trials])
        momentum, best = np.zeros(points.shape), np.full(len(trials), np.inf)
        for kept, steps in _ROUNDS:
            count = len(best) if np.isinf(best[0]) else max(1, round(kept * self.share))
            order = np.argsort(best, kind="stable")[:count]
            points, masks, momentum, targets, places, best = (
                part[order] for part in (points, masks, momentum, targets, places, best)
            )
            for step in range(steps):
                allowed = self.batch.task.rules.allowed(points, self.low, self.high)
                margins, gradients = self._evaluate(np.where(masks, allowed, self.own), targets)
                best, gradients = np.fmin(best, margins), gradients * masks
                if self.batch.upper[self.row] <= side:
                    break
                momentum = 0.5 * momentum + gradients / (
                    abs(gradients).sum(axis=1)[:, None] + 1e-300
                )
                length = (0.9 - 0.75 * step / steps) * self.spans
                points = (points - length * np.sign(momentum)).clip(self.low, self.high)
            if self.batch.upper[self.row] <= side:
                break
        k = int(best.argmin())
        self.last = (targets[k], places[k, 0], places[k, 1], points[k]), side

    def _starts(self, height: int, width: int, count: int) -> list[_Trial]:
        """Return trials at each corner of the last side's best patch, and `count` new ones."""
        corners = np.where(self.gradients > 0, self.low, self.high)
        gains = np.where(self.low < self.high, self.gradients * (self.own - corners), 0.0)
        sums = np.pad(
            gains[:, self.image.places].sum(axis=1).cumsum(1).cumsum(2), [(0, 0), (1, 0), (1, 0)]
        )
        sums = (
            sums[:, height:, width:]
            - sums[:, :-height, width:]
            - sums[:, height:, :-width]
            + sums[:, :-height, :-width]
        )
        scores = sums / np.maximum(self.margins, 1e-300)[:, None, None]
        trials: list[_Trial] = []
        if self.last:
            (target, top, left, content), side = self.last
            for down in {0, side - height}:
                for right in {0, side - width}:
                    place = np.clip([top + down, left + right], 0, np.array(sums.shape[1:]) - 1)
                    trials.append((target, int(place[0]), int(place[1]), content))
        spacing, count = max(1, height // 3), count + len(trials)
        while len(trials) < count and scores.max() > -np.inf:
            k, top, left = np.unravel_index(scores.argmax(), scores.shape)
            trials.append((int(self.targets[k]), int(top), int(left), corners[k]))
            scores[k] *= np.where(scores[k] > 0, 0.9, 1.0)  # so that other classes get a turn
            near = (slice(max(0, at - spacing), at + spacing + 1) for at in (top, left))
            scores[k, *near] = -np.inf
        return trials

    def _evaluate(self, points: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.batch.margins(points, np.full(len(points), self.row), targets)
