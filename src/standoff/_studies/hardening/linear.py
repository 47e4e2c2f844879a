"""Training a linear model on its exact robust loss.

Within the budget, class `j` can lead the label `y` by at most

    m_j = max (w_j - w_y) . x' + b_j - b_y,   over the allowed inputs x'.

With no limits that is the clean lead plus the budget times the dual norm of `w_j - w_y`. With them,
`maximise_linear` finds the `x'`. A row is safe just if every `m_j < 0`. The loss is
`log(1 + sum exp(m_j))`, which is convex, and has the gradient that it has at those `x'` (Danskin's
theorem). Later rounds bend it toward the count of mistakes, so that hopeless rows stop pulling.
"""

from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.neural_network._stochastic_optimizers import AdamOptimizer

from standoff._families.linear.form import LinearModel
from standoff._families.reading import WITH_COEFFICIENTS
from standoff._preprocess.steps import innermost
from standoff._studies.hardening.context import Context, Defence, Recipe
from standoff._studies.hardening.minibatches import minibatches
from standoff._studies.surrogates import some_rows
from standoff._studies.worst_case import Attacker

_RATE, _CELLS, _BATCH = 0.1, 1 << 18, (16, 512)
_SMALL = 1 << 16
_MOST_RIVALS = 9  # with more classes, the nearest so many are attacked
# Each round's steps, and its `q` in the generalised cross-entropy `(1 - p^q) / q` (Zhang and
# Sabuncu, 2018). At 0 that is the convex loss.
_ROUNDS = ((200, 0.0), (100, 0.5), (100, 1.0))


def defence(context: Context) -> Defence | None:
    """A recipe's strength is the weight of the robust loss. The clean loss has the rest."""
    if context.subject.threat.norm not in LinearModel.norms:
        return None
    has_weights = type(innermost(context.plain)) in WITH_COEFFICIENTS
    if not (has_weights and isinstance(context.form, LinearModel)):
        return None

    def recipe(strength: float) -> Recipe:
        name = f"the exact robust loss at weight {strength:.3g}"
        return Recipe(lambda rounds: f"{name}, round {rounds}", partial(_models, strength))

    return Defence(recipe, (0.3, 1.0), 2)


class RobustLoss:
    """Its parameters are (classes, features + 1), on standardised features and a constant."""

    def __init__(self, context: Context, strength: float) -> None:
        self.context, self.strength, self.inputs = context, strength, context.form.inputs
        self.attacker, space = Attacker(context.training, context.subject), context.subject.space
        # A sparse product costs far more to set up than a small dense one takes.
        matrix = self.inputs.matrix
        self.matrix = matrix.toarray() if np.prod(matrix.shape) <= _SMALL else matrix
        sample = context.index[some_rows(len(context.index), space.width)]
        rows = np.nan_to_num(space.values(sample))
        # A feature is as wide as the attacker can make it, however little it varies in the rows.
        moved = self._moved(rows, self.attacker.random.standard_normal(rows.shape))
        features = self.inputs.features(moved)
        self.has_intercept = getattr(innermost(context.plain), "fit_intercept", True)
        self.centre = features.mean(axis=0) * self.has_intercept
        spread = np.sqrt(np.mean((features - self.centre) ** 2, axis=0))
        self.spread = np.where(spread > 1e-12 * abs(self.centre), spread, np.inf)

    def weights(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the slopes on the features, and the intercepts."""
        slopes = parameters[:, :-1] / self.spread
        return slopes, (parameters[:, -1] - slopes @ self.centre) * self.has_intercept

    def gradient(
        self, parameters: np.ndarray, rows: np.ndarray, codes: np.ndarray, power: float
    ) -> np.ndarray:
        inputs, (weights, intercepts) = self.inputs, self.weights(parameters)
        slopes, intercepts = weights @ self.matrix.T, intercepts + weights @ inputs.offset
        clean, own = self._clipped(rows), np.eye(len(slopes))[codes]
        scores = np.where(own, -np.inf, clean @ slopes.T + intercepts)
        rivals = np.argsort(-scores, axis=1)[:, : min(_MOST_RIVALS, len(slopes) - 1)].T
        contrasts = np.eye(len(slopes))[rivals] - own  # (rivals, rows, classes)
        directions, target = contrasts @ slopes, self.attacker.target
        wanted = directions if target is None else directions * (rivals == target)[..., None]
        worst = np.array([self._moved(rows, each) for each in wanted])
        by_slope, by_intercept = np.zeros(slopes.shape), np.zeros(len(slopes))
        for points, share in ((worst, self.strength), (clean, 1 - self.strength)):
            leads = (directions * points).sum(axis=2) + contrasts @ intercepts
            chances = softmax(np.vstack([np.zeros(len(rows)), leads]), axis=0)
            pulls = chances[1:] * chances[0] ** power * share * self.context.class_weights[codes]
            pulls = contrasts * pulls[..., None] / len(rows)
            by_slope += (pulls.mT @ points).sum(axis=0)
            by_intercept += pulls.sum(axis=(0, 1))
        by_weight = by_slope @ self.matrix + np.outer(by_intercept, inputs.offset - self.centre)
        ridge = parameters[:, :-1] / len(self.context.index)
        return np.column_stack([by_weight / self.spread + ridge, by_intercept])

    def _moved(self, rows: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        return self._clipped(self.attacker.step(rows, slopes, self.context.budget))

    def _clipped(self, points: np.ndarray) -> np.ndarray:
        rules = self.context.subject.rules
        return (
            self.inputs.clip(points, rules.nullable, rules.flags) if self.inputs.clips else points
        )


def _models(strength: float, context: Context) -> Iterator[Any]:
    loss, trainer = RobustLoss(context, strength), context.training.trainer
    parameters = np.zeros((len(trainer.classes), len(loss.spread) + 1))
    cells = context.subject.space.width * min(_MOST_RIVALS, len(parameters) - 1)
    for steps, power in _ROUNDS:
        trainer.refits += 1
        optimizer = AdamOptimizer([parameters])
        for rows, codes, progress in minibatches(context, np.clip(_CELLS // cells, *_BATCH), steps):
            optimizer.learning_rate_init = _RATE * (1 - progress) ** 2
            optimizer.update_params([parameters], [loss.gradient(parameters, rows, codes, power)])
        yield _with_weights(context.plain, *loss.weights(parameters))


def _with_weights(plain: Any, slopes: np.ndarray, intercepts: np.ndarray) -> Any:
    fitted = innermost(model := deepcopy(plain))
    if len(slopes) == 2:
        slopes, intercepts = slopes[1:] - slopes[0], intercepts[1:] - intercepts[0]
    fitted.coef_ = slopes.reshape(fitted.coef_.shape).astype(fitted.coef_.dtype)
    if np.ndim(fitted.intercept_):  # with no intercept, some models store the number 0
        fitted.intercept_ = intercepts.astype(fitted.intercept_.dtype)
    return model
