"""Telling whether a point wins the election, and keeping the best one that does."""

import numpy as np

from standoff._core.jit import kernel
from standoff._domains.rules import L0, L2
from standoff._families.linear.prices import cost_of, set_radius
from standoff._families.linear.solve.state import Search
from standoff._families.linear.subproblem import (
    Contest,
    duel_scores,
    gain,
    gap,
    is_opponent,
    takes_tie,
)
from standoff._search.task import UNKNOWN
from standoff._search.vectors import dot

WINS, LOSES = -1, -2
CLOSE = 1e-5  # how far under a witness the proof may end


@kernel
def _lead(c: Contest, scores: tuple[int, int, bool], point: np.ndarray) -> float:
    above, below, level_will_do = scores
    return gain(c, above, below, point) - gap(c, above, below, level_will_do)


@kernel
def judge(c: Contest, s: Search, point: np.ndarray) -> int:
    """Return WINS; else the step that gives up the hardest duel that would help; else LOSES."""
    votes, wins = s.votes, True
    for other in range(c.classes):
        votes[other] = 0
    for duel in range(len(c.winners)):
        for side in range(2):
            own = c.pairs[duel, side]
            if own == c.rival:
                votes[own] += _lead(c, duel_scores(c, duel, side), point) >= 0
            elif is_opponent(c, own):
                votes[own] += _lead(c, duel_scores(c, duel, 1 - side), point) < 0
    for other in range(c.classes):
        if is_opponent(c, other):
            ahead, tie = votes[c.rival] - votes[other], takes_tie(c, other)
            if ahead == 0 and c.ranked:
                tie = _lead(c, (c.rival, other, tie), point) >= 0
            votes[other] = not (ahead > 0 or (ahead == 0 and tie))  # from here on: it is unbeaten
            wins = wins and votes[other] == 0
    s.work += (4 * c.classes if len(c.winners) or c.target != UNKNOWN else 2) * len(point)
    return WINS if wins else _hardest_duel(c, votes, point)


@kernel
def _hardest_duel(c: Contest, unbeaten: np.ndarray, point: np.ndarray) -> int:
    step, hardest = LOSES, -1.0
    for duel in range(len(c.winners)):
        for side in range(2 if c.winners[duel] == UNKNOWN else 0):
            loser = c.pairs[duel, 1 - side]
            if c.pairs[duel, side] == c.rival or (is_opponent(c, loser) and unbeaten[loser]):
                slopes = c.slopes[c.classes * c.ranked + duel]
                lead = _lead(c, duel_scores(c, duel, side), point)
                distance = -lead / np.sqrt(dot(slopes, slopes) + 1e-290)
                if lead < 0 and distance > hardest:
                    step, hardest = 4 * duel + 2 + (1 - side), distance
    return step


@kernel
def take(c: Contest, s: Search, point: np.ndarray) -> bool:
    """Keep a point that wins or ties, if it is within the radius, and draw the radius in."""
    cost = cost_of(c, point)
    size = np.sqrt(cost) if c.norm == L2 else cost
    cutoff = size if c.norm == L0 else size * (1 - CLOSE)
    if not cutoff < c.radius * (1 - CLOSE / 4):
        return False
    if s.strict:
        s.upper, s.best_rival = size, c.rival
    else:
        s.tie = size
    for k in range(len(point)):
        (s.best if s.strict else s.tied)[k] = point[k]
    s.cutoff = cutoff
    set_radius(c, cutoff)
    return True


@kernel
def round_mean(c: Contest, s: Search) -> None:
    """Put in `candidate` the allowed point that is nearest to the mixture."""
    mean, candidate, starts = s.mean, s.candidate, c.group_starts
    for k in range(len(c.scale)):
        candidate[k] = np.rint(mean[k]) if c.whole[k] else mean[k]
    for group in range(len(starts) - 1):
        best = starts[group]
        for k in range(starts[group], starts[group + 1]):
            candidate[k], best = 0.0, k if mean[k] > mean[best] else best
        candidate[best] = 1.0
    _still_the_blanks(c, candidate)


@kernel
def _still_the_blanks(c: Contest, point: np.ndarray) -> None:
    for k in range(len(c.scale)):
        if c.gates[k] >= 0 and point[c.gates[k]] == 0:
            point[k] = 0.0


@kernel
def trim(c: Contest, s: Search) -> None:
    """Take back what the flip does not need, of all that can change for free."""
    best, trial, starts, numbers = s.best, s.candidate, c.group_starts, len(c.scale)
    c.lean, c.rival, until = -s.caution, s.best_rival, s.work + 2e7
    for column in range(len(starts) - 1 + numbers):
        if s.work > until:
            break
        for k in range(len(best)):
            trial[k] = best[k]
        if column < len(starts) - 1:
            for k in range(starts[column], starts[column + 1]):
                trial[k] = c.all_costs[c.row, k - numbers] == 0
        else:
            trial[column - len(starts) + 1] = 0.0
        _keep_if_wins(c, s)
    whole, lost, won = s.mean, 0.0, 1.0
    for k in range(len(best)):
        whole[k] = trial[k] = best[k]
    for _ in range(24):
        share = (lost + won) / 2
        for k in range(numbers):
            amount = abs(whole[k]) * share
            trial[k] = np.copysign(np.ceil(amount) if c.whole[k] else amount, whole[k])
        lost, won = (lost, share) if _keep_if_wins(c, s) else (share, won)


@kernel
def _keep_if_wins(c: Contest, s: Search) -> bool:
    _still_the_blanks(c, s.candidate)
    wins = judge(c, s, s.candidate) == WINS
    for k in range(len(s.best) if wins else 0):
        s.best[k] = s.candidate[k]
    return wins
