"""Where to split a box.

The looseness of a violated constraint's bound is traced back through the graph. A tree, a kink or a
jump asks for a split of its operand at its own threshold. A smooth node passes its looseness on,
until it reaches a column, which is halved. The node with the greatest total gain is split.
"""

import numpy as np
from numba import int64

from standoff._core.jit import kernel
from standoff._domains.rules import L0
from standoff._families.expressions.form import (
    ABOVE_ZERO,
    DIVIDE,
    FLOOR,
    FREE,
    FUNCTION,
    LOOKUP,
    MAXIMUM,
    MULTIPLY,
    ORDER,
    SUM,
    TABLE,
    TREES,
    WHERE,
)
from standoff._families.expressions.functions import domain_start
from standoff._families.expressions.problem import MISSING_RIGHT, RIGHT_FIRST, Costs
from standoff._families.expressions.solve.columns import is_moved, number_cost, span_of
from standoff._families.expressions.solve.intervals import (
    inherit,
    knot_before,
    node_range,
    start_forests,
)
from standoff._families.expressions.solve.relaxation import magnitude
from standoff._families.expressions.solve.state import Search

_HUGE = 1e30  # stands in for an infinite width
_EITHER_SIDE = 2


@kernel
def choose_split(s: Search, c: Costs, level: int, by_fractions: bool) -> bool:
    """Set the level's split, given the last `relax`. Say whether any would help."""
    g, q = s.graph, s.requests
    q.total, s.work = 0, s.work + 2 * len(g.op)
    for i in range(len(g.op)):
        q.gain[i], q.moment[i], q.count[i] = 0.0, 0.0, 0
    if by_fractions:
        _ask_for_whole_values(s, c, level)
    if q.total == 0:
        for i in range(len(g.op) - 1, g.width - 1, -1):
            if q.gain[i] > 0 and _is_split_through(s, level, i):
                q.looseness[i], q.gain[i] = q.looseness[i] + q.gain[i], 0.0
            if q.looseness[i] > 0 and g.op[i] != FREE:
                _trace_back(s, c, level, i, min(q.looseness[i], _HUGE))
        _ask_for_halves(s, c, level)
    node, pick = 0, -1
    for i in range(len(g.op)):
        node = i if q.gain[i] > q.gain[node] else node
    if not q.gain[node] > 0:
        return False
    mean = q.moment[node] / q.gain[node]
    for j in range(q.total):
        is_nearer = pick < 0 or abs(q.threshold[j] - mean) < abs(q.threshold[pick] - mean)
        pick = j if q.node[j] == node and is_nearer else pick
    threshold, missing_right = q.threshold[pick], q.missing_right[pick]
    if node >= g.width:
        node, threshold, missing_right = _on_one_column(s, c, level, node, threshold, missing_right)
    x = s.candidate[node] if node < g.width else s.low[level, node]
    right_first = missing_right if np.isnan(x) else x > threshold
    s.split_node[level], s.split_threshold[level] = node, threshold
    s.split_flags[level] = RIGHT_FIRST * right_first + MISSING_RIGHT * missing_right
    return True


@kernel
def split_on_change(s: Search, c: Costs, level: int) -> None:
    """The candidate changes too many columns. Split off its dearest change that is not forced."""
    node, dearest, threshold, right_first = -1, -1.0, 0.0, False
    for k in s.open_numbers[: s.number_count]:
        x, own = s.candidate[k], c.own[k]
        if (
            is_moved(c, k, x)
            and not is_moved(c, k, s.nearest[k])
            and number_cost(c, k, x) > dearest
        ):
            node, dearest, right_first = k, number_cost(c, k, x), np.isnan(x) or x > own
            threshold = (
                np.inf if np.isnan(x + own) else own if x > own else np.nextafter(own, -np.inf)
            )
    for group in s.open_groups[: s.group_count]:
        for k in c.members[span_of(c, group)]:
            if s.candidate[k] == 1 and s.least[k] == 0 and 0 < c.price[k] > dearest:
                node, dearest, threshold, right_first = k, c.price[k], 0.0, True
    s.split_node[level], s.split_threshold[level] = node, threshold
    s.split_flags[level] = RIGHT_FIRST * right_first + MISSING_RIGHT


