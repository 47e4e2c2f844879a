"""Keeping a run's finished rows in a result file, and going on from them.

The file is at all times a whole result, in which the rows left to do claim nothing. Each save
replaces it in one step, so a kill or a full disk leaves the save before.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import pandas as pd
from scipy import sparse

from standoff._core.errors import CheckFailed, StandoffError
from standoff._core.fingerprint import exact_digest
from standoff._core.threat import describe
from standoff._domains.frames import as_pandas, is_foreign_frame
from standoff._domains.table import batches, sampled
from standoff._families.networks.form import Network
from standoff._io.export import is_export
from standoff._io.migrations import question_of
from standoff._io.results import load, save
from standoff._io.writing import check_output
from standoff._result.origin import library_versions
from standoff._result.poisoning import Poisoning
from standoff._result.result import Result
from standoff._run.batch import LABELS_COMPARED
from standoff._run.check import check
from standoff._run.job import Job
from standoff._run.ledger import Ledger
from standoff._search.plans import FoundPlan, Plans
from standoff._search.task import UNKNOWN, Brackets, is_decided

_FIRST_SAVE_SECONDS = 1.0
_WORK_PER_SAVE = 50  # so that saving takes 2% of the time
_GUESSED_BYTES_PER_SECOND = 4e8
_KEPT = ("lower", "upper", "seconds", "queries")


@contextmanager
def locked(path: Any) -> Iterator[None]:
    """Refuse a checkpoint that cannot be written, or that another run is writing. None is none."""
    if path is None:
        yield
        return
    if not isinstance(path, str | os.PathLike):
        raise StandoffError(f"checkpoint must be the path of a result file, not {path!r}.")
    if is_export(path):
        raise StandoffError(
            f"{path} is named as a table, but a checkpoint is a result file. Choose a name such as "
            "run.standoff."
        )
    check_output(path)
    real = Path(path).resolve()
    lock = filelock.FileLock(real.with_name(f".{real.name}.lock"), blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise StandoffError(
            f"Another run is writing {path}. Wait for it to end, or choose another file."
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):
            os.unlink(lock.lock_file)  # while it is held, so that no other run's lock is lost
        lock.release()


class Checkpoint:
    """A ledger that is kept in a file."""

    def __init__(self, path: Any, ledger: Ledger) -> None:
        """Enter the stored rows. Refuse a file that holds anything but this same job."""
        self.path, self.ledger, self.job = path, ledger, (job := ledger.job)
        self._stored = stored = _stored_result(path)
        if stored is not None:
            # A misreading may show only on rows that are finished.
            job.unsupported = job.unsupported or stored._origin.unsupported
        self._digest, self._unsaved = _digest_of(job), False
        if stored is not None:
            self._require_same_question(stored, ledger.y)
            self._stored = stored = self._kept_part(stored)
        self._as_stored = np.full(len(job), stored is not None)
        if stored is not None:
            witnesses = job.subject.witnesses(stored._flat().witness)
            planned = [*map(job.subject.witnesses, stored._plans.witness if stored._plans else ())]
            for index in batches(np.arange(len(stored)), job.subject.space.width):
                plans = self._stored_plans(stored, planned, index)
                ledger.enter(
                    index, replace(self._stored_rows(stored, witnesses, index), plans=plans)
                )
            ledger.waiting |= self._worth_another_try(stored)
            was = stored._origin
            self._unsaved = (was.digest, was.budget) != (self._digest, job.settings.budget)
            self._unsaved |= not self._has_the_same_names(stored)
        cells = len(job) * job.subject.space.width
        self._due = time.perf_counter() + _interval(16 * cells / _GUESSED_BYTES_PER_SECOND)

    def enter(self, index: np.ndarray, found: Brackets) -> None:
        """Enter some rows. Save if it is time, and at once if bounds in the file are withdrawn."""
        self._unsaved = False  # Ctrl-C in the middle of an entry must not save half of it
        withdrawals = self.ledger.withdrawals
        self.ledger.enter(index, found)
        self._as_stored[index], self._unsaved = False, True
        is_due = (started := time.perf_counter()) > self._due and self.ledger.waiting.any()
        if is_due or self.ledger.withdrawals > withdrawals:
            self.save()
            self._due = time.perf_counter() + _interval(time.perf_counter() - started)

    def result(self) -> Result:
        result = self.ledger.result()
        if self._stored is not None and not self.ledger.withdrawals:
            # A file does not keep why a search stopped, but only the words for it.
            for name in ("status", "note"):
                getattr(result, name)[self._as_stored] = getattr(self._stored, name)[
                    self._as_stored
                ]
        digest = "" if self.job.unsupported else self._digest
        return replace(result, _origin=replace(result._origin, digest=digest))

    def save(self) -> None:
        """Write the file, if it is behind."""
        if self._unsaved:
            try:
                save(self.result(), self.path)
            except StandoffError as error:
                self._unsaved = False
                kept = " The rows saved before are safe: run again to go on from them."
                raise StandoffError(f"{error}{kept * os.path.exists(self.path)}") from None
            self._unsaved = False

    def _require_same_question(self, stored: Result, y: np.ndarray | None) -> None:
        subject = self.job.subject
        if isinstance(stored, Poisoning):
            raise self._refusal("a study of poisoning")
        if stored._layout() != self.job.layout or not _same(stored._flat().X, subject.space.given):
            raise self._refusal("a run on other data")
        if not _same_labels(stored.y, y):
            raise self._refusal("a run on data with other true labels")
        if stored.threat != subject.threat:
            raise self._refusal(f"a run under another threat ({describe(stored.threat)})")
        if stored.smoothing != self.job.smoothing:
            raise self._refusal(f"a run with {'other' if stored.smoothing else 'no'} smoothing")
        now = subject.threshold, subject.band and subject.band.tolerance, self.job.output
        if (stored.threshold, stored.tolerance, stored.output) != now:
            raise self._refusal("a run of the model with another threshold, tolerance or output")
        if (count := stored._plans.count if stored._plans else 0) != self.job.alternatives:
            raise self._refusal(f"a run with another number of alternatives ({count or 'none'})")
        if stored.arithmetic != self.job.request.arithmetic:
            raise self._refusal(f"a run in another arithmetic ({stored.arithmetic})")
        if stored._origin.format == 1 and not self._means_the_same(stored):
            raise self._refusal("an earlier release's run, with other rules for blanks and bools")

    def _has_the_same_names(self, stored: Result) -> bool:
        """A gate's verdict is not kept either, since this run has not been through it."""
        ids, groups = self.ledger.naming
        return (
            stored._gate is None
            and stored._origin.source == self.ledger.source
            and (stored.ids is None if ids is None else ids.identical(stored.ids))
            and pd.DataFrame(stored.groups).equals(pd.DataFrame(groups))
        )

    def _means_the_same(self, stored: Result) -> bool:
        X, _ = question_of(stored)
        _, blanks = self.job.subject.step_costs()
        return _same(X, stored.X) and not np.isfinite(blanks).any()

    def _require_same_labels(self, stored: Result) -> None:
        predict = self.job.predictor()
        labels = predict.codes(stored.label)
        rows = np.flatnonzero(labels != UNKNOWN)
        rows = rows if predict.is_quick else sampled(rows, LABELS_COMPARED)
        if (predict.own_labels(rows) != labels[rows]).any():
            raise self._refusal("a run on another model")

    def _kept_part(self, stored: Result) -> Result | None:
        """Without the same digest, only what can be shown again is kept.

        No statistical bound is, and the better of two would fail up to twice as often as it says.
        """
        is_same = self._digest and self._digest == stored._origin.digest
        if is_same and stored.smoothing is None:
            self._require_same_labels(stored)
            return stored
        try:
            check(stored, self.job.request.model)
        except CheckFailed:
            raise self._refusal("a run on another model") from None
        if stored.smoothing is not None:
            return stored if is_same else None
        bare = stored.evidence == "solver"
        doubted = bare | (stored._plans.claims() if stored._plans else False)
        waiting = np.union1d(stored._origin.waiting, np.flatnonzero(doubted))
        return replace(
            stored,
            lower=np.where(bare, 0.0, stored.lower),
            evidence=np.where(bare, "none", stored.evidence),
            status=np.where(bare, "limit", stored.status),
            _plans=stored._plans and stored._plans.without_claims(),
            _origin=replace(stored._origin, waiting=waiting),
        )

    def _refusal(self, contents: str) -> StandoffError:
        return StandoffError(
            f"{self.path} holds {contents}, so this run cannot go on from it. "
            "Delete it, or choose another file."
        )

    def _worth_another_try(self, stored: Result) -> np.ndarray:
        """Mark the rows never reached, the faults, and the open rows that now get more."""
        was, now = stored._origin, self.job.origin()
        is_open = ~(stored.exact | is_decided(stored.lower, stored.upper, now.budget))
        is_open |= ~stored._plans.are_settled() if stored._plans else False
        more = now.timeout > was.timeout or now.queries > was.queries or now.budget != was.budget
        waiting = (is_open & (more | (stored.status == "decided"))) | (stored.status == "fault")
        waiting[was.waiting] |= is_open[was.waiting]
        return waiting

    def _stored_rows(self, stored: Result, witnesses: Any, index: np.ndarray) -> Brackets:
        predict, proofs = self.ledger.predict, enumerate(stored._certificates.of(index))
        faulty = np.flatnonzero(stored.status[index] == "fault").tolist()
        return replace(
            Brackets.empty(predict.codes(stored.label[index])),
            **{name: getattr(stored, name)[index] for name in _KEPT},
            witness=self.job.subject.space.values(index, witnesses),
            witness_labels=predict.codes(stored.witness_label[index]),
            scores=_scores(stored.score, index),
            witness_scores=_scores(stored.witness_score, index),
            certified=stored.evidence[index] == "certificate",
            enumerated=stored._certificates.by_enumeration(index) & (stored.lower[index] > 0),
            proofs={place: proof for place, proof in proofs if len(proof[0]) + len(proof[1])},
            faults={place: stored.note[index[place]] for place in faulty},
            classes=predict.classes,
        )

    def _stored_plans(
        self, stored: Result, witnesses: list[Any], index: np.ndarray
    ) -> dict[int, Plans]:
        if (kept := stored._plans) is None:
            return {}
        plans = [Plans([], complete) for complete in kept.complete[index].tolist()]
        for k, own in enumerate(witnesses):
            points = self.job.subject.space.values(index, own)
            labels = self.ledger.predict.codes(kept.label[k][index])
            parts = kept.cost[k][index], kept.exact[k][index], points, labels, kept.score[k][index]
            for row, plan in zip(plans, map(FoundPlan, *parts), strict=True):
                row.listed.extend([plan] * bool(plan.cost < np.inf))
        return dict(enumerate(plans))


