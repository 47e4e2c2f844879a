"""Re-proving a `SecondOrderModel` bound: the claimed size is its own certificate."""

import numpy as np

from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._families.linear.second_order import SecondOrderModel, Tangents
from standoff._search.certificates import Proof
from standoff._search.task import Task


class SecondOrderChecker:
    def __init__(self, form: SecondOrderModel, rules: Rules, workers: Workers) -> None:
        self.tangents, self.workers = Tangents(form, rules, safety=1.0), workers

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        """Say for each row whether no change under `lower` flips it."""
        blocks = self.workers.slices(len(lower), self.tangents.block_size)
        answers = self.workers.map(
            lambda rows: self.tangents.test(task.part(rows))(lower[rows]), blocks
        )
        return np.concatenate(answers)
