"""Bounds that are exact at the row, for threats in which the columns share one budget.

A chord over a ReLU is loose even at the row, as if each neuron had the whole budget to itself. Here
a change is a vector `m >= 0` of *moves*, a rise and a fall for each column. If `a <= p + A . m` and
`b <= q + B . m` with `p >= q`, then

    max(a, b)  <=  p + (A + max(B - A - cap, 0)) . m

for any `cap` with `min(max(B - A, 0), cap) . m <= p - q` over the region. That is a *roof*. A
descent that needs a ReLU or a maximum from above takes its roof. From below it takes the piece that
is active at the row. Under L1 a roof is the concave envelope of Behl et al. (2021).
"""

import numpy as np

from standoff._core.jit import add, entry, kernel, larger, now
from standoff._core.structs import pointer_to, struct
from standoff._domains.rules import L1, L2
from standoff._families.networks.bounds.circuit import EXCESS, sum_at
from standoff._families.networks.bounds.descent import add_walls, clear, expand, gap, usual_slope
from standoff._families.networks.bounds.envelope import (
    BY_INTERVALS,
    Envelope,
    activated,
    is_bent,
    tighten,
)
from standoff._families.networks.bounds.goals import Goals
from standoff._families.networks.bounds.region import BLOCK, OUTWARD, Region, most_gain, new_region
from standoff._families.networks.bounds.sweep import add_ranges, note_range, surround
from standoff._families.networks.graph import IDENTITY, RELU

_MOST_ENTRIES = 1 << 21  # past them, a neuron makes do with its chord


@struct
class Roofs:
    e: Envelope
    budget: Region  # of the moves; only its items, its norm and its spare cost are used
    steps: np.ndarray  # by move: the change of its column for each unit, or 0 if it has no room
    rooms: np.ndarray
    centre: np.ndarray  # each h at the row
    leaning: np.ndarray  # the slope of each ReLU there
    heights: np.ndarray
    starts: np.ndarray  # of each neuron's entries, or -1 if it has no roof
    ends: np.ndarray
    moves: np.ndarray  # by entry
    rises: np.ndarray
    losses: np.ndarray  # (2, moves): two sums on their way down
    other: np.ndarray  # the second of them, entry by entry
    used: int = 0


def new_roofs(e: Envelope) -> Roofs:
    count, moves = len(e.low), 2 * e.net.inputs
    return Roofs(
        e=e,
        budget=new_region(moves)._replace(norm=L2 if e.region.norm == L2 else L1),  # type: ignore[attr-defined]
        steps=np.zeros(moves),
        rooms=np.zeros(moves),
        centre=np.zeros(count),
        leaning=np.zeros(count),
        heights=np.zeros(count),
        starts=np.zeros(count, np.int32),
        ends=np.zeros(count, np.int32),
        moves=np.empty(_MOST_ENTRIES + moves, np.uint32),
        rises=np.empty(_MOST_ENTRIES + moves),
        losses=np.zeros((2, moves)),
        other=np.zeros(moves),
    )


