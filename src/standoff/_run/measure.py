"""`measure`: how small a change flips each prediction."""

import os
from collections.abc import Callable, Generator
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from standoff._core.clock import clock
from standoff._core.errors import Unsupported
from standoff._core.threat import Threat
from standoff._core.workers import Workers
from standoff._result.result import Result
from standoff._run import inputs
from standoff._run.checkpoint import Checkpoint, locked
from standoff._run.claims import Piece
from standoff._run.job import Job, Request
from standoff._run.ledger import Ledger
from standoff._run.measurer import Measurer, most_rows
from standoff._run.pace import Pace
from standoff._run.progress import Progress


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
    output: str | int | None = None,
    n_jobs: int = -1,
    seed: int = 0,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    client: Any = None,
) -> Result:
    """Bracket, for each row of `X`, the smallest change that flips the model's prediction.

    model: a fitted classifier, or a function from a batch of rows to labels or class scores.
    X: an array, tensor, sparse matrix, DataFrame (pandas, polars or Arrow) or `DataLoader`, in the
        units that the model is given; or, for the norm "words", a list of texts.
    y: true labels. They only mark wrong rows as broken; brackets are about the model's own label.
    threat: a `Threat`, or the name of a norm.
    budget: stop work on a row once it is known to be safe or broken at this size.
    timeout: seconds of search per row, or None for no limit.
    queries, starts: for a search by queries, the most rows that the model is given per input, and
        extra rows to start from.
    threshold: for two classes, label a row with the second where its probability, or else its
        score, is at least this.
    output: which of a network's outputs is the prediction, by name or position.
    n_jobs: threads; -1 for all cores.
    progress: whether to draw a bar. By default, on long work in a terminal or a notebook.
    checkpoint: a result file that keeps the finished rows. The same call goes on from it, and one
        with a longer timeout or more queries tries its open rows again.
    client: a `dask.distributed.Client`, whose workers share the rows.
    """
    X, y = inputs.loaded(X, y)
    several = len(shape := getattr(y, "shape", None) or np.shape(y)) > 1 and shape[1] > 1
    job = Job(
        Request(
            model=model,
            X=X,
            threat=threat,
            budget=budget,
            timeout=timeout,
            queries=queries,
            starts=starts,
            threshold=threshold,
            output=output,
            seed=seed,
            has_several_labels=several,
        )
    )
    truth = inputs.true_labels(y, len(job), job.classes, several)
    if client is not None:
        from standoff._run.cluster import require_client

        require_client(client)
    with locked(checkpoint), Workers(n_jobs) as workers, Progress(len(job), progress) as bar:
        job.read()
        kept = None if checkpoint is None else Checkpoint(checkpoint, job, truth)
        run = _Run(job, workers, bar, kept, client, n_jobs)
        try:
            result = run.through(Ledger(job, truth))
        except Unsupported as cause:
            job.unsupported = str(cause)
            if kept is not None:
                kept.withdraw(Ledger(job, truth))
            result = run.through(Ledger(job, truth))
    return replace(result, X=deepcopy(result.X))


@dataclass(frozen=True, eq=False)
class _Run:
    job: Job
    workers: Workers
    bar: Progress
    checkpoint: Checkpoint | None
    client: Any
    n_jobs: int

    def through(self, ledger: Ledger) -> Result:
        """Measure every row that is left. Raise `Unsupported` if the model was misread."""
        job, checkpoint = self.job, self.checkpoint
        if checkpoint is None:
            self._enter(np.arange(len(job)), ledger.enter)
            ledger.require_a_label()
            return ledger.result(job.origin())
        try:
            self._enter(checkpoint.start(ledger), checkpoint.enter)
        except Unsupported:
            raise
        except BaseException:
            checkpoint.save()
            raise
        ledger.require_a_label()
        checkpoint.save()
        return checkpoint.result()

    def _enter(self, rows: np.ndarray, enter: Callable[[Piece], None]) -> None:
        done = len(self.job) - len(rows)
        self.bar.reach(done)
        if len(rows) == 0:
            return
        with closing(self._pieces(rows)) as pieces:
            for piece in pieces:
                enter(piece)
                done += len(piece.index)
                self.bar.reach(done)

    def _pieces(self, rows: np.ndarray) -> Generator[Piece, None, None]:
        job, most = self.job, most_rows(self.job)
        at_once = self.checkpoint is None and self.client is None
        pace = Pace(rows, most if at_once else 2 * self.workers.count, most, job.settings.timeout)
        if self.client is not None:
            from standoff._run.cluster import pieces_from

            yield from pieces_from(self.client, job, pace, self.n_jobs)
            return
        measurer = Measurer(job, self.workers, self.bar.advance)
        while len(pace.left):
            started, piece = clock(), measurer.piece(pace.take())
            pace.learn(len(piece.index), clock() - started)
            yield piece
