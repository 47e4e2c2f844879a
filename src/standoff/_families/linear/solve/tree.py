"""Branch and bound on duels, options and whole numbers, for one radius."""

import numpy as np

from standoff._core.jit import kernel, now
from standoff._domains.rules import L0, L2, LINF
from standoff._families.linear.prices import best_profit, narrow, set_radius, split
from standoff._families.linear.solve.relax import fill_mean, is_refuted, set_up, share, tighten
from standoff._families.linear.solve.state import Search
from standoff._families.linear.solve.witness import CLOSE, WINS, judge, round_mean, take
from standoff._families.linear.subproblem import LEAF, Contest, add_up, may_win, open_box
from standoff._search.proof_buffer import write, write_weight
from standoff._search.task import UNKNOWN

DONE, OUT_OF_WORK, WITNESSED = 0, 1, 2
_AGAIN = -2  # in place of a step: the radius has been drawn in
_MOST_OUTWARD = 10


@kernel
def must_stop(s: Search) -> bool:
    return s.upper <= s.budget or s.halt[0] or now() > s.deadline


@kernel
def prove(c: Contest, s: Search, rivals: int, radius: float, work: float) -> int:
    """Refute every win under the radius, into `draft`. A win on the way lowers the radius."""
    draft, frames, s.work_limit = s.draft, s.frames, s.work + work
    draft.step_count, draft.weight_count, draft.weakest = 0, 0, np.inf
    set_radius(c, radius)
    for at in range(rivals):
        c.rival, depth = s.rivals[at], 0
        write(draft, c.rival)
        open_box(c)
        while True:
            if c.radius <= s.lower:
                return DONE
            if s.work > s.work_limit or must_stop(s):
                return OUT_OF_WORK
            if depth == len(frames):
                s.crowded = True
                return OUT_OF_WORK
            frame = frames[depth]
            frame.outward = frames[depth - 1].outward if depth > 0 else 0
            frame.step, frame.second = _examine(c, s, depth), False
            if c.norm == LINF and c.radius < radius:  # with no cost to go by, bisection is faster
                return WITNESSED
            if frame.step == _AGAIN:
                continue
            if frame.step > LEAF:
                write(draft, frame.step)
                if not frame.step & 2:
                    write_weight(draft, frame.value)
                    frame.low, frame.high = c.low[frame.step // 4], c.high[frame.step // 4]
            else:
                depth -= 1
                while depth >= 0 and frames[depth].second:
                    _leave(c, s, depth)
                    depth -= 1
                if depth < 0:
                    break
                _leave(c, s, depth)
                frame = frames[depth]
                frame.second = True
            side = (frame.step & 1) ^ frame.second
            if frame.step & 2:
                c.winners[frame.step // 4] = side
            else:
                split(c, frame.step // 4, frame.value, side)
            depth += 1
    return DONE


@kernel
def _leave(c: Contest, s: Search, depth: int) -> None:
    frame = s.frames[depth]
    if frame.step & 2:
        c.winners[frame.step // 4] = UNKNOWN
    else:
        c.low[frame.step // 4], c.high[frame.step // 4] = frame.low, frame.high


@kernel
def _examine(c: Contest, s: Search, depth: int) -> int:
    """Write a leaf for the case, or return the step that splits it."""
    s.work += 50 + 10 * len(c.low) + 2 * len(c.winners)
    if not (may_win(c) and narrow(c)):
        write(s.draft, LEAF)
        return LEAF
    c.lean, m, radius = -s.caution if s.strict else s.safety, s.mixture, c.radius
    set_up(c, s)
    # A rough mixture is enough to choose a duel by.
    for stage in range(0 if len(c.winners) else 1, 2):
        tighten(c, s, CLOSE / 4 if stage else 0.03)
        if is_refuted(c, s) or not m.priced:
            return _close(c, s, depth)
        fill_mean(s)
        step = judge(c, s, s.mean) if len(c.winners) else WINS
        if step >= 0:
            return step
    round_mean(c, s)
    step = _most_mixed(c, s, depth)
    if (step == LEAF and not s.strict) or judge(c, s, s.candidate) == WINS:
        take(c, s, s.candidate)
    for row in range(2 if m.walls == 1 and step != LEAF else 0):
        if share(s, row) > 0 and judge(c, s, m.points[m.basis[row]]) == WINS:
            take(c, s, m.points[m.basis[row]])
    if is_refuted(c, s):
        return _close(c, s, depth)
    if c.radius < radius:
        return _AGAIN
    return step if step != LEAF else _close(c, s, depth)


@kernel
def _most_mixed(c: Contest, s: Search, depth: int) -> int:
    """Return a step that the mixture lies on both sides of; LEAF if it is as good as a point."""
    m, step, greatest, frame = s.mixture, LEAF, 0.0, s.frames[depth]
    for k in range(len(s.mean)):
        mean, mapped_scores, value, side = s.mean[k], 0.0, np.floor(s.mean[k]), 0
        if k >= len(c.scale):
            mapped_scores = 1e30 * min(mean, 1 - mean) * (1e-12 < mean < 1 - 1e-12)
            value = 0.0
            side = int(mean > 0.5)
        elif c.whole[k] and abs(mean - np.rint(mean)) > 1e-13 * abs(mean):
            mapped_scores, side = abs(mean - np.rint(mean)) / c.scale[k], int(mean - value > 0.5)
        if c.norm == L0 and k < len(c.scale) and mean != 0:
            unmoved = 0.0
            for row in range(m.walls + 1):
                unmoved += (
                    share(s, row) if share(s, row) > 0 and m.points[m.basis[row], k] == 0 else 0.0
                )
            if unmoved > 0:
                mapped_scores, side = 1e30 * (1 - unmoved + 1e-15), int(mean > 0)
                value = _beside_zero(c, k, mean)
        if mapped_scores > greatest:
            step, greatest, frame.value = 4 * k + side, mapped_scores, value
    return step


@kernel
def _beside_zero(c: Contest, k: int, direction: float) -> float:
    """Return the value that splits off the changes in this direction."""
    return 0.0 if direction > 0 else -1.0 if c.whole[k] else -5e-324


@kernel
def _close(c: Contest, s: Search, depth: int) -> int:
    """Write the best weights as a leaf, and note what they prove with rounding against us.

    They may fail only because the case goes on beyond the sought box. Then split it there.
    """
    m, draft, frame, count = s.mixture, s.draft, s.frames[depth], 0
    for at in range(m.walls):
        s.weights[at] *= 1e-150 < s.weights[at] < 1e150
        count += s.weights[at] > 0
    c.lean, priced = s.safety, s.bound_is_priced and c.norm != LINF
    bound = add_up(c, s.walls[: m.walls], s.weights) - best_profit(
        c, priced, c.near_low, c.near_high
    )
    if not bound > (c.allowance * (1 + 1e-10) if priced else 1e-270):
        for k in range(len(c.scale)):
            moved = c.point[k]
            if not s.sought_low[k] <= moved <= s.sought_high[k] and _is_steep(c, s, k):
                if c.norm == L0 and c.low[k] <= 0 <= c.high[k]:
                    frame.value = _beside_zero(c, k, moved)
                    return 4 * k + int(moved > 0)
                if frame.outward < (_MOST_OUTWARD if c.radius < np.inf else 3):
                    frame.outward += 1
                    frame.value = s.sought_high[k] if moved > 0 else s.sought_low[k] - c.whole[k]
                    return 4 * k + int(moved < 0)
        bound = bound * (1 - 1e-9) if priced and bound > 0 else 0.0
        size = np.sqrt(bound) if c.norm == L2 else np.ceil(bound - 1e-8) if c.norm == L0 else bound
        draft.weakest = min(draft.weakest, size)
    write(draft, LEAF - count)
    for at in range(m.walls):
        if s.weights[at] > 0:
            write(draft, s.walls[at])
            write_weight(draft, s.weights[at])
    return LEAF


@kernel
def _is_steep(c: Contest, s: Search, k: int) -> bool:
    """A number that matters only through rounding cannot be split into shape."""
    return max(-s.sought_low[k], s.sought_high[k]) > 0
