"""From splits on a classifier's features to splits on the cells of the input columns.

The preprocessing steps act column by column, so each split is a step function of one input column.
It is found by running the real steps: on each category, on a missing value, and by bisection for
the two neighbouring floats between which a threshold is crossed.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from standoff._core.errors import Unsupported
from standoff._families.trees.form import Cells, Sides, Splits, with_sides
from standoff._families.trees.read.nodes import Nodes
from standoff._preprocess.columns import NO_NUMBER, ColumnWise
from standoff._preprocess.inputs import InputMap

# By the bytes in a float. A function such as a logarithm is monotone only up to its rounding.
_NONLINEAR_CUT_ERROR = {4: 2.0**-20, 8: 2.0**-40}


class _Intervals(NamedTuple):
    """The cells of the numeric columns, and for each cut the first of its column's past it."""

    column: np.ndarray  # per cell
    low: np.ndarray
    high: np.ndarray
    past: np.ndarray


def on_cells(nodes: Nodes, steps: ColumnWise) -> tuple[Cells, Splits, InputMap]:
    space, probes = steps.preprocess.space, _Probes(nodes, steps)
    numeric, count = space.table.width, len(nodes.feature)
    by_position = np.zeros(len(space.table.all_columns) + 1, int)  # the last is for no column
    by_position[space.table.numeric] = np.arange(numeric)
    by_position[[c.position for c in space.choices]] = numeric + np.arange(len(space.choices))
    column = by_position[steps.columns[nodes.feature]]
    on_number = steps.numbers[nodes.feature] != NO_NUMBER
    if on_number[list(nodes.categories)].any():
        raise Unsupported("a split on categories, of a column that is read as numbers")

    intervals, parts = _numeric_splits(nodes, steps, probes, np.flatnonzero(on_number))
    constant = np.flatnonzero(~on_number & (column < numeric))
    parts.append((constant, np.zeros(1, int), nodes.goes_right(constant, probes.present[None])))
    for k, features in enumerate(probes.categories, numeric):
        which = np.flatnonzero(column == k)
        parts.append((which, np.arange(len(features)), nodes.goes_right(which, features)))
    splits = Splits(
        roots=nodes.roots,
        children=nodes.children,
        column=column,
        missing_right=nodes.goes_right(np.arange(count), probes.missing[None])[:, 0],
        starts=np.zeros(count + 1, int),
        breakpoints=np.empty(0, int),
    )

    sizes = [*np.bincount(intervals.column, minlength=numeric), *map(len, probes.categories)]
    starts = np.cumsum([0, *sizes])
    categories = np.arange(numeric + len(space.nullable), space.width)
    refused = np.append(np.zeros(len(intervals.column), bool), probes.refused[categories])
    for cell, (_, raises) in enumerate(probes.outside):
        refused[starts[np.flatnonzero(raises)] + cell] = True
    cut_error = _NONLINEAR_CUT_ERROR[steps.inputs.dtype.itemsize] if steps.is_nonlinear else 0.0
    cells = Cells(
        starts=starts,
        coordinate=np.append(intervals.column, categories),
        low=np.append(intervals.low, np.ones(len(categories))),
        high=np.append(intervals.high, np.ones(len(categories))),
        refused=refused,
        cut_error=np.full(len(sizes), cut_error),
    )
    return cells, with_sides(splits, parts), replace(steps.inputs, unreadable=probes.refused)


