"""One step of a minimum-norm attack: the smallest change of a given shape that the model's
linearisation says will flip the row.

The shape is a running average of gradients, so that it settles between the linear regions that meet
at the optimum. Under L2 the change follows it, as in DDN (Rony et al. 2019). Under L-infinity it is
clipped, as in APGD (Croce and Hein 2020). Under L1 the step is proximal, as in PDPGD (Matyasko and
Chau 2021). Under L0 the columns that gain most go to their limits. The size is not tuned by a
schedule, as FMN's is, but solved for. At the rate 1, the step is exact for the linear region.
"""

import numpy as np

from standoff._core.jit import add, entry, kernel, larger, smaller
from standoff._core.structs import pointer_to, read_only, struct
from standoff._domains.rules import L0, L1, L2, LINF, NORM_CODES
from standoff._search.task import Task


@struct
class Stride:
    """A *trial* is a row and a class to flip it to. Changes are in units of the scale."""

    norm: int
    scale: np.ndarray
    whole: np.ndarray
    is_number: np.ndarray  # 0 in a group, else 1
    any_whole: bool
    group_starts: np.ndarray
    members: np.ndarray
    rows: np.ndarray
    low: np.ndarray  # one for each row, or one for all
    high: np.ndarray
    swaps: np.ndarray  # likewise: what it costs to move a group's 1 to each member
    owners: np.ndarray  # each trial's row
    points: np.ndarray  # by trial, as are the next five
    shapes: np.ndarray
    centres: np.ndarray  # the change before it is rounded
    stretches: np.ndarray
    sizes: np.ndarray
    least: np.ndarray  # the range for the next size
    most: np.ndarray
    down: np.ndarray  # the rest is room for one trial
    up: np.ndarray
    gain: np.ndarray
    change: np.ndarray
    size: float = 0.0


def new_stride(task: Task, owners: np.ndarray) -> Stride:
    """Return trials that start at their rows."""
    rules, width = task.rules, task.rows.shape[1]
    groups = [group.members for group in rules.groups]
    return Stride(
        norm=NORM_CODES[rules.norm],
        scale=read_only(rules.scale),
        whole=read_only(rules.integer & rules.movable, bool),
        is_number=1.0 * ~rules.grouped,
        any_whole=rules.discrete,
        group_starts=np.cumsum([0, *map(len, groups)], dtype=np.int64),
        members=np.concatenate([np.empty(0, np.int64), *groups]),
        rows=read_only(task.rows),
        low=read_only(task.limits[0]),
        high=read_only(task.limits[1]),
        swaps=np.ones((1, width)) if rules.has_plain_costs else rules.swap_costs(task.rows),
        owners=owners,
        points=task.rows[owners],
        shapes=np.zeros((len(owners), width)),
        centres=np.zeros((len(owners), width)),
        stretches=np.ones(len(owners)),
        **{name: np.zeros(len(owners)) for name in ("sizes", "least", "most")},  # type: ignore[arg-type]
        **{name: np.zeros(width) for name in ("down", "up", "gain", "change")},  # type: ignore[arg-type]
    )


@entry
def advance(
    stride: Stride, gradients: np.ndarray, needs: np.ndarray, rate: float, fresh: bool
) -> None:
    """Move each trial's point to where its margin should have fallen by its need."""
    s = pointer_to(stride)
    gain, down, up, scale, is_number = s.gain, s.down, s.up, s.scale, s.is_number
    for trial in range(len(needs)):
        owner = s.owners[trial]
        row, point, box = s.rows[owner], s.points[trial], min(owner, len(s.low) - 1)
        low, high, gradient, need = s.low[box], s.high[box], gradients[trial], needs[trial]
        for k in range(len(row)):
            gain[k] = -gradient[k] * scale[k] if low[k] < high[k] else 0.0
        for k in range(len(row)):
            down[k] = (low[k] - row[k]) / scale[k] * is_number[k]
        for k in range(len(row)):
            up[k] = (high[k] - row[k]) / scale[k] * is_number[k]
        for k in range(len(row)):
            need = add(need, gradient[k] * (row[k] - point[k]))
        if not (abs(need) < np.inf and _turn(s, trial, need, rate, fresh)):
            continue
        width = _width(s, trial, need, rate, fresh)
        stretch = _solve(s, trial, need, width, abs(needs[trial]))
        _respond(s, trial, stretch, width, True)
        s.stretches[trial], s.sizes[trial] = stretch, s.size
        for k in range(len(row)):
            change = s.change[k] * s.scale[k]
            point[k] = smaller(
                larger(row[k] + (np.rint(change) if s.whole[k] else change), low[k]), high[k]
            )


@kernel
def _turn(s: Stride, trial: int, need: float, rate: float, fresh: bool) -> bool:
    """Lean the shape toward the gradient. Return False if there is none."""
    shape, gain, square, total, count, peak = s.shapes[trial], s.gain, 0.0, 0.0, 0.0, 0.0
    down, up, is_number = s.down, s.up, s.is_number
    for k in range(len(gain)):
        fall, rise = -down[k], up[k]
        room = rise if gain[k] > 0 else fall
        useful = abs(gain[k]) if (room > 0) | (is_number[k] == 0) else 0.0
        square, total = add(square, useful * useful), add(total, useful)
        count, peak = add(count, 1.0 * (useful > 0)), larger(peak, useful)
    if not 0 < square < np.inf:
        return not fresh and square == 0
    if s.norm == LINF:
        pace = (1e6 if fresh or rate >= 1 else 2 * rate) * count / total
        inverse, per_peak = 1e100 if fresh else 1.1 / max(s.stretches[trial], 1e-100), 1 / peak
        for k in range(len(gain)):
            # A column at its limit keeps no more pull than it takes to stay there.
            lowest = larger(down[k] * inverse - 1e-3, -1.0)
            highest = smaller(up[k] * inverse + 1e-3, 1.0)
            moved = smaller(larger(shape[k] + pace * gain[k], lowest), highest)
            leaned = shape[k] + rate * (gain[k] * per_peak - shape[k])
            shape[k] = moved if is_number[k] > 0 else leaned
        return True
    share = 1.0 if fresh or rate >= 1 else 0.5 * (rate > 0) if s.norm == L1 else rate
    unit = np.sqrt(square) if s.norm == L2 else peak
    for k in range(len(gain)):
        shape[k] += share * (gain[k] / unit - shape[k])
    return True


