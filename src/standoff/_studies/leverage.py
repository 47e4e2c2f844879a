"""Where an added row moves a linear model most.

A row `z` that the model gets wrong moves the weights by about `H^-1 z`, where `H` is the scatter of
the training rows near the boundary.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve

from standoff._core.errors import Unsupported
from standoff._domains.space import Space
from standoff._families.linear.form import LinearModel
from standoff._families.reading import read

_MOST_CELLS, _MOST_COLUMNS = 1 << 22, 1500


class Scores(NamedTuple):
    """One linear score for each class, over the coordinates of a space."""

    slopes: np.ndarray
    intercepts: np.ndarray

    def of(self, points: np.ndarray) -> np.ndarray:
        return points @ self.slopes.T + self.intercepts


def form_of(model: Any, subject: Any) -> Any:
    """Return the form of a refit, over the subject's coordinates, or None."""
    try:
        return read(model, subject.space, subject.as_given, None)
    except Unsupported:
        return None


def linear_scores(model: Any, subject: Any) -> Scores | None:
    form = form_of(model, subject)
    if not isinstance(form, LinearModel) or len(form.cells.columns):
        return None
    decision_rule, classes = form.decision_rule, len(form.classes)
    mix = np.eye(classes, len(form.slopes))
    if not decision_rule.ranked:
        mix = np.pad(
            decision_rule.one_vs_one(classes, True).scores_from_pairs()[:classes], ((0, 0), (0, 1))
        )
    return Scores(mix @ form.slopes, mix @ form.intercepts)


def some_rows(count: int, width: int, cells: int = _MOST_CELLS) -> np.ndarray:
    """Return evenly spaced row numbers, so few that their coordinates take bounded memory."""
    return np.arange(count)[:: 1 + count * width // cells]


@dataclass(frozen=True, eq=False)
class Leverage:
    scores: Scores
    points: np.ndarray  # training rows, standardised, each with a last coordinate of 1
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, scores: Scores, space: Space, rows: int) -> "Leverage":
        points = space.values(some_rows(rows, space.width))
        centre, spread = points.mean(axis=0), points.std(axis=0)
        spread = np.where(spread > 0, spread, max(spread.max(), 1e-9))
        return cls(scores, _lifted((points - centre) / spread), centre, spread)

    def pull(self, points: np.ndarray, weights: np.ndarray, one: int, other: int) -> np.ndarray:
        """Return the slope, in `z`, of the effect of a row `z` on the points' weighted scores."""
        wanted = weights @ _lifted((points - self.centre) / self.spread)
        if len(wanted) > _MOST_COLUMNS:
            return wanted[:-1] / self.spread
        scores = self.scores.of(self.points[:, :-1] * self.spread + self.centre)
        gaps = abs(scores[:, one] - scores[:, other])
        near = self.points[gaps <= np.quantile(gaps, 0.4)]
        scatter = near.T @ near + (1 + 0.003 * len(near)) * np.eye(len(wanted))
        return solve(scatter, wanted, assume_a="pos")[:-1] / self.spread

    def against(self, point: np.ndarray, own: int, rival: int) -> np.ndarray:
        """Return a step of one spread along the boundary, to where a row pulls `point` hardest."""
        step = self.pull(point[None], np.ones(1), own, rival) * self.spread
        wall = (self.scores.slopes[own] - self.scores.slopes[rival]) * self.spread
        step -= wall * min(step @ wall, 0) / max(wall @ wall, 1e-300)
        return step / max(np.linalg.norm(step), 1e-300) * self.spread


def _lifted(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points, np.ones(len(points))])
