"""The cells of a tree ensemble under a threat, and what it costs a row to move to each.

Costs add up over the columns, but for L-infinity, where the largest counts. Under L2 they are
squares. A search or a proof counts them in whole steps of a `unit`, rounded down.
"""

import numpy as np
from numba import int64

from standoff._core.jit import kernel
from standoff._core.structs import read_only, struct
from standoff._domains.rules import L0, L2, NORM_CODES, Rules, summand
from standoff._families.trees.form import (
    EVERY_CLASS,
    Cells,
    Splits,
    TreeEnsemble,
    toggles_of,
    with_toggles,
)

BUDGET_BITS = 24  # a budget is under 2 ** BUDGET_BITS steps
BARRED = 1 << 40  # the steps to a cell that a row cannot move to
LARGEST_TOLL = 1 << 30
LARGEST_RATE = (1 << 38) - 1

# The steps of a certificate. docs/trees.md says what follows each.
SPLIT, TRIM, CLOSE = 0, 1, 2
RATE_BITS = 19  # a rate is written as two halves of this size


@struct
class Grid:
    """`Cells`, `Splits` and `Scores` for kernels. Each one_hot group is a column at the end.

    A number that can be filled or blanked has one more cell, its last, which stands for a blank.
    """

    norm: int
    numbers: int  # the columns from here on are categorical
    cell_starts: np.ndarray
    coordinate: np.ndarray
    least: np.ndarray  # rounded inward, where the column is whole
    most: np.ndarray
    refused: np.ndarray
    blur: np.ndarray
    weight: np.ndarray  # the size of a move by 1, less an allowance if it has to be rounded
    flag: np.ndarray  # per number: the coordinate that says it is missing, or -1
    floor: np.ndarray  # per coordinate: the bounds on a value that fills a blank
    ceiling: np.ndarray
    swap_cost: np.ndarray  # per coordinate, as in `Costs`
    blank_cost: np.ndarray
    is_blank: np.ndarray
    roots: np.ndarray
    children: np.ndarray  # by edge: 2 * split, plus 1 for the right one
    column: np.ndarray
    missing_right: np.ndarray
    toggle_starts: np.ndarray
    toggles: np.ndarray  # counted from the first cell of all
    values: np.ndarray
    outputs: np.ndarray
    base: np.ndarray
    doubt: np.ndarray
    slack: int


def grid_of(form: TreeEnsemble, rules: Rules) -> Grid:
    cells, splits, scores = form.cells, form.splits, form.scores
    numbers = int(np.isneginf(cells.least[cells.starts[:-1]]).sum())  # a number's cells have no end
    for members, _ in rules.groups:
        if members[0] < numbers:
            cells, splits = _joined(members, cells, splits)
    cells, splits = _with_blank_cells(rules.fillable[0], cells, splits)
    flag = np.full(numbers, -1)
    flag[rules.nullable] = rules.flags
    whole = rules.integer[cells.coordinate]
    exact = rules.integer & (np.frexp(rules.scale)[0] == 0.5)
    firsts = np.repeat(cells.starts[splits.column], np.diff(splits.starts))
    return Grid(
        norm=NORM_CODES[rules.norm],
        numbers=numbers,
        cell_starts=read_only(cells.starts, np.int64),
        coordinate=read_only(cells.coordinate, np.int64),
        least=read_only(np.where(whole, np.ceil(cells.least), cells.least)),
        most=read_only(np.where(whole, np.floor(cells.most), cells.most)),
        refused=read_only(cells.refused, np.bool_),
        blur=read_only(cells.blur),
        weight=read_only(np.where(exact, 1.0, 1 - 1e-14) / rules.scale),
        flag=read_only(flag, np.int64),
        floor=read_only(rules.low),
        ceiling=read_only(rules.high),
        swap_cost=read_only(summand(rules.costs.category, rules.norm)),
        blank_cost=read_only(summand(rules.costs.blank, rules.norm)),
        is_blank=read_only(rules.costs.is_blank, np.bool_),
        roots=read_only(splits.roots, np.int32),
        children=read_only(splits.children.ravel(), np.int32),
        column=read_only(splits.column, np.uint32),
        missing_right=read_only(splits.missing_right, np.bool_),
        toggle_starts=read_only(splits.starts, np.uint32),
        toggles=read_only(splits.toggles + firsts, np.uint32),
        values=read_only(scores.values, np.int32),
        outputs=read_only(scores.outputs, np.int32),
        base=read_only(scores.base, np.int64),
        doubt=read_only(scores.doubt, np.int32),
        slack=int(scores.slack),
    )


def _joined(members: np.ndarray, cells: Cells, splits: Splits) -> tuple[Cells, Splits]:
    """Add a column whose cell says which member is 1, and move the members' splits to it."""
    parts, column, places = [], splits.column.copy(), np.arange(len(members))
    for place, member in enumerate(members.tolist()):
        which = np.flatnonzero(splits.column == member)
        ends = cells.most[cells.starts[member] : cells.starts[member + 1]]
        passed = [np.append(0, np.cumsum(splits.toggles <= c)) for c in ends.searchsorted([0, 1])]
        off, on = ((p[splits.starts[which + 1]] - p[splits.starts[which]]) % 2 > 0 for p in passed)
        sides = np.where(places == place, on[:, None], off[:, None])
        parts.append((which, *toggles_of(places, sides)))
        column[which] = len(cells.blur)
    ones = np.ones(len(members))
    added = Cells(cells.starts[-1:] + len(members), members, ones, ones, ones == 0, np.zeros(1))
    joined = Cells(*(np.append(old, new) for old, new in zip(cells, added, strict=True)))
    return joined, with_toggles(splits, parts)._replace(column=column)


