"""A lower bound on the injected rows that flip a vote of k nearest neighbours.

Wherever they lie, `j` injected rows in the top k leave the rest of it to the `k - j` nearest stored
rows, as Jia, Liu, Cao and Gong (2022) observe. Giving all of them one label is never worse than
mixing labels, so it is enough to try each `j` and each label. Stored rows whose distances rounding
cannot tell apart are ranked in the attacker's favour.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import pairwise_distances

from standoff._core.jit import entry
from standoff._core.structs import pointer_to
from standoff._families.neighbors.vote import Vote, spare_votes


@dataclass(frozen=True, eq=False, kw_only=True)
class NeighborVotes:
    points: Any  # float64 features of the training rows, dense or CSR
    labels: np.ndarray
    classes: int
    n_neighbors: int
    quorum: int
    order: float  # of the distance; 0 for cosine
    unit: float  # the rounding of one operation in the model's search
    # A ball tree also measures distances to its nodes, which lie as far out as any row may.
    outermost: float

    def fewest(self, row: Any, label: int, target: int, allowed: np.ndarray) -> tuple[float, int]:
        """Bound the added rows that flip one row of features. Name the label that comes closest."""
        low, high = self._distances(row)
        n_neighbors = self.n_neighbors
        near = np.flatnonzero(low <= np.partition(high, n_neighbors - 1)[n_neighbors - 1])
        low, high, labels = low[near], high[near], self.labels[near]
        lows, highs = np.append(np.sort(low), np.inf), np.append(-np.inf, np.sort(high))
        # From outside the top k, an added row may still change how the model breaks a tie.
        for added in range(n_neighbors + 1):
            kept = n_neighbors - added
            sure = np.bincount(labels[high < lows[kept]], minlength=self.classes)
            tied = np.bincount(labels[low <= highs[kept]], minlength=self.classes) - sure
            for code in allowed[np.argsort(-sure[allowed], kind="stable")].tolist():
                inside = sure + added * (np.arange(self.classes) == code)
                if _can_flip(Vote(n_neighbors, self.quorum, target, sure, inside, tied, label, 0)):
                    return max(added, 1), code
        return np.inf, int(allowed[0])

    def checksum(self) -> np.ndarray:
        """Return numbers that stand for the labelled rows, in whatever order those come."""
        weights = np.random.default_rng(0).uniform(1, 2, self.points.shape[1])
        sums = self.points @ weights, abs(self.points) @ weights
        return np.concatenate([own[np.lexsort((own, self.labels))] for own in sums])

    def _distances(self, row: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return a range for each distance, or its square, that holds the model's and ours."""
        error = 16 * (self.points.shape[1] + 64) * self.unit
        if self.order == 0:
            distances = pairwise_distances(row, self.points, "cosine")[0]
            is_tiny = np.minimum(self._lengths, _lengths(row, 2)) < 1e-5  # and is not normalised
            is_zero = np.minimum(self._lengths, _lengths(row, 2)) == 0
            error += 2.0 * (is_tiny & ~is_zero)
            return distances - error, distances + error
        reach = self._lengths.clip(self.outermost) + _lengths(row, self.order)
        floor = self.points.shape[1] * (1e-36 if self.unit > 1e-9 else 1e-300)  # for underflow
        if self.order == 2:
            distances = pairwise_distances(row, self.points, "euclidean")[0] ** 2
            error = error * reach**2 + floor
        else:
            name = "manhattan" if self.order == 1 else "minkowski"
            power = {} if self.order == 1 else {"p": self.order}
            distances = pairwise_distances(row, self.points, name, **power)[0]
            error = error * reach + floor ** (1 / (1 if self.order == np.inf else self.order))
        return distances - error, distances + error

    @cached_property
    def _lengths(self) -> np.ndarray:
        return _lengths(self.points, self.order or 2)


def _lengths(rows: Any, order: float) -> np.ndarray:
    return (sparse.linalg.norm if sparse.issparse(rows) else np.linalg.norm)(rows, order, axis=1)


@entry
def _can_flip(vote: Vote) -> bool:
    return spare_votes(pointer_to(vote)) >= 0
