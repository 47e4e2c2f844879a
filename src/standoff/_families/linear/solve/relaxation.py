"""The Lagrangian dual of one node, by column generation (Dantzig and Wolfe, 1960).

The *master* is a linear program: the cheapest convex combination of known points `d_j` of the node,

    min sum_j t_j cost(d_j)  subject to  sum_j t_j (A d_j - b) >= 0,  sum_j t_j = 1,  t >= 0.

The revised simplex method solves it. Its phase 1 minimises an artificial variable, until some
combination is feasible. Its dual variables are multipliers, for which *pricing* evaluates the
Lagrangian: that gives a lower bound, and the point to add next. Nothing here is trusted, since the
multipliers alone are the proof.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._core.structs import struct
from standoff._domains.rules import LINF
from standoff._families.linear.lagrangian import aggregate, conjugate, cost_of
from standoff._families.linear.subproblem import (
    Subproblem,
    constraint_scores,
    is_implied,
    left_hand_side,
    must_beat,
    right_hand_side,
    rule_of,
)
from standoff._search.vectors import add_multiple, dot, fill

_MARGIN = 1e-10  # of a constraint's span: more than the master's own rounding
_SMOOTHING = 0.6  # how far pricing is drawn toward the best multipliers so far (Wentges, 1997)


@struct
class Relaxation:
    """The master has a row for each of `size` constraints, and a last one for `sum t = 1`.

    Its columns are a surplus variable per constraint, the artificial variable, and the points.
    """

    constraints: np.ndarray
    rhs: np.ndarray
    spans: np.ndarray  # the most that a constraint's two sides add up to, which scales its row
    trial: np.ndarray  # the multipliers to price
    multipliers: np.ndarray  # those with the best bound so far
    low: np.ndarray  # the search box: a finite part of the node's
    high: np.ndarray
    mean: np.ndarray  # the relaxed solution, `sum_j t_j d_j`
    columns: np.ndarray
    costs: np.ndarray
    reduced_costs: np.ndarray
    points: np.ndarray  # per column
    basis: np.ndarray  # per row: a column
    old_basis: np.ndarray
    inverse: np.ndarray  # of the basis. Its last column holds the basic solution.
    duals: np.ndarray
    direction: np.ndarray  # the entering column, in terms of the basis
    halt: np.ndarray
    size: int = 0
    column_count: int = 0
    pivots: int = 0  # since the basis was inverted
    feasible: bool = False  # the master is in phase 2
    objective: float = 0.0
    bound: float = 0.0  # of `multipliers`
    bounds_cost: bool = False  # or else it is a bound of phase 1, on the infeasibility
    work: float = 0.0  # a repeatable stand-in for nanoseconds. The branching adds its own.


def new_relaxation(size: int, variables: int, halt: np.ndarray) -> Relaxation:
    rows, columns = size + 1, 5 * size + 8
    rhs, spans, trial, multipliers = np.zeros((4, size))
    low, high, mean = np.zeros((3, variables))
    return Relaxation(
        *(np.empty(size, np.int64), rhs, spans, trial, multipliers, low, high, mean),
        columns=np.zeros((columns, rows)),
        costs=np.zeros(columns),
        reduced_costs=np.zeros(columns),
        points=np.empty((columns, variables)),
        basis=np.zeros(rows, np.int64),
        old_basis=np.zeros(rows, np.int64),
        inverse=np.zeros((rows, rows)),
        duals=np.zeros(rows),
        direction=np.zeros(rows),
        halt=halt,
    )


@kernel
def set_up(p: Subproblem, r: Relaxation, strict: bool) -> None:
    """List the node's constraints, and start from its cheapest point. `strict` rules out ties."""
    size = 0
    for constraint in range(p.classes + len(p.winners) + len(p.lifts) + 1):
        if size < len(r.constraints) and is_implied(p, constraint) and _helps(p, constraint):
            r.constraints[size], r.rhs[size] = constraint, right_hand_side(p, constraint)
            size += r.rhs[size] > -np.inf
    r.size, r.column_count = size, size + 1
    _set_search_box(p, r)
    for column in range(size + 1):
        fill(r.columns[column][: size + 1], 0.0)
        r.costs[column] = 0.0
    for at in range(size):
        above, below, _ = constraint_scores(p, r.constraints[at])
        span = abs(r.rhs[at]) + 1e-290
        for k in range(len(p.low)):
            span += abs(p.slopes[above, k] - p.slopes[below, k]) * max(-r.low[k], r.high[k])
        r.spans[at], r.trial[at], r.multipliers[at] = span, 0.0, 0.0
        r.rhs[at] += _MARGIN * span * (strict and rule_of(p, r.constraints[at]) < 0)
        r.columns[at, at], r.columns[size, at], r.basis[at] = -1.0, 1.0, at
    r.bound, r.bounds_cost, r.feasible = -np.inf, True, True
    r.basis[size] = _price(p, r)
    entries, worst = r.columns[r.basis[size]], 0
    for at in range(size):
        worst = at if entries[at] < entries[worst] else worst
    r.feasible = entries[worst] >= 0
    if not r.feasible:
        r.basis[worst] = size
    _invert(r)


