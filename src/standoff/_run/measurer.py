"""Measuring any rows of a job, in this process."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from standoff._core.errors import TOO_LARGE, Unsupported
from standoff._core.threat import WORDS
from standoff._core.workers import Workers
from standoff._domains.table import part, with_part
from standoff._families.solving import SOLVERS, Solver
from standoff._run.batch import Batch
from standoff._run.blank_attack import BlankAttack
from standoff._run.claims import OPEN_BY_METHOD, OPEN_BY_TIES, Claims, Piece
from standoff._run.job import Job
from standoff._run.searching import search_by_queries, watched
from standoff._run.starts import Source, stored_starts
from standoff._run.text.batch import TextBatch
from standoff._search.blanks import fills_blanks
from standoff._search.task import UNKNOWN, Stop

_CELLS, _MOST_PEERS = 1 << 22, 20_000


def most_rows(job: Job) -> int:
    """Return how many rows are best measured together."""
    solver = job.proving_form and SOLVERS[job.proving_form.method]
    cells = getattr(getattr(solver, "func", solver), "batch_cells", _CELLS)  # it may be a partial
    return max(1, cells // max(1, job.subject.space.width))


class Measurer:
    """It uses the form's solver or, if a part of the model is unsupported, only queries."""

    def __init__(self, job: Job, workers: Workers, advance: Callable[[int], None]) -> None:
        self.job, self.form, self.predict = job, job.proving_form, job.predictor()
        self.predict.ration(job.queries, patient=job.settings.timeout == np.inf)
        target = job.subject.target(self.predict)
        self.settings = replace(job.settings, target=target, advance=advance)
        if self.form is not None:
            try:
                self._solver = Solver(self.form, job.settings.rules, workers)
            except MemoryError:
                raise Unsupported(TOO_LARGE) from None
        rules = job.settings.rules
        needed = rules.least_fill_cost < np.inf and not (self.form and fills_blanks(self.form))
        self._blanks = BlankAttack(job.subject.space.table, rules) if needed else None
        # A black box is asked for each row's label once, be it as a peer or in its own turn.
        self._labels = np.full(len(job), UNKNOWN)

    def piece(self, index: np.ndarray) -> Piece:
        """Measure these rows. Raise `Unsupported` if the model turns out to be misread."""
        try:
            return self._piece(index)
        except MemoryError:
            pass  # leaving this block lets go of all that the attempt held
        claims, points = Claims(len(index)), np.array(self.job.subject.space.values(index))
        if len(index) == 1:
            claims.fault(0, "Memory ran out. Free some, or lower n_jobs.")
        for places in np.array_split(np.arange(len(index)), 2) if len(index) > 1 else ():
            half = self.piece(index[places])
            claims.put(places, half.claims, np.arange(len(half.classes)))
            points[places] = half.points
        return Piece(index, claims, points, self.predict.classes)

    def _piece(self, index: np.ndarray) -> Piece:
        claims, points = Claims(len(index)), self.job.subject.space.values(index)
        sound = self._set_faults_aside(points, index, claims)
        if len(sound):
            batch = self._batch(part(points, sound), index[sound])
            faults = self._search_by_queries(batch)
            unproven = self.job.unsupported or getattr(self.form, "unproven", None)
            closes = self.form is not None and self.form.closes
            claims.record(sound, batch, unproven, OPEN_BY_TIES if closes else OPEN_BY_METHOD)
            for row, note in faults.items():
                claims.fault(int(index.searchsorted(row)), note)
            points = with_part(points, sound, batch.known.witness)
        claims.queries = self.predict.queries[index]
        return Piece(index, claims, points, self.predict.classes)

    def _set_faults_aside(
        self, points: np.ndarray, index: np.ndarray, claims: Claims
    ) -> np.ndarray:
        """Enter the rows that cannot be measured. Return the places of the others."""
        faults, sound = self.job.subject.faults(points, self.job.form), np.ones(len(index), bool)
        for place, (note, _) in faults.items():
            claims.fault(place, note)
            sound[place] = False
        labelled = sorted(place for place, (_, has_label) in faults.items() if has_label)
        claims.labels[labelled] = self.predict.own_labels(index[labelled])
        return np.flatnonzero(sound)

    def _batch(self, points: np.ndarray, index: np.ndarray) -> Batch:
        task = replace(self.settings, rows=points, labels=self._labels[index])
        batch = (TextBatch if task.norm == WORDS else Batch)(task, index, self.predict)
        if self.form is None:
            batch.label()
        else:
            try:
                batch.solve(self._solver, self.form)
            except MemoryError:
                if len(index) > 1:
                    raise
                batch.label()
                batch.known.stop[:] = Stop.NO_MEMORY
        self._labels[index] = batch.known.labels
        return batch

    def _search_by_queries(self, batch: Batch) -> dict[int, str]:
        job, opaque = self.job, self.job.form is None
        if job.subject.space.width == 0:
            return {}
        peers = self._peers if len(batch.unsettled()) else None
        if isinstance(batch, TextBatch):

            def search(most: int) -> None:
                if peers is not None:
                    batch.search_words(peers, job.starts, most, opaque)

            return watched(batch, search, job.queries, opaque)
        sources = [] if peers is None else [peers, self._stored_starts, job.starts]
        if self._blanks is None:
            return search_by_queries(batch, sources, job.queries, opaque)
        task, batch.task = (
            batch.task,
            replace(batch.task, rules=batch.task.rules.with_blanks_fixed()),
        )
        most = job.queries - self._blanks.queries(job.queries)
        faults, batch.task = search_by_queries(batch, sources, most, opaque), task
        self._blanks.run(batch, job.queries)
        return faults

    @cached_property
    def _stored_starts(self) -> Source | None:
        return None if self.job.form is None else stored_starts(self.job.form)

    @cached_property
    def _peers(self) -> Source:
        """Return labelled rows from all over the table, since a batch may hold only one class."""
        subject, rows = self.job.subject, len(self.job)
        count = min(rows, _MOST_PEERS, max(1, _CELLS // subject.space.width))
        index = np.arange(count) * rows // count
        points, sound = subject.space.values(index), np.ones(count, bool)
        sound[list(subject.faults(points, self.job.form))] = False
        new = sound & (self._labels[index] == UNKNOWN) & (self.predict.queries[index] == 0)
        self._labels[index[new]] = self.predict.own_labels(index[new])
        labelled = np.flatnonzero(self._labels[index] != UNKNOWN)
        return Source(part(points, labelled), self._labels[index[labelled]])
