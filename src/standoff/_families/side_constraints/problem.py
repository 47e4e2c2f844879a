"""The problem as solver and checker both state it: a box under the rules, and its cells' costs.

For rules `A x <= b` and any multipliers `m >= 0`, each allowed point `x` of a box has

    cost(x)  >=  cost(x) + m @ (A x - b)  =  offset + sum over columns of tilted(cell),

where `tilted` is the least of a column's terms within a cell, less their least within the box. So
if no flip has a tilted cost under `r`, none costs less than `offset + r`. Without the cost itself,
an offset above 0 is a Farkas certificate: the box holds no allowed point.

A certificate is a depth-first tree of boxes. The weights of each step are given in brackets:

    SPLIT  coordinate [threshold]           two boxes follow: up to the threshold, and above it
    EMPTY  count, rules [reach, multipliers]    no allowed point costs less than `reach`
    BOUND  count, rules, length, steps [reach, multipliers, r, weights]
                                                the last of each are the trees' own proof, for `r`
"""

from typing import Any, cast

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to, read_only, struct
from standoff._domains.relations import PROOF_ERRORS, Relations
from standoff._domains.rules import L0, L2, Rules
from standoff._families.side_constraints.quotients import Quotients
from standoff._families.trees.grid import Grid, Inputs, fill_costs, inputs_of, line_of
from standoff._search.task import Task

SPLIT, EMPTY, BOUND = range(3)
_PASSES = 12
_OURS = 2.0**-40  # of the terms of a Lagrangian, for its rounding


@struct
class Terms:
    """The rules' terms, one for each column. Rule `r` owns `starts[r]:starts[r + 1]` of them."""

    starts: np.ndarray
    owner: np.ndarray  # by term: its column, as a range of `members`
    member_starts: np.ndarray  # by column in a rule; a number is its only member
    members: np.ndarray
    grouped: np.ndarray  # by coordinate
    integer: np.ndarray
    matrix: np.ndarray
    error: np.ndarray
    lift_starts: np.ndarray
    lifts: np.ndarray
    limits: np.ndarray


class Problem:
    """What the rows of a task share. Its own `task` has the derived columns set free."""

    def __init__(self, grid: Grid, task: Task) -> None:
        self.grid, self.quotients = grid, Quotients(task.rules)
        self.task = self.quotients.opened(task)
        self.inputs, self.relations = (
            inputs_of(self.task),
            cast(Relations, self.task.rules.relations),
        )
        self.terms = _terms_of(self.task.rules, self.relations)
        self.limits = self.relations.limits(self.task.rows)


class RowProblem:
    """One row. Its rules are those of the box that was last tightened."""

    def __init__(self, problem: Problem, row: int) -> None:
        inputs, self.quotients = problem.inputs, problem.quotients
        every = inputs.low, inputs.high, inputs.weight, inputs.swap_cost
        low, high, self.weight, self.swap_cost = (own[min(row, len(own) - 1)] for own in every)
        self.root, self.matrix = np.array([low, high]), problem.relations.matrix.copy()
        self.limits = problem.limits[row].copy()
        self.ranged = self.root  # the box from whose derived columns the last rules come
        self.of_box = slice(len(self.limits) - 2 * len(self.quotients.at), None)
        terms = problem.terms._replace(matrix=self.matrix, limits=self.limits)  # type: ignore[attr-defined]
        self._given = problem.grid, inputs, terms, row

    def tighten(self, reach: float, box: np.ndarray) -> bool:
        """Cut a box to what the rules allow, and a cost under `reach`. Say if anything is left."""
        self.limits[self.of_box] = np.inf
        is_left = _tighten(*self._given, reach, box)
        if is_left and len(self.quotients.at):
            self.ranged = box.copy()
            self.matrix[self.of_box], self.limits[self.of_box] = self.quotients.rules(box)
            is_left = _tighten(*self._given, reach, box) and self.quotients.narrow(box)
        return is_left

    def tilt(self, box: np.ndarray, multipliers: np.ndarray, with_cost: bool, into: Any) -> float:
        """Write the cells' costs, which of them are changes, and the missing values.

        Return the offset, or minus infinity. With a cost, multipliers need L1 or L2.
        """
        cells = into.costs, into.changes, into.missing
        return _fill_tilted_costs(*self._given, box, multipliers, with_cost, cells)