@kernel
def _width(s: Search, level: int, i: int) -> float:
    low, high = s.low[level, i], s.high[level, i]
    if s.nan[level, i] and low <= high:
        return _HUGE
    return min(high - low, _HUGE) if low < high else 0.0


@kernel
def _ask(s: Search, level: int, node: int, threshold: float, nan_right: bool, gain: float) -> bool:
    """Ask for a split, if it leaves something on both sides."""
    q, low, high, nan = s.requests, s.low[level, node], s.high[level, node], s.nan[level, node]
    left = (low <= high and low <= threshold) or (nan and not nan_right)
    right = (low <= high and high > threshold) or (nan and nan_right)
    is_constant = s.graph.op[node] == FREE and node >= s.graph.width
    if not (left and right and gain > 0 and q.total < len(q.node)) or is_constant:
        return False
    q.node[q.total], q.threshold[q.total], q.missing_right[q.total] = node, threshold, nan_right
    q.gain[node] += gain
    q.moment[node] += gain * min(max(threshold, -_HUGE), _HUGE)
    q.count[node], q.total = q.count[node] + 1, q.total + 1
    return True


@kernel
def _is_split_through(s: Search, level: int, i: int) -> bool:
    """Say whether it is better to settle a node's operands than to constrain the node."""
    g = s.graph
    if g.op[i] == WHERE:
        return _width(s, level, g.operand[g.starts[i]]) > 0
    if s.has_ensemble[i]:
        return s.requests.count[i] > 2
    return g.op[i] in (LOOKUP, TREES, FLOOR)


@kernel
def _trace_back(s: Search, c: Costs, level: int, i: int, amount: float) -> None:
    g, q, low, high = s.graph, s.requests, s.low[level], s.high[level]
    op, first, end = g.op[i], g.starts[i], g.starts[i + 1]
    if op == TREES:
        for sign in (1.0, -1.0):
            if sign * s.slope[i] >= 0:
                _ask_for_tree_splits(s, level, i, sign, amount)
        return
    if op == LOOKUP:
        own = other = -1
        for e in range(first, end):
            own = e if s.nearest[g.operand[e]] == 1 else own
        for e in range(first, end):
            differs = e != own and g.weight[e] != g.weight[own] and high[g.operand[e]] >= 1
            other = e if differs else other
        if other >= 0:
            pick = own if c.price[g.operand[own]] == 0 else other
            _ask(s, level, g.operand[pick], 0.0, False, amount)
        return
    a, b = g.operand[first], g.operand[end - 1]
    if op == WHERE:
        taken = g.operand[first + 1] if high[a] >= 1 else b
        q.looseness[a if low[a] < high[a] else taken] += amount
        return
    if not s.has_ensemble[i] and _ask_at_kink(s, level, i, amount):
        return
    total = 0.0
    for turn in range(2):
        for e in range(first, end):
            k = g.operand[e]
            share = _width(s, level, k) * (g.op[k] != FREE or k < g.width)
            if op == SUM:
                share *= abs(g.weight[e]) + g.term_error[e]
            elif op in (MULTIPLY, DIVIDE) and share < _HUGE:
                share /= max(magnitude(s, level, k), ABOVE_ZERO) if share > 0 else 1.0
            elif op in (MAXIMUM, ORDER) and not s.nan[level, k]:
                share *= high[k] >= low[i] and low[k] <= high[i]
            if turn == 0:
                total += share
            elif share > 0:
                part, middle = amount * (share / total), low[k] / 2 + high[k] / 2
                is_bent = op != SUM and s.is_wide[k] and _width(s, level, k) < _HUGE
                if not (is_bent and _ask(s, level, k, middle, False, part)):
                    q.looseness[k] += part


