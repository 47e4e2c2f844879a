"""From `linked`, and from lists of a number's values, to links and their one-hot groups."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from standoff._core.errors import StandoffError, listing
from standoff._core.roundoff import LARGEST
from standoff._core.threat import Threat
from standoff._core.threat_fields import RELATIVE
from standoff._domains.axes import axis_of, choice_axis
from standoff._domains.columns import ColumnRules
from standoff._domains.followers import Link
from standoff._domains.groups import Axis, Group
from standoff._domains.space import Space, category_key
from standoff._domains.table import Table

MOST_COMBINATIONS = 4096


def links_of(threat: Threat, space: Space, columns: ColumnRules) -> list[tuple[Link, Group]]:
    _refuse_overlaps(columns)
    lone = np.flatnonzero(columns.follows(space.table.numeric) & ~columns.is_linked)
    lone = lone[~columns.is_derived[lone]]
    found, start = [], space.width
    for positions, given in (
        *zip(columns.links, threat.linked, strict=True),
        *(([k], None) for k in lone.tolist()),
    ):
        parts = [_Column(k, space, columns) for k in positions]
        codes = _combinations(parts, given)
        members = start + np.arange(len(codes))
        start += len(codes)
        link = Link(
            positions,
            members,
            np.concatenate([part.coordinates for part in parts]),
            np.hstack([part.encoded(own) for part, own in zip(parts, codes.T, strict=True)]),
            np.concatenate([part.encoded(np.zeros(1))[0] for part in parts]),
        )
        axes = tuple(part.axis(own, threat) for part, own in zip(parts, codes.T, strict=True))
        found.append((link, Group(members, axes)))
        if given is not None:
            _require_a_move(codes, positions, columns)
    return found


def with_link_tables(threat: Threat, table: Table) -> Threat:
    """Spell each link's combinations out, so that the threat is the same for some of the rows."""
    if not threat.linked:
        return threat
    frame = (
        pd.DataFrame(table.values(np.arange(len(table)))) if table.frame is None else table.frame
    )
    links = zip(ColumnRules(threat, table.all_columns).links, threat.linked, strict=True)
    tables = [
        own if isinstance(own, dict) else frame.iloc[:, at].drop_duplicates() for at, own in links
    ]
    return replace(threat, linked=tables)


class _Column:
    """A column whose cells are coded as floats: a number itself, or the place of a category."""

    def __init__(self, position: int, space: Space, columns: ColumnRules) -> None:
        self.position, self.space, self.columns = position, space, columns
        self.name = columns.names[position]
        self.choice = next((c for c in space.choices if c.position == position), None)
        self.coordinates = np.flatnonzero(space.positions == position)

    def in_table(self) -> np.ndarray:
        if self.choice is None:
            return self.space.table.numbers(self.position)
        return self.choice.codes(self.space.table.column(self.position)).astype(float)

    def coded(self, cells: Sequence[Any]) -> np.ndarray:
        """A category that the model does not know gets an infinite code."""
        if self.choice is not None:
            codes = {category_key(value): k for k, value in enumerate(self.choice.values)}
            blank = self.choice.missing.argmax() if self.choice.missing.any() else np.inf
            return np.array([blank if c is None else codes.get(c, np.inf) for c in cells], float)
        if words := [cell for cell in cells if isinstance(cell, str)]:
            raise StandoffError(
                f"The column {self.name!r} holds numbers, but the threat gives it "
                f"{listing(words)}. Write numbers with no quotation marks."
            )
        table = self.space.table
        dtype = table.data.dtype if table.frame is None else table.column(self.position).dtype
        # In a column of float32, 0.1 stands for the float32 that is nearest to it.
        values = np.array(cells, float).astype(
            np.float32 if str(dtype).lower() == "float32" else float
        )
        return np.where(
            np.isnan(values) & (len(self.coordinates) == 1), np.inf, values.astype(float)
        )

    def encoded(self, codes: np.ndarray) -> np.ndarray:
        if self.choice is not None:
            return 1.0 * (codes[:, None] == np.arange(len(self.coordinates)))
        return np.column_stack([np.nan_to_num(codes), np.isnan(codes)])[:, : len(self.coordinates)]

    def axis(self, codes: np.ndarray, threat: Threat) -> Axis:
        k, columns = self.position, self.columns
        if self.choice is not None:
            axis, places = choice_axis(self.choice, columns, threat.norm), codes.astype(int)
            return axis._replace(values=axis.values[places], is_open=axis.is_open[places])
        for lists in (columns.allowed, columns.ordered):
            if k in lists:
                lists[k] = self.coded(lists[k]).tolist()
        # In a column of float32, a bound of 0.3 admits the cell that stands for 0.3.
        for ends, outer in ((columns.low, min), (columns.high, max)):
            ends[k] = outer(ends[k], self.coded([ends[k]])[0]) if abs(ends[k]) < 1e38 else ends[k]
        is_blank = np.isnan(codes)
        axis = axis_of(k, codes.tolist(), is_blank, ~is_blank, codes, columns, threat.norm)
        if columns.is_category[k] or self.space.table.is_bool[k]:
            return axis
        # A number with a list of allowed values is still measured as a number.
        cost, is_relative = 1 / columns.scale[k], threat.scale == RELATIVE
        return axis._replace(cost=cost, by_distance=threat.norm != "l0", is_relative=is_relative)


