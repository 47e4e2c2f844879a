"""Proving a second-order bound again, with arithmetic of its own.

Let `J` be the Jacobian of the preprocessing, and `e` bound the length of its rounding error. Within
the radius `r` the features `u` move by at most `reach = ||J|| r + e`, and a margin `g` is at most

    g(u) + ||J grad g(u)||_q r + ||grad g(u)||_2 e + remainder + the scores' rounding error.

The certificate is the radius. It may add a multiplier of the S-lemma for each class of a Gaussian
model, or list the one-vs-one scores of a kernel whose remainder is to start from their Hessian.

This reads only the form's stored numbers, and calls none of its methods. Each allowance for
rounding is smaller than the solver's, so that a difference in the last digits fails no proof.
"""

from collections.abc import Iterator
from functools import cache
from math import comb
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammainc

from standoff._core.roundoff import DOUBLE
from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._domains.table import dense
from standoff._families.linear.form import GaussianScores, KernelScores, SecondOrderModel
from standoff._search.certificates import Proof
from standoff._search.task import UNKNOWN, Task

_UP = 1 + 5e-10  # covers the rounding of a norm
_MOST_AXES, _MOST_FEATURES = 5000, 128  # beyond these, no proof has a multiplier, or a Hessian

# Two classes a row, and a bound on the first one's margin over the second.
_Margins = Iterator[tuple[Any, Any, np.ndarray]]


