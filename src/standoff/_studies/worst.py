"""The inputs, within a budget, on which a model does worst. Nothing here proves anything."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from standoff._domains.table import batches
from standoff._run.refits.examples import Examples
from standoff._run.refits.trainer import leads
from standoff._run.refits.training import Training
from standoff._studies.leverage import Scores, form_of, linear_scores
from standoff._studies.steepest import steepest

# From points to their class scores, and the way from weights on those to gradients.
Differentiate = Callable[[np.ndarray], tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]]

_RIVALS, _CLIMBS, _DESCENTS = 3, 24, 6


class Attacker:
    """Moves training rows, in the coordinates of a subject and under its rules."""

    def __init__(self, training: Training, subject: Any) -> None:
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

    def examples(self, points: np.ndarray, index: np.ndarray) -> Examples:
        return Examples(self.space.rebuild(points, index), self.training.examples.y[index])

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
            return self._by_slopes(scores, rows, codes, budget)
        if hasattr(form := form_of(readable, self.subject), "run"):
            return self.descended(form.run, rows, codes, budget, _DESCENTS)
        return self._climbed(model, rows, index, budget, rows if witnesses is None else witnesses())

    def step(self, rows: np.ndarray, slopes: np.ndarray, budget: float) -> np.ndarray:
        return steepest(self.rules, rows, slopes, budget, self.box)

    def _leads(self, scores: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.target is None:
            return leads(scores, codes)
        own = scores[np.arange(len(codes)), codes]
        return own - scores[:, self.target], np.full(len(codes), self.target)

    def _by_slopes(
        self, scores: Scores, rows: np.ndarray, codes: np.ndarray, budget: float
    ) -> np.ndarray:
        ranked, everyone = scores.of(rows), np.arange(len(rows))
        ranked[everyone, codes] = -np.inf
        rivals = np.argsort(-ranked, axis=1)[:, : min(_RIVALS, ranked.shape[1] - 1)].T
        tries = [
            self.step(rows, scores.slopes[rival] - scores.slopes[codes], budget)
            for rival in (rivals if self.target is None else [self.target])
        ]
        margins = [self._leads(scores.of(points), codes)[0] for points in tries]
        return np.array(tries)[np.argmin(margins, axis=0), everyone]

    def descended(
        self, run: Differentiate, rows: np.ndarray, codes: np.ndarray, budget: float, steps: int
    ) -> np.ndarray:
        """Jump to the steepest point for the mean of the gradients so far, several times."""
        points, slopes, everyone = rows, np.zeros(rows.shape), np.arange(len(rows))
        for _ in range(steps):
            scores, pullback = run(points)
            weights = np.zeros(scores.shape)
            weights[everyone, self._leads(scores, codes)[1]] += 1
            weights[everyone, codes] -= 1
            slopes = slopes / 2 + np.nan_to_num(pullback(weights))
            points = self.step(rows, slopes, budget)
        return points

    def _climbed(
        self, model: Any, rows: np.ndarray, index: np.ndarray, budget: float, starts: np.ndarray
    ) -> np.ndarray:
        """Go on through each start to the end of the budget. Then try random turns."""
        rules, random = self.rules, self.random
        codes = self.trainer.codes(self.training.examples.y[index])

        def margins(points: np.ndarray) -> np.ndarray:
            scores = self.trainer.scores(model, self.space.rebuild(points, index))
            return self._leads(scores, codes)[0]

        heading = (starts - rows) / rules.scale
        heading /= abs(heading).max(axis=1, keepdims=True).clip(1e-300)
        best = np.where((rules.sizes(rows, starts) <= budget)[:, None], starts, rows)
        lowest = margins(best)
        for turn in range(_CLIMBS):
            share = max(0.5 * 0.85**turn, 1.5 / rows.shape[1]) * (turn > 0)
            noise = random.standard_normal(rows.shape, np.float32)
            trial = np.where(random.random(rows.shape, np.float32) < share, noise / 2, heading)
            points = self.step(rows, trial / rules.scale, budget)
            # The worst point need not be on the rim. Among equals, variety teaches the most.
            if turn % 3 == 2:
                nearer = rows + random.random((len(rows), 1)) * (points - rows)
                points = np.where(rules.integer, points, nearer)
            found = margins(points)
            better = found <= lowest
            best[better], heading[better], lowest[better] = (
                points[better],
                trial[better],
                found[better],
            )
        return best
