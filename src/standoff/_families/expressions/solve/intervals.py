"""The forward pass: each node's range from its operands', and the trees that are left in a box."""

import numpy as np
from numba import float32, float64, int64

from standoff._core.jit import kernel
from standoff._families.expressions.form import (
    ADD,
    DIVIDE,
    FLOOR,
    FREE,
    FUNCTION,
    LOOKUP,
    MAXIMUM,
    MULTIPLY,
    SINGLE,
    SUM,
    TABLE,
    TREES,
    WHERE,
    Graph,
)
from standoff._families.expressions.functions import domain_start, value
from standoff._families.expressions.problem import Costs
from standoff._families.expressions.solve.columns import cheapest_value, number_cost
from standoff._families.expressions.solve.state import Search

Range = tuple[float, float, bool]


@kernel
def inherit(s: Search, level: int) -> None:
    """Give a level the box of the one before."""
    for i in range(len(s.graph.op)):
        s.low[level, i], s.high[level, i] = s.low[level - 1, i], s.high[level - 1, i]
        s.nan[level, i] = s.nan[level - 1, i]


@kernel
def forward(s: Search, c: Costs, level: int, spare: float) -> int:
    """Narrow every node. Return the first that is left with no value, or -1."""
    low, high, nan, s.doubt = s.low[level], s.high[level], s.nan[level], -1
    start_forests(s, level)
    s.work += len(low) + len(s.graph.operand) // 2 + 50
    for i in range(len(low)):
        if s.graph.op[i] != FREE:
            least, most, is_nan = node_range(s, c, level, i, spare)
            outside = (least < low[i] or most > high[i]) and least <= most
            doubtful = outside or (is_nan and (s.is_margin[i] or not nan[i]))
            direction = 0.0 if not outside else 1.0 if least < low[i] else -1.0
            low[i], high[i], nan[i] = max(low[i], least), min(high[i], most), nan[i] and is_nan
            if (doubtful and s.doubt < 0) or not (low[i] <= high[i] or nan[i]):
                s.doubt, s.direction = i, direction
        if not (low[i] <= high[i] or nan[i]):
            return i
    return -1


@kernel
def start_forests(s: Search, level: int) -> None:
    ends = s.forests.ends
    ends[level, 0], ends[level, 1] = ends[level - 1, 0], ends[level - 1, 1]


@kernel
def node_range(s: Search, c: Costs, level: int, i: int, spare: float) -> Range:
    g, low, high, nan = s.graph, s.low[level], s.high[level], s.nan[level]
    op, first, end = g.op[i], g.starts[i], g.starts[i + 1]
    least, most, is_nan = np.inf, -np.inf, False
    if op == TREES:
        least, most = _copy_ensemble(s, c, level, s.forests.ensemble[i], spare)
        return least, most, False
    if op == LOOKUP:
        for e in range(first, end):
            if high[g.operand[e]] >= 1:
                is_nan |= np.isnan(g.weight[e])
                least = g.weight[e] if g.weight[e] < least else least
                most = g.weight[e] if g.weight[e] > most else most
        return least, most, is_nan
    a, b = g.operand[first], g.operand[end - 1]
    if op == WHERE:
        for k, taken in ((g.operand[first + 1], high[a] >= 1), (b, low[a] <= 0)):
            is_nan |= taken and nan[k]
            if taken and low[k] <= high[k]:
                least, most = min(least, low[k]), max(most, high[k])
        return least, most, is_nan
    for e in range(first, end):
        is_nan |= nan[g.operand[e]]
        if low[g.operand[e]] > high[g.operand[e]]:
            return least, most, True
    if op == SUM:
        least, most = g.constant[i] - g.error[i], g.constant[i] + g.error[i]
        for e in range(first, end):
            w, x, y = g.weight[e], low[g.operand[e]], high[g.operand[e]]
            at_x, at_y = np.copysign(g.term_error[e], x), np.copysign(g.term_error[e], y)
            least += min((w - at_x) * x, (w - at_y) * y)
            most += max((w + at_x) * x, (w + at_y) * y)
        is_nan |= not least > -np.inf and not most < np.inf
    elif op == ADD:
        least, most = low[a] + low[b], high[a] + high[b]
        is_nan |= np.isnan(low[a] + high[b]) or np.isnan(high[a] + low[b])
    elif op in (MULTIPLY, DIVIDE):
        least, most, makes_nan = _product(g, i, low[a], high[a], low[b], high[b])
        is_nan |= makes_nan
    elif op == MAXIMUM:
        least, most = max(low[a], low[b]), max(high[a], high[b])
    elif op == SINGLE:
        least, most = single_toward(low[a], -np.inf), single_toward(high[a], np.inf)
    elif op == FLOOR:
        least, most = np.floor(low[a]), np.floor(high[a])
    elif op == FUNCTION:
        start = domain_start(g.function[i])
        is_nan |= low[a] < start
        if high[a] >= start:
            least = value(g.function[i], g.constant[i], max(low[a], start))
            most = value(g.function[i], g.constant[i], high[a])
            least *= 1 - g.error[i] if least > 0 else 1 + g.error[i]
            most *= 1 + g.error[i] if most > 0 else 1 - g.error[i]
    elif op == TABLE:
        least, most = polyline(g, i, low[a], -g.error[i]), polyline(g, i, high[a], g.error[i])
    else:
        least, most = _order_statistic(s, i, low), _order_statistic(s, i, high)
    return -np.inf if np.isnan(least) else least, np.inf if np.isnan(most) else most, is_nan


