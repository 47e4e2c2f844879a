"""Any threat, for a solver that knows only a box and one scale.

Linear rules and `max_changes` are dropped. That allows more changes, so the bound still holds; the
run then repairs the witness, or searches for one. A relative scale is an ordinary one for each row.

A derived column moves freely, and at a cost. If a change of size `r` moves it by at most `L(r)`,
which interval arithmetic gives, then a bound `b` with that cost holds for each `r` at which the
norm of `(r, L(r) / scale)` is at most `b`. The proof ends with one more weight, which is `b`.
"""

from dataclasses import replace

import numpy as np

from standoff._core.family import Form
from standoff._core.threat import NORM_ORDERS
from standoff._core.workers import Workers
from standoff._domains.followers import Affine, Formula
from standoff._domains.rules import Rules
from standoff._families.reductions import (
    NewChecker,
    NewSolver,
    note_bounds,
    noted_bounds,
    solve_part,
)
from standoff._search.certificates import Proof
from standoff._search.task import Brackets, Task

_DUAL_ORDERS = {"l1": np.inf, "l2": 2, "linf": 1}
_DERIVED_SHARE = 0.5  # the cost of a derived column's move, over that of the move that causes it


class UncoupledSolver:
    def __init__(self, inner: NewSolver, form: Form, rules: Rules, workers: Workers) -> None:
        self.inner, self.form, self.workers, self.plain = inner, form, workers, _plain(rules)
        self._shared = None if _is_by_row(rules) else inner(form, self.plain, workers)

    def solve(self, task: Task) -> Brackets:
        if self._shared is not None:
            return self._shared.solve(replace(task, rules=self.plain))
        found, rows = task.no_brackets(), [_Row(task, k) for k in range(len(task.rows))]
        points = np.array([row.point for row in rows])
        for k, row in enumerate(rows):
            solver = self.inner(self.form, row.rules, self.workers)
            solve_part(solver, replace(task, rows=points, rules=row.rules), np.array([k]), found)
        note_bounds(found)
        for k, row in enumerate(rows):
            found.lower[k], found.witness[k, row.derived] = row.best_bound(found.lower[k]), 0
        return found


class UncoupledChecker:
    def __init__(self, inner: NewChecker, form: Form, rules: Rules, workers: Workers) -> None:
        self.inner, self.form, self.workers, self.plain = inner, form, workers, _plain(rules)

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        if not _is_by_row(task.rules):
            checker = self.inner(self.form, self.plain, self.workers)
            return checker.holds(replace(task, rules=self.plain), lower, proofs)
        (proven, proofs), holds = noted_bounds(proofs), np.zeros(len(lower), bool)
        for k in range(len(lower)):
            row, at = _Row(task, k), slice(k, k + 1)
            if 0 < row.bound_needed(lower[at])[0] <= proven[k]:
                own = replace(task.part(at), rows=row.point[None], rules=row.rules)
                checker = self.inner(self.form, row.rules, self.workers)
                holds[at] = checker.holds(own, proven[at], proofs[at])
        return holds


def _plain(rules: Rules) -> Rules:
    return replace(rules, relations=None, max_changes=None, zero=None)


def _is_by_row(rules: Rules) -> bool:
    return rules.zero is not None or bool(rules.formulas)


