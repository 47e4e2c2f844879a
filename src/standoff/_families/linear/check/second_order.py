"""Proving a second-order bound again, with arithmetic of its own. The radius is the certificate.

Let `J` be the Jacobian of the preprocessing, and `e` bound the length of its rounding error. Within
the radius `r` the features `u` move by at most `reach = ||J|| r + e`, and a margin `g` is at most

    g(u) + ||J grad g(u)||_q r + ||grad g(u)||_2 e + remainder + the scores' rounding error.

This reads only the form's stored numbers, and calls none of its methods. Each allowance for
rounding is smaller than the solver's, so that a difference in the last digits fails no proof.
"""

from collections.abc import Iterator
from functools import cache
from math import comb

import numpy as np
from scipy import sparse

from standoff._core.roundoff import DOUBLE
from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._families.linear.form import GaussianScores, KernelScores, SecondOrderModel
from standoff._search.certificates import Proof
from standoff._search.task import UNKNOWN, Task

_UP = 1 + 5e-10  # covers the rounding of a norm


class SecondOrderChecker:
    def __init__(self, form: SecondOrderModel, rules: Rules, workers: Workers) -> None:
        self.form, self.workers, inputs = form, workers, form.inputs
        moves = rules.movable & ~rules.grouped
        self.columns = np.flatnonzero(moves) if moves.any() else np.zeros(1, int)
        self.norm, scale = rules.norm, sparse.diags_array((rules.scale * moves)[self.columns])
        self.jacobian = jacobian = sparse.csr_array(scale @ inputs.matrix[self.columns])
        ours = (sum(jacobian.shape) + 8) * DOUBLE * (not inputs.is_identity)
        errors = scale @ inputs.errors[self.columns] + ours * abs(jacobian)
        spectral_norm = _schur_bound(jacobian)
        if not inputs.is_identity and max(jacobian.shape) <= 1000:
            spectral_norm = float(np.linalg.norm(jacobian.toarray(), 2))
        longest = _UP * (len(self.columns) ** 0.5 if rules.norm == "linf" else 1)  # a unit step
        self.lipschitz, self.error_rate = longest * spectral_norm, longest * _schur_bound(errors)
        self._curvature = cache(self._hessian_bound)
        if isinstance(form.scores, KernelScores) and rules.norm != "l0":
            self._rkhs_norms = _rkhs_norms(form.scores)

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        """Say for each row whether no perturbation under `lower` flips it."""
        if task.norm == "l0":
            return (task.labels == task.target) | (lower <= 1)
        form = self.form
        per_row = len(form.examples) + 2 * len(form.score_map) * max(form.inputs.matrix.shape)
        blocks = self.workers.slices(len(lower), (1 << 21) // (per_row + len(form.classes) ** 2))
        safe = self.workers.map(lambda rows: self._is_safe(task.part(rows), lower[rows]), blocks)
        return (task.labels == task.target) | np.concatenate(safe)

    @np.errstate(over="ignore", invalid="ignore")
    def _is_safe(self, task: Task, radius: np.ndarray) -> np.ndarray:
        form, rules, rows, (low, high) = self.form, task.rules, task.rows, task.limits
        inputs, rule, everyone = form.inputs, form.decision_rule, np.arange(len(rows))
        error = np.linalg.norm(abs(rows) @ inputs.errors + inputs.error_offset, axis=1) * _UP
        error += self.error_rate * radius
        u, reach = rows @ inputs.matrix + inputs.offset, self.lipschitz * radius + error
        rises, falls = (high > rows)[:, self.columns], (low < rows)[:, self.columns]
        if isinstance(form.scores, GaussianScores):
            margins = self._gaussian_margins(form.scores, task, u, radius, reach, error)
        else:
            margins = self._kernel_margins(form.scores, u, reach)
        # `upper[i, a, b]` bounds the margin of class `a` over class `b`.
        upper = np.zeros((len(rows), rule.classes, rule.classes))
        dual = {"l2": 2, "l1": np.inf, "linf": 1}[self.norm]
        for above, below, constant, gradient in margins:
            slopes = gradient @ self.jacobian.T
            slopes = np.where(np.where(slopes > 0, rises, falls), slopes, 0.0)
            linear = np.linalg.norm(slopes, dual, axis=1) * radius
            linear += np.linalg.norm(gradient, axis=1) * error
            upper[everyone, above, below] = constant + linear * _UP + form.slack
        beats = self._may_beat(np.nan_to_num(upper, nan=1e100).clip(-1e100, 1e100))
        if task.target == UNKNOWN:
            flips = beats[everyone, :, task.labels].any(axis=1)
        else:
            flips = beats[:, task.target].sum(axis=1) == rule.classes - 1
        # The expansion moves only numbers, so it ends where a category can change.
        swaps = rules.grouped & (high > rows) & (rules.swap_costs(rows) < radius[:, None])
        return ~flips & ~swaps.any(axis=1)

    def _may_beat(self, upper: np.ndarray) -> np.ndarray:
        """Say whether the decision rule may put class `a` ahead of another class `b`."""
        rule = self.form.decision_rule
        others = ~np.eye(rule.classes, dtype=bool)
        if not len(rule.pairs):
            return (upper >= 0) & others
        most, fewest = ((upper >= 0) & others).sum(axis=2), (upper < 0).sum(axis=1)
        ahead, wins_tie = most[:, :, None] - fewest[:, None], np.triu(others)
        if rule.ranked:
            lost = rule.tie_break_error * (1 + abs(upper).sum(axis=(1, 2), keepdims=True)) ** 2
            wins_tie = upper.sum(axis=2)[:, :, None] + upper.sum(axis=1)[:, None] + lost >= 0
        return ((ahead > 0) | ((ahead == 0) & wins_tie)) & others

    def _gaussian_margins(
        self,
        model: GaussianScores,
        task: Task,
        u: np.ndarray,
        radius: np.ndarray,
        reach: np.ndarray,
        error: np.ndarray,
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield two classes a row; their margin, with remainder and rounding; and its gradient."""
        everyone, classes = np.arange(len(u)), len(model.means)
        values, slack = np.empty((2, classes, len(u)))
        gradients = np.empty((classes, *u.shape))
        for c, (mean, w) in enumerate(zip(model.means, model.whitenings, strict=True)):
            whitened, frobenius = (u - mean) @ w, np.sqrt((w * w).sum()) * _UP
            values[c] = model.intercepts[c] - (whitened * whitened).sum(axis=1) / 2
            gradients[c] = -whitened @ w.T
            size = np.linalg.norm(abs(u - mean) @ abs(w), axis=1) + frobenius * reach
            rounding = model.rounding * (model.intercept_sizes[c] + size**2)
            slack[c] = rounding * self.form.error_factor + frobenius**2 * error * reach
        for c in range(classes):
            pair = (c, task.labels) if task.target == UNKNOWN else (task.target, c)
            above, below, _ = np.broadcast_arrays(*pair, everyone)
            a, b = (above, everyone), (below, everyone)
            curvature = np.array([*map(self._curvature, above.tolist(), below.tolist())])
            constant = values[a] - values[b] + slack[a] + slack[b] + curvature * radius**2 / 2
            yield above, below, constant, gradients[a] - gradients[b]

    def _hessian_bound(self, above: int, below: int) -> float:
        """Bound `d @ H @ d` on the unit ball, for the Hessian of one Gaussian's margin."""
        if above == below or not isinstance(self.form.scores, GaussianScores):
            return 0.0
        a, b = (self.jacobian @ self.form.scores.whitenings[c] for c in (above, below))
        hessian = b @ b.T - a @ a.T
        diagonal, count = hessian.diagonal(), len(self.columns)
        discs = diagonal + (abs(hessian).sum(axis=1) - abs(diagonal))  # Gershgorin's right ends
        top = discs.max() if sparse.issparse(hessian) else np.linalg.eigvalsh(hessian).max()
        rounding = 5e-10 * max((a * a).sum(), (b * b).sum())
        if self.norm == "linf":
            return max(0.0, min(count * top, discs[discs > 0].sum())) + count * rounding / 2
        return max(0.0, top) + rounding

    def _kernel_margins(
        self, model: KernelScores, u: np.ndarray, reach: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """The same, for both sides of each one-vs-one classifier."""
        u, degree, pairs = u - model.origin, model.degree, self.form.decision_rule.pairs
        length, step = np.linalg.norm(u, axis=1) * _UP, model.gamma**0.5 * reach
        kernel = _kernel(model, u, model.constant, degree)
        values = kernel @ model.duals.T + model.intercepts
        # The kernel's derivative in `v @ u`, and the remainder of its feature map.
        derivative, remainder = 2 * model.gamma * kernel, 3**0.5 * step**2
        if degree:
            derivative = degree * model.gamma * _kernel(model, u, model.constant, degree - 1)
            base = np.hypot(model.gamma**0.5 * length, abs(model.constant) ** 0.5)
            powers = range(2, degree + 1)
            remainder = sum(comb(degree, j) * base ** (degree - j) * step**j for j in powers)
        kernel_error = 8 * _kernel_error(model, length + reach)
        for p, (first, second) in enumerate(pairs if len(pairs) else np.array([[1, 0]])):
            used = model.duals[p] != 0
            duals, intercept = model.duals[p, used], model.intercepts[p]
            value, weights = values[:, p], derivative[:, used] * duals
            gradient = weights @ model.vectors[used]
            if not degree:
                gradient -= weights.sum(axis=1)[:, None] * u
            rounding = kernel_error * abs(duals).sum() + 8 * DOUBLE * abs(intercept)
            slack = remainder * self._rkhs_norms[p] + rounding * self.form.error_factor
            yield first, second, slack + value, gradient
            yield second, first, slack - value, -gradient


def _schur_bound(matrix: sparse.csr_array) -> float:
    """Bound the spectral norm by `sqrt(||A||_1 ||A||_inf)`."""
    return abs(matrix).sum(axis=0).max() ** 0.5 * abs(matrix).sum(axis=1).max() ** 0.5


def _kernel(model: KernelScores, u: np.ndarray, constant: float, power: int) -> np.ndarray:
    products = u @ model.vectors.T
    if model.degree:
        return (model.gamma * products + constant) ** power
    squares = (u * u).sum(axis=1)[:, None] - 2 * products + (model.vectors**2).sum(axis=1)
    return np.exp(-model.gamma * np.maximum(squares, 0))


def _kernel_error(model: KernelScores, length: np.ndarray | None = None) -> np.ndarray:
    """Return the unit of rounding error of one term of a score, at points up to this length."""
    longest = np.sqrt(np.einsum("ij,ij->i", model.vectors, model.vectors).max())
    unit, length = (sum(model.vectors.shape) + 8) * DOUBLE, longest if length is None else length
    if model.degree:
        largest = (model.gamma * length * longest + abs(model.constant)) ** model.degree
        return unit * (model.degree + 1) ** 2 * largest
    return unit * (1 + model.gamma * (length + longest) ** 2) ** 2


def _rkhs_norms(model: KernelScores) -> np.ndarray:
    """Bound `||w|| = sqrt(duals @ K @ duals)`. `|constant|` makes `K` positive semidefinite."""
    squares = 4 * _kernel_error(model) * abs(model.duals).sum(axis=1) ** 2
    count = len(model.vectors)
    for rows in np.array_split(np.arange(count), 1 + (count**2 >> 22)):
        gram = _kernel(model, model.vectors[rows], abs(model.constant), model.degree)
        squares += ((model.duals[:, rows] @ gram) * model.duals).sum(axis=1)
    return np.sqrt(squares) * _UP
