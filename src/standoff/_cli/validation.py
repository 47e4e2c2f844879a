"""Cross-validation in a time that does not grow with the data, and the confusion matrix."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from standoff._core.figures import counted

_FOLDS = 5
_MOST_ROWS = 10_000
_MOST_CELLS = 2_000_000
_NEVER_HELD_OUT = -1
_WIDEST = 120
_MOST_MISTAKES = 10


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
        self.singletons, self.is_sample = int(alone.sum()), len(rows) < len(y)

    def best(self, candidates: dict[str, Any]) -> str:
        """Name the candidate that does best with the first fold as the validation split."""
        if len(candidates) == 1 or self.count == 0:
            return next(iter(candidates))
        return max(
            candidates, key=lambda name: np.equal(*self._held_out(candidates[name], 0)).sum()
        )

    def scores(self, model: Any, rows_needed: int) -> str:
        """Describe the cross-validated accuracy and the confusion matrix."""
        if self.count == 0 or (self.fold != 0).sum() < rows_needed:
            return "There are too few rows to cross-validate."
        true, predicted = np.hstack([self._held_out(model, k) for k in range(self.count)])
        scope = f"{'a sample of ' * self.is_sample}{len(true):,} rows"
        if self.singletons:
            scope += f", leaving out {counted(self.singletons, 'class', 'classes')} of one row"
        accuracy = (true == predicted).mean()
        matrix = confusion_text(true.tolist(), predicted.tolist(), model.classes_.tolist())
        return f"Cross-validated accuracy: {accuracy:.1%} ({self.count} folds, {scope})\n{matrix}"

    def _held_out(self, model: Any, fold: int) -> tuple[np.ndarray, np.ndarray]:
        train, test = np.flatnonzero(self.fold != fold), np.flatnonzero(self.fold == fold)
        fitted = clone(model).fit(_safe_indexing(self.X, train), self.y[train])
        return self.y[test], fitted.predict(_safe_indexing(self.X, test))


def confusion_text(true: Sequence[Any], predicted: Sequence[Any], classes: Sequence[Any]) -> str:
    """Draw the matrix, with numbers for long names. If it is too wide, list the main mistakes."""
    counts = Counter(zip(true, predicted, strict=True))
    names = [str(label) for label in classes]
    if 2 * len(classes) <= _WIDEST:
        body = [[str(counts[row, column]) for column in classes] for row in classes]
        numbers = [f"#{k}" for k in range(1, len(classes) + 1)]
        numbered = [f"{name[:30]} {number}" for name, number in zip(names, numbers, strict=True)]
        for heads, sides in ((names, names), (numbers, numbered)):
            lines = _aligned([["", *heads], *([s, *r] for s, r in zip(sides, body, strict=True))])
            if len(lines[0]) <= _WIDEST:
                return "\n".join(["Confusion matrix (rows are true, columns predicted):", *lines])
    mistakes = [(pair, count) for pair, count in counts.most_common() if pair[0] != pair[1]]
    lines = [f"  {count:,} of {a!r} read as {b!r}" for (a, b), count in mistakes[:_MOST_MISTAKES]]
    heading = "The confusion matrix is too wide to print. Its commonest mistakes:"
    return "\n".join([heading, *(lines or ["  none"])])


def _aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) + 1 for column in zip(*table, strict=True)]
    gap = " " if sum(widths) + len(widths) <= _WIDEST else ""
    return [gap + gap.join(map(str.rjust, row, widths)) for row in table]
