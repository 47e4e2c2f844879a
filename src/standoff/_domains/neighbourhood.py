"""All the changes that a threat allows to one input, listed from the cheapest up.

An input has *parts*: the columns of a row, or the words of a text. Each part has its *moves*, and a
*change* makes one move in each of some parts. A proof by enumeration is only as complete as this
list, so the search and the checker share it, as they share the threat itself.
"""

import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

Move = tuple[int, int]  # a part, and the place among its moves
Change = tuple[Move, ...]  # in rising order of the parts


@dataclass(frozen=True, eq=False, kw_only=True)
class Neighbourhood:
    # By part, the cost of each move. Those of a part rise, and so do the first ones of the parts.
    costs: Sequence[Sequence[float]]
    points: Callable[[Sequence[Change]], np.ndarray]  # makes each change to the input
    norm: str = "l1"
    most_parts: float = math.inf  # in one change
    horizon: float = math.inf  # the least size of a change that is allowed, but is not listed
    obeys: Callable[[np.ndarray], np.ndarray] | None = None  # marks the points that break no rule
    slack: float = 0.0  # the share by which sizes are understated, since their sums round

    def __iter__(self) -> Iterator[tuple[float, Change | None]]:
        """Yield each change under the horizon with its size; and last, the horizon with None.

        This is best-first search on a tree. A change has three children, none of them cheaper: its
        last part makes its next move; the next part joins; or, if the last part is at its first
        move, the next part takes its place. That reaches every change exactly once.
        """
        costs, heap = self.costs, list[tuple[float, Change, float]]()

        def push(rest: float, others: Change, part: int, move: int) -> None:
            heapq.heappush(
                heap, (self._joined(rest, costs[part][move]), (*others, (part, move)), rest)
            )

        if costs:
            push(0.0, (), 0, 0)
        while heap:
            total, change, rest = heapq.heappop(heap)
            if (size := self._size(total)) >= self.horizon:
                break
            yield size, change
            others, (part, move) = change[:-1], change[-1]
            if move + 1 < len(costs[part]):
                push(rest, others, part, move + 1)
            if part + 1 < len(costs):
                if len(change) < self.most_parts:
                    push(total, change, part + 1, 0)
                if move == 0:
                    push(rest, others, part + 1, 0)
        yield self.horizon, None

    def size(self, change: Change) -> float:
        total = 0.0
        for part, move in change:
            total = self._joined(total, self.costs[part][move])
        return self._size(total)

    def count(self, most: int) -> int:
        """Return at least the number of changes, or `most` if that is less."""
        count = 1
        for moves in self.costs:
            count = min(count * (len(moves) + 1), most + 1)
        return count - 1

    def _joined(self, total: float, cost: float) -> float:
        if self.norm == "linf":
            return max(total, cost)
        return total + (cost * cost if self.norm == "l2" else cost)

    def _size(self, total: float) -> float:
        return (math.sqrt(total) if self.norm == "l2" else total) * (1 - self.slack)


def nothing_around(point: np.ndarray) -> Neighbourhood:
    """Return the neighbourhood with no change in it. `point` is a batch of one."""
    return Neighbourhood(costs=[], points=lambda changes: point.repeat(len(changes), axis=0))
