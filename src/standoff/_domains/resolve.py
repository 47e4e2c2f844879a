"""From a `Threat` to `Rules`: finding the columns that it names, and refusing contradictions."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, listing, suggestion
from standoff._core.threat import COLUMN_RULES, COSTS, Threat
from standoff._domains.grid import Grid
from standoff._domains.image import patch_image
from standoff._domains.rules import Costs, Group, Rules
from standoff._domains.space import Choice, Space
from standoff._domains.table import Table


class ColumnRules:
    """The threat, with one entry for each of the table's columns."""

    def __init__(self, threat: Threat, names: Sequence[Hashable]) -> None:
        self.names, self._positions = names, {name: k for k, name in enumerate(names)}
        self.listed = {rule: np.zeros(len(names), bool) for rule in COLUMN_RULES}
        for rule, mask in self.listed.items():
            if (given := getattr(threat, rule)) is not True:  # which only the table can resolve
                mask[[self._find(column, rule) for column in given]] = True
        self.groups = [[self._find(column, "one_hot") for column in g] for g in threat.one_hot]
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

    def _spread(self, given: Any, default: float, rule: str) -> np.ndarray:
        values = np.full(len(self.names), float(default))
        if isinstance(given, dict):
            if len(set(places := self.named(given, rule))) < len(places):
                raise StandoffError(f"{rule} has a column both by name and by position. Drop one.")
            values[places] = list(given.values())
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
    fields["integer"] = threat.integer is True or fields["integer"]
    fields["one_hot"] = [labels[group] for group in columns.groups]
    if isinstance(threat.bounds, dict) or any(map(np.ndim, threat.bounds or ())):
        pairs = zip(labels, zip(columns.low, columns.high, strict=True), strict=True)
        fields["bounds"] = {label: pair for label, pair in pairs if np.isfinite(pair).any()}
    if isinstance(threat.scale, dict | tuple):
        fields["scale"] = dict(zip(labels, columns.scale, strict=True))
    if isinstance(threat.step, dict | tuple):
        fields["step"] = dict(zip(labels[on := columns.step > 0], columns.step[on], strict=True))
    for name in COSTS:
        if isinstance(given := getattr(threat, name), dict):
            places = columns.named(given, name)
            fields[name] = dict(zip(labels[places], given.values(), strict=True))
    return replace(threat, **fields)


def blankable(threat: Threat, table: Table) -> list[int]:
    """Return the columns that the threat lets be blanked, whether or not `X` has a blank there."""
    if not isinstance(threat.missing, dict):
        return []
    columns = ColumnRules(threat, table.all_columns)
    return [k for k in columns.named(threat.missing, "missing") if columns.missing[k] < np.inf]


def with_numeric_scale(threat: Threat, table: Table) -> Threat:
    """Work out a scale that is given as a spread of the rows."""
    if not isinstance(threat.scale, str):
        return threat
    columns, everyone = ColumnRules(threat, table.all_columns), np.arange(len(table))
    values = table.values(everyone)
    values = values if np.isfinite(values).all() else np.where(np.isinf(values), np.nan, values)
    with warnings.catch_warnings(action="ignore"):  # of a column that is missing throughout
        if threat.scale == "iqr":
            spread = np.subtract(*np.nanpercentile(values, [75, 25], axis=0))
        else:
            spread = np.nanmax(values, axis=0) - np.nanmin(values, axis=0)
            spread = spread if threat.scale == "range" else np.nanstd(values, axis=0) * (spread > 0)
    spread[((columns.uses > 0) | table.is_bool)[table.numeric]] = 1.0
    if (flat := table.numeric[~(spread > 0) & ~columns.listed["frozen"][table.numeric]]).size:
        warnings.warn(
            f"The {threat.scale} of the column {listing(table.all_columns[k] for k in flat)} is 0 "
            "in X, so a change of one unit there costs 1. To choose, give scale as numbers.",
            stacklevel=4,
        )
    columns.scale[table.numeric] = np.where(spread > 0, spread, 1.0)
    named = {table.all_columns[k]: columns.scale[k] for k in table.numeric.tolist()}
    return replace(threat, scale=named if table.is_frame else columns.scale)


