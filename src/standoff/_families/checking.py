"""Re-proving lower bounds from a form and a certificate. Nothing here searches."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from standoff._core.workers import Workers
from standoff._families.composite.check import MultiLabelChecker
from standoff._families.linear.check.checker import LinearChecker
from standoff._families.linear.check.second_order import SecondOrderChecker
from standoff._families.neighbors.check.checker import KnnChecker
from standoff._families.neighbors.check.minkowski import MinkowskiChecker
from standoff._families.networks.check.checker import NetworkChecker
from standoff._families.text.check.checker import CountChecker, WordChecker
from standoff._families.trees.check.checker import TreesChecker
from standoff._search.blanks import keeps_blanks_fixed
from standoff._search.certificates import Proof
from standoff._search.task import Task

# By the form's `method`. Each is made like a solver, and has `holds(task, lower, proofs)`.
CHECKERS: dict[str, Any] = {
    "ranking": KnnChecker,
    "shells": MinkowskiChecker,
    "linear": LinearChecker,
    "curved": SecondOrderChecker,
    "trees": TreesChecker,
    "network": NetworkChecker,
}


class Checker:
    """A form's checker, behind the form's clipping, and with the blanks fixed if it needs that."""

    def __init__(self, form: Any, rules: Any, workers: Workers) -> None:
        self.form = form
        self._fixed = rules.with_blanks_fixed() if keeps_blanks_fixed(form, rules) else None
        self._checker = CHECKERS[form.method](form, self._fixed or rules, workers)

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        """Say for each row whether its proof shows that no change under `lower` flips it."""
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


CHECKERS |= {
    "words": WordChecker,
    "counts": partial(CountChecker, CHECKERS),
    "multilabel": partial(MultiLabelChecker, Checker),
}
