"""The maximum of a linear function over a box and a radius, by Lagrangian duality.

With a multiplier `mu` on the cost, the columns decouple. The dual is convex in `mu`, and Kelley's
cutting planes find its least value. Several constraints are blended into one, two at a time, by
the same method on their shares: a surrogate constraint (Glover, 1968).
"""

import numpy as np
from numba import int64

from standoff._core.jit import kernel
from standoff._domains.rules import L0, L2, LINF
from standoff._families.expressions.problem import PRUNE, RELAX, RIGHT_FIRST, Costs
from standoff._families.expressions.solve.columns import cheapest_value, number_cost, span_of
from standoff._families.expressions.solve.relaxation import rounding_share
from standoff._families.expressions.solve.state import Search, copy, write_split, write_step
from standoff._search.proof_buffer import write, write_weight

_CUTTING_PLANES, _BLENDS = 30, 8
_LEAST_CUT = 0.15  # the share of a column that is worth cutting off


@kernel
def _best_value(
    s: Search, c: Costs, k: int, slope: float, mu: float, low: float, high: float
) -> float:
    """Return where a column's term, `slope * x - mu * cost`, is greatest in a range."""
    stay, end = cheapest_value(s, c, k, low, high, False), high if slope > 0 else low
    if c.norm == L2 and mu > 0 and not np.isnan(c.own[k]):
        x = c.own[k] + slope / (2 * mu) / c.weight[k] / c.weight[k]
        return min(max(np.rint(x) if c.integer[k] else x, low), high)
    return end if _term(c, k, slope, mu, end) > _term(c, k, slope, mu, stay) else stay


@kernel
def _term(c: Costs, k: int, slope: float, mu: float, x: float) -> float:
    return slope * x - mu * number_cost(c, k, x)


@kernel
def _lagrangian(
    s: Search, c: Costs, level: int, line: np.ndarray, mu: float, point: np.ndarray
) -> tuple[float, float]:
    """Write the maximiser's open columns to `point`. Return its value and its cost."""
    gain, cost = line[s.graph.width], s.fixed_cost
    for k in s.open_numbers[: s.number_count]:
        point[k] = s.nearest[k]
        if line[k] != 0:
            point[k] = _best_value(s, c, k, line[k], mu, s.low[level, k], s.high[level, k])
            gain += line[k] * point[k]
        cost += number_cost(c, k, point[k])
    for group in s.open_groups[: s.group_count]:
        best, top = -1, -np.inf
        for k in c.members[span_of(c, group)]:
            point[k], term = 0.0 * s.nearest[k], line[k] - mu * c.price[k]
            if s.high[level, k] >= 1 and (term > top or (term == top and s.nearest[k] == 1)):
                best, top = k, term
        point[best], gain, cost = 1.0, gain + line[best], cost + c.price[best]
    s.work += 2 * s.number_count + 8 * s.group_count + 2
    return gain, cost


@kernel
def value_at(s: Search, line: np.ndarray, point: np.ndarray) -> float:
    total = line[s.graph.width]
    for k in range(len(point)):
        total += line[k] * point[k] if line[k] != 0 else 0.0
    return total


@kernel
def _allowance(s: Search, line: np.ndarray) -> float:
    spent = 3 * s.mu * s.radius if s.mu > 0 else 0.0
    return line[s.graph.width + 1] + spent * rounding_share(s)


@kernel
def maximise(s: Search, c: Costs, level: int, line: np.ndarray) -> float:
    """Return the least dual bound. Leave its multiplier in `s.mu`, and a maximiser in `s.mixed`."""
    for point in (s.near, s.far, s.trial):
        copy(s.nearest, point)
    far_gain, far_cost = _lagrangian(s, c, level, line, 0.0, s.far)
    bound, s.mu = far_gain, 0.0
    if c.norm == LINF or far_cost <= s.radius:
        copy(s.far, s.near)
        copy(s.far, s.mixed)
        return bound + _allowance(s, line)
    near_gain, near_cost = value_at(s, line, s.near), s.radius - s.spare
    for _ in range(_CUTTING_PLANES):
        mu = (far_gain - near_gain) / (far_cost - near_cost)
        if not 0 < mu < np.inf:
            break
        gain, cost = _lagrangian(s, c, level, line, mu, s.trial)
        floor, dual = near_gain + mu * (s.radius - near_cost), gain + mu * (s.radius - cost)
        if dual < bound:
            bound, s.mu = dual, mu
        if dual - floor <= 1e-3 * line[s.graph.width + 1] + 1e-7 * abs(dual):
            break
        copy(s.trial, s.far if cost > s.radius else s.near)
        if cost > s.radius:
            far_gain, far_cost = gain, cost
        else:
            near_gain, near_cost = gain, cost
    share = (s.radius - near_cost) / (far_cost - near_cost) * (1 - 1e-9)
    _between(s.near, s.far, 0.0 if c.norm == L0 else share, s.mixed)
    return bound + _allowance(s, line)


