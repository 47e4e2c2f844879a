"""Two reductions that go around any family's solver and checker, for a table.

Clipping by a scaler brings no two rows further apart, so a bound for the clipped row holds for the
row. And a perturbation that fills or blanks a number costs at least `Rules.least_fill_cost`, so a
bound with every blank fixed holds up to that cost. The proof of such a bound ends with one more
weight: the bound before it was capped.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from standoff._core.family import Checker, Form, Solver
from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._search.certificates import NO_PROOF, Proof
from standoff._search.task import Brackets, Stop, Task

NewSolver = Callable[[Any, Any, Workers], Solver]
NewChecker = Callable[[Any, Any, Workers], Checker]


def solve_part(solver: Solver, task: Task, rows: np.ndarray, found: Brackets) -> None:
    """Solve some of a task's rows, and put the answers in their places."""
    flips: Any = task.flips
    part = replace(task.part(rows), flips=lambda points, of: flips(points, rows[of]))
    found.merge(rows, answer := solver.solve(part))
    found.witness[rows], found.found[rows] = answer.witness, answer.found


def note_bounds(found: Brackets) -> None:
    """End each proof with the bound that it proves, which is about to be weakened."""
    for row, bound in enumerate(found.lower):
        steps, weights = found.proofs.get(row, NO_PROOF)
        found.proofs[row] = steps, np.append(weights, bound)


def noted_bounds(proofs: list[Proof]) -> tuple[np.ndarray, list[Proof]]:
    bounds = np.array([weights[-1] if len(weights) else 0.0 for _, weights in proofs])
    return bounds, [(steps, weights[:-1]) for steps, weights in proofs]


class ClippedSolver:
    def __init__(self, inner: NewSolver, form: Form, rules: Rules, workers: Workers) -> None:
        self.form, self._solver = form, inner(form, rules, workers)

    def solve(self, task: Task) -> Brackets:
        clipped = self.form.inputs.clipped(task)
        answer = self._solver.solve(clipped)
        unmoved = answer.witness == clipped.rows
        unmoved[:, task.rules.nullable] &= unmoved[:, task.rules.flags]
        answer.witness = np.where(unmoved, task.rows, answer.witness)
        return answer


class ClippedChecker:
    def __init__(self, inner: NewChecker, form: Form, rules: Rules, workers: Workers) -> None:
        self.form, self._checker = form, inner(form, rules, workers)

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        return np.asarray(self._checker.holds(self.form.inputs.clipped(task), lower, proofs))


class FixedBlanksSolver:
    def __init__(self, inner: NewSolver, form: Form, rules: Rules, workers: Workers) -> None:
        self._fixed = rules.with_blanks_fixed()
        self._solver = inner(form, self._fixed, workers)

    def solve(self, task: Task) -> Brackets:
        found, cap = task.no_brackets(), task.rules.least_fill_cost
        task = replace(task, rules=self._fixed)
        found.lower[task.pinned()] = np.inf
        if len(rows := np.flatnonzero(~task.pinned())):
            solve_part(self._solver, task, rows, found)
        note_bounds(found)
        capped = (found.lower > cap) & (task.labels != task.target)
        found.lower[capped], found.stop[capped] = cap, Stop.BLANKS
        return found


class FixedBlanksChecker:
    def __init__(self, inner: NewChecker, form: Form, rules: Rules, workers: Workers) -> None:
        self._fixed = rules.with_blanks_fixed()
        self._checker = inner(form, self._fixed, workers)

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        proven, proofs = noted_bounds(proofs)
        holds = (lower <= task.rules.least_fill_cost) | (task.labels == task.target)
        holds &= lower <= proven
        task = replace(task, rules=self._fixed)
        if len(rows := np.flatnonzero(holds & ~task.pinned())):
            own = [proofs[row] for row in rows]
            holds[rows] = self._checker.holds(task.part(rows), proven[rows], own)
        return holds
