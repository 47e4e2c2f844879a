"""The radius search of one row: verification queries, until a proof meets the cheapest flip found.

A small radius, at which little of the model is in reach, doubles until it holds a flip. Then the
target class with the weakest proof is always queried next. A query goes straight to the incumbent's
cost where that is cheap, and otherwise deepens iteratively, as `_search/radius.py` describes.
Radii are costs; steps between them are sizes, so square roots under L2.
"""

import numpy as np
from numba import int64

from standoff._core.jit import kernel, smaller
from standoff._domains.rules import L0, L2, LINF
from standoff._families.trees.solve.attack import edge_taken, fill_scores, local_search, surplus
from standoff._families.trees.solve.branching import branch_and_bound, start_query
from standoff._families.trees.solve.presolve import make_child
from standoff._families.trees.solve.state import CLOSED, OPEN, OUT_OF_MEMORY, OUT_OF_TIME, Search
from standoff._search.radius import next_radius, next_step
from standoff._search.task import UNKNOWN

# The first radius, as a share of the distance to a typical split. It doubles while that is cheap.
_FIRST_SHARE, _CHEAP = 0.12, 1e5
# A query that takes more work than this, plus some times all before it, gets a smaller radius.
_WORK_LIMIT, _WORK_LIMIT_TIMES = 3e5, 2
_GROWTH, _LEAST_WORK = 4.0, 5e4  # from one finished query to the next
_ATTACK_PATIENCE = 3
_TIE = 1e-5  # costs within this share of each other count as one, and twice it settles a class


@kernel
def solve_row(s: Search, wanted: int, goal: float) -> int:
    """Return how the search ended, given the target class or UNKNOWN.

    `goal` is a cost just over the caller's budget, or infinite.
    """
    progress, primal, label, ended = s.progress, s.primal, s.row.label, CLOSED
    primal.upper, primal.work, s.work = np.inf, 0, 0
    nearest, farthest = _start_at_row(s)
    error = fill_scores(s)
    for c in range(len(progress.proven)):
        progress.proven[c] = 0.0 if c != label and (wanted == UNKNOWN or c == wanted) else np.inf
        progress.unit[c], progress.step[c], progress.attacked[c] = np.inf, np.inf, False
        progress.span[c, 0] = progress.span[c, 1] = 0
        progress.work[c] = -surplus(s, c, label, error) - 2.0**52  # the runner-up goes first
    eager = goal == np.inf  # a budget may be decided with no attack at all
    if eager and s.grid.norm != L0:
        ended = _double_radius(s, _weakest_target(s), farthest)
    while True:
        target = _weakest_target(s)
        if _is_settled(s, target, goal):
            return CLOSED
        if primal.upper == np.inf and (eager or ended != CLOSED) and not progress.attacked[target]:
            _attack(s, target)
            if _is_settled(s, target, goal):
                return CLOSED
        if ended in (OUT_OF_TIME, OUT_OF_MEMORY):
            return ended
        top = goal if goal <= primal.upper else _snapped(s, primal.upper)
        radius = _choose_radius(s, target, top, nearest, farthest)
        work_limit = _WORK_LIMIT + _WORK_LIMIT_TIMES * s.work * (progress.work[target] >= 0)
        ended = _query(s, target, radius, farthest, work_limit)


@kernel
def _start_at_row(s: Search) -> tuple[float, float]:
    """Make the row the candidate. Return the least cost above 0, and the greatest of any point."""
    starts, costs, cells = s.grid.cell_starts, s.row.costs, s.primal.cells
    nearest, farthest, integer = np.inf, 0.0, True
    for k in range(len(cells)):
        cells[k], dearest = starts[k], 0.0
        for c in range(starts[k], starts[k + 1]):
            cost = costs[c]
            cells[k] = c if cost < costs[cells[k]] else cells[k]
            dearest = max(dearest, cost if cost < np.inf else 0.0)
            integer &= cost == np.floor(cost)
            nearest = min(nearest, cost if cost > 0 else np.inf)
        farthest = max(farthest, dearest) if s.grid.norm == LINF else farthest + dearest
    s.row.integer_costs = integer
    return nearest, farthest


@kernel
def _weakest_target(s: Search) -> int:
    proven, work, weakest = s.progress.proven, s.progress.work, 0
    for c in range(len(proven)):
        if (proven[c], work[c]) < (proven[weakest], work[weakest]):
            weakest = c
    return weakest


@kernel
def _is_settled(s: Search, target: int, goal: float) -> bool:
    progress, upper = s.progress, s.primal.upper
    enough = goal if goal < np.inf and goal <= upper else upper * (1 - 2 * _TIE)
    broken = upper < goal < np.inf and s.row.stops_at_flip
    return progress.proven[target] >= enough or broken or progress.work[target] == np.inf


