"""The checker's own account of the inputs within a radius, and of a linear function over them."""

from typing import NamedTuple

import numpy as np

from standoff._domains.rules import Rules


class Ball(NamedTuple):
    """The rows' box, cut by the ball's. A category is free there once the radius pays for it."""

    low: np.ndarray
    high: np.ndarray
    row: np.ndarray
    rules: Rules | None = None
    radius: float = np.inf

    @classmethod
    def within(
        cls, radius: float, row: np.ndarray, floor: np.ndarray, ceiling: np.ndarray, rules: Rules
    ) -> "Ball":
        radius *= 1 + 1e-12
        reach = radius * rules.scale
        reach[rules.integer] = np.floor(reach[rules.integer])
        if rules.norm == "l0":
            reach[:] = np.inf if radius >= 1 else 0
        for members, _ in rules.groups:
            costs = np.append(rules.costs.category[members], rules.costs.blank[members])
            reach[members] = np.inf if radius >= costs.min() else 0
        low, high = np.nextafter(row - reach, -np.inf), np.nextafter(row + reach, np.inf)
        low, high = np.where(reach > 0, low, row), np.where(reach > 0, high, row)
        return cls(np.maximum(low, floor), np.minimum(high, ceiling), row, rules, radius)

    def least(self, coefs: np.ndarray) -> np.ndarray:
        """Bound `coefs @ x` from below, for each line of coefficients."""
        corners, rules = np.where(coefs < 0, self.high, self.low), self.rules
        if rules is None or rules.norm in ("linf", "patch") or self.radius in (0, np.inf):
            return (coefs * corners).sum(axis=1)
        centres = np.where(rules.grouped, corners, self.row)
        rooms = abs(corners - centres)
        if rules.norm == "l0":
            rates, rooms = abs(coefs) * rooms, np.ones_like(rooms)
        else:
            rates, rooms = abs(coefs) * rules.scale, rooms / rules.scale
        gain = gain_in_l2 if rules.norm == "l2" else gain_in_l1
        return (coefs * centres).sum(axis=1) - gain(rates, rooms, self.radius)


def gain_in_l1(rates: np.ndarray, rooms: np.ndarray, radius: float) -> np.ndarray:
    """By duality, any `t >= 0` bounds the gain by `t * radius + sum(max(rate - t, 0) * room)`."""
    order = np.argsort(-rates, axis=1)
    is_spent = np.take_along_axis(rooms, order, axis=1).cumsum(axis=1) >= radius
    t = (np.take_along_axis(rates, order, axis=1) * is_spent).max(axis=1, keepdims=True)
    return t[:, 0] * radius + ((rates - t).clip(0) * rooms).sum(axis=1)


def gain_in_l2(rates: np.ndarray, rooms: np.ndarray, radius: float) -> np.ndarray:
    """Any `t > 0` bounds it by `(radius^2 + sum(2 t rate m - m^2)) / 2t`, `m = min(t rate, room)`.

    The best `t` spends the whole radius. Columns reach their limits in the order of `room / rate`.
    """
    radius = max(radius, 1e-150)  # so that its square does not underflow
    order = np.argsort(np.where(rates > 0, rooms / rates, np.inf), axis=1)
    squares = np.take_along_axis(rooms, order, axis=1) ** 2
    free = np.take_along_axis(rates, order, axis=1)[:, ::-1] ** 2
    left = radius**2 - (squares.cumsum(axis=1) - squares)
    t = np.sqrt(np.nan_to_num(left / free.cumsum(axis=1)[:, ::-1], posinf=0).clip(0).max(axis=1))
    moves = np.minimum(t[:, None] * rates, rooms)
    dual = (radius**2 + (moves * (2 * t[:, None] * rates - moves)).sum(axis=1)) / (2 * t)
    return np.fmin(dual * (1 + 1e-13), (rates * rooms).sum(axis=1))
