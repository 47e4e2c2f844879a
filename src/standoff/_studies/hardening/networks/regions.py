"""The inputs that a threat allows around the rows of a minibatch, and smaller copies of them."""

from typing import NamedTuple

import numpy as np
import torch

from standoff._domains.rules import Rules
from standoff._preprocess.inputs import InputMap
from standoff._studies.hardening.networks.intervals import Ball, Interval
from standoff._studies.hardening.reach import box_around


class Regions(NamedTuple):
    """Each row's region lies in a box. Unless the norm is L-infinity, it also lies in a ball."""

    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    reach: np.ndarray  # as in `Ball`

    def shrunk(self, shares: np.ndarray | float, toward: np.ndarray) -> "Regions":
        """Scale each region down about a point of it. What is left lies in its convex hull."""
        rest = toward * (1 - shares)
        low, high, centre = (part * shares + rest for part in self[:3])
        return Regions(low, high, centre, self.reach * shares)


class Neighbourhoods:
    """`span` is (2, width), the range of the rows. It ends any move that the threat does not."""

    def __init__(self, rules: Rules, budget: float, inputs: InputMap, span: np.ndarray) -> None:
        self.rules, self.budget, self._inputs, self._span = rules, budget, inputs, span
        self.changes = {"l1": 1, "l0": int(budget)}.get(rules.norm)

    def around(self, rows: np.ndarray) -> Regions:
        rules, budget = self.rules, self.budget
        if rules.norm == "l0":
            box = np.stack(box_around(rules, rows, np.inf))
            low, high = np.where(np.isinf(box), self._span[:, None], box)
            reach = np.maximum(high - rows, rows - low)
        else:
            low, high = box_around(rules, rows, budget)
            reach = budget * rules.scales(rows) * (low < high)
        if rules.groups:  # a change of category moves two coordinates by 1 each
            pair = {"l0": 2.0, "l1": 2 * budget, "l2": 2**0.5 * budget}.get(rules.norm, 1.0)
            costs = 1.0 if rules.norm == "l0" else rules.costs.category.clip(max=rules.costs.blank)
            reach = np.where(rules.grouped, pair / costs * (low < high), reach)
        return Regions(low, high, rows, reach)

    def interval(self, regions: Regions, dtype: torch.dtype, device: torch.device) -> Interval:
        low, high, centre = (self.clipped(part) for part in regions[:3])

        def put(values: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(values).to(device, dtype)

        middle, ball = (put((low + high) / 2), put((high - low) / 2)), None
        if self.rules.norm != "linf":
            ball = Ball(put(centre), put(regions.reach), self.changes)
        return Interval.of(middle[0], middle=middle, ball=ball)

    def clipped(self, points: np.ndarray) -> np.ndarray:
        """Return the points as a scaler that clips would leave them."""
        inputs, rules = self._inputs, self.rules
        return inputs.clip(points, rules.nullable, rules.flags) if inputs.clips else points
