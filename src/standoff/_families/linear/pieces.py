"""What each column may become, for scores that are a sum of one quadratic a column.

A perturbed row takes one *piece* of each column, and a step `s` along it, `near <= s <= far`. The
piece sets one coordinate to `base + direction * s`, and the column's others to 0. It adds
`fixed + rate * s` to the size, or under L2 `fixed + (rate * s)^2` to its square. A number has a
piece that rises and one that falls. A category, a blank, and under L0 an unchanged number, are
pieces of length 0. The last column is a dummy, for the features that are constant.

A certificate is a branch-and-bound tree for each target class, in order:

    node = 2 * piece + side, node, node    takes a weight v; the child `side` comes first
         | LEAF                            takes a multiplier for each class to be beaten

Child 0 has the column's earlier pieces, and this one up to the step `v`. Child 1 has the rest.
A certificate without trees is that of a second-order bound.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from standoff._core.errors import Unsupported
from standoff._core.roundoff import LARGEST
from standoff._domains.rules import Rules, summand
from standoff._families.linear.form import GaussianScores, SecondOrderModel
from standoff._search.task import Task

LEAF = -1
_STAY, _RISE, _FALL, _BLANK, _CATEGORY, _DUMMY = range(6)


class Ranges(NamedTuple):
    """Each is (rows, pieces). A piece with `near > far` is not allowed."""

    base: np.ndarray
    near: np.ndarray
    far: np.ndarray
    fixed: np.ndarray
    rate: np.ndarray


class Pieces:
    """The pieces, column by column; and the *terms*, which pair each with its column's features."""

    def __init__(self, form: SecondOrderModel, rules: Rules) -> None:
        assert isinstance(form.scores, GaussianScores)
        self.rules, self.inputs, width = rules, form.inputs, len(rules.scale)
        self.means = form.scores.means
        self.precisions = np.array([w.diagonal() for w in form.scores.whitenings])  # 1 / deviation
        # A column is known by its first coordinate.
        owner = np.arange(width + 1)
        for members, _ in rules.groups:
            owner[members] = members.min()
        owner[rules.flags] = owner[rules.nullable]
        reached = (abs(self.inputs.matrix) + self.inputs.errors).tocoo()
        feature_owner = np.full(reached.shape[1], width)
        feature_owner[reached.col] = owner[reached.row]
        if (feature_owner[reached.col] != owner[reached.row]).any():
            raise Unsupported("a feature of Gaussian naive Bayes that mixes columns")

        in_group = rules.grouped[rules.nullable]
        self._held_flags = rules.flags[in_group]  # a blank in a one-hot group stays as it is
        numbers = np.setdiff1d(np.flatnonzero(~rules.grouped), rules.flags)
        parts = [numbers[: len(numbers) * (rules.norm == "l0")], numbers, numbers]
        parts += [rules.flags[~in_group], np.flatnonzero(rules.grouped), np.array([width])]
        kind, coordinate = np.repeat(np.arange(6), [*map(len, parts)]), np.concatenate(parts)
        order = np.argsort(owner[coordinate], kind="stable")
        order = order[np.isin(owner[coordinate[order]], np.append(feature_owner, width))]
        self._kind, self._owner = kind[order], owner[coordinate[order]]
        self.coordinate, self.is_number = coordinate[order], self._kind <= _FALL
        self.direction = 1.0 * (self._kind == _RISE) - (self._kind == _FALL)
        self.integer = np.append(rules.integer, True)[self.coordinate]
        self.starts = np.flatnonzero(np.diff(self._owner, prepend=-1, append=width + 1))
        self.column = np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

        features = np.arange(len(feature_owner))
        owned = np.ones(len(features)), (feature_owner, features)
        terms = sparse.csr_array(owned, (width + 1, len(features)))[self._owner]
        self.term_piece, self.term_feature = terms.nonzero()
        self.term_slope, self.term_error = map(
            self._of_terms, (self.inputs.matrix, self.inputs.errors)
        )
        self._largest = self._largest_values(1e18 if form.single else 1e150)

    def _of_terms(self, matrix: sparse.csr_array) -> np.ndarray:
        padded = sparse.vstack([matrix, sparse.csr_array((1, matrix.shape[1]))], "csr")
        return np.asarray(padded[self.coordinate[self.term_piece], self.term_feature]).ravel()

    def _largest_values(self, root_of_overflow: float) -> np.ndarray:
        """Return, for each piece, a value up to which the model's squares cannot overflow."""
        room = root_of_overflow / np.sqrt(self.means.shape[1]) / self.precisions.max(axis=0).clip(1)
        room -= abs(self.inputs.offset) + abs(self.means).max(axis=0)
        largest = np.full(len(self.coordinate), np.inf)
        with np.errstate(divide="ignore", over="ignore"):
            np.minimum.at(largest, self.term_piece, room[self.term_feature] / abs(self.term_slope))
        return largest

    def offsets(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the features and their errors apart from the pieces, for each row or for all."""
        inputs, at = self.inputs, self._held_flags
        if len(at) == 0:
            return inputs.offset[None], inputs.error_offset[None]
        added = rows[:, at] @ inputs.matrix[at], rows[:, at] @ inputs.errors[at]
        return inputs.offset + added[0], inputs.error_offset + added[1]

    def ranges(self, task: Task) -> Ranges:
        rules, rows, kind, counts = self.rules, task.rows, self._kind, task.norm == "l0"
        # Of the dummy, any coordinate may be read: `select` uses nothing of it.
        at, number = (np.minimum(k, rows.shape[1] - 1) for k in (self.coordinate, self._owner))
        missing = np.zeros(rows.shape, bool)
        missing[:, rules.nullable] = rows[:, rules.flags]
        missing, fill = missing[:, number], summand(rules.costs.blank, task.norm)[number]
        typical = rules.costs.typical.clip(rules.low, rules.high)
        typical = np.where(rules.integer, np.rint(typical), typical)
        base = np.where(self.is_number, np.where(missing, typical[at], rows[:, at]), 1.0)
        low, high = (
            np.where(missing, bound[at], own[:, at]).clip(-LARGEST, LARGEST)
            for bound, own in zip((rules.low, rules.high), task.limits, strict=True)
        )
        far = np.select([kind == _RISE, kind == _FALL], [high - base, base - low], 0.0)
        far = np.where(self.integer, np.floor(far), far)
        swaps = summand(rules.swap_costs(rows)[:, at], task.norm)
        swaps = np.where(task.limits[1][:, at] > 0, swaps, np.inf)
        fixed = np.select(
            [self.is_number, kind == _BLANK, kind == _CATEGORY],
            [
                np.where(missing, fill, 1.0 * (counts & (kind != _STAY))),
                np.where(missing, 0.0, fill),
                np.where(rows[:, at] > 0, 0.0, swaps),
            ],
            0.0,
        )
        # An earlier piece of the column has the step 0 already.
        repeats = (kind == _FALL) | (counts & (kind == _RISE))
        far = np.where(np.isinf(fixed) | (repeats & (far == 0)), -1.0, far)
        near = np.zeros(far.shape) + (repeats & self.integer)
        rate = np.where(missing | counts, 0.0, abs(self.direction) / rules.scale[at])
        return Ranges(*map(np.ascontiguousarray, (base, near, far, fixed, rate)))

    def overflow_sizes(self, ranges: Ranges) -> np.ndarray:
        """Return the least size at which the model may overflow. No claim goes beyond it."""
        room = self._largest - abs(ranges.base)
        fixed = np.sqrt(ranges.fixed) if self.rules.norm == "l2" else ranges.fixed
        sizes = fixed + ranges.rate * room.clip(0, LARGEST)
        return np.where((ranges.far > room) & (ranges.far >= 0), sizes, np.inf).min(axis=1)

    def points(
        self, task: Task, base: np.ndarray, taken: np.ndarray, steps: np.ndarray
    ) -> np.ndarray:
        """Return the rows after each column has taken a piece and a step: (rows, columns)."""
        points, rows = task.rows.copy(), np.arange(len(taken))[:, None]
        points[:, self.coordinate[:-1]] = 0
        taken, steps = taken[:, :-1], steps[:, :-1]
        points[rows, self.coordinate[taken]] = base[rows, taken] + self.direction[taken] * steps
        return points
