"""Lagrangian duality: the lower bound that multipliers put on a subproblem (Geoffrion, 1974).

The *cost* of a perturbation is a sum over the columns: its norm under L1 and L0, and the square
under L2. For constraints `A d >= b` and any multipliers `m >= 0`, weak duality gives

    min cost(d)  >=  m @ b - max_d (m @ A d - cost(d)).

The maximum is the cost's conjugate. It separates by column, so it is exact for integers and options
too. Without the cost term, a bound above 0 is a Farkas certificate: no `d` in the box is feasible.
L-infinity needs only that, since its ball is a box. A limit on the number of changes is a sum over
the columns too, so its multiplier is a fixed charge on each column that changes.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._domains.rules import L0, L2, LINF
from standoff._families.linear.subproblem import (
    Subproblem,
    constraint_scores,
    error_weight_of,
    is_change,
    right_hand_side,
    rule_of,
)


@kernel
def set_radius(p: Subproblem, radius: float) -> None:
    """Ask about the perturbations that are smaller than this."""
    p.radius, lattice_step = radius, p.cost_steps[p.row]
    cost = (radius * radius if p.norm == L2 else radius) * (1 + 1e-12) + 1e-290
    if p.norm == L0:
        cost = np.ceil(radius) - 1 + 1e-9
    elif lattice_step > 0 and p.norm != LINF:
        cost = np.floor(cost / lattice_step) * lattice_step * (1 + 1e-12) + 1e-190
    p.max_cost = cost


@kernel
def _number_cost(p: Subproblem, k: int, amount: float) -> float:
    if p.missing[k]:
        return 0.0
    if p.norm == L0:
        return 1.0 if amount > 0 else 0.0
    size = amount / p.scale[k]
    return size * size if p.norm == L2 else size


@kernel
def cost_of(p: Subproblem, point: np.ndarray) -> float:
    """Return a point's cost. Under L-infinity, that is its norm."""
    total, numbers, costs = 0.0, len(p.scale), p.all_costs[p.row]
    for k in range(len(point)):
        if point[k] != 0:
            cost = _number_cost(p, k, abs(point[k])) if k < numbers else costs[k - numbers]
            total = max(total, cost) if p.norm == LINF else total + cost
    return total


@kernel
def tighten_bounds(p: Subproblem) -> bool:
    """Cut the node's box down to what `max_cost` allows. Return False if nothing is left."""
    numbers, low, high, forced = len(p.scale), p.tight_low, p.tight_high, 0.0
    costs, starts = p.all_costs[p.row], p.group_starts
    for k in range(numbers):
        forced += _number_cost(p, k, max(0.0, p.low[k], -p.high[k]))
    for group in range(len(starts) - 1):
        forced += _open_options(p, starts[group], starts[group + 1])
    additive = p.norm != LINF
    spare = p.max_cost - forced if additive else p.max_cost
    if forced == np.inf or spare < 0:
        return False
    for k in range(numbers):
        most = spare + additive * _number_cost(p, k, max(0.0, p.low[k], -p.high[k]))
        if p.norm == L0 or p.missing[k]:
            reach = np.inf if most >= 1 or p.missing[k] else 0.0
        else:
            reach = (np.sqrt(most) if p.norm == L2 else most) * p.scale[k] * (1 + 1e-14)
        reach = np.floor(reach) if p.integer[k] else reach
        low[k], high[k] = max(p.low[k], -reach), min(p.high[k], reach)
        if low[k] > high[k]:
            return False
    for group in range(len(starts) - 1):
        least = _open_options(p, starts[group], starts[group + 1])
        if least > spare and not additive:
            return False
        for k in range(starts[group], starts[group + 1]):
            high[k] *= costs[k - numbers] <= spare + additive * least
    if p.max_changes and not _keep_to_max_changes(p):
        return False
    # A number that has moved is not missing, and one that is missing cannot move.
    for k in range(numbers):
        present = p.present[k]
        if present >= 0:
            if low[k] > 0 or high[k] < 0:
                high[present + 1] = 0.0
            if high[present] == 0:
                low[k] = high[k] = 0.0
            if high[present] + high[present + 1] == 0:
                return False
    return True


@kernel
def _keep_to_max_changes(p: Subproblem) -> bool:
    """Say if the changes that the node forces are allowed. If no more are, rule all others out."""
    low, high, starts, spare = p.tight_low, p.tight_high, p.group_starts, p.max_changes
    for turn in range(2):
        for k in range(len(p.scale)):
            if not is_change(p, k):
                continue
            if not low[k] <= 0 <= high[k]:
                spare -= turn == 0
            elif turn == 1:
                low[k] = high[k] = 0.0
        for group in range(len(starts) - 1):
            may_stay = False
            for k in range(starts[group], starts[group + 1]):
                may_stay |= high[k] > 0 and not is_change(p, k)
            spare -= turn == 0 and not may_stay
            for k in range(starts[group], starts[group + 1]):
                high[k] *= not (turn == 1 and may_stay and is_change(p, k))
        if spare != 0:
            break
    return spare >= 0


