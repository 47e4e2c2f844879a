"""The fewest words that flip linear scores: a radius search for each disjunct, in rounds.

With raw counts, and words that may repeat, the answer is `ceil(deficit / best word's weight)`.
Otherwise each query is a branch and bound, and the node limit grows from round to round.
"""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import lru_cache
from typing import Generic, Protocol, TypeVar

import numpy as np
from scipy import sparse

from standoff._core.clock import clock
from standoff._core.workers import Workers
from standoff._domains.texts import as_read, bodies_of
from standoff._domains.words import MOST_WORDS, WordRules
from standoff._families.text.allowed_range import UNLIMITED, AllowedRange, CountBox
from standoff._families.text.form import RAW, WordScores
from standoff._families.text.solve.branch_and_bound import SLACK, CountSearch, Queues
from standoff._families.text.solve.ngrams import NgramSearch
from standoff._families.text.solve.radius_search import GRACE, RadiusSearch, Verdict
from standoff._families.text.solve.spelling import Perturbation, Speller
from standoff._families.text.specification import LEAF, Disjunct, Halfspace, disjuncts_of
from standoff._search.certificates import Proof, ProofRoom
from standoff._search.task import Brackets, Stop, Task, is_flip

NODE_LIMITS = (24, 400, 6_400, 100_000, 1_600_000)  # for one query, by round
_REWEIGHTINGS = 10

_Problem = TypeVar("_Problem", contravariant=True)  # what a threat can do to one text


class Verifier(Protocol[_Problem]):
    """Answers the queries about one halfspace, for one text at a time."""

    halfspace: Halfspace

    def load(self, problem: _Problem, /) -> float:
        """Take up a text. Return its margin."""

    def prepare(self) -> None: ...

    def most_words(self, problem: _Problem, /) -> tuple[int, int]:
        """Return a number of words beyond which more cannot help, and the most that are sought."""

    def verify(self, words: int, max_nodes: int, deadline: float) -> Verdict[Perturbation]: ...


class _DisjunctSearch(RadiusSearch[Perturbation]):
    """One row's radius search for one disjunct."""

    def __init__(self, verifier: Verifier[_Problem], problem: _Problem) -> None:
        super().__init__(verifier.verify, verifier.load(problem))
        verifier.prepare()
        self.halfspace, (useful, sought) = verifier.halfspace, verifier.most_words(problem)
        self.most_useful = max(useful, 1)
        self.most = min(self.most_useful, max(sought, 1), MOST_WORDS)

    @property
    def lower(self) -> float:
        return np.inf if self.proven >= self.most_useful else self.proven + 1.0


