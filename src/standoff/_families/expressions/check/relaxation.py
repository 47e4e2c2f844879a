"""A linear upper bound on a weighted sum of nodes, and its maximum over a box within a radius.

From the last node back, each is replaced by a linear function of its operands, plus a residual
whose range over the box is known. The residual's worse end goes to the constant. What is left is
`slopes @ x + constant` on the coordinates. For any `mu >= 0`, the points of a box whose cost is at
most `radius` keep that under

    sum over columns  max over values  [ slope * value - mu * cost ]  +  constant  +  mu * radius.

Each sum is rounded, so the sizes of all its terms are added up too, as `magnitude`.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._core.structs import struct
from standoff._domains.rules import L2
from standoff._families.expressions.check.intervals import Region, cost_at, table_at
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
from standoff._families.expressions.problem import NARROW, Costs


@struct
class Linear:
    slopes: np.ndarray  # by node
    constant: float = 0.0
    magnitude: float = 0.0


@kernel
def size_of(r: Region, i: int) -> float:
    """Return a node's greatest magnitude, or infinity if it may be no finite number."""
    return np.inf if r.nan[i] else max(abs(r.low[i]), abs(r.high[i]))


@kernel
def back_substitute(r: Region, line: Linear) -> None:
    """Move all of `line.slopes` to the coordinates."""
    graph, line.constant, line.magnitude = r.graph, 0.0, 0.0
    for i in range(len(line.slopes) - 1, -1, -1):
        w = line.slopes[i]
        if w == 0:
            continue
        line.magnitude += abs(w) * size_of(r, i)
        if i >= graph.width:
            low, high = _substitute(r, line, i, w)
            line.constant += max(w * low, w * high)
            line.magnitude += abs(w) * (abs(low) + abs(high))


@kernel
def _pass(r: Region, line: Linear, k: int, slope: float) -> None:
    line.slopes[k] += slope
    line.magnitude += (abs(slope) + 1e-290) * size_of(r, k)  # a slope may have underflowed


@kernel
def _substitute(r: Region, line: Linear, i: int, w: float) -> tuple[float, float]:
    """Pass a node's weight on to its operands, and return the range of the residual."""
    graph, op, first, end = r.graph, r.graph.op[i], r.graph.starts[i], r.graph.starts[i + 1]
    if op == LOOKUP:
        for e in range(first, end):
            if r.high[graph.operand[e]] >= 1 and abs(graph.weight[e]) < np.inf:
                _pass(r, line, graph.operand[e], w * graph.weight[e])
        return 0.0, 0.0
    if op == WHERE and r.low[graph.operand[first]] == r.high[graph.operand[first]]:
        taken = graph.operand[first + 1 + (r.high[graph.operand[first]] < 1)]
        if size_of(r, taken) < np.inf:
            _pass(r, line, taken, w)
            return 0.0, 0.0
    if op not in (SUM, ADD, MULTIPLY, DIVIDE, MAXIMUM, SINGLE, FLOOR, FUNCTION, TABLE):
        return r.low[i], r.high[i]
    for k in graph.operand[first:end]:
        if size_of(r, k) > 1e100:
            return r.low[i], r.high[i]
    if op == SUM:
        error = graph.error[i]
        for e in range(first, end):
            _pass(r, line, graph.operand[e], w * graph.weight[e])
            error += graph.term_error[e] * size_of(r, graph.operand[e])
        return graph.constant[i] - error, graph.constant[i] + error
    a, b = graph.operand[first], graph.operand[end - 1]
    by_a, by_b, low, high = _plane(r, i, r.low[a], r.high[a], r.low[b], r.high[b])
    if not abs(by_a) + abs(by_b) + abs(low) + abs(high) < np.inf:
        return r.low[i], r.high[i]
    _pass(r, line, a, w * by_a)
    _pass(r, line, b, w * by_b)
    return low, high


