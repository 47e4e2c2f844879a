"""The greatest `A + mu * S` that edits in place reach, by a linear relaxation.

Each move in a count gets a slope that its gain does not exceed, as `specification.py` defines. The
variables are then independent but for their groups: a multiple-choice knapsack, which is filled
greedily along each group's concave envelope (Sinha and Zoltners, 1979).
"""

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to, struct
from standoff._families.text.effects import Program
from standoff._families.text.form import LOG
from standoff._families.text.solve.knapsack import (
    COLUMN,
    COUNT,
    GAIN,
    INTEGER_GAIN,
    INTEGER_SIZE,
    SIZE,
    SPLIT,
    SPLIT_AT,
    sums,
)
from standoff._families.text.specification import Halfspace

DUAL = SPLIT_AT + 1  # one more entry of the report
_VALUE = 2  # after a gain and a size: `gain + mu * size`


@struct
class Knapsack:
    """A `Program` and a halfspace. A sparse matrix is its starts, places and values."""

    terms: np.ndarray
    tf: int
    power: int
    signed: bool
    counts: np.ndarray
    capacities: np.ndarray
    firsts: np.ndarray  # each group's first variable
    costs: np.ndarray
    is_exact: np.ndarray
    move_starts: np.ndarray
    moves: np.ndarray
    move_times: np.ndarray
    reach_starts: np.ndarray
    reached: np.ndarray
    reach_times: np.ndarray
    choice_starts: np.ndarray
    choices: np.ndarray
    # The rest is room to work in.
    uses: np.ndarray  # by variable: the integer solution
    free: np.ndarray  # by variable: the uses that it may still get
    worth: np.ndarray  # (variables, 3)
    slopes: np.ndarray  # (moves and open moves, 3)
    limits: np.ndarray  # (4, moves): how often each can be made, and three ways to count that
    forced: np.ndarray  # by column: the perturbation that the lower limits make
    chosen: np.ndarray  # by column: the perturbation of the integer solution
    excess: np.ndarray  # by column: how much the slopes overrate that
    room: np.ndarray  # by group
    held: np.ndarray  # by group of one cluster: the variable that it has taken so far, or -1
    best: np.ndarray  # by group: the variable of its next step, or -1
    densities: np.ndarray  # by group: that step's gain for each edit
    item: np.ndarray
    report: np.ndarray


def knapsack_of(halfspace: Halfspace, program: Program) -> Knapsack:
    bag, (variables, moves) = halfspace.allowed.bag, program.moves.shape
    columns, groups = len(program.columns), len(program.capacities)
    return Knapsack(
        terms=np.ascontiguousarray(halfspace.terms[:, program.columns]),
        tf=bag.tf,
        power=bag.power,
        signed=bag.signed,
        counts=program.counts,
        capacities=program.capacities,
        firsts=np.searchsorted(program.groups, np.arange(groups + 1)),
        costs=program.costs,
        is_exact=program.is_exact,
        move_starts=program.moves.indptr.astype(np.int64),
        moves=program.moves.indices.astype(np.int64),
        move_times=program.moves.data.astype(np.int64),
        reach_starts=program.reach.indptr.astype(np.int64),
        reached=program.reach.indices.astype(np.int64),
        reach_times=program.reach.data.astype(np.int64),
        choice_starts=program.choices.indptr.astype(np.int64),
        choices=program.choices.indices.astype(np.int64),
        uses=np.empty(variables, np.int64),
        free=np.empty(variables, np.int64),
        worth=np.empty((variables, 3)),
        slopes=np.empty((moves, 3)),
        limits=np.empty((4, 2 * columns), np.int64),
        forced=np.empty(columns, np.int64),
        chosen=np.empty(columns, np.int64),
        excess=np.empty(columns),
        room=np.empty(groups, np.int64),
        held=np.empty(groups, np.int64),
        best=np.empty(groups, np.int64),
        densities=np.empty(groups),
        item=np.empty(2, np.int64),
        report=np.empty(DUAL + 1),
    )


