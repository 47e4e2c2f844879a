"""The primal side: evaluating a candidate, keeping the incumbent, and a local search for flips.

The local search is a tabu search (Glover, 1986) that moves one column at a time, by the best single
change as in the greedy attack of Kantchelian and others (2016). It crosses the decision boundary by
the greatest `margin gained / cost added`, then comes back by the greatest `cost saved / margin
lost`, and so on. A column that has just moved is tabu, so that no move is simply undone.
"""

import numpy as np
from numba import int64, uint32

from standoff._core.jit import kernel, now
from standoff._domains.rules import LINF
from standoff._families.trees.form import EVERY_CLASS
from standoff._families.trees.grid import budget_under, integer_cost, required_margin
from standoff._families.trees.solve.state import Search, Subproblem


@kernel
def edge_taken(sub: Subproblem, node: int, cell: int) -> int:
    split = uint32(node)
    right = cell >= sub.first_break[split]
    for j in range(sub.extra_starts[split], sub.extra_starts[split + 1]):
        right ^= cell >= sub.extra_break[j]
    return uint32(2 * node + right)


@kernel
def _tree_margin(s: Search, sub: Subproblem, tree: int) -> int:
    slot = uint32(sub.root_slot + tree)
    while sub.child[slot] >= 0:
        node = sub.child[slot]
        slot = edge_taken(sub, node, s.primal.sub_cells[sub.column[uint32(node)]])
    return int64(sub.margin[slot])


@kernel
def candidate_margin(s: Search, sub: Subproblem) -> int:
    """Return the candidate's margin in the subproblem: the true one, if it is within budget."""
    total = s.stack.constant[sub.depth]
    for t in range(sub.trees):
        total += _tree_margin(s, sub, t)
    return total


@kernel
def candidate_changes(s: Search, sub: Subproblem) -> int:
    """Return how many columns the candidate changes."""
    count = s.stack.changes[sub.depth]
    for j in range(sub.columns):
        count += s.row.changes[sub.cheapest[s.primal.sub_cells[sub.grid_column[j]]]]
    return count


@kernel
def fill_scores(s: Search) -> int:
    """Score each class at the candidate, in the whole model. Return the leaves' rounding error."""
    grid, root, scores, error = s.grid, s.root, s.primal.scores, 0
    for c in range(len(scores)):
        scores[c] = 0
    for t in range(root.trees):
        node = grid.roots[t]
        while node >= 0:
            k = grid.column[node]
            if s.row.missing[k]:
                node = root.child[2 * node + grid.missing_right[node]]
            else:
                node = root.child[edge_taken(root, node, s.primal.cells[k])]
        output = grid.outputs[t]
        for c in range(grid.values.shape[1]):
            scores[c if output == EVERY_CLASS else output] += grid.values[~node, c]
        error += grid.leaf_error[~node]
    s.work += 20 * root.trees
    return error


@kernel
def surplus(s: Search, target: int, competitor: int, error: int) -> int:
    """After `fill_scores`, return the target's margin less the required one. Zero is enough."""
    margin = s.primal.scores[target] - s.primal.scores[competitor]
    margin += s.row.error_sign * (error + s.grid.sum_error)
    return margin - required_margin(s.row.base, target, competitor)


@kernel
def strongest_competitor(s: Search) -> tuple[int, int]:
    """Return the class that the target is furthest from beating at the candidate, and by what."""
    error, target, strongest = fill_scores(s), s.query.target, s.row.label
    for c in range(len(s.primal.scores) if s.query.must_beat_all else 0):
        stronger = surplus(s, target, c, error) < surplus(s, target, strongest, error)
        strongest = c if stronger and c != target else strongest
    return strongest, surplus(s, target, strongest, error)


@kernel
def lift_candidate(s: Search, sub: Subproblem) -> None:
    """Map the candidate from the subproblem's cells to the grid's."""
    for j in range(sub.columns):
        k = sub.grid_column[j]
        s.primal.cells[k] = sub.cheapest[s.primal.sub_cells[k]]


@kernel
def offer_candidate(s: Search, sub: Subproblem) -> None:
    """If the candidate flips the row, keep it, and search only for cheaper ones from now on."""
    if s.grid.max_changes and candidate_changes(s, sub) > s.grid.max_changes:
        return
    lift_candidate(s, sub)
    primal, q, cost, int_cost, additive = s.primal, s.query, 0.0, 0, s.grid.norm != LINF
    for k in range(len(primal.cells)):
        own = s.row.costs[primal.cells[k]]
        cost = cost + own if additive else max(cost, own)
        units = integer_cost(own, q.unit, q.radius)
        int_cost = int_cost + units if additive else max(int_cost, units)
    if (cost >= primal.upper and int_cost > q.budget) or strongest_competitor(s)[1] < 0:
        return
    if cost < primal.upper:
        primal.upper = cost
        for k in range(len(primal.cells)):
            primal.incumbent[k] = primal.cells[k]
    if int_cost <= q.budget:
        q.radius = int_cost * q.unit if int_cost else 0.0
        q.budget = budget_under(q.radius, q.unit, q.bits) if int_cost else -1


