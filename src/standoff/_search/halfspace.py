"""The least change within a box that crosses one wall: `pull @ change >= need`.

The box need not hold the origin. Each function writes its answer to `change`, if there is one.
"""

import numpy as np

from standoff._core.jit import add, kernel, larger, smaller
from standoff._domains.rules import L0, L1, L2
from standoff._search.vectors import dual_norm, fill


@kernel
def least_change(
    pull: np.ndarray, need: float, norm: int, low: np.ndarray, high: np.ndarray, change: np.ndarray
) -> float:
    """Return its size, short of it by rounding at most; infinite if nothing in the box crosses."""
    if norm == L0:
        return _by_greatest(pull, need, low, high, change)
    if norm == L1:
        return _by_steepest(pull, need, low, high, change)
    return _by_filling(pull, need, norm == L2, low, high, change)


@kernel
def _by_filling(
    pull: np.ndarray,
    need: float,
    euclidean: bool,
    low: np.ndarray,
    high: np.ndarray,
    change: np.ndarray,
) -> float:
    """Move all columns at once, each until its bound: at its pull's pace in L2, else at one pace.

    Until a waiting column sets off, the gain is concave in time, so Newton's method stays below
    the answer.
    """
    away = 0.0
    for k in range(len(pull)):
        away = larger(away, larger(low[k], -high[k]))
    time, last_rate = 0.0 if euclidean else away, -1.0
    gain = square = 0.0
    for _ in range(200):
        gain = rate = square = 0.0
        for k in range(len(pull)):
            pace = pull[k] if euclidean else np.copysign(1.0, pull[k]) * (pull[k] != 0)
            wish = time * pace
            moved = change[k] = larger(low[k], smaller(wish, high[k]))
            going = (moved == wish) & (moved != (high[k] if pace > 0 else low[k]))
            gain, square = add(gain, pull[k] * moved), add(square, moved * moved)
            rate = add(rate, pull[k] * pace if going else 0.0)
        waking = np.inf
        for k in range(len(pull) if euclidean and away > 0 else 0):
            start = (low[k] if pull[k] > 0 else high[k]) / pull[k] if pull[k] != 0 else 0.0
            waking = min(waking, start * (1 + 1e-15)) if start >= time and start > 0 else waking
        if gain >= need:
            break
        if rate == 0 and waking == np.inf:
            return np.inf
        later = min(time + (need - gain) / rate, waking)
        if not time < later < 1e300 or (rate == last_rate and later < time * (1 + 1e-13)):
            break
        time, last_rate = later, rate
    return np.sqrt(max(0.0, square + 2 * time * min(0.0, need - gain))) if euclidean else time


@kernel
def _by_steepest(
    pull: np.ndarray, need: float, low: np.ndarray, high: np.ndarray, change: np.ndarray
) -> float:
    """Fill the columns with the strongest pull first. Any `price` gives a bound; seek the best."""
    gain = spent = 0.0
    for k in range(len(pull)):
        change[k] = larger(low[k], smaller(0.0, high[k]))
        gain, spent = add(gain, pull[k] * change[k]), add(spent, abs(change[k]))
    if gain >= need:
        return spent
    least, most = 0.0, dual_norm(pull, L1)
    price = most * (1 - 2e-16)  # where columns have room, the strongest is enough
    while True:
        gain = spent = weaker = 0.0
        stronger = np.inf
        for k in range(len(pull)):
            strength, rest = abs(pull[k]), larger(low[k], smaller(0.0, high[k]))
            filled = strength > price
            moved = change[k] = (high[k] if pull[k] > 0 else low[k]) if filled else rest
            gain, spent = add(gain, pull[k] * moved), add(spent, abs(moved))
            weaker = larger(weaker, 0.0 if filled else strength)
            stronger = smaller(stronger, strength if filled else np.inf)
        if least >= most:
            break
        least, most = (least, weaker) if gain < need else (stronger, most)
        price = most if least >= most else (least + most) / 2
        price = least if least < most <= price else price
    missing = need - gain
    for k in range(len(pull)):
        if abs(pull[k]) == price > 0:
            moved = larger(low[k], smaller(change[k] + max(missing, 0.0) / pull[k], high[k]))
            missing, change[k] = missing - (moved - change[k]) * pull[k], moved
    return spent + (need - gain) / price


@kernel
def _by_greatest(
    pull: np.ndarray, need: float, low: np.ndarray, high: np.ndarray, change: np.ndarray
) -> float:
    """Take the columns that can gain most, one by one. The box holds the origin."""
    fill(change, 0.0)
    count = 0.0
    while need > 0:
        best, most = -1, 0.0
        for k in range(len(pull)):
            gain = min(need, pull[k] * (high[k] if pull[k] > 0 else low[k]))
            if change[k] == 0 and pull[k] != 0 and gain >= most and gain > 0:
                best = k if gain > most or abs(pull[k]) > abs(pull[best]) else best
                most = gain
        if best < 0:
            return np.inf
        change[best] = larger(low[best], smaller(need / pull[best], high[best]))
        need, count = need - most, count + 1
    return count
