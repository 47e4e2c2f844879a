"""Projection onto a halfspace in a box: `min ||d||` with `normal @ d >= rhs`, `low <= d <= high`.

The box need not hold the origin. Each function writes the minimiser to `d`, if there is one.
"""

import numpy as np

from standoff._core.jit import add, kernel, larger, smaller
from standoff._domains.rules import L0, L1, L2
from standoff._search.vectors import dual_norm, fill


@kernel
def project_on_halfspace(
    normal: np.ndarray, rhs: float, norm: int, low: np.ndarray, high: np.ndarray, d: np.ndarray
) -> float:
    """Return the least norm, or less by rounding at most; infinite if the two do not meet."""
    if norm == L0:
        return _greedy(normal, rhs, low, high, d)
    if norm == L1:
        return _fractional_knapsack(normal, rhs, low, high, d)
    return _water_filling(normal, rhs, norm == L2, low, high, d)


@kernel
def _water_filling(
    normal: np.ndarray, rhs: float, is_l2: bool, low: np.ndarray, high: np.ndarray, d: np.ndarray
) -> float:
    """L2 and L-infinity: `d = clip(t * pace)` for the least `t` that is feasible.

    By the KKT conditions, the pace is the normal under L2, and its sign under L-infinity. The gain
    is concave in `t` until a column leaves its near bound, so Newton's method stays below the root.
    """
    away = 0.0
    for k in range(len(normal)):
        away = larger(away, larger(low[k], -high[k]))
    t, last_rate = 0.0 if is_l2 else away, -1.0
    gain = square = 0.0
    for _ in range(200):
        gain = rate = square = 0.0
        for k in range(len(normal)):
            pace = normal[k] if is_l2 else np.copysign(1.0, normal[k]) * (normal[k] != 0)
            unclipped = t * pace
            moved = d[k] = larger(low[k], smaller(unclipped, high[k]))
            interior = (moved == unclipped) & (moved != (high[k] if pace > 0 else low[k]))
            gain, square = add(gain, normal[k] * moved), add(square, moved * moved)
            rate = add(rate, normal[k] * pace if interior else 0.0)
        kink = np.inf
        for k in range(len(normal) if is_l2 and away > 0 else 0):
            start = (low[k] if normal[k] > 0 else high[k]) / normal[k] if normal[k] != 0 else 0.0
            kink = min(kink, start * (1 + 1e-15)) if start >= t and start > 0 else kink
        if gain >= rhs:
            break
        if rate == 0 and kink == np.inf:
            return np.inf
        later = min(t + (rhs - gain) / rate, kink)
        if not t < later < 1e300 or (rate == last_rate and later < t * (1 + 1e-13)):
            break
        t, last_rate = later, rate
    return np.sqrt(max(0.0, square + 2 * t * min(0.0, rhs - gain))) if is_l2 else t


@kernel
def _fractional_knapsack(
    normal: np.ndarray, rhs: float, low: np.ndarray, high: np.ndarray, d: np.ndarray
) -> float:
    """L1, a fractional knapsack: fill the columns whose slopes are over a threshold.

    That is 1 over the Lagrange multiplier. Any threshold gives a bound; bisection finds the best.
    """
    gain = size = 0.0
    for k in range(len(normal)):
        d[k] = larger(low[k], smaller(0.0, high[k]))
        gain, size = add(gain, normal[k] * d[k]), add(size, abs(d[k]))
    if gain >= rhs:
        return size
    least, most = 0.0, dual_norm(normal, L1)
    threshold = most * (1 - 2e-16)  # where columns have room, the steepest is enough
    while True:
        gain = size = under = 0.0
        over = np.inf
        for k in range(len(normal)):
            slope, rest = abs(normal[k]), larger(low[k], smaller(0.0, high[k]))
            filled = slope > threshold
            moved = d[k] = (high[k] if normal[k] > 0 else low[k]) if filled else rest
            gain, size = add(gain, normal[k] * moved), add(size, abs(moved))
            under = larger(under, 0.0 if filled else slope)
            over = smaller(over, slope if filled else np.inf)
        if not least < most:  # also for NaN
            break
        least, most = (least, under) if gain < rhs else (over, most)
        threshold = most if least >= most else (least + most) / 2
        threshold = least if least < most <= threshold else threshold
    deficit = rhs - gain
    for k in range(len(normal)):
        if abs(normal[k]) == threshold > 0:
            moved = larger(low[k], smaller(d[k] + max(deficit, 0.0) / normal[k], high[k]))
            deficit, d[k] = deficit - (moved - d[k]) * normal[k], moved
    return size + (rhs - gain) / threshold


@kernel
def _greedy(
    normal: np.ndarray, rhs: float, low: np.ndarray, high: np.ndarray, d: np.ndarray
) -> float:
    """L0: greedily take the columns that can gain most. The box holds the origin."""
    fill(d, 0.0)
    count = 0.0
    while rhs > 0:
        best, most = -1, 0.0
        for k in range(len(normal)):
            gain = min(rhs, normal[k] * (high[k] if normal[k] > 0 else low[k]))
            if d[k] == 0 and normal[k] != 0 and gain >= most and gain > 0:
                best = k if gain > most or abs(normal[k]) > abs(normal[best]) else best
                most = gain
        if best < 0:
            return np.inf
        d[best] = larger(low[best], smaller(rhs / normal[best], high[best]))
        rhs, count = rhs - most, count + 1
    return count
