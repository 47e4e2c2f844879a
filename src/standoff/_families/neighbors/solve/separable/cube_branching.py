"""Which range to split under Chebyshev with equal weights.

Rivals come in by a chain of splits, as in `branching.py`. An *intruder* is a point that is inside
the cube and no member. It becomes one, or else a face passes it: the cheapest face, or not that one
but the next. Those cases share no cube, and each face that rises passes many other points too.

The subproblem at each depth keeps lists of the points that still matter to it.
"""

import numpy as np

from standoff._core.jit import add, kernel, larger
from standoff._domains.rules import L2, LINF
from standoff._families.neighbors.separable import EMPTY, INSIDE, PROBE, VOTE
from standoff._families.neighbors.solve.separable.ballot import NO_FLIP
from standoff._families.neighbors.solve.separable.branching import NO_SPLIT, split
from standoff._families.neighbors.solve.separable.cube import (
    CLEARANCE,
    can_hold,
    clear_tau,
    face_ranges,
    least_tau,
    member_slack,
    must_clear,
    solve_cube,
)
from standoff._families.neighbors.solve.separable.state import (
    Search,
    face_of,
    is_ratio,
    measure_distances,
    narrow,
    possible_winner,
    ratio_of,
    write_step,
)
from standoff._families.neighbors.solve.separable.witness import GAP, is_witness, keep_witness

LEAF = -2
_OTHERS, _RIVALS, _END = 0, 2, 4  # in a row of `spans`: two starts and ends, and the room used
_COMPARED = 32  # intruders
_ROUGH, _FINE = 0.02, 1e-8  # the precision of a size


@kernel
def cube_split(s: Search) -> int:
    """Return the variable to split. Or else write the subproblem down, and return LEAF."""
    cube, depth, k = s.cube, s.path.depth, s.ballot.n_neighbors
    variable = _next_rival(s) if _enter(s) else NO_SPLIT
    low, high = face_ranges(s)
    while variable == NO_SPLIT and s.radius > s.proven:
        cube.taus[depth] = least_tau(s, low, high, cube.taus[depth], s.radius)
        if cube.taus[depth] == np.inf:
            write_step(s, EMPTY)
            return LEAF
        size = solve_cube(s, cube.taus[depth], _ROUGH)
        if cube.leaving[depth] >= 0:
            return _split_face(s, cube.leaving[depth])
        needs_rival = possible_winner(s, False) == NO_FLIP and (k == 0 or s.member_count < k)
        is_too_early = needs_rival and (k == 0 or s.rival_members == 0)
        point = -1 if is_too_early else _worst_intruder(s, size)
        if needs_rival and point < 0:
            _probe(s)
            if possible_winner(s, True) == NO_FLIP:
                write_step(s, VOTE)
                return LEAF
        if point >= 0:
            return _decide(s, point)
        variable = _next_rival(s) if needs_rival else NO_SPLIT
        if variable == NO_SPLIT:
            variable = _finish(s)
    return LEAF if variable == NO_SPLIT else variable


@kernel
def _enter(s: Search) -> bool:
    """Take the parent's lists, and apply its split. Say whether a chain of rivals goes on."""
    cube, path, depth = s.cube, s.path, s.path.depth
    if depth == 0:
        _list_candidates(s)
        return False
    cube.taus[depth], cube.leaving[depth] = cube.taus[depth - 1], -1
    for at in range(_END + 1):
        cube.spans[depth, at] = cube.spans[depth - 1, at]
    variable, is_upper = path.variables[depth - 1], path.takes_upper[depth - 1]
    if not is_ratio(s, variable):
        cube.leaving[depth] = -1 if is_upper else cube.leaving[depth - 1]
        return False
    point = variable - ratio_of(s, 0)
    if not is_upper:
        _hold(s, point, member_slack(s, point))
    elif not (path.is_chained[depth - 1] or _is_passed(s, point)):
        cube.leaving[depth] = point
    return bool(is_upper and path.is_chained[depth - 1])


