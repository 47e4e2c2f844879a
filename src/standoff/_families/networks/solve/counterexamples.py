"""Looking for an unsafe input in a box, by signed gradient steps from random starts."""

from collections.abc import Iterator

import numpy as np

from standoff._core.unsafe import Unsafe
from standoff._families.networks.graph import Graph

_CELLS = 1 << 18  # of all the layers' values, for all the starts of one round
_STEPS = 40


def suspects(graph: Graph, unsafe: Unsafe, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield, after each step, the few points that look unsafe; most often none. It never ends."""
    low, high = unsafe.low.astype(np.float32), unsafe.high.astype(np.float32)
    count = int(np.clip(_CELLS // sum(graph.sizes), 8, 512))
    case_of = np.arange(len(unsafe.case_sizes)).repeat(unsafe.case_sizes)
    order = np.arange(len(unsafe.case_sizes))
    while True:
        # Half of the starts go to the cases that came nearest in the last round.
        cases = np.append(
            np.resize(order[:2], count // 2), random.choice(order, count - count // 2)
        )
        points = low + (high - low) * random.random((count, len(low)), np.float32)
        heading, nearest = np.zeros_like(points), np.full(len(order), np.inf)
        for step in range(_STEPS):
            outputs, pullback = graph.run(points)
            clearances, values = unsafe.clearances(outputs)
            nearest = np.fmin(nearest, clearances.min(axis=0))
            deepest = np.argsort(clearances.min(axis=1))[:4]
            yield points[deepest[clearances[deepest].min(axis=1) <= 0]]
            highest = np.where(case_of == cases[:, None], values, -np.inf).argmax(axis=1)
            gradients = pullback(unsafe.walls[highest].toarray())
            heading = 0.6 * heading + gradients / (abs(gradients).sum(axis=1)[:, None] + 1e-30)
            length = 0.5 * 0.01 ** (step / _STEPS) * (high - low)
            points = (points - length * np.sign(heading)).clip(low, high)
        order = np.argsort(nearest)
