"""From splits on a classifier's features to splits on the cells of the input columns."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from standoff._core.errors import Unsupported
from standoff._families.trees.form import Cells, Splits, toggles_of, with_toggles
from standoff._families.trees.read.nodes import Nodes
from standoff._families.trees.read.probing import Probes, crossings, distinct_pairs, goes_right
from standoff._preprocess.columns import NO_NUMBER, ColumnWise
from standoff._preprocess.inputs import InputMap

_Part = tuple[np.ndarray, np.ndarray, np.ndarray]  # splits, and their toggles
_BLUR = {4: 2.0**-20, 8: 2.0**-40}  # by the size of a float: for functions like a logarithm


class _Lines(NamedTuple):
    """The cells of the numbers, and for each question the first cell that is past its cut."""

    column: np.ndarray  # per cell
    least: np.ndarray
    most: np.ndarray
    places: np.ndarray


def on_cells(nodes: Nodes, steps: ColumnWise) -> tuple[Cells, Splits, InputMap]:
    space, probes = steps.preprocess.space, Probes(nodes, steps)
    numbers, count = space.table.width, len(nodes.feature)
    by_position = np.zeros(len(space.table.all_columns) + 1, int)  # the last is for no column
    by_position[space.table.numeric] = np.arange(numbers)
    by_position[[c.position for c in space.choices]] = numbers + np.arange(len(space.choices))
    column = by_position[steps.columns[nodes.feature]]
    cutting = steps.numbers[nodes.feature] != NO_NUMBER
    if cutting[list(nodes.listed)].any():
        raise Unsupported("a split on categories, of a column that is read as numbers")

    lines, parts = _number_splits(nodes, steps, probes, np.flatnonzero(cutting))
    fixed = np.flatnonzero(~cutting & (column < numbers))
    sides = goes_right(nodes, fixed, probes.present[None])
    parts.append((fixed, *toggles_of(np.zeros(1, int), sides)))
    for place, table in enumerate(probes.categories, numbers):
        which = np.flatnonzero(column == place)
        parts.append((which, *toggles_of(np.arange(len(table)), goes_right(nodes, which, table))))
    splits = Splits(
        roots=nodes.roots,
        children=nodes.children,
        column=column,
        missing_right=goes_right(nodes, np.arange(count), probes.missing[None])[:, 0],
        starts=np.zeros(count + 1, int),
        toggles=np.empty(0, int),
    )

    sizes = [*np.bincount(lines.column, minlength=numbers), *map(len, probes.categories)]
    starts, kinds = np.cumsum([0, *sizes]), np.arange(numbers + len(space.nullable), space.width)
    refused, blur = np.append(np.zeros(len(lines.column), bool), probes.refused[kinds]), 0.0
    for place, (_, raises) in enumerate(probes.outside):
        refused[starts[np.flatnonzero(raises)] + place] = True
    if steps.is_bent:
        blur = _BLUR[steps.inputs.dtype.itemsize]
    cells = Cells(
        starts=starts,
        coordinate=np.append(lines.column, kinds),
        least=np.append(lines.least, np.ones(len(kinds))),
        most=np.append(lines.most, np.ones(len(kinds))),
        refused=refused,
        blur=np.full(len(sizes), blur),
    )
    return cells, with_toggles(splits, parts), replace(steps.inputs, unreadable=probes.refused)


def _number_splits(
    nodes: Nodes, steps: ColumnWise, probes: Probes, which: np.ndarray
) -> tuple[_Lines, list[_Part]]:
    """Cut the numbers into cells, and give these splits their toggles."""
    number = steps.numbers[nodes.feature[which]]
    odd = nodes.banded[which] | np.isfinite(steps.edges[number])
    # An odd split also asks whether its feature is past either end of the band.
    features = np.concatenate([nodes.feature[which], np.tile(nodes.feature[which[odd]], 2)])
    limits = np.concatenate([nodes.threshold[which], np.repeat(nodes.band, odd.sum())])
    asked = np.append(np.ones(len(which), bool), np.tile(nodes.banded[which[odd]], 2))
    last, first, rises = crossings(steps, probes.present, features, np.where(asked, limits, np.inf))
    lines = _lines(steps, steps.numbers[features], last, first)

    def above(questions: np.ndarray, places: np.ndarray) -> np.ndarray:
        return (places >= lines.places[questions, None]) == rises[questions, None]

    plain = np.flatnonzero(~odd)
    places = np.stack([np.zeros(len(plain), int), lines.places[plain]], axis=1)
    parts = [(which[plain], *toggles_of(places, above(plain, places)))]

    own = np.flatnonzero(odd)
    floor, ceiling = (len(which) + np.arange(len(own)) + len(own) * end for end in (0, 1))
    edged = np.isfinite(steps.edges[number[own]])[:, None]
    places = np.column_stack([np.arange(3) * edged, *lines.places[[own, floor, ceiling]]])
    places.sort(axis=1)
    in_band = above(floor, places) & ~above(ceiling, places)
    sides = np.where(in_band, nodes.missing_right[which[own], None], above(own, places))
    for place, (values, _) in enumerate(probes.outside):
        sides = np.where(edged & (places == place), goes_right(nodes, which[own], values), sides)
    return lines, [*parts, (which[own], *toggles_of(places, sides))]


def _lines(steps: ColumnWise, number: np.ndarray, last: np.ndarray, first: np.ndarray) -> _Lines:
    """A number with an edge starts with two cells: all that is under the edge, and the edge."""
    table, crossed = steps.preprocess.space.table, np.flatnonzero(np.isfinite(last))
    edged = np.flatnonzero(np.isfinite(steps.edges))
    edges, everyone = steps.edges[edged].astype(table.dtype), np.arange(table.width)
    under, over = np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)
    # Each column's lowest cell is entered through a cut at minus infinity.
    lowest = np.full(table.width, -np.inf)
    column = np.concatenate([number[crossed], edged, edged, everyone])
    lasts = np.concatenate([last[crossed], under, edges, lowest])
    firsts = np.concatenate([first[crossed], edges, over, lowest])
    kept, cell = distinct_pairs(column, lasts)
    places = np.zeros(len(last), int)
    places[crossed] = cell[: len(crossed)] - cell[len(cell) - table.width :][number[crossed]]
    most = np.append(lasts[kept][1:], -np.inf)[: len(kept)]
    return _Lines(column[kept], firsts[kept], np.where(most == -np.inf, np.inf, most), places)
