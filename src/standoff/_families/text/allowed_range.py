"""The threat in terms of counts: how far an edit of k words can perturb each of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from standoff._domains.rules import Costs, Rules
from standoff._domains.table import batches
from standoff._domains.texts import as_read, bodies_of
from standoff._domains.words import WordRules
from standoff._families.text.form import BINARY, Bag
from standoff._search.task import Task

UNLIMITED = 1 << 40  # in place of a limit on a count


class CountBox(NamedTuple):
    """One text's nonzero counts, and the least and greatest perturbation of each."""

    columns: np.ndarray
    counts: np.ndarray
    low: np.ndarray
    high: np.ndarray


class AllowedRange:
    """What any edit of k words does to the counts: a box, and knapsack constraints.

    A count rises by at most `rises`, and falls by at most `falls` plus its deletable copies. Each
    size of n-gram has a knapsack, whose counts move by at most `k * per_word[knapsack]` in all.
    For single words this is exact. For n-grams it is a relaxation, which ignores word order.
    """

    def __init__(self, bag: Bag, rules: WordRules) -> None:
        self.bag, self.rules = bag, rules
        # An appended word ends one n-gram. A deleted word ends up to n, and joins n - 1 new ones.
        self.per_word = np.array([2 * n - 1 if rules.delete else 1 for n in bag.ngram_sizes])
        self.knapsacks = np.zeros(bag.width, np.int64)
        self.rises = np.full(bag.width, UNLIMITED)
        self.falls = self.rises * bag.signed
        if bag.vocabulary is None:
            self.per_word = self.per_word.sum(keepdims=True)
            if rules.listed is not None and not bag.has_ngrams:
                self._count_listed()
        else:
            self._limit_terms()
        if bag.tf == BINARY:
            self.rises = self.rises.clip(max=1)

    def boxes(self, rows: np.ndarray, counts: sparse.csr_array | None = None) -> Iterator[CountBox]:
        """Yield the box of each text. Their `counts` may be given, if they are at hand."""
        bag, ups, downs = self.bag, None, None
        counts = bag.count(as_read(rows), False) if counts is None else counts
        # A bucket whose words cancel is still the text's own.
        held = bag.count(as_read(rows), True) if bag.signed and self.rules.delete else counts
        if self.rules.delete:
            downs = bag.count(bodies_of(rows), True) if any(text.rest for text in rows) else held
            if bag.signed:
                ups = (downs - bag.count(bodies_of(rows), False)) / 2
                downs = downs - ups
        for row in range(len(rows)):
            columns = held.indices[held.indptr[row] : held.indptr[row + 1]].astype(np.int64)
            own = _entries(counts, row, columns)
            low, high = -self.falls[columns], self.rises[columns]
            if downs is not None:
                low = low - _entries(downs, row, columns)
                if bag.has_ngrams:  # An n-gram may start before the body.
                    single = self.knapsacks[columns] + bag.ngram_sizes[0] == 1
                    single &= bag.vocabulary is not None
                    low = np.where(single, low, np.minimum(low, -abs(own)))
            if ups is not None:
                high = high + _entries(ups, row, columns)
            yield CountBox(columns, own, low, high)

    def _count_listed(self) -> None:
        self.rises[:] = self.falls[:] = 0
        for found in filter(None, map(self.bag.column, self.rules.listed or ())):
            limits = self.rises if found[1] > 0 else self.falls
            limits[found[0]] = UNLIMITED if self.rules.repeat else limits[found[0]] + 1

    def _limit_terms(self) -> None:
        bag, rules = self.bag, self.rules
        self.rises[:] = UNLIMITED if rules.repeat else 1
        if not (bag.has_ngrams or bag.is_readable or rules.listed is not None):
            return
        sizes = np.array([term.count(" ") + 1 for term in bag.terms])
        last = [term.rpartition(" ")[2] for term in bag.terms]
        if rules.listed is not None:
            self.rises *= [word in rules.listed and word not in bag.stop_words for word in last]
        elif bag.is_readable:
            self.rises *= [bag.is_readable(word) and word not in bag.stop_words for word in last]
        if rules.delete:
            self.rises[sizes > 1] = UNLIMITED
        counted = (sizes >= bag.ngram_sizes[0]) & (sizes <= bag.ngram_sizes[-1])
        self.rises, self.knapsacks = self.rises * counted, (sizes - bag.ngram_sizes[0]) * counted


