"""The brackets of all the rows, collected in any order and turned into a `Result`."""

from dataclasses import replace
from typing import Any

import numpy as np

from standoff._core.errors import MISREAD, StandoffError
from standoff._core.figures import counted
from standoff._domains.space import Space
from standoff._domains.table import batches, like_given, part
from standoff._result.alternatives import StoredPlans
from standoff._result.naming import Naming
from standoff._result.origin import Source
from standoff._result.result import Result
from standoff._run.job import Job
from standoff._run.statuses import REFUSED, evidence_of, statuses_of
from standoff._search.certificates import Certificates
from standoff._search.plans import FoundPlan
from standoff._search.task import UNKNOWN, Brackets, Stop, as_slice


class Ledger:
    """A row that is entered again keeps the better of its two bounds, and of its two witnesses."""

    def __init__(self, job: Job, y: np.ndarray | None, naming: Naming, source: Source) -> None:
        self.job, self.y, self.predict = job, y, job.predictor()
        self.naming, self.source = naming, source
        self.known = Brackets.empty(np.full(len(job), UNKNOWN), 0)
        self.known.stop[:] = Stop.NOT_STARTED
        self.waiting = np.ones(len(job), bool)  # the rows that are left to do
        self.withdrawals = 0  # times that bounds were taken back
        self._witnesses = _Witnesses(job.subject.space)

    def enter(self, index: np.ndarray, found: Brackets) -> None:
        """Enter some rows. If they show that the model was misread, withdraw every bound."""
        job, known = self.job, self.known
        codes = np.array([*map(self.predict.code, found.classes), UNKNOWN])
        labels, witness_labels = codes[found.labels], codes[found.witness_labels]
        if job.request.tolerance is not None:
            # A band that rounding has moved voids the earlier try, as a new label does.
            known.labels[index[abs(found.scores - known.scores[index]) > 0]] = UNKNOWN
        plans = {row: own.with_labels(codes) for row, own in found.plans.items()}
        found = replace(found, labels=labels, witness_labels=witness_labels, plans=plans)
        nearer = known.merge(index, found)
        at = as_slice(index)
        places = np.flatnonzero(nearer | np.isinf(known.upper[at]))
        self._witnesses.keep(index[places], part(found.witness, places))
        self.waiting[at] = False
        crossed, enumerated = known.lower[at] > known.upper[at], known.enumerated[at]
        contradicts = (crossed & ~enumerated).any()
        job.unsupported = job.unsupported or found.unsupported or (MISREAD if contradicts else None)
        job.is_erratic |= found.is_erratic or bool((crossed & enumerated).any())
        if job.is_erratic and known.enumerated.any():
            known.withdraw_enumerated()
            self.withdrawals += 1
        if job.unsupported and known.lower[~known.enumerated].any():
            self._withdraw_bounds()
        elif job.unproven:
            known.lower[at] = np.where(known.enumerated[at], known.lower[at], 0.0)
        self._require_same_shape_as_y(labels)

    def _withdraw_bounds(self) -> None:
        """A witness stays if the model confirms its row's label, which a proof may have given."""
        known, rows = self.known, np.flatnonzero((self.known.lower > 0) & ~self.known.enumerated)
        known.lower[rows], self.withdrawals = 0.0, self.withdrawals + 1
        known.proofs = {row: proof for row, proof in known.proofs.items() if known.enumerated[row]}
        for index in batches(rows, self.job.subject.space.width):
            wrong = index[self.predict.own_labels(index) != known.labels[index]]
            known.labels[wrong], known.upper[wrong] = UNKNOWN, np.inf
            self._witnesses.forget(wrong)
            for row in wrong.tolist():
                known.plans.pop(row, None)
        again = rows[np.isinf(known.upper[rows])]
        self.waiting[again], known.stop[again] = True, Stop.NOT_STARTED

    def _require_same_shape_as_y(self, labels: np.ndarray) -> None:
        if self.y is not None and len(labelled := labels[labels != UNKNOWN][:1]):
            given = self.predict.spelled(labelled)[0]
            if np.shape(given) != np.shape(self.y[0]):
                raise StandoffError(
                    f"y has the shape {self.y.shape}, but the model gives each row "
                    f"{counted(np.size(given), 'label')}. Give y as predict returns it. For a "
                    "network with several labels, give threshold= too."
                )

    def require_a_label(self) -> None:
        known = self.known
        refused = np.flatnonzero(known.stop == Stop.REFUSED)
        if len(refused) and len(self.job) > 1 and (known.labels == UNKNOWN).all():
            cause = known.faults[refused[0]].removeprefix(REFUSED)
            raise StandoffError(f"The model refused every row of X. It raised {cause}")

    def result(self) -> Result:
        """Return all that is entered so far. It shares the ledger's arrays, and the caller's X."""
        known, job, form = self.known, self.job, self.job.proving_form
        method, name = (form.method, form.fingerprint) if form else ("", "")
        witness_labels = np.where(np.isfinite(known.upper), known.witness_labels, known.labels)
        status, note = statuses_of(known, job, job.subject.target(self.predict))
        waiting, cut_short = map(np.flatnonzero, (self.waiting, known.stop == Stop.CUT_SHORT))
        is_scored = job.subject.band is not None or not np.isnan(known.scores).all()
        witness_scores = np.where(np.isfinite(known.upper), known.witness_scores, np.nan)
        X, witness = job.subject.space.given, self._witnesses.all()
        if job.layout is not None:
            X, witness = job.layout.split(X), job.layout.split(witness, job.request.X)
        else:
            witness = like_given(witness, job.request.X)
        return Result(
            lower=known.lower,
            upper=known.upper,
            witness=witness,
            label=self.predict.spelled(known.labels),
            witness_label=self.predict.spelled(witness_labels),
            score=known.scores if is_scored else None,
            witness_score=witness_scores if is_scored else None,
            evidence=evidence_of(known, job),
            status=status,
            note=note,
            X=X,
            y=self.y,
            ids=self.naming.ids,
            groups=self.naming.groups,
            threat=job.subject.threat,
            threshold=job.subject.threshold,
            tolerance=job.subject.band and job.subject.band.tolerance,
            output=job.output,
            smoothing=job.smoothing,
            arithmetic=job.request.arithmetic,
            seconds=known.seconds,
            queries=known.queries,
            _plans=self._plans() if job.alternatives else None,
            _certificates=Certificates.gathered(method, name, known.proofs, len(job)),
            _origin=replace(job.origin(), source=self.source, waiting=waiting, cut_short=cut_short),
        )

    def _plans(self) -> StoredPlans:
        job, found = self.job, sorted(self.known.plans.items())
        complete = np.zeros(len(job), bool)
        complete[[row for row, plans in found if plans.complete]] = True
        stored = StoredPlans(count=job.alternatives, complete=complete)
        for k in range(max((len(plans.listed) for _, plans in found), default=0)):
            self._add_plans(stored, {row: p.listed[k] for row, p in found if len(p.listed) > k})
        return stored.without_claims() if job.unproven else stored

    def _add_plans(self, stored: StoredPlans, plans: dict[int, FoundPlan]) -> None:
        """Add one more plan for each of these rows."""
        count, rows = len(self.job), np.array([*plans])
        cost, exact, score = np.full(count, np.inf), np.zeros(count, bool), np.full(count, np.nan)
        labels, witnesses = self.known.labels.copy(), _Witnesses(self.job.subject.space)
        cost[rows], exact[rows], points, labels[rows], score[rows] = zip(
            *plans.values(), strict=True
        )
        witnesses.keep(rows, np.array(points))
        stored.cost.append(cost)
        stored.exact.append(exact)
        stored.witness.append(like_given(witnesses.all(), self.job.request.X))
        stored.label.append(self.predict.spelled(labels))
        stored.score.append(score)


class _Witnesses:
    """Each row's latest witness, or else the row itself, held once and in little room."""

    def __init__(self, space: Any) -> None:
        self.space, self._has = space, np.zeros(len(space), bool)
        self._parts: list[tuple[np.ndarray, Any]] = []
        # Sparse rows and categories are smaller in the caller's container than as points.
        is_plain = not (isinstance(space, Space) and (space.table.is_sparse or space.choices))
        shape = len(space), *space.values(np.arange(1)).shape[1:]
        self._points = np.empty(shape, space.dtype) if is_plain else None

    def keep(self, index: np.ndarray, points: np.ndarray) -> None:
        self._has[as_slice(index)] = True
        if self._points is not None:
            self._points[as_slice(index)] = points
        elif len(index):
            self._parts.append((index, self.space.rebuild(points, index)))

    def forget(self, index: np.ndarray) -> None:
        self._has[index] = False

    def all(self) -> Any:
        space, everyone = self.space, np.arange(len(self.space))
        for index in batches(np.flatnonzero(~self._has), space.width):
            self.keep(index, space.values(index))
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
