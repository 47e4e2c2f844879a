"""A model, a table and a threat, matched to each other."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError
from standoff._core.family import Form
from standoff._core.roundoff import LARGEST
from standoff._core.threat import Threat, step_in_words
from standoff._domains.idle_options import require_effect
from standoff._domains.resolve import ColumnRules, blankable, resolve, with_numeric_scale
from standoff._domains.rules import Rules, all_within
from standoff._domains.space import Space
from standoff._domains.table import Table, batches, like_given, part
from standoff._families.categories import categories_of, missing_marker, seen_categories
from standoff._families.plug_ins import plug_ins_in
from standoff._families.reading import read
from standoff._result.result import rounding_of
from standoff._run import inputs
from standoff._run.batch import Batch
from standoff._run.containers import Handover
from standoff._run.starts import Source, given_starts, stored_starts
from standoff._run.subject import Faults, Subject
from standoff._run.table_attack import attack_table
from standoff._search.task import Brackets, Stop, Task

_PROBES = 4  # rows of a batch whose bounds are put to the model itself


class TableSubject(Subject[Space, Rules]):
    def __init__(
        self, model: Any, table: Table, threat: Threat, threshold: float | None, is_new: bool
    ) -> None:
        """A threat that `is_new`, and not from a result, may have no option that does nothing."""
        self.model, self.threshold = model, threshold
        known = categories_of(model, table) if hasattr(model, "predict") else seen_categories(table)
        self._named_blanks = blankable(threat, table)
        self._marker = missing_marker(model) if hasattr(model, "predict") else np.nan
        self.space = Space(table, known, [*self._named_blanks, *self._blanks(table, threat, known)])
        if is_new:
            require_effect(threat, self.space)
        self.threat = with_numeric_scale(threat, self.space.table)
        self.rules = resolve(self.threat, self.space)
        self._handover = Handover(model, table)
        self._has_plug_in = bool(plug_ins_in(model))
        self._examples: list[Source] | None = None

    def _blanks(self, table: Table, threat: Threat, categorical: Collection[int]) -> list[int]:
        """Return the columns that may be blanked, since they hold a blank that is not a NaN."""
        having = [k for k in categorical if table.frame is not None and table.column(k).hasnans]
        if not np.isnan(self._marker):
            having += [k for k in table.numeric.tolist() if self._marker in table.numbers(k)]
        if not having:
            return []
        costs = ColumnRules(threat, table.all_columns).missing
        return [k for k in having if costs[k] < np.inf]

    def _cap_at_markers(self, batch: Batch) -> None:
        """A marker moves as a number. To the user it is a blank too, and can be filled as one."""
        known, task, numbers = batch.known, batch.task, self.rules.fillable[0]
        if task.norm != "l0" and not np.isnan(self._marker):
            marker, grid = np.full(len(numbers), self._marker), self.space.grid
            is_marked = task.rows[:, numbers] == (grid.levels(marker, numbers) if grid else marker)
            cap = np.where(is_marked, self.rules.costs.blank[numbers], np.inf).min(
                axis=1, initial=np.inf
            )
            capped = (known.lower > cap) & (known.labels != task.target)
            known.lower[capped], known.stop[capped] = cap[capped], Stop.BLANKS

    def as_given(self, points: np.ndarray, owners: np.ndarray, space: Space | None = None) -> Any:
        space, convert = space or self.space, self._handover.convert
        if points.shape[1] == 0 or space.needs_own_dtypes(points, owners):
            return convert(space.table.own_rows(owners))
        return convert(like_given(space.rebuild(points, owners), space.given))

    def quietly(self) -> AbstractContextManager[Any]:
        return self._handover.quietly()

    def project(self, task: Task, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        low, high = (side if len(side) == 1 else part(side, rows) for side in task.limits)
        return task.rules.allowed(points, low, high)

    def pinned(self, task: Task) -> np.ndarray:
        return task.pinned()

    def inside_bounds(
        self, task: Task, rows: np.ndarray, answer: Brackets
    ) -> tuple[np.ndarray, np.ndarray]:
        """They lie on the way to the witnesses. Someone else's reader gets one for every row."""
        places = np.flatnonzero(answer.lower > 0)[: None if self._has_plug_in else _PROBES]
        rows, own, lower = rows[places], task.rows[rows[places]], answer.lower[places]
        changes = np.where(answer.found[places, None], answer.witness[places] - own, 0.0)
        sizes = task.rules.sizes(own, own + changes)
        shares = np.divide(lower, sizes, np.zeros(len(own)), where=sizes > 0).clip(max=1)
        nearly = 1 - 1e-6 if self._has_plug_in else 0.99
        points = self.project(task, own + changes * (nearly * shares)[:, None], rows)
        return rows, np.where((task.rules.sizes(own, points) < lower)[:, None], points, own)

    def rounding(self, rows: np.ndarray) -> np.ndarray:
        table, step = self.space.table, self.space.grid.step if self.space.grid else 1.0
        return rounding_of(table.values(rows), self.rules.scale[: table.width] * step, table.dtype)

    def categories(self) -> list[object]:
        return [(c.position, c.known, c.values.tolist()) for c in self.space.choices]

    def attack(self, batch: Batch, sources: Callable[[], list[Source]], form: Form | None) -> None:
        self._cap_at_markers(batch)
        if form is not None and self._examples is None and len(batch.unsettled()):
            self._examples = stored_starts(form)
        attack_table(batch, lambda: [*sources()[:1], *(self._examples or ()), *sources()[1:]], form)

    def read(self) -> Form:
        form = read(self.model, self.space, self.as_given, self.band or self.threshold)
        self.rules = self.rules.without_refused(refused := form.inputs.unreadable)
        is_blank = self.rules.costs.is_blank.copy()
        is_blank[self.space.flags] = True
        taken = self.space.positions[is_blank & ~refused]
        for position in np.setdiff1d(self._named_blanks, taken)[:1].astype(int):
            raise StandoffError(
                f"missing names the column {self.space.table.all_columns[position]!r}, but the "
                "model takes no blank there, so it would do nothing. Take it out."
            )
        return form

    def step_costs(self) -> tuple[np.ndarray, np.ndarray]:
        rules, space = self.rules, self.space
        counts = rules.norm in ("l0", "patch")
        steps = np.where(rules.grouped, rules.costs.category, counts or rules.integer / rules.scale)
        moves = rules.movable & ~rules.costs.is_blank
        for members, _ in rules.groups:
            moves[members] &= np.sum(moves[members]) > 1
        values, blanks = np.full((2, len(space.table.all_columns)), [[np.inf], [np.nan]])
        np.minimum.at(values, space.positions[moves], steps[moves])
        is_blank = rules.costs.is_blank.copy()
        is_blank[space.nullable] = True
        blanks[space.positions[is_blank]] = rules.costs.blank[is_blank]
        return values, blanks

    def threat_for_parts(self) -> Threat:
        names, costs = self.space.table.all_columns, self.step_costs()[1]
        if isinstance(self.threat.missing, dict) or self.threat.missing in (1, np.inf):
            return self.threat
        blanks = np.flatnonzero(np.isfinite(costs)).tolist()
        return replace(self.threat, missing={names[k]: costs[k] for k in blanks})

    def starts(self, given: Any) -> Source:
        return given_starts(self.model, given, self.space)

    def witnesses(self, given: Any) -> Table:
        return self.space.alike(inputs.aligned(self.model, given))

    def matches(self, witnesses: Table) -> bool:
        space, table = self.space, self.space.table
        alike = table.data.shape == witnesses.data.shape
        alike = alike and np.array_equal(table.numeric, witnesses.numeric)
        read = [*table.numeric, *(choice.position for choice in space.choices)]
        unread = np.setdiff1d(np.arange(len(table.all_columns)), read).tolist()
        if alike and space.grid is not None:
            # The model is asked about the floats of the witnesses' levels, so they must be those.
            for index in batches(np.arange(len(table)), space.width):
                rebuilt = space.alike(Table(space.rebuild(space.values(index, witnesses), index)))
                alike &= np.array_equal(
                    rebuilt.values(np.arange(len(index))), witnesses.values(index), equal_nan=True
                )
        return alike and all(table.column(k).equals(witnesses.column(k)) for k in unread)

    def faults(self, points: np.ndarray, form: Form | None) -> Faults:
        rules = self.rules
        faults: Faults = {}
        tests: list[tuple[Any, Any, bool]] = []
        if not np.vdot(points, points) < LARGEST**2 / 2:
            tests.append((~(np.abs(points) < LARGEST), self._enormous, False))
        if form is not None and form.inputs.unreadable.any():
            tests.append(((points != 0) & form.inputs.unreadable, self._unreadable, False))
        if not all_within(points, rules.low, rules.high):
            outside = (points < rules.low) | (points > rules.high)
            outside[:, rules.nullable] &= points[:, rules.flags] == 0
            tests.append((outside, self._outside, True))
        if rules.integer.any():
            tests.append((rules.misfits(points), self._misfit, True))
        if len(rules.nullable) and self.threat.missing != np.inf:
            blank = np.zeros(points.shape, bool)
            blank[:, rules.nullable] = points[:, rules.flags] * rules.grouped[rules.nullable]
            tests.append((blank, self._misfit, True))
        for wrong, explain, labelled in tests:
            for row in np.flatnonzero(wrong.any(axis=1)).tolist() if wrong.any() else ():
                if row not in faults:
                    k = int(wrong[row].argmax())
                    name = self.space.table.all_columns[self.space.positions[k]]
                    faults[row] = f"Column {name!r} {explain(k, points[row, k])}.", labelled
        return faults

    def _enormous(self, k: int, value: float) -> str:
        own = self._value(k, value)
        return f"is {own}, but only numbers under {LARGEST:g} can be measured. Replace it"

    def _unreadable(self, k: int, value: float) -> str:
        for choice in self.space.choices:
            if k in choice.coordinates:
                category = choice.values[k - choice.coordinates[0]]
                return f"is {category!r}, a category that the model does not know. Replace it"
        return "is nan, but the model takes no missing value there. Replace it"

    def _outside(self, k: int, value: float) -> str:
        own, low, high = (self._value(k, v) for v in (value, self.rules.low[k], self.rules.high[k]))
        return f"is {own}, outside the bounds [{low}, {high}]. Widen them, or clip it"

    def _misfit(self, k: int, value: float) -> str:
        if self.rules.grouped[k]:
            return "is in a one_hot group that does not hold exactly one 1. Mend the row"
        if (grid := self.space.grid) is not None and grid.on[k]:
            return (
                f"is {self._value(k, value)}, which is off the grid from {grid.origin[k]:g} in "
                f"steps of {step_in_words(grid.step[k])}. Round it, or mend step and bounds"
            )
        if self.threat.integer is True or self.threat.step is not None:
            return f"is {value:.17g}, but the threat keeps it whole. Round it, or change the threat"
        return f"is {value:.17g}, but is listed as integer. Round it, or take it off the list"

    def _value(self, k: int, coordinate: float) -> str:
        if (grid := self.space.grid) is None or k >= len(grid.on) or not grid.on[k]:
            return f"{coordinate:.17g}"
        return f"{grid.origin[k] + coordinate * grid.step[k]:.12g}"
