"""One batch of rows, from the solver's proposals to brackets that the model has confirmed."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from standoff._core.changes import distances
from standoff._core.errors import Unsupported
from standoff._core.result import is_exact
from standoff._core.task import UNKNOWN, Brackets, Stop, Task
from standoff._run.predictor import Predictor
from standoff._run.starts import Source, nearest_starts
from standoff._solvers import queries

_PROBES = 4  # rows whose proven label is compared with the model's own


class Batch:
    """Some of the table's rows, and all that is known of them so far."""

    def __init__(self, task: Task, index: np.ndarray, predict: Predictor) -> None:
        self.task, self.index, self.predict = task, index, predict
        self.known = Brackets.empty(task)  # its witnesses are confirmed
        self.upper = np.full(len(index), np.inf)
        self.witness_labels = np.full(len(index), UNKNOWN)

    def label(self) -> np.ndarray:
        """Ask the model for every label. Return the rows for which it gave one."""
        started = time.perf_counter()
        self.known.labels[:] = self.predict(self.task.rows, self.index)
        self.known.seconds += (time.perf_counter() - started) / len(self.index)
        return np.flatnonzero(self.known.labels != UNKNOWN)

    def solve(self, solver: Any, rows: np.ndarray) -> None:
        """Solve these rows; again where the label was not as guessed, or the witness refused."""
        known, guessed = self.known, self.known.labels[rows] == UNKNOWN
        answer = solver.solve(self._task(rows))
        known.labels[rows] = answer.labels
        # A bound of zero leaves the label in doubt. Those rows ride along with the witnesses.
        asked = guessed & (answer.lower == 0)
        asked[:_PROBES] = guessed[:_PROBES]
        refused, labels = self._take(rows, answer, asked)
        wrong = labels != answer.labels[asked]
        if (answer.lower[asked][wrong] > 0).any():
            raise Unsupported("a model that does not predict as its stored parameters say")
        again = rows[asked][wrong & (labels != UNKNOWN)]
        if len(again):
            refused = np.union1d(
                np.setdiff1d(refused, again), self._take(again, solver.solve(self._task(again)))[0]
            )
        refused = refused[known.labels[refused] != UNKNOWN]
        if len(refused):
            self._take(refused, solver.solve(self._task(refused, cautious=True)))

    def unsettled(self) -> np.ndarray:
        """Return the labelled rows that a witness, or a better one, would tell us more about."""
        known, task = self.known, self.task
        wanted = (known.labels != UNKNOWN) & (known.labels != task.target)
        wanted &= ~is_exact(known.lower, self.upper) & ~self.decided()
        return np.flatnonzero(wanted & np.isinf(self.upper) & (known.stop != Stop.TIME))

    def decided(self) -> np.ndarray:
        budget = np.nan if self.task.budget is None else self.task.budget
        return (self.upper <= budget) | (self.known.lower > budget)

    def search(self, rows: np.ndarray, sources: list[Source], most: int, opaque: bool) -> None:
        """Look for witnesses with at most `most` queries a row. An opaque model's time is free."""
        started, owners, task = time.perf_counter(), self.index[rows], self._task(rows)

        def ask(points: np.ndarray, of: np.ndarray) -> tuple[np.ndarray, float]:
            asked_at = time.perf_counter()
            flipped = self._flips(self.predict(points, owners[of]), task.labels[of])
            return flipped, (time.perf_counter() - asked_at) * opaque

        allowance = most - 1 - self.predict.queries[owners]  # one is kept to confirm the witness
        answer = queries.search(task, ask, nearest_starts(task, sources), allowance)
        answer.seconds += (time.perf_counter() - started) / len(rows)
        self._take(rows, answer)

    def _task(self, rows: np.ndarray, cautious: bool = False) -> Task:
        points = self.task.rows if len(rows) == len(self.index) else self.task.rows[rows]
        return replace(self.task, rows=points, labels=self.known.labels[rows], cautious=cautious)

    def _flips(self, labels: np.ndarray, own: np.ndarray) -> np.ndarray:
        wanted = labels != UNKNOWN if self.task.target == UNKNOWN else labels == self.task.target
        return wanted & (labels != own) & (own != UNKNOWN)

    def _take(
        self, rows: np.ndarray, answer: Brackets, asked: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Keep what is better in an answer, after one `predict` of its witnesses and `asked` rows.

        Return the rows whose witness the model refused, and the labels of the asked rows.
        """
        known, task, started = self.known, self.task, time.perf_counter()
        proposed, asked_rows = rows[answer.found], rows[:0] if asked is None else rows[asked]
        points = task.allowed(answer.witness[answer.found])
        labels = self.predict(
            np.concatenate([points, task.rows[asked_rows]]),
            self.index[np.concatenate([proposed, asked_rows])],
        )
        known.labels[asked_rows] = labels[len(proposed) :]
        flipped = self._flips(labels[: len(proposed)], known.labels[proposed])
        sizes = distances(task.rows[proposed], points, task.norm)
        better = flipped & (sizes < self.upper[proposed])
        chosen = proposed[better]
        known.witness[chosen], self.upper[chosen] = points[better], sizes[better]
        self.witness_labels[chosen] = labels[: len(proposed)][better]

        higher = np.flatnonzero(answer.lower > known.lower[rows])
        known.lower[rows[higher]] = answer.lower[higher]
        for place, row in zip(higher.tolist(), rows[higher].tolist(), strict=True):
            known.proofs.pop(row, None)
            if place in answer.proofs:
                known.proofs[row] = answer.proofs[place]
        known.stop[rows] = answer.stop
        known.seconds[rows] += answer.seconds + (time.perf_counter() - started) / len(rows)
        if (known.lower > self.upper).any():
            raise Unsupported("a model that does not predict as its stored parameters say")
        return proposed[~flipped], labels[len(proposed) :]
