"""Re-proving a `MinkowskiModel` bound: the claimed size is its own certificate."""

import numpy as np

from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._families.neighbors.headroom import Headroom, covered
from standoff._families.neighbors.minkowski import MinkowskiModel, may_flip
from standoff._preprocess.jacobian import Jacobian
from standoff._search.certificates import Proof
from standoff._search.task import Task


class MinkowskiChecker:
    def __init__(self, form: MinkowskiModel, rules: Rules, workers: Workers) -> None:
        self.form, self.workers, self.jacobian = form, workers, Jacobian(form.inputs, rules)
        self.speed, self.headroom = form.speed(self.jacobian), Headroom(form.limit, self.jacobian)

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        """Say for each row whether no change under `lower` flips it."""

        def is_safe(row: int) -> bool:
            around = self.form.around(
                task.rows[row], task.labels[row], task.target, self.jacobian, self.speed
            )
            return not may_flip(around, lower[row])

        safe = np.array(self.workers.map(is_safe, range(len(lower))))
        safe &= covered(lower, self.headroom.sizes(task.rows)) | (task.labels == task.target)
        return safe & (lower <= self.jacobian.swap_costs(task))
