"""A vectoriser as arithmetic, and a threat to texts as limits on its counts."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import murmurhash3_32

from standoff._domains.texts import as_read, bodies_of
from standoff._domains.words import Tokeniser, WordRules

PLAIN, ONCE, LOG = 0, 1, 2  # what a count c turns into: c; 1 if c > 0; 1 + log c if c > 0
ENDLESS = 1 << 40  # in place of a limit on a count


@dataclass(frozen=True, eq=False, kw_only=True)
class Bag:
    """The features are `f / |f|`, where `f = weights * curve(counts)`. Zeros stay zeros.

    `|f|` is the L1 or L2 norm for a `power` of 1 or 2, and is 1 for a `power` of 0.
    """

    count: Callable[[Any, bool], Any]  # CSR; given True, every term counts as +1
    tokeniser: Tokeniser
    stop_words: frozenset[str]
    sizes: range  # of the n-grams
    vocabulary: Mapping[str, int] | None  # None where terms are hashed
    is_readable: Callable[[str], bool] | None  # if the vocabulary may hold words that no text gives
    signed: bool  # a hashed term may count as -1
    curve: int
    weights: np.ndarray  # positive
    power: int

    @property
    def width(self) -> int:
        return len(self.weights)

    @property
    def has_grams(self) -> bool:
        return self.sizes != range(1, 2)

    @property
    def is_counts(self) -> bool:
        """Say whether the features are whole counts, or indicators, of single words."""
        unweighted = self.power == 0 and self.curve != LOG and bool((self.weights == 1).all())
        return unweighted and not self.has_grams

    @cached_property
    def terms(self) -> list[str]:
        assert self.vocabulary is not None
        return sorted(self.vocabulary, key=self.vocabulary.__getitem__)

    def curved(self, counts: Any) -> np.ndarray:
        if self.curve == PLAIN:
            return np.asarray(counts, float)
        present = np.asarray(counts) > 0
        return present * (1.0 if self.curve == ONCE else 1 + np.log(np.maximum(counts, 1)))

    def features(self, places: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the features at the places where one text has its counts."""
        values = self.weights[places] * self.curved(counts)
        return values / ((self.power and np.linalg.norm(values, self.power)) or 1.0)

    def place(self, word: str) -> tuple[int, int] | None:
        """Return the count that a single word changes, and by how much."""
        if word in self.stop_words or 1 not in self.sizes:
            return None
        if self.vocabulary is not None:
            return (int(self.vocabulary[word]), 1) if word in self.vocabulary else None
        code = murmurhash3_32(word.encode("utf-8", "replace"))
        return abs(code) % self.width, -1 if self.signed and code < 0 else 1


class Tally(NamedTuple):
    """One text's counts, and the least and greatest change of each."""

    places: np.ndarray
    counts: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Leeway:
    """What any edit of k words does to the counts.

    The counts fall in *kinds*, one for each size of n-gram. Those of a kind change by at most
    `k * steps[kind]` in all. For single words, every such change is also some edit's.
    """

    def __init__(self, bag: Bag, rules: WordRules) -> None:
        self.bag, self.rules = bag, rules
        # An appended word ends one n-gram. A deleted word ends up to n, and joins n - 1 new ones.
        self.steps = np.array([2 * n - 1 if rules.delete else 1 for n in bag.sizes])
        self.kinds = np.zeros(bag.width, np.int64)
        self.rises = np.full(bag.width, ENDLESS)
        self.falls = self.rises * bag.signed
        if bag.vocabulary is None:
            self.steps = self.steps.sum(keepdims=True)
            if rules.listed is not None and not bag.has_grams:
                self._count_listed()
        else:
            self._limit_terms()
        if bag.curve == ONCE:
            self.rises = self.rises.clip(max=1)

    def tallies(self, rows: np.ndarray, counts: Any) -> Iterator[Tally]:
        """Yield a tally for each of a task's rows, given their `counts`."""
        bag, ups, downs = self.bag, None, None
        # A bucket whose words cancel is still the text's own.
        held = bag.count(as_read(rows), True) if bag.signed and self.rules.delete else counts
        if self.rules.delete:
            downs = bag.count(bodies_of(rows), True) if any(text.rest for text in rows) else held
            if bag.signed:
                ups = (downs - bag.count(bodies_of(rows), False)) / 2
                downs = downs - ups
        for row in range(len(rows)):
            places = held.indices[held.indptr[row] : held.indptr[row + 1]].astype(np.int64)
            own = _entries(counts, row, places)
            low, high = -self.falls[places], self.rises[places]
            if downs is not None:
                low = low - _entries(downs, row, places)
                if bag.has_grams:  # An n-gram may start before the body.
                    single = (self.kinds[places] + bag.sizes[0] == 1) & (bag.vocabulary is not None)
                    low = np.where(single, low, np.minimum(low, -abs(own)))
            if ups is not None:
                high = high + _entries(ups, row, places)
            yield Tally(places, own, low, high)

    def _count_listed(self) -> None:
        self.rises[:] = self.falls[:] = 0
        for found in filter(None, map(self.bag.place, self.rules.listed or ())):
            limits = self.rises if found[1] > 0 else self.falls
            limits[found[0]] = ENDLESS if self.rules.repeat else limits[found[0]] + 1

    def _limit_terms(self) -> None:
        bag, rules = self.bag, self.rules
        self.rises[:] = ENDLESS if rules.repeat else 1
        if not (bag.has_grams or bag.is_readable or rules.listed is not None):
            return
        sizes = np.array([term.count(" ") + 1 for term in bag.terms])
        last = [term.rpartition(" ")[2] for term in bag.terms]
        if rules.listed is not None:
            self.rises *= [word in rules.listed and word not in bag.stop_words for word in last]
        elif bag.is_readable:
            self.rises *= [bag.is_readable(word) and word not in bag.stop_words for word in last]
        if rules.delete:
            self.rises[sizes > 1] = ENDLESS
        counted = (sizes >= bag.sizes[0]) & (sizes <= bag.sizes[-1])
        self.rises, self.kinds = self.rises * counted, (sizes - bag.sizes[0]) * counted


def _entries(matrix: Any, row: int, places: np.ndarray) -> np.ndarray:
    """Return a row's entries at these places, which are in order and include all of its own."""
    own, values = slice(*matrix.indptr[row : row + 2]), np.zeros(len(places), np.int64)
    values[np.searchsorted(places, matrix.indices[own])] = matrix.data[own]
    return values
