"""The search for one row from start to end, and the kernel that Python calls on a block."""

import numpy as np

from standoff._core.jit import entry, kernel, now
from standoff._core.structs import pointer_to, struct
from standoff._domains.rules import L0, LINF
from standoff._families.linear.solve.state import Search
from standoff._families.linear.solve.tree import DONE, OUT_OF_WORK, must_stop, prove
from standoff._families.linear.solve.witness import CLOSE, trim
from standoff._families.linear.subproblem import Contest, duel_scores, gap, is_rival, load
from standoff._search.proof_buffer import NO_NEWS, has_room, keep
from standoff._search.stopping import DECIDED, FINISHED, OUT_OF_MEMORY, OUT_OF_TIME, PAST_BUDGET


@struct
class Answers:
    offers_ties: bool  # propose a point that only a tie or rounding would let through
    proves: bool
    lower: np.ndarray
    found: np.ndarray
    choices: np.ndarray
    stop: np.ndarray
    seconds: np.ndarray
    proof_ends: np.ndarray


@entry
def search_rows(contest: Contest, search: Search, answers: Answers, first: int) -> int:
    """Search from the row `first` on, while `kept` has room. Return where it got to."""
    c, s, a = pointer_to(contest), pointer_to(search), pointer_to(answers)
    for row in range(first, len(a.lower)):
        if s.halt[0] or not has_room(s.kept, s.draft):
            return row
        started = now()
        s.deadline = started + s.timeout
        load(c, row)
        a.stop[row] = _bracket(c, s, a.proves)
        if s.upper < np.inf and (c.norm in (L0, LINF) or _fills(c, s.best)):
            trim(c, s)
        tied = a.offers_ties and 0 < s.tie < s.upper * (1 - 1e-3)
        for k in range(len(s.best)):
            a.choices[row, k] = s.tied[k] if tied else s.best[k] if s.upper < np.inf else 0.0
        a.lower[row], a.found[row] = s.lower, tied or s.upper < np.inf
        written = s.lower > 0 and c.target != c.label
        a.proof_ends[row, 0] = s.kept.step_count if written else NO_NEWS
        a.proof_ends[row, 1], a.seconds[row] = s.kept.weight_count, now() - started
    return len(a.lower)


@kernel
def _fills(c: Contest, point: np.ndarray) -> bool:
    fills = False
    for k in range(len(c.scale)):
        fills |= c.is_free[k] and point[k] != 0
    return fills


@kernel
def _bracket(c: Contest, s: Search, proves: bool) -> int:
    """Look for clear wins first. Only if their proof falls short, look for ties too."""
    s.lower, s.upper, s.tie, s.work, s.crowded = 0.0, np.inf, np.inf, 0.0, False
    s.cutoff = np.inf if s.budget < 0 else s.budget * PAST_BUDGET + 1e-100
    if c.norm == L0 and s.budget >= 0:
        s.cutoff = np.floor(s.budget) + 1
    rivals, steps, weights = _list_rivals(c, s), s.kept.step_count, s.kept.weight_count
    for turn in range(2 if proves else 1):
        s.strict = turn == 0
        if s.lower < s.cutoff * (1 - 2 * CLOSE) and not _exhaust(c, s, rivals, steps, weights):
            return DECIDED if s.upper <= s.budget else OUT_OF_MEMORY if s.crowded else OUT_OF_TIME
    return DECIDED if s.upper <= s.budget or s.lower > s.budget >= 0 else FINISHED


@kernel
def _list_rivals(c: Contest, s: Search) -> int:
    """Order the rivals by the rough distance to their wall with the label."""
    count, c.lean, s.guess = 0, 0.0, np.inf
    for rival in range(c.classes):
        if not is_rival(c, rival):
            continue
        above, below = rival, c.label
        for duel in range(len(c.winners)):
            for side in range(2):
                if c.pairs[duel, side] == rival and c.pairs[duel, 1 - side] == c.label:
                    above, below, _ = duel_scores(c, duel, side)
        missing, square, numbers = gap(c, above, below, False), 1e-290, len(c.scale)
        for k in range(len(c.low)):
            slope = c.slopes[above, k] - c.slopes[below, k]
            if k >= numbers and c.all_costs[c.row, k - numbers] == 0:
                missing -= slope
            square += (slope * c.scale[k] if k < numbers else slope) ** 2
        distance, at = missing / np.sqrt(square), count
        while at > 0 and s.distances[at - 1] > distance:
            s.rivals[at], s.distances[at] = s.rivals[at - 1], s.distances[at - 1]
            at -= 1
        s.rivals[at], s.distances[at], count = rival, distance, count + 1
        s.guess = min(s.guess, distance) if distance > 0 else s.guess
    s.guess = 1.0 if c.norm == L0 or not s.guess < 1e100 else s.guess
    return count


@kernel
def _exhaust(c: Contest, s: Search, rivals: int, steps: int, weights: int) -> bool:
    """Take turns at the cutoff, which finds wins, and at a lesser radius, which raises the bound.

    Every finished pass is a whole proof. Return False if time or memory ran out first.
    """
    searched, stride, work, aims_high = s.lower, 0.5, 3e6, True
    while searched < s.cutoff:
        top = min(s.cutoff, 4 * max(searched, s.guess))
        aims_high = aims_high or searched > top * (1 - CLOSE)
        radius = s.cutoff if aims_high else searched + stride * (top - searched)
        outcome = prove(c, s, rivals, np.ceil(radius) if c.norm == L0 else radius, work)
        if outcome == DONE:
            searched, proven = c.radius, min(c.radius, s.draft.weakest)
            if proven > s.lower:
                s.lower = proven
                keep(s.draft, s.kept, steps, weights)
            if not s.strict and s.lower < searched * (1 - 2 * CLOSE):
                # Rounding grows with the change, so some claims have to end short of this.
                s.cutoff = min(1e6 * max(s.guess, s.lower), (s.lower + searched) / 2)
                s.cutoff, searched = np.floor(s.cutoff) if c.norm == L0 else s.cutoff, s.lower
                s.cutoff *= s.cutoff > 1e-9 * s.guess and s.lower < 1e5 * s.guess
            stride = min(0.5, 2 * stride)
        elif must_stop(s) or s.crowded:
            return False
        elif outcome == OUT_OF_WORK:
            work, stride = 2 * work, stride if aims_high else stride / 4
        aims_high = not aims_high
    return True
