"""One call of the model on changed rows, read as outcomes and margins."""

import numpy as np

from standoff._families.blackbox.enumeration import Answers, Outcome
from standoff._run.batch import Batch
from standoff._run.oracle import are_probabilities
from standoff._search.task import UNKNOWN, is_flip


class Margins:
    """A margin is the best score of a label that is a flip, less the best of the other labels."""

    def __init__(self) -> None:
        self._takes_logarithms: bool | None = None  # decided once, so that all margins compare

    def ask(self, batch: Batch, points: np.ndarray, rows: np.ndarray, most: int) -> Answers:
        """Ask for the labels. Some models give their scores with them."""
        labels = batch.predict(points, batch.index[rows], most)
        flips = is_flip(labels, batch.known.labels[rows], batch.task.target)
        outcomes = np.select(
            [labels == UNKNOWN, flips], [Outcome.REFUSED, Outcome.FLIPPED], Outcome.KEPT
        )
        return Answers(labels, outcomes, self._of(batch, batch.predict.scores, rows))

    def score(self, batch: Batch, points: np.ndarray, rows: np.ndarray, most: int) -> Answers:
        """Ask for the margins alone. They are NaN where the model gives none."""
        margins = self._of(batch, batch.predict.score(points, batch.index[rows], most), rows)
        return Answers(None, None, np.full(len(rows), np.nan) if margins is None else margins)

    def _of(self, batch: Batch, scores: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
        if scores is None:
            return None
        if self._takes_logarithms is None:
            self._takes_logarithms = are_probabilities(scores)
        scores = np.log(scores.clip(1e-300)) if self._takes_logarithms else scores
        columns, target = np.arange(scores.shape[1]), batch.task.target
        flips = columns != batch.predict.columns(batch.known.labels[rows])[:, None]
        if target != UNKNOWN:
            flips &= columns == batch.predict.columns(np.array([target]))
        best, other = (np.where(side, scores, -np.inf).max(axis=1) for side in (flips, ~flips))
        with np.errstate(invalid="ignore"):
            return best - other
