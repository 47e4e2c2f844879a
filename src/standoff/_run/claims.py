"""What is known of some rows, as plain arrays that can be merged, or sent to another process."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from standoff._families.linear.subproblem import MAX_CONSTRAINTS
from standoff._families.networks.read.runtime import Runtime
from standoff._result.result import EVIDENCE, STATUSES, is_exact
from standoff._run.batch import Batch
from standoff._search.certificates import Proof
from standoff._search.task import UNKNOWN, Stop, is_decided

_LIMITS = {
    Stop.TIME: "Time ran out. A longer timeout narrows the bracket.",
    Stop.MEMORY: "The search reached its cap on memory.",
    Stop.QUERIES: "The queries ran out. More may find a smaller witness.",
    Stop.RANGE: (
        "The row lies too far out: distances may overflow, so the bound stops short. "
        "Scale the data down, and pass float64."
    ),
    Stop.WORDS: "No witness is sought beyond 100,000 words.",
    Stop.CLASSES: (
        f"A proof weighs the target against at most {MAX_CONSTRAINTS} other classes, and the "
        "model has more. Leave target out for an exact answer."
    ),
    Stop.BLANKS: (
        "For this kind of model, the bound ends at the cost of filling or blanking a cell. If an "
        "attacker cannot do that, say so with missing=inf."
    ),
    Stop.NO_MEMORY: "Memory ran out. Free some, or lower n_jobs.",
}
_SINGLE = "The model's float32 rounding, or a tie, keeps the bracket open. To narrow it, "
OPEN_BY_TIES = "The search ended, but ties or rounding in the model keep the bracket open."
OPEN_BY_METHOD = "This model gets a sound bound and a searched witness, which need not meet."
REFUSED = "The model refused this row: "
_NOT_MEASURED = "The run stopped before this row. Run it again to go on."
_DECIDED = "Safe or broken at the budget."

_CERTIFICATE, _SOLVER, _NONE = map(EVIDENCE.index, ("certificate", "solver", "none"))
_FAULT = STATUSES.index("fault")


class Claims:
    """Every row starts out claiming nothing. Words are kept as numbers, for speed."""

    def __init__(self, rows: int) -> None:
        self.lower, self.upper = np.zeros(rows), np.full(rows, np.inf)
        self.seconds, self.queries = np.zeros(rows), np.zeros(rows, np.int64)
        self.labels, self.witness_labels = np.full(rows, UNKNOWN), np.full(rows, UNKNOWN)
        self.evidence = np.full(rows, _NONE, np.int8)
        self.status = np.full(rows, STATUSES.index("limit"), np.int8)
        self.note, self.notes = np.zeros(rows, np.int32), {_NOT_MEASURED: 0}
        self.proofs: dict[int, Proof] = {}

    def record(
        self, rows: np.ndarray, batch: Batch, unsupported: str | None, otherwise: str
    ) -> None:
        """Enter a batch at these rows. `otherwise` explains an open bracket that no limit does."""
        known, at = batch.known, as_slice(rows)
        self.lower[at], self.upper[at], self.seconds[at] = known.lower, batch.upper, known.seconds
        self.labels[at], self.witness_labels[at] = known.labels, batch.witness_labels
        self._mark(at, "limit", otherwise)
        for stop, note in _LIMITS.items():
            self._mark(rows[known.stop == stop], "limit", note)
        if (single := known.stop == Stop.SINGLE).any():
            self._mark(rows[single], "limit", _SINGLE + _way_to_float64(batch))
        self._mark(rows[batch.decided()], "decided", _DECIDED)
        self._mark(rows[batch.closed()], "closed", "")
        self._mark(rows[np.isinf(known.lower)], "closed", "No allowed change flips this row.")
        at_target = (known.labels == batch.task.target) & np.isinf(known.lower)
        self._mark(rows[at_target], "closed", "The row has the target label already.")
        if unsupported is None:
            self.evidence[at] = np.where(known.certified, _CERTIFICATE, _SOLVER)
            self.evidence[rows[known.lower == 0]] = _NONE
            self.proofs.update((int(rows[place]), proof) for place, proof in known.proofs.items())
        else:
            note = f"Nothing is proven, since standoff cannot reason about {unsupported}."
            self._mark(at, "unsupported", note)
            self.lower[at] = 0.0
        for place in np.flatnonzero(known.labels == UNKNOWN):
            refusal = batch.predict.refusals.get(batch.index[place], "it returned no label")
            self.fault(rows[place], REFUSED + refusal)

    def fault(self, row: int, note: str) -> None:
        self._mark(row, "fault", note)
        self.evidence[row], self.lower[row] = _NONE, 0.0

    def put(self, rows: np.ndarray, other: "Claims", codes: np.ndarray) -> None:
        """Replace these rows. `codes` gives our position for each of the other's labels."""
        at, codes = as_slice(rows), np.append(codes, UNKNOWN).astype(int)
        for name in ("lower", "upper", "seconds", "queries", "evidence", "status"):
            getattr(self, name)[at] = getattr(other, name)
        self.labels[at], self.witness_labels[at] = codes[other.labels], codes[other.witness_labels]
        self.note[at] = np.array([*map(self._note_code, other.notes)])[other.note]
        for row in rows.tolist() if self.proofs else ():
            self.proofs.pop(row, None)
        self.proofs.update((int(rows[place]), proof) for place, proof in other.proofs.items())

    def keep_the_better(self, earlier: "Claims", budget: float | None) -> np.ndarray:
        """Take each end of a bracket from an earlier try where that was tighter.

        Mark the rows that take the earlier witness. A row that is now a fault claims no bound.
        """
        failed, alike = self.status == _FAULT, self.labels == earlier.labels
        higher = alike & ~failed & (earlier.lower > self.lower)
        nearer = (alike | (self.labels == UNKNOWN)) & (earlier.upper < self.upper)
        self.lower[higher], self.evidence[higher] = earlier.lower[higher], earlier.evidence[higher]
        for row in np.flatnonzero(higher).tolist():
            self.proofs.pop(row, None)
            if row in earlier.proofs:
                self.proofs[row] = earlier.proofs[row]
        self.upper[nearer] = earlier.upper[nearer]
        self.witness_labels[nearer] = earlier.witness_labels[nearer]
        self.labels[nearer] = earlier.labels[nearer]
        self.seconds += earlier.seconds
        self.queries += earlier.queries
        changed = (higher | nearer) & ~failed & (self.status != STATUSES.index("unsupported"))
        self._mark(changed & is_decided(self.lower, self.upper, budget), "decided", _DECIDED)
        self._mark(changed & is_exact(self.lower, self.upper), "closed", "")
        return nearer

    def _mark(self, rows: Any, status: str, note: str) -> None:
        self.status[rows], self.note[rows] = STATUSES.index(status), self._note_code(note)

    def _note_code(self, note: str) -> int:
        return self.notes.setdefault(note, len(self.notes))


def _way_to_float64(batch: Batch) -> str:
    model = batch.predict.model
    if isinstance(model, Runtime):
        return "run the network in float64, as with module.double()."
    is_single = getattr(batch.task.rules, "dtype", None) == np.float32
    return "pass X as float64." if is_single else "fit the model on float64 rows."


@dataclass(eq=False)
class Piece:
    """Some of the table's rows, measured."""

    index: np.ndarray  # rising
    claims: Claims
    points: np.ndarray  # the witnesses' coordinates, or the row's own where it has none
    classes: np.ndarray  # what the labels of `claims` are positions in


def as_slice(rows: np.ndarray) -> np.ndarray | slice:
    """Return rising row numbers as a slice if they have no gap, which is quicker to index with."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows
