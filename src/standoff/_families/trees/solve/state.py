"""One thread's working memory, by role. Kernels cannot allocate, so it is all made here.

Nested structs lie inline in `Search`: `s.dual.flow` is as cheap to reach as a field of its own.
"""

from typing import Any

import numpy as np

from standoff._core.jit import kernel, shared_kernel
from standoff._core.structs import struct
from standoff._families.trees.grid import Grid

SEARCH_BYTES = 1 << 28  # the cap on a thread's stack, beyond room for two whole models
MAX_PROOF_STEPS = 1 << 21  # the cap on a row's certificate, at four bytes each
MAX_DEPTH = 1 << 13

EXCLUDED = 1 << 30  # in place of the integer cost of a cell that has left the box

# How a subproblem, a query or a row ended.
OPEN, CLOSED, OUT_OF_WORK, OUT_OF_TIME, OUT_OF_MEMORY = range(5)


@struct
class Row:
    """The input that is being measured."""

    costs: np.ndarray  # by cell of the grid
    changes: np.ndarray  # by cell: it counts against `max_changes`. No such cell is the cheaper
    missing: np.ndarray  # by column: its value is missing, and stays so
    base: np.ndarray  # by class: its base score
    label: int = 0
    error_sign: int = 1  # rounding errors count for a flip, or with -1 against it
    integer_costs: bool = False
    stops_at_flip: bool = True  # one under the goal will do, and need not be the cheapest
    deadline: float = 0.0


@struct
class Progress:
    """How far the row's radius search has come, by target class."""

    proven: np.ndarray  # the radius under which the class cannot win
    unit: np.ndarray  # of that proof
    span: np.ndarray  # where it starts and ends in the certificate
    step: np.ndarray  # to the next radius
    work: np.ndarray  # of the last finished query; negative before any, and infinite when done
    attacked: np.ndarray


@struct
class Query:
    """Can the target class win at a cost under the radius? Each flip that is found shrinks it."""

    target: int = 0
    competitor: int = 0  # the class against which margins are now counted
    must_beat_all: bool = False  # else only the label
    radius: float = 0.0  # a cost, so a square under L2
    unit: float = 0.0
    bits: int = 0  # the OR of the cells' integer costs
    budget: int = 0  # the radius, in units


@struct
class Subproblem:
    """What is left of the ensemble in one box of cells.

    Only undecided splits are kept, each before its children. Cells that none of them tells apart
    are merged, and a column with one cell is left out.
    """

    # By slot: the two edges of each split, then one for each tree's root.
    child: np.ndarray
    margin: np.ndarray  # of a leaf
    multiplier: np.ndarray
    # By split.
    grid_split: np.ndarray
    column: np.ndarray  # in the grid
    first_break: np.ndarray
    parent_slot: np.ndarray
    extra_starts: np.ndarray  # of its other breakpoints; one more entry than there are splits
    # By other breakpoint.
    extra_break: np.ndarray
    extra_edge: np.ndarray  # the edge that it turns toward
    grid_tree: np.ndarray  # by tree
    # By cell.
    int_cost: np.ndarray  # beyond the column's least, but for L-infinity
    cheapest: np.ndarray  # of the grid's cells that it merges
    earliest: np.ndarray
    # By column.
    grid_column: np.ndarray
    starts: np.ndarray
    depth: int = 0
    root_slot: int = 0  # of the first tree
    splits: int = 0
    trees: int = 0
    columns: int = 0
    required: int = 0  # the margin that flips the row
    spare: int = 0  # the budget, less what every point of the box costs; 0 under L-infinity
    spare_changes: int = 0  # likewise, of `max_changes`


@struct
class Stack:
    """The subproblems on the path of the depth-first search, by depth."""

    start: np.ndarray  # in the arena
    end: np.ndarray
    max_splits: np.ndarray  # these four lay out its arrays there
    max_extras: np.ndarray
    max_cells: np.ndarray
    max_columns: np.ndarray
    splits: np.ndarray
    trees: np.ndarray
    columns: np.ndarray
    constant: np.ndarray  # the margin of the trees that are decided
    spent: np.ndarray  # the integer cost of the box's cheapest point
    changes: np.ndarray  # among the columns that are left out
    budget_multiplier: np.ndarray
    count_multiplier: np.ndarray  # on `max_changes`
    competitor: np.ndarray
    # A branch separates the cells from `low` to `high` from the others of one column.
    branch_column: np.ndarray
    low: np.ndarray
    high: np.ndarray
    inside: np.ndarray  # which part is being searched
    pending: np.ndarray  # whether the other is still to come


