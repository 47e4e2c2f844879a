"""How a black box fails for good, and the clock that notices one that hangs."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from standoff._core.errors import StandoffError


class ModelFailed(StandoffError):
    """The model hung, or broke the form of its answers. Asking again would not help."""


class _Overdue(BaseException):
    """Not an `Exception`, so that a model's own retry loop does not swallow it."""


@contextmanager
def patience(seconds: float) -> Iterator[None]:
    """Raise `ModelFailed` if the block takes longer than this.

    An alarm leaves the model in the caller's thread, where its connections and settings live. Only
    the main thread of a POSIX process has alarms; elsewhere there is no limit.
    """
    possible = (
        hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    )
    theirs, interval = signal.getitimer(signal.ITIMER_REAL) if possible else (0.0, 0.0)
    if not possible or seconds > 1e8 or 0 < theirs <= seconds:
        yield
        return

    def ring(*_: object) -> None:
        raise _Overdue

    started, handler = time.monotonic(), signal.signal(signal.SIGALRM, ring)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Overdue:
        raise ModelFailed(
            f"The model gave no answer in {seconds:.3g} seconds. If it is just slow, pass "
            "timeout=None."
        ) from None
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_DFL if handler is None else handler)
        if theirs:
            left = max(theirs - (time.monotonic() - started), 1e-6)
            signal.setitimer(signal.ITIMER_REAL, left, interval)