def resolve(threat: Threat, space: Space) -> Rules:
    """Return the rules over the space's coordinates, and tell it how its numbers are held."""
    table, columns = space.table, ColumnRules(threat, space.table.all_columns)
    frozen, uses = columns.listed["frozen"], columns.uses
    _refuse_contradictions(columns, space)
    binary = (uses > 0) | (table.is_bool & ~frozen)
    free = np.isin(np.arange(len(uses)), table.numeric) & ~frozen & ~binary
    # Steps of 1 from an integer need no grid, and then no allowance for its rounding.
    by_ones = (threat.integer is True) | (columns.step == 1) & (columns.low == np.rint(columns.low))
    whole = (columns.listed["integer"] & ~frozen) | binary | (by_ones & free)
    space.kept = (frozen | whole)[table.numeric]
    # A frozen value is taken as it is: rules on where it may go have nothing to say about it.
    low, high = np.where(frozen, -np.inf, columns.low), np.where(frozen, np.inf, columns.high)
    low, high = np.where(binary, low.clip(0), low), np.where(binary, high.clip(max=1), high)
    # A switch between yes and no is a step of 1. Only a scale given for that column changes it.
    own_scale = columns.scale if isinstance(threat.scale, dict | tuple) else 1.0
    scale = np.where(table.is_bool, own_scale / columns.cost, columns.scale)
    if (steps := (columns.step * (free & ~whole))[at := table.numeric]).any():
        space.grid = grid = Grid(table, steps, low[at])
        low[at], high[at], scale[at] = (
            *grid.levels(np.stack([low, high])[:, at]),
            grid.scale(scale[at]),
        )
        whole[at] |= grid.on
    low, high = np.where(whole, np.ceil(low), low), np.where(whole, np.floor(high), high)
    columns.refuse(low > high, "must be whole, but its bounds hold no such value. Widen them.")
    rises = ~frozen & ~columns.listed["decrease_only"]
    falls = ~frozen & ~columns.listed["increase_only"]

    def coordinates(per_column: np.ndarray, otherwise: Any) -> np.ndarray:
        values = np.full(space.width, otherwise)
        values[: table.width] = per_column[table.numeric]
        return values

    groups = [Group(np.searchsorted(table.numeric, group)) for group in columns.groups]
    may_rise, may_fall = coordinates(rises, False), coordinates(falls, False)
    for choice in space.choices:
        groups.append(_choice_rules(choice, columns, may_rise, may_fall))
    return Rules(
        norm=threat.norm,
        dtype=table.dtype,
        low=coordinates(low, 0.0),
        high=coordinates(high, 1.0),
        scale=coordinates(np.where(uses, 1.0, scale), 1.0),
        integer=coordinates(whole, True),
        rises=may_rise,
        falls=may_fall,
        groups=tuple(groups),
        nullable=space.nullable,
        flags=space.flags,
        costs=_costs(columns, space, low, high, whole),
        image=patch_image(threat, space, low[~frozen], high[~frozen]),
    )


def _costs(
    columns: ColumnRules, space: Space, low: np.ndarray, high: np.ndarray, whole: np.ndarray
) -> Costs:
    """Work the costs out, given the limits of each of the table's columns."""
    costs, table = Costs.plain(space.width), space.table
    missing = np.where(columns.listed["frozen"], np.inf, columns.missing)
    for group in columns.groups:
        if len(given := set(columns.cost[group].tolist()) - {1.0}) > 1:
            names = listing(columns.names[k] for k in group)
            raise StandoffError(f"{names} are one one_hot group, so they need one cost. Name one.")
        costs.category[np.searchsorted(table.numeric, group)] = max(given, default=1.0)
    for choice in space.choices:
        costs.category[choice.coordinates] = columns.cost[choice.position]
        costs.is_blank[choice.coordinates] = choice.missing
        if choice.missing.any():
            costs.blank[choice.coordinates] = missing[choice.position]
    # A one_hot group holds exactly one 1, and no blank.
    for gap, k in zip(space.nullable.tolist(), table.numeric[space.nullable].tolist(), strict=True):
        if missing[k] < np.inf and not columns.uses[k]:
            values = space.numbers(gap)
            present = values[np.isfinite(values)]
            typical = np.quantile(present, 0.5, method="lower") if len(present) else 0.0
            typical = np.clip(np.rint(typical) if whole[k] else typical, low[k], high[k])
            costs.blank[gap], costs.typical[gap] = missing[k], typical
    return costs


def _refuse_contradictions(columns: ColumnRules, space: Space) -> None:
    uses = columns.uses
    up, down = columns.listed["increase_only"], columns.listed["decrease_only"]
    columns.refuse(up & down, "is both increase_only and decrease_only. To fix it, use frozen.")
    columns.refuse(uses > 1, "is in more than one one_hot group. Keep it in one.")
    text = np.ones(len(uses), bool)
    text[space.table.numeric] = False
    columns.refuse(text & (uses > 0), "holds categories, not 0 and 1. Take it out of one_hot.")
    for choice in space.choices:
        text[choice.position] = category_numbers(choice) is None
    for rule in ("integer", "increase_only", "decrease_only"):
        columns.refuse(
            text & columns.listed[rule],
            f"holds text or categories, so it cannot be {rule}. Take it off the list.",
        )
    for group in columns.groups:
        if np.sum(columns.low[group] > 0) > 1 or (columns.high[group] < 1).all():
            names = listing(columns.names[k] for k in group)
            raise StandoffError(f"Within their bounds, {names} cannot hold one 1. Widen them.")


def category_numbers(choice: Choice) -> np.ndarray | None:
    """Return the categories as numbers, with NaN for a blank; or None if any is text."""
    values = np.where(choice.missing, np.nan, choice.values)
    return values.astype(float) if all(isinstance(v, int | float) for v in values) else None


def _choice_rules(
    choice: Choice, columns: ColumnRules, rises: np.ndarray, falls: np.ndarray
) -> Group:
    """Open the categories that a row may move to. Numbers among them obey the rules on numbers."""
    k, numbers = choice.position, category_numbers(choice)
    open_to, ranks = np.arange(len(choice.values)) < choice.known, None
    if numbers is not None:
        open_to &= (numbers >= columns.low[k]) & (numbers <= columns.high[k])
        open_to &= (numbers == np.rint(numbers)) | ~columns.listed["integer"][k]
        ranks = numbers if columns.listed["increase_only"][k] else None
        ranks = -numbers if columns.listed["decrease_only"][k] else ranks
    if not columns.listed["frozen"][k]:
        fills = columns.missing[k] < np.inf
        rises[choice.coordinates] = open_to | (choice.missing & fills)
        falls[choice.coordinates] = ~choice.missing | fills
    return Group(choice.coordinates, ranks)