class _Probes:
    """The features of a few rows. Columns do not affect each other, so one row probes them all.

    present     where every number is an ordinary one
    missing     where every number that can be is missing
    categories  for each categorical column, one row per category
    outside     under the start of each domain, then at it; with the columns that raise there
    refused     the flags and categories on which the model raises
    """

    def __init__(self, nodes: Nodes, steps: ColumnWise) -> None:
        self._nodes, self._steps, space = nodes, steps, steps.preprocess.space
        self.refused = steps.inputs.unreadable.copy()
        if nodes.takes_nan:
            suspects = np.flatnonzero(self.refused)
            self.refused[suspects] = self._raises(suspects, np.ones(len(suspects)))
        self.present = steps.features(steps.row[None].copy())[0].astype(float)
        self.missing = self._at(space.flags[~self.refused[space.flags]], 1.0)
        self.categories = []
        for choice in space.choices:
            points = np.tile(steps.row, (len(choice.values), 1))
            usable = np.flatnonzero(~self.refused[choice.coordinates])
            points[np.ix_(usable, choice.coordinates)] = np.eye(len(choice.values))[usable]
            self.categories.append(steps.features(points).astype(float))
        self.outside = []
        if len(bounded := np.flatnonzero(np.isfinite(steps.domain_starts))):
            for values in (steps.domain_starts[bounded] - 1, steps.domain_starts[bounded]):
                raises = np.zeros(space.table.width, bool)
                raises[bounded] = self._raises(bounded, values)
                features = self._at(bounded[~raises[bounded]], values[~raises[bounded]])
                self.outside.append((features[None], raises))
            # All that lies under a domain is one cell, but another branch may pass it on.
            taken = bounded[~self.outside[0][1][bounded]]
            nearest = np.nextafter(steps.domain_starts[taken].astype(space.table.dtype), -np.inf)
            ends = [self._at(taken, values)[None] for values in (nearest, -1e15)]
            if not nodes.split_alike(*ends):
                raise Unsupported("a column that is cut where another step cannot take it")

    def _at(self, coordinates: np.ndarray, values: np.ndarray | float) -> np.ndarray:
        point = self._steps.row.copy()
        for choice in self._steps.preprocess.space.choices:
            if np.isin(coordinates, choice.coordinates).any():
                point[choice.coordinates] = 0
        point[coordinates] = values
        return self._steps.features(point[None])[0].astype(float)

    def _raises(self, coordinates: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Say for which of these settings the steps raise, or hand on what the trees refuse."""
        columns = self._steps.preprocess.space.positions[coordinates]
        if len(np.unique(columns)) == len(columns):
            try:
                features = self._at(coordinates, values)
                bad = np.isnan(features).any() and not self._nodes.takes_nan
                bad = bad or (np.isinf(features).any() and not self._nodes.takes_infinity)
            except Unsupported:
                bad = True
            if not bad or len(coordinates) <= 1:
                return np.full(len(coordinates), bad)
        halves = np.array_split(np.arange(len(coordinates)), 2)
        return np.concatenate([self._raises(coordinates[half], values[half]) for half in halves])


def _numeric_splits(
    nodes: Nodes, steps: ColumnWise, probes: _Probes, which: np.ndarray
) -> tuple[_Intervals, list[Sides]]:
    """Cut the numeric columns into cells, and find the side that these splits take in each."""
    bounded = np.isfinite(steps.domain_starts[steps.numbers[nodes.feature[which]]])
    is_special = nodes.has_sentinel[which] | bounded
    plain, special = np.flatnonzero(~is_special), np.flatnonzero(is_special)
    # A special split has two more cuts, at the ends of the sentinel's range.
    features = np.concatenate([nodes.feature[which], np.tile(nodes.feature[which[special]], 2)])
    ends = np.where(nodes.has_sentinel[which[special]], np.array(nodes.sentinel)[:, None], np.inf)
    limits = np.append(nodes.threshold[which], ends)
    last, first, rises = _crossings(steps, probes.present, features, limits)
    intervals = _intervals(steps, steps.numbers[features], last, first)

    def above(cuts: np.ndarray, cells: np.ndarray) -> np.ndarray:
        return (cells >= intervals.past[cuts, None]) == rises[cuts, None]

    cells = np.stack([np.zeros(len(plain), int), intervals.past[plain]], axis=1)
    plain_sides = which[plain], cells, above(plain, cells)

    floor, ceiling = len(which) + np.arange(2 * len(special)).reshape(2, len(special))
    bounded, which = bounded[special, None], which[special]
    cells = np.column_stack([np.arange(3) * bounded, *intervals.past[[special, floor, ceiling]]])
    cells.sort(axis=1)
    is_sentinel = above(floor, cells) & ~above(ceiling, cells)
    right = np.where(is_sentinel, nodes.missing_right[which, None], above(special, cells))
    for cell, (values, _) in enumerate(probes.outside):
        right = np.where(bounded & (cells == cell), nodes.goes_right(which, values), right)
    return intervals, [plain_sides, (which, cells, right)]


def _intervals(
    steps: ColumnWise, number: np.ndarray, last: np.ndarray, first: np.ndarray
) -> _Intervals:
    """A column with a bounded domain opens with two cells: all under its start, and the start."""
    table, crossed = steps.preprocess.space.table, np.flatnonzero(np.isfinite(last))
    bounded = np.flatnonzero(np.isfinite(steps.domain_starts))
    starts = steps.domain_starts[bounded].astype(table.dtype)
    # Each column's lowest cell is entered through a cut at minus infinity.
    lowest = np.full(table.width, -np.inf)
    column = np.concatenate([number[crossed], bounded, bounded, np.arange(table.width)])
    lasts = np.concatenate([last[crossed], np.nextafter(starts, -np.inf), starts, lowest])
    firsts = np.concatenate([first[crossed], starts, np.nextafter(starts, np.inf), lowest])
    kept, cell = _distinct_pairs(column, lasts)
    past = np.zeros(len(last), int)
    past[crossed] = cell[: len(crossed)] - cell[len(cell) - table.width :][number[crossed]]
    high = np.append(lasts[kept][1:], -np.inf)[: len(kept)]
    return _Intervals(column[kept], firsts[kept], np.where(high == -np.inf, np.inf, high), past)


def _distinct_pairs(major: np.ndarray, minor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one place of each distinct pair, in sorted order, and which of them each pair is."""
    values, ranks = np.unique(minor, return_inverse=True)
    keys, inverse = np.unique(major * len(values) + ranks, return_inverse=True)
    places = np.empty(len(keys), int)
    places[inverse] = np.arange(len(inverse))
    return places, inverse


def _crossings(
    steps: ColumnWise, present: np.ndarray, features: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the inputs on either side of where each feature passes its limit, and if it rises.

    Where it never does they are infinite, and the last array says if it is always above.
    """
    if np.isnan(limits).any():
        raise Unsupported("a threshold that is not a number")
    kept, inverse = _distinct_pairs(features, limits)
    features, limits, inputs = features[kept], limits[kept], steps.inputs
    numbers, finite = steps.numbers[features], abs(limits) < 1e300
    slope, error = (
        np.asarray(matrix[numbers, features]).ravel() if len(numbers) else np.empty(0)
        for matrix in (inputs.matrix, inputs.errors)
    )
    offset, error_offset = inputs.offset[features], inputs.error_offset[features]
    copied = (slope == 1) & (offset == 0) & (error == 0) & (error_offset == 0)
    copied &= not (steps.is_nonlinear or steps.preprocess.inputs.clips)
    last = np.where(finite, limits, np.inf)
    first, rises = np.nextafter(last, np.inf), finite | (limits < 0)
    if len(rest := np.flatnonzero(finite & ~copied)):
        near = None
        if not steps.is_nonlinear and slope[rest].all():
            guess = (limits - offset)[rest] / slope[rest]
            spread = (abs(guess) * error[rest] + error_offset[rest]) / abs(slope[rest])
            near = guess, 2 * spread + abs(guess) * np.finfo(inputs.dtype).eps + 1e-300
        cuts = steps.cuts(features[rest], lambda values: values > limits[rest], near)
        last[rest], first[rest] = cuts
        rises[rest] = present[features[rest]] > limits[rest]
        crossed = rest[np.isfinite(cuts.first)]
        after = steps.at(features[crossed], numbers[crossed], first[crossed])
        rises[crossed] = after > limits[crossed]
    return last[inverse], first[inverse], rises[inverse]