@kernel
def _helps(p: Subproblem, constraint: int) -> bool:
    """A vote that went against the target need not be enforced, nor a rule that must hold."""
    rule = rule_of(p, constraint)
    if constraint < p.classes or rule == len(p.lifts):
        return True
    if rule >= 0:
        least, slopes = 0.0, p.slopes[p.first_rule + rule]
        for k in range(len(slopes)):
            if slopes[k] != 0:
                least += slopes[k] * (p.tight_low[k] if slopes[k] > 0 else p.tight_high[k])
        return not least >= right_hand_side(p, constraint)
    pair = constraint - p.classes
    winner, loser = p.pairs[pair, p.winners[pair]], p.pairs[pair, 1 - p.winners[pair]]
    return winner == p.target or must_beat(p, loser)


@kernel
def _set_search_box(p: Subproblem, r: Relaxation) -> None:
    """Keep each number to a range in which it alone could meet a constraint several times over."""
    numbers, steepest, most = len(p.scale), r.mean, 0.0
    fill(steepest, 0.0)
    for at in range(r.size):
        if rule_of(p, r.constraints[at]) >= 0:
            continue
        above, below, _ = constraint_scores(p, r.constraints[at])
        total = abs(r.rhs[at])
        for k in range(len(p.low)):
            slope = abs(p.slopes[above, k] - p.slopes[below, k])
            forced = max(0.0, p.tight_low[k], -p.tight_high[k]) if k < numbers else p.tight_high[k]
            total, steepest[k] = total + slope * forced, max(steepest[k], slope)
        most = max(most, total)
    reaches = steepest
    for k in range(numbers):
        reach = min(8 * most / steepest[k], 1e90) if steepest[k] > 0 else 0.0
        reaches[k] = max(reach, 4 * p.tight_low[k], -4 * p.tight_high[k])
    if len(p.lifts):
        _widen_for_rules(p, r, reaches)
    for k in range(len(p.low)):
        low, high = p.tight_low[k], p.tight_high[k]
        if k < numbers:
            reach = np.ceil(reaches[k]) if p.integer[k] else reaches[k]
            low, high = max(low, -reach), min(high, reach)
        r.low[k], r.high[k] = low, high
    r.work += (3 * r.size + 8) * len(p.low) + 100


@kernel
def _widen_for_rules(p: Subproblem, r: Relaxation, reaches: np.ndarray) -> None:
    """Let each number of a rule make up for the widest move of any other, along chains too."""
    for _ in range(3):
        for at in range(r.size):
            rule = rule_of(p, r.constraints[at])
            if 0 <= rule < len(p.lifts):
                slopes, widest = p.slopes[p.first_rule + rule], 4 * r.rhs[at]
                for k in range(len(slopes)):
                    extent = max(-p.tight_low[k], p.tight_high[k])
                    extent = min(extent, reaches[k]) if k < len(p.scale) else 4 * extent
                    widest = max(widest, abs(slopes[k]) * extent)
                for k in range(len(p.scale)):
                    if slopes[k] != 0:
                        reaches[k] = max(reaches[k], min(widest / abs(slopes[k]), 1e90))


@kernel
def is_refuted(p: Subproblem, r: Relaxation) -> bool:
    return r.bound > (p.max_cost * (1 + 1e-9) if r.bounds_cost else 1e-14)


@kernel
def generate_columns(p: Subproblem, r: Relaxation, tolerance: float) -> None:
    """Go on until the node is refuted, or the relative duality gap is within the tolerance."""
    smooth = False
    for turn in range(100 + 150 * r.size):
        pivots = _solve_master(r)
        r.work += (pivots + 1) * (r.size + 2) * r.column_count
        same_phase = r.feasible == r.bounds_cost
        converged = same_phase and r.bound >= r.objective * (1 - tolerance)
        if r.feasible and (p.norm == LINF or converged):
            r.bound, r.bounds_cost = r.bound if same_phase else 0.0, True
            return
        if (pivots == 0 and turn > 0 and not smooth) or r.halt[0]:
            return
        smooth = r.size > 1 and same_phase and pivots > 0
        for at in range(r.size):
            dual = max(r.duals[at], 0.0) / r.spans[at]
            r.trial[at] = dual + (_SMOOTHING * (r.multipliers[at] - dual) if smooth else 0.0)
        _price(p, r)
        if is_refuted(p, r):
            return


@kernel
def _price(p: Subproblem, r: Relaxation) -> int:
    """Minimise the Lagrangian at `trial`. Note the bound, and return the minimiser's column."""
    aggregate(p, r.constraints[: r.size], r.trial)
    conjugate(p, r.feasible and p.norm != LINF, r.low, r.high)
    column = _free_column(r)
    entries, point = r.columns[column], r.points[column]
    for k in range(len(point)):
        point[k] = p.point[k]
    r.costs[column], entries[r.size] = 0.0 if p.norm == LINF else cost_of(p, point), 1.0
    bound = r.costs[column] if r.feasible else 0.0
    for at in range(r.size):
        surplus = left_hand_side(p, r.constraints[at], point) - r.rhs[at]
        entries[at], bound = surplus / r.spans[at], bound - r.trial[at] * surplus
    if bound > r.bound or r.feasible != r.bounds_cost:
        r.bound, r.bounds_cost = bound, r.feasible
        for at in range(r.size):
            r.multipliers[at] = r.trial[at]
    r.work += (r.size + 10) * len(point) + 100
    return column


