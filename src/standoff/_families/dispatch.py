"""The solver and the checker of each form, with the reductions that its threat needs."""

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
from standoff._families.neighbors.form import KnnModel
from standoff._families.neighbors.solve.minkowski import MinkowskiSolver
from standoff._families.neighbors.solve.solver import KnnSolver
from standoff._families.networks.check.checker import NetworkChecker
from standoff._families.networks.form import Network
from standoff._families.networks.solve.solver import NetworkSolver
from standoff._families.reductions import (
    ClippedChecker,
    ClippedSolver,
    FixedBlanksChecker,
    FixedBlanksSolver,
)
from standoff._families.side_constraints.check import ConstrainedTreesChecker
from standoff._families.side_constraints.quotients import are_quotients
from standoff._families.side_constraints.solve import ConstrainedTreesSolver
from standoff._families.text.check.checker import CountChecker, WordChecker
from standoff._families.text.check.edits import EditChecker
from standoff._families.text.solve.counts import CountSolver
from standoff._families.text.solve.edits import EditSolver
from standoff._families.text.solve.solver import WordSolver
from standoff._families.trees.check.checker import TreesChecker
from standoff._families.trees.solve.solver import TreesSolver
from standoff._families.uncoupled import UncoupledChecker, UncoupledSolver


def solver_of(form: AnyForm, rules: Constraints, workers: Workers) -> Solver:
    form = _for_norm(form, rules)
    return _method_for(form, rules).solver(form, rules, workers)


def checker_of(form: AnyForm, rules: Constraints, workers: Workers) -> Checker:
    form = _for_norm(form, rules)
    return _method_for(form, rules).checker(form, rules, workers)


def _for_norm(form: AnyForm, rules: Constraints) -> AnyForm:
    """Affine scores have no bound under L0, but the distances behind them do."""
    return form.as_distances() if isinstance(form, KnnModel) and rules.norm == "l0" else form


def _bare_solver(form: Form, rules: Rules, workers: Workers) -> Solver:
    return METHODS[form.method].solver(form, rules, workers)


def _bare_checker(form: Form, rules: Rules, workers: Workers) -> Checker:
    return METHODS[form.method].checker(form, rules, workers)


# By the form's `method`. These names are in saved results, so they never change.
METHODS: dict[str, Method] = {
    "ranking": Method(KnnSolver, KnnChecker),
    "shells": Method(MinkowskiSolver, MinkowskiChecker),
    # Each pass of the closed form over a batch of this size stays in the cache.
    "linear": Method(LinearSolver, LinearChecker, 1 << 19, fills_blanks=True, couples=True),
    "curved": Method(SecondOrderSolver, SecondOrderChecker),
    "separable": Method(SeparableSolver, SeparableChecker, fills_blanks=True),
    "trees": Method(TreesSolver, TreesChecker, fills_blanks=True, couples=True),
    "expressions": Method(ExpressionSolver, ExpressionChecker, fills_blanks=True, couples=True),
    "network": Method(NetworkSolver, NetworkChecker, batch_cells=1 << 20),
    "words": Method(WordSolver, WordChecker, batch_cells=1 << 13),
    "edits": Method(EditSolver, EditChecker, batch_cells=1 << 9),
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


def is_relaxed(form: AnyForm, rules: Constraints) -> bool:
    """Say whether the solver allows more changes than the threat, so its bracket stays open."""
    if isinstance(form, MultiLabel):
        return any(is_relaxed(member, rules) for member in form.members.values())
    return (
        isinstance(rules, Rules) and rules.couples_columns and not _couples(cast(Form, form), rules)
    )


def _couples(form: Form, rules: Rules) -> bool:
    """Clipping moves a row, so its rules and its relative scale would be another's."""
    takes_formulas = form.method == "expressions" or not rules.formulas
    takes_formulas |= form.method == "trees" and are_quotients(rules)
    return METHODS[form.method].couples and takes_formulas and not form.inputs.clips


def _method_for(form: Any, rules: Constraints) -> Method:
    method = METHODS[form.method]
    if not isinstance(rules, Rules):
        return method
    fills, reductions = fills_blanks(form), list[tuple[Any, Any]]()
    if form.inputs.clips:
        reductions.append((ClippedSolver, ClippedChecker))
    if isinstance(form, MultiLabel):
        pass  # each member gets its own
    elif not _couples(form, rules):
        if rules.couples_columns or rules.zero is not None:
            reductions.append((UncoupledSolver, UncoupledChecker))
        fills &= not rules.formulas
    elif form.method == "trees" and rules.relations is not None:
        method = Method(ConstrainedTreesSolver, ConstrainedTreesChecker)
    if rules.least_fill_cost < np.inf and not fills:
        reductions.append((FixedBlanksSolver, FixedBlanksChecker))
    for solver, checker in reductions:
        method = Method(partial(solver, method.solver), partial(checker, method.checker))
    return method
