"""Interval arithmetic on a graph: the range of each node, over the points of a box within a radius.

Rounding to nearest never changes the order of two results. So the ends of an operation in float64,
computed in float64, bound what the model computes, and no end is rounded outward.
"""

import numpy as np
from numba import float32, float64

from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to, read_only, struct
from standoff._domains.rules import L0, L2, LINF
from standoff._families.expressions.form import (
    ADD,
    FLOOR,
    FREE,
    FUNCTION,
    LOOKUP,
    MAXIMUM,
    MULTIPLY,
    ORDER,
    SINGLE,
    SUM,
    TABLE,
    TREES,
    WHERE,
    Graph,
)
from standoff._families.expressions.functions import domain_start, value
from standoff._families.expressions.problem import Box, Costs

Range = tuple[float, float, bool]  # the least and the greatest number, and whether NaN is possible


@struct
class Region:
    """A box, and working memory."""

    graph: Graph
    low: np.ndarray
    high: np.ndarray
    nan: np.ndarray
    tops: np.ndarray  # per tree: a split or a leaf through which every point of the box goes
    least: np.ndarray  # per coordinate: the least cost of its column
    paid: np.ndarray  # per coordinate: what the path that is being walked costs beyond that
    walk: np.ndarray  # the stack of a walk over one tree
    spare: float = np.inf  # the radius, less what every point of the box costs


def new_region(graph: Graph) -> Region:
    count = len(graph.op)
    return Region(
        graph=graph,
        low=np.empty(count),
        high=np.empty(count),
        nan=np.empty(count, np.bool_),
        tops=graph.roots.copy(),
        least=np.zeros(graph.width),
        paid=np.zeros(graph.width),
        walk=np.empty((2 * len(graph.feature) + 2, 4)),
    )


def enclose(graph: Graph, low: np.ndarray, high: np.ndarray, nan: np.ndarray) -> list[Box | None]:
    """Return every node's range for each of some ranges of the coordinates; None if it raises."""
    region, boxes = new_region(graph), list[Box | None]()
    whole, none = read_only([0], np.int64), read_only([])
    free = Costs(LINF, whole, whole, whole, none, none, none, read_only([], np.bool_))
    for row in zip(low, high, nan, strict=True):
        box, region.tops[:] = Box(region.low, region.high, region.nan), graph.roots
        box.low[:], box.high[:], box.nan[:] = graph.floor, graph.ceiling, graph.takes_nan
        for own, given, meet in zip(box, row, (np.maximum, np.minimum, np.minimum), strict=True):
            own[: graph.width] = meet(own[: graph.width], given)
        boxes.append(Box(*map(np.copy, box)) if _enclose(region, free) else None)
    return boxes


@entry
def _enclose(region: Region, costs: Costs) -> bool:
    return propagate(pointer_to(region), pointer_to(costs))


@kernel
def cost_at(costs: Costs, k: int, x: float) -> float:
    """Return the cost of giving a numeric column the value `x`, which may be NaN."""
    own = costs.own[k]
    if x != x or own != own:
        return 0.0 if x != x and own != own else costs.price[k]
    size = min(abs(x - own) * costs.weight[k], 1e140)  # so that its square is finite
    return float64(x != own) if costs.norm == L0 else size * size if costs.norm == L2 else size


@kernel
def least_cost(costs: Costs, k: int, low: float, high: float, nan: bool) -> float:
    if costs.integer[k]:
        low, high = np.ceil(low), np.floor(high)
    least = cost_at(costs, k, np.nan) if nan else np.inf
    if low <= high:
        nearest = low if costs.own[k] != costs.own[k] else min(max(costs.own[k], low), high)
        least = min(least, cost_at(costs, k, nearest))
    return least


@kernel
def _may_stay(r: Region, costs: Costs, k: int) -> bool:
    own, low, high = costs.own[k], r.low[k], r.high[k]
    return bool(r.nan[k] if own != own else low <= own <= high)