@struct
class Presolve:
    """Scratch for making a subproblem from its parent."""

    # By cell of the parent.
    int_cost: np.ndarray
    least_before: np.ndarray  # the least cost among the column's earlier cells
    least_from: np.ndarray  # and among the rest
    is_break: np.ndarray
    merged: np.ndarray  # its cell in the child
    # By column of the grid.
    first: np.ndarray  # of its cells in the child
    end: np.ndarray
    paid: np.ndarray  # by the path that is being copied
    side_costs: np.ndarray  # by split on that path


@struct
class Dual:
    """The solution of the Lagrangian relaxation, and the state of the subgradient method."""

    # By slot.
    subtree_term: np.ndarray  # the best leaf margin below, less the multipliers on the way
    subgradient: np.ndarray
    direction: np.ndarray
    flow: np.ndarray  # how often its tree took it; later iterations weigh more
    best_multiplier: np.ndarray
    goes_right: np.ndarray  # by split
    # By cell.
    cell_term: np.ndarray
    best_term_from: np.ndarray  # this and the next two are for the branching rule
    left_flow_loss: np.ndarray
    right_flow_loss: np.ndarray
    cost: int = 0  # of the cells that the columns chose
    changes: int = 0  # and how many columns of the grid they change
    total_flow: float = 0.0  # through a root


@struct
class Primal:
    """A candidate point, the incumbent, and the state of the local search."""

    # By column of the grid.
    sub_cells: np.ndarray  # the candidate, in the subproblem's cells
    cells: np.ndarray  # and in the grid's
    incumbent: np.ndarray  # the cheapest flip so far
    tabu_until: np.ndarray
    last_tree: np.ndarray  # whose path has met the column
    gains: np.ndarray  # by cell: what a move there adds to the margin, as differences
    ranges: np.ndarray  # a stack of slots, each with the cells that reach it
    scores: np.ndarray  # by class, at `cells`
    upper: float = 0.0  # the incumbent's cost
    work: int = 0


@struct
class Certificate:
    """The steps written in one call. Past `end` they are only counted."""

    steps: np.ndarray
    cap: int  # for one row
    written: int = 0
    end: int = 0


@struct
class Search:
    grid: Grid
    row: Row
    progress: Progress
    query: Query
    root: Subproblem  # the whole grid, at depth 0
    parent: Subproblem
    sub: Subproblem
    stack: Stack
    arena: np.ndarray
    signed_arena: np.ndarray  # the same memory
    presolve: Presolve
    dual: Dual
    primal: Primal
    certificate: Certificate
    halt: np.ndarray
    work: int = 0  # inner iterations. They pace the search, so that no clock changes its course


