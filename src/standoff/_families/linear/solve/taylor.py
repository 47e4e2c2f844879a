"""A second-order lower bound for smooth scores, by Taylor's theorem and Hölder's inequality.

Let `g` be one score's margin over another, and `q` the dual norm. For `||d|| <= r`,

    g(x + d)  <=  g(x) + ||grad g(x)||_q r + remainder(r) + rounding error.

A radius is safe if the margins that stay below 0 keep the label. It is its own certificate.
"""

from collections.abc import Callable
from functools import cache, cached_property
from math import comb

import numpy as np
from scipy import sparse

from standoff._domains.rules import Rules
from standoff._families.linear.decision_rule import DecisionRule
from standoff._families.linear.form import GaussianScores, KernelScores, SecondOrderModel
from standoff._preprocess.jacobian import Jacobian
from standoff._search.task import UNKNOWN, Task

_DUAL_ORDERS = {"l2": 2, "l1": np.inf, "linf": 1}
_SAFETY = 3.0  # times the rounding error, so that the checker's own arithmetic agrees


class GaussianExpansion:
    """A margin is quadratic, so its remainder is `d @ H @ d / 2` for a constant Hessian `H`."""

    def __init__(self, scores: GaussianScores, jacobian: Jacobian) -> None:
        self.scores, self.jacobian, self.terms = scores, jacobian, scores.means.size
        self.curvatures = np.vectorize(cache(self._curvature))

    def gradients(self, points: np.ndarray) -> np.ndarray:
        pairs = zip(self.scores.means, self.scores.whitenings, strict=True)
        return np.stack([-((points - m) @ w) @ w.T for m, w in pairs], axis=1)

    def remainders(self, _: np.ndarray, reach: np.ndarray, drift: np.ndarray) -> np.ndarray:
        """Bound what the features' rounding error, of length `drift`, adds to each score's."""
        return self.scores.frobenius_norms**2 * (drift * reach)[:, None]

    def _curvature(self, above: int, below: int) -> float:
        """Bound `d @ H @ d / 2` on the unit ball, by the top eigenvalue or Gershgorin's discs."""
        if above == below:
            return 0.0
        whitenings, directions = self.scores.whitenings, self.jacobian.directions
        first, second = directions @ whitenings[above], directions @ whitenings[below]
        hessian = second @ second.T - first @ first.T
        slack = 1e-9 * max((first * first).sum(), (second * second).sum())
        discs = abs(hessian).sum(axis=1) + 2 * np.minimum(hessian.diagonal(), 0)
        largest = discs.max() if sparse.issparse(hessian) else np.linalg.eigvalsh(hessian)[-1]
        if self.jacobian.rules.norm == "linf":
            largest = min(largest * len(discs), discs.clip(0).sum()) + slack * len(discs)
        return float(max(largest, 0.0) + slack) / 2

    def margins(self, task: Task) -> tuple[np.ndarray, np.ndarray]:
        """Compare each class with the label, or the fixed target with each class."""
        others, own = np.broadcast_arrays(np.arange(len(self.scores.means)), task.labels[:, None])
        if task.target == UNKNOWN:
            return others, own
        return np.full_like(others, task.target), others

    def may_flip(self, task: Task, upper: np.ndarray) -> np.ndarray:
        if task.target == UNKNOWN:
            return ((upper >= 0) & (np.arange(upper.shape[1]) != task.labels[:, None])).any(axis=1)
        return np.asarray((upper >= 0).all(axis=1))