def _entries(matrix: sparse.csr_array, row: int, columns: np.ndarray) -> np.ndarray:
    """Return a row's entries in these columns, which are in order and include all of its own."""
    own, values = slice(*matrix.indptr[row : row + 2]), np.zeros(len(columns), np.int64)
    values[np.searchsorted(columns, matrix.indices[own])] = matrix.data[own]
    return values


@dataclass(frozen=True, eq=False, kw_only=True)
class _RowRules(Rules):
    """Limits that differ from row to row. They are looked up by the row, as solvers split tasks."""

    by_row: dict[bytes, tuple[np.ndarray, np.ndarray]]

    def limits(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        low, high = zip(*(self.by_row[row.tobytes()] for row in rows), strict=True)
        return np.array(low), np.array(high)


class CountTable:
    """Turns tasks about texts into tasks about their counts."""

    def __init__(self, allowed: AllowedRange) -> None:
        self.allowed, bag = allowed, allowed.bag
        self.is_binary, width = bag.tf == BINARY, bag.width
        deletes = allowed.rules.delete
        self.rules = _RowRules(
            norm="l1",
            dtype=np.dtype(np.float64),
            low=np.full(width, -np.inf if bag.signed else 0.0),
            high=np.full(width, 1.0 if self.is_binary else np.inf),
            scale=np.ones(width),
            integer=np.ones(width, bool),
            rises=(allowed.rises > 0) | (deletes and bag.signed),
            falls=(allowed.falls > 0) | deletes,
            groups=(),
            nullable=np.empty(0, int),
            flags=np.empty(0, int),
            costs=Costs.plain(width),
            by_row={},
        )

    def tasks(self, task: Task[WordRules]) -> Iterator[tuple[np.ndarray, list[CountBox], Task]]:
        """Yield some of the rows at a time, with their boxes and their task."""
        allowed = self.allowed
        for index in batches(np.arange(len(task.rows)), allowed.bag.width, 1 << 20):
            boxes = list(allowed.boxes(task.rows[index]))
            rows, by_row = np.zeros((len(index), allowed.bag.width)), self.rules.by_row
            by_row.clear()
            for row, box in zip(rows, boxes, strict=True):
                row[box.columns] = allowed.bag.term_frequency(box.counts)
                low, high = self._limits(row, box)
                # Texts with the same counts get a box that holds the boxes of all.
                old_low, old_high = by_row.get(row.tobytes(), (low, high))
                by_row[row.tobytes()] = np.minimum(low, old_low), np.maximum(high, old_high)
            part = cast(Task, task.part(index))
            yield index, boxes, replace(part, rows=rows, rules=self.rules)

    def _limits(self, row: np.ndarray, box: CountBox) -> tuple[np.ndarray, np.ndarray]:
        changes = np.stack([-self.allowed.falls, self.allowed.rises]).astype(float)
        changes[:, box.columns] = box.low, box.high
        if self.is_binary:  # Clearing an indicator takes every copy, yet counts as one word.
            changes[0, box.columns] *= box.low == -box.counts
        changes[abs(changes) >= UNLIMITED] *= np.inf
        low, high = np.clip(row + changes, self.rules.low, self.rules.high)
        return low, high


def least_words(lower: np.ndarray) -> np.ndarray:
    """Round a bound on an integer up. A text that is not edited does not flip."""
    return np.ceil(lower).clip(min=1)
