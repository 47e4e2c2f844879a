"""The checker of a proof by enumeration. It lists the changes afresh, and asks about each."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from standoff._domains.neighbourhood import Neighbourhood, nothing_around
from standoff._run.predictor import Predictor
from standoff._search.certificates import Proof
from standoff._search.task import UNKNOWN, Task, is_flip

_POINTS, _CELLS = 1 << 12, 1 << 22  # in one call


def neighbourhoods(
    predict: Predictor, task: Task[Any], most: float = np.inf
) -> Iterator[Neighbourhood | None]:
    """Yield the changes that might flip each row. None can, if it has the target label already."""
    for row, changes in enumerate(predict.subject.neighbourhoods(task.rows, most)):
        is_there = changes is not None and task.labels[row] == task.target
        yield nothing_around(task.rows[row : row + 1]) if is_there else changes


def holds(
    predict: Predictor, index: np.ndarray, task: Task[Any], lower: np.ndarray, proofs: list[Proof]
) -> np.ndarray:
    """Mark the rows on which the model answers every change under `lower`, and none is a flip.

    A proof says only how many changes that is at most, which keeps a false bound from running on.
    """
    sound, size = task.labels != UNKNOWN, min(_POINTS, 1 + _CELLS // max(1, task.rows[:1].size))
    points: list[np.ndarray] = []
    rows: list[int] = []

    def ask() -> None:
        if rows:
            labels, at = predict(points, index[rows]), np.array(rows)
            sound[at[(labels == UNKNOWN) | is_flip(labels, task.labels[at], task.target)]] = False
        points.clear()
        rows.clear()

    for row, changes in enumerate(neighbourhoods(predict, task)):
        if changes is None:
            sound[row] = False
            continue
        listed, reached = islice(changes, max(0, int(proofs[row][0][1])) + 1), 0.0
        while reached < lower[row] and sound[row] and (some := list(islice(listed, size))):
            reached = some[-1][0]
            under = [change for cost, change in some if cost < lower[row] and change is not None]
            own = changes.points(under)
            points.append(own if changes.obeys is None else own[changes.obeys(own)])
            rows += [row] * len(points[-1])
            if len(rows) >= size:
                ask()
        sound[row] &= reached >= lower[row]
    ask()
    return sound
