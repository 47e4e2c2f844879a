"""From weights on the walls to a radius that is proven."""

import numpy as np

from standoff._core.jit import add, kernel, larger, smaller
from standoff._forms.stored import L1, L2, dual_norm
from standoff._solvers.ranking.program import Program


@kernel
def least_change(p: Program, pull: np.ndarray, need: float) -> float:
    """Return the least size of a change within the box that has `pull @ change >= need`."""
    if not need > 0:
        return 0.0
    if not p.boxed:
        return need / dual_norm(pull, p.norm)
    return _by_steepest(p, pull, need) if p.norm == L1 else _by_filling(p, pull, need)


@kernel
def _by_filling(p: Program, pull: np.ndarray, need: float) -> float:
    """Move all columns at once, each until its bound: at its pull's pace in L2, else at one pace.

    The gain is concave in the time spent, so Newton's method stays below the answer.
    """
    low, high, euclidean = p.low, p.high, p.norm == L2
    time = size = 0.0
    for _ in range(100):
        banked = rate = square = 0.0
        for k in range(len(pull)):
            strength = abs(pull[k])
            room = high[k] if pull[k] > 0 else -low[k]
            pace = strength if euclidean else 1.0
            moved = smaller(time * pace, room)
            banked = add(banked, strength * moved if moved == room else 0.0)
            rate = add(rate, 0.0 if moved == room else strength * pace)
            square = add(square, moved * moved)
        size = np.sqrt(square) if euclidean else time
        if rate == 0:
            return np.inf if banked < need else size
        later = (need - banked) / rate
        if not time < later < 1e150:
            break
        time = later
    return size


@kernel
def _by_steepest(p: Program, pull: np.ndarray, need: float) -> float:
    """Fill the columns with the strongest pull first. Any `price` gives a bound; seek the best."""
    low, high = p.low, p.high
    least, most = 0.0, dual_norm(pull, p.norm)
    while True:
        price = most if least >= most else (least + most) / 2
        if least < most <= price:
            price = least
        gain = spent = weaker = 0.0
        stronger = np.inf
        for k in range(len(pull)):
            strength = abs(pull[k])
            filled = strength > price
            room = (high[k] if pull[k] > 0 else -low[k]) if filled else 0.0
            gain, spent = add(gain, strength * room), add(spent, room)
            weaker = larger(weaker, 0.0 if filled else strength)
            stronger = smaller(stronger, strength if filled else np.inf)
        if least >= most:
            return spent + (need - gain) / price if gain < need else 0.0
        if gain < need:
            most = weaker
        else:
            least = stronger
