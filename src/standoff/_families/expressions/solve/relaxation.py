"""Back-substitution: a linear function of the coordinates that bounds one node over a box.

A function of one number lies between two lines with the slope of its chord, and a product between
two planes through the box's centre. The gap between them shrinks as the square of the box.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._families.expressions.form import (
    ADD,
    DIVIDE,
    FLOOR,
    FUNCTION,
    LOOKUP,
    MAXIMUM,
    MULTIPLY,
    SINGLE,
    SUM,
    TABLE,
    WHERE,
)
from standoff._families.expressions.functions import domain_start, point_of_slope, value
from standoff._families.expressions.problem import NARROW
from standoff._families.expressions.solve.intervals import knot_before, polyline
from standoff._families.expressions.solve.state import Search


@kernel
def magnitude(s: Search, level: int, i: int) -> float:
    return np.inf if s.nan[level, i] else max(-s.low[level, i], s.high[level, i])


@kernel
def rounding_share(s: Search) -> float:
    """Return the share of a sum's terms that is left for rounding: more than the checker leaves."""
    return (len(s.graph.op) + len(s.graph.operand)) * 2.0**-49 + 2.0**-37


@kernel
def relax(s: Search, level: int, node: int, sign: float) -> bool:
    """Put in `s.line` a bound on `sign` times a node, and say whether there is one.

    Each node's `looseness` becomes what its own relaxation adds to that bound.
    """
    g, slope, looseness, constant, sizes = s.graph, s.slope, s.requests.looseness, 0.0, 0.0
    for i in range(len(slope)):
        slope[i] = looseness[i] = 0.0
    slope[node], s.work = sign, s.work + len(slope) + g.starts[node + 1] // 2
    if sign == 0 or magnitude(s, level, node) > 1e100:
        looseness[node] = 1.0
        return False
    for i in range(node, g.width - 1, -1):
        w = slope[i]
        if w != 0:
            least, most, terms = _linearise(s, level, i, w)
            constant += w * (most if w > 0 else least)
            sizes += abs(w) * (terms + magnitude(s, level, i) + abs(least) + abs(most))
            is_rounding = g.op[i] in (SUM, SINGLE) and terms > 0
            looseness[i] = 0.0 if is_rounding else abs(w) * (most - least)
    for k in range(g.width):
        is_fixed = s.low[level, k] == s.high[level, k]
        constant += slope[k] * s.low[level, k] if is_fixed else 0.0
        sizes += abs(slope[k]) * magnitude(s, level, k) if slope[k] != 0 else 0.0
        s.line[k] = 0.0 if is_fixed else slope[k]
    s.line[g.width], s.line[g.width + 1] = constant, 2 * sizes * rounding_share(s) + 1e-299
    return sizes < np.inf


@kernel
def _linearise(s: Search, level: int, i: int, w: float) -> tuple[float, float, float]:
    """Hand a node's weight to its operands. Return the range of the rest, and the terms' size."""
    g, low, high, terms = s.graph, s.low[level], s.high[level], 0.0
    op, first, end, own = g.op[i], g.starts[i], g.starts[i + 1], (low[i], high[i], 0.0)
    if op == LOOKUP:
        for e in range(first, end):
            if high[g.operand[e]] >= 1 and np.isfinite(g.weight[e]):
                s.slope[g.operand[e]] += w * g.weight[e]
                terms += abs(g.weight[e])
        return 0.0, 0.0, terms
    if op == WHERE:
        condition = g.operand[first]
        taken = g.operand[first + 1 if high[condition] >= 1 else first + 2]
        if low[condition] < high[condition] or magnitude(s, level, taken) == np.inf:
            return own
        s.slope[taken] += w
        return 0.0, 0.0, magnitude(s, level, taken)
    if not SUM <= op <= TABLE:
        return own
    for e in range(first, end):
        if magnitude(s, level, g.operand[e]) > 1e100:
            return own
    if op == SUM:
        error = g.error[i]
        for e in range(first, end):
            size = magnitude(s, level, g.operand[e])
            s.slope[g.operand[e]] += w * g.weight[e]
            error, terms = error + g.term_error[e] * size, terms + abs(g.weight[e]) * size
        return g.constant[i] - error, g.constant[i] + error, terms
    a, b = g.operand[first], g.operand[end - 1]
    on_a, on_b, least, most = 0.0, 0.0, low[i], high[i]
    centre_a, half_a = (low[a] + high[a]) / 2, (high[a] - low[a]) / 2
    centre_b, half_b = (low[b] + high[b]) / 2, (high[b] - low[b]) / 2
    if op == ADD:
        on_a, on_b, least, most = 1.0, 1.0, 0.0, 0.0
    elif op == MULTIPLY:
        on_a, on_b, most = centre_b, centre_a, half_a * half_b - centre_a * centre_b
        least = -centre_a * centre_b - (half_a * half_b if a != b else 0.0)
    elif op == DIVIDE and (low[b] > 0 or high[b] < 0):
        quotient, half = (low[i] + high[i]) / 2, (high[i] - low[i]) / 2 * half_b / abs(centre_b)
        on_a, on_b = 1 / centre_b, -quotient / centre_b
        least, most = quotient - half, quotient + half
    elif op == MAXIMUM:
        behind, ahead = max(high[b] - low[a], 0.0), max(high[a] - low[b], 0.0)
        on_a = ahead / (ahead + behind) if behind > 0 else 1.0
        on_b, least, most = 1 - on_a, 0.0, max(on_a * behind, (1 - on_a) * ahead)
    elif op == SINGLE and magnitude(s, level, a) < 1e38:
        most = magnitude(s, level, a) * 2.0**-23 + 2.0**-149
        on_a, least = 1.0, -most
    elif op == FLOOR and high[i] - low[i] > 1:
        on_a, least, most = 1.0, -1.0, 0.0
    elif op in (FUNCTION, TABLE) and high[a] - low[a] > NARROW * magnitude(s, level, a):
        on_a, least, most = _chord(s, i, low[a], high[a])
    if not np.isfinite(on_a + on_b + least + most):
        return own
    s.slope[a] += w * on_a
    s.slope[b] += w * on_b
    return least, most, abs(on_a) * magnitude(s, level, a) + abs(on_b) * magnitude(s, level, b)


@kernel
def _chord(s: Search, i: int, start: float, end: float) -> tuple[float, float, float]:
    """Return the slope of a function's chord, and the range of the function less that slope."""
    g, function, exponent = s.graph, s.graph.function[i], s.graph.constant[i]
    if g.op[i] == TABLE:
        at_start, at_end, error = polyline(g, i, start, 0.0), polyline(g, i, end, 0.0), g.error[i]
    elif start < domain_start(function):
        return np.nan, 0.0, 0.0
    else:
        at_start, at_end = value(function, exponent, start), value(function, exponent, end)
        error = g.error[i] * max(-at_start, at_end)
    slope = (at_end - at_start) / (end - start)
    least = min(at_start - slope * start, at_end - slope * end)
    most = max(at_start - slope * start, at_end - slope * end)
    if g.op[i] == TABLE:
        for j in range(knot_before(g, i, start), knot_before(g, i, end) + 1):
            if start < g.knots[j, 0] < end:
                rest = g.knots[j, 1] - slope * g.knots[j, 0]
                least, most = min(least, rest), max(most, rest)
    else:
        point = point_of_slope(function, exponent, slope)
        for x in (point, -point):
            if start < x < end:
                rest = value(function, exponent, x) - slope * x
                least, most = min(least, rest), max(most, rest)
    return slope, least - error, most + error
