"""A leaf holds if no neighbourhood that its ranges allow, with any weights, flips the vote."""

import numpy as np

from standoff._core.jit import kernel
from standoff._families.neighbors.check.separable.claim import Claim
from standoff._families.neighbors.separable import WEIGHT_ERROR
from standoff._search.task import UNKNOWN


@kernel
def _weight(c: Claim, ratio: float) -> float:
    return 1.0 if not c.weighted else float(1 / (np.sqrt(ratio) if c.order == 2 else ratio))


@kernel
def may_flip(c: Claim) -> bool:
    """Say whether the members, with the best of the undecided candidates, may flip the vote."""
    low, high = c.low[2 * len(c.gains) :], c.high[2 * len(c.gains) :]
    most, least, undecided = c.tallies[0], c.tallies[1], c.undecided
    members, waiting, lead, has_last = c.member_count, 0, 0.0, False
    for label in range(len(most)):
        most[label] = least[label] = 0.0
        waiting += undecided[label]
    for i in c.members[:members]:
        has_last = has_last or high[i] == 1
        most[c.labels[i]] += _weight(c, low[i])
        least[c.labels[i]] += _weight(c, high[i])
        if len(c.leads):
            lead += c.leads[i] * _weight(c, low[i] if c.leads[i] >= 0 else high[i])
    places = c.n_neighbors - members if c.n_neighbors else waiting
    # The k-th neighbour is a member too, and its ratio is 1.
    if not 0 <= places <= waiting or (members == c.n_neighbors > 0 and not has_last):
        return False
    if len(c.leads):
        for i in c.by_lead:
            if places > 0 and low[i] < 1 < high[i]:
                lead += c.leads[i] * _weight(c, 0.0 if c.leads[i] >= 0 else 1.0)
                places -= 1
        return not lead < 0
    if c.n_neighbors == 0 and members == 0 and c.outlier_flips:
        return True
    if c.n_neighbors:  # the places that no other class can fill
        least[c.label] += max(0.0, places - (waiting - undecided[c.label]))
    first, last = _winners(c)
    for label in range(first, last + 1):
        joining = min(places, undecided[label])
        weight = most[label] + (joining * _weight(c, 0.0) if joining > 0 else 0.0)
        wanted = label != c.label and c.target in (UNKNOWN, label)
        if wanted and weight > 0 and _may_win(c, label, weight, least):
            return True
    return False


@kernel
def sole_winner(c: Claim, loser: int) -> int:
    """Return the class whose present members must outweigh this one's in any flip, or UNKNOWN."""
    first, last = _winners(c)
    winner = first if c.target == UNKNOWN else c.target
    if not 0 <= winner < len(c.undecided):
        return UNKNOWN
    is_known = c.member_count == c.n_neighbors if c.n_neighbors else c.undecided[winner] == 0
    if len(c.leads):
        return 0 if is_known else UNKNOWN
    is_needed = c.target != UNKNOWN or (first == last and loser == c.label)
    return winner if is_known and is_needed and winner != loser else UNKNOWN


@kernel
def _winners(c: Claim) -> tuple[int, int]:
    variable = 2 * (len(c.gains) + len(c.labels))
    return int(c.low[variable]), int(c.high[variable])


@kernel
def _may_win(c: Claim, label: int, weight: float, least: np.ndarray) -> bool:
    """Say whether this much weight may beat the input's label; under a target, every other."""
    for other in range(len(least)):
        if other == label or not (other == c.label or c.target != UNKNOWN):
            continue
        if c.weighted:
            if weight * (1 + WEIGHT_ERROR) < least[other]:
                return False
        elif weight < least[other] or (
            weight == least[other] and c.ties_to_first and other < label
        ):
            return False
    return True
