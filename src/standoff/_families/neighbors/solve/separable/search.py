"""One verification query: a depth-first branch and bound that writes its proof as it goes.

A subproblem ends where no vote can flip, or its relaxation is infeasible. Where a flip turns up,
the radius shrinks to just under it. The leaves so far hold for a smaller radius too, so the search
goes on from there.
"""

import numpy as np

from standoff._core.jit import entry, kernel, now
from standoff._core.structs import pointer_to
from standoff._domains.rules import L0
from standoff._families.neighbors.separable import AGAIN, DUAL, FAR, LATEST, VOTE
from standoff._families.neighbors.solve.separable.ballot import NO_FLIP
from standoff._families.neighbors.solve.separable.branching import (
    NO_SPLIT,
    TOLERANCE,
    choose_split,
    forced_split,
    opening_split,
    shortfall,
)
from standoff._families.neighbors.solve.separable.constraints import (
    add_constraint,
    add_vote,
    begin_relaxation,
    budget,
)
from standoff._families.neighbors.solve.separable.cube_branching import cube_split
from standoff._families.neighbors.solve.separable.relaxation import (
    BUDGET,
    LINEAR,
    SQUARE,
    is_infeasible,
    lagrangian,
)
from standoff._families.neighbors.solve.separable.state import (
    Search,
    face_of,
    is_ratio,
    latest_point,
    measure_distances,
    possible_winner,
    ratio_of,
    set_range,
    size_of_mean,
    slack,
    undo_narrowing,
    winner_of,
    write_step,
)
from standoff._families.neighbors.solve.separable.witness import GAP, is_witness, keep_witness
from standoff._search.proof_buffer import has_room, write, write_weight
from standoff._search.stopping import FINISHED, OUT_OF_MEMORY, OUT_OF_TIME

_EMPTY, _INFEASIBLE, _FLIPS = -3, -4, -5  # in place of a variable to split
_MOST_ROUNDS, _MOST_HALVINGS, _ATTACKED_RIVALS = 30, 40, 30
_PROBE_WORK = 125  # about what one relaxation takes, for each feature


@entry
def verify(
    search: Search, seconds: float, most_work: float
) -> tuple[int, float, float, int, int, int]:
    """Return why it stopped, the radius and `upper` by then, its work, and the proof's lengths."""
    s = pointer_to(search)
    s.deadline, s.most_work = now() + seconds, most_work
    path, r = s.path, s.relaxation
    stop, chain, is_whole = FINISHED, -1, True
    while s.radius > s.proven:
        stop = _reason_to_stop(s)
        if stop != FINISHED:
            break
        # An attack gives each of the first rivals only a share of its work.
        if chain >= 0 and r.work > path.works[chain] + most_work / _ATTACKED_RIVALS:
            is_whole = False
            while path.depth > chain + 1:
                _pop(s)
        elif _branch(s):
            if chain < 0 and not s.proves and path.depth > 0 and path.is_chained[path.depth - 1]:
                chain = path.depth - 1
            continue
        if not _backtrack(s):
            break
        chain = chain if path.depth > chain + 1 else -1
        _probe(s)
    stop = OUT_OF_TIME if stop == FINISHED and not is_whole and s.radius > s.proven else stop
    return stop, s.radius, s.upper, r.work, s.proof.step_count, s.proof.weight_count


@kernel
def _reason_to_stop(s: Search) -> int:
    s.relaxation.work += 4
    if s.relaxation.work > s.most_work or s.halt[0] or now() > s.deadline:
        return OUT_OF_TIME
    path, most_narrowed = s.path, len(s.distances) + 8 * len(s.gains)
    is_full = path.depth == len(path.variables) or path.trail + most_narrowed > len(path.narrowed)
    is_full = is_full or not has_room(s.proof, s.proof)
    return OUT_OF_MEMORY if is_full else FINISHED


@kernel
def _branch(s: Search) -> bool:
    """Enter the first half of a split of the subproblem. Or else write it down as a leaf."""
    path = s.path
    s.start = path.starts[path.depth - 1] if path.depth else 0
    last = path.variables[path.depth - 1] if path.depth else winner_of(s)
    is_new = last == winner_of(s) or is_ratio(s, last)
    if is_new and possible_winner(s, True) == NO_FLIP:
        write_step(s, VOTE)
        return False
    if s.cube.is_used:
        variable = cube_split(s)
        if variable >= 0:
            _push(s, variable)
        return variable >= 0
    variable = forced_split(s)
    if variable == NO_SPLIT:
        variable = opening_split(s)
    if variable == NO_SPLIT:
        variable = _bound(s)
        while variable == _FLIPS:
            _shrink(s)
            if not s.radius > s.proven or _reason_to_stop(s) != FINISHED:
                return True  # nothing is entered, and the search ends
            variable = _bound(s)
        if variable < 0:
            return False
        s.start = min(s.start + 1, len(s.solutions.sizes) - 1)
    _push(s, variable)
    return True


