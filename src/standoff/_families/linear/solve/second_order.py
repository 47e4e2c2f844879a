"""Brackets for smooth scores: bisection on a Taylor bound, and an attack by linearisation.

The attack is in the manner of DeepFool (Moosavi-Dezfooli, Fawzi and Frossard, 2016): linearise the
scores at the current point, solve that linear model exactly for the original row, under all the
rules, and step toward its answer. A line search then finds the decision boundary. A second run
starts from the nearest support vector or class mean. The two ends of the bracket need not meet.
"""

from dataclasses import replace

import numpy as np

from standoff._core.clock import clock
from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._families.linear.form import Cells, SecondOrderModel
from standoff._families.linear.solve.solver import ProgramSolver
from standoff._families.linear.solve.taylor import TaylorBound
from standoff._families.linear.subproblem import Subproblem
from standoff._families.linear.variables import Variables
from standoff._search.task import UNKNOWN, Brackets, Stop, Task, is_decided, is_flip

# How far each round goes toward its linear model's answer. Short steps damp an oscillation.
_STEP_SIZES = (1.0, 1.0, 0.7, 0.7, 0.5, 0.5, 0.3, 0.3, 0.2, 0.2)
_STRETCHES = (1.0001, 1.01, 1.1, 1.4, 2.0, 4.0, 16.0)
_MOST_EXAMPLES = 2000
_SAME_BASIN = 0.1  # two answers this near each other, relative to their length, lead to one


