"""A second-order lower bound for smooth scores, by Taylor's theorem and Hölder's inequality.

Let `g` be one score's margin over another, and `q` the dual norm. For `||d|| <= r`,

    g(x + d)  <=  g(x) + ||grad g(x)||_q r + remainder(r) + rounding error.

A radius is safe if the margins that stay below 0 keep the label. Each kind of score then has a
`refined` bound, which costs more, and the lesser of the two counts. The certificate is the radius,
and what the refinement chose: a multiplier for each margin of a Gaussian, or the one-vs-one scores
of a kernel whose Hessians it took.
"""

from collections.abc import Callable
from functools import cache, cached_property
from math import comb
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammainc

from standoff._domains.rules import Rules
from standoff._domains.table import dense
from standoff._families.linear.decision_rule import DecisionRule
from standoff._families.linear.form import GaussianScores, KernelScores, SecondOrderModel
from standoff._preprocess.jacobian import Jacobian
from standoff._search.certificates import NO_PROOF, Proof
from standoff._search.radius import largest_safe_radius
from standoff._search.stopping import PAST_BUDGET
from standoff._search.task import UNKNOWN, Task

_DUAL_ORDERS = {"l2": 2, "l1": np.inf, "linf": 1}
_SAFETY = 3.0  # times the rounding error, so that the checker's own arithmetic agrees
_MOST_HESSIAN_FEATURES = (
    128  # a kernel's Hessian is new at each row, so a larger one costs too much
)


class Margins(NamedTuple):
    """Some rows' margins, each the score `above` less the score `below`: (rows, margins, ...)."""

    task: Task
    features: np.ndarray
    magnitudes: np.ndarray
    above: np.ndarray
    below: np.ndarray
    values: np.ndarray
    lengths: np.ndarray  # of the gradients in the features
    slopes: np.ndarray  # the gradients in the perturbation, with 0 where a limit is in the way


class Terms(NamedTuple):
    """The parts of the bound at some radii: (rows, margins), or (rows, 1)."""

    radius: np.ndarray
    reach: np.ndarray  # how far the features move
    drift: np.ndarray  # the part of that which is rounding error
    constant: np.ndarray
    linear: np.ndarray
    remainder: np.ndarray
    errors: np.ndarray


Refined = tuple[Callable[[Terms], np.ndarray], list[Proof]]


def _on_unit_ball(hessian: Any, top: float, slack: float, norm: str) -> float:
    """Bound `d @ H @ d / 2`, given a bound on the top eigenvalue, and `slack` on its error."""
    diagonal, count = hessian.diagonal(), hessian.shape[0]
    if norm == "linf":
        discs = abs(hessian).sum(axis=1) + 2 * np.minimum(diagonal, 0)  # Gershgorin's
        top = min(top * count, discs.clip(0).sum()) + slack * count
    elif norm == "l1" and not sparse.issparse(hessian):
        top = min(top, max(diagonal.max(), abs(np.triu(hessian, 1)).max()))
    return float(max(top, 0.0) + slack) / 2