@entry
def relax(knapsack: Knapsack, mu: float, edits: int, low: np.ndarray, high: np.ndarray) -> bool:
    """Fill in `uses` and the `report`; or return False if the lower limits cost too much."""
    s = pointer_to(knapsack)
    left = edits
    for group in range(len(s.capacities)):
        s.room[group], s.held[group] = s.capacities[group], -1
        for v in range(s.firsts[group], s.firsts[group + 1]):
            s.uses[v] = low[v]
            s.room[group] -= low[v]
            left -= s.costs[v] * low[v]
        if s.room[group] < 0 or left < 0:
            return False
    _perturb(s, s.forced)
    _limit_moves(s, left, low, high)
    _find_slopes(s, mu)
    for k in range(len(s.report)):
        s.report[k] = -1.0 if k == SPLIT else 0.0
    _fill(s, left)
    _evaluate(s, mu, low)
    return True


@kernel
def _perturb(s: Knapsack, changes: np.ndarray) -> None:
    """Add up the moves of the exact variables in `uses`."""
    for column in range(len(changes)):
        changes[column] = 0
    for v in range(len(s.uses)):
        if s.uses[v] and s.is_exact[v]:
            for k in range(s.move_starts[v], s.move_starts[v + 1]):
                changes[s.moves[k] >> 1] += s.uses[v] * s.move_times[k] * (1 - 2 * (s.moves[k] & 1))


