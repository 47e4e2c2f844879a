"""The clock that timeouts run on. It stands still while Numba compiles, or loads its cache.

So the first call after an install gives each row the same time to search as any later one.
"""

import threading
import time
from typing import Any

from numba.core import event


class _Clock(event.Listener):
    def __init__(self) -> None:
        self._lock, self._compilers = threading.Lock(), 0
        # The seconds lost so far, and the reading at which it stands. One tuple, so that a reader
        # needs no lock.
        self._state: tuple[float, float | None] = 0.0, None

    def read(self) -> float:
        """Return the seconds since some fixed moment, less those spent compiling."""
        lost, standing = self._state
        return time.perf_counter() - lost if standing is None else standing

    def on_start(self, _: Any) -> None:
        with self._lock:
            self._compilers += 1
            self._state = self._state[0], self.read()

    def on_end(self, _: Any) -> None:
        with self._lock:
            self._compilers = max(0, self._compilers - 1)  # one may have begun before this import
            if self._compilers == 0:
                self._state = time.perf_counter() - self.read(), None


_CLOCK = _Clock()
event.register("numba:compiler_lock", _CLOCK)
clock = _CLOCK.read


def paced(size: int, done: int, spent: float, seconds: float) -> int:
    """Return the size of a call that takes `seconds`, after one of `done` has taken `spent`.

    A call that was not full may have gone mostly on its fixed cost, so it can only raise `size`.
    """
    fitting = int(min(done * seconds / max(spent, 1e-6), 2.0**60))
    return max(1, fitting) if done >= size or spent > seconds else max(size, fitting)
