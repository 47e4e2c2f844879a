"""Models that rank stored rows by affine scores, and let the top rows vote.

Half the squared distance from `x` to a row `p` is `|x|^2 / 2 - (p @ x - |p|^2 / 2)`. The first term
is the same for every row, so the nearest rows are those with the highest affine score. The same
holds for any Euclidean metric after a linear map, and for cosine similarity.

A proof is a run of int32 steps, with float64 weights taken in order (docs/neighbours.md):

    proof = count, anchor * count, node
    node  = row, node, node        the row has a seat; the row has none
          | LEAF - count, core * count
    core  = count, (above, below) * count        with `count` weights, unless count is 1
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from standoff._preprocess.inputs import InputMap
from standoff._search.task import Task
from standoff._search.vectors import Stored, stored

LEAF = -1

_PRODUCT_BYTES = 1 << 28  # for all threads together
_CACHED_BYTES = 1 << 22  # a narrow model's products are bound by memory, so they are kept small
_BLOCK_WORK = 1e11  # a product cannot be interrupted, and Ctrl-C must not wait for long


def most_walls(width: int) -> int:
    """Return the most pairs in one core. The error bounds count on it."""
    return min(width + 4, 512)


@dataclass(frozen=True, eq=False, kw_only=True)
class Rounding:
    """How far a score, as the model or as we compute it, can be from its exact value.

    With `t = |units * (x - origin)|`, row `i` is off by at most

        rows[i] + constant + linear * t + quadratic * t^2 + relative * (ceiling(x) - score_i(x))

    where `ceiling(x) = (x - origin) @ metric @ (x - origin) / 2`, so that the last bracket is half
    a squared distance. docs/rounding.md derives each term.
    """

    rows: np.ndarray
    units: np.ndarray
    constant: float = 0.0
    linear: float = 0.0
    quadratic: float = 0.0
    relative: float = 0.0
    metric: np.ndarray | None = None  # None for `diag(units^2)`
    single: bool = False  # much of it is there only because the model is given float32


@dataclass(frozen=True, eq=False, kw_only=True)
class KnnModel:
    """Row `i` scores `(slopes[i] - shift) @ (x - origin) + intercepts[i]`; `x` is its features."""

    method: ClassVar = "ranking"
    norms: ClassVar = ("l2", "l1", "linf")
    closes: ClassVar = True

    inputs: InputMap
    slopes: Any  # (n, width) float64, dense or CSR
    shift: np.ndarray
    origin: np.ndarray
    intercepts: np.ndarray
    lengths: np.ndarray  # at least |(slopes[i] - shift) / units|
    extent: float  # how far from `origin` the data reach
    limit: float  # with a feature beyond this, the model's distances may overflow
    labels: np.ndarray  # (n,) int32
    class_sizes: np.ndarray
    classes: np.ndarray  # as the user spelled them; then the abstention, if the model has one
    n_neighbors: int
    quorum: int
    vote_offset: int = 0  # see `Vote`
    rounding: Rounding
    fingerprint: str
    examples: Any  # features of each row's class, from which a search by queries can start

    def proves_labels(self, task: Task) -> bool:
        return task.bounds_show_labels

    @property
    def is_constant(self) -> bool:
        return bool(self.class_sizes[0] == len(self.labels))

    @property
    def rows(self) -> Stored:
        return stored(self.slopes, self.shift)

    @property
    def products_per_input(self) -> int:
        """One for the input, and one for each anchor that it usually has."""
        return 2 + self.n_neighbors // 2

    def block_size(self, itemsize: int, threads: int) -> int:
        """Return how many inputs one thread should multiply by the slopes at a time."""
        count, width = self.slopes.shape
        room = min(_PRODUCT_BYTES / threads, _CACHED_BYTES * max(1, (width / 32) ** 2))
        products = min(room / itemsize, _BLOCK_WORK / (itemsize * width)) / count
        return int(np.clip(products / self.products_per_input, 1, 256))
