"""The solver and the checker of each form, and what is done around them for every table.

Two reductions apply to any family. Clipping by a scaler brings no two rows further apart, so a
bound for the clipped row holds for the row. And a perturbation that fills or blanks a number costs
at least `Rules.least_fill_cost`, so a bound with every blank fixed holds up to that cost. The proof
of such a bound ends with one more weight: the bound before it was capped.
"""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from standoff._core.errors import StandoffError
from standoff._core.family import AnyForm, Checker, Form, Method, Solver
from standoff._core.workers import Workers
from standoff._domains.protocols import Constraints
from standoff._domains.rules import Rules
from standoff._families.composite.check import MultiLabelChecker
from standoff._families.composite.form import MultiLabel
from standoff._families.composite.solve import MultiLabelSolver
from standoff._families.expressions.check.checker import ExpressionChecker
from standoff._families.expressions.solve.solver import ExpressionSolver
from standoff._families.linear.check.checker import LinearChecker
from standoff._families.linear.check.second_order import SecondOrderChecker
from standoff._families.linear.check.separable import SeparableChecker
from standoff._families.linear.solve.second_order import SecondOrderSolver
from standoff._families.linear.solve.separable import SeparableSolver
from standoff._families.linear.solve.solver import LinearSolver
from standoff._families.neighbors.check.checker import KnnChecker
from standoff._families.neighbors.check.minkowski import MinkowskiChecker
from standoff._families.neighbors.solve.minkowski import MinkowskiSolver
from standoff._families.neighbors.solve.solver import KnnSolver
from standoff._families.networks.check.checker import NetworkChecker
from standoff._families.networks.form import Network
from standoff._families.networks.solve.solver import NetworkSolver
from standoff._families.text.check.checker import CountChecker, WordChecker
from standoff._families.text.solve.counts import CountSolver
from standoff._families.text.solve.solver import WordSolver
from standoff._families.trees.check.checker import TreesChecker
from standoff._families.trees.solve.solver import TreesSolver
from standoff._search.certificates import NO_PROOF, Proof
from standoff._search.task import Brackets, Stop, Task


def solver_of(form: AnyForm, rules: Constraints, workers: Workers) -> Solver:
    if isinstance(rules, Rules):
        return _TableSolver(cast(Form, form), rules, workers)
    return METHODS[form.method].solver(form, rules, workers)


def checker_of(form: AnyForm, rules: Constraints, workers: Workers) -> Checker:
    if isinstance(rules, Rules):
        return _TableChecker(cast(Form, form), rules, workers)
    return METHODS[form.method].checker(form, rules, workers)


def _bare_solver(form: Form, rules: Rules, workers: Workers) -> Solver:
    return METHODS[form.method].solver(form, rules, workers)


def _bare_checker(form: Form, rules: Rules, workers: Workers) -> Checker:
    return METHODS[form.method].checker(form, rules, workers)


# By the form's `method`. These names are in saved results, so they never change.
METHODS: dict[str, Method] = {
    "ranking": Method(KnnSolver, KnnChecker),
    "shells": Method(MinkowskiSolver, MinkowskiChecker),
    # Each pass of the closed form over a batch of this size stays in the cache.
    "linear": Method(LinearSolver, LinearChecker, batch_cells=1 << 19, fills_blanks=True),
    "curved": Method(SecondOrderSolver, SecondOrderChecker),
    "separable": Method(SeparableSolver, SeparableChecker, fills_blanks=True),
    "trees": Method(TreesSolver, TreesChecker, fills_blanks=True),
    "expressions": Method(ExpressionSolver, ExpressionChecker, fills_blanks=True),
    "network": Method(NetworkSolver, NetworkChecker, batch_cells=1 << 20),
    "words": Method(WordSolver, WordChecker, batch_cells=1 << 13),
    "counts": Method(
        partial(CountSolver, _bare_solver), partial(CountChecker, _bare_checker), 1 << 13
    ),
    "multilabel": Method(
        partial(MultiLabelSolver, solver_of), partial(MultiLabelChecker, checker_of)
    ),
}


def in_arithmetic(form: AnyForm, arithmetic: str) -> AnyForm:
    if arithmetic == "model":
        return form
    if not isinstance(form, Network):
        raise StandoffError(
            "arithmetic='real' is for networks. This model's bounds always allow for its own "
            "rounding, so leave it out."
        )
    return form.in_real_arithmetic()


def fills_blanks(form: AnyForm) -> bool:
    members = form.members.values() if isinstance(form, MultiLabel) else [form]
    return all(METHODS[member.method].fills_blanks for member in members)


def _with_blanks_fixed(form: Form, rules: Rules) -> Rules | None:
    is_needed = rules.least_fill_cost < np.inf and not fills_blanks(form)
    return rules.with_blanks_fixed() if is_needed else None


class _TableSolver:
    def __init__(self, form: Form, rules: Rules, workers: Workers) -> None:
        self.form, self._fixed = form, _with_blanks_fixed(form, rules)
        self._solver = _bare_solver(form, self._fixed or rules, workers)

    def solve(self, task: Task) -> Brackets:
        if self._fixed is None:
            return self._clipped(task)
        found, cap = task.no_brackets(), task.rules.least_fill_cost
        task = replace(task, rules=self._fixed)
        found.lower[task.pinned()] = np.inf
        if len(rows := np.flatnonzero(~task.pinned())):
            flips: Any = task.flips
            part = replace(task.part(rows), flips=lambda points, of: flips(points, rows[of]))
            found.merge(rows, answer := self._clipped(part))
            found.witness[rows], found.found[rows] = answer.witness, answer.found
        for row, bound in enumerate(found.lower):
            steps, weights = found.proofs.get(row, NO_PROOF)
            found.proofs[row] = steps, np.append(weights, bound)
        capped = (found.lower > cap) & (task.labels != task.target)
        found.lower[capped], found.stop[capped] = cap, Stop.BLANKS
        return found

    def _clipped(self, task: Task) -> Brackets:
        clipped = self.form.inputs.clipped(task)
        answer = self._solver.solve(clipped)
        if clipped is not task:
            unmoved = answer.witness == clipped.rows
            unmoved[:, task.rules.nullable] &= unmoved[:, task.rules.flags]
            answer.witness = np.where(unmoved, task.rows, answer.witness)
        return answer


class _TableChecker:
    def __init__(self, form: Form, rules: Rules, workers: Workers) -> None:
        self.form, self._fixed = form, _with_blanks_fixed(form, rules)
        self._checker = _bare_checker(form, self._fixed or rules, workers)

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        if self._fixed is None:
            return np.asarray(self._checker.holds(self.form.inputs.clipped(task), lower, proofs))
        proven = np.array([weights[-1] if len(weights) else 0.0 for _, weights in proofs])
        holds = (lower <= task.rules.least_fill_cost) | (task.labels == task.target)
        holds &= lower <= proven
        task = replace(task, rules=self._fixed)
        if len(rows := np.flatnonzero(holds & ~task.pinned())):
            own = [(proofs[row][0], proofs[row][1][:-1]) for row in rows]
            clipped = self.form.inputs.clipped(task.part(rows))
            holds[rows] = self._checker.holds(clipped, proven[rows], own)
        return holds
