"""Models whose scores are sums over the columns: a slope times a number, or an entry in a table."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from standoff._core.fingerprint import fingerprint
from standoff._families.linear.decision_rule import DecisionRule
from standoff._preprocess.inputs import InputMap
from standoff._search.task import Task


@dataclass(frozen=True, eq=False, kw_only=True)
class Cells:
    """Ranges of a number over which the scores stay the same. Each column's are in order."""

    columns: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    after: np.ndarray = field(default_factory=lambda: np.empty(0))  # the cell before ends here
    first: np.ndarray = field(default_factory=lambda: np.empty(0))
    last: np.ndarray = field(default_factory=lambda: np.empty(0))
    barred: np.ndarray = field(default_factory=lambda: np.empty(0, bool))  # the model raises

    def holding(self, values: np.ndarray) -> np.ndarray:
        """Mark the cells that hold these values, given one for each cell."""
        return (values > self.after) & (values <= self.last)


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearModel:
    """The scores are `slopes @ x + intercepts`, where `x` is the coordinates and then the cells.

    As the model or we compute them, they are off by at most `errors @ |x| + error_offset`.
    """

    method: ClassVar = "linear"
    norms: ClassVar = ("l2", "l1", "linf", "l0")
    closes: ClassVar = True
    examples: ClassVar = None
    labels: ClassVar = np.empty(0, int)

    inputs: InputMap
    decision_rule: DecisionRule
    slopes: np.ndarray
    intercepts: np.ndarray
    errors: np.ndarray
    error_offset: np.ndarray
    cells: Cells = field(default_factory=Cells)
    lattice_step: float = 0.0  # on whole numbers, every score is a multiple of this
    single: bool = False  # most of the error is float32's
    classes: np.ndarray
    fingerprint: str = ""

    def proves_labels(self, task: Task) -> bool:
        return task.bounds_show_labels and not len(self.cells.columns)

    def named(self) -> "LinearModel":
        # Products may round another way on another machine, so they count as float32.
        with np.errstate(over="ignore"):
            arrays = (a.astype(np.float32) for a in (self.slopes, self.intercepts, self.cells.last))
            name = fingerprint((self.decision_rule.settings, self.classes.tolist()), *arrays)
        return replace(self, fingerprint=name)

    def cut_at(
        self, cut: float, slack: float, ties_to_last: bool, error_factor: float
    ) -> "LinearModel":
        """Give the second of two classes the rows where it leads by `cut`, give or take `slack`.

        `error_factor` multiplies the errors of the scores.
        """
        return replace(
            self,
            decision_rule=replace(self.decision_rule, ties_to_last=ties_to_last),
            intercepts=self.intercepts - [0, cut],
            errors=self.errors * error_factor,
            error_offset=self.error_offset * error_factor + [0, slack + abs(cut) * 2.0**-48],
            lattice_step=0.0 if slack else min(self.lattice_step, lattice_step_of(np.array([cut]))),
        ).named()

    @cached_property
    def safety(self) -> float:
        """The solver allows this many times the errors, so that the checker agrees with it."""
        return 1.001 if self.single else 3.0


def lattice_step_of(values: np.ndarray) -> float:
    """Return the greatest power of two, up to 1, that divides all the values."""
    fractions, exponents = np.frexp(np.asarray(values, float)[values != 0])
    digits = (abs(fractions) * 2.0**53).astype(np.int64)
    return float(np.ldexp((digits & -digits).astype(float), exponents - 53).min(initial=1.0))
