"""Collecting batches into a `Result`."""

from typing import Any

import numpy as np

from standoff._core.certificates import Certificates
from standoff._core.result import Result, is_exact
from standoff._core.table import Table
from standoff._core.task import UNKNOWN, Stop
from standoff._core.threat import Threat
from standoff._run.batch import Batch
from standoff._run.predictor import Predictor

_LIMITS = {
    Stop.TIME: "Time ran out. A longer timeout narrows the bracket.",
    Stop.MEMORY: "The search reached its cap on memory.",
    Stop.QUERIES: "The queries ran out. More may find a smaller witness.",
}
OPEN_BY_TIES = "The search ended, but ties or rounding in the model keep the bracket open."
OPEN_BY_METHOD = "This model gets a sound bound and a searched witness, which need not meet."


class Ledger:
    """Every row starts out claiming nothing."""

    def __init__(self, table: Table) -> None:
        rows = len(table)
        self.table = table
        self.lower, self.upper, self.seconds = np.zeros(rows), np.full(rows, np.inf), np.zeros(rows)
        self.labels, self.witness_labels = np.full(rows, UNKNOWN), np.full(rows, UNKNOWN)
        self.evidence, self.status = np.full(rows, "none", "U11"), np.full(rows, "fault", "U11")
        self.note = np.full(rows, "", object)
        self.witnesses: list[Any] = []
        self._proof_sizes = np.zeros((2, rows + 1), np.int64)
        self._steps, self._weights = [np.empty(0, np.int32)], [np.empty(0)]

    def record(self, batch: Batch, unsupported: str | None, otherwise: str) -> None:
        """Enter a batch. `otherwise` explains an open bracket that no limit explains."""
        known, index = batch.known, batch.index
        self.lower[index], self.upper[index] = known.lower, batch.upper
        self.labels[index], self.witness_labels[index] = known.labels, batch.witness_labels
        self.seconds[index] = known.seconds
        self.status[index], self.note[index] = "limit", otherwise
        for stop, note in _LIMITS.items():
            self.note[index[known.stop == stop]] = note
        self._mark(index[batch.decided()], "decided", "Safe or broken at the budget.")
        self._mark(index[is_exact(known.lower, batch.upper)], "closed", "")
        self.note[index[np.isinf(known.lower)]] = "No allowed change flips this row."
        self.note[index[known.labels == batch.task.target]] = (
            "The row has the target label already."
        )
        if unsupported is None:
            self._keep_proofs(batch)
        else:
            note = f"Nothing is proven, since standoff cannot reason about {unsupported}."
            self._mark(index, "unsupported", note)
        for row in index[known.labels == UNKNOWN]:
            refusal = batch.predict.refusals.get(row, "it returned no label")
            self.fault(row, f"The model refused this row: {refusal}")

    def fault(self, row: int, note: str) -> None:
        self.status[row], self.note[row], self.evidence[row] = "fault", note, "none"

    def result(
        self,
        predict: Predictor,
        y: np.ndarray | None,
        threat: Threat,
        method: str,
        fingerprint: str,
    ) -> Result:
        step_starts, weight_starts = self._proof_sizes.cumsum(axis=1)
        steps, weights = np.concatenate(self._steps), np.concatenate(self._weights)
        witness_labels = np.where(np.isfinite(self.upper), self.witness_labels, self.labels)
        return Result(
            lower=self.lower,
            upper=self.upper,
            witness=self.table.join(self.witnesses),
            label=predict.spelled(self.labels),
            witness_label=predict.spelled(witness_labels),
            evidence=self.evidence,
            status=self.status,
            note=self.note,
            X=self.table.data.copy(),
            y=y,
            threat=threat,
            seconds=self.seconds,
            queries=predict.queries,
            _certificates=Certificates(
                method, fingerprint, step_starts, steps, weight_starts, weights
            ),
        )

    def _mark(self, rows: np.ndarray, status: str, note: str) -> None:
        self.status[rows], self.note[rows] = status, note

    def _keep_proofs(self, batch: Batch) -> None:
        known, places = batch.known, sorted(batch.known.proofs)
        rows = batch.index[places]
        self.evidence[batch.index] = np.where(known.lower > 0, "solver", "certificate")
        self.evidence[rows] = "certificate"
        stores: tuple[list[Any], ...] = self._steps, self._weights
        for side, store in enumerate(stores):
            parts = [known.proofs[place][side] for place in places]
            self._proof_sizes[side, rows + 1] = [len(part) for part in parts]
            store.extend(parts)
