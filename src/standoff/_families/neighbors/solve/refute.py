"""Showing that no change under the radius flips the vote with the current rows seated.

A *core* is a weighted set of walls that no such change can cross together, so one of the rows that
it holds back must have a seat. Cores with no row in common each claim a seat of their own. When
they claim more than a flipping vote can spare, the node is refuted.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._families.neighbors.form import LEAF
from standoff._families.neighbors.solve.ascent import BEYOND, SETTLED
from standoff._families.neighbors.solve.pool import pair_bound
from standoff._families.neighbors.solve.program import clear
from standoff._families.neighbors.solve.proof import write_core, write_pair
from standoff._families.neighbors.solve.seating import excuse, excuse_nobody, is_undecided
from standoff._families.neighbors.solve.state import SEATED, Search
from standoff._families.neighbors.solve.walls import DEFENDERS, EVERYONE, WHEN_CHEAP, press
from standoff._families.neighbors.solve.witness import try_witness
from standoff._families.neighbors.vote import is_same_class, spare_votes
from standoff._search.proof_buffer import write

_REFUTED = 1 << 30  # as a number of seats claimed


@kernel
def refute(s: Search, pairs_only: bool) -> bool:
    """Write a leaf for the current node. Failing that, note its hardness and smallest core."""
    draft, spare = s.draft, spare_votes(s.vote)
    steps, weights, weakest = draft.step_count, draft.weight_count, draft.weakest
    write(draft, LEAF)
    excuse_nobody(s)
    s.cores = s.claimed = s.smallest_core_size = 0
    s.hardness = 0.0
    s.program.work += 40 + 2 * len(s.class_spare)
    if spare >= 0 and s.seated_count > 0:
        _pair_cores(s, spare)
        if s.claimed <= spare and not pairs_only:
            _solved_cores(s, spare)
    if s.claimed > spare:
        if steps < len(draft.steps):
            draft.steps[steps] = LEAF - s.cores
        return True
    s.hardness += s.claimed
    draft.step_count, draft.weight_count, draft.weakest = steps, weights, weakest
    return False


@kernel
def _claim(s: Search, first_excused: int) -> None:
    """Count the core just written, whose undecided rows were excused from this place on."""
    size = s.excused_count - first_excused
    s.cores += 1
    s.claimed += 1 if size > 0 else _REFUTED
    if size < s.smallest_core_size or s.smallest_core_size == 0:
        s.smallest_core_start, s.smallest_core_size = first_excused, size


@kernel
def _pair_cores(s: Search, spare: int) -> None:
    """Find the guards that a seated row cannot pass even one at a time: the closed-form bound."""
    for place in range(s.seated_count - 1, -1, -1):
        member = s.seated[place]
        if is_same_class(s.vote, s.pool[member].label):
            continue
        s.program.work += 3 * s.guard_count
        for number in range(s.guard_count):
            guard = s.guards[number]
            if s.pool[guard].state == SEATED or s.pool[guard].excused:
                continue
            bound = pair_bound(s, member, number)
            if bound < s.radius:
                s.hardness = max(s.hardness, bound / s.radius)
                continue
            write(s.draft, 1)
            write_pair(s, member, guard)
            first_excused = s.excused_count
            if is_undecided(s, guard):
                excuse(s, guard)
            _claim(s, first_excused)
            if s.claimed > spare:
                return


@kernel
def _solved_cores(s: Search, spare: int) -> None:
    """Solve for cores until a change gets through. If that change flips the vote, take it."""
    p, free, care = s.program, s.vote.n_neighbors - s.seated_count, WHEN_CHEAP
    draft, is_warm = s.draft, True
    while s.claimed <= spare:
        may_flip = spare == free and s.excused_count <= spare
        care = max(care, DEFENDERS) if may_flip else WHEN_CHEAP
        outcome = press(s, s.radius, care)
        if outcome == SETTLED and may_flip and not s.probing:
            radius = s.radius
            try_witness(s)
            if s.radius < radius:
                continue
            if care == DEFENDERS:
                care = EVERYONE
                continue
            outcome = press(s, s.radius, care)
        # With every seat taken there is nothing left to branch on: the core proves what it can.
        if outcome != BEYOND and free > 0:
            s.hardness = min(p.size / s.radius, 1.0)
            return
        steps, weights = draft.step_count, draft.weight_count
        bound = write_core(s)
        if is_warm and bound < s.radius * (1 - 1e-5):
            # Large weights left by another node can drown this core in their rounding.
            draft.step_count, draft.weight_count, is_warm = steps, weights, False
            clear(p)
            continue
        draft.weakest, is_warm = min(draft.weakest, bound), True
        first_excused = s.excused_count
        for wall in range(p.walls):
            t = p.below[wall]
            if p.weights[wall] > 0 and is_undecided(s, t):
                if not s.pool[t].excused:
                    excuse(s, t)
                    s.pool[t].key = 0.0
                s.pool[t].key -= p.weights[wall] * np.sqrt(p.squares[wall])
        _claim(s, first_excused)
