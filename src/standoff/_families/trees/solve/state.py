"""All that one thread's search reads and writes."""

from typing import Any

import numpy as np

from standoff._core.jit import kernel
from standoff._core.structs import struct
from standoff._families.trees.grid import Grid

SEARCH_BYTES = 1 << 28  # the cap on a thread's stack of levels, beyond room for two whole models
PROOF_STEPS = 1 << 21  # the cap on a row's certificate, at four bytes each
DEEPEST = 1 << 13

DEAD = 1 << 30  # in place of the steps to a cell that is ruled out

# How a search, or a part of one, ended.
OPEN, CLOSED, SPENT, NO_TIME, NO_MEMORY = range(5)


@struct
class Frame:
    """What the stack holds of each level, by depth. The first four size its arrays."""

    split_room: np.ndarray
    extra_room: np.ndarray
    cell_room: np.ndarray
    column_room: np.ndarray
    start: np.ndarray  # in the arena
    splits: np.ndarray
    trees: np.ndarray
    columns: np.ndarray
    constant: np.ndarray  # the gain of the trees that are decided
    spent: np.ndarray  # the steps that every point in the box takes
    rate: np.ndarray
    holder: np.ndarray
    # A branch parts the cells from `low` to `high` from the others of the column at `place`.
    place: np.ndarray
    low: np.ndarray
    high: np.ndarray
    inside: np.ndarray  # which part is being searched
    pending: np.ndarray  # whether the other is still to come


@struct
class Level:
    """What is left of the ensemble in one box of cells.

    Only undecided splits are kept, each before its children. Cells that none of them tells apart
    are merged, and a column with one cell is left out.
    """

    # By slot: two for each split, then one for each tree's root.
    child: np.ndarray
    value: np.ndarray  # of a leaf: its gain
    toll: np.ndarray
    # By split.
    origin: np.ndarray  # its number in the grid
    column: np.ndarray
    cut: np.ndarray  # its first toggle
    up: np.ndarray  # the slot that holds it
    more: np.ndarray  # where its other toggles start; one more entry than there are splits
    # By other toggle.
    extra_cut: np.ndarray
    extra_edge: np.ndarray  # the edge that it turns toward
    tree: np.ndarray
    # By cell.
    steps: np.ndarray  # beyond the column's least, but for L-infinity
    cheapest: np.ndarray  # of the grid's cells that it merges
    earliest: np.ndarray
    # By column.
    name: np.ndarray  # its number in the grid
    starts: np.ndarray
    depth: int = 0
    rooted: int = 0  # the slot of the first root
    splits: int = 0
    trees: int = 0
    columns: int = 0


@struct
class Search:
    grid: Grid
    whole: Level  # the grid itself, at depth 0
    old: Level
    level: Level
    frames: Frame
    arena: np.ndarray
    signed_arena: np.ndarray  # the same memory
    halt: np.ndarray
    # By cell of the grid, and by column.
    costs: np.ndarray
    missing: np.ndarray
    point: np.ndarray  # a cell of the grid for each column
    best: np.ndarray  # the nearest flip so far
    # Scratch, by cell of a level.
    kept: np.ndarray
    before: np.ndarray
    onward: np.ndarray
    renamed: np.ndarray
    worth: np.ndarray
    beyond: np.ndarray
    leftward: np.ndarray
    rightward: np.ndarray
    best_onward: np.ndarray
    # Scratch, by column of the grid.
    first: np.ndarray
    end: np.ndarray
    paid: np.ndarray
    at: np.ndarray  # a cell of the level
    rested: np.ndarray
    # Scratch, by slot or by split.
    below: np.ndarray
    way: np.ndarray
    slope: np.ndarray
    heading: np.ndarray
    flow: np.ndarray
    best_toll: np.ndarray
    stack: np.ndarray
    # By class.
    totals: np.ndarray
    proven: np.ndarray  # the cost under which it cannot win
    attacked: np.ndarray
    stride: np.ndarray
    effort: np.ndarray
    units: np.ndarray
    proof_spans: np.ndarray
    proof: np.ndarray
    proof_room: int
    # The row.
    label: int = 0
    target: int = 0
    hope: int = 1  # -1 if rounding is to count against the flip
    upper: float = 0.0  # the cost of `best`
    whole_costs: bool = False
    deadline: float = 0.0
    work: int = 0  # inner steps. They pace the search, so that no clock changes its course
    climbed: int = 0  # the part of it that went to local search
    written: int = 0  # steps of the proof
    proof_end: int = 0
    # The search under one radius.
    rival: int = 0
    holder: int = 0
    contested: bool = False  # the rival has to beat several classes
    radius: float = 0.0
    unit: float = 0.0
    bits: int = 0  # those that are set in the steps to any cell
    budget: int = 0
    # The level.
    needed: int = 0
    room: int = 0
    used: int = 0
    turns: float = 0.0  # the `flow` through a root


