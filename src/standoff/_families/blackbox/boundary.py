"""Boundary search: bisection along paths from a row, each of which is optimal for the norm."""

from collections.abc import Callable

import numpy as np

from standoff._core.threat import NORM_ORDERS
from standoff._families.blackbox.queries import Adversarials, Queries

Test = Callable[[np.ndarray, np.ndarray], np.ndarray]  # which of these paths flip, at these levels


def boundary_search(
    test: Test,
    stride: np.ndarray,
    tolerance: np.ndarray,
    rounds: int,
    arity: int,
    flips_at_zero: bool = False,
    ceiling: np.ndarray | float = np.inf,
) -> tuple[np.ndarray, np.ndarray]:
    """Return for each path a level that does not flip, and one that does; infinite for none.

    Levels start at 0, go by growing strides until the answer changes, and then bisect. Asking
    about `arity` levels at once, the highest first, spends queries to save calls.
    """
    count, stride, fan = len(stride), stride.astype(float), np.arange(arity, 0, -1)
    below, above = np.full(count, -np.inf), np.full(count, 0.0 if flips_at_zero else np.inf)
    for _ in range(-(-rounds // arity.bit_length())):
        going = np.flatnonzero((above - below > tolerance) & (below < ceiling))
        if len(going) == 0:
            break
        low, high, step = below[going, None], above[going, None], stride[going, None]
        has_low, has_high = low > -np.inf, high < np.inf
        levels = np.where(
            has_low,
            low + np.where(has_high, (high - low) * fan / (arity + 1), step * fan**2),
            np.where(has_high, high - step * fan[::-1] ** 2, step * (fan - (arity + 1) / 2)),
        )
        stride[going] *= np.where(has_low | has_high, 2 * arity + 1, arity)[:, 0]
        flipped = test(np.repeat(going, arity), levels.ravel()).reshape(-1, arity)
        high = np.where(flipped, levels, high).min(axis=1, keepdims=True)
        above[going], below[going] = high[:, 0], np.where(levels < high, levels, low).max(axis=1)
    return below, above


def line_search(
    queries: Queries,
    base: Adversarials,
    directions: np.ndarray | None,
    stride: np.ndarray | float,
    tolerance: np.ndarray | float,
    rounds: int,
    ceiling: float = np.inf,
) -> Adversarials:
    """Return the smallest flip seen in each direction, with the categories of `base`.

    Levels are logarithms of the size, counted from that of `base`. With no directions, `base`
    itself flips and is shortened.
    """
    rows, numeric = base.row, queries.numeric
    norm = "l2" if queries.task.norm == "l0" else queries.task.norm
    continuous, fixed = base.delta * numeric, base.delta * ~numeric
    start, found = sizes(continuous, norm), base.copy()
    path = None
    if directions is not None:
        path = ProjectionPath(directions * numeric, queries.low[rows], queries.high[rows], norm)
        found.size[:] = np.inf

    def test(places: np.ndarray, levels: np.ndarray) -> np.ndarray:
        factors = np.exp(levels.clip(-40, 40))
        if path is None:
            deltas = continuous[places] * factors[:, None]
        else:
            deltas = path.at(places, start[places] * factors)
        tried = queries.query(rows[places], deltas + fixed[places])
        flipped = np.isfinite(tried.size)
        found.put(places[flipped], tried.part(flipped))
        return flipped

    stride, tolerance = (np.broadcast_to(value, len(base)) for value in (stride, tolerance))
    ceilings = np.where(start > 0, ceiling, -np.inf)
    boundary_search(test, stride, tolerance, rounds, queries.arity, path is None, ceilings)
    return found


def sizes(deltas: np.ndarray, norm: str) -> np.ndarray:
    if norm == "l2":
        return np.sqrt(np.einsum("...k,...k->...", deltas, deltas))
    return np.linalg.norm(deltas, NORM_ORDERS[norm], axis=-1)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale each vector to a Euclidean length of 1, or leave it at 0."""
    return vectors * quotient(1.0, sizes(vectors, "l2"))[..., None]


def quotient(above: np.ndarray | float, below: np.ndarray) -> np.ndarray:
    """Divide, with 0 where the divisor is 0."""
    return np.divide(above, below, np.zeros(np.broadcast(above, below).shape), where=below != 0)


class ProjectionPath:
    """For each direction, the perturbations that lead toward it, by their size.

    That of size `t` is the direction's projection on the ball of radius `t` within the box. So
    where the direction is a long multiple of a flat boundary's normal, it is the best of its size.
    """

    def __init__(
        self, directions: np.ndarray, low: np.ndarray, high: np.ndarray, norm: str
    ) -> None:
        room = np.where(directions > 0, high, -low)
        self.signs, self.room, self.norm = np.sign(directions), room, norm
        self.lengths = np.where(room > 0, np.abs(directions), 0.0)
        if norm == "l1":
            # As a threshold falls, a coordinate starts to grow at one knot and is full at another.
            full = self.lengths - np.minimum(room, 4 * self.lengths.max(axis=1, keepdims=True))
            knots = np.concatenate([self.lengths, np.where(self.lengths > 0, full, 0.0)], axis=1)
            order = np.argsort(-knots, axis=1)
            self.room = np.where(self.lengths > 0, room, 0.0)
            self.knots = np.take_along_axis(knots, order, axis=1)
            self.growing = np.where(order < directions.shape[1], 1, -1).cumsum(axis=1)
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
