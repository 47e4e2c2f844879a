"""The one place that calls the user's model."""

import time
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from standoff._core.errors import StandoffError, plain
from standoff._core.labels import with_label
from standoff._core.space import Space
from standoff._core.task import UNKNOWN
from standoff._readers.steps import innermost

_SECONDS_PER_CALL = 0.6  # compiled code does not see Ctrl-C until it returns


class _Refusal(Exception):
    """The model raised."""


class Predictor:
    """Labels rows, as positions in `classes`. A row on which the model raises is UNKNOWN."""

    def __init__(
        self, model: Any, space: Space, classes: np.ndarray | None, threshold: float | None
    ) -> None:
        self.model, self.space, self.threshold = model, space, threshold
        self.classes = np.empty(0) if classes is None else classes
        self._codes = {label: code for code, label in enumerate(self.classes.tolist())}
        names = ("predict",) if threshold is None else ("predict_proba", "decision_function")
        self._method = next((getattr(model, name) for name in names if hasattr(model, name)), model)
        self._rows_per_call = _first_call_size(model)
        self.queries = np.zeros(len(space), np.int64)
        self.refusals: dict[int, str] = {}  # by row: what the model last raised

    def code(self, label: Any) -> int:
        """Return a label's position, giving it one if it is new."""
        label = plain(label)
        if label not in self._codes:
            self._codes[label], self.classes = len(self.classes), with_label(self.classes, label)
        return self._codes[label]

    def spelled(self, codes: np.ndarray) -> np.ndarray:
        """Turn positions back into labels, with None for UNKNOWN."""
        return (with_label(self.classes, None) if (codes == UNKNOWN).any() else self.classes)[codes]

    def __call__(self, points: np.ndarray | list[np.ndarray], owners: np.ndarray) -> np.ndarray:
        """Label these versions of the table's rows `owners`. They may come in several parts."""
        parts = points if isinstance(points, list) else [points]
        values = np.concatenate(parts)  # a copy, since some models write to their input
        np.add.at(self.queries, owners, 1)
        codes, done = np.empty(len(values), np.int64), 0
        while done < len(values):
            calls_left = -(-(len(values) - done) // self._rows_per_call)
            part = slice(done, done - (done - len(values)) // calls_left)
            started = time.perf_counter()
            try:
                codes[part] = self._label(values[part], owners[part])
            except _Refusal:
                codes[part] = self._label_apart(np.concatenate(parts)[part], owners[part])
            pace = (part.stop - done) / max(time.perf_counter() - started, 1e-6)
            if pace * _SECONDS_PER_CALL > self._rows_per_call or calls_left > 1:
                self._rows_per_call = max(16, int(pace * _SECONDS_PER_CALL))
            done = part.stop
        return codes

    def _label(self, values: np.ndarray, owners: np.ndarray) -> np.ndarray:
        try:
            answer = self._method(self.as_given(values, owners))
        except Exception as error:
            raise _Refusal(f"{type(error).__name__}: {error}") from None
        answer = _checked_shape(np.asarray(answer), len(values))
        if self.threshold is not None:
            answer = _cut(answer, self.threshold, getattr(self.model, "classes_", [0, 1]))
        positions, labels = pd.factorize(_labels_in(answer))
        return np.array([*map(self.code, labels), UNKNOWN])[positions]

    def _label_apart(self, values: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """One bad row must not sink the others, so find it."""
        codes = np.full(len(values), UNKNOWN)
        for half in np.array_split(np.arange(len(values)), min(2, len(values))):
            try:
                codes[half] = self._label(values[half], owners[half])
            except _Refusal as refusal:
                if len(half) == 1:
                    self.refusals[int(owners[half[0]])] = str(refusal)
                else:
                    codes[half] = self._label_apart(values[half], owners[half])
        return codes

    def as_given(self, values: np.ndarray, owners: np.ndarray) -> Any:
        """Return rows for the model, with column names if and only if it was fitted with them."""
        rows = self.space.rebuild(values, owners, hasattr(self.model, "n_features_in_"))
        names = getattr(self.model, "feature_names_in_", None)
        if sparse.issparse(rows):
            searches_a_tree = getattr(self.model, "_fit_method", "brute") != "brute"
            rows = rows.toarray() if searches_a_tree or names is not None else rows
        if names is not None:
            return (
                rows.set_axis(names, axis=1)
                if self.space.table.is_frame
                else pd.DataFrame(rows, None, names, copy=False)
            )
        return (
            rows.to_numpy()
            if self.space.table.is_frame and hasattr(self.model, "n_features_in_")
            else rows
        )


def _checked_shape(answer: np.ndarray, rows: int) -> np.ndarray:
    if answer.ndim not in (1, 2) or len(answer) != rows:
        raise StandoffError(
            f"Given {rows} rows, the model returned an answer of shape {answer.shape}. "
            "It must return one label, or one line of class scores, for each row."
        )
    return answer


def _cut(scores: np.ndarray, threshold: float, classes: Any) -> np.ndarray:
    scores = scores.reshape(len(scores), -1)
    if scores.shape[1] > 2 or scores.dtype.kind not in "biuf":
        raise StandoffError(
            "threshold needs a score for the second of two classes, but the model returned "
            f"{scores.shape[1]} columns of {scores.dtype}. Leave threshold out."
        )
    return np.asarray(classes)[(scores[:, -1] >= threshold).astype(int)]


def _labels_in(answer: np.ndarray) -> np.ndarray:
    if answer.ndim == 2 and answer.shape[1] > 1:
        return answer.argmax(axis=1)
    labels = answer.reshape(len(answer))
    if labels.dtype.kind == "f" and (labels % 1 > 0).any():
        raise StandoffError(
            f"The model returned {labels[labels % 1 > 0][0]:g}, which is not a label. "
            "Return labels, or one column of scores for each class."
        )
    return labels


def _first_call_size(model: Any) -> int:
    """Guess how many rows the model labels in time. Later calls go by the measured pace."""
    model = innermost(model)
    model = getattr(model, "neighbors_", model)
    if not hasattr(model, "n_samples_fit_"):
        return 1024
    by_products = model._fit_method == "brute" and model.effective_metric_ == "euclidean"
    cells_per_call = 1.2e10 if by_products else 4e8
    return max(1, int(cells_per_call / (model.n_samples_fit_ * max(model.n_features_in_, 32))))
