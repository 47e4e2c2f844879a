"""Steps that act column by column, for classifiers that only compare features with cuts.

Rounding never turns a monotone step around. So each cut is crossed between two neighbouring floats
of one input column, and bisection on the real steps finds those two with no error at all.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from standoff._core.errors import Unsupported
from standoff._domains.table import dense
from standoff._preprocess.pipeline import Preprocessing

NO_NUMBER = -1
_CELLS_PER_CALL = 1 << 22
_ROWS_WORTH_A_CALL = 2048
_FURTHER = (1e22, 1e30, 3.4e38, 1e100, 1e300)  # where to look for a cut that is not near

Side = Callable[[np.ndarray], np.ndarray]


class Cuts(NamedTuple):
    """Inputs up to `last` lie on one side of each cut, and those from `first` up on the other."""

    last: np.ndarray  # infinite, as `first` is, where every input lies on one side
    first: np.ndarray


class ColumnWise:
    """Preprocessing under which each feature is a monotone function of one input column."""

    def __init__(self, preprocess: Preprocessing) -> None:
        self.preprocess, space = preprocess, preprocess.space
        # The real steps do their own clipping.
        ends = np.full(space.width, np.inf)
        self.is_nonlinear = bool(monotone_steps := preprocess.features.monotone_steps)
        structure = (
            preprocess.features.finished(space.table.dtype, False)
            if monotone_steps
            else preprocess.inputs
        )
        self.inputs = replace(structure, floor=-ends, ceiling=ends)
        self.domain_starts = (
            starts
        ) = -ends  # per coordinate: the steps are monotone only above this
        for _, numbers, start in (step for step in monotone_steps if step.edge > -np.inf):
            if (np.isfinite(starts[numbers]) & (starts[numbers] != start)).any():
                raise Unsupported("two steps that take different ranges of one column")
            starts[numbers] = start
        used = (abs(self.inputs.matrix) + self.inputs.errors).tocoo()
        self.columns = np.full(used.shape[1], -1)  # per feature: the table's column, if it has one
        self.columns[used.col] = space.positions[used.row]
        if (self.columns[used.col] != space.positions[used.row]).any():
            raise Unsupported("a step that mixes columns, in front of a model that cuts them")
        self.numbers = np.full(used.shape[1], NO_NUMBER)  # per feature: the coordinate it follows
        is_number = used.row < space.table.width
        self.numbers[used.col[is_number]] = used.row[is_number]
        self.row = self.probes(self.inputs.unreadable)[0]  # readable, with no missing values
        self.row[space.flags] = 0

    def probes(self, unreadable: np.ndarray) -> np.ndarray:
        """Return the preprocessing's probe rows, moved into the steps' domains."""
        return np.maximum(self.preprocess.probes(unreadable), self.domain_starts + 1)

    def features(self, points: np.ndarray, preprocess: Preprocessing | None = None) -> np.ndarray:
        """Return the real features, in the dtype that the classifier is given."""
        real = (preprocess or self.preprocess).real_features(points)
        if real.dtype == object:  # a DataFrame with bool or nullable columns beside others
            return np.where(pd.isna(real), np.nan, real).astype(float)
        return dense(real)

    def at(self, features: np.ndarray, coordinates: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return each feature where one coordinate has a value: a number, or 1 for an indicator."""
        space, values = self.preprocess.space, np.broadcast_to(values, len(features))
        if not self.preprocess.steps and (coordinates < space.table.width).all():
            return values.astype(space.table.dtype)
        # Columns do not affect each other, so one probe row can vary them all.
        columns = space.positions[coordinates]
        order = np.argsort(columns, kind="stable")
        rows = np.empty(len(order), int)
        rows[order] = np.arange(len(order)) - np.searchsorted(columns[order], columns[order])
        found, step = [], 1 + _CELLS_PER_CALL // max(self.inputs.matrix.shape)
        for start in range(0, rows.max(initial=-1) + 1, step):
            asked = np.flatnonzero((rows >= start) & (rows < start + step))
            points = np.tile(self.row, (rows[asked].max() - start + 1, 1))
            for choice in space.choices:
                moved = rows[asked][columns[asked] == choice.position] - start
                points[np.ix_(moved, choice.coordinates)] = 0
            points[rows[asked] - start, coordinates[asked]] = values[asked]
            found.append((asked, self.features(points)[rows[asked] - start, features[asked]]))
        answers = np.empty(len(features), found[0][1].dtype if found else float)
        for asked, real in found:
            answers[asked] = real
        return answers

    def cuts(
        self, features: np.ndarray, side: Side, near: tuple[np.ndarray, np.ndarray] | None = None
    ) -> Cuts:
        """Find where `side`, given rows of one value for each feature, changes its answer.

        `near` is a guess at each cut, and at how far off that can be. It only saves time.
        """
        ranks = Ranks(self.preprocess.space.table.dtype)
        starts = self.domain_starts[self.numbers[features]]

        def side_at(which: np.ndarray, points: np.ndarray) -> np.ndarray:
            asked = np.tile(features[which], len(points))
            real = self.at(asked, self.numbers[asked], ranks.values(points.ravel()))
            values = np.zeros((len(points), len(features)), real.dtype)
            values[:, which] = real.reshape(points.shape)
            return side(values)[:, which]

        # Any further out, and a scaler might overflow float32. A power overflows much sooner, so
        # the search spreads out no further than it must.
        far = 1e15 if self.inputs.dtype == np.float32 and self.preprocess.steps else 1e38
        wide = np.full(len(features), 1.0 if self.is_nonlinear else 2 * far)
        centre, wider = near or (np.zeros(len(features)), wide)
        centre, reach = centre.clip(-far, far), abs(centre) * ranks.step if near else wide
        low, high = np.zeros((2, len(features)), np.int64)
        below, crossed = np.zeros((2, len(features)), bool)
        which = np.arange(len(features))
        while len(which):
            ends = np.clip([centre - reach, centre + reach], -far, far)
            ends = ranks.of(np.maximum(ends, starts + (reach < far) / reach.clip(1)))
            ends += ranks.values(ends) <= starts
            (low[which], high[which]), sides = ends[:, which], side_at(which, ends[:, which])
            below[which], crossed[which] = sides[0], sides[0] != sides[1]
            which = np.flatnonzero(~crossed & (reach < 2 * far))
            reach = np.maximum(reach * 64, 1e-9) if wider is wide else wider
            wider = wide

        def look_as_far_as(limit: float, which: np.ndarray) -> None:
            ends = ranks.of(np.maximum([[-limit], [limit]], starts[which]))
            ends += ranks.values(ends) <= starts[which]
            try:
                sides = side_at(which, ends)
            except Unsupported:  # the steps overflow there, but perhaps not for every column
                numbers = self.numbers[features[which]]
                if (lower := numbers <= numbers.mean()).all():
                    return
                look_as_far_as(limit, which[lower])
                look_as_far_as(limit, which[~lower])
            else:
                low[which], high[which] = ends
                below[which], crossed[which] = sides[0], sides[0] != sides[1]

        for limit in _FURTHER:
            if far < limit < float(np.finfo(ranks.dtype).max) and not crossed.all():
                look_as_far_as(limit, np.flatnonzero(~crossed))
        if not (crossed.all() or self.is_nonlinear or self.preprocess.inputs.clips):
            raise Unsupported("a cut that only enormous values cross")
        while len(which := np.flatnonzero(crossed & (low + 1 < high))):
            # A call costs as much as hundreds of rows, so with few cuts each gets many points.
            rows = np.bincount(self.numbers[features[which]]).max()
            width = max(*self.inputs.matrix.shape, len(features) // rows)
            most = min(_ROWS_WORTH_A_CALL, _CELLS_PER_CALL // 16 // width) // rows
            points = _between(low[which], high[which], int(np.clip(most, 1, 255)))
            stays = side_at(which, points) == below[which]
            passed = np.logical_and.accumulate(stays).sum(axis=0)
            points, each = np.vstack([low[which], points, high[which]]), np.arange(len(which))
            low[which], high[which] = points[passed, each], points[passed + 1, each]
        return Cuts(*(np.where(crossed, ranks.values(end), np.inf) for end in (low, high)))


class Ranks:
    """Numbers the floats of one dtype in their order, so that neighbours differ by 1."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype, self.integer, self.step = dtype, f"i{dtype.itemsize}", np.finfo(dtype).eps * 0.7

    def of(self, values: np.ndarray) -> np.ndarray:
        return abs(values).astype(self.dtype).view(self.integer) * np.sign(values).astype(np.int64)

    def values(self, ranks: np.ndarray) -> np.ndarray:
        return np.copysign(abs(ranks).astype(self.integer).view(self.dtype), ranks).astype(float)


def _between(low: np.ndarray, high: np.ndarray, count: int) -> np.ndarray:
    """Return up to `count` rows of ranks that cut each range into even parts."""
    spans = (high - low).view(np.uint64)  # it can pass the largest int64
    count = min(count, int(spans.max()) - 1)
    steps = np.maximum(spans // np.uint64(count + 1), 1)
    offsets = np.minimum(np.arange(1, count + 1, dtype=np.uint64)[:, None] * steps, spans - 1)
    return low + offsets.view(np.int64)
