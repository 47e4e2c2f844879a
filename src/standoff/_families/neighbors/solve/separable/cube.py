"""The relaxation under Chebyshev with equal weights, which needs no linear program.

The neighbourhood is a cube of half-side `tau`. Members keep its faces from rising, and points that
must be outside keep them from falling. Given those ranges, column `k` has to move its centre by

    max(0, pushed[k] + tau, pulled[k] - tau),

so the size of the least change is a convex function of `tau` alone.
"""

import numpy as np

from standoff._core.jit import add, kernel, larger, smaller
from standoff._domains.rules import L2, LINF
from standoff._families.neighbors.separable import SeparableDistances
from standoff._families.neighbors.solve.separable.state import Cube, Search, face_of

CLEARANCE = 3  # in margins: one for a rival, one for the point that it beats, and their slack
_MOST_STEPS = 60
_LISTS = 48  # room for so many lists of all the candidates


def fits_cube(separable: SeparableDistances, norm: str) -> bool:
    form = separable.form
    return form.order == np.inf and not (form.weighted or norm == "l0" or separable.integer.any())


def new_cube(
    is_used: bool, offsets: np.ndarray, separable: SeparableDistances, box: np.ndarray, depth: int
) -> Cube:
    gains, (count, width) = separable.gains, offsets.shape
    with np.errstate(divide="ignore", invalid="ignore"):  # a gain is 0 only in other metrics
        rates, room = 1 / (gains * separable.scale), (gains * box * [[-1], [1]])[::-1].flatten()
    return Cube(
        is_used=is_used,
        offsets=offsets,
        room=room,
        trial=np.empty(2 * width),
        rates=rates,
        pushed=np.empty(width),
        pulled=np.empty(width),
        centre=np.empty(width),
        taus=np.empty(depth + 1),
        leaving=np.empty(depth + 1, np.int64),
        spans=np.empty((depth + 1, 5), np.int64),
        lists=np.empty(_LISTS * count, np.int32),
    )


@kernel
def face_ranges(s: Search) -> tuple[np.ndarray, np.ndarray]:
    return s.low[face_of(s, 0) :], s.high[face_of(s, 0) :]


@kernel
def clear_tau(s: Search) -> float:
    """Return the least `tau` for a witness. A fixed radius is widened, to clear what is outside."""
    return s.least_tau if s.ballot.n_neighbors else s.most_tau


@kernel
def least_tau(s: Search, low: np.ndarray, high: np.ndarray, tau: float, radius: float) -> float:
    """Return the first `tau` from this one that is within the radius, or infinity.

    It takes Newton steps, which on a convex function never pass that.
    """
    cube, width = s.cube, len(s.gains)
    pushed, pulled, room, most, overlap = cube.pushed, cube.pulled, cube.room, s.most_tau, 0.0
    opposite_low, opposite_high, opposite_room = low[width:], high[width:], room[width:]
    for k in range(width):
        pushed[k] = larger(low[k], opposite_low[k])
        pulled[k] = -smaller(high[k], opposite_high[k])
        overlap = larger(overlap, larger(low[k] - high[k], opposite_low[k] - opposite_high[k]))
        by_box = smaller(high[k] + opposite_room[k], opposite_high[k] + room[k])
        tau = larger(tau, -smaller(by_box, 0.5 * (high[k] + opposite_high[k])))
        by_box = smaller(room[k] - low[k], opposite_room[k] - opposite_low[k])
        most = smaller(most, smaller(by_box, -0.5 * (low[k] + opposite_low[k])))
    cube.most_tau = most
    s.relaxation.work += 1 + width // 8
    for _ in range(_MOST_STEPS):
        if overlap > 0 or tau > most:
            return np.inf
        size, slope = size_at(s, tau)
        if size <= radius * (1 + 2e-8):
            break
        tau += (size - radius * (1 + 1e-8)) / -slope if slope < 0 else np.inf
    return tau


@kernel
def size_at(s: Search, tau: float) -> tuple[float, float]:
    """Return the size of the least change for the ranges that `least_tau` saw, and its slope."""
    rates, pushed, pulled, size, slope = s.cube.rates, s.cube.pushed, s.cube.pulled, 0.0, 0.0
    s.relaxation.work += 1 + len(rates) // 16
    if s.norm == LINF:
        for k in range(len(rates)):
            part = rates[k] * larger(pushed[k] + tau, pulled[k] - tau)
            if part > size:
                size, slope = part, rates[k] if pushed[k] + tau >= pulled[k] - tau else -rates[k]
        return size, slope
    is_l2 = s.norm == L2
    for k in range(len(rates)):
        rate, up, down = rates[k], pushed[k] + tau, pulled[k] - tau
        part = rate * larger(larger(up, down), 0.0)
        share = part if is_l2 else 1.0 if part > 0 else 0.0
        size, slope = add(size, share * part), add(slope, share * (rate if up >= down else -rate))
    return (np.sqrt(size), slope / np.sqrt(size)) if is_l2 and size > 0 else (size, slope)


@kernel
def solve_cube(s: Search, least: float, precision: float) -> float:
    """Bisect for the `tau` of the least change. Make that the relaxation's mean, and size it."""
    (smallest, slope), best, left, right = size_at(s, least), least, least, s.cube.most_tau
    size = smallest
    for _ in range(_MOST_STEPS * (slope < 0)):
        tau = (left + right) / 2
        size, slope = size_at(s, tau)
        if size <= smallest:
            smallest, best = size, tau
        left, right = (tau, right) if slope < 0 else (left, tau)
        if abs(slope) * (right - left) <= precision * size:
            break
    (low, high), width, mean = face_ranges(s), len(s.gains), s.relaxation.mean
    for k in range(width):
        up = max(0.0, low[k] + best, -high[width + k] - best)
        down = max(0.0, low[width + k] + best, -high[k] - best)
        mean[k] = min(max((up if up >= down else -down) / s.gains[k], s.low[k]), s.high[k])
        s.cube.centre[k] = s.gains[k] * mean[k]
    mean[width] = best
    return smallest


@kernel
def can_hold(s: Search, point: int, tau: float) -> bool:
    """Say whether a cube within the ranges and the radius has this point inside."""
    (low, high), width, offsets = face_ranges(s), len(s.gains), s.cube.offsets[point]
    trial, slack, overlap = s.cube.trial, member_slack(s, point), 0.0
    opposite_low, opposite_high, opposite_trial = low[width:], high[width:], trial[width:]
    s.relaxation.work += 1 + width // 32
    for k in range(width):
        trial[k] = smaller(high[k], slack + offsets[k])
        opposite_trial[k] = smaller(opposite_high[k], slack - offsets[k])
        overlap = larger(overlap, larger(low[k] - trial[k], opposite_low[k] - opposite_trial[k]))
    return overlap == 0 and least_tau(s, low, trial, tau, s.radius) < np.inf


@kernel
def member_slack(s: Search, point: int) -> float:
    """Return how far a face may pass a member. An attack keeps its rivals clear of a tie."""
    return s.error if s.proves or not must_clear(s, point) else -CLEARANCE * s.margin


@kernel
def must_clear(s: Search, point: int) -> bool:
    """Say whether a witness needs this member to be a member, whichever way the ties go."""
    return bool(s.ballot.is_rival[point] or len(s.ballot.gains) > 0)
