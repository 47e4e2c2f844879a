"""The probabilities of a two-class `SVC(probability=True)`.

libsvm takes Platt's sigmoid of the score, and then couples the classes by the iteration of Wu, Lin
and Weng (2004). It stops that early, so the result is a function of the sigmoid that is up to 0.005
away from it. It rises between the points at which the number of rounds changes, and jumps there.
"""

from functools import cache
from typing import Any

import numpy as np
from scipy.special import expit

CURVE_ERROR = 3e-7  # of the straight lines between the points of `curve`
_LEAST, _TOLERANCE, _POINTS = 1e-7, 0.0025, 4097


def chances(model: Any, scores: np.ndarray) -> np.ndarray:
    """Return both classes' probabilities at these values of `decision_function`."""
    return coupled(expit(scores * model._probA[0] - model._probB[0]))[0]


def coupled(pairwise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities and the rounds taken, given the sigmoid for the first class."""
    r = pairwise.clip(_LEAST, 1 - _LEAST)
    Q = np.array([[(1 - r) ** 2, -r * (1 - r)], [-r * (1 - r), r * r]])
    p, rounds = np.full((2, len(r)), 0.5), np.zeros(len(r), int)
    while True:
        Qp = (Q * p).sum(axis=1)
        pQp = (p * Qp).sum(axis=0)
        goes_on = abs(Qp - pQp).max(axis=0) >= _TOLERANCE
        if not goes_on.any():
            return p.T, rounds
        for t in range(2):
            step = goes_on * (pQp - Qp[t]) / Q[t, t]
            p[t] += step
            pQp = (pQp + step * (step * Q[t, t] + 2 * Qp[t])) / (1 + step) / (1 + step)
            Qp, p = (Qp + step * Q[t]) / (1 + step), p / (1 + step)
        rounds += goes_on


@cache
def curve() -> tuple[np.ndarray, np.ndarray]:
    """Return values of the sigmoid, and the first class's probability at each.

    They include the two floats around each jump.
    """
    points = np.union1d(np.linspace(_LEAST, 1 - _LEAST, _POINTS), np.geomspace(_LEAST, 0.003, 512))
    rounds = coupled(points)[1]
    jumps = np.flatnonzero(np.diff(rounds))
    low, high = points[jumps], points[jumps + 1]
    for _ in range(64):
        middle = (low + high) / 2
        is_before = coupled(middle)[1] == rounds[jumps]
        low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
    points = np.union1d(points, [low, high])
    return points, coupled(points)[0][:, 0]
