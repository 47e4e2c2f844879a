"""The least change to any one of a model's several labels (`_families/composite/form.py`)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._families.composite.form import MultiLabel
from standoff._search.certificates import NO_PROOF
from standoff._search.task import Brackets, Stop, Task


class MultiLabelSolver:
    def __init__(
        self, solver_of: Callable[..., Any], form: MultiLabel, rules: Rules, workers: Workers
    ) -> None:
        self.form = form
        self.solvers = {k: solver_of(member, rules, workers) for k, member in form.members.items()}

    def solve(self, task: Task) -> Brackets:
        found, upper, bounds, proofs = task.no_brackets(), np.full(len(task.rows), np.inf), [], []
        found.lower[:] = np.inf
        for place, solver in self.solvers.items():
            answer = solver.solve(self.form.member_task(task, place))
            rows = np.flatnonzero(answer.found)
            points = task.rules.allowed(answer.witness[rows], *task.box(rows))
            sizes = task.rules.sizes(task.rows[rows], points)
            nearer = sizes < upper[rows]
            found.witness[rows[nearer]], upper[rows[nearer]] = points[nearer], sizes[nearer]
            found.stop = np.where(answer.lower < found.lower, answer.stop, found.stop)
            found.lower = np.minimum(found.lower, answer.lower)
            found.certified &= answer.certified
            found.seconds += answer.seconds
            bounds.append(answer.lower)
            proofs.append(answer.proofs)
        found.found = np.isfinite(upper)
        found.stop[found.stop == Stop.DECIDED] = Stop.FINISHED
        for row, own in enumerate(np.transpose(bounds)):
            steps, weights = zip(*(each.get(row, NO_PROOF) for each in proofs), strict=True)
            lengths = np.ravel([[*map(len, steps)], [*map(len, weights)]], "F").astype(np.int32)
            found.proofs[row] = np.concatenate([lengths, *steps]), np.concatenate([own, *weights])
        task.advance(len(task.rows))
        return found
