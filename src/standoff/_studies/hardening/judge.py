"""Clean, proven and attacked accuracy of a model on some rows, or another score of its labels."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer

from standoff._core.errors import StandoffError
from standoff._run.measure import measure
from standoff._run.refits.examples import Examples
from standoff._run.refits.trainer import Trainer

_LEAST_WEIGHT = 0.02  # of a class, beside the heaviest


class Accuracy(NamedTuple):
    clean: float
    proven: float  # where each row that is not proven safe counts as a mistake
    attacked: float  # where each row that a witness breaks does


class Figures(NamedTuple):
    overall: Accuracy  # by the scoring
    by_class: np.ndarray  # (classes, 3) shares of each class's rows; NaN if it has none
    unproven: str | None = None  # the part of the model that no bound covers

    @property
    def proves_any(self) -> bool:
        return bool((self.by_class[:, 1] > 0).any())


class Scoring:
    """A scikit-learn scorer, applied to labels that are already known."""

    def __init__(self, scoring: Any, trainer: Trainer, examples: Examples) -> None:
        self._classes, codes = trainer.classes, trainer.codes(examples.y)
        self.name = scoring.replace("_", " ") if isinstance(scoring, str) else "score"
        try:
            self._scorer = get_scorer(scoring)
            self.class_weights = self._costs_of_mistakes(codes)
        except Exception as error:
            raise StandoffError(
                f"scoring={scoring!r} cannot score these labels ({str(error).strip()[:200]}). A "
                "proof is about labels, so pass a score of labels alone: 'accuracy', "
                "'balanced_accuracy', 'f1_macro', or one from sklearn.metrics.make_scorer."
            ) from None

    def __call__(self, truth: np.ndarray, given: np.ndarray) -> float:
        """Both hold positions among the classes."""
        with warnings.catch_warnings(action="ignore"):  # about a class that is never given
            model = _Identity(self._classes)
            return float(self._scorer(model, self._classes[given], self._classes[truth]))

    def _costs_of_mistakes(self, codes: np.ndarray) -> np.ndarray:
        """Return what one mistake in each class takes off a perfect score, as a mean of 1."""
        count, perfect, costs = len(self._classes), self(codes, codes), []
        for row in np.unique(codes, return_index=True)[1]:
            given = codes.copy()
            given[row] = (given[row] + 1) % count
            costs.append(perfect - self(codes, given))
        if not (np.isfinite(costs).all() and max(costs) > 0):
            raise ValueError("a mistake does not lower it")
        weights = np.maximum(costs, _LEAST_WEIGHT * max(costs))
        return (weights / weights[codes].mean()).round(6)


class _Identity(ClassifierMixin, BaseEstimator):
    """A scorer asks a model for its labels. This one is given them as its rows."""

    def __init__(self, classes_: np.ndarray) -> None:
        self.classes_ = classes_

    def predict(self, labels: np.ndarray) -> np.ndarray:
        return labels


@dataclass(frozen=True, eq=False)
class Judge:
    trainer: Trainer
    examples: Examples
    budget: float
    scoring: Scoring
    settings: dict[str, Any]  # for `measure`

    def clean(self, model: Any) -> float:
        truth = self.trainer.codes(self.examples.y)
        given = self.trainer.codes(self.trainer.labels(model, self.examples.X))
        return self.scoring(truth, np.where(given < 0, self._other(truth), given))

    def measured(self, model: Any) -> Figures:
        codes, (X, y) = self.trainer.codes, (self.examples.X, self.examples.y)
        result = measure(model, X, y, budget=self.budget, **self.settings)
        truth, verdict = codes(y), result.verdict(self.budget)
        # A row that is not safe gets a wrong label: the model's own, its witness's, or any.
        wrong = self._other(truth)
        for given in (codes(result.witness_label), codes(result.label)):
            wrong = np.where((given >= 0) & (given != truth), given, wrong)
        kept = np.array([codes(result.label) == truth, verdict == "safe", verdict != "broken"])
        overall = Accuracy(*(self.scoring(truth, np.where(rows, truth, wrong)) for rows in kept))
        members = truth[:, None] == np.arange(len(self.trainer.classes))
        with np.errstate(invalid="ignore"):
            by_class = (kept.astype(float) @ members / members.sum(axis=0)).T
        notes = result.note[result.status == "unsupported"]
        return Figures(overall, by_class, str(notes[0]) if len(notes) else None)

    def _other(self, truth: np.ndarray) -> np.ndarray:
        return (truth + 1) % len(self.trainer.classes)