@kernel
def _product(g: Graph, i: int, a0: float, a1: float, b0: float, b1: float) -> Range:
    """Bound a product or a quotient by its corners. The two signs of a divisor are taken apart."""
    least, most, first = np.inf, -np.inf, g.starts[i]
    zeros = a0 <= 0 <= a1, b0 <= 0 <= b1
    infinite = a0 == -np.inf or a1 == np.inf, b0 == -np.inf or b1 == np.inf
    if g.op[i] == MULTIPLY:
        if g.operand[first] == g.operand[first + 1]:
            near = min(max(0.0, a0), a1)
            return near * near, max(a0 * a0, a1 * a1), False
        for corner in (a0 * b0, a0 * b1, a1 * b0, a1 * b1):
            corner = 0.0 if np.isnan(corner) else corner
            least, most = min(least, corner), max(most, corner)
        return least, most, (zeros[0] and infinite[1]) or (zeros[1] and infinite[0])
    positive = b1 >= 0, 1.0, b0, b1
    negative = b0 < 0 or (zeros[1] and g.constant[i] != 0), -1.0, -b1, -b0
    for is_there, sign, near, far in (positive, negative):
        near, far = sign * (near if near > 0 else 0.0), sign * abs(far)
        for corner in (a0 / near, a0 / far, a1 / near, a1 / far):
            if is_there and (far != 0 or not np.isnan(corner)):
                corner = 0.0 if np.isnan(corner) else corner
                least, most = min(least, corner), max(most, corner)
    return least, most, (zeros[0] and zeros[1]) or (infinite[0] and infinite[1])


@kernel
def single_toward(x: float, direction: float) -> float:
    """Round to float32, toward an infinity."""
    near = float32(x)
    if near < x if direction > 0 else near > x:
        near = np.nextafter(near, float32(direction))
    return float64(near)


@kernel
def knot_before(g: Graph, i: int, x: float) -> int:
    """Return the last knot at or before `x`, or the first."""
    first, end = g.knot_starts[i], g.knot_starts[i + 1]
    while end - first > 1:
        middle = (first + end) >> 1
        if g.knots[middle, 0] <= x:
            first = middle
        else:
            end = middle
    return first


@kernel
def polyline(g: Graph, i: int, x: float, error: float) -> float:
    j, knots = knot_before(g, i, x), g.knots
    if x <= knots[j, 0] or j == g.knot_starts[i + 1] - 1:
        return knots[j, 1]
    share = (x - knots[j, 0]) / (knots[j + 1, 0] - knots[j, 0])
    y = knots[j, 1] + (knots[j + 1, 1] - knots[j, 1]) * share + error
    return min(max(y, knots[j, 1]), knots[j + 1, 1])


@kernel
def _order_statistic(s: Search, i: int, ends: np.ndarray) -> float:
    """Keep the least few ends in order, by insertion."""
    g, least, place = s.graph, s.requests.threshold, int64(s.graph.constant[i])
    for j in range(place + 1):
        least[j] = np.inf
    for e in range(g.starts[i], g.starts[i + 1]):
        end, j = ends[g.operand[e]], place
        if end < least[place]:
            while j > 0 and least[j - 1] > end:
                least[j], j = least[j - 1], j - 1
            least[j] = end
    return least[place]