def _scores(stored: np.ndarray | None, index: np.ndarray) -> np.ndarray:
    return np.full(len(index), np.nan) if stored is None else stored[index]


def _digest_of(job: Job) -> str:
    """Digest all that decides the model's labels, or return "" where that is not in its form."""
    if job.certifier is not None:
        return job.certifier.digest()
    form = job.proving_form
    if isinstance(form, Network):
        form = None if form.unproven else replace(form, differentiate=None)
    # The form is over coordinates, so what each stands for is part of the model too.
    return "" if form is None else exact_digest(form, library_versions(), job.subject.categories())


def _stored_result(path: Any) -> Result | None:
    if not os.path.exists(path) or os.path.getsize(path) == 0:
        return None
    try:
        return load(path)
    except StandoffError as error:
        raise StandoffError(f"{error} To start afresh, delete it or choose another file.") from None


def _interval(seconds_to_save: float) -> float:
    return max(_FIRST_SAVE_SECONDS, _WORK_PER_SAVE * seconds_to_save)


def _same(stored: Any, given: Any) -> bool:
    """Compare two containers of rows, dtypes included. Missing values are equal."""
    if type(stored) is not type(given):
        return False
    if sparse.issparse(given):
        parts = ("data", "indices", "indptr")
        pairs = ((getattr(stored, name), getattr(given, name)) for name in parts)
        alike = (stored.shape, stored.dtype) == (given.shape, given.dtype)
        return alike and all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
    if isinstance(given, np.ndarray):
        alike = (stored.shape, stored.dtype) == (given.shape, given.dtype)
        own, other = (pd.Series(rows.ravel(), copy=False) for rows in (stored, given))
        return alike and own.equals(other)
    if isinstance(given, list):
        return bool(pd.Series(stored, dtype=object).equals(pd.Series(given, dtype=object)))
    if is_foreign_frame(given):  # polars' `equals` overlooks dtypes, and Arrow's minds NaN
        return bool(stored.schema == given.schema and as_pandas(stored).equals(as_pandas(given)))
    return bool(stored.equals(given))


def _same_labels(stored: np.ndarray | None, given: np.ndarray | None) -> bool:
    if stored is None or given is None:
        return stored is given
    return stored.tolist() == given.tolist()