@kernel
def _free_column(r: Relaxation) -> int:
    """Return a column for a new point. In a full master, the greatest reduced cost gives way."""
    if r.column_count < 5 * r.size + 8:
        r.column_count += 1
        return r.column_count - 1
    for row in range(r.size + 1):
        r.reduced_costs[r.basis[row]] = -np.inf
    worst = r.size + 1
    for column in range(worst, r.column_count):
        worst = column if r.reduced_costs[column] > r.reduced_costs[worst] else worst
    return worst


@kernel
def share(r: Relaxation, row: int) -> float:
    """Return `t_j` for the point in this row of the basis, or 0 if that is no point."""
    amount = r.inverse[row, r.size]
    return amount if r.basis[row] > r.size and amount > 1e-13 else 0.0


@kernel
def fill_mean(r: Relaxation) -> None:
    total = 0.0
    fill(r.mean, 0.0)
    for row in range(r.size + 1):
        if share(r, row) > 0:
            add_multiple(r.mean, share(r, row), r.points[r.basis[row]])
            total += share(r, row)
    for k in range(len(r.mean)):
        mean = r.mean[k] / total if total > 0 else 0.0
        r.mean[k] = max(r.low[k], min(mean, r.high[k]))


@kernel
def _solve_master(r: Relaxation) -> int:
    """Pivot until no known column has a negative reduced cost. Return the number of pivots."""
    rows, duals, reduced, pivots = r.size + 1, r.duals[: r.size + 1], r.reduced_costs, 0
    while pivots < 20 * rows:
        fill(duals, 0.0)
        for row in range(rows):
            cost = r.costs[r.basis[row]] if r.feasible else 1.0 * (r.basis[row] == r.size)
            add_multiple(duals, cost, r.inverse[row])
        r.objective = duals[r.size]
        if not r.feasible and r.objective <= 1e-13:
            r.feasible = True
            continue
        for column in range(r.column_count):
            cost = r.costs[column] if r.feasible else 0.0
            reduced[column] = np.inf if column == r.size else cost - dot(duals, r.columns[column])
        for row in range(rows):
            reduced[r.basis[row]] = 0.0
        best, least = -1, -1e-9 * r.objective
        for column in range(r.column_count):
            if reduced[column] < least:
                best, least = column, reduced[column]
        if best < 0 or not _enter(r, best):
            break
        pivots += 1
    return pivots


@kernel
def _fill_direction(r: Relaxation, column: int) -> float:
    entries, largest = r.columns[column][: r.size + 1], 0.0
    for row in range(len(entries)):
        r.direction[row] = dot(entries, r.inverse[row])
        largest = max(largest, abs(r.direction[row]))
    return largest


@kernel
def _enter(r: Relaxation, column: int) -> bool:
    """Bring a column into the basis, if the ratio test finds one to leave."""
    least_pivot, leaving, least_ratio = 1e-11 * _fill_direction(r, column), -1, np.inf
    for row in range(r.size + 1):
        entry = r.direction[row]
        if r.feasible and r.basis[row] == r.size:  # the artificial variable stays at 0
            entry = abs(entry)
        if entry > least_pivot:
            ratio = (max(r.inverse[row, r.size], 0.0) + 1e-16) / entry
            if ratio < least_ratio:
                leaving, least_ratio = row, ratio
    if leaving < 0:
        return False
    _pivot(r, leaving, column)
    r.pivots += 1
    if r.pivots > 10 + r.size:
        _invert(r)
    return True


@kernel
def _pivot(r: Relaxation, row: int, column: int) -> None:
    own, r.basis[row] = r.inverse[row][: r.size + 1], column
    for k in range(len(own)):
        own[k] /= r.direction[row]
    for other in range(len(own)):
        if other != row and r.direction[other] != 0:
            add_multiple(r.inverse[other][: len(own)], -r.direction[other], own)


@kernel
def _invert(r: Relaxation) -> None:
    """Invert the basis afresh, with partial pivoting, since every update loses digits."""
    rows, r.pivots = r.size + 1, 0
    for row in range(rows):
        fill(r.inverse[row][:rows], 0.0)
        r.inverse[row, row], r.old_basis[row], r.basis[row] = 1.0, r.basis[row], -1
    for at in range(rows):
        _fill_direction(r, r.old_basis[at])
        best = -1
        for row in range(rows):
            if r.basis[row] < 0 and (best < 0 or abs(r.direction[row]) > abs(r.direction[best])):
                best = row
        _pivot(r, best, r.old_basis[at])