@kernel
def local_search(s: Search, sub: Subproblem, patience: int) -> None:
    """Start from the candidate, and stop once `patience` moves have brought no progress."""
    primal, started, idle, best = s.primal, s.work, 0, -(1 << 62)
    free = s.grid.norm == LINF and s.query.unit < np.inf  # every cell that is left is in budget
    for j in range(sub.columns):
        primal.tabu_until[sub.grid_column[j]] = 0
    for move in range(1, 8 * sub.columns + 2 * patience):
        excess, upper = _fill_gains(s, sub) - sub.required, primal.upper
        if excess >= 0:
            offer_candidate(s, sub)
        approaching = best < min(excess, 0)
        idle, best = 0 if primal.upper < upper or approaching else idle + 1, max(best, excess)
        if idle > patience or (free and excess >= 0) or s.halt[0]:
            break
        if primal.upper < np.inf and now() > s.row.deadline:
            break
        k, cell = _best_move(s, sub, excess, move, free)
        if k < 0:
            break
        primal.sub_cells[k], primal.tabu_until[k] = cell, move + 2 + move % 3
    primal.work += s.work - started


@kernel
def _best_move(s: Search, sub: Subproblem, excess: int, move: int, free: bool) -> tuple[int, int]:
    primal, best, best_column, best_cell = s.primal, 0.0, -1, 0
    beyond = candidate_changes(s, sub) - s.grid.max_changes if s.grid.max_changes else -1
    for j in range(sub.columns):
        k, gain = sub.grid_column[j], 0
        if beyond >= 0 and not s.row.changes[sub.cheapest[primal.sub_cells[k]]]:
            continue
        own, allowed = _additive_cost(s, sub, primal.sub_cells[k]), primal.tabu_until[k] <= move
        for c in range(sub.starts[j], sub.starts[j + 1]):
            gain += primal.gains[c]
            dearer = 1.0 if free else _additive_cost(s, sub, c) - own
            if excess < 0:
                merit = min(gain, -excess) / max(dearer, 1e-200) * allowed
            elif gain + excess >= 0:  # aspiration: a cheaper flip comes first, and is never tabu
                merit = -dearer / (1e-3 + max(-gain, 0)) * 1e20
            else:
                merit = -dearer / -gain * allowed
            if merit > best:
                best, best_column, best_cell = merit, int64(k), int64(c)
    return best_column, best_cell


@kernel
def _additive_cost(s: Search, sub: Subproblem, cell: int) -> float:
    """L4 stands in for L-infinity, under which most moves would cost nothing."""
    cost = s.row.costs[sub.cheapest[cell]]
    return (cost * cost) ** 2 if s.grid.norm == LINF else cost


@kernel
def _fill_gains(s: Search, sub: Subproblem) -> int:
    """Return the candidate's margin, and write what each single move would add to it."""
    primal, total = s.primal, s.stack.constant[sub.depth]
    for j in range(sub.columns):
        primal.last_tree[sub.grid_column[j]] = -1
    for c in range(sub.starts[sub.columns] + 1):
        primal.gains[c] = 0
    for t in range(sub.trees):
        own, node = _tree_margin(s, sub, t), sub.child[sub.root_slot + t]
        total += own
        while node >= 0:
            k = sub.column[node]
            if primal.last_tree[k] != t:
                primal.last_tree[k] = t
                _add_gains(s, sub, node, k, own)
            node = sub.child[edge_taken(sub, node, primal.sub_cells[k])]
    s.work += 3 * sub.starts[sub.columns]
    return total


@kernel
def _add_gains(s: Search, sub: Subproblem, top: int, k: int, own: int) -> None:
    """Follow every cell of one column down from a split, with the other columns where they are."""
    ranges, depth, end = s.primal.ranges, 1, int64(s.presolve.end[k])
    ranges[0, 0], ranges[0, 1], ranges[0, 2] = sub.parent_slot[top], s.presolve.first[k], end
    while depth:
        depth -= 1
        slot, low, high = uint32(ranges[depth, 0]), ranges[depth, 1], ranges[depth, 2]
        while sub.child[slot] >= 0:
            node = sub.child[slot]
            s.work += 1
            column = sub.column[uint32(node)]
            if column != k:
                slot = edge_taken(sub, node, s.primal.sub_cells[column])
                continue
            turn, j = int64(sub.first_break[node]), int64(sub.extra_starts[node])
            while turn <= low and j < sub.extra_starts[node + 1]:
                turn, j = int64(sub.extra_break[j]), j + 1
            if low < turn < high:
                ranges[depth, 0], ranges[depth, 1], ranges[depth, 2] = slot, turn, high
                depth, high = depth + 1, turn
            slot = edge_taken(sub, node, uint32(low))
        s.primal.gains[low] += sub.margin[slot] - own
        s.primal.gains[high] -= (sub.margin[slot] - own) * (high < end)
