"""Linear, Gaussian and kernel scores, each with a bound on the rounding error of `predict`."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import sparse

from standoff._core.fingerprint import fingerprint
from standoff._core.roundoff import DOUBLE
from standoff._families.linear.decision_rule import DecisionRule
from standoff._preprocess.inputs import InputMap
from standoff._preprocess.outputs import OutputMap
from standoff._search.task import Task


@dataclass(frozen=True, eq=False, kw_only=True)
class Cells:
    """Intervals of a number on which the scores are constant. Each column's are in order."""

    columns: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    after: np.ndarray = field(default_factory=lambda: np.empty(0))  # the cell before ends here
    first: np.ndarray = field(default_factory=lambda: np.empty(0))
    last: np.ndarray = field(default_factory=lambda: np.empty(0))
    barred: np.ndarray = field(default_factory=lambda: np.empty(0, bool))  # the model raises

    def holding(self, values: np.ndarray | float) -> np.ndarray:
        """Mark the cells that hold these values, given one for each cell."""
        return (values > self.after) & (values <= self.last)


@dataclass(frozen=True, eq=False, kw_only=True)
class LinearModel:
    """The scores are `slopes @ x + intercepts`. `x` is the coordinates, then a 0 or 1 per cell.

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
    lattice_step: float = 0.0  # on integers, every score is a multiple of this
    single: bool = False  # most of the error is float32's
    classes: np.ndarray
    fingerprint: str = ""
    output_map: OutputMap | None = None  # of a regressor

    def proves_labels(self, task: Task) -> bool:
        return task.bounds_show_labels and not len(self.cells.columns) and self.output_map is None

    def named(self) -> "LinearModel":
        """Return the form with its fingerprint."""
        # Products may round another way on another machine, so they count as float32.
        with np.errstate(over="ignore"):
            arrays = (a.astype(np.float32) for a in (self.slopes, self.intercepts, self.cells.last))
            name = fingerprint((self.decision_rule.settings, self.classes.tolist()), *arrays)
        return replace(self, fingerprint=name)

    def cut_at(
        self, cut: float, slack: float, ties_to_last: bool, error_factor: float
    ) -> "LinearModel":
        """Predict the second of two classes where its margin is over `cut`, give or take `slack`.

        `error_factor` multiplies the rounding errors of the scores.
        """
        return replace(
            self,
            decision_rule=replace(self.decision_rule, ties_to_last=ties_to_last),
            intercepts=self.intercepts - [0, cut],
            errors=self.errors * error_factor,
            error_offset=self.error_offset * error_factor + [0, slack + abs(cut) * 2.0**-48],
            lattice_step=0.0 if slack else min(self.lattice_step, lattice_step_of(np.array([cut]))),
        ).named()


def lattice_step_of(values: np.ndarray) -> float:
    """Return the greatest power of two, up to 1, that divides all the values."""
    fractions, exponents = np.frexp(np.asarray(values, float)[values != 0])
    digits = (abs(fractions) * 2.0**53).astype(np.int64)
    return float(np.ldexp((digits & -digits).astype(float), exponents - 53).min(initial=1.0))


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianScores:
    """Class `c` scores `intercepts[c] - ||(u - means[c]) @ whitenings[c]||^2 / 2` on features `u`.

    Within a Euclidean distance `reach` of some points, a score's rounding error is at most
    `errors(magnitudes(points), reach)`.
    """

    means: np.ndarray
    whitenings: list[np.ndarray | sparse.csr_array]  # a sparse one is diagonal
    intercepts: np.ndarray
    intercept_sizes: np.ndarray  # with no cancellation
    rounding: float  # relative

    def values(self, points: np.ndarray) -> np.ndarray:
        pairs = zip(self.means, self.whitenings, strict=True)
        # A sparse product costs far more to set up than a diagonal takes to apply.
        whitened = (
            (points - m) * w.diagonal() if isinstance(w, sparse.csr_array) else (points - m) @ w
            for m, w in pairs
        )
        return self.intercepts - np.column_stack([np.square(z).sum(axis=1) for z in whitened]) / 2

    def magnitudes(self, points: np.ndarray) -> np.ndarray:
        pairs = zip(self.means, self.whitenings, strict=True)
        return np.column_stack([np.linalg.norm(abs(points - m) @ abs(w), axis=1) for m, w in pairs])

    def errors(self, magnitudes: np.ndarray, reach: np.ndarray) -> np.ndarray:
        lengths = magnitudes + self.frobenius_norms * reach[:, None]
        return self.rounding * (self.intercept_sizes + lengths**2)

    @cached_property
    def frobenius_norms(self) -> np.ndarray:
        return np.array([np.sqrt((w * w).sum()) for w in self.whitenings]) * (1 + 1e-9)


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelScores:
    """An SVM's score `p` is `duals[p] @ k(vectors, u - origin) + intercepts[p]`. Methods as above.

    `k(v, u)` is `(gamma v @ u + constant)^degree`, or with degree 0 `exp(-gamma ||v - u||^2)`.
    """

    vectors: np.ndarray  # the support vectors, less `origin`
    origin: np.ndarray  # 0 for a polynomial
    duals: np.ndarray
    intercepts: np.ndarray
    gamma: float
    degree: int
    constant: float

    def values(self, points: np.ndarray) -> np.ndarray:
        return self.kernel(points - self.origin, self.constant) @ self.duals.T + self.intercepts

    def magnitudes(self, points: np.ndarray) -> np.ndarray:
        return np.linalg.norm(points - self.origin, axis=1)[:, None] * (1 + 1e-9)

    def errors(self, magnitudes: np.ndarray, reach: np.ndarray) -> np.ndarray:
        each = self.kernel_error(magnitudes + reach[:, None])
        return each * abs(self.duals).sum(axis=1) + 2.0**-50 * abs(self.intercepts)

    def kernel(self, points: np.ndarray, constant: float) -> np.ndarray:
        products = points @ self.vectors.T
        if self.degree:
            return (self.gamma * products + constant) ** self.degree
        own, others = (np.einsum("ij,ij->i", a, a) for a in (points, self.vectors))
        return np.exp(-self.gamma * (own[:, None] + others - 2 * products).clip(0))

    def kernel_error(self, length: np.ndarray) -> np.ndarray:
        """Bound the error of a kernel value, or of its tangent, at points up to this length."""
        unit = 8 * (sum(self.vectors.shape) + 8) * DOUBLE
        if self.degree:
            base = self.gamma * length * self.longest + abs(self.constant)
            return unit * (self.degree + 1) ** 2 * base**self.degree
        return unit * (1 + self.gamma * (length + self.longest) ** 2) ** 2

    @cached_property
    def longest(self) -> np.ndarray:
        return np.linalg.norm(self.vectors, axis=1).max()


@dataclass(frozen=True, eq=False, kw_only=True)
class SecondOrderModel:
    """A classifier whose decision rule is given `score_map @ scores.values(features)`."""

    norms: ClassVar = ("l2", "l1", "linf", "l0")

    inputs: InputMap
    scores: GaussianScores | KernelScores
    score_map: np.ndarray
    decision_rule: DecisionRule
    classes: np.ndarray
    examples: np.ndarray
    labels: np.ndarray
    fingerprint: str
    single: bool
    slack: float = 0.0  # the rounding error of a moved threshold
    error_factor: float = 1.0
    separable: bool = False  # the whitenings are diagonal, and no feature mixes two columns

    @property
    def method(self) -> str:
        return "separable" if self.separable else "curved"

    @property
    def closes(self) -> bool:
        return self.separable

    def proves_labels(self, task: Task) -> bool:
        return False

    def cut_at(
        self, cut: float, slack: float, ties_to_last: bool, error_factor: float
    ) -> "SecondOrderModel":
        """As for `LinearModel`. No bound here rests on the tie rule."""
        intercepts = self.scores.intercepts.copy()
        intercepts[-1] -= cut
        return replace(
            self,
            scores=replace(self.scores, intercepts=intercepts),
            slack=slack + abs(cut) * 2.0**-44,
            error_factor=error_factor,
            fingerprint=fingerprint(self.fingerprint, np.array([cut], np.float32)),
        )
