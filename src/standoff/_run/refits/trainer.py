"""The one place that refits a model, and that asks the refits for labels and scores."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from standoff._core.errors import StandoffError
from standoff._core.options import checked_count
from standoff._core.partition_ensemble import PartitionEnsemble, shared_seed
from standoff._families.trees.read.boosters import column_names
from standoff._families.trees.read.catboost.models import copy_threshold, prepare_clone
from standoff._preprocess.steps import innermost
from standoff._run import inputs
from standoff._run.refits.examples import Examples, row_count

Fit = Callable[[Any, Any, Any], Any]  # trains an unfitted copy; returns it, or None


class RefitFailed(StandoffError):
    """A clone raised, in `fit` or in `predict`. A search goes on without it."""


class Trainer:
    """Refits clones of a scikit-learn model, always with the same seed."""

    def __init__(self, model: Any, fit: Fit | None, seed: int) -> None:
        self.model, self.fit, self.refits = model, fit, 0
        self.seed = checked_count("seed", seed, 0) % 2**32
        self.classes = self._classes()

    def _classes(self) -> np.ndarray:
        model, name = self.model, type(self.model).__name__
        inputs.require_classifier(model)
        if isinstance(_last(model), FrozenEstimator):
            raise StandoffError("A FrozenEstimator learns nothing. Pass the model inside it.")
        if not all(hasattr(model, member) for member in ("fit", "get_params", "classes_")):
            raise StandoffError(
                f"This study refits the model, but {_kind(model)} cannot be cloned and refitted. "
                "Pass a fitted classifier with scikit-learn's interface, or a torch.nn.Module."
            )
        try:
            clone(model)
        except Exception as error:
            raise StandoffError(
                f"This {name} cannot be cloned, so it cannot be refitted: {error} "
                "Have its __init__ store each argument as it is."
            ) from None
        return np.asarray(model.classes_)

    def with_seed(self, seed: int) -> "Trainer":
        other = copy(self)
        other.seed = seed % 2**32
        return other

    @property
    def seed_note(self) -> str:
        """Say which seed the refits use, if they use any."""
        seeds = _seeds(self.model).values()
        if self.fit is not None or any(not isinstance(seed, int | np.integer) for seed in seeds):
            return f"Refits have the seed fixed at {self.seed}."
        return "Refits have the seed fixed at the model's own random_state." if seeds else ""

    def blank(self) -> Any:
        """Return an unfitted clone with its seeds fixed."""
        model = clone(self.model)
        prepare_clone(_last(self.model), _last(model))
        loose = [name for name, s in _seeds(model).items() if not isinstance(s, int | np.integer)]
        return model.set_params(**dict.fromkeys(loose, self.seed)) if loose else model

    def refit(self, examples: Examples, blank: Any = None) -> Any:
        model = self.blank() if blank is None else blank
        self.refits += 1
        with self.guarded(f"be refitted on {len(examples):,} rows"), shared_seed(self.seed):
            return self._fitted(model, examples)

    def _fitted(self, model: Any, examples: Examples) -> Any:
        trained = (self.fit or type(model).fit)(model, self.given(examples.X), examples.y.copy())
        trained = trained if hasattr(trained, "predict") else model
        copy_threshold(_last(self.model), _last(trained))
        return trained

    def as_passed(self, examples: Examples) -> tuple[Any, Any]:
        """Return new rows and their labels for the caller."""
        X = examples.X
        return X.reset_index(drop=True) if hasattr(X, "iloc") else X, examples.y

    def labels(self, model: Any, X: Any) -> np.ndarray:
        with self.guarded("label these rows"):
            return np.asarray(model.predict(self.given(X))).reshape(row_count(X))

    def accuracy(self, model: Any, examples: Examples) -> float:
        return float(np.mean(self.labels(model, examples.X) == examples.y))

    def scores(self, model: Any, X: Any) -> np.ndarray:
        """Return (rows, classes) scores on about the scale of logits, to guide a search."""
        known = self.codes(np.asarray(model.classes_))
        scores = np.full((row_count(X), len(self.classes)), -1e6)
        # Naive Bayes is so sure that its probabilities are mostly 0 and 1.
        is_bayes = hasattr(innermost(model), "predict_joint_log_proba")
        names = ["decision_function", *["predict_log_proba"] * is_bayes, "predict_proba"]
        for name in (name for name in names if hasattr(model, name)):
            with self.guarded("score these rows"):
                own = np.asarray(getattr(model, name)(self.given(X)), float)
            own = own.reshape(len(own), -1)
            own = np.column_stack([np.zeros(len(own)), own]) if own.shape[1] == 1 else own
            if own.shape[1] == len(known) and np.isfinite(own).all():
                scores[:, known] = np.log(own + 0.01) if name == "predict_proba" else own
                return scores
        return 4.0 * (self.labels(model, X)[:, None] == self.classes)

    def margins(self, model: Any, examples: Examples) -> np.ndarray:
        """Return each row's margin: the score of its true class, less the best other."""
        return class_margins(self.scores(model, examples.X), self.codes(examples.y))[0]

    def codes(self, labels: np.ndarray) -> np.ndarray:
        """Return each label's position among the classes, or -1."""
        return pd.Index(self.classes.tolist(), dtype=object).get_indexer(labels.astype(object))

    def given(self, X: Any) -> Any:
        """Return a copy of the rows, with column names if and only if the model had them."""
        names = column_names(self.model)
        if names is not None:
            X = X.toarray() if sparse.issparse(X) else X
            return pd.DataFrame(X, copy=True).set_axis(names, axis=1)
        if isinstance(X, pd.DataFrame) and hasattr(self.model, "n_features_in_"):
            return X.to_numpy(copy=True)
        if isinstance(X, pd.DataFrame) and X.shape[1] == 1:
            return list(X.iloc[:, 0])  # a vectoriser would read the name of the column
        return X.copy()  # some models keep their input, and some write to it

    def classifier(self, model: Any) -> Any:
        """Return what `measure` reads for a refit."""
        return model

    @contextmanager
    def guarded(self, doing: str) -> Iterator[None]:
        # Poisoning points are odd on purpose, so warnings about them, or convergence, tell nothing.
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            try:
                yield
            except Exception as error:
                raise RefitFailed(
                    f"A copy of the {type(self.model).__name__} could not {doing}. It raised "
                    f"{type(error).__name__}: {str(error).strip()[:300]}\nCheck that the rows are "
                    "like those that it was fitted on. If fit needs more arguments, pass fit=."
                ) from None


def class_margins(scores: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's margin of the class `codes` over the runner-up, and the runner-up."""
    others, rows = scores.copy(), np.arange(len(scores))
    others[rows, codes] = -np.inf
    return scores[rows, codes] - others.max(axis=1), others.argmax(axis=1)


def _last(model: Any) -> Any:
    return model[-1] if hasattr(model, "steps") else model


def _kind(model: Any) -> str:
    name = type(model).__name__
    return "an ONNX graph" if name.startswith("Onnx") else f"a {name}"


def _seeds(model: Any) -> dict[str, Any]:
    settings = model.get_params(deep=type(model) is not PartitionEnsemble)  # It seeds its members.
    return {name: s for name, s in settings.items() if name.rpartition("__")[2] == "random_state"}