class SecondOrderSolver:
    def __init__(self, form: SecondOrderModel, rules: Rules, workers: Workers) -> None:
        self.form, self.bound = form, TaylorBound(form, rules)
        self.programs = ProgramSolver(form.decision_rule, Variables(rules, Cells()), workers)
        some = slice(None, None, 1 + len(form.labels) // _MOST_EXAMPLES)
        examples, self.example_labels = form.examples[some], form.labels[some]
        self.examples = examples if form.inputs.is_identity else form.inputs.preimages(examples)

    def solve(self, task: Task) -> Brackets:
        found = task.no_brackets()
        for start in range(0, len(task.rows), self.bound.block_size):
            rows, started = slice(start, start + self.bound.block_size), clock()
            part = task.part(rows)
            radii, proofs = self.bound.safe_radii(part)
            found.proofs.update(enumerate(proofs, start))
            found.lower[rows] = np.where(part.labels == task.target, np.inf, radii)
            attack = _Attack(self, part, found.lower[rows])
            attack.run(part.rows)
            if self.examples is not None:
                attack.run(attack.toward(self._nearest(self.examples, part)))
            found.witness[rows], found.found[rows] = attack.best, attack.upper < np.inf
            found.stop[rows] = Stop.TIME if attack.out_of_time() else Stop.FINISHED
            found.seconds[rows] = (clock() - started) / len(part.rows)
            task.advance(len(part.rows))
        return found

    def _nearest(self, examples: np.ndarray, task: Task) -> np.ndarray:
        weights, labels = task.rules.movable / task.rules.scale, self.example_labels
        scaled = examples * weights
        distances = np.square(scaled).sum(axis=1) - 2 * (task.rows * weights) @ scaled.T
        wanted = labels != task.labels[:, None] if task.target == UNKNOWN else labels == task.target
        return examples[np.where(wanted, distances, np.inf).argmin(axis=1)]


class _Attack:
    """The search for some rows' witnesses. It goes by the form's labels, not the model's."""

    def __init__(self, solver: SecondOrderSolver, task: Task, lower: np.ndarray) -> None:
        self.form, self.programs, self.task = solver.form, solver.programs, task
        self.expansion = solver.bound.expansion
        self.best, self.upper = task.rows.copy(), np.full(len(lower), np.inf)
        self._lower, self._deadline = lower, clock() + task.timeout * len(lower)

    def out_of_time(self) -> bool:
        return clock() > self._deadline

    def run(self, start: np.ndarray) -> None:
        task, points = self.task, start.copy()
        rows = np.arange(len(points))
        for turn, step_size in enumerate(_STEP_SIZES):
            closed = self.upper <= self._lower * (1 + 5e-5)
            rows = rows[~(closed | is_decided(self._lower, self.upper, task.budget))[rows]]
            if len(rows) == 0 or (turn > 0 and self.out_of_time()):
                return
            answer = self._solve_linearised(rows, points[rows])
            rows, goals = rows[answer.found], answer.witness[answer.found]
            moves = (goals - points[rows]) / task.rules.scale
            lengths = np.linalg.norm((goals - task.rows[rows]) / task.rules.scale, axis=1)
            converged = np.linalg.norm(moves, axis=1) <= 3e-3 * lengths
            if start is not task.rows:  # this run has joined the first one's path
                apart = np.linalg.norm((goals - self.best[rows]) / task.rules.scale, axis=1)
                converged |= apart <= _SAME_BASIN * lengths
            tried = converged | (turn % 3 == 0) | task.rules.discrete
            self._line_search(rows[tried], goals[tried])
            points[rows] += step_size * moves * task.rules.scale
            rows = rows[~converged]

    def toward(self, goals: np.ndarray) -> np.ndarray:
        """Return the first flip on the way to each goal, or else the goal."""
        everyone = np.arange(len(goals))
        return self._line_search(everyone, self.task.rules.allowed(goals, *self.task.limits))

    def _scores(self, points: np.ndarray) -> np.ndarray:
        return self.form.scores.values(self.form.inputs.features(points)) @ self.form.score_map.T

    def _solve_linearised(self, rows: np.ndarray, points: np.ndarray) -> Brackets:
        task, variables, inputs = self.task.part(rows), self.programs.variables, self.form.inputs
        gradients = self.form.score_map @ self.expansion.gradients(inputs.features(points))
        if not inputs.is_identity:
            flat = gradients.reshape(-1, gradients.shape[2]) @ inputs.matrix.T
            gradients = flat.reshape(*gradients.shape[:2], -1)
        origins, slopes = task.rows.copy(), gradients[:, :, variables.places]
        origins[:, variables.categories] = 0
        scores = self._scores(points) + np.einsum("isk,ik->is", gradients, origins - points)

        def pose(part: Task, at: slice) -> Subproblem:
            return variables.subproblem(
                part,
                self.form.decision_rule,
                all_slopes=slopes[at],
                all_errors=np.zeros((1, *slopes.shape[1:])),
                scores=scores[at],
                score_errors=1e-9 * abs(scores[at]),
                score_steps=np.zeros(len(part.rows)),
            )

        timeout = min(task.timeout, 1.0) / (2 * len(_STEP_SIZES))
        quick = replace(task, budget=None, timeout=timeout, advance=lambda _: None)
        return self.programs.solve(quick, pose, safety=0.0, caution=1.0)

    def _line_search(self, rows: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """Stretch or shrink the numbers' perturbation until it just flips. Return where it ends."""
        task, near, far = self.task, np.zeros(len(rows)), np.full(len(rows), np.inf)

        def at(some: np.ndarray, stretch: np.ndarray) -> np.ndarray:
            own = task.rows[rows[some]]
            stretched = own + stretch[:, None] * (goals[some] - own)
            points = np.where(task.rules.grouped, goals[some], stretched)
            return task.rules.allowed(points, *task.box(rows[some]))

        def probe(some: np.ndarray, stretch: np.ndarray) -> None:
            labels = self.form.decision_rule.winners(self._scores(at(some, stretch)))
            flips = is_flip(labels, task.labels[rows[some]], task.target)
            far[some[flips]], near[some[~flips]] = stretch[flips], stretch[~flips]

        for stretch in _STRETCHES:
            if len(some := np.flatnonzero(np.isinf(far))):
                probe(some, np.full(len(some), stretch))
        found = np.flatnonzero(np.isfinite(far))
        probe(found, np.maximum(near[found], 0.99 * far[found]))
        for _ in range(24):
            if len(some := found[far[found] - near[found] > 2e-5 * far[found]]):
                probe(some, (near[some] + far[some]) / 2)
        ends = goals.copy()
        more = (1e-3 if task.cautious else 1e-6) + self._drift(rows[found], at(found, far[found]))
        ends[found] = at(found, far[found] * (1 + more))
        sizes = task.rules.sizes(task.rows[rows[found]], ends[found])
        better = sizes < self.upper[rows[found]]
        self.best[rows[found[better]]] = ends[found[better]]
        self.upper[rows[found[better]]] = sizes[better]
        return ends

    def _drift(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the share of each move that a step may round another way in another batch.

        A matrix product can do that. A step that works column by column cannot.
        """
        inputs = self.form.inputs
        if inputs.dtype != np.float32 or (inputs.matrix != 0).sum(axis=0).max() <= 1:
            return np.zeros(len(rows))
        errors = np.linalg.norm(abs(points) @ inputs.errors + inputs.error_offset, axis=1)
        moves = np.linalg.norm((points - self.task.rows[rows]) @ inputs.matrix, axis=1)
        return errors / 4 / np.maximum(moves, errors + 1e-300)  # it seldom comes near its bound