def _terms_of(rules: Rules, relations: Relations) -> Terms:
    rule, coordinate = np.nonzero((relations.matrix != 0) | (relations.lifts & rules.grouped))
    pairs = np.unique(np.column_stack([rule, rules.column[coordinate]]), axis=0)
    columns, owner = np.unique(pairs[:, 1], return_inverse=True)
    members = [_members(rules, column) for column in columns.tolist()]
    lifted, lifts = np.nonzero(relations.lifts)
    everyone = np.arange(len(relations.limit) + 1)
    return Terms(
        starts=read_only(pairs[:, 0].searchsorted(everyone), np.int64),
        owner=read_only(owner, np.int64),
        member_starts=read_only(np.cumsum([0, *map(len, members)]), np.int64),
        members=read_only(np.concatenate([np.empty(0, int), *members]), np.int64),
        grouped=read_only(rules.grouped, np.bool_),
        integer=read_only(rules.integer, np.bool_),
        matrix=relations.matrix,
        error=read_only(PROOF_ERRORS * relations.error),
        lift_starts=read_only(lifted.searchsorted(everyone), np.int64),
        lifts=read_only(lifts, np.int64),
        limits=relations.limit,
    )


def _members(rules: Rules, column: int) -> np.ndarray:
    return np.flatnonzero(rules.column == column) if rules.grouped[column] else np.array([column])


