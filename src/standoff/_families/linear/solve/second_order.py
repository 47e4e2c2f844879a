"""Curved scores: a bound by bisection, and a witness by solving one tangent model after another."""

from dataclasses import replace

import numpy as np

from standoff._core.clock import clock
from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._families.linear.form import Cells
from standoff._families.linear.second_order import SecondOrderModel, Tangents
from standoff._families.linear.solve.solver import Engine
from standoff._families.linear.subproblem import Contest
from standoff._families.linear.variables import Variables
from standoff._search.task import UNKNOWN, Brackets, Stop, Task, is_decided, is_flip

# How far each round goes toward its tangent model's answer. Short steps settle a zigzag.
_STRIDES = (1.0, 1.0, 0.7, 0.7, 0.5, 0.5, 0.3, 0.3, 0.2, 0.2)
_STRETCHES = (1.0001, 1.01, 1.1, 1.4, 2.0, 4.0, 16.0)
_MOST_EXAMPLES = 2000


class SecondOrderSolver:
    def __init__(self, form: SecondOrderModel, rules: Rules, workers: Workers) -> None:
        self.form, self.tangents = form, Tangents(form, rules, safety=3.0)
        self.engine = Engine(form.decision_rule, Variables(rules, Cells()), workers)
        some = slice(None, None, 1 + len(form.labels) // _MOST_EXAMPLES)
        self.examples, self.example_labels = form.examples[some], form.labels[some]
        if not form.inputs.is_identity:
            self.examples = form.inputs.preimages(self.examples)

    def solve(self, task: Task) -> Brackets:
        found = task.no_brackets()
        for start in range(0, len(task.rows), self.tangents.block_size):
            rows, started = slice(start, start + self.tangents.block_size), clock()
            part = task.part(rows)
            found.lower[rows] = self._bounds(part)
            descent = _Descent(self, part, found.lower[rows])
            descent.run(part.rows)
            if self.examples is not None:
                descent.run(descent.toward(self._nearest_examples(part)))
            found.witness[rows], found.found[rows] = descent.best, descent.upper < np.inf
            found.stop[rows] = Stop.TIME if descent.out_of_time() else Stop.FINISHED
            found.seconds[rows] = (clock() - started) / len(part.rows)
            task.advance(len(part.rows))
        return found

    def _bounds(self, task: Task) -> np.ndarray:
        is_safe, count = self.tangents.test(task), len(task.rows)
        safe, unsafe = np.full(count, -256.0), np.full(count, 256.0)  # powers of two
        for _ in range(30):
            middle = (safe + unsafe) / 2
            holds = is_safe(2**middle)
            safe, unsafe = np.where(holds, middle, safe), np.where(holds, unsafe, middle)
        lower = np.where(safe > -256, 2**safe * (1 - 1e-7 * (task.norm != "l0")), 0.0)
        return np.where(task.labels == task.target, np.inf, lower)

    def _nearest_examples(self, task: Task) -> np.ndarray:
        weights, labels = task.rules.movable / task.rules.scale, self.example_labels
        examples = self.examples * weights
        distances = np.square(examples).sum(axis=1) - 2 * (task.rows * weights) @ examples.T
        wanted = labels != task.labels[:, None] if task.target == UNKNOWN else labels == task.target
        return self.examples[np.where(wanted, distances, np.inf).argmin(axis=1)]


class _Descent:
    """The search for some rows' witnesses. It goes by the form's labels, not the model's."""

    def __init__(self, solver: SecondOrderSolver, task: Task, lower: np.ndarray) -> None:
        self.form, self.engine, self.task = solver.form, solver.engine, task
        self.best, self.upper = task.rows.copy(), np.full(len(lower), np.inf)
        self._lower, self._deadline = lower, clock() + task.timeout * len(lower)

    def out_of_time(self) -> bool:
        return clock() > self._deadline

    def run(self, start: np.ndarray) -> None:
        task, points = self.task, start.copy()
        rows = np.arange(len(points))
        for turn, stride in enumerate(_STRIDES):
            decided = is_decided(self._lower, self.upper, task.budget) | (self.upper <= self._lower)
            rows = rows[~decided[rows]]
            if len(rows) == 0 or (turn > 0 and self.out_of_time()):
                return
            answer = self._on_tangents(rows, points[rows])
            rows, goals = rows[answer.found], answer.witness[answer.found]
            moves = (goals - points[rows]) / task.rules.scale
            lengths = np.linalg.norm((goals - task.rows[rows]) / task.rules.scale, axis=1)
            settled = np.linalg.norm(moves, axis=1) <= 3e-3 * lengths
            tried = settled | (turn % 3 == 0) | task.rules.discrete
            self._search_along(rows[tried], goals[tried])
            points[rows] += stride * moves * task.rules.scale
            rows = rows[~settled]

    def toward(self, goals: np.ndarray) -> np.ndarray:
        """Return the first flip on the way to each goal, or else the goal."""
        everyone = np.arange(len(goals))
        return self._search_along(everyone, self.task.rules.allowed(goals, *self.task.limits))

    def _on_tangents(self, rows: np.ndarray, points: np.ndarray) -> Brackets:
        task, variables = self.task.part(rows), self.engine.variables
        gradients, origins = self.form.gradients(points), task.rows.copy()
        origins[:, variables.categories] = 0
        scores = self.form.scores(points) + np.einsum("isk,ik->is", gradients, origins - points)
        slopes = gradients[:, :, variables.places]

        def contest(part: Task, at: slice) -> Contest:
            fields = {
                "all_slopes": slopes[at],
                "all_errors": np.zeros((1, *slopes.shape[1:])),
                "scores": scores[at],
                "score_errors": 1e-9 * abs(scores[at]),
                "score_grains": np.zeros(len(part.rows)),
            }
            return variables.contest(part, self.form.decision_rule, fields)

        timeout = min(task.timeout, 1.0) / (2 * len(_STRIDES))
        quick = replace(task, budget=None, timeout=timeout, advance=lambda _: None)
        return self.engine.solve(quick, contest, 0.0, 1.0)

    def _search_along(self, rows: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """Stretch or shrink the numbers' change until it just flips. Return where it ends."""
        task, near, far = self.task, np.zeros(len(rows)), np.full(len(rows), np.inf)

        def at(some: np.ndarray, stretch: np.ndarray) -> np.ndarray:
            own = task.rows[rows[some]]
            points = np.where(
                task.rules.grouped, goals[some], own + stretch[:, None] * (goals[some] - own)
            )
            return task.rules.allowed(points, *task.box(rows[some]))

        def probe(some: np.ndarray, stretch: np.ndarray) -> None:
            labels = self.form.decision_rule.winners(self.form.scores(at(some, stretch)))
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
        ends[found] = at(found, far[found] * (1 + (1e-3 if task.cautious else 1e-6)))
        sizes = task.rules.sizes(task.rows[rows[found]], ends[found])
        better = sizes < self.upper[rows[found]]
        self.best[rows[found[better]]] = ends[found[better]]
        self.upper[rows[found[better]]] = sizes[better]
        return ends
