"""Which range to split, so as to cut off the solution of a subproblem's relaxation.

The flip needs rivals to come in, and that is a choice among many. They are tried one after another,
in a *chain* of splits: this one is a member, or it is not and the next one is. A proof takes the
furthest first. Those fail at once, and then need not be tried beside each of the nearer ones.

Everything else is driven by the solution: a point that lies too near, a weight that is too small,
a mixture that flatters a concave term, or a fraction in a whole column.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._domains.rules import L0
from standoff._families.neighbors.separable import FAR
from standoff._families.neighbors.solve.separable.ballot import NO_FLIP, influence, winner
from standoff._families.neighbors.solve.separable.constraints import (
    has_one_winner,
    vote_line,
    vote_pull,
)
from standoff._families.neighbors.solve.separable.relaxation import (
    ABSOLUTE,
    BUDGET,
    LINEAR,
    SQUARE,
    mixed_term,
    term,
)
from standoff._families.neighbors.solve.separable.state import (
    Search,
    facet_of,
    is_ratio,
    latest_point,
    possible_winner,
    ratio_of,
    slack,
    weight,
    winner_of,
)

NO_SPLIT, GIVE_UP = -1, -2
TOLERANCE = 1e-10  # of a constraint, in the relaxation's units


@kernel
def split(s: Search, variable: int, value: float, upper_first: bool) -> int:
    s.value, s.upper_first, s.chained = value, upper_first, False
    return variable


@kernel
def forced_split(s: Search) -> int:
    """Go on with a chain of rivals or of facets. That needs no relaxation."""
    if s.path.depth == 0:
        return NO_SPLIT
    variable, point = s.path.variables[s.path.depth - 1], latest_point(s)
    if facet_of(s, 0) <= variable < winner_of(s) and s.low[variable] < s.high[variable]:
        return _split_facet(s, point)
    if is_ratio(s, variable) and s.path.is_chained[s.path.depth - 1] and s.low[variable] == 1:
        return _next_rival(s, point)
    return NO_SPLIT


@kernel
def opening_split(s: Search) -> int:
    """Until a rival is in and another point is out, the k nearest put no limit on the change."""
    b = s.ballot
    if b.n_neighbors == 0 or s.rival_members > 0:
        return NO_SPLIT
    for point in range(len(s.distances) * (s.others_out == 0)):
        if b.is_free[point] and not b.is_rival[point]:
            return split(s, ratio_of(s, point), 1.0, True)
    return _first_rival(s)


@kernel
def _first_rival(s: Search) -> int:
    return _next_rival(s, len(s.distances) if s.proves else -1)


@kernel
def _next_rival(s: Search, after: int) -> int:
    step = -1 if s.proves else 1
    for point in range(after + step, -1 if s.proves else len(s.distances), step):
        if s.ballot.is_free[point] and s.ballot.is_rival[point]:
            variable = split(s, ratio_of(s, point), 1.0, False)
            s.chained = True
            return variable
    return NO_SPLIT


@kernel
def shortfall(s: Search, point: int, ratio: float, radius: float) -> float:
    """Return how much nearer than this ratio a point is at the mean, in the relaxation's units."""
    return float(ratio * s.tau - s.distances[point] - slack(s)) / (s.rate * radius)


@kernel
def choose_split(s: Search, radius: float) -> int:
    """Return a variable whose split cuts off the mean, or NO_SPLIT if that is a flip by a tie."""
    b = s.ballot
    places, goal = b.n_neighbors - s.member_count, possible_winner(s, False)
    found = _first_rival(s) if goal == NO_FLIP and b.n_neighbors == 0 else NO_SPLIT
    if found == NO_SPLIT:
        found = _split_weight(s, goal, True)
    if found == NO_SPLIT:
        found = _split_intruder(s, False, radius)
    if found == NO_SPLIT and goal == NO_FLIP and places > 0:
        found = _first_rival(s)
    if found == NO_SPLIT:
        found = _split_weight(s, goal, False)
    if found == NO_SPLIT:
        found = _split_column(s, radius)
    if found == NO_SPLIT:
        found = _split_intruder(s, True, radius)
    if found != NO_SPLIT:
        return found
    nearest = NO_SPLIT
    for point in range(len(s.distances) * (places > 0)):
        if b.is_free[point] and (nearest < 0 or s.distances[point] < s.distances[nearest]):
            nearest = point
    return NO_SPLIT if nearest < 0 else split(s, ratio_of(s, nearest), 1.0, False)