class GaussianExpansion:
    """A margin is quadratic, so its remainder is `d @ H @ d / 2` for a constant Hessian `H`."""

    def __init__(self, scores: GaussianScores, jacobian: Jacobian) -> None:
        self.scores, self.jacobian, self.terms = scores, jacobian, scores.means.size
        self.curvatures = np.vectorize(cache(self._curvature))
        self._keeps_axes = len(scores.means) * len(jacobian.columns) <= 5000
        self._spectrum = cache(self._decompose)

    def gradients(self, points: np.ndarray) -> np.ndarray:
        pairs = zip(self.scores.means, self.scores.whitenings, strict=True)
        return np.stack([-((points - m) @ w) @ w.T for m, w in pairs], axis=1)

    def remainders(self, _: np.ndarray, reach: np.ndarray, drift: np.ndarray) -> np.ndarray:
        """Bound what the features' rounding error, of length `drift`, adds to each score's."""
        return self.scores.frobenius_norms**2 * (drift * reach)[:, None]

    def _hessian(self, above: int, below: int) -> tuple[Any, float]:
        """Return it with a bound on the rounding error of its eigenvalues."""
        first, second = (
            self.jacobian.directions @ self.scores.whitenings[c] for c in (above, below)
        )
        hessian = second @ second.T - first @ first.T
        slack = 1e-9 * max((first * first).sum(), (second * second).sum())
        return dense(hessian) if self._keeps_axes else hessian, slack

    def _decompose(self, above: int, below: int) -> tuple[Any, float, np.ndarray, np.ndarray]:
        """Return the Hessian and its slack, its eigenvalues, and their axes."""
        if above < below:
            hessian, slack, values, axes = self._spectrum(below, above)
            return -hessian, slack, -values, axes
        hessian, slack = self._hessian(above, below)
        return hessian, slack, *np.linalg.eigh(hessian)

    def _curvature(self, above: int, below: int) -> float:
        if above == below:
            return 0.0
        if self._keeps_axes:
            hessian, slack, values, _ = self._spectrum(above, below)
        else:
            hessian, slack = self._hessian(above, below)
            discs = abs(hessian).sum(axis=1) + 2 * np.minimum(hessian.diagonal(), 0)
            values = discs if sparse.issparse(hessian) else np.linalg.eigvalsh(hessian)
        return _on_unit_ball(hessian, values.max(), slack, self.jacobian.rules.norm)

    def refined(self, m: Margins, _: np.ndarray) -> Refined | None:
        """The S-lemma, which is exact on a Euclidean ball. For any `mu > max(0, eigenvalues)`,

        g @ d + d @ H @ d / 2  <=  (g @ inverse(mu - H) @ g + mu ||d||^2) / 2.
        """
        if not self._keeps_axes:
            return None
        squares, values = np.zeros((2, *m.slopes.shape))  # of the slopes along the axes
        for above, below in set(
            zip(m.above.ravel().tolist(), m.below.ravel().tolist(), strict=True)
        ):
            if above != below:
                at, (_, slack, own, axes) = (
                    (m.above == above) & (m.below == below),
                    self._spectrum(above, below),
                )
                squares[at], values[at] = np.square(m.slopes[at] @ axes), own + slack
        least = values.max(axis=2).clip(0) * (1 + 1e-9) + 1e-100

        def is_too_small(more: np.ndarray) -> np.ndarray:
            """The best `mu` has a maximiser at which the margin is 0."""
            mu = least + more.reshape(least.shape)
            gaps = mu[..., None] - values
            gain = (squares / gaps * (1 + mu[..., None] / gaps)).sum(axis=2) / 2
            return np.ravel(m.values + gain > 0)

        mu = least + largest_safe_radius(is_too_small, least.size).reshape(least.shape)
        gain = (squares / (mu[..., None] - values)).sum(axis=2) / 2
        slope = 1e-9 * np.sqrt(squares.sum(axis=2))  # for the rounding of the axes

        def upper(t: Terms) -> np.ndarray:
            length = self.jacobian.l2_radius * t.radius
            inside = (gain + slope * length + mu * length**2 / 2) * (1 + 1e-9)
            return t.constant + inside + t.remainder + t.errors

        return upper, [(NO_PROOF[0], own) for own in mu]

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

    def __init__(self, scores: KernelScores, rule: DecisionRule, jacobian: Jacobian) -> None:
        self.scores, self.rule, self.jacobian = scores, rule, jacobian
        self.pairs = rule.pairs if len(rule.pairs) else np.array([[1, 0]])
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
        if self.scores.degree:
            return self._powers_from(2, lengths, reach[:, None]) * self._rkhs_norms
        return np.sqrt(3) * self.scores.gamma * reach[:, None] ** 2 * self._rkhs_norms

    def _powers_from(self, first: int, lengths: np.ndarray, reach: np.ndarray) -> np.ndarray:
        k, step = self.scores, np.sqrt(self.scores.gamma) * reach
        base, powers = np.sqrt(k.gamma * lengths**2 + abs(k.constant)), range(first, k.degree + 1)
        return sum((comb(k.degree, j) * base ** (k.degree - j) * step**j for j in powers), 0 * step)

    def refined(self, m: Margins, in_doubt: np.ndarray) -> Refined | None:
        """Take the Hessian of the scores that matter, so that the remainder starts at third order.

        For the RBF kernel, expand `f(u + e) exp(t / 2)`, where `t = 2 gamma ||e||^2`. That is
        `b exp(t / 2)` plus a power series in `e` whose terms are orthogonal parts of `w`. So those
        from order `n` up add at most what is left of `||w||`, times `sqrt(sum t^j / j!, j >= n)`.
        """
        k, count, task = self.scores, len(self.pairs), m.task
        if k.degree == 1:
            return None
        own = task.labels[:, None, None] if task.target == UNKNOWN else task.target
        chosen = (in_doubt[:, :count] & in_doubt[:, count:]) & (self.pairs == own).any(axis=-1)
        chosen &= max(self.jacobian.directions.shape) <= _MOST_HESSIAN_FEATURES
        found = np.full((6, len(chosen), 2, count), np.inf)
        low, high = self.jacobian.limits(task)
        ways = 1.0 * (high > 0) - (low < 0)  # 0 for a column that can move both ways
        for row, pair in zip(*np.nonzero(chosen), strict=True):
            found[:, row, :, pair] = self._second_order(m.features[row] - k.origin, ways[row], pair)
        curvature, size, square, cubic, widest, longest = found.reshape(6, len(chosen), -1)
        norms, totals = np.tile(self._rkhs_norms, 2), np.tile(abs(k.duals).sum(axis=1), 2)
        intercepts = np.append(k.intercepts, -k.intercepts)
        left = norms**2 - (m.values - intercepts) ** 2 - m.lengths**2 / (2 * k.gamma)

        def upper(terms: Terms) -> np.ndarray:
            r, reach, drift, t = *terms[:3], 2 * k.gamma * terms.reach**2
            second, first = curvature * r**2 + size * drift * reach, terms.constant + terms.linear
            if k.degree:
                return (
                    first
                    + second
                    + norms * self._powers_from(3, m.magnitudes, reach)
                    + 2 * terms.errors
                )
            rest = left.clip(0) + 8 * terms.errors * totals
            # The regularised gamma function gives the series' tail with no cancellation.
            tails = [np.exp(t) * gammainc(order, t) * (1 + 1e-9) for order in (2, 3)]
            third = np.sqrt((rest - square / (8 * k.gamma**2)).clip(0) * tails[1])
            cube = (cubic * r + np.cbrt(totals) * longest * drift) ** 3 / 6
            third = np.fmin(third, cube * np.exp(widest * r + longest * drift))
            scaled = first + np.fmin(np.sqrt(rest * tails[0]), second + third)
            scaled += intercepts.clip(0) * np.expm1(t / 2) + 2 * (1 + t) * terms.errors
            return np.maximum(scaled, scaled * np.exp(-t / 2)) + terms.errors

        return upper, [(np.flatnonzero(own).astype(np.int32), NO_PROOF[1]) for own in chosen]

    def _second_order(self, point: np.ndarray, ways: np.ndarray, pair: int) -> np.ndarray:
        """Describe a score's Hessian `H = sum c_i a_i a_i'`, for the score and for its negative.

        Return bounds on `d @ H @ d / 2` over the unit ball and on `||H||`; and `||H||_F^2`. Under
        L1, the RBF's third order is also bounded term by term, since a convex function is greatest
        at a corner: return bounds on `(sum |c_i| |a_i @ d|^3)^(1/3)`, `|a_i @ d|` and `||a_i||`.
        """
        k, norm, used = self.scores, self.jacobian.rules.norm, self.scores.duals[pair] != 0
        duals, error = k.duals[pair, used], 1e-9
        if k.degree:
            axes = k.gamma * k.vectors[used]
            shares = (
                duals * k.degree * (k.degree - 1) * (axes @ point + k.constant) ** (k.degree - 2)
            )
        else:
            axes, error = (
                2 * k.gamma * (k.vectors[used] - point),
                error + k.kernel_error(np.sqrt(point @ point)),
            )
        squares = np.einsum("ij,ij->i", axes, axes)
        if not k.degree:
            shares = duals * np.exp(-squares / (4 * k.gamma))
        hessian = (axes.T * shares) @ axes
        size, square, third = (
            abs(shares) @ squares * (1 + error),
            np.vdot(hessian, hessian),
            [np.inf] * 3,
        )
        if not self.jacobian.is_plain:
            hessian, axes = (
                self._directions @ hessian @ self._directions.T,
                axes @ self._directions.T,
            )
        if not np.isfinite(hessian).all():
            return np.full((6, 2), np.inf)
        if norm == "l1" and not k.degree:
            sizes = abs(axes)
            cubes = (abs(shares) + 1e-300 * abs(duals)) @ (sizes * sizes * sizes)  # for underflow
            third = [
                (1 + error) * v for v in (np.cbrt(cubes.max()), sizes.max(), np.sqrt(squares.max()))
            ]
        values, slack = np.linalg.eigvalsh(hessian), 1e-9 * size * self._stretch
        # The product of two one-way moves has a known sign, so some entries can only do harm.
        signs, sides = np.outer(ways, ways) - np.diag(ways * ways), []
        for sign in (1, -1):
            helpful = np.where(sign * hessian * signs < 0, 0.0, sign * hessian)
            sides.append(_on_unit_ball(helpful, (sign * values).max(), slack, norm))
        return np.array([[own, size, square, *third] for own in sides]).T

    @cached_property
    def _directions(self) -> np.ndarray:
        return dense(self.jacobian.directions)

    @cached_property
    def _stretch(self) -> float:
        return float(np.linalg.norm(abs(self._directions), 2) ** 2)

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
        sides = 1 * (self.pairs.T.reshape(-1, 1) == classes)
        lower = -np.roll(upper, len(self.pairs), axis=1)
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
            else KernelExpansion(form.scores, form.decision_rule, jacobian)
        )
        self._ones = np.ones(form.inputs.matrix.shape[1])
        self._drift_rate = jacobian.rounding_error_slope(self._ones)
        self._lipschitz = jacobian.lipschitz_bound(self._ones)  # of the preprocessing
        if not jacobian.is_plain and max(jacobian.directions.shape) <= 1000:
            spectral_norm = np.linalg.norm(jacobian.directions.toarray(), 2)
            self._lipschitz = jacobian.l2_radius * spectral_norm * (1 + 1e-9)
        per_row = self.expansion.terms + len(form.score_map) * max(form.inputs.matrix.shape)
        self.block_size = 1 + (1 << 21) // per_row

    @np.errstate(over="ignore", invalid="ignore")
    def safe_radii(self, task: Task) -> tuple[np.ndarray, list[Proof]]:
        """Return a radius under which nothing flips each row, and its certificate."""
        if task.norm == "l0":
            return np.ones(len(task.rows)), []
        form, expansion, jacobian, m = self.form, self.expansion, self.jacobian, self._margins(task)
        caps, offsets = jacobian.swap_costs(task), jacobian.rounding_error(task.rows, self._ones)
        curvatures, refined = expansion.curvatures(m.above, m.below), None
        dual_norms = np.linalg.norm(m.slopes, _DUAL_ORDERS[task.norm], axis=2) * (1 + 1e-9)
        box, sizes, room = jacobian.boxes(task), abs(m.slopes), None
        if task.norm == "linf" and np.isfinite([box.low, box.high]).any():  # a column stops there
            room = np.where(m.slopes > 0, box.high[:, None], -box.low[:, None])

        def linear(radii: np.ndarray) -> np.ndarray:
            if refined is None or room is None:
                return dual_norms * radii[:, None]
            return np.einsum("imk,imk->im", sizes, room.clip(max=radii[:, None, None])) * (1 + 1e-9)

        def upper(radii: np.ndarray) -> np.ndarray:
            drift = _SAFETY * (offsets + self._drift_rate * radii)
            reach = self._lipschitz * radii + drift
            errors, remainder = (
                _by_margin(by_score, m.above, m.below, np.add)
                for by_score in (
                    form.scores.errors(m.magnitudes, reach),
                    expansion.remainders(m.magnitudes, reach, drift),
                )
            )
            t = Terms(
                radius=radii[:, None],
                reach=reach[:, None],
                drift=drift[:, None],
                constant=m.values + m.lengths * drift[:, None],
                linear=linear(radii),
                remainder=remainder,
                errors=_SAFETY * (errors * form.error_factor + form.slack),
            )
            bound = t.constant + t.linear + curvatures * t.radius**2 + t.remainder + t.errors
            bound = bound if refined is None else np.fmin(bound, refined[0](t))
            return np.nan_to_num(bound, nan=1e100).clip(-1e100, 1e100)

        def is_safe(radii: np.ndarray) -> np.ndarray:
            return (radii <= caps) & ~expansion.may_flip(task, upper(radii))

        radii = largest_safe_radius(is_safe, len(caps))
        is_open = (task.labels != task.target) & (radii < 0.999 * caps)
        is_open &= radii <= (np.inf if task.budget is None else task.budget * PAST_BUDGET)
        if is_open.any():
            # A refinement seldom doubles the radius, so other margins have no say in it.
            refined = expansion.refined(m, is_open[:, None] & (upper(2 * radii) >= 0))
        if refined is not None:
            radii = np.maximum(radii, largest_safe_radius(is_safe, len(caps)))
        # The factor is room for the checker's own rounding.
        return radii * (1 - 1e-7), [] if refined is None else refined[1]

    def _margins(self, task: Task) -> Margins:
        scores, features = self.form.scores, self.form.inputs.features(task.rows)
        sides = self.expansion.margins(task)
        values = _by_margin(scores.values(features), *sides, np.subtract)
        gradients = _by_margin(self.expansion.gradients(features), *sides, np.subtract)
        slopes = gradients.reshape(values.size, -1) @ self.jacobian.directions.T
        slopes, (low, high) = slopes.reshape(*values.shape, -1), self.jacobian.limits(task)
        slopes *= np.where(slopes > 0, high[:, None] > 0, low[:, None] < 0)
        lengths = np.linalg.norm(gradients, axis=2)
        return Margins(task, features, scores.magnitudes(features), *sides, values, lengths, slopes)


def _by_margin(
    values: np.ndarray, above: np.ndarray, below: np.ndarray, combine: np.ufunc
) -> np.ndarray:
    values = np.concatenate([values, np.zeros_like(values[:, :1])], axis=1)  # the zero score
    everyone = np.arange(len(values))[:, None]
    return combine(values[everyone, above], values[everyone, below])
