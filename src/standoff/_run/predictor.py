"""The one place that calls the user's model."""

import time
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from standoff._core.errors import StandoffError, plain
from standoff._core.labels import with_label
from standoff._core.table import Table
from standoff._core.task import UNKNOWN

_SECONDS_PER_CALL = 0.6  # compiled code does not see Ctrl-C until it returns


class Predictor:
    """Labels rows, as positions in `classes`. A row on which the model raises is UNKNOWN."""

    def __init__(self, model: Any, table: Table, classes: np.ndarray | None) -> None:
        self.model, self.table = model, table
        self.classes = np.empty(0) if classes is None else classes
        self._codes = {label: code for code, label in enumerate(self.classes.tolist())}
        self._rows_per_call = _first_call_size(model)
        self.queries = np.zeros(len(table), np.int64)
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

    def __call__(self, values: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """Label these versions of the table's rows `owners`."""
        np.add.at(self.queries, owners, 1)
        codes, done = np.empty(len(values), np.int64), 0
        while done < len(values):
            calls_left = -(-(len(values) - done) // self._rows_per_call)
            part = slice(done, done - (done - len(values)) // calls_left)
            started = time.perf_counter()
            codes[part] = self._label(values[part], owners[part])
            pace = (part.stop - done) / max(time.perf_counter() - started, 1e-6)
            if pace * _SECONDS_PER_CALL > self._rows_per_call or calls_left > 1:
                self._rows_per_call = max(16, int(pace * _SECONDS_PER_CALL))
            done = part.stop
        return codes

    def _label(self, values: np.ndarray, owners: np.ndarray) -> np.ndarray:
        try:
            answer = getattr(self.model, "predict", self.model)(self._as_given(values, owners))
        except Exception as error:  # one bad row must not sink the others, so find it
            if len(values) == 1:
                self.refusals[int(owners[0])] = f"{type(error).__name__}: {error}"
                return np.array([UNKNOWN])
            halves = slice(None, len(values) // 2), slice(len(values) // 2, None)
            return np.concatenate([self._label(values[half], owners[half]) for half in halves])
        positions, labels = pd.factorize(_labels_in(np.asarray(answer), len(values)))
        return np.array([*map(self.code, labels), UNKNOWN])[positions]

    def _as_given(self, values: np.ndarray, owners: np.ndarray) -> Any:
        """Return a copy for the model, with column names if and only if it was fitted with them."""
        rows = self.table.rebuild(values.copy(), owners)
        names = getattr(self.model, "feature_names_in_", None)
        if sparse.issparse(rows):
            searches_a_tree = getattr(self.model, "_fit_method", "brute") != "brute"
            rows = rows.toarray() if searches_a_tree or names is not None else rows
        if names is not None:
            return (
                rows.set_axis(names, axis=1)
                if self.table.is_frame
                else pd.DataFrame(rows, None, names)
            )
        return (
            rows.to_numpy()
            if self.table.is_frame and hasattr(self.model, "n_features_in_")
            else rows
        )


def _labels_in(answer: np.ndarray, rows: int) -> np.ndarray:
    if answer.ndim not in (1, 2) or len(answer) != rows:
        raise StandoffError(
            f"Given {rows} rows, the model returned an answer of shape {answer.shape}. "
            "It must return one label, or one line of class scores, for each row."
        )
    if answer.ndim == 2 and answer.shape[1] > 1:
        return answer.argmax(axis=1)
    labels = answer.reshape(rows)
    if labels.dtype.kind == "f" and (labels % 1 > 0).any():
        raise StandoffError(
            f"The model returned {labels[labels % 1 > 0][0]:g}, which is not a label. "
            "Return labels, or one column of scores for each class."
        )
    return labels


def _first_call_size(model: Any) -> int:
    """Guess how many rows the model labels in time. Later calls go by the measured pace."""
    model = getattr(model, "neighbors_", model)
    if not hasattr(model, "n_samples_fit_"):
        return 256
    by_products = model._fit_method == "brute" and model.effective_metric_ == "euclidean"
    cells_per_call = 1.2e10 if by_products else 4e8
    return max(1, int(cells_per_call / (model.n_samples_fit_ * max(model.n_features_in_, 32))))
