"""The count of spare seats, on which every proof rests, against all ways to fill the seats."""

from itertools import product

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import njit

from standoff._core.structs import pointer_to
from standoff._core.task import UNKNOWN
from standoff._forms.vote import Vote, spare_seats


@njit(_nrt=False)
def spare(vote):
    return spare_seats(pointer_to(vote))


@st.composite
def votes(draw):
    classes, seats = draw(st.integers(1, 4)), draw(st.integers(1, 6))
    quorum = draw(st.integers(1, seats))
    inside, available = (
        np.array(draw(st.lists(st.integers(0, most), min_size=classes, max_size=classes)))
        for most in (2, 4)
    )
    label = draw(st.integers(0, classes - (quorum == 1)))
    target = draw(st.integers(UNKNOWN, classes - 1))
    head_start = 0
    if classes == 2 and quorum == 1:
        quorum, head_start = 0, draw(st.integers(-seats - 1, seats + 1))
    return Vote(seats, quorum, target, inside + available, inside, available, label, head_start)


@settings(deadline=None, derandomize=True, max_examples=700, database=None)
@given(votes())
def test_spare_seats_are_the_most_defenders_in_any_flipping_vote(vote):
    most, classes = -1, np.arange(len(vote.sizes))
    defends = classes == vote.label if vote.target == UNKNOWN else classes != vote.target
    for more in map(np.array, product(*(range(count + 1) for count in vote.available))):
        counts = vote.inside + more
        winner = (counts + vote.head_start * (classes == 0)).argmax()
        label = winner if counts.max() >= vote.quorum else len(counts)
        if counts.sum() == vote.seats and label != vote.label and vote.target in (UNKNOWN, label):
            most = max(most, more[defends].sum())
    assert spare(vote) == most
