"""The subproblem for one target class: the least perturbation that meets its halfspace constraints.

A constraint says that one score is at least another: `gain(d) >= deficit`, with the rounding error
as a term on each side. Constraint `j < classes` ranks the target above class `j`. Constraint
`classes + k` holds one-vs-one classifier `k` to the vote that a branch has fixed for it. The
threat's own rules follow, each as a score that must be at least 0, and last `max_changes`.

A certificate is a branch-and-bound tree per target class, with Lagrange multipliers at the leaves:

    proof = (target, node) * targets
    node  = 4 * variable + side, node, node      takes a weight v: it is <= v, or > v; `side` first
          | 4 * pair + 2 + side, node, node      that side of the pair gets the vote; the other does
          | LEAF - count, constraint * count     takes `count` weights, the multipliers

An empty proof claims that no target outscores the label within the radius, even without integers.
"""

import numpy as np

from standoff._core.jit import add, kernel
from standoff._core.structs import struct
from standoff._search.task import UNKNOWN

LEAF = -1
MAX_CONSTRAINTS = 128  # in one leaf. The rounding error bounds count on it.


@struct
class Subproblem:
    # The threat. See `Variables`.
    norm: int
    columns: np.ndarray  # per number: its coordinate
    integer: np.ndarray
    group_starts: np.ndarray
    group_number: np.ndarray  # per group: the number whose states are its options, or -1
    present: np.ndarray  # per number: its option "present", or -1. "Missing" follows it.
    fixed_target: int  # UNKNOWN for an untargeted attack
    first_rule: int  # among the scores. After the rules' comes one that is always 0
    lifts: np.ndarray  # (rule, variable): the options under which a rule does not apply
    max_changes: int  # 0 for no limit
    # The decision rule.
    classes: int
    ranked: bool
    pairs: np.ndarray
    ties_to_last: bool
    tie_break_error: float
    # Per row. The limits, scales, `all_missing`, slopes and errors may be given just once.
    rows: np.ndarray
    rows_low: np.ndarray
    rows_high: np.ndarray
    labels: np.ndarray
    all_scales: np.ndarray
    all_costs: np.ndarray  # of the options
    all_missing: np.ndarray  # per number. The cost of filling one pays for any value.
    cost_steps: np.ndarray  # the lattice step of the costs, or 0
    all_slopes: np.ndarray  # (score, variable)
    all_errors: np.ndarray
    scores: np.ndarray  # with every variable at 0
    score_errors: np.ndarray
    score_steps: np.ndarray
    # The current row, and the current node of its tree.
    scale: np.ndarray
    slopes: np.ndarray
    errors: np.ndarray
    missing: np.ndarray
    winners: np.ndarray  # per pair: the side that gets its vote, or UNKNOWN
    low: np.ndarray
    high: np.ndarray
    tight_low: np.ndarray  # the part of that box that is within the radius
    tight_high: np.ndarray
    normal: np.ndarray  # of a weighted sum of constraints
    normal_error: np.ndarray
    point: np.ndarray
    row: int = 0
    label: int = 0
    target: int = 0
    error_weight: float = 1.0  # positive relaxes the constraints, for a proof; negative tightens
    charge: float = 0.0  # for each change, in the weighted sum of constraints
    radius: float = 0.0
    max_cost: float = 0.0  # within the radius


@kernel
def load_row(p: Subproblem, row: int) -> None:
    p.row, p.label = row, p.labels[row]
    p.scale = p.all_scales[min(row, len(p.all_scales) - 1)]
    p.missing = p.all_missing[min(row, len(p.all_missing) - 1)]
    p.slopes = p.all_slopes[min(row, len(p.all_slopes) - 1)]
    p.errors = p.all_errors[min(row, len(p.all_errors) - 1)]


