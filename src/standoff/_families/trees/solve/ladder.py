"""One row: searches at rising radii, until a proof meets the nearest flip found."""

import numpy as np
from numba import int64

from standoff._core.jit import kernel
from standoff._domains.rules import L0, L2, LINF
from standoff._families.trees.grid import fill_costs
from standoff._families.trees.solve.branching import aim, search
from standoff._families.trees.solve.climbing import climb
from standoff._families.trees.solve.narrowing import narrow
from standoff._families.trees.solve.points import edge_taken, surplus, tally
from standoff._families.trees.solve.state import CLOSED, NO_MEMORY, NO_TIME, OPEN, Search
from standoff._search.task import UNKNOWN

# The first radius, as a share of the distance to a typical split. It doubles while that is cheap.
_FIRST_SHARE, _CHEAP = 0.12, 1e5
# A search that takes more work than this, and than some times all before it, gets a smaller radius.
_ALLOWANCE, _ALLOWANCE_TIMES = 3e5, 2
_GROWTH, _LEAST_EFFORT = 4.0, 5e4  # of the work, from one finished search to the next
_ATTACK_PATIENCE = 3


@kernel
def solve_row(s: Search, row: np.ndarray, low: np.ndarray, high: np.ndarray, goal: float) -> int:
    """Return how the search ended. `goal` is a cost just over the caller's budget, or infinite."""
    s.upper, s.work, s.climbed = np.inf, 0, 0
    fill_costs(s.grid, row, low, high, s.costs, s.missing)
    farthest, nearest = _stand_still(s)
    doubt = tally(s)
    for c in range(len(s.proven)):
        is_rival = c != s.label and (s.target == UNKNOWN or c == s.target)
        s.proven[c], s.units[c] = 0.0 if is_rival else np.inf, np.inf
        s.attacked[c] = False
        s.proof_spans[c, 0] = s.proof_spans[c, 1] = 0
        # Until a rival has been tried, its effort only says how far behind it is.
        s.stride[c], s.effort[c] = np.inf, -surplus(s, c, s.label, doubt) - 2.0**52
    return _climb_ladder(s, goal, nearest, farthest)


@kernel
def _stand_still(s: Search) -> tuple[float, float]:
    """Put `s.point` at the row. Return the greatest cost of any change, and the least above 0."""
    starts, farthest, nearest = s.grid.cell_starts, 0.0, np.inf
    whole = True
    for k in range(len(s.point)):
        s.point[k], dearest = starts[k], 0.0
        for c in range(starts[k], starts[k + 1]):
            cost = s.costs[c]
            s.point[k] = c if cost < s.costs[s.point[k]] else s.point[k]
            dearest = max(dearest, cost if cost < np.inf else 0.0)
            whole &= cost == np.floor(cost)
            nearest = min(nearest, cost if cost > 0 else np.inf)
        farthest = max(farthest, dearest) if s.grid.norm == LINF else farthest + dearest
    s.whole_costs = whole
    return farthest, nearest


@kernel
def _climb_ladder(s: Search, goal: float, nearest: float, farthest: float) -> int:
    ended = CLOSED
    if goal == np.inf and s.grid.norm != L0:
        ended = _scout(s, _weakest_proof(s), farthest)
    eager = goal == np.inf  # a budget may be decided with no attack at all
    while True:
        rival = _weakest_proof(s)
        if _is_settled(s, rival, goal):
            return CLOSED
        if s.upper == np.inf and (eager or ended != CLOSED) and not s.attacked[rival]:
            _attack(s, rival)
            if _is_settled(s, rival, goal):
                return CLOSED
        if ended in (NO_TIME, NO_MEMORY):
            return ended
        radius = _next_radius(s, rival, min(s.upper, goal), nearest, farthest)
        allowance = _ALLOWANCE + _ALLOWANCE_TIMES * s.work * (s.effort[rival] >= 0)
        ended = _try_radius(s, rival, radius, farthest, allowance)


@kernel
def _is_settled(s: Search, rival: int, goal: float) -> bool:
    enough = goal if goal < np.inf and goal <= s.upper else s.upper * (1 - 2e-5)
    return s.proven[rival] >= enough or s.upper < goal < np.inf or s.effort[rival] == np.inf