@kernel
def _width(s: Stride, trial: int, need: float, rate: float, fresh: bool) -> float:
    """Under L1, the length of the proximal step. Under L0, the move of a column with no limit."""
    centre, farthest, peak = s.centres[trial], 0.0, 1e-300
    for k in range(len(centre)):
        farthest, peak = larger(farthest, abs(centre[k])), larger(peak, abs(s.gain[k]))
    if s.norm == L0:
        return min(max(3 * abs(need) / peak, farthest * (1 - rate)), 1e12)
    if fresh or farthest == 0 or rate >= 1:
        return abs(need) / peak * (0.3 if fresh else 1e3)
    return max(rate, 1e-3) * farthest * 2


@kernel
def _respond(s: Stride, trial: int, stretch: float, width: float, keep: bool) -> float:
    """Work out the change at this stretch of the shape, and its size. Return its gain."""
    shape, centre, change, down, up = s.shapes[trial], s.centres[trial], s.change, s.down, s.up
    if s.norm == L1:
        for k in range(len(change)):
            moved = centre[k] + width * stretch * shape[k]
            change[k] = smaller(
                larger(moved - smaller(larger(moved, -width), width), down[k]), up[k]
            )
    elif s.norm == L0:
        for k in range(len(change)):
            far = up[k] if shape[k] > 0 else down[k]
            far = far if abs(far) < np.inf else (width if shape[k] > 0 else -width)
            change[k] = far if stretch * far * shape[k] > 1 else 0.0
    else:
        for k in range(len(change)):
            change[k] = smaller(larger(stretch * shape[k], down[k]), up[k])
    for k in range(len(change) if keep else 0):
        centre[k] = change[k]
    for k in range(len(change) if s.any_whole else 0):
        steps = change[k] * s.scale[k]
        steps = np.trunc(steps * (1 + 1e-12)) if s.norm == LINF else np.rint(steps)
        change[k] = steps / s.scale[k] if s.whole[k] else change[k]
    gains, gain, total, square, largest, count = s.gain, 0.0, 0.0, 0.0, 0.0, 0.0
    for k in range(len(change)):
        gain, total = add(gain, gains[k] * change[k]), add(total, abs(change[k]))
        square, largest = add(square, change[k] * change[k]), larger(largest, abs(change[k]))
        count = add(count, 1.0 if change[k] != 0 else 0.0)
    owner = s.owners[trial]
    row, high = s.rows[owner], s.high[min(owner, len(s.high) - 1)]
    swaps = s.swaps[min(owner, len(s.swaps) - 1)]
    for group in range(len(s.group_starts) - 1):
        members = s.members[s.group_starts[group] : s.group_starts[group + 1]]
        own, best, most = -1, -1, 0.0
        for k in members:
            own = k if row[k] > 0 else own
        for k in members:
            lead, price = shape[k] - shape[own], swaps[k] ** 2 / 2 if s.norm == L2 else swaps[k]
            profit = lead * (stretch >= price) if s.norm == LINF else stretch * lead - price
            if high[k] > 0 and profit > most:
                best, most = k, profit
        if best >= 0:
            change[best], change[own], cost = 1.0, -1.0, swaps[best]
            gain, largest = gain + s.gain[best] - s.gain[own], max(largest, cost)
            total, square, count = total + cost, square + cost * cost, count + cost
    sums = np.sqrt(square) if s.norm == L2 else total
    s.size = count if s.norm == L0 else largest if s.norm == LINF else sums
    return gain


@kernel
def _solve(s: Stride, trial: int, need: float, width: float, shortfall: float) -> float:
    """Return the least stretch that gains the need, with its size in the trial's range."""
    least, most, unit = s.least[trial], s.most[trial], abs(need) + shortfall + 1e-300
    jumps = s.norm == L0 or s.any_whole
    near, far, below, above, stretch, side = 0.0, np.inf, -1.0, 1.0, s.stretches[trial], 0
    stride = 1.1
    for attempt in range(60):
        excess = (_respond(s, trial, stretch, width, False) - need) / unit
        if least > 0:
            excess = min(excess, s.size / least - 1)
        excess = max(excess, s.size / most - 1)
        if excess >= 0:
            far, above, below, side = stretch, excess, below / (1 + (side > 0)), 1
        else:
            near, below, above, side = stretch, excess, above / (1 + (side < 0)), -1
        if 0 <= excess * unit < 0.05 * shortfall * (not jumps) or near > far * (
            1 - (1e-4 if jumps else 1e-12)
        ):
            break
        if far == np.inf or near == 0:
            if attempt > 7:
                break
            stretch, stride = stretch * stride if far == np.inf else stretch / stride, stride**2.2
        elif jumps or far > 4 * near:
            stretch = np.sqrt(near * far)
        else:
            stretch = (near * above - far * below) / (above - below)
    if far == np.inf:
        return min(near, 1e30)
    _respond(s, trial, far, width, False)
    return near if jumps and s.size > most and near > 0 else max(far, 1e-30)
