"""What a model returns, read as labels or scores, or refused with the reason."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError, listing
from standoff._core.failures import ModelFailed
from standoff._core.labels import one_per_row
from standoff._domains.table import dense

_WANTED = "It must return one label, or one line of class scores, for each row."


class AnswerForm:
    """Holds a model to the form of its first answer, since any other would pass for a flip."""

    def __init__(self, gives_labels: bool) -> None:
        """`gives_labels` says that several columns are a row's several labels, and no scores."""
        self.columns, self._kind, self.is_multilabel = 0, "", gives_labels

    def checked(self, given: Any, rows: int) -> np.ndarray:
        """Return one label, or one line of scores, for each row."""
        answer = _as_array(given, rows, self.is_multilabel)
        columns = 1 if answer.ndim == 1 else answer.shape[1]
        if not self.columns:
            self.is_multilabel = columns > 1 and _holds_labels(answer, self.is_multilabel)
        kind = "labels that are text" if answer.dtype.kind in "US" else "labels that are numbers"
        if columns > 1:
            kind = f"{columns} {'labels' if self.is_multilabel else 'scores'} a row"
        elif answer.dtype.kind == "O":
            kind = self._kind if self.columns == 1 else ""  # objects may be of either kind
        if self.columns and (columns != self.columns or self._kind not in ("", kind)):
            raise ModelFailed(
                f"The model returned {self._kind or 'labels'} at first, and now {kind or 'labels'}"
                f", such as {listing(answer.ravel()[:1])}. It must always answer in the same way."
            )
        self.columns, self._kind = columns, kind
        return one_per_row(answer) if self.is_multilabel else answer


def _holds_labels(answer: np.ndarray, expected: bool) -> bool:
    """Tell lines of labels from scores. Unless expected, they are yes or no, and not one-hot."""
    if expected:
        return answer.dtype.kind != "f" or bool((answer % 1 == 0).all())
    is_binary = answer.dtype.kind in "biu" and np.isin(answer, (0, 1)).all()
    return bool(is_binary and (answer.sum(axis=1) != 1).any())


def _as_array(given: Any, rows: int, gives_labels: bool) -> np.ndarray:
    try:
        answer = dense(given)
        if answer.dtype.kind == "U" and isinstance(given, list | tuple):
            mixed = np.array(given, object)  # NumPy turns numbers beside text into text
            answer = answer if (mixed == answer).all() else mixed
        is_scores = answer.ndim == 2 and answer.shape[1] > 1 and not gives_labels
        if is_scores and answer.dtype.kind not in "biuf":
            answer = answer.astype(object).astype(float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ModelFailed(
            f"The model's answer is not an array of labels: {error}. {_WANTED}"
        ) from None
    if answer.ndim not in (1, 2) or len(answer) != rows or answer.size == 0:
        what = f"an answer of shape {answer.shape}" if answer.ndim else f"{given!r:.80}"
        raise ModelFailed(f"Given {rows} rows, the model returned {what}. {_WANTED}")
    return answer


def distinct_labels(answer: np.ndarray, is_multilabel: bool = False) -> tuple[np.ndarray, Any]:
    """Return each row's place in a list of labels, or -1 where it has none; and that list."""
    if answer.ndim == 2 and answer.shape[1] > 1:
        places = np.where(np.isnan(answer).any(axis=1), -1, answer.argmax(axis=1))
        some = np.unique(places[places >= 0])
        return np.where(places < 0, -1, np.searchsorted(some, places)), some
    if answer.dtype.kind in "biu":
        labels = np.unique(answer)
        return labels.searchsorted(answer.ravel()), labels
    try:
        places, labels = pd.factorize(answer.reshape(len(answer)))
    except TypeError:
        places, labels = np.arange(len(answer)), answer.ravel()
    for label in [part for line in labels for part in line] if is_multilabel else labels:
        measured = isinstance(label, float | np.floating) and not float(label).is_integer()
        if measured or isinstance(label, complex | tuple) or not isinstance(label, Hashable):
            raise ModelFailed(
                f"The model returned {f'{label:g}' if measured else f'{label!r:.80}'}, which is "
                "not a label. Return labels, or one column of scores for each class."
            )
    return places, labels


def against(scores: np.ndarray, threshold: float) -> np.ndarray:
    """Return two columns, of which the second leads where the last score passes the threshold."""
    scores = scores.reshape(len(scores), -1)
    if scores.shape[1] > 2 or scores.dtype.kind not in "biuf":
        raise StandoffError(
            "threshold needs a score for the second of two classes, but the model returned "
            f"{scores.shape[1]} columns of {scores.dtype}. Leave threshold out."
        )
    return np.column_stack([np.full(len(scores), threshold), scores[:, -1]])


def cut(scores: np.ndarray, threshold: float, classes: Any) -> np.ndarray:
    """Return the label that a threshold gives each row, and None for a score of NaN."""
    last = scores.reshape(len(scores), -1)[:, -1]
    labels = np.asarray(classes)[(last >= threshold).astype(int)]
    if np.isnan(last).any():
        labels = labels.astype(object)
        labels[np.isnan(last)] = None
    return labels
