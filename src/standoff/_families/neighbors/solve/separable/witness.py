"""Whether the solution of a relaxation is a witness, whichever way the model's rounding goes."""

import numpy as np

from standoff._core.jit import kernel
from standoff._families.neighbors.solve.separable.ballot import NO_FLIP, influence, winner
from standoff._families.neighbors.solve.separable.state import Search, size_of_mean, weight

GAP = 4e-5  # the radius stays this share under a flip


@kernel
def keep_witness(s: Search) -> None:
    size = size_of_mean(s)
    if size < s.upper:
        s.upper = size
        for k in range(len(s.gains)):
            s.witness[k] = s.relaxation.mean[k]


@kernel
def is_witness(s: Search) -> bool:
    """Say whether the mean flips the vote, with every near tie going the model's way."""
    for k in range(len(s.gains)):
        if s.integer[k] and s.relaxation.mean[k] != np.rint(s.relaxation.mean[k]):
            return False
    goal = _winner_at_mean(s, NO_FLIP)
    return goal != NO_FLIP and _winner_at_mean(s, goal) != NO_FLIP


@kernel
def _winner_at_mean(s: Search, goal: int) -> int:
    """Give each near tie to the point that does least for class `goal`, or else for any flip."""
    b, k, margin = s.ballot, s.ballot.n_neighbors, 0.9 * s.margin
    edge = np.inf if k else s.least_tau
    b.size, b.first_winner, b.last_winner = 0, 0, len(b.most) - 1
    for point in range(len(s.distances)):
        if s.distances[point] - margin > edge:
            continue
        if k == 0 and s.distances[point] + margin > edge and _pull(s, point, goal) > 0:
            continue
        at = b.size
        while k and at > 0 and _is_ahead(s, point, b.members[at - 1], goal):
            b.members[at] = b.members[at - 1]
            at -= 1
        b.members[at] = point
        b.size += k == 0 or b.size < k
        edge = s.distances[b.members[k - 1]] + margin if k and b.size == k else edge
    for at in range(b.size):
        point = b.members[at]
        distance = s.distances[point] + margin * np.sign(_pull(s, point, goal))
        b.heaviest[at] = b.lightest[at] = weight(s, max(distance, 1e-200))
    return winner(b, False, -1.0)


@kernel
def _is_ahead(s: Search, point: int, other: int, goal: int) -> bool:
    gap = s.distances[point] - s.distances[other]
    is_tied = abs(gap) <= 1.8 * s.margin
    return bool(_pull(s, point, goal) < _pull(s, other, goal) if is_tied else gap < 0)


@kernel
def _pull(s: Search, point: int, goal: int) -> float:
    if goal == NO_FLIP and len(s.ballot.gains) == 0:
        return 1.0 if s.ballot.is_rival[point] else -1.0
    return influence(s.ballot, point, goal)
