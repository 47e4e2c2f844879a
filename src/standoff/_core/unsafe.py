"""A property of a network, as the runs that would break it."""

from typing import Any, NamedTuple

import numpy as np


class Unsafe(NamedTuple):
    """An input in the box is unsafe if some case has all of `walls @ outputs + constants <= 0`."""

    low: np.ndarray
    high: np.ndarray
    walls: Any  # CSR, case after case
    constants: np.ndarray
    case_sizes: list[int]

    def clearances(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each row and case, its highest wall's value; and every wall's value."""
        values = (self.walls @ outputs.T.astype(float)).T + self.constants
        starts = np.cumsum([0, *self.case_sizes[:-1]])
        return np.maximum.reduceat(values, starts, axis=1), values
