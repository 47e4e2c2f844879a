"""Distances between rows, as a nearest-neighbour model measures them."""

from typing import Any

from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors, RadiusNeighborsClassifier

from standoff._core.errors import Unsupported
from standoff._preprocess.steps import flattened, unwrapped
from standoff._run.refits.trainer import Trainer


class Neighbourhood:
    """The features and the metric of a fitted model of neighbours."""

    def __init__(self, trainer: Trainer, steps: list[Any], model: Any) -> None:
        self._trainer, self._steps = trainer, steps
        self.n_neighbors = int(getattr(model, "n_neighbors", None) or 1)
        self.is_weighted = getattr(model, "weights", "uniform") != "uniform"
        names = ("metric", "p", "metric_params")
        self._metric = {name: getattr(model, name) for name in names if hasattr(model, name)}

    @classmethod
    def of(cls, trainer: Trainer, fitted: Any) -> "Neighbourhood | None":
        try:
            steps, model = unwrapped(fitted)
            steps, model = list(flattened(steps)), getattr(model, "neighbors_", model)
        except Unsupported:
            return None
        votes = isinstance(model, KNeighborsClassifier | RadiusNeighborsClassifier)
        return cls(trainer, steps, model) if votes and model.metric != "precomputed" else None

    def features(self, X: Any) -> Any:
        rows = self._trainer.given(X)
        with self._trainer.guarded("transform these rows"):
            for step in self._steps:
                rows = step.transform(rows)
        return rows.to_numpy() if hasattr(rows, "iloc") else rows

    def index(self, features: Any) -> NearestNeighbors:
        return NearestNeighbors(algorithm="brute", **self._metric).fit(features)
