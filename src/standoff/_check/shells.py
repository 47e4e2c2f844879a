"""Re-proving a `Shells` bound: the claimed size is its own certificate."""

import numpy as np

from standoff._core.certificates import Proof
from standoff._core.rules import Rules
from standoff._core.task import Task
from standoff._core.workers import Workers
from standoff._forms.headroom import Headroom, covered
from standoff._forms.motion import Motion
from standoff._forms.shells import Shells, may_flip


class ShellsChecker:
    def __init__(self, form: Shells, rules: Rules, workers: Workers) -> None:
        self.form, self.workers, self.motion = form, workers, Motion(form.inputs, rules)
        self.speed, self.headroom = form.speed(self.motion), Headroom(form.limit, self.motion)

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        """Say for each row whether no change under `lower` flips it."""

        def is_safe(row: int) -> bool:
            around = self.form.around(
                task.rows[row], task.labels[row], task.target, self.motion, self.speed
            )
            return not may_flip(around, lower[row])

        safe = np.array(self.workers.map(is_safe, range(len(lower))))
        safe &= covered(lower, self.headroom.sizes(task.rows)) | (task.labels == task.target)
        return safe & (lower <= self.motion.swap_costs(task))
