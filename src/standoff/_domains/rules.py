"""A threat in plain arrays, over the coordinates of a `Space`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from standoff._core.jit import add, entry, larger
from standoff._core.roundoff import inward
from standoff._core.structs import read_only
from standoff._domains.groups import Group
from standoff._domains.image import Image
from standoff._domains.relations import Relations

if TYPE_CHECKING:
    from standoff._domains.followers import Formula

L2, L1, LINF, L0 = 0, 1, 2, 3
NORM_CODES = {"l2": L2, "l1": L1, "linf": LINF, "l0": L0}


class Costs(NamedTuple):
    """What it costs to change a category, and to fill or to blank a cell. One entry per coordinate.

    Such a change adds its cost to the size as a move of that many units of scale would.
    """

    category: np.ndarray  # of moving a group's 1; the least, if the group has axes
    blank: np.ndarray  # of filling or blanking the coordinate's column; infinite if forbidden
    is_blank: np.ndarray  # the members of groups that stand for a blank cell
    typical: np.ndarray  # a number to fill a blank with, where many will do

    @classmethod
    def plain(cls, width: int) -> "Costs":
        return cls(np.ones(width), np.full(width, np.inf), np.zeros(width, bool), np.zeros(width))


@dataclass(frozen=True, eq=False, kw_only=True)
class Rules:
    """Every array has one entry per coordinate, but for `nullable` and `flags`.

    A flag neither rises nor falls, so the box of `limits` keeps each blank number blank and each
    other one present. Filling and blanking numbers come on top of that box: see `fillable`.
    """

    norm: str
    dtype: np.dtype  # in which the model will be given the witnesses
    low: np.ndarray
    high: np.ndarray
    scale: np.ndarray
    integer: np.ndarray
    rises: np.ndarray  # may increase
    falls: np.ndarray
    groups: tuple[Group, ...]
    nullable: np.ndarray  # numbers that are missing, and held at 0, where their flag is 1
    flags: np.ndarray
    costs: Costs
    image: Image | None = None  # for a patch
    # These go beyond a box and a norm. `dispatch.py` keeps them from solvers that do not know them.
    relations: Relations | None = None
    max_changes: int | None = None
    zero: np.ndarray | None = None  # a number's scale is its distance from this, unless that is NaN

    @cached_property
    def grouped(self) -> np.ndarray:
        members = np.zeros(len(self.low), bool)
        for group in self.groups:
            members[group.members] = True
        return members

    @cached_property
    def column(self) -> np.ndarray:
        """The first coordinate of each one's column. A group is one column, and has one change."""
        first = np.arange(len(self.low))
        for members, _ in self.groups:
            first[members] = members.min()
        first[self.flags] = first[self.nullable]
        return first

    @cached_property
    def movable(self) -> np.ndarray:
        return (self.rises | self.falls) & (self.low < self.high)

    @cached_property
    def discrete(self) -> bool:
        return bool((self.movable & self.integer).any())

    @cached_property
    def fillable(self) -> tuple[np.ndarray, np.ndarray]:
        """The numbers that may be filled or blanked, and their flags."""
        allowed = np.isfinite(self.costs.blank[self.nullable])
        return self.nullable[allowed], self.flags[allowed]

    @cached_property
    def least_fill_cost(self) -> float:
        return float(self.costs.blank[self.fillable[0]].min(initial=np.inf))

    @cached_property
    def has_plain_costs(self) -> bool:
        """Whether no number can be filled or blanked, and every change of category costs 1."""
        blank = self.costs.blank[self.grouped]
        unit = (self.costs.category == 1).all() and ((blank == 1) | np.isinf(blank)).all()
        axes = [axis for group in self.groups for axis in group.axes]
        unit &= all(not a.by_distance and a.cost == 1 and a.blank_cost in (1, np.inf) for a in axes)
        return bool(unit) and self.least_fill_cost == np.inf

    @property
    def formulas(self) -> tuple["Formula", ...]:
        return self.relations.formulas if self.relations else ()

    @property
    def couples_columns(self) -> bool:
        """Whether a row's allowed changes are less than a box."""
        return self.relations is not None or self.max_changes is not None

    def scales(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's scale; just one, where all rows have the same."""
        if self.zero is None:
            return self.scale[None]
        sizes = abs(rows - self.zero)  # a cell of 0 cannot move, so its scale does not matter
        return np.where(sizes > 0, sizes.clip(1e-100), self.scale)

    def changed(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Mark one coordinate of each column that the points change."""
        moved = np.where(self.grouped, points > rows, points != rows)
        moved[:, self.nullable] |= moved[:, self.flags]
        moved[:, self.flags] = False
        return moved

    def lattice_sizes(self, size: float) -> tuple[float, float]:
        """Return the nearest sizes that a change can have: under this one, and from it on.

        Only whole numbers under L-infinity leave gaps that are worth knowing. Otherwise both are
        the size itself.
        """
        is_whole = (self.integer & ~self.grouped)[self.movable].all() and self.discrete
        if not (self.norm == "linf" and is_whole and self.least_fill_cost == np.inf):
            return size, size
        scale = self.scale[self.movable]
        steps = np.ceil(size * scale)
        return float(((steps - 1) / scale).max()), float((steps / scale).min())

    def with_blanks_fixed(self, numbers: np.ndarray | None = None) -> "Rules":
        """Forbid filling and blanking these numbers, or all of them."""
        blank = self.costs.blank.copy()
        blank[self.nullable if numbers is None else numbers] = np.inf
        return replace(self, costs=self.costs._replace(blank=blank))

    def without_refused(self, refused: np.ndarray) -> "Rules":
        """Forbid the blanks and the categories on which the model raises."""
        rises = self.rises & ~(refused & self.grouped)
        return replace(self, rises=rises).with_blanks_fixed(self.nullable[refused[self.flags]])

    def swap_costs(self, rows: np.ndarray) -> np.ndarray:
        """Return, for each row, what it costs to move a group's 1 to each member."""
        costs, blanks = np.tile(self.costs.category, (len(rows), 1)), self.costs.is_blank
        for group in self.groups:
            members = group.members
            if group.axes:  # finite and above 0 throughout, since `limits` says what is forbidden
                own = group.costs(rows)
                costs[:, members] = np.where((own > 0) & (own < np.inf), own, costs[:, members])
            elif blanks[members].any() and (cost := self.costs.blank[members[0]]) < np.inf:
                from_blank = rows[:, members[blanks[members]]].any(axis=1, keepdims=True)
                costs[:, members] = np.where(from_blank | blanks[members], cost, costs[:, members])
        return costs

    def limits(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the box that each row must stay in; just one, where all rows have the same."""
        if (self.rises & self.falls).all() and not self.groups and self.zero is None:
            return self.low[None], self.high[None]
        moves = True if self.zero is None else rows != self.zero
        low = np.where(self.falls & moves, self.low, rows)
        high = np.where(self.rises & moves, self.high, rows)
        for side in (low, high):
            side[:, self.nullable] = np.where(rows[:, self.flags], 0.0, side[:, self.nullable])
        for group in self.groups:
            members = group.members
            own, room = rows[:, members], high[:, members]
            room = room * (group.costs(rows) < np.inf) if group.axes else room
            others = (room * (1 - own)).any(axis=1, keepdims=True)
            stuck = low[:, members].any(axis=1, keepdims=True) | ~others
            low[:, members] = own * stuck
            high[:, members] = np.where(stuck, own, np.maximum(room, own))
        return low, high

    def allowed(self, points: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Round points to allowed ones that fit the witnesses' dtype. It may return `points`."""
        if self.least_fill_cost < np.inf:
            low, high = self.box_around(points, low, high)
        if self.integer.any():
            points = np.where(self.integer & ~self.grouped & (low < high), np.rint(points), points)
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

    def box_around(self, points: np.ndarray, *box: np.ndarray) -> list[np.ndarray]:
        """Return the rows' boxes, after filling or blanking the numbers that the points do."""
        (numbers, flags), sides = self.fillable, []
        blank = points[..., flags] > 0.5
        for side, bound in zip(box, (self.low, self.high), strict=True):
            side = np.broadcast_to(side, points.shape).copy()
            present = np.where(side[..., flags] > 0, bound[numbers], side[..., numbers])
            side[..., numbers], side[..., flags] = np.where(blank, 0.0, present), blank
            sides.append(side)
        return sides

    def misfits(self, points: np.ndarray) -> np.ndarray:
        """Mark the coordinates that hold a fraction, or whose group has not exactly one 1."""
        wrong = self.integer & (points != np.rint(points))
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
        norm = NORM_CODES[self.norm]
        if not self.has_plain_costs or self.zero is not None:
            rows, points = np.zeros(points.shape), self._cell_costs(rows, points)
            weights, norm = (read_only(np.ones(len(self.scale))),) * 2, L1 if norm == L0 else norm
        _fill_sizes(read_only(rows), read_only(points), *weights, norm, sizes)
        return sizes

    def _cell_costs(self, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        (numbers, flags), changes = self.fillable, points - rows
        moves = abs(changes)
        moves = np.sign(moves) if self.norm == "l0" else moves * (1 / self.scales(rows))
        costs = np.where(self.grouped, changes.clip(0) * self.swap_costs(rows), moves)
        switched = changes[:, flags] != 0
        costs[:, numbers] = np.where(switched, self.costs.blank[numbers], costs[:, numbers])
        costs[:, flags] = 0
        return costs


def summand(costs: np.ndarray, norm: str) -> np.ndarray:
    """Return what costs add to a size, or under L2 to its square, rounded down."""
    if norm != "l2":
        return costs
    with np.errstate(over="ignore"):
        squares, exact = costs * costs, costs == costs.astype(np.float32)
    return np.where(exact, squares, np.nextafter(squares, 0))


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
