"""What roofs prove about a row: a radius, or the places at which no patch flips it."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from standoff._domains.image import Image
from standoff._domains.rules import L2
from standoff._families.networks.bounds.envelope import Envelope
from standoff._families.networks.bounds.goals import Goals
from standoff._families.networks.bounds.roofs import cover, new_roofs

_MOST_LOSSES = 1 << 22
_INWARD = 1 - 1e-8  # for the rounding of the sums below


class Reach:
    """Works on the row and the limits that the envelope's region holds at the time."""

    def __init__(self, e: Envelope) -> None:
        self.roofs = new_roofs(e)

    def radius(self, goals: Goals, built_for: float, seconds: float) -> float:
        """Return how far the roofs for one radius reach. They prove no more than that radius."""
        margins, losses = self._walls(goals, built_for, seconds)
        if not margins.any():
            return 0.0
        with np.errstate(all="ignore"):
            if self.roofs.budget.norm == L2:
                radii = margins / np.hypot.reduce(losses, axis=1)
            else:
                radii = _greedy_radii(margins, losses, self.roofs.rooms)
        return float(_of_cases(goals, np.where((margins > 0) & (radii > 0), radii, 0.0)) * _INWARD)

    def places(self, goals: Goals, image: Image, side: int, seconds: float) -> np.ndarray:
        """Return (places, 2): each top and left at which a patch of this side is ruled out."""
        window = min(side, image.height), min(side, image.width)
        margins, losses = self._walls(goals, len(image.places) * window[0] * window[1], seconds)
        if not margins.any():
            return np.empty((0, 2), int)
        by_pixel = np.maximum(losses[:, ::2], losses[:, 1::2])[:, image.places].sum(axis=1)
        by_place = sliding_window_view(by_pixel, (1, *window)).sum(axis=(3, 4, 5))
        return np.argwhere(_of_cases(goals, by_place < margins[:, None, None]))

    def _walls(self, goals: Goals, radius: float, seconds: float) -> tuple[np.ndarray, np.ndarray]:
        """Return each wall's margin and losses. With no bound, the margins are 0."""
        walls, moves = goals.case_starts[-1], len(self.roofs.steps)
        margins = np.zeros(walls)
        if walls * moves > _MOST_LOSSES or not 0 < radius < np.inf:
            return margins, np.empty(0)
        losses = np.zeros((walls, moves))
        cover(self.roofs, goals, float(radius), float(seconds), margins, losses)
        is_finite = np.isfinite(margins) & np.isfinite(losses).all(axis=1)
        return np.where(is_finite, margins.clip(0) * _INWARD, 0.0), losses.clip(0)


def _of_cases(goals: Goals, by_wall: np.ndarray) -> np.ndarray:
    """One wall rules a case out, and every case must be ruled out."""
    return np.maximum.reduceat(by_wall, goals.case_starts[:-1]).min(axis=0)


def _greedy_radii(margins: np.ndarray, losses: np.ndarray, rooms: np.ndarray) -> np.ndarray:
    """For any price, `losses . m <= price * radius + max(losses - price, 0) . rooms`."""
    order = np.argsort(-losses, axis=1)
    ranked = np.take_along_axis(losses, order, axis=1)
    last = ((ranked * rooms[order]).cumsum(axis=1) >= margins[:, None]).argmax(axis=1)
    prices = ranked[np.arange(len(last)), last] * (losses @ rooms >= margins)
    return (margins - (losses - prices[:, None]).clip(0) @ rooms) / prices
