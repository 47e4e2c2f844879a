"""A threat in plain arrays, over the coordinates of a `Space`."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from standoff._core.image import Image
from standoff._core.jit import add, entry, larger
from standoff._core.roundoff import inward
from standoff._core.structs import read_only

L2, L1, LINF, L0 = 0, 1, 2, 3
NORM_CODES = {"l2": L2, "l1": L1, "linf": LINF, "l0": L0}


class Group(NamedTuple):
    """Coordinates of which exactly one is 1. Moving that 1 is one change, at a cost of 1."""

    members: np.ndarray
    ranks: np.ndarray | None = None  # if given, the 1 cannot move to a lower rank


@dataclass(frozen=True, eq=False, kw_only=True)
class Rules:
    """Every array has one entry per coordinate, but for `gaps` and `flags`."""

    norm: str
    dtype: np.dtype  # in which the model will be given the witnesses
    low: np.ndarray
    high: np.ndarray
    scale: np.ndarray
    whole: np.ndarray
    rises: np.ndarray  # may increase
    falls: np.ndarray
    groups: tuple[Group, ...]
    gaps: np.ndarray  # numbers that are missing, and stay so, where their flag is 1
    flags: np.ndarray
    image: Image | None = None  # for a patch

    @cached_property
    def grouped(self) -> np.ndarray:
        members = np.zeros(len(self.low), bool)
        for group in self.groups:
            members[group.members] = True
        return members

    @cached_property
    def movable(self) -> np.ndarray:
        return (self.rises | self.falls) & (self.low < self.high)

    @cached_property
    def discrete(self) -> bool:
        return bool((self.movable & self.whole).any())

    def limits(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the box that each row must stay in; just one, where all rows have the same."""
        if (self.rises & self.falls).all() and not self.groups:
            return self.low[None], self.high[None]
        low, high = np.where(self.falls, self.low, rows), np.where(self.rises, self.high, rows)
        for side in (low, high):
            side[:, self.gaps] = np.where(rows[:, self.flags], 0.0, side[:, self.gaps])
        for members, ranks in self.groups:
            own, room = rows[:, members], high[:, members]
            if ranks is not None:
                room = room * (ranks >= ranks[own.argmax(axis=1)][:, None])
            others = (room * (1 - own)).any(axis=1, keepdims=True)
            stuck = low[:, members].any(axis=1, keepdims=True) | ~others
            low[:, members] = own * stuck
            high[:, members] = np.where(stuck, own, np.maximum(room, own))
        return low, high

    def allowed(self, points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Round points to allowed ones that fit the witnesses' dtype. It may return `points`."""
        if self.whole.any():
            points = np.where(self.whole & ~self.grouped & (low < high), np.rint(points), points)
        if self.dtype != np.float64:
            with np.errstate(over="ignore"):
                points = points.astype(self.dtype)
            low, high = inward(low, high, self.dtype)
        kept = not self.groups and all_within(points, low, high)
        clipped = (points if kept else np.clip(points, low, high)).astype(float, copy=False)
        for members, _ in self.groups:
            shares = np.where(high[..., members] > 0, points[..., members], -np.inf)
            clipped[..., members] = np.arange(len(members)) == shares.argmax(axis=-1)[..., None]
        return clipped

    def misfits(self, points: np.ndarray) -> np.ndarray:
        """Mark the coordinates that hold a fraction, or whose group has not exactly one 1."""
        wrong = self.whole & (points != np.rint(points))
        for members, _ in self.groups:
            own = points[:, members]
            wrong[:, members] |= (own.sum(axis=1, keepdims=True) != 1) | (own < 0)
        return wrong

    def sizes(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the size of each row's change."""
        if self.image is not None:
            return self.image.sides(rows, points)
        sizes = np.empty(len(points))
        # In a group, only the coordinate that rises is counted.
        weights = read_only(1 / self.scale), read_only(~self.grouped / self.scale)
        _fill_sizes(read_only(rows), read_only(points), *weights, NORM_CODES[self.norm], sizes)
        return sizes


def all_within(points: np.ndarray, low: np.ndarray, high: np.ndarray) -> bool:
    """Say quickly that the points are in their boxes. False may also mean that it did not look."""
    if low.size > low.shape[-1] or points.ndim != 2:
        return False
    ends = read_only(low.ravel()), read_only(high.ravel())
    return not np.isfinite(ends).any() or _count_outside(read_only(points), *ends) == 0


@entry
def _count_outside(points: np.ndarray, low: np.ndarray, high: np.ndarray) -> int:
    count = 0
    for i in range(len(points)):
        point = points[i]
        for k in range(len(point)):
            count += (point[k] < low[k]) | (point[k] > high[k])
    return count


@entry
def _fill_sizes(
    rows: np.ndarray,
    points: np.ndarray,
    rising: np.ndarray,
    falling: np.ndarray,
    norm: int,
    sizes: np.ndarray,
) -> None:
    for i in range(len(sizes)):
        row, point, unit = rows[i], points[i], 1.0
        for _ in range(2):
            largest = total = square = count = 0.0
            for k in range(len(row)):
                change, up, down = point[k] - row[k], rising[k], falling[k]
                weight = up if change > 0 else down
                cost = abs(change) * unit * weight
                largest, total = larger(largest, cost), add(total, cost)
                square = add(square, cost * cost)
                count = add(count, 1.0 if (change != 0) & (weight > 0) else 0.0)
            size = np.sqrt(square) if norm == L2 else total if norm == L1 else largest
            sizes[i] = count if norm == L0 else size / unit if total == total else np.nan
            # Squares of very small or very large changes leave float64's range.
            if norm != L2 or 1e-140 < largest < 1e140:
                break
            unit = 2.0**600 if largest < 1 else 2.0**-600