@kernel
def within_radius(r: Region, costs: Costs, radius: float) -> bool:
    """Take from each column the values that cost too much. Say whether any point is left."""
    adds, spent, changes = costs.norm != LINF, 0.0, 0
    for k in costs.numbers:
        r.least[k] = least_cost(costs, k, r.low[k], r.high[k], r.nan[k])
        if r.least[k] == np.inf or r.least[k] > radius:
            return False
        spent, changes = spent + r.least[k], changes + (not _may_stay(r, costs, k))
    for g in range(len(costs.group_starts) - 1):
        members, ones = costs.members[costs.group_starts[g] : costs.group_starts[g + 1]], 0
        for k in members:
            ones += 0 < r.low[k] <= r.high[k]
        least = np.inf
        for k in members:
            if r.high[k] >= 1 and (ones == 0 or r.low[k] > 0):
                least = min(least, costs.price[k])
            else:
                r.high[k] = min(r.high[k], 0.0)
        if ones > 1 or least == np.inf or least > radius:
            return False
        for k in members:
            r.least[k] = least
        spent, changes = spent + least, changes + (least > 0)
    r.spare = radius - spent if adds and radius < np.inf else np.inf
    if r.spare < 0 or 0 < costs.max_changes < changes:
        return False
    must_stay = 0 < costs.max_changes == changes  # every column that can
    for k in costs.numbers:
        most, own = r.least[k] + r.spare if adds else radius, costs.own[k]
        most = 0.0 if must_stay and _may_stay(r, costs, k) else most
        if own != own:
            r.low[k] = np.inf if costs.price[k] > most else r.low[k]
            r.high[k] = -np.inf if costs.price[k] > most else r.high[k]
        else:
            reach = (np.sqrt(most) if costs.norm == L2 else most) / costs.weight[k]
            reach = reach if costs.norm != L0 else np.inf if most >= 1 else 0.0
            # A float within the reach is also within these rounded ends.
            r.low[k], r.high[k] = max(r.low[k], own - reach), min(r.high[k], own + reach)
            r.nan[k] &= costs.price[k] <= most
        if costs.integer[k]:
            r.low[k], r.high[k] = np.ceil(r.low[k]), np.floor(r.high[k])
    for g in range(len(costs.group_starts) - 1):
        members, count = costs.members[costs.group_starts[g] : costs.group_starts[g + 1]], 0
        for k in members:
            most = r.least[k] + r.spare if adds else radius
            if costs.price[k] > (0.0 if must_stay and r.least[k] == 0 else most):
                r.high[k] = min(r.high[k], 0.0)
            count += r.high[k] >= 1
        for k in members:
            r.low[k] = 1.0 if count == 1 and r.high[k] >= 1 else np.ceil(r.low[k])
    return True


@kernel
def propagate(r: Region, costs: Costs) -> bool:
    """Narrow each node to what its operands allow. Say whether every node still has a value."""
    for i in range(len(r.low)):
        if r.graph.op[i] != FREE:
            low, high, nan = _range_of(r, costs, i)
            r.low[i], r.high[i] = max(r.low[i], low), min(r.high[i], high)
            r.nan[i] &= nan
        if r.low[i] > r.high[i] and not r.nan[i]:
            return False
    return True


@kernel
def _range_of(r: Region, costs: Costs, i: int) -> Range:
    graph, op = r.graph, r.graph.op[i]
    first, end = graph.starts[i], graph.starts[i + 1]
    low, high, nan = np.inf, -np.inf, False
    if op == TREES:
        low = high = 0.0
        for tree in range(graph.tree_starts[i], graph.tree_starts[i + 1]):
            least, most = _tree_range(r, costs, tree)
            low, high = low + least, high + most
        return low, high, False
    if op == LOOKUP:
        for e in range(first, end):
            if r.high[graph.operand[e]] >= 1:
                own = graph.weight[e]
                if np.isnan(own):
                    nan = True
                else:
                    low, high = min(low, own), max(high, own)
        return low, high, nan
    a = graph.operand[first]
    if op == WHERE:
        for e in range(first + 1, end):
            k = graph.operand[e]
            if r.high[a] >= 1 if e == first + 1 else r.low[a] <= 0:
                nan |= r.nan[k]
                if r.low[k] <= r.high[k]:
                    low, high = min(low, r.low[k]), max(high, r.high[k])
        return low, high, nan
    for k in graph.operand[first:end]:
        nan |= r.nan[k]
        if r.low[k] > r.high[k]:
            return np.inf, -np.inf, True
    b = graph.operand[end - 1]
    low, high, makes_nan = _arithmetic(r, i, r.low[a], r.high[a], r.low[b], r.high[b])
    return low if low == low else -np.inf, high if high == high else np.inf, nan or makes_nan


