"""Where to part a box: at the cut whose two sides are both likely to lose the most of the bound.

A side loses where trees have lately gone the other way. The loss at a split is judged by its tolls
and by how much its tree prefers that way. A side also loses if the column's best cell is not on it.
"""

from numba import float64, int64

from standoff._core.jit import kernel
from standoff._domains.rules import L0
from standoff._families.trees.form import LARGEST_VALUE
from standoff._families.trees.solve.state import DEAD, Level, Search

_LEAST_LOSS = 0.03 * LARGEST_VALUE  # of an edge that has no toll yet
_COLUMN_SHARE = 0.2
_NOTHING = -(1 << 62)


@kernel
def choose_branch(s: Search, level: Level) -> bool:
    """Fill in the level's frame, unless no column has two cells left."""
    frames, depth, steps, worth, onward = s.frames, level.depth, level.steps, s.worth, s.best_onward
    _fill_losses(s, level)
    best = -1.0
    for j in range(level.columns):
        first, end = int64(level.starts[j]), int64(level.starts[j + 1])
        left_loses, right_loses, before, most = 0.0, 0.0, _NOTHING, _NOTHING
        for c in range(end - 1, first - 1, -1):
            left_loses += s.rightward[c]
            most = onward[c] = max(most, worth[c] if steps[c] < DEAD else _NOTHING)
        for c in range(first, end):
            right_loses += s.leftward[c]
            if min(before, onward[c]) > _NOTHING:
                left = left_loses + _COLUMN_SHARE * s.turns * (most - before) + 1e3
                right = right_loses + _COLUMN_SHARE * s.turns * (most - onward[c]) + 1e3
                if left * right > best:
                    best, frames.place[depth], frames.inside[depth] = left * right, j, left < right
                    frames.low[depth], frames.high[depth] = first, c
            before = max(before, worth[c] if steps[c] < DEAD else _NOTHING)
            left_loses -= s.rightward[c]
    if best >= 0 and s.grid.norm == L0:
        _part_staying_from_moving(s, level)
    frames.pending[depth] = best >= 0
    return best >= 0


@kernel
def _fill_losses(s: Search, level: Level) -> None:
    """Add up, at each cut, what its trees would lose if they could not go left, or right."""
    leftward, rightward, toll = s.leftward, s.rightward, level.toll
    for c in range(level.starts[level.columns]):
        leftward[c] = rightward[c] = 0
    for i in range(level.splits):
        left, right, cut = 2 * i, 2 * i + 1, level.cut[i]
        lead = float64(s.below[left] - toll[left] - s.below[right] + toll[right])
        leftward[cut] += s.flow[left] * (toll[left] + toll[right] / 2 + max(lead, 0) + _LEAST_LOSS)
        rightward[cut] += s.flow[right] * (
            toll[right] + toll[left] / 2 - min(lead, 0) + _LEAST_LOSS
        )


@kernel
def _part_staying_from_moving(s: Search, level: Level) -> None:
    """Where every move costs the same, first decide whether the column moves at all."""
    frames, depth = s.frames, level.depth
    stay, moves = -1, False
    for c in range(level.starts[frames.place[depth]], level.starts[frames.place[depth] + 1]):
        stay = int64(c) if level.steps[c] == 0 else stay
        moves |= 0 < level.steps[c] < DEAD
    if stay >= 0 and moves:
        frames.low[depth], frames.high[depth], frames.inside[depth] = stay, stay + 1, 0