@kernel
def _bound(s: Search) -> int:
    """Write the subproblem down as a leaf, if its Lagrangian allows. Return `_examine`'s answer."""
    if _holds_again(s):
        write_step(s, AGAIN)
        return _INFEASIBLE
    variable = _examine(s, s.radius)
    if variable in (_INFEASIBLE, _EMPTY):
        _write_dual(s, variable == _EMPTY)
        return _INFEASIBLE
    return variable


@kernel
def _probe(s: Search) -> None:
    """After a dear first half, rule out the rivals that fail at once, for all of the second."""
    path, b, proof, last = s.path, s.ballot, s.proof, s.path.depth - 1
    if s.cube.is_used or path.is_chained[last] or (b.n_neighbors > 0 and s.rival_members == 0):
        return
    if s.relaxation.work - path.works[last] < _PROBE_WORK * len(s.gains) * max(b.free_rivals, 8):
        return
    if possible_winner(s, False) != NO_FLIP or possible_winner(s, True) == NO_FLIP:
        return
    s.start = path.starts[last]
    for point in range(len(s.distances) - 1, -1, -1):
        if b.is_free[point] and b.is_rival[point] and _reason_to_stop(s) == FINISHED:
            steps, weights = proof.step_count, proof.weight_count
            s.value, s.upper_first, s.chained = 1.0, False, False
            _push(s, ratio_of(s, point))
            if possible_winner(s, True) == NO_FLIP:
                write_step(s, VOTE)
            elif _bound(s) != _INFEASIBLE:
                proof.step_count, proof.weight_count = steps, weights
                _pop(s)
                continue
            _backtrack(s)


@kernel
def _push(s: Search, variable: int) -> None:
    path, at = s.path, s.path.depth
    write_step(s, 2 * variable + s.upper_first)
    if s.proves:
        write_weight(s.proof, s.value)
    path.variables[at], path.values[at], path.starts[at] = variable, s.value, s.start
    path.lows[at], path.highs[at] = s.low[variable], s.high[variable]
    path.takes_upper[at], path.is_second[at], path.is_chained[at] = s.upper_first, False, s.chained
    path.works[at], path.marks[at], path.depth = s.relaxation.work, path.trail, at + 1
    _take_half(s)


@kernel
def _pop(s: Search) -> None:
    path, at = s.path, s.path.depth - 1
    undo_narrowing(s, path.marks[at])
    set_range(s, path.variables[at], path.lows[at], path.highs[at])
    path.depth = at


@kernel
def _backtrack(s: Search) -> bool:
    """Enter the second half of the last split that has one left."""
    path = s.path
    while path.depth > 0:
        at = path.depth - 1
        if not path.is_second[at]:
            path.is_second[at], path.takes_upper[at] = True, not path.takes_upper[at]
            _take_half(s)
            return True
        _pop(s)
    return False


@kernel
def _take_half(s: Search) -> None:
    path, at = s.path, s.path.depth - 1
    variable, value = path.variables[at], path.values[at]
    is_real = is_ratio(s, variable) or variable >= face_of(s, 0)
    is_whole = s.integer[variable] if variable < len(s.gains) else not is_real
    undo_narrowing(s, path.marks[at])
    if path.takes_upper[at]:
        set_range(s, variable, value + is_whole, path.highs[at])
    else:
        set_range(s, variable, path.lows[at], value)


@kernel
def _examine(s: Search, radius: float) -> int:
    """Solve the relaxation, adding the constraints that its mean breaks. Return what to split."""
    r, kept, start = s.relaxation, s.solutions, s.start
    if not begin_relaxation(s, radius):
        return _EMPTY
    for k in range(len(r.mean)):
        r.mean[k] = kept.means[start, k]
    for c in range(kept.sizes[start]):
        add_constraint(s, kept.points[start, c], kept.sides[start, c], radius)
    point = latest_point(s)
    if point >= 0:
        add_constraint(s, point, FAR, radius)
        if r.shape != LINEAR:
            add_constraint(s, point, 0, radius)
    _add_near_sides(s, radius)
    add_vote(s, radius)
    if start == 0:  # no solution has chosen among the splits so far
        for at in range(min(s.path.depth, s.ballot.n_neighbors)):
            if not s.path.is_chained[at] and is_ratio(s, s.path.variables[at]):
                add_constraint(s, s.path.variables[at] - ratio_of(s, 0), FAR, radius)
    for _ in range(_MOST_ROUNDS):
        if is_infeasible(r):
            return _INFEASIBLE
        for k in range(len(s.gains)):
            if s.integer[k] and abs(r.mean[k] - np.rint(r.mean[k])) < 1e-9:
                r.mean[k] = np.rint(r.mean[k])
        if _add_near_sides(s, radius):
            continue
        measure_distances(s)
        if is_witness(s) and size_of_mean(s) <= radius * (1 + 1e-8):
            keep_witness(s)
            break
        if _add_broken(s, False, radius):
            continue
        s.start = min(start + 1, len(kept.sizes) - 1)
        _keep_solution(s, s.start)
        variable = choose_split(s, radius)
        s.start = start
        if variable != NO_SPLIT:
            return variable
        if not _add_broken(s, True, radius):
            break
    return _FLIPS