@kernel
def _scout(s: Search, rival: int, farthest: float) -> int:
    """Widen a small radius until it holds a flip. Little of the model is in reach of one."""
    size, ended = _FIRST_SHARE * _typical_crossing(s), CLOSED
    while ended == CLOSED and s.upper == np.inf and s.proven[rival] < np.inf and size > 0:
        cost = _radius_of(s, rival, size)
        ended = _try_radius(s, rival, cost if cost < farthest else np.inf, farthest, _ALLOWANCE)
        size = _size(s, cost) * 2 * (s.effort[rival] < _CHEAP)
    return ended


@kernel
def _typical_crossing(s: Search) -> float:
    """Return a mean of the distances to the splits on the row's paths, which favours short ones."""
    grid, whole, total, count = s.grid, s.whole, 0.0, 0
    for t in range(whole.trees):
        node = grid.roots[t]
        while node >= 0 and not s.missing[grid.column[node]]:
            cut, own = whole.cut[node], s.point[grid.column[node]]
            cost = s.costs[cut - (own >= cut > 0)]
            if cost < np.inf:
                total, count = total + np.sqrt(_size(s, cost)), count + 1
            node = whole.child[edge_taken(whole, node, own)]
    return (total / max(count, 1)) ** 2


@kernel
def _try_radius(s: Search, rival: int, radius: float, farthest: float, allowance: float) -> int:
    """Search under a radius, keep any proof, and choose the next stride."""
    started, first_step = s.work, s.written
    aim(s, rival, radius)
    ended = search(s, allowance)
    reached = max(_size(s, min(radius, s.upper, farthest)) - _size(s, s.proven[rival]), 0.0)
    if ended != CLOSED:
        s.stride[rival], s.effort[rival] = reached / 2, max(s.effort[rival], 0.0)
        s.written = first_step
        return ended
    _pace(s, rival, reached, s.work - started)
    if s.radius > s.proven[rival]:
        s.proven[rival], s.units[rival] = s.radius, s.unit
        s.proof_spans[rival, 0], s.proof_spans[rival, 1] = first_step, s.written
    if s.radius < radius <= 2 * s.upper:
        s.effort[rival] = np.inf  # only the rounding of costs to steps is left
    return ended


@kernel
def _radius_of(s: Search, rival: int, size: float) -> float:
    cost = size * size if s.grid.norm == L2 else size
    return max(np.rint(cost), np.floor(s.proven[rival]) + 1) if s.whole_costs else cost


@kernel
def _weakest_proof(s: Search) -> int:
    weakest = 0
    for c in range(len(s.proven)):
        if (s.proven[c], s.effort[c]) < (s.proven[weakest], s.effort[weakest]):
            weakest = c
    return weakest


@kernel
def _attack(s: Search, rival: int) -> None:
    """Climb from the row itself, with the whole model in reach."""
    s.attacked[rival] = True
    aim(s, rival, np.inf)
    level = s.level
    if narrow(s, int64(0)) == OPEN:
        for j in range(level.columns):
            own = level.starts[j]
            for c in range(level.starts[j], level.starts[j + 1]):
                own = c if s.costs[level.cheapest[c]] < s.costs[level.cheapest[own]] else own
            s.at[level.name[j]] = own
        climb(s, level, int64(_ATTACK_PATIENCE))


@kernel
def _size(s: Search, cost: float) -> float:
    return np.sqrt(cost) if s.grid.norm == L2 else cost


@kernel
def _next_radius(s: Search, rival: int, top: float, nearest: float, farthest: float) -> float:
    proven, stride = _size(s, s.proven[rival]), s.stride[rival]
    if proven + 1.5 * stride >= _size(s, min(top, farthest)):
        return top
    size = proven + max(stride, 1e-4 * proven)
    return min(top, max(_radius_of(s, rival, size), nearest))


@kernel
def _pace(s: Search, rival: int, stride: float, effort: int) -> None:
    """Choose the next stride so that the effort grows by a steady factor."""
    growth = max(effort, _LEAST_EFFORT) / max(s.effort[rival], _LEAST_EFFORT)
    factor = np.log(_GROWTH) / np.log(max(growth, 1.01))
    if s.effort[rival] <= 0:
        factor = 0.5
    s.stride[rival], s.effort[rival] = stride * min(max(factor, 0.3), 1.5), effort
