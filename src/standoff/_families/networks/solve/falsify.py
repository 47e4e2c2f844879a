"""Attacks on a specification over a box: with gradients, and without.

Each runs without end. After each step it yields the few points that look like counterexamples, most
often none. A point aims at one disjunct, and is kept to that disjunct's constraints on the inputs.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import log_softmax

from standoff._core.box_property import BoxProperty
from standoff._families.networks.graph import Graph

Outputs = Callable[[np.ndarray], np.ndarray]

_PGD_CELLS = 1 << 18  # of all the layers' values, for all the restarts of one round
_PGD_STEPS = 40
_OFFSPRING = 8
_SWEEPS = 30  # of the projections
_INSET = 1e-5  # of a constraint's range: far enough inside to outlast rounding


def pgd(
    graph: Graph, head: str, box: BoxProperty, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Take signed gradient steps with momentum from random restarts (Madry et al. 2018)."""
    low, high = box.low.astype(np.float32), box.high.astype(np.float32)
    count = int(np.clip(_PGD_CELLS // sum(graph.sizes), 8, 512))
    order, polytopes = np.arange(len(box.disjunct_sizes)), _Polytopes(box)
    while True:
        # Half of the restarts aim at the disjuncts that came nearest in the last round.
        aims = np.append(np.resize(order[:2], count // 2), random.choice(order, count - count // 2))
        aimed = polytopes.disjunct_of == aims[:, None]
        points = low + (high - low) * random.random((count, len(low)), np.float32)
        momentum, nearest = np.zeros_like(points), np.full(len(order), np.inf)
        for step in range(_PGD_STEPS):
            points = polytopes.project(points, aimed)
            outputs, pullback = graph.run(points.astype(np.float32, copy=False))
            if head:
                logs = log_softmax(outputs, axis=1)
                outputs = np.exp(logs) if head == "softmax" else logs
            values = polytopes.values(points, outputs)
            margins = box.margins(values)
            nearest = np.fmin(nearest, margins.min(axis=0))
            yield _deepest(points, margins)
            weights = box.constraints[np.where(aimed, values, -np.inf).argmax(axis=1)].toarray()
            weights, direct = np.split(weights, [box.outputs], axis=1)
            if head:
                weights *= outputs if head == "softmax" else 1.0
                weights -= np.exp(logs) * weights.sum(axis=1, keepdims=True)
            gradients = pullback(weights) + direct if direct.size else pullback(weights)
            momentum = 0.6 * momentum + gradients / (abs(gradients).sum(axis=1)[:, None] + 1e-30)
            length = 0.5 * 0.01 ** (step / _PGD_STEPS) * (high - low)
            direction = np.sign(momentum)
            if polytopes.rows:  # along a slanted face, signed steps stall short of the optimum
                direction[::2] = momentum[::2] * len(low)
            points = points - length * direction
        order = np.argsort(nearest)


def random_search(
    outputs: Outputs, box: BoxProperty, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Keep the best of a few changes to runs of neighbouring inputs, and restart once that stalls.

    Half of the changes send a run to one side of the box, as in the Square attack (Andriushchenko
    et al. 2020). The others are Gaussian. Lengths and sizes are log-uniform, so none needs tuning.
    """
    polytopes, free = _Polytopes(box), box.low < box.high
    ranks, count, shape = free.cumsum() - 1, max(1, int(free.sum())), (_OFFSPRING, 1)
    disjuncts, aim = len(box.disjunct_sizes), None
    while True:
        shares, best, stalled = random.random((_OFFSPRING, len(free))), np.inf, 0
        parent = shares[0]
        while stalled < 20 + count:
            points = box.low * (1 - shares) + box.high * shares
            if polytopes.rows:
                aim = random.integers(disjuncts) if aim is None else aim
                points = polytopes.project(points, polytopes.disjunct_of[None] == aim)
            margins = box.margins(polytopes.values(points, outputs(points)))
            yield _deepest(points, margins)
            losses = np.nan_to_num(
                margins.min(axis=1) if aim is None else margins[:, aim], nan=np.inf
            )
            stalled = 0 if losses.min() < best else stalled + 1
            if losses.min() <= best:  # a tie moves too, so as to cross a plateau
                parent, best = shares[losses.argmin()], losses.min()
            lengths = (count + 1) ** random.random(shape)
            in_run = (ranks - random.integers(count, size=shape)) % count < lengths - 0.5
            moves = 1e-3 ** random.random(shape) * random.standard_normal(shares.shape)
            moves[::2] = random.choice([-1.0, 1.0], shape)[::2]
            shares = (parent + in_run * moves).clip(0, 1)
        aim = random.integers(disjuncts)


def _deepest(points: np.ndarray, margins: np.ndarray) -> np.ndarray:
    least = margins.min(axis=1)
    deepest = np.argsort(least)[:4]
    return points[deepest[least[deepest] <= 0]]


class _Polytopes:
    """Each disjunct's constraints on the inputs alone."""

    def __init__(self, box: BoxProperty) -> None:
        self.box = box
        self.disjunct_of = np.arange(len(box.disjunct_sizes)).repeat(box.disjunct_sizes)
        self.rows = np.flatnonzero(~box.on_outputs()).tolist() if box.constrains_inputs else []
        if self.rows:
            self.normals = box.constraints[self.rows][:, box.outputs :]
            spans = box.high - box.low + 0.02 * abs(box.high)
            self.tolerances = _INSET * (abs(self.normals) @ spans)
            self.insets = self.tolerances * [box.written[row].relation != "=" for row in self.rows]

    def values(self, points: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return the box's values, but -inf where a projection has seen to the constraint."""
        values = self.box.values(points, outputs)
        if self.rows:
            own = values[:, self.rows]
            values[:, self.rows] = np.where(own <= self.tolerances, -np.inf, own)
        return values

    def project(self, points: np.ndarray, aimed: np.ndarray) -> np.ndarray:
        """Project each point onto its most violated halfspace in turn (Motzkin's relaxation).

        `aimed` marks each point's constraints. The first sweeps keep how far an input lies outside
        the box, as the Euclidean projection would. The others forget it, and converge faster.
        """
        box, low, high = self.box, self.box.low, self.box.high
        if not self.rows:
            return points.clip(low.astype(points.dtype), high.astype(points.dtype))
        for sweep in range(_SWEEPS):
            inside = points.clip(low, high)
            excess = (self.normals @ inside.T).T + box.constants[self.rows] + self.insets
            excess = excess * (aimed[:, self.rows] & (excess > 1e-6 * self.tolerances))
            if not excess.any():
                break
            worst = (excess / (self.tolerances + 1e-300)).argmax(axis=1)
            normals = self.normals[worst].toarray()
            moves = normals * np.where(normals > 0, inside > low, inside < high) * (high - low) ** 2
            gains = (moves * normals).sum(axis=1)
            lengths = excess[np.arange(len(points)), worst] / np.where(gains > 0, gains, np.inf)
            points = (points if sweep < _SWEEPS // 2 else inside) - lengths[:, None] * moves
        return points.clip(low, high)
