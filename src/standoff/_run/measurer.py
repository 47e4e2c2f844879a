"""Measuring any rows of a job, in this process: bounds by the solver, then attacks by queries."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from standoff._core.errors import TOO_LARGE, Unsupported
from standoff._core.family import Solver
from standoff._core.threat import WORDS
from standoff._core.workers import Workers
from standoff._domains.table import part, with_part
from standoff._families.dispatch import METHODS, is_relaxed, solver_of
from standoff._run.alternatives import PlanSearch
from standoff._run.batch import Batch
from standoff._run.enumeration.enumerator import Enumerator
from standoff._run.job import Job
from standoff._run.starts import Source
from standoff._run.statuses import REFUSED
from standoff._search.task import UNKNOWN, Brackets, Stop

_CELLS, _FEW_CELLS, _MOST_PEERS = 1 << 22, 1 << 20, 20_000
_FULL_OF_TIES = ("ranking", "shells")  # neighbours, whose distances tie among whole numbers


def most_rows(job: Job) -> int:
    """Return how many rows are best measured together."""
    form = job.proving_form
    cells = _CELLS if form is None else METHODS[form.method].batch_cells
    return max(1, cells // max(1, job.subject.space.width))


class Measurer:
    def __init__(self, job: Job, workers: Workers, advance: Callable[[int], None]) -> None:
        self.job, self.workers, self.predict = job, workers, job.predictor()
        self.predict.ration(job.queries, patient=job.settings.timeout == np.inf)
        target = job.subject.target(self.predict)
        self.settings = replace(job.settings, target=target, advance=advance)
        # A black box is asked for each row's label once, be it as a peer or in its own turn.
        self._labels = np.full(len(job), UNKNOWN)
        self._enumerator = Enumerator(opaque=job.form is None)

    def piece(self, index: np.ndarray) -> Brackets:
        """Measure these rows, which are in rising order."""
        try:
            found = self._piece(index)
        except MemoryError:
            found = None  # leaving this block lets go of all that the attempt held
        if found is None:
            found = self._in_halves(index)
        found.queries, found.classes = self.predict.queries[index], self.predict.classes
        found.unsupported, found.is_erratic = self.job.unsupported, self.predict.is_erratic
        return found

    def _in_halves(self, index: np.ndarray) -> Brackets:
        found = self._unmeasured(index)
        if len(index) == 1:
            found.fault(0, "Memory ran out. Free some, or lower n_jobs.")
        for places in np.array_split(np.arange(len(index)), 2) if len(index) > 1 else ():
            found.merge(places, half := self.piece(index[places]))
            found.witness = with_part(found.witness, places, half.witness)
        return found

    def _piece(self, index: np.ndarray) -> Brackets:
        found, sound = self._unmeasured(index), np.ones(len(index), bool)
        faults = self.job.subject.faults(found.witness, self.job.form)
        for place, (note, _) in faults.items():
            found.fault(place, note)
            sound[place] = False
        labelled = sorted(place for place, (_, has_label) in faults.items() if has_label)
        found.labels[labelled] = self.predict.own_labels(index[labelled])
        if len(places := np.flatnonzero(sound)) == 0:
            return found
        known = self._measured(part(found.witness, places), index[places])
        if not faults:
            return known
        found.merge(places, known)
        return replace(found, witness=with_part(found.witness, places, known.witness))

    def _unmeasured(self, index: np.ndarray) -> Brackets:
        found = Brackets.empty(np.full(len(index), UNKNOWN))
        return replace(found, witness=self.job.subject.space.values(index))

    def _measured(self, points: np.ndarray, index: np.ndarray) -> Brackets:
        if (certifier := self.job.certifier) is not None:
            known = certifier.brackets(self.predict, index, self.settings.advance)
            return replace(known, witness=points)
        try:
            known = self._attacked(self._bounded(points, index))
        except Unsupported as cause:
            # From here on rows are only attacked, and no label is taken from a proof.
            self.job.unsupported, self._labels[:] = str(cause), UNKNOWN
            vars(self).pop("_peers", None)
            known = self._attacked(self._bounded(points, index))
        for place in np.flatnonzero(known.labels == UNKNOWN).tolist():
            if place not in known.faults:
                raised = self.predict.refusals.get(index[place])
                known.fault(place, REFUSED + (raised or "it returned no label"))
                known.stop[place] = Stop.FAULT if raised is None else Stop.REFUSED
        return known

    def _attacked(self, batch: Batch) -> Brackets:
        self._labels[batch.index] = batch.known.labels
        self._search(batch)
        if self.job.subject.band is not None or self._affords_scores(batch):
            batch.score(self.job.queries)
        if self.job.alternatives:
            self._plan_search.add_plans(batch)
        return batch.known

    def _search(self, batch: Batch) -> None:
        """Attack the rows. Where their changes can be listed, try those too, before and after."""
        job = self.job
        if not job.subject.is_countable or job.request.arithmetic == "real":
            return self._attack(batch)
        rows, is_read = self._worth_enumerating(batch), job.unproven is None
        run = partial(self._enumerator.run, batch, rows, is_read)
        if batch.task.norm != WORDS:
            run(share=0.5)
        self._attack(batch)
        run(share=1.0)

    def _worth_enumerating(self, batch: Batch) -> np.ndarray:
        """A solver's bracket that ties keep open stays so, since the next batch may tip them."""
        form, known = self.job.form, batch.known
        if form is None or self.job.unproven:
            return np.ones(len(known.stop), bool)
        is_loose = np.isin(known.stop, (Stop.TIME, Stop.MEMORY, Stop.FRACTIONS))
        is_loose |= not form.closes or is_relaxed(form, batch.task.rules)
        needs_search = np.isinf(known.upper) & (batch.task.norm == WORDS)
        return needs_search | is_loose & (form.method not in _FULL_OF_TIES)

    def _attack(self, batch: Batch) -> None:
        given = [] if self.job.starts is None else [self.job.starts]
        self.job.subject.attack(batch, lambda: [*self._sources(), *given], self.job.form)

    @cached_property
    def _plan_search(self) -> PlanSearch:
        return PlanSearch(self.job, self.workers, self._attack)

    def _affords_scores(self, batch: Batch) -> bool:
        """A classifier's take two more calls of the model. Some runs are little more than that."""
        form = self.job.proving_form
        saves_calls = form is not None and form.proves_labels(batch.task)
        is_small = self.predict.is_quick and len(self.job) * batch.task.rows[:1].size <= _FEW_CELLS
        return batch.task.norm != WORDS and (is_small or not saves_calls)

    def _sources(self) -> list[Source]:
        """Under a tolerance every peer is within its own band, and may be outside a row's."""
        peers, band = self._peers, self.job.subject.band
        if band is None or band.tolerance is None:
            return [peers]
        return [peers, Source(peers.points, np.full(len(peers.labels), UNKNOWN))]

    def _bounded(self, points: np.ndarray, index: np.ndarray) -> Batch:
        task = replace(self.settings, rows=points, labels=self._labels[index])
        most = self.job.queries - (self.job.subject.band is not None)  # one is for `Batch.score`
        batch, form = Batch(task, index, self.predict, most), self.job.proving_form
        if form is None:
            batch.label()
            return batch
        solver = self._solver
        try:
            batch.solve(solver, form)
        except MemoryError:
            if len(index) > 1:
                raise
            batch.label()
            batch.known.stop[:] = Stop.NO_MEMORY
        return batch

    @cached_property
    def _solver(self) -> Solver:
        assert self.job.form is not None
        try:
            return solver_of(self.job.form, self.settings.rules, self.workers)
        except MemoryError:
            raise Unsupported(TOO_LARGE) from None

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
