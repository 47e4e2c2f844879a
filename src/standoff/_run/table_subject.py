"""A model, a table and a threat, matched to each other."""

from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError
from standoff._core.family import Form
from standoff._core.threat import Threat
from standoff._domains.axes import with_listed_categories
from standoff._domains.columns import ColumnRules
from standoff._domains.contradictions import require_consistent
from standoff._domains.coupling import coupled
from standoff._domains.idle_options import require_effect
from standoff._domains.links import with_link_tables
from standoff._domains.neighbourhood import Neighbourhood
from standoff._domains.projection import projected
from standoff._domains.resolve import blankable, resolve, with_numeric_scale
from standoff._domains.row_moves import is_countable, row_neighbourhoods
from standoff._domains.rules import Rules
from standoff._domains.space import Choice, Space
from standoff._domains.table import Table, batches, like_given, part
from standoff._families.categories import categories_of, missing_marker, seen_categories
from standoff._families.followers import read_coupled
from standoff._families.plug_ins import plug_ins_in
from standoff._result.result import rounding_of
from standoff._run import inputs
from standoff._run.batch import Batch
from standoff._run.containers import Handover
from standoff._run.starts import Source, given_starts, stored_starts
from standoff._run.subject import Faults, Subject
from standoff._run.table_attack import attack_table
from standoff._run.table_faults import table_faults
from standoff._search.task import Brackets, Stop, Task

_PROBES = 4  # rows of a batch whose bounds are put to the model itself


