"""The model being copied, under a query budget, and the answers that it has given."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from standoff._run.predictor import Predictor
from standoff._search.task import UNKNOWN


@dataclass(frozen=True, eq=False)
class Inputs:
    """Versions of seed rows. What the coordinates leave out comes from the seed row `owners`."""

    points: np.ndarray
    owners: np.ndarray

    def __len__(self) -> int:
        return len(self.owners)

    def __getitem__(self, places: Any) -> "Inputs":
        return Inputs(self.points[places], self.owners[places])

    def __add__(self, other: "Inputs") -> "Inputs":
        points = np.concatenate([self.points, other.points])
        return Inputs(points, np.concatenate([self.owners, other.owners]))


class Victim:
    def __init__(self, predict: Predictor, most: int, nothing: Inputs) -> None:
        self.predict, self.most = predict, most
        self.reserve = 0  # kept back for judging the copy
        self.asked, self.answers = nothing, np.empty(0, np.int64)  # to learn from

    @property
    def spent(self) -> int:
        return int(self.predict.queries.sum())

    @property
    def left(self) -> int:
        return 0 if self.predict.failure else max(0, self.most - self.reserve - self.spent)

    def labels(self, inputs: Inputs) -> np.ndarray:
        """Return positions among the classes; UNKNOWN for a refusal, and once queries run out."""
        labels, some = np.full(len(inputs), UNKNOWN), inputs[: self.left]
        labels[: len(some)] = self.predict(some.points, some.owners, self._ceiling(some))
        return labels

    def collect(self, inputs: Inputs) -> np.ndarray:
        """Return the labels, and keep them to learn from."""
        labels = self.labels(inputs)
        self.asked += inputs[labels != UNKNOWN]
        self.answers = np.concatenate([self.answers, labels[labels != UNKNOWN]])
        return labels

    def scores(self, inputs: Inputs) -> np.ndarray | None:
        if len(inputs) > self.left:
            return None
        return self.predict.score(inputs.points, inputs.owners, self._ceiling(inputs))

    def classes_of_scores(self, count: int) -> np.ndarray:
        return np.asarray(getattr(self.predict.model, "classes_", np.arange(count)))

    def _ceiling(self, inputs: Inputs) -> np.ndarray:
        """Share among the seed rows what is left for retries, if the model refuses a batch."""
        uses = np.bincount(inputs.owners, minlength=len(self.predict.queries))
        return self.predict.queries + uses + uses * (self.left - len(inputs)) // max(1, len(inputs))