@kernel
def go_to_root(p: Subproblem) -> None:
    """Undo every branch."""
    values, at = p.rows[p.row], min(p.row, len(p.rows_low) - 1)
    least, most, low, high, columns = p.rows_low[at], p.rows_high[at], p.low, p.high, p.columns
    for k in range(len(columns)):
        low[k] = least[columns[k]] - values[columns[k]]
        high[k] = most[columns[k]] - values[columns[k]]
    for k in range(len(columns), len(low)):
        low[k], high[k] = 0.0, 1.0 if p.all_costs[p.row, k - len(columns)] < np.inf else 0.0
    for pair in range(len(p.winners)):
        p.winners[pair] = UNKNOWN


@kernel
def branch(p: Subproblem, step: int, value: float, side: int) -> None:
    """Enter a child: fix a pair's vote, or keep a variable up to `value` (side 0) or above it."""
    k = step // 4
    if step & 2:
        p.winners[k] = side
    elif side == 0:
        p.high[k] = min(p.high[k], value)
    elif k >= len(p.scale) or p.integer[k]:
        p.low[k] = max(p.low[k], np.floor(value) + 1)
    else:
        # L0 has to tell 0 from the floats beside it. Anywhere else, the children share their end.
        p.low[k] = max(p.low[k], 5e-324 if value == 0 else 0.0 if value == -5e-324 else value)


@kernel
def is_target(p: Subproblem, other: int) -> bool:
    return other != p.label and p.fixed_target in (UNKNOWN, other)


@kernel
def must_beat(p: Subproblem, other: int) -> bool:
    """An untargeted attack needs its class ahead of the label only; a targeted one, of all."""
    return other != p.target and (other == p.label or p.fixed_target != UNKNOWN)


@kernel
def wins_tie(p: Subproblem, other: int) -> bool:
    return (p.target < other) != p.ties_to_last


@kernel
def _vote_margin(p: Subproblem, other: int) -> int:
    """Return the most votes by which the target can still beat this class."""
    margin = 0
    for pair in range(len(p.winners)):
        side = p.winners[pair]
        if side == UNKNOWN:
            margin += p.pairs[pair, 0] == p.target or p.pairs[pair, 1] == p.target
        else:
            margin += (p.pairs[pair, side] == p.target) - (p.pairs[pair, side] == other)
    return margin


@kernel
def may_win_vote(p: Subproblem) -> bool:
    for other in range(p.classes if len(p.winners) else 0):
        if must_beat(p, other) and _vote_margin(p, other) + (p.ranked or wins_tie(p, other)) <= 0:
            return False
    return True


@kernel
def is_implied(p: Subproblem, constraint: int) -> bool:
    """Say whether every counterexample in this node meets the constraint."""
    if constraint < p.classes:
        return p.ranked and must_beat(p, constraint) and _vote_margin(p, constraint) <= 0
    rule = rule_of(p, constraint)
    if rule < 0:
        return p.winners[constraint - p.classes] != UNKNOWN
    return (
        open_lift(p, rule) < 0
        if rule < len(p.lifts)
        else rule == len(p.lifts) and p.max_changes > 0
    )


@kernel
def rule_of(p: Subproblem, constraint: int) -> int:
    """Return a constraint's place among the rules. The model's are before, and the count after."""
    return constraint - p.classes - len(p.winners)


@kernel
def open_lift(p: Subproblem, rule: int) -> int:
    """Return an option that would lift a rule and is within the radius, or -1."""
    for k in range(len(p.scale), len(p.low)):
        if p.lifts[rule, k] and p.tight_high[k] > 0:
            return k
    return -1


@kernel
def is_change(p: Subproblem, k: int) -> bool:
    """Say whether a variable other than 0 is a change. A filled number's is that of its state."""
    return not p.missing[k] if k < len(p.scale) else p.all_costs[p.row, k - len(p.scale)] > 0


@kernel
def changes_of(p: Subproblem, point: np.ndarray) -> int:
    count = 0
    for k in range(len(point)):
        count += point[k] != 0 and is_change(p, k)
    return count


@kernel
def error_weight_of(p: Subproblem, score: int) -> float:
    """A witness may lie right on a rule, which an equation leaves no way to avoid."""
    return max(p.error_weight, 0.0) if p.first_rule <= score < len(p.slopes) - 1 else p.error_weight


