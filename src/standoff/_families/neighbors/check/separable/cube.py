"""Under Chebyshev a neighbourhood is a cube, and the ranges of its faces bound the change.

A face is `sign * gain * v[k] - tau`, and the opposite one is `-sign * gain * v[k] - tau`. So

    sign * gain * v[k]  >=  max(0, least face + tau, -greatest opposite face - tau).

The norm of those lower bounds is convex in `tau`. So each tangent rules out a stretch of it.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._core.roundoff import DOUBLE
from standoff._domains.rules import L0, L2, LINF
from standoff._families.neighbors.check.separable.claim import Claim, set_range

_MOST_TANGENTS = 200


@kernel
def is_empty(c: Claim) -> bool:
    _read_faces(c)
    return _is_too_far(c, c.faces[0], c.faces[1])


@kernel
def stays_inside(c: Claim, point: int) -> bool:
    """Say whether this point is no member, and yet no face can reach it."""
    if not (0 <= point < len(c.labels) and c.low[2 * len(c.gains) + point] == 1):
        return False
    _read_faces(c)
    low, high = c.faces[0], c.faces[1]
    for face in range(len(low)):
        before, needed = low[face], _level(c, point, face) - c.error - _rounding(c)
        low[face] = max(before, needed)
        if needed <= high[face] and not _is_too_far(c, low, high):
            return False
        low[face] = before
    return c.high[2 * len(c.gains) + point] > 1


@kernel
def probe(c: Claim) -> None:
    """Rule out each undecided rival that no cube within the radius can hold."""
    _read_faces(c)
    low, high, trial = c.faces[0], c.faces[1], c.faces[2]
    for at in range(c.rival_count - 1, -1, -1):
        point = c.rivals[at]
        ratio = 2 * len(c.gains) + point
        if c.low[ratio] == 0 and c.high[ratio] == np.inf:
            if _hold(c, point, high, trial) and not _is_too_far(c, low, trial):
                continue
            set_range(c, ratio, 1.0, np.inf)
            c.ruled_out[c.ruled_out_count] = point
            c.ruled_out_count += 1
        c.rival_count -= 1
        c.rivals[at], c.rivals[c.rival_count] = c.rivals[c.rival_count], point


@kernel
def undo_probes(c: Claim, rival_count: int, ruled_out_count: int) -> None:
    for point in c.ruled_out[ruled_out_count : c.ruled_out_count]:
        set_range(c, 2 * len(c.gains) + point, 0.0, np.inf)
    c.rival_count, c.ruled_out_count = rival_count, ruled_out_count


@kernel
def _rounding(c: Claim) -> float:
    """Bound the error of a few sums of faces and `tau`. A far larger face decides nothing."""
    return 32 * DOUBLE * c.longest


@kernel
def _level(c: Claim, point: int, face: int) -> float:
    """Return the value at which a face passes through a point."""
    k = face if face < len(c.gains) else face - len(c.gains)
    return float(c.gains[k] * c.centres[point, k] * (1 if face == k else -1))


@kernel
def _read_faces(c: Claim) -> None:
    """Take the ranges from the splits, and then from the members."""
    low, high = c.faces[0], c.faces[1]
    first = len(c.low) - len(low)
    for face in range(len(low)):
        low[face] = c.low[first + face] - _rounding(c)
        high[face] = c.high[first + face] + _rounding(c)
    for point in c.members[: c.member_count]:
        _hold(c, point, high, high)


@kernel
def _hold(c: Claim, point: int, high: np.ndarray, narrowed: np.ndarray) -> bool:
    """Keep every face from passing a point. Return False if one is past it already."""
    low, slack, fits = c.faces[0], c.error + _rounding(c), True
    for face in range(len(high)):
        narrowed[face] = min(high[face], _level(c, point, face) + slack)
        fits &= low[face] <= narrowed[face]
    return fits


@kernel
def _is_too_far(c: Claim, low: np.ndarray, high: np.ndarray) -> bool:
    """Say whether no change within the box and the radius has its faces in these ranges."""
    width, tau, most_tau = len(c.gains), c.least_tau, c.most_tau
    for k in range(width):
        if low[k] > high[k] or low[width + k] > high[width + k]:
            return True
        down = -c.gains[k] * c.low[k] + _rounding(c)
        up = c.gains[k] * c.high[k] + _rounding(c)
        tau = max(tau, -(high[k] + high[width + k]) / 2, -high[k] - down, -high[width + k] - up)
        most_tau = min(most_tau, -(low[k] + low[width + k]) / 2, up - low[k], down - low[width + k])
    radius = (np.sqrt(c.budget) if c.norm == L2 else c.budget) * (1 + 1e-10)
    for _ in range(_MOST_TANGENTS * (c.norm != L0)):
        if tau > most_tau:
            return True
        size, fall = _tangent(c, low, high, tau)
        if not size > radius * (1 + 1e-10):
            return False
        if fall <= 0:
            return True
        tau += (size - radius) / fall
    return False


@kernel
def _tangent(c: Claim, low: np.ndarray, high: np.ndarray, tau: float) -> tuple[float, float]:
    """Return the least size of a change at `tau`, and a bound on how fast it falls from there."""
    width, size, falling, rising = len(c.gains), 0.0, 0.0, 0.0
    for k in range(width):
        to_push = max(low[k], low[width + k]) + tau
        to_hold = -min(high[k], high[width + k]) - tau
        if to_push <= 0 and to_hold <= 0:
            continue
        rate = 1 / (c.gains[k] * c.scale[k])
        part = rate * max(to_push, to_hold)
        if c.norm == LINF:
            if part <= size:
                continue
            size = falling = rising = 0.0
        share = part if c.norm == L2 else 1.0
        size += share * part
        falling += share * rate * (to_hold > to_push)
        rising += share * rate * (to_hold <= to_push)
    fall = falling * (1 + 1e-10) - rising * (1 - 1e-10)
    return (np.sqrt(size), fall / np.sqrt(size)) if c.norm == L2 and size > 0 else (size, fall)
