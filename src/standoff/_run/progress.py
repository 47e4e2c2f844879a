"""A progress bar on standard error."""

import sys
import threading
import time
from typing import Any


def is_watched() -> bool:
    """Say whether this is a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """With `shown=None`, the bar appears after a second, on a terminal or in a notebook."""

    def __init__(self, total: int, shown: bool | None) -> None:
        delay = 0.0 if shown else 1.0 if shown is None and is_watched() else float("inf")
        self._due = time.perf_counter() + delay
        self._total, self._done, self._is_silent = total, 0, shown is False
        self._bar: Any = None
        self._lock = threading.Lock()

    def __enter__(self) -> "Progress":
        self.advance(0)
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def tell(self, message: str) -> None:
        """Write a line even where no bar is drawn, as in a log, unless the caller wants none."""
        if not self._is_silent and sys.stderr is not None:
            print(message, file=sys.stderr, flush=True)

    def advance(self, rows: int) -> None:
        self.reach(self._done + rows)

    def reach(self, rows: int) -> None:
        """Show this many rows as done. A solver's running count is corrected by the next call."""
        with self._lock:
            self._done = min(rows, self._total)
            if self._bar is None and time.perf_counter() >= self._due:
                self._bar = _started_bar(self._total)
            if self._bar is not None:
                self._bar.update(self._bar.task_ids[0], completed=self._done)


def _started_bar(total: int) -> Any:
    from rich import console, progress

    bar = progress.Progress(
        "Measuring",
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=console.Console(stderr=True),
        redirect_stdout=False,
    )
    bar.add_task("", total=total)
    bar.start()
    return bar
