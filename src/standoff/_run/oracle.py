"""The model as a black-box attack sees it: rationed, timed, and watched for erratic answers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from standoff._core.clock import clock, paced
from standoff._domains.table import with_part
from standoff._families.blackbox.queries import ranks
from standoff._families.hugging_face.encoders import encoder_in
from standoff._families.trees.read.boosters import LabelledBooster
from standoff._families.trees.read.catboost.models import is_catboost
from standoff._run.batch import Batch
from standoff._run.predictor import Predictor
from standoff._search.task import UNKNOWN, Stop, Task, is_flip

_ERRATIC = (
    "The model gave different answers to the same input, so no witness can be trusted. Fix its "
    "seed, and see that no row's answer depends on the others in the batch."
)


class Oracle:
    """The model, within each row's queries. What is asked past `deadline` gets no answer."""

    def __init__(
        self, task: Task[Any], predict: Predictor, owners: np.ndarray, most: int, free: bool = False
    ) -> None:
        self.task, self.predict, self.owners = task, predict, owners
        self.most, self.reserve, self.free, self.deadline = most, 0, free, np.inf
        self.free_seconds, self._probabilities = 0.0, True
        self._rows_per_call = max(16, len(owners))
        # A row that is searched several times at once, for its alternatives, shares its queries.
        _, which, counts = np.unique(owners, return_inverse=True, return_counts=True)
        self._sharers = counts[which]

    def left(self) -> np.ndarray:
        most = self.most if self.predict.failure is None else 0
        return (most - self.predict.queries[self.owners]) // self._sharers - self.reserve

    def labels(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        labels = np.full(len(rows), UNKNOWN)
        for at in self._calls(rows):
            labels[at] = self.predict(points[at], self.owners[rows[at]], self.most - self.reserve)
        return labels

    def _calls(self, rows: np.ndarray) -> Iterator[np.ndarray | slice]:
        """Yield the points for each call, so that none takes more than a tenth of the time."""
        if self.deadline == np.inf:
            started = clock()
            yield slice(None)
            self.free_seconds += (clock() - started) * self.free
            return
        # The rows take turns, so that none is left out when the time ends.
        whole = len(rows) <= self._rows_per_call
        waiting = np.arange(len(rows)) if whole else np.argsort(ranks(rows), kind="stable")
        while len(waiting) and (started := clock()) < self.deadline:
            at, waiting = np.split(waiting, [self._rows_per_call])
            yield slice(None) if whole else at
            seconds = self.task.timeout * len(self.owners) / 10
            self._rows_per_call = paced(self._rows_per_call, len(at), clock() - started, seconds)

    def flips(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        labels = self.labels(points, rows)
        return np.where(is_flip(labels, self.task.labels[rows], self.task.target), labels, UNKNOWN)

    def offers_scores(self) -> bool:
        return self.predict.offers_scores()

    def margins(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
        scores = None
        for at in self._calls(rows):
            lines = self.predict.score(points[at], self.owners[rows[at]], self.most - self.reserve)
            if lines is not None:
                scores = np.full((len(rows), lines.shape[1]), np.nan) if scores is None else scores
                scores[at] = lines
        own = self.predict.columns(self.task.labels)[rows]
        if scores is None or own.max() >= scores.shape[1]:
            return None
        # Probabilities level off far from the boundary, and their logarithms do not.
        self._probabilities &= are_probabilities(scores)
        scores = np.log(scores.clip(1e-300)) if self._probabilities else scores
        columns = np.arange(scores.shape[1])
        targets = columns != own[:, None]
        if self.task.target != UNKNOWN:
            targets &= columns == self.predict.columns(np.array([self.task.target]))
        return np.where(targets, scores - scores[np.arange(len(rows)), own, None], np.nan)


def are_probabilities(scores: np.ndarray) -> bool:
    return not ((np.abs(scores.sum(1) - 1) > 1e-3).any() or (scores < 0).any())


def is_black_box(predict: Predictor, opaque: bool) -> bool:
    """Say whether the model's time is free. That of a library's model counts, read or not.

    A sentence encoder's is free, since in a second it would answer next to nothing. An opaque model
    is one with no form.
    """
    is_ours = isinstance(predict.model, BaseEstimator | LabelledBooster)
    is_ours = is_ours and encoder_in(predict.model) is None
    return opaque and not (is_ours or is_catboost(predict.model))


def repeats_allowed(batch: Batch, most: int, opaque: bool) -> int:
    """Return how many of a row's queries go to repeating a question."""
    repeats = min(12, (most + 15) // 25) * opaque
    if is_black_box(batch.predict, opaque):
        return repeats
    labelling = max(batch.known.seconds.min(), 1e-9)
    return int(min(repeats, max(2, batch.task.timeout / 10 / labelling)))


def answers_differ(
    oracle: Oracle, rows: np.ndarray, points: np.ndarray, labels: np.ndarray, repeats: int
) -> np.ndarray:
    """Ask about these rows' points again, and mark the rows that get another label."""
    oracle.reserve, erratic = 0, np.zeros(len(points), bool)
    again = np.repeat(rows, oracle.left()[rows].clip(0, repeats))
    answers = oracle.labels(points[again], again)
    erratic[again[(answers != labels[again]) & (answers != UNKNOWN)]] = True
    return with_lucky_rows(erratic, rows)


def with_lucky_rows(erratic: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Mark all these rows if many are erratic, since the rest have only been lucky."""
    erratic[rows] |= erratic.sum() > max(1, len(rows) // 4)
    return erratic


def mark_faults(batch: Batch, erratic: np.ndarray, cut_short: np.ndarray) -> None:
    """Drop the witnesses of erratic rows. `cut_short` counts if the model has stopped answering."""
    known, rows, failure = batch.known, np.flatnonzero(erratic), batch.predict.failure
    known.witness = with_part(known.witness, rows, batch.task.rows[rows])
    known.upper[rows] = np.inf
    batch.predict.is_erratic |= len(rows) > 0
    for row in rows.tolist():
        known.fault(row, _ERRATIC)
    for row in np.flatnonzero(cut_short).tolist() if failure is not None else ():
        known.fault(row, f"The search was cut short. {failure}", Stop.CUT_SHORT)
