"""A model, a table and a threat, matched to each other."""

from typing import Any

import numpy as np

from standoff._core.resolve import resolve, with_numeric_scale
from standoff._core.rules import all_within
from standoff._core.space import Space
from standoff._core.table import Table
from standoff._core.threat import Threat
from standoff._forms import Form
from standoff._readers.categories import categories_of
from standoff._readers.metrics import LARGEST
from standoff._readers.registry import read
from standoff._run import inputs
from standoff._run.predictor import Predictor
from standoff._run.seen import seen_categories
from standoff._run.starts import given_starts
from standoff._run.subject import Faults, Subject


class TableSubject(Subject):
    def __init__(self, model: Any, table: Table, threat: Threat, threshold: float | None) -> None:
        self.model, self.threshold = model, threshold
        known = categories_of(model, table) if hasattr(model, "predict") else seen_categories(table)
        self.space = Space(table, known)
        self.threat = with_numeric_scale(threat, self.space.table)
        self.rules = resolve(self.threat, self.space)

    def predictor(self, classes: np.ndarray | None) -> Predictor:
        return Predictor(self.model, self.space, classes, self.threshold)

    def read(self) -> Form:
        return read(self.model, self.space, self.predictor(None).as_given, self.threshold)

    def starts(self, given: Any) -> Any:
        return given_starts(self.model, given, self.space)

    def witnesses(self, given: Any) -> Table:
        return self.space.alike(inputs.aligned(self.model, given))

    def matches(self, witnesses: Table) -> bool:
        space, table = self.space, self.space.table
        alike = table.data.shape == witnesses.data.shape
        alike = alike and np.array_equal(table.numeric, witnesses.numeric)
        read = [*table.numeric, *(choice.position for choice in space.choices)]
        unread = np.setdiff1d(np.arange(len(table.all_columns)), read).tolist()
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
            outside[:, rules.gaps] &= points[:, rules.flags] == 0
            tests.append((outside, self._outside, True))
        if rules.whole.any():
            tests.append((rules.misfits(points), self._misfit, True))
        for wrong, explain, labelled in tests:
            for row in np.flatnonzero(wrong.any(axis=1)).tolist() if wrong.any() else ():
                if row not in faults:
                    k = int(wrong[row].argmax())
                    name = self.space.table.all_columns[self.space.positions[k]]
                    faults[row] = f"Column {name!r} {explain(k, points[row, k])}.", labelled
        return faults

    def _enormous(self, k: int, value: float) -> str:
        return f"is {value:.17g}, but only numbers under {LARGEST:g} can be measured. Replace it"

    def _unreadable(self, k: int, value: float) -> str:
        for choice in self.space.choices:
            if k in choice.coordinates:
                category = choice.values[k - choice.coordinates[0]]
                return f"is {category!r}, a category that the model does not know. Replace it"
        return "is nan, but the model takes no missing value there. Replace it"

    def _outside(self, k: int, value: float) -> str:
        bounds = f"[{self.rules.low[k]:.17g}, {self.rules.high[k]:.17g}]"
        return f"is {value:.17g}, outside the bounds {bounds}. Widen them, or clip it"

    def _misfit(self, k: int, value: float) -> str:
        if self.rules.grouped[k]:
            return "is in a one_hot group that does not hold exactly one 1. Mend the row"
        return f"is {value:.17g}, but is listed as integer. Round it, or take it off the list"
