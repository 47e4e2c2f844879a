"""The problem as solver and checker both state it: the cells under a threat, and their costs.

A perturbation picks one cell in each column. Its cost is the sum of theirs (of squares under L2),
or the largest under L-infinity. Each rule of a threat is an infinite cost for some cells. A query
at one radius rounds costs down to integer multiples of a `unit`, so its arithmetic is exact.
"""

import numpy as np
from numba import int64

from standoff._core.jit import kernel
from standoff._core.structs import read_only, struct
from standoff._domains.rules import L0, L2, NORM_CODES, Rules, summand
from standoff._families.trees.form import (
    EVERY_CLASS,
    LARGEST_VALUE,
    Cells,
    Splits,
    TreeEnsemble,
    with_sides,
)
from standoff._search.task import Task

BUDGET_BITS = 24  # a budget is under 2 ** BUDGET_BITS units
UNREACHABLE = 1 << 40  # the integer cost of a cell outside the radius
LARGEST_MULTIPLIER = 1 << 30  # of an edge
HALF_BITS = 19  # the budget's multiplier has twice this many, and counts in 2 ** -BUDGET_BITS

# The steps of a certificate, which the checker's docstring describes.
BRANCH, FIX, PRUNE = 0, 1, 2


@struct
class Grid:
    """`Cells`, `Splits` and `Scores` for kernels. Each one-hot group is a column at the end.

    A numeric column that can be filled or blanked has one more cell, its last: the missing value.
    """

    norm: int
    numeric: int  # the columns from here on are categorical
    cell_starts: np.ndarray
    coordinate: np.ndarray
    low: np.ndarray  # rounded inward in an integer column
    high: np.ndarray
    refused: np.ndarray
    cut_error: np.ndarray
    weight: np.ndarray  # the size of a move by 1, rounded down
    flag: np.ndarray  # per numeric column: the coordinate that says it is missing, or -1
    floor: np.ndarray  # per coordinate: the bounds on a value that fills a missing one
    ceiling: np.ndarray
    category_cost: np.ndarray  # per coordinate, as in `Costs`
    blank_cost: np.ndarray
    is_blank: np.ndarray
    roots: np.ndarray
    children: np.ndarray  # by edge: 2 * split, plus 1 for the right one
    column: np.ndarray
    missing_right: np.ndarray
    break_starts: np.ndarray
    breakpoints: np.ndarray  # counted from the first cell of all
    values: np.ndarray
    outputs: np.ndarray
    base: np.ndarray
    leaf_error: np.ndarray
    sum_error: int


def grid_of(form: TreeEnsemble, rules: Rules) -> Grid:
    cells, splits, scores = form.cells, form.splits, form.scores
    numeric = int(np.isneginf(cells.low[cells.starts[:-1]]).sum())  # only these are unbounded
    for members, _ in rules.groups:
        if members[0] < numeric:
            cells, splits = _with_one_hot_column(members, cells, splits)
    cells, splits = _with_missing_cells(rules.fillable[0], cells, splits)
    flag = np.full(numeric, -1)
    flag[rules.nullable] = rules.flags
    integer = rules.integer[cells.coordinate]
    exact = rules.integer & (np.frexp(rules.scale)[0] == 0.5)
    firsts = np.repeat(cells.starts[splits.column], np.diff(splits.starts))
    return Grid(
        norm=NORM_CODES[rules.norm],
        numeric=numeric,
        cell_starts=read_only(cells.starts, np.int64),
        coordinate=read_only(cells.coordinate, np.int64),
        low=read_only(np.where(integer, np.ceil(cells.low), cells.low)),
        high=read_only(np.where(integer, np.floor(cells.high), cells.high)),
        refused=read_only(cells.refused, np.bool_),
        cut_error=read_only(cells.cut_error),
        weight=read_only(np.where(exact, 1.0, 1 - 1e-14) / rules.scale),
        flag=read_only(flag, np.int64),
        floor=read_only(rules.low),
        ceiling=read_only(rules.high),
        category_cost=read_only(summand(rules.costs.category, rules.norm)),
        blank_cost=read_only(summand(rules.costs.blank, rules.norm)),
        is_blank=read_only(rules.costs.is_blank, np.bool_),
        roots=read_only(splits.roots, np.int32),
        children=read_only(splits.children.ravel(), np.int32),
        column=read_only(splits.column, np.uint32),
        missing_right=read_only(splits.missing_right, np.bool_),
        break_starts=read_only(splits.starts, np.uint32),
        breakpoints=read_only(splits.breakpoints + firsts, np.uint32),
        values=read_only(scores.values, np.int32),
        outputs=read_only(scores.outputs, np.int32),
        base=read_only(scores.base, np.int64),
        leaf_error=read_only(scores.leaf_error, np.int32),
        sum_error=int(scores.sum_error),
    )


