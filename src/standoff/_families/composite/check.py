"""Re-proving that none of a model's several labels changes (`_families/composite/form.py`)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._families.composite.form import MultiLabel
from standoff._search.certificates import Proof
from standoff._search.task import Task


class MultiLabelChecker:
    def __init__(
        self, checker_of: Callable[..., Any], form: MultiLabel, rules: Rules, workers: Workers
    ) -> None:
        self.form = form
        self.checkers = {k: checker_of(each, rules, workers) for k, each in form.members.items()}

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        count = len(self.checkers)
        holds = np.array([len(s) >= 2 * count and len(w) >= count for s, w in proofs])
        if not holds.all():
            return holds
        parts = [_by_member(proof, count) for proof in proofs]
        for at, (place, checker) in enumerate(self.checkers.items()):
            bounds = np.array([weights[at] for _, weights in proofs])
            holds &= bounds >= lower
            member = self.form.member_task(task, place)
            holds &= checker.holds(member, np.where(holds, bounds, lower), [p[at] for p in parts])
        return holds


def _by_member(proof: Proof, count: int) -> list[Proof]:
    steps, weights = proof
    ends = steps[: 2 * count].reshape(count, 2).clip(0).cumsum(axis=0)[:-1]
    parts = np.split(steps[2 * count :], ends[:, 0]), np.split(weights[count:], ends[:, 1])
    return list(zip(*parts, strict=True))
