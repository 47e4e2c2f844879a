"""Integers and categories, as many subproblems that each have only a box on the numbers.

The swaps of category are listed by rising cost, and then by their number. For each list, a tree
splits the box of the integers. Its leaves hold the proofs of a solver that knows only boxes.

    proof = tree * (lists of swaps that cost less than the bound)
    tree  = column, tree, tree                     takes a weight v: d[column] <= v; d[column] > v
          | LEAF - steps, weights, step * steps    and takes that many weights
"""

import heapq
import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from standoff._domains.rules import Rules, summand


class Swaps(NamedTuple):
    moves: tuple[tuple[int, int], ...]  # the coordinates that lose a 1, and gain it
    cost: float  # their norm; under L2, its square


def all_swaps(rules: Rules, row: np.ndarray, high: np.ndarray) -> Iterator[Swaps]:
    """Yield every way to swap a row's categories, the cheapest first."""
    costs, items = summand(rules.swap_costs(row[None])[0], rules.norm), []
    for members, _ in rules.groups:
        own = int(members[row[members].argmax()])
        others = members[(high[members] > 0) & (members != own)]
        for cost in np.unique(costs[others]).tolist():  # a missing value may cost more or less
            items.append((cost, own, [(own, int(k)) for k in others[costs[others] == cost]]))
    items.sort(key=lambda item: item[0])
    # Each set of items is reached once, from a cheaper one: by adding the item after its last,
    # or by putting that one in the place of its last.
    waiting: list[tuple[float, int, tuple[int, ...]]] = [(0.0, 0, ())]
    while waiting:
        cost, count, chosen = heapq.heappop(waiting)
        if len({items[k][1] for k in chosen}) == count:
            for moves in product(*(items[k][2] for k in chosen)):
                yield Swaps(moves, cost)
        if (following := chosen[-1] + 1 if chosen else 0) < len(items):
            for others in {(*chosen, following), (*chosen[:-1], following)}:
                parts = [items[k][0] for k in others]
                total = max(parts) if rules.norm == "linf" else math.fsum(parts)
                heapq.heappush(waiting, (total, len(others), others))


def swapped(row: np.ndarray, swaps: Swaps) -> np.ndarray:
    row = row.copy()
    for old, new in swaps.moves:
        row[old], row[new] = 0, 1
    return row


def total_norm(norm: str, swaps: Swaps, numbers: float) -> float:
    """Return the norm of a perturbation with these swaps, and this norm on the numbers."""
    if norm == "linf":
        return max(swaps.cost, numbers)
    return math.hypot(math.sqrt(swaps.cost), numbers) if norm == "l2" else swaps.cost + numbers


def norm_left(norm: str, swaps: Swaps, total: float) -> float:
    """Return the norm that these swaps leave for the numbers, rounded up."""
    if not swaps.moves or norm == "linf":
        return total
    total *= 1 + 1e-12
    left = max((total * total if norm == "l2" else total) - swaps.cost, 0)
    return math.sqrt(left) if norm == "l2" else left
