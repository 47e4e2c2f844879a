"""From a form and a threat to brackets."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from standoff._core.workers import Workers
from standoff._families.composite.solve import MultiLabelSolver
from standoff._families.linear.solve.second_order import SecondOrderSolver
from standoff._families.linear.solve.solver import LinearSolver
from standoff._families.neighbors.solve.minkowski import MinkowskiSolver
from standoff._families.neighbors.solve.solver import KnnSolver
from standoff._families.networks.solve.solver import NetworkSolver
from standoff._families.text.solve.counts import CountSolver
from standoff._families.text.solve.solver import WordSolver
from standoff._families.trees.solve.solver import TreesSolver
from standoff._search.blanks import keeps_blanks_fixed
from standoff._search.certificates import NO_PROOF, Proof
from standoff._search.task import Brackets, Stop, Task

# By the form's `method`. Each is made from a form, rules and workers, and has `solve(task)`.
SOLVERS: dict[str, Any] = {
    "ranking": KnnSolver,
    "shells": MinkowskiSolver,
    "linear": LinearSolver,
    "curved": SecondOrderSolver,
    "trees": TreesSolver,
    "network": NetworkSolver,
}


class Solver:
    """A form's solver, behind the form's clipping, and with the blanks fixed if it needs that."""

    def __init__(self, form: Any, rules: Any, workers: Workers) -> None:
        self.form = form
        self._fixed = rules.with_blanks_fixed() if keeps_blanks_fixed(form, rules) else None
        self._solver = SOLVERS[form.method](form, self._fixed or rules, workers)

    def solve(self, task: Task) -> Brackets:
        if self._fixed is None:
            return self._clipped(task)
        found, cap = task.no_brackets(), task.rules.least_fill_cost
        task = replace(task, rules=self._fixed)
        rows, found.lower[:] = np.flatnonzero(~task.pinned()), np.inf
        proofs: dict[int, Proof] = {}
        if len(rows):
            flips: Any = task.flips
            part = replace(task.part(rows), flips=lambda points, of: flips(points, rows[of]))
            answer = self._clipped(part)
            for name in ("lower", "witness", "found", "stop", "seconds", "certified"):
                getattr(found, name)[rows] = getattr(answer, name)
            proofs = {int(rows[place]): proof for place, proof in answer.proofs.items()}
        for row, bound in enumerate(found.lower):
            steps, weights = proofs.get(row, NO_PROOF)
            found.proofs[row] = steps, np.append(weights, bound)
        capped = (found.lower > cap) & (task.labels != task.target)
        found.lower[capped], found.stop[capped] = cap, Stop.BLANKS
        return found

    def _clipped(self, task: Task) -> Brackets:
        clipped = self.form.inputs.clipped(task)
        answer: Brackets = self._solver.solve(clipped)
        if clipped is not task:
            unmoved = answer.witness == clipped.rows
            unmoved[:, task.rules.nullable] &= unmoved[:, task.rules.flags]
            answer.witness = np.where(unmoved, task.rows, answer.witness)
        return answer


SOLVERS |= {
    "words": WordSolver,
    "counts": partial(CountSolver, SOLVERS),
    "multilabel": partial(MultiLabelSolver, Solver),
}
