"""Branch and bound on which rows have a seat, for one radius."""

import numpy as np

from standoff._core.jit import kernel
from standoff._families.neighbors.solve.pool import must_stop, sort_by_key, value, visit, widen
from standoff._families.neighbors.solve.proof import begin
from standoff._families.neighbors.solve.refute import refute
from standoff._families.neighbors.solve.seating import (
    is_undecided,
    open_rows,
    put_out,
    reopen,
    seat,
    unseat_last,
)
from standoff._families.neighbors.solve.state import OUT, Search
from standoff._families.neighbors.vote import is_same_class, spare_votes
from standoff._search.proof_buffer import write

_NEXT, _END, _TRAIL = 0, 1, 2


@kernel
def prove(s: Search, radius: float, work: float) -> bool:
    """Refute every flip under the radius, into `draft`. A witness on the way lowers the radius.

    A node has a run of rows to branch on. Each in turn is seated, which makes a child, and is then
    put out for the children that follow. Return False if work, time or memory ran out first.
    """
    s.work_limit, s.newcomer_state = min(s.work_cap, s.program.work + work), OUT
    widen(s, radius)
    if radius > s.horizon:
        return False
    begin(s, radius)
    open_rows(s, radius)
    frames, depth = s.frames, 0
    frames[0, _NEXT] = frames[0, _END] = frames[0, _TRAIL] = 0
    while not must_stop(s):
        frame = frames[depth]
        if frame[_NEXT] < frame[_END] and spare_votes(s.vote) >= 0:
            t = s.queue[frame[_NEXT]]
            frame[_NEXT] += 1
            if s.pool[t].reach >= s.radius:
                put_out(s, t)
                continue
            write(s.draft, s.pool[t].row)
            seat(s, t)
            depth += 1
            frames[depth, _NEXT] = frames[depth, _END] = frame[_END]
            frames[depth, _TRAIL] = s.trail_size
        elif refute(s, False):
            if depth == 0:
                return True
            reopen(s, frame[_TRAIL])
            put_out(s, unseat_last(s))
            depth -= 1
        else:
            start = frames[depth - 1, _END] if depth > 0 else 0
            if start + s.pool_size > len(s.queue):
                s.crowded = True
                return False
            frame[_NEXT], frame[_END] = start, start + _branches(s, s.queue[start:])
        if s.radius <= s.lower:
            return True
    return False


@kernel
def _branches(s: Search, rows: np.ndarray) -> int:
    """List the rows to branch on at a node that could not be refuted. Return how many."""
    missing = s.vote.n_neighbors - s.seated_count - spare_votes(s.vote)
    if missing > 0 and s.has_defenders:
        return _rivals_that_stand(s, rows, missing == 1)
    if s.smallest_core_size > 0:
        for at in range(s.smallest_core_size):
            rows[at] = s.excused[s.smallest_core_start + at]
        sort_by_key(s.pool, rows[: s.smallest_core_size])
        return s.smallest_core_size
    visit(s)
    best, best_value = -1, -np.inf
    for t in range(s.pool_size):
        if is_undecided(s, t) and (value(s, t, best_value) > best_value or best < 0):
            best, best_value = t, s.pool[t].value
    s.program.work += 3 * s.pool_size
    rows[0] = best
    return 1


@kernel
def _rivals_that_stand(s: Search, rows: np.ndarray, is_last: bool) -> int:
    """Try each rival in the next seat, put out those refuted at once, and order the rest.

    For the last rival, the most promising goes first, to find a witness early. Before that the
    least promising does: it is soon refuted, and is then out of the way of all the others.
    """
    count, s.probing = 0, True
    for t in range(s.pool_size):
        entry = s.pool[t]
        if is_same_class(s.vote, entry.label) or not is_undecided(s, t):
            continue
        if entry.reach >= s.radius:
            put_out(s, t)
            continue
        steps = s.draft.step_count
        write(s.draft, entry.row)
        seat(s, t)
        refuted = refute(s, is_last)
        unseat_last(s)
        if refuted:
            put_out(s, t)
        else:
            s.draft.step_count = steps
            entry.key = s.hardness if is_last else -s.hardness
            rows[count] = t
            count += 1
        if t % 16 == 0 and must_stop(s):
            break
    s.probing = False
    s.program.work += 2 * s.pool_size
    if s.sorts:
        sort_by_key(s.pool, rows[:count])
    return count
