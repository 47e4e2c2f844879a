"""The conditions that CatBoost's trees test, and the tables of counts behind its counters.

A category is known only by a hash of 32 bits. A counter looks up the key

    sum_i M^(n + 1 - i) v_i   modulo 2^64,

where `v_0 ... v_(n-1)` are the hashes of its categories and then the answers to its tests.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np

from standoff._core.errors import Unsupported

KINDS = (
    *("Borders", "Buckets", "BinarizedTargetMeanValue", "FloatTargetMeanValue"),
    *("Counter", "FeatureFreq"),
)
MEANS, FREQUENCIES = KINDS[2:4], KINDS[4:]
MOST_COMBINATIONS = 1 << 24
TOO_MANY = (
    "CatBoost's counters on so many combinations of categories (fit it with max_ctr_complexity=1, "
    "or with less depth)"
)

_MULTIPLIER = 0x4906BA494954CB65


class Above(NamedTuple):
    """A number, cast to float32, is above a border."""

    column: int
    border: float


class Equals(NamedTuple):
    """A category has this hash."""

    column: int
    hash: int


class Counter(NamedTuple):
    """A statistic of the training rows that agree with a row in these columns and these tests."""

    kind: str
    columns: tuple[int, ...]
    tests: tuple[Above | Equals, ...]
    counts: "Counts"

    @property
    def weights(self) -> list[int]:
        """The factor of each column, and then of each test, in a key."""
        count = len(self.columns) + len(self.tests)
        return [pow(_MULTIPLIER, count + 1 - k, 1 << 64) for k in range(count)]

    def axes(self, hashes: Mapping[int, np.ndarray]) -> list[np.ndarray]:
        """Return the values that each column, and then each test, can take."""
        return [*(hashes[column] for column in self.columns), *[np.arange(2)] * len(self.tests)]

    def entries(self, hashes: Mapping[int, np.ndarray]) -> np.ndarray:
        """Return, for every combination on the `axes`, its place in the table or else -1."""
        wanted, keys = combined_keys(self.axes(hashes), self.weights), self.counts.keys
        places = keys.searchsorted(wanted)
        found = (np.append(keys, np.uint64(0))[places] == wanted) & (places < len(keys))
        return np.where(found, places, -1)


class Counts:
    """A counter's table. It is equal only to itself, so that a `Counter` can be a key."""

    def __init__(self, keys: np.ndarray, values: np.ndarray, denominator: int) -> None:
        order = keys.argsort()
        self.keys = keys[order]
        # By key: a count for each class; or a sum and a count; or one count, out of `denominator`.
        self.values, self.denominator = values[order], denominator


class CounterAbove(NamedTuple):
    """`((hits + prior_numerator) / (total + prior_denominator) + shift) * scale > border`."""

    counter: Counter
    target_border: int
    prior_numerator: float
    prior_denominator: float
    shift: float
    scale: float
    border: float

    def holds(self) -> np.ndarray:
        """Answer for each entry of the table, and last for a key that it lacks, in float32."""
        kind, counts, at = self.counter.kind, self.counter.counts, self.target_border
        values = np.vstack([counts.values, np.zeros((1, counts.values.shape[1]))])
        if kind in MEANS:
            hits, total = values.T
        elif kind in FREQUENCIES:
            hits, total = values[:, 0], np.full(len(values), counts.denominator)
        else:
            hits = values[:, at] if kind == "Buckets" else values[:, at + 1 :].sum(axis=1)
            total = values.sum(axis=1)
        numerator, denominator, shift, scale, border = np.array(self[2:], np.float32)
        with np.errstate(all="ignore"):
            share = (hits.astype(np.float32) + numerator) / (total.astype(np.float32) + denominator)
            return (share + shift) * scale > border


Condition = Above | Equals | CounterAbove


def combined_keys(axes: Sequence[np.ndarray], weights: Sequence[int]) -> np.ndarray:
    """Return the key of every combination of the values on these axes."""
    if prod(map(len, axes)) > MOST_COMBINATIONS:
        raise Unsupported(TOO_MANY)
    terms = (
        axis.astype(np.int64).view(np.uint64) * np.uint64(weight)
        for axis, weight in zip(axes, weights, strict=True)
    )
    return np.asarray(reduce(np.add.outer, terms, np.zeros((), np.uint64)))
