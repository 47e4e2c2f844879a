"""Trees whose splits are conditions on several columns, rewritten to split on one at a time.

Each condition is a small decision tree of its own, with leaves that say yes or no. A copy of it
takes the place of every split that tests it, less the branches that the path there rules out.
"""

import numpy as np

from standoff._core.errors import Unsupported
from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to, read_only, struct
from standoff._families.trees.form import Cells, Splits
from standoff._families.trees.read.nodes import Nodes

_MOST_SPLITS, _MOST_BREAKPOINTS = 1 << 23, 1 << 26

_OPEN = 1 << 30  # in place of the depth at which a path ruled a cell out


@struct
class _Inlining:
    # The trees over conditions.
    roots: np.ndarray
    children: np.ndarray  # by edge: 2 * split, plus 1 for the right one
    condition: np.ndarray
    # The conditions' own trees, whose splits are called tests here.
    test_roots: np.ndarray
    test_children: np.ndarray
    answers: np.ndarray  # by leaf
    column: np.ndarray
    missing_right: np.ndarray
    break_starts: np.ndarray
    breakpoints: np.ndarray
    # The walk. Each column's cells are followed by one for the missing value.
    cell_starts: np.ndarray
    closed_at: np.ndarray
    path: np.ndarray  # by depth: a split, a test, the new split, and the side that is being walked
    # The new trees: first a slot for each root, then one for each edge.
    slots: np.ndarray
    tests: np.ndarray


def inlined(trees: Nodes, conditions: Nodes, tests: Splits, cells: Cells, excess: str) -> Splits:
    """Return `trees`, whose feature `k` is the answer of tree `k` of `conditions`, over the cells.

    `tests` are the conditions' splits over the cells. The leaves keep their numbers, so several
    paths of a tree may end in one. `excess` is the cause to give if the result is too large.
    """
    cell_starts = cells.starts + np.arange(len(cells.starts))
    closed_at = np.full(cell_starts[-1], _OPEN)
    # Only a number can be missing: the blank of a categorical column is one of its cells.
    closed_at[cell_starts[1:] - 1] = np.where(np.isneginf(cells.low[cells.starts[:-1]]), _OPEN, -1)
    work = _Inlining(
        roots=read_only(trees.roots, np.int64),
        children=read_only(trees.children.ravel(), np.int64),
        condition=read_only(trees.feature, np.int64),
        test_roots=read_only(tests.roots, np.int64),
        test_children=read_only(tests.children.ravel(), np.int64),
        answers=read_only(conditions.values[:, 0], np.int64),
        column=read_only(tests.column, np.int64),
        missing_right=read_only(tests.missing_right, np.bool_),
        break_starts=read_only(tests.starts, np.int64),
        breakpoints=read_only(tests.breakpoints, np.int64),
        cell_starts=read_only(cell_starts, np.int64),
        closed_at=closed_at,
        path=np.empty((len(closed_at), 4), np.int64),  # each split of a path rules out a cell
        slots=np.empty(len(trees.roots) + 2 * _MOST_SPLITS, np.int32),
        tests=np.empty(_MOST_SPLITS, np.int32),
    )
    count = _inline(work)
    own = work.tests[: max(count, 0)]
    sizes = np.diff(tests.starts)[own]
    starts = np.append(0, sizes.cumsum())
    if count < 0 or starts[-1] > _MOST_BREAKPOINTS:
        raise Unsupported(excess)
    places = np.repeat((tests.starts[own] - starts[:-1]).astype(np.int32), sizes)
    places += np.arange(len(places), dtype=np.int32)
    roots, children = np.split(
        work.slots[: len(trees.roots) + 2 * count].copy(), [len(trees.roots)]
    )
    return Splits(
        roots=roots,
        children=children.reshape(-1, 2),
        column=tests.column.astype(np.int32)[own],
        missing_right=tests.missing_right[own],
        starts=starts,
        breakpoints=tests.breakpoints.astype(np.int32)[places],
    )


@entry
def _inline(work: _Inlining) -> int:
    """Write the new trees depth first. Return the number of their splits, or -1 for too many."""
    w, count = pointer_to(work), 0
    for tree in range(len(w.roots)):
        slot, split, depth = tree, w.roots[tree], 0
        test = w.test_roots[w.condition[split]] if split >= 0 else 0
        while True:
            sides = _open_sides(w, test) if split >= 0 and test >= 0 else 0
            if split >= 0 and test < 0:  # the condition is answered
                split = w.children[2 * split + w.answers[~test]]
                test = w.test_roots[w.condition[split]] if split >= 0 else 0
            elif split >= 0 and sides != 3:
                test = w.test_children[2 * test + (sides == 2)]
            elif split >= 0:
                if count == len(w.tests):
                    return -1
                w.slots[slot], w.tests[count] = count, test
                w.path[depth, 0], w.path[depth, 1] = split, test
                w.path[depth, 2], w.path[depth, 3] = count, 0
                _keep_side(w, test, 0, depth)
                slot, test = len(w.roots) + 2 * count, w.test_children[2 * test]
                count, depth = count + 1, depth + 1
            else:
                w.slots[slot] = split
                while depth > 0 and w.path[depth - 1, 3] == 1:
                    depth -= 1
                    _keep_side(w, w.path[depth, 1], -1, depth)
                if depth == 0:
                    break
                split, test, w.path[depth - 1, 3] = w.path[depth - 1, 0], w.path[depth - 1, 1], 1
                _keep_side(w, test, 1, depth - 1)
                slot = len(w.roots) + 2 * w.path[depth - 1, 2] + 1
                test = w.test_children[2 * test + 1]
    return count


@kernel
def _open_sides(w: _Inlining, test: int) -> int:
    """Return 1 if a cell that is still open goes left, plus 2 if one goes right."""
    first, missing = w.cell_starts[w.column[test]], w.cell_starts[w.column[test] + 1] - 1
    sides = (1 + w.missing_right[test]) * (w.closed_at[missing] == _OPEN)
    start, side, last = first, 1, w.break_starts[test + 1]
    for j in range(w.break_starts[test], last + 1):
        end = min(first + w.breakpoints[j], missing) if j < last else missing
        while start < end and not sides & side:
            sides, start = sides | side * (w.closed_at[start] == _OPEN), start + 1
        start, side = end, 3 - side
    return sides


@kernel
def _keep_side(w: _Inlining, test: int, kept: int, depth: int) -> None:
    """Of the cells that reach this depth, leave open those on one side, or with -1 all."""
    first, missing = w.cell_starts[w.column[test]], w.cell_starts[w.column[test] + 1] - 1
    start, side, last = first, 0, w.break_starts[test + 1]
    for j in range(w.break_starts[test], last + 1):
        end = min(first + w.breakpoints[j], missing) if j < last else missing
        mark = depth if side == 1 - kept else _OPEN
        for c in range(start, end):
            w.closed_at[c] = mark if w.closed_at[c] >= depth else w.closed_at[c]
        start, side = end, 1 - side
    if w.closed_at[missing] >= depth:
        w.closed_at[missing] = depth if w.missing_right[test] == 1 - kept else _OPEN
