"""A VNN-LIB property of a network over one box of inputs, and the verdict on a property."""

from collections.abc import Mapping
from decimal import Context, Decimal
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

Exact = Fraction | int
Sum = dict[str, Exact]  # by variable, with the constant under ""
# By side and input: the bound on `-x` (side 0) or on `x`, and whether it may be reached.
Ends = Mapping[tuple[int, int], tuple[Exact, bool]]

_NEAREST_DISJUNCTS = 8  # that are checked in exact arithmetic


class Constraint(NamedTuple):
    terms: Sum
    relation: str  # to 0: "<" or "<="; or "=" for either half of an equality, which is a "<="


class BoxProperty(NamedTuple):
    """A box of inputs, and the unsafe outputs in disjunctive normal form.

    A counterexample has all of `constraints @ v + constants <= 0` in some disjunct. `v` is the
    outputs, and then the inputs if the property has linear constraints on those. The arrays are for
    searches and proofs: they close each strict inequality, and round each number once, to the
    nearest float64, which a proof must allow for. `ends` and `written` are exact.
    """

    low: np.ndarray
    high: np.ndarray
    constraints: sparse.csr_array  # disjunct after disjunct
    constants: np.ndarray
    disjunct_sizes: list[int]
    outputs: int
    ends: Ends
    written: list[Constraint]

    @property
    def constrains_inputs(self) -> bool:
        return bool(self.constraints.shape[1] > self.outputs)

    def on_outputs(self) -> np.ndarray:
        """Mark the constraints that have an output among their terms."""
        return np.diff(self.constraints[:, : self.outputs].indptr) > 0

    def values(self, points: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return (points, constraints). A constraint is met at 0 or below."""
        variables = np.hstack([outputs, points]) if self.constrains_inputs else outputs
        return (self.constraints @ variables.T.astype(float)).T + self.constants

    def margins(self, values: np.ndarray) -> np.ndarray:
        """Return each point's highest value in each disjunct."""
        return greatest_by_disjunct(values, self.disjunct_sizes, axis=1)

    def decimals(self, point: np.ndarray) -> list[Decimal] | None:
        """Return a point as decimals in the exact box, moved as little as its dtype allows."""
        with np.errstate(over="ignore"):
            point = point.clip(self.low, self.high).astype(point.dtype)
            options = [point, *(np.nextafter(point, point + side) for side in (np.inf, -np.inf))]
        decimals = [Decimal(repr(value)) for value in point.tolist()]
        for k in np.flatnonzero(~((self.low < point) & (point < self.high))).tolist():
            for option in options:
                decimals[k] = Decimal(repr(float(option[k])))
                if self._holds(k, decimals[k]):
                    break
            else:  # no float lies inside
                middle = Fraction(self.ends[1, k][0] - self.ends[0, k][0], 2)
                decimals[k] = Context(prec=100).divide(middle.numerator, middle.denominator)
                if not self._holds(k, decimals[k]):
                    return None
        return decimals

    def is_met(self, inputs: list[Decimal], outputs: np.ndarray) -> bool:
        """Say whether some disjunct holds exactly, of the outputs and of their printed decimals."""

        def value(name: str, is_printed: bool) -> Exact | float:
            if not name or name[0] == "X":
                return Fraction(inputs[int(name[2:])]) if name else 1
            y = float(outputs[int(name[2:])])
            return Fraction(repr(y) if is_printed else y) if np.isfinite(y) else y

        def holds(constraint: Constraint, is_printed: bool) -> bool:
            total = sum(a * value(name, is_printed) for name, a in constraint.terms.items())
            return total < 0 if constraint.relation == "<" else total <= 0

        margins = self.margins(self.values(np.array([inputs], float), outputs[None]))[0]
        starts = np.cumsum([0, *self.disjunct_sizes])
        return any(
            all(holds(c, False) and holds(c, True) for c in self.written[starts[d] : starts[d + 1]])
            for d in np.argsort(margins)[:_NEAREST_DISJUNCTS]
        )

    def contains(self, inputs: list[Decimal]) -> bool:
        return all(self._holds(k, x) for k, x in enumerate(inputs))

    def _holds(self, k: int, x: Decimal) -> bool:
        if not x.is_finite():
            return False
        # False sorts first, so a bound that is reached passes only if it may be.
        return (-Fraction(x), True) <= self.ends[0, k] and (Fraction(x), True) <= self.ends[1, k]


def greatest_by_disjunct(values: np.ndarray, sizes: ArrayLike, axis: int = 0) -> np.ndarray:
    """Given a value for each constraint along an axis, return the greatest of each disjunct."""
    return np.maximum.reduceat(values, np.cumsum(sizes) - np.asarray(sizes), axis=axis)


class Verdict(NamedTuple):
    word: str  # "unsat", "sat", "timeout" or "unknown"
    inputs: list[Decimal] | None = None  # the counterexample
    outputs: np.ndarray | None = None  # as the model's own runtime gives them
    unproven: str = ""  # the part that no proof could have covered
    # After "unsat", if asked for: each box's steps and weights, or None if they were not written.
    proofs: list[tuple[np.ndarray, np.ndarray] | None] | None = None
    arithmetic: str = "model"
