"""An upper bound on the gain in a box, by letting each tree and each column choose for itself.

A tree pays a toll for each edge that it takes. A column earns the tolls of all the edges that its
cell agrees with, and pays `rate` for each step of the budget. At any real point within the budget
the earnings cover the tolls, so the best that all can do apart is at least the best gain.
Subgradient steps, with Polyak's length, look for tolls that bring this under the gain needed.
"""

import numpy as np
from numba import float32, float64, int32, int64, uint32

from standoff._core.jit import add, kernel
from standoff._families.trees.form import LARGEST_VALUE
from standoff._families.trees.grid import BUDGET_BITS, LARGEST_RATE, LARGEST_TOLL
from standoff._families.trees.solve.points import gain_of, offer_level_point
from standoff._families.trees.solve.state import Level, Search

# Polyak's length is multiplied by a boldness, which shrinks after some steps that gain nothing.
_BOLDNESS, _PATIENCE, _SHRINK = 1.5, 3, 0.7
_OVERSHOOT = 0.06 * LARGEST_VALUE  # steps aim this far under the gain needed
_MOMENTUM = 0.5
_LEVERAGE = 16.0  # of the rate, against one toll
_PROGRESS = 0.4  # a round must cut the gap to this share, or else branching is cheaper


@kernel
def relax(s: Search, level: Level, round_length: int) -> int:
    """Return the least bound found, and leave the level with its tolls and the cells' worth.

    It stops at once on finding a flip, since the budget has then shrunk.
    """
    rates, depth, budget, edges = s.frames.rate, level.depth, s.budget, 2 * level.splits
    for e in range(edges):
        s.heading[e] = s.flow[e] = 0
    s.turns = 0.0
    if s.room == 0 or edges == 0:
        rates[depth] = 0
    best, best_rate, boldness, idle, rate_heading = 1 << 62, 0, _BOLDNESS, 0, 0.0
    earlier = 1 << 62
    for turn in range(64 * round_length):
        bound = _bound(s, level)
        if bound < s.needed:
            return bound
        if s.used <= s.room and gain_of(s, level) >= s.needed:
            offer_level_point(s, level)
            if s.budget < budget:
                return bound
        idle += 1
        if bound < best:
            best, best_rate, idle = bound, rates[depth], 0
            _copy(level.toll, s.best_toll, edges)
        elif idle >= _PATIENCE:
            boldness, idle = boldness * _SHRINK, 0
        _fill_slopes(s, level, float32(1 + turn))
        if turn % round_length == 0:
            if best - s.needed > _PROGRESS * (earlier - s.needed):
                if bound == best:
                    return bound
                break
            earlier = best
        square = _turn_heading(s, level, float32(_MOMENTUM))
        rate_heading = _MOMENTUM * rate_heading + (1 - s.used / s.room if s.room else 0.0)
        if rates[depth] == 0:
            rate_heading = min(rate_heading, 0.0)
        square += _LEVERAGE * rate_heading**2
        if square == 0:
            break
        length = boldness * (bound - s.needed + _OVERSHOOT) / square
        _move_tolls(s, level, float32(length))
        if s.room:
            change = length * _LEVERAGE * rate_heading * (1 << BUDGET_BITS) / s.room
            rates[depth] = int64(min(max(rates[depth] - change, 0.0), LARGEST_RATE))
    rates[depth] = best_rate
    _copy(s.best_toll, level.toll, edges)
    return _bound(s, level)


@kernel
def _copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for e in range(count):
        target[e] = source[e]


@kernel
def _bound(s: Search, level: Level) -> int:
    """Let the trees choose their ways and the columns their cells."""
    below, worth, toll, way = s.below, s.worth, level.toll, s.way
    up, cut, steps, starts = level.up, level.cut, level.steps, level.starts
    rate, total = s.frames.rate[level.depth], s.frames.constant[level.depth]
    s.work += level.splits + starts[level.columns] + 4 * level.trees + 20
    for c in range(starts[level.columns]):
        worth[c] = 0
    for back in range(level.splits):
        i = uint32(level.splits - 1 - back)
        left, right = uint32(2 * i), uint32(2 * i + 1)
        by_left, by_right = below[left] - toll[left], below[right] - toll[right]
        way[i], below[up[i]] = by_right > by_left, max(by_left, by_right)
        worth[cut[i]] += int64(toll[right]) - toll[left]
        total += toll[left]
    for j in range(level.more[level.splits]):
        edge = level.extra_edge[j]
        worth[level.extra_cut[j]] += int64(toll[edge]) - toll[edge ^ 1]
    for t in range(level.trees):
        total += below[level.rooted + t]
    used = 0
    for j in range(level.columns):
        earned, best = 0, -(1 << 62)
        pick = starts[j]
        for c in range(starts[j], starts[j + 1]):
            earned += worth[c]
            own = worth[c] = earned - (rate * steps[c] >> BUDGET_BITS)
            # Of two cells that are worth the same, the nearer makes the better witness.
            own = (own << 5) - (steps[c] >> (BUDGET_BITS - 5))
            pick, best = c if own > best else pick, max(own, best)
        s.at[level.name[j]], total, used = pick, total + worth[pick], used + steps[pick]
    s.used = used if s.room else 0
    # The checker rounds each column's price apart from ours.
    return total + (rate * s.room >> BUDGET_BITS) + (rate > 0) * (s.whole.columns + 2)


@kernel
def _fill_slopes(s: Search, level: Level, weight: float) -> None:
    """An edge's slope is 1 if its column's cell agrees with it, less 1 if its tree takes it."""
    slope, at, column, cut, child, way = s.slope, s.at, level.column, level.cut, level.child, s.way
    for i in range(level.splits):
        right = at[column[i]] >= cut[i]
        slope[2 * i], slope[2 * i + 1] = not right, right
    for j in range(level.more[level.splits]):
        edge = level.extra_edge[j]
        passed = at[column[edge >> 1]] >= level.extra_cut[j]
        slope[edge] ^= passed
        slope[edge ^ 1] ^= passed
    for t in range(level.trees):
        node = child[level.rooted + t]
        while node >= 0:
            taken = uint32(2 * node + way[uint32(node)])
            slope[taken] -= 1
            s.flow[taken] += weight
            node = child[taken]
    s.turns += weight


@kernel
def _turn_heading(s: Search, level: Level, momentum: float) -> float:
    """Blend the slopes into the heading, and return its squared length."""
    heading, slope, toll, zero = s.heading, s.slope, level.toll, float32(0)
    square = zero
    for e in range(2 * level.splits):
        own = momentum * heading[e] + float32(slope[e])
        own = zero if (toll[e] == 0) & (own > zero) else own
        heading[e], square = own, add(square, own * own)
    return float64(square)


@kernel
def _move_tolls(s: Search, level: Level, length: float) -> None:
    heading, toll, zero, most = s.heading, level.toll, float32(0), float32(LARGEST_TOLL)
    for e in range(2 * level.splits):
        own = float32(toll[e]) - length * heading[e]
        own = own if own > zero else zero
        toll[e] = int32(own if own < most else most)