@kernel
def _limit_moves(s: Knapsack, left: int, low: np.ndarray, high: np.ndarray) -> None:
    """A move is limited by the edits that are left, by its groups, and by its variables."""
    by_edits, by_groups, by_variables, in_group = s.limits[0], s.limits[1], s.limits[2], s.limits[3]
    for move in range(len(by_edits)):
        by_edits[move] = by_groups[move] = by_variables[move] = in_group[move] = 0
    for group in range(len(s.capacities)):
        first, last, room = s.firsts[group], s.firsts[group + 1], min(s.room[group], left)
        for v in range(first, last):
            s.free[v] = min(high[v] - low[v], room, left // s.costs[v])
            for k in range(s.reach_starts[v], s.reach_starts[v + 1] if s.free[v] > 0 else 0):
                move, times = s.reached[k], s.reach_times[k]
                in_group[move] = max(in_group[move], times)
                by_variables[move] += s.free[v] * times
        for k in range(s.reach_starts[first], s.reach_starts[last]):
            move = s.reached[k]
            by_edits[move] = max(by_edits[move], left * in_group[move])
            by_groups[move] += room * in_group[move]
            in_group[move] = 0
    for move in range(len(by_edits)):
        s.limits[0, move] = min(by_edits[move], by_groups[move], by_variables[move])


@kernel
def _sums(s: Knapsack, column: int, change: int) -> tuple[float, float]:
    s.item[COLUMN], s.item[COUNT] = column, s.counts[column]
    return sums(s.terms, s.tf, s.power, s.item, change)


@kernel
def _find_slopes(s: Knapsack, mu: float) -> None:
    slopes, sure = s.slopes, 2 * len(s.counts)
    for move in range(sure):
        column, sign, most = move >> 1, 1 - 2 * (move & 1), s.limits[0, move]
        slopes[move, GAIN] = slopes[move, SIZE] = slopes[move, _VALUE] = 0.0
        if most == 0:
            continue
        at, count = s.forced[column], s.counts[column] + s.forced[column]
        most = most if s.signed or sign > 0 else max(min(most, count), 1)
        own_gain, own_size = _sums(s, column, at)
        times, corners = 1, (-sign * count, -sign * at, most)
        while times <= most:
            gain, size = _sums(s, column, at + sign * times)
            gain, size = (gain - own_gain) / times, (size - own_size) / times
            if times == 1 or gain + mu * size > slopes[move, _VALUE]:
                slopes[move, GAIN], slopes[move, SIZE] = gain, size
                slopes[move, _VALUE] = gain + mu * size
            # Lines and parabolas are steepest to an end, or to a corner.
            following = times + 1 if s.tf == LOG else most + 1
            for corner in corners:
                following = corner if times < corner < following else following
            times = following
        rise = move - 1
        if sign < 0 and s.limits[0, rise] and slopes[rise, _VALUE] + slopes[move, _VALUE] < 0:
            worse = rise if slopes[rise, _VALUE] < slopes[move, _VALUE] else move
            for part in range(3):
                slopes[worse, part] = -slopes[worse ^ 1, part]
    for opened in range(len(slopes) - sure):
        best, value = -1, 0.0
        for k in range(s.choice_starts[opened], s.choice_starts[opened + 1]):
            if slopes[s.choices[k], _VALUE] > value:
                best, value = s.choices[k], slopes[s.choices[k], _VALUE]
        for part in range(3):
            slopes[sure + opened, part] = slopes[best, part] if best >= 0 else 0.0
    for v in range(len(s.uses)):
        gain = size = 0.0
        for k in range(s.move_starts[v], s.move_starts[v + 1] if s.free[v] > 0 else 0):
            gain += s.move_times[k] * slopes[s.moves[k], GAIN]
            size += s.move_times[k] * slopes[s.moves[k], SIZE]
        s.worth[v, GAIN], s.worth[v, SIZE], s.worth[v, _VALUE] = gain, size, gain + mu * size


@kernel
def _next_step(s: Knapsack, group: int) -> None:
    """A group of one cluster may trade its option for a costlier one."""
    held = s.held[group]
    cost, value = (s.costs[held], s.worth[held, _VALUE]) if held >= 0 else (0, 0.0)
    s.best[group], s.densities[group] = -1, 0.0
    for v in range(s.firsts[group], s.firsts[group + 1] if s.room[group] > 0 else 0):
        if s.free[v] > 0 and s.costs[v] > cost:
            density = (s.worth[v, _VALUE] - value) / (s.costs[v] - cost)
            if density > s.densities[group]:
                s.best[group], s.densities[group] = v, density


@kernel
def _fill(s: Knapsack, left: int) -> None:
    """Take the densest steps. The report gets their sums, with a share of one that does not fit."""
    for group in range(len(s.capacities)):
        _next_step(s, group)
    while True:
        group, dual = -1, 0.0
        for other in range(len(s.capacities)):
            if s.densities[other] > dual:
                group, dual = other, s.densities[other]
        s.report[DUAL] = dual
        if group < 0 or left == 0:
            return
        v, held = s.best[group], s.held[group]
        cost = s.costs[v] - (s.costs[held] if held >= 0 else 0)
        times = min(s.free[v], s.room[group], left // cost)
        for part in (GAIN, SIZE):
            step = s.worth[v, part] - (s.worth[held, part] if held >= 0 else 0.0)
            s.report[part] += step * (times if times else left / cost)
        if times == 0:
            s.report[SPLIT], s.report[SPLIT_AT] = v, s.uses[v]
            return
        left -= times * cost
        s.uses[v] += times
        s.free[v] -= times
        if held >= 0:
            s.uses[held] -= 1
        if s.capacities[group] == 1:
            s.held[group] = v
        else:
            s.room[group] -= times
        if left == 0 and s.free[v] > 0 and s.room[group] > 0:
            return
        _next_step(s, group)


@kernel
def _evaluate(s: Knapsack, mu: float, low: np.ndarray) -> None:
    """Report the integer solution's own sums, and the variable that the slopes overrate most."""
    _perturb(s, s.chosen)
    for column in range(len(s.counts)):
        gain, size = _sums(s, column, s.forced[column])
        s.report[GAIN] += gain
        s.report[SIZE] += size
        s.excess[column] = gain + mu * size
        gain, size = _sums(s, column, s.chosen[column])
        s.report[INTEGER_GAIN] += gain
        s.report[INTEGER_SIZE] += size
        s.excess[column] -= gain + mu * size
    for v in range(len(s.uses)):
        if not s.is_exact[v]:
            s.report[INTEGER_GAIN] += s.uses[v] * s.worth[v, GAIN]
            s.report[INTEGER_SIZE] += s.uses[v] * s.worth[v, SIZE]
        elif s.uses[v] > low[v]:
            for k in range(s.move_starts[v], s.move_starts[v + 1]):
                times = (s.uses[v] - low[v]) * s.move_times[k]
                s.excess[s.moves[k] >> 1] += times * s.slopes[s.moves[k], _VALUE]
    greatest = 1e-12 * abs(s.report[INTEGER_GAIN]) if s.report[SPLIT] < 0 else np.inf
    for v in range(len(s.uses)):
        if s.is_exact[v] and s.uses[v] > low[v]:
            excess = 0.0
            for k in range(s.move_starts[v], s.move_starts[v + 1]):
                excess += s.excess[s.moves[k] >> 1]
            if excess > greatest:
                greatest, s.report[SPLIT] = excess, v
                s.report[SPLIT_AT] = (low[v] + s.uses[v] - 1) // 2
