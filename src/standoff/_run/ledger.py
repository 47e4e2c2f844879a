"""Collecting pieces, in any order, into a `Result`."""

from typing import Any

import numpy as np

from standoff._core.errors import StandoffError
from standoff._core.figures import counted
from standoff._domains.table import batches, like_given
from standoff._result.origin import Origin
from standoff._result.result import EVIDENCE, STATUSES, Result
from standoff._run.claims import REFUSED, Claims, Piece, as_slice
from standoff._run.job import Job
from standoff._search.certificates import Certificates
from standoff._search.task import UNKNOWN


class Ledger:
    """A row that is entered again replaces its earlier entry."""

    def __init__(self, job: Job, y: np.ndarray | None) -> None:
        self.job, self.y, self.space = job, y, job.subject.space
        self.claims, self.predict = Claims(len(job)), job.predictor()
        self._entered, table = np.zeros(len(job), bool), self.space.table
        # Dense numbers go straight to their place, so that the witnesses are never held twice.
        plain = not (table.is_sparse or self.space.choices)
        self._points = np.empty((len(job), self.space.width), table.dtype) if plain else None
        self._parts: list[tuple[np.ndarray, Any]] = []

    def enter(self, piece: Piece) -> None:
        codes = np.array([*map(self.predict.code, piece.classes)])
        self.claims.put(piece.index, piece.claims, codes)
        self._keep_witnesses(piece.index, piece.points)
        labelled = self.claims.labels[piece.index[piece.claims.labels != UNKNOWN][:1]]
        if self.y is not None and len(labelled):
            given, true = self.predict.spelled(labelled)[0], self.y[0]
            if np.shape(given) != np.shape(true):
                raise StandoffError(
                    f"y has the shape {self.y.shape}, but the model gives each row "
                    f"{counted(np.size(given), 'label')}. Give y as predict returns it."
                )

    def require_a_label(self) -> None:
        refusals = [note for note in self.claims.notes if note.startswith(REFUSED)]
        raised = next((note for note in refusals if not note.endswith("no label")), None)
        if raised and len(self.job) > 1 and (self.claims.labels == UNKNOWN).all():
            cause = raised.removeprefix(REFUSED)
            raise StandoffError(f"The model refused every row of X. It raised {cause}")

    def result(self, origin: Origin) -> Result:
        """Return all that is entered so far. It shares the ledger's arrays, and the caller's X."""
        claims, subject, form = self.claims, self.job.subject, self.job.proving_form
        method, name = (form.method, form.fingerprint) if form else ("", "")
        witness_labels = np.where(np.isfinite(claims.upper), claims.witness_labels, claims.labels)
        return Result(
            lower=claims.lower,
            upper=claims.upper,
            witness=like_given(self._witnesses(), self.job.request.X),
            label=self.predict.spelled(claims.labels),
            witness_label=self.predict.spelled(witness_labels),
            evidence=np.array(EVIDENCE, object).take(claims.evidence),
            status=np.array(STATUSES, object).take(claims.status),
            note=np.array(list(claims.notes), object).take(claims.note),
            X=self.space.table.given,
            y=self.y,
            threat=subject.threat,
            threshold=subject.threshold,
            output=self.job.request.output,
            seconds=claims.seconds,
            queries=claims.queries,
            _certificates=Certificates.gathered(method, name, claims.proofs, len(self.job)),
            _origin=origin,
        )

    def _keep_witnesses(self, index: np.ndarray, points: np.ndarray) -> None:
        self._entered[as_slice(index)] = True
        if self._points is None:
            self._parts.append((index, self.space.rebuild(points, index)))
        else:
            self._points[as_slice(index)] = points

    def _witnesses(self) -> Any:
        space, everyone = self.space, np.arange(len(self.job))
        for index in batches(np.flatnonzero(~self._entered), space.width):
            self._keep_witnesses(index, space.values(index))
        if self._points is not None:
            return space.rebuild(self._points, everyone)
        rows = np.concatenate([index for index, _ in self._parts])
        joined = space.table.join([witnesses for _, witnesses in self._parts])
        if not np.array_equal(rows, everyone):
            latest = np.zeros_like(everyone)
            np.maximum.at(latest, rows, np.arange(len(rows)))
            joined = joined.iloc[latest] if space.table.is_frame else joined[latest]
        self._parts = [(everyone, joined)]
        return joined