@kernel
def _ask_at_kink(s: Search, level: int, i: int, gain: float) -> bool:
    g, low, high = s.graph, s.low[level], s.high[level]
    op, a, b = g.op[i], g.operand[g.starts[i]], g.operand[g.starts[i + 1] - 1]
    middle = low[a] / 2 + high[a] / 2
    if op == MAXIMUM:
        a, b = (b, a) if g.op[a] == FREE and a >= g.width else (a, b)
        return low[a] < low[b] == high[b] and _ask(s, level, a, low[b], False, gain)
    if op == FLOOR and abs(middle) < 1e15:
        step = min(np.floor(middle) + 1, np.floor(high[a]))
        return _ask(s, level, a, np.nextafter(step, -np.inf), False, gain)
    if op == TABLE:
        j = knot_before(g, i, middle)
        j += g.knots[j, 0] <= low[a] and j + 1 < g.knot_starts[i + 1]
        return g.knots[j, 0] > low[a] and _ask(s, level, a, g.knots[j, 0], False, gain)
    if op == FUNCTION and low[a] < domain_start(g.function[i]):
        return _ask(s, level, a, np.nextafter(domain_start(g.function[i]), -np.inf), False, gain)
    if op == DIVIDE and low[b] <= 0 <= high[b]:
        k = b if low[b] < high[b] else a
        return _ask(s, level, k, -ABOVE_ZERO if low[k] < 0 else 0.0, False, gain)
    return False


@kernel
def _ask_for_tree_splits(s: Search, level: int, i: int, sign: float, amount: float) -> None:
    """Each split on the way to a tree's best leaf gains what the other side falls short by."""
    g, f, span = s.graph, s.forests, s.forests.spans[level, s.forests.ensemble[i]]
    if span[2] == span[3]:
        return
    for node in range(span[3] - 1, span[2] - 1, -1):
        left, right = _best(s, 2 * node, sign, span[2]), _best(s, 2 * node + 1, sign, span[2])
        f.best[node - span[2]] = max(left, right)
    width = max(_width(s, level, i), 1e-30)
    s.work += span[3] - span[2]
    for tree in range(span[0], span[1]):
        node = int64(f.roots[tree])
        while node >= 0:
            left, right = _best(s, 2 * node, sign, span[2]), _best(s, 2 * node + 1, sign, span[2])
            split, gain = f.split[node], amount * min(abs(left - right) / width + 1e-6, 1.0)
            k = int64(g.feature[split])
            if not _ask(s, level, k, g.threshold[split], g.missing_right[split], gain):
                s.requests.looseness[k] += gain
            node = int64(f.child[2 * node + (right > left)])


@kernel
def _best(s: Search, edge: int, sign: float, first: int) -> float:
    child = s.forests.child[edge]
    if child >= 0:
        return s.forests.best[child - first]
    return sign * s.graph.leaves[~child, int64(sign > 0)]


@kernel
def _ask_for_whole_values(s: Search, c: Costs, level: int) -> None:
    """The relaxation's maximiser holds a fraction, or under L0 a share of a change."""
    for k in s.open_numbers[: s.number_count]:
        if c.norm == L0 and s.aggregate[k] != 0 and s.near[k] != s.far[k]:
            _ask_for_half(s, c, level, k, abs(s.aggregate[k] * (s.far[k] - s.near[k])))
        elif c.integer[k]:
            fraction = s.mixed[k] - np.floor(s.mixed[k])
            _ask(s, level, k, np.floor(s.mixed[k]), False, abs(s.aggregate[k]) * fraction)
    for group in s.open_groups[: s.group_count]:
        members, gain = c.members[span_of(c, group)], 0.0
        for k in members:
            gain += s.aggregate[k] * (s.far[k] - s.near[k]) if s.aggregate[k] != 0 else 0.0
        for k in members:
            if 0 < s.mixed[k] < 1 or (c.norm == L0 and s.far[k] > s.near[k]):
                _ask(s, level, k, 0.0, False, abs(gain) * (1 + s.mixed[k]) / 2 + ABOVE_ZERO)


