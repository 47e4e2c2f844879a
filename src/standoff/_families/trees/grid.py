"""The problem as solver and checker both state it: the cells under a threat, and their costs.

A perturbation picks one cell in each column. Its cost is the sum of theirs (of squares under L2),
or the largest under L-infinity. Each rule of a threat is an infinite cost for some cells. A query
at one radius rounds costs down to integer multiples of a `unit`, so its arithmetic is exact.

Under `max_changes` there is a second budget, in which each cell that is a change counts 1.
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
COUNT_BITS = 8  # the multiplier on `max_changes` counts in 2 ** COUNT_BITS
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
    flag: np.ndarray  # per numeric column: the coordinate that says it is missing, or -1
    blank_cost: np.ndarray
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
    max_changes: int  # the most columns whose cell may be a change; 0 for no limit


@struct
class Inputs:
    """Rows, and what the threat says of their coordinates: in a line for each, or one for all.

    A number's range is for where it is present. Its flag's range says whether it may be, or not.
    """

    rows: np.ndarray
    low: np.ndarray
    high: np.ndarray
    weight: np.ndarray  # the size of a move by 1, rounded down
    swap_cost: np.ndarray


def grid_of(form: TreeEnsemble, rules: Rules) -> Grid:
    cells, splits, scores = form.cells, form.splits, form.scores
    numeric = int(np.isneginf(cells.low[cells.starts[:-1]]).sum())  # only these are unbounded
    for members, _ in rules.groups:
        if members[0] < numeric:
            values = dict(zip(members.tolist(), np.eye(len(members)), strict=True))
            cells, splits = with_joined_column(members, values, cells, splits)
    cells, splits = _with_missing_cells(rules.fillable[0], cells, splits)
    flag = np.full(numeric, -1)
    flag[rules.nullable] = rules.flags
    integer = rules.integer[cells.coordinate]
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
        flag=read_only(flag, np.int64),
        blank_cost=read_only(summand(rules.costs.blank, rules.norm)),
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
        max_changes=min(rules.max_changes or 0, len(cells.cut_error)),
    )


def inputs_of(task: Task) -> Inputs:
    rules, (low, high), scales = task.rules, task.limits, task.rules.scales(task.rows)
    if rules.least_fill_cost < np.inf:
        low, high = rules.box_around(np.zeros(task.rows.shape), low, high)
        high[:, rules.fillable[1]] = 1
    exact = rules.integer & (np.frexp(scales)[0] == 0.5)
    swaps = rules.swap_costs(task.rows[: 1 if rules.has_plain_costs else None])
    weights = np.where(exact, 1.0, 1 - 1e-14) / scales
    return Inputs(*map(read_only, (task.rows, low, high, weights, summand(swaps, rules.norm))))


def base_scores(form: TreeEnsemble, task: Task) -> np.ndarray:
    """Return the classes' base scores: one line for all rows, or for a regressor one for each."""
    scores = form.scores
    if form.output_map is None:
        return read_only(scores.base[None], np.int64)
    # A later class needs a lead of 1, so rounding up asks for any lead at all.
    offsets = np.ceil(form.output_map.offsets(task)[task.cautious])
    reach = 2.0 * (LARGEST_VALUE * len(scores.outputs) + abs(scores.base).max() + scores.sum_error)
    return read_only(scores.base + offsets.clip(-reach, reach), np.int64)


def with_joined_column(
    members: np.ndarray, values: dict[int, np.ndarray], cells: Cells, splits: Splits
) -> tuple[Cells, Splits]:
    """Add a column whose cell says which member is 1, and move other columns' splits to it.

    `values` has, for each of those, its value with each member: a number, or a category's place.
    """
    parts, column, places = [], splits.column.copy(), np.arange(len(members))
    for k, own in values.items():
        which, first, end = np.flatnonzero(splits.column == k), *cells.starts[k : k + 2]
        taken = cells.high[first:end].searchsorted(own) if cells.low[first] < 0 else own
        starts, counts = splits.starts[which], np.diff(splits.starts)[which]
        right = np.zeros((len(which), len(members)), bool)
        for j in range(counts.max(initial=0)):
            right[counts > j] ^= splits.breakpoints[starts[counts > j] + j, None] <= taken
        parts.append(
            (which, places, np.where(np.isnan(own), splits.missing_right[which, None], right))
        )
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
def line_of(lines: np.ndarray, row: int) -> int:
    return min(row, len(lines) - 1)


@kernel
def fill_costs(
    grid: Grid,
    inputs: Inputs,
    i: int,
    low: np.ndarray,
    high: np.ndarray,
    costs: np.ndarray,
    missing: np.ndarray,
) -> None:
    """Write each cell's cost for row `i` in a box, never above the true one.

    Mark the values that must stay missing.
    """
    row, weights, swaps = (
        inputs.rows[i],
        inputs.weight[line_of(inputs.weight, i)],
        inputs.swap_cost[line_of(inputs.swap_cost, i)],
    )
    for k in range(len(missing)):
        first, end = grid.cell_starts[k], grid.cell_starts[k + 1]
        missing[k] = k < grid.numeric and grid.flag[k] >= 0 and row[grid.flag[k]] != 0
        if k >= grid.numeric:
            for c in range(first, end):
                at = grid.coordinate[c]
                costs[c] = np.inf if high[at] == 0 else 0.0 if row[at] != 0 else swaps[at]
            continue
        fill = grid.blank_cost[k]
        if fill < np.inf:
            end, is_missing, missing[k] = end - 1, missing[k], False
            costs[end] = np.inf if high[grid.flag[k]] == 0 else 0.0 if is_missing else fill
            if is_missing or low[grid.flag[k]] != 0:
                for c in range(first, end):
                    fits = max(grid.low[c], low[k]) <= min(grid.high[c], high[k])
                    is_open = fits and not grid.refused[c] and low[grid.flag[k]] == 0
                    costs[c] = fill if is_open else np.inf
                continue
        value, weight = row[k], weights[k]
        for c in range(first, end):
            least, most = max(grid.low[c], low[k]), min(grid.high[c], high[k])
            nearest = min(max(value, least), most)
            size = max(0.0, abs(nearest - value) - grid.cut_error[k] * abs(nearest)) * weight
            size *= 1 - 1e-14 * (abs(nearest - value) > 2.0**26)  # too far to square exactly
            # Out of this range a square would round up, or overflow.
            size = min(size, 1e140) if size > 1e-140 else 0.0
            cost = (
                1.0 * (weight > 0) if grid.norm == L0 else size * size if grid.norm == L2 else size
            )
            if least > most or (grid.refused[c] and nearest != value):
                cost = np.inf
            costs[c] = 0.0 if least <= value <= most else cost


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
