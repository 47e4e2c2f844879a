"""Opening a proof over whole numbers and categories into claims on boxes."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from standoff._families.neighbors.cases import LEAF, all_swaps, size_left, swapped, total_size
from standoff._preprocess.jacobian import Boxes, Jacobian
from standoff._search.certificates import Proof
from standoff._search.task import Task

_CELLS_AT_ONCE = 1 << 20

_Claim = tuple[int, np.ndarray, np.ndarray, float, Proof]  # row, point, box, size, proof


class _Malformed(Exception):
    pass


def cases_hold(
    boxes_hold: Callable[[Boxes, np.ndarray, list[Proof]], np.ndarray],
    jacobian: Jacobian,
    task: Task,
    lower: np.ndarray,
    proofs: list[Proof],
) -> np.ndarray:
    """Say for each row whether its cases leave nothing out, and the claim on each one holds."""
    holds, room = np.ones(len(lower), bool), np.stack(jacobian.room(task), axis=1)
    reachable = np.broadcast_to(task.limits[1], task.rows.shape)

    def claims() -> Iterator[_Claim]:
        for row, point in enumerate(task.rows):
            reader = _Reader(proofs[row], task.rules.integer[jacobian.columns])
            try:
                for swaps in all_swaps(task.rules, point, reachable[row]):
                    if total_size(task.norm, swaps, 0.0) >= lower[row]:
                        break
                    size = size_left(task.norm, swaps, lower[row])
                    for box, proof in reader.leaves(room[row]):
                        yield row, swapped(point, swaps), box, size, proof
            except _Malformed:
                holds[row] = False

    waiting = claims()
    while some := list(islice(waiting, 1 + _CELLS_AT_ONCE // task.rows.shape[1])):
        rows, points, limits, sizes = (np.array([claim[k] for claim in some]) for k in range(4))
        low, high = limits.swapaxes(0, 1) / jacobian.scale
        boxes = Boxes(points=points, labels=task.labels[rows], low=low, high=high)
        holds[rows[~boxes_hold(boxes, sizes, [claim[4] for claim in some])]] = False
    return holds


class _Reader:
    def __init__(self, proof: Proof, whole: np.ndarray) -> None:
        self._left, self._whole = list(proof), whole

    def leaves(self, box: np.ndarray) -> Iterator[tuple[np.ndarray, Proof]]:
        """Read one tree."""
        stack = [box]
        while stack:
            box, step = stack.pop(), int(self._take(0, 1)[0])
            if step <= LEAF:
                weights = self._take(1, int(self._take(0, 1)[0]))
                yield box, (self._take(0, LEAF - step), weights)
                continue
            value = self._take(1, 1)[0]
            splits = step < len(self._whole) and self._whole[step] and abs(value) < 2.0**52
            if not (splits and value % 1 == 0 and box[0, step] <= value < box[1, step]):
                raise _Malformed
            below, above = box.copy(), box.copy()
            below[1, step], above[0, step] = value, value + 1
            stack += [above, below]

    def _take(self, side: int, count: int) -> np.ndarray:
        if not 0 <= count <= len(self._left[side]):
            raise _Malformed
        taken, self._left[side] = self._left[side][:count], self._left[side][count:]
        return taken
