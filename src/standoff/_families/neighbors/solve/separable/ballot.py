"""Whether a neighbourhood that is partly decided can still flip the prediction.

A *rival* is a point that works for a flip. In a classifier it has another label than the input's
or, under a targeted threat, the target. In a regressor each point has a *gain*, which is how far
its value lies past the edge. A flip needs a weighted total of 0 or more, so a rival's is that too.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._core.structs import struct
from standoff._families.neighbors.form import MinkowskiModel
from standoff._families.neighbors.separable import WEIGHT_ERROR
from standoff._search.task import UNKNOWN, Task

NO_FLIP = -1


@struct
class Ballot:
    """The decision rule, the candidates that are still undecided, and some members."""

    n_neighbors: int  # 0 where a radius decides
    weighted: bool
    ties_to_first: bool
    outlier_flips: bool
    label: int
    target: int
    # Per candidate.
    labels: np.ndarray
    is_rival: np.ndarray
    is_free: np.ndarray
    gains: np.ndarray  # empty for a classifier
    gain_errors: np.ndarray
    by_gain: np.ndarray  # the candidates, by falling gain
    # Per class.
    available: np.ndarray
    most: np.ndarray
    least: np.ndarray
    # Per member, with the greatest and least weight that it may have.
    members: np.ndarray
    heaviest: np.ndarray
    lightest: np.ndarray
    free_count: int
    free_rivals: int
    size: int = 0
    first_winner: int = 0  # only the wins of these classes count
    last_winner: int = 0


def new_ballot(
    form: MinkowskiModel, task: Task, points: np.ndarray, slope: float, offset: float
) -> Ballot:
    """Return the ballot of a task's one row, with these candidates all undecided."""
    label, target, count = int(task.labels[0]), int(task.target), len(points)
    labels, gains, errors = form.labels[points].astype(np.int64), np.empty(0), np.empty(0)
    is_rival = labels != label if target == UNKNOWN else labels == target
    if form.values is not None:
        labels, values = np.zeros_like(labels), slope * form.values[points]
        gains, errors = values + offset, 2 * form.mean_error * (abs(values) + abs(offset)) + 1e-300
        is_rival = gains + errors >= 0
    return Ballot(
        n_neighbors=form.n_neighbors,
        weighted=form.weighted,
        ties_to_first=form.ties_to_first,
        outlier_flips=any(c != label and target in (UNKNOWN, c) for c in form.outliers),
        label=label,
        target=target,
        labels=labels,
        is_rival=is_rival,
        is_free=np.ones(count, np.bool_),
        gains=gains,
        gain_errors=errors,
        by_gain=np.argsort(-gains - errors),
        available=np.bincount(labels, minlength=len(form.classes)),
        most=np.empty(len(form.classes)),
        least=np.empty(len(form.classes)),
        members=np.empty(count + 1, np.int64),
        heaviest=np.empty(count),
        lightest=np.empty(count),
        free_count=count,
        free_rivals=int(is_rival.sum()),
    )


@kernel
def winner(b: Ballot, with_rivals: bool, doubt: float) -> int:
    """Return a class to which the members may flip the vote, or NO_FLIP.

    The places left go to the best undecided points or, without `with_rivals`, to the worst. What
    rounding may decide goes to the attacker where `doubt` is 1, and to the model where it is -1.
    """
    places = b.n_neighbors - b.size if b.n_neighbors else b.free_count * with_rivals
    if places < 0 or places > b.free_count:
        return NO_FLIP
    if len(b.gains):
        return NO_FLIP if _total_gain(b, places, with_rivals, doubt) < 0 else 0
    if b.n_neighbors == 0 and b.size == 0 and b.outlier_flips:
        return len(b.most)
    for c in range(len(b.most)):
        b.most[c] = b.least[c] = 0.0
    for at in range(b.size):
        b.most[b.labels[b.members[at]]] += b.heaviest[at]
        b.least[b.labels[b.members[at]]] += b.lightest[at]
    if b.n_neighbors:
        b.least[b.label] += max(0, places - with_rivals * (b.free_count - b.available[b.label]))
    for c in range(b.first_winner, b.last_winner + 1):
        if c != b.label and b.target in (UNKNOWN, c):
            more = min(places, b.available[c]) * with_rivals
            weight = np.inf if b.weighted and more else b.most[c] + more
            if weight > 0 and _may_win(b, c, weight, doubt):
                return c
    return NO_FLIP


@kernel
def _may_win(b: Ballot, c: int, weight: float, doubt: float) -> bool:
    """Say whether this much weight beats the label, or under a target every other class."""
    first, last = (b.label, b.label + 1) if b.target == UNKNOWN else (0, len(b.least))
    weight *= 1 + 1.1 * WEIGHT_ERROR * doubt * b.weighted
    for other in range(first, last):
        wins_tie = c < other if b.ties_to_first else doubt > 0
        if other != c and weight + 0.5 * (wins_tie and not b.weighted) <= b.least[other]:
            return False
    return True


@kernel
def _total_gain(b: Ballot, places: int, with_rivals: bool, doubt: float) -> float:
    total = 0.0
    for at in range(b.size):
        gain = b.gains[b.members[at]] + doubt * b.gain_errors[b.members[at]]
        total += gain * (b.heaviest[at] if gain >= 0 else b.lightest[at])
    for rank in range(len(b.by_gain) * (places > 0)):
        point = b.by_gain[rank if with_rivals else -1 - rank]
        if b.is_free[point]:
            gain = b.gains[point] + doubt * b.gain_errors[point]
            total += np.inf if b.weighted and with_rivals and gain >= 0 else gain
            places -= 1
            if places == 0:
                break
    return total


@kernel
def influence(b: Ballot, point: int, c: int) -> float:
    """Return what a unit of a member's weight adds to the lead of class `c`."""
    if len(b.gains):
        return float(b.gains[point])
    if b.labels[point] == c:
        return 1.0
    return 0.0 if b.is_rival[point] else -1.0
