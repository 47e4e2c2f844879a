"""One step of a minimum-norm attack: the least perturbation along a direction that flips the
model's linearisation, as in DeepFool (Moosavi-Dezfooli et al. 2016).

    delta = project(length * direction),  with the least length such that  -gradient . delta >= need

The direction is a running average of gradients, so that it settles between the linear regions that
meet at the optimum. Under L2 the perturbation follows it, as in DDN (Rony et al. 2019). Under
L-infinity it is clipped, as in APGD (Croce and Hein 2020). Under L1 the step is proximal, as in
PDPGD (Matyasko and Chau 2021). Under L0 the columns that gain most go to their limits. The size is
solved for, where FMN schedules it. At the rate 1, the step is exact for the linear region.
"""

import numpy as np

from standoff._core.jit import add, entry, kernel, larger, smaller
from standoff._core.structs import pointer_to, read_only, struct
from standoff._domains.rules import L0, L1, L2, LINF, NORM_CODES
from standoff._search.task import Task

SIZE_TOLERANCE = 5e-5  # the share by which a step may pass a size that is fixed


@struct
class Iterates:
    """A *trial* is a row and a target class. Perturbations are in units of the scale."""

    norm: int
    scale: np.ndarray
    integer: np.ndarray
    is_number: np.ndarray  # 0 in a group, else 1
    any_integer: bool
    group_starts: np.ndarray
    members: np.ndarray
    rows: np.ndarray
    low: np.ndarray  # one for each row, or one for all
    high: np.ndarray
    swap_costs: np.ndarray  # likewise: what it costs to move a group's 1 to each member
    owners: np.ndarray  # each trial's row
    points: np.ndarray  # by trial, as are the next six
    directions: np.ndarray
    unrounded: np.ndarray  # the perturbation before it is rounded
    lengths: np.ndarray
    sizes: np.ndarray
    least: np.ndarray  # the range for the next size
    most: np.ndarray
    down: np.ndarray  # the rest is room for one trial: how far each column can fall and rise
    up: np.ndarray
    gain: np.ndarray  # minus the margin's gradient
    delta: np.ndarray
    size: float = 0.0


def new_iterates(task: Task, owners: np.ndarray) -> Iterates:
    """Return trials that start at their rows."""
    rules, width = task.rules, task.rows.shape[1]
    groups = [group.members for group in rules.groups]
    return Iterates(
        norm=NORM_CODES[rules.norm],
        scale=read_only(rules.scale),
        integer=read_only(rules.integer & rules.movable, bool),
        is_number=1.0 * ~rules.grouped,
        any_integer=rules.discrete,
        group_starts=np.cumsum([0, *map(len, groups)], dtype=np.int64),
        members=np.concatenate([np.empty(0, np.int64), *groups]),
        rows=read_only(task.rows),
        low=read_only(task.limits[0]),
        high=read_only(task.limits[1]),
        swap_costs=np.ones((1, width)) if rules.has_plain_costs else rules.swap_costs(task.rows),
        owners=owners,
        points=task.rows[owners],
        directions=np.zeros((len(owners), width)),
        unrounded=np.zeros((len(owners), width)),
        lengths=np.ones(len(owners)),
        **{name: np.zeros(len(owners)) for name in ("sizes", "least", "most")},  # type: ignore[arg-type]
        **{name: np.zeros(width) for name in ("down", "up", "gain", "delta")},  # type: ignore[arg-type]
    )


@entry
def advance(
    iterates: Iterates, gradients: np.ndarray, needs: np.ndarray, rate: float, is_first: bool
) -> None:
    """Move each trial's point to where its margin should have fallen by its entry of `needs`."""
    s = pointer_to(iterates)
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
        if not (abs(need) < np.inf and _update_direction(s, trial, need, rate, is_first)):
            continue
        width = _proximal_width(s, trial, need, rate, is_first)
        length = _line_search(s, trial, need, width, abs(needs[trial]))
        _perturb(s, trial, length, width, True)
        s.lengths[trial], s.sizes[trial] = length, s.size
        for k in range(len(row)):
            delta = s.delta[k] * s.scale[k]
            moved = row[k] + (np.rint(delta) if s.integer[k] else delta)
            point[k] = smaller(larger(moved, low[k]), high[k])


@kernel
def _update_direction(s: Iterates, trial: int, need: float, rate: float, is_first: bool) -> bool:
    """Turn the direction toward the gradient. Return False if there is none."""
    direction, gain, square, total, count, peak = s.directions[trial], s.gain, 0.0, 0.0, 0.0, 0.0
    down, up, is_number = s.down, s.up, s.is_number
    for k in range(len(gain)):
        fall, rise = -down[k], up[k]
        room = rise if gain[k] > 0 else fall
        useful = abs(gain[k]) if (room > 0) | (is_number[k] == 0) else 0.0
        square, total = add(square, useful * useful), add(total, useful)
        count, peak = add(count, 1.0 * (useful > 0)), larger(peak, useful)
    if not 0 < square < np.inf:
        return not is_first and square == 0
    if s.norm == LINF:
        speed, mean = 1e6 if is_first or rate >= 1 else 2 * rate, total / count
        inverse, per_peak = 1e100 if is_first else 1.1 / max(s.lengths[trial], 1e-100), 1 / peak
        for k in range(len(gain)):
            # A column at its limit keeps no more momentum than it takes to stay there.
            lowest = larger(down[k] * inverse - 1e-3, -1.0)
            highest = smaller(up[k] * inverse + 1e-3, 1.0)
            # Nearly the gradient's sign: a column that gains little costs no more to move.
            push = speed * gain[k] / (abs(gain[k]) + 0.03 * mean)
            moved = smaller(larger(direction[k] + push, lowest), highest)
            turned = direction[k] + rate * (gain[k] * per_peak - direction[k])
            direction[k] = moved if is_number[k] > 0 else turned
        return True
    share = 1.0 if is_first or rate >= 1 else 0.5 * (rate > 0) if s.norm == L1 else rate
    unit = np.sqrt(square) if s.norm == L2 else peak
    for k in range(len(gain)):
        direction[k] += share * (gain[k] / unit - direction[k])
    return True


