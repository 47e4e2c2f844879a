"""A VNN-LIB property of a network over one box of inputs, and the verdict on a property."""

from typing import NamedTuple

import numpy as np
from scipy import sparse


class BoxProperty(NamedTuple):
    """A box of inputs, and the unsafe outputs in disjunctive normal form.

    An input is a counterexample if some disjunct has all of `constraints @ y + constants <= 0`.
    """

    low: np.ndarray
    high: np.ndarray
    constraints: sparse.csr_array  # disjunct after disjunct
    constants: np.ndarray
    disjunct_sizes: list[int]

    def margins(self, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's highest value in each disjunct, and its value for every constraint."""
        values = (self.constraints @ outputs.T.astype(float)).T + self.constants
        starts = np.cumsum([0, *self.disjunct_sizes[:-1]])
        return np.maximum.reduceat(values, starts, axis=1), values


class Verdict(NamedTuple):
    word: str  # "unsat", "sat" or "timeout"
    inputs: np.ndarray | None = None  # the counterexample
    outputs: np.ndarray | None = None  # as the model's own runtime gives them
