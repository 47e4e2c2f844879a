"""Finding the columns that a `Threat` names, and setting its fields out column by column."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, suggestion
from standoff._core.formulas import Derivation, parsed, rule_in_words
from standoff._core.threat import COLUMN_RULES, COSTS, VALUE_LISTS, Threat


class ColumnRules:
    """The threat, with one entry for each of the table's columns."""

    def __init__(self, threat: Threat, names: Sequence[Hashable]) -> None:
        self.names, self._positions = names, {name: k for k, name in enumerate(names)}
        self.listed = {rule: np.zeros(len(names), bool) for rule in COLUMN_RULES}
        for rule, mask in self.listed.items():
            if (given := getattr(threat, rule)) is not True:  # which only the table can resolve
                mask[[self._find(column, rule) for column in given]] = True
        self.groups = [[self._find(column, "one_hot") for column in g] for g in threat.one_hot]
        self.links = [[self._find(column, "linked") for column in link] for link in threat.linked]
        self.allowed, self.ordered = (self._keyed(getattr(threat, n), n) for n in VALUE_LISTS)
        self.only = [self._find(column, "only") for column in threat.only or ()]
        self._rules = threat.rules
        self.in_rules, self.equations = self._marked(()), list[tuple[int, list[int]]]()  # by place
        self.derived = self._read_rules()
        self.is_linked = self._marked([k for link in self.links for k in link])
        self.is_category = self.is_linked | self._marked(self.ordered)  # even if it holds numbers
        self.is_derived, self.stated_frozen = self._marked(self.derived), self.listed["frozen"]
        if self.only:
            self.listed["frozen"] = self.stated_frozen | ~(
                self._marked(self.only) | self.is_derived
            )
        self.has_cost = self._marked(self.named(threat.cost, "cost"))
        self.one_hot = self.groups
        self.groups = [group for group in self.groups if not self.is_linked[group].any()]
        bounds = threat.bounds or (-np.inf, np.inf)
        if isinstance(bounds, dict):
            bounds = [{column: pair[side] for column, pair in bounds.items()} for side in (0, 1)]
        self.low = self._spread(bounds[0], -np.inf, "bounds")
        self.high = self._spread(bounds[1], np.inf, "bounds")
        self.scale = self._spread(
            None if isinstance(threat.scale, str) else threat.scale, 1, "scale"
        )
        self.step = self._spread(threat.step, 0, "step")
        self.cost, self.missing = (self._spread(getattr(threat, name), 1, name) for name in COSTS)
        self.uses = np.bincount([k for group in self.groups for k in group], minlength=len(names))

    def named(self, given: Any, rule: str) -> list[int]:
        """Return the positions of the columns that a rule names, if it is a dict."""
        return [self._find(column, rule) for column in given] if isinstance(given, dict) else []

    def follows(self, numeric: np.ndarray) -> np.ndarray:
        """Mark the columns that a link or a formula sets, given those that hold plain numbers.

        A number with a list of values is a link of one column.
        """
        listed = self._marked([*self.allowed, *self.ordered]) & self._marked(numeric)
        return self.is_linked | self.is_derived | listed

    def in_rule(self, name: str, place: int) -> int:
        """Find a column of a rule. One that has a number for its name is spelled as in `x3`."""
        number = int(name[1:]) if re.fullmatch("x[0-9]{1,9}", name) else name
        for known in (name, number, int(name) if re.fullmatch("[0-9]{1,9}", name) else name):
            if known in self._positions:
                return self._positions[known]
        text, names = self._rules[place], [n if isinstance(n, str) else f"x{n}" for n in self.names]
        odd = [n for n in names if name in n and n in text and f"`{n}`" not in text]
        advice = f"Put `{odd[0]}` in backticks." if odd else suggestion(name, names)
        raise StandoffError(
            f"The {rule_in_words(place, text)}, names the column {name!r}, which X does not have. "
            + advice
        )

    def refuse(self, faulty: np.ndarray, cause: str) -> None:
        if faulty.any():
            raise StandoffError(f"The column {self.names[int(faulty.argmax())]!r} {cause}")

    def _find(self, column: Hashable, rule: str) -> int:
        if column in self._positions:
            return self._positions[column]
        if isinstance(column, Integral) and -len(self.names) <= int(column) < len(self.names):
            return int(column) % len(self.names)
        raise StandoffError(
            f"{rule} names the column {column!r}, which X does not have. "
            + suggestion(column, self.names)
        )

    def _marked(self, positions: Any) -> np.ndarray:
        marked = np.zeros(len(self.names), bool)
        marked[list(positions)] = True
        return marked

    def _keyed(self, given: dict[Hashable, Any] | None, rule: str) -> dict[int, Any]:
        keyed = {self._find(column, rule): value for column, value in (given or {}).items()}
        if len(keyed) < len(given or ()):
            raise StandoffError(f"{rule} has a column both by name and by position. Drop one.")
        return keyed

    def _read_rules(self) -> dict[int, set[int]]:
        """Find the columns of every rule. Return the sources of each derived one."""
        derived: dict[int, set[int]] = {}
        for place, text in enumerate(self._rules):
            if isinstance(rule := parsed(place, text), Derivation):
                column = self.in_rule(rule.column, place)
                sources = {self.in_rule(n, place) for f in rule.factors for n in f.terms}
                cause = "derives a column that an earlier rule does. Keep one" * (column in derived)
                derived[column], self.in_rules[list(sources)] = sources, True
                if any(own & derived.keys() for own in derived.values()):
                    cause = "derives one derived column from another. Write out its sources"
                if cause:
                    raise StandoffError(f"The {rule_in_words(place, text)}, {cause}.")
            else:
                for terms, _, is_equation in rule:
                    self.in_rules[named := [self.in_rule(name, place) for name in terms]] = True
                    self.equations += [(place, named)] * is_equation
        return derived

    def _spread(self, given: Any, default: float, rule: str) -> np.ndarray:
        values = np.full(len(self.names), float(default))
        if isinstance(given, dict):
            values[list(self._keyed(given, rule))] = list(given.values())
        elif np.ndim(given) and len(given) != len(values):
            raise StandoffError(
                f"{rule} has {len(given)} values, but X has {len(values)} columns. "
                "Give one number, or one for each column."
            )
        elif given is not None:
            values[:] = given
        return values


