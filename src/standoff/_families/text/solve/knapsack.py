"""The greatest `A + mu * S` within the knapsack constraints, by their linear relaxation.

This is Dantzig's (1957) greedy bound for the fractional knapsack. Each count follows the concave
envelope of its own gains, and the step with the greatest gain per word (its density) goes first.
The density at which a knapsack fills is its dual variable. Words that the text lacks wait in
sorted queues of equal weight and limit, so that only their heads are looked at.
"""

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._families.text.form import LOG, RAW

# The columns of an item. The first four are those of a `CountBox`.
COLUMN, COUNT, LOW, HIGH, CHANGE, NEXT, QUEUE, POSITION = range(8)
# What `relax` reports: A and S of the relaxation and of its integer part; the item that it split.
GAIN, SIZE, INTEGER_GAIN, INTEGER_SIZE, SPLIT, SPLIT_AT = range(6)


@kernel
def _term_frequency(tf: int, count: int) -> float:
    if tf == RAW:
        return float(count)
    if count <= 0:
        return 0.0
    return 1.0 + np.log(count) if tf == LOG else 1.0


@kernel
def sums(
    terms: np.ndarray, tf: int, power: int, item: np.ndarray, change: int
) -> tuple[float, float]:
    column, value = item[COLUMN], _term_frequency(tf, item[COUNT] + change)
    gain = terms[0, column] * value + terms[1, column] * (abs(item[COUNT]) + abs(change))
    return gain, terms[2, column] * (value * value if power == 2 else abs(value) * power)


@kernel
def _best_density(terms: np.ndarray, tf: int, power: int, mu: float, item: np.ndarray) -> float:
    """Find the larger perturbation with the greatest gain for each word more. Return that gain."""
    gain, size = sums(terms, tf, power, item, item[CHANGE])
    here, spent, best = gain + mu * size, abs(item[CHANGE]), 0.0
    for sign in (1, -1):
        first = max(spent + 1, item[LOW] if sign > 0 else -item[HIGH])
        last = item[HIGH] if sign > 0 else -item[LOW]
        cost, before, rise = last, here, -np.inf
        while first <= cost <= last:
            gain, size = sums(terms, tf, power, item, sign * cost)
            value = gain + mu * size
            if (value - here) / (cost - spent) > best * (1 + 1e-13):
                best, item[NEXT] = (value - here) / (cost - spent), sign * cost
            if cost == last:  # The far end goes first, so that a straight line is one step.
                cost, last = first, last - 1
            elif tf != LOG:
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
    item: np.ndarray, queue: int, at: int, queues: np.ndarray, order: np.ndarray, held: np.ndarray
) -> bool:
    """Fill an item with the queue's next word, from `at` on, that has no item already."""
    while at < queues[queue, 1] and held[order[at]]:
        at += 1
    if at == queues[queue, 1]:
        return False
    item[COLUMN], item[COUNT], item[CHANGE] = order[at], 0, 0
    item[LOW], item[HIGH] = queues[queue, 3], queues[queue, 4]
    item[QUEUE], item[POSITION] = queue, at
    return True


@kernel
def _within(item: np.ndarray, left: int) -> None:
    most = abs(item[CHANGE]) + left
    item[LOW], item[HIGH] = max(item[LOW], -most), min(item[HIGH], most)


@entry
def relax(
    terms: np.ndarray,
    knapsacks: np.ndarray,
    queues: np.ndarray,  # start and end in `order`, knapsack, least and greatest perturbation
    order: np.ndarray,
    tf: int,
    power: int,
    mu: float,
    per_word: np.ndarray,
    words: int,
    given: np.ndarray,  # (4, items)
    held: np.ndarray,
    items: np.ndarray,
    densities: np.ndarray,
    duals: np.ndarray,
    report: np.ndarray,
) -> int:
    """Return how many `items` changed, which come first; or -1 if the limits cost too much."""
    for k in range(given.shape[1]):
        held[given[COLUMN, k]] = True
    for k in range(len(report)):
        report[k] = -1.0 if k == SPLIT else 0.0
    used, possible = 0, True
    for knapsack in range(len(per_word)):
        start, left = used, words * per_word[knapsack]
        for k in range(given.shape[1]):
            if knapsacks[given[COLUMN, k]] == knapsack:
                item = items[used]
                for field in range(4):
                    item[field] = given[field, k]
                item[CHANGE], item[QUEUE] = min(max(0, item[LOW]), item[HIGH]), -1
                left, used = left - abs(item[CHANGE]), used + 1
        for queue in range(len(queues)):
            if queues[queue, 2] == knapsack:
                used += _draw(items[used], queue, queues[queue, 0], queues, order, held)
        possible, room = possible and left >= 0, left
        for k in range(start, used):
            _within(items[k], room)
            densities[k] = _best_density(terms, tf, power, mu, items[k])
        while possible:
            best, dual = -1, 0.0
            for k in range(start, used):
                if densities[k] > dual:
                    best, dual = k, densities[k]
            duals[knapsack] = dual
            if best < 0 or left == 0:
                break
            item = items[best]
            cost = abs(item[NEXT]) - abs(item[CHANGE])
            if cost > left:
                _split(terms, tf, power, item, left, report)
                break
            left, item[CHANGE] = left - cost, item[NEXT]
            densities[best] = _best_density(terms, tf, power, mu, item)
            queue, item[QUEUE] = item[QUEUE], -1
            if queue >= 0 and _draw(items[used], queue, item[POSITION] + 1, queues, order, held):
                _within(items[used], room)
                densities[used] = _best_density(terms, tf, power, mu, items[used])
                used += 1
    for k in range(given.shape[1]):
        held[given[COLUMN, k]] = False
    changed = 0
    for k in range(used):
        gain, size = sums(terms, tf, power, items[k], items[k, CHANGE])
        report[INTEGER_GAIN] += gain
        report[INTEGER_SIZE] += size
        if items[k, CHANGE]:
            items[changed, COLUMN], items[changed, CHANGE] = items[k, COLUMN], items[k, CHANGE]
            changed += 1
    report[GAIN] += report[INTEGER_GAIN]
    report[SIZE] += report[INTEGER_SIZE]
    return changed if possible else -1


@kernel
def _split(
    terms: np.ndarray, tf: int, power: int, item: np.ndarray, left: int, report: np.ndarray
) -> None:
    """Take a share of the item's step for the bound, and its integer part for the candidate."""
    near, far = item[CHANGE], item[NEXT]
    share, rounded = left / (abs(far) - abs(near)), (abs(near) + left) * (1 if far > 0 else -1)
    near_gain, near_size = sums(terms, tf, power, item, near)
    far_gain, far_size = sums(terms, tf, power, item, far)
    gain, size = sums(terms, tf, power, item, rounded)
    report[GAIN] += near_gain + share * (far_gain - near_gain) - gain
    report[SIZE] += near_size + share * (far_size - near_size) - size
    report[SPLIT], report[SPLIT_AT] = item[COLUMN], rounded if far > 0 else rounded - 1
    item[CHANGE] = rounded
