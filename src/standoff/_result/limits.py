"""What a threat keeps from changing, in words. A "safe" says nothing about these changes."""

from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from standoff._core.figures import about, in_full
from standoff._core.threat import WORDS, Threat
from standoff._core.threat_fields import RELATIVE
from standoff._domains.columns import ColumnRules
from standoff._domains.links import with_link_tables
from standoff._domains.table import Table
from standoff._result.changes import column_name
from standoff._result.origin import Origin
from standoff._result.units import UNITS


class Limit(NamedTuple):
    words: str
    columns: list[str]


class Limits:
    def __init__(self, X: Any, threat: Threat, origin: Origin) -> None:
        self.X, self.threat = X, threat
        self.values, self.blanks = origin.least_costs, origin.blank_costs

    def allow_a_change(self, budget: float) -> bool:
        """Say whether anything at all can change at this budget."""
        known = np.append(self.values, self.blanks)
        least = np.nanmin(known) if len(known) else float(UNITS[self.threat.norm].whole)
        return bool(budget > 0 and least <= budget)

    def listed(self, budget: float | None) -> list[Limit]:
        """Name the columns that cannot move, at all or at this budget, and those with blanks."""
        if self.threat.norm == WORDS:
            return []
        values, blanks, limits = self.values, self.blanks, []
        if len(values) == 0:
            frozen = self.threat.frozen and ColumnRules(self.threat, self._table.all_columns)
            return [self._limit("cannot change", frozen.listed["frozen"])] if frozen else []
        if np.isinf(values).any():
            limits.append(self._limit("cannot change", np.isinf(values)))
        limits += self._by_rows(np.isfinite(values))
        if budget is not None:
            for cost in np.unique(values[(values > budget) & np.isfinite(values)]):
                words = f"cannot move at budget {in_full(budget)}, as a step costs {about(cost)}"
                limits.append(self._limit(words, values == cost))
        for cost in np.unique(blanks[~np.isnan(blanks)]):
            words = f"filling or blanking a cell costs {about(cost)}"
            if cost == np.inf:
                words = "no cell can be filled or blanked"
            elif budget is not None and cost > budget:
                words = f"no cell can be filled or blanked at budget {in_full(budget)}, as that "
                words += f"costs {about(cost)}"
            limits.append(self._limit(words, blanks == cost))
        return limits

    def in_words(self, budget: float | None) -> list[str]:
        return [f"{words}: {', '.join(columns)}" for words, columns in self.listed(budget)]

    def _by_rows(self, moves: np.ndarray) -> list[Limit]:
        """Name the limits that come from an equation, or from what `X` happens to hold."""
        threat, limits = self.threat, []
        if not (threat.linked or threat.rules or threat.only or threat.scale == RELATIVE):
            return []
        table = self._table
        columns = ColumnRules(threat, table.all_columns)
        for link, given, own in zip(
            columns.links, threat.linked, with_link_tables(threat, table).linked, strict=True
        ):
            words = f"change together, among the {len(next(iter(own.values()))):,} combinations in "
            words += "a table" if isinstance(given, dict) else "X"
            limits.append(self._limit(words, np.isin(np.arange(len(moves)), link)))
        for place, named in columns.equations:
            own = moves & np.isin(np.arange(len(moves)), named) & ~columns.is_linked
            if own.any() and (threat.max_changes == 1 or not moves[named].all()):
                is_held = threat.max_changes == 1 or moves[named].sum() == 1
                words = "cannot change" if is_held else "can only offset each other"
                limits.append(self._limit(f"{words}, because of rule {place + 1}", own))
        is_whole = columns.listed["integer"] | (threat.integer is True) | (columns.step > 0)
        is_free = ~(columns.follows(table.numeric) | table.is_bool | (columns.uses > 0))
        for k in np.intersect1d(columns.only, table.numeric).astype(int).tolist():
            values = np.unique(table.numbers(k))
            is_wider = columns.high[k] - columns.low[k] > 1 or not is_whole[k]
            if is_free[k] and is_wider and len(values) == 2 < len(table) / 5:
                words = (
                    "holds two values, but moves as any number, since allowed does not list them"
                )
                limits.append(self._limit(words, np.arange(len(moves)) == k))
        if threat.scale == RELATIVE:
            zero = moves & ~(
                table.is_bool | (columns.uses > 0) | columns.is_category | columns.is_derived
            )
            zero[table.numeric] &= [(table.numbers(k) == 0).any() for k in table.numeric.tolist()]
            zero &= np.isin(np.arange(len(moves)), table.numeric)
            limits += [self._limit("a cell of 0 cannot move", zero)] if zero.any() else []
        return limits

    @cached_property
    def _table(self) -> Table:
        return Table(self.X)

    def _limit(self, words: str, marked: np.ndarray) -> Limit:
        """Name every marked column. Where they have only numbers, a run is given by its ends."""
        table, names = self._table, []
        for _, run in groupby(enumerate(np.flatnonzero(marked).tolist()), lambda p: p[1] - p[0]):
            own = [column_name(table, position) for _, position in run]
            names += own if table.is_frame or len(own) < 4 else [f"{own[0]} to {own[-1]}"]
        return Limit(words, names)
