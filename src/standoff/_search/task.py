"""What a solver is asked, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, Generic, Self

import numpy as np
from typing_extensions import TypeVar

from standoff._domains.protocols import Constraints
from standoff._domains.rules import Rules
from standoff._search.certificates import Proof, ProofRoom
from standoff._search.plans import Plans

UNKNOWN = -1  # in place of a class's position: no label yet, or no target

RulesT = TypeVar("RulesT", bound=Constraints, default=Rules, covariant=True)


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
    ROUNDING = 7  # the same, and no tie has a part in that
    CLASSES = 8  # finished, but with more classes to outscore than one proof can weigh
    BLANKS = 9  # the bound ends at the cost of filling or blanking a number
    NO_MEMORY = 10  # the machine's, and not our cap
    WORDS = 11  # a witness would be longer than any that we write
    DEPTH = 12  # the worst case of rounding, grown through the layers, exceeds a clear margin
    FRACTIONS = 13  # too many whole columns move for branching on them to help
    # These end a proof by enumeration.
    UNLISTED = 14  # the next changes cannot be listed
    UNANSWERED = 15  # the model refused one
    TIE = 16  # the model's rounding may decide one
    ERRATIC = 17  # the model has given different answers to one input
    NOT_STARTED = 18
    # These have a note in `Brackets.faults`, and claim no bound.
    FAULT = 19
    REFUSED = 20  # the model raised on the row
    CUT_SHORT = 21  # the model stopped answering


@dataclass(frozen=True, eq=False, kw_only=True)
class Task(Generic[RulesT]):
    """A batch of rows, and the threat in plain numbers. Labels are positions among the classes."""

    rows: np.ndarray  # points that obey the rules (`_domains/protocols.py`); never written to
    labels: np.ndarray  # (m,) int64; where UNKNOWN the solver works the label out
    rules: RulesT
    target: int
    classes: np.ndarray = field(default_factory=lambda: np.empty(0))  # all that are known so far
    predictions: np.ndarray | None = None  # (m,) a regressor's own, around which its bands lie
    held: np.ndarray | None = None  # (m, width) bool: what a row may not change, beyond the rules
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
    def limits(self: "Task[Rules]") -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest allowed values: (m, width), or (1, width) for all rows alike."""
        low, high = self.rules.limits(self.rows)
        if self.held is None:
            return low, high
        return np.where(self.held, self.rows, low), np.where(self.held, self.rows, high)

    @property
    def bounds_show_labels(self: "Task[Rules]") -> bool:
        """Whether a bound above zero says that the label is right. Under a target, it does not."""
        continuous = not self.rules.discrete and self.rules.least_fill_cost == np.inf
        return self.target == UNKNOWN and continuous

    def box(self: "Task[Rules]", rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """Return the limits of some rows."""
        low, high = self.limits
        return (low, high) if len(low) == 1 else (low[rows], high[rows])

    def pinned(self: "Task[Rules]") -> np.ndarray:
        """Mark the rows that the rules keep from changing at all."""
        low, high = self.limits
        fixed = (low >= high).all(axis=1) & (self.rules.least_fill_cost == np.inf)
        return np.broadcast_to(fixed, len(self.rows))

    def no_brackets(self) -> "Brackets":
        return Brackets.empty(self.labels, *self.rows.shape[1:])

    def part(self, rows: np.ndarray | slice) -> Self:
        own = None if self.predictions is None else self.predictions[rows]
        held = None if self.held is None else self.held[rows]
        return replace(
            self, rows=self.rows[rows], labels=self.labels[rows], predictions=own, held=held
        )


@dataclass(eq=False)
class Brackets:
    """All that is known of some rows: `lower <= minimum perturbation <= upper`.

    A solver fills in `lower`, and proposes witnesses with `found`. Only the run sets `upper`, once
    the model has confirmed one. The same type then travels between processes, and holds the totals.
    """

    labels: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    witness: np.ndarray  # points; anything where there is none
    witness_labels: np.ndarray
    found: np.ndarray
    stop: np.ndarray
    seconds: np.ndarray
    queries: np.ndarray
    scores: np.ndarray  # the model's own, for the row and for its witness; NaN where not known
    witness_scores: np.ndarray
    certified: np.ndarray  # False where the proof of `lower` was too large to keep
    enumerated: np.ndarray  # `lower` rests on the model's answers to all smaller changes
    # By row: the steps and weights that prove `lower`, where it needs any.
    proofs: dict[int, Proof] = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)  # by row: why it cannot be measured
    hints: dict[int, list[str]] = field(default_factory=dict)  # by row: words that nearly flip it
    plans: dict[int, Plans] = field(default_factory=dict)  # by row, under `alternatives=`
    classes: np.ndarray = field(default_factory=lambda: np.empty(0))  # the labels' own values
    unsupported: str | None = None  # the part of the model for which no bound was sought
    is_erratic: bool = False  # the model has given different answers to one input

    @classmethod
    def empty(cls, labels: np.ndarray, *shape: int) -> "Brackets":
        """Return brackets that claim nothing, with room for witnesses of this shape."""
        count = len(labels)
        return cls(
            labels=labels.copy(),
            lower=np.zeros(count),
            upper=np.full(count, np.inf),
            witness=np.empty((count, *shape)),
            witness_labels=np.full(count, UNKNOWN),
            found=np.zeros(count, np.bool_),
            stop=np.full(count, Stop.FINISHED, np.int64),
            seconds=np.zeros(count),
            queries=np.zeros(count, np.int64),
            scores=np.full(count, np.nan),
            witness_scores=np.full(count, np.nan),
            certified=np.ones(count, np.bool_),
            enumerated=np.zeros(count, np.bool_),
        )

    def keep_proof(self, row: int, proof: Proof | None, room: ProofRoom) -> None:
        """Store the proof of a row's `lower`. None stands for one that was too long to write."""
        self.proofs.pop(row, None)
        self.certified[row] = proof is not None and room.admits(proof)
        if proof is not None and self.certified[row]:
            self.proofs[row] = proof

    def fault(self, row: int, note: str, stop: Stop = Stop.FAULT) -> None:
        self.faults[row], self.stop[row], self.lower[row] = note, stop, 0.0
        self.enumerated[row] = False

    def withdraw_enumerated(self) -> None:
        """Take back the bounds that rest on the answers of a model that has proved erratic."""
        for row in np.flatnonzero(self.enumerated).tolist():
            self.lower[row], self.stop[row], self.enumerated[row] = 0.0, Stop.ERRATIC, False
            del self.proofs[row]

    def merge(self, rows: np.ndarray, later: "Brackets") -> np.ndarray:
        """Tighten these rows, in rising order, by a later try. A new label voids the earlier one.

        Witnesses can be large, so they are not copied: mark the later ones that are to be kept.
        """
        at = as_slice(rows)
        relabelled = (later.labels != self.labels[at]) & (later.labels != UNKNOWN)
        higher = relabelled | (later.lower > self.lower[at])
        nearer = relabelled | (later.upper < self.upper[at])
        for name, taken in (
            ("labels", relabelled),
            ("lower", higher),
            ("certified", higher),
            ("enumerated", higher),
            ("upper", nearer),
            ("witness_labels", nearer),
            ("scores", ~np.isnan(later.scores)),
            ("witness_scores", nearer),
        ):
            own = getattr(self, name)
            own[at] = np.where(taken, getattr(later, name), own[at])
        self.stop[at] = later.stop
        self.seconds[at] += later.seconds
        self.queries[at] += later.queries
        outdated = (self.proofs, rows[higher]), (self.faults, rows), (self.plans, rows[relabelled])
        for notes, stale in outdated:
            for row in stale.tolist() if notes else ():
                notes.pop(row, None)
        self.proofs.update((int(rows[k]), proof) for k, proof in later.proofs.items() if higher[k])
        self.hints.update((int(rows[k]), words) for k, words in later.hints.items())
        for k, plans in later.plans.items():
            self.plans[row] = max(
                plans, self.plans.get(row := int(rows[k]), plans), key=Plans.merit
            )
        for k, note in later.faults.items():
            self.fault(int(rows[k]), note, later.stop[k])
        return nearer


def as_slice(rows: np.ndarray) -> np.ndarray | slice:
    """Return rising row numbers as a slice if they have no gap, which is quicker to index with."""
    in_one_run = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return slice(rows[0], rows[-1] + 1) if in_one_run else rows