class _Ball(NamedTuple):
    """Some rows' features, and how far they can move."""

    u: np.ndarray
    radius: np.ndarray
    reach: np.ndarray
    error: np.ndarray
    rises: np.ndarray  # how far each column may, in units of its scale
    falls: np.ndarray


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
        self.longest, self._curvature = longest, cache(self._gaussian_curvature)
        self._has_axes = len(form.classes) * len(self.columns) <= _MOST_AXES
        self._spectrum = cache(self._gaussian_spectrum)
        self._has_hessians = max(jacobian.shape) <= _MOST_FEATURES
        if self._has_hessians:
            self._dense = jacobian.toarray()
            self._stretch = np.linalg.norm(abs(self._dense), 2) ** 2
        if isinstance(form.scores, KernelScores) and rules.norm != "l0":
            self._rkhs_norms = _rkhs_norms(form.scores)

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        """Say for each row whether no perturbation under `lower` flips it."""
        if task.norm == "l0":
            return (task.labels == task.target) | (lower <= 1)
        form = self.form
        per_row = len(form.examples) + 2 * len(form.score_map) * max(form.inputs.matrix.shape)
        blocks = self.workers.slices(len(lower), (1 << 21) // (per_row + len(form.classes) ** 2))
        safe = self.workers.map(
            lambda rows: self._is_safe(task.part(rows), lower[rows], proofs[rows]), blocks
        )
        return (task.labels == task.target) | np.concatenate(safe)

    @np.errstate(all="ignore")
    def _is_safe(self, task: Task, radius: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        form, rules, rows, (low, high) = self.form, task.rules, task.rows, task.limits
        inputs, rule, everyone = form.inputs, form.decision_rule, np.arange(len(rows))
        error = np.linalg.norm(abs(rows) @ inputs.errors + inputs.error_offset, axis=1) * _UP
        error += self.error_rate * radius
        u, reach = rows @ inputs.matrix + inputs.offset, self.lipschitz * radius + error
        rises, falls = ((room / rules.scale)[:, self.columns] for room in (high - rows, rows - low))
        ball = _Ball(u, radius, reach, error, rises, falls)
        if isinstance(form.scores, GaussianScores):
            margins = self._gaussian_margins(form.scores, task, ball, proofs)
        else:
            margins = self._kernel_margins(form.scores, ball, proofs)
        # `upper[i, a, b]` bounds the margin of class `a` over class `b`.
        upper = np.zeros((len(rows), rule.classes, rule.classes))
        for above, below, bound in margins:
            upper[everyone, above, below] = bound + form.slack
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

    def _first_order(self, gradient: np.ndarray, ball: _Ball) -> tuple[np.ndarray, ...]:
        """Return the slopes that no limit blocks, what they can gain, and what rounding can."""
        slopes = gradient @ self.jacobian.T
        room = np.where(slopes > 0, ball.rises, ball.falls)
        slopes = np.where(room > 0, slopes, 0.0)
        if self.norm == "linf":
            gain = (abs(slopes) * np.minimum(room, ball.radius[:, None])).sum(axis=1)
        else:
            gain = np.linalg.norm(slopes, 2 if self.norm == "l2" else np.inf, axis=1) * ball.radius
        return slopes, gain * _UP, np.linalg.norm(gradient, axis=1) * ball.error * _UP

    def _on_unit_ball(self, hessian: Any, top: float, rounding: float) -> float:
        """Bound `d @ H @ d`, given the top eigenvalue of `H`."""
        count, diagonal = len(self.columns), hessian.diagonal()
        if self.norm == "linf":
            discs = _gershgorin(hessian)
            return max(0.0, min(count * top, discs[discs > 0].sum())) + count * rounding / 2
        if self.norm == "l1" and not sparse.issparse(hessian):
            top = min(top, max(diagonal.max(), abs(hessian - np.diag(diagonal)).max()))
        return max(0.0, top) + rounding

    def _gaussian_margins(
        self, model: GaussianScores, task: Task, ball: _Ball, proofs: list[Proof]
    ) -> _Margins:
        u, radius, reach, error = ball[:4]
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
        multipliers = np.array([w if len(w) == classes else np.zeros(classes) for _, w in proofs])
        for c in range(classes):
            pair = (c, task.labels) if task.target == UNKNOWN else (task.target, c)
            above, below, _ = np.broadcast_arrays(*pair, everyone)
            a, b = (above, everyone), (below, everyone)
            slopes, gain, drift = self._first_order(gradients[a] - gradients[b], ball)
            curvature = np.array([*map(self._curvature, above.tolist(), below.tolist())])
            gain += curvature * radius**2 / 2
            uses = (multipliers[:, c] > 0) & (above != below) & self._has_axes
            for other in np.unique(below[uses]).tolist():
                at = uses & (below == other)
                own = self._s_lemma(
                    int(above[0]), other, slopes[at], multipliers[at, c], radius[at]
                )
                gain[at] = np.fmin(gain[at], own)
            yield above, below, values[a] - values[b] + slack[a] + slack[b] + gain + drift

    def _s_lemma(
        self, above: int, below: int, slopes: np.ndarray, mu: np.ndarray, radius: np.ndarray
    ) -> np.ndarray:
        """Bound `g @ d + d @ H @ d / 2` by `(g @ inverse(mu - H) @ g + mu ||d||^2) / 2`."""
        _, rounding, eigenvalues, axes = self._spectrum(above, below)
        gaps, length = mu[:, None] - (eigenvalues + rounding), self.longest * radius
        bound = (((slopes @ axes) ** 2 / gaps).sum(axis=1) + mu * length**2) / 2
        bound += 5e-10 * np.linalg.norm(slopes, axis=1) * length  # the axes are rounded
        return np.where((gaps > 0).all(axis=1), bound * _UP, np.inf)

    def _gaussian_hessian(self, above: int, below: int) -> tuple[Any, float]:
        """Return that of one class's margin over another, and its eigenvalues' rounding error."""
        assert isinstance(self.form.scores, GaussianScores)
        a, b = (self.jacobian @ self.form.scores.whitenings[c] for c in (above, below))
        return b @ b.T - a @ a.T, 5e-10 * max((a * a).sum(), (b * b).sum())

    def _gaussian_spectrum(
        self, above: int, below: int
    ) -> tuple[Any, float, np.ndarray, np.ndarray]:
        if above > below:
            hessian, rounding, eigenvalues, axes = self._spectrum(below, above)
            return -hessian, rounding, -eigenvalues, axes
        hessian, rounding = self._gaussian_hessian(above, below)
        return dense(hessian), rounding, *np.linalg.eigh(dense(hessian))

    def _gaussian_curvature(self, above: int, below: int) -> float:
        if above == below:
            return 0.0
        if self._has_axes:
            hessian, rounding, tops, _ = self._spectrum(above, below)
        else:
            hessian, rounding = self._gaussian_hessian(above, below)
            tops = _gershgorin(hessian) if sparse.issparse(hessian) else np.linalg.eigvalsh(hessian)
        return self._on_unit_ball(hessian, tops.max(), rounding)

    def _kernel_margins(self, model: KernelScores, ball: _Ball, proofs: list[Proof]) -> _Margins:
        """Yield both sides of each one-vs-one classifier."""
        u, degree, pairs = ball.u - model.origin, model.degree, self.form.decision_rule.pairs
        length, step = np.linalg.norm(u, axis=1) * _UP, model.gamma**0.5 * ball.reach
        kernel, t = _kernel(model, u, model.constant, degree), 2 * step**2
        values = kernel @ model.duals.T + model.intercepts
        # The kernel's derivative in `v @ u`, and the remainder of its feature map.
        derivative, remainder = 2 * model.gamma * kernel, 3**0.5 * step**2
        if degree:
            derivative = degree * model.gamma * _kernel(model, u, model.constant, degree - 1)
            base = np.hypot(model.gamma**0.5 * length, abs(model.constant) ** 0.5)
            terms = [comb(degree, j) * base ** (degree - j) * step**j for j in range(2, degree + 1)]
            remainder, from_third = sum(terms), sum(terms[1:])
        kernel_error = 8 * _kernel_error(model, length + ball.reach)
        listed = [set(steps.tolist()) for steps, _ in proofs]
        for p, classes in enumerate(pairs if len(pairs) else np.array([[1, 0]])):
            used, norm = model.duals[p] != 0, self._rkhs_norms[p]
            duals, intercept = model.duals[p, used], model.intercepts[p]
            value, weights = values[:, p], derivative[:, used] * duals
            gradient = weights @ model.vectors[used]
            if not degree:
                gradient -= weights.sum(axis=1)[:, None] * u
            rounding = kernel_error * abs(duals).sum() + 8 * DOUBLE * abs(intercept)
            quadratic, square, cubic = (
                np.full((2, len(u)), np.inf),
                np.zeros(len(u)),
                np.full(len(u), np.inf),
            )
            for i in range(len(u) if self._has_hessians and degree != 1 else 0):
                if p in listed[i]:
                    row = _Ball(*(part[i] for part in ball))
                    quadratic[:, i], square[i], cubic[i] = self._kernel_hessian(model, p, row)
            if not degree:
                # Times `exp(t / 2)`, the score is `intercept * exp(t / 2)` and a power series. Its
                # terms are orthogonal parts of `w`, and `exp(t) gammainc(n, t)` is the squared
                # length of the feature map's terms from order `n` up.
                rest = (
                    norm**2
                    - (value - intercept) ** 2
                    - (gradient**2).sum(axis=1) / (2 * model.gamma)
                )
                rest = np.maximum(rest, 0) + 8 * rounding * abs(duals).sum()
                from_second = np.sqrt(rest * np.exp(t) * gammainc(2, t) * _UP)
                rest = np.maximum(rest - square / (8 * model.gamma**2), 0)
                cubic = np.fmin(cubic, np.sqrt(rest * np.exp(t) * gammainc(3, t) * _UP))
            for side, sign in enumerate((1, -1)):
                linear = sign * value + sum(self._first_order(sign * gradient, ball)[1:])
                if degree:
                    refined = linear + quadratic[side] + norm * from_third + rounding
                else:
                    refined = linear + np.fmin(from_second, quadratic[side] + cubic)
                    refined += max(sign * intercept, 0) * np.expm1(t / 2) + 2 * (1 + t) * rounding
                    refined *= np.where(refined < 0, np.exp(-t / 2), 1)
                bound = np.fmin(linear + norm * remainder, refined)
                yield classes[side], classes[1 - side], bound + rounding * self.form.error_factor

    def _kernel_hessian(self, model: KernelScores, p: int, row: _Ball) -> tuple[Any, float, float]:
        """Expand one score of one row as `sum c_i h(a_i @ e)`, for a move `e` of the features.

        Return bounds on the second-order term and on its negative; the Hessian's squared Frobenius
        norm; and for the RBF kernel under L1, a bound on all the later terms.
        """
        u, duals, degree = row.u - model.origin, model.duals[p], model.degree
        duals, vectors = duals[duals != 0], model.vectors[duals != 0]
        if degree:
            a = model.gamma * vectors
            c = duals * degree * (degree - 1) * (a @ u + model.constant) ** (degree - 2)
        else:
            a = 2 * model.gamma * (vectors - u)
            c = duals * np.exp(-model.gamma * ((vectors - u) ** 2).sum(axis=1))
        up = _UP + (not degree) * 4 * _kernel_error(model, np.sqrt(u @ u))
        squares, in_features = (a * a).sum(axis=1), a.T @ (c[:, None] * a)
        hessian, size = self._dense @ in_features @ self._dense.T, abs(c) @ squares * up
        if not np.isfinite(hessian).all():
            return np.inf, 0.0, np.inf
        eigenvalues, rounding = np.linalg.eigvalsh(hessian), 5e-10 * size * self._stretch
        # Where two columns each move one way only, an entry of the wrong sign adds nothing.
        way, sides = 1 * (row.rises > 0) - (row.falls > 0), []
        for own, top in ((hessian, eigenvalues[-1]), (-hessian, -eigenvalues[0])):
            idle = (own * way * way[:, None] < 0) & ~np.eye(len(way), dtype=bool)
            sides.append(self._on_unit_ball(own * ~idle, top, rounding))
        quadratic, later = (
            np.array(sides) * row.radius**2 / 2 + size * row.error * row.reach,
            np.inf,
        )
        if self.norm == "l1" and not degree:
            # They are at most `exp(|z|) |z|^3 / 6` each, and a norm is greatest at a corner.
            z, drift = abs(a @ self._dense.T) * row.radius, np.sqrt(squares.max()) * row.error
            cubes = (abs(c) + 1e-300 * abs(duals)) @ (z * z * z)
            root = np.cbrt(cubes.max()) + np.cbrt(abs(duals).sum()) * drift
            later = np.exp((z.max() + drift) * up) * (root * up) ** 3 / 6
        return quadratic, (in_features**2).sum(), later


def _gershgorin(hessian: Any) -> np.ndarray:
    """Return the right ends of the discs that hold the eigenvalues."""
    return hessian.diagonal() + (abs(hessian).sum(axis=1) - abs(hessian.diagonal()))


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