class ScoreSolver(ABC, Generic[_Problem]):
    """What is the same whether words are appended or edited in place."""

    def __init__(self, form: WordScores, rules: WordRules, workers: Workers) -> None:
        self.form, self.bag, self.allowed = form, form.bag, AllowedRange(form.bag, rules)
        self.room = ProofRoom()
        self._verifier = lru_cache(max(4, (1 << 23) // form.bag.width))(self._new_verifier)

    def solve(self, task: Task[WordRules]) -> Brackets:
        found = replace(task.no_brackets(), witness=task.rows.copy())
        # After a refused witness, rounding errors count against the attacker, and twice.
        self.errors = -2.0 if task.cautious else 1.0
        self._solve_rows(task, found)
        if task.cautious:  # Its halfspaces are too small, and so prove nothing.
            found.lower[:] = 0
        return found

    @abstractmethod
    def counts(self, problem: _Problem, changes: Perturbation, /) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns and the counts of a text, once changed."""

    @abstractmethod
    def _solve_rows(self, task: Task[WordRules], found: Brackets) -> None: ...

    @abstractmethod
    def _new_verifier(
        self, disjunct: Disjunct, multipliers: tuple[float, ...], errors: float
    ) -> Verifier[_Problem]: ...

    def _is_exact(self, disjuncts: list[Disjunct]) -> bool:
        """Say whether reaching any one halfspace is enough to flip a row."""
        rule = self.form.classifier.decision_rule
        return rule.classes == 2 or (not len(rule.pairs) and len(disjuncts[0]) == 1)

    def _searches(
        self, task: Task[WordRules], row: int, problem: _Problem
    ) -> list[_DisjunctSearch]:
        disjuncts = disjuncts_of(self.form, int(task.labels[row]), task.target)
        verifiers = [self._verifier(d, (1 / len(d),) * len(d), self.errors) for d in disjuncts]
        return [_DisjunctSearch(verifier, problem) for verifier in verifiers]

    def _bracket(
        self,
        task: Task[WordRules],
        row: int,
        problem: _Problem,
        searches: list[_DisjunctSearch],
        limits: tuple[int, ...],
        deadline: float,
        found: Brackets,
    ) -> tuple[list[_DisjunctSearch], Perturbation | None]:
        """Give a row its bound. Return the searches that prove it, and the least counterexample."""
        disjuncts, grace = [each.halfspace.disjunct for each in searches], clock() + GRACE
        for limit in limits if self._is_exact(disjuncts) else limits[:1]:
            until = max(deadline, grace) if limit == limits[0] else deadline
            for each in sorted(searches, key=lambda each: -each.margins[0]):
                upper = min(other.upper for other in searches)
                each.run(min(each.most, upper - (upper < each.upper)), task.budget, limit, until)
        if len(disjuncts[0]) > 1:
            searches, edit = self._reweighted(searches[0], problem, deadline)
        else:
            edit = min(searches, key=lambda each: each.upper).counterexample
        found.lower[row] = min(each.lower for each in searches)
        found.keep_proof(row, _proof(searches), self.room)
        return searches, edit

    def _scores(self, problem: _Problem, changes: Perturbation) -> np.ndarray:
        (columns, counts), form = self.counts(problem, changes), self.form.classifier
        return form.slopes[:, columns] @ self.bag.features(columns, counts) + form.intercepts

    def _flips(
        self, problem: _Problem, changes: Perturbation, task: Task[WordRules], row: int
    ) -> bool:
        winner = self.form.classifier.decision_rule.winners(self._scores(problem, changes)[None])[0]
        return bool(is_flip(winner, task.labels[row], task.target))

    def _reweighted(
        self, search: _DisjunctSearch, problem: _Problem, deadline: float
    ) -> tuple[list[_DisjunctSearch], Perturbation | None]:
        """Shift a target's multipliers towards the inequality that its counterexample violates."""
        best, disjunct = search, search.halfspace.disjunct
        for turn in range(_REWEIGHTINGS):
            if not search.counterexample or clock() > deadline:
                break
            scores = self._scores(problem, search.counterexample)
            margins = np.array([scores[i.above] - scores[i.below] for i in disjunct])
            if margins.min() > 0:
                return [best], search.counterexample
            worst = np.arange(len(margins)) == margins.argmin()
            multipliers = (np.array(search.halfspace.multipliers) * (turn + 1) + worst) / (turn + 2)
            verifier = self._verifier(disjunct, tuple(multipliers.tolist()), self.errors)
            search = _DisjunctSearch(verifier, problem)
            search.run(search.most, None, NODE_LIMITS[0], deadline)
            best = max(search, best, key=lambda each: each.lower)
        return [best], best.counterexample


class WordSolver(ScoreSolver[CountBox]):
    """For words that are appended or deleted."""

    _queues: Queues | None = None
    _ngrams: NgramSearch | None = None

    def counts(self, box: CountBox, changes: Perturbation) -> tuple[np.ndarray, np.ndarray]:
        counts = dict(zip(box.columns.tolist(), box.counts.tolist(), strict=True))
        counts |= {column: counts.get(column, 0) + change for column, change in changes.items()}
        return np.array(list(counts), int), np.array(list(counts.values()))

    def _solve_rows(self, task: Task[WordRules], found: Brackets) -> None:
        started = clock()
        self.speller = Speller(self.allowed, bodies_of(task.rows[:1000]))
        counts = self.bag.count(as_read(task.rows), False)
        rest: list[int] = []
        for label in np.unique(task.labels).tolist():
            rows = np.flatnonzero(task.labels == label)
            if label == task.target:
                found.lower[rows] = np.inf
            else:
                rest += self._repeat_best_word(task, counts, rows, found)
        found.seconds += (clock() - started) / len(task.rows)
        task.advance(len(task.rows) - len(rest))
        boxes = self.allowed.boxes(task.rows[rest], counts[rest]) if rest else ()
        for row, box in zip(rest, boxes, strict=True):
            self._solve_row(task, row, box, found)
            task.advance(1)

    def _new_verifier(
        self, disjunct: Disjunct, multipliers: tuple[float, ...], errors: float
    ) -> CountSearch:
        self._queues = self._queues or Queues(self.allowed)
        halfspace = Halfspace(self.form, self.allowed, disjunct, multipliers, errors)
        return CountSearch(halfspace, self._queues)

    def _repeat_best_word(
        self, task: Task[WordRules], counts: sparse.csr_array, rows: np.ndarray, found: Brackets
    ) -> list[int]:
        """Solve raw counts with one label in closed form. Return the rows that need a search."""
        allowed, bag, label = self.allowed, self.bag, int(task.labels[rows[0]])
        disjuncts = disjuncts_of(self.form, label, task.target)
        limits = np.stack([allowed.rises, allowed.falls])
        additive = bag.tf == RAW and not (bag.power or bag.has_ngrams or allowed.rules.delete)
        if not (additive and self._is_exact(disjuncts) and (limits % UNLIMITED == 0).all()):
            return rows.tolist()
        counts, needs, moves, slack = counts[rows], [], [], self.errors * SLACK
        for disjunct in disjuncts:
            halfspace = Halfspace(self.form, allowed, disjunct, (1.0,), self.errors)
            slopes, errors, _ = halfspace.terms
            gains = np.where(limits > 0, [errors + slopes, errors - slopes], 0.0)
            side, column = divmod(int(gains.argmax()), bag.width)
            greatest = float((abs(slopes) + abs(errors)).max())
            deficit = -halfspace.intercept - counts @ slopes - abs(counts) @ errors
            deficit -= slack * (abs(halfspace.intercept) + greatest * abs(counts).sum(axis=1))
            if not (gain := float(gains[side, column])) > 4 * SLACK * greatest:
                return rows.tolist()
            needs.append(np.ceil(deficit / (gain + slack * greatest)).clip(1, MOST_WORDS + 1))
            moves.append((column, 1 - 2 * side, gain))
        weights = np.array([[1.0, 0.0, gain] for _, _, gain in moves])
        for row, k, words in zip(rows.tolist(), np.argmin(needs, 0), np.min(needs, 0), strict=True):
            found.lower[row], words = words, int(words)
            if words > 1:
                steps = np.array([words - 1, LEAF] * len(disjuncts), np.int32)
                found.proofs[row] = steps, weights.ravel()
            if words <= MOST_WORDS:
                self._propose(found, row, {moves[k][0]: moves[k][1] * words})
            else:
                found.stop[row] = Stop.WORDS
        return []

    def _propose(self, found: Brackets, row: int, changes: Perturbation) -> None:
        text = found.witness[row]
        found.witness[row] = replace(text, body=self.speller.edited(text.body, changes))
        found.found[row] = True

    def _solve_row(self, task: Task[WordRules], row: int, box: CountBox, found: Brackets) -> None:
        searches = self._searches(task, row, box)
        if self.bag.has_ngrams and self.bag.vocabulary is not None:
            self._ngrams = self._ngrams or NgramSearch(self.allowed)
        started, is_exact = clock(), self._is_exact([each.halfspace.disjunct for each in searches])
        deadline, limits = started + task.timeout, NODE_LIMITS[: 1 if self.bag.has_ngrams else None]
        searches, edit = self._bracket(task, row, box, searches, limits, deadline, found)
        if edit and not self.bag.has_ngrams and (is_exact or self._flips(box, edit, task, row)):
            self._propose(found, row, edit)
        elif edit:
            found.hints[row] = self.speller.edits(task.rows[row].body, edit)[0]
            if self._ngrams is not None and is_exact:
                relaxed = [(each.halfspace, each) for each in searches]
                self._ngrams.improve(task, row, box, relaxed, self.speller, deadline, found)
        found.seconds[row] += clock() - started
        if clock() > deadline:
            found.stop[row] = Stop.TIME
        elif MOST_WORDS < found.lower[row] < np.inf:
            found.stop[row] = Stop.WORDS


def _proof(searches: list[_DisjunctSearch]) -> Proof:
    steps = [step for each in searches for step in (each.proven, *each.proof[0])]
    weights = [w for each in searches for w in (*each.halfspace.multipliers, *each.proof[1])]
    return np.array(steps, np.int32), np.array(weights)