@kernel
def _arithmetic(r: Region, i: int, a0: float, a1: float, b0: float, b1: float) -> Range:
    """Bound an operation on numbers. Its first and last operands lie in [a0, a1] and [b0, b1]."""
    graph, op, first, end = r.graph, r.graph.op[i], r.graph.starts[i], r.graph.starts[i + 1]
    if op == SUM:
        low, high = graph.constant[i] - graph.error[i], graph.constant[i] + graph.error[i]
        for e in range(first, end):
            w, error, k = graph.weight[e], graph.term_error[e], graph.operand[e]
            up0, up1 = np.copysign(error, r.low[k]), np.copysign(error, r.high[k])
            low += min((w - up0) * r.low[k], (w - up1) * r.high[k])
            high += max((w + up0) * r.low[k], (w + up1) * r.high[k])
        return low, high, not (low > -np.inf or high < np.inf)
    if op == ADD:
        return a0 + b0, a1 + b1, np.isnan(a0 + b1) or np.isnan(a1 + b0)
    if op == MAXIMUM:
        return max(a0, b0), max(a1, b1), False
    if op == FLOOR:
        return np.floor(a0), np.floor(a1), False
    if op == SINGLE:
        return -_single_above(-a0), _single_above(a1), False
    if op == TABLE:
        (low, below, _), (high, _, above) = table_at(graph, i, a0), table_at(graph, i, a1)
        return max(low - graph.error[i], below), min(high + graph.error[i], above), False
    if op == ORDER:
        return _ordered(r, i, r.low), _ordered(r, i, r.high), False
    if op == FUNCTION:
        start, share = domain_start(graph.function[i]), graph.error[i]
        if a1 < start:
            return np.inf, -np.inf, True
        low = value(graph.function[i], graph.constant[i], max(a0, start))
        high = value(graph.function[i], graph.constant[i], a1)
        return (
            low * (1 - np.copysign(share, low)),
            high * (1 + np.copysign(share, high)),
            a0 < start,
        )
    a_zero, b_zero = a0 <= 0 <= a1, b0 <= 0 <= b1
    a_infinite, b_infinite = max(-a0, a1) == np.inf, max(-b0, b1) == np.inf
    if op == MULTIPLY:
        if graph.operand[first] == graph.operand[first + 1]:
            return 0.0 if a_zero else min(a0 * a0, a1 * a1), max(a0 * a0, a1 * a1), False
        low, high = _hull(a0 * b0, a0 * b1, a1 * b0, a1 * b1, True)
        return low, high, (a_zero and b_infinite) or (b_zero and a_infinite)
    low, high = np.inf, -np.inf
    if b1 >= 0:
        near = b0 if b0 > 0 else 0.0
        low, high = _hull(a0 / near, a0 / abs(b1), a1 / near, a1 / abs(b1), b1 > 0)
    if b0 < 0 or (b_zero and graph.constant[i] != 0):
        near = b1 if b1 < 0 else -0.0
        least, most = _hull(a0 / near, a0 / -abs(b0), a1 / near, a1 / -abs(b0), b0 < 0)
        low, high = min(low, least), max(high, most)
    return low, high, (a_zero and b_zero) or (a_infinite and b_infinite)


@kernel
def _hull(a: float, b: float, c: float, d: float, nan_is_near_zero: bool) -> tuple[float, float]:
    """Return the range of four corners. Beside one that is NaN, the result can be 0."""
    low, high = np.inf, -np.inf
    for corner in (a, b, c, d):
        if corner == corner or nan_is_near_zero:
            corner = corner if corner == corner else 0.0
            low, high = min(low, corner), max(high, corner)
    return low, high


