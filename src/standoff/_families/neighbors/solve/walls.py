"""The least change that puts the seated rows ahead of all that must trail them.

Few of those walls ever bind, so each is added only once the change runs into it.
"""

import numpy as np

from standoff._core.jit import add, kernel
from standoff._families.neighbors.solve.ascent import (
    SETTLED,
    STALLED,
    add_wall,
    drop_wall,
    noise,
    renew,
    settle,
)
from standoff._families.neighbors.solve.pool import (
    heat,
    must_stop,
    score,
    shared_slack,
    value,
    visit,
    widen,
)
from standoff._families.neighbors.solve.seating import must_trail
from standoff._families.neighbors.solve.state import SEATED, Search
from standoff._families.neighbors.vote import is_same_class
from standoff._search.vectors import row_difference

# Who is checked, beyond the hot rows, before a change is accepted.
WHEN_CHEAP, DEFENDERS, EVERYONE = 0, 1, 2


@kernel
def press(s: Search, limit: float, care: int) -> int:
    """Solve for the current seating, from whatever still holds of the last solution."""
    p = s.program
    _keep_valid_walls(s)
    for _ in range(200 + 20 * len(p.gaps)):
        outcome = settle(p, limit)
        if outcome != SETTLED:
            return outcome
        visit(s)
        above, below = _worst_pair(s)
        if below < 0 and (care != WHEN_CHEAP or p.work >= s.next_survey):
            _survey(s, care)
            above, below = _worst_pair(s)
        if below < 0:
            return SETTLED
        if p.walls == len(p.gaps) or must_stop(s):
            break
        row_difference(s.moves, s.pool[above].row, s.pool[below].row, p.normals[p.walls])
        add_wall(p, above, below, _gap(s, above, below))
    return STALLED


@kernel
def _keep_valid_walls(s: Search) -> None:
    p, dropped = s.program, False
    for wall in range(p.walls - 1, -1, -1):
        if s.pool[p.above[wall]].state == SEATED and must_trail(s, p.below[wall]):
            p.gaps[wall] = _gap(s, p.above[wall], p.below[wall])
        else:
            drop_wall(p, wall)
            dropped = True
    if dropped:
        renew(p)


@kernel
def _gap(s: Search, above: int, below: int) -> float:
    return score(s, below) - score(s, above) + (_margin(s, above, below) if s.strict else 0.0)


@kernel
def tolerance(s: Search) -> float:
    """Return how far out of order a settled change may leave two rows."""
    p, longest = s.program, 0.0
    for wall in range(p.walls):
        longest = max(longest, p.squares[wall])
    return p.grain + noise(p) * np.sqrt(longest)


@kernel
def _margin(s: Search, above: int, below: int) -> float:
    """Return how far ahead a witness must put one row, for the model itself to see it ahead."""
    first, second, p = s.pool[above], s.pool[below], s.program
    if first.label == second.label:
        return 0.0
    normal, point, change = p.scratch, s.point, p.change
    row_difference(s.moves, first.row, second.row, normal)
    cast = square = 0.0
    for k in range(len(normal)):
        cast = add(cast, abs(normal[k]) * (abs(point[k]) + abs(change[k])))
        square = add(square, normal[k] * normal[k])
    p.work += 20 + len(normal) / 2
    # No change separates twins. The model may favour ours, and if not, we are asked again.
    if square == 0 and not s.cautious:
        return 0.0
    return s.resolution * cast + _model_margin(s, first.error + second.error) + 8 * tolerance(s)


@kernel
def _model_margin(s: Search, own_errors: float) -> float:
    # Rounding seldom comes near its bound, and a smaller step keeps the bracket tight.
    return (own_errors + shared_slack(s, s.program.size)) * (2.0 if s.cautious else 0.125)


@kernel
def _threshold(s: Search) -> float:
    """Return the value below which a row is surely behind every seated one."""
    lowest, band = np.inf, 0.0
    for at in range(s.seated_count):
        t = s.seated[at]
        lowest = min(lowest, value(s, t, -np.inf))
        if s.strict:  # a generous guess at the largest margin
            cast = (
                8 * s.resolution * s.pool[t].length * (s.point_length + np.sqrt(s.program.square))
            )
            band = max(band, cast + _model_margin(s, 8 * abs(s.pool[t].error)) + 16 * tolerance(s))
    return lowest - band


@kernel
def _worst_pair(s: Search) -> tuple[int, int]:
    """Return the seated row and the hot row that are furthest out of order, or (-1, -1)."""
    threshold, worst = _threshold(s), tolerance(s)
    above = below = -1
    for at in range(s.hot_count):
        t = s.hot[at]
        if not must_trail(s, t):
            continue
        ahead = value(s, t, threshold + worst)
        if ahead < threshold + worst:
            continue
        for place in range(s.seated_count):
            member = s.seated[place]
            excess = ahead - s.pool[member].value + (_margin(s, member, t) if s.strict else 0.0)
            if excess > worst:
                worst, above, below = excess, member, t
    s.program.work += 20 + 4 * s.hot_count
    return above, below


@kernel
def _survey(s: Search, care: int) -> None:
    """Look through the whole pool, and heat the rows that are most in the way."""
    p, started = s.program, s.program.work
    within = p.size * (1 + 1e-6)
    if care != WHEN_CHEAP:
        widen(s, within)
    threshold = _threshold(s) + (0.0 if s.strict else tolerance(s))
    leading = threshold
    for t in range(s.pool_size):
        entry = s.pool[t]
        if entry.hot or entry.reach > within:
            continue
        if care == DEFENDERS and not is_same_class(s.vote, entry.label):
            continue
        if must_trail(s, t) and value(s, t, threshold) >= threshold:
            leading = max(leading, entry.value)
            if s.strict or entry.value >= (threshold + leading) / 2:
                heat(s, t)
    p.work += 3 * s.pool_size
    s.next_survey = p.work + 4 * (p.work - started)
