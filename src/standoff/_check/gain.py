"""The most that a linear function can gain from an allowed change."""

import numpy as np

from standoff._core.jit import add, kernel, larger, smaller
from standoff._forms.stored import L2, LINF, dual_norm


@kernel
def gains_less(
    pull: np.ndarray, need: float, size: float, norm: int, low: np.ndarray, high: np.ndarray
) -> bool:
    """Return True only if `pull @ d < need` for every `d` of at most this size within the box.

    Put a price on size and let each column go its own way: by weak duality, every price gives a
    ceiling on the gain. Bisection looks for a price whose ceiling is low enough.
    """
    strength = dual_norm(pull, norm)
    if not need > 0 or size * strength < need:
        return need > 0
    if norm == LINF:
        gain = 0.0
        for k in range(len(pull)):
            gain = add(gain, abs(pull[k]) * smaller(size, high[k] if pull[k] > 0 else -low[k]))
        return gain < need
    cheap, dear = 0.0, strength / size if norm == L2 else strength
    for _ in range(150):
        price = (cheap + dear) / 2
        profit = spent = 0.0
        if norm == L2:
            allowance = size * size / 2
            for k in range(len(pull)):
                moved = smaller(abs(pull[k]) / price, high[k] if pull[k] > 0 else -low[k])
                profit = add(profit, (abs(pull[k]) - price * moved / 2) * moved)
                spent = add(spent, moved * moved / 2)
        else:
            allowance = size
            for k in range(len(pull)):
                moved = smaller(size, high[k] if pull[k] > 0 else -low[k])
                profit = add(profit, larger(0.0, abs(pull[k]) - price) * moved)
                spent = add(spent, moved if abs(pull[k]) > price else 0.0)
        if price > 1e-300 and profit + price * allowance < need:
            return True
        cheap, dear = (price, dear) if spent > allowance else (cheap, price)
    return False
