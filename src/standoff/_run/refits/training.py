"""A model and its training rows, matched to each other. Every study of training starts here."""

import sys
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError, listing
from standoff._core.threat import WORDS, Threat
from standoff._domains.texts import Texts, holds_texts
from standoff._families.text.read.tokens import first_steps
from standoff._run import inputs
from standoff._run.job import subject_of
from standoff._run.refits.examples import Examples, in_container_of, row_count, stacked
from standoff._run.refits.trainer import Fit, Trainer
from standoff._run.subject import Subject

_ROWS_COMPARED = 500


class Training:
    """`examples` are the training rows, with their columns in the model's order."""

    def __init__(self, model: Any, X: Any, y: Any, fit: Fit | None, seed: int) -> None:
        if not (fit is None or callable(fit)):
            raise StandoffError(f"fit must be a function (model, X, y) that trains, not {fit!r}.")
        self.is_module = isinstance(model, getattr(sys.modules.get("torch.nn"), "Module", ()))
        self.trainer: Trainer
        if self.is_module:
            from standoff._run.refits.modules import ModuleTrainer

            self.trainer = ModuleTrainer(model, X, fit, seed)
        else:
            self.trainer = Trainer(model, fit, seed)
        self._as_passed = X
        self.model, self.classes = self.trainer.classifier(model), self.trainer.classes
        self.is_text = holds_texts(X) or (isinstance(X, pd.DataFrame) and bool(first_steps(model)))
        X = self._aligned(X, "X_train")
        self.examples = Examples(X, self._labels(y, row_count(X), "y_train"))
        if absent := [c for c in self.classes.tolist() if c not in set(self.examples.y.tolist())]:
            raise StandoffError(
                f"y_train has no row of the model's class {listing(absent)}. "
                "Pass the rows that the model was fitted on."
            )

    def alike(self, X: Any, name: str) -> Any:
        """Return other rows, checked, in the container of the training rows."""
        X, own = self._aligned(X, name), self.examples.X
        if self.is_text and isinstance(own, pd.DataFrame) != isinstance(X, pd.DataFrame):
            if np.shape(own if isinstance(own, pd.DataFrame) else X)[1] > 1:
                raise StandoffError(f"{name} and X_train differ in their columns. Pass the same.")
            X = Texts(X, name).cells
        elif np.ndim(own) > 1 and X.shape[1:] != own.shape[1:]:
            raise StandoffError(
                f"A row of {name} has the shape {X.shape[1:]}, but one of X_train has "
                f"{own.shape[1:]}. Pass the same columns."
            )
        return in_container_of(own, X)

    def held_out(self, X: Any, y: Any, name: str = "valid") -> Examples:
        X = self.alike(X, f"X_{name}")
        return Examples(X, self._labels(y, row_count(X), f"y_{name}"))

    def subject(self, threat: Threat | str | None, more: Any = None) -> Subject[Any, Any]:
        """Return the coordinates and rules of the training rows, followed by `more` rows."""
        X, threat = self.examples.X, threat or (WORDS if self.is_text else "l2")
        if not self.is_text:
            table = inputs.aligned(self.model, self._as_passed)
            threat = inputs.threat_for(threat, self._as_passed, table)
        return subject_of(self.model, X if more is None else stacked(X, more), threat, None)

    def plain_refit(self, tolerance: float) -> Any:
        """Refit with no change. Refuse rows on which that is further from the model than chance.

        tolerance: the share of rows on which the two may differ, beyond what a new seed changes.
        """
        trainer, examples = self.trainer, self.examples
        apart = self.share_apart(refit := trainer.refit(examples))
        # Our own training loop need not give the module that the caller's gave.
        if apart > tolerance and not (self.is_module and trainer.fit is None):
            order = np.random.default_rng(trainer.seed).permutation(len(examples))
            again = trainer.with_seed(trainer.seed + 1).refit(examples[order])
            if apart > tolerance + 2 * self.share_apart(refit, again):
                raise StandoffError(
                    f"A refit on X_train and y_train differs from the model on {apart:.0%} of "
                    "those rows. Pass the rows and labels that it was fitted on, in the same "
                    "units. If fit had more arguments, pass fit=."
                )
        return refit

    def share_apart(self, model: Any, other: Any = None) -> float:
        """Return the share of rows that a model labels otherwise than another, or the caller's."""
        trainer, some = self.trainer, self.examples[:: 1 + len(self.examples) // _ROWS_COMPARED].X
        other = trainer.model if other is None else other
        return float(np.mean(trainer.labels(model, some) != trainer.labels(other, some)))

    def _aligned(self, X: Any, name: str) -> Any:
        if not self.is_text:
            if holds_texts(X):
                raise StandoffError(f"{name} holds texts, but X_train does not. Pass rows like it.")
            return inputs.aligned(self.model, X, name).data
        if hasattr(self.model, "feature_names_in_") and isinstance(X, pd.DataFrame):
            X = inputs.aligned(self.model, X, name).data
        texts = Texts(X, name)
        if odd := [k for k, cell in enumerate(texts.cells) if not isinstance(cell, str | bytes)]:
            raise StandoffError(f"Row {odd[0]} of {name} is not a text. Fill it in, or drop it.")
        return texts.data

    def _labels(self, y: Any, rows: int, name: str) -> np.ndarray:
        if y is None:
            raise StandoffError(f"{name} is None. Give one label for each row.")
        try:
            labels = inputs.true_labels(y, rows, self.classes)
        except StandoffError as error:
            message = f"{name}{str(error)[1:]}".replace("but X ", f"but X{name[1:]} ")
            raise StandoffError(message.replace(", or leave y out", "")) from None
        assert labels is not None
        if (strange := labels[self.trainer.codes(labels) < 0]).size:
            raise StandoffError(
                f"{name} holds the label {listing(pd.unique(strange))}, but the model's classes "
                f"are {listing(self.classes)}. Drop those rows, or spell the labels alike."
            )
        return labels