def _combinations(parts: list[_Column], given: Any) -> np.ndarray:
    """Return the distinct lines of codes: those of a given table, or else those of `X`."""
    if isinstance(given, dict):
        codes = [part.coded(cells) for part, cells in zip(parts, given.values(), strict=True)]
    else:
        codes = [part.in_table() for part in parts]
    if given is None:
        k, columns = parts[0].position, parts[0].columns
        listed = [*columns.allowed.get(k, ()), *columns.ordered.get(k, ()), None]
        codes = [np.append(codes[0], parts[0].coded(listed))]
    lines = pd.DataFrame(np.column_stack(codes) + 0.0).drop_duplicates().to_numpy()
    lines = lines[~(abs(lines) >= LARGEST).any(axis=1)]
    names = listing(part.name for part in parts)
    if len(lines) > MOST_COMBINATIONS:
        raise StandoffError(
            f"The threat gives {names} {len(lines):,} values or combinations, with those in X, and "
            f"the limit is {MOST_COMBINATIONS:,}. For a number, use bounds and step instead."
        )
    if len(lines) < 2 and given is not None:
        where = "the table has, for this model," if isinstance(given, dict) else "X has"
        raise StandoffError(
            f"{names} are linked, but {where} fewer than two combinations of them, so they could "
            "not change. Give the combinations as a table, such as those columns of the training "
            "rows."
        )
    return lines[np.lexsort(lines.T[::-1])]


def _require_a_move(codes: np.ndarray, positions: list[int], columns: ColumnRules) -> None:
    """Refuse a link that a frozen column holds still, while the threat says that others move."""
    frozen = columns.listed["frozen"][positions]
    if frozen.any() and not frozen.all() and not pd.DataFrame(codes[:, frozen]).duplicated().any():
        held, free = (
            listing(columns.names[k] for k in np.array(positions)[m]) for m in (frozen, ~frozen)
        )
        raise StandoffError(
            f"{free} could never change, since {held} cannot, and no two of their linked "
            "combinations agree on that. Let all of them move, or none."
        )


def _refuse_overlaps(columns: ColumnRules) -> None:
    everyone = np.arange(len(columns.names))
    uses = np.bincount([k for link in columns.links for k in link], minlength=len(everyone))
    columns.refuse(uses > 1, "is in more than one group of linked. Join those groups into one.")
    listed = np.isin(everyone, [*columns.allowed, *columns.ordered])
    columns.refuse(
        listed & (columns.uses > 0),
        "is in a one_hot group, so it takes no list of values. Use bounds.",
    )
    for group in columns.one_hot:
        if columns.is_linked[group].any() and not any(set(group) <= set(k) for k in columns.links):
            raise StandoffError(
                f"Of the one_hot group {listing(columns.names[k] for k in group)}, some columns "
                "are linked. Link all of them, in one group."
            )
