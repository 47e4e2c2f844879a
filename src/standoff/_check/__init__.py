"""Re-proving lower bounds from a form and a certificate. Nothing here searches."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from standoff._check.curved import CurvedChecker
from standoff._check.linear import LinearChecker
from standoff._check.multilabel import MultiLabelChecker
from standoff._check.network import NetworkChecker
from standoff._check.ranking import RankingChecker
from standoff._check.shells import ShellsChecker
from standoff._check.trees import TreesChecker
from standoff._check.words import CountChecker, WordChecker
from standoff._core.certificates import Proof
from standoff._core.task import Task
from standoff._core.workers import Workers
from standoff._forms.blanks import keeps_blanks_fixed

# By the form's `method`. Each is made like a solver, and has `holds(task, lower, proofs)`.
CHECKERS: dict[str, Any] = {
    "ranking": RankingChecker,
    "shells": ShellsChecker,
    "linear": LinearChecker,
    "curved": CurvedChecker,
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
