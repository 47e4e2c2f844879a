"""The inputs within a radius of a row, and the least that a linear function can be on them.

Under a norm other than L-infinity, each column is an *item*: a gain per unit of cost, and the most
cost that it can take up. Any price on cost gives a valid bound, so finding the price needs no care.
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
    whole: np.ndarray
    grouped: np.ndarray
    group_starts: np.ndarray
    members: np.ndarray
    swaps: np.ndarray  # what it costs to move a group's 1 to each member
    home: np.ndarray  # the point of the box that is nearest to the row
    point: np.ndarray  # where the least value is
    rates: np.ndarray
    rooms: np.ndarray
    items: np.ndarray
    radius: float = 0.0
    spare: float = 0.0  # the cost left after the move to `home`; negative if nothing is inside


def new_region(width: int, rules: Rules | None = None) -> Region:
    """Return room for a region under these rules. With none, it is a plain box."""
    groups = [group.members for group in rules.groups] if rules else []
    vectors = ("row", "floor", "ceiling", "home", "point", "rates", "rooms")
    return Region(
        norm=NORM_CODES[rules.norm] if rules and rules.norm != "patch" else LINF,
        scale=np.array(rules.scale if rules else np.ones(width), float),
        whole=np.array(rules.integer if rules else np.zeros(width), bool),
        grouped=np.array(rules.grouped if rules else np.zeros(width), bool),
        group_starts=np.cumsum([0, *map(len, groups)], dtype=np.int64),
        members=np.concatenate([np.empty(0, np.int64), *groups]),
        swaps=np.ones(width),
        items=np.zeros(width, np.int64),
        **{name: np.zeros(width) for name in vectors},  # type: ignore[arg-type]
    )


def centre_on(r: Region, task: Task, row: int) -> tuple[np.ndarray, np.ndarray]:
    """Put the region around one of a task's rows, and return that row's limits."""
    low, high = (side[0] for side in task.box(slice(row, row + 1)))
    r.row[:], r.floor[:], r.ceiling[:] = task.rows[row], low, high
    if not task.rules.has_plain_costs:
        r.swaps[:] = task.rules.swap_costs(r.row[None])[0]
        for members, _ in task.rules.groups:
            # The row's own member can fall as soon as another can rise.
            own = r.row[members] > 0
            r.swaps[members[own]] = r.swaps[members[~own]].min(initial=r.swaps[members].max())
    return low, high


@kernel
def confine(r: Region, low: np.ndarray, high: np.ndarray) -> None:
    """Cut the box down to what the radius lets each column reach."""
    radius, forced, empty = r.radius * OUTWARD, 0.0, False
    for k in range(len(r.row)):
        x, reach = r.row[k], radius * r.scale[k]
        if r.norm == L0 or r.grouped[k]:
            reach = np.inf if radius >= (r.swaps[k] if r.grouped[k] else 1.0) else 0.0
        elif r.whole[k]:
            reach = np.floor(reach)
        elif reach > 0:
            reach += abs(x) * 2.0**-51
        low[k], high[k] = max(low[k], x - reach), min(high[k], x + reach)
        r.home[k] = min(max(x, low[k]), high[k])
        empty |= low[k] > high[k]
        if not r.grouped[k]:
            forced += _cost(r, abs(r.home[k] - x) / r.scale[k])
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
    r.spare = np.inf if r.norm == LINF else (radius * radius if r.norm == L2 else radius) - forced
    if empty:
        r.spare = -1.0


@kernel
def _cost(r: Region, size: float) -> float:
    return size * size if r.norm == L2 else 1.0 * (size > 0) if r.norm == L0 else size


@kernel
def _swap_cost(r: Region, k: int, rise: float) -> float:
    return r.swaps[k] * (rise > 0) if r.norm == L0 else _cost(r, r.swaps[k] * max(rise, 0.0))


@kernel
def size_of(r: Region, point: np.ndarray) -> float:
    total = 0.0
    for k in range(len(r.row)):
        change = point[k] - r.row[k]
        cost = _swap_cost(r, k, change) if r.grouped[k] else _cost(r, abs(change) / r.scale[k])
        total = max(total, cost) if r.norm == LINF else total + cost
    return np.sqrt(total) if r.norm == L2 else total


@kernel
def is_box(r: Region) -> bool:
    return r.spare == np.inf and len(r.members) == 0


@kernel
def least(
    r: Region, low: np.ndarray, high: np.ndarray, slopes: np.ndarray, marks: np.ndarray, place: bool
) -> float:
    """Bound `slopes . x` from below. Only marked blocks have slopes. `place` asks for `point`."""
    if r.spare < 0:
        return np.inf
    width, total, count, boxed = len(r.row), 0.0, 0, r.spare == np.inf
    if place:
        for k in range(width):
            r.point[k] = r.home[k]
    for block in range((width + BLOCK - 1) // BLOCK):
        if not marks[block]:
            continue
        start, end = np.uint64(block * BLOCK), np.uint64(min(width, (block + 1) * BLOCK))
        for j in range(start, end):
            slope = slopes[j]
            if slope == 0 or r.grouped[j]:
                continue
            far = low[j] if slope > 0 else high[j]
            if boxed or (r.norm == L0 and r.home[j] != r.row[j]):
                total += slope * far
                if place:
                    r.point[j] = far
                continue
            total += slope * r.home[j]
            room, unit = abs(far - r.home[j]), r.scale[j]
            if room > 0:
                unit = room if r.norm == L0 else unit
                r.rates[count], r.rooms[count], r.items[count] = abs(slope) * unit, room / unit, j
                count += 1
    for group in range(len(r.group_starts) - 1):
        members = r.members[r.group_starts[group] : r.group_starts[group + 1]]
        taken, own, best = 0.0, -1, -1
        for k in members:
            taken += low[k]
        for k in members:
            if high[k] > 0 and low[k] >= taken:
                own = k if r.row[k] > 0 else own
                best = k if best < 0 or slopes[k] < slopes[best] else best
        own = best if own < 0 or boxed else own
        total += slopes[own]
        if place:
            for k in members:
                r.point[k] = 1.0 * (k == own)
        if slopes[best] < slopes[own]:
            # No member gains at more than this rate, and none gains more than the best.
            rate = 0.0
            for k in members:
                rate = max(rate, high[k] * (slopes[own] - slopes[k]) / r.swaps[k])
            r.rates[count], r.rooms[count] = rate, (slopes[own] - slopes[best]) / rate
            r.items[count] = best
            count += 1
    if count == 0 or r.spare == 0:
        return total
    total -= most_gain(r, count)
    for at in range(count if place else 0):
        k, share = r.items[at], r.rooms[at]
        if r.grouped[k]:
            r.point[k] = share / r.swaps[k]
        elif r.norm == L0:
            r.point[k] += share * ((low[k] if slopes[k] > 0 else high[k]) - r.home[k])
        else:
            r.point[k] -= np.sign(slopes[k]) * share * r.scale[k]
    for group in range(len(r.group_starts) - 1 if place else 0):
        members = r.members[r.group_starts[group] : r.group_starts[group + 1]]
        excess = -1.0
        for k in members:
            excess += r.point[k]
        for k in members:
            r.point[k] -= excess * r.row[k]
    return total


@kernel
def most_gain(r: Region, count: int) -> float:
    """Bound what the first items can gain with the spare cost."""
    return _round_gain(r, count) if r.norm == L2 else _greedy_gain(r, count)


@kernel
def _round_gain(r: Region, count: int) -> float:
    """Bound the gain when costs add as squares. Each room becomes the move that its item makes."""
    rates, rooms, stretch, total = r.rates, r.rooms, 0.0, 0.0
    for _ in range(12):
        spent = pull = 0.0
        for at in range(count):
            full = stretch * rates[at] >= rooms[at]
            spent = add(spent, rooms[at] * rooms[at] if full else 0.0)
            pull = add(pull, 0.0 if full else rates[at] * rates[at])
        before, stretch = stretch, np.sqrt(max(r.spare - spent, 0.0) / pull)
        if not before * (1 + 1e-6) < stretch < np.inf:
            stretch = max(before, stretch) if pull > 0 else np.inf
            break
    if not 0 < stretch < np.inf:
        for at in range(count):
            total = add(total, rates[at] * rooms[at])
        return total
    price = 0.5 / stretch
    for at in range(count):
        rooms[at] = move = smaller(stretch * rates[at], rooms[at])
        total = add(total, move * (rates[at] - price * move))
    return total + price * r.spare


@kernel
def _greedy_gain(r: Region, count: int) -> float:
    """The same where costs add. The price is the rate at which the best items use up the cost."""
    rates, rooms, price, top, left = r.rates, r.rooms, 0.0, np.inf, r.spare
    while True:
        # Part the rates that are still in question above their mean: few items are taken.
        mean, among, most = 0.0, 0.0, 0.0
        for at in range(count):
            inside = (rates[at] > price) & (rates[at] < top)
            mean, among = add(mean, rates[at] if inside else 0.0), add(among, 1.0 * inside)
            most = larger(most, rates[at] if inside else 0.0)
        if among == 0:
            break
        pivot = (mean / among + most) / 2
        pivot = pivot if price < pivot < most else most
        above = 0.0
        for at in range(count):
            above = add(above, rooms[at] if rates[at] >= pivot else 0.0)
        if above >= r.spare:
            price = pivot
        else:
            top, left = pivot, r.spare - above
    total = price * r.spare
    for at in range(count):
        total += max(rates[at] - price, 0.0) * rooms[at]
        if rates[at] < top:
            rooms[at] = min(rooms[at], left) if rates[at] >= price else 0.0
            left -= rooms[at]
    return total
