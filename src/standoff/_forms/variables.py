"""What an attacker chooses, column by column: a change to a number, or one of some options.

An option is a category or a cell. Its variable is 1 if it is taken, and 0 if not.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from standoff._core.jit import add, entry
from standoff._core.rules import NORM_CODES, Rules
from standoff._core.structs import read_only
from standoff._core.task import UNKNOWN, Task
from standoff._forms.contest import Contest
from standoff._forms.election import Election
from standoff._forms.linear import Cells, Linear

_LEAST_COST = 1e-300  # only a row's own option is free


class Variables:
    """The numbers that may move come first; then the options, column by column."""

    def __init__(self, rules: Rules, cells: Cells) -> None:
        self.rules, self.cells, width = rules, cells, len(rules.scale)
        cut = np.isin(np.arange(width), cells.columns)
        self.numbers = np.flatnonzero(rules.movable & ~rules.grouped & ~cut)
        groups = [group.members for group in rules.groups if rules.movable[group.members].any()]
        self.categories = np.concatenate([np.empty(0, int), *groups])
        self.open_cells = np.flatnonzero(~rules.grouped[cells.columns])
        self.places = np.concatenate([self.numbers, self.categories, width + self.open_cells])
        _, sizes = np.unique(cells.columns[self.open_cells], return_counts=True)
        self.group_starts = np.cumsum([len(self.numbers), *map(len, groups), *sizes])
        self.continuous = len(self.group_starts) == 1 and not rules.whole[self.numbers].any()

    def contest(self, task: Task, election: Election, scores: dict[str, Any]) -> Contest:
        """Set out a batch for the kernels, given its scores' fields."""
        rules, count, duels = self.rules, len(self.places), len(election.duels)
        costs = self._costs(task)
        vectors = ("low", "high", "near_low", "near_high", "pull", "blur", "point")
        return Contest(
            norm=NORM_CODES[rules.norm],
            columns=self.numbers,
            scale=rules.scale[self.numbers],
            whole=rules.whole[self.numbers],
            group_starts=self.group_starts,
            classes=election.classes,
            ranked=election.ranked,
            duels=election.duels,
            ties_to_last=election.ties_to_last,
            squash=election.squash,
            target=task.target,
            rows=read_only(task.rows),
            rows_low=read_only(task.limits[0]),
            rows_high=read_only(task.limits[1]),
            labels=read_only(task.labels, np.int64),
            all_costs=costs,
            cost_grains=self._cost_grains(costs),
            **{name: read_only(values) for name, values in scores.items()},  # type: ignore[arg-type]
            slopes=read_only(np.empty((0, 0))),
            errors=read_only(np.empty((0, 0))),
            winners=np.full(duels, UNKNOWN),
            **{name: np.zeros(count) for name in vectors},  # type: ignore[arg-type]
        )

    def changed(self, task: Task, choices: np.ndarray) -> np.ndarray:
        """Return the rows with these values of the variables."""
        numbers, options = len(self.numbers), len(self.numbers) + len(self.categories)
        if numbers == task.rows.shape[1]:
            return np.add(task.rows, choices, out=choices)
        points = task.rows.copy()
        points[:, self.numbers] += choices[:, :numbers]
        points[:, self.categories] = choices[:, numbers:options]
        if len(self.open_cells):
            rows, taken = np.nonzero(choices[:, options:])
            points[rows, self.cells.columns[self.open_cells[taken]]] = self._entries(task)[1][
                rows, taken
            ]
        return points

    def _costs(self, task: Task) -> np.ndarray:
        """Return what each option adds to the size, or under L2 to its square."""
        own, room = task.rows[:, self.categories], task.limits[1][:, self.categories]
        costs = np.where(own > 0, 0.0, np.where(room > 0, 1.0, np.inf))
        if len(self.open_cells) == 0:
            return np.ascontiguousarray(costs)
        columns = self.cells.columns[self.open_cells]
        sizes = abs(self._entries(task)[0] - task.rows[:, columns]) / self.rules.scale[columns]
        with np.errstate(over="ignore"):
            added = np.where(sizes < np.inf, sizes ** {"l2": 2, "l0": 0}.get(task.norm, 1), np.inf)
        own = self.cells.holding(task.rows[:, self.cells.columns])[:, self.open_cells]
        return np.ascontiguousarray(np.hstack([costs, np.where(own, 0.0, added.clip(_LEAST_COST))]))

    def _entries(self, task: Task) -> tuple[np.ndarray, np.ndarray]:
        """Return where each row would enter each cell, or NaN; and a value safely inside it."""
        cells, at = self.cells, self.open_cells
        columns = cells.columns[at]
        whole, values = self.rules.whole[columns], task.rows[:, columns]
        after, first, last = cells.after[at], cells.first[at], cells.last[at]
        low, high = (side[:, columns] for side in task.limits)
        start = np.maximum(low, np.where(whole, np.floor(after) + 1, after))
        end = np.minimum(high, np.where(whole, np.floor(last), last))
        possible = (start <= end) & (end > after) & ~cells.barred[at]
        step = ~whole * (1e-10 * self.rules.scale[columns])
        inside = np.where(values > end, np.maximum(end - step, np.maximum(start, first)), values)
        inside = np.where(values <= after, np.minimum(np.maximum(start, first + step), end), inside)
        return np.where(possible, np.clip(values, start, end), np.nan), inside

    def _cost_grains(self, costs: np.ndarray) -> np.ndarray:
        """Return, for each row, a number that divides every cost; or 0."""
        rules, scales = self.rules, self.rules.scale[self.numbers]
        if not rules.whole[self.numbers].all() or len(np.unique(scales)) > 1:
            return np.zeros(len(costs))
        scale = rules.scale[np.append(self.numbers, self.cells.columns)[:1]].min(initial=np.inf)
        grain = 1.0 if scale == np.inf else scale ** -(2.0 if rules.norm == "l2" else 1.0)
        multiples = np.where(np.isinf(costs), 0.0, costs) / grain
        fits = abs(multiples - np.rint(multiples)) <= 1e-14 * multiples + 1e-200
        return np.where(fits.all(axis=1), grain, 0.0)