class TableSubject(Subject[Space, Rules]):
    def __init__(
        self, model: Any, table: Table, threat: Threat, threshold: float | None, is_new: bool
    ) -> None:
        """A threat that `is_new`, and not from a result, may have no option that does nothing."""
        self.model, self.threshold = model, threshold
        known = categories_of(model, table) if hasattr(model, "predict") else seen_categories(table)
        known = with_listed_categories(known, threat, table)
        self._named_blanks = blankable(threat, table)
        self._marker = missing_marker(model) if hasattr(model, "predict") else np.nan
        self.space = Space(table, known, [*self._named_blanks, *self._blanks(table, threat, known)])
        if is_new:
            require_effect(threat, self.space)
        self.threat = with_numeric_scale(threat, self.space.table)
        self.space, self.rules = coupled(self.threat, self.space, resolve(self.threat, self.space))
        require_consistent(self.threat, self.space, self.rules)
        self._stated = self.rules  # which a reading of the model does not narrow
        self._columns = ColumnRules(threat, table.all_columns)
        self._follows = self._columns.follows(self.space.table.numeric)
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
        known, task = batch.known, batch.task
        if not np.isnan(self._marker):
            cap = self._marker_costs(task.rows, task.rules)
            capped = (known.lower > cap) & (known.labels != task.target)
            known.lower[capped], known.stop[capped] = cap[capped], Stop.BLANKS

    def _marker_costs(self, rows: np.ndarray, rules: Rules) -> np.ndarray:
        """A marker moves as a number. To the user it is a blank too, and can be filled as one."""
        numbers, grid = rules.fillable[0], self.space.grid
        marker = np.full(len(numbers), np.nan if rules.norm == "l0" else self._marker)
        is_marked = rows[:, numbers] == (grid.levels(marker, numbers) if grid else marker)
        return np.where(is_marked, rules.costs.blank[numbers], np.inf).min(axis=1, initial=np.inf)

    @property
    def is_countable(self) -> bool:
        return is_countable(self._stated)

    def neighbourhoods(self, rows: np.ndarray, most: float) -> Iterable[Neighbourhood | None]:
        if not self.is_countable:
            return super().neighbourhoods(rows, most)
        horizons = self._marker_costs(rows, self._stated).clip(max=self._least_unknown_change)
        return row_neighbourhoods(self._stated, rows, horizons, most)

    @cached_property
    def _least_unknown_change(self) -> float:
        """An attack may keep to the values that it knows for a column. A proof needs them all."""
        columns, space = self._columns, self.space
        unknown = ~columns.listed["frozen"]
        unknown[space.table.numeric] = False
        unknown[[choice.position for choice in space.choices if self._is_listed(choice)]] = False
        blank = [k for k in np.flatnonzero(unknown).tolist() if space.table.column(k).hasnans]
        return float(np.append(columns.cost[unknown], columns.missing[blank]).min(initial=np.inf))

    def _is_listed(self, choice: Choice) -> bool:
        """Say whether the threat or the model tells all the values that matter in a column."""
        columns, k = self._columns, choice.position
        is_stated = k in columns.allowed or k in columns.ordered or columns.is_linked[k]
        return bool(is_stated or not choice.is_open)

    def as_given(self, points: np.ndarray, owners: np.ndarray, space: Space | None = None) -> Any:
        space, convert = space or self.space, self._handover.convert
        if points.shape[1] == 0 or space.needs_own_dtypes(points, owners):
            return convert(space.table.own_rows(owners))
        return convert(like_given(space.rebuild(points, owners), space.given))

    def quietly(self) -> AbstractContextManager[Any]:
        return self._handover.quietly()

    def project(self, task: Task, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
        low, high = (side if len(side) == 1 else part(side, rows) for side in task.limits)
        return projected(task.rules, part(task.rows, rows), points, low, high)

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
        cut = self.band or self.threshold
        form = read_coupled(self.model, self.space, self.rules, self.as_given, cut)
        self.rules = self.rules.without_refused(refused := form.inputs.unreadable)
        is_blank = self.rules.costs.is_blank.copy()
        is_blank[self.space.flags] = True
        taken = self.space.positions[is_blank & ~refused]
        taken = np.append(taken, np.flatnonzero(self._follows))
        for position in np.setdiff1d(self._named_blanks, taken)[:1].astype(int):
            raise StandoffError(
                f"missing names the column {self.space.table.all_columns[position]!r}, but the "
                "model takes no blank there, so it would do nothing. Take it out."
            )
        return form

    def step_costs(self) -> tuple[np.ndarray, np.ndarray]:
        rules, space = self.rules, self.space
        counts = rules.norm in ("l0", "patch")
        by_number = counts or rules.integer / rules.scale * (rules.zero is None)
        steps = np.where(rules.grouped, rules.costs.category, by_number)
        moves = rules.movable & ~rules.costs.is_blank
        for members, _ in rules.groups:
            moves[members] &= np.sum(moves[members]) > 1
        values, blanks = np.full((2, len(space.table.all_columns)), [[np.inf], [np.nan]])
        np.minimum.at(values, space.positions[moves], steps[moves])
        is_blank = rules.costs.is_blank.copy()
        is_blank[space.nullable] = True
        blanks[space.positions[is_blank]] = rules.costs.blank[is_blank]
        for link, group in zip(
            links := getattr(space, "links", []),
            rules.groups[len(rules.groups) - len(links) :],
            strict=True,
        ):
            least = values[link.positions[0]]
            for k, axis in zip(link.positions, group.axes, strict=True):
                values[k] = least if axis.is_open.any() else np.inf
                blanks[k] = axis.blank_cost if np.isnan(axis.values).any() else np.nan
        for k, sources in self._columns.derived.items():
            values[k], blanks[k] = values[list(sources)].min(), np.nan
        return values, blanks

    def threat_for_parts(self, others: Any = None) -> Threat:
        names, costs = self.space.table.all_columns, self.step_costs()[1]
        threat = with_link_tables(self.threat, self.space.table)
        if isinstance(threat.missing, dict) or threat.missing in (1, np.inf):
            return threat
        if others is not None:
            table = self.witnesses(others)
            more = [
                *table.numeric[table.nullable()],
                *self._blanks(table, threat, [c.position for c in self.space.choices]),
            ]
            is_fixed = (
                self._columns.listed["frozen"] | self._columns.is_derived | (self._columns.uses > 0)
            )
            costs[more] = np.where(is_fixed[more], costs[more], threat.missing)
        blanks = np.flatnonzero(np.isfinite(costs)).tolist()
        return replace(threat, missing={names[k]: costs[k] for k in blanks})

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
        if alike and (space.grid is not None or self.rules.formulas):
            # The model is asked about the floats of levels and formulas, so they must be those.
            for index in batches(np.arange(len(table)), space.width):
                rebuilt = space.alike(Table(space.rebuild(space.values(index, witnesses), index)))
                alike &= np.array_equal(
                    rebuilt.values(np.arange(len(index))), witnesses.values(index), equal_nan=True
                )
        return alike and all(table.column(k).equals(witnesses.column(k)) for k in unread)

    def faults(self, points: np.ndarray, form: Form | None) -> Faults:
        return table_faults(self.threat, self.space, self.rules, points, form)
