"""The interval that a threat allows for each feature of each row, and the bins of those ends."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from standoff._domains.table import batches
from standoff._families.trees.read import native
from standoff._preprocess.columns import ColumnWise
from standoff._preprocess.native_codes import NativeCodes
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.steps import unwrapped
from standoff._run.table_subject import TableSubject
from standoff._studies.hardening.context import Context
from standoff._studies.hardening.reach import box_around

_MOST_BINS, _FEWEST_BINS, _BINS_IN_ALL = 256, 32, 1 << 14  # wide rows get fewer for each feature
_LARGEST = np.finfo(np.float32).max


class Features:
    """What a model's trees see of the training rows, as numbers that are never NaN.

    A missing value counts as the number `blank`. Where the model splits on sets of categories, the
    feature is a rank in `categories[feature]`, which lists the codes in order of their mean class.
    """

    def __init__(self, context: Context, blank: float) -> None:
        subject, self._blank = cast(TableSubject, context.subject), blank
        self._space, unreadable = subject.space, context.form.inputs.unreadable
        self._rules = subject.rules.without_refused(unreadable)
        self._readable = [c.coordinates[~unreadable[c.coordinates]] for c in self._space.choices]
        steps, model = unwrapped(context.plain)
        values = self._space.without_grid()
        as_given = partial(subject.as_given, space=values)
        preprocess, own = Preprocessing(steps, values, as_given), {}
        if native.has_native_categories(model):
            given = preprocess.transformed(values.values(context.index[:1]))
            own = native.native_categories(model, native.categorical_dtypes(given))
            if (codes := NativeCodes(own)).known:
                preprocess = preprocess.then([codes])
        self._steps = ColumnWise(preprocess)
        self.count = len(self._steps.columns)
        self.categories: dict[int, np.ndarray] = {}
        if own:
            self.categories = self._ranked(context, list(own))

    def boxes(self, index: np.ndarray, radius: float) -> np.ndarray:
        """Return (2, rows, features): the least and greatest that these rows can be given."""
        ends, rules = np.empty((2, len(index), self.count), np.float32), self._rules
        for part in batches(np.arange(len(index)), max(self._space.width, self.count)):
            rows = self._space.values(index[part])
            low = high = self._of(rows)
            if radius > 0:
                box = box_around(rules, rows, radius)
                # Each feature is monotone in one column, so its ends are at that column's ends.
                corners = [low, *map(self._of, self._corners(rows, box, radius))]
                low, high = np.min(corners, axis=0), np.max(corners, axis=0)
                self._widen_for_categories(box[1] > 0, low, high)
            ends[:, part] = low, high
        return ends

    def _corners(
        self, rows: np.ndarray, box: tuple[np.ndarray, ...], radius: float
    ) -> Iterator[np.ndarray]:
        """Yield the rows with their numbers at the low end, at the high end, and perhaps blank."""
        width, (numbers, flags) = self._space.table.width, self._rules.fillable
        is_cheap = self._rules.costs.blank[numbers] <= radius
        numbers, flags = numbers[is_cheap], flags[is_cheap]
        for side, end in enumerate(box):
            points = np.hstack([end[:, :width], rows[:, width:]])
            for number, flag in zip(numbers, flags, strict=True):
                points[rows[:, flag] > 0, number] = self._spans[number][side]
            points[:, flags] = 0
            yield points
        if len(numbers):
            points = rows.copy()
            points[:, numbers], points[:, flags] = 0, 1
            yield points

    def _widen_for_categories(self, is_open: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        for choice, members in zip(self._space.choices, self._readable, strict=True):
            points = np.tile(self._steps.row, (len(members), 1))
            points[:, choice.coordinates] = members[:, None] == choice.coordinates
            own = np.flatnonzero(self._steps.columns == choice.position)
            values = self._as_numbers(self._steps.features(points))[:, own]
            allowed = is_open[:, members]
            sets, which = np.unique(np.packbits(allowed, axis=1), axis=0, return_inverse=True)
            for rows in (np.flatnonzero(which == k) for k in range(len(sets))):
                at, reached = np.ix_(rows, own), values[allowed[rows[0]]]
                low[at] = np.minimum(low[at], reached.min(axis=0, initial=np.inf))
                high[at] = np.maximum(high[at], reached.max(axis=0, initial=-np.inf))

    @cached_property
    def _spans(self) -> dict[int, np.ndarray]:
        """For each number that may be filled, the least and greatest value that it has."""
        columns = {k: np.sort(self._space.numbers(k)) for k in self._rules.fillable[0].tolist()}
        return {k: np.nan_to_num([own[0], np.fmax.reduce(own)]) for k, own in columns.items()}

    def _of(self, points: np.ndarray) -> np.ndarray:
        if (grid := self._space.grid) is not None:
            width = self._space.table.width
            points = np.hstack([grid.values(points[:, :width]), points[:, width:]])
        # A logarithm has no value at the start of its domain.
        if np.isfinite(starts := self._steps.domain_starts).any():
            points = np.where(points < starts, starts + 1e-6, points)
        return self._as_numbers(self._steps.features(points))

    def _as_numbers(self, features: np.ndarray) -> np.ndarray:
        features = np.clip(features, -_LARGEST, _LARGEST).astype(np.float32)
        for feature, codes in self.categories.items():
            ranks = pd.Index(codes).get_indexer(features[:, feature])
            features[:, feature] = np.where(ranks < 0, -np.inf, ranks)
        return np.where(np.isnan(features), np.float32(self._blank), features)

    def _ranked(self, context: Context, features: list[int]) -> dict[int, np.ndarray]:
        values, classes = self.boxes(context.index, 0.0)[0], pd.Series(context.codes)
        means = {k: classes.groupby(values[:, k]).mean() for k in features}
        return {
            k: own[own.index >= 0].sort_values(kind="stable").index.to_numpy(int)
            for k, own in means.items()
        }


class Bins(NamedTuple):
    """A value is in bin `b` of a feature if just `b` of its rising `cuts` are under it."""

    ends: np.ndarray  # (features, boxes, 2) uint8: the bins of each box's low and high end
    cuts: np.ndarray  # (features, 255) float32, of which each feature uses the first few


def binned(boxes: np.ndarray) -> Bins:
    """A best cut lies just under some box's low end, or just over a high end. Take quantiles."""
    _, count, width = boxes.shape
    most = int(np.clip(_BINS_IN_ALL // width, _FEWEST_BINS, _MOST_BINS))
    bins = Bins(np.empty((width, count, 2), np.uint8), np.zeros((width, 255), np.float32))
    quantiles = np.linspace(0, count - 1, most // 2).astype(int)
    for feature in range(width):
        ends = np.ascontiguousarray(boxes[:, :, feature])
        values = np.unique(ends)
        places = np.arange(len(values) - 1)
        if len(values) > most:
            low, high = values.searchsorted(np.sort(ends)[:, quantiles])
            places = np.intersect1d(places, np.append(low - 1, high))
        under, over = values[places], values[places + 1]
        middle = np.where(np.isinf(under), over - 1 - abs(over), under / 2 + over / 2)
        cuts = np.where(middle < over, middle, under).clip(-_LARGEST)
        bins.cuts[feature, : len(cuts)], bins.ends[feature] = cuts, cuts.searchsorted(ends).T
    return bins