@kernel
def vote_scores(p: Subproblem, pair: int, side: int) -> tuple[int, int, bool]:
    own, zero = p.classes * p.ranked + pair, len(p.slopes) - 1
    return (own, zero, False) if side == 0 else (zero, own, True)


@kernel
def constraint_scores(p: Subproblem, constraint: int) -> tuple[int, int, bool]:
    """Return the score that must be above, the one below, and whether a tie is enough."""
    if constraint < p.classes:
        return p.target, constraint, wins_tie(p, constraint)
    if rule_of(p, constraint) >= 0:  # for the count, which is no score, both are the 0
        return p.first_rule + rule_of(p, constraint), len(p.slopes) - 1, True
    return vote_scores(p, constraint - p.classes, p.winners[constraint - p.classes])


@kernel
def deficit(p: Subproblem, above: int, below: int, tie_suffices: bool) -> float:
    """Return what the perturbation must add to one score's margin over another."""
    scores, errors = p.scores[p.row], p.score_errors[p.row]
    tie = p.score_steps[p.row] * (-0.5 if tie_suffices else 0.5)
    tie *= not p.first_rule <= above < len(p.slopes) - 1
    error = error_weight_of(p, above) * (errors[above] + errors[below])
    return scores[below] - scores[above] + tie - error


@kernel
def right_hand_side(p: Subproblem, constraint: int) -> float:
    if rule_of(p, constraint) == len(p.lifts):
        return -p.max_changes - 1e-7
    above, below, tie_suffices = constraint_scores(p, constraint)
    rhs = deficit(p, above, below, tie_suffices)
    if constraint < p.classes and p.tie_break_error > 0 and p.error_weight > 0:
        magnitude = min(_magnitude(p, above), _magnitude(p, below))
        rhs -= p.error_weight * p.tie_break_error * (1 + magnitude) ** 2
    return rhs


@kernel
def _magnitude(p: Subproblem, score: int) -> float:
    total = abs(p.scores[p.row, score])
    for k in range(len(p.low)):
        if p.slopes[score, k] != 0:
            total += abs(p.slopes[score, k]) * max(-p.tight_low[k], p.tight_high[k])
    return total


@kernel
def gain(p: Subproblem, above: int, below: int, point: np.ndarray) -> float:
    first, second, own, others = p.slopes[above], p.slopes[below], p.errors[above], p.errors[below]
    total = error = 0.0
    for k in range(len(point)):
        total = add(total, (first[k] - second[k]) * point[k])
        error = add(error, (own[k] + others[k]) * abs(point[k]))
    return total + error_weight_of(p, above) * error


@kernel
def left_hand_side(p: Subproblem, constraint: int, point: np.ndarray) -> float:
    if rule_of(p, constraint) == len(p.lifts):
        return -1.0 * changes_of(p, point)
    above, below, _ = constraint_scores(p, constraint)
    return gain(p, above, below, point)


@kernel
def load_halfspace(p: Subproblem) -> float:
    """State "the target outscores the label" as `normal @ d >= rhs`, and return `rhs`.

    Here `d`, and its box `tight_low <= d <= tight_high`, are in units of the scale.
    """
    first, second = p.slopes[p.target], p.slopes[p.label]
    own, others, error_weight = p.errors[p.target], p.errors[p.label], p.error_weight
    scale, normal, low, high = p.scale, p.normal, p.low, p.high
    tight_low, tight_high = p.tight_low, p.tight_high
    for k in range(len(scale)):
        slope, error = first[k] - second[k], error_weight * (own[k] + others[k])
        # Where the error outweighs the slope, a move either way may help: take the longer way.
        reverse = (error > abs(slope)) & ((-low[k] > high[k]) == (slope >= 0))
        size = max(0.0, abs(slope) + error) * scale[k]
        normal[k] = size if (slope >= 0) != reverse else -size
        tight_low[k], tight_high[k] = low[k] / scale[k], high[k] / scale[k]
    return deficit(p, p.target, p.label, False)