@kernel
def _list_candidates(s: Search) -> None:
    """List the other points from the nearest on. Rivals are taken from the end of their list."""
    cube, count, end = s.cube, len(s.distances), 0
    cube.taus[0], cube.leaving[0] = s.least_tau if s.proves else clear_tau(s), -1
    for span in (_OTHERS, _RIVALS):
        cube.spans[0, span] = end
        for at in range(count):
            point = count - 1 - at if span == _RIVALS and not s.proves else at
            if s.ballot.is_rival[point] == (span == _RIVALS):
                cube.lists[end] = point
                end += 1
        cube.spans[0, span + 1] = cube.spans[0, _END] = end


@kernel
def _level(s: Search, point: int, face: int) -> float:
    """Return the value at which a face passes through a point."""
    offsets = s.cube.offsets[point]
    return float(offsets[face] if face < len(offsets) else -offsets[face - len(offsets)])


@kernel
def _is_passed(s: Search, point: int) -> bool:
    low, is_passed = face_ranges(s)[0], False
    for face in range(len(low)):
        is_passed |= low[face] >= _level(s, point, face) - s.error
    return is_passed


@kernel
def _hold(s: Search, point: int, slack: float) -> None:
    for face in range(2 * len(s.gains)):
        variable, limit = face_of(s, face), _level(s, point, face) + slack
        if limit < s.high[variable]:
            narrow(s, variable, s.low[variable], limit)


@kernel
def _next_rival(s: Search) -> int:
    spans = s.cube.spans[s.path.depth]
    while spans[_RIVALS + 1] > spans[_RIVALS]:
        spans[_RIVALS + 1] -= 1
        point = s.cube.lists[spans[_RIVALS + 1]]
        if s.ballot.is_free[point]:
            variable = split(s, ratio_of(s, point), 1.0, False)
            s.chained = True
            return variable
    return NO_SPLIT


