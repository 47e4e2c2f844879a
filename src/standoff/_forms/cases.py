"""Whole numbers and categories, as many cases that each have only a box on the numbers.

The categories are listed: no swap, then each single swap, each pair, and so on. For each, a tree
splits the whole numbers' box. Its leaves hold the proofs of a solver that knows only boxes.

    proof = tree * (lists of swaps that cost less than the bound)
    tree  = column, tree, tree                     takes a weight v: the change is <= v; it is > v
          | LEAF - steps, weights, step * steps    and takes that many weights
"""

import math
from collections.abc import Iterator
from itertools import combinations, product

import numpy as np

from standoff._core.rules import Rules

LEAF = -1

Swaps = tuple[tuple[int, int], ...]  # the coordinates that lose a 1, and gain it


def all_swaps(rules: Rules, row: np.ndarray, high: np.ndarray) -> Iterator[Swaps]:
    """Yield every way to change a row's categories, those that change fewest first."""
    choices = []
    for members, _ in rules.groups:
        own = int(members[row[members].argmax()])
        if others := [(own, int(k)) for k in members[high[members] > 0] if k != own]:
            choices.append(others)
    for count in range(len(choices) + 1):
        for changed in combinations(choices, count):
            yield from product(*changed)


def swapped(row: np.ndarray, swaps: Swaps) -> np.ndarray:
    row = row.copy()
    for old, new in swaps:
        row[old], row[new] = 0, 1
    return row


def total_size(norm: str, swaps: int, numbers: float) -> float:
    """Return the size of a change with this many swaps, and this size on the numbers."""
    if norm == "linf":
        return max(min(swaps, 1), numbers)
    return math.hypot(math.sqrt(swaps), numbers) if norm == "l2" else swaps + numbers


def size_left(norm: str, swaps: int, total: float) -> float:
    """Return the size that these swaps leave for the numbers, rounded up."""
    if swaps == 0 or norm == "linf":
        return total
    total *= 1 + 1e-12
    return math.sqrt(max(total * total - swaps, 0)) if norm == "l2" else max(total - swaps, 0)
