"""Saying, near the start of a long search by queries, how long the model will take over it."""

from collections.abc import Callable

import numpy as np

from standoff._core.figures import counted
from standoff._core.threat import WORDS
from standoff._domains.neighbourhood import Neighbourhood
from standoff._families.blackbox.word_beam import queries_expected
from standoff._run.job import Job

_TIMED_SECONDS, _TIMED_QUERIES = 1.0, 32  # before the model's pace is trusted
_LONG_SECONDS = 30.0


class Forecast:
    def __init__(self, job: Job, tell: Callable[[str], None]) -> None:
        self.job, self.tell = job, tell
        self._queries, self._seconds, self._calls, self._is_made = 0, 0.0, 0, False

    def record(self, queries: int, seconds: float) -> None:
        """Take note of one call of the model."""
        self._calls += 1
        if self._is_made or self._calls == 1:  # which may have loaded the model
            return
        self._queries, self._seconds = self._queries + queries, self._seconds + seconds
        if self._seconds < _TIMED_SECONDS or self._queries < _TIMED_QUERIES:
            return
        self._is_made, pace = True, self._queries / self._seconds
        if (seconds := len(self.job) * self._queries_per_row() / pace) >= _LONG_SECONDS:
            self.tell(
                f"The model answers about {float(f'{pace:.2g}'):,.12g} queries a second, so "
                f"{counted(len(self.job), 'row')} may take up to {_in_words(seconds)}. Fewer "
                "queries shorten that, and a checkpoint keeps the finished rows."
            )

    def _queries_per_row(self) -> float:
        job = self.job
        counts = [*map(self._expected, job.subject.sampled_neighbourhoods(job.queries, job.form))]
        return float(np.mean(counts or [job.queries])) * (1 + job.alternatives)

    def _expected(self, changes: Neighbourhood | None) -> int:
        job = self.job
        if changes is None or changes.horizon < np.inf:
            return job.queries
        if job.settings.norm == WORDS:
            return queries_expected(changes, job.queries, job.settings.budget)
        return changes.count(job.queries)


def _in_words(seconds: float) -> str:
    for unit, length in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return counted(round(seconds / length), unit)
    return counted(int(round(seconds, -1)), "second")