@kernel
def _proximal_width(s: Iterates, trial: int, need: float, rate: float, is_first: bool) -> float:
    """Under L1, the length of the proximal step. Under L0, the move of a column with no limit."""
    unrounded, farthest, peak = s.unrounded[trial], 0.0, 1e-300
    for k in range(len(unrounded)):
        farthest, peak = larger(farthest, abs(unrounded[k])), larger(peak, abs(s.gain[k]))
    if s.norm == L0:
        return min(max(3 * abs(need) / peak, farthest * (1 - rate)), 1e12)
    if is_first or farthest == 0 or rate >= 1:
        return abs(need) / peak * (0.3 if is_first else 1e3)
    return max(rate, 1e-3) * farthest * 2


@kernel
def _perturb(s: Iterates, trial: int, length: float, width: float, keep: bool) -> float:
    """Compute the perturbation for this length of step, and its size. Return its linear gain."""
    direction, unrounded = s.directions[trial], s.unrounded[trial]
    delta, down, up = s.delta, s.down, s.up
    if s.norm == L1:
        for k in range(len(delta)):
            moved = unrounded[k] + width * length * direction[k]
            moved -= smaller(larger(moved, -width), width)  # the soft threshold
            delta[k] = smaller(larger(moved, down[k]), up[k])
    elif s.norm == L0:
        for k in range(len(delta)):
            far = up[k] if direction[k] > 0 else down[k]
            far = far if abs(far) < np.inf else (width if direction[k] > 0 else -width)
            delta[k] = far if length * far * direction[k] > 1 else 0.0
    else:
        for k in range(len(delta)):
            delta[k] = smaller(larger(length * direction[k], down[k]), up[k])
    for k in range(len(delta) if keep else 0):
        unrounded[k] = delta[k]
    for k in range(len(delta) if s.any_integer else 0):
        steps = delta[k] * s.scale[k]
        steps = np.trunc(steps * (1 + 1e-12)) if s.norm == LINF else np.rint(steps)
        delta[k] = steps / s.scale[k] if s.integer[k] else delta[k]
    gains, gain, total, square, largest, count = s.gain, 0.0, 0.0, 0.0, 0.0, 0.0
    for k in range(len(delta)):
        gain, total = add(gain, gains[k] * delta[k]), add(total, abs(delta[k]))
        square, largest = add(square, delta[k] * delta[k]), larger(largest, abs(delta[k]))
        count = add(count, 1.0 if delta[k] != 0 else 0.0)
    owner = s.owners[trial]
    row, high = s.rows[owner], s.high[min(owner, len(s.high) - 1)]
    swaps = s.swap_costs[min(owner, len(s.swap_costs) - 1)]
    for group in range(len(s.group_starts) - 1):
        members = s.members[s.group_starts[group] : s.group_starts[group + 1]]
        own, best, most = -1, -1, 0.0
        for k in members:
            own = k if row[k] > 0 else own
        for k in members:
            lead = direction[k] - direction[own]
            threshold = swaps[k] ** 2 / 2 if s.norm == L2 else swaps[k]
            profit = lead * (length >= threshold) if s.norm == LINF else length * lead - threshold
            if high[k] > 0 and profit > most:
                best, most = k, profit
        if best >= 0:
            delta[best], delta[own], cost = 1.0, -1.0, swaps[best]
            gain, largest = gain + s.gain[best] - s.gain[own], max(largest, cost)
            total, square, count = total + cost, square + cost * cost, count + cost
    sums = np.sqrt(square) if s.norm == L2 else total
    s.size = count if s.norm == L0 else largest if s.norm == LINF else sums
    return gain


@kernel
def _line_search(s: Iterates, trial: int, need: float, width: float, shortfall: float) -> float:
    """Return the least length that gains the need, with its size in the trial's range.

    It is bracketed, then found by the Illinois method, or by bisection where the gain jumps.
    """
    least, most, unit = s.least[trial], s.most[trial], abs(need) + shortfall + 1e-300
    jumps = s.norm == L0 or s.any_integer
    near, far, below, above, length, side = 0.0, np.inf, -1.0, 1.0, s.lengths[trial], 0
    factor, tolerance = 1.1, 1e-4 if jumps else 1e-12
    for attempt in range(60):
        excess = (_perturb(s, trial, length, width, False) - need) / unit
        if least > 0:
            excess = min(excess, s.size / least - 1)
        excess = max(excess, s.size / most - 1)
        if excess >= 0:
            far, above, below, side = length, excess, below / (1 + (side > 0)), 1
        else:
            near, below, above, side = length, excess, above / (1 + (side < 0)), -1
        close = SIZE_TOLERANCE if least == most else 0.05 * shortfall / unit
        if 0 <= excess < close * (not jumps) or near > far * (1 - tolerance):
            break
        if far == np.inf or near == 0:
            if attempt > 7:
                break
            length, factor = length * factor if far == np.inf else length / factor, factor**2.2
        elif jumps or far > 4 * near:
            length = np.sqrt(near * far)
        else:
            length = (near * above - far * below) / (above - below)
    if far == np.inf:
        return min(near, 1e30)
    _perturb(s, trial, far, width, False)
    return near if jumps and s.size > most and near > 0 else max(far, 1e-30)
