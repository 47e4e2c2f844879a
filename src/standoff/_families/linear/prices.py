"""The cost of the variables, and the bound that weights on walls put on it.

A change's *cost* is a sum over the columns: its size under L1 and L0, and the square under L2.
Once the walls have weights, each column can go its own way, whole numbers and options included.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._domains.rules import L0, L2, LINF
from standoff._families.linear.subproblem import Contest


@kernel
def set_radius(c: Contest, radius: float) -> None:
    """Take up the claim that nothing smaller than this wins."""
    c.radius, lattice_step = radius, c.cost_grains[c.row]
    cost = (radius * radius if c.norm == L2 else radius) * (1 + 1e-12) + 1e-290
    if c.norm == L0:
        cost = np.ceil(radius) - 1 + 1e-9
    elif lattice_step > 0 and c.norm != LINF:
        cost = np.floor(cost / lattice_step) * lattice_step * (1 + 1e-12) + 1e-190
    c.allowance = cost


@kernel
def number_cost(c: Contest, k: int, amount: float) -> float:
    if c.is_free[k]:
        return 0.0
    if c.norm == L0:
        return 1.0 if amount > 0 else 0.0
    size = amount / c.scale[k]
    return size * size if c.norm == L2 else size


@kernel
def cost_of(c: Contest, point: np.ndarray) -> float:
    """Return a point's cost. Under L-infinity, that is its size."""
    total, numbers = 0.0, len(c.scale)
    for k in range(len(point)):
        if point[k] != 0:
            cost = (
                number_cost(c, k, abs(point[k])) if k < numbers else c.all_costs[c.row, k - numbers]
            )
            total = max(total, cost) if c.norm == LINF else total + cost
    return total


@kernel
def split(c: Contest, k: int, value: float, side: int) -> None:
    """Keep the part of a variable's range that is at most the value (side 0), or above it."""
    if side == 0:
        c.high[k] = min(c.high[k], value)
    elif k >= len(c.scale) or c.whole[k]:
        c.low[k] = max(c.low[k], np.floor(value) + 1)
    else:
        # Above 0 there is a least change. Anywhere else, the two parts share their end.
        c.low[k] = max(c.low[k], 5e-324 if value == 0 else 0.0 if value == -5e-324 else value)


@kernel
def narrow(c: Contest) -> bool:
    """Cut the box down to what each column can afford. Return False if nothing is left."""
    numbers, low, high, forced = len(c.scale), c.near_low, c.near_high, 0.0
    costs, starts = c.all_costs[c.row], c.group_starts
    for k in range(numbers):
        forced += number_cost(c, k, max(0.0, c.low[k], -c.high[k]))
    for group in range(len(starts) - 1):
        forced += _open_options(c, starts[group], starts[group + 1])
    shared = c.norm != LINF
    spare = c.allowance - forced if shared else c.allowance
    if forced == np.inf or spare < 0:
        return False
    for k in range(numbers):
        most = spare + shared * number_cost(c, k, max(0.0, c.low[k], -c.high[k]))
        if c.norm == L0 or c.is_free[k]:
            reach = np.inf if most >= 1 or c.is_free[k] else 0.0
        else:
            reach = (np.sqrt(most) if c.norm == L2 else most) * c.scale[k] * (1 + 1e-14)
        reach = np.floor(reach) if c.whole[k] else reach
        low[k], high[k] = max(c.low[k], -reach), min(c.high[k], reach)
        if low[k] > high[k]:
            return False
    for group in range(len(starts) - 1):
        least = _open_options(c, starts[group], starts[group + 1])
        if least > spare and not shared:
            return False
        for k in range(starts[group], starts[group + 1]):
            high[k] *= costs[k - numbers] <= spare + shared * least
    for k in range(numbers):
        if c.gates[k] >= 0 and not _narrow_state(c, k, c.gates[k]):
            return False
    return True


@kernel
def _narrow_state(c: Contest, k: int, present: int) -> bool:
    """A number that has moved is not blank, and one that is blank cannot move."""
    low, high, blank = c.near_low, c.near_high, present + 1
    if low[k] > 0 or high[k] < 0:
        high[blank] = 0.0
    if high[present] == 0:
        low[k] = high[k] = 0.0
    return high[present] + high[blank] > 0


@kernel
def _open_options(c: Contest, start: int, end: int) -> float:
    """Copy a column's options to the near box, and return the least cost among them."""
    taken, least = 0.0, np.inf
    for k in range(start, end):
        taken += c.low[k]
    for k in range(start, end):
        c.near_low[k], c.near_high[k] = 0.0, 1.0 if c.high[k] >= 1 and c.low[k] >= taken else 0.0
        if c.near_high[k] > 0:
            least = min(least, c.all_costs[c.row, k - len(c.scale)])
    return least


@kernel
def best_profit(c: Contest, priced: bool, low: np.ndarray, high: np.ndarray) -> float:
    """Put in `point` the choice with the greatest gain along `pull`, less its cost if `priced`."""
    pull, error_factor, point, numbers, total = c.pull, c.error_factor, c.point, len(c.scale), 0.0
    for k in range(numbers):
        if c.gates[k] < 0:
            total += _best_move(c, k, priced, low[k], high[k])
    costs, starts = c.all_costs[c.row], c.group_starts
    for group in range(len(starts) - 1):
        best, most, number = -1, -np.inf, c.gated[group]
        moved = _best_move(c, number, priced, low[number], high[number]) if number >= 0 else 0.0
        for k in range(starts[group], starts[group + 1]):
            point[k] = 0.0
            if high[k] > 0:
                profit = pull[k] + error_factor[k] - (costs[k - numbers] if priced else 0.0)
                profit += moved if k == starts[group] else 0.0
                if profit > most or best < 0 or (profit == most and costs[k - numbers] == 0):
                    best, most = k, profit
        point[best] = 1.0
        if number >= 0 and best != starts[group]:
            point[number] = 0.0
        total += most
    return total


@kernel
def _best_move(c: Contest, k: int, priced: bool, low: float, high: float) -> float:
    """Put in `point` the best change to one number, and return its profit."""
    pull, error_factor, priced = c.pull[k], c.error_factor[k], priced and not c.is_free[k]
    up = down = -np.inf
    rise = fall = 0.0
    if high >= 0:
        up, rise = _one_way(c, k, pull + error_factor, max(low, 0.0), high, priced)
    if low < 0 and (high < 0 or error_factor > pull):
        down, fall = _one_way(c, k, error_factor - pull, max(-high, 0.0), -low, priced)
    c.point[k] = rise if up >= down else -fall
    return max(up, down)


@kernel
def _one_way(
    c: Contest, k: int, strength: float, near: float, far: float, priced: bool
) -> tuple[float, float]:
    """Return the best profit from moving a number in one direction, and how far it moves."""
    if strength <= 0:
        amount = near
    elif not priced or c.norm == L0:
        amount = near if priced and near == 0 and strength * far <= 1 else far
    elif c.norm == L2:
        amount = strength * c.scale[k] * c.scale[k] / 2
        amount = max(near, min(np.rint(amount) if c.whole[k] else amount, far))
    else:
        amount = far if strength * c.scale[k] > 1 else near
    if amount == 0 or amount == np.inf:
        return amount, amount
    return strength * amount - (number_cost(c, k, amount) if priced else 0.0), amount
