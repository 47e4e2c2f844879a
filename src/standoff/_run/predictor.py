"""The one place that calls the user's model."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.pipeline import Pipeline

from standoff._core.clock import clock
from standoff._core.errors import plain
from standoff._core.failures import ModelFailed, patience
from standoff._core.labels import as_lines, one_per_row, with_label
from standoff._domains.table import dense
from standoff._families.composite.read import is_multilabel
from standoff._preprocess.steps import innermost
from standoff._run.answers import AnswerForm, against, cut, distinct_labels
from standoff._search.task import UNKNOWN

if TYPE_CHECKING:
    from standoff._run.subject import AnySubject

_SECONDS_PER_CALL = 0.6  # compiled code does not see Ctrl-C until it returns
_SECONDS_PER_OPAQUE_CALL = 10.0  # much of it may be a cost per call: a start, or a round trip
_FIRST_PATIENCE, _LEAST_PATIENCE = 300.0, 30.0
_FEW_PRODUCTS = 1 << 24
_STREAK = 32  # rows refused one after another before we ask whether the model answers at all

_Job = Callable[[np.ndarray, np.ndarray], None]  # takes some rows, and their places among all
_Most = int | np.ndarray | None  # queries: for all of the table's rows alike, or for each


class _Refusal(Exception):
    """The model raised."""


class Predictor:
    """Labels rows, as positions in `classes`. A row on which the model raises is UNKNOWN."""

    def __init__(self, subject: "AnySubject", classes: np.ndarray | None) -> None:
        self.subject, self.model, self.space = subject, subject.model, subject.space
        model, threshold = subject.model, subject.threshold
        # A multi-label network applies the threshold itself, to each of its outputs.
        self.threshold = threshold = None if is_multilabel(model) else threshold
        self.classes = np.empty(0) if classes is None else classes
        self._codes = {label: code for code, label in enumerate(self.classes.tolist())}
        names = ("predict",) if threshold is None else ("predict_proba", "decision_function")
        self._method = next((getattr(model, name) for name in names if hasattr(model, name)), model)
        self._foreign = not isinstance(model, BaseEstimator)
        self._rows_per_call, self._fewest_per_call = _call_sizes(model)
        labels_only = is_multilabel(model) or isinstance(model, ClassifierMixin | Pipeline)
        self._form = AnswerForm(labels_only and threshold is None)
        self.queries = np.zeros(len(self.space), np.int64)
        self.refusals: dict[int, str] = {}  # by row: what the model last raised
        self.failure: str | None = None  # why the model is no longer asked
        self.is_erratic = False  # it has given different answers to one input
        self.on_call: Callable[[int, float], None] = lambda rows, seconds: None
        self.scores: np.ndarray | None = None  # that came with the latest labels, if any did
        self._most, self._rationed, self._patience = 1 << 62, False, np.inf
        self._ceiling, self._slowest, self._streak = self.queries, 0.0, 0
        self._accepted: tuple[np.ndarray, np.ndarray] | None = None  # a row, and its owner

    def ration(self, most: int, patient: bool) -> None:
        """Retry no row past `most` queries, and outlive a model that fails after a good start."""
        self._most, self._rationed = most, True
        if self._foreign and not patient and not hasattr(self.model, "keeps_its_own_time"):
            self._patience = _FIRST_PATIENCE

    def code(self, label: Any) -> int:
        """Return a label's position, giving it one if it is new."""
        label = plain(label)
        if label not in self._codes:
            self._codes[label], self.classes = len(self.classes), with_label(self.classes, label)
        return self._codes[label]

    def codes(self, labels: np.ndarray) -> np.ndarray:
        """Return the positions of many labels, with UNKNOWN for None."""
        positions, distinct = pd.factorize(one_per_row(labels))
        return np.array([*map(self.code, distinct), UNKNOWN])[positions]

    def spelled(self, codes: np.ndarray) -> np.ndarray:
        """Turn positions back into labels, with None for UNKNOWN."""
        known = with_label(self.classes, None) if (codes == UNKNOWN).any() else self.classes
        return as_lines(known, codes)

    def expect_several_labels(self) -> None:
        self._form.is_multilabel = self.threshold is None

    @property
    def is_quick(self) -> bool:
        """Whether labelling every row once more costs little. A search of stored rows may not."""
        stored = getattr(_searcher(self.model), "n_samples_fit_", 1)
        return bool(len(self.space) * stored * self.space.width <= _FEW_PRODUCTS)

    def own_labels(self, index: np.ndarray) -> np.ndarray:
        """Label these rows of the caller's own container."""
        return self(np.empty((len(index), 0)), index)

    def __call__(
        self, points: np.ndarray | list[np.ndarray], owners: np.ndarray, most: _Most = None
    ) -> np.ndarray:
        """Label these versions of the table's rows `owners`. They may come in several parts.

        A refused row is not tried again once its owner has made `most` queries.
        """
        parts = points if isinstance(points, list) else [points]
        codes, scores = np.full(len(owners), UNKNOWN), _Lines(len(owners))

        def label(values: np.ndarray, places: np.ndarray) -> None:
            answer = self._form.checked(
                self._call(self._method, values, owners[places]), len(values)
            )
            if self.threshold is not None:
                scores.put(places, against(answer, self.threshold))
                answer = cut(answer, self.threshold, getattr(self.model, "classes_", [0, 1]))
            elif answer.ndim == 2 and answer.shape[1] > 1:
                scores.put(places, answer)
            positions, labels = distinct_labels(answer, self._form.is_multilabel)
            if answer.ndim == 2 and answer.shape[1] == len(getattr(self.model, "classes_", ())) > 1:
                labels = np.asarray(self.model.classes_)[labels]
            codes[places] = np.array([*map(self.code, labels), UNKNOWN])[positions]

        self._submit(label, parts, owners, most)
        self.scores = scores.values
        return codes

    def score(
        self, points: np.ndarray, owners: np.ndarray, most: _Most = None
    ) -> np.ndarray | None:
        """Return a column of scores for each class, with NaN for a refused row, or None."""
        method = self._scorer()
        if method is None:
            self(points, owners, most)
            return self.scores
        scores = _Lines(len(owners))

        def score(values: np.ndarray, places: np.ndarray) -> None:
            answer = np.asarray(self._call(method, values, owners[places]))
            if answer.dtype.kind == "f" and answer.ndim in (1, 2) and len(answer) == len(values):
                answer = against(answer, 0.0) if answer.size == len(values) else answer
                if answer.shape[1] == len(self.model.classes_):
                    scores.put(places, answer)

        self._submit(score, [points], owners, most)
        return scores.values

    def predictions(self, index: np.ndarray) -> np.ndarray | None:
        """Return `Task.predictions` for these labelled rows. A classifier has none."""
        return None

    def reported(
        self, index: np.ndarray, labels: np.ndarray, places: np.ndarray, witnesses: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `Result.score` for these rows, and for the witnesses of some of them."""
        names = ("predict_proba", "decision_function")
        method = next((getattr(self.model, n) for n in names if hasattr(self.model, n)), None)
        method = method or (self._method if self.offers_scores() else None)
        if is_multilabel(self.model) or (self._form.is_multilabel and self._form.columns > 1):
            method = None

        def scores(points: np.ndarray, at: np.ndarray | slice) -> np.ndarray:
            if method is not None and len(points) and self.failure is None:
                np.add.at(self.queries, index[at], 1)
                with suppress(_Refusal, ModelFailed, TypeError, ValueError, IndexError):
                    lines = dense(self._call(method, points.copy(), index[at]))
                    lines = lines.reshape(len(points), -1).astype(float, copy=False)
                    if lines.shape[1] <= 2:
                        return lines[:, -1]
                    return lines[np.arange(len(lines)), self.columns(labels[at])]
            return np.full(len(points), np.nan)

        if self.space.is_plain and len(index):  # one call then serves both
            at = np.append(np.arange(len(index)), places)
            both = scores(np.concatenate([self.space.values(index), witnesses]), at)
            return both[: len(index)], both[len(index) :]
        return scores(np.empty((len(index), 0)), slice(None)), scores(witnesses, places)

    def offers_scores(self) -> bool:
        """Say whether `score` is worth a try. A function shows it by its first answer."""
        has_columns = self._form.columns > 1 and not self._form.is_multilabel
        return self.threshold is not None or has_columns or self._scorer() is not None

    @property
    def scores_apart(self) -> bool:
        """Whether scores take a query of their own, and do not come with the labels."""
        return self._scorer() is not None

    def columns(self, codes: np.ndarray) -> np.ndarray:
        """Return the column of scores for each of these labels, or -1."""
        known = getattr(self.model, "classes_", range(max(2, self._form.columns)))
        return pd.Index(known).get_indexer(self.classes)[codes]

    def _scorer(self) -> Any:
        if self.threshold is not None or not hasattr(self.model, "classes_"):
            return None
        if is_multilabel(self.model) or (self._form.is_multilabel and self._form.columns > 1):
            return None
        names = ("decision_function", "predict_proba")
        return next((getattr(self.model, n) for n in names if hasattr(self.model, n)), None)

    def _submit(self, job: _Job, parts: list[np.ndarray], owners: np.ndarray, most: _Most) -> None:
        """Run the job on every row, in calls of a size that suits the model's pace."""
        np.add.at(self.queries, owners, 1)  # before any retry, which gets only what is left
        self._ceiling = np.broadcast_to(self._most if most is None else most, self.queries.shape)
        values = np.concatenate(parts)  # a copy, since some models write to their input
        seconds, done = _SECONDS_PER_OPAQUE_CALL if self._foreign else _SECONDS_PER_CALL, 0
        while done < len(values) and self.failure is None:
            calls_left = -(-(len(values) - done) // self._rows_per_call)
            part = slice(done, done - (done - len(values)) // calls_left)
            places, started = np.arange(part.start, part.stop), clock()
            try:
                if not self._attempt(job, values[part], places, owners):
                    self._one_part_at_a_time(job, np.concatenate(parts), places, owners)
                elif self._accepted is None:
                    self._accepted = np.concatenate(parts)[places[:1]], owners[places[:1]]
            except ModelFailed as failure:
                if not self._rationed or self._accepted is None:
                    raise
                self.failure = str(failure)
            pace = len(places) / max(clock() - started, 1e-6)
            self.on_call(len(places), len(places) / pace)
            if pace * seconds > self._rows_per_call or calls_left > 1:
                self._rows_per_call = max(self._fewest_per_call, int(pace * seconds))
            done = part.stop
        np.subtract.at(self.queries, owners[done:], 1)

    def _attempt(
        self, job: _Job, values: np.ndarray, places: np.ndarray, owners: np.ndarray
    ) -> bool:
        try:
            job(values, places)
        except _Refusal as refusal:
            self.refusals.update(dict.fromkeys(owners[places].tolist(), str(refusal)))
            self._streak += len(places) == 1
            return False
        self._streak = 0
        return True

    def _one_part_at_a_time(
        self, job: _Job, values: np.ndarray, places: np.ndarray, owners: np.ndarray
    ) -> None:
        """One bad row must not sink the others, so find it. Each retry is a query too."""
        pieces = deque(np.array_split(places, min(len(places), 8)))
        while pieces:
            piece = pieces.popleft()
            _, which, uses = np.unique(owners[piece], return_inverse=True, return_counts=True)
            piece = piece[self.queries[owners[piece]] + uses[which] <= self._ceiling[owners[piece]]]
            if len(piece) == 0:
                continue
            np.add.at(self.queries, owners[piece], 1)
            if self._attempt(job, values[piece], piece, owners):
                self._accepted = self._accepted or (values[piece[:1]], owners[piece[:1]])
            elif len(piece) > 1:
                # The first of each piece goes soon and alone, which shows a dead model early.
                pieces.appendleft(piece[:1])
                pieces.extend(np.array_split(piece[1:], min(len(piece) - 1, 8)))
            if self._streak >= _STREAK and not self._still_answers():
                return

    def _still_answers(self) -> bool:
        """Ask again about a row that it took before. With no such row, give up on these."""
        self._streak = 0
        if self._accepted is None:
            return False
        values, owner = self._accepted
        if self.queries[owner] < self._ceiling[owner]:
            self.queries[owner] += 1
            try:
                self._call(self._method, values.copy(), owner)
            except _Refusal as refusal:
                raise ModelFailed(
                    f"The model now refuses even a row that it took before, with {refusal}"
                ) from None
        return True

    def _call(self, method: Any, values: np.ndarray, owners: np.ndarray) -> Any:
        started = clock()
        try:
            with patience(self._patience), self.subject.quietly():
                answer = method(self.subject.as_given(values, owners))
        except ModelFailed:
            raise
        except (Exception, SystemExit) as error:
            raise _Refusal(f"{type(error).__name__}: {error}") from None
        if self._patience < np.inf:
            self._slowest = max(self._slowest, clock() - started)
            self._patience = max(_LEAST_PATIENCE, 100 * self._slowest)
        return answer


class _Lines:
    """Scores that come a few rows at a time."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.values: np.ndarray | None = None

    def put(self, places: np.ndarray, lines: np.ndarray) -> None:
        if self.values is None:
            self.values = np.full((self.count, lines.shape[1]), np.nan)
        self.values[places] = lines


def _searcher(model: Any) -> Any:
    model = innermost(model)
    return getattr(model, "neighbors_", model)


def _call_sizes(model: Any) -> tuple[int, int]:
    """Guess how many rows the model labels in time, and the fewest that are worth a call.

    Later calls go by the measured pace.
    """
    model = _searcher(model)
    if not hasattr(model, "n_samples_fit_"):
        return 1024, 16
    cells = model.n_samples_fit_ * max(model.n_features_in_, 32)
    if model._fit_method == "brute" and model.effective_metric_ in ("euclidean", "cosine"):
        # Every call takes the stored rows' lengths again, at the cost of a hundred rows or more.
        cells_per_call = 2.5e10 if model.effective_metric_ == "euclidean" else 4e8
        return max(256, int(cells_per_call / cells)), 256
    return max(1, int(4e8 / cells)), 16
