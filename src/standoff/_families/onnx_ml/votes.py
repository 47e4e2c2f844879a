"""Ties in a forest that is added up in float32.

Fully grown trees give whole votes, so many rows lie next to an exact tie. A vote is a weight such
as 0.01, which float32 does not hold, and onnxruntime shares the trees out among its threads. So
fifty of them add up to 0.4999998 on one thread, and may come to 0.50000006 on two. A tie is decided
here only if every order of summation that the runtime may use decides it the same way.
"""

import math
from dataclasses import dataclass

import numpy as np

from standoff._core.roundoff import SINGLE
from standoff._families.trees.form import LARGEST_VALUE, Scores
from standoff._families.trees.read.aggregation import Cutoff, Sum
from standoff._families.trees.read.nodes import Nodes

_MOST_TREES = 2000


@dataclass(frozen=True, kw_only=True)
class Votes(Sum):
    """A sum with no base score, but for a cut. The label is the largest, with ties to the first."""

    is_serial: bool

    def fixed_point(self, nodes: Nodes, cutoff: Cutoff | None) -> Scores:
        values, count, vote = nodes.values, len(nodes.roots), nodes.values.max()
        is_whole = ((values == 0) | (values == vote)).all(axis=1)
        is_forest = values.min() >= 0 < vote and is_whole.mean() > 0.5 and count <= _MOST_TREES
        if count == 1 and values.shape[1] == 1:  # nothing is added, so each leaf has a label
            return self._exact(LARGEST_VALUE * (values > self.base[0]), [0, 0], 0 * is_whole)
        if count == 1:
            labels = np.eye(values.shape[1])[values.argmax(axis=1)]
            return self._exact(LARGEST_VALUE * labels, 0 * self.base, 0 * is_whole)
        if not is_forest:
            return super().fixed_point(nodes, cutoff)
        least, most = _sums(np.float32(vote), count, self.is_serial)
        base, unit = np.zeros(len(self.base)), LARGEST_VALUE / vote
        if values.shape[1] == 1:
            cut = self.base[0]
            needed = most.searchsorted(cut, "right")
            if not 0 < needed == least.searchsorted(cut, "right") <= count:
                return super().fixed_point(nodes, cutoff)
            base[0] = np.clip(cut * unit, (needed - 1) * LARGEST_VALUE, needed * LARGEST_VALUE - 1)
            # No weight is negative, so a sum that ends near the cut is no larger on the way.
            error = 1.01 * count * SINGLE * cut * unit + abs(base[0] - cut * unit)
        elif np.array_equal(least, most):
            error = 2.02 * (count + 4) * SINGLE * count * LARGEST_VALUE
        else:
            return super().fixed_point(nodes, cutoff)
        # A row that reaches any other leaf is allowed the whole error there.
        return self._exact(np.rint(values * unit), np.rint(base), ~is_whole * math.ceil(error + 2))

    def _exact(self, values: np.ndarray, base: np.ndarray | list[int], error: np.ndarray) -> Scores:
        return Scores(values, self.outputs, np.asarray(base), error, 0)


def _sums(vote: np.float32, count: int, is_serial: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest float32 sum of so many votes, for each number of them."""
    least = np.append(np.float32(0), np.full(count, vote).cumsum(dtype=np.float32))
    most = least.copy()
    for k in () if is_serial else range(2, count + 1):
        least[k] = (least[1:k] + least[k - 1 : 0 : -1]).min()
        most[k] = (most[1:k] + most[k - 1 : 0 : -1]).max()
    return least.astype(float), most.astype(float)
