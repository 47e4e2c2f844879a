"""The constraints that a subproblem's ranges imply, as its relaxation takes them."""

import numpy as np

from standoff._core.jit import kernel
from standoff._domains.rules import L0, L1, L2, LINF
from standoff._families.neighbors.separable import (
    FAR,
    MOST_CONSTRAINTS,
    MOST_TERMS,
    SMALLEST,
    WEIGHT_ERROR,
    WEIGHTS,
)
from standoff._families.neighbors.solve.separable.ballot import NO_FLIP
from standoff._families.neighbors.solve.separable.relaxation import ABSOLUTE, BUDGET, LINEAR, SQUARE
from standoff._families.neighbors.solve.separable.state import (
    Search,
    facet_of,
    possible_winner,
    ratio_of,
    slack,
    winner_of,
)
from standoff._search.task import UNKNOWN


@kernel
def budget(s: Search, radius: float) -> float:
    """Return the greatest sum of the columns' costs, with some room for rounding."""
    return radius + 1e-3 if s.norm == L0 else (radius**2 if s.norm == L2 else radius) * (1 + 1e-9)


@kernel
def begin_relaxation(s: Search, radius: float) -> bool:
    """Give the relaxation its box and its budget. Return False if the box is empty."""
    r, width = s.relaxation, len(s.gains)
    per_cost = 1 / budget(s, radius)
    for k in range(width):
        reach = np.inf if s.norm == L0 else radius * s.scale[k] * (1 + 1e-9)
        reach = 0.0 if s.high[width + k] == 0 else np.floor(reach) if s.integer[k] else reach
        r.low[k], r.high[k] = max(s.low[k], -reach), min(s.high[k], reach)
        r.changed[k] = s.low[width + k]
        if r.low[k] > r.high[k]:
            return False
        unit = s.scale[k] ** 2 if s.norm == L2 else s.scale[k] if s.norm == L1 else 1.0
        r.coefficients[k, BUDGET] = 0.0 if s.norm == LINF else per_cost / unit
    r.low[width], r.high[width], r.constants[BUDGET], r.size = s.least_tau, s.most_tau, -1.0, 1
    s.vote_at = 0
    return True


@kernel
def add_constraint(s: Search, point: int, side: int, radius: float) -> bool:
    """Add one, unless it is there already, or the ranges do not imply it, or there is no room."""
    if point == WEIGHTS:
        return add_vote(s, radius)
    r, c = s.relaxation, s.relaxation.size
    ratio = s.low[ratio_of(s, point)] if side == FAR else s.high[ratio_of(s, point)]
    facet = int(s.low[facet_of(s, point)]) if side == FAR else side
    has_facet = r.shape != LINEAR or side != FAR or facet == s.high[facet_of(s, point)]
    if not (0 < ratio <= 1 and has_facet and c <= MOST_CONSTRAINTS and r.ends[c - 1] <= MOST_TERMS):
        return False
    for earlier in range(1, c):
        if s.points[earlier] == point and s.sides[earlier] == side:
            return False
    unit = 1 / (s.rate * radius)
    _set_part(s, r.ends[c - 1], point, facet, -unit if side == FAR else unit, ratio)
    _end_constraint(s, r.ends[c - 1] + 1, point, side, unit)
    return True


@kernel
def add_vote(s: Search, radius: float) -> bool:
    """Add the weighted vote, if its members are all known and only one class can win it."""
    r, b = s.relaxation, s.ballot
    start, is_full = r.ends[r.size - 1], s.member_count == b.n_neighbors
    if not (
        b.weighted and r.shape != LINEAR and (is_full if b.n_neighbors else b.free_rivals == 0)
    ):
        return False
    if s.vote_at or r.size > MOST_CONSTRAINTS or start + s.member_count > MOST_TERMS:
        return False
    s.winner, s.loser = possible_winner(s, True), b.label
    if s.winner == NO_FLIP or not has_one_winner(s):
        return False
    for c in range(len(b.least) * (b.target != UNKNOWN and len(b.gains) == 0)):
        s.loser = c if c != s.winner and b.least[c] > b.least[s.loser] else s.loser
    total = 0.0
    for point in s.members[: s.member_count]:
        total += abs(vote_line(s, point)[0])
    if not 1e-240 < total < 1e240:
        return False
    unit, end = 1 / (s.rate * radius), start
    for point in s.members[: s.member_count]:
        fall, root = vote_line(s, point)
        if fall != 0:
            _set_part(s, end, point, 0, unit * fall / total, root)
            end += 1
    s.vote_at = r.size
    _end_constraint(s, end, WEIGHTS, s.loser, unit)
    return True


@kernel
def has_one_winner(s: Search) -> bool:
    b = s.ballot
    return len(b.gains) > 0 or b.target != UNKNOWN or s.low[winner_of(s)] == s.high[winner_of(s)]


@kernel
def vote_pull(s: Search, point: int) -> float:
    """Return what a unit of a member's weight adds to the winner's lead, with the doubt in it.

    A proof's doubt is just the checker's, or its multipliers would weigh another constraint.
    """
    b = s.ballot
    if len(b.gains):
        return float(b.gains[point] + (0.5 if s.proves else -1.1) * b.gain_errors[point])
    if b.labels[point] == s.winner:
        return 1 + (1.0 if s.proves else -1.2) * WEIGHT_ERROR
    return -1.0 if b.labels[point] == s.loser else 0.0


@kernel
def vote_line(s: Search, point: int) -> tuple[float, float]:
    """Return `fall` and `root`: a member adds at most `fall * (root - ratio)` to the lead."""
    pull, low, high = vote_pull(s, point), s.low[ratio_of(s, point)], s.high[ratio_of(s, point)]
    if pull == 0 and len(s.ballot.gains) == 0:
        return 0.0, 0.0
    if pull < 0:
        low = high = (low + high) / 2
    if low < SMALLEST:
        return np.inf, 0.0
    if s.relaxation.shape != SQUARE:
        return pull / (low * high), low + high
    left, right = np.sqrt(low), np.sqrt(high)
    return pull / (left * right * (left + right)), low + left * right + high


@kernel
def _set_part(s: Search, part: int, point: int, facet: int, factor: float, ratio: float) -> None:
    """Write `factor * (D[point] - ratio * tau)`."""
    r, width = s.relaxation, len(s.gains)
    for k in range(width):
        gain = s.gains[k]
        if r.shape == LINEAR:
            gain *= 1 if facet == k else -1 if facet == width + k else 0
        elif r.shape != ABSOLUTE:
            gain *= gain
        r.coefficients[k, part], r.centres[k, part] = factor * gain, s.centres[k, point]
    r.coefficients[width, part] = -factor * ratio


@kernel
def _end_constraint(s: Search, end: int, point: int, side: int, unit: float) -> None:
    r, c = s.relaxation, s.relaxation.size
    r.ends[c], r.constants[c] = end, -unit * slack(s)
    s.points[c], s.sides[c], r.size = point, side, c + 1
