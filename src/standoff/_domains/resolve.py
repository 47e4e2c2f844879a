"""From a `Threat` to `Rules`, for each column by itself. `coupling.py` adds what ties them."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, listing
from standoff._core.threat import Threat
from standoff._core.threat_fields import RELATIVE
from standoff._domains.axes import category_numbers, choice_axis
from standoff._domains.columns import ColumnRules
from standoff._domains.grid import Grid
from standoff._domains.groups import Group
from standoff._domains.image import patch_image
from standoff._domains.rules import Costs, Rules
from standoff._domains.space import Space
from standoff._domains.table import Table


def blankable(threat: Threat, table: Table) -> list[int]:
    """Return the columns that the threat lets be blanked, whether or not `X` has a blank there."""
    if not (isinstance(threat.missing, dict) or threat.linked):
        return []
    columns = ColumnRules(threat, table.all_columns)
    named = columns.named(threat.missing, "missing")
    for positions, link in zip(columns.links, threat.linked, strict=True):
        if isinstance(link, dict):
            named += [k for k, cells in zip(positions, link.values(), strict=True) if None in cells]
    named = [k for k in named if columns.missing[k] < np.inf]
    return named + [k for k, sources in columns.derived.items() if sources.intersection(named)]


def with_numeric_scale(threat: Threat, table: Table) -> Threat:
    """Work out a scale that is given as a spread of the rows."""
    if not isinstance(threat.scale, str) or threat.scale == RELATIVE:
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
    unscaled = columns.listed["frozen"] | columns.is_category | columns.is_derived
    if (flat := table.numeric[~(spread > 0) & ~unscaled[table.numeric]]).size:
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
    _refuse_contradictions(columns, space)
    # A follower's own coordinates are constants.
    follows, uses = columns.follows(table.numeric), columns.uses
    frozen = columns.listed["frozen"] | follows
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
        axis, at = choice_axis(choice, columns, threat.norm), choice.coordinates
        if not frozen[choice.position]:
            may_rise[at], may_fall[at] = axis.is_open, ~choice.missing | (axis.blank_cost < np.inf)
        groups.append(Group(at, (axis,) if axis.way or axis.by_distance else ()))
    zero = None
    if threat.scale == RELATIVE:
        zero = coordinates(np.where(free, 0.0, np.nan), np.nan)
        if space.grid is not None:
            zero[: table.width] = space.grid.levels(zero[: table.width])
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
        costs=_costs(columns, space, low, high, whole, frozen),
        image=patch_image(threat, space, low[~frozen], high[~frozen]),
        max_changes=threat.max_changes,
        zero=zero,
    )


def _costs(
    columns: ColumnRules,
    space: Space,
    low: np.ndarray,
    high: np.ndarray,
    whole: np.ndarray,
    frozen: np.ndarray,
) -> Costs:
    """Work the costs out, given the limits of each of the table's columns."""
    costs, table = Costs.plain(space.width), space.table
    missing = np.where(frozen, np.inf, columns.missing)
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
    is_named = np.isin(np.arange(len(uses)), columns.only)
    columns.refuse(columns.stated_frozen & is_named, "is in both only and frozen. Keep it in one.")
    columns.refuse(uses > 1, "is in more than one one_hot group. Keep it in one.")
    text = np.ones(len(uses), bool)
    text[space.table.numeric] = False
    columns.refuse(text & (uses > 0), "holds categories, not 0 and 1. Take it out of one_hot.")
    for choice in space.choices:
        text[choice.position] = category_numbers(choice) is None
    columns.refuse(
        text & columns.listed["integer"],
        "holds text or categories, so it cannot be integer. Take it off the list.",
    )
    text[list(columns.ordered)] = False
    for rule, listed in (("increase_only", up), ("decrease_only", down)):
        columns.refuse(
            text & listed,
            f"holds text or categories, so it cannot be {rule}. Give their order in ordered, or "
            "take it off the list.",
        )
    for group in columns.groups:
        if np.sum(columns.low[group] > 0) > 1 or (columns.high[group] < 1).all():
            names = listing(columns.names[k] for k in group)
            raise StandoffError(f"Within their bounds, {names} cannot hold one 1. Widen them.")
