"""Steps that act column by column, for classifiers that only compare features with cuts.

Rounding never turns a monotone step around. So each cut is crossed between two neighbouring floats
of one input column, and bisection on the real steps finds those two with no error at all.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from standoff._core.errors import Unsupported
from standoff._readers.pipeline import Front

NO_NUMBER = -1
_CELLS_PER_CALL = 1 << 22


class Cuts(NamedTuple):
    """Inputs up to `last` lie on one side of each cut, and those from `first` up on the other."""

    last: np.ndarray  # infinite, as `first` is, where every input lies on one side
    first: np.ndarray


class ColumnWise:
    def __init__(self, front: Front) -> None:
        self.front, space = front, front.space
        # The real steps do their own clipping.
        ends = np.full(space.width, np.inf)
        self.inputs = replace(front.inputs, floor=-ends, ceiling=ends)
        used = (abs(self.inputs.matrix) + self.inputs.errors).tocoo()
        self.columns = np.full(used.shape[1], -1)  # per feature: the table's column, if it has one
        self.columns[used.col] = space.positions[used.row]
        if (self.columns[used.col] != space.positions[used.row]).any():
            raise Unsupported("a step that mixes columns, in front of a model that cuts them")
        self.numbers = np.full(used.shape[1], NO_NUMBER)  # per feature: the coordinate it follows
        is_number = used.row < space.table.width
        self.numbers[used.col[is_number]] = used.row[is_number]
        self.row = front.probes(self.inputs.unreadable)[0]  # a readable row with no gaps
        self.row[space.flags] = 0

    def features(self, points: np.ndarray) -> np.ndarray:
        """Return the real features, in the dtype that the classifier is given."""
        real = self.front.real_features(points)
        return real.toarray() if sparse.issparse(real) else real

    def at(self, features: np.ndarray, coordinates: np.ndarray, values: Any) -> np.ndarray:
        """Return each feature where one coordinate has a value: a number, or 1 for an indicator."""
        space, values = self.front.space, np.broadcast_to(values, len(features))
        if not self.front.steps and (coordinates < space.table.width).all():
            return values.astype(space.table.dtype)
        # Columns do not affect each other, so one probe row serves a question about each.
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

    def cuts(self, features: np.ndarray, side: Callable[[np.ndarray], np.ndarray]) -> Cuts:
        """Find where `side`, given one value for each of these features, changes its answer."""
        dtype, coordinates = self.front.space.table.dtype, self.numbers[features]
        whole = np.dtype(f"i{dtype.itemsize}")

        def value(rank: np.ndarray) -> np.ndarray:
            return np.copysign(abs(rank).astype(whole).view(dtype), rank).astype(float)

        def side_at(rank: np.ndarray) -> np.ndarray:
            return side(self.at(features, coordinates, value(rank)))

        # Any further out, and a scaler might overflow float32.
        far = 1e15 if self.inputs.dtype == np.float32 and self.front.steps else 1e38
        high = np.full(len(features), np.array(far, dtype).view(whole), np.int64)
        low, below = -high, side_at(-high)
        crossed = below != side_at(high)
        if not (crossed.all() or self.front.inputs.clips):
            raise Unsupported(f"a cut that only values beyond {far:g} cross")
        while (low + 1 < high).any():
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            stays = side_at(middle) == below
            low, high = np.where(stays, middle, low), np.where(stays, high, middle)
        return Cuts(*(np.where(crossed, value(end), np.inf) for end in (low, high)))
