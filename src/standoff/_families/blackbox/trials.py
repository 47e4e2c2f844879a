"""Putting changes to the model: the threat's rules, each row's allowance, and the best so far."""

from dataclasses import dataclass, fields
from typing import Protocol

import numpy as np

from standoff._core.clock import clock
from standoff._search.task import UNKNOWN, Task


class Oracle(Protocol):
    """The model, as the search sees it. `rows` gives the task's row for each point."""

    free_seconds: float  # spent in the model, and not counted against the timeout

    def left(self) -> np.ndarray:
        """Return the queries that each row may still make."""

    def flips(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the new label of each point that flips, and UNKNOWN for the others."""

    def leads(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
        """Return each class's score less that of the row's own; NaN for one that is no flip."""

    def offers_scores(self) -> bool:
        """Say whether `leads` is worth asking."""


@dataclass(eq=False)
class Flips:
    """Changes that flip, several to a row. A change is in units of the threat's scale."""

    row: np.ndarray
    change: np.ndarray
    size: np.ndarray
    label: np.ndarray

    def __len__(self) -> int:
        return len(self.row)

    def part(self, places: np.ndarray) -> "Flips":
        return Flips(*(getattr(self, field.name)[places] for field in fields(self)))

    def put(self, places: np.ndarray, other: "Flips") -> None:
        self.change[places], self.size[places] = other.change, other.size
        self.label[places] = other.label

    @staticmethod
    def joined(parts: list["Flips"]) -> "Flips":
        return Flips(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Flips)))


def ranks(rows: np.ndarray, keys: np.ndarray | None = None) -> np.ndarray:
    """Number each row's entries from 0, in the order of `keys`, or else as they come."""
    order = np.argsort(rows, kind="stable") if keys is None else np.lexsort((keys, rows))
    places = np.empty(len(rows), np.int64)
    places[order] = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    return places


class Trials:
    """Every query of a search passes through here."""

    def __init__(self, task: Task, oracle: Oracle) -> None:
        self.task, self.oracle, rules = task, oracle, task.rules
        self.random = np.random.default_rng(task.seed)
        self.count, self.width = task.rows.shape
        with np.errstate(over="ignore"):
            self.low, self.high = ((side - task.rows) / rules.scale for side in task.limits)
        self.numbers = rules.movable & ~rules.grouped  # the coordinates that slide
        self.unit = np.where(rules.integer & self.numbers, 1 / rules.scale, 0.0)
        self.best, self.size = task.rows.copy(), np.full(self.count, np.inf)
        self.label = np.full(self.count, UNKNOWN)
        # With few columns a turn has few probes, and most of its calls go to bisection.
        plenty = oracle.left().max() >= 100 * (self.width + 10)
        self.ways = 3 if plenty and self.width <= 32 else 1
        self._scaled, self._started = bool((rules.scale != 1).any()), clock()
        # No change is smaller than one whole step, or than one column.
        swaps = np.minimum(rules.costs.category, rules.costs.blank)
        steps = np.where(rules.grouped, swaps, self.unit)[rules.movable]
        least = 1.0 if task.norm == "l0" else steps.min(initial=np.inf) * (1 + 1e-12)
        self.enough = max(least, task.budget or 0.0)

    def time_used(self) -> float:
        """Return the share of the time that is gone."""
        used = clock() - self._started - self.oracle.free_seconds
        return used / max(self.task.timeout * self.count, 1e-300)

    def open_rows(self) -> np.ndarray:
        return (self.size > self.enough) & (self.oracle.left() > 0) & (self.time_used() < 1)

    def points(self, rows: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """Return the allowed point nearest to each change."""
        task = self.task
        points = task.rows[rows]
        points += changes * task.rules.scale if self._scaled else changes
        return task.rules.allowed(points, *task.box(rows))

    def changes(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        changes = points - self.task.rows[rows]
        return changes / self.task.rules.scale if self._scaled else changes

    def attempt(self, rows: np.ndarray, changes: np.ndarray) -> Flips:
        """Ask about each change, as the rules round it. Its size is infinite unless it flips."""
        points = self.points(rows, changes)
        labels, sizes = self.labels(rows, points), np.full(len(rows), np.inf)
        hits = np.flatnonzero(labels != UNKNOWN)
        sizes[hits] = self.task.rules.sizes(self.task.rows[rows[hits]], points[hits])
        if len(hits := hits[sizes[hits] < self.size[rows[hits]]]):
            hits = hits[np.argsort(-sizes[hits])]  # of a row's several, the last one stays
            self.best[rows[hits]], self.size[rows[hits]] = points[hits], sizes[hits]
            self.label[rows[hits]] = labels[hits]
        return Flips(rows, self.changes(rows, points), sizes, labels)

    def labels(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Ask about allowed points, without a look at their sizes."""
        asked, labels = self._affordable(rows, points), np.full(len(rows), UNKNOWN)
        if asked.any():
            labels[asked] = self.oracle.flips(points if asked.all() else points[asked], rows[asked])
        return labels

    def leads(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        asked = self._affordable(rows, points)
        answers = self.oracle.leads(points[asked], rows[asked]) if asked.any() else None
        leads = np.full((len(rows), 1 if answers is None else answers.shape[1]), np.nan)
        if answers is not None:
            leads[asked] = answers
        return leads

    def _affordable(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        left = self.oracle.left()
        asked = np.isfinite(points.sum(axis=1))
        if (np.bincount(rows, minlength=self.count) > left).any():
            asked &= ranks(rows) < left[rows]
        return asked
