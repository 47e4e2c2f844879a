"""The inputs that `poison` attacks: their labels, what counts as a flip, and what is proven."""

from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from standoff._core.errors import StandoffError
from standoff._run.refits.bounds import Bound, Prover
from standoff._run.refits.examples import row_count, taken
from standoff._run.refits.planting import Plot
from standoff._run.refits.trainer import RefitFailed
from standoff._search.task import UNKNOWN

_LEEWAY = 0.1


class Targets:
    """`labels` are the model's own, and `plain_labels` those of a refit with nothing added."""

    def __init__(self, plot: Plot, X: Any) -> None:
        training = plot.training
        self.plot, self.X, self.trainer, self.target = plot, X, training.trainer, plot.threat.target
        _require_same_count(training.model, len(training.examples))
        self.plain, self.refusals = training.plain_refit(_LEEWAY), dict[int, str]()
        everyone = np.arange(row_count(X))
        self.labels = self._labels(self.trainer.model, everyone)
        self.plain_labels = self._labels(self.plain, everyone)
        if len(self.refusals) == len(everyone):
            raise StandoffError(f"The model refused every row of X. {self.refusals[0]}")
        self._prover = Prover(plot, self.plain)

    def _labels(self, model: Any, rows: np.ndarray) -> list[Any]:
        """One bad row must not sink the others, so find it."""
        try:
            return list(self.trainer.labels(model, taken(self.X, rows)).tolist())
        except RefitFailed as error:
            if len(rows) == 1:
                self.refusals[int(rows[0])] = str(error).partition(". ")[2].partition("\n")[0]
                return [None]
        return [label for half in np.array_split(rows, 2) for label in self._labels(model, half)]

    def row(self, row: int) -> Any:
        return taken(self.X, np.array([row]))

    def code(self, label: Any) -> int:
        """An abstention comes after the classes."""
        classes = self.trainer.classes.tolist()
        return classes.index(label) if label in classes else len(classes)

    def is_flip(self, row: int, label: Any) -> bool:
        return bool(label != self.labels[row] and (self.target is None or label == self.target))

    def bound(self, row: int) -> Bound:
        label, plain = self.labels[row], self.plain_labels[row]
        if row in self.refusals or self.is_flip(row, plain):
            return Bound(0)
        if self.target is not None and label == self.target:
            return Bound(np.inf)
        target = UNKNOWN if self.target is None else self.code(self.target)
        return self._prover.bound(self.row(row), self.code(plain), target)


def _require_same_count(model: Any, rows: int) -> None:
    """Some models remember how many rows they had. A sampler in a pipeline changes that number."""
    last = model[-1] if type(model) is Pipeline else model
    fitted = getattr(getattr(last, "neighbors_", last), "n_samples_fit_", rows)
    if fitted != rows:
        raise StandoffError(
            f"The model was fitted on {fitted:,} rows, but X_train has {rows:,}. "
            "Pass the rows that it was fitted on."
        )