@kernel
def _copy_ensemble(s: Search, c: Costs, level: int, e: int, spare: float) -> tuple[float, float]:
    """Copy what is in reach of the last level's trees, breadth first. Return their sum's range."""
    f, ends = s.forests, s.forests.ends[level]
    folded_low, folded_high = f.folded[level - 1, e, 0], f.folded[level - 1, e, 1]
    least = most = 0.0
    f.spans[level, e, 0], f.spans[level, e, 2] = ends[0], ends[1]
    for tree in range(f.spans[level - 1, e, 0], f.spans[level - 1, e, 1]):
        start, s.leaf_low, s.leaf_high = ends[1], np.inf, -np.inf
        root, edge = _descend(s, c, level, int64(f.roots[tree]), int64(-1), spare, start), 2 * start
        while edge < 2 * ends[1]:
            own = edge - 2 * start
            f.child[edge] = _descend(s, c, level, int64(f.child[edge]), own, f.spare[own], start)
            edge += 1
        if root < 0:
            folded_low, folded_high = folded_low + s.leaf_low, folded_high + s.leaf_high
        else:
            f.roots[ends[0]], ends[0] = root, ends[0] + 1
            least, most = least + s.leaf_low, most + s.leaf_high
    f.spans[level, e, 1], f.spans[level, e, 3] = ends[0], ends[1]
    f.folded[level, e, 0], f.folded[level, e, 1] = folded_low, folded_high
    return folded_low + least, folded_high + most


@kernel
def _descend(
    s: Search, c: Costs, level: int, node: int, edge: int, spare: float, start: int
) -> int:
    """Go down to a leaf, or to a split that can go both ways, and return its copy.

    The copy hangs from `edge`, which counts from the tree's `start` in the new level.
    """
    g, f, low, high, nan = s.graph, s.forests, s.low[level], s.high[level], s.nan[level]
    while node >= 0:
        split, s.work = f.split[node], s.work + 1
        k, threshold = g.feature[split], g.threshold[split]
        left, right = low[k] <= threshold, high[k] > threshold
        if nan[k]:
            left = (left and low[k] <= high[k]) or not g.missing_right[split]
            right = (right and low[k] <= high[k]) or g.missing_right[split]
        paid = left_due = right_due = 0.0
        if left and right and k < g.width and spare < np.inf:
            paid, above = 0.0, edge
            while above >= 0:
                if g.feature[f.split[start + (above >> 1)]] == k:
                    paid = f.paid[above]
                    break
                above = f.parent_edge[above >> 1]
            left_due, right_due = _dues(s, c, level, int64(split))
            left_due, right_due = max(left_due, paid), max(right_due, paid)
            left, right = left_due - paid <= spare, right_due - paid <= spare
        if not (left and right):
            node = int64(f.child[2 * node + right])
            continue
        new, f.ends[level, 1] = f.ends[level, 1], f.ends[level, 1] + 1
        f.split[new], f.parent_edge[new - start], own = split, edge, 2 * (new - start)
        f.child[2 * new], f.child[2 * new + 1] = f.child[2 * node], f.child[2 * node + 1]
        f.spare[own], f.spare[own + 1] = spare - (left_due - paid), spare - (right_due - paid)
        f.paid[own], f.paid[own + 1], s.work = left_due, right_due, s.work + 3
        return new
    s.leaf_low = min(s.leaf_low, g.leaves[~node, 0])
    s.leaf_high = max(s.leaf_high, g.leaves[~node, 1])
    return node


@kernel
def _dues(s: Search, c: Costs, level: int, split: int) -> tuple[float, float]:
    """Return what each side of a split on a coordinate costs, beyond its column's least."""
    g, k = s.graph, int64(s.graph.feature[split])
    if c.weight[k] == 0:
        return 0.0, c.price[k] - s.least[k]
    low, high, nan, x = s.low[level, k], s.high[level, k], s.nan[level, k], s.nearest[k]
    if x > g.threshold[split] or (np.isnan(x) and g.missing_right[split]):
        high, nan = min(high, g.threshold[split]), nan and not g.missing_right[split]
        return number_cost(c, k, cheapest_value(s, c, k, low, high, nan)) - s.least[k], 0.0
    low, nan = max(low, g.after[split]), nan and g.missing_right[split]
    return 0.0, number_cost(c, k, cheapest_value(s, c, k, low, high, nan)) - s.least[k]
