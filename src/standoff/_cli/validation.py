"""Choosing and scoring a model on held-out rows, in a time that does not grow with the data."""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing

_FOLDS = 5
_MOST_ROWS = 10_000
_MOST_CELLS = 2_000_000
_NEVER_HELD_OUT = -1


class Folds:
    """A stratified sample of the rows, dealt into folds so that every fit sees every class.

    scikit-learn's splitters refuse or drop tiny classes. Here a class of one row only trains.
    """

    def __init__(self, X: Any, y: np.ndarray, cells_per_row: float, seed: int) -> None:
        share = min(_MOST_ROWS, max(1000, _MOST_CELLS / max(cells_per_row, 1))) / len(y)
        shuffled = np.random.default_rng(seed).permutation(len(y))
        by_class = shuffled[np.argsort(y[shuffled], kind="stable")]
        classes = np.split(by_class, np.unique(y[by_class], return_index=True)[1][1:])
        kept = [rows[: max(2, round(share * len(rows)))] for rows in classes]
        rows = np.concatenate(kept)
        alone = np.concatenate([np.full(len(rows), len(rows) == 1) for rows in kept])
        self.X, self.y = _safe_indexing(X, rows), y[rows]
        self.fold = np.where(alone, _NEVER_HELD_OUT, (np.cumsum(~alone) - 1) % _FOLDS)
        self.count = int(self.fold.max()) + 1
        self.alone = int(alone.sum())
        self.fewest_training_rows = len(rows) - int((self.fold == 0).sum())

    def best(self, candidates: dict[str, Any]) -> str:
        """Name the candidate that does best with the first fold as the validation split."""
        if len(candidates) == 1 or self.count == 0:
            return next(iter(candidates))
        return max(
            candidates, key=lambda name: np.equal(*self._held_out(candidates[name], 0)).sum()
        )

    def predictions(self, model: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the true labels, and those from a model that was fitted without each row."""
        true, predicted = zip(*(self._held_out(model, k) for k in range(self.count)), strict=True)
        return np.concatenate(true), np.concatenate(predicted)

    def _held_out(self, model: Any, fold: int) -> tuple[np.ndarray, np.ndarray]:
        train, test = np.flatnonzero(self.fold != fold), np.flatnonzero(self.fold == fold)
        fitted = clone(model).fit(_safe_indexing(self.X, train), self.y[train])
        return self.y[test], fitted.predict(_safe_indexing(self.X, test))
