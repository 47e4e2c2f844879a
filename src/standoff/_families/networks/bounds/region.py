"""The input set: a norm ball around a row, within a box. Minimises a linear function over it.

Under a norm other than L-infinity that is a continuous knapsack, with an item for each column or
one-hot group. For any Lagrange multiplier `t >= 0` of the budget, what the items gain is at most

    t * budget + sum(max(gain * m - t * cost(m)  for 0 <= m <= amount)  for each item),

so the bound is valid however roughly `t` is found.
"""

import numpy as np

from standoff._core.jit import add, kernel, larger, smaller
from standoff._core.structs import struct
from standoff._domains.rules import L0, L2, LINF, NORM_CODES, Rules
from standoff._search.task import Task

BLOCK = 32  # neurons that share a mark of whether any has a coefficient
OUTWARD = 1 + 1e-10


@struct
class Region:
    norm: int
    row: np.ndarray
    floor: np.ndarray  # the limits that the rules set
    ceiling: np.ndarray
    scale: np.ndarray
    integer: np.ndarray
    grouped: np.ndarray  # in a one-hot group
    group_starts: np.ndarray
    members: np.ndarray
    swap_costs: np.ndarray  # what it costs to move a group's 1 to each member
    nearest: np.ndarray  # the point of the box that is nearest to the row
    point: np.ndarray  # the minimiser of the last linear function
    gains: np.ndarray  # by item of the knapsack, for each unit that is taken
    amounts: np.ndarray  # how much can be taken; once it is solved, how much is
    items: np.ndarray  # their columns
    radius: float = 0.0
    budget: float = 0.0  # the cost left after the move to `nearest`; negative if the set is empty


def new_region(width: int, rules: Rules | None = None) -> Region:
    """Return room for a region under these rules. With none, it is a plain box."""
    groups = [group.members for group in rules.groups] if rules else []
    vectors = ("row", "floor", "ceiling", "nearest", "point", "gains", "amounts")
    return Region(
        norm=NORM_CODES[rules.norm] if rules and rules.norm != "patch" else LINF,
        scale=np.array(rules.scale if rules else np.ones(width), float),
        integer=np.array(rules.integer if rules else np.zeros(width), bool),
        grouped=np.array(rules.grouped if rules else np.zeros(width), bool),
        group_starts=np.cumsum([0, *map(len, groups)], dtype=np.int64),
        members=np.concatenate([np.empty(0, np.int64), *groups]),
        swap_costs=np.ones(width),
        items=np.zeros(width, np.int64),
        **{name: np.zeros(width) for name in vectors},  # type: ignore[arg-type]
    )


def centre_on(r: Region, task: Task, row: int) -> tuple[np.ndarray, np.ndarray]:
    """Put the region around one of a task's rows, and return that row's limits."""
    low, high = (side[0] for side in task.box(slice(row, row + 1)))
    r.row[:], r.floor[:], r.ceiling[:] = task.rows[row], low, high
    if not task.rules.has_plain_costs:
        r.swap_costs[:] = task.rules.swap_costs(r.row[None])[0]
        for members, _ in task.rules.groups:
            # The row's own member can fall as soon as another can rise.
            own = r.row[members] > 0
            costs = r.swap_costs[members]
            r.swap_costs[members[own]] = costs[~own].min(initial=costs.max())
    return low, high


@kernel
def clip_to_radius(r: Region, low: np.ndarray, high: np.ndarray) -> None:
    """Intersect the box with the ball's bounding box, and set `nearest` and `budget`."""
    radius, forced, empty = r.radius * OUTWARD, 0.0, False
    for k in range(len(r.row)):
        x, extent = r.row[k], radius * r.scale[k]
        if r.norm == L0 or r.grouped[k]:
            extent = np.inf if radius >= (r.swap_costs[k] if r.grouped[k] else 1.0) else 0.0
        elif r.integer[k]:
            extent = np.floor(extent)
        elif extent > 0:
            extent += abs(x) * 2.0**-51
        low[k], high[k] = max(low[k], x - extent), min(high[k], x + extent)
        r.nearest[k] = min(max(x, low[k]), high[k])
        empty |= low[k] > high[k]
        if not r.grouped[k]:
            forced += _cost(r, abs(r.nearest[k] - x) / r.scale[k])
    for group in range(len(r.group_starts) - 1):
        members = r.members[r.group_starts[group] : r.group_starts[group + 1]]
        taken, cheapest = 0.0, np.inf
        for k in members:
            taken += low[k]
        for k in members:
            if high[k] > 0 and low[k] >= taken:
                cheapest = min(cheapest, _swap_cost(r, k, 1 - r.row[k]))
        empty |= cheapest == np.inf
        forced += cheapest
    r.budget = np.inf if r.norm == LINF else (radius * radius if r.norm == L2 else radius) - forced
    if empty:
        r.budget = -1.0


@kernel
def _cost(r: Region, size: float) -> float:
    """Return what a move of this size in one column takes from the budget."""
    return size * size if r.norm == L2 else 1.0 * (size > 0) if r.norm == L0 else size


@kernel
def _swap_cost(r: Region, k: int, rise: float) -> float:
    cost = r.swap_costs[k]
    return cost * (rise > 0) if r.norm == L0 else _cost(r, cost * max(rise, 0.0))


@kernel
def size_of(r: Region, point: np.ndarray) -> float:
    """Return the norm of the perturbation from the row to this point."""
    total = 0.0
    for k in range(len(r.row)):
        delta = point[k] - r.row[k]
        cost = _swap_cost(r, k, delta) if r.grouped[k] else _cost(r, abs(delta) / r.scale[k])
        total = max(total, cost) if r.norm == LINF else total + cost
    return np.sqrt(total) if r.norm == L2 else total


