"""The problem as solver and checker both state it: the first box, the costs, and a proof's steps.

A box gives each node a range of numbers, which is empty if `low > high`, and says whether the node
may be NaN. A change's cost is the sum of its columns' costs (of squares under L2), or the largest
under L-infinity. A linear rule of a threat is one more node, whose range the first box narrows.
"""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from standoff._core.structs import read_only, struct
from standoff._domains.followers import Affine
from standoff._domains.relations import PROOF_ERRORS
from standoff._domains.rules import NORM_CODES, Rules, summand
from standoff._families.expressions.form import ExpressionGraph, Graph, add_sum
from standoff._search.task import UNKNOWN, Task

# The steps of a certificate, which the checker's docstring describes.
RADIUS, SPLIT, PROPAGATE, RELAX, PRUNE = range(5)
RIGHT_FIRST, MISSING_RIGHT = 1, 2  # the flags of a SPLIT

LARGEST_FLOAT = float(np.finfo(float).max)
_ROOM = 1e-9
NARROW = 1e-9  # a range under this share of its ends is not worth a slope


@struct
class Costs:
    """What it costs to change one row. From `own` on, arrays have an entry by coordinate."""

    norm: int
    numbers: np.ndarray  # the coordinates that are columns by themselves
    group_starts: np.ndarray
    members: np.ndarray  # of the one-hot groups
    own: np.ndarray  # NaN for a blank
    weight: np.ndarray  # the size of a move by 1; 0 for a member
    price: np.ndarray  # of making a member 1, or of filling or blanking a number
    integer: np.ndarray
    max_changes: int = 0  # for no limit


class Box(NamedTuple):
    low: np.ndarray
    high: np.ndarray
    nan: np.ndarray


def most_levels(graph: Graph) -> int:
    """Return the greatest depth of a tree of boxes."""
    return min(2048, (1 << 24) // (len(graph.op) + len(graph.roots)) + 32)


class Problem:
    def __init__(self, form: ExpressionGraph, rules: Rules) -> None:
        nodes, self._sums = list(form.nodes), []
        if (relations := rules.relations) is not None:
            for slopes, lifts, error in zip(
                relations.matrix, relations.lifts, relations.error, strict=True
            ):
                terms = Affine(slopes, 0.0, lifts)
                self._sums.append(add_sum(nodes, terms, PROOF_ERRORS * error, rules, form.derived))
            form = replace(form, nodes=tuple(nodes))
        self.form, self.rules, self.graph = form, rules, form.graph
        self._is_number = is_number = ~rules.grouped
        is_number[rules.flags] = False
        groups = [members for members, _ in rules.groups]
        self._costs = partial(
            Costs,
            norm=NORM_CODES[rules.norm],
            numbers=read_only(np.flatnonzero(is_number), np.int64),
            group_starts=read_only(np.cumsum([0, *map(len, groups)]), np.int64),
            members=read_only(np.concatenate([np.empty(0, int), *groups]), np.int64),
            max_changes=min(rules.max_changes or 0, len(is_number)),
            integer=read_only(rules.integer | rules.grouped, np.bool_),
        )

    def of_row(self, task: Task, row: int) -> tuple[Costs, Box]:
        """Return a row's costs, and the box of all its allowed changes."""
        rules, graph, values = self.rules, self.graph, task.rows[row]
        low, high = (side[0].copy() for side in task.box(slice(row, row + 1)))
        own, nan = values.copy(), np.zeros(len(values), bool)
        blank = rules.nullable[values[rules.flags] != 0]
        own[blank], low[blank], high[blank], nan[blank] = np.nan, np.inf, -np.inf, True
        filled = np.intersect1d(blank, rules.fillable[0])
        low[filled], high[filled] = rules.low[filled], rules.high[filled]
        nan[rules.fillable[0]] = True
        swaps = summand(rules.swap_costs(values[None])[0], rules.norm)
        price = np.where(
            rules.grouped, np.where(values == 0, swaps, 0.0), summand(rules.costs.blank, rules.norm)
        )
        box = Box(graph.floor.copy(), graph.ceiling.copy(), graph.takes_nan.copy())
        inputs = slice(graph.width)
        box.low[inputs] = np.maximum(box.low[inputs], low.clip(-LARGEST_FLOAT))
        box.high[inputs] = np.minimum(box.high[inputs], high.clip(max=LARGEST_FLOAT))
        box.nan[inputs] &= nan
        if (relations := rules.relations) is not None:
            # With some room, a point can be sure to obey both sides of an equation.
            limits, sizes = relations.limits(values[None])[0], relations.sums(values[None])[1][0]
            room = _ROOM * (sizes + abs(limits)) + 4 * PROOF_ERRORS * relations.error * sizes
            box.high[self._sums] = limits + np.where(relations.error > 0, room, 0.0)
        weight = read_only(self._is_number / rules.scales(values[None])[0])
        return self._costs(own=read_only(own), weight=weight, price=read_only(price)), box

    def targets(self, task: Task, row: int) -> list[int]:
        wanted = range(len(self.form.classes)) if task.target == UNKNOWN else [task.target]
        return [target for target in wanted if target != task.labels[row]]

    def flipping(self, box: Box, task: Task, row: int, target: int) -> Box:
        """Keep the part of a box where the target beats the label, or if it is wanted, all."""
        low, form = box.low.copy(), self.form
        beaten = [task.labels[row]]
        if task.target != UNKNOWN:
            beaten = [other for other in range(len(form.classes)) if other != target]
        needed = form.needed[target, beaten]
        if form.output_map is not None:
            offsets = form.output_map.offsets(task.part(slice(row, row + 1)))[task.cautious][0]
            needed = needed + offsets[beaten] - offsets[target]
        np.maximum.at(low, form.margins[target, beaten], needed)
        return box._replace(low=low)

    @cached_property
    def counts_columns(self) -> bool:
        """Whether every cost is a whole number."""
        costs = self.rules.costs
        prices = np.append(costs.category, costs.blank)
        return self.rules.norm == "l0" and bool((prices == np.floor(prices)).all())

    def cost_under(self, size: float) -> float:
        """Return a cost that no change under this size exceeds."""
        if size < np.inf and self.counts_columns:
            return math.ceil(size) - 0.5
        return float(size * size * (1 + 1e-15) if self.rules.norm == "l2" else size)

    def size_over(self, cost: float) -> float:
        """Return a size that every change of more than this cost reaches."""
        if cost < np.inf and self.counts_columns:
            return math.floor(cost + 0.5)
        return math.sqrt(cost) * (1 - 1e-14) if self.rules.norm == "l2" else cost
