"""The decision rule of a k-NN model, and which top-k sets flip it.

The class with most votes in the top k wins, provided that it has `quorum` of them; otherwise the
model abstains, and its label is one past the last class. A threshold on two classes gives the first
a `vote_offset` of so many votes, which may be negative.

A *same-class* point is one whose vote works against the flip: it has the input's label or, under a
targeted threat, any label but the target. Every other point is a *target* point.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._core.structs import struct
from standoff._families.neighbors.form import KnnModel
from standoff._search.task import UNKNOWN


@struct
class Vote:
    """A top k that is partly decided."""

    n_neighbors: int
    quorum: int
    target: int
    sizes: np.ndarray  # per class: all its points
    inside: np.ndarray  # per class: points known to be in the top k
    available: np.ndarray  # per class: points that may still enter it
    label: int = UNKNOWN
    vote_offset: int = 0
    ties_to_first: bool = True  # otherwise a proof must let the attacker win every tie


def new_vote(form: KnnModel, target: int) -> Vote:
    inside, available = np.zeros((2, len(form.class_sizes)), np.int64)
    rule = form.n_neighbors, form.quorum, target, form.class_sizes
    return Vote(*rule, inside, available, UNKNOWN, form.vote_offset, form.ties_to_first)


@kernel
def reset_vote(vote: Vote) -> None:
    """Empty the top k, and make every point available."""
    for c in range(len(vote.sizes)):
        vote.inside[c], vote.available[c] = 0, vote.sizes[c]


@kernel
def add_votes(vote: Vote, label: int, count: int) -> None:
    """Put an available point of this class in the top k or, with a count of -1, undo that."""
    vote.inside[label] += count
    vote.available[label] -= count


@kernel
def is_same_class(vote: Vote, label: int) -> bool:
    return label == vote.label if vote.target == UNKNOWN else label != vote.target


@kernel
def winner(vote: Vote, counts: np.ndarray) -> int:
    """Return the label that a full top k gives, with ties going to the first class."""
    best = 0
    for c in range(1, len(counts)):
        if counts[c] - vote.vote_offset > counts[best]:
            best = c
    return best if counts[best] >= vote.quorum else len(counts)


@kernel
def _tie_break(vote: Vote, one: int, other: int) -> int:
    """Return the number that, added to one class's votes, puts it above another if it may win."""
    if not vote.ties_to_first:
        return 0 if is_same_class(vote, one) else 1
    return 1 + vote.vote_offset if one < other else -vote.vote_offset


@kernel
def spare_votes(vote: Vote) -> int:
    """Return the most same-class points that can still enter a flipping top k, or -1."""
    free, waiting = vote.n_neighbors, 0
    for c in range(len(vote.inside)):
        free -= vote.inside[c]
        waiting += vote.available[c]
    if free < 0 or waiting < free or vote.target == vote.label:
        return -1
    if vote.target != UNKNOWN:
        return _spare_under_target(vote, free)
    inside, available, label = vote.inside, vote.available, vote.label
    if label == len(inside):  # the model abstains, so any class with a quorum flips it
        for c in range(len(inside)):
            if inside[c] + min(available[c], free) >= vote.quorum:
                return 0
        return -1
    for spare in range(min(free, available[label]), -1, -1):
        rest, votes = free - spare, inside[label] + spare
        if rest > waiting - available[label]:
            break
        if votes < vote.quorum:
            return spare
        for c in range(len(inside)):
            most = inside[c] + min(available[c], rest)
            if c != label and most + _tie_break(vote, c, label) > votes:
                return spare
    return -1


@kernel
def _spare_under_target(vote: Vote, free: int) -> int:
    inside, available, target = vote.inside, vote.available, vote.target
    for more in range(min(free, available[target]) + 1):
        votes = inside[target] + more
        wins, capacity = votes >= vote.quorum, 0
        for c in range(len(inside)):
            if c != target:
                allowed = votes - _tie_break(vote, c, target) - inside[c]
                wins = wins and allowed >= 0
                capacity += min(available[c], allowed)
        if wins and capacity >= free - more:
            return free - more
    return -1


@kernel
def spare_votes_after(vote: Vote, label: int) -> int:
    """Return `spare_votes` once one more available point of this class is in the top k."""
    if vote.available[label] == 0:
        return -1
    add_votes(vote, label, 1)
    spare = spare_votes(vote)
    add_votes(vote, label, -1)
    return spare
