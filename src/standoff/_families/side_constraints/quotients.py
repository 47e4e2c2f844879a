"""Derived columns of the form `N / D`, for sums of columns `N` and `D`.

To the trees, such a column is one more, which moves at no cost. Its range `[low, high]` in a box
ties it to its sources: where `D` cannot be negative, `low * D <= N <= high * D`. Those are two more
linear rules, which differ from box to box.
"""

from dataclasses import replace

import numpy as np

from standoff._domains.rules import Rules
from standoff._search.task import Task

_ROUNDING = 2.0**-48  # of a sum, for each of its terms


def are_quotients(rules: Rules) -> bool:
    """Say whether each derived column is one, and is never blank."""
    return all(
        own.divides == (False, True)
        and own.flag < 0
        and not any(f.blanks.any() for f in own.factors)
        for own in rules.formulas
    )


class Quotients:
    def __init__(self, rules: Rules) -> None:
        self.formulas, shape = rules.formulas, (len(rules.formulas), 2, len(rules.low) + 1)
        self.at = np.array([formula.coordinate for formula in self.formulas], int)
        self.slack = np.array([formula.slack for formula in self.formulas])
        # (quotient, above or below the line, coordinate). One more coordinate is always 1.
        sums = [np.append(f.slopes, f.offset) for own in self.formulas for f in own.factors]
        self.sums = np.reshape(sums, shape)
        terms, is_whole = self.sums != 0, np.append(rules.integer, True) & (self.sums % 1 == 0)
        self._is_whole = (is_whole | ~terms).all(axis=2)
        is_copy = (terms.sum(axis=2) == 1) & (abs(self.sums).sum(axis=2) == 1)
        self._rounding = _ROUNDING * terms.sum(axis=2) * ~is_copy
        above, below = abs(self.sums).swapaxes(0, 1)
        self._overlap = np.divide(above, below, np.zeros(above.shape), where=below > 0).max(axis=1)

    def opened(self, task: Task) -> Task:
        """Return the task in which derived columns hold their values, and move as any number does.

        Its last rules are two for each quotient, which only mark their columns: see `rules`.
        """
        rules, relations, rows = task.rules, task.rules.relations, task.rows.copy()
        assert relations is not None
        rows[:, self.at], free = self.values(rows), np.isin(np.arange(rows.shape[1]), self.at)
        marks, count = 1.0 * self.sums[:, :, :-1].any(axis=1).repeat(2, axis=0), 2 * len(self.at)
        error = relations.error + (relations.matrix[:, self.at] != 0) @ self.slack
        relations = replace(
            relations,
            matrix=np.vstack([relations.matrix, marks]),
            limit=np.append(relations.limit, np.full(count, np.inf)),
            error=np.append(error, _ROUNDING * (marks.sum(axis=1) + 2)),
            lifts=np.pad(relations.lifts, ((0, count), (0, 0))),
            places=np.pad(relations.places, (0, count)),
            formulas=(),
        )
        moves = {"rises": rules.rises | free, "falls": rules.falls | free}
        scale = np.where(free, np.inf, rules.scale)
        return replace(
            task, rows=rows, rules=replace(rules, relations=relations, scale=scale, **moves)
        )

    def values(self, points: np.ndarray) -> np.ndarray:
        return np.reshape([own.at(points) for own in self.formulas], (len(self.at), len(points))).T

    def near(self, point: np.ndarray) -> np.ndarray:
        """Return the values at a point quickly, to within rounding, and 0 for a division by 0."""
        above, below = (self.sums[:, :, :-1] @ point + self.sums[:, :, -1]).T
        return np.divide(above, below, np.zeros(len(above)), where=abs(above) < 1e99 * abs(below))

    def narrow(self, box: np.ndarray) -> bool:
        """Cut each quotient's range by interval arithmetic. Say whether all have a value left."""
        least, most = self._ranges(box)
        with np.errstate(all="ignore"):
            # Division keeps order when it rounds, so its corners need no allowance.
            corners = np.array([n[:, 0] / d[:, 1] for n in (least, most) for d in (least, most)])
            low, high = corners.min(axis=0), corners.max(axis=0)
            is_known = (least[:, 1] > 0) | (most[:, 1] < 0)
            low = np.where(is_known, low * (1 - self.slack * np.sign(low)), np.nan)
            high = np.where(is_known, high * (1 + self.slack * np.sign(high)), np.nan)
        box[0, self.at], box[1, self.at] = (
            np.fmax(box[0, self.at], low),
            np.fmin(box[1, self.at], high),
        )
        return bool((box[0, self.at] <= box[1, self.at]).all())

    def rules(self, box: np.ndarray, inward: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Return the lines of the matrix and the limits that a box's ranges give.

        A limit is infinite where there is no rule. To find a point, move the ends `inward`.
        """
        (least, most), sides = self._ranges(box), np.array([-1.0, 1.0])
        sign = np.select([least[:, 1] >= 0, most[:, 1] <= 0], [1.0, -1.0], 0.0)
        # A column on both sides has two terms that may cancel, while their rounding does not. That
        # is small beside D as long as D's own terms do not cancel.
        signs = self.sums[:, 1] * np.sign(np.append(box, [[1], [1]], axis=1))[:, None]
        sign[(self._overlap > 0) & (signs * sign[:, None] < 0).any(axis=(0, 2))] = 0
        ends = box[:, self.at].T
        is_set = (abs(ends) < 1e100) & (sign[:, None] != 0)
        ends, slack = np.where(is_set, ends, 0.0), 2 * self.slack[:, None]
        if inward:
            ends -= sides * (abs(ends) * (slack + inward) + 1e-3 * inward)
        else:
            rounding = self._rounding.sum(axis=1, keepdims=True) + _ROUNDING
            ends += sides * (
                abs(ends) * (slack + rounding) + self._overlap[:, None] * rounding + 1e-300
            )
        lines = self.sums[:, None, 0] - ends[:, :, None] * self.sums[:, None, 1]
        lines *= (sign[:, None] * sides)[:, :, None]
        return lines[:, :, :-1].reshape(-1, box.shape[1]), np.where(
            is_set, -lines[:, :, -1], np.inf
        ).ravel()

    def signs_in_doubt(self, box: np.ndarray) -> list[tuple[int, float]]:
        """Return a split at the zero of each denominator of one column that has both signs."""
        least, most = self._ranges(box)
        lines = self.sums[(least[:, 1] < 0) & (most[:, 1] > 0), 1]
        columns = [np.flatnonzero(line[:-1]) for line in lines]
        pairs = zip(lines, columns, strict=True)
        return [
            (int(k[0]), float(-line[-1] / line[k[0]]) + 0.0) for line, k in pairs if len(k) == 1
        ]

    def _ranges(self, box: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Bound each sum in a box. Whole numbers add up exactly, as does a column by itself."""
        with np.errstate(invalid="ignore"):
            terms = np.where(
                self.sums != 0, self.sums * np.append(box, [[1], [1]], axis=1)[:, None, None], 0.0
            )
        ends = []
        for sign, own in ((-1, terms.min(axis=0)), (1, terms.max(axis=0))):
            size = abs(own).sum(axis=2).clip(max=1e300)
            ends.append(
                own.sum(axis=2) + sign * self._rounding * size * (~self._is_whole | (size > 1e15))
            )
        return ends[0], ends[1]
