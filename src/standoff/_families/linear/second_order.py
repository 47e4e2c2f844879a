"""Models with smooth, curved scores, bounded by a tangent and the most that they can bend from it.

The claimed size is the whole proof.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar

import numpy as np

from standoff._core.fingerprint import fingerprint
from standoff._domains.rules import Rules
from standoff._families.linear.decision_rule import DecisionRule
from standoff._families.linear.surfaces import Gaussians, Kernels
from standoff._preprocess.inputs import InputMap
from standoff._preprocess.jacobian import Jacobian
from standoff._search.task import UNKNOWN, Task

_DUAL_ORDERS = {"l2": 2, "l1": np.inf, "linf": 1}


@dataclass(frozen=True, eq=False, kw_only=True)
class SecondOrderModel:
    """`mixing` turns the surface's scores into the election's."""

    method: ClassVar = "curved"
    norms: ClassVar = ("l2", "l1", "linf", "l0")
    closes: ClassVar = False

    inputs: InputMap
    surface: Gaussians | Kernels
    mixing: np.ndarray
    decision_rule: DecisionRule
    classes: np.ndarray
    examples: Any
    labels: np.ndarray
    fingerprint: str
    single: bool
    slack: float = 0.0  # in a moved cut-off
    error_factor: float = 1.0

    def proves_labels(self, task: Task) -> bool:
        return False

    def cut_at(
        self, cut: float, slack: float, ties_to_last: bool, error_factor: float
    ) -> "SecondOrderModel":
        """As for `Linear`. No tie is counted on here."""
        intercepts = self.surface.intercepts.copy()
        intercepts[-1] -= cut
        return replace(
            self,
            surface=replace(self.surface, intercepts=intercepts),
            slack=slack + abs(cut) * 2.0**-44,
            error_factor=error_factor,
            fingerprint=fingerprint(self.fingerprint, np.array([cut], np.float32)),
        )

    def scores(self, points: np.ndarray) -> np.ndarray:
        return self.surface.scores(self.inputs.features(points)) @ self.mixing.T

    def gradients(self, points: np.ndarray) -> np.ndarray:
        """Return (points, scores, coordinates)."""
        gradients = self.mixing @ self.surface.gradients(self.inputs.features(points))
        if self.inputs.is_identity:
            return gradients
        flat = gradients.reshape(-1, gradients.shape[2]) @ self.inputs.matrix.T
        return flat.reshape(*gradients.shape[:2], -1)


class Tangents:
    """The test of a size, under one threat."""

    def __init__(self, form: SecondOrderModel, rules: Rules, safety: float) -> None:
        self.form, self.jacobian, self.safety = form, Jacobian(form.inputs, rules), safety
        self._ones = np.ones(form.inputs.matrix.shape[1])
        self._speed = self.jacobian.speed(self._ones)
        self._drift_rate = self.jacobian.drift_rate(self._ones)
        if not self.jacobian.is_plain and max(self.jacobian.directions.shape) <= 1000:
            longest = np.linalg.norm(self.jacobian.directions.toarray(), 2)
            self._speed = self.jacobian.stretch * longest * (1 + 1e-9)
        self._bend = cache(self._bend_of)
        per_row = form.surface.terms + len(form.mixing) * max(form.inputs.matrix.shape)
        self.block_size = 1 + (1 << 21) // per_row

    def test(self, task: Task) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function that is True only for rows that nothing under their size flips."""
        settled = task.labels == task.target
        if task.norm == "l0":
            return lambda sizes: settled | (sizes <= 1)
        surface, jacobian, caps = self.form.surface, self.jacobian, self.jacobian.swap_costs(task)
        features = self.form.inputs.features(task.rows)
        scores, gradients = surface.scores(features), surface.gradients(features)
        magnitudes, drift = surface.sizes(features), jacobian.drift(task.rows, self._ones)
        above, below, signs = self._walls(task)
        everyone = np.arange(len(scores))[:, None]

        def of_walls(values: np.ndarray, sign: float) -> np.ndarray:
            own, other = values[everyone, above], values[everyone, below]
            if isinstance(surface, Gaussians):
                return own + sign * other
            return own if sign > 0 else own * signs.reshape(-1, *[1] * (values.ndim - 2))

        leads, pulls = of_walls(scores, -1), of_walls(gradients, -1)
        steepness = np.linalg.norm(pulls, axis=2)
        moves = (pulls.reshape(-1, pulls.shape[2]) @ jacobian.directions.T).reshape(
            *leads.shape, -1
        )
        low, high = jacobian.room(task)
        moves *= np.where(moves > 0, high[:, None] > 0, low[:, None] < 0)
        strengths = np.linalg.norm(moves, _DUAL_ORDERS[task.norm], axis=2) * (1 + 1e-9)
        monotone_steps = np.vectorize(self._bend)(above, below)

        def is_safe(sizes: np.ndarray) -> np.ndarray:
            with np.errstate(over="ignore", invalid="ignore"):
                error_factor = self.safety * (drift + self._drift_rate * sizes)
                reach, size = self._speed * sizes + error_factor, sizes[:, None]
                errors = of_walls(surface.errors(magnitudes, reach), 1) * self.form.error_factor
                most = (
                    leads
                    + strengths * size
                    + steepness * error_factor[:, None]
                    + monotone_steps * size**2
                )
                most += self.safety * (errors + self.form.slack)
                if isinstance(surface, Kernels):
                    most += of_walls(surface.remainders(magnitudes, reach), 1)
                else:
                    most += (surface.norms[above] ** 2 + surface.norms[below] ** 2) * (
                        error_factor * reach
                    )[:, None]
            most = np.nan_to_num(most, nan=1e100).clip(-1e100, 1e100)
            return settled | ((sizes <= caps) & ~self._may_flip(task, most))

        return is_safe

    def _bend_of(self, above: int, below: int) -> float:
        surface, jacobian = self.form.surface, self.jacobian
        if isinstance(surface, Kernels) or above == below:
            return 0.0
        return surface.bend(above, below, jacobian.directions, jacobian.rules.norm)

    def _walls(self, task: Task) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return pairs of classes; or each duel's score twice, with a sign for either side."""
        count = len(self.form.surface.intercepts)
        if isinstance(self.form.surface, Kernels):
            scores = np.tile(np.arange(count), 2)[None]
            return scores, scores, np.repeat([1.0, -1.0], count)
        others, own = np.broadcast_arrays(np.arange(count), task.labels[:, None])
        if task.target == UNKNOWN:
            return others, own, np.empty(0)
        return np.full_like(others, task.target), others, np.empty(0)

    def _may_flip(self, task: Task, leads: np.ndarray) -> np.ndarray:
        """Say which rows might flip, given the most that each wall's lead can come to."""
        decision_rule, own, crossable = self.form.decision_rule, task.labels[:, None], leads >= 0
        classes = np.arange(decision_rule.classes)
        if isinstance(self.form.surface, Gaussians):
            if task.target == UNKNOWN:
                return (crossable & (classes != own)).any(axis=1)
            return np.asarray(crossable.all(axis=1))
        pairs = decision_rule.pairs if len(decision_rule.pairs) else np.array([[1, 0]])
        sides = pairs.T.reshape(-1, 1) == classes
        most, least = crossable @ (1 * sides), ~np.roll(crossable, len(pairs), axis=1) @ (1 * sides)
        takes_tie = classes[:, None] < classes
        if decision_rule.ranked and decision_rule.classes > 2:
            # A class's rank is the sum of its leads.
            highest, lowest = leads @ sides, -np.roll(leads, len(pairs), axis=1) @ sides
            slack = decision_rule.squash * (1 + abs(leads).sum(axis=1, keepdims=True)) ** 2
            takes_tie = (highest + slack)[:, :, None] >= lowest[:, None, :]
        beats = most[:, :, None] + takes_tie > least[:, None, :]
        if task.target == UNKNOWN:
            return (beats[np.arange(len(own)), :, task.labels] & (classes != own)).any(axis=1)
        return (beats[:, task.target] | (classes == task.target)).all(axis=1)
