"""Why some rows of a table cannot be measured: they break the threat, or the model refuses them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from standoff._core.errors import listing
from standoff._core.family import Form
from standoff._core.formulas import rule_in_words
from standoff._core.roundoff import LARGEST
from standoff._core.threat import Threat, step_in_words
from standoff._domains.followers import Link
from standoff._domains.relations import Relations
from standoff._domains.rules import Rules, all_within
from standoff._domains.space import Space
from standoff._run.subject import Faults

# A row may be off a linear rule by this share of its terms: in float64, and with float32 cells.
_ROUNDING, _SINGLE_ROUNDING = 1e-12, 2.0**-21


def table_faults(
    threat: Threat, space: Space, rules: Rules, points: np.ndarray, form: Form | None
) -> Faults:
    rows = _Rows(threat, space, rules)
    faults = rows.faults(points, form)
    return faults if rules.relations is None else rows.broken(rules.relations, points) | faults


@dataclass
class _Rows:
    threat: Threat
    space: Space
    rules: Rules

    def broken(self, relations: Relations, points: np.ndarray) -> Faults:
        """Name the first of the threat's `rules` that each row breaks."""
        faults, names = Faults(), self.space.table.all_columns
        error = _SINGLE_ROUNDING if self.space.table.has_single else _ROUNDING
        with np.errstate(invalid="ignore", over="ignore"):
            over = relations.excess(points, relations.limit, error) > 0
        for row in np.flatnonzero(over.any(axis=1)).tolist():
            if (place := int(relations.places[over[row].argmax()])) < 0:
                faults[row] = f"Column {names[~place]!r} is outside its bounds. Widen them.", True
            else:
                rule = rule_in_words(place, self.threat.rules[place])
                faults[row] = f"The row breaks {rule}. Mend the row, or the rule.", True
        for formula in relations.formulas[::-1]:
            rule = rule_in_words(formula.place, self.threat.rules[formula.place])
            advice = "Work the column out again, with no rounding and no division by 0"
            for row in np.flatnonzero(points[:, formula.coordinate]).tolist():
                faults[row] = f"The row breaks {rule}. {advice}.", True
        return faults

    def faults(self, points: np.ndarray, form: Form | None) -> Faults:
        rules = self.rules
        faults: Faults = {}
        tests: list[tuple[Any, Any, bool]] = []
        # Not by BLAS, whose threads would then spin on a core that the search needs.
        if not np.einsum("ij,ij", points, points) < LARGEST**2 / 2:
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

    def _link(self, k: int) -> Link | None:
        return next((link for link in getattr(self.space, "links", ()) if k in link.members), None)

    def _enormous(self, k: int, value: float) -> str:
        own = self._value(k, value)
        return f"is {own}, but only numbers under {LARGEST:g} can be measured. Replace it"

    def _unreadable(self, k: int, value: float) -> str:
        if self._link(k):
            return (
                "or one that is linked to it has a value that the model does not take. Replace it"
            )
        for choice in self.space.choices:
            if k in choice.coordinates:
                category = choice.values[k - choice.coordinates[0]]
                return f"is {category!r}, a category that the model does not know. Replace it"
        return "is nan, but the model takes no missing value there. Replace it"

    def _outside(self, k: int, value: float) -> str:
        own, low, high = (self._value(k, v) for v in (value, self.rules.low[k], self.rules.high[k]))
        return f"is {own}, outside the bounds [{low}, {high}]. Widen them, or clip it"

    def _misfit(self, k: int, value: float) -> str:
        if link := self._link(k):
            others = listing(self.space.table.all_columns[at] for at in link.positions[1:])
            if not others:
                return f"is not under {LARGEST:g}. Replace it"
            return f"is linked to {others}, but their table lacks this row's combination. Add it"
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