@entry
def cover(
    roofs: Roofs,
    goals_given: Goals,
    radius: float,
    seconds: float,
    margins: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Bound each wall by `margins - losses . m`, for the moves whose size is within the radius.

    Under L1 and L2 a move is in units of the scale. Otherwise it is a share of the way to the
    column's limit, and the shares add up. If time runs out, or there is no such bound, nothing is
    written.
    """
    f, goals, deadline = pointer_to(roofs), pointer_to(goals_given), now() + seconds
    e, net = f.e, f.e.net
    if not _set_moves(f, radius, deadline):
        return
    for i in range(net.inputs, len(e.low)):
        z, f.starts[i] = sum_at(net, i, f.centre), -1
        f.centre[i], f.leaning[i] = activated(net.kinds[i], z), 0.5 + 0.5 * np.sign(z)
        if e.moved[i] and (net.kinds[i] != RELU or e.high[i] > 0):
            if not add_ranges(e, i) or (i % 32 == 0 and now() > deadline):
                return
            if not net.roles[i] & EXCESS:
                _roof(f, i, z)
            note_range(e, i)
    for wall in range(len(margins)):
        goals.weights[wall] = 1.0
        total, top = add_walls(e, goals, wall, wall + 1)
        margins[wall] = total + _descend(f, top, 0)
        for move in range(len(f.steps)):
            losses[wall, move], f.losses[0, move] = f.losses[0, move], 0.0


@kernel
def _set_moves(f: Roofs, radius: float, deadline: float) -> bool:
    e, r = f.e, f.e.region
    is_scaled = r.norm == L1 or r.norm == L2
    if len(r.members) or not surround(e, radius if is_scaled else np.inf, BY_INTERVALS, deadline):
        return False
    for k in range(e.net.inputs):
        if r.home[k] != r.row[k]:
            return False
        f.centre[k] = r.row[k]
        for side, end in enumerate((e.high[k], e.low[k])):
            way = end - r.row[k]
            f.steps[2 * k + side] = np.sign(way) * r.scale[k] if is_scaled else way
            f.rooms[2 * k + side] = OUTWARD * (abs(way) / r.scale[k] if is_scaled else 1.0)
    f.budget.spare = (radius * OUTWARD) ** (2 if r.norm == L2 else 1)
    return True


@kernel
def _roof(f: Roofs, i: int, z: float) -> None:
    """Narrow a neuron's range, and give it a roof if it is a maximum or a ReLU that is bent."""
    e, net, kind = f.e, f.e.net, f.e.net.kinds[i]
    if net.rivals[i, 0] >= 0 and kind <= RELU:
        if kind == RELU and e.high[i] <= 0:
            return
        clear(e)
        first = _ceiling(f, net.rivals[i, 0], 0)
        second = _ceiling(f, net.rivals[i, 1], 1)
        count = _gather(f)
        height = _join(f, count, first, second)
    else:
        if is_bent(e, i) and (z > 0 or kind != RELU):
            clear(e)
            lowest = expand(e, i, 1.0) + _descend(f, i, 0)
            tighten(e, i, 0, lowest - _most_rise(f, _gather(f)))
        if not is_bent(e, i):
            return
        clear(e)
        height = -expand(e, i, -1.0) - _descend(f, i, 0)
        count = _gather(f)
    if kind != IDENTITY:
        tighten(e, i, 1, -height - _most_rise(f, count))
    if kind > RELU or (kind == RELU and e.high[i] <= 0):
        return
    if kind == RELU:
        height = _join(f, count, height, 0.0)
    if f.used + count <= _MOST_ENTRIES and abs(height) < np.inf:
        f.heights[i], f.starts[i] = height, f.used
        for at in range(f.used, f.used + count):
            f.moves[f.used], f.rises[f.used] = f.moves[at], f.rises[at]
            f.used += f.rises[at] != 0
        f.ends[i] = f.used


@kernel
def _ceiling(f: Roofs, i: int, line: int) -> float:
    """Bound `h[i]` from above, as a constant plus a line of `losses`."""
    e = f.e
    e.slopes[i], e.marks[i // BLOCK] = -1.0, True
    e.allowance = e.net.own * (abs(e.middle[i]) + e.spread[i])
    return -_descend(f, i + 1, line)


@kernel
def _descend(f: Roofs, top: int, line: int) -> float:
    """Bound the sum from below, as a constant less a line of `losses`."""
    e, net, slopes, total = f.e, f.e.net, f.e.slopes, 0.0
    losses, marks, moves, rises = f.losses[line], e.marks, f.moves, f.rises
    for block in range((top - 1) // BLOCK, net.inputs // BLOCK - 1, -1):
        if not marks[block]:
            continue
        for i in range(min(top, (block + 1) * BLOCK) - 1, max(net.inputs, block * BLOCK) - 1, -1):
            push = pull = slopes[i]
            if pull == 0:
                continue
            kind, low, high, slopes[i] = net.kinds[i], e.low[i], e.high[i], 0.0
            if not e.moved[i]:
                total += pull * e.middle[i] - abs(pull) * e.spread[i]
                continue
            if pull < 0 and f.starts[i] >= 0:
                total += pull * f.heights[i]
                for at in range(np.uint64(f.starts[i]), np.uint64(f.ends[i])):
                    losses[moves[at]] -= pull * rises[at]
                    marks[moves[at] // np.uint32(2 * BLOCK)] = True
                continue
            if kind == RELU and (high <= 0 or (pull > 0 and low < 0)):
                push = pull * f.leaning[i] * (high > 0)
            elif is_bent(e, i):
                push = pull * usual_slope(kind, pull, low, high)
                total += gap(e, i, pull, push)
            if push != 0:
                total += expand(e, i, push)
        marks[block] = block * BLOCK < net.inputs
    row, steps = e.region.row, f.steps
    for block in range((net.inputs + BLOCK - 1) // BLOCK):
        end = min(net.inputs, (block + 1) * BLOCK) if marks[block] else 0
        for k in range(np.uint64(block * BLOCK), np.uint64(end)):
            slope, slopes[k], rise = slopes[k], 0.0, k + k
            total = add(total, slope * row[k])
            losses[rise] -= slope * steps[rise]
            losses[rise + np.uint64(1)] -= slope * steps[rise + np.uint64(1)]
    return total - e.allowance


@kernel
def _gather(f: Roofs) -> int:
    """Empty the lines of `losses` into the next free entries and `other`. Return how many."""
    count, first, second = np.uint64(0), f.losses[0], f.losses[1]
    moves, rises, other = f.moves[f.used :], f.rises[f.used :], f.other
    for block in range((f.e.net.inputs + BLOCK - 1) // BLOCK):
        end = min(len(first), 2 * (block + 1) * BLOCK) if f.e.marks[block] else 0
        for move in range(np.uint64(2 * block * BLOCK), np.uint64(end)):
            if (first[move] != 0) | (second[move] != 0):
                moves[count], rises[count], other[count] = move, first[move], second[move]
                first[move] = second[move] = 0.0
                count += np.uint64(1)
    return np.int64(count)  # type: ignore[return-value]


@kernel
def _most_rise(f: Roofs, count: int) -> float:
    """Bound the gathered entries times the moves."""
    r, items = f.budget, 0
    for at in range(f.used, f.used + count):
        r.rates[items], r.rooms[items] = f.rises[at], f.rooms[f.moves[at]]
        items += f.rises[at] > 0
    return most_gain(r, items) * (OUTWARD + f.e.net.own)


@kernel
def _join(f: Roofs, count: int, first: float, second: float) -> float:
    """Make the gathered entries a roof over themselves and `other`. Return its height."""
    r, rises, other = f.budget, f.rises[f.used :], f.other
    lag, size = abs(first - second), abs(first) + abs(second)
    for at in range(count):
        size = add(size, (abs(rises[at]) + abs(other[at])) * f.rooms[f.moves[f.used + at]])
    for at in range(count):
        ahead, behind = (rises[at], other[at]) if first >= second else (other[at], rises[at])
        rises[at], other[at] = ahead, larger(behind - ahead, 0.0)
    cap = lag / r.spare
    if r.norm == L2:
        # Each round raises the cap, and keeps the length of the capped entries within the lag.
        cap = 0.0
        for _ in range(4):
            left, over = lag * lag / r.spare, 0.0
            for at in range(count):
                left = add(left, -other[at] * other[at] if other[at] <= cap else 0.0)
                over = add(over, 1.0 if other[at] > cap else 0.0)
            cap = max(cap, np.sqrt(max(left, 0.0) / over)) if over > 0 else cap
    for at in range(count):
        rises[at], other[at] = rises[at] + larger(other[at] - cap, 0.0), 0.0
    return max(first, second) + f.e.net.own * size