@kernel
def _double_radius(s: Search, target: int, farthest: float) -> int:
    progress, size, ended = s.progress, _FIRST_SHARE * _typical_distance(s), CLOSED
    while ended == CLOSED and progress.proven[target] < s.primal.upper == np.inf and size > 0:
        radius = _radius_of(s, target, size)
        ended = _query(s, target, radius if radius < farthest else np.inf, farthest, _WORK_LIMIT)
        size = _size(s, radius) * 2 * (progress.work[target] < _CHEAP)
    return ended


@kernel
def _typical_distance(s: Search) -> float:
    """Return a mean of the distances to the splits on the row's paths, which favours short ones."""
    grid, root, total, count = s.grid, s.root, 0.0, 0
    for t in range(root.trees):
        node = grid.roots[t]
        while node >= 0 and not s.row.missing[grid.column[node]]:
            turn, own = root.first_break[node], s.primal.cells[grid.column[node]]
            cost = s.row.costs[turn - (own >= turn > 0)]
            if cost < np.inf:
                total, count = total + np.sqrt(_size(s, cost)), count + 1
            node = root.child[edge_taken(root, node, own)]
    return (total / max(count, 1)) ** 2


@kernel
def _attack(s: Search, target: int) -> None:
    """Run the local search from the row itself, with the whole model in reach."""
    sub, costs, s.progress.attacked[target] = s.sub, s.row.costs, True
    start_query(s, target, np.inf)
    if make_child(s, int64(0)) == OPEN:
        for j in range(sub.columns):
            own = sub.starts[j]
            for c in range(sub.starts[j], sub.starts[j + 1]):
                own = c if costs[sub.cheapest[c]] < costs[sub.cheapest[own]] else own
            s.primal.sub_cells[sub.grid_column[j]] = own
        local_search(s, sub, int64(_ATTACK_PATIENCE))


@kernel
def _choose_radius(s: Search, target: int, top: float, nearest: float, farthest: float) -> float:
    proven, last = _size(s, s.progress.proven[target]), _size(s, min(top, farthest))
    size = next_radius(proven, s.progress.step[target], last)
    if size >= last:
        return top
    return min(top, max(_radius_of(s, target, max(size, proven + 1e-4 * proven)), nearest))


@kernel
def _query(s: Search, target: int, radius: float, farthest: float, work_limit: float) -> int:
    """Run one query, keep its proof if it is the strongest, and choose the next step."""
    progress, q, proof = s.progress, s.query, s.certificate
    started, proof_start, earlier = s.work, proof.written, progress.work[target]
    start_query(s, target, radius)
    ended = branch_and_bound(s, work_limit)
    reached = _size(s, min(radius, s.primal.upper, farthest))
    step = max(reached - _size(s, progress.proven[target]), 0.0)
    if ended != CLOSED:
        progress.step[target], progress.work[target] = step / 2, max(earlier, 0.0)
        proof.written = proof_start
        return ended
    progress.work[target] = work = s.work - started
    growth = max(work, _LEAST_WORK) / max(earlier, _LEAST_WORK)
    progress.step[target] = next_step(step, growth, _GROWTH) if earlier > 0 else step / 2
    if q.radius > progress.proven[target]:
        progress.proven[target], progress.unit[target] = q.radius, q.unit
        progress.span[target, 0], progress.span[target, 1] = proof_start, proof.written
    if q.radius < radius <= 2 * s.primal.upper:
        progress.work[target] = np.inf  # only the rounding of costs to units is left
    return ended


@kernel
def _radius_of(s: Search, target: int, size: float) -> float:
    cost, proven = size * size if s.grid.norm == L2 else size, s.progress.proven[target]
    return _snapped(s, max(np.rint(cost), np.floor(proven) + 1) if s.row.integer_costs else cost)


@kernel
def _snapped(s: Search, radius: float) -> float:
    """Under L-infinity, move a radius to the cost of a cell: the first of its ties, or the next.

    Every radius between two costs asks the same question, and the greatest proves the most. On a
    grid, such as of pixels, many costs differ only by the rounding of their thresholds, and the
    search would otherwise find a new flip at each.
    """
    if s.grid.norm != LINF:
        return radius
    costs, floor, least = s.row.costs, radius * (1 - _TIE), np.inf
    for c in range(len(costs)):
        least = smaller(least, costs[c] if costs[c] >= floor else np.inf)
    return least


@kernel
def _size(s: Search, cost: float) -> float:
    return np.sqrt(cost) if s.grid.norm == L2 else cost
