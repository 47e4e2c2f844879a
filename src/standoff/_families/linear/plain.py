"""`forms.Linear`: a linear classifier, as a reader of someone else's describes it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, Unsupported
from standoff._domains.table import dense
from standoff._families.linear.form import LinearModel
from standoff._families.linear.read.weights import Weights, compose, mapped_scores
from standoff._preprocess.pipeline import Preprocessing


@dataclass(frozen=True, eq=False)
class Linear:
    """The label is the class with the largest of the scores `coef @ x + intercept`.

    coef: (classes, features). For two classes it may be one row, the lead of the second class.
        Give it in the model's own dtype: float32 weights are allowed float32's rounding.
    intercept: a number, or one for each row of `coef`.
    classes: the labels, in the order of the scores. A tie counts against the model.
    """

    coef: Any
    intercept: Any
    classes: Any

    def __post_init__(self) -> None:
        coef, classes = np.atleast_2d(dense(self.coef)), np.asarray(self.classes)
        intercept = np.ravel(self.intercept)
        if coef.ndim != 2 or not {coef.dtype.kind, intercept.dtype.kind} <= set("biuf"):
            raise StandoffError(
                "Linear needs a matrix of numbers as coef, and numbers as intercept."
            )
        if classes.ndim != 1 or len(set(classes.tolist())) != len(classes) or len(classes) < 2:
            raise StandoffError(f"Linear needs two or more distinct classes, not {classes!r:.80}.")
        if max(len(coef), 2) != len(classes) or len(intercept) not in (1, len(coef)):
            raise StandoffError(
                f"Linear has coef of the shape {coef.shape} and {len(intercept)} intercepts, for "
                f"{len(classes)} classes. Give a row and an intercept for each class."
            )
        coef = coef if coef.dtype.kind == "f" else coef.astype(float)
        for name, value in (("coef", coef), ("intercept", intercept), ("classes", classes)):
            object.__setattr__(self, name, value)

    def scores(self, features: np.ndarray) -> np.ndarray:
        scores = features @ self.coef.T + self.intercept
        return scores if len(self.coef) > 1 else np.hstack([np.zeros_like(scores), scores])

    def compose(self, preprocess: Preprocessing) -> LinearModel:
        if (width := preprocess.inputs.matrix.shape[1]) != self.coef.shape[1]:
            raise StandoffError(
                f"Linear has weights for {self.coef.shape[1]} features, but the model gets {width}."
            )
        if self.coef.dtype == np.float16:
            raise Unsupported("float16 weights")
        form = compose(preprocess, Weights.of(self.coef, self.intercept), self.classes)
        if self.coef.dtype == np.float32 or form.inputs.dtype == np.float32:
            # We cannot tell whether it casts the other side down, so allow for that.
            slack = (self.coef.shape[1] + 16) * 2.0**-23
            sizes = abs(self.coef) @ abs(form.inputs.matrix).T
            offsets = abs(self.coef) @ abs(form.inputs.offset) + abs(self.intercept)
            form = replace(
                form,
                errors=form.errors + slack * sizes,
                error_offset=form.error_offset + slack * offsets + 1e-40,
                single=True,
            )
        form = replace(form, lattice_step=0.0)  # no known rule decides a tie
        if len(self.coef) == 1:
            return mapped_scores(form, [[0], [1]], form.decision_rule)
        return form.named()
