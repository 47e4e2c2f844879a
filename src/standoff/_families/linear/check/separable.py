"""Replaying a certificate of Gaussian naive Bayes. Its format is in `pieces`.

The branches must cover every case. At each leaf, with multipliers `m >= 0`, the greatest value of
`m @ margins` must be below 0, or that of `m @ margins - cost` below minus the radius's cost. Both
separate by column. Only the pieces are shared with the solver: the scores, their rounding errors
and the maxima are worked out here.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from standoff._core.roundoff import DOUBLE
from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._families.linear.check.second_order import SecondOrderChecker
from standoff._families.linear.form import GaussianScores, SecondOrderModel
from standoff._families.linear.pieces import LEAF, Pieces, Ranges
from standoff._search.certificates import Proof
from standoff._search.task import UNKNOWN, Task


class _Leaves(NamedTuple):
    """Each field has a line for each leaf."""

    row: np.ndarray
    low: np.ndarray
    high: np.ndarray
    target: np.ndarray
    multipliers: np.ndarray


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
        # A proof without trees is a second-order bound, which holds only while no blank changes.
        if len(rows := np.flatnonzero(~holds & ~has_trees & (lower <= self.rules.least_fill_cost))):
            holds[rows] = self._second_order.holds(
                task.part(rows), lower[rows], [proofs[k] for k in rows]
            )
        rows, terms = np.flatnonzero(~holds & has_trees), len(self.pieces.term_piece)
        for block in np.array_split(rows, 1 + (len(rows) * terms * len(self.form.classes) >> 15)):
            if len(block):
                own = [proofs[row] for row in block]
                holds[block] = self._trees_hold(task.part(block), lower[block], own)
        return holds

    @np.errstate(all="ignore")  # a NaN fails every test
    def _trees_hold(self, task: Task, radius: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        ranges, classes = self.pieces.ranges(task), np.arange(len(self.form.classes))
        scores, errors = self._scores(task.rows, ranges.base)
        most, least = scores + errors, scores - errors
        holds = radius <= self.pieces.overflow_sizes(ranges)
        every = chain(
            *(self._leaves(task, row, ranges, proof, holds) for row, proof in enumerate(proofs))
        )
        while some := list(islice(every, 1 + (1 << 16) // most[0, 0].size)):
            leaves = _Leaves(*map(np.array, zip(*some, strict=True)))
            # Spread the multipliers over the classes, with a sum of 1 so that nothing underflows.
            row, is_target = leaves.row, classes == leaves.target[:, None]
            beaten = ~is_target & ((classes == task.labels[row, None]) | (task.target != UNKNOWN))
            against = np.zeros(beaten.shape)
            against[beaten] = leaves.multipliers.ravel()
            total = against.sum(axis=1, keepdims=True)
            against /= np.where(total > 0, total, 1)
            margins = most[:, row, leaves.target] * against.sum(axis=1, keepdims=True)
            for c in classes:
                margins[:, beaten[:, c]] -= (
                    against[beaten[:, c], c, None] * least[:, row[beaten[:, c]], c]
                )
            refuted = self._refuted(leaves, ranges, radius[row], margins, total)
            holds[row[~(refuted & (leaves.multipliers >= 0).all(axis=1))]] = False
        return holds

    def _scores(self, rows: np.ndarray, base: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores, and bounds on their errors: (power of the step, row, class, piece)."""
        pieces, form = self.pieces, self.form
        piece, feature = pieces.term_piece, pieces.term_feature
        offset, error_offset = (values[:, None, feature] for values in pieces.offsets(rows))
        precision, rounding = (
            pieces.precisions[:, feature],
            self.scores.rounding * form.error_factor,
        )
        # Along a piece a whitened feature is `z + dz s`, and the pipeline's error `e + de s`.
        value = base[:, None, piece]
        z = precision * (offset + pieces.term_slope * value - pieces.means[:, feature])
        e = precision * (error_offset + pieces.term_error * abs(value))
        dz = np.broadcast_to(precision * pieces.term_slope * pieces.direction[piece], z.shape)
        de = precision * pieces.term_error + np.zeros(z.shape)
        square = np.array([z * z, 2 * z * dz, dz * dz])
        cross = np.array([abs(z) * e, abs(z) * de + abs(dz) * e, abs(dz) * de])
        drift = 2 * cross + np.array([e * e, 2 * e * de, de * de])
        error = rounding * square + (0.5 + rounding) * drift
        error += self.ours * (1 + 2 * rounding) * (abs(square) + drift)
        scores, errors = np.zeros((2, 3, *z.shape[:2], base.shape[1]))
        firsts = np.flatnonzero(np.diff(piece, prepend=-1))
        scores[..., piece[firsts]] = np.add.reduceat(square, firsts, axis=3) / -2
        errors[..., piece[firsts]] = np.add.reduceat(error, firsts, axis=3)
        scores[0, ..., -1] += self.scores.intercepts
        errors[0, ..., -1] += rounding * self.scores.intercept_sizes + form.slack / 2
        errors[0, ..., -1] += self.ours * abs(self.scores.intercepts)
        return scores, errors

    def _leaves(
        self, task: Task, row: int, ranges: Ranges, proof: Proof, holds: np.ndarray
    ) -> Iterator[tuple[Any, ...]]:
        """Walk a row's trees. If they are not whole, mark that in `holds`."""
        pieces, classes = self.pieces, len(self.form.classes)
        steps, weights = iter(proof[0].tolist()), iter(proof[1].tolist())
        count = 1 if task.target == UNKNOWN else classes - 1
        for target in range(classes):
            is_wanted = target != task.labels[row] and task.target in (UNKNOWN, target)
            waiting = [(ranges.near[row], ranges.far[row])] * bool(is_wanted)
            while waiting:
                (low, high), step = waiting.pop(), next(steps, LEAF - 1)
                taken = list(islice(weights, wanted := count if step == LEAF else 1))
                if not (LEAF <= step < 2 * len(low) and len(taken) == wanted and taken[0] >= 0):
                    holds[row] = False
                    return
                if step == LEAF:
                    yield row, low, high, target, taken
                    continue
                (piece, side), cut = divmod(step, 2), taken[0]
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
        leaves: _Leaves,
        ranges: Ranges,
        radius: np.ndarray,
        margins: np.ndarray,
        total: np.ndarray,
    ) -> np.ndarray:
        """Say for each leaf that it has no flip.

        `total * margins` is `m @ margins`, as (power of the step, leaf, piece).
        """
        norm, starts, low, high = self.rules.norm, self.pieces.starts[:-1], leaves.low, leaves.high
        fixed, rate, power = ranges.fixed[leaves.row], ranges.rate[leaves.row], 1 + (norm == "l2")
        most = np.ceil(radius) - 1 if norm == "l0" else radius**power
        most = most * (1 + 4 * self.ours) + 1e-300
        spare = most[:, None]
        if norm != "linf":  # a column may spend what the others leave at their cheapest
            cheapest = np.where(low <= high, fixed + (rate * low) ** power, np.inf)
            cheapest = np.minimum.reduceat(cheapest, starts, axis=1).clip(max=1e300)
            spare = spare - (cheapest.sum(axis=1, keepdims=True) - cheapest)[:, self.pieces.column]
        reach = np.where(rate > 0, spare.clip(0) ** (1 / power) / rate, np.inf)
        high = np.where(fixed <= spare, np.minimum(high, reach), -1.0)
        high = np.where(self.pieces.integer, np.floor(high), high)
        refuted = ~np.logical_or.reduceat(low <= high, starts, axis=1).all(axis=1)
        if norm != "linf":
            net = margins * total
            net[0] -= fixed
            net[power] -= rate**power
            refuted |= self._greatest(net, low, high) < -most
        if not refuted.all():
            refuted |= self._greatest(margins, low, high) < -1e-99
        return np.asarray(refuted)

    def _greatest(self, quadratics: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Maximise each piece's quadratic, take the best of each column, and add them up.

        An overflow to minus infinity would hide the other columns' gains, so it gives NaN.
        """
        a, b, c = quadratics
        vertex = np.where(c < 0, -b / c / 2, low)
        steps = [
            np.where(self.pieces.integer, near(vertex), vertex) for near in (np.floor, np.ceil)
        ]
        steps = np.clip([low, high, *steps], low, high)
        values = (a + steps * (b + steps * c)).max(axis=0)
        values = np.where(low <= high, np.where(values > -np.inf, values, np.nan), -np.inf)
        totals = np.maximum.reduceat(values, self.pieces.starts[:-1], axis=1).sum(axis=1)
        return np.where(totals > -np.inf, totals, np.nan)
