"""Minibatches for a run of gradient descent, on a schedule that fits the time limit."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from standoff._studies.hardening.context import Context

_MOST_KEPT = 1 << 24  # cells. Coordinates are slow to get from a frame, but large for images.
_GRACE = 0.02  # of the time. A slow first step must not change a run that has time enough.


class Minibatch(NamedTuple):
    rows: np.ndarray  # in the subject's coordinates
    codes: np.ndarray
    progress: float  # from 0 to under 1


def minibatches(context: Context, size: int, steps: int) -> Iterator[Minibatch]:
    """Go through the examples in a random order, again and again.

    Progress is the share of the steps that is done, or of the seconds if that is greater. So a run
    that is short of time still goes through its whole schedule.
    """
    space, count = context.subject.space, len(context.index)
    random = np.random.default_rng(context.training.trainer.seed)
    kept = space.values(context.index) if count * space.width <= _MOST_KEPT else None
    started, seconds, step = time.monotonic(), max(context.seconds_left, 1e-9), 0
    while True:
        for places in np.array_split(random.permutation(count), -(-count // size)):
            spent = ((time.monotonic() - started) / seconds - _GRACE) / (1 - _GRACE)
            if (progress := max(step / steps, spent)) >= 1:
                return
            places, step = np.sort(places), step + 1
            rows = space.values(context.index[places]) if kept is None else kept[places]
            # A category that the model does not know has NaN. Its encoder gives zeros.
            rows = np.nan_to_num(rows) if space.choices else rows
            yield Minibatch(rows, context.codes[places], progress)
