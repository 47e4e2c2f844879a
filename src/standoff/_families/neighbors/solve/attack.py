"""Greedy attacks, which give the proof a good radius to aim at.

A dive seats rivals one by one, each the best placed after the change so far; lets the defenders
that cost most keep the spare seats; and solves for the change. Later dives start from other rivals,
or from the best witness with a row or two taken out.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._families.neighbors.solve.ascent import SETTLED
from standoff._families.neighbors.solve.pool import (
    must_stop,
    sort_by_key,
    value,
    visit,
    widen_a_little,
)
from standoff._families.neighbors.solve.seating import (
    excuse,
    excuse_nobody,
    open_rows,
    seat,
    spare_with,
)
from standoff._families.neighbors.solve.state import OPEN, Search
from standoff._families.neighbors.solve.walls import DEFENDERS, WHEN_CHEAP, press
from standoff._families.neighbors.solve.witness import try_witness
from standoff._families.neighbors.vote import is_same_class, reset_vote, spare_votes


@kernel
def attack(s: Search, work: float) -> None:
    """Dive once, and again until this much work is done."""
    until = s.program.work + work
    s.work_limit, s.newcomer_state = s.work_cap, OPEN
    while not must_stop(s):
        open_rows(s, np.inf)
        reset_vote(s.vote)  # a dive may draw on rows that are not yet in the pool
        if s.upper < np.inf and _draw(s, 3) > 0:
            _dive(s, _vary_the_best(s), _draw(s, 2) == 0)
        elif _seat_next_seed(s):
            _dive(s, -1, s.next_seed == 1 or _draw(s, 2) == 0)
        if s.program.work >= until:
            return


@kernel
def _draw(s: Search, count: int) -> int:
    s.random = (s.random * 1103515245 + 12345) % (1 << 31)
    return (s.random >> 8) % count


@kernel
def _seat_next_seed(s: Search) -> bool:
    count = 0
    for t in range(s.pool_size):
        entry = s.pool[t]
        if not is_same_class(s.vote, entry.label) and spare_with(s, entry.label) >= 0:
            entry.key = entry.reach
            s.queue[count] = t
            count += 1
    s.program.work += 100 + 30 * count
    if count == 0:
        widen_a_little(s)
        return False
    sort_by_key(s.pool, s.queue[:count])
    seat(s, s.queue[s.next_seed % count])
    s.next_seed += 1
    return True


@kernel
def _vary_the_best(s: Search) -> int:
    """Seat the best witness's rows but for one or two. Return a row that must not come back."""
    n_neighbors, banned = s.vote.n_neighbors, -1
    first, second = _draw(s, n_neighbors), _draw(s, 2 * n_neighbors)
    for at in range(n_neighbors):
        t = s.best_seated[at]
        if at in (first, second):
            banned = banned if is_same_class(s.vote, s.pool[t].label) else t
        elif is_same_class(s.vote, s.pool[t].label):
            excuse(s, t)
        else:
            seat(s, t)
    return banned


@kernel
def _dive(s: Search, banned: int, one_class: bool) -> None:
    vote, wants_rival = s.vote, False
    while not must_stop(s):
        spare, free = spare_votes(vote), vote.n_neighbors - s.seated_count
        if spare < 0:
            return
        wants_rival = wants_rival or spare < free
        if wants_rival or s.excused_count < spare:
            if s.seated_count > 0:  # only for guidance, so it may run past the cutoff
                press(s, min(2 * s.cutoff, s.trust), WHEN_CHEAP)
            if wants_rival:
                if not _seat_best_rival(s, banned, one_class):
                    return
                wants_rival = False
                continue
            if _excuse_heaviest(s):
                continue
        if press(s, s.cutoff, DEFENDERS) != SETTLED or try_witness(s) or free == 0:
            return
        excuse_nobody(s)
        wants_rival = True


@kernel
def _seat_best_rival(s: Search, banned: int, one_class: bool) -> bool:
    visit(s)
    best, best_rank, best_value, start = -1, -1, -np.inf, 0
    while True:
        for t in range(start, s.pool_size):
            entry = s.pool[t]
            if entry.state != OPEN or t == banned or is_same_class(s.vote, entry.label):
                continue
            spare = spare_with(s, entry.label)
            rank = 2 * spare + (one_class and s.vote.inside[entry.label] > 0)
            if spare < 0 or rank < best_rank:
                continue
            worth = value(s, t, best_value if rank == best_rank else -np.inf)
            if rank > best_rank or worth > best_value:
                best, best_rank, best_value = t, rank, worth
        s.program.work += 20 + 3 * (s.pool_size - start)
        start = s.pool_size
        if best >= 0:
            seat(s, best)
            return True
        if s.horizon >= s.cutoff or not widen_a_little(s):
            return False


@kernel
def _excuse_heaviest(s: Search) -> bool:
    p, heaviest, most = s.program, -1, 0.0
    for wall in range(p.walls):
        t, weight = p.below[wall], 0.0
        for other in range(p.walls):
            weight += p.weights[other] * np.sqrt(p.squares[other]) * (p.below[other] == t)
        if weight > most and is_same_class(s.vote, s.pool[t].label) and not s.pool[t].excused:
            heaviest, most = t, weight
    if heaviest >= 0:
        excuse(s, heaviest)
    return heaviest >= 0