@kernel
def _split_intruder(s: Search, rivals: bool, radius: float) -> int:
    """Decide the point that is furthest inside and no member: in or out, and then its facet."""
    b, worst, found = s.ballot, TOLERANCE, NO_SPLIT
    needs_facet = s.relaxation.shape == LINEAR
    for point in range(len(s.distances)):
        if s.distances[point] + slack(s) >= s.tau or b.is_rival[point] != rivals:
            continue
        variable = ratio_of(s, point)
        ratio = 1.0 if b.is_free[point] else s.low[variable]
        if not b.is_free[point]:
            variable = facet_of(s, point)
            if not (needs_facet and s.low[variable] < s.high[variable]):
                continue
        # A point that is out already comes first: its facet costs no place in the neighbourhood.
        gap = shortfall(s, point, ratio, radius)
        urgency = gap + 1e6 * (not b.is_free[point])
        if gap > TOLERANCE and urgency > worst:
            worst, found = urgency, variable
    if found == NO_SPLIT:
        return NO_SPLIT
    if is_ratio(s, found):
        return split(s, found, 1.0, not rivals)
    return _split_facet(s, found - facet_of(s, 0))


@kernel
def _split_facet(s: Search, point: int) -> int:
    """Split so as to try first the facet that is furthest out, beside the members' like ones."""
    variable, mean = facet_of(s, point), s.solutions.means[s.start]
    low, high, best, most = int(s.low[variable]), int(s.high[variable]), 0, -np.inf
    for facet in range(low, high + 1):
        k, sign = facet % len(s.gains), 1 if facet < len(s.gains) else -1
        lead = sign * s.gains[k] * (mean[k] - s.centres[k, point])
        for at in range(s.member_count):
            if sign * (s.centres[k, s.members[at]] - s.centres[k, point]) < 0:
                lead -= s.most_tau
        if lead > most:
            best, most = facet, lead
    return split(s, variable, max(best - 1, low), best > low)


@kernel
def _split_weight(s: Search, goal: int, only_unbounded: bool) -> int:
    """If the weights at the mean do not flip the vote, narrow the ratio that flatters it most."""
    b = s.ballot
    if not b.weighted or goal == NO_FLIP or (only_unbounded and b.size != b.n_neighbors):
        return NO_SPLIT
    worst, found, value, total = 0.0, NO_SPLIT, 0.0, 0.0
    for at in range(b.size):
        point, variable = b.members[at], ratio_of(s, b.members[at])
        ratio = _ratio_at_mean(s, point, s.tau)
        b.heaviest[at] = b.lightest[at] = weight(s, ratio)
        total += abs(influence(b, point, goal)) * b.lightest[at]
        excess, middle = _above_line(s, point) if s.vote_at else _above_end(s, point, goal)
        if excess > worst and s.low[variable] < middle < s.high[variable]:
            worst, found, value = excess, variable, middle
    if worst <= 1e-9 * total or (only_unbounded and worst < np.inf):
        return NO_SPLIT
    if winner(b, False, 1.0 if s.proves else -1.0) != NO_FLIP:
        return NO_SPLIT
    if s.vote_at and _lead_by_lines(s) < -worst:  # the fault is in a mixture
        return NO_SPLIT
    is_open = b.size < b.n_neighbors if b.n_neighbors else b.free_rivals > 0
    if worst < np.inf and is_open:  # the vote becomes a constraint once its members are known
        return _first_rival(s)
    if worst < np.inf and s.relaxation.shape != LINEAR and not has_one_winner(s):
        is_first = goal == s.low[winner_of(s)]
        return split(s, winner_of(s), goal if is_first else goal - 1, not is_first)
    # Near a tie the weights take many splits to settle, and a whole column takes few.
    fraction = _split_fraction(s) if worst < 0.2 * total else NO_SPLIT
    if fraction != NO_SPLIT:
        return fraction
    # Where weights tie, the splits have no end. An attack needs no more precision than the bracket.
    if not (s.proves or s.vote_at) and worst < 0.02 * total * (1 - s.proven / s.radius):
        return GIVE_UP
    return split(s, found, value, value < s.distances[found - ratio_of(s, 0)] / s.tau)


@kernel
def _ratio_at_mean(s: Search, point: int, tau: float) -> float:
    ratio = s.distances[point] / tau if tau > 0 else 1.0
    return float(min(max(ratio, s.low[ratio_of(s, point)], 1e-200), s.high[ratio_of(s, point)]))


