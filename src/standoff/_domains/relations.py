"""A threat's `rules` over coordinates: linear inequalities, and the formulas of derived columns."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from standoff._core.roundoff import LARGEST

if TYPE_CHECKING:
    from standoff._domains.followers import Formula

# A proof allows this many times a rule's `error`: for the tolerance, for the rounding with which a
# witness is compared against it, and for the proof's own sums.
PROOF_ERRORS = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class Relations:
    """Inequality `r` says `matrix[r] @ x <= limit[r]`, where derived coordinates hold their values.

    An equation is two of them. One holds if it is off by at most the share `error` of its terms'
    sizes. It does not apply while a column in it is blank: where a coordinate of `lifts[r]` is 1.
    """

    matrix: np.ndarray
    limit: np.ndarray  # minus infinity where only each row's own value is the limit
    error: np.ndarray
    lifts: np.ndarray
    places: np.ndarray  # among the threat's rules; `~position` for a limit on a derived column
    formulas: tuple["Formula", ...] = ()

    @classmethod
    def none(cls, width: int) -> "Relations":
        matrix, line = np.empty((0, width)), np.empty(0)
        return cls(matrix=matrix, limit=line, error=line, lifts=matrix > 0, places=line.astype(int))

    def only(self, kept: np.ndarray) -> "Relations":
        names = ("matrix", "limit", "error", "lifts", "places")
        return replace(self, **{name: getattr(self, name)[kept] for name in names})

    def apart_from(self, coordinates: np.ndarray) -> "Relations":
        """Drop the inequalities on these coordinates. That allows more, so a bound still holds."""
        return self.only(np.count_nonzero(self.matrix[:, coordinates], axis=1) == 0)

    def limits(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's limits. Where it is over one, as by rounding, it may stay that far."""
        sums, _, lifted = self.sums(rows)
        unset = np.where(np.isinf(self.limit), np.inf, self.limit)
        return np.where(lifted, unset, np.fmax(sums, self.limit))

    def excess(self, points: np.ndarray, limits: np.ndarray, error: float = 0.0) -> np.ndarray:
        """Return how far each point is over each limit; 0 if it obeys, give or take this share."""
        sums, sizes, lifted = self.sums(points)
        with np.errstate(invalid="ignore"):
            over = sums - limits
            obeys = lifted | (over <= np.maximum(self.error, error) * (sizes + abs(limits)))
        return np.where(obeys | np.isinf(limits), 0.0, over)

    def undefined(self, points: np.ndarray) -> np.ndarray:
        """Mark the points at which a derived column would divide by 0, or be blank and cannot."""
        wrong = np.zeros(len(points), bool)
        for formula in self.formulas:
            values = formula.at(points)
            wrong |= np.where(np.isnan(values), formula.flag < 0, abs(values) >= LARGEST)
        return wrong

    def sums(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the left sides, the sums of their terms' sizes, and where they are lifted."""
        if self.formulas:
            points = points.copy()
            for formula in self.formulas:
                formula.store(points, formula.at(points))
        # A sparse product adds in one order, whatever else is in the batch.
        matrix, sizes, lifts = self._sparse
        return (matrix @ points.T).T, (sizes @ abs(points.T)).T, (lifts @ points.T).T > 0

    @cached_property
    def _sparse(self) -> list[sparse.csr_array]:
        return [sparse.csr_array(a) for a in (self.matrix, abs(self.matrix), 1.0 * self.lifts)]
