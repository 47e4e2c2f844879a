"""What a solver is asked, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from standoff._domains.rules import Rules
from standoff._search.certificates import Proof, ProofRoom

UNKNOWN = -1  # in place of a class's position: no label yet, or no target


def is_flip(labels: Any, own: Any, target: int) -> Any:
    """Say which labels count as a flip from a row's own."""
    wanted = labels != UNKNOWN if target == UNKNOWN else labels == target
    return wanted & (labels != own) & (own != UNKNOWN)


def is_decided(lower: np.ndarray, upper: np.ndarray, budget: float | None) -> np.ndarray:
    """Say where a bracket shows a row to be safe or broken at the budget, if there is one."""
    return np.zeros(len(lower), bool) if budget is None else (upper <= budget) | (lower > budget)


class Stop(IntEnum):
    """Why a solver left a row."""

    FINISHED = 0  # nothing more that this solver can do
    DECIDED = 1  # safe or broken at the budget
    TIME = 2
    MEMORY = 3
    QUERIES = 4
    RANGE = 5  # numbers would overflow
    SINGLE = 6  # finished, but the model's float32 rounding may keep the bracket open
    CLASSES = 7  # finished, but with more classes to outscore than one proof can weigh
    BLANKS = 8  # the bound ends at the cost of filling or blanking a number
    NO_MEMORY = 9  # the machine's, and not our cap
    WORDS = 16  # a witness would be longer than any that we write


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """A batch of rows, and the threat in plain numbers. Labels are positions among the classes."""

    rows: np.ndarray  # (m, width) float64 coordinates that obey the rules; never written to
    labels: np.ndarray  # (m,) int64; where UNKNOWN the solver works the label out
    rules: Rules
    target: int
    classes: np.ndarray = field(default_factory=lambda: np.empty(0))  # all that are known so far
    budget: float | None = None
    timeout: float = np.inf  # seconds per row
    seed: int = 0
    cautious: bool = False  # the model refused an earlier witness: step further past each tie
    # Has the model label changed rows, given the task's row for each. Returns which of them flip.
    flips: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    advance: Callable[[int], None] = lambda rows: None  # told of rows done, from any thread

    @property
    def norm(self) -> str:
        return self.rules.norm

    @cached_property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest allowed values: (m, width), or (1, width) for all rows alike."""
        return self.rules.limits(self.rows)

    @property
    def bounds_show_labels(self) -> bool:
        """Whether a bound above zero says that the label is right. Under a target, it does not."""
        continuous = not self.rules.discrete and self.rules.least_fill_cost == np.inf
        return self.target == UNKNOWN and continuous

    def box(self, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """Return the limits of some rows."""
        low, high = self.limits
        return (low, high) if len(low) == 1 else (low[rows], high[rows])

    def pinned(self) -> np.ndarray:
        """Mark the rows that the rules keep from changing at all."""
        low, high = self.limits
        fixed = (low >= high).all(axis=1) & (self.rules.least_fill_cost == np.inf)
        return np.broadcast_to(fixed, len(self.rows))

    def no_brackets(self) -> "Brackets":
        return Brackets.empty(self.labels, self.rows.shape[1])

    def part(self, rows: np.ndarray | slice) -> "Task":
        return replace(self, rows=self.rows[rows], labels=self.labels[rows])


@dataclass(eq=False)
class Brackets:
    """A solver's answers. The witnesses are proposals until the model confirms them."""

    labels: np.ndarray
    lower: np.ndarray
    witness: np.ndarray  # (m, width); anything where none was found
    found: np.ndarray
    stop: np.ndarray
    seconds: np.ndarray
    certified: np.ndarray  # False where the proof of `lower` was too large to keep
    # By row: the steps and weights that prove `lower`, where it needs any.
    proofs: dict[int, Proof] = field(default_factory=dict)

    def keep_proof(self, row: int, proof: Proof | None, room: ProofRoom) -> None:
        """Store the proof of a row's `lower`. None stands for one that was too long to write."""
        self.proofs.pop(row, None)
        self.certified[row] = proof is not None and room.admits(proof)
        if proof is not None and self.certified[row]:
            self.proofs[row] = proof

    @classmethod
    def empty(cls, labels: np.ndarray, width: int) -> "Brackets":
        """Return brackets that claim nothing."""
        count = len(labels)
        return cls(
            labels=labels.copy(),
            lower=np.zeros(count),
            witness=np.empty((count, width)),
            found=np.zeros(count, np.bool_),
            stop=np.full(count, Stop.FINISHED, np.int64),
            seconds=np.zeros(count),
            certified=np.ones(count, np.bool_),
        )
