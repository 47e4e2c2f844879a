"""The inner maximisation of adversarial training: the worst inputs within a budget.

For linear scores it has a closed form, `maximise_linear`. With gradients, that step is repeated on
their running sum. Any other model gets a random search. Nothing here proves anything.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from standoff._domains.rules import Rules
from standoff._domains.table import batches
from standoff._run.refits.trainer import class_margins
from standoff._run.refits.training import Training
from standoff._run.subject import Subject
from standoff._studies.surrogates import Scores, form_of, linear_scores

# From points to their class scores, and the way from weights on those to gradients.
Differentiate = Callable[[np.ndarray], tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]]

_MOST_TARGETS, _RANDOM_STEPS, _GRADIENT_STEPS = 3, 24, 6


class Attacker:
    """Moves training rows, in the coordinates of a subject and under its rules."""

    def __init__(self, training: Training, subject: Subject[Any, Any]) -> None:
        self.training, self.trainer, self.subject = training, training.trainer, subject
        self.space, self.rules = subject.space, subject.rules
        self.random = np.random.default_rng(training.trainer.seed)
        target = subject.threat.target
        self.target = None if target is None else training.classes.tolist().index(target)

    @cached_property
    def box(self) -> np.ndarray:
        """The least and greatest value of each coordinate in the training rows."""
        parts = batches(np.arange(len(self.training.examples)), self.space.width)
        ends = np.array([(p.min(axis=0), p.max(axis=0)) for p in map(self.space.values, parts)])
        return np.stack([ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)])

    def worst(
        self,
        model: Any,
        index: np.ndarray,
        budget: float,
        witnesses: Callable[[], np.ndarray] | None = None,
    ) -> np.ndarray:
        """Return the worst version of each training row in `index`, which is in rising order.

        witnesses: asked for points to start from, if the model has no gradients.
        """
        rows, codes = self.space.values(index), self.trainer.codes(self.training.examples.y[index])
        readable = self.trainer.classifier(model)
        if (scores := linear_scores(readable, self.subject)) is not None:
            return self._in_closed_form(scores, rows, codes, budget)
        if hasattr(form := form_of(readable, self.subject), "run"):
            return self.by_gradients(form.run, rows, codes, budget, _GRADIENT_STEPS)
        starts = rows if witnesses is None else witnesses()
        return self._by_random_search(model, rows, index, budget, starts)

    def step(self, rows: np.ndarray, slopes: np.ndarray, budget: float) -> np.ndarray:
        return maximise_linear(self.rules, rows, slopes, budget, self.box)

    def _margins(self, scores: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.target is None:
            return class_margins(scores, codes)
        own = scores[np.arange(len(codes)), codes]
        return own - scores[:, self.target], np.full(len(codes), self.target)

    def _in_closed_form(
        self, scores: Scores, rows: np.ndarray, codes: np.ndarray, budget: float
    ) -> np.ndarray:
        ranked, everyone = scores.of(rows), np.arange(len(rows))
        ranked[everyone, codes] = -np.inf
        targets = np.argsort(-ranked, axis=1)[:, : min(_MOST_TARGETS, ranked.shape[1] - 1)].T
        tries = [
            self.step(rows, scores.slopes[target] - scores.slopes[codes], budget)
            for target in (targets if self.target is None else [self.target])
        ]
        margins = [self._margins(scores.of(points), codes)[0] for points in tries]
        return np.array(tries)[np.argmin(margins, axis=0), everyone]

    def by_gradients(
        self, run: Differentiate, rows: np.ndarray, codes: np.ndarray, budget: float, steps: int
    ) -> np.ndarray:
        """Maximise the linear model that the gradients so far give, several times."""
        points, slopes, everyone = rows, np.zeros(rows.shape), np.arange(len(rows))
        for _ in range(steps):
            scores, pullback = run(points)
            weights = np.zeros(scores.shape)
            weights[everyone, self._margins(scores, codes)[1]] += 1
            weights[everyone, codes] -= 1
            slopes = slopes / 2 + np.nan_to_num(pullback(weights))
            points = self.step(rows, slopes, budget)
        return points

    def _by_random_search(
        self, model: Any, rows: np.ndarray, index: np.ndarray, budget: float, starts: np.ndarray
    ) -> np.ndarray:
        """Go on through each start to the end of the budget. Then try random directions."""
        rules, random = self.rules, self.random
        codes = self.trainer.codes(self.training.examples.y[index])

        def margins(points: np.ndarray) -> np.ndarray:
            scores = self.trainer.scores(model, self.space.rebuild(points, index))
            return self._margins(scores, codes)[0]

        direction = (starts - rows) / rules.scale
        direction /= abs(direction).max(axis=1, keepdims=True).clip(1e-300)
        best = np.where((rules.sizes(rows, starts) <= budget)[:, None], starts, rows)
        lowest = margins(best)
        for turn in range(_RANDOM_STEPS):
            share = max(0.5 * 0.85**turn, 1.5 / rows.shape[1]) * (turn > 0)
            noise = random.standard_normal(rows.shape, np.float32)
            redrawn = random.random(rows.shape, np.float32) < share
            candidate = np.where(redrawn, noise / 2, direction)
            points = self.step(rows, candidate / rules.scale, budget)
            # The worst point need not be on the sphere. Among equals, variety teaches the most.
            if turn % 3 == 2:
                nearer = rows + random.random((len(rows), 1)) * (points - rows)
                points = np.where(rules.integer, points, nearer)
            found = margins(points)
            better = found <= lowest
            best[better], direction[better] = points[better], candidate[better]
            lowest[better] = found[better]
        return best


def maximise_linear(
    rules: Rules, rows: np.ndarray, slopes: np.ndarray, budget: float, box: np.ndarray
) -> np.ndarray:
    """Maximise `slopes @ x` within the budget of each row. Only rounding to integers is inexact.

    Rules between columns are left out, and blanks stay as they are.

    box: (2, width), the range of the training rows. It ends any move that the threat does not.
    """
    low, high = rules.limits(rows)
    ends = np.where(slopes > 0, high, low)
    if rules.norm == "l0" or budget == np.inf:
        ends = np.where(np.isfinite(ends), ends, np.where(slopes > 0, box[1], box[0]))
    scale = rules.scales(rows)
    if rules.groups:
        scale = np.where(rules.grouped, 1 / rules.swap_costs(rows), scale)
    rooms = ((ends - rows) * np.sign(slopes + (slopes == 0)) / scale).clip(0) * (slopes != 0)
    gains, swaps = abs(slopes) * scale, []
    # A change of category is one move, of the size of its cost, booked on the new category.
    for members, _ in rules.groups:
        own, costs = rows[:, members], 1 / scale[:, members]
        rise = slopes[:, members] - (own * slopes[:, members]).sum(axis=1, keepdims=True)
        rise = np.where((high[:, members] > 0) & (costs <= budget * (1 + 1e-12)), rise, 0.0)
        best = (np.arange(len(members)) == rise.argmax(axis=1)[:, None]) & (rise > 0)
        gains[:, members], rooms[:, members] = rise * best / costs, best * costs
        swaps.append(members)
    if budget == np.inf:
        moves = rooms
    else:
        moves = _allocated(rules.norm, gains, rooms, np.full((len(rows), 1), budget))
    if rules.integer.any():
        moves = _rounded(rules, scale, gains, rooms, moves, budget)
    points = rows + np.sign(slopes) * moves * scale
    for members in swaps:
        moved = moves[:, members] > 0
        points[:, members] = np.where(moved.any(axis=1, keepdims=True), moved, rows[:, members])
    return rules.allowed(points, low, high)


def _allocated(norm: str, gains: np.ndarray, rooms: np.ndarray, budgets: np.ndarray) -> np.ndarray:
    """Return the size of each coordinate's move."""
    if norm == "linf":
        return np.minimum(rooms, budgets)
    if norm == "l2":
        return _water_filled(gains * (rooms > 0), rooms, budgets)
    rooms = rooms if norm == "l0" else np.minimum(rooms, budgets)
    order = np.argsort(-gains * (rooms if norm == "l0" else rooms > 0), axis=1, kind="stable")
    moves, ranked = np.empty_like(rooms), np.take_along_axis(rooms, order, axis=1)
    if norm == "l0":
        ranked = ranked * (np.arange(1, rooms.shape[1] + 1) <= budgets)
    else:
        ranked = np.diff(np.minimum(ranked.cumsum(axis=1), budgets), axis=1, prepend=0)
    np.put_along_axis(moves, order, ranked, axis=1)
    return moves


