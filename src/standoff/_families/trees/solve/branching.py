"""Branch and bound: whether one rival can win at less than a given cost."""

import numpy as np
from numba import int64

from standoff._core.jit import kernel, now
from standoff._domains.rules import LINF
from standoff._families.trees.grid import BUDGET_BITS, CLOSE, TRIM, budget_under, steps_of
from standoff._families.trees.solve.climbing import climb
from standoff._families.trees.solve.narrowing import narrow
from standoff._families.trees.solve.parting import choose_branch
from standoff._families.trees.solve.points import place_point, toughest_holder
from standoff._families.trees.solve.relaxation import relax
from standoff._families.trees.solve.state import (
    CLOSED,
    DEAD,
    NO_MEMORY,
    NO_TIME,
    OPEN,
    SPENT,
    Level,
    Search,
)
from standoff._families.trees.solve.writing import write_bound, write_branch

_FIRST_ROUND, _LATER_ROUND = 20, 10  # subgradient steps: from no tolls, and from the parent's
_ENOUGH_TRIMMED = 0.2  # with this share of its cells gone, a box is bounded again and not parted
_CLIMBING_SHARE, _CLIMBING_PATIENCE = 0.1, 4


@kernel
def aim(s: Search, rival: int, radius: float) -> None:
    """Set up the search for changes that cost less than `radius`."""
    s.rival, s.holder, s.radius, s.unit = rival, s.label, radius, np.inf
    if radius < np.inf:
        s.unit = 2.0 ** (np.floor(np.log2(radius * (1 + 1e-9))) + 1 - BUDGET_BITS)
    steps, costs, unit, bits = s.whole.steps, s.costs, s.unit, 0
    for c in range(len(costs)):
        steps[c] = min(steps_of(costs[c], unit, radius), DEAD)
        bits |= steps[c] & (DEAD - 1)
    s.bits, s.budget = bits, budget_under(radius, unit, bits)


@kernel
def search(s: Search, allowance: float) -> int:
    """Rule out every point within the budget, which shrinks below each flip that turns up."""
    frames, depth, until, upper = s.frames, 0, s.work + allowance, s.upper
    while True:
        if s.halt[0] or now() > s.deadline:
            return NO_TIME
        if s.work > until:
            return SPENT
        # Under L-infinity each flip is barely inside the radius, so bisection gets there sooner.
        if s.grid.norm == LINF and 1.2 * s.proven[s.rival] < s.upper < upper:
            return SPENT
        state = narrow(s, depth)
        if state == CLOSED:
            write_bound(s, CLOSE, 0, 0)
        elif state == OPEN:
            depth += 1
            state = _settle(s, s.level)
        if state == NO_MEMORY:
            return NO_MEMORY
        if state == CLOSED:
            while depth > 0 and not frames.pending[depth]:
                depth -= 1
            if depth == 0:
                return CLOSED
            frames.pending[depth], frames.inside[depth] = 0, 1 - frames.inside[depth]
            s.holder = frames.holder[depth]


@kernel
def _settle(s: Search, level: Level) -> int:
    """Close the level, or else say in its frame which part of it to search next."""
    budget, rate = s.budget, s.frames.rate
    bound = relax(s, level, int64(_FIRST_ROUND if level.depth == 1 else _LATER_ROUND))
    if bound < s.needed:
        write_bound(s, CLOSE, level.splits, rate[level.depth])
        return CLOSED
    if s.budget < budget:
        if s.grid.norm != LINF:
            climb(s, level, int64(_CLIMBING_PATIENCE))
        return OPEN
    if s.contested:
        place_point(s, level)
        s.holder = toughest_holder(s)[0]
    trimmed = _trim(s, level, bound - s.needed)
    if trimmed:
        write_bound(s, TRIM, level.splits, rate[level.depth])
    if trimmed < _ENOUGH_TRIMMED * level.starts[level.columns] and choose_branch(s, level):
        write_branch(s, level)
    if s.climbed < _CLIMBING_SHARE * s.work:
        climb(s, level, int64(_CLIMBING_PATIENCE))
    return OPEN


@kernel
def _trim(s: Search, level: Level, spare: int) -> int:
    """Rule out the cells that would take the bound under the gain needed. Return how many."""
    count = 0
    for j in range(level.columns):
        least = s.worth[s.at[level.name[j]]] - spare
        for c in range(level.starts[j], level.starts[j + 1]):
            if s.worth[c] < least:
                level.steps[c], count = DEAD, count + 1
    return count
