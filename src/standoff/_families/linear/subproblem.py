"""One rival's bid to win an `DecisionRule` with linear scores, and what a proof of its failure is.

A *wall* says that one score is at least level with another. It is a tie-break against a class,
numbered as that class, or a duel that has been decided, numbered from `classes` up.

    proof = (rival, node) * rivals
    node  = 4 * variable + side, node, node      takes a weight v: it is <= v, or > v; `side` first
          | 4 * duel + 2 + side, node, node      that side of the duel wins; the other does
          | LEAF - count, wall * count           takes `count` weights

An empty proof claims that no rival's one wall is within reach, whatever is whole.
"""

import numpy as np

from standoff._core.jit import add, kernel
from standoff._core.structs import struct
from standoff._search.task import UNKNOWN

LEAF = -1
MAX_CONSTRAINTS = 128  # in one leaf. The error bounds count on it.


@struct
class Contest:
    # The threat. See `Variables`.
    norm: int
    columns: np.ndarray  # per number: its coordinate
    scale: np.ndarray
    whole: np.ndarray
    group_starts: np.ndarray
    gated: np.ndarray  # per group: the number that can move only with its first option, or -1
    gates: np.ndarray  # per number: that option, or -1
    # The election.
    classes: int
    ranked: bool
    pairs: np.ndarray
    ties_to_last: bool
    squash: float
    target: int
    # Per row. The limits, slopes and errors may be given just once.
    rows: np.ndarray
    rows_low: np.ndarray
    rows_high: np.ndarray
    labels: np.ndarray
    all_costs: np.ndarray  # of the options
    free: np.ndarray  # the numbers that are blank, whose filling pays for any value
    cost_grains: np.ndarray
    all_slopes: np.ndarray  # (score, variable)
    all_errors: np.ndarray
    scores: np.ndarray  # with every variable at 0
    score_errors: np.ndarray
    score_grains: np.ndarray
    # The row in hand, and the case.
    slopes: np.ndarray
    errors: np.ndarray
    winners: np.ndarray  # per duel: the side that wins, or UNKNOWN
    is_free: np.ndarray
    low: np.ndarray
    high: np.ndarray
    near_low: np.ndarray  # the part of that box that is within the radius
    near_high: np.ndarray
    pull: np.ndarray  # the weighted sum of some walls' slopes
    error_factor: np.ndarray  # and of their errors
    point: np.ndarray
    row: int = 0
    label: int = 0
    rival: int = 0
    lean: float = 1.0  # how many times the errors go the attacker's way; negative for a witness
    radius: float = 0.0
    allowance: float = 0.0  # the greatest cost within the radius


@kernel
def load(c: Contest, row: int) -> None:
    c.row, c.label = row, c.labels[row]
    c.is_free = c.free[min(row, len(c.free) - 1)]
    c.slopes = c.all_slopes[min(row, len(c.all_slopes) - 1)]
    c.errors = c.all_errors[min(row, len(c.all_errors) - 1)]


@kernel
def open_box(c: Contest) -> None:
    """Undo every split."""
    values, at = c.rows[c.row], min(c.row, len(c.rows_low) - 1)
    least, most, low, high, columns = c.rows_low[at], c.rows_high[at], c.low, c.high, c.columns
    for k in range(len(columns)):
        low[k] = least[columns[k]] - values[columns[k]]
        high[k] = most[columns[k]] - values[columns[k]]
    for k in range(len(columns), len(low)):
        low[k], high[k] = 0.0, 1.0 if c.all_costs[c.row, k - len(columns)] < np.inf else 0.0
    for duel in range(len(c.winners)):
        c.winners[duel] = UNKNOWN


@kernel
def is_rival(c: Contest, other: int) -> bool:
    return other != c.label and c.target in (UNKNOWN, other)


@kernel
def is_opponent(c: Contest, other: int) -> bool:
    """Say whether the rival has to finish ahead of this class."""
    return other != c.rival and (other == c.label or c.target != UNKNOWN)


@kernel
def takes_tie(c: Contest, other: int) -> bool:
    return (c.rival < other) != c.ties_to_last


@kernel
def spare_votes(c: Contest, other: int) -> int:
    """Return the most votes by which the rival can still lead this class."""
    spare = 0
    for duel in range(len(c.winners)):
        side = c.winners[duel]
        if side == UNKNOWN:
            spare += c.pairs[duel, 0] == c.rival or c.pairs[duel, 1] == c.rival
        else:
            spare += (c.pairs[duel, side] == c.rival) - (c.pairs[duel, side] == other)
    return spare