def _water_filled(gains: np.ndarray, rooms: np.ndarray, budgets: np.ndarray) -> np.ndarray:
    """Move in proportion to the gains. What a full coordinate cannot take goes to the others."""
    gains = gains / gains.max(axis=1, keepdims=True).clip(1e-300)
    full = np.zeros(gains.shape, bool)
    for _ in range(8):
        left = budgets**2 - (np.where(full, rooms, 0) ** 2).sum(axis=1, keepdims=True)
        rest = ((gains * ~full) ** 2).sum(axis=1, keepdims=True).clip(1e-200)
        moves = np.where(full, rooms, gains * np.sqrt(left.clip(0) / rest))
        if not (moves > rooms).any():
            break
        full |= moves > rooms
    return np.minimum(moves, rooms)


def _rounded(
    rules: Rules,
    scale: np.ndarray,
    gains: np.ndarray,
    rooms: np.ndarray,
    moves: np.ndarray,
    budget: float,
) -> np.ndarray:
    """Round the integer coordinates, up where that fits. The others get what is left."""
    steps = moves * scale * rules.integer
    down, nearest = np.floor(steps + 1e-9) / scale, np.rint(steps) / scale
    if rules.norm not in ("l1", "l2") or budget == np.inf:
        return np.where(rules.integer, down, moves)
    power = int(rules.norm[1])
    fits = (nearest**power).sum(axis=1, keepdims=True) <= budget**power
    integers = np.where(fits, nearest, down)
    left = (budget**power - (integers**power).sum(axis=1, keepdims=True)).clip(0) ** (1 / power)
    return integers + _allocated(rules.norm, gains, np.where(rules.integer, 0, rooms), left)
