"""Labelling inputs, and choosing for each a few near rows that cannot all keep a seat in a flip."""

import numpy as np

from standoff._core.jit import entry, kernel, larger
from standoff._core.structs import pointer_to, struct
from standoff._families.neighbors.solve.sketch import CHUNK
from standoff._families.neighbors.vote import (
    Vote,
    add_votes,
    is_same_class,
    reset_vote,
    spare_votes,
    winner,
)
from standoff._search.task import UNKNOWN
from standoff._search.vectors import Stored, row_dot


@struct
class Anchoring:
    rows: Stored
    intercepts: np.ndarray
    rough_intercepts: np.ndarray
    row_labels: np.ndarray
    vote: Vote
    leaders: np.ndarray  # a few more than the seats
    scores: np.ndarray  # of the leaders
    # Per input.
    centred: np.ndarray
    rough: np.ndarray  # the sketch's products; the intercepts are added in place
    labels: np.ndarray  # filled in where UNKNOWN
    outcomes: np.ndarray  # the labels that the leaders vote for
    anchors: np.ndarray
    anchor_starts: np.ndarray


@entry
def choose_anchors(anchoring: Anchoring) -> None:
    a = pointer_to(anchoring)
    vote, leaders = a.vote, a.leaders
    a.anchor_starts[0] = 0
    for q in range(len(a.labels)):
        _find_leaders(a, a.rough[q])
        for i in range(len(leaders)):  # float32 may have put near-ties in the wrong order
            row = leaders[i]
            _insert(a, i, row, row_dot(a.rows, row, a.centred[q]) + a.intercepts[row])
        reset_vote(vote)
        for i in range(vote.n_neighbors):
            add_votes(vote, a.row_labels[leaders[i]], 1)
        a.outcomes[q] = winner(vote, vote.inside)
        vote.label = a.labels[q] = a.outcomes[q] if a.labels[q] == UNKNOWN else a.labels[q]
        reset_vote(vote)
        start = end = a.anchor_starts[q]
        for turn in range(2 * len(leaders)):  # defenders first
            row = leaders[turn % len(leaders)]
            if end - start == vote.n_neighbors or spare_votes(vote) < 0:
                break
            if is_same_class(vote, a.row_labels[row]) == (turn < len(leaders)):
                add_votes(vote, a.row_labels[row], 1)
                a.anchors[end] = row
                end += 1
        # On a tie the nearest rows may flip the vote themselves. Then nothing is screened.
        a.anchor_starts[q + 1] = end if spare_votes(vote) < 0 else start


@kernel
def _insert(a: Anchoring, at: int, row: int, score: float) -> None:
    """Put a row in order among the first `at` leaders."""
    leaders, scores = a.leaders, a.scores
    while at > 0 and scores[at - 1] < score:
        leaders[at], scores[at] = leaders[at - 1], scores[at - 1]
        at -= 1
    leaders[at], scores[at] = row, score


@kernel
def _find_leaders(a: Anchoring, rough: np.ndarray) -> None:
    wanted, found = len(a.leaders), 0
    for start in range(0, len(rough), CHUNK):
        part, intercepts = rough[start : start + CHUNK], a.rough_intercepts[start:]
        best = np.float32(-np.inf)
        for i in range(len(part)):
            part[i] += intercepts[i]
            best = larger(best, part[i])
        if found < wanted or best > a.scores[wanted - 1]:
            for i in range(len(part)):
                if found < wanted or part[i] > a.scores[wanted - 1]:
                    found = min(found + 1, wanted)
                    _insert(a, found - 1, start + i, np.float64(part[i]))
