"""Which sets of neighbours change the label.

The `n_neighbors` top rows vote. The class with most votes wins, ties to the first, provided that it has
`quorum` of them; otherwise the model abstains, and its label is one past the last class. A
threshold on two classes gives the first a `vote_offset` of so many votes, which may be negative.

A *defender* is a row whose vote works against the flip: a row of the current label or, with a
target, of any class but the target. Every other row is a *rival*.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._core.structs import struct
from standoff._families.neighbors.form import KnnModel
from standoff._search.task import UNKNOWN


@struct
class Vote:
    """A neighbourhood that is partly decided."""

    n_neighbors: int
    quorum: int
    target: int
    sizes: np.ndarray  # per class: all its rows
    inside: np.ndarray  # per class: rows known to have a seat
    available: np.ndarray  # per class: rows that may still get one
    label: int = UNKNOWN
    vote_offset: int = 0


def new_vote(form: KnnModel, target: int) -> Vote:
    sizes, (inside, available) = form.class_sizes, np.zeros((2, len(form.class_sizes)), np.int64)
    return Vote(
        form.n_neighbors, form.quorum, target, sizes, inside, available, UNKNOWN, form.vote_offset
    )


@kernel
def _edge(vote: Vote, one: int, other: int) -> int:
    """Return the number that, added to one class's votes, puts it above another if it wins."""
    return 1 + vote.vote_offset if one < other else -vote.vote_offset


@kernel
def open_to_all(vote: Vote) -> None:
    for c in range(len(vote.sizes)):
        vote.inside[c], vote.available[c] = 0, vote.sizes[c]


@kernel
def take_seat(vote: Vote, label: int, count: int) -> None:
    """Seat an available row of this class or, with a count of -1, undo that."""
    vote.inside[label] += count
    vote.available[label] -= count


@kernel
def defends(vote: Vote, label: int) -> bool:
    return label == vote.label if vote.target == UNKNOWN else label != vote.target


@kernel
def outcome(vote: Vote, counts: np.ndarray) -> int:
    """Return the label that a full set of votes gives."""
    winner = 0
    for c in range(1, len(counts)):
        if counts[c] + _edge(vote, c, winner) > counts[winner]:
            winner = c
    return winner if counts[winner] >= vote.quorum else len(counts)


@kernel
def spare_votes(vote: Vote) -> int:
    """Return the most defenders that can still be seated in a vote that flips; -1 if none can."""
    free, waiting = vote.n_neighbors, 0
    for c in range(len(vote.inside)):
        free -= vote.inside[c]
        waiting += vote.available[c]
    if free < 0 or waiting < free or vote.target == vote.label:
        return -1
    if vote.target != UNKNOWN:
        return _spare_under_target(vote, free)
    inside, available, label = vote.inside, vote.available, vote.label
    if label == len(inside):
        for c in range(len(inside)):
            if inside[c] + min(available[c], free) >= vote.quorum:
                return 0
        return -1
    for spare in range(min(free, available[label]), -1, -1):
        rivals, votes = free - spare, inside[label] + spare
        if rivals > waiting - available[label]:
            break
        if votes < vote.quorum:
            return spare
        for c in range(len(inside)):
            if c != label and inside[c] + min(available[c], rivals) + _edge(vote, c, label) > votes:
                return spare
    return -1


@kernel
def _spare_under_target(vote: Vote, free: int) -> int:
    inside, available, target = vote.inside, vote.available, vote.target
    for more in range(min(free, available[target]) + 1):
        votes = inside[target] + more
        wins, room = votes >= vote.quorum, 0
        for c in range(len(inside)):
            if c != target:
                allowed = votes - _edge(vote, c, target) - inside[c]
                wins = wins and allowed >= 0
                room += min(available[c], allowed)
        if wins and room >= free - more:
            return free - more
    return -1


@kernel
def spare_after(vote: Vote, label: int) -> int:
    """Return `spare_votes` once one more available row of this class is seated."""
    if vote.available[label] == 0:
        return -1
    take_seat(vote, label, 1)
    spare = spare_votes(vote)
    take_seat(vote, label, -1)
    return spare
