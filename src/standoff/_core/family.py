"""What a family of models gives the rest of standoff.

A *reader* turns a fitted model into a `Form`. A `Solver` brackets the minimum perturbation of each
row on that form, and writes a certificate. A `Checker` proves the lower bound again from the form
and the certificate, and never imports the solver.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np

if TYPE_CHECKING:
    from standoff._core.workers import Workers
    from standoff._preprocess.inputs import InputMap
    from standoff._search.certificates import Proof
    from standoff._search.task import Brackets, Task


class AnyForm(Protocol):
    """A model's decision rule as plain arrays, with bounds on the rounding of its `predict`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]  # it is a frozen dataclass

    @property
    def method(self) -> str:
        """The name of its solver and checker, as saved in a result."""

    @property
    def norms(self) -> tuple[str, ...]:
        """The norms in which it can be bounded."""

    @property
    def classes(self) -> np.ndarray: ...

    @property
    def fingerprint(self) -> str:
        """A digest of the model's stored numbers, by which `check` tells another model."""

    @property
    def closes(self) -> bool:
        """Whether its solver is complete: it finds witnesses, and is exact given time."""

    def proves_labels(self, task: "Task[Any]") -> bool:
        """Say whether a bound above zero also proves the row's label, which saves a `predict`."""


class Form(AnyForm, Protocol):
    """The form of a model of tables or images."""

    @property
    def inputs(self) -> "InputMap":
        """The map from a row to the features that its classifier sees."""

    @property
    def examples(self) -> Any:
        """Stored feature vectors from which a black-box attack can start, or None."""

    @property
    def labels(self) -> np.ndarray:
        """The positions of their classes."""


class Solver(Protocol):
    def solve(self, task: "Task[Any]") -> "Brackets":
        """Return lower bounds with their certificates, and witnesses for the model to confirm."""


class Checker(Protocol):
    def holds(self, task: "Task[Any]", lower: np.ndarray, proofs: "list[Proof]") -> np.ndarray:
        """Say for each row whether its proof shows that no change under `lower` flips it."""


class Method(NamedTuple):
    """How one kind of form is solved and checked. Each is made from a form, rules and workers."""

    solver: "Callable[[Any, Any, Workers], Solver]"
    checker: "Callable[[Any, Any, Workers], Checker]"
    batch_cells: int = 1 << 22  # numbers in the rows that are best solved together
    fills_blanks: bool = False  # whether it can fill and blank numbers, or must hold them fixed
    couples: bool = False  # whether it takes linear rules, `max_changes` and a relative scale