def split(box: np.ndarray, k: int, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the parts of a box, which is its lower and its upper ends."""
    left, right = box.copy(), box.copy()
    left[1, k], right[0, k] = (
        min(box[1, k], threshold),
        max(box[0, k], np.nextafter(threshold, np.inf)),
    )
    return left, right


@entry
def _tighten(
    grid: Grid, inputs: Inputs, terms: Terms, i: int, reach: float, box: np.ndarray
) -> bool:
    t, row, low, high = pointer_to(terms), inputs.rows[i], box[0], box[1]
    weight, swaps = (
        inputs.weight[line_of(inputs.weight, i)],
        inputs.swap_cost[line_of(inputs.swap_cost, i)],
    )
    size = (np.sqrt(reach) if grid.norm == L2 else reach) * (1 + _OURS)
    for k in t.members:
        if t.grouped[k]:
            high[k] = 0.0 if row[k] == 0 and swaps[k] >= reach else np.floor(high[k])
            low[k] = np.ceil(low[k])
            continue
        flag = grid.flag[k]
        if flag >= 0:
            low[flag], high[flag] = np.ceil(low[flag]), np.floor(high[flag])
            if grid.blank_cost[k] >= reach:
                low[flag], high[flag] = max(low[flag], row[flag]), min(high[flag], row[flag])
            if low[flag] > high[flag]:
                return False
        if grid.norm != L0 and not (flag >= 0 and row[flag] != 0):
            low[k] = max(low[k], row[k] - size / weight[k])
            high[k] = min(high[k], row[k] + size / weight[k])
    for _ in range(_PASSES):
        if not _round_inward(t, grid.flag, low, high):
            return False
        changed = False
        for rule in range(len(t.error)):
            if _applies(t, rule, high):
                changed |= _propagate(t, t.limits[rule], rule, low, high)
        if not changed:
            break
    return _round_inward(t, grid.flag, low, high)


@kernel
def _applies(t: Terms, rule: int, high: np.ndarray) -> bool:
    """Say whether no point of a box has a blank that lifts a rule."""
    holds = t.limits[rule] < np.inf
    for k in t.lifts[t.lift_starts[rule] : t.lift_starts[rule + 1]]:
        holds &= high[k] < 1
    return holds


@kernel
def _round_inward(t: Terms, flags: np.ndarray, low: np.ndarray, high: np.ndarray) -> bool:
    for column in range(len(t.member_starts) - 1):
        members, taken, left = (
            t.members[t.member_starts[column] : t.member_starts[column + 1]],
            0.0,
            False,
        )
        for k in members:
            if t.integer[k]:
                low[k], high[k] = np.ceil(low[k]), np.floor(high[k])
            taken += low[k] if t.grouped[k] else 0.0
        for k in members:
            if t.grouped[k]:
                high[k] = 0.0 if low[k] < taken else high[k]
                left |= high[k] >= 1
            else:
                left = low[k] <= high[k] or (flags[k] >= 0 and high[flags[k]] >= 1)
        if not left:
            return False
    return True


@kernel
def _least_term(
    t: Terms, rule: int, column: int, error: float, low: np.ndarray, high: np.ndarray
) -> float:
    least = np.inf
    for k in t.members[t.member_starts[column] : t.member_starts[column + 1]]:
        slope = t.matrix[rule, k]
        term = slope if t.grouped[k] or slope == 0 else slope * (low[k] if slope > 0 else high[k])
        if high[k] >= 1 or not t.grouped[k]:
            least = min(least, term * (1 - error if term > 0 else 1 + error))
    return least


@kernel
def _propagate(t: Terms, limit: float, rule: int, low: np.ndarray, high: np.ndarray) -> bool:
    """Bound each term by the limit, less the least of the others. Say if that narrowed much."""
    error, changed = t.error[rule] if limit == 0 else max(t.error[rule], 2.0**-48), False
    columns = t.owner[t.starts[rule] : t.starts[rule + 1]]
    for column in columns:
        most = limit + error * abs(limit)
        for other in columns:
            most -= _least_term(t, rule, other, error, low, high) if other != column else 0.0
        if not most < np.inf:
            continue
        most *= 1 + 2 * error if most > 0 else 1 - 2 * error
        for k in t.members[t.member_starts[column] : t.member_starts[column + 1]]:
            slope = t.matrix[rule, k]
            if t.grouped[k]:
                changed |= slope > most and high[k] > 0
                high[k] = 0.0 if slope > most else high[k]
            elif slope > 0 and most / slope < high[k]:
                changed |= not high[k] - most / slope < 1e-9 * abs(high[k])
                high[k] = most / slope
            elif slope < 0 and most / slope > low[k]:
                changed |= not most / slope - low[k] < 1e-9 * abs(low[k])
                low[k] = most / slope
    return changed


@entry
def _fill_tilted_costs(
    grid: Grid,
    inputs: Inputs,
    terms: Terms,
    i: int,
    box: np.ndarray,
    multipliers: np.ndarray,
    with_cost: bool,
    cells: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> float:
    g, t, row, (costs, changes, missing) = (
        pointer_to(grid),
        pointer_to(terms),
        inputs.rows[i],
        cells,
    )
    fill_costs(g, pointer_to(inputs), i, box[0], box[1], costs, missing)
    for c in range(len(costs)):
        changes[c] = costs[c] > 0
    offset, is_tilted = 0.0, False
    for rule in range(len(multipliers)):
        if multipliers[rule] != 0:
            if not (1e-150 < multipliers[rule] < 1e150 and _applies(t, rule, box[1])):
                return -np.inf
            limit, is_tilted = t.limits[rule], True
            offset -= multipliers[rule] * (limit + (t.error[rule] + _OURS) * abs(limit))
    for k in range(len(missing) if is_tilted else 0):
        first, end, least, is_forced, is_flat = (
            g.cell_starts[k],
            g.cell_starts[k + 1],
            np.inf,
            True,
            True,
        )
        for c in range(first, end):
            is_flat &= _slope(t, multipliers, g.coordinate[c])[1] == 0
            is_forced &= changes[c]
        # A member of a one_hot group has its term in the column of that group.
        if is_flat or (k < g.numeric and t.grouped[k]):
            continue
        weight = inputs.weight[line_of(inputs.weight, i)][k] if k < g.numeric else 0.0
        for c in range(first, end):
            slope, error = _slope(t, multipliers, g.coordinate[c])
            if costs[c] < np.inf and k >= g.numeric:
                costs[c] = costs[c] * with_cost * (1 - _OURS) + slope - error
            elif costs[c] < np.inf:
                is_filled = g.flag[k] >= 0 and row[g.flag[k]] != 0
                fixed = costs[c] * (with_cost and is_filled) * (1 - _OURS)
                low, high = g.low[c], g.high[c]
                if g.cut_error[k] > 0:
                    low *= 1 - 2 * np.copysign(g.cut_error[k], low)
                    high *= 1 + 2 * np.copysign(g.cut_error[k], high)
                low, high = max(low, box[0, k]) - row[k], min(high, box[1, k]) - row[k]
                rate = weight * (1 - _OURS) * (with_cost and not is_filled)
                up = _least_on_side(g.norm, rate, slope - error, max(low, 0.0), high, t.integer[k])
                down = _least_on_side(
                    g.norm, rate, -slope - error, max(-high, 0.0), -low, t.integer[k]
                )
                costs[c] = fixed + min(up, down) + slope * row[k] - error * abs(row[k])
            least = min(least, costs[c])
        if not abs(least) < np.inf:
            return least
        offset += least
        for c in range(first, end):
            # The cheapest cell may now be a change, so the column counts only if it must change.
            costs[c], changes[c] = (costs[c] - least) * (1 - _OURS), is_forced
    return offset


@kernel
def _slope(t: Terms, multipliers: np.ndarray, k: int) -> tuple[float, float]:
    """Return `m @ A` at a coordinate, and the allowance for rounding that goes with it."""
    slope = error = 0.0
    for rule in range(len(multipliers)):
        term = multipliers[rule] * t.matrix[rule, k]
        slope, error = slope + term, error + abs(term) * (t.error[rule] + _OURS)
    return slope, error


@kernel
def _least_on_side(
    norm: int, rate: float, slope: float, near: float, far: float, whole: bool
) -> float:
    """Return the least of `cost(rate * d) + slope * d` for `near <= d <= far`."""
    if near > far:
        return np.inf
    if norm == L2 and rate > 0:
        best = -slope / (2 * rate * rate)
        best = min(max(np.rint(best) if whole else best, near), far)
        return (rate * best) ** 2 + slope * best
    return (rate + slope) * (near if rate + slope >= 0 else far)
