"""Asking the real steps what the features are, for each category, gap and cut."""

from typing import Any

import numpy as np

from standoff._core.errors import Unsupported
from standoff._families.trees.read.nodes import Nodes
from standoff._preprocess.columns import ColumnWise


class Probes:
    """The features of a few rows. Columns do not affect each other, so one row probes them all.

    present     where every number is an ordinary one
    missing     where every number that can be is missing
    categories  for each categorical column, one line per category
    outside     under each number's edge, then at it; with the numbers on which the model raises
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
        if len(edged := np.flatnonzero(np.isfinite(steps.edges))):
            for values in (steps.edges[edged] - 1, steps.edges[edged]):
                raises = np.zeros(space.table.width, bool)
                raises[edged] = self._raises(edged, values)
                features = self._at(edged[~raises[edged]], values[~raises[edged]])
                self.outside.append((features[None], raises))
            # All that lies under an edge is one cell, but another branch may pass it on.
            taken = edged[~self.outside[0][1][edged]]
            nearest = np.nextafter(steps.edges[taken].astype(space.table.dtype), -np.inf)
            ends = [self._at(taken, values)[None] for values in (nearest, -1e15)]
            if not split_alike(nodes, *ends):
                raise Unsupported("a column that is cut where another step cannot take it")

    def _at(self, coordinates: np.ndarray, values: Any) -> np.ndarray:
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


def goes_right(nodes: Nodes, which: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return the way that each of these splits sends each line of features: (splits, lines)."""
    values = features.T[nodes.feature[which]]
    if not nodes.knows_missing and np.isnan(values).any():
        raise Unsupported("trees that can be given a missing value, but have no rule for one")
    right = values > nodes.threshold[which, None]
    for place in np.flatnonzero(np.isin(which, list(nodes.listed))).tolist():
        if (values[place] % 1 > 0).any():
            raise Unsupported("a category whose code is not a whole number")
        listed = (values[place, :, None] == nodes.listed[which[place]]).any(axis=1)
        right[place] = listed == nodes.listed_go_right
    in_band = nodes.banded[which, None] & (values > nodes.band[0]) & (values <= nodes.band[1])
    return np.where(np.isnan(values) | in_band, nodes.missing_right[which, None], right)


def split_alike(nodes: Nodes, features: np.ndarray, others: np.ndarray) -> bool:
    """Say whether every split sends each line of features the same way as that of `others`."""
    differ = (features != others) & ~(np.isnan(features) & np.isnan(others))
    for feature in np.flatnonzero(differ.any(axis=0)).tolist():
        own = nodes.feature == feature
        limits = np.append(nodes.threshold[own], nodes.band if nodes.banded[own].any() else ())
        pairs = np.stack([side[differ[:, feature], feature] for side in (features, others)])
        places = np.where(np.isnan(pairs), -1, np.sort(limits).searchsorted(pairs.astype(float)))
        if own.any() and (places[0] != places[1]).any():
            return False
    return True


def distinct_pairs(major: np.ndarray, minor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one place of each distinct pair, in sorted order, and which of them each pair is."""
    values, ranks = np.unique(minor, return_inverse=True)
    keys, inverse = np.unique(major * len(values) + ranks, return_inverse=True)
    places = np.empty(len(keys), int)
    places[inverse] = np.arange(len(inverse))
    return places, inverse


def crossings(
    steps: ColumnWise, present: np.ndarray, features: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the inputs on either side of where each feature passes its limit, and if it rises.

    Where it never does they are infinite, and the last answer says if it is always above.
    """
    if np.isnan(limits).any():
        raise Unsupported("a threshold that is not a number")
    kept, inverse = distinct_pairs(features, limits)
    features, limits, inputs = features[kept], limits[kept], steps.inputs
    numbers, finite = steps.numbers[features], abs(limits) < 1e300
    slope, error = (_entries(m, numbers, features) for m in (inputs.matrix, inputs.errors))
    offset, error_offset = inputs.offset[features], inputs.error_offset[features]
    copied = (slope == 1) & (offset == 0) & (error == 0) & (error_offset == 0)
    copied &= not (steps.is_bent or steps.preprocess.inputs.clips)
    last = np.where(finite, limits, np.inf)
    first, rises = np.nextafter(last, np.inf), finite | (limits < 0)
    if len(rest := np.flatnonzero(finite & ~copied)):
        near = None
        if not steps.is_bent and slope[rest].all():
            guess = (limits - offset)[rest] / slope[rest]
            spread = (abs(guess) * error[rest] + error_offset[rest]) / abs(slope[rest])
            near = guess, 2 * spread + abs(guess) * np.finfo(inputs.dtype).eps + 1e-300
        cuts = steps.cuts(features[rest], lambda values: values > limits[rest], near)
        last[rest], first[rest] = cuts
        rises[rest] = present[features[rest]] > limits[rest]
        crossed = rest[np.isfinite(cuts.first)]
        rises[crossed] = (
            steps.at(features[crossed], numbers[crossed], first[crossed]) > limits[crossed]
        )
    return last[inverse], first[inverse], rises[inverse]


def _entries(matrix: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return np.asarray(matrix[rows, columns]).ravel() if len(rows) else np.empty(0)
