"""The fewest words that flip linear scores."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from standoff._core.clock import clock
from standoff._core.workers import Workers
from standoff._domains.texts import as_read, bodies_of
from standoff._domains.words import MOST_WORDS, WordRules
from standoff._families.text.bag import ENDLESS, PLAIN, Leeway, Tally
from standoff._families.text.form import LEAF, Lead, WordScores
from standoff._families.text.solve.cases import SLACK, Cases, Queues
from standoff._families.text.solve.narrowing import GRACE, Narrowing
from standoff._families.text.solve.phrases import Phrases
from standoff._families.text.solve.spelling import Changes, Speller
from standoff._search.certificates import Proof, ProofRoom
from standoff._search.task import Brackets, Stop, Task, is_flip

_EFFORTS = (24, 400, 6_400, 100_000, 1_600_000)  # cases for one k
_MIXTURES = 10


@dataclass(eq=False)
class _Bid:
    """One row's work on one bid."""

    leads: tuple[Lead, ...]
    shares: tuple[float, ...]
    cases: Cases
    search: Narrowing
    reach: int

    @property
    def lower(self) -> float:
        return np.inf if self.search.refuted >= max(self.reach, 1) else self.search.refuted + 1.0


class WordSolver:
    def __init__(self, form: WordScores, rules: WordRules, workers: Workers) -> None:
        self.form, self.bag, self.leeway = form, form.bag, Leeway(form.bag, rules)
        self.room = ProofRoom()
        self._queues: Queues | None = None
        self._phrases: Phrases | None = None
        self._cases = lru_cache(max(4, (1 << 23) // form.bag.width))(self._new_cases)

    def solve(self, task: Task) -> Brackets:
        started, found = clock(), task.no_brackets()
        found.witness, self.speller = (
            task.rows.copy(),
            Speller(self.leeway, bodies_of(task.rows[:1000])),
        )
        counts, lean = self.bag.count(as_read(task.rows), False), -2.0 if task.cautious else 1.0
        rest: list[int] = []
        for label in np.unique(task.labels).tolist():
            rows = np.flatnonzero(task.labels == label)
            bids = [tuple(bid) for bid in self.form.bids(label, task.target)]
            if label == task.target:
                found.lower[rows] = np.inf
            else:
                rest += self._repeat_best_word(task, counts, rows, bids, lean, found)
        found.seconds += (clock() - started) / len(task.rows)
        task.advance(len(task.rows) - len(rest))
        tallies = self.leeway.tallies(task.rows[rest], counts[rest]) if rest else ()
        for row, tally in zip(rest, tallies, strict=True):
            self._solve_row(task, row, tally, lean, found)
            task.advance(1)
        if task.cautious:  # Its walls lean the defender's way, so they prove nothing.
            found.lower[:] = 0
        return found

    def _new_cases(self, leads: tuple[Lead, ...], shares: tuple[float, ...], lean: float) -> Cases:
        self._queues = self._queues or Queues(self.leeway)
        return Cases(self.form.wall(self.leeway, list(leads), np.array(shares), lean), self._queues)

    def _repeat_best_word(
        self,
        task: Task,
        counts: Any,
        rows: np.ndarray,
        bids: list[tuple[Lead, ...]],
        lean: float,
        found: Brackets,
    ) -> list[int]:
        """Solve plain counts in closed form. Return the rows that need a search."""
        leeway, bag = self.leeway, self.bag
        limits = np.stack([leeway.rises, leeway.falls])
        additive = bag.curve == PLAIN and not (bag.power or bag.has_grams or leeway.rules.delete)
        if not (additive and self._is_plain_contest(bids) and (limits % ENDLESS == 0).all()):
            return rows.tolist()
        counts, needs, moves = counts[rows], [], []
        for bid in bids:
            wall = self.form.wall(leeway, list(bid), np.ones(1), lean)
            slopes, errors, _ = wall.terms
            gains = np.where(limits > 0, [errors + slopes, errors - slopes], 0.0)
            side, place = divmod(int(gains.argmax()), bag.width)
            greatest = float((abs(slopes) + abs(errors)).max())
            gap = -wall.intercept - counts @ slopes - abs(counts) @ errors
            gap -= lean * SLACK * (abs(wall.intercept) + greatest * abs(counts).sum(axis=1))
            if not (gain := float(gains[side, place])) > 4 * SLACK * greatest:
                return rows.tolist()
            needs.append(np.ceil(gap / (gain + lean * SLACK * greatest)).clip(1, MOST_WORDS + 1))
            moves.append((place, 1 - 2 * side, gain))
        weights = np.array([[1.0, 0.0, gain] for _, _, gain in moves])
        for row, bid, words in zip(
            rows.tolist(), np.argmin(needs, 0), np.min(needs, 0), strict=True
        ):
            found.lower[row], words = words, int(words)
            if words > 1:
                steps = np.array([words - 1, LEAF] * len(bids), np.int32)
                found.proofs[row] = steps, weights.ravel()
            if words <= MOST_WORDS:
                self._propose(found, row, {moves[bid][0]: moves[bid][1] * words})
            else:
                found.stop[row] = Stop.WORDS
        return []

    def _is_plain_contest(self, bids: list[tuple[Lead, ...]]) -> bool:
        """Say whether crossing any one wall flips a row."""
        decision_rule = self.form.behind.decision_rule
        return decision_rule.classes == 2 or (not len(decision_rule.pairs) and len(bids[0]) == 1)

    def _propose(self, found: Brackets, row: int, changes: Changes) -> None:
        text = found.witness[row]
        found.witness[row] = replace(text, body=self.speller.edited(text.body, changes))
        found.found[row] = True

    def _solve_row(self, task: Task, row: int, tally: Tally, lean: float, found: Any) -> None:
        label = int(task.labels[row])
        leads = [tuple(bid) for bid in self.form.bids(label, task.target)]
        bids = [self._bid(bid, (1 / len(bid),) * len(bid), tally, lean) for bid in leads]
        if self.bag.has_grams and self.bag.vocabulary is not None:
            self._phrases = self._phrases or Phrases(self.leeway)
        for bid in bids:
            bid.cases.prepare()
        started = clock()
        deadline, plain = started + task.timeout, self._is_plain_contest(leads)
        exact = plain and not self.bag.has_grams
        for effort in _EFFORTS if exact else _EFFORTS[:1]:
            until = max(deadline, started + GRACE) if effort == _EFFORTS[0] else deadline
            for bid in sorted(bids, key=lambda bid: -bid.search.margins[0]):
                enough = min(other.search.enough for other in bids)
                most = min(max(bid.reach, 1), MOST_WORDS, enough - (enough < bid.search.enough))
                bid.search.narrow(most, task.budget, effort, until)
        if len(leads[0]) > 1:
            bids, solution = self._remixed(bids[0], tally, task, lean, deadline)
        else:
            solution = min(bids, key=lambda bid: bid.search.enough).search.solution
        found.lower[row] = min(bid.lower for bid in bids)
        found.keep_proof(row, _proof(bids), self.room)
        if (
            solution
            and not self.bag.has_grams
            and (plain or self._flips(tally, solution, task, row))
        ):
            self._propose(found, row, solution)
        elif solution:
            found.hints[row] = self.speller.edits(task.rows[row].body, solution)[0]
            if self._phrases is not None and plain:
                searches = [(bid.cases.wall, bid.search) for bid in bids]
                self._phrases.close(task, row, tally, searches, self.speller, deadline, found)
        found.seconds[row] += clock() - started
        if clock() > deadline:
            found.stop[row] = Stop.TIME
        elif MOST_WORDS < found.lower[row] < np.inf:
            found.stop[row] = Stop.WORDS

    def _bid(
        self, leads: tuple[Lead, ...], shares: tuple[float, ...], tally: Tally, lean: float
    ) -> _Bid:
        cases = self._cases(leads, shares, lean)
        search = Narrowing(cases.attempt, cases.load(tally))
        return _Bid(leads, shares, cases, search, cases.wall.reach(tally))

    def _scores(self, tally: Tally, changes: Changes) -> np.ndarray:
        counts = dict(zip(tally.places.tolist(), tally.counts.tolist(), strict=True))
        counts |= {place: counts.get(place, 0) + change for place, change in changes.items()}
        places, form = np.array(list(counts), int), self.form.behind
        features = self.bag.features(places, np.array(list(counts.values())))
        return form.slopes[:, places] @ features + form.intercepts

    def _flips(self, tally: Tally, changes: Changes, task: Task, row: int) -> bool:
        winner = self.form.behind.decision_rule.winners(self._scores(tally, changes)[None])[0]
        return bool(is_flip(winner, task.labels[row], task.target))

    def _remixed(
        self, bid: _Bid, tally: Tally, task: Task, lean: float, deadline: float
    ) -> tuple[list[_Bid], Changes | None]:
        """Shift a target's mixture towards the walls that its solution leaves uncrossed."""
        best = bid
        for turn in range(_MIXTURES):
            if not bid.search.solution or clock() > deadline:
                break
            scores = self._scores(tally, bid.search.solution)
            margins = np.array([scores[lead.above] - scores[lead.below] for lead in bid.leads])
            if margins.min() > 0:
                return [best], bid.search.solution
            worst = np.arange(len(margins)) == margins.argmin()
            shares = (np.array(bid.shares) * (turn + 1) + worst) / (turn + 2)
            bid = self._bid(bid.leads, tuple(shares.tolist()), tally, lean)
            bid.search.narrow(min(max(bid.reach, 1), MOST_WORDS), None, _EFFORTS[0], deadline)
            best = max(bid, best, key=lambda bid: bid.lower)
        return [best], best.search.solution


def _proof(bids: list[_Bid]) -> Proof:
    steps = [step for bid in bids for step in (bid.search.refuted, *bid.search.proof[0])]
    weights = [weight for bid in bids for weight in (*bid.shares, *bid.search.proof[1])]
    return np.array(steps, np.int32), np.array(weights)
