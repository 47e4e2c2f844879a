"""The Jacobian of the preprocessing: how a perturbation of a row's numbers moves the features."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.roundoff import DOUBLE
from standoff._domains.rules import Rules
from standoff._preprocess.inputs import InputMap
from standoff._search.task import Task


@dataclass(frozen=True, eq=False, kw_only=True)
class Boxes:
    """Points, each with limits on a change to its movable numbers, in units of the scale."""

    points: np.ndarray
    labels: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def part(self, rows: Any) -> "Boxes":
        return replace(self, **{name: values[rows] for name, values in vars(self).items()})

    def nearest(self) -> np.ndarray:
        """Return the least change in each box."""
        return np.clip(0.0, self.low, self.high)


class Jacobian:
    """A perturbation `d`, in units of the scale, adds `d @ directions` to the features."""

    def __init__(self, inputs: InputMap, rules: Rules) -> None:
        self.inputs, self.rules = inputs, rules
        columns = np.flatnonzero(rules.movable & ~rules.grouped)
        # Solvers want at least one column. Its box keeps it still.
        self._still = len(columns) == 0
        self.columns: np.ndarray = np.zeros(1, int) if self._still else columns
        self.scale = rules.scale[self.columns]
        everything = len(columns) == len(rules.scale) and bool((self.scale == 1).all())
        self.is_plain = inputs.is_identity and everything
        # The greatest L2 norm of a perturbation of size 1.
        self.l2_radius = float(np.sqrt(len(self.columns))) if rules.norm == "linf" else 1.0

    @cached_property
    def directions(self) -> Any:
        return self._of_columns(self.inputs.matrix)

    def boxes(self, task: Task) -> Boxes:
        low, high = self.limits(task)
        return Boxes(
            points=task.rows, labels=task.labels, low=low / self.scale, high=high / self.scale
        )

    def limits(self, task: Task) -> tuple[np.ndarray, np.ndarray]:
        """Return the limits on each row's change, in the columns' own units."""
        columns = slice(None) if self.is_plain else self.columns
        low, high = (side[:, columns] - task.rows[:, columns] for side in task.limits)
        return (np.zeros_like(low), np.zeros_like(high)) if self._still else (low, high)

    def moved(self, points: np.ndarray, changes: np.ndarray) -> np.ndarray:
        if self.is_plain:
            return points + changes
        points = points.copy()
        points[:, self.columns] += changes * self.scale
        return points

    def swap_costs(self, task: Task) -> np.ndarray:
        """Return the size at which a category can change. A bound on the numbers ends there."""
        if not self.rules.groups:
            return np.full(len(task.rows), np.inf)
        open_to = self.rules.grouped & (task.limits[1] > task.rows)
        open_to &= (task.labels != task.target)[:, None]
        return np.where(open_to, self.rules.swap_costs(task.rows), np.inf).min(axis=1)

    def lipschitz_bound(self, units: np.ndarray) -> float:
        """Bound how far a change of size 1 moves `units * features`, cheaply."""
        return self.l2_radius * (
            units.max() if self.is_plain else _norm_bound(self.directions, units)
        )

    def rounding_error(self, points: np.ndarray, units: np.ndarray) -> np.ndarray:
        """Bound the length of the rounding in `units * features`, at each point."""
        if self.inputs.is_exact:
            return np.zeros(len(points))
        errors = np.abs(points) @ self.inputs.errors + self.inputs.error_offset
        return np.linalg.norm(errors * units, axis=1) * (1 + 1e-9)

    def rounding_error_slope(self, units: np.ndarray) -> float:
        """Bound what a change of size 1 adds to that, with our own products by `directions`."""
        if self.is_plain:
            return 0.0
        ours = (sum(self.directions.shape) + 8) * DOUBLE * abs(self.directions)
        return self.l2_radius * _norm_bound(self._of_columns(self.inputs.errors) + ours, units)

    def _of_columns(self, matrix: Any) -> Any:
        return sparse.csr_array(
            sparse.diags_array(self.scale * (not self._still)) @ matrix[self.columns]
        )


def _norm_bound(matrix: Any, units: np.ndarray) -> float:
    """Bound the spectral norm by the largest row and column sums."""
    sizes = abs(matrix) * units
    return float(np.sqrt(sizes.sum(axis=0).max()) * np.sqrt(sizes.sum(axis=1).max())) * (1 + 1e-9)
