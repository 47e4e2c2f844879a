"""The radius search for each row: verification queries, until the bracket closes.

The query at the cutoff (the incumbent's size, or the budget) finds counterexamples, and usually
ends the search at once. If it runs out of work, it takes turns with queries at lesser radii, which
raise the lower bound, and the limit on work doubles. Every query that finishes is a whole proof.
"""

import numpy as np

from standoff._core.jit import entry, kernel, now
from standoff._core.structs import pointer_to, struct
from standoff._domains.rules import L0, LINF
from standoff._families.linear.solve.branch_and_bound import (
    FALSIFIED,
    GAP,
    OUT_OF_WORK,
    VERIFIED,
    Search,
    must_stop,
    shrink_incumbent,
    verify,
)
from standoff._families.linear.subproblem import (
    Subproblem,
    deficit,
    is_target,
    load_row,
    vote_scores,
)
from standoff._search.proof_buffer import NO_NEWS, has_room, keep
from standoff._search.radius import next_radius, next_step
from standoff._search.stopping import DECIDED, FINISHED, OUT_OF_MEMORY, OUT_OF_TIME, PAST_BUDGET

_FIRST_WORK = 3e6


@struct
class Answers:
    offers_ties: bool  # propose a point that only a tie or rounding would let through
    timeout: float
    lower: np.ndarray
    found: np.ndarray
    perturbations: np.ndarray
    stop: np.ndarray
    seconds: np.ndarray
    proof_ends: np.ndarray


@entry
def search_rows(subproblem: Subproblem, search: Search, answers: Answers, first: int) -> int:
    """Search from the row `first` on, while `kept` has room. Return where it got to."""
    p, s, a = pointer_to(subproblem), pointer_to(search), pointer_to(answers)
    for row in range(first, len(a.lower)):
        if s.relaxation.halt[0] or not has_room(s.kept, s.draft):
            return row
        started = now()
        s.deadline = started + a.timeout
        load_row(p, row)
        a.stop[row] = _bracket(p, s)
        found, has_free_moves = s.upper < np.inf, p.norm in (L0, LINF)
        for k in range(len(p.scale)):
            has_free_moves |= p.missing[k] and s.incumbent[k] != 0
        if found and has_free_moves:
            shrink_incumbent(p, s)
        tied = a.offers_ties and 0 < s.tie_size < s.upper * (1 - 1e-3)
        for k in range(len(s.incumbent)):
            a.perturbations[row, k] = s.tied[k] if tied else s.incumbent[k] if found else 0.0
        a.lower[row], a.found[row] = s.lower, tied or found
        written = s.lower > 0 and p.fixed_target != p.label
        a.proof_ends[row, 0] = s.kept.step_count if written else NO_NEWS
        a.proof_ends[row, 1], a.seconds[row] = s.kept.weight_count, now() - started
    return len(a.lower)


@kernel
def _bracket(p: Subproblem, s: Search) -> int:
    """Look for clear counterexamples first. Only if their proof falls short, look for ties too."""
    s.lower, s.upper, s.tie_size, s.relaxation.work, s.too_deep = 0.0, np.inf, np.inf, 0.0, False
    s.cutoff = np.inf if s.budget < 0 else s.budget * PAST_BUDGET + 1e-100
    if p.norm == L0 and s.budget >= 0:
        s.cutoff = np.floor(s.budget) + 1
    (targets, guess), proof_start = _order_targets(p, s), (s.kept.step_count, s.kept.weight_count)
    for turn in range(2 if s.safety > 0 else 1):
        s.strict = turn == 0
        if s.lower < s.cutoff * (1 - 2 * GAP) and not _deepen(p, s, targets, guess, proof_start):
            return DECIDED if s.upper <= s.budget else OUT_OF_MEMORY if s.too_deep else OUT_OF_TIME
    return DECIDED if s.upper <= s.budget or s.lower > s.budget >= 0 else FINISHED


@kernel
def _order_targets(p: Subproblem, s: Search) -> tuple[int, float]:
    """Sort them by L2 distance to their boundary with the label. Return a count, and the least."""
    count, p.error_weight, guess = 0, 0.0, np.inf
    for target in range(p.classes):
        if not is_target(p, target):
            continue
        above, below = target, p.label
        for pair in range(len(p.winners)):
            for side in range(2):
                if p.pairs[pair, side] == target and p.pairs[pair, 1 - side] == p.label:
                    above, below, _ = vote_scores(p, pair, side)
        margin, square, numbers = deficit(p, above, below, False), 1e-290, len(p.scale)
        for k in range(len(p.low)):
            slope = p.slopes[above, k] - p.slopes[below, k]
            if k >= numbers and p.all_costs[p.row, k - numbers] == 0:
                margin -= slope
            square += (slope * p.scale[k] if k < numbers else slope) ** 2
        distance, at = margin / np.sqrt(square), count
        while at > 0 and s.distances[at - 1] > distance:
            s.targets[at], s.distances[at] = s.targets[at - 1], s.distances[at - 1]
            at -= 1
        s.targets[at], s.distances[at], count = target, distance, count + 1
        guess = min(guess, distance) if distance > 0 else guess
    return count, 1.0 if p.norm == L0 or not guess < 1e100 else guess


@kernel
def _deepen(p: Subproblem, s: Search, targets: int, guess: float, start: tuple[int, int]) -> bool:
    """Query until the cutoff is verified. Return False if time or memory ran out first."""
    # The step is a share of the way to `top`. At its greatest, a half, this is bisection.
    searched, step, work, last_work, at_cutoff = s.lower, 0.5, _FIRST_WORK, _FIRST_WORK, True
    while searched < s.cutoff:
        top, work_before = min(s.cutoff, 4 * max(searched, guess)), s.relaxation.work
        at_cutoff = at_cutoff or searched > top * (1 - GAP)
        radius = s.cutoff if at_cutoff else next_radius(searched, step * (top - searched), top)
        outcome = verify(p, s, targets, np.ceil(radius) if p.norm == L0 else radius, work)
        if outcome == VERIFIED:
            searched, proven = p.radius, min(p.radius, s.draft.weakest)
            if proven > s.lower:
                s.lower = proven
                keep(s.draft, s.kept, start[0], start[1])
            if not s.strict and s.lower < searched * (1 - 2 * GAP):
                # Rounding error grows with the radius, so some proofs have to end short of this.
                s.cutoff = min(1e6 * max(guess, s.lower), (s.lower + searched) / 2)
                s.cutoff, searched = np.floor(s.cutoff) if p.norm == L0 else s.cutoff, s.lower
                s.cutoff *= s.cutoff > 1e-9 * guess and s.lower < 1e5 * guess
        elif must_stop(s):
            return False
        if outcome == OUT_OF_WORK:
            work *= 2
        if not at_cutoff and outcome != FALSIFIED:
            spent = s.relaxation.work - work_before
            growth = spent / last_work if outcome == VERIFIED else np.inf
            step, last_work = min(0.5, next_step(step, growth, 4.0)), max(spent, _FIRST_WORK)
        at_cutoff = not at_cutoff
    return True
