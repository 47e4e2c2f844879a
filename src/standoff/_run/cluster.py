"""Sharing a job's rows out among the workers of a Dask cluster.

The request travels as a worker plugin. The scheduler then hands it to each worker once, also to
one that joins late or takes the place of a dead one, and a task is only a list of row numbers.
"""

import pickle
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np
import pyarrow

from standoff._core.clock import clock
from standoff._core.errors import StandoffError
from standoff._core.extras import extra
from standoff._core.registry import register
from standoff._core.workers import Workers
from standoff._families.plug_ins import plug_ins_in
from standoff._result.origin import library_versions
from standoff._run.job import Job
from standoff._run.measurer import Measurer
from standoff._run.pace import Pace
from standoff._search.task import Brackets

distributed = extra("distributed", "dask")

_POLL_SECONDS = 0.25
_SECONDS_WITHOUT_WORKERS = 60.0
_LOST = (OSError, TimeoutError, CancelledError)


def require_client(client: Any) -> None:
    if not isinstance(client, distributed.Client) or client.asynchronous:
        raise StandoffError(
            f"client must be a dask.distributed.Client that is not asynchronous, not {client!r}. "
            "For an address, pass Client(address)."
        )


def pieces_from(
    client: Any, job: Job, pace: Pace, n_jobs: int
) -> Iterator[tuple[np.ndarray, Brackets]]:
    """Yield the pace's rows as they are finished. Each worker has one piece at a time."""
    running: dict[Any, str | None] = {}  # each future's worker
    pieces: dict[Any, np.ndarray] = {}
    with _explaining_failures(client), _sent(client, job, n_jobs) as name:

        def submit(index: np.ndarray, worker: str | None) -> None:
            near = {"workers": [worker], "allow_other_workers": True} if worker else {}
            future = client.submit(_measure, name, index, pure=False, **near)
            running[future], pieces[future] = worker, index

        try:
            last_seen = time.monotonic()
            while running or len(pace.left):
                workers = list(client.nthreads())
                last_seen = _require_workers(workers, last_seen)
                # With no worker, one task still goes in: an adaptive cluster grows for it.
                for worker in workers or [None] * (not running):
                    if len(pace.left) and worker not in running.values():
                        submit(pace.take(max(2, len(workers))), worker)
                for future in _stranded(client, running, workers):
                    del running[future]
                    future.release()
                    submit(pieces.pop(future), None)
                with suppress(TimeoutError):
                    distributed.wait(list(running), _POLL_SECONDS, "FIRST_COMPLETED")
                for future in [future for future in running if future.done()]:
                    del running[future], pieces[future]
                    index, found, seconds = future.result()
                    pace.learn(len(index), seconds)
                    yield index, found
        finally:
            for future in running:
                future.release()


def _stranded(client: Any, running: dict[Any, str | None], workers: list[str]) -> list[Any]:
    """Dask moves a dead worker's task to another. If there is none just then, it never does."""
    orphans = [future for future, worker in running.items() if worker not in (None, *workers)]
    if not orphans:
        return []
    busy = {key for keys in client.processing().values() for key in keys}
    held = {key for key, holders in client.who_has(orphans).items() if holders}
    return [future for future in orphans if not (future.key in busy | held or future.done())]


def _require_workers(workers: list[str], last_seen: float) -> float:
    if workers:
        return time.monotonic()
    if time.monotonic() - last_seen > _SECONDS_WITHOUT_WORKERS:
        raise StandoffError(
            f"The cluster has had no worker for {_SECONDS_WITHOUT_WORKERS:g} seconds. Start some, "
            "or call client.wait_for_workers first."
        )
    return last_seen


@contextmanager
def _explaining_failures(client: Any) -> Iterator[None]:
    lost = StandoffError("The Dask scheduler does not answer. See that it runs, and connect again.")
    if client.status != "running":
        raise lost
    try:
        yield
    except StandoffError:
        raise
    except distributed.KilledWorker:
        raise StandoffError(
            "Several workers died on the same rows. Give them more memory, or read their logs."
        ) from None
    except Exception as error:
        if isinstance(error, _LOST) or client.status != "running":
            raise lost from error
        raise StandoffError(
            f"The cluster failed with {type(error).__name__}: {error}. The scheduler and its "
            "workers need the same versions of standoff and of the model's libraries as you have."
        ) from error


@contextmanager
def _sent(client: Any, job: Job, n_jobs: int) -> Iterator[str]:
    """Put the job on every worker, under the name that is yielded."""
    try:
        readers = plug_ins_in(job.subject.model)  # a script or a notebook has no entry point
        request = distributed.protocol.pickle.cloudpickle.dumps((job.request, readers))
    except Exception as error:
        raise StandoffError(
            f"The model cannot be pickled ({error}), so it cannot be sent to the workers. Open "
            "files and connections inside it only when it is called, or leave client out."
        ) from None
    name = f"standoff-{uuid.uuid4().hex}"
    try:
        client.register_plugin(_Station(request, _identity(job), job.unsupported, n_jobs), name)
        yield name
    finally:
        if client.status == "running":
            with suppress(ValueError, *_LOST):
                client.unregister_worker_plugin(name)


def _identity(job: Job) -> tuple[str, str]:
    return library_versions()["standoff"], "" if job.form is None else job.form.fingerprint


def _measure(name: str, index: np.ndarray) -> tuple[np.ndarray, Brackets, float]:
    worker = distributed.get_worker()
    station: _Station = worker.plugins[name]
    try:
        return station.measure(index, worker.state.nthreads)
    except _LOST as error:  # the client would take it for its own connection's
        raise StandoffError(
            f"A worker failed with {type(error).__name__}: {error}. See that every worker can "
            "reach the files and services that the model uses."
        ) from error


class _Station(distributed.WorkerPlugin):  # type: ignore[name-defined]
    """A job, on a worker. It is unpacked by the first task, since hooks must not block."""

    def __init__(
        self, request: bytes, identity: tuple[str, str], unsupported: str | None, n_jobs: int
    ) -> None:
        # Dask copies a plugin several times on its way, which takes longer than packing it.
        self.packed, self.size = pyarrow.compress(request, "zstd", asbytes=True), len(request)
        self.identity, self.unsupported, self.n_jobs = identity, unsupported, n_jobs

    def setup(self, worker: Any) -> None:
        self._turn, self._open = threading.Lock(), ExitStack()
        self._measurer: Measurer | None = None

    def teardown(self, worker: Any) -> None:
        self._open.close()

    def measure(self, index: np.ndarray, threads: int) -> tuple[np.ndarray, Brackets, float]:
        with self._turn:
            self._measurer = self._measurer or self._unpacked(threads)
            started = clock()
            return index, self._measurer.piece(index), clock() - started

    def _unpacked(self, threads: int) -> Measurer:
        count = min(self.n_jobs, threads) if self.n_jobs > 0 else max(1, threads + 1 + self.n_jobs)
        workers = self._open.enter_context(Workers(count))
        request, readers = pickle.loads(pyarrow.decompress(self.packed, self.size, "zstd"))
        for model_class, reader in readers.items():
            register(model_class)(reader)
        job = Job(request)
        job.read()
        if _identity(job) != self.identity:
            raise StandoffError(
                "A worker reads the model another way than this process does. Install the same "
                "versions of standoff and of the model's libraries on all of them."
            )
        job.unsupported = self.unsupported
        return Measurer(job, workers, lambda rows: None)