class KernelExpansion:
    """A score is `<w, phi(u)> + b` in the kernel's feature space (its RKHS).

    By Cauchy-Schwarz its remainder is at most `||w||` times that of `phi`, however the dual
    coefficients cancel. With `h = sqrt(gamma) * reach`, that of `phi` is at most `sqrt(3) h^2` for
    the RBF kernel, and the terms from `h^2` up of `(||phi(u)||^(1/degree) + h)^degree` otherwise.
    """

    def __init__(self, scores: KernelScores, rule: DecisionRule) -> None:
        self.scores, self.rule = scores, rule
        self.terms = len(scores.vectors) + len(scores.duals) * scores.vectors.shape[1]
        self.curvatures = lambda above, below: 0.0  # `remainders` has it all

    def gradients(self, points: np.ndarray) -> np.ndarray:
        k, points, found = self.scores, points - self.scores.origin, []
        if k.degree:
            bases = k.gamma * points @ k.vectors.T + k.constant
            derivatives = k.degree * k.gamma * bases ** (k.degree - 1)
        else:
            derivatives = 2 * k.gamma * k.kernel(points, 0.0)
        for duals in k.duals:
            used = np.flatnonzero(duals)
            shares = derivatives[:, used] * duals[used]
            own = 0.0 if k.degree else points * shares.sum(axis=1, keepdims=True)
            found.append(shares @ k.vectors[used] - own)
        return np.stack(found, axis=1)

    def remainders(self, lengths: np.ndarray, reach: np.ndarray, _: np.ndarray) -> np.ndarray:
        k, degree = self.scores, self.scores.degree
        step = np.sqrt(k.gamma) * reach[:, None]
        if not degree:
            return np.sqrt(3) * step**2 * self._rkhs_norms
        base = np.sqrt(k.gamma * lengths**2 + abs(k.constant))
        terms = (comb(degree, j) * base ** (degree - j) * step**j for j in range(2, degree + 1))
        return sum(terms, np.zeros_like(step)) * self._rkhs_norms

    @cached_property
    def _rkhs_norms(self) -> np.ndarray:
        """Bound each `||w||`. A negative constant flips one sign in `w`, and keeps its length."""
        k = self.scores
        squares, step = np.zeros(len(k.duals)), 1 + (1 << 22) // len(k.vectors)
        for start in range(0, len(k.vectors), step):
            rows = slice(start, start + step)
            gram = k.kernel(k.vectors[rows], abs(k.constant))
            squares += np.einsum("pv,vp->p", k.duals[:, rows], gram @ k.duals.T)
        slack = k.kernel_error(k.longest) * abs(k.duals).sum(axis=1) ** 2
        return np.sqrt(squares.clip(0) + slack) * (1 + 1e-9)

    def margins(self, task: Task) -> tuple[np.ndarray, np.ndarray]:
        """Compare each one-vs-one score with the zero score, and then the other way round."""
        count = len(self.scores.duals)
        above = np.append(np.arange(count), np.full(count, count))[None]
        return above, np.roll(above, count)

    def may_flip(self, task: Task, upper: np.ndarray) -> np.ndarray:
        """Weigh the most votes that each class can get against the fewest."""
        rule, own, classes = self.rule, task.labels[:, None], np.arange(self.rule.classes)
        pairs = rule.pairs if len(rule.pairs) else np.array([[1, 0]])
        sides = 1 * (pairs.T.reshape(-1, 1) == classes)
        lower = -np.roll(upper, len(pairs), axis=1)
        most, least = (upper >= 0) @ sides, (lower > 0) @ sides
        wins_tie = classes[:, None] < classes
        if rule.ranked and rule.classes > 2:  # by the sum of a class's margins
            slack = rule.tie_break_error * (1 + abs(upper).sum(axis=1, keepdims=True)) ** 2
            wins_tie = (upper @ sides + slack)[:, :, None] >= (lower @ sides)[:, None, :]
        beats = most[:, :, None] + wins_tie > least[:, None, :]
        if task.target == UNKNOWN:
            return (beats[np.arange(len(own)), :, task.labels] & (classes != own)).any(axis=1)
        return (beats[:, task.target] | (classes == task.target)).all(axis=1)


class TaylorBound:
    def __init__(self, form: SecondOrderModel, rules: Rules) -> None:
        self.form, self.jacobian = form, (jacobian := Jacobian(form.inputs, rules))
        self.expansion = (
            GaussianExpansion(form.scores, jacobian)
            if isinstance(form.scores, GaussianScores)
            else KernelExpansion(form.scores, form.decision_rule)
        )
        self._ones = np.ones(form.inputs.matrix.shape[1])
        self._drift_rate = jacobian.rounding_error_slope(self._ones)
        self._lipschitz = jacobian.lipschitz_bound(self._ones)  # of the preprocessing
        if not jacobian.is_plain and max(jacobian.directions.shape) <= 1000:
            spectral_norm = np.linalg.norm(jacobian.directions.toarray(), 2)
            self._lipschitz = jacobian.l2_radius * spectral_norm * (1 + 1e-9)
        per_row = self.expansion.terms + len(form.score_map) * max(form.inputs.matrix.shape)
        self.block_size = 1 + (1 << 21) // per_row

    def query(self, task: Task) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function that is True only for rows that nothing under their radius flips."""
        settled = task.labels == task.target
        if task.norm == "l0":
            return lambda radii: settled | (radii <= 1)
        form, expansion, jacobian = self.form, self.expansion, self.jacobian
        features, caps = form.inputs.features(task.rows), jacobian.swap_costs(task)
        magnitudes, offsets = (
            form.scores.magnitudes(features),
            jacobian.rounding_error(task.rows, self._ones),
        )
        (above, below), everyone = expansion.margins(task), np.arange(len(features))[:, None]

        def by_margin(values: np.ndarray, combine: np.ufunc) -> np.ndarray:
            values = np.concatenate([values, np.zeros_like(values[:, :1])], axis=1)  # zero score
            return combine(values[everyone, above], values[everyone, below])

        margins = by_margin(form.scores.values(features), np.subtract)
        gradients = by_margin(expansion.gradients(features), np.subtract)
        lengths, curvatures = np.linalg.norm(gradients, axis=2), expansion.curvatures(above, below)
        slopes = gradients.reshape(margins.size, -1) @ jacobian.directions.T
        slopes, (low, high) = slopes.reshape(*margins.shape, -1), jacobian.limits(task)
        slopes *= np.where(slopes > 0, high[:, None] > 0, low[:, None] < 0)
        dual_norms = np.linalg.norm(slopes, _DUAL_ORDERS[task.norm], axis=2) * (1 + 1e-9)

        def is_safe(radii: np.ndarray) -> np.ndarray:
            with np.errstate(over="ignore", invalid="ignore"):
                # The features move by at most `reach`, of which `drift` is rounding error.
                drift = _SAFETY * (offsets + self._drift_rate * radii)
                reach, r = self._lipschitz * radii + drift, radii[:, None]
                errors = by_margin(form.scores.errors(magnitudes, reach), np.add)
                upper = margins + dual_norms * r + lengths * drift[:, None] + curvatures * r**2
                upper += _SAFETY * (errors * form.error_factor + form.slack)
                upper += by_margin(expansion.remainders(magnitudes, reach, drift), np.add)
            upper = np.nan_to_num(upper, nan=1e100).clip(-1e100, 1e100)
            return settled | ((radii <= caps) & ~expansion.may_flip(task, upper))

        return is_safe
