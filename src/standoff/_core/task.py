"""What a solver is asked, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from standoff._core.certificates import Proof

UNKNOWN = -1  # in place of a class's position: no label yet, or no target


class Stop(IntEnum):
    """Why a solver left a row."""

    FINISHED = 0  # nothing more that this solver can do
    DECIDED = 1  # safe or broken at the budget
    TIME = 2
    MEMORY = 3
    QUERIES = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """A batch of rows, and the threat in plain numbers. Labels are positions among the classes."""

    rows: np.ndarray  # (m, width) float64, finite and within the bounds
    labels: np.ndarray  # (m,) int64; where UNKNOWN the solver works the label out
    norm: str
    low: np.ndarray  # (width,)
    high: np.ndarray
    target: int
    dtype: np.dtype  # in which the model will be given the witnesses
    budget: float | None = None
    timeout: float = np.inf  # seconds per row
    seed: int = 0
    cautious: bool = False  # the model refused an earlier witness: step further past each tie
    advance: Callable[[int], None] = lambda rows: None  # told of rows done, from any thread

    def allowed(self, points: np.ndarray) -> np.ndarray:
        """Round points to the witnesses' dtype, and into the bounds. The result is float64."""
        with np.errstate(over="ignore"):
            low, high = self.low.astype(self.dtype), self.high.astype(self.dtype)
            points = points.astype(self.dtype, copy=False)
        low = np.where(low < self.low, np.nextafter(low, high), low)
        high = np.where(high > self.high, np.nextafter(high, low), high)
        return np.clip(points, low, high).astype(np.float64, copy=False)


@dataclass(eq=False)
class Brackets:
    """A solver's answers. The witnesses are proposals until the model confirms them."""

    labels: np.ndarray
    lower: np.ndarray
    witness: np.ndarray  # (m, width); the row itself where none was found
    found: np.ndarray
    stop: np.ndarray
    seconds: np.ndarray
    # By row: the steps and weights that prove `lower`. A proof that was too large is absent.
    proofs: dict[int, Proof] = field(default_factory=dict)

    @classmethod
    def empty(cls, task: Task) -> "Brackets":
        """Return brackets that claim nothing."""
        count = len(task.rows)
        return cls(
            labels=task.labels.copy(),
            lower=np.zeros(count),
            witness=task.rows.copy(),
            found=np.zeros(count, np.bool_),
            stop=np.full(count, Stop.FINISHED, np.int64),
            seconds=np.zeros(count),
        )