@kernel
def _above_end(s: Search, point: int, goal: int) -> tuple[float, float]:
    """Return what a member's best weight adds to the lead beyond its own, and where to split."""
    ratio, pull = _ratio_at_mean(s, point, s.tau), influence(s.ballot, point, goal)
    end = s.low[ratio_of(s, point)] if pull > 0 else s.high[ratio_of(s, point)]
    # Not the middle, where two equal weights would tie with one that is twice as large.
    middle = 0.55 * ratio + 0.45 * end
    middle *= 0.55 if s.relaxation.shape == SQUARE and end == 0 else 1.0
    return pull * (weight(s, end) - weight(s, ratio)), middle


@kernel
def _above_line(s: Search, point: int) -> tuple[float, float]:
    """The same for its line in the vote's constraint."""
    ratio, (fall, root) = _ratio_at_mean(s, point, s.relaxation.mean[-1]), vote_line(s, point)
    middle = (s.low[ratio_of(s, point)] + s.high[ratio_of(s, point)]) / 2
    excess = fall * (root - ratio) - vote_pull(s, point) * weight(s, ratio)
    return excess, (ratio + middle) / 2


@kernel
def _lead_by_lines(s: Search) -> float:
    lead, tau = 0.0, s.relaxation.mean[-1]
    for point in s.members[: s.member_count]:
        fall, root = vote_line(s, point)
        lead += fall * (root - s.distances[point] / tau) + abs(fall) * slack(s) / tau
    return lead


@kernel
def _split_column(s: Search, radius: float) -> int:
    """Split the column whose mixture most hides a broken constraint, or else a fraction."""
    r, width = s.relaxation, len(s.gains)
    worst, found, value = 0.0, NO_SPLIT, 0.0
    for c in range(r.size):
        if not _is_broken(s, c, radius):
            continue
        for j in range(1, r.size):
            k = r.owners[j]
            if not (0 <= k < width and r.low[k] < r.high[k]):
                continue
            gap = term(r, k, c, r.mean[k]) - mixed_term(r, k, c)
            urgency = gap * (r.multipliers[c] + 0.01)
            if gap > TOLERANCE / width and urgency > worst:
                at = _concave_kink(s, k, c) if r.shape == ABSOLUTE else r.mean[k]
                worst, found, value = urgency, width + k if c == BUDGET else k, at
    if found >= width:
        return split(s, found, 0.0, True)
    return _split_fraction(s) if found == NO_SPLIT else _split_at(s, found, value)


@kernel
def _concave_kink(s: Search, k: int, c: int) -> float:
    """Return the one inside a column's range that is nearest to the mean."""
    r, nearest = s.relaxation, np.inf
    for part in range(r.ends[c - 1] if c else 0, r.ends[c]):
        centre = r.centres[k, part]
        is_inside = r.coefficients[k, part] < 0 and r.low[k] < centre < r.high[k]
        if is_inside and abs(centre - r.mean[k]) < abs(nearest - r.mean[k]):
            nearest = centre
    return nearest if nearest < np.inf else float(r.mean[k])


@kernel
def _split_fraction(s: Search) -> int:
    mean, worst, found = s.relaxation.mean, 0.0, NO_SPLIT
    for k in range(len(s.gains)):
        gap = s.integer[k] * abs(mean[k] - np.rint(mean[k])) / s.scale[k]
        if gap > worst:
            worst, found = gap, k
    return NO_SPLIT if found == NO_SPLIT else _split_at(s, found, mean[found])


@kernel
def _split_at(s: Search, k: int, value: float) -> int:
    r = s.relaxation
    low, high = r.low[k], r.high[k]
    if s.integer[k]:
        value = min(max(np.floor(value), low), high - 1)
    elif r.shape != ABSOLUTE:
        value = min(max(value, low + 0.1 * (high - low)), high - 0.1 * (high - low))
    return split(s, k, value, r.mean[k] > value + 0.5 * s.integer[k])


@kernel
def _is_broken(s: Search, c: int, radius: float) -> bool:
    """Say whether the mean breaks a constraint that is not convex."""
    if c == BUDGET:
        changes = 0
        for k in range(len(s.gains)):
            changes += s.relaxation.mean[k] != 0
        return s.norm == L0 and changes > radius
    if c == s.vote_at:
        return _lead_by_lines(s) < 0
    point = s.points[c]
    return s.sides[c] == FAR and shortfall(s, point, s.low[ratio_of(s, point)], radius) > TOLERANCE
