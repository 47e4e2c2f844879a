"""The cheapest point of a box that obeys a threat's linear rules, with no model in the question.

It is the relaxation of one node, so whole numbers and categories may come out as fractions.
"""

from dataclasses import replace

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to
from standoff._core.workers import PerThread
from standoff._domains.rules import LINF
from standoff._families.linear.decision_rule import DecisionRule
from standoff._families.linear.form import Cells
from standoff._families.linear.lagrangian import cost_of, set_radius, tighten_bounds
from standoff._families.linear.solve.relaxation import (
    Relaxation,
    fill_mean,
    generate_columns,
    new_relaxation,
    set_up,
)
from standoff._families.linear.subproblem import MAX_CONSTRAINTS, Subproblem, load_row, rule_of
from standoff._families.linear.variables import Variables
from standoff._search.task import Task

_GAP = 1e-7


class NearestPoints:
    def __init__(self, task: Task, halt: np.ndarray) -> None:
        # L0 tells no small move from a large one, and L1 also moves few columns.
        norm = "l1" if task.norm == "l0" else task.norm
        rules = replace(task.rules, norm=norm, max_changes=None)
        self.task, self.variables, self.halt = (
            replace(task, rules=rules),
            Variables(rules, Cells()),
            halt,
        )
        self.rows = self.variables.filled(self.task)
        self._memory: PerThread[tuple[Subproblem, Relaxation]] = PerThread()

    def find(
        self, row: int, box: np.ndarray, matrix: np.ndarray, limits: np.ndarray
    ) -> tuple[np.ndarray | None, np.ndarray]:
        """Return the point and the rules' multipliers; or None, and multipliers that say why.

        The rules are `matrix @ x <= limits`, in place of the task's, which have the same blanks.
        """
        variables, (p, r) = self.variables, self._memory.get(self._new_memory)
        own, rules = self.rows[row].copy(), slice(p.first_rule, -1)
        own[variables.categories], slopes = 0, -matrix[:, variables.places]
        slopes[:, variables.states] = 0
        p.all_slopes[0, rules] = slopes
        p.scores[row, rules] = np.where(
            variables.relations.lifts @ (own > 0), np.inf, limits - matrix @ own
        )
        numbers, ends = len(variables.numbers), box[:, variables.places]
        ends[:, :numbers] -= self.rows[row, variables.numbers]
        ends[:, variables.states] = 1 - ends[::-1, variables.states + 1]
        multipliers = np.zeros(len(p.lifts))
        if not _relax(p, r, row, np.ascontiguousarray(ends), multipliers):
            return None, multipliers
        point, options = self.rows[row].copy(), numbers + len(variables.categories)
        point[variables.numbers] += r.mean[:numbers]
        point[variables.categories] = r.mean[numbers:options]
        return point, multipliers

    def _new_memory(self) -> tuple[Subproblem, Relaxation]:
        count, places = len(self.rows), len(self.variables.places)
        p = self.variables.subproblem(
            self.task,
            DecisionRule(classes=0, ranked=False),
            **dict.fromkeys(("all_slopes", "all_errors"), np.zeros((1, 1, places))),
            **dict.fromkeys(("scores", "score_errors"), np.zeros((count, 1))),
            score_steps=np.zeros(count),
        )
        own = {"all_slopes": p.all_slopes.copy(), "scores": p.scores.copy()}  # for `find` to write
        p = p._replace(**own, slopes=np.empty((0, 0)))  # type: ignore[attr-defined]
        return p, new_relaxation(min(len(p.lifts), MAX_CONSTRAINTS), places, self.halt)


@entry
def _relax(
    subproblem: Subproblem,
    relaxation: Relaxation,
    row: int,
    ends: np.ndarray,
    multipliers: np.ndarray,
) -> bool:
    p, r = pointer_to(subproblem), pointer_to(relaxation)
    load_row(p, row)
    for k in range(len(p.low)):
        p.low[k], p.high[k] = ends[0, k], ends[1, k]
    p.error_weight, r.size = 0.0, 0
    is_feasible = _is_feasible(p, r, np.inf)
    if is_feasible and p.norm == LINF:  # its relaxation has no cost, so bisect on the radius
        low, high = 0.0, _largest_move(p, r)
        for _ in range(30):
            middle = (low + high) / 2
            low, high = (low, middle) if _is_feasible(p, r, middle) else (middle, high)
        is_feasible = _is_feasible(p, r, high) or _is_feasible(p, r, np.inf)
    for at in range(r.size):
        is_of_phase = r.bounds_cost == is_feasible and 1e-150 < r.multipliers[at] < 1e150
        multipliers[rule_of(p, r.constraints[at])] = r.multipliers[at] * is_of_phase
    return is_feasible


@kernel
def _is_feasible(p: Subproblem, r: Relaxation, radius: float) -> bool:
    set_radius(p, radius)
    if not tighten_bounds(p):
        return False
    set_up(p, r, False)
    generate_columns(p, r, _GAP)
    fill_mean(r)
    return r.feasible


@kernel
def _largest_move(p: Subproblem, r: Relaxation) -> float:
    return cost_of(p, r.mean) * (1 + 1e-9)