@kernel
def _single_above(x: float) -> float:
    near = float32(x)
    return float64(near if near >= x else np.nextafter(near, float32(np.inf)))


@kernel
def table_at(graph: Graph, i: int, x: float) -> tuple[float, float, float]:
    """Return a polyline's value, and those at the ends of the segment that holds `x`."""
    knots, left, right = graph.knots, graph.knot_starts[i], graph.knot_starts[i + 1] - 1
    while right - left > 1:
        middle = (left + right) // 2
        left, right = (middle, right) if knots[middle, 0] <= x else (left, middle)
    (x0, y0), (x1, y1) = (knots[left, 0], knots[left, 1]), (knots[right, 0], knots[right, 1])
    if x <= x0 or x >= x1:
        return (y0, y0, y0) if x <= x0 else (y1, y1, y1)
    return y0 + (y1 - y0) * ((x - x0) / (x1 - x0)), y0, y1


@kernel
def _ordered(r: Region, i: int, ends: np.ndarray) -> float:
    """Pass the distinct ends in rising order, until enough operands lie behind."""
    operands, reached = r.graph.operand[r.graph.starts[i] : r.graph.starts[i + 1]], -np.inf
    while True:
        count, following = 0, np.inf
        for k in operands:
            count += ends[k] <= reached
            following = min(following, ends[k] if ends[k] > reached else np.inf)
        if count > r.graph.constant[i]:
            return reached
        reached = following


@kernel
def _tree_range(r: Region, costs: Costs, tree: int) -> tuple[float, float]:
    """Return the range of the leaves whose paths fit the box and the radius."""
    graph, walk, low, high = r.graph, r.walk, np.inf, -np.inf
    # An entry is a node, the spare cost on the way to it, and what the path has paid in one
    # column. One with a negative spare cost only restores that payment.
    depth, on_top = _push(walk, 0, r.tops[tree], r.spare, 0, r.paid[0]), True
    while depth:
        depth -= 1
        node, spare = int(walk[depth, 0]), walk[depth, 1]
        r.paid[int(walk[depth, 2])] = walk[depth, 3]
        while spare >= 0 and node >= 0:
            k, threshold = graph.feature[node], graph.threshold[node]
            nan_right = r.nan[k] and graph.missing_right[node]
            nan_left, has_numbers = r.nan[k] and not nan_right, r.low[k] <= r.high[k]
            left = nan_left or (has_numbers and r.low[k] <= threshold)
            right = nan_right or (has_numbers and r.high[k] > threshold)
            if not (left and right):
                node = graph.children[node, int(right)]
                r.tops[tree] = node if on_top else r.tops[tree]
                continue
            due, on_top = (0.0, 0.0), False
            if k >= graph.width or spare == np.inf:
                k = 0
            elif costs.weight[k] == 0:
                due = 0.0, (costs.price[k] - r.least[k]) * (threshold >= 0)
            else:
                above = max(r.low[k], graph.after[node])
                due = (
                    least_cost(costs, k, r.low[k], min(r.high[k], threshold), nan_left)
                    - r.least[k],
                    least_cost(costs, k, above, r.high[k], nan_right) - r.least[k],
                )
            paid = r.paid[k]
            depth = _push(walk, depth, 0, -1.0, k, paid)
            for side in range(2):
                owed = max(due[side], paid)
                if owed - paid <= spare:
                    child = graph.children[node, side]
                    depth = _push(walk, depth, child, spare - (owed - paid), k, owed)
            spare = -1.0
        if spare >= 0:
            low, high = min(low, graph.leaves[~node, 0]), max(high, graph.leaves[~node, 1])
    return low, high


@kernel
def _push(walk: np.ndarray, at: int, node: int, spare: float, k: int, paid: float) -> int:
    walk[at, 0], walk[at, 1], walk[at, 2], walk[at, 3] = node, spare, k, paid
    return at + 1
