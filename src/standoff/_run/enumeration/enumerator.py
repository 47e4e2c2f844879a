"""Runs the searches of many rows' neighbourhoods, and claims the bounds that they prove."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from standoff._core.clock import clock
from standoff._core.threat import WORDS
from standoff._domains.neighbourhood import Change, Neighbourhood
from standoff._families.blackbox.enumeration import Answers, Question, Search, Trial
from standoff._families.blackbox.word_beam import BeamSearch
from standoff._result.result import is_exact
from standoff._run.batch import Batch
from standoff._run.enumeration.check import neighbourhoods
from standoff._run.enumeration.margins import Margins
from standoff._run.enumeration.repeats import Repeats, points_of, repeats_reserved
from standoff._run.oracle import is_black_box, mark_faults, with_lucky_rows
from standoff._search.certificates import enumeration_proof
from standoff._search.task import UNKNOWN, Stop

_HELD_CHANGES, _HELD_CELLS = 1 << 18, 1 << 22  # by the rows that go together; and in one call
_CALL_SHARE = 0.25  # of a row's time that one call may take, if the model's time counts
_LEAST_SHARE = 0.1  # of the timeout, for a row on which a solver has spent it all
_ENDS = (Stop.UNLISTED, Stop.UNANSWERED, Stop.TIE)  # which more queries would not get past


class Enumerator:
    def __init__(self, opaque: bool) -> None:
        """An `opaque` model is one with no form."""
        self.opaque, self.margins = opaque, Margins()
        self.repeats = Repeats(self.margins)

    def run(self, batch: Batch, rows: np.ndarray, is_read: bool, share: float) -> None:
        """Tighten the brackets of the marked rows. If the model `is_read`, they are a solver's.

        A row takes this share of its time, and of its queries unless more are sure to settle it.
        """
        known = batch.known
        rows = rows & ~(is_exact(known.lower, known.upper) | batch.decided())
        rows &= (known.labels != UNKNOWN) & (known.stop < Stop.FAULT) & ~np.isin(known.stop, _ENDS)
        rows, group = np.flatnonzero(rows), _Group(self, batch, is_read, share)
        listed = neighbourhoods(batch.predict, batch.task_of(rows), batch.most)
        for row, changes in zip(rows.tolist(), listed, strict=True):
            if changes is not None:
                group.admit(row, changes)
            if group.held >= _HELD_CHANGES:
                group.run()
                group = _Group(self, batch, is_read, share)
        group.run()


@dataclass(eq=False)
class _Progress:
    search: Search
    seconds: float  # that are left
    waiting: Question = field(default_factory=lambda: Question([]))


class _Group:
    """Some rows whose searches go in step, so that each call of the model is a large batch."""

    def __init__(self, owner: Enumerator, batch: Batch, is_read: bool, share: float) -> None:
        self.owner, self.batch, self.is_read, self.share = owner, batch, is_read, share
        self.trials: dict[int, Trial] = {}
        self.progress: dict[int, _Progress] = {}
        self.free, self.started = is_black_box(batch.predict, owner.opaque), clock()
        self.ceiling = batch.most - 2 - repeats_reserved(batch.most)  # on a row's queries so far
        self.held, self.pace = 0, np.inf  # the model's seconds for one query

    def admit(self, row: int, changes: Neighbourhood) -> None:
        batch, known, task = self.batch, self.batch.known, self.batch.task
        is_text, left = task.norm == WORDS, self._queries_left(row)
        seconds = task.timeout * self.share - known.seconds[row] * (not self.free)
        if not known.enumerated[row]:
            seconds = max(seconds, task.timeout * _LEAST_SHARE)
        if left < 0 or seconds <= 0 or (batch.predict.is_erratic and not is_text):
            return
        tried = known.lower[row] if known.enumerated[row] else 0.0
        self.trials[row] = trial = Trial(changes, left, task.budget, tried, known.upper[row])
        # A solver's bound is only worth trading for a closed bracket.
        search = trial.exhaust(left if self.is_read else int(left * (1 - self.share)))
        if is_text:
            random = np.random.default_rng([task.seed, batch.index[row]])
            search = BeamSearch(trial, batch.predict.offers_scores(), random).run()
        self.progress[row] = _Progress(search, seconds)
        self.held += changes.count(batch.most) + 64 + task.rows[row : row + 1].size

    def run(self) -> None:
        if not (going := [*self.trials]):
            return
        batch, predict, rows = self.batch, self.batch.predict, np.array(going)
        before = predict.queries[batch.index[rows]]
        while predict.failure is None and (going := [*filter(self._has_question, going)]):
            scored = [row for row in going if self.progress[row].waiting.scored]
            apart = scored if predict.scores_apart else []
            self._answer(apart, True)
            self._answer(sorted({*going} - {*apart}), False)
        erratic = self.owner.repeats.ask(batch, self.trials) | self._confirm_witnesses()
        erratic = with_lucky_rows(erratic & (predict.failure is None), rows)
        predict.is_erratic |= bool(erratic.any())
        for row in self.trials if predict.failure is None and not predict.is_erratic else ():
            self._claim(row)
        spent = 1 + predict.queries[batch.index[rows]] - before
        batch.known.seconds[rows] += (clock() - self.started) * spent / spent.sum()
        if not self.is_read:
            mark_faults(batch, erratic, np.isin(np.arange(len(erratic)), rows))
            # A row of a table is counted by its attack, unless it now needs none.
            done = rows if batch.task.norm == WORDS else np.setdiff1d(rows, batch.unsettled())
            batch.task.advance(len(done) * (self.share < 1 or batch.task.norm == WORDS))

    def _queries_left(self, row: int) -> int:
        return self.ceiling - int(self.batch.predict.queries[self.batch.index[row]])

    def _has_question(self, row: int) -> bool:
        trial, progress, started = self.trials[row], self.progress[row], clock()
        trial.deadline = started + progress.seconds
        try:
            while not progress.waiting.changes:
                progress.waiting = next(progress.search)
        except StopIteration:
            return False
        finally:
            progress.seconds, trial.deadline = progress.seconds - (clock() - started), np.inf
        if progress.seconds <= 0:
            trial.stop = Stop.TIME
        return progress.seconds > 0 and trial.left > 0 and not trial.is_settled

    def _answer(self, rows: list[int], scores_only: bool) -> None:
        """Put as many of each row's questions to the model as its queries and time allow."""
        if not rows:
            return
        batch, margins, started = self.batch, self.owner.margins, clock()
        asked = {row: self._take(row, len(rows)) for row in rows}
        points, owners = points_of(self.trials, dict(asked))
        called = clock()
        answers = (margins.score if scores_only else margins.ask)(
            batch, points, owners, self.ceiling
        )
        self.pace = max(clock() - called, 1e-9) / len(owners)
        each, end = (called - started) / len(owners) + self.pace * (not self.free), 0
        for row, changes in asked.items():
            at, end = slice(end, end + len(changes)), end + len(changes)
            self.progress[row].seconds -= each * len(changes)
            self.trials[row].left = self._queries_left(row)
            self.trials[row].record(changes, Answers(*(a if a is None else a[at] for a in answers)))

    def _take(self, row: int, sharers: int) -> list[Change]:
        progress, cells = self.progress[row], max(1, self.batch.task.rows[:1].size)
        most = min(self.trials[row].left, 1 + _HELD_CELLS // (cells * sharers))
        if not self.free and progress.seconds < np.inf:
            most = min(most, 1 + int(_CALL_SHARE * progress.seconds / self.pace))
        changes = progress.waiting.changes
        progress.waiting = progress.waiting._replace(changes=changes[most:])
        return changes[:most]

    def _confirm_witnesses(self) -> np.ndarray:
        """Keep each row's best flip, unless it is a near-tie. Mark those that are now denied."""
        batch, denied = self.batch, np.zeros(len(self.batch.index), bool)
        best = {
            row: [trial.best]
            for row, trial in self.trials.items()
            if trial.best is not None and not self.owner.repeats.is_tie(trial, trial.best)
        }
        if best:
            points, rows = points_of(self.trials, dict(best))
            ask = partial(batch.predict, owners=batch.index[rows], most=batch.most)
            denied[rows] = ~batch.confirm(rows, points, ask)
            if batch.predict.failure is not None:  # it flipped them once, and cannot be asked again
                labels = np.array([self.trials[row].best_label for row in best])
                batch.confirm(rows, points, lambda _: labels)
        return denied

    def _claim(self, row: int) -> None:
        known, trial, repeats = self.batch.known, self.trials[row], self.owner.repeats
        doubted = [size for size, change in trial.kept() if repeats.is_tie(trial, change)]
        if trial.best is not None and repeats.is_tie(trial, trial.best):
            doubted.append(trial.upper)
        if known.lower[row] < (bound := min([trial.lower, *doubted])) <= known.upper[row]:
            known.lower[row], known.proofs[row] = bound, enumeration_proof(trial.passed)
            known.certified[row] = known.enumerated[row] = True
        if known.enumerated[row]:
            known.stop[row] = Stop.TIE if bound in doubted else trial.stop
