"""The variables of the program, column by column: a number's perturbation, or one of some options.

An option is a binary variable: a category, a cell, or the state (present or missing) of a number.
Such a number moves only while it is present. Where the row has it missing, its perturbation is
counted from a typical value, and costs nothing beyond the filling.
"""

from dataclasses import replace

import numpy as np

from standoff._core.jit import add, entry
from standoff._core.structs import read_only
from standoff._domains.relations import PROOF_ERRORS, Relations
from standoff._domains.rules import NORM_CODES, Rules, summand
from standoff._families.linear.decision_rule import DecisionRule
from standoff._families.linear.form import Cells, LinearModel
from standoff._families.linear.subproblem import Subproblem
from standoff._search.task import UNKNOWN, Task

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
        # A number with cells has one more option, to be missing. Any other has two states.
        fillable, flags = rules.fillable
        self.nullable, self.flags = fillable[~cut[fillable]], flags[~cut[fillable]]
        self.cut_nullable, self.cut_flags = fillable[cut[fillable]], flags[cut[fillable]]
        owners = np.append(cells.columns[self.open_cells], self.cut_nullable)
        self._cell_order = np.argsort(owners, kind="stable")
        of_cells = np.append(width + self.open_cells, self.cut_flags)[self._cell_order]
        of_states = np.column_stack([self.nullable, self.flags]).ravel()
        self.places = np.concatenate([self.numbers, self.categories, of_cells, of_states])
        sizes = [*map(len, groups), *np.unique(owners, return_counts=True)[1]]
        self.group_starts = np.cumsum([len(self.numbers), *sizes, *[2] * len(self.nullable)])
        self.states = self.group_starts[len(sizes) : -1]  # the option "present"; "missing" follows
        self.group_number = np.full(len(self.group_starts) - 1, -1)
        self.present = np.full(len(self.numbers), -1)
        moves = np.flatnonzero(np.isin(self.nullable, self.numbers))
        owners = self.numbers.searchsorted(self.nullable[moves])
        self.group_number[len(sizes) + moves], self.present[owners] = owners, self.states[moves]
        self.continuous = len(self.group_starts) == 1 and not rules.integer[self.numbers].any()
        self.continuous &= not rules.couples_columns and rules.zero is None
        # An option that is a cell has no one value, so a rule cannot be stated on it.
        self.relations = (rules.relations or Relations.none(width)).apart_from(np.flatnonzero(cut))

    def filled(self, task: Task) -> np.ndarray:
        """Return the rows from which perturbations are counted: missing values are filled."""
        if task.rules.least_fill_cost == np.inf:
            return task.rows
        rules, rows, at = task.rules, task.rows.copy(), self.nullable
        typical = rules.costs.typical[at].clip(rules.low[at], rules.high[at])
        rows[:, at] = np.where(rows[:, self.flags], typical, rows[:, at])
        rows[:, rules.fillable[1]] = 0
        return rows

    def _limits(self, task: Task) -> list[np.ndarray]:
        """Return the rows' boxes, with each fillable missing value open to any allowed value."""
        if task.rules.least_fill_cost == np.inf:
            return list(task.limits)
        return task.rules.box_around(np.zeros(task.rows.shape), *task.limits)

    def subproblem(self, task: Task, rule: DecisionRule, **scores: np.ndarray) -> Subproblem:
        """Set out a batch for the kernels, given the fields for its scores."""
        rules, costs, (low, high) = self.rules, self._costs(task), self._limits(task)
        missing = np.zeros((len(task.rows) if len(self.nullable) else 1, len(self.numbers)), bool)
        if len(self.nullable):
            flags = self.flags[np.isin(self.states, self.present)]
            missing[:, self.present >= 0] = task.rows[:, flags]
        first_rule, lifts = scores["scores"].shape[1], np.zeros((0, len(self.places)), bool)
        if rules.couples_columns:
            scores, lifts = self._with_rules(task, scores)
        scales = read_only(rules.scales(task.rows)[:, self.numbers])
        given = scores | {"rows": self.filled(task), "rows_low": low, "rows_high": high}
        given |= dict.fromkeys(("slopes", "errors"), np.empty((0, 0)))
        scratch = ("low", "high", "tight_low", "tight_high", "normal", "normal_error", "point")
        return Subproblem(
            norm=NORM_CODES[rules.norm],
            columns=self.numbers,
            all_scales=scales,
            scale=scales[0],
            first_rule=first_rule,
            lifts=lifts,
            max_changes=min(rules.max_changes or 0, len(self.places)),
            integer=rules.integer[self.numbers],
            group_starts=self.group_starts,
            group_number=self.group_number,
            present=self.present,
            fixed_target=task.target,
            classes=rule.classes,
            ranked=rule.ranked,
            pairs=rule.pairs,
            ties_to_last=rule.ties_to_last,
            tie_break_error=rule.tie_break_error,
            labels=read_only(task.labels, np.int64),
            all_costs=costs,
            all_missing=missing,
            missing=missing[0],
            cost_steps=self._cost_steps(costs),
            winners=np.full(len(rule.pairs), UNKNOWN),
            **{name: read_only(values) for name, values in given.items()},  # type: ignore[arg-type]
            **{name: np.zeros(len(self.places)) for name in scratch},  # type: ignore[arg-type]
        )

    def _with_rules(
        self, task: Task, scores: dict[str, np.ndarray]
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Add a score for each rule, which is its limit less its sum, and then the score 0."""
        relations = self.relations
        rows, limits = self.filled(task).copy(), relations.limits(task.rows)
        rows[:, self.categories] = 0
        limits[rows @ relations.lifts.T > 0] = np.inf  # by a blank that stays
        matrix, lifts = (
            np.pad(part, ((0, 0), (0, len(self.cells.columns))))[:, self.places]
            for part in (relations.matrix, relations.lifts)
        )
        matrix[:, self.states] = 0  # "present" stands at its number's coordinate
        error = PROOF_ERRORS * relations.error + 2.0**-44
        sizes = abs(rows) @ abs(relations.matrix).T + abs(np.where(limits < np.inf, limits, 0))
        added = {
            "scores": limits - rows @ relations.matrix.T,
            "score_errors": error * sizes,
            "all_slopes": -matrix[None],
            "all_errors": error[:, None] * abs(matrix[None]),
        }
        for name, own in added.items():
            own = np.broadcast_to(own, (len(scores[name]), *own.shape[1:]))
            zero = np.zeros_like(scores[name][:, :1])
            scores = scores | {name: np.concatenate([scores[name], own, zero], axis=1)}
        return scores, np.ascontiguousarray(lifts)

    def perturbed(self, task: Task, values: np.ndarray) -> np.ndarray:
        """Return the rows with these values of the variables."""
        numbers, options = len(self.numbers), len(self.numbers) + len(self.categories)
        if numbers == task.rows.shape[1]:
            return np.add(task.rows, values, out=values)
        points = self.filled(task).copy()
        points[:, self.numbers] += values[:, :numbers]
        points[:, self.categories] = values[:, numbers:options]
        if len(self.open_cells):
            taken = values[:, options + np.argsort(self._cell_order)]
            rows, cells = np.nonzero(taken[:, : len(self.open_cells)])
            columns = self.cells.columns[self.open_cells[cells]]
            points[rows, columns] = self._entries(task)[1][rows, cells]
            points[:, self.cut_flags] = taken[:, len(self.open_cells) :]
        points[:, self.flags] = values[:, self.states + 1]
        return points  # `Rules.allowed` sets the missing numbers to 0

    def _costs(self, task: Task) -> np.ndarray:
        """Return what each option adds to the norm, or under L2 to its square."""
        rules, rows, at = self.rules, task.rows, self.categories
        if len(self.places) == len(self.numbers):
            return np.empty((len(rows), 0))
        swaps = 1.0 if rules.has_plain_costs else summand(rules.swap_costs(rows)[:, at], task.norm)
        swaps = np.where(rows[:, at] > 0, 0.0, np.where(task.limits[1][:, at] > 0, swaps, np.inf))
        fills = summand(rules.costs.blank, task.norm)
        is_other_state = np.stack([rows[:, self.flags], 1 - rows[:, self.flags]], axis=2)
        states = (is_other_state * fills[self.nullable, None]).reshape(len(rows), -1)
        return np.ascontiguousarray(np.hstack([swaps, self._cell_costs(task, fills), states]))

    def _cell_costs(self, task: Task, fills: np.ndarray) -> np.ndarray:
        if len(self.open_cells) == 0:
            return np.empty((len(task.rows), 0))
        columns = self.cells.columns[self.open_cells]
        sizes = abs(self._entries(task)[0] - task.rows[:, columns])
        sizes /= self.rules.scales(task.rows)[:, columns]
        with np.errstate(over="ignore"):
            added = np.where(sizes < np.inf, sizes ** {"l2": 2, "l0": 0}.get(task.norm, 1), np.inf)
        own = self.cells.holding(task.rows[:, self.cells.columns])[:, self.open_cells]
        costs = np.where(own, 0.0, added.clip(_LEAST_COST))
        missing = np.zeros(task.rows.shape, bool)
        missing[:, self.cut_nullable] = task.rows[:, self.cut_flags]
        filling = np.where(np.isnan(sizes), np.inf, fills[columns])
        costs = np.where(missing[:, columns], filling, costs)
        removing = np.where(missing[:, self.cut_nullable], 0.0, fills[self.cut_nullable])
        return np.hstack([costs, removing])[:, self._cell_order]

    def _entries(self, task: Task) -> tuple[np.ndarray, np.ndarray]:
        """Return where each row would enter each cell, or NaN; and a value safely inside it."""
        cells, at = self.cells, self.open_cells
        columns = cells.columns[at]
        integer, values = self.rules.integer[columns], task.rows[:, columns]
        after, first, last = cells.after[at], cells.first[at], cells.last[at]
        low, high = (side[:, columns] for side in self._limits(task))
        start = np.maximum(low, np.where(integer, np.floor(after) + 1, after))
        end = np.minimum(high, np.where(integer, np.floor(last), last))
        possible = (start <= end) & (end > after) & ~cells.barred[at]
        # A step past a cut is small beside the cut too, so that one at 0 can close a bracket at 0.
        cuts = np.minimum(abs(after), abs(last)) + 1e-21
        step = ~integer * (1e-10 * np.minimum(self.rules.scale[columns], cuts))
        inside = np.where(values > end, np.maximum(end - step, np.maximum(start, first)), values)
        inside = np.where(values <= after, np.minimum(np.maximum(start, first + step), end), inside)
        return np.where(possible, np.clip(values, start, end), np.nan), inside

    def _cost_steps(self, costs: np.ndarray) -> np.ndarray:
        """Return, for each row, a number that divides every cost; or 0."""
        rules, scales = self.rules, self.rules.scale[self.numbers]
        if (
            not rules.integer[self.numbers].all()
            or len(np.unique(scales)) > 1
            or rules.zero is not None
        ):
            return np.zeros(len(costs))
        scale = rules.scale[np.append(self.numbers, self.cells.columns)[:1]].min(initial=np.inf)
        lattice_step = 1.0 if scale == np.inf else scale ** -(2.0 if rules.norm == "l2" else 1.0)
        multiples = np.where(np.isinf(costs), 0.0, costs) / lattice_step
        fits = abs(multiples - np.rint(multiples)) <= 1e-14 * multiples + 1e-200
        return np.where(fits.all(axis=1), lattice_step, 0.0)


class LinearScores:
    """A `LinearModel`, split into what the variables can change and what they cannot."""

    def __init__(self, form: LinearModel, rules: Rules) -> None:
        self.form, self.variables = form, Variables(rules, form.cells)
        width, cells = len(rules.scale), form.cells
        # A column of a one_hot group has only the values 0 and 1, so its cells are a slope.
        at = np.flatnonzero(rules.grouped[cells.columns])
        at_zero, at_one = cells.holding(0.0)[at], cells.holding(1.0)[at]
        slopes, errors = form.slopes.copy(), form.errors.copy()
        np.add.at(slopes.T, cells.columns[at], (slopes[:, width + at] * (1.0 * at_one - at_zero)).T)
        np.add.at(errors.T, cells.columns[at], (errors[:, width + at] * (at_one | at_zero)).T)
        self._intercepts = form.intercepts + slopes[:, width + at] @ at_zero
        self._error_offset = form.error_offset + errors[:, width + at] @ at_zero
        # A missing number is held at 0, so its flag's slope makes up for the cell that holds 0.
        variables, at_zero = self.variables, cells.holding(0.0)
        for number, flag in zip(variables.cut_nullable, variables.cut_flags, strict=True):
            own = width + np.flatnonzero(at_zero & (cells.columns == number))
            slopes[:, flag] += slopes[:, own].sum(axis=1)
            errors[:, flag] += errors[:, own].sum(axis=1)
        self._slopes, self._errors = (a[None, :, self.variables.places] for a in (slopes, errors))
        slopes[:, self.variables.categories] = errors[:, self.variables.categories] = 0
        self._fixed = [np.ascontiguousarray(a[:, :width]) for a in (slopes, errors)]

    def subproblem(self, task: Task) -> Subproblem:
        form, steps = self.form, np.zeros(len(task.rows))
        if form.lattice_step > 1e-9 and task.rules.integer[self.variables.numbers].all():
            steps[(task.rows % 1 == 0).all(axis=1)] = form.lattice_step
        rows = self.variables.filled(task)
        if rows is not task.rows:
            steps[(rows % 1 != 0).any(axis=1)] = 0
        values, errors = _products(rows, *self._fixed)
        values += self._intercepts
        errors += self._error_offset
        if form.output_map is not None:
            offsets, strict = form.output_map.offsets(task)
            doubt = abs(offsets - strict)  # a witness steps over it, unless it has no end
            values += offsets
            errors += np.where(doubt < 1e99, doubt, 0) + 2.0**-44 * abs(offsets)
        if (task.labels == UNKNOWN).any():
            task = replace(task, labels=form.decision_rule.winners(values))
        nullable = rows[:, self.variables.nullable]
        return self.variables.subproblem(
            task,
            form.decision_rule,
            all_slopes=self._with_states(self._slopes, -nullable),
            all_errors=self._with_states(self._errors, abs(nullable)),
            scores=values,
            score_errors=errors,
            score_steps=steps,
        )

    def _with_states(self, shared: np.ndarray, moves: np.ndarray) -> np.ndarray:
        """A number that goes missing raises its flag, and moves to 0 from its value in the row."""
        if len(present := self.variables.states) == 0:
            return shared
        by_row = np.repeat(shared, len(moves), axis=0)
        by_row[:, :, present + 1] += by_row[:, :, present] * moves[:, None]
        by_row[:, :, present] = 0
        return by_row

    def rows_at_once(self, most: int) -> int:
        """Keep the slopes that differ by row to a bounded size."""
        return min(most, (1 << 22) // self._slopes.size) if len(self.variables.states) else most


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
            row, slope, error, value, bound = rows[i], slopes[score], errors[score], 0.0, 0.0
            for k in range(len(row)):
                value, bound = add(value, slope[k] * row[k]), add(bound, error[k] * abs(row[k]))
            products[0, i, score], products[1, i, score] = value, bound