class _Row:
    """One row, with its derived values in place, and the plain rules that stand for its threat."""

    def __init__(self, task: Task, k: int) -> None:
        rules, self.own = task.rules, task.rows[k : k + 1]
        self.formulas, self.scale = rules.formulas, rules.scales(self.own)[0].copy()
        self.derived = [formula.coordinate for formula in self.formulas]
        self.moves = np.less(*task.box(slice(k, k + 1)))[0]
        self.swap_costs, self.given = rules.swap_costs(self.own)[0], rules
        point, is_free = self.own.copy(), np.isin(np.arange(len(self.scale)), self.derived)
        for formula in self.formulas:
            formula.store(point, formula.at(self.own))
            if rules.norm != "l0":
                small = np.full(1, 1e-6)
                rate = (self._reach(formula._replace(slack=0.0), small) / small)[0] / _DERIVED_SHARE
                self.scale[formula.coordinate] = np.float32(rate) if 1e-30 < rate < 1e30 else 1.0
        is_zero = self.own[0] == rules.zero
        self.point, self.rules = (
            point[0],
            replace(
                _plain(rules),
                scale=self.scale,
                rises=rules.rises & ~is_zero | is_free,
                falls=rules.falls & ~is_zero | is_free,
            ),
        )

    def best_bound(self, proven: float) -> float:
        """Return nearly the greatest size for which this bound under the plain rules is enough."""
        if not self.formulas or proven == np.inf:
            return proven if self.bound_needed(np.array([proven]))[0] <= proven else 1.0
        sizes = (
            np.arange(proven + 1) if self.given.norm == "l0" else proven * 0.99 ** np.arange(999)
        )
        return float(sizes[self.bound_needed(sizes) <= proven].max(initial=0.0))

    def bound_needed(self, sizes: np.ndarray) -> np.ndarray:
        """Return what a change under each size may come to, with the derived columns' moves."""
        if not self.formulas:
            return sizes
        # With its blanks fixed, the solver knows nothing of a quotient that turns into 0 / 0.
        may_blank = any(formula.flag >= 0 for formula in self.formulas)
        if self.given.norm == "l0":
            return np.where(sizes <= 1, sizes, np.nan if may_blank else sizes + len(self.formulas))
        with np.errstate(all="ignore"):
            moves = [self._reach(f, sizes) / self.scale[f.coordinate] for f in self.formulas]
            needed = np.linalg.norm([sizes, *moves], NORM_ORDERS[self.given.norm], axis=0)
        return np.where(needed < np.inf, needed * (1 + 1e-9), np.nan if may_blank else np.inf)

    def _reach(self, formula: Formula, sizes: np.ndarray) -> np.ndarray:
        """Bound how far a change of each size moves a derived value: infinitely, if it fills it."""
        if any(np.isnan(factor.at(self.own)) for factor in formula.factors):
            fills = np.isinf([self._jumps(factor, sizes) for factor in formula.factors])
            return np.where(fills.any(axis=0), np.inf, 0.0)
        ends = np.ones((1, len(sizes)))
        with np.errstate(all="ignore"):
            for factor, divides in zip(formula.factors, formula.divides, strict=True):
                own = factor.at(self.own) + np.outer([-1, 1], self._swing(factor, sizes))
                own = np.where(own[0] * own[1] > 0, 1 / own, np.nan) if divides else own
                corners = (ends[:, None] * own).reshape(-1, len(sizes))
                ends = np.array([corners.min(axis=0), corners.max(axis=0)])
            reach = abs(ends - formula.at(self.own)) + abs(ends) * (formula.slack + 2.0**-46)
        return np.nan_to_num(reach.max(axis=0), nan=np.inf, posinf=np.inf)

    def _swing(self, factor: Affine, sizes: np.ndarray) -> np.ndarray:
        """Bound the change of a sum: by Hölder's inequality, and by each category within reach."""
        rules, slopes = self.given, factor.slopes
        rates = slopes * self.scale * (self.moves & ~rules.grouped)
        rate = np.linalg.norm(rates, _DUAL_ORDERS[rules.norm])
        swing = (sizes * rate if rate else 0 * (sizes > 0)) + 2.0**-46 * (
            abs(self.own) @ abs(slopes)
        )
        return swing + self._jumps(factor, sizes)

    def _jumps(self, factor: Affine, sizes: np.ndarray) -> np.ndarray:
        total = np.zeros(len(sizes))
        for members, _ in self.given.groups:
            own = members[self.own[0, members].argmax()]
            jumps = abs(factor.slopes[members] - factor.slopes[own])
            jumps[factor.blanks[members] != factor.blanks[own]] = np.inf
            within = self.moves[members] & (self.swap_costs[members] < sizes[:, None])
            total += np.where(within, jumps, 0.0).max(axis=1)
        return total
