"""The most that a linear function can gain from an allowed change."""

import numpy as np

from standoff._core.jit import add, kernel, larger, smaller
from standoff._domains.rules import L2, LINF
from standoff._search.vectors import dual_norm


@kernel
def gains_less(
    pull: np.ndarray, need: float, size: float, norm: int, low: np.ndarray, high: np.ndarray
) -> bool:
    """Return True only if `pull @ d < need` for every `d` of at most this size within the box.

    Put a price on size and let each column go its own way: by weak duality, every price gives a
    ceiling on the gain. Bisection looks for a price whose ceiling is low enough.
    """
    strength = dual_norm(pull, norm)
    if size * strength < need:
        return True
    if norm == LINF:
        gain = 0.0
        for k in range(len(pull)):
            gain = add(gain, abs(pull[k]) * smaller(size, high[k] if pull[k] > 0 else -low[k]))
        return gain < need
    allowance = size * size / 2 if norm == L2 else size
    cheap, dear, price = 0.0, np.inf, (strength / size if norm == L2 else strength) + 1e-290
    for _ in range(200):
        profit = spent = 0.0
        for k in range(len(pull)):
            near, far = (low[k], high[k]) if pull[k] > 0 else (-high[k], -low[k])
            wish = abs(pull[k]) / price if norm == L2 else size * (abs(pull[k]) > price)
            moved = larger(near, smaller(wish, far))
            cost = moved * moved / 2 if norm == L2 else abs(moved)
            profit, spent = add(profit, abs(pull[k]) * moved - price * cost), add(spent, cost)
        if price > 1e-300 and profit + price * allowance * (1 + 1e-14) < need:
            return True
        cheap, dear = (price, dear) if spent > allowance else (cheap, price)
        price = (cheap + dear) / 2 if dear < np.inf else 4 * price
    return False