@kernel
def _add_near_sides(s: Search, radius: float) -> bool:
    """Add the members' constraints that the mean breaks: under Chebyshev, one for each facet."""
    r, added = s.relaxation, False
    for at in range(s.member_count):
        point, total = s.members[at], 0.0
        limit = s.high[ratio_of(s, point)] * r.mean[-1] + slack(s) + TOLERANCE * s.rate * radius
        for k in range(len(s.gains)):
            gap = s.gains[k] * (r.mean[k] - s.centres[k, point])
            total += gap * gap if r.shape == SQUARE else abs(gap)
            if r.shape == LINEAR and abs(gap) > limit:
                added |= add_constraint(s, point, k + len(s.gains) * (gap < 0), radius)
        if r.shape != LINEAR and total > limit:
            added |= add_constraint(s, point, 0, radius)
    return added


@kernel
def _add_broken(s: Search, rivals: bool, radius: float) -> bool:
    """Add the constraints that the mean breaks. A rival that is too near does no harm, at first."""
    added = False
    for point in range(len(s.distances)):
        ratio = s.low[ratio_of(s, point)]
        matters = ratio > 0 and (rivals or ratio < 1 or not s.ballot.is_rival[point])
        if matters and shortfall(s, point, ratio, radius) > TOLERANCE:
            added |= add_constraint(s, point, FAR, radius)
    return added


@kernel
def _shrink(s: Search) -> None:
    """Bisect for the least radius at which this subproblem still flips, and go just under it."""
    flips, safe = min(size_of_mean(s), s.radius), s.proven
    if s.norm == L0:
        s.radius = flips - 1
        return
    for _ in range(_MOST_HALVINGS):
        if flips - safe <= GAP / 4 * flips or s.halt[0] or now() > s.deadline:
            break
        middle = (safe + flips) / 2
        if _examine(s, middle) == _FLIPS:
            flips = min(size_of_mean(s), middle)
        else:
            safe = middle
    s.radius = flips * (1 - GAP)


@kernel
def _keep_solution(s: Search, at: int) -> None:
    r, kept, size = s.relaxation, s.solutions, 0
    for k in range(len(r.mean)):
        kept.means[at, k] = r.mean[k]
    for c in range(1, r.size):
        if r.multipliers[c] > 0:
            kept.points[at, size], kept.sides[at, size] = s.points[c], s.sides[c]
            size += 1
    kept.sizes[at] = size


@kernel
def _holds_again(s: Search) -> bool:
    """Try the last leaf's multipliers. They often serve for the next point of a chain."""
    r, latest = s.relaxation, latest_point(s)
    if s.last_size == 0 or not begin_relaxation(s, s.radius):
        return False
    for c in range(1, s.last_size):
        point, side = latest if s.last_points[c] == LATEST else s.last_points[c], s.last_sides[c]
        if s.last_points[c] == LATEST and latest < 0:
            return False
        if (
            not add_constraint(s, point, side, s.radius)
            or s.points[c] != point
            or s.sides[c] != side
        ):
            return False
        r.multipliers[c] = s.last_multipliers[c]
    r.multipliers[BUDGET] = s.last_multipliers[BUDGET] * budget(s, s.radius) / (s.rate * s.radius)
    return lagrangian(r) > 0


@kernel
def _write_dual(s: Search, is_empty: bool) -> None:
    """Write a leaf, with the budget's multiplier in the units of the other constraints."""
    r, latest, size = s.relaxation, latest_point(s), 1
    s.last_multipliers[BUDGET] = r.multipliers[BUDGET] * s.rate * s.radius / budget(s, s.radius)
    for c in range(1, 0 if is_empty else r.size):
        if r.multipliers[c] > 0:
            s.last_points[size] = LATEST if s.points[c] == latest else s.points[c]
            s.last_sides[size], s.last_multipliers[size] = s.sides[c], r.multipliers[c]
            size += 1
    s.last_size = size
    write_step(s, DUAL - (size - 1))
    for c in range(size * s.proves):
        write_weight(s.proof, s.last_multipliers[c])
        if c != BUDGET:
            write(s.proof, s.last_points[c])
            write(s.proof, s.last_sides[c])
