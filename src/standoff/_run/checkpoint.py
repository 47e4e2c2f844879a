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

from standoff._core.errors import MISREAD, CheckFailed, StandoffError, Unsupported
from standoff._core.fingerprint import exact_digest
from standoff._core.threat import describe
from standoff._domains.table import batches, sampled
from standoff._families.networks.form import Network
from standoff._io.export import is_export
from standoff._io.migrations import question_of
from standoff._io.results import load, save
from standoff._io.writing import check_output
from standoff._result.origin import library_versions
from standoff._result.poisoning import Poisoning
from standoff._result.result import EVIDENCE, STATUSES, Result
from standoff._run.batch import LABELS_COMPARED
from standoff._run.check import check
from standoff._run.claims import Claims, Piece
from standoff._run.job import Job
from standoff._run.ledger import Ledger
from standoff._search.task import UNKNOWN, is_decided

_FIRST_SAVE_SECONDS = 1.0
_WORK_PER_SAVE = 50  # so that saving takes 2% of the time
_GUESSED_BYTES_PER_SECOND = 4e8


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
    def __init__(self, path: Any, job: Job, y: np.ndarray | None) -> None:
        """Refuse a file that holds anything but this same job."""
        self.path, self.job = path, job
        self._stored = stored = _stored_result(path)
        if stored is not None:
            # A misreading may show only on rows that are finished.
            job.unsupported = job.unsupported or stored._origin.unsupported
        self._digest = _digest_of(job)
        if stored is not None:
            self._require_same_question(stored, y)
            if not self._digest or self._digest != stored._origin.digest:
                self._stored = self._confirmed_part(stored)
            else:
                self._require_same_labels(stored)

    def start(self, ledger: Ledger) -> np.ndarray:
        """Enter the stored rows. Return those left to do."""
        self._ledger, self._waiting = ledger, np.ones(len(self.job), bool)
        self._unsaved = False
        cells = len(self.job) * self.job.subject.space.width
        self._due = time.perf_counter() + _interval(16 * cells / _GUESSED_BYTES_PER_SECOND)
        if (stored := self._stored) is not None:
            self._witnesses = self.job.subject.witnesses(stored.witness)
            for index in batches(np.arange(len(stored)), self.job.subject.space.width):
                ledger.enter(self._stored_piece(stored, index))
            self._waiting = self._worth_another_try(stored)
            was = stored._origin
            self._unsaved = (was.digest, was.budget) != (self._digest, self.job.settings.budget)
        return np.flatnonzero(self._waiting)

    def enter(self, piece: Piece) -> None:
        """Enter a piece, with whatever was better in the file. Save, if it is time."""
        if self._stored is not None:
            self._keep_the_better(piece, self._stored_piece(self._stored, piece.index))
        self._unsaved = False  # Ctrl-C in the middle of an entry must not save half of it
        self._ledger.enter(piece)
        self._waiting[piece.index], self._unsaved = False, True
        if (started := time.perf_counter()) > self._due and self._waiting.any():
            self.save()
            self._due = time.perf_counter() + _interval(time.perf_counter() - started)

    def result(self) -> Result:
        waiting = np.flatnonzero(self._waiting)
        return self._ledger.result(replace(self.job.origin(), digest=self._digest, waiting=waiting))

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

    def withdraw(self, ledger: Ledger) -> None:
        """Take back every claim in the file, since the model turned out to be misread."""
        self._stored, self._digest = None, ""
        self.start(ledger)
        self._unsaved = os.path.exists(self.path)
        self.save()

    def _require_same_question(self, stored: Result, y: np.ndarray | None) -> None:
        subject = self.job.subject
        if isinstance(stored, Poisoning):
            raise self._refusal("a study of poisoning")
        if not _same(stored.X, subject.space.table.given):
            raise self._refusal("a run on other data")
        if not _same_labels(stored.y, y):
            raise self._refusal("a run on data with other true labels")
        if stored.threat != subject.threat:
            raise self._refusal(f"a run under another threat ({describe(stored.threat)})")
        if (stored.threshold, stored.output) != (subject.threshold, self.job.request.output):
            raise self._refusal("a run of the model with another threshold or output")
        if stored._origin.format == 1 and not self._means_the_same(stored):
            raise self._refusal("an earlier release's run, with other rules for blanks and bools")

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

    def _confirmed_part(self, stored: Result) -> Result:
        """Without the same form, bit for bit, only what can be shown again is kept."""
        try:
            check(stored, self.job.request.model)
        except CheckFailed:
            raise self._refusal("a run on another model") from None
        bare = stored.evidence == "solver"
        waiting = np.union1d(stored._origin.waiting, np.flatnonzero(bare))
        return replace(
            stored,
            lower=np.where(bare, 0.0, stored.lower),
            evidence=np.where(bare, "none", stored.evidence),
            status=np.where(bare, "limit", stored.status),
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
        more = now.timeout > was.timeout or now.queries > was.queries or now.budget != was.budget
        waiting = (is_open & (more | (stored.status == "decided"))) | (stored.status == "fault")
        waiting[was.waiting] |= is_open[was.waiting]
        return waiting

    def _stored_piece(self, stored: Result, index: np.ndarray) -> Piece:
        claims, predict = Claims(len(index)), self._ledger.predict
        for name in ("lower", "upper", "seconds", "queries"):
            getattr(claims, name)[:] = getattr(stored, name)[index]
        claims.labels = predict.codes(stored.label[index])
        claims.witness_labels = predict.codes(stored.witness_label[index])
        claims.evidence[:] = pd.Index(EVIDENCE).get_indexer(stored.evidence[index])
        claims.status[:] = pd.Index(STATUSES).get_indexer(stored.status[index])
        claims.note[:], notes = pd.factorize(stored.note[index])
        claims.notes = {note: code for code, note in enumerate(notes)}
        proofs = enumerate(stored._certificates.of(index))
        claims.proofs = {place: proof for place, proof in proofs if len(proof[0]) + len(proof[1])}
        points = self.job.subject.space.values(index, self._witnesses)
        return Piece(index, claims, points, predict.classes)

    def _keep_the_better(self, piece: Piece, earlier: Piece) -> None:
        claims, predict = piece.claims, self._ledger.predict
        codes = np.append(predict.codes(piece.classes), UNKNOWN)
        claims.labels, claims.witness_labels = codes[claims.labels], codes[claims.witness_labels]
        piece.classes = predict.classes
        nearer = claims.keep_the_better(earlier.claims, self.job.settings.budget)
        piece.points = np.where(nearer[:, None], earlier.points, piece.points)
        if (claims.lower > claims.upper).any():
            raise Unsupported(MISREAD)


def _digest_of(job: Job) -> str:
    """Digest all that decides the model's labels, or return "" where that is not in its form."""
    form = job.proving_form
    if isinstance(form, Network):
        form = None if form.unproven else replace(form, differentiate=None)
    # The form is over coordinates, so what each stands for is part of the model too.
    categories = [(c.position, c.known, c.values.tolist()) for c in job.subject.space.choices]
    return "" if form is None else exact_digest(form, library_versions(), categories)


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
    return bool(stored.equals(given))


def _same_labels(stored: np.ndarray | None, given: np.ndarray | None) -> bool:
    if stored is None or given is None:
        return stored is given
    return stored.tolist() == given.tolist()