@kernel
def _open_options(p: Subproblem, start: int, end: int) -> float:
    """Copy a column's options to the tight box, and return the least cost among them."""
    taken, least = 0.0, np.inf
    for k in range(start, end):
        taken += p.low[k]
    for k in range(start, end):
        p.tight_low[k], p.tight_high[k] = 0.0, 1.0 if p.high[k] >= 1 and p.low[k] >= taken else 0.0
        if p.tight_high[k] > 0:
            least = min(least, p.all_costs[p.row, k - len(p.scale)])
    return least


@kernel
def aggregate(p: Subproblem, constraints: np.ndarray, multipliers: np.ndarray) -> float:
    """Put `m @ A` in `normal`, and its rounding error in `normal_error`. Return `m @ b`."""
    normal, error, rhs, p.charge = p.normal, p.normal_error, 0.0, 0.0
    for k in range(len(normal)):
        normal[k] = error[k] = 0.0
    for at in range(len(constraints)):
        multiplier = multipliers[at]
        if multiplier > 0:
            above, below, _ = constraint_scores(p, constraints[at])
            first, second = p.slopes[above], p.slopes[below]
            own, others = p.errors[above], p.errors[below]
            weight = multiplier * error_weight_of(p, above)
            p.charge += multiplier * (rule_of(p, constraints[at]) == len(p.lifts))
            for k in range(len(normal)):
                normal[k] += multiplier * (first[k] - second[k])
                error[k] += weight * (own[k] + others[k])
            rhs += multiplier * right_hand_side(p, constraints[at])
    return rhs


@kernel
def conjugate(p: Subproblem, with_cost: bool, low: np.ndarray, high: np.ndarray) -> float:
    """Return `max normal @ d + normal_error @ |d| - cost(d)` on a box, and put `d` in `point`."""
    normal, error, point, numbers, total = p.normal, p.normal_error, p.point, len(p.scale), 0.0
    for k in range(numbers):
        if p.present[k] < 0:
            total += _best_move(p, k, with_cost, low[k], high[k])
    costs, starts = p.all_costs[p.row], p.group_starts
    for group in range(len(starts) - 1):
        best, most, number = -1, -np.inf, p.group_number[group]
        moved = _best_move(p, number, with_cost, low[number], high[number]) if number >= 0 else 0.0
        for k in range(starts[group], starts[group + 1]):
            point[k] = 0.0
            if high[k] > 0:
                value = normal[k] + error[k] - (costs[k - numbers] if with_cost else 0.0)
                value -= p.charge if p.charge > 0 and is_change(p, k) else 0.0
                value += moved if k == starts[group] else 0.0
                if value > most or best < 0 or (value == most and costs[k - numbers] == 0):
                    best, most = k, value
        point[best] = 1.0
        if number >= 0 and best != starts[group]:
            point[number] = 0.0
        total += most
    return total


@kernel
def _best_move(p: Subproblem, k: int, with_cost: bool, low: float, high: float) -> float:
    """Return one number's term of the conjugate, and put its maximiser in `point`."""
    slope, error, with_cost = p.normal[k], p.normal_error[k], with_cost and not p.missing[k]
    up = down = -np.inf
    rise = fall = 0.0
    if high >= 0:
        up, rise = _one_way(p, k, slope + error, max(low, 0.0), high, with_cost)
    if low < 0 and (high < 0 or error > slope):
        down, fall = _one_way(p, k, error - slope, max(-high, 0.0), -low, with_cost)
    p.point[k] = rise if up >= down else -fall
    return max(up, down)


@kernel
def _one_way(
    p: Subproblem, k: int, slope: float, near: float, far: float, with_cost: bool
) -> tuple[float, float]:
    """Return the maximum of `slope * t - cost(t)` for `0 <= near <= t <= far`, and that `t`."""
    if slope <= 0:
        amount = near
    elif not with_cost or p.norm == L0:
        amount = near if with_cost and near == 0 and slope * far <= 1 else far
    elif p.norm == L2:
        amount = slope * p.scale[k] * p.scale[k] / 2
        amount = max(near, min(np.rint(amount) if p.integer[k] else amount, far))
    else:
        amount = far if slope * p.scale[k] > 1 else near
    if amount == 0 or amount == np.inf:
        return amount, amount
    value = slope * amount - (_number_cost(p, k, amount) if with_cost else 0.0)
    if p.charge > 0 and is_change(p, k):
        value -= p.charge
        if near == 0 and value <= 0:
            return 0.0, 0.0
    return value, amount
