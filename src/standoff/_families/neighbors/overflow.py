"""How far an input can move before the model's distances may overflow.

Past that radius a search can return any points, one of them many times, so no claim reaches there.
"""

import numpy as np

from standoff._preprocess.jacobian import Jacobian

_ENDLESS = 1e100  # float64 overflows somewhere, and no number this large can be measured


def overflow_radii(limit: float, jacobian: Jacobian, rows: np.ndarray) -> np.ndarray:
    """Return, for each row, a radius within which every feature stays under `limit` in size."""
    features = jacobian.inputs.features(rows)
    ones, rate = np.ones(features.shape[1]), 1.0
    if not jacobian.is_plain:
        rate = jacobian.lipschitz_bound(ones) + jacobian.rounding_error_slope(ones) + 1e-300
    largest = np.maximum(features.max(axis=1), -features.min(axis=1))
    with np.errstate(over="ignore"):
        return np.maximum(limit - largest - jacobian.rounding_error(rows, ones), 0) / rate


def stays_in_range(lower: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Mark the bounds that lie within their `overflow_radii`."""
    return (lower <= radii) | (np.isinf(lower) & (radii > _ENDLESS))