def base_scores(form: TreeEnsemble, task: Task) -> np.ndarray:
    """Return the classes' base scores: one line for all rows, or for a regressor one for each."""
    scores = form.scores
    if form.output_map is None:
        return read_only(scores.base[None], np.int64)
    # A later class needs a lead of 1, so rounding up asks for any lead at all.
    offsets = np.ceil(form.output_map.offsets(task)[task.cautious])
    reach = 2.0 * (LARGEST_VALUE * len(scores.outputs) + abs(scores.base).max() + scores.sum_error)
    return read_only(scores.base + offsets.clip(-reach, reach), np.int64)


def _with_one_hot_column(members: np.ndarray, cells: Cells, splits: Splits) -> tuple[Cells, Splits]:
    """Add a column whose cell says which member is 1, and move the members' splits to it."""
    parts, column, places = [], splits.column.copy(), np.arange(len(members))
    for place, member in enumerate(members.tolist()):
        which = np.flatnonzero(splits.column == member)
        own = cells.high[cells.starts[member] : cells.starts[member + 1]].searchsorted([0, 1])
        passed = [np.append(0, np.cumsum(splits.breakpoints <= c)) for c in own]
        off, on = ((p[splits.starts[which + 1]] - p[splits.starts[which]]) % 2 > 0 for p in passed)
        parts.append((which, places, np.where(places == place, on[:, None], off[:, None])))
        column[which] = len(cells.cut_error)
    ones = np.ones(len(members))
    added = Cells(cells.starts[-1:] + len(members), members, ones, ones, ones == 0, np.zeros(1))
    joined = Cells(*(np.append(old, new) for old, new in zip(cells, added, strict=True)))
    return joined, with_sides(splits, parts)._replace(column=column)


def _with_missing_cells(columns: np.ndarray, cells: Cells, splits: Splits) -> tuple[Cells, Splits]:
    """Give each of these columns a last cell, which goes where a missing value does."""
    if len(columns) == 0:
        return cells, splits
    ends, counts = cells.starts[columns + 1], np.diff(splits.starts)
    turning = np.isin(splits.column, columns) & ((counts % 2 > 0) != splits.missing_right)
    missing_cells = np.diff(cells.starts)[splits.column[turning]]
    return cells._replace(
        starts=cells.starts + columns.searchsorted(np.arange(len(cells.starts))),
        coordinate=np.insert(cells.coordinate, ends, columns),
        low=np.insert(cells.low, ends, 0.0),
        high=np.insert(cells.high, ends, 0.0),
        refused=np.insert(cells.refused, ends, False),
    ), splits._replace(
        starts=np.append(0, np.cumsum(counts + turning)),
        breakpoints=np.insert(splits.breakpoints, splits.starts[1:][turning], missing_cells),
    )


