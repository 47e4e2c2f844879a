"""The checker's own account of the inputs of a subproblem, and of a linear function over them.

They lie in a box, which splits narrow, and their moves from the row share one budget. From the
point of the box that is nearest to the row, each column or one-hot group is an item of a continuous
knapsack: it has a gain for each unit that it moves, and some room to move.
"""

import numpy as np

from standoff._core.jit import add, kernel, larger, smaller
from standoff._core.structs import read_only, struct
from standoff._domains.rules import L0, L2, LINF, NORM_CODES, Rules

OUTWARD = 1 + 1e-10  # of a radius, which pays for the rounding of every cost


@struct
class InputSet:
    norm: int
    row: np.ndarray
    scale: np.ndarray
    integer: np.ndarray
    grouped: np.ndarray
    group_starts: np.ndarray
    members: np.ndarray
    entry_costs: np.ndarray  # of a member: the least radius at which it can change
    gains: np.ndarray  # by item of a knapsack
    rooms: np.ndarray
    radius: float = np.inf
    budget: float = np.inf  # what is left after the move into the box; negative if the set is empty


def input_set(row: np.ndarray, rules: Rules | None) -> InputSet:
    """With no rules, or for a patch, the set is just its box."""
    width, groups = len(row), [group.members for group in rules.groups] if rules else []
    costs = rules.swap_costs(row[None])[0] if rules and groups else np.ones(width)
    for members in groups:
        is_own = row[members] > 0
        costs[members[is_own]] = costs[members[~is_own]].min(initial=costs[members].max())
    return InputSet(
        norm=NORM_CODES.get(rules.norm, LINF) if rules else LINF,
        row=read_only(row),
        scale=read_only(rules.scale if rules else np.ones(width)),
        integer=read_only(rules.integer if rules else np.zeros(width), bool),
        grouped=read_only(rules.grouped if rules else np.zeros(width), bool),
        group_starts=np.cumsum([0, *map(len, groups)], dtype=np.int64),
        members=np.concatenate([np.empty(0, np.int64), *groups]),
        entry_costs=read_only(costs),
        gains=np.empty(2 * width),
        rooms=np.empty(2 * width),
    )


@kernel
def restrict(s: InputSet, low: np.ndarray, high: np.ndarray) -> None:
    """Cut the box down to what the radius can reach, and work out the budget."""
    radius, spent, is_empty = s.radius * OUTWARD, 0.0, False
    for k in range(len(s.row)):
        x, reach = s.row[k], radius * s.scale[k]
        if s.grouped[k] or s.norm == L0:
            reach = np.inf if radius >= (s.entry_costs[k] if s.grouped[k] else 1.0) else 0.0
        elif s.integer[k]:
            reach = np.floor(reach)
        elif reach > 0:
            reach += 2.0**-51 * abs(x)  # so that both ends round outward
        low[k], high[k] = max(low[k], x - reach), min(high[k], x + reach)
        is_empty |= low[k] > high[k]
        gap = max(low[k] - x, x - high[k]) / s.scale[k]
        if gap > 0 and not s.grouped[k]:
            spent += 1.0 if s.norm == L0 else gap * gap if s.norm == L2 else gap
    for group in range(len(s.group_starts) - 1):
        (start, end), cheapest = _candidates(s, group, low), np.inf
        for k in s.members[start:end]:
            if high[k] > 0:
                cheapest = min(cheapest, 0.0 if s.row[k] > 0 else s.entry_costs[k])
        is_empty |= cheapest == np.inf
        spent += cheapest * cheapest if s.norm == L2 else cheapest
    whole = max(radius * radius, 1e-300) if s.norm == L2 else radius
    s.budget = -1.0 if is_empty else np.inf if s.norm == LINF or whole == np.inf else whole - spent


@kernel
def is_box(s: InputSet) -> bool:
    return s.budget == np.inf and len(s.members) == 0


@kernel
def _candidates(s: InputSet, group: int, low: np.ndarray) -> tuple[int, int]:
    """Return the span of a group's members; or of the one that must be 1; or none, if two must."""
    start, end, is_forced = s.group_starts[group], s.group_starts[group + 1], False
    for at in range(start, end):
        if low[s.members[at]] > 0:
            start, end, is_forced = at, at if is_forced else at + 1, True
    return start, end


