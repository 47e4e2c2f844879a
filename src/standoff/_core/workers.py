"""Our threads. Each runs BLAS on one core, so that the two kinds of thread do not multiply."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import cache
from itertools import pairwise
from numbers import Integral
from typing import Any, Generic, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from standoff._core.errors import StandoffError

_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")


class Workers:
    """A pool of `n_jobs` threads. While it is open, the model's own threads keep to that count."""

    def __init__(self, n_jobs: Any) -> None:
        if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
            raise StandoffError(
                f"n_jobs must be a number of threads, or -1 for all cores, not {n_jobs!r}."
            )
        cores, asked = _cores(), int(n_jobs)
        self.count = min(asked, cores) if asked > 0 else max(1, cores + 1 + asked)
        self.halt = np.zeros(1, np.bool_)  # long kernels watch this, since they cannot be killed
        self._stack = ExitStack()

    def __enter__(self) -> "Workers":
        for library in _libraries().lib_controllers:
            if library.num_threads > self.count:
                self._stack.callback(library.set_num_threads, library.num_threads)
                library.set_num_threads(self.count)
        self._pool = ThreadPoolExecutor(self.count, "standoff")
        return self

    def __exit__(self, *_: object) -> None:
        self.halt[0] = True
        with self._stack:
            self._pool.shutdown(cancel_futures=True)

    def map(self, job: Callable[[_Item], _Answer], items: Iterable[_Item]) -> list[_Answer]:
        """Run the job on each item. The caller only waits, so Ctrl-C reaches it at once."""
        with _libraries().limit(limits=1, user_api="blas"):
            futures = [self._pool.submit(job, item) for item in items]
            while True:
                finished, running = wait(futures, 0.2, "FIRST_EXCEPTION")
                for future in finished:
                    future.result()
                if not running:
                    return [future.result() for future in futures]

    def slices(self, length: int, most: int) -> list[slice]:
        """Cut a range into even pieces of at most `most`, the same number for every thread."""
        rounds = -(-length // (max(1, most) * self.count))
        ends = np.linspace(0, length, min(length, rounds * self.count) + 1).astype(int).tolist()
        return [slice(start, stop) for start, stop in pairwise(ends)]


class PerThread(threading.local, Generic[_Item]):
    """A search's working memory, which each thread makes once and then reuses."""

    _own: _Item | None = None

    def get(self, make: Callable[[], _Item]) -> _Item:
        if self._own is None:
            self._own = make()
        return self._own


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _libraries() -> ThreadpoolController:
    # Finding the loaded libraries takes longer than measuring a small table.
    return ThreadpoolController()
