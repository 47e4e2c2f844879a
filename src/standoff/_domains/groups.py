"""One-hot groups of coordinates: where the 1 may move, and at what cost."""

from typing import NamedTuple

import numpy as np


class Axis(NamedTuple):
    """One of the table's columns, as a group sets it. The arrays have an entry for each member."""

    values: np.ndarray  # its number, its place in the order, or else its category's; NaN for blank
    is_open: np.ndarray  # the column may change to that value
    way: int  # 1 if it can only rise, and -1 if it can only fall
    cost: float  # of a change
    blank_cost: float
    by_distance: bool = False  # `cost` is for each unit that it moves
    is_relative: bool = False  # and the unit is its own size
    weighs: bool = True  # among linked columns, its cost comes before those that are not stated

    def costs(self, own: np.ndarray) -> np.ndarray:
        """Return, for each of these members, the cost of a move to each; infinite if forbidden."""
        start = self.values[own, None]
        moves, switches = self.values - start, np.isnan(start) != np.isnan(self.values)
        with np.errstate(divide="ignore", invalid="ignore"):
            units = abs(moves) / (abs(start) if self.is_relative else 1) if self.by_distance else 1
        costs = np.where(switches, self.blank_cost, self.cost * units)
        costs[~self.is_open | (moves * self.way < 0)] = np.inf
        return np.where(switches | (abs(moves) > 0), costs, 0.0)


class Group(NamedTuple):
    """Coordinates of which exactly one is 1. Moving that 1 is one change.

    Without `axes`, any member that may rise is open to it, at the price in `Costs`.
    """

    members: np.ndarray
    axes: tuple[Axis, ...] = ()

    def costs(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's cost of a move to each member: that of the dearest column that changes.

        It is infinite where any of them forbids the move.
        """
        own, places = np.unique(rows[:, self.members].argmax(axis=1), return_inverse=True)
        stated, others = np.zeros((2, len(own), len(self.members)))
        for axis in self.axes:
            costs, blank = axis.costs(own), np.isnan(axis.values)
            weighs = axis.weighs | np.isinf(costs) | blank | blank[own, None]
            stated, others = np.maximum(stated, costs * weighs), np.maximum(others, costs)
        return np.where(stated > 0, stated, others)[places]
