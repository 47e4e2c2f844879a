"""The count of spare votes, on which every proof rests, against all ways to fill the top k."""

from itertools import product

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from standoff._core.jit import entry
from standoff._core.structs import pointer_to
from standoff._families.neighbors.vote import Vote, spare_votes
from standoff._search.task import UNKNOWN


@entry
def spare(vote):
    return spare_votes(pointer_to(vote))


@st.composite
def votes(draw):
    classes, n_neighbors = draw(st.integers(1, 4)), draw(st.integers(1, 6))
    quorum = draw(st.integers(1, n_neighbors))
    inside, available = (
        np.array(draw(st.lists(st.integers(0, most), min_size=classes, max_size=classes)))
        for most in (2, 4)
    )
    label = draw(st.integers(0, classes - (quorum == 1)))
    target = draw(st.integers(UNKNOWN, classes - 1))
    vote_offset, ties_to_first = 0, quorum > 1 or draw(st.booleans())
    if classes == 2 and quorum == 1 and ties_to_first:
        quorum, vote_offset = 0, draw(st.integers(-n_neighbors - 1, n_neighbors + 1))
    counts = inside + available, inside, available
    return Vote(n_neighbors, quorum, target, *counts, label, vote_offset, ties_to_first)


@settings(deadline=None, derandomize=True, max_examples=1000, database=None)
@given(votes())
def test_spare_votes_are_the_most_same_class_points_in_any_flipping_vote(vote):
    most, classes = -1, np.arange(len(vote.sizes))
    same_class = classes == vote.label if vote.target == UNKNOWN else classes != vote.target
    for more in map(np.array, product(*(range(count + 1) for count in vote.available))):
        counts = vote.inside + more
        bonus = vote.vote_offset * (classes == 0) if vote.ties_to_first else 0.5 * ~same_class
        winner = (counts + bonus).argmax()
        label = winner if counts.max() >= vote.quorum else len(counts)
        if (
            counts.sum() == vote.n_neighbors
            and label != vote.label
            and vote.target in (UNKNOWN, label)
        ):
            most = max(most, more[same_class].sum())
    assert spare(vote) == most
