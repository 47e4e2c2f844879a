"""The one way to the model: projection on the threat, the query budget, and the best flip so far.

A `delta` is a perturbation of a row, in units of the threat's scale.
"""

from dataclasses import dataclass, fields
from typing import Protocol

import numpy as np

from standoff._core.clock import clock
from standoff._domains.projection import projected
from standoff._search.task import UNKNOWN, Task


class Oracle(Protocol):
    """The model, as the search sees it. `rows` gives the task's row for each point."""

    free_seconds: float  # spent in the model, and not counted against the timeout

    def left(self) -> np.ndarray:
        """Return the queries that each row may still make."""

    def flips(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the new label of each point that flips, and UNKNOWN for the others."""

    def margins(self, points: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
        """Return each class's score less that of the row's own; NaN for one that is no flip."""

    def offers_scores(self) -> bool:
        """Say whether `margins` is worth asking."""


@dataclass(eq=False)
class Adversarials:
    """Perturbations, several to a row. The size of one that does not flip is infinite."""

    row: np.ndarray
    delta: np.ndarray
    size: np.ndarray
    label: np.ndarray

    def __len__(self) -> int:
        return len(self.row)

    def part(self, places: np.ndarray) -> "Adversarials":
        return Adversarials(*(getattr(self, field.name)[places] for field in fields(self)))

    def copy(self) -> "Adversarials":
        return self.part(np.arange(len(self)))

    def put(self, places: np.ndarray, other: "Adversarials") -> None:
        self.delta[places], self.size[places] = other.delta, other.size
        self.label[places] = other.label

    @staticmethod
    def joined(parts: list["Adversarials"]) -> "Adversarials":
        return Adversarials(
            *(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Adversarials))
        )


def ranks(rows: np.ndarray, keys: np.ndarray | None = None) -> np.ndarray:
    """Number each row's entries from 0, in the order of `keys`, or else as they come."""
    order = np.argsort(rows, kind="stable") if keys is None else np.lexsort((keys, rows))
    places = np.empty(len(rows), np.int64)
    places[order] = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    return places


class Queries:
    """Every query of a search passes through here."""

    def __init__(self, task: Task, oracle: Oracle, lower: np.ndarray | float = 0.0) -> None:
        """A flip at a row's proven bound, `lower`, ends its search."""
        self.task, self.oracle, rules = task, oracle, task.rules
        self.random = np.random.default_rng(task.seed)
        self.count, self.width = task.rows.shape
        self.scales = np.broadcast_to(rules.scales(task.rows), task.rows.shape)
        with np.errstate(over="ignore"):
            self.low, self.high = (
                (side - task.rows) / rules.scales(task.rows) for side in task.limits
            )
        self.numeric = rules.movable & ~rules.grouped  # movable, and no category
        self.lattice_step = np.where(rules.integer & self.numeric, 1 / self.scales.max(axis=0), 0.0)
        self.best, self.size = task.rows.copy(), np.full(self.count, np.inf)
        self.label = np.full(self.count, UNKNOWN)
        # With few columns a gradient step has few probes, and most of its calls go to bisection.
        plenty = oracle.left().max() >= 100 * (self.width + 10)
        self.arity = 3 if plenty and self.width <= 32 else 1
        self._scaled, self._started = bool((rules.scales(task.rows) != 1).any()), clock()
        # No perturbation is smaller than one lattice step, or than one column.
        swaps = np.minimum(rules.costs.category, rules.costs.blank)
        steps = np.where(rules.grouped, swaps, self.lattice_step)[rules.movable]
        least = 1.0 if task.norm == "l0" else steps.min(initial=np.inf) * (1 + 1e-12)
        self.enough = np.maximum(max(least, task.budget or 0.0), lower * (1 + 1e-9))

    def time_used(self) -> float:
        """Return the share of the time that is gone."""
        used = clock() - self._started - self.oracle.free_seconds
        return used / max(self.task.timeout * self.count, 1e-300)

    def active_rows(self) -> np.ndarray:
        return (self.size > self.enough) & (self.oracle.left() > 0) & (self.time_used() < 1)

    def points(self, rows: np.ndarray, deltas: np.ndarray) -> np.ndarray:
        """Return the allowed point nearest to each perturbation."""
        task = self.task
        own = task.rows[rows]
        points = own + (deltas * self.scales[rows] if self._scaled else deltas)
        return projected(task.rules, own, points, *task.box(rows))

    def deltas(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        deltas = points - self.task.rows[rows]
        return deltas / self.scales[rows] if self._scaled else deltas

    def query(self, rows: np.ndarray, deltas: np.ndarray) -> Adversarials:
        """Ask about each perturbation, as the rules round it."""
        points = self.points(rows, deltas)
        labels, sizes = self.labels(rows, points), np.full(len(rows), np.inf)
        hits = np.flatnonzero(labels != UNKNOWN)
        sizes[hits] = self.task.rules.sizes(self.task.rows[rows[hits]], points[hits])
        if len(hits := hits[sizes[hits] < self.size[rows[hits]]]):
            hits = hits[np.argsort(-sizes[hits])]  # of a row's several, the last one stays
            self.best[rows[hits]], self.size[rows[hits]] = points[hits], sizes[hits]
            self.label[rows[hits]] = labels[hits]
        return Adversarials(rows, self.deltas(rows, points), sizes, labels)

    def labels(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Ask about allowed points, without a look at their sizes."""
        asked, labels = self._affordable(rows, points), np.full(len(rows), UNKNOWN)
        if asked.any():
            labels[asked] = self.oracle.flips(points if asked.all() else points[asked], rows[asked])
        return labels

    def margins(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        asked = self._affordable(rows, points)
        answers = self.oracle.margins(points[asked], rows[asked]) if asked.any() else None
        margins = np.full((len(rows), 1 if answers is None else answers.shape[1]), np.nan)
        if answers is not None:
            margins[asked] = answers
        return margins

    def _affordable(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        left = self.oracle.left()
        asked = np.isfinite(points.sum(axis=1))
        if (np.bincount(rows, minlength=self.count) > left).any():
            asked &= ranks(rows) < left[rows]
        return asked
