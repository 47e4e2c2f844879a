"""`measure`: how small a change flips each prediction."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, Unsupported
from standoff._core.options import checked_allowance, checked_count, checked_size
from standoff._core.result import Result
from standoff._core.table import batches, part, with_part
from standoff._core.task import UNKNOWN, Task
from standoff._core.threat import WORDS, Threat
from standoff._core.workers import Workers
from standoff._forms import Form
from standoff._readers.network.models import runnable
from standoff._readers.trees.boosters import as_classifier
from standoff._run import inputs
from standoff._run.batch import Batch
from standoff._run.ledger import OPEN_BY_METHOD, OPEN_BY_TIES, Ledger
from standoff._run.predictor import Predictor
from standoff._run.progress import Progress
from standoff._run.searching import search_by_queries, watched
from standoff._run.starts import Source, stored_starts
from standoff._run.subject import Subject, subject_of
from standoff._run.text.batch import TextBatch
from standoff._solvers import SOLVERS


def measure(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    threat: Threat | str = "l2",
    budget: float | None = None,
    timeout: float | None = 1.0,
    queries: int = 10_000,
    starts: Any = None,
    threshold: float | None = None,
    n_jobs: int = -1,
    seed: int = 0,
    progress: bool | None = None,
) -> Result:
    """Bracket, for each row of `X`, the smallest change that flips the model's prediction.

    model: a fitted classifier, or a function from a batch of rows to labels or class scores.
    X: an array, sparse matrix or DataFrame, in the units that the model is given; or, for the norm
        "words", a list of texts.
    y: true labels. They only mark wrong rows as broken; brackets are about the model's own label.
    threat: a `Threat`, or the name of a norm.
    budget: stop work on a row once it is known to be safe or broken at this size.
    timeout: seconds of search per row, or None for no limit.
    queries, starts: for a search by queries, the most rows that the model is given per input, and
        extra rows to start from.
    threshold: for two classes, label a row with the second where its probability, or else its
        score, is at least this.
    n_jobs: threads; -1 for all cores.
    progress: whether to draw a bar. By default, on long work in a terminal or a notebook.
    """
    model = runnable(as_classifier(model), X)
    inputs.require_classifier(model)
    classes = np.asarray(model.classes_) if hasattr(model, "classes_") else None
    subject = subject_of(model, X, threat, inputs.checked_threshold(threshold, model, classes))
    table, threat = subject.space.table, subject.threat
    inputs.require_class(threat.target, classes)
    unlimited = timeout is None or timeout == np.inf
    settings = Task(
        rows=np.empty((0, subject.space.width)),
        labels=np.empty(0, np.int64),
        rules=subject.rules,
        target=UNKNOWN,
        budget=None if budget is None else checked_size("budget", budget),
        timeout=np.inf if unlimited else checked_size("timeout", timeout),
        seed=checked_count("seed", seed, 0),
    )
    run = (_TextRun if threat.norm == WORDS else _Run)(
        subject=subject,
        y=inputs.true_labels(y, len(table), classes),
        settings=settings,
        classes=classes,
        queries=checked_allowance("queries", queries),
        starts=None if starts is None else subject.starts(starts),
    )
    with Workers(n_jobs) as workers, Progress(len(table), progress) as bar:
        try:
            run.form = subject.read()
            if threat.norm not in run.form.norms:
                raise Unsupported(f"the norm {threat.norm!r} on this model")
            return run.through(None, workers, bar)
        except Unsupported as cause:
            return run.through(str(cause), workers, bar)


@dataclass(kw_only=True)
class _Run:
    subject: Subject
    y: np.ndarray | None
    settings: Task  # with no rows
    classes: np.ndarray | None
    queries: int
    starts: Source | None
    form: Form | None = None
    new_batch = Batch

    def through(self, unsupported: str | None, workers: Workers, bar: Progress) -> Result:
        """Measure every row: with the form's solver or, if a part is unsupported, by queries."""
        space, form, ledger = self.subject.space, self.form, Ledger(self.subject)
        predict = self.subject.predictor(self.classes if form is None else form.classes)
        predict.ration(self.queries, patient=self.settings.timeout == np.inf)
        settings = replace(self.settings, target=self.subject.target(predict), advance=bar.advance)
        form = None if unsupported else form
        solver = None if form is None else SOLVERS[form.method](form, settings.rules, workers)
        cells = getattr(solver, "batch_cells", 1 << 22)
        for index in batches(np.arange(len(space)), space.width, cells):
            points = space.values(index)
            sound = self._set_faults_aside(points, index, predict, ledger)
            if len(sound):
                task = replace(
                    settings, rows=part(points, sound), labels=np.full(len(sound), UNKNOWN)
                )
                batch = self.new_batch(task, index[sound], predict)
                if form is None:
                    batch.label()
                else:
                    batch.solve(solver, form)
                faults = self._search_by_queries(batch, bar)
                ledger.record(
                    batch,
                    unsupported or getattr(form, "unproven", None),
                    OPEN_BY_TIES if form and form.closes else OPEN_BY_METHOD,
                )
                for row, note in faults.items():
                    ledger.fault(row, note)
                points = with_part(points, sound, batch.known.witness)
            ledger.keep_witnesses(points, index)
            bar.reach(index[-1] + 1)
        if predict.refusals and (ledger.labels == UNKNOWN).all() and len(space) > 1:
            refusal = next(iter(predict.refusals.values()))
            raise StandoffError(f"The model refused every row of X. It raised {refusal}")
        return ledger.result(predict, self.y, form)

    def _set_faults_aside(
        self, points: np.ndarray, index: np.ndarray, predict: Predictor, ledger: Ledger
    ) -> np.ndarray:
        """Enter the rows that cannot be measured. Return the places of the others."""
        faults, sound = self.subject.faults(points, self.form), np.ones(len(index), bool)
        for place, (note, _) in faults.items():
            ledger.fault(index[place], note)
            sound[place] = False
        labelled = sorted(place for place, (_, has_label) in faults.items() if has_label)
        ledger.labels[index[labelled]] = predict(points[labelled], index[labelled])
        return np.flatnonzero(sound)

    @cached_property
    def _stored_starts(self) -> Source | None:
        return None if self.form is None else stored_starts(self.form)

    def _search_by_queries(self, batch: Batch, bar: Progress) -> dict[int, str]:
        if self.subject.space.width == 0:
            return {}
        sources = [self._stored_starts, self.starts] if len(batch.unsettled()) else []
        return search_by_queries(batch, sources, self.queries, self.form is None, bar)


class _TextRun(_Run):
    new_batch = TextBatch

    def _search_by_queries(self, batch: Any, bar: Progress) -> dict[int, str]:
        def search(most: int) -> None:
            batch.search_words(self.subject, self.starts, most, self.form is None)

        return watched(batch, search, self.queries, self.form is None)
