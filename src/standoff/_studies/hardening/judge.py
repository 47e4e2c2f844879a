"""Clean, proven and attacked accuracy of a model on some rows, or another score of its labels."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer

from standoff._core.errors import StandoffError
from standoff._core.threat import Threat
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
    faults: int = 0  # rows that could not be measured, which count as broken
    fault: str = ""  # the note of the first

    def at_most(self, other: "Figures") -> "Figures":
        overall = Accuracy(*map(min, self.overall, other.overall))
        return self._replace(overall=overall, by_class=np.minimum(self.by_class, other.by_class))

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

    def at_worst(self, truth: np.ndarray, is_right: np.ndarray, wrong: np.ndarray) -> float:
        """Bound the score from below, whichever wrong label each of the other rows is given.

        Where that matters, as for precision, such a row counts as a mistake toward every class.
        """
        count, lost = len(self._classes), np.flatnonzero(~is_right)
        shifted = [np.where(is_right, truth, (truth + k) % count) for k in range(1, min(count, 4))]
        scores = [self(truth, given) for given in (np.where(is_right, truth, wrong), *shifted)]
        if np.ptp(scores) < 1e-12:
            return scores[0]
        each = (truth[lost, None] + np.arange(1, count)) % count
        truths = np.append(truth[is_right], truth[lost].repeat(count - 1))
        return min(*scores, self(truths, np.append(truth[is_right], each)))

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
    threat_for: Callable[[Any], Threat]  # given the rows

    def clean(self, model: Any) -> float:
        truth = self.trainer.codes(self.examples.y)
        given = self.trainer.codes(self.trainer.labels(model, self.examples.X))
        return self.scoring(truth, np.where(given < 0, self._other(truth), given))

    def measured(self, model: Any) -> Figures:
        codes, (X, y) = self.trainer.codes, (self.examples.X, self.examples.y)
        settings: dict[str, Any] = {**self.settings, "threat": self.threat_for(X)}
        result = measure(model, X, y, budget=self.budget, **settings)
        truth, verdict = codes(y), result.verdict(self.budget)
        # A row that is not safe gets a wrong label: the model's own, its witness's, or any.
        wrong = self._other(truth)
        for given in (codes(result.witness_label), codes(result.label)):
            wrong = np.where((given >= 0) & (given != truth), given, wrong)
        faults = result.note[is_fault := result.status == "fault"]
        is_unbroken = (verdict != "broken") & ~is_fault
        kept = np.array([codes(result.label) == truth, verdict == "safe", is_unbroken])
        clean, attacked = (self.scoring(truth, np.where(rows, truth, wrong)) for rows in kept[::2])
        overall = Accuracy(clean, self.scoring.at_worst(truth, kept[1], wrong), attacked)
        members = truth[:, None] == np.arange(len(self.trainer.classes))
        with np.errstate(invalid="ignore"):
            by_class = (kept.astype(float) @ members / members.sum(axis=0)).T
        notes = result.note[result.status == "unsupported"]
        unproven = str(notes[0]) if len(notes) else None
        return Figures(overall, by_class, unproven, len(faults), "".join(faults[:1]))

    def _other(self, truth: np.ndarray) -> np.ndarray:
        return (truth + 1) % len(self.trainer.classes)