def new_search(grid: Grid, halt: np.ndarray) -> Search:
    splits, trees, classes = len(grid.column), len(grid.roots), len(grid.base)
    cells, columns, slots = len(grid.least), len(grid.blur), 2 * splits + len(grid.roots)
    whole = _whole(grid)
    words = level_words(splits, len(whole.extra_cut), cells, columns, trees)
    arena = np.empty(SEARCH_BYTES // 4 + 2 * words, np.uint32)

    def scratch(length: int, dtype: type, *names: str) -> dict[str, Any]:
        return {name: np.zeros(length + 1, dtype) for name in names}

    return Search(
        grid=grid,
        whole=whole,
        old=whole,
        level=whole,
        frames=Frame(*np.zeros((len(Frame._fields), DEEPEST), np.int64)),  # type: ignore[attr-defined]
        arena=arena,
        signed_arena=arena.view(np.int32),
        halt=halt,
        costs=np.zeros(cells),
        missing=np.zeros(columns, np.bool_),
        point=np.zeros(columns, np.uint32),
        best=np.zeros(columns, np.uint32),
        **scratch(cells, np.int32, "kept", "before", "onward"),
        **scratch(cells, np.uint32, "renamed"),
        **scratch(cells, np.int64, "worth", "best_onward"),
        **scratch(cells, np.int8, "beyond"),
        **scratch(cells, np.float64, "leftward", "rightward"),
        **scratch(columns, np.uint32, "first", "end", "at"),
        **scratch(columns, np.int64, "paid", "rested"),
        **scratch(slots, np.int64, "below"),
        **scratch(slots, np.uint8, "way"),
        **scratch(slots, np.int8, "slope"),
        **scratch(slots, np.float32, "heading", "flow"),
        **scratch(slots, np.int32, "best_toll"),
        stack=np.empty((splits + len(whole.extra_cut) + 2, 4), np.int64),
        totals=np.zeros(classes, np.int64),
        proven=np.zeros(classes),
        attacked=np.zeros(classes, np.bool_),
        stride=np.zeros(classes),
        effort=np.zeros(classes),
        units=np.zeros(classes),
        proof_spans=np.zeros((classes, 2), np.int64),
        proof=np.empty(3 * PROOF_STEPS + 1, np.int32),
        proof_room=PROOF_STEPS,
    )


def level_words(splits: int, extras: int, cells: int, columns: int, trees: int) -> int:
    return 11 * splits + 2 * extras + 3 * cells + 2 * columns + 4 * trees + 2


compiled_level_words = kernel(level_words)


def _whole(grid: Grid) -> Level:
    firsts, splits = grid.toggle_starts[:-1], np.arange(len(grid.column), dtype=np.uint32)
    cells, unused = np.arange(len(grid.least), dtype=np.uint32), np.empty(0, np.uint32)
    return Level(
        child=np.concatenate([grid.children, grid.roots]),
        value=np.empty(0, np.int32),
        toll=np.zeros(len(grid.children), np.int32),
        origin=splits,
        column=grid.column.copy(),
        cut=grid.toggles[firsts],
        up=unused,
        more=grid.toggle_starts - np.arange(len(splits) + 1, dtype=np.uint32),
        extra_cut=np.delete(grid.toggles, firsts),
        extra_edge=unused,
        tree=np.arange(len(grid.roots), dtype=np.uint32),
        steps=np.zeros(len(cells), np.int32),
        cheapest=cells,
        earliest=cells,
        name=np.arange(len(grid.blur), dtype=np.uint32),
        starts=grid.cell_starts.astype(np.uint32),
        rooted=len(grid.children),
        splits=len(splits),
        trees=len(grid.roots),
        columns=len(grid.blur),
    )


@kernel
def open_level(s: Search, level: Level, depth: int) -> None:
    """Point the level's arrays at their places in the arena."""
    frames, words, signed = s.frames, s.arena, s.signed_arena
    splits, extras, trees = frames.split_room[depth], frames.extra_room[depth], s.whole.trees
    cells, columns, slots = frames.cell_room[depth], frames.column_room[depth], 2 * splits + trees
    at = frames.start[depth]
    level.child = signed[at:]
    level.value = signed[at + slots :]
    level.toll = signed[at + 2 * slots :]
    at += 3 * slots
    level.origin = words[at:]
    level.column = words[at + splits :]
    level.cut = words[at + 2 * splits :]
    level.up, level.more = words[at + 3 * splits :], words[at + 4 * splits :]
    at += 5 * splits + 1
    level.extra_cut, level.extra_edge = words[at:], words[at + extras :]
    at += 2 * extras
    level.steps, level.cheapest = signed[at:], words[at + cells :]
    level.earliest, level.tree = words[at + 2 * cells :], words[at + 3 * cells :]
    at += 3 * cells + trees
    level.name, level.starts = words[at:], words[at + columns :]
    level.depth, level.rooted, level.splits = depth, 2 * splits, frames.splits[depth]
    level.trees, level.columns = frames.trees[depth], frames.columns[depth]
