"""Confidence bounds on a share, by the exact method of Clopper and Pearson."""

from typing import Any

import numpy as np
from scipy.special import betaincinv


def least_share(count: Any, total: Any, level: float) -> np.ndarray:
    """Return a bound that exceeds the true share with a chance of at most `level`."""
    return np.where(count > 0, betaincinv(np.maximum(count, 1), total - count + 1, level), 0.0)


def interval(count: Any, total: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the ends of the two-sided 95% interval."""
    return least_share(count, total, 0.025), 1 - least_share(total - count, total, 0.025)
