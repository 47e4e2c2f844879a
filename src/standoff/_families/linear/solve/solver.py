"""Exact brackets for linear scores: the closed form where it applies, and else branch and bound."""

from collections.abc import Callable

import numpy as np

from standoff._core.clock import clock
from standoff._core.workers import PerThread, Workers
from standoff._domains.rules import Rules
from standoff._families.linear.decision_rule import DecisionRule
from standoff._families.linear.form import LinearModel
from standoff._families.linear.solve.branch_and_bound import Search, new_search
from standoff._families.linear.solve.closed_form import new_unit_steps, project_rows
from standoff._families.linear.solve.radius_search import Answers, search_rows
from standoff._families.linear.subproblem import MAX_CONSTRAINTS, Subproblem
from standoff._families.linear.variables import LinearScores, Variables
from standoff._search.certificates import ProofRoom
from standoff._search.proof_buffer import collect
from standoff._search.stopping import kernel_budget
from standoff._search.task import UNKNOWN, Brackets, Stop, Task


class LinearSolver:
    """Exact brackets in every norm. It can work the labels out for itself."""

    batch_cells = 1 << 19  # each pass over a batch then stays in the cache

    def __init__(self, form: LinearModel, rules: Rules, workers: Workers) -> None:
        self.form, self.scores = form, LinearScores(form, rules)
        most_rows = self.scores.rows_at_once(512)
        self.programs = ProgramSolver(form.decision_rule, self.scores.variables, workers, most_rows)
        # A proof allows this many times the rounding error, so that the checker agrees with it.
        self.safety = 1.001 if form.single else 3.0

    def solve(self, task: Task) -> Brackets:
        # Float32 rounding seldom comes near its bound, and a smaller step keeps the bracket tight.
        caution = 2.0 if task.cautious else 0.25 if self.form.single else 1.0
        found = self.programs.solve(
            task, lambda part, _: self.scores.subproblem(part), self.safety, caution
        )
        if task.target != UNKNOWN and self.form.decision_rule.classes - 1 > MAX_CONSTRAINTS:
            found.stop[found.stop == Stop.FINISHED] = Stop.CLASSES
        if len(self.form.cells.columns):
            # A row on a cut is bounded only by the least cost of an option, which proves nothing.
            found.lower[found.lower < 1e-100] = 0.0
        return found


class ProgramSolver:
    """Solves the rows' subproblems in threads. Each row may have its own linear scores."""

    def __init__(
        self, rule: DecisionRule, variables: Variables, workers: Workers, most_rows: int = 512
    ) -> None:
        self.rule, self.variables, self.workers = rule, variables, workers
        self.room, self.most_rows = ProofRoom(), max(1, most_rows)
        self._searches: PerThread[Search] = PerThread()

    def solve(
        self, task: Task, pose: Callable[[Task, slice], Subproblem], safety: float, caution: float
    ) -> Brackets:
        """Bracket the rows, which `pose` sets out. With a `safety` of 0, only find witnesses."""
        found, count, workers = task.no_brackets(), len(task.rows), self.workers
        one_halfspace = self.rule.classes == 2 or task.target == UNKNOWN
        has_closed_form = one_halfspace and self.variables.continuous and not len(self.rule.pairs)
        in_place = len(self.variables.numbers) == task.rows.shape[1]
        settings = {"safety": safety, "caution": caution, "budget": kernel_budget(task.budget)}

        def search(p: Subproblem, rows: slice, perturbations: np.ndarray) -> None:
            own = self._searches.get(lambda: new_search(self.rule, p, workers.halt))
            own, done = own._replace(**settings), 0  # type: ignore[attr-defined]
            answers = Answers(
                offers_ties=not task.cautious,
                timeout=task.timeout,
                lower=found.lower[rows],
                found=found.found[rows],
                perturbations=perturbations,
                stop=found.stop[rows],
                seconds=found.seconds[rows],
                proof_ends=(ends := np.empty((len(perturbations), 2), np.int64)),
            )
            while done < len(perturbations) and not workers.halt[0]:
                first, done = done, search_rows(p, own, answers, done)
                if safety > 0:
                    collect(own.kept, ends[first:done], found, rows.start + first, self.room)

        def solve_part(rows: slice) -> None:
            started, part = clock(), task.part(rows)
            p = pose(part, rows)
            found.labels[rows], shape = p.labels, (len(part.rows), len(p.low))
            perturbations = found.witness[rows] if in_place else np.zeros(shape)
            if has_closed_form:
                lower = found.lower[rows]
                project_rows(p, new_unit_steps(p), safety, caution, lower, perturbations)
                found.found[rows] = np.isfinite(lower)
                perturbations[~found.found[rows]] = 0
            else:
                search(p, rows, perturbations)
            points = self.variables.perturbed(part, perturbations)
            if not in_place:
                found.witness[rows] = points
            found.seconds[rows] += (clock() - started - found.seconds[rows].sum()) / len(points)
            task.advance(len(points))

        most = count if has_closed_form else min(count // (8 * workers.count), self.most_rows)
        workers.map(solve_part, workers.slices(count, most))
        return found
