"""Copying the trees of a level, less the branches that the box or the budget rules out."""

from numba import int64, uint32

from standoff._core.jit import kernel
from standoff._families.trees.form import EVERY_CLASS
from standoff._families.trees.grid import gain_at
from standoff._families.trees.solve.state import DEAD, Level, Search


@kernel
def copy_trees(s: Search, old: Level, level: Level) -> None:
    """Where several classes contest, decided trees are kept: their gain depends on the holder."""
    constant = s.frames.constant[old.depth]
    level.splits = level.trees = 0
    for t in range(old.trees):
        tree, slot = old.tree[t], level.rooted + level.trees
        output = s.grid.outputs[tree]
        if s.contested or output == EVERY_CLASS or output == s.rival or output == s.holder:
            _copy_tree(s, old, level, old.rooted + t, slot, tree)
            if level.child[slot] < 0 and not s.contested:
                constant += level.value[slot]
            else:
                level.tree[level.trees] = tree
                level.trees += 1
    s.frames.constant[level.depth] = constant
    s.work += 10 * level.splits + 10 * old.trees


@kernel
def _copy_tree(s: Search, old: Level, level: Level, source: int, slot: int, tree: int) -> None:
    """Walk down one tree. A path pays, in each column, for the dearest side that it takes."""
    child, value, paid, stack = level.child, level.value, s.paid, s.stack
    count, depth, room = level.splits, 0, s.room
    fresh = old.depth == 0 or s.contested
    while True:
        node = old.child[uint32(source)]
        if node >= 0:
            split = uint32(node)
            k = old.column[split]
            left, right = _steps_to_sides(s, old, split)
            left, right = max(left - paid[k], 0), max(right - paid[k], 0)
            if max(left, right) > room:
                source = 2 * node + (left > room)
                continue
            child[slot], level.up[count], level.cut[count] = count, slot, split
            level.origin[count], level.column[count] = old.origin[split], k
            level.toll[2 * count] = old.toll[2 * node]
            level.toll[2 * count + 1] = old.toll[2 * node + 1]
            stack[depth, 0], stack[depth, 1] = left, right
            paid[k] += left
            source, slot, room = 2 * node, 2 * count, room - left
            count, depth = count + 1, depth + 1
            continue
        child[slot] = node
        if fresh:
            gain = gain_at(s.grid, tree, ~node, s.rival, s.holder)
            value[slot] = gain + s.hope * s.grid.doubt[~node]
        else:
            value[slot] = old.value[uint32(source)]
        while depth > 0 and slot & 1:
            done, depth = slot >> 1, depth - 1
            paid[level.column[done]] -= stack[depth, 1]
            room, above = room + stack[depth, 1], int64(level.up[done])
            alike = (child[slot] & child[slot - 1] < 0) & (value[slot] == value[slot - 1])
            if alike and not s.contested:
                child[above], value[above], count = child[slot], value[slot], count - 1
            slot = above
        if depth == 0:
            level.splits = count
            return
        change = stack[depth - 1, 1] - stack[depth - 1, 0]
        paid[level.column[slot >> 1]] += change
        source, slot, room = 2 * int64(level.cut[slot >> 1]) + 1, slot + 1, room - change


@kernel
def _steps_to_sides(s: Search, old: Level, split: int) -> tuple[int, int]:
    """Return the least steps to a cell on the left of a split, and to one on its right."""
    before, onward, start = s.before, s.onward, old.cut[split]
    if old.depth == 0 and s.missing[old.column[split]]:
        return (DEAD, 0) if s.grid.missing_right[split] else (0, DEAD)
    passed, ahead = int64(before[start]), DEAD
    for j in range(old.more[split], old.more[split + 1]):
        end = old.extra_cut[j]
        if before[start] == DEAD:
            ahead = min(ahead, before[end])
        elif onward[end] == DEAD:
            ahead = min(ahead, onward[start])
        else:
            for c in range(start, end):
                ahead = min(ahead, s.kept[c] if s.room > 0 or s.kept[c] == DEAD else 0)
        passed, ahead, start = ahead, passed, end
    ahead = min(ahead, onward[start])
    return (ahead, passed) if (old.more[split + 1] - old.more[split]) & 1 else (passed, ahead)
