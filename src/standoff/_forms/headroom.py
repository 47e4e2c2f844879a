"""How far an input can move before the model's distances may overflow.

Past that point a search can return any rows, one of them many times, so no claim reaches there.
"""

import numpy as np

from standoff._forms.motion import Motion

_ENDLESS = 1e100  # float64 overflows somewhere, and no number this large can be measured


class Headroom:
    """Keeps every feature within `limit` of zero."""

    def __init__(self, limit: float, motion: Motion) -> None:
        self.limit, self.motion = limit, motion
        self._ones = np.ones(len(motion.inputs.offset))
        self._speed = 1.0
        if not motion.is_plain:
            self._speed = motion.speed(self._ones) + motion.drift_rate(self._ones) + 1e-300

    def sizes(self, points: np.ndarray) -> np.ndarray:
        """Return, for each point, a size up to which no change causes an overflow."""
        features = self.motion.inputs.features(points)
        largest = np.maximum(features.max(axis=1), -features.min(axis=1))
        room = self.limit - largest - self.motion.drift(points, self._ones)
        with np.errstate(over="ignore"):
            return np.maximum(room, 0) / self._speed


def covered(lower: np.ndarray, room: np.ndarray) -> np.ndarray:
    """Mark the bounds that lie within their room."""
    return (lower <= room) | (np.isinf(lower) & (room > _ENDLESS))