def renamed(threat: Threat, names: Sequence[Hashable], new: Sequence[Hashable]) -> Threat:
    """Return the same threat, with every column called by its entry in `new`."""
    columns, labels = ColumnRules(threat, names), np.fromiter(new, object, len(new))
    fields: dict[str, Any] = {rule: labels[mask] for rule, mask in columns.listed.items()}
    fields["frozen"], fields["only"] = (
        labels[columns.stated_frozen],
        [*labels[columns.only]] or None,
    )
    fields["linked"] = [
        dict(zip(labels[own], link.values(), strict=True))
        if isinstance(link, dict)
        else labels[own]
        for own, link in zip(columns.links, threat.linked, strict=True)
    ]
    fields["integer"] = threat.integer is True or fields["integer"]
    fields["one_hot"] = [labels[group] for group in columns.one_hot]
    if isinstance(threat.bounds, dict) or any(map(np.ndim, threat.bounds or ())):
        pairs = zip(labels, zip(columns.low, columns.high, strict=True), strict=True)
        fields["bounds"] = {label: pair for label, pair in pairs if np.isfinite(pair).any()}
    if isinstance(threat.scale, dict | tuple):
        fields["scale"] = dict(zip(labels, columns.scale, strict=True))
    if isinstance(threat.step, dict | tuple):
        fields["step"] = dict(zip(labels[on := columns.step > 0], columns.step[on], strict=True))
    for name in (*COSTS, *VALUE_LISTS):
        if isinstance(given := getattr(threat, name), dict):
            places = columns.named(given, name)
            fields[name] = dict(zip(labels[places], given.values(), strict=True))
    return replace(threat, **fields)
