"""How far an input can move before the model's distances may overflow.

Past that point a search can return any rows, one of them many times, so no claim reaches there.
"""

import numpy as np

from standoff._preprocess.jacobian import Jacobian

_ENDLESS = 1e100  # float64 overflows somewhere, and no number this large can be measured


class Headroom:
    """Keeps every feature within `limit` of zero."""

    def __init__(self, limit: float, jacobian: Jacobian) -> None:
        self.limit, self.jacobian = limit, jacobian
        self._ones = np.ones(len(jacobian.inputs.offset))
        self._speed = 1.0
        if not jacobian.is_plain:
            self._speed = jacobian.speed(self._ones) + jacobian.drift_rate(self._ones) + 1e-300

    def sizes(self, points: np.ndarray) -> np.ndarray:
        """Return, for each point, a size up to which no change causes an overflow."""
        features = self.jacobian.inputs.features(points)
        largest = np.maximum(features.max(axis=1), -features.min(axis=1))
        room = self.limit - largest - self.jacobian.drift(points, self._ones)
        with np.errstate(over="ignore"):
            return np.maximum(room, 0) / self._speed


def covered(lower: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Mark the bounds that lie within their room."""
    return (lower <= room) | (np.isinf(lower) & (room > _ENDLESS))
