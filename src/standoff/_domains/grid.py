"""Numbers that lie on a grid, `origin + level * step`, as the pixels of an 8-bit image do.

The coordinate of such a number is its level, so every search treats it as an integer. A grid point
such as 3/255 is no float, and which float stands for it depends on how the image was decoded. So
any float within `slack * (|origin| + |level * step|)` counts as that point, and bounds cover them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from standoff._core.errors import StandoffError
from standoff._domains.table import Table, batches, sampled

_SINGLE_SLACK, _DOUBLE_SLACK = 2.0**-21, 2.0**-50  # eight roundings each
_WAYS = ("divide", "multiply", "normalise")
_OWN_SLACK = 2.0**-49  # for our own arithmetic on levels
_MOST_SINGLE_LEVELS = 1 << 17  # up to here, float32's slack is a small part of a step


class _Decoder(NamedTuple):
    """A usual way to a level's float: `k / 255`, `k * (1 / 255)` or `(k / 255 - mean) / std`."""

    way: str
    dtype: type


class Grid:
    """Its arrays have an entry for each of the table's numbers. Those not `on` it stay as they are.

    `decoders` are the usual ones that give every float of `X`. Witnesses come from the first, so
    they are what the caller gets from saving and reading them. There may be none.
    """

    def __init__(self, table: Table, step: np.ndarray, low: np.ndarray) -> None:
        """A `step` of 0 is for a number that is not on the grid."""
        self.on, self.dtype, everyone = step > 0, table.dtype, np.arange(len(table))
        self.step = np.where(self.on, step, 1.0)
        self.origin = np.where(self.on & np.isfinite(low), low, 0.0)
        # 1 / (1 / 49) is not 49.
        inverse, short = 1 / self.step, np.rint(1024 / self.step) / 1024
        self._divisor = np.where(abs(inverse - short) <= 2.0**-52 * inverse, short, inverse)
        usual = np.median(np.nan_to_num(abs(table.values(sampled(everyone, 63)))), axis=0)
        too_fine = self.on & (np.fmax(usual, abs(self.origin)) > _MOST_SINGLE_LEVELS * self.step)
        if too_fine.any() and table.has_single:
            name = table.all_columns[table.numeric[too_fine.argmax()]]
            raise StandoffError(
                f"The step of the column {name!r} is too small beside its values for float32. "
                "Pass X as float64, with each value on the grid."
            )
        self._slack = _DOUBLE_SLACK if too_fine.any() else _SINGLE_SLACK
        self.slack = self._slack + _OWN_SLACK
        dtypes = (np.float64,) if too_fine.any() else (np.float64, np.float32)
        self.decoders = [_Decoder(way, dtype) for way in _WAYS for dtype in dtypes]
        self._dividing = self.decoders[: len(dtypes)]
        for index in batches(everyone, table.width, 1 << 18):
            levels = self.levels(values := table.values(index))
            free = ~self.on | (levels != np.rint(levels))
            self.decoders = [
                each for each in self.decoders if (free | (self._by(each, levels) == values)).all()
            ]
        if set(self.decoders) & set(self._dividing):
            self.decoders += self._dividing  # the same code may run in the other precision

    def levels(self, values: np.ndarray, at: Any = slice(None)) -> np.ndarray:
        """Return the levels of the numbers `at`: whole on the grid, and fractions off it."""
        with np.errstate(invalid="ignore", over="ignore"):
            levels = (values - self.origin[at]) / self.step[at]
            nearest = np.rint(levels)
            room = np.minimum(self._room(nearest, at, self._slack), 0.25)
            return np.where(abs(levels - nearest) <= room, nearest, levels)

    def values(self, levels: np.ndarray, at: Any = slice(None)) -> np.ndarray:
        return self._by((self.decoders or self._dividing)[0], levels, at)

    def within(self, low: np.ndarray, high: np.ndarray, at: Any) -> Sequence[np.ndarray]:
        """Return the first and the last level whose float may lie in each range.

        A model's cut often lies on a grid point, where the whole slack would leave the side open.
        So with `decoders`, only their floats count.
        """
        ends = []
        for sign, end in ((-1, low), (1, high)):
            with np.errstate(invalid="ignore", over="ignore"):
                level = (end - self.origin[at]) / self.step[at]
                room = np.where(np.isfinite(level), self._room(level, at, self.slack), 0.0)
                level = sign * np.floor(sign * level + room)
            if self.decoders:
                floats = [self._by(each, level, at) for each in set(self.decoders)]
                level -= sign * ((sign * np.array(floats) > sign * end).all(axis=0) & (room < 0.25))
            ends.append(np.where(self.on[at], level, end))
        return ends

    def scale(self, scale: np.ndarray) -> np.ndarray:
        """Return the change of level that costs 1, given the change of value that does.

        Where that rounds, it rounds up, so that three steps of 1/255 fit a budget of `3 / 255`.
        """
        levels = scale / self.step
        is_exact = (self.step == self.step.astype(np.float32)) & (1 / levels == self.step / scale)
        is_exact &= (np.frexp(scale)[0] == 0.5) | (levels == 1)
        return np.where(self.on & ~is_exact, levels * (1 + 2.0**-50), levels)

    def _room(self, levels: np.ndarray, at: Any, slack: float) -> np.ndarray:
        return (abs(levels) + abs(self.origin[at]) / self.step[at]) * (slack * self.on[at])

    def _by(self, decoder: _Decoder, levels: np.ndarray, at: Any = slice(None)) -> np.ndarray:
        (way, dtype), origin = decoder, self.origin[at]
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            own: np.ndarray = levels.astype(dtype)
            if way == "divide":
                floats = origin.astype(dtype) + own / self._divisor[at].astype(dtype)
            elif way == "multiply":
                floats = origin.astype(dtype) + own * self.step[at].astype(dtype)
            else:
                std = self._divisor[at] / 255
                floats = (own / 255 + (origin * std).astype(dtype)) / std.astype(dtype)
            return np.where(self.on[at], floats.astype(self.dtype), levels)
