"""A search by queries for a batch's open rows, and the checks on a model that we cannot read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import BaseEstimator

from standoff._core.clock import clock, paced
from standoff._domains.table import with_part
from standoff._families.blackbox import race
from standoff._families.blackbox.trials import ranks
from standoff._families.trees.read.boosters import LabelledBooster
from standoff._run.batch import Batch
from standoff._run.predictor import Predictor
from standoff._run.starts import Source, guessed_starts, main_directions, nearest_starts
from standoff._search.task import UNKNOWN, Stop, Task, is_flip

# A search ends a hair past the boundary, where the model's rounding can depend on the rest of the
# batch. So a witness is offered a little further out, then as found, then well out.
_STRETCHES = (1 + 2e-5, 1.0, 1.01)
CUT_SHORT = "The search was cut short."
_ERRATIC = (
    "The model gave different answers to the same input, so no witness can be trusted. Fix its "
    "seed, and see that no row's answer depends on the others in the batch."
)


def is_black_box(predict: Predictor, opaque: bool) -> bool:
    """Say whether the model's time is free. That of a library's model counts, read or not."""
    return opaque and not isinstance(predict.model, BaseEstimator | LabelledBooster)


def search_by_queries(
    batch: Batch, sources: list[Source | None], most: int, opaque: bool
) -> dict[int, str]:
    """Look for the missing witnesses, with at most `most` queries a row in all.

    An opaque model is one with no form. Return the faults that it showed, by row of the table.
    """
    rows, known, predict = batch.unsettled(), batch.known, batch.predict
    erratic, cut_short = np.zeros(len(batch.index), bool), known.labels == UNKNOWN
    if len(rows):
        given = [source for source in sources if source and len(source.labels)]
        given = given or [Source(batch.task.rows[rows], known.labels[rows])]
        search = _Search(batch, given, main_directions(batch.task.rules, given), most, opaque)
        cells = race.cells_per_row(batch.task.rows.shape[1], most)
        size = int(np.clip((1 << 22) // max(cells, *(len(s.labels) for s in given)), 1, 256))
        for group in np.array_split(rows, -(-len(rows) // size)):
            if predict.failure is None:
                erratic[group] = search.run(group)
            cut_short[group] = predict.failure is not None
            batch.task.advance(len(group) * opaque)
    return _faults(batch, erratic, cut_short)


def watched(batch: Batch, search: Callable[[int], None], most: int, opaque: bool) -> dict[int, str]:
    """Run another search, which is told its allowance, under the same checks on the model."""
    rows, known, predict = batch.unsettled(), batch.known, batch.predict
    echoes, erratic = _echoes(batch, most, opaque), np.zeros(len(batch.index), bool)
    search(most - echoes)
    started, oracle = clock(), Oracle(batch.task, predict, batch.index, most)
    for points, labels in ((batch.task.rows, known.labels), (known.witness, batch.witness_labels)):
        asked = rows[labels[rows] != UNKNOWN]
        erratic |= _erratic(oracle, asked, points, labels, echoes // 2)
    known.seconds[rows] += (clock() - started) / max(1, len(rows))
    dropped = np.flatnonzero(erratic)
    known.witness = with_part(known.witness, dropped, batch.task.rows[dropped])
    batch.upper[dropped] = np.inf
    cut_short = known.labels == UNKNOWN
    cut_short[rows] = np.isinf(batch.upper[rows])
    return _faults(batch, erratic, cut_short)


def _faults(batch: Batch, erratic: np.ndarray, cut_short: np.ndarray) -> dict[int, str]:
    predict = batch.predict
    faults = dict.fromkeys(batch.index[erratic].tolist(), _ERRATIC)
    if predict.failure is not None:
        note = f"{CUT_SHORT} {predict.failure}"
        faults |= dict.fromkeys(batch.index[cut_short].tolist(), note)
    return faults


@dataclass(eq=False)
class _Search:
    batch: Batch
    sources: list[Source]
    basis: np.ndarray | None
    most: int
    opaque: bool

    def run(self, rows: np.ndarray) -> np.ndarray:
        """Search these rows, and keep their witnesses. Mark those with erratic answers."""
        started, batch, known = clock(), self.batch, self.batch.known
        free = is_black_box(batch.predict, self.opaque)
        left = batch.task.timeout - known.seconds[rows] * (not free)
        task = replace(
            batch.task.part(rows), labels=known.labels[rows], timeout=left.clip(0).mean()
        )
        if task.norm == "patch":  # few pixels are sought, and the batch measures their square
            task = replace(task, rules=replace(task.rules, norm="l0", image=None), budget=None)
        repeats = int(np.clip(self.most // 300, 1, 4)) if self.opaque else 1
        echoes = _echoes(batch, self.most, self.opaque)
        oracle = Oracle(task, batch.predict, batch.index[rows], self.most, free)
        oracle.reserve = echoes + repeats * len(_STRETCHES)
        starts = [find(task, self.sources) for find in (guessed_starts, nearest_starts)]
        oracle.deadline = np.inf if free else clock() + task.timeout * len(rows)
        found = race.search(task, oracle, np.concatenate(starts, axis=1), self.basis)
        oracle.deadline = np.inf
        points, labels = _confirmed(task, oracle, found, repeats)
        erratic = np.zeros(len(rows), bool)
        if batch.predict.failure is not None:  # it flipped them once, and cannot be asked again
            points, labels = found.points, found.labels
        elif self.opaque:
            erratic = _erratic(oracle, np.arange(len(rows)), task.rows, task.labels, echoes)
            erratic |= (labels == UNKNOWN) & np.isfinite(found.size)
        kept = (labels != UNKNOWN) & ~erratic
        batch.keep_flips(rows[kept], points[kept], labels[kept])
        known.stop[rows] = np.where(known.stop[rows] == Stop.FINISHED, found.stop, known.stop[rows])
        known.seconds[rows] += (clock() - started) / len(rows)
        return erratic


class Oracle:
    """The model, within each row's queries. What is asked past `deadline` gets no answer."""

    def __init__(
        self, task: Task, predict: Predictor, owners: np.ndarray, most: int, free: bool = False
    ) -> None:
        self.task, self.predict, self.owners = task, predict, owners
        self.most, self.reserve, self.free, self.deadline = most, 0, free, np.inf
        self.free_seconds, self._probabilities = 0.0, True
        self._rows_per_call = max(16, len(owners))

    def left(self) -> np.ndarray:
        most = self.most - self.reserve if self.predict.failure is None else 0
        return most - self.predict.queries[self.owners]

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

    def leads(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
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
        self._probabilities &= not ((np.abs(scores.sum(1) - 1) > 1e-3).any() or (scores < 0).any())
        scores = np.log(scores.clip(1e-300)) if self._probabilities else scores
        columns = np.arange(scores.shape[1])
        rivals = columns != own[:, None]
        if self.task.target != UNKNOWN:
            rivals &= columns == self.predict.columns(np.array([self.task.target]))
        return np.where(rivals, scores - scores[np.arange(len(rows)), own, None], np.nan)


def _confirmed(
    task: Task, oracle: Oracle, found: race.Found, repeats: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return points to which the model gives one new label every time, and that label."""
    points, labels = found.points.copy(), np.full(len(task.rows), UNKNOWN)
    for stretch in _STRETCHES:
        oracle.reserve -= repeats
        rows = np.flatnonzero(np.isfinite(found.size) & (labels == UNKNOWN))
        own, tried = task.rows[rows], found.points[rows]
        further = task.rules.allowed(tried + (stretch - 1) * (tried - own), *task.box(rows))
        budget = np.nan if task.budget is None else task.budget
        overdrawn = (found.size[rows] <= budget) & (task.rules.sizes(own, further) > budget)
        points[rows] = np.where(overdrawn[:, None], tried, further)
        again = np.repeat(rows, repeats)
        answers = oracle.flips(points[again], again).reshape(-1, repeats)
        labels[rows] = np.where((answers == answers[:, :1]).all(axis=1), answers[:, 0], UNKNOWN)
    return points, labels


def _echoes(batch: Batch, most: int, opaque: bool) -> int:
    """Return how many of a row's queries go to repeating a question."""
    echoes = min(12, (most + 15) // 25) * opaque
    if is_black_box(batch.predict, opaque):
        return echoes
    labelling = max(batch.known.seconds.min(), 1e-9)
    return int(min(echoes, max(2, batch.task.timeout / 10 / labelling)))


def _erratic(
    oracle: Oracle, rows: np.ndarray, points: np.ndarray, labels: np.ndarray, echoes: int
) -> np.ndarray:
    """Ask about these rows' points again, and mark the rows that get another label."""
    oracle.reserve, erratic = 0, np.zeros(len(points), bool)
    again = np.repeat(rows, oracle.left()[rows].clip(0, echoes))
    answers = oracle.labels(points[again], again)
    erratic[again[(answers != labels[again]) & (answers != UNKNOWN)]] = True
    # Where many rows show it, the rest have only been lucky.
    erratic[rows] |= erratic.sum() > max(1, len(rows) // 4)
    return erratic
