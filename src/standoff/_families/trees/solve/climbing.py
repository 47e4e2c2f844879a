"""An attack that changes one column at a time. It proves nothing.

It moves toward a flip by the best gain for the cost, then back by the best saving for the loss, and
so on across the boundary. A column that has just moved rests, so that no move is simply undone.
"""

import numpy as np
from numba import int64, uint32

from standoff._core.jit import kernel, now
from standoff._domains.rules import LINF
from standoff._families.trees.solve.points import edge_taken, gain_in_tree, offer_level_point
from standoff._families.trees.solve.state import Level, Search


@kernel
def climb(s: Search, level: Level, patience: int) -> None:
    """Start from the cells `s.at`, and stop once `patience` moves have found nothing nearer."""
    started, idle, nearest = s.work, 0, -(1 << 62)
    free = s.grid.norm == LINF and s.unit < np.inf  # every cell that is left is in budget
    for j in range(level.columns):
        s.rested[level.name[j]] = 0
    for move in range(1, 8 * level.columns + 2 * patience):
        surplus, upper = _fill_gains(s, level) - s.needed, s.upper
        if surplus >= 0:
            offer_level_point(s, level)
        approaching = nearest < min(surplus, 0)
        idle, nearest = 0 if s.upper < upper or approaching else idle + 1, max(nearest, surplus)
        if idle > patience or (free and surplus >= 0) or s.halt[0]:
            break
        if s.upper < np.inf and now() > s.deadline:
            break
        k, cell = _best_move(s, level, surplus, move, free)
        if k < 0:
            break
        s.at[k], s.rested[k] = cell, move + 2 + move % 3
    s.climbed += s.work - started


@kernel
def _best_move(s: Search, level: Level, surplus: int, move: int, free: bool) -> tuple[int, int]:
    best, best_column, best_cell = 0.0, -1, 0
    for j in range(level.columns):
        k, gain = level.name[j], 0
        own = _price(s, level, s.at[k])
        for c in range(level.starts[j], level.starts[j + 1]):
            gain += s.worth[c]
            dearer = 1.0 if free else _price(s, level, c) - own
            if surplus < 0:
                merit = min(gain, -surplus) / max(dearer, 1e-200)
                merit *= s.rested[k] <= move
            elif gain + surplus >= 0:
                merit = -dearer / (1e-3 + max(-gain, 0)) * 1e20
            else:
                merit = -dearer / -gain * (s.rested[k] <= move)
            if merit > best:
                best, best_column, best_cell = merit, int64(k), int64(c)
    return best_column, best_cell


@kernel
def _price(s: Search, level: Level, cell: int) -> float:
    cost = s.costs[level.cheapest[cell]]
    return (cost * cost) ** 2 if s.grid.norm == LINF else cost


@kernel
def _fill_gains(s: Search, level: Level) -> int:
    """Return the gain at `s.at`. Leave what each single move adds as differences in `s.worth`."""
    for j in range(level.columns):
        s.paid[level.name[j]] = -1  # the last tree whose path has met this column
    for c in range(level.starts[level.columns] + 1):
        s.worth[c] = 0
    total = s.frames.constant[level.depth]
    for t in range(level.trees):
        own, node = gain_in_tree(s, level, t), level.child[level.rooted + t]
        total += own
        while node >= 0:
            k = level.column[node]
            if s.paid[k] != t:
                s.paid[k] = t
                _add_moves(s, level, node, k, own)
            node = level.child[edge_taken(level, node, s.at[k])]
    s.work += 3 * level.starts[level.columns]
    return total


@kernel
def _add_moves(s: Search, level: Level, top: int, k: int, own: int) -> None:
    """Follow every cell of one column down from a split, with the other columns where they are."""
    stack, depth, end = s.stack, 1, int64(s.end[k])
    stack[0, 0], stack[0, 1], stack[0, 2] = level.up[top], s.first[k], end
    while depth:
        depth -= 1
        slot, low, high = uint32(stack[depth, 0]), stack[depth, 1], stack[depth, 2]
        while level.child[slot] >= 0:
            node = level.child[slot]
            s.work += 1
            column = level.column[uint32(node)]
            if column != k:
                slot = edge_taken(level, node, s.at[column])
                continue
            toggle, j = int64(level.cut[node]), int64(level.more[node])
            while toggle <= low and j < level.more[node + 1]:
                toggle, j = int64(level.extra_cut[j]), j + 1
            if low < toggle < high:
                stack[depth, 0], stack[depth, 1], stack[depth, 2] = slot, toggle, high
                depth, high = depth + 1, toggle
            slot = edge_taken(level, node, uint32(low))
        s.worth[low] += level.value[slot] - own
        s.worth[high] -= (level.value[slot] - own) * (high < end)
