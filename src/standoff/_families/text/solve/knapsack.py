"""The greatest `A + tilt * S` within an allowance of changes, relaxed to a fractional knapsack.

Each count climbs the concave envelope of its own gains, and the steepest step goes first. Words
that the text lacks wait in queues of equal weight and limit, best first, so only their heads are
looked at.
"""

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._families.text.bag import LOG, PLAIN

# The columns of an item. The first four are those of a `Tally`.
PLACE, COUNT, LOW, HIGH, CHANGE, NEXT, QUEUE, TURN = range(8)
# What `relax` reports: A and S of the relaxation and of the whole changes; the item that it split.
GAIN, SIZE, WHOLE_GAIN, WHOLE_SIZE, SPLIT, SPLIT_AT = range(6)


@kernel
def _curved(curve: int, count: int) -> float:
    if curve == PLAIN:
        return float(count)
    if count <= 0:
        return 0.0
    return 1.0 + np.log(count) if curve == LOG else 1.0


@kernel
def _sums(
    terms: np.ndarray, curve: int, power: int, item: np.ndarray, change: int
) -> tuple[float, float]:
    place, value = item[PLACE], _curved(curve, item[COUNT] + change)
    gain = terms[0, place] * value + terms[1, place] * (abs(item[COUNT]) + abs(change))
    return gain, terms[2, place] * (value * value if power == 2 else abs(value) * power)


@kernel
def _steepest(terms: np.ndarray, curve: int, power: int, tilt: float, item: np.ndarray) -> float:
    """Find the costlier change with the greatest gain for each word more. Return that gain."""
    gain, size = _sums(terms, curve, power, item, item[CHANGE])
    here, spent, best = gain + tilt * size, abs(item[CHANGE]), 0.0
    for sign in (1, -1):
        first = max(spent + 1, item[LOW] if sign > 0 else -item[HIGH])
        last = item[HIGH] if sign > 0 else -item[LOW]
        cost, before, rise = last, here, -np.inf
        while first <= cost <= last:
            gain, size = _sums(terms, curve, power, item, sign * cost)
            value = gain + tilt * size
            if (value - here) / (cost - spent) > best * (1 + 1e-13):
                best, item[NEXT] = (value - here) / (cost - spent), sign * cost
            if cost == last:  # The far end goes first, so that a straight line is one step.
                cost, last = first, last - 1
            elif curve != LOG:
                # A parabola is steepest to an end. Signed counts also have a corner, at zero.
                corner = -sign * item[COUNT]
                cost = corner if cost < corner else last + 1
            else:
                # Past the first copy, the rises grow for a while at most, and then only shrink.
                if sign > 0 and cost > first and item[COUNT] + cost > 1:
                    if value - before <= rise and value - before <= best:
                        break
                    rise = value - before
                cost, before = cost + 1, value
    return best


@kernel
def _draw(
    item: np.ndarray, queue: int, turn: int, queues: np.ndarray, order: np.ndarray, held: np.ndarray
) -> bool:
    """Fill an item with the queue's next word, from `turn` on, that has no item already."""
    while turn < queues[queue, 1] and held[order[turn]]:
        turn += 1
    if turn == queues[queue, 1]:
        return False
    item[PLACE], item[COUNT], item[CHANGE] = order[turn], 0, 0
    item[LOW], item[HIGH], item[QUEUE], item[TURN] = queues[queue, 3], queues[queue, 4], queue, turn
    return True


@kernel
def _within(item: np.ndarray, left: int) -> None:
    most = abs(item[CHANGE]) + left
    item[LOW], item[HIGH] = max(item[LOW], -most), min(item[HIGH], most)


@entry
def relax(
    terms: np.ndarray,
    kinds: np.ndarray,
    queues: np.ndarray,  # start and end in `order`, kind, least and greatest change
    order: np.ndarray,
    curve: int,
    power: int,
    tilt: float,
    steps: np.ndarray,
    words: int,
    given: np.ndarray,  # (4, items)
    held: np.ndarray,
    items: np.ndarray,
    slopes: np.ndarray,
    prices: np.ndarray,
    report: np.ndarray,
) -> int:
    """Return how many `items` changed, which come first; or -1 if the limits cost too much."""
    for k in range(given.shape[1]):
        held[given[PLACE, k]] = True
    for k in range(len(report)):
        report[k] = -1.0 if k == SPLIT else 0.0
    used, possible = 0, True
    for kind in range(len(steps)):
        start, left = used, words * steps[kind]
        for k in range(given.shape[1]):
            if kinds[given[PLACE, k]] == kind:
                item = items[used]
                for column in range(4):
                    item[column] = given[column, k]
                item[CHANGE], item[QUEUE] = min(max(0, item[LOW]), item[HIGH]), -1
                left, used = left - abs(item[CHANGE]), used + 1
        for queue in range(len(queues)):
            if queues[queue, 2] == kind:
                used += _draw(items[used], queue, queues[queue, 0], queues, order, held)
        possible, room = possible and left >= 0, left
        for k in range(start, used):
            _within(items[k], room)
            slopes[k] = _steepest(terms, curve, power, tilt, items[k])
        while possible:
            best, price = -1, 0.0
            for k in range(start, used):
                if slopes[k] > price:
                    best, price = k, slopes[k]
            prices[kind] = price
            if best < 0 or left == 0:
                break
            item = items[best]
            cost = abs(item[NEXT]) - abs(item[CHANGE])
            if cost > left:
                _split(terms, curve, power, item, left, report)
                break
            left, item[CHANGE] = left - cost, item[NEXT]
            slopes[best] = _steepest(terms, curve, power, tilt, item)
            queue, item[QUEUE] = item[QUEUE], -1
            if queue >= 0 and _draw(items[used], queue, item[TURN] + 1, queues, order, held):
                _within(items[used], room)
                slopes[used] = _steepest(terms, curve, power, tilt, items[used])
                used += 1
    for k in range(given.shape[1]):
        held[given[PLACE, k]] = False
    changed = 0
    for k in range(used):
        gain, size = _sums(terms, curve, power, items[k], items[k, CHANGE])
        report[WHOLE_GAIN] += gain
        report[WHOLE_SIZE] += size
        if items[k, CHANGE]:
            items[changed, PLACE], items[changed, CHANGE] = items[k, PLACE], items[k, CHANGE]
            changed += 1
    report[GAIN] += report[WHOLE_GAIN]
    report[SIZE] += report[WHOLE_SIZE]
    return changed if possible else -1


@kernel
def _split(
    terms: np.ndarray, curve: int, power: int, item: np.ndarray, left: int, report: np.ndarray
) -> None:
    """Take a share of the item's step in the relaxation, and as much of it as fits in whole."""
    near, far = item[CHANGE], item[NEXT]
    share, whole = left / (abs(far) - abs(near)), (abs(near) + left) * (1 if far > 0 else -1)
    near_gain, near_size = _sums(terms, curve, power, item, near)
    far_gain, far_size = _sums(terms, curve, power, item, far)
    gain, size = _sums(terms, curve, power, item, whole)
    report[GAIN] += near_gain + share * (far_gain - near_gain) - gain
    report[SIZE] += near_size + share * (far_size - near_size) - size
    report[SPLIT], report[SPLIT_AT] = item[PLACE], whole if far > 0 else whole - 1
    item[CHANGE] = whole
