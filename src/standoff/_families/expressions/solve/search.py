"""One verification query, by depth-first spatial branch and bound.

A box is narrowed by the radius and by interval arithmetic. Then a candidate point is tried. If it
flips, the radius shrinks. Otherwise the constraint that it violates is relaxed, which prunes the
box, or narrows it, or gives the next candidate. A box that stays open is split.
"""

import numpy as np
from numba import int64

from standoff._core.jit import entry, kernel, now, shared_kernel
from standoff._core.structs import pointer_to
from standoff._families.expressions.problem import (
    MISSING_RIGHT,
    PROPAGATE,
    PRUNE,
    RADIUS,
    RIGHT_FIRST,
    Costs,
)
from standoff._families.expressions.solve.attack import (
    line_search,
    local_search,
    round_to_box,
    try_point,
)
from standoff._families.expressions.solve.branching import choose_split, split_on_change
from standoff._families.expressions.solve.columns import changes_of, fit_to_radius
from standoff._families.expressions.solve.dual import (
    add_constraint,
    cut_off,
    fix_by_reduced_cost,
    maximise,
    value_at,
    write_relaxation,
)
from standoff._families.expressions.solve.intervals import forward, inherit
from standoff._families.expressions.solve.relaxation import relax
from standoff._families.expressions.solve.state import (
    BROKEN,
    CLOSED,
    DIVIDED,
    FLIPS,
    MOST_CONSTRAINTS,
    NARROWED,
    OUT_OF_MEMORY,
    OUT_OF_TIME,
    OUT_OF_WORK,
    Search,
    copy,
    write_split,
    write_step,
)
from standoff._search.proof_buffer import write

_WORK_BETWEEN_LOOKS = 1e6  # at the clock
_FEW_SUMS, _ROOT_PASSES, _REFINING_LEVELS = 24, 3, 8


@shared_kernel
def radius_under(cost: float, under: tuple[float, float], enough: float) -> float:
    """Return the radius to prove, given a flip. It stays over a budget that the flip is over."""
    return max(under[0] * cost - under[1], min((cost + enough) / 2, cost * (1 - 1e-9)))


@entry
def query(
    search: Search,
    costs: Costs,
    wanted: int,
    seed: int,
    radius: float,
    under: tuple[float, float],
    enough: float,
    work_limit: float,
    seconds: float,
) -> int:
    """Rule out every point of level 0 within the radius. Return how that ended.

    Each flip shrinks the radius, as `radius_under` says. One that costs up to `enough` ends it.
    With a `seed` other than 0, it only looks for flips at random, and proves nothing.
    """
    s, c, level, deadline = pointer_to(search), pointer_to(costs), int64(1), now() + seconds
    s.wanted, s.pending[0], state, written = wanted, False, NARROWED, np.inf
    s.random = seed
    inherit(s, level)
    while state < OUT_OF_WORK:
        radius = min(radius, radius_under(s.incumbent_costs[wanted], under, enough))
        s.radius = radius * (1 + (s.graph.width + 16) * 2.0**-48)
        if s.incumbent_costs[wanted] <= enough or radius <= 0:
            state = BROKEN
        elif s.halt[0] or now() > deadline:
            state = OUT_OF_TIME
        elif s.work > work_limit:
            state = OUT_OF_WORK
        elif _is_full(s, level):
            state = OUT_OF_MEMORY
        elif seed:
            inherit(s, level)
            if not fit_to_radius(s, c, level) or forward(s, c, level, s.spare) >= 0:
                state = OUT_OF_WORK
            else:
                local_search(s, c, level, min(work_limit, s.work + _WORK_BETWEEN_LOOKS))
        else:
            if radius < written or len(s.refined):
                written = radius
                write_step(s, RADIUS, radius)
            state = _explore(s, c, level)
            s.pending[level] = state == DIVIDED
            if state == CLOSED:
                while level > 0 and not s.pending[level]:
                    level -= 1
                if level == 0:
                    break
                s.pending[level], s.split_flags[level] = False, s.split_flags[level] ^ RIGHT_FIRST
            level += 1
            inherit(s, level)
            if state != NARROWED:
                _enter_part(s, level)
    s.report[0], s.report[1] = radius, s.work
    s.report[2], s.report[3] = s.proof.step_count, s.proof.weight_count
    return state