@kernel
def is_box(r: Region) -> bool:
    return r.budget == np.inf and len(r.members) == 0


@kernel
def minimise_linear(
    r: Region, low: np.ndarray, high: np.ndarray, coefs: np.ndarray, marks: np.ndarray, locate: bool
) -> float:
    """Bound `coefs . x` from below, over the marked blocks. `locate` asks for `point` too."""
    if r.budget < 0:
        return np.inf
    width, total, count, boxed = len(r.row), 0.0, 0, r.budget == np.inf
    if locate:
        for k in range(width):
            r.point[k] = r.nearest[k]
    for block in range((width + BLOCK - 1) // BLOCK):
        if not marks[block]:
            continue
        start, end = np.uint64(block * BLOCK), np.uint64(min(width, (block + 1) * BLOCK))
        for j in range(start, end):
            coef = coefs[j]
            if coef == 0 or r.grouped[j]:
                continue
            far = low[j] if coef > 0 else high[j]
            if boxed or (r.norm == L0 and r.nearest[j] != r.row[j]):
                total += coef * far
                if locate:
                    r.point[j] = far
                continue
            total += coef * r.nearest[j]
            room, unit = abs(far - r.nearest[j]), r.scale[j]
            if room > 0:
                unit = room if r.norm == L0 else unit
                r.gains[count], r.amounts[count], r.items[count] = abs(coef) * unit, room / unit, j
                count += 1
    for group in range(len(r.group_starts) - 1):
        members = r.members[r.group_starts[group] : r.group_starts[group + 1]]
        taken, own, best = 0.0, -1, -1
        for k in members:
            taken += low[k]
        for k in members:
            if high[k] > 0 and low[k] >= taken:
                own = k if r.row[k] > 0 else own
                best = k if best < 0 or coefs[k] < coefs[best] else best
        own = best if own < 0 or boxed else own
        total += coefs[own]
        if locate:
            for k in members:
                r.point[k] = 1.0 * (k == own)
        if coefs[best] < coefs[own]:
            # No member gains at more than this rate, and none gains more than the best.
            rate = 0.0
            for k in members:
                rate = max(rate, high[k] * (coefs[own] - coefs[k]) / r.swap_costs[k])
            r.gains[count], r.amounts[count] = rate, (coefs[own] - coefs[best]) / rate
            r.items[count] = best
            count += 1
    if count == 0 or r.budget == 0:
        return total
    total -= knapsack_bound(r, count)
    for at in range(count if locate else 0):
        k, share = r.items[at], r.amounts[at]
        if r.grouped[k]:
            r.point[k] = share / r.swap_costs[k]
        elif r.norm == L0:
            r.point[k] += share * ((low[k] if coefs[k] > 0 else high[k]) - r.nearest[k])
        else:
            r.point[k] -= np.sign(coefs[k]) * share * r.scale[k]
    for group in range(len(r.group_starts) - 1 if locate else 0):
        members = r.members[r.group_starts[group] : r.group_starts[group + 1]]
        excess = -1.0
        for k in members:
            excess += r.point[k]
        for k in members:
            r.point[k] -= excess * r.row[k]
    return total


@kernel
def knapsack_bound(r: Region, count: int) -> float:
    """Bound from above what the first items can gain within the budget."""
    return _l2_knapsack(r, count) if r.norm == L2 else _l1_knapsack(r, count)


@kernel
def _l2_knapsack(r: Region, count: int) -> float:
    """Where costs add as squares, each item takes `min(step * gain, amount)` for a common step."""
    gains, amounts, step, total = r.gains, r.amounts, 0.0, 0.0
    for _ in range(12):
        spent = free_square = 0.0
        for at in range(count):
            full = step * gains[at] >= amounts[at]
            spent = add(spent, amounts[at] * amounts[at] if full else 0.0)
            free_square = add(free_square, 0.0 if full else gains[at] * gains[at])
        before, step = step, np.sqrt(max(r.budget - spent, 0.0) / free_square)
        if not before * (1 + 1e-6) < step < np.inf:
            step = max(before, step) if free_square > 0 else np.inf
            break
    if not 0 < step < np.inf:
        for at in range(count):
            total = add(total, gains[at] * amounts[at])
        return total
    multiplier = 0.5 / step
    for at in range(count):
        amounts[at] = move = smaller(step * gains[at], amounts[at])
        total = add(total, move * (gains[at] - multiplier * move))
    return total + multiplier * r.budget


@kernel
def _l1_knapsack(r: Region, count: int) -> float:
    """Where costs add, the multiplier is the gain at which the best items use up the budget."""
    gains, amounts, multiplier, top, left = r.gains, r.amounts, 0.0, np.inf, r.budget
    while True:
        # As in quickselect. The pivot lies above the mean, since few items are taken.
        mean, among, most = 0.0, 0.0, 0.0
        for at in range(count):
            inside = (gains[at] > multiplier) & (gains[at] < top)
            mean, among = add(mean, gains[at] if inside else 0.0), add(among, 1.0 * inside)
            most = larger(most, gains[at] if inside else 0.0)
        if among == 0:
            break
        pivot = (mean / among + most) / 2
        pivot = pivot if multiplier < pivot < most else most
        above = 0.0
        for at in range(count):
            above = add(above, amounts[at] if gains[at] >= pivot else 0.0)
        if above >= r.budget:
            multiplier = pivot
        else:
            top, left = pivot, r.budget - above
    total = multiplier * r.budget
    for at in range(count):
        total += max(gains[at] - multiplier, 0.0) * amounts[at]
        if gains[at] < top:
            amounts[at] = min(amounts[at], left) if gains[at] >= multiplier else 0.0
            left -= amounts[at]
    return total
