"""The bound on one case: the least cost of a mixture of its points that crosses its walls."""

import numpy as np

from standoff._core.jit import kernel
from standoff._domains.rules import LINF
from standoff._families.linear.prices import best_profit, cost_of
from standoff._families.linear.solve.mixture import begin_with, improve, restart, vacancy
from standoff._families.linear.solve.state import Search
from standoff._families.linear.subproblem import (
    Contest,
    add_up,
    gain,
    is_opponent,
    is_wall,
    need,
    wall_scores,
)
from standoff._search.vectors import add_multiple, fill

_MARGIN = 1e-10  # of a wall's span: more than the program's own rounding
_SMOOTHING = 0.6  # how far toward the best weights so far each new question is drawn


@kernel
def set_up(c: Contest, s: Search) -> None:
    """List the walls, and start from the cheapest point."""
    count = 0
    for wall in range(c.classes + len(c.winners)):
        if count < len(s.walls) and is_wall(c, wall) and _helps(c, wall):
            s.walls[count], s.needs[count] = wall, need(c, wall)
            count += s.needs[count] > -np.inf
    m = s.mixture
    restart(m, count)
    _seek_within_reach(c, s)
    for at in range(count):
        above, below, _ = wall_scores(c, s.walls[at])
        span = abs(s.needs[at]) + 1e-290
        for k in range(len(c.low)):
            slope = abs(c.slopes[above, k] - c.slopes[below, k])
            span += slope * max(-s.sought_low[k], s.sought_high[k])
        s.spans[at], s.asked[at], s.weights[at] = span, 0.0, 0.0
        s.needs[at] += _MARGIN * span * s.strict
    s.bound, s.bound_is_priced, m.priced = -np.inf, True, True
    begin_with(m, _ask(c, s))


@kernel
def _helps(c: Contest, wall: int) -> bool:
    """A duel that went against the rival need not be held there."""
    if wall < c.classes:
        return True
    duel = wall - c.classes
    winner, loser = c.pairs[duel, c.winners[duel]], c.pairs[duel, 1 - c.winners[duel]]
    return winner == c.rival or is_opponent(c, loser)


@kernel
def _seek_within_reach(c: Contest, s: Search) -> None:
    """Keep each number to a range in which it alone could cross a wall several times over."""
    numbers, walls, most = len(c.scale), s.mixture.walls, 0.0
    for at in range(walls):
        above, below, _ = wall_scores(c, s.walls[at])
        total = abs(s.needs[at])
        for k in range(len(c.low)):
            forced = max(0.0, c.near_low[k], -c.near_high[k]) if k < numbers else c.near_high[k]
            total += abs(c.slopes[above, k] - c.slopes[below, k]) * forced
        most = max(most, total)
    steepest = s.mean
    fill(steepest, 0.0)
    for at in range(walls):
        above, below, _ = wall_scores(c, s.walls[at])
        for k in range(numbers):
            steepest[k] = max(steepest[k], abs(c.slopes[above, k] - c.slopes[below, k]))
    for k in range(len(c.low)):
        low, high = c.near_low[k], c.near_high[k]
        if k < numbers:
            reach = min(8 * most / steepest[k], 1e90) if steepest[k] > 0 else 0.0
            reach = max(reach, 4 * low, -4 * high)
            reach = np.ceil(reach) if c.whole[k] else reach
            low, high = max(low, -reach), min(high, reach)
        s.sought_low[k], s.sought_high[k] = low, high
    s.work += (3 * walls + 8) * len(c.low) + 100


@kernel
def _ask(c: Contest, s: Search) -> int:
    """Find the best point for the weights in `asked`. Note their bound, and return its column."""
    m = s.mixture
    add_up(c, s.walls[: m.walls], s.asked)
    best_profit(c, m.priced and c.norm != LINF, s.sought_low, s.sought_high)
    column = vacancy(m)
    entries, point = m.columns[column], m.points[column]
    for k in range(len(point)):
        point[k] = c.point[k]
    m.costs[column], entries[m.walls] = 0.0 if c.norm == LINF else cost_of(c, point), 1.0
    bound = m.costs[column] if m.priced else 0.0
    for at in range(m.walls):
        above, below, _ = wall_scores(c, s.walls[at])
        surplus = gain(c, above, below, point) - s.needs[at]
        entries[at], bound = surplus / s.spans[at], bound - s.asked[at] * surplus
    if bound > s.bound or m.priced != s.bound_is_priced:
        s.bound, s.bound_is_priced = bound, m.priced
        for at in range(m.walls):
            s.weights[at] = s.asked[at]
    s.work += (m.walls + 10) * len(point) + 100
    return column


@kernel
def is_refuted(c: Contest, s: Search) -> bool:
    return s.bound > (c.allowance * (1 + 1e-9) if s.bound_is_priced else 1e-14)


@kernel
def tighten(c: Contest, s: Search, tolerance: float) -> None:
    """Go on until the case is refuted, or its bound is this near the best mixture's cost."""
    m, smooth = s.mixture, False
    for turn in range(100 + 150 * m.walls):
        pivots = improve(m)
        s.work += (pivots + 1) * (m.walls + 2) * m.count
        same_phase = m.priced == s.bound_is_priced
        if m.priced and (c.norm == LINF or (same_phase and s.bound >= m.value * (1 - tolerance))):
            s.bound, s.bound_is_priced = s.bound if same_phase else 0.0, True
            return
        if (pivots == 0 and turn > 0 and not smooth) or s.halt[0]:
            return
        smooth = m.walls > 1 and same_phase and pivots > 0
        for at in range(m.walls):
            weight = max(m.duals[at], 0.0) / s.spans[at]
            s.asked[at] = weight + (_SMOOTHING * (s.weights[at] - weight) if smooth else 0.0)
        _ask(c, s)
        if is_refuted(c, s):
            return


@kernel
def share(s: Search, row: int) -> float:
    """Return the share of the mixture that the point in this row of the basis has."""
    m = s.mixture
    amount = m.inverse[row, m.walls]
    return amount if m.basis[row] > m.walls and amount > 1e-13 else 0.0


@kernel
def fill_mean(s: Search) -> None:
    m, total = s.mixture, 0.0
    fill(s.mean, 0.0)
    for row in range(m.walls + 1):
        if share(s, row) > 0:
            add_multiple(s.mean, share(s, row), m.points[m.basis[row]])
            total += share(s, row)
    for k in range(len(s.mean)):
        mean = s.mean[k] / total if total > 0 else 0.0
        s.mean[k] = max(s.sought_low[k], min(mean, s.sought_high[k]))