@kernel
def _between(start: np.ndarray, end: np.ndarray, share: float, point: np.ndarray) -> None:
    for k in range(len(point)):
        point[k] = start[k] if start[k] == end[k] else start[k] + share * (end[k] - start[k])


@kernel
def add_constraint(s: Search, c: Costs, level: int, node: int, sign: float) -> float:
    """Blend `s.line`, which must not be negative, into the aggregate. Return the new dual bound."""
    old, new, share, count = s.aggregate, s.line, 1.0, s.constraint_count
    copy(s.mixed, s.sides[0])
    bound = maximise(s, c, level, new)
    if count and bound >= 0 and value_at(s, old, s.mixed) < 0:
        copy(s.mixed, s.sides[1])
        leads = -1.0, 1.0
        for turn in range(_BLENDS + 1):
            olds = value_at(s, old, s.sides[0]), value_at(s, old, s.sides[1])
            leads = value_at(s, new, s.sides[0]) - olds[0], value_at(s, new, s.sides[1]) - olds[1]
            if turn == _BLENDS or bound < 0 or not leads[0] < 0 < leads[1]:
                break
            share = min(max((olds[0] - olds[1]) / (leads[1] - leads[0]), 0.0), 1.0)
            _between(old, new, share, s.blend)
            bound = maximise(s, c, level, s.blend)
            copy(s.mixed, s.sides[int64(value_at(s, new, s.mixed) > value_at(s, old, s.mixed))])
        if leads[0] < 0 < leads[1] and c.norm != L0:
            _between(s.sides[0], s.sides[1], leads[0] / (leads[0] - leads[1]), s.mixed)
    if share == 1:
        copy(new, old)
        count = 0
    else:
        copy(s.blend, old)
    place = count
    for j in range(count):
        s.multipliers[j] *= 1 - share
        place = j if s.constraints[j] == node else place
    s.multipliers[place] = sign * share + (s.multipliers[place] if place < count else 0.0)
    s.constraints[place], s.constraint_count = node, max(count, place + 1)
    return bound


@kernel
def write_relaxation(s: Search) -> None:
    write(s.proof, RELAX)
    write(s.proof, s.constraint_count)
    for j in range(s.constraint_count):
        write(s.proof, s.constraints[j])
        write_weight(s.proof, s.multipliers[j])


@kernel
def cut_off(s: Search, level: int, node: int, threshold: float, above: bool) -> None:
    """Prune one end of a node's range, by the relaxation that was last written."""
    write_split(s, node, threshold, RIGHT_FIRST * above)
    write_step(s, PRUNE, s.mu)
    if above:
        s.high[level, node] = min(s.high[level, node], threshold)
    else:
        s.low[level, node] = max(s.low[level, node], np.nextafter(threshold, np.inf))


@kernel
def fix_by_reduced_cost(s: Search, c: Costs, level: int, bound: float) -> bool:
    """Cut off the values whose terms take the aggregate's bound under 0. Say if there were any."""
    line, mu, low, high, written = s.aggregate, s.mu, s.low[level], s.high[level], False
    for k in s.open_numbers[: s.number_count]:
        if s.nan[level, k] or c.norm == L0 or (line[k] == 0 and mu == 0):
            continue
        peak = _best_value(s, c, k, line[k], mu, low[k], high[k])
        needed, least_cut = _term(c, k, line[k], mu, peak) - bound, _LEAST_CUT * (high[k] - low[k])
        for side in (-1.0, 1.0):
            lost, kept = high[k] - least_cut if side > 0 else low[k] + least_cut, peak
            if not (side * (lost - peak) > 0 and _term(c, k, line[k], mu, lost) < needed):
                continue
            for _ in range(10):
                middle = (lost + kept) / 2
                is_lost = _term(c, k, line[k], mu, middle) < needed
                lost, kept = (middle, kept) if is_lost else (lost, middle)
            if side > 0 and lost >= high[k]:
                continue
            if not written:
                write_relaxation(s)
            cut_off(s, level, k, lost, side > 0)
            written = True
    for group in s.open_groups[: s.group_count]:
        top = -np.inf
        for k in c.members[span_of(c, group)]:
            top = max(top, line[k] - mu * c.price[k] if high[k] >= 1 else -np.inf)
        for k in c.members[span_of(c, group)]:
            if high[k] >= 1 and line[k] - mu * c.price[k] < top - bound:
                if not written:
                    write_relaxation(s)
                cut_off(s, level, k, 0.0, True)
                written = True
    return written