class LinearScores:
    """A `Linear` form, split into what the variables can change and what they cannot."""

    def __init__(self, form: Linear, rules: Rules) -> None:
        self.form, self.variables = form, Variables(rules, form.cells)
        width, cells = len(rules.scale), form.cells
        # A column of a one_hot group has only the values 0 and 1, so its cells are a slope.
        at = np.flatnonzero(rules.grouped[cells.columns])
        at_zero, at_one = (cells.holding(np.float64(value))[at] for value in (0, 1))  # type: ignore[arg-type]
        slopes, errors = form.slopes.copy(), form.errors.copy()
        np.add.at(slopes.T, cells.columns[at], (slopes[:, width + at] * (1.0 * at_one - at_zero)).T)
        np.add.at(errors.T, cells.columns[at], (errors[:, width + at] * (at_one | at_zero)).T)
        self._intercepts = form.intercepts + slopes[:, width + at] @ at_zero
        self._error_offset = form.error_offset + errors[:, width + at] @ at_zero
        self._slopes, self._errors = (a[None, :, self.variables.places] for a in (slopes, errors))
        slopes[:, self.variables.categories] = errors[:, self.variables.categories] = 0
        self._fixed = [np.ascontiguousarray(a[:, :width]) for a in (slopes, errors)]

    def contest(self, task: Task) -> Contest:
        form, grains = self.form, np.zeros(len(task.rows))
        if form.grain > 1e-9 and task.rules.whole[self.variables.numbers].all():
            grains[(task.rows % 1 == 0).all(axis=1)] = form.grain
        values, errors = _products(task.rows, *self._fixed)
        values += self._intercepts
        errors += self._error_offset
        if (task.labels == UNKNOWN).any():
            task = replace(task, labels=form.election.winners(values))
        scores = {
            "all_slopes": self._slopes,
            "all_errors": self._errors,
            "scores": values,
            "score_errors": errors,
            "score_grains": grains,
        }
        return self.variables.contest(task, form.election, scores)


def _products(rows: np.ndarray, slopes: np.ndarray, errors: np.ndarray) -> list[np.ndarray]:
    if len(slopes) > 4:
        return [rows @ slopes.T, np.abs(rows) @ errors.T]
    products = np.empty((2, len(rows), len(slopes)))  # BLAS is slow at so few
    _fill_products(read_only(rows), slopes, errors, products)
    return list(products)


@entry
def _fill_products(
    rows: np.ndarray, slopes: np.ndarray, errors: np.ndarray, products: np.ndarray
) -> None:
    for i in range(len(rows)):
        for score in range(len(slopes)):
            row, slope, error, value, blur = rows[i], slopes[score], errors[score], 0.0, 0.0
            for k in range(len(row)):
                value, blur = add(value, slope[k] * row[k]), add(blur, error[k] * abs(row[k]))
            products[0, i, score], products[1, i, score] = value, blur