@kernel
def _ask_for_halves(s: Search, c: Costs, level: int) -> None:
    """A column that is narrow beside the others counts for less, so that no box grows thin."""
    looseness, widest = s.requests.looseness, 0.0
    for k in s.open_numbers[: s.number_count]:
        looseness[k] += 1e-9 * abs(s.slope[k]) * _width(s, level, k)
        widest = max(widest, _width(s, level, k) * c.weight[k] * (looseness[k] > 0))
    for k in s.open_numbers[: s.number_count]:
        if looseness[k] > 0:
            share = np.sqrt(_width(s, level, k) * c.weight[k] / widest)
            _ask_for_half(s, c, level, k, looseness[k] * share)
    for group in s.open_groups[: s.group_count]:
        for k in c.members[span_of(c, group)]:
            _ask(s, level, k, 0.0, False, looseness[k] + 1e-9 * abs(s.slope[k]))


@kernel
def _ask_for_half(s: Search, c: Costs, level: int, k: int, gain: float) -> None:
    low, high, own = s.low[level, k], s.high[level, k], c.own[k]
    if s.nan[level, k]:
        threshold = np.inf
    elif c.norm == L0 and low <= own <= high:  # every move costs the same, so first: does it move?
        threshold = own if own < high else np.nextafter(own, -np.inf)
    else:
        # Where the range is vast, look near its cheapest value first.
        x, threshold = s.nearest[k], low / 2 + high / 2
        reach = abs(x) + 1 / c.weight[k]
        reach *= max(16.0, 1e-3 * reach * c.weight[k])
        if max(high - x, x - low) > 2 * reach:
            threshold = x + reach if high - x > x - low else x - reach
        threshold = threshold if threshold < high else low
    _ask(s, level, k, threshold, True, gain)


@kernel
def _on_one_column(
    s: Search, c: Costs, level: int, node: int, threshold: float, missing_right: bool
) -> tuple[int, float, bool]:
    """If a node follows one open column, return the split of that column which settles its own."""
    g, marked, column, same = s.graph, s.marked, -1, (node, threshold, missing_right)
    for i in range(node + 1):
        marked[i] = i == node
    for i in range(node, -1, -1):
        if marked[i] and i >= g.width:
            for e in range(g.starts[i], g.starts[i + 1]):
                marked[g.operand[e]] = True
        elif marked[i] and _width(s, level, i) > 0:
            if column >= 0:
                return same
            column = i
    if column < 0:
        return same
    if s.nan[level, column]:
        return column, np.inf, True
    low, high = s.low[level, column], s.high[level, column]
    inherit(s, level + 1)
    side = _side_at(s, c, level + 1, column, low, same)
    if side == _side_at(s, c, level + 1, column, high, same):
        return same
    while True:
        middle = np.floor(low / 2 + high / 2) if c.integer[column] else low / 2 + high / 2
        if not low < middle < high:
            return column, low, False
        if _side_at(s, c, level + 1, column, middle, same) == side:
            low = middle
        else:
            high = middle


@kernel
def _side_at(
    s: Search, c: Costs, level: int, column: int, x: float, split: tuple[int, float, bool]
) -> int:
    node, threshold, missing_right = split
    low, high, nan = s.low[level], s.high[level], s.nan[level]
    low[column] = high[column] = x
    start_forests(s, level)
    s.work += node // 2
    for i in range(s.graph.width, node + 1):
        if s.marked[i] and s.graph.op[i] != FREE:
            low[i], high[i], nan[i] = node_range(s, c, level, i, np.inf)
    if low[node] > high[node]:
        return int64(missing_right)
    return _EITHER_SIDE if low[node] <= threshold < high[node] else int64(low[node] > threshold)
