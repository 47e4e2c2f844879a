"""The certified margin of a nearest-prototype classifier, and the change that attains it.

Prototype `j` overtakes prototype `i` once a change `t` has `(slope_j - slope_i) @ t >= gap`, where
`gap` is the lead of `i` in score. Let `r_ij` be the size of the least such change within the row's
bounds. To flip the label, one prototype of another class must overtake all those of the row's own:

    margin = min over other j of max over own i of r_ij.

That is never less than the bound of Voráček and Hein (2022), which has the two in the other order.
Only the highest-scoring prototypes are tried, so this guides training and proves nothing.
"""

from typing import NamedTuple

import numpy as np
from numba import float32

from standoff._core.jit import add, entry, kernel, smaller

_OWN, _OTHERS = 4, 16
_NEWTON_STEPS, _TOLERANCE = 12, 1e-3


class Margins(NamedTuple):
    """One entry for each row. The margin of a row that is labelled wrongly is negative."""

    size: np.ndarray
    pair: np.ndarray  # (rows, 2): the own prototype, and the other that overtakes it
    change: np.ndarray  # (rows, width): to the point at which they tie
    per_gap: np.ndarray  # the derivative of the size by the gap


def margins(
    slopes: np.ndarray,
    scores: np.ndarray,
    own: np.ndarray,
    room: np.ndarray,
    is_linf: bool,
    enough: float,
) -> Margins:
    """Return the margins, in L2 or L-infinity. Of one that is `enough`, the rest is left at 0.

    slopes: (prototypes, width), float32 like the others.
    scores: (rows, prototypes).
    own: (rows, 2), where the prototypes of each row's class start and end.
    room: (rows, 2, width), how far each coordinate may fall and rise.
    """
    rows, width = len(scores), slopes.shape[1]
    found = Margins(
        size=np.full(rows, float(enough)),
        pair=np.zeros((rows, 2), np.int64),
        change=np.zeros((rows, width), np.float32),
        per_gap=np.zeros(rows),
    )
    lists = np.empty(_OWN, np.int64), np.empty(_OTHERS, np.int64)
    _fill(slopes, scores, own, room, is_linf, *lists, found)
    return found


@entry
def _fill(
    slopes: np.ndarray,
    scores: np.ndarray,
    own: np.ndarray,
    room: np.ndarray,
    is_linf: bool,
    owns: np.ndarray,
    others: np.ndarray,
    found: Margins,
) -> None:
    for row in range(len(scores)):
        score, down, up = scores[row], room[row, 0], room[row, 1]
        own_count = _shortlist(score, own[row, 0], own[row, 1], owns, 0)
        count = _shortlist(score, 0, own[row, 0], others, 0)
        count = _shortlist(score, own[row, 1], len(score), others, count)
        length = 0.0
        for j in others[:count]:
            size, best, best_length, per_gap = -np.inf, 0, 0.0, 0.0
            for i in owns[:own_count]:
                gap = score[i] - score[j]
                tie = _least_change(slopes[i], slopes[j], gap, down, up, is_linf, found.size[row])
                if tie[0] > size:
                    best, (size, best_length, per_gap) = i, tie
                if size >= found.size[row]:
                    break
            if size < found.size[row]:
                found.size[row], found.per_gap[row], length = size, per_gap, best_length
                found.pair[row, 0], found.pair[row, 1] = best, j
        lead, other = slopes[found.pair[row, 0]], slopes[found.pair[row, 1]]
        change = found.change[row]
        for k in range(len(change) if length else 0):
            slope, falls, rises = other[k] - lead[k], down[k], up[k]
            free = rises if slope > 0 else falls
            step = smaller(float32(length) * (float32(1) if is_linf else abs(slope)), free)
            change[k] = np.copysign(float32(free > 0), slope) * step


@kernel
def _shortlist(score: np.ndarray, start: int, end: int, best: np.ndarray, count: int) -> int:
    """Merge a range of prototypes into the `count` best so far, and return the new count."""
    least = score[best[count - 1]] if count == len(best) else -np.inf
    for j in range(start, end):
        if score[j] > least:
            count = min(count + 1, len(best))
            place = count - 1
            while place > 0 and score[best[place - 1]] < score[j]:
                best[place] = best[place - 1]
                place -= 1
            best[place] = j
            least = score[best[count - 1]] if count == len(best) else -np.inf
    return count


@kernel
def _least_change(
    lead: np.ndarray,
    other: np.ndarray,
    gap: float,
    down: np.ndarray,
    up: np.ndarray,
    is_linf: bool,
    enough: float,
) -> tuple[float, float, float]:
    """Return the size of the least change that closes the gap, its length, and size per gap.

    The change is `length * direction`, clipped to the room. The direction is the difference of the
    slopes, or its sign under L-infinity. What it closes is concave in the length, so Newton's
    method rises to the root, and may stop once the size is `enough`. A negative gap gets the first
    step, which leads back along the coordinates that have any room.
    """
    length, zero = 0.0, float32(0)
    for _ in range(_NEWTON_STEPS):
        closed = rate = square = zero
        for k in range(len(lead)):
            slope, falls, rises = other[k] - lead[k], down[k], up[k]
            room = rises if slope > 0 else falls
            direction = float32(1) if is_linf else abs(slope)
            change = smaller(float32(length) * direction, room)
            closed, square = add(closed, abs(slope) * change), add(square, change * change)
            rate = add(rate, abs(slope) * direction * float32(change < room))
        if rate == 0:
            return (np.inf if gap > 0 else 0.0), 0.0, 0.0
        step = (gap - closed) / rate
        if gap <= 0:
            per_gap = 1 / rate if is_linf else 1 / np.sqrt(rate)
            return gap * per_gap, step, per_gap
        # The size after this step, if no further coordinate meets its bound.
        size = length + step if is_linf else np.sqrt(square + rate * step * (2 * length + step))
        length += step
        if size >= enough or step <= _TOLERANCE * length:
            break
    return size, length, 1 / rate if is_linf else length / size