@kernel
def _new_list(s: Search, span: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a list, and the room for a shorter one, which is empty if none is left."""
    spans, lists = s.cube.spans[s.path.depth], s.cube.lists
    old = lists[spans[span] : spans[span + 1]]
    return old, lists[spans[_END] : spans[_END] + len(old) * (spans[_END] + len(old) <= len(lists))]


@kernel
def _keep_list(s: Search, span: int, count: int) -> None:
    spans = s.cube.spans[s.path.depth]
    spans[span], spans[span + 1] = spans[_END], spans[_END] + count
    spans[_END] += count


@kernel
def _probe(s: Search) -> None:
    """Rule out the rivals that no cube here can hold."""
    write_step(s, PROBE)
    (old, new), tau, count = _new_list(s, _RIVALS), s.cube.taus[s.path.depth], 0
    for point in old:
        if not s.ballot.is_free[point]:
            continue
        if not can_hold(s, point, tau):
            narrow(s, ratio_of(s, point), 1.0, np.inf)
        elif count < len(new):
            new[count] = point
            count += 1
    if len(new):
        _keep_list(s, _RIVALS, count)


@kernel
def _worst_intruder(s: Search, size: float) -> int:
    """Return the one, among the first intruders that are no rivals, that fewest faces can pass."""
    cube, width, low = s.cube, len(s.gains), face_ranges(s)[0]
    centre, tau, reach = cube.centre, s.relaxation.mean[width], _reach_of_faces(s, size)
    opposite_low, opposite_reach = low[width:], reach[width:]
    (old, new), count, seen, worst, fewest = _new_list(s, _OTHERS), 0, 0, -1, np.inf
    for point in old:
        if seen < _COMPARED:
            offsets, distance, passed, ways = cube.offsets[point], 0.0, -np.inf, 0.0
            s.relaxation.work += 1 + width // 32
            for k in range(width):
                offset = offsets[k]
                distance = larger(distance, abs(centre[k] - offset))
                passed = larger(passed, larger(low[k] - offset, opposite_low[k] + offset))
                ways = add(ways, 1.0 * (reach[k] > offset) + 1.0 * (opposite_reach[k] > -offset))
            if passed > -1.5 * s.error or s.high[ratio_of(s, point)] <= 1:
                continue
            if distance < tau + 4 * CLEARANCE * s.margin:  # a witness's step may bring it in
                seen += 1
                if ways < fewest:
                    worst, fewest = point, ways
        if count < len(new):
            new[count] = point
            count += 1
    if len(new):
        _keep_list(s, _OTHERS, count)
    return worst


@kernel
def _reach_of_faces(s: Search, size: float) -> np.ndarray:
    """Guess how far each face can rise within the radius, from a solution of this size."""
    cube, width, high = s.cube, len(s.gains), face_ranges(s)[1]
    tau = (cube.taus[s.path.depth] + s.relaxation.mean[width]) / 2
    for k in range(width):
        furthest = _spare(s, size, abs(cube.centre[k]) * cube.rates[k]) / cube.rates[k]
        for face in (k, width + k):
            cube.trial[face] = min(high[face], min(furthest, cube.room[face]) - tau) - 2 * s.error
    return cube.trial


@kernel
def _spare(s: Search, size: float, part: float) -> float:
    """Return how large one column's part of a change can be, if the others stay as they are."""
    if s.norm == L2:
        return float(np.sqrt(max(s.radius**2 - size**2, 0.0) + part**2))
    return s.radius if s.norm == LINF else s.radius - size + part


@kernel
def _decide(s: Search, point: int) -> int:
    if s.ballot.is_free[point]:
        return split(s, ratio_of(s, point), 1.0, not s.ballot.is_rival[point])
    return _split_face(s, point)


@kernel
def _split_face(s: Search, point: int) -> int:
    """Split on the cheapest face that can pass this point. Narrow the ones that cannot."""
    cube, width, depth, (low, high) = s.cube, len(s.gains), s.path.depth, face_ranges(s)
    costs, tau = cube.trial, s.relaxation.mean[width]
    for face in range(2 * width):
        k = face if face < width else face - width
        level = _level(s, point, face) - s.error
        now, then = abs(cube.centre[k]), max(level + tau, 0.0)
        cost = cube.rates[k] * (then - now) * (cube.rates[k] * (then + now) if s.norm == L2 else 1)
        costs[face] = cost if level < high[face] else np.inf
    while True:
        face = 0
        for other in range(2 * width):
            face = other if costs[other] < costs[face] else face
        if costs[face] == np.inf:
            write_step(s, INSIDE)
            write_step(s, point)
            return LEAF
        level = _level(s, point, face) - s.error
        before, costs[face] = low[face], np.inf
        low[face] = max(before, level)
        tau, low[face] = least_tau(s, low, high, cube.taus[depth], s.radius), before
        if tau < np.inf:
            cube.leaving[depth] = point
            return split(s, face_of(s, face), level, True)
        narrow(s, face_of(s, face), before, level)


@kernel
def _finish(s: Search) -> int:
    """Solve the relaxation fully. Shrink the radius to under its flip, or say what to split."""
    b, depth, (low, high), radius = s.ballot, s.path.depth, face_ranges(s), s.radius
    _try_witness(s)
    s.radius = min(radius, s.upper * (1 - GAP))
    if s.radius < radius:
        return NO_SPLIT
    size = solve_cube(s, least_tau(s, low, high, s.cube.taus[depth], radius), _FINE)
    measure_distances(s)
    tau, nearest = s.relaxation.mean[len(s.gains)], -1
    has_place = s.member_count < b.n_neighbors
    for point in range(len(s.distances)):
        intrudes = s.distances[point] < tau - 2 * s.error and s.high[ratio_of(s, point)] > 1
        is_nearer = nearest < 0 or s.distances[point] < s.distances[nearest]
        if is_nearer and (intrudes or (has_place and b.is_free[point])):
            nearest = point
    if nearest >= 0:
        return _decide(s, nearest)
    if not s.proves:  # the flip hangs on a tie
        return LEAF
    s.radius = min(size, radius) * (1 - GAP)
    return NO_SPLIT


@kernel
def _try_witness(s: Search) -> None:
    """Draw the rivals among the members clear of the faces, and see if that flips the vote."""
    (low, high), trial = face_ranges(s), s.cube.trial
    for face in range(len(high)):
        trial[face] = high[face]
    for point in s.members[: s.member_count]:
        for k in range(len(s.gains) * must_clear(s, point)):
            offset = s.cube.offsets[point, k]
            high[k] = min(high[k], offset - CLEARANCE * s.margin)
            high[len(s.gains) + k] = min(high[len(s.gains) + k], -offset - CLEARANCE * s.margin)
    tau = least_tau(s, low, high, clear_tau(s), s.upper)
    if tau < np.inf:
        solve_cube(s, tau, _FINE)
        measure_distances(s)
        if is_witness(s):
            keep_witness(s)
    for face in range(len(high)):
        high[face] = trial[face]
