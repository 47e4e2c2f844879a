"""Walking through a certificate that splits the box of perturbations into cells.

Each cell is screened afresh. In place of a pass over every training point, the k-d tree skips the
nodes whose whole box stays behind the cell's screening points. The rest is as in `replay.py`.
"""

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._core.roundoff import DOUBLE
from standoff._core.structs import pointer_to, struct
from standoff._domains.rules import L1, L2
from standoff._families.neighbors.check.replay import (
    FREE,
    SCREENED,
    Claims,
    Replay,
    begin_claim,
    may_overtake,
    may_screen,
    next_step,
    set_radius,
    tree_holds,
)
from standoff._families.neighbors.form import LEAF, MOST_SPLITS, SPLIT
from standoff._families.neighbors.index import Index, class_bits, is_leaf
from standoff._families.neighbors.vote import is_same_class, reset_vote, spare_votes


@struct
class CellReplay:
    index: Index
    boxes: np.ndarray  # a stack of the cells that are still to be read
    cell: np.ndarray  # the current one, cut down to the radius
    reach: np.ndarray  # the least and greatest coordinates to which it takes the input
    nodes: np.ndarray  # a stack
    freed: np.ndarray  # the points that the current cell's screen has let through
    freed_count: int = 0
    error: float = 0.0  # between any two points in that cell, beyond their own errors


def new_cell_replay(index: Index) -> CellReplay:
    columns, width = index.directions.shape
    boxes, cell, reach = np.empty((MOST_SPLITS + 1, 2, columns)), (2, columns), (2, width)
    nodes, freed = np.empty(64, np.int64), np.empty(len(index.points), np.int32)
    return CellReplay(index, boxes, np.empty(cell), np.empty(reach), nodes, freed)


@entry
def replay_cells(replay: Replay, cells: CellReplay, claims: Claims, holds: np.ndarray) -> None:
    r, c, given = pointer_to(replay), pointer_to(cells), pointer_to(claims)
    for point in range(len(r.state)):
        r.state[point], r.claimed_by[point] = SCREENED, -1
    for q in range(len(holds)):
        begin_claim(r, given, q)
        holds[q] = _cells_hold(r, c, given.radii[q], given.shared_errors[q])


@kernel
def _cells_hold(r: Replay, c: CellReplay, radius: float, errors: np.ndarray) -> bool:
    """Check that the splits cover the box, and that every cell holds."""
    boxes, columns, waiting = c.boxes, len(r.low), 1
    for k in range(columns):
        boxes[0, 0, k], boxes[0, 1, k] = r.low[k], r.high[k]
    while waiting > 0:
        box, step = boxes[waiting - 1], next_step(r)
        if step > SPLIT:
            if not _cell_holds(r, c, box, step, radius, errors):
                return False
            waiting -= 1
            continue
        column = SPLIT - step
        if column >= columns or waiting == len(boxes) or r.multiplier_at == len(r.multipliers):
            return False
        value, below = r.multipliers[r.multiplier_at], boxes[waiting]
        if not box[0, column] <= value <= box[1, column]:
            return False
        for k in range(columns):
            below[0, k], below[1, k] = box[0, k], box[1, k]
        below[1, column] = box[0, column] = value
        r.multiplier_at += 1
        waiting += 1
    return True


@kernel
def _cell_holds(
    r: Replay, c: CellReplay, box: np.ndarray, count: int, radius: float, errors: np.ndarray
) -> bool:
    """Check one cell, whose proof goes on with `count` screening points."""
    if count > r.vote.n_neighbors or r.step_at + count >= len(r.steps):
        return False
    screening = r.steps[r.step_at : r.step_at + count]
    r.step_at += count
    for a in range(count):
        if not 0 <= screening[a] < len(r.state):
            return False
    nearest = furthest = 0.0
    for k in range(box.shape[1]):
        nearest = _with_column(r.norm, nearest, max(box[0, k], -box[1, k], 0.0))
    is_bare = r.steps[r.step_at] == LEAF
    reset_vote(r.vote)
    if is_bare and (nearest * (1 - 1e-13) >= radius or spare_votes(r.vote) < 0):
        r.step_at += 1
        return True
    if not may_screen(r, screening):
        return False
    # On a lattice the claim may fall short of a cell, whose proof must still be walked through.
    radius = max(radius, nearest)
    for k in range(box.shape[1]):
        c.cell[0, k], c.cell[1, k] = max(box[0, k], -radius), min(box[1, k], radius)
        furthest = _with_column(r.norm, furthest, max(-c.cell[0, k], c.cell[1, k]))
    r.low, r.high = c.cell[0], c.cell[1]
    set_radius(r, min(radius, 1.25 * furthest + 1e-150), errors)
    _find_reach(r, c)
    # Same-class points are many, and most cells hold even if every one of them can enter.
    c.freed_count = 0
    _screen(r, c, screening, False)
    for label in range(len(r.vote.sizes)):
        r.vote.available[label] += r.vote.sizes[label] * is_same_class(r.vote, label)
    if is_bare and spare_votes(r.vote) < 0:
        r.step_at += 1
        holds = True
    else:
        _screen(r, c, screening, True)
        holds = tree_holds(r)
    for at in range(c.freed_count):
        r.state[c.freed[at]] = SCREENED
    for point in range(0 if holds else len(r.state)):  # a tree that fails is left half walked
        r.state[point] = SCREENED
    return holds