def new_search(grid: Grid, halt: np.ndarray) -> Search:
    splits, trees, classes = len(grid.column), len(grid.roots), len(grid.base)
    cells, columns, slots = len(grid.low), len(grid.cut_error), 2 * splits + trees
    root, longest = _root(grid), len(grid.breakpoints) + 2
    words = arena_words(splits, len(root.extra_break), cells, columns, trees)
    arena = np.empty(SEARCH_BYTES // 4 + 2 * words, np.uint32)

    def zeros(shape: int | tuple[int, int], **dtypes: str) -> dict[str, Any]:
        return {name: np.zeros(shape, dtype) for name, dtype in dtypes.items()}

    return Search(
        grid=grid,
        row=Row(
            np.zeros(cells), np.zeros(cells, "?"), np.zeros(columns, "?"), np.zeros(classes, "i8")
        ),
        progress=Progress(
            **zeros(classes, proven="f8", unit="f8", step="f8", work="f8", attacked="?"),
            **zeros((classes, 2), span="i8"),
        ),
        query=Query(),
        root=root,
        parent=root,
        sub=root,
        stack=Stack(*np.zeros((len(Stack._fields), MAX_DEPTH), np.int64)),  # type: ignore[attr-defined]
        arena=arena,
        signed_arena=arena.view(np.int32),
        presolve=Presolve(
            **zeros(cells + 1, int_cost="i4", least_before="i4", least_from="i4"),
            **zeros(cells + 1, is_break="i1", merged="u4"),
            **zeros(columns, first="u4", end="u4", paid="i8"),
            **zeros((longest, 2), side_costs="i8"),
        ),
        dual=Dual(
            **zeros(slots, subtree_term="i8", subgradient="i1", direction="f4", flow="f4"),
            **zeros(slots, best_multiplier="i4", goes_right="u1"),
            **zeros(cells + 1, cell_term="i8", best_term_from="i8"),
            **zeros(cells + 1, left_flow_loss="f8", right_flow_loss="f8"),
        ),
        primal=Primal(
            **zeros(columns, sub_cells="u4", cells="u4", incumbent="u4"),
            **zeros(columns, tabu_until="i8", last_tree="i8"),
            **zeros(cells + 1, gains="i8"),
            **zeros((longest, 3), ranges="i8"),
            **zeros(classes, scores="i8"),
        ),
        certificate=Certificate(np.empty(3 * MAX_PROOF_STEPS + 1, np.int32), MAX_PROOF_STEPS),
        halt=halt,
    )


def _root(grid: Grid) -> Subproblem:
    firsts, splits = grid.break_starts[:-1], np.arange(len(grid.column), dtype=np.uint32)
    cells, unused = np.arange(len(grid.low), dtype=np.uint32), np.empty(0, np.uint32)
    return Subproblem(
        child=np.concatenate([grid.children, grid.roots]),
        margin=np.empty(0, np.int32),
        multiplier=np.zeros(len(grid.children), np.int32),
        grid_split=splits,
        column=grid.column.copy(),
        first_break=grid.breakpoints[firsts],
        parent_slot=unused,
        extra_starts=grid.break_starts - np.arange(len(splits) + 1, dtype=np.uint32),
        extra_break=np.delete(grid.breakpoints, firsts),
        extra_edge=unused,
        grid_tree=np.arange(len(grid.roots), dtype=np.uint32),
        int_cost=np.zeros(len(cells), np.int32),
        cheapest=cells,
        earliest=cells,
        grid_column=np.arange(len(grid.cut_error), dtype=np.uint32),
        starts=grid.cell_starts.astype(np.uint32),
        root_slot=len(grid.children),
        splits=len(splits),
        trees=len(grid.roots),
        columns=len(grid.cut_error),
    )


@shared_kernel
def arena_words(splits: int, extras: int, cells: int, columns: int, trees: int) -> int:
    """Return the room that `load` lays one subproblem out in."""
    return 11 * splits + 2 * extras + 3 * cells + 2 * columns + 4 * trees + 2


@kernel
def load(s: Search, sub: Subproblem, depth: int) -> None:
    """Point a subproblem's arrays at their places in the arena."""
    stack, words, signed = s.stack, s.arena, s.signed_arena
    splits, extras, trees = stack.max_splits[depth], stack.max_extras[depth], s.root.trees
    cells, columns, slots = stack.max_cells[depth], stack.max_columns[depth], 2 * splits + trees
    at = stack.start[depth]
    sub.child, sub.margin = signed[at:], signed[at + slots :]
    sub.multiplier = signed[at + 2 * slots :]
    at += 3 * slots
    sub.grid_split, sub.column = words[at:], words[at + splits :]
    sub.first_break, sub.parent_slot = words[at + 2 * splits :], words[at + 3 * splits :]
    sub.extra_starts = words[at + 4 * splits :]
    at += 5 * splits + 1
    sub.extra_break, sub.extra_edge = words[at:], words[at + extras :]
    at += 2 * extras
    sub.int_cost, sub.cheapest = signed[at:], words[at + cells :]
    sub.earliest, sub.grid_tree = words[at + 2 * cells :], words[at + 3 * cells :]
    at += 3 * cells + trees
    sub.grid_column, sub.starts = words[at:], words[at + columns :]
    sub.depth, sub.root_slot, sub.splits = depth, 2 * splits, stack.splits[depth]
    sub.trees, sub.columns = stack.trees[depth], stack.columns[depth]