@kernel
def _is_full(s: Search, level: int) -> bool:
    """A box needs room for its own trees, and then for a point's."""
    splits = s.forests.ends[level - 1, 1] + 2 * len(s.graph.feature)
    return level + 2 >= len(s.pending) or splits > len(s.forests.split)


@kernel
def _enter_part(s: Search, level: int) -> None:
    node, threshold = s.split_node[level - 1], s.split_threshold[level - 1]
    is_right = s.split_flags[level - 1] & RIGHT_FIRST != 0
    if not is_right:
        s.high[level, node] = min(s.high[level, node], threshold)
    elif threshold < np.inf:
        s.low[level, node] = max(s.low[level, node], np.nextafter(threshold, np.inf))
    else:
        s.low[level, node], s.high[level, node] = np.inf, -np.inf
    s.nan[level, node] &= is_right == (s.split_flags[level - 1] & MISSING_RIGHT != 0)


@kernel
def _explore(s: Search, c: Costs, level: int) -> int:
    is_open = fit_to_radius(s, c, level)
    refines = len(s.refined) <= _FEW_SUMS or level <= _ROOT_PASSES or level % _REFINING_LEVELS == 0
    if is_open and refines and level > 1:
        _refine_sums(s, c, level)
    write(s.proof, PROPAGATE)
    if not is_open or forward(s, c, level, s.spare) >= 0:
        write_step(s, PRUNE, 0.0)
        return CLOSED
    if level < _ROOT_PASSES and len(s.refined):
        return NARROWED
    s.constraint_count, bound, misses = 0, 0.0, False
    copy(s.nearest, s.mixed)
    for turn in range(MOST_CONSTRAINTS):
        round_to_box(s, c, level, s.mixed, s.candidate)
        if 0 < c.max_changes < changes_of(c, s.candidate):
            split_on_change(s, c, level)
            write_split(s, s.split_node[level], s.split_threshold[level], s.split_flags[level])
            return DIVIDED
        if try_point(s, c, level, s.candidate) >= s.wanted:
            line_search(s, c, level)
            return NARROWED
        node, sign = s.doubt, s.direction
        if not _relax_constraint(s, level, node, sign):
            break
        misses = value_at(s, s.line, s.candidate) < 0
        if turn == MOST_CONSTRAINTS - 1 or not _may_add(s, node, sign):
            break
        bound = add_constraint(s, c, level, node, sign)
        if bound < 0:
            write_relaxation(s)
            write_step(s, PRUNE, s.mu)
            return CLOSED
    if s.constraint_count and fix_by_reduced_cost(s, c, level, bound):
        return NARROWED
    if not choose_split(s, c, level, misses and s.constraint_count > 0):
        return CLOSED if s.wanted == FLIPS else OUT_OF_WORK  # only rounding is left
    write_split(s, s.split_node[level], s.split_threshold[level], s.split_flags[level])
    return DIVIDED


@kernel
def _relax_constraint(s: Search, level: int, node: int, sign: float) -> bool:
    """Put in `s.line` a function that is not negative where the node is in its range."""
    if not relax(s, level, node, sign):
        return False
    s.line[s.graph.width] -= s.low[level, node] if sign > 0 else -s.high[level, node]
    has_slope = False
    for k in range(s.graph.width):
        has_slope |= s.line[k] != 0
    return has_slope


@kernel
def _may_add(s: Search, node: int, sign: float) -> bool:
    """Say whether a constraint would move the relaxation's maximiser."""
    for j in range(s.constraint_count):
        if s.constraints[j] == node and s.multipliers[j] * sign < 0:
            return False
    return s.constraint_count == 0 or value_at(s, s.line, s.mixed) < -s.line[s.graph.width + 1]


@kernel
def _refine_sums(s: Search, c: Costs, level: int) -> None:
    """Interval arithmetic lets each column of a sum spend the whole radius. The dual does not."""
    for node in s.refined:
        for sign in (1.0, -1.0):
            low, high = s.low[level, node], s.high[level, node]
            if low < high and relax(s, level, node, sign):
                bound = maximise(s, c, level, s.line)
                if bound < (high if sign > 0 else -low) - 0.02 * (high - low):
                    s.constraints[0], s.multipliers[0], s.constraint_count = node, sign, 1
                    write_relaxation(s)
                    cut_off(s, level, node, sign * bound, sign > 0)
                    if s.low[level, node] > s.high[level, node]:
                        return