@kernel
def _plane(
    r: Region, i: int, a0: float, a1: float, b0: float, b1: float
) -> tuple[float, float, float, float]:
    """Return the slopes on the first and the last operand, and the range of the residual."""
    graph, op, own = r.graph, r.graph.op[i], (0.0, 0.0, r.low[i], r.high[i])
    a, b, a_reach, b_reach = (a0 + a1) / 2, (b0 + b1) / 2, (a1 - a0) / 2, (b1 - b0) / 2
    if op == ADD:
        return 1.0, 1.0, 0.0, 0.0
    if op == SINGLE:
        error = 2.0**-23 * max(-a0, a1) + 2.0**-149
        return (1.0, 0.0, -error, error) if max(-a0, a1) < 1e38 else own
    if op == FLOOR:
        return (1.0, 0.0, -1.0, 0.0) if r.high[i] - r.low[i] > 1 else own
    if op == MULTIPLY:
        is_square = graph.operand[graph.starts[i]] == graph.operand[graph.starts[i] + 1]
        return b, a, -a * b - (not is_square) * a_reach * b_reach, -a * b + a_reach * b_reach
    if op == DIVIDE:
        # The numerator is the product of the quotient and the denominator.
        q, reach = (r.low[i] + r.high[i]) / 2, (r.high[i] - r.low[i]) / 2 * b_reach / abs(b)
        return own if b0 <= 0 <= b1 else (1 / b, -q / b, q - reach, q + reach)
    if op == MAXIMUM:
        below, above = min(a0 - b1, 0.0), max(a1 - b0, 0.0)
        share = above / (above - below) if below < 0 else 1.0
        return share, 1 - share, 0.0, max(-share * below, (1 - share) * above)
    if a1 - a0 <= NARROW * max(-a0, a1):
        return own
    if op == TABLE:
        f0, f1 = table_at(graph, i, a0)[0], table_at(graph, i, a1)[0]
        slope = (f1 - f0) / (a1 - a0)
        low, high = min(f0 - slope * a0, f1 - slope * a1), max(f0 - slope * a0, f1 - slope * a1)
        for j in range(graph.knot_starts[i], graph.knot_starts[i + 1]):
            if a0 < graph.knots[j, 0] < a1:
                residual = graph.knots[j, 1] - slope * graph.knots[j, 0]
                low, high = min(low, residual), max(high, residual)
        return slope, 0.0, low - graph.error[i], high + graph.error[i]
    function, exponent = graph.function[i], graph.constant[i]
    if a0 < domain_start(function):
        return own
    # The residual of the chord is extreme at an end, or where the function has the chord's slope.
    f0, f1 = value(function, exponent, a0), value(function, exponent, a1)
    slope, error = (f1 - f0) / (a1 - a0), graph.error[i] * max(-f0, f1)
    point, low, high = point_of_slope(function, exponent, slope), np.inf, -np.inf
    for x in (a0, a1, point, -point):
        if a0 <= x <= a1:
            residual = value(function, exponent, x) - slope * x
            low, high = min(low, residual), max(high, residual)
    return slope, 0.0, low - error, high + error


@kernel
def dual_bound(r: Region, costs: Costs, line: Linear, mu: float, radius: float) -> float:
    """Bound the linear function over the box and the radius, with our own rounding allowed for."""
    graph, total, magnitude = r.graph, line.constant, line.magnitude
    if mu > 0:
        total, magnitude = total + mu * radius, magnitude + mu * radius
    if not magnitude < np.inf:  # a charge that overflows would rule out values within the radius
        return np.inf
    for k in costs.numbers:
        slope, low, high, own = line.slopes[k], r.low[k], r.high[k], costs.own[k]
        if costs.integer[k]:
            low, high = np.ceil(low), np.floor(high)
        best = -_charge(mu, cost_at(costs, k, np.nan)) if r.nan[k] else -np.inf
        peak = own if own == own else low
        if costs.norm == L2 and mu > 0 and own == own:
            peak += slope / (2 * mu) / costs.weight[k] / costs.weight[k]
        below, above = (np.floor(peak), np.ceil(peak)) if costs.integer[k] else (peak, peak)
        for x in (low, high, below, above):
            if low <= x <= high:
                best = max(best, slope * x - _charge(mu, cost_at(costs, k, x)))
        if best == -np.inf:
            return -np.inf if low > high and not r.nan[k] else np.inf
        total, magnitude = total + best, magnitude + abs(best)
    for g in range(len(costs.group_starts) - 1):
        best, forced = -np.inf, np.inf
        for k in costs.members[costs.group_starts[g] : costs.group_starts[g + 1]]:
            term = line.slopes[k] - _charge(mu, costs.price[k])
            if r.high[k] >= 1:
                best = max(best, term)
                forced = term if r.low[k] > 0 else forced
        best = min(best, forced)
        if best == -np.inf:
            return -np.inf
        total, magnitude = total + best, magnitude + abs(best)
    return total + magnitude * (len(graph.op) + len(graph.operand) + 64) * 2.0**-51 + 1e-300


@kernel
def _charge(mu: float, cost: float) -> float:
    return mu * cost if mu > 0 else 0.0