@kernel
def may_win(c: Contest) -> bool:
    for other in range(c.classes if len(c.winners) else 0):
        if is_opponent(c, other) and spare_votes(c, other) + (c.ranked or takes_tie(c, other)) <= 0:
            return False
    return True


@kernel
def is_wall(c: Contest, wall: int) -> bool:
    """Say whether every flip in this case has to cross the wall."""
    if wall < c.classes:
        return c.ranked and is_opponent(c, wall) and spare_votes(c, wall) <= 0
    return c.winners[wall - c.classes] != UNKNOWN


@kernel
def duel_scores(c: Contest, duel: int, side: int) -> tuple[int, int, bool]:
    own, zero = c.classes * c.ranked + duel, len(c.slopes) - 1
    return (own, zero, False) if side == 0 else (zero, own, True)


@kernel
def wall_scores(c: Contest, wall: int) -> tuple[int, int, bool]:
    """Return the score that must be above, the one below, and whether level is enough."""
    if wall < c.classes:
        return c.rival, wall, takes_tie(c, wall)
    return duel_scores(c, wall - c.classes, c.winners[wall - c.classes])


@kernel
def gap(c: Contest, above: int, below: int, level_will_do: bool) -> float:
    """Return how much the variables must add to one score's lead over another."""
    scores, errors = c.scores[c.row], c.score_errors[c.row]
    tie = c.score_grains[c.row] * (-0.5 if level_will_do else 0.5)
    return scores[below] - scores[above] + tie - c.lean * (errors[above] + errors[below])


@kernel
def need(c: Contest, wall: int) -> float:
    above, below, level_will_do = wall_scores(c, wall)
    needed = gap(c, above, below, level_will_do)
    if wall < c.classes and c.squash > 0 and c.lean > 0:
        needed -= c.lean * c.squash * (1 + min(_magnitude(c, above), _magnitude(c, below))) ** 2
    return needed


@kernel
def _magnitude(c: Contest, score: int) -> float:
    total = abs(c.scores[c.row, score])
    for k in range(len(c.low)):
        if c.slopes[score, k] != 0:
            total += abs(c.slopes[score, k]) * max(-c.near_low[k], c.near_high[k])
    return total


@kernel
def gain(c: Contest, above: int, below: int, point: np.ndarray) -> float:
    first, second, own, others = c.slopes[above], c.slopes[below], c.errors[above], c.errors[below]
    total = error_factor = 0.0
    for k in range(len(point)):
        total = add(total, (first[k] - second[k]) * point[k])
        error_factor = add(error_factor, (own[k] + others[k]) * abs(point[k]))
    return total + c.lean * error_factor


@kernel
def add_up(c: Contest, walls: np.ndarray, weights: np.ndarray) -> float:
    """Sum the weighted walls into `pull` and `error_factor`. Return what that sum needs."""
    pull, error_factor, needed = c.pull, c.error_factor, 0.0
    for k in range(len(pull)):
        pull[k] = error_factor[k] = 0.0
    for at in range(len(walls)):
        weight = weights[at]
        if weight > 0:
            above, below, _ = wall_scores(c, walls[at])
            first, second = c.slopes[above], c.slopes[below]
            own, others, lean = c.errors[above], c.errors[below], weight * c.lean
            for k in range(len(pull)):
                pull[k] += weight * (first[k] - second[k])
                error_factor[k] += lean * (own[k] + others[k])
            needed += weight * need(c, walls[at])
    return needed


@kernel
def as_one_wall(c: Contest) -> float:
    """Put the rival's wall against the label in `pull`, `near_low` and `near_high`, to scale."""
    first, second = c.slopes[c.rival], c.slopes[c.label]
    own, others, lean = c.errors[c.rival], c.errors[c.label], c.lean
    scale, pull, low, high = c.scale, c.pull, c.low, c.high
    near_low, near_high = c.near_low, c.near_high
    for k in range(len(scale)):
        slope, error_factor = first[k] - second[k], lean * (own[k] + others[k])
        # Where the error outweighs the slope, a move either way may help.
        turned = (error_factor > abs(slope)) & ((-low[k] > high[k]) == (slope >= 0))
        strength = max(0.0, abs(slope) + error_factor) * scale[k]
        pull[k] = strength if (slope >= 0) != turned else -strength
        near_low[k], near_high[k] = low[k] / scale[k], high[k] / scale[k]
    return gap(c, c.rival, c.label, False)