def _with_blank_cells(numbers: np.ndarray, cells: Cells, splits: Splits) -> tuple[Cells, Splits]:
    """Give each of these numbers a last cell, which each split sends where it sends a blank."""
    if len(numbers) == 0:
        return cells, splits
    ends, counts = cells.starts[numbers + 1], np.diff(splits.starts)
    turning = np.isin(splits.column, numbers) & ((counts % 2 > 0) != splits.missing_right)
    blank_cells = np.diff(cells.starts)[splits.column[turning]]
    return cells._replace(
        starts=cells.starts + numbers.searchsorted(np.arange(len(cells.starts))),
        coordinate=np.insert(cells.coordinate, ends, numbers),
        least=np.insert(cells.least, ends, 0.0),
        most=np.insert(cells.most, ends, 0.0),
        refused=np.insert(cells.refused, ends, False),
    ), splits._replace(
        starts=np.append(0, np.cumsum(counts + turning)),
        toggles=np.insert(splits.toggles, splits.starts[1:][turning], blank_cells),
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
    """Write each cell's cost, never above the true one. Mark the numbers that must stay blank."""
    for k in range(len(missing)):
        first, end = grid.cell_starts[k], grid.cell_starts[k + 1]
        missing[k] = k < grid.numbers and grid.flag[k] >= 0 and row[grid.flag[k]] != 0
        if k >= grid.numbers:
            _fill_swap_costs(grid, row, high, costs, first, end)
            continue
        fill = grid.blank_cost[k]
        if fill < np.inf:
            end, is_blank, missing[k] = end - 1, missing[k], False
            costs[end] = 0.0 if is_blank else fill
            if is_blank:
                for c in range(first, end):
                    fits = max(grid.least[c], grid.floor[k]) <= min(grid.most[c], grid.ceiling[k])
                    costs[c] = fill if fits and not grid.refused[c] else np.inf
                continue
        value, weight = row[k], grid.weight[k]
        for c in range(first, end):
            least, most = max(grid.least[c], low[k]), min(grid.most[c], high[k])
            nearest = min(max(value, least), most)
            size = max(0.0, abs(nearest - value) - grid.blur[k] * abs(nearest)) * weight
            size *= 1 - 1e-14 * (abs(nearest - value) > 2.0**26)  # too far to square exactly
            # Out of this range a square would round up, or overflow.
            size = min(size, 1e140) if size > 1e-140 else 0.0
            cost = 1.0 if grid.norm == L0 else size * size if grid.norm == L2 else size
            if least > most or (grid.refused[c] and nearest != value):
                cost = np.inf
            costs[c] = 0.0 if least <= value <= most else cost


@kernel
def _fill_swap_costs(
    grid: Grid, row: np.ndarray, high: np.ndarray, costs: np.ndarray, first: int, end: int
) -> None:
    from_blank = False
    for c in range(first, end):
        from_blank |= grid.is_blank[grid.coordinate[c]] and row[grid.coordinate[c]] != 0
    for c in range(first, end):
        k = grid.coordinate[c]
        cost = grid.blank_cost[k] if from_blank or grid.is_blank[k] else grid.swap_cost[k]
        costs[c] = 0.0 if row[k] != 0 else cost if high[k] != 0 else np.inf


@kernel
def steps_of(cost: float, unit: float, radius: float) -> int:
    """Round a cost down to steps, if it is under the radius. The unit is 2 ** k, or infinite."""
    return int64(cost * (1 / unit)) if cost < radius else BARRED


@kernel
def budget_under(cost: float, unit: float, bits: int) -> int:
    """Return the most steps that a change can take whose cost is less than `cost`.

    `bits` has every bit that is set in the steps to some cell in reach. Where costs are whole
    numbers, steps come in large multiples, and what is left over can buy nothing.
    """
    if bits == 0:
        return 0
    return (int64(np.ceil(cost / unit)) - 1) & -(bits & -bits)


@kernel
def gain_at(grid: Grid, tree: int, leaf: int, rival: int, holder: int) -> int:
    """Return what a leaf adds to the rival's lead over the holder, before any doubt."""
    output = grid.outputs[tree]
    if output == EVERY_CLASS:
        return int64(grid.values[leaf, rival]) - grid.values[leaf, holder]
    return int64(grid.values[leaf, 0]) * (int64(output == rival) - (output == holder))


@kernel
def gain_needed(grid: Grid, rival: int, holder: int) -> int:
    """Return the least total gain at which the rival beats the holder, before any slack."""
    return grid.base[holder] - grid.base[rival] + (rival > holder)


def cost_of(size: float, norm: str) -> float:
    """Return a cost that no change under this size reaches."""
    return float(size * size * (1 + 1e-15) if norm == "l2" else size)


def size_under(cost: np.ndarray, norm: str) -> np.ndarray:
    """Return a size that every change of this cost or more reaches."""
    return np.sqrt(cost) * (1 - 1e-14) if norm == "l2" else cost