@kernel
def least_over_inputs(
    s: InputSet, low: np.ndarray, high: np.ndarray, coefs: np.ndarray, columns: np.ndarray
) -> float:
    """Bound `coefs . x` from below, over a set that is not empty. Only `columns` have a term."""
    total, items, is_free = 0.0, 0, s.budget == np.inf
    row, scale, grouped, gains, rooms = s.row, s.scale, s.grouped, s.gains, s.rooms
    for k in columns:
        coef = coefs[k]
        if coef == 0 or grouped[k]:
            continue
        far, near = low[k] if coef > 0 else high[k], min(max(row[k], low[k]), high[k])
        if is_free or (s.norm == L0 and near != row[k]):  # it has paid for any value
            near = far
        total += coef * near
        if near != far:
            unit = abs(far - near) if s.norm == L0 else scale[k]
            gains[items], rooms[items] = abs(coef) * unit, abs(far - near) / unit
            items += 1
    for group in range(len(s.group_starts) - 1):
        start, end = _candidates(s, group, low)
        candidates, best, own, rate = s.members[start:end], np.inf, -np.inf, 0.0
        for k in candidates:
            if high[k] > 0:
                best, own = min(best, coefs[k]), coefs[k] if row[k] > 0 and not is_free else own
        # If the row's own member is out, the cheapest swap is paid for, and any is taken as free.
        total += max(own, best)
        if own > best:
            for k in candidates:
                rate = max(rate, (own - coefs[k]) / s.entry_costs[k]) if high[k] > 0 else rate
            gains[items], rooms[items] = rate, (own - best) / rate
            items += 1
    return total - most_gain(gains[:items], rooms[:items], s.budget, s.norm) if items else total


@kernel
def most_gain(gains: np.ndarray, rooms: np.ndarray, budget: float, norm: int) -> float:
    """Bound `gains . m`, where `0 <= m <= rooms` and the sum of `m`, or its squares, is in budget.

    By duality, any `t >= 0` bounds it by `t * budget + sum(max(gain * m - t * cost(m)))`.
    """
    t = _l2_multiplier(gains, rooms, budget) if norm == L2 else _l1_multiplier(gains, rooms, budget)
    if budget == 0 or not t > 0:
        t = 0.0
    total = t * budget if t > 0 else 0.0
    if norm == L2 and t > 0:
        for k in range(len(gains)):
            move = smaller(gains[k] * (0.5 / t), rooms[k])
            total = add(total, move * (gains[k] - t * move))
    elif budget > 0:
        for k in range(len(gains)):
            total = add(total, (gains[k] - smaller(gains[k], t)) * rooms[k])
    return total


@kernel
def _l1_multiplier(gains: np.ndarray, rooms: np.ndarray, budget: float) -> float:
    """Find the gain at which the budget runs out, by halving the items about their mean gain."""
    below, above = 0.0, np.inf  # the items from `below` up fill the budget, and from `above` do not
    while True:
        count = total = most = taken = 0.0
        for k in range(len(gains)):
            between = gains[k] if (below < gains[k]) & (gains[k] < above) else 0.0
            count, total = add(count, 1.0 if between > 0 else 0.0), add(total, between)
            most = larger(most, between)
        if count == 0:
            return below
        pivot = total / count if below < total / count < most else most
        for k in range(len(gains)):
            taken = add(taken, rooms[k] if gains[k] >= pivot else 0.0)
        below, above = (pivot, above) if taken >= budget else (below, pivot)


@kernel
def _l2_multiplier(gains: np.ndarray, rooms: np.ndarray, budget: float) -> float:
    """Lower `t` until the moves `min(gain / 2t, room)` use up the budget."""
    t = np.inf
    for _ in range(50):
        left, free = budget, 0.0
        for k in range(len(gains)):
            is_full = gains[k] >= 2 * t * rooms[k]
            left = add(left, -rooms[k] * rooms[k] if is_full else 0.0)
            free = add(free, 0.0 if is_full else gains[k] * gains[k])
        before, t = t, np.sqrt(free / left) / 2
        if not 0 < t < before * (1 - 1e-7):
            return t if t < before else before
    return t
