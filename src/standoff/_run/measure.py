"""`measure`: how small a change flips each prediction."""

import os
import warnings
from collections.abc import Generator
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from standoff._core.clock import clock
from standoff._core.figures import counted
from standoff._core.options import checked_arithmetic
from standoff._core.threat import Threat
from standoff._core.workers import Workers
from standoff._families.hugging_face.models import as_pixels
from standoff._result.naming import Naming
from standoff._result.origin import Source
from standoff._result.result import Result
from standoff._run import inputs
from standoff._run.checkpoint import Checkpoint, locked
from standoff._run.forecast import Forecast
from standoff._run.job import Job, Request
from standoff._run.ledger import Ledger
from standoff._run.measurer import Measurer, most_rows
from standoff._run.oracle import is_black_box
from standoff._run.pace import Pace
from standoff._run.progress import Progress
from standoff._run.smoothing.model import base_of
from standoff._search.task import Brackets


def measure(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    threat: Threat | str = "l2",
    budget: float | None = None,
    ids: Any = None,
    by: Any = None,
    timeout: float | None = 1.0,
    queries: int = 10_000,
    starts: Any = None,
    threshold: float | None = None,
    tolerance: float | str | None = None,
    alternatives: int | None = None,
    output: str | int | None = None,
    arithmetic: str = "model",
    n_jobs: int = -1,
    seed: int = 0,
    progress: bool | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    client: Any = None,
    _source: Source | None = None,
) -> Result:
    """Bracket, for each row of `X`, the smallest change that flips the model's prediction.

    model: a fitted classifier or regressor, or a function from a batch of rows to labels, class
        scores or predicted values.
    X: an array, tensor, sparse matrix, DataFrame (pandas, polars or Arrow) or `DataLoader`, in the
        units that the model is given; or, for the norm "words", a list of texts. For a network
        with several inputs, a tuple or a dict with an array or a tensor for each.
    y: true labels. They only mark wrong rows as broken; brackets are about the model's own label.
        For a regressor, true values: a row is wrong if its value would be a flip.
    threat: a `Threat`, or the name of a norm.
    budget: stop work on a row once it is known to be safe or broken at this size.
    ids: a name for each row, or a column of `X` that holds them. By default a frame's index.
    by: split every figure by this: a column of `X` or a list of such, a value for each row, or a
        table of such values.
    timeout: seconds of search per row, or None for no limit.
    queries, starts: for a search by queries, the most rows that the model is given per input, and
        extra rows to start from. For a model from `smooth`, `queries` is the most noisy copies.
    threshold: for two classes, label a row with the second where its probability, or else its
        score, is at least this. For a regressor, label it 1 where its prediction is, and else 0.
    tolerance: for a regressor, a flip is a move of the prediction by more than this number, or
        than this share of it, as in "10%". The target "above" or "below" counts only that way.
    alternatives: list up to this many plans for each row, in `result.alternatives`: the cheapest
        witnesses whose sets of changed columns do not contain one another. Each that is asked for
        adds a `timeout` and as many `queries` to what a row may take.
    output: which of a network's or a regressor's outputs is the prediction, by name or position.
    arithmetic: "model" allows for the model's own rounding. For a network, "real" proves the
        stored weights in exact arithmetic instead, as other verifiers do.
    n_jobs: threads; -1 for all cores.
    progress: whether to draw a bar. By default, on long work in a terminal or a notebook.
        False also hides the line that says how long a black box's search may take.
    checkpoint: a result file that keeps the finished rows. The same call goes on from it, and one
        with a longer timeout or more queries tries its open rows again.
    client: a `dask.distributed.Client`, whose workers share the rows.
    """
    X, y = inputs.loaded(as_pixels(base_of(model), X), y)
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
            tolerance=tolerance,
            alternatives=alternatives,
            output=output,
            arithmetic=checked_arithmetic(arithmetic),
            seed=seed,
            has_several_labels=several,
        )
    )
    truth, naming = job.truth(y), Naming.checked(ids, by, X, len(job))
    for row, remark in islice(job.remarks.items(), 1):
        others = f" So it is for {counted(len(job.remarks), 'row')}." * (len(job.remarks) > 1)
        warnings.warn(f"Row {row}: {remark}{others}", stacklevel=2)
    if client is not None:
        from standoff._run.cluster import require_client

        require_client(client)
    with locked(checkpoint), Workers(n_jobs) as workers, Progress(len(job), progress) as bar:
        job.read()
        ledger = Ledger(job, truth, naming, _source or Source())
        kept = None if checkpoint is None else Checkpoint(checkpoint, ledger)
        try:
            # Rows come up a second time only if their bounds are withdrawn.
            while len(rows := np.flatnonzero(ledger.waiting)):
                bar.reach(done := len(job) - len(rows))
                with closing(_pieces(job, rows, workers, bar, kept, client, n_jobs)) as pieces:
                    for index, found in pieces:
                        (kept or ledger).enter(index, found)
                        bar.reach(done := done + len(index))
        except BaseException:
            if kept is not None:
                kept.save()
            raise
        ledger.require_a_label()
        if kept is not None:
            kept.save()
        result = (kept or ledger).result()
    return replace(result, X=deepcopy(result.X))


def _pieces(
    job: Job,
    rows: np.ndarray,
    workers: Workers,
    bar: Progress,
    checkpoint: Checkpoint | None,
    client: Any,
    n_jobs: int,
) -> Generator[tuple[np.ndarray, Brackets], None, None]:
    """Measure these rows, here or on a cluster, and yield them some at a time."""
    most, at_once = most_rows(job), checkpoint is None and client is None
    pace = Pace(rows, most if at_once else 2 * workers.count, most, job.settings.timeout)
    if client is not None:
        from standoff._run.cluster import pieces_from

        yield from pieces_from(client, job, pace, n_jobs)
        return
    measurer = Measurer(job, workers, bar.advance)
    # No timeout limits a black box's run, so say how long its queries may take.
    if job.certifier is None and is_black_box(measurer.predict, job.form is None):
        measurer.predict.on_call = Forecast(job, bar.tell).record
    while len(pace.left):
        started, index = clock(), pace.take()
        found = measurer.piece(index)
        pace.learn(len(index), clock() - started)
        yield index, found
