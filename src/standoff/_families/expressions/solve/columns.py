"""The costs of a box's columns: its cheapest point, and what the radius leaves of each column."""

import numpy as np

from standoff._core.jit import kernel
from standoff._domains.rules import L0, L2, LINF
from standoff._families.expressions.problem import Costs
from standoff._families.expressions.solve.state import Search


@kernel
def number_cost(c: Costs, k: int, x: float) -> float:
    if np.isnan(x) != np.isnan(c.own[k]):
        return c.price[k]
    if np.isnan(x) or x == c.own[k]:
        return 0.0
    if c.norm == L0:
        return 1.0
    size = min(c.weight[k] * abs(x - c.own[k]), 1e140)
    return size * size if c.norm == L2 else size


@kernel
def cheapest_value(s: Search, c: Costs, k: int, low: float, high: float, nan: bool) -> float:
    """Return the cheapest value of a range, or infinity if it has none."""
    if c.integer[k]:
        low, high = np.ceil(low), np.floor(high)
    if low > high:
        return np.nan if nan else np.inf
    x = min(max(s.typical[k] if np.isnan(c.own[k]) else c.own[k], low), high)
    x = np.rint(x) if c.integer[k] else x
    return np.nan if nan and number_cost(c, k, np.nan) < number_cost(c, k, x) else x


@kernel
def span_of(c: Costs, group: int) -> slice:
    return slice(c.group_starts[group], c.group_starts[group + 1])


@kernel
def point_cost(c: Costs, point: np.ndarray) -> float:
    total = largest = 0.0
    for k in c.numbers:
        cost = number_cost(c, k, point[k])
        total, largest = total + cost, max(largest, cost)
    for k in c.members:
        if point[k] == 1:
            total, largest = total + c.price[k], max(largest, c.price[k])
    return largest if c.norm == LINF else total


@kernel
def is_moved(c: Costs, k: int, x: float) -> bool:
    return x != c.own[k] and not (np.isnan(x) and np.isnan(c.own[k]))


@kernel
def changes_of(c: Costs, point: np.ndarray) -> int:
    count = 0
    for k in c.numbers:
        count += is_moved(c, k, point[k])
    for k in c.members:
        count += point[k] == 1 and c.price[k] > 0
    return count


@kernel
def fit_to_radius(s: Search, c: Costs, level: int) -> bool:
    """Narrow the box's columns, and list those that are still open. Say whether a point is left."""
    low, high, nan = s.low[level], s.high[level], s.nan[level]
    spent = _find_nearest(s, c, level)
    if spent == np.inf:
        return False
    additive = c.norm != LINF
    s.spare = s.radius - spent if additive else np.inf
    if s.spare < 0:
        return False
    spare_changes = c.max_changes - changes_of(c, s.nearest) if c.max_changes else 1
    if spare_changes < 0:
        return False
    s.number_count, s.group_count, s.fixed_cost = 0, 0, 0.0
    for k in c.numbers:
        most = s.least[k] + s.spare if additive else s.radius
        most = 0.0 if spare_changes == 0 and not is_moved(c, k, s.nearest[k]) else most
        if c.price[k] > most and np.isnan(c.own[k]):
            low[k], high[k] = np.inf, -np.inf
        elif not np.isnan(c.own[k]):
            reach = (np.sqrt(most) if c.norm == L2 else most) / c.weight[k]
            if c.norm == L0:
                reach = 0.0 if most < 1 else np.inf
            low[k], high[k] = max(low[k], c.own[k] - reach), min(high[k], c.own[k] + reach)
            nan[k] = nan[k] and c.price[k] <= most
        if c.integer[k]:
            low[k], high[k] = np.ceil(low[k]), np.floor(high[k])
        if low[k] < high[k] or (nan[k] and low[k] == high[k]):
            s.open_numbers[s.number_count], s.number_count = k, s.number_count + 1
        else:
            s.fixed_cost += s.least[k]
    for group in range(len(c.group_starts) - 1):
        count, last = 0, 0
        for k in c.members[span_of(c, group)]:
            most = s.least[k] + s.spare if additive else s.radius
            if high[k] >= 1 and c.price[k] <= (0 if spare_changes == 0 == s.least[k] else most):
                count, last = count + 1, k
            else:
                high[k] = min(high[k], 0.0)
        if count == 1:
            low[last], s.fixed_cost = 1.0, s.fixed_cost + s.least[last]
        else:
            s.open_groups[s.group_count], s.group_count = group, s.group_count + 1
    return True


@kernel
def _find_nearest(s: Search, c: Costs, level: int) -> float:
    """Return the sum of the columns' least costs, or infinity if one is over the radius."""
    low, high, nan, spent = s.low[level], s.high[level], s.nan[level], 0.0
    for k in c.numbers:
        x = s.nearest[k] = cheapest_value(s, c, k, low[k], high[k], nan[k])
        s.least[k] = number_cost(c, k, x)
        if x == np.inf or s.least[k] > s.radius:
            return np.inf
        spent += s.least[k]
    for group in range(len(c.group_starts) - 1):
        members, forced, best = c.members[span_of(c, group)], -1, -1
        for k in members:
            if 0 < low[k] <= high[k]:
                if forced >= 0:
                    return np.inf
                forced = k
        for k in members:
            if forced >= 0 and k != forced:
                high[k] = min(high[k], 0.0)
            elif high[k] >= 1 and (best < 0 or c.price[k] < c.price[best]):
                best = k
        if best < 0 or c.price[best] > s.radius:
            return np.inf
        for k in members:
            s.least[k], s.nearest[k] = c.price[best], np.nan if nan[k] else 1.0 * (k == best)
        spent += c.price[best]
    return spent
