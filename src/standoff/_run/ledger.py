"""Collecting batches into a `Result`."""

from typing import Any

import numpy as np

from standoff._core.certificates import Certificates
from standoff._core.result import EVIDENCE, STATUSES, Result
from standoff._core.task import UNKNOWN, Stop
from standoff._forms import Form
from standoff._run.batch import Batch
from standoff._run.predictor import Predictor
from standoff._run.subject import Subject

_LIMITS = {
    Stop.TIME: "Time ran out. A longer timeout narrows the bracket.",
    Stop.MEMORY: "The search reached its cap on memory.",
    Stop.QUERIES: "The queries ran out. More may find a smaller witness.",
    Stop.RANGE: (
        "The row lies too far out: distances may overflow, so the bound stops short. "
        "Scale the data down, and pass float64."
    ),
    Stop.WORDS: "No witness is sought beyond 100,000 words.",
    Stop.SINGLE: (
        "The model's float32 rounding, or a tie, keeps the bracket open. "
        "Pass X as float64 to narrow it."
    ),
}
OPEN_BY_TIES = "The search ended, but ties or rounding in the model keep the bracket open."
OPEN_BY_METHOD = "This model gets a sound bound and a searched witness, which need not meet."

_CERTIFICATE, _SOLVER, _NONE = map(EVIDENCE.index, ("certificate", "solver", "none"))


class Ledger:
    """Every row starts out claiming nothing. Words are kept as numbers until the end."""

    def __init__(self, subject: Subject) -> None:
        self.subject, space = subject, subject.space
        rows = len(space)
        self.lower, self.upper, self.seconds = np.zeros(rows), np.full(rows, np.inf), np.zeros(rows)
        self.labels, self.witness_labels = np.full(rows, UNKNOWN), np.full(rows, UNKNOWN)
        self._evidence = np.full(rows, _NONE, np.int8)
        self._status = np.full(rows, STATUSES.index("fault"), np.int8)
        self._note, self._notes = np.zeros(rows, np.int32), {"": 0}
        self._proof_sizes = np.zeros((2, rows + 1), np.int64)
        self._steps, self._weights = [np.empty(0, np.int32)], [np.empty(0)]
        # Dense numbers go straight to their place, so that the witnesses are never held twice.
        plain = not (space.table.is_sparse or space.choices)
        self._points = np.empty((rows, space.width), space.table.dtype) if plain else None
        self._parts: list[Any] = []

    def record(self, batch: Batch, unsupported: str | None, otherwise: str) -> None:
        """Enter a batch. `otherwise` explains an open bracket that no limit explains."""
        known, index = batch.known, batch.index
        self.lower[index], self.upper[index] = known.lower, batch.upper
        self.labels[index], self.witness_labels[index] = known.labels, batch.witness_labels
        self.seconds[index] = known.seconds
        self._mark(index, "limit", otherwise)
        for stop, note in _LIMITS.items():
            self._mark(index[known.stop == stop], "limit", note)
        self._mark(index[batch.decided()], "decided", "Safe or broken at the budget.")
        self._mark(index[batch.closed()], "closed", "")
        self._mark(index[np.isinf(known.lower)], "closed", "No allowed change flips this row.")
        at_target = (known.labels == batch.task.target) & np.isinf(known.lower)
        self._mark(index[at_target], "closed", "The row has the target label already.")
        if unsupported is None:
            self._keep_proofs(batch)
        else:
            note = f"Nothing is proven, since standoff cannot reason about {unsupported}."
            self._mark(index, "unsupported", note)
        for row in index[known.labels == UNKNOWN]:
            refusal = batch.predict.refusals.get(row, "it returned no label")
            self.fault(row, f"The model refused this row: {refusal}")

    def fault(self, row: int, note: str) -> None:
        self._mark(row, "fault", note)
        self._evidence[row], self.lower[row] = _NONE, 0.0

    def keep_witnesses(self, points: np.ndarray, index: np.ndarray) -> None:
        if self._points is None:
            self._parts.append(self.subject.space.rebuild(points, index))
        else:
            self._points[index[0] : index[-1] + 1] = points

    def result(self, predict: Predictor, y: np.ndarray | None, form: Form | None) -> Result:
        space = self.subject.space
        step_starts, weight_starts = self._proof_sizes.cumsum(axis=1)
        steps, weights = np.concatenate(self._steps), np.concatenate(self._weights)
        method, name = (form.method, form.fingerprint) if form else ("", "")
        witness_labels = np.where(np.isfinite(self.upper), self.witness_labels, self.labels)
        if self._points is None:
            witness = space.table.join(self._parts)
        else:
            witness = space.rebuild(self._points, np.arange(len(space)))
        return Result(
            lower=self.lower,
            upper=self.upper,
            witness=space.table.as_tensor_if_given(witness),
            label=predict.spelled(self.labels),
            witness_label=predict.spelled(witness_labels),
            evidence=np.array(EVIDENCE, object).take(self._evidence),
            status=np.array(STATUSES, object).take(self._status),
            note=np.array(list(self._notes), object).take(self._note),
            X=space.table.data.copy(),
            y=y,
            threat=self.subject.threat,
            threshold=self.subject.threshold,
            seconds=self.seconds,
            queries=predict.queries,
            _certificates=Certificates(method, name, step_starts, steps, weight_starts, weights),
        )

    def _mark(self, rows: Any, status: str, note: str) -> None:
        self._status[rows] = STATUSES.index(status)
        self._note[rows] = self._notes.setdefault(note, len(self._notes))

    def _keep_proofs(self, batch: Batch) -> None:
        known, places = batch.known, sorted(batch.known.proofs)
        self._evidence[batch.index] = np.where(known.certified, _CERTIFICATE, _SOLVER)
        stores: tuple[list[Any], ...] = self._steps, self._weights
        for side, store in enumerate(stores):
            parts = [known.proofs[place][side] for place in places]
            self._proof_sizes[side, batch.index[places] + 1] = [len(part) for part in parts]
            store.append(np.concatenate([store[0], *parts]))
