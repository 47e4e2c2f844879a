"""One verification query, by depth-first branch and bound (Land and Doig, 1960).

A node is a leaf if its Lagrangian bound is over the radius. Otherwise it is split on a one-vs-one
vote that the relaxed solution loses, or on an option or integer that is fractional there. Rounding
that solution gives counterexamples, and each one lowers the radius.
"""

import numpy as np

from standoff._core.jit import kernel, now
from standoff._core.structs import struct
from standoff._domains.rules import L0, L2, LINF
from standoff._families.linear.decision_rule import DecisionRule
from standoff._families.linear.lagrangian import (
    aggregate,
    conjugate,
    cost_of,
    set_radius,
    tighten_bounds,
)
from standoff._families.linear.solve.relaxation import (
    Relaxation,
    fill_mean,
    generate_columns,
    is_refuted,
    new_relaxation,
    set_up,
    share,
)
from standoff._families.linear.subproblem import (
    LEAF,
    MAX_CONSTRAINTS,
    Subproblem,
    branch,
    changes_of,
    deficit,
    gain,
    go_to_root,
    may_win_vote,
    must_beat,
    open_lift,
    vote_scores,
    wins_tie,
)
from standoff._search.proof_buffer import ProofBuffer, new_proof_buffer, write, write_weight
from standoff._search.task import UNKNOWN
from standoff._search.vectors import dot

VERIFIED, OUT_OF_WORK, FALSIFIED = 0, 1, 2
GAP = 1e-5  # how far under a witness the proof may end, relative to it
_WINS, _LOSES = -1, -2
_AGAIN = -2  # in place of a step: the radius has fallen
_MOST_OUTWARD = 10

_NODE = np.dtype(
    [
        ("step", np.int64),
        ("value", np.float64),
        ("low", np.float64),  # the variable's range before the branch
        ("high", np.float64),
        ("second", np.bool_),  # the first child is done
        ("outward", np.int64),  # branches at the edge of the search box, down to here
    ],
    align=True,
)


@struct
class Search:
    """One thread's working memory."""

    relaxation: Relaxation
    targets: np.ndarray  # nearest first
    distances: np.ndarray  # an estimate for each
    votes: np.ndarray
    path: np.ndarray
    draft: ProofBuffer
    kept: ProofBuffer
    candidate: np.ndarray
    incumbent: np.ndarray  # the best witness
    tied: np.ndarray  # the least point that a tie or rounding may let through
    safety: float = 0.0  # the `error_weight` of a proof
    caution: float = 0.0  # and, negated, of a witness
    budget: float = 0.0  # negative for none
    deadline: float = 0.0
    strict: bool = True  # looking for witnesses, not ties
    lower: float = 0.0
    upper: float = 0.0
    upper_target: int = 0
    tie_size: float = 0.0
    cutoff: float = 0.0  # verifying this radius would finish the row
    too_deep: bool = False


def new_search(rule: DecisionRule, p: Subproblem, halt: np.ndarray) -> Search:
    constraints = rule.classes + len(rule.pairs) + len(p.lifts) + (p.max_changes > 0)
    constraints, variables = min(constraints, MAX_CONSTRAINTS), len(p.low)
    return Search(
        relaxation=new_relaxation(constraints, variables, halt),
        targets=np.empty(rule.classes, np.int64),
        distances=np.empty(rule.classes),
        votes=np.empty(rule.classes, np.int64),
        path=np.empty(4 * variables + len(rule.pairs) + (1 << 14), _NODE),
        draft=new_proof_buffer(1),
        kept=new_proof_buffer(2),
        candidate=np.zeros(variables),
        incumbent=np.zeros(variables),
        tied=np.zeros(variables),
    )


@kernel
def must_stop(s: Search) -> bool:
    return s.upper <= s.budget or s.too_deep or s.relaxation.halt[0] or now() > s.deadline


@kernel
def verify(p: Subproblem, s: Search, targets: int, radius: float, work: float) -> int:
    """Refute every target within the radius, into `draft`. A counterexample lowers the radius."""
    draft, path, work_limit = s.draft, s.path, s.relaxation.work + work
    draft.step_count, draft.weight_count, draft.weakest = 0, 0, np.inf
    set_radius(p, radius)
    for at in range(targets):
        p.target, depth = s.targets[at], 0
        write(draft, p.target)
        go_to_root(p)
        while True:
            if p.radius <= s.lower:
                return VERIFIED
            s.too_deep = depth == len(path)
            if s.relaxation.work > work_limit or must_stop(s):
                return OUT_OF_WORK
            node = path[depth]
            node.outward = path[depth - 1].outward if depth > 0 else 0
            node.step, node.second = _visit(p, s, depth), False
            if p.norm == LINF and p.radius < radius:  # with no cost to go by, bisection is faster
                return FALSIFIED
            if node.step == _AGAIN:
                continue
            if node.step > LEAF:
                write(draft, node.step)
                if not node.step & 2:
                    write_weight(draft, node.value)
                    node.low, node.high = p.low[node.step // 4], p.high[node.step // 4]
            else:
                depth = _backtrack(p, path, depth)
                if depth < 0:
                    break
                node = path[depth]
                node.second = True
            branch(p, node.step, node.value, (node.step & 1) ^ node.second)
            depth += 1
    return VERIFIED


@kernel
def _backtrack(p: Subproblem, path: np.ndarray, leaf: int) -> int:
    """Undo branches up to the last one that has a child left. Return its depth, or -1."""
    for depth in range(leaf - 1, -1, -1):
        node = path[depth]
        if node.step & 2:
            p.winners[node.step // 4] = UNKNOWN
        else:
            p.low[node.step // 4], p.high[node.step // 4] = node.low, node.high
        if not node.second:
            return depth
    return -1


@kernel
def _visit(p: Subproblem, s: Search, depth: int) -> int:
    """Write a leaf for the node, or return the step that splits it."""
    r, radius = s.relaxation, p.radius
    r.work += 50 + 10 * len(p.low) + 2 * len(p.winners)
    if not (may_win_vote(p) and tighten_bounds(p)):
        write(s.draft, LEAF)
        return LEAF
    p.error_weight = -s.caution if s.strict else s.safety
    set_up(p, r, s.strict)
    # A rough solution is enough to choose a vote to branch on.
    for stage in range(0 if len(p.winners) else 1, 2):
        generate_columns(p, r, GAP / 4 if stage else 0.03)
        if is_refuted(p, r) or not r.feasible:
            return _write_leaf(p, s, depth)
        fill_mean(r)
        step = _classify(p, s, r.mean) if len(p.winners) else _WINS
        if step >= 0:
            return step
    _round(p, r.mean, s.candidate)
    step = _most_fractional(p, s, depth)
    broken = _broken_rule(p, s.candidate)
    if step == LEAF and 0 <= broken < len(p.lifts) and open_lift(p, broken) >= 0:
        step, s.path[depth].value = 4 * open_lift(p, broken), 0.0
    if (step == LEAF and not s.strict and broken < 0) or _wins(p, s, s.candidate):
        _update_incumbent(p, s, s.candidate)
    for row in range(2 if r.size == 1 and step != LEAF else 0):
        if share(r, row) > 0 and _wins(p, s, r.points[r.basis[row]]):
            _update_incumbent(p, s, r.points[r.basis[row]])
    if is_refuted(p, r):
        return _write_leaf(p, s, depth)
    if p.radius < radius:
        return _AGAIN
    return step if step != LEAF else _write_leaf(p, s, depth)


@kernel
def _most_fractional(p: Subproblem, s: Search, depth: int) -> int:
    """Return a step that cuts off the relaxed solution; LEAF if that is as good as a point."""
    r, step, greatest = s.relaxation, LEAF, 0.0
    counts = p.norm == L0 or 0 < p.max_changes < changes_of(p, r.mean)
    for k in range(len(r.mean)):
        mean, priority, value, side = r.mean[k], 0.0, np.floor(r.mean[k]), 0
        if k >= len(p.scale):
            priority = 1e30 * min(mean, 1 - mean) * (1e-12 < mean < 1 - 1e-12)
            value, side = 0.0, int(mean > 0.5)
        elif p.integer[k] and abs(mean - np.rint(mean)) > 1e-13 * abs(mean):
            priority, side = abs(mean - np.rint(mean)) / p.scale[k], int(mean - value > 0.5)
        if counts and k < len(p.scale) and mean != 0:
            unmoved = 0.0
            for row in range(r.size + 1):
                if share(r, row) > 0 and r.points[r.basis[row], k] == 0:
                    unmoved += share(r, row)
            if unmoved > 0:
                priority, side = 1e30 * (1 - unmoved + 1e-15), int(mean > 0)
                value = _beside_zero(p, k, mean)
        if priority > greatest:
            step, greatest, s.path[depth].value = 4 * k + side, priority, value
    return step


@kernel
def _beside_zero(p: Subproblem, k: int, direction: float) -> float:
    """Return the value that splits off the moves in this direction."""
    return 0.0 if direction > 0 else -1.0 if p.integer[k] else -5e-324


@kernel
def _write_leaf(p: Subproblem, s: Search, depth: int) -> int:
    """Write the best multipliers as a leaf, and note what they prove with rounding against us.

    They may fail only because the node goes on beyond the search box. Then branch there instead.
    """
    r, draft, node, count = s.relaxation, s.draft, s.path[depth], 0
    for at in range(r.size):
        r.multipliers[at] *= 1e-150 < r.multipliers[at] < 1e150
        count += r.multipliers[at] > 0
    p.error_weight, with_cost = s.safety, r.bounds_cost and p.norm != LINF
    rhs = aggregate(p, r.constraints[: r.size], r.multipliers)
    bound = rhs - conjugate(p, with_cost, p.tight_low, p.tight_high)
    if not bound > (p.max_cost * (1 + 1e-10) if with_cost else 1e-270):
        for k in range(len(p.scale)):
            moved = p.point[k]
            # A number with no search range matters only through rounding, which no branch mends.
            if not r.low[k] <= moved <= r.high[k] and max(-r.low[k], r.high[k]) > 0:
                if (p.norm == L0 or p.charge > 0) and p.low[k] <= 0 <= p.high[k]:
                    node.value = _beside_zero(p, k, moved)
                    return 4 * k + int(moved > 0)
                if node.outward < (_MOST_OUTWARD if p.radius < np.inf else 3):
                    node.outward += 1
                    node.value = r.high[k] if moved > 0 else r.low[k] - p.integer[k]
                    return 4 * k + int(moved < 0)
        bound = bound * (1 - 1e-9) if with_cost and bound > 0 else 0.0
        size = np.sqrt(bound) if p.norm == L2 else np.ceil(bound - 1e-8) if p.norm == L0 else bound
        draft.weakest = min(draft.weakest, size)
    write(draft, LEAF - count)
    for at in range(r.size):
        if r.multipliers[at] > 0:
            write(draft, r.constraints[at])
            write_weight(draft, r.multipliers[at])
    return LEAF


@kernel
def _margin(p: Subproblem, scores: tuple[int, int, bool], point: np.ndarray) -> float:
    above, below, tie_suffices = scores
    return gain(p, above, below, point) - deficit(p, above, below, tie_suffices)


@kernel
def _wins(p: Subproblem, s: Search, point: np.ndarray) -> bool:
    return _broken_rule(p, point) < 0 and _classify(p, s, point) == _WINS


@kernel
def _broken_rule(p: Subproblem, point: np.ndarray) -> int:
    """Return a rule that a point breaks, by more than the simplex method's rounding; or -1."""
    for rule in range(len(p.lifts)):
        slopes, margin = p.slopes[p.first_rule + rule], p.scores[p.row, p.first_rule + rule]
        size, is_lifted = abs(margin), False
        for k in range(len(point)):
            margin, size = margin + slopes[k] * point[k], size + abs(slopes[k] * point[k])
            is_lifted |= p.lifts[rule, k] and point[k] != 0
        if margin + 1e-10 * size + p.score_errors[p.row, p.first_rule + rule] < 0 and not is_lifted:
            return rule
    return len(p.lifts) if 0 < p.max_changes < changes_of(p, point) else -1


@kernel
def _classify(p: Subproblem, s: Search, point: np.ndarray) -> int:
    """Return _WINS if the target does at this point; else a vote to branch on; else _LOSES."""
    votes, wins = s.votes, True
    for other in range(p.classes):
        votes[other] = 0
    for pair in range(len(p.winners)):
        for side in range(2):
            own = p.pairs[pair, side]
            if own == p.target:
                votes[own] += _margin(p, vote_scores(p, pair, side), point) >= 0
            elif must_beat(p, own):
                votes[own] += _margin(p, vote_scores(p, pair, 1 - side), point) < 0
    for other in range(p.classes):
        if must_beat(p, other):
            ahead, tie = votes[p.target] - votes[other], wins_tie(p, other)
            if ahead == 0 and p.ranked:
                tie = _margin(p, (p.target, other, tie), point) >= 0
            votes[other] = not (ahead > 0 or (ahead == 0 and tie))  # from here on: it is unbeaten
            wins = wins and votes[other] == 0
    margins = 4 * p.classes if len(p.winners) or p.fixed_target != UNKNOWN else 2
    s.relaxation.work += margins * len(point)
    return _WINS if wins else _farthest_vote(p, votes, point)


@kernel
def _farthest_vote(p: Subproblem, unbeaten: np.ndarray, point: np.ndarray) -> int:
    """Of the lost votes that would help, return the step that first concedes the farthest."""
    step, farthest = _LOSES, -1.0
    for pair in range(len(p.winners)):
        for side in range(2 if p.winners[pair] == UNKNOWN else 0):
            loser = p.pairs[pair, 1 - side]
            if p.pairs[pair, side] == p.target or (must_beat(p, loser) and unbeaten[loser]):
                slopes = p.slopes[p.classes * p.ranked + pair]
                margin = _margin(p, vote_scores(p, pair, side), point)
                distance = -margin / np.sqrt(dot(slopes, slopes) + 1e-290)
                if margin < 0 and distance > farthest:
                    step, farthest = 4 * pair + 2 + (1 - side), distance
    return step


@kernel
def _update_incumbent(p: Subproblem, s: Search, point: np.ndarray) -> None:
    """Keep a point that wins or ties, if it is within the radius, and lower the radius."""
    cost = cost_of(p, point)
    size = np.sqrt(cost) if p.norm == L2 else cost
    cutoff = size if p.norm == L0 else size * (1 - GAP)
    if cutoff < p.radius * (1 - GAP / 4):
        if s.strict:
            s.upper, s.upper_target = size, p.target
        else:
            s.tie_size = size
        for k in range(len(point)):
            (s.incumbent if s.strict else s.tied)[k] = point[k]
        s.cutoff = cutoff
        set_radius(p, cutoff)


@kernel
def _round(p: Subproblem, relaxed: np.ndarray, point: np.ndarray) -> None:
    """Put in `point` the allowed one that is nearest to the relaxed solution."""
    starts = p.group_starts
    for k in range(len(p.scale)):
        point[k] = np.rint(relaxed[k]) if p.integer[k] else relaxed[k]
    for group in range(len(starts) - 1):
        best = starts[group]
        for k in range(starts[group], starts[group + 1]):
            point[k], best = 0.0, k if relaxed[k] > relaxed[best] else best
        point[best] = 1.0
    _zero_missing(p, point)


@kernel
def _zero_missing(p: Subproblem, point: np.ndarray) -> None:
    for k in range(len(p.scale)):
        if p.present[k] >= 0 and point[p.present[k]] == 0:
            point[k] = 0.0


@kernel
def shrink_incumbent(p: Subproblem, s: Search) -> None:
    """Undo the free moves that the flip does not need: by column, and then by bisection."""
    r, best, trial, starts = s.relaxation, s.incumbent, s.candidate, p.group_starts
    p.error_weight, p.target, work_limit = -s.caution, s.upper_target, r.work + 2e7
    numbers, groups = len(p.scale), len(starts) - 1
    for column in range(groups + numbers):
        if r.work > work_limit:
            break
        for k in range(len(best)):
            trial[k] = best[k]
        if column < groups:
            for k in range(starts[column], starts[column + 1]):
                trial[k] = p.all_costs[p.row, k - numbers] == 0
        else:
            trial[column - groups] = 0.0
        _keep_if_wins(p, s)
    start, lost, won = r.mean, 0.0, 1.0
    for k in range(len(best)):
        start[k] = trial[k] = best[k]
    for _ in range(24):
        middle = (lost + won) / 2
        for k in range(numbers):
            amount = abs(start[k]) * middle
            trial[k] = np.copysign(np.ceil(amount) if p.integer[k] else amount, start[k])
        lost, won = (lost, middle) if _keep_if_wins(p, s) else (middle, won)


@kernel
def _keep_if_wins(p: Subproblem, s: Search) -> bool:
    _zero_missing(p, s.candidate)
    wins = _wins(p, s, s.candidate)
    for k in range(len(s.incumbent) if wins else 0):
        s.incumbent[k] = s.candidate[k]
    return wins
