"""From one level to the next: what is left of the ensemble in a smaller box."""

from numba import int64, uint32

from standoff._core.jit import kernel
from standoff._domains.rules import LINF
from standoff._families.trees.grid import gain_needed
from standoff._families.trees.solve.pruning import copy_trees
from standoff._families.trees.solve.state import (
    CLOSED,
    DEAD,
    NO_MEMORY,
    OPEN,
    Level,
    Search,
    compiled_level_words,
    open_level,
)


@kernel
def narrow(s: Search, depth: int) -> int:
    """Make `s.level` the part of the level at `depth` that its frame names, within the budget."""
    frames, old, new = s.frames, s.whole, depth + 1
    if depth > 0:
        old = s.old
        open_level(s, old, depth)
    cells, extras = int64(old.starts[old.columns]), int64(old.more[old.splits])
    start = 0
    if depth > 0:
        rooms = frames.split_room[depth], frames.extra_room[depth], frames.cell_room[depth]
        start = frames.start[depth]
        start += compiled_level_words(*rooms, frames.column_room[depth], s.whole.trees)
    size = compiled_level_words(old.splits, extras, cells, old.columns, s.whole.trees)
    if new == len(frames.start) or start + size > len(s.arena):
        return NO_MEMORY
    s.work += 4 * cells + 200
    _take_part(s, old)
    frames.spent[new] = _measure_columns(s, old)
    if frames.spent[new] > s.budget:
        return CLOSED
    frames.start[new], frames.split_room[new], frames.extra_room[new] = start, old.splits, extras
    frames.cell_room[new], frames.column_room[new] = cells, old.columns
    frames.rate[new], frames.holder[new] = frames.rate[depth], s.holder
    frames.low[new] = frames.high[new] = frames.inside[new] = frames.pending[new] = 0
    level = s.level
    open_level(s, level, new)
    copy_trees(s, old, level)
    _merge_cells(s, old, level)
    _rename_toggles(s, old, level)
    frames.splits[new], frames.trees[new] = level.splits, level.trees
    frames.columns[new] = level.columns
    s.needed = _gain_needed(s, level)
    return OPEN


@kernel
def _take_part(s: Search, old: Level) -> None:
    frames, kept, steps = s.frames, s.kept, old.steps
    for c in range(old.starts[old.columns]):
        kept[c] = steps[c]
    low, high, place = frames.low[old.depth], frames.high[old.depth], frames.place[old.depth]
    if high > low:
        for c in range(old.starts[place], old.starts[place + 1]):
            if (low <= c < high) != (frames.inside[old.depth] != 0):
                kept[c] = DEAD


@kernel
def _measure_columns(s: Search, old: Level) -> int:
    """Return the steps that cannot be avoided, and find the least on each side of every cell."""
    kept, before, onward, starts = s.kept, s.before, s.onward, old.starts
    spent, adds = s.frames.spent[old.depth], s.grid.norm != LINF
    for j in range(old.columns):
        least = DEAD
        for c in range(starts[j], starts[j + 1]):
            least = min(least, kept[c])
        spent = spent + least if adds else max(spent, least)
        s.paid[old.name[j]] = least * adds
    s.room = (s.budget - spent) * adds
    limit = s.room if adds else s.budget
    for j in range(old.columns):
        k, first, end = old.name[j], starts[j], starts[j + 1]
        s.first[k], s.end[k], paid, s.paid[k] = first, end, s.paid[k], 0
        least = DEAD
        for c in range(first, end):
            steps = kept[c] - paid
            kept[c], before[c] = steps if steps <= limit else DEAD, least
            least = min(least, steps * adds if steps <= limit else DEAD)
        least = DEAD
        for back in range(end - first):
            c = uint32(end - 1 - back)
            least = min(least, kept[c] if adds or kept[c] == DEAD else 0)
            onward[c] = least
    return spent


@kernel
def _merge_cells(s: Search, old: Level, level: Level) -> None:
    """Join the cells that no split parts. `level.cut` still holds each split's old number."""
    parted, kept, renamed, steps = s.beyond, s.kept, s.renamed, level.steps
    for c in range(old.starts[old.columns]):
        parted[c] = 0
    for i in range(level.splits):
        split = level.cut[i]
        parted[old.cut[split]] = 1
        for j in range(old.more[split], old.more[split + 1]):
            parted[old.extra_cut[j]] = 1
    count = columns = 0
    for j in range(old.columns):
        first, k, opens = count, old.name[j], True
        for c in range(old.starts[j], old.starts[j + 1]):
            renamed[c], opens = count, opens | (parted[c] != 0)
            if kept[c] == DEAD:
                continue
            if opens:
                steps[count], level.earliest[count] = DEAD, old.earliest[c]
                count, opens = count + 1, False
            if kept[c] < steps[count - 1]:
                steps[count - 1], level.cheapest[count - 1] = kept[c], old.cheapest[c]
        if count == first + 1:
            s.point[k], count = level.cheapest[first], first
        else:
            level.name[columns], level.starts[columns] = k, first
            s.first[k], s.end[k], columns = first, count, columns + 1
    level.starts[columns], level.columns = count, columns


@kernel
def _rename_toggles(s: Search, old: Level, level: Level) -> None:
    renamed, extra_cut, count = s.renamed, level.extra_cut, 0
    for i in range(level.splits):
        split, first = level.cut[i], count
        cut, level.more[i] = int64(renamed[old.cut[split]]), count
        for j in range(old.more[split], old.more[split + 1]):
            toggle = int64(renamed[old.extra_cut[j]])
            if toggle == s.end[level.column[i]]:
                break
            # Two toggles at one cell undo each other.
            if cut < 0:
                cut = toggle
            elif count == first and toggle == cut:
                cut = -1
            elif count > first and toggle == extra_cut[count - 1]:
                count -= 1
            else:
                extra_cut[count], level.extra_edge[count] = toggle, 2 * i + (count - first) % 2
                count += 1
        level.cut[i] = cut
    level.more[level.splits] = count


@kernel
def _gain_needed(s: Search, level: Level) -> int:
    """Return the least gain that is enough and that the leaves might add up to.

    Where each tree casts a whole vote, the gains come in large steps, and none lies between two.
    """
    total, bits = s.frames.constant[level.depth], 0
    child, value, below = level.child, level.value, s.below
    for t in range(level.trees):
        slot = level.rooted + t
        below[slot] = value[slot]
        while child[slot] >= 0:
            slot = 2 * child[slot]
        total += value[slot]
    anchor = 0
    for i in range(level.splits):
        if level.up[i] >= level.rooted:
            slot = 2 * i
            while child[slot] >= 0:
                slot = 2 * child[slot]
            anchor = int64(value[slot])
        for slot in range(2 * i, 2 * i + 2):
            below[slot] = value[slot]
            bits |= (value[slot] - anchor) * (child[slot] < 0)
    needed = gain_needed(s.grid, s.rival, s.holder) - s.hope * s.grid.slack
    return needed + ((total - needed) & ((bits & -bits) - 1)) if bits else needed
