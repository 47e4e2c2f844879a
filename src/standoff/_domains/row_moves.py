"""The neighbourhood of a table's row, where all that moves is categories and whole numbers."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from standoff._domains.neighbourhood import Change, Neighbourhood
from standoff._domains.projection import obeys
from standoff._domains.rules import Rules

_SLACK = 1e-12
_LEAST_COST, _GREATEST_COST = 1e-100, 1e100  # whose squares and sums stay in float64's range


def is_countable(rules: Rules) -> bool:
    """Say whether no number moves by arbitrarily small amounts."""
    return rules.image is None and not (rules.movable & ~rules.integer).any()


def row_neighbourhoods(
    rules: Rules, rows: np.ndarray, horizons: np.ndarray, most: float
) -> Iterator[Neighbourhood | None]:
    """Yield each row's; or None if it is plain that over `most` changes tie for the cheapest.

    `horizons` are the least sizes of changes that the rules know nothing of.
    """
    is_number = ~rules.grouped
    is_number[rules.flags] = False
    for row, horizon in zip(rows[:, None], horizons.tolist(), strict=True):
        low, high = (side[0] for side in rules.limits(row))
        steps = np.ones(len(low)) if rules.norm == "l0" else 1 / rules.scales(row)[0]
        swaps = rules.swap_costs(row)[0]
        numbers = is_number & (low < high)
        members = rules.grouped & (high > row[0]) & (swaps < np.inf)
        costs = np.concatenate(
            [steps[numbers], swaps[members], rules.costs.blank[rules.fillable[0]]]
        )
        if not ((costs > _LEAST_COST) & (costs < _GREATEST_COST)).all():
            yield None
            continue
        tied = int(np.sum(steps[numbers] == costs.min(initial=np.inf)))
        if rules.norm == "linf" and rules.max_changes is None:
            tied = 2 ** min(tied, 62) - 1
        if tied > most:
            yield None
            continue
        parts: list[_Number | _Category] = [*_categories(rules, row[0], members, swaps)]
        for part, unlisted in _numbers(rules, row[0], numbers, low, high, steps):
            parts.append(part)
            horizon = min(horizon, unlisted)
        parts = sorted((part for part in parts if len(part.costs)), key=lambda part: part.costs[0])
        # Sums of small multiples of 1/64 do not round, and nor do those of their squares.
        is_exact = rules.norm == "linf" or ((costs * 64 % 1 == 0) & (costs <= 64)).all()
        yield Neighbourhood(
            costs=[part.costs for part in parts],
            points=partial(_points, row, parts),
            norm=rules.norm,
            most_parts=rules.max_changes or np.inf,
            horizon=horizon,
            obeys=None if rules.relations is None else partial(_obeys, rules, row),
            slack=0.0 if is_exact else _SLACK,
        )


class _Category(NamedTuple):
    """A move takes a group's 1 to another member."""

    own: int
    others: list[int]
    costs: list[float]

    def move(self, point: np.ndarray, place: int) -> None:
        point[self.own], point[self.others[place]] = 0, 1


def _categories(
    rules: Rules, row: np.ndarray, is_open: np.ndarray, costs: np.ndarray
) -> Iterator[_Category]:
    for members, _ in rules.groups:
        others = members[is_open[members]]
        others = others[np.argsort(costs[others], kind="stable")]
        yield _Category(members[row[members].argmax()], others.tolist(), costs[others].tolist())


class _Number(Sequence[float]):
    """A move takes a number some steps from `start`, or blanks it. Its items are their costs.

    The moves are worked out on demand, since a number with no bounds has 2^54 of them.
    """

    def __init__(
        self, at: int, flag: int | None, start: float, room: tuple[int, int], step: float
    ) -> None:
        """`room` is the number of steps down and up, and `flag` the coordinate of a blank."""
        self.at, self.flag, self.start, self.room, self.step = at, flag, start, room, step
        self.by_distance = True  # or else every move costs one `step`
        self._blank: tuple[float, float] = np.inf, np.inf  # the place of that move, and its cost

    @property
    def costs(self) -> Sequence[float]:
        return self

    def allow_blank(self, cost: float) -> None:
        self._blank = bisect_left(self, cost), cost

    def __len__(self) -> int:
        return sum(self.room) + (self._blank[1] < np.inf)

    def __getitem__(self, place: Any) -> Any:
        if place >= len(self):
            raise IndexError(place)
        if place == self._blank[0]:
            return self._blank[1]
        return self.cost(abs(self._steps(place)))

    def cost(self, steps: int) -> float:
        return steps * self.step if self.by_distance else self.step

    def move(self, point: np.ndarray, place: int) -> None:
        is_blank = place == self._blank[0]
        point[self.at] = 0.0 if is_blank else self.start + self._steps(place)
        if self.flag is not None:
            point[self.flag] = is_blank

    def _steps(self, place: int) -> int:
        """Count 1, -1, 2, -2 and so on, and go on in one way when the other has no more room."""
        place -= place > self._blank[0]
        down, up = self.room
        if place < 2 * min(down, up):
            return (place // 2 + 1) * (-1) ** (place % 2)
        return (place - min(down, up) + 1) * (1 if up > down else -1)


def _numbers(
    rules: Rules,
    row: np.ndarray,
    moves: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    steps: np.ndarray,
) -> Iterator[tuple[_Number, float]]:
    """Yield each number that can change, and the least cost of a move that it does not list."""
    flags = dict(zip(*(side.tolist() for side in rules.fillable), strict=True))
    largest = 2.0 ** (np.finfo(rules.dtype).nmant + 1)  # beyond it, the floats skip whole numbers
    for at in sorted({*np.flatnonzero(moves).tolist(), *flags}):
        flag, own, blank = flags.get(at), float(row[at]), float(rules.costs.blank[at])
        if flag is not None and row[flag]:  # any value may fill a blank, at one cost
            first, last = rules.low[at], rules.high[at]
            is_listed = rules.integer[at] and -largest < first and last < largest
            number = _Number(
                at, flag, first - 1, (0, int(last - first + 1) if is_listed else 0), blank
            )
            number.by_distance = False
            yield number, np.inf if is_listed else blank
            continue
        ways = own - low[at], high[at] - own
        reach = max(largest - abs(own), 0)
        down, up = (int(min(way, reach)) for way in ways)
        number = _Number(at, flag, own, (down, up), float(steps[at]))
        number.by_distance = rules.norm != "l0"
        if flag is not None:
            number.allow_blank(blank)
        yield number, number.cost(int(reach) + 1) if max(ways) > reach else np.inf


def _points(
    row: np.ndarray, parts: list[_Number | _Category], changes: Sequence[Change]
) -> np.ndarray:
    points = row.repeat(len(changes), axis=0)
    for point, change in zip(points, changes, strict=True):
        for part, place in change:
            parts[part].move(point, place)
    return points


def _obeys(rules: Rules, row: np.ndarray, points: np.ndarray) -> np.ndarray:
    return obeys(rules, row.repeat(len(points), axis=0), points)
