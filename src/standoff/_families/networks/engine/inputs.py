"""The inputs within a radius of a row, and the least of linear functions over them.

Under L2, L1 and L0 that is the knapsack of `bounds/region.py`. A category counts only in the box:
once the radius pays for changing it, it is free.
"""

from typing import NamedTuple

import numpy as np

from standoff._core.jit import entry
from standoff._core.structs import pointer_to
from standoff._domains.rules import L1, L2, Rules
from standoff._families.networks.bounds.region import Region, knapsack_bound, new_region

_OUTWARD = 1 + 1e-11


class Inputs(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    row: np.ndarray
    rules: Rules | None = None  # with none, it is the whole box
    radius: float = np.inf

    @classmethod
    def around(
        cls, row: np.ndarray, floor: np.ndarray, ceiling: np.ndarray, rules: Rules, radius: float
    ) -> "Inputs":
        """Intersect the limits with the ball's bounding box. Several rows give several boxes."""
        reach, costs = radius * _OUTWARD, rules.costs
        extent = np.where(rules.integer, np.floor(reach * rules.scale), reach * rules.scale)
        if rules.norm == "l0":
            extent = np.full_like(extent, np.inf if reach >= 1 else 0.0)
        for members, _ in rules.groups:
            cost = min(costs.category[members].min(), costs.blank[members].min())
            extent[members] = np.inf if reach >= cost else 0.0
        extent = extent + (extent > 0) * abs(row) * 2.0**-51
        low, high = np.maximum(floor, row - extent), np.minimum(ceiling, row + extent)
        is_box = rules.norm in ("linf", "patch") or radius in (0, np.inf)
        return cls(low, high, row, None if is_box else rules, reach)

    def minimise(self, coefs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a lower bound on each column's function, and a point that nearly reaches it."""
        points = np.where(coefs > 0, self.low[:, None], self.high[:, None])
        if (rules := self.rules) is None:
            return np.einsum("ij,ij->j", coefs, points), points
        base = np.where(rules.grouped, points.T, self.row)
        moves = points.T - base
        units = abs(moves) + (moves == 0) if rules.norm == "l0" else rules.scale
        gains, amounts = (
            np.array(a, order="C") for a in (abs(coefs.T) * units, abs(moves) / units)
        )
        budget = self.radius**2 if rules.norm == "l2" else self.radius
        ball = new_region(len(self.row))._replace(norm=L2 if rules.norm == "l2" else L1)  # type: ignore[attr-defined]
        gained = np.empty(len(gains))
        _knapsacks(ball, budget, gains, amounts, gained)
        least = np.einsum("ij,ji->j", coefs, base) - gained
        return least, (base + np.sign(moves) * amounts * units).T


@entry
def _knapsacks(
    ball: Region, budget: float, gains: np.ndarray, amounts: np.ndarray, gained: np.ndarray
) -> None:
    """Bound each line's gain, and leave in `amounts` what is taken."""
    r = pointer_to(ball)
    r.budget = budget
    for line in range(len(gains)):
        count = 0
        for k in range(gains.shape[1]):
            r.gains[count], r.amounts[count], r.items[count] = gains[line, k], amounts[line, k], k
            count += (gains[line, k] > 0) & (amounts[line, k] > 0)
            amounts[line, k] = 0.0
        gained[line] = knapsack_bound(r, count) if count else 0.0
        for at in range(count):
            amounts[line, r.items[at]] = r.amounts[at]
