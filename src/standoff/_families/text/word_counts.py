"""Any form behind counts of single words: a table of whole numbers, under the L1 norm."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from standoff._domains.rules import Costs, Rules
from standoff._domains.table import batches
from standoff._domains.texts import as_read
from standoff._families.text.bag import ENDLESS, ONCE, Leeway, Tally
from standoff._families.text.form import TextForm
from standoff._search.task import Task


@dataclass(frozen=True, eq=False, kw_only=True)
class WordCounts(TextForm):
    """A proof is that of the form behind, with the bound that it proves as a first weight."""

    method: ClassVar = "counts"

    @property
    def closes(self) -> bool:
        return bool(self.behind.closes)


@dataclass(frozen=True, eq=False, kw_only=True)
class _RowRules(Rules):
    """Limits that differ from row to row. They are looked up by the row, as solvers split tasks."""

    boxes: dict[bytes, tuple[np.ndarray, np.ndarray]]

    def limits(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = zip(*(self.boxes[row.tobytes()] for row in rows), strict=True)
        return np.array(low), np.array(high)


class CountTable:
    """Turns tasks about texts into tasks about their counts."""

    def __init__(self, leeway: Leeway) -> None:
        self.leeway, bag = leeway, leeway.bag
        self.once, width = bag.curve == ONCE, bag.width
        deletes = leeway.rules.delete
        self.rules = _RowRules(
            norm="l1",
            dtype=np.dtype(np.float64),
            low=np.full(width, -np.inf if bag.signed else 0.0),
            high=np.full(width, 1.0 if self.once else np.inf),
            scale=np.ones(width),
            integer=np.ones(width, bool),
            rises=(leeway.rises > 0) | (deletes and bag.signed),
            falls=(leeway.falls > 0) | deletes,
            groups=(),
            nullable=np.empty(0, int),
            flags=np.empty(0, int),
            costs=Costs.plain(width),
            boxes={},
        )

    def tasks(self, task: Task) -> Iterator[tuple[np.ndarray, list[Tally], Task]]:
        """Yield some of the rows at a time, with their tallies and their task."""
        leeway = self.leeway
        for index in batches(np.arange(len(task.rows)), leeway.bag.width, 1 << 20):
            texts = task.rows[index]
            tallies = list(leeway.tallies(texts, leeway.bag.count(as_read(texts), False)))
            rows, boxes = np.zeros((len(index), leeway.bag.width)), self.rules.boxes
            boxes.clear()
            for row, tally in zip(rows, tallies, strict=True):
                row[tally.places] = leeway.bag.curved(tally.counts)
                low, high = self._box(row, tally)
                # Texts with the same counts get a box that holds the boxes of all.
                old_low, old_high = boxes.get(row.tobytes(), (low, high))
                boxes[row.tobytes()] = np.minimum(low, old_low), np.maximum(high, old_high)
            labels = task.labels[index]
            yield index, tallies, replace(task, rows=rows, labels=labels, rules=self.rules)

    def _box(self, row: np.ndarray, tally: Tally) -> tuple[np.ndarray, np.ndarray]:
        changes = np.stack([-self.leeway.falls, self.leeway.rises]).astype(float)
        changes[:, tally.places] = tally.low, tally.high
        if self.once:  # Clearing an indicator takes every copy, though it is counted as one word.
            changes[0, tally.places] *= tally.low == -tally.counts
        changes[abs(changes) >= ENDLESS] *= np.inf
        low, high = np.clip(row + changes, self.rules.low, self.rules.high)
        return low, high


def in_words(lower: np.ndarray) -> np.ndarray:
    """Round a bound on a whole number up. A text that is not edited does not flip."""
    return np.ceil(lower).clip(min=1)
