"""The fewest edits in place that flip linear scores: branch and bound on each text's program."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from standoff._core.clock import clock
from standoff._core.workers import Workers
from standoff._domains.edits import applied
from standoff._domains.texts import Text, as_read
from standoff._domains.words import WordRules, edited
from standoff._families.text.effects import MOST_APPENDED, Effects, EffectsOfEdits, Program
from standoff._families.text.form import WordEdits
from standoff._families.text.solve.branch_and_bound import BranchAndBound, Relaxed, norm_multiplier
from standoff._families.text.solve.edit_knapsack import knapsack_of, relax
from standoff._families.text.solve.lazy_greedy import lazy_greedy
from standoff._families.text.solve.radius_search import Verdict
from standoff._families.text.solve.solver import NODE_LIMITS, ScoreSolver
from standoff._families.text.solve.spelling import Perturbation, Speller
from standoff._families.text.specification import Disjunct, Halfspace
from standoff._search.task import Brackets, Stop, Task

_LISTING_GRACE = 2.0  # seconds past the timeout for listing a text's edits, without which no bound
_NODE_LIMITS_WITH_OVERLAPS = (1, 24, 400)  # where nodes are costly, and no number of them may close


class EditSolver(ScoreSolver[Effects]):
    def __init__(self, form: WordEdits, rules: WordRules, workers: Workers) -> None:
        super().__init__(form, rules, workers)
        self.effects, self.speller = EffectsOfEdits(form, self.allowed), Speller(self.allowed, ())

    def _solve_rows(self, task: Task[WordRules], found: Brackets) -> None:
        for row, text in enumerate(task.rows):
            started = clock()
            if task.labels[row] == task.target:
                found.lower[row] = np.inf
            elif effects := self.effects.of(text, started + task.timeout + _LISTING_GRACE):
                self._solve_row(task, row, effects, clock() - started, found)
            else:
                found.lower[row], found.stop[row] = 1, Stop.TIME
            found.seconds[row] = clock() - started
            task.advance(1)

    def _solve_row(
        self, task: Task[WordRules], row: int, effects: Effects, spent: float, found: Brackets
    ) -> None:
        limits = NODE_LIMITS if effects.relaxed is effects.alone else _NODE_LIMITS_WITH_OVERLAPS
        searches = self._searches(task, row, effects)
        deadline = clock() + max(task.timeout - spent, task.timeout / 2)
        _, uses = self._bracket(task, row, effects, searches, limits, deadline, found)
        if uses and self._flips(effects, uses, task, row):
            found.witness[row], found.found[row] = self.edited(effects, uses), True
        if clock() > deadline:
            found.stop[row] = Stop.TIME
        elif self.allowed.rules.append and MOST_APPENDED < found.lower[row] < np.inf:
            found.stop[row] = Stop.MEMORY

    def _new_verifier(
        self, disjunct: Disjunct, multipliers: tuple[float, ...], errors: float
    ) -> "EditVerifier":
        return EditVerifier(Halfspace(self.form, self.allowed, disjunct, multipliers, errors), self)

    def edited(self, effects: Effects, uses: Perturbation) -> Text:
        edits, options = effects.spelled(uses)
        appended = [self.speller.spelled(self.effects.appendable[option]) for option in options]
        return replace(effects.text, body=edited(applied(effects.text.body, edits), appended))

    def counts(self, effects: Effects, uses: Perturbation) -> tuple[np.ndarray, np.ndarray]:
        text, counts = self.edited(effects, uses), Counter[int]()
        for move in next(self.bag.moves(as_read([text]))):
            counts[move >> 1] += -1 if move & 1 else 1
        return np.array([*counts], int), np.array([*counts.values()], int)


class EditVerifier:
    """Where edits overlap, proofs come from the relaxed program, and witnesses from estimates."""

    def __init__(self, halfspace: Halfspace, solver: EditSolver) -> None:
        self.halfspace, self._solver = halfspace, solver

    def load(self, effects: Effects) -> float:
        """Take up a text. Return its margin."""
        self._effects, overlaps = effects, effects.relaxed is not effects.alone
        self._alone = _ProgramSearch(
            self.halfspace, effects.alone, self._margin if overlaps else None
        )
        relaxed = effects.relaxed if overlaps else None
        self._relaxed = relaxed and _ProgramSearch(self.halfspace, relaxed, None)
        self._greedy: Perturbation | None = None
        return self._alone.margin

    def prepare(self) -> None:
        """Compile the kernel, which no row should pay for."""
        self._alone.relaxed(0, self._alone.root, 0.0)

    def most_words(self, effects: Effects) -> tuple[int, int]:
        is_capped = self.halfspace.allowed.rules.append
        return effects.most_edits, MOST_APPENDED if is_capped else effects.most_edits

    def verify(self, words: int, max_nodes: int, deadline: float) -> Verdict[Perturbation]:
        effects = self._effects
        if effects.program(words) is effects.alone:
            return self._alone.verify(words, max_nodes, deadline)
        if self._relaxed and (verdict := self._relaxed.verify(words, max_nodes, deadline)).proof:
            return verdict
        if self._greedy is None:
            gains = self._alone.single_gains()
            self._greedy = lazy_greedy(effects.alone, gains, self._margin, deadline) or {}
        if 0 < sum(effects.alone.costs[v] * times for v, times in self._greedy.items()) <= words:
            return Verdict(math.nan, counterexample=self._greedy)
        return self._alone.verify(words, max_nodes, deadline)._replace(proof=None)

    def _margin(self, uses: Perturbation) -> float:
        gains, sizes = self.halfspace.sums(*self._solver.counts(self._effects, uses), 0)
        return self.halfspace.margin(float(gains.sum()), float(sizes.sum()))


class _ProgramSearch(BranchAndBound):
    """A subproblem is the least and greatest uses of each variable."""

    def __init__(
        self,
        halfspace: Halfspace,
        program: Program,
        true_margin: Callable[[Perturbation], float] | None,
    ) -> None:
        """A program that is only an estimate has each counterexample tried by `true_margin`."""
        super().__init__(halfspace)
        self._take_up(program.columns, program.counts)
        self._true_margin, self.moves_per_word = true_margin, program.longest
        self.root = np.array([0 * program.high, program.high])
        self._knapsack = knapsack_of(halfspace, program)

    def relaxed(self, words: int, given: np.ndarray, mu: float) -> Relaxed | None:
        knapsack = self._knapsack
        if not relax(knapsack, mu, words, *given):
            return None
        gain, size, integer_gain, integer_size, variable, at, dual = knapsack.report.tolist()
        used = np.flatnonzero(knapsack.uses * knapsack.is_exact)
        uses = dict(zip(used.tolist(), knapsack.uses[used].tolist(), strict=True))
        margin = self.halfspace.margin(integer_gain, integer_size)
        split = (int(variable), int(at)) if variable >= 0 else None
        if margin >= 0 and self._true_margin and (margin := self._true_margin(uses)) < 0:
            free = (v for v, times in uses.items() if times > given[0, v])
            split = split or next(((v, uses[v] - 1) for v in free), None)
        return Relaxed(gain, size, margin, uses, split, [mu, dual])

    def single_gains(self) -> np.ndarray:
        """Return about how much each variable adds to the margin, if it is used once and alone."""
        size = max(self.size, self.halfspace.least_size)
        most = int(self._knapsack.costs.max(initial=0))
        self.relaxed(most, self.root, norm_multiplier(self.halfspace, size, size, size))
        return self._knapsack.worth[:, -1].copy()

    def _branches(self, given: np.ndarray, column: int, at: int) -> tuple[np.ndarray, np.ndarray]:
        above, below = given.copy(), given.copy()
        above[0, column], below[1, column] = at + 1, at
        return above, below