@kernel
def fill_costs(
    grid: Grid,
    row: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    costs: np.ndarray,
    missing: np.ndarray,
) -> None:
    """Write each cell's cost, never above the true one. Mark the values that must stay missing."""
    for k in range(len(missing)):
        first, end = grid.cell_starts[k], grid.cell_starts[k + 1]
        missing[k] = k < grid.numeric and grid.flag[k] >= 0 and row[grid.flag[k]] != 0
        if k >= grid.numeric:
            _fill_category_costs(grid, row, high, costs, first, end)
            continue
        fill = grid.blank_cost[k]
        if fill < np.inf:
            end, is_missing, missing[k] = end - 1, missing[k], False
            costs[end] = 0.0 if is_missing else fill
            if is_missing:
                for c in range(first, end):
                    fits = max(grid.low[c], grid.floor[k]) <= min(grid.high[c], grid.ceiling[k])
                    costs[c] = fill if fits and not grid.refused[c] else np.inf
                continue
        value, weight = row[k], grid.weight[k]
        for c in range(first, end):
            least, most = max(grid.low[c], low[k]), min(grid.high[c], high[k])
            nearest = min(max(value, least), most)
            size = max(0.0, abs(nearest - value) - grid.cut_error[k] * abs(nearest)) * weight
            size *= 1 - 1e-14 * (abs(nearest - value) > 2.0**26)  # too far to square exactly
            # Out of this range a square would round up, or overflow.
            size = min(size, 1e140) if size > 1e-140 else 0.0
            cost = 1.0 if grid.norm == L0 else size * size if grid.norm == L2 else size
            if least > most or (grid.refused[c] and nearest != value):
                cost = np.inf
            costs[c] = 0.0 if least <= value <= most else cost


@kernel
def _fill_category_costs(
    grid: Grid, row: np.ndarray, high: np.ndarray, costs: np.ndarray, first: int, end: int
) -> None:
    is_missing = False
    for c in range(first, end):
        is_missing |= grid.is_blank[grid.coordinate[c]] and row[grid.coordinate[c]] != 0
    for c in range(first, end):
        k = grid.coordinate[c]
        cost = grid.blank_cost[k] if is_missing or grid.is_blank[k] else grid.category_cost[k]
        costs[c] = 0.0 if row[k] != 0 else cost if high[k] != 0 else np.inf


@kernel
def integer_cost(cost: float, unit: float, radius: float) -> int:
    """Round a cost down to units, if it is under the radius. The unit is 2 ** k, or infinite."""
    return int64(cost * (1 / unit)) if cost < radius else UNREACHABLE


@kernel
def budget_under(radius: float, unit: float, bits: int) -> int:
    """Return the greatest integer cost of a perturbation whose cost is less than the radius.

    `bits` is the OR of the reachable cells' integer costs. Every total is a multiple of its lowest
    bit, which is a high one where the costs are counts, so the budget is rounded down to that.
    """
    if bits == 0:
        return 0
    return (int64(np.ceil(radius / unit)) - 1) & -(bits & -bits)


@kernel
def leaf_margin(grid: Grid, tree: int, leaf: int, target: int, competitor: int) -> int:
    """Return what a leaf adds to the target's margin over a competitor, before rounding error."""
    output = grid.outputs[tree]
    if output == EVERY_CLASS:
        return int64(grid.values[leaf, target]) - grid.values[leaf, competitor]
    return int64(grid.values[leaf, 0]) * (int64(output == target) - (output == competitor))


@kernel
def required_margin(base: np.ndarray, target: int, competitor: int) -> int:
    """Return the least sum of leaf margins at which the target wins, before rounding error."""
    return base[competitor] - base[target] + (target > competitor)


def cost_of(size: float, norm: str) -> float:
    """Return a cost that no perturbation under this size reaches."""
    return float(size * size * (1 + 1e-15) if norm == "l2" else size)


def size_under(cost: np.ndarray, norm: str) -> np.ndarray:
    """Return a size that every perturbation of this cost or more reaches."""
    return np.sqrt(cost) * (1 - 1e-14) if norm == "l2" else cost
