"""`measure`: how small a change flips each prediction."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, Unsupported
from standoff._core.options import checked_count, checked_size
from standoff._core.result import Result
from standoff._core.table import Table
from standoff._core.task import UNKNOWN, Task
from standoff._core.threat import Threat, column_limits
from standoff._core.workers import Workers
from standoff._forms import Form
from standoff._readers import read
from standoff._readers.metrics import LARGEST
from standoff._run import inputs
from standoff._run.batch import Batch
from standoff._run.ledger import OPEN_BY_METHOD, OPEN_BY_TIES, Ledger
from standoff._run.predictor import Predictor
from standoff._run.progress import Progress
from standoff._run.starts import Source
from standoff._solvers import SOLVERS
from standoff._solvers.queries import PROBES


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
    n_jobs: int = -1,
    seed: int = 0,
    progress: bool | None = None,
) -> Result:
    """Bracket, for each row of `X`, the smallest change that flips the model's prediction.

    model: a fitted classifier, or a function from a batch of rows to labels or class scores.
    X: an array, sparse matrix or DataFrame, in the units that the model is given.
    y: true labels. They only mark wrong rows as broken; brackets are about the model's own label.
    threat: a `Threat`, or the name of a norm.
    budget: stop work on a row once it is known to be safe or broken at this size.
    timeout: seconds of search per row, or None for no limit.
    queries, starts: for a search by queries, the most rows that the model is given per input, and
        extra rows to start from.
    n_jobs: threads; -1 for all cores.
    progress: whether to draw a bar. By default, on long work in a terminal or a notebook.
    """
    inputs.require_classifier(model)
    table = inputs.aligned(model, X)
    threat = inputs.threat_for(threat, X, table)
    classes = np.asarray(model.classes_) if hasattr(model, "classes_") else None
    inputs.require_class(threat.target, classes)
    low, high = column_limits(threat, table.all_columns)
    unlimited = timeout is None or timeout == np.inf
    settings = Task(
        rows=np.empty((0, table.width)),
        labels=np.empty(0, np.int64),
        norm=threat.norm,
        low=low[table.numeric],
        high=high[table.numeric],
        target=UNKNOWN,
        dtype=table.dtype,
        budget=None if budget is None else checked_size("budget", budget),
        timeout=np.inf if unlimited else checked_size("timeout", timeout),
        seed=checked_count("seed", seed, 0),
    )
    run = _Run(
        model=model,
        table=table,
        y=inputs.true_labels(y, len(table), classes),
        threat=threat,
        settings=settings,
        classes=classes,
        queries=checked_count("queries", queries, 1),
        starts=None if starts is None else _start_rows(model, starts, table),
    )
    with Workers(n_jobs) as workers, Progress(len(table), progress) as bar:
        try:
            run.form = read(model, table)
            if threat.norm not in run.form.norms:
                raise Unsupported(f"the norm {threat.norm!r} on this model")
            return run.through(None, workers, bar)
        except Unsupported as part:
            return run.through(str(part), workers, bar)


def _start_rows(model: Any, starts: Any, table: Table) -> np.ndarray:
    given = inputs.aligned(model, starts, "starts")
    if given.is_frame and table.is_frame and set(given.all_columns) == set(table.all_columns):
        given = Table(given.data[list(table.all_columns)], "starts")
    if given.width != table.width:
        raise StandoffError(
            f"starts has {given.width} columns of numbers, but X has {table.width}. "
            "Give it the same columns."
        )
    rows = given.values(np.arange(len(given)))
    return rows[(np.abs(rows) < LARGEST).all(axis=1)]


@dataclass(kw_only=True)
class _Run:
    model: Any
    table: Table
    y: np.ndarray | None
    threat: Threat
    settings: Task  # with no rows
    classes: np.ndarray | None
    queries: int
    starts: np.ndarray | None
    form: Form | None = None

    def through(self, unsupported: str | None, workers: Workers, bar: Progress) -> Result:
        """Measure every row: with the form's solver or, if a part is unsupported, by queries."""
        table, form, ledger = self.table, self.form, Ledger(self.table)
        predict = Predictor(self.model, table, self.classes if form is None else form.classes)
        target = UNKNOWN if self.threat.target is None else predict.code(self.threat.target)
        settings = replace(self.settings, target=target, advance=bar.advance)
        form = None if unsupported else form
        solver = None if form is None else SOLVERS[form.method](form, workers)
        for index in table.batches(np.arange(len(table))):
            values = table.values(index)
            sound = self._set_faults_aside(values, index, predict, ledger)
            if sound.any():
                task = replace(settings, rows=values[sound], labels=np.full(sound.sum(), UNKNOWN))
                batch = Batch(task, index[sound], predict)
                # Under a target, a bound says only that the label is not the target.
                guess = form is not None and form.proves_labels and target == UNKNOWN
                rows = np.arange(len(batch.index)) if guess else batch.label()
                if solver is not None and len(rows):
                    batch.solve(solver, rows)
                self._search_by_queries(batch, bar)
                ledger.record(
                    batch, unsupported, OPEN_BY_TIES if form and form.closes else OPEN_BY_METHOD
                )
                values[sound] = batch.known.witness
            ledger.witnesses.append(table.rebuild(values, index))
            bar.reach(index[-1] + 1)
        if predict.refusals and (ledger.labels == UNKNOWN).all() and len(table) > 1:
            refusal = next(iter(predict.refusals.values()))
            raise StandoffError(f"The model refused every row of X. It raised {refusal}")
        method, name = (form.method, form.fingerprint) if form else ("", "")
        return ledger.result(predict, self.y, self.threat, method, name)

    def _set_faults_aside(
        self, values: np.ndarray, index: np.ndarray, predict: Predictor, ledger: Ledger
    ) -> np.ndarray:
        """Enter the rows that cannot be measured. Return a mask of the others."""
        low, high = self.settings.low, self.settings.high
        unusable, outside = ~(np.abs(values) < LARGEST), (values < low) | (values > high)
        faulty = (unusable | outside).any(axis=1)
        for place in np.flatnonzero(faulty):
            k = (unusable[place] if unusable[place].any() else outside[place]).argmax()
            cause = f"outside the bounds [{low[k]:.17g}, {high[k]:.17g}]. Widen them, or clip it"
            if unusable[place, k]:
                cause = f"but only numbers under {LARGEST:g} can be measured. Replace it"
            column = self.table.all_columns[self.table.numeric[k]]
            ledger.fault(index[place], f"Column {column!r} is {values[place, k]:.17g}, {cause}.")
        labelled = faulty & ~unusable.any(axis=1)
        ledger.labels[index[labelled]] = predict(values[labelled], index[labelled])
        return ~faulty

    def _search_by_queries(self, batch: Batch, bar: Progress) -> None:
        rows, known = batch.unsettled(), batch.known
        if len(rows) == 0:
            return
        neighbours = np.flatnonzero(known.labels != UNKNOWN)[:20_000]
        sources = [Source(batch.task.rows[neighbours], known.labels[neighbours])]
        if self.form is not None:
            sources.append(Source(self.form.examples, self.form.labels))
        if self.starts is not None and len(self.starts):
            sources.append(Source(self.starts, np.full(len(self.starts), UNKNOWN)))
        largest = max(PROBES * self.table.width, *(len(source.labels) for source in sources))
        size = int(np.clip((1 << 22) // largest, 1, 256))
        for start in range(0, len(rows), size):
            batch.search(rows[start : start + size], sources, self.queries, self.form is None)
            bar.reach(batch.index[rows[start : start + size][-1]] + 1)
