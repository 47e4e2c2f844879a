"""What every family's error bounds are counted in, and rounding that keeps to a range."""

import numpy as np

# One operation is off by at most this share of its result, in float64 and in float32.
DOUBLE, SINGLE = 2.0**-53, 2.0**-24
LARGEST = 1e100  # beyond this, squares and their products overflow


def inward(low: np.ndarray, high: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Round the ends of some ranges toward each other, to values that the dtype can hold."""
    with np.errstate(over="ignore"):
        least, most = low.astype(dtype), high.astype(dtype)
        return (
            np.where(least < low, np.nextafter(least, dtype.type(np.inf)), least),
            np.where(most > high, np.nextafter(most, dtype.type(-np.inf)), most),
        )