@kernel
def _with_column(norm: int, size: float, side: float) -> float:
    """Return the norm of a perturbation of this size, once it moves one more column by `side`."""
    return np.hypot(size, side) if norm == L2 else size + side if norm == L1 else max(size, side)


@kernel
def _find_reach(r: Replay, c: CellReplay) -> None:
    """Set `reach`, and the `error` within it. An endless cell screens nothing."""
    index, squares = c.index, 0.0
    for k in range(len(r.centred)):
        x = low = high = r.centred[k] * index.units[k]
        size = abs(x)
        for column in range(len(r.low)):
            rate = index.directions[column, k]
            low += rate * (r.low[column] if rate > 0 else r.high[column])
            high += rate * (r.high[column] if rate > 0 else r.low[column])
            size += abs(rate) * max(abs(r.low[column]), abs(r.high[column]))
        c.reach[0, k], c.reach[1, k] = low - 16 * DOUBLE * size, high + 16 * DOUBLE * size
        squares += x * x + max(c.reach[0, k] ** 2, c.reach[1, k] ** 2)
        squares = squares if np.isfinite(size) else np.inf
    c.error = r.shared_error + index.error_rate * squares


@kernel
def _screen(r: Replay, c: CellReplay, screening: np.ndarray, same_class: bool) -> None:
    """Free the same-class points, or else the target points, that may take part in a flip."""
    index, vote, classes = c.index, r.vote, class_bits(r.vote, same_class)
    for label in range(len(vote.sizes)):
        vote.inside[label] = 0
        if is_same_class(vote, label) or not same_class:
            vote.available[label] = 0
    c.nodes[0], waiting = 1, 1
    while waiting > 0:
        waiting -= 1
        node = c.nodes[waiting]
        box, error = index.boxes[node], index.node_errors[node]
        if index.classes[node] & classes == 0 or _stay_behind(c, screening, box[0], box[1], error):
            continue
        if not is_leaf(index, node):
            c.nodes[waiting], c.nodes[waiting + 1] = 2 * node, 2 * node + 1
            waiting += 2
            continue
        for place in range(index.spans[node, 0], index.spans[node, 1]):
            point, label, at = index.points[place], index.labels[place], index.coordinates[place]
            if is_same_class(vote, label) != same_class or _stay_behind(
                c, screening, at, at, error
            ):
                continue
            if may_overtake(r, point, screening):
                r.state[point], c.freed[c.freed_count] = FREE, point
                c.freed_count += 1
                vote.available[label] += 1


@kernel
def _stay_behind(
    c: CellReplay, screening: np.ndarray, least: np.ndarray, greatest: np.ndarray, error: float
) -> bool:
    """Check that all points in this range stay further off than each screening point, in the cell.

    The difference of two squared distances is linear in each coordinate of the moved input, so
    only the two ends of its reach need a test.
    """
    for a in range(len(screening)):
        place, lead = c.index.places[screening[a]], 0.0
        for k in range(len(least)):
            own, worst = c.index.coordinates[place, k], np.inf
            for end in range(2):
                z = c.reach[end, k]
                worst = min(worst, max(least[k] - z, z - greatest[k], 0.0) ** 2 - (z - own) ** 2)
            lead += worst
        if not lead / 2 > error + c.index.errors[place] + c.error:
            return False
    return len(screening) > 0
