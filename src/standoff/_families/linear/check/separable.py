"""Replaying a certificate of Gaussian naive Bayes. Its format is in `pieces`.

The branches must cover every case. At each leaf, with multipliers `m >= 0`, the greatest value of
`m @ margins` must be below 0, or that of `m @ margins - cost` below minus the radius's cost. Both
separate by column. Only the pieces are shared with the solver: the scores, their rounding errors
and the maxima are worked out here.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import numpy as np

from standoff._core.roundoff import DOUBLE
from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._families.linear.check.second_order import SecondOrderChecker
from standoff._families.linear.form import GaussianScores, SecondOrderModel
from standoff._families.linear.pieces import LEAF, Pieces, Ranges
from standoff._search.certificates import Proof
from standoff._search.task import UNKNOWN, Task

_Leaf = tuple[np.ndarray, np.ndarray, int, np.ndarray]  # its ranges, its target, its multipliers


class _Malformed(Exception):
    """The proof is no set of whole trees."""


class SeparableChecker:
    def __init__(self, form: SecondOrderModel, rules: Rules, workers: Workers) -> None:
        assert isinstance(form.scores, GaussianScores)
        self.form, self.scores, self.rules, self.workers = form, form.scores, rules, workers
        self.pieces = Pieces(form, rules)
        # The relative error of any sum here: over a piece's terms, the classes and the columns.
        self.ours = 2 * (len(self.pieces.column) + sum(self.scores.means.shape) + 16) * DOUBLE

    @cached_property
    def _second_order(self) -> SecondOrderChecker:
        return SecondOrderChecker(self.form, self.rules.with_blanks_fixed(), self.workers)

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        """Say for each row whether its proof shows that no perturbation under `lower` flips it."""
        holds, has_trees = task.labels == task.target, np.array([len(p[0]) > 0 for p in proofs])
        # The first release proved these models by Taylor's theorem, and wrote no trees.
        if len(rows := np.flatnonzero(~holds & ~has_trees & (lower <= self.rules.least_fill_cost))):
            holds[rows] = self._second_order.holds(task.part(rows), lower[rows], [])
        rows = np.flatnonzero(~holds & has_trees)
        for block in np.array_split(rows, 1 + (len(rows) * len(self.pieces.column) >> 18)):
            ranges = self.pieces.ranges(task.part(block))
            for at in np.flatnonzero(lower[block] <= self.pieces.overflow_sizes(ranges)):
                row, own = block[at], Ranges(*(values[at] for values in ranges))
                holds[row] = self._row_holds(task, row, own, lower[row], proofs[row])
        return holds

    @np.errstate(all="ignore")  # a NaN fails every test
    def _row_holds(self, task: Task, row: int, ranges: Ranges, radius: float, proof: Proof) -> bool:
        label, classes = task.labels[row], np.arange(len(self.form.classes))
        scores, errors = self._scores(task.rows[row], ranges.base)
        leaves = self._leaves(proof, ranges, label, task.target)
        try:
            while some := list(islice(leaves, 1 + (1 << 16) // len(ranges.near))):
                low, high, targets, multipliers = map(np.array, zip(*some, strict=True))
                # Spread the multipliers over the classes. The target gets their sum.
                is_target = classes == targets[:, None]
                beaten = ~is_target & ((classes == label) | (task.target != UNKNOWN))
                against = np.zeros(beaten.shape)
                against[beaten] = multipliers.ravel()
                total = against.sum(axis=1, keepdims=True)
                against /= np.where(total > 0, total, 1)  # so that no product underflows
                own = is_target * against.sum(axis=1, keepdims=True)
                margins = own @ (scores + errors) - against @ (scores - errors)
                refuted = self._refuted(ranges, radius, (low, high), margins, total)
                if not (refuted.all() and (multipliers >= 0).all()):
                    return False
        except _Malformed:
            return False
        return True

    def _scores(self, row: np.ndarray, base: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores, and bounds on their errors: (power of the step, class, piece)."""
        pieces, form = self.pieces, self.form
        piece, feature = pieces.term_piece, pieces.term_feature
        offset, error_offset = (values[0, feature] for values in pieces.offsets(row[None]))
        precision, rounding = (
            pieces.precisions[:, feature],
            self.scores.rounding * form.error_factor,
        )
        # Along a piece a whitened feature is `z + dz s`, and the pipeline's error `e + de s`.
        z = precision * (offset + pieces.term_slope * base[piece] - pieces.means[:, feature])
        dz = precision * pieces.term_slope * pieces.direction[piece]
        e = precision * (error_offset + pieces.term_error * abs(base[piece]))
        de = precision * pieces.term_error
        square = np.array([z * z, 2 * z * dz, dz * dz])
        cross = np.array([abs(z) * e, abs(z) * de + abs(dz) * e, abs(dz) * de])
        drift = 2 * cross + np.array([e * e, 2 * e * de, de * de])
        error = rounding * square + (0.5 + rounding) * drift
        error += self.ours * (1 + 2 * rounding) * (abs(square) + drift)
        scores, errors = np.zeros((2, 3, len(z), len(base)))
        firsts = np.flatnonzero(np.diff(piece, prepend=-1))
        scores[..., piece[firsts]] = np.add.reduceat(square, firsts, axis=2) / -2
        errors[..., piece[firsts]] = np.add.reduceat(error, firsts, axis=2)
        scores[0, :, -1] += self.scores.intercepts
        errors[0, :, -1] += rounding * self.scores.intercept_sizes + form.slack / 2
        errors[0, :, -1] += self.ours * abs(self.scores.intercepts)
        return scores, errors

    def _leaves(self, proof: Proof, ranges: Ranges, label: int, fixed: int) -> Iterator[_Leaf]:
        pieces, classes = self.pieces, len(self.form.classes)
        steps, weights = iter(proof[0].tolist()), iter(proof[1].tolist())
        targets = [c for c in range(classes) if c != label] if fixed == UNKNOWN else [fixed]
        count = 1 if fixed == UNKNOWN else classes - 1
        for target in targets:
            waiting = [(ranges.near, ranges.far)]
            while waiting:
                (low, high), step = waiting.pop(), next(steps, None)
                taken = list(islice(weights, wanted := count if step == LEAF else 1))
                if step is None or not LEAF <= step < 2 * len(low) or len(taken) < wanted:
                    raise _Malformed
                if step == LEAF:
                    yield low, high, target, np.array(taken)
                    continue
                (piece, side), cut = divmod(step, 2), taken[0]
                if not cut >= 0:
                    raise _Malformed
                start, end = pieces.starts[pieces.column[piece] :][:2]
                first_high, second_low, second_high = high.copy(), low.copy(), high.copy()
                first_high[piece + 1 : end] = second_high[start:piece] = -1
                first_high[piece] = min(high[piece], cut)
                second_low[piece] = max(
                    low[piece], np.floor(cut) + 1 if pieces.integer[piece] else cut
                )
                children = [(low, first_high), (second_low, second_high)]
                waiting += [children[1 - side], children[side]]

    def _refuted(
        self,
        ranges: Ranges,
        radius: float,
        box: tuple[np.ndarray, np.ndarray],
        margins: np.ndarray,
        total: np.ndarray,
    ) -> np.ndarray:
        """Say for each leaf that it has no flip.

        `total * margins` is `m @ margins`, as (power of the step, leaf, piece).
        """
        low, high = box
        norm, starts, power = (
            self.rules.norm,
            self.pieces.starts[:-1],
            1 + (self.rules.norm == "l2"),
        )
        most = np.ceil(radius) - 1 if norm == "l0" else radius**power
        most = most * (1 + 4 * self.ours) + 1e-300
        # A column may spend what the others leave at their cheapest.
        spare = np.full(low.shape, most)
        if norm != "linf":
            cheapest = np.where(low <= high, ranges.fixed + (ranges.rate * low) ** power, np.inf)
            cheapest = np.minimum.reduceat(cheapest, starts, axis=1)
            others = cheapest.sum(axis=1, keepdims=True) - cheapest
            spare -= np.where(np.isnan(others), 0.0, others.clip(max=1e300))[:, self.pieces.column]
        reach = np.where(ranges.rate > 0, spare.clip(0) ** (1 / power) / ranges.rate, np.inf)
        high = np.where(ranges.fixed <= spare, np.minimum(high, reach), -1.0)
        high = np.where(self.pieces.integer, np.floor(high), high)
        refuted = ~np.logical_or.reduceat(low <= high, starts, axis=1).all(axis=1)
        if norm != "linf" and radius < np.inf:
            net = margins * total
            net[0] -= ranges.fixed
            net[power] -= ranges.rate**power
            refuted |= self._greatest(net, low, high) < -most
        return refuted if refuted.all() else refuted | (self._greatest(margins, low, high) < -1e-99)

    def _greatest(self, quadratics: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Maximise each piece's quadratic, take the best of each column, and add them up."""
        a, b, c = quadratics
        vertex = np.where(c < 0, -b / (2 * c), low)
        steps = [
            np.where(self.pieces.integer, near(vertex), vertex) for near in (np.floor, np.ceil)
        ]
        steps = np.clip([low, high, *steps], low, high)
        values = np.where(low <= high, (a + steps * (b + steps * c)).max(axis=0), -np.inf)
        return np.maximum.reduceat(values, self.pieces.starts[:-1], axis=1).sum(axis=1)
