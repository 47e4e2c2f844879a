"""For the checkers: an upper bound on a linear function, over a ball within a box."""

import numpy as np

from standoff._core.jit import add, kernel, larger, smaller
from standoff._domains.rules import L2, LINF
from standoff._search.vectors import dual_norm


@kernel
def gains_less(
    normal: np.ndarray, rhs: float, radius: float, norm: int, low: np.ndarray, high: np.ndarray
) -> bool:
    """Return True only if `normal @ d < rhs` for every `d` within both the radius and the box.

    Hölder's inequality settles it if the box does not matter. Otherwise, by weak duality, any
    multiplier `m >= 0` bounds the gain by `m * budget + sum_k max (normal_k d_k - m * cost(d_k))`.
    Bisection on `m` looks for a bound that is low enough.
    """
    holder = dual_norm(normal, norm)
    if radius * holder < rhs:
        return True
    if norm == LINF:
        gain = 0.0
        for k in range(len(normal)):
            room = high[k] if normal[k] > 0 else -low[k]
            gain = add(gain, abs(normal[k]) * smaller(radius, room))
        return gain < rhs
    budget = radius * radius / 2 if norm == L2 else radius
    least, most, m = 0.0, np.inf, (holder / radius if norm == L2 else holder) + 1e-290
    for _ in range(200):
        lagrangian = spent = 0.0
        for k in range(len(normal)):
            near, far = (low[k], high[k]) if normal[k] > 0 else (-high[k], -low[k])
            unclipped = abs(normal[k]) / m if norm == L2 else radius * (abs(normal[k]) > m)
            moved = larger(near, smaller(unclipped, far))
            cost = moved * moved / 2 if norm == L2 else abs(moved)
            lagrangian, spent = add(lagrangian, abs(normal[k]) * moved - m * cost), add(spent, cost)
        if m > 1e-300 and lagrangian + m * budget * (1 + 1e-14) < rhs:
            return True
        least, most = (m, most) if spent > budget else (least, m)
        m = (least + most) / 2 if most < np.inf else 4 * m
    return False
