"""Choosing between the closed form and the search, and sharing the rows out among threads."""

from collections.abc import Callable

import numpy as np

from standoff._core.clock import clock
from standoff._core.workers import PerThread, Workers
from standoff._domains.rules import Rules
from standoff._families.linear.decision_rule import DecisionRule
from standoff._families.linear.form import LinearModel
from standoff._families.linear.solve.closed_form import cross_nearest_walls, new_unboxed
from standoff._families.linear.solve.rows import Answers, search_rows
from standoff._families.linear.solve.state import Search, for_task, new_search
from standoff._families.linear.subproblem import MAX_CONSTRAINTS, Contest
from standoff._families.linear.variables import LinearScores, Variables
from standoff._search.certificates import ProofRoom
from standoff._search.proof_buffer import collect
from standoff._search.task import UNKNOWN, Brackets, Stop, Task


class LinearSolver:
    """Exact brackets in every norm. It can work the labels out for itself."""

    batch_cells = 1 << 19  # each pass over a batch then stays in the cache

    def __init__(self, form: LinearModel, rules: Rules, workers: Workers) -> None:
        self.form, self.scores = form, LinearScores(form, rules)
        self.engine = Engine(
            form.decision_rule, self.scores.variables, workers, self.scores.rows_at_once(512)
        )

    def solve(self, task: Task) -> Brackets:
        # Float32 rounding seldom comes near its bound, and a smaller step keeps the bracket tight.
        caution = 2.0 if task.cautious else 0.25 if self.form.single else 1.0
        found = self.engine.solve(
            task, lambda part, _: self.scores.contest(part), self.form.safety, caution
        )
        if task.target != UNKNOWN and self.form.decision_rule.classes - 1 > MAX_CONSTRAINTS:
            found.stop[found.stop == Stop.FINISHED] = Stop.CLASSES
        if len(self.form.cells.columns):
            # A row on a cut is bounded only by the least cost of an option, which proves nothing.
            found.lower[found.lower < 1e-100] = 0.0
        return found


class Engine:
    def __init__(
        self, decision_rule: DecisionRule, variables: Variables, workers: Workers, most: int = 512
    ) -> None:
        self.decision_rule, self.variables, self.workers = decision_rule, variables, workers
        self.room, self.most_rows = ProofRoom(), max(1, most)
        self._searches: PerThread[Search] = PerThread()

    def solve(
        self,
        task: Task,
        contest_for: Callable[[Task, slice], Contest],
        safety: float,
        caution: float,
    ) -> Brackets:
        """Bracket the rows. With a `safety` of 0, only look for witnesses."""
        found, decision_rule = task.no_brackets(), self.decision_rule
        one_wall = decision_rule.classes == 2 or task.target == UNKNOWN
        is_closed_form = one_wall and self.variables.continuous and not len(decision_rule.pairs)

        def solve_part(rows: slice) -> None:
            started, part = clock(), task.part(rows)
            contest = contest_for(part, rows)
            found.labels[rows] = contest.labels
            in_place = len(self.variables.numbers) == part.rows.shape[1]
            choices = (
                found.witness[rows] if in_place else np.zeros((len(part.rows), len(contest.low)))
            )
            if is_closed_form:
                unboxed = new_unboxed(contest)
                cross_nearest_walls(contest, unboxed, safety, caution, found.lower[rows], choices)
                found.found[rows] = np.isfinite(found.lower[rows])
                choices[~found.found[rows]] = 0
            else:
                self._search(part, contest, choices, found, rows, safety, caution)
            points = self.variables.changed(part, choices)
            if not in_place:
                found.witness[rows] = points
            rest = clock() - started - found.seconds[rows].sum()
            found.seconds[rows] += rest / len(points)
            task.advance(len(points))

        count = len(task.rows)
        most = (
            count
            if is_closed_form
            else np.clip(count // (8 * self.workers.count), 1, self.most_rows)
        )
        self.workers.map(solve_part, self.workers.slices(count, int(most)))
        return found

    def _search(
        self,
        task: Task,
        contest: Contest,
        choices: np.ndarray,
        found: Brackets,
        rows: slice,
        safety: float,
        caution: float,
    ) -> None:
        own = self._searches.get(
            lambda: new_search(self.decision_rule, len(contest.low), self.workers.halt)
        )
        search, done = for_task(own, task, safety, caution), 0
        answers = Answers(
            offers_ties=not task.cautious,
            proves=safety > 0,
            lower=found.lower[rows],
            found=found.found[rows],
            choices=choices,
            stop=found.stop[rows],
            seconds=found.seconds[rows],
            proof_ends=np.empty((len(choices), 2), np.int64),
        )
        while done < len(choices) and not search.halt[0]:
            first, done = done, search_rows(contest, search, answers, done)
            if answers.proves:
                collect(
                    search.kept,
                    answers.proof_ends[first:done],
                    found,
                    rows.start + first,
                    self.room,
                )
