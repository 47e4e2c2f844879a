"""The geometry of each norm: sizes, and the change of a given size that goes furthest one way."""

import numpy as np

from standoff._core.threat import NORM_ORDERS


def sizes(changes: np.ndarray, norm: str) -> np.ndarray:
    if norm == "l2":
        return np.sqrt(np.einsum("...k,...k->...", changes, changes))
    return np.linalg.norm(changes, NORM_ORDERS[norm], axis=-1)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale each vector to a Euclidean length of 1, or leave it at 0."""
    return vectors * quotient(1.0, sizes(vectors, "l2"))[..., None]


def quotient(above: np.ndarray | float, below: np.ndarray) -> np.ndarray:
    """Divide, with 0 where the divisor is 0."""
    return np.divide(above, below, np.zeros(np.broadcast(above, below).shape), where=below != 0)


class Path:
    """For each aim, the changes that lead from nothing toward it, by their size.

    The change of size `t` is the aim's projection on the ball of radius `t` within the box. So
    where the aim is a long multiple of a flat boundary's normal, it is the best change of its size.
    """

    def __init__(self, aims: np.ndarray, low: np.ndarray, high: np.ndarray, norm: str) -> None:
        room = np.where(aims > 0, high, -low)
        self.signs, self.room, self.norm = np.sign(aims), room, norm
        self.lengths = np.where(room > 0, np.abs(aims), 0.0)
        if norm == "l1":
            # As a threshold falls, a coordinate starts to grow at one knot and is full at another.
            full = self.lengths - np.minimum(room, 4 * self.lengths.max(axis=1, keepdims=True))
            knots = np.concatenate([self.lengths, np.where(self.lengths > 0, full, 0.0)], axis=1)
            order = np.argsort(-knots, axis=1)
            self.room = np.where(self.lengths > 0, room, 0.0)
            self.knots = np.take_along_axis(knots, order, axis=1)
            self.growing = np.where(order < aims.shape[1], 1, -1).cumsum(axis=1)
            self.totals = np.zeros_like(knots)
            self.totals[:, 1:] = (-np.diff(self.knots) * self.growing[:, :-1]).cumsum(axis=1)

    def at(self, places: np.ndarray, size: np.ndarray) -> np.ndarray:
        lengths, room, size = self.lengths[places], self.room[places], size[:, None]
        if self.norm == "linf":
            lengths = np.minimum(lengths * quotient(size, lengths.max(1)[:, None]).clip(1), size)
        elif self.norm == "l1":
            knot = places, (self.totals[places] <= size).sum(axis=1) - 1
            beyond = quotient(size[:, 0] - self.totals[knot], self.growing[knot])
            lengths = (lengths - (self.knots[knot] - beyond)[:, None]).clip(0)
        else:
            lengths = _stretched(lengths, room, size)
        return self.signs[places] * np.minimum(lengths, room)


def _stretched(lengths: np.ndarray, room: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Scale up until, cut to the room, the Euclidean length is about `size`."""
    lengths = unit(lengths) * size
    for _ in range(3):
        full = lengths >= room
        if not (lengths > room).any():
            break
        spent, free = (sizes(np.where(full, *pair), "l2") for pair in ((room, 0), (0, lengths)))
        rest = np.sqrt((size[:, 0] ** 2 - spent**2).clip(0))
        lengths = np.where(full, room, lengths * quotient(rest, free)[:, None])
    return lengths
