"""Few columns: a best-first spatial branch and bound over the perturbation.

In few columns the ball around an input holds a good share of the training set, and screening points
near the input rule little out. So the box of perturbations is split into *cells*, each with
screening points of its own, near its centre. The k-d tree lists the points that can overtake one
of those somewhere in the cell (`tree_search.py`). Then a cell is

- safe, if too few of them are target points;
- left to `branch_and_bound.py`, if they are few;
- or else split in two.

Cells are large deep inside the input's class, and small only where the ball nears the decision
boundary. So the work follows the neighbourhood of the answer. The nearest cell is taken first, and
its distance is a lower bound at any time. `form.py` gives the layout of the certificate.
"""

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to, struct
from standoff._domains.rules import L1, L2
from standoff._families.neighbors.form import LEAF, MOST_SPLITS, SPLIT
from standoff._families.neighbors.index import Index, class_bits
from standoff._families.neighbors.solve.branch_and_bound import begin_proof, verify
from standoff._families.neighbors.solve.candidates import (
    admit,
    entry_radius,
    must_stop,
    point_score,
    shared_error,
)
from standoff._families.neighbors.solve.radius_search import (
    Block,
    begin_box,
    begin_input,
    end_input,
    is_ready,
    keep_if_better,
    start_working_set,
    why_stopped,
)
from standoff._families.neighbors.solve.screening import flips_to, take_screening_points, vote_of
from standoff._families.neighbors.solve.state import Search
from standoff._families.neighbors.solve.tree_search import (
    TreeSearch,
    aim_at,
    find_nearest,
    list_overtakers,
    new_tree_search,
)
from standoff._families.neighbors.vote import is_same_class, reset_vote, spare_votes
from standoff._search.proof_buffer import ProofBuffer, new_proof_buffer, write, write_weight
from standoff._search.vectors import dual_norm

MOST_CELLS = 1 << 21  # for one input. A search that needs more stops with a wider bracket.
FEW_PER_NEIGHBOUR = 2  # times k + 4: the distinct points that are worth a branch and bound
_WORK = 1e5  # after this much of one, the cell is split instead
_SMALL = 1 / 8  # of the way to its neighbours: splitting a smaller cell would hardly drop any
# On a lattice, exact halves would often end at a tie, from where no witness can step past it.
_NEARLY_HALF = 0.4903719

CELL = np.dtype(
    [
        ("distance", np.float64),  # of its nearest point from the input, in the threat's norm
        ("value", np.float64),  # it is split into `d[column] <= value` and `d[column] >= value`
        ("column", np.int32),
        ("child", np.int32),  # the first of two, or 0 while it is whole
        ("depth", np.int32),
        ("proof", np.int64, 4),  # where its steps start and end in `leaves`, then its weights
    ],
    align=True,
)


@struct
class Cells:
    """One input's tree of cells."""

    near: TreeSearch
    cells: np.ndarray  # of CELL
    boxes: np.ndarray  # (cell, least or greatest, column)
    heap: np.ndarray  # the open cells, with the nearest first
    leaves: ProofBuffer  # the proofs of the closed cells, in the order in which they were found
    probe: np.ndarray  # a box for scratch
    gains: np.ndarray  # per column: how far a perturbation of 1 moves the coordinates
    stretch: float  # the greatest ratio of a gradient's length to its slope's
    screening_places: np.ndarray
    screening_points: np.ndarray
    few: int
    count: int = 0
    open_count: int = 0
    inner_radius: float = 0.0  # of the first cube around the input
    weakest: float = 0.0  # the least radius that the closed cells prove


def new_cells(index: Index, k: int) -> Cells:
    width = len(index.directions)
    gains = np.linalg.norm(index.directions, axis=1)
    stretch = np.linalg.norm(index.directions / np.where(index.units > 0, index.units, 1), 2)
    return Cells(
        near=new_tree_search(index, k + 4),
        cells=np.empty(MOST_CELLS, CELL),
        boxes=np.empty((MOST_CELLS, 2, width)),
        heap=np.empty(max(MOST_CELLS, MOST_SPLITS + 2), np.int64),
        leaves=new_proof_buffer(1),
        probe=np.empty((2, width)),
        gains=gains + 1e-300,
        stretch=float(stretch),
        screening_places=np.empty(k, np.int64),
        screening_points=np.empty(k, np.int64),
        few=int(FEW_PER_NEIGHBOUR * (k + 4)),
    )


@entry
def search_cells(search: Search, cells: Cells, block: Block, first: int) -> int:
    """Search from the input `first` on, while `kept` has room. Return where it got to."""
    s, c, b = pointer_to(search), pointer_to(cells), pointer_to(block)
    near, kept = c.near, s.tree.kept
    for q in range(first, len(b.labels)):
        steps, weights = kept.step_count, kept.weight_count
        if not is_ready(s):
            return q
        for k in range(len(near.input)):
            near.input[k] = near.centre[k] = b.centred[q, k] * near.index.units[k]
        find_nearest(near, -1, len(near.top))
        if begin_input(s, b, q, vote_of(s.vote, near.index.labels, near.top)):
            finished = _search(s, c, b.low[q], b.high[q])
            s.bracket.lower = b.lower[q]
            _write_tree(s, c)
            keep_if_better(s, steps, weights)
            b.stop[q] = why_stopped(s, finished)
            end_input(s, b, q, steps, weights)
    return len(b.labels)


@kernel
def _search(s: Search, c: Cells, low: np.ndarray, high: np.ndarray) -> bool:
    """Close or split the nearest open cell, until all lie past the cutoff. Say whether they do."""
    bracket, near = s.bracket, c.near
    c.count = c.open_count = c.leaves.step_count = c.leaves.weight_count = 0
    c.weakest, bracket.lower, s.pool.is_full = bracket.cutoff, 0.0, False
    for k in range(len(low)):
        c.boxes[0, 0, k] = max(low[k], -bracket.cutoff)
        c.boxes[0, 1, k] = min(high[k], bracket.cutoff)
    _open_cell(s, c, 0)
    reset_vote(s.vote)
    if spare_votes(s.vote) < 0:
        c.open_count, c.weakest = 0, np.inf
        return True
    # For one neighbour, the nearest target point is a witness.
    square = near.top_squares[-1]
    find_nearest(near, class_bits(s.vote, False), 1)
    size = np.sqrt(max(square, near.top_squares[0])) / dual_norm(c.gains, L1)
    c.inner_radius = max(size / (2 * _NEARLY_HALF), 1e-9 * bracket.cutoff)
    while c.open_count > 0 and c.cells[c.heap[0]].distance < bracket.cutoff:
        if c.count + 2 > len(c.cells):
            s.pool.is_full = True
        if s.pool.is_full or must_stop(s) or not _settle(s, c, c.heap[0]):
            break
    nearest = c.cells[c.heap[0]].distance if c.open_count > 0 else np.inf
    c.weakest = min(c.weakest, nearest, bracket.cutoff)
    return nearest >= bracket.cutoff


@kernel
def _settle(s: Search, c: Cells, cell: int) -> bool:
    """Close or split the nearest open cell. Return False if time or memory ran out first."""
    box, own, near = c.boxes[cell], c.cells[cell], c.near
    may_split = own.depth < MOST_SPLITS
    # Far parts are cut off unseen, since the search seldom gets to them.
    edge, widest, width = max(c.inner_radius, 2 * own.distance), 0, 0.0
    for k in range(box.shape[1]):
        low, high = box[0, k], box[1, k]
        if may_split and max(-low, high) > 1.5 * edge:
            _split(s, c, k, edge if high > 1.5 * edge else -edge)
            return True
        if (high - low) * c.gains[k] > width:
            widest, width = k, (high - low) * c.gains[k]
    flips = _choose_screening_points(s, c, box)
    small = _SMALL * np.sqrt(near.top_squares[-1])
    middle = box[0, widest] + _NEARLY_HALF * (box[1, widest] - box[0, widest])
    may_split = may_split and width > small and box[0, widest] < middle < box[1, widest]
    if _close(s, c, cell, may_split):
        _pop_nearest(c)
        return True
    if not may_split:
        return False
    for k in range(box.shape[1]):
        centre, reach = (box[0, k] + box[1, k]) / 2, small / c.gains[k]
        c.probe[0, k], c.probe[1, k] = (
            max(centre - reach, box[0, k]),
            min(centre + reach, box[1, k]),
        )
    # An early witness bounds the search, and is there if time runs out.
    if flips and _distance(s, c.probe, False) < 0.9 * s.bracket.upper:
        _prove(s, c, c.probe, True)
    _split(s, c, widest, middle)
    return True


@kernel
def _choose_screening_points(s: Search, c: Cells, box: np.ndarray) -> bool:
    """Take them from the points nearest the box's centre. Say whether the vote flips there."""
    near, index, x = c.near, c.near.index, s.input
    aim_at(near, box)
    find_nearest(near, -1, len(near.top))
    count = take_screening_points(s.vote, index.labels, near.top, c.screening_places)
    if count == 0:  # a point that is behind k others is in no top k at all
        count = s.vote.n_neighbors
        for a in range(count):
            c.screening_places[a] = near.top[a]
    near.screening, x.screening_points = c.screening_places[:count], c.screening_points[:count]
    for a in range(count):
        x.screening_points[a] = index.points[near.screening[a]]
    return flips_to(s.vote, vote_of(s.vote, index.labels, near.top))


@kernel
def _close(s: Search, c: Cells, cell: int, may_give_up: bool) -> bool:
    """Prove what the cell allows, and keep that proof. Return False if it was given up."""
    bound = _prove(s, c, c.boxes[cell], may_give_up)
    if bound < 0:
        return False
    own, draft, leaves = c.cells[cell], s.tree.draft, c.leaves
    c.weakest = min(c.weakest, max(bound, own.distance))
    own.proof[0], own.proof[2] = leaves.step_count, leaves.weight_count
    _copy(draft, 0, draft.step_count, 0, draft.weight_count, leaves)
    own.proof[1], own.proof[3] = leaves.step_count, leaves.weight_count
    return True


@kernel
def _prove(s: Search, c: Cells, box: np.ndarray, may_give_up: bool) -> float:
    """Return a radius under which nothing in the box flips, proved in `draft`; or else -1."""
    near, bracket, vote, x = c.near, s.bracket, s.vote, s.input
    # Rounding grows with the radius, so a claim goes no further than twice across the box.
    cutoff, across = bracket.cutoff, 2 * _distance(s, box, True) + 1e-30 * bracket.max_radius
    radius, most = min(cutoff, across), c.few if may_give_up else len(near.listed)
    aim_at(near, box)
    near.count = near.distinct = 0
    if not list_overtakers(near, vote, False, shared_error(s, radius), s.model.safety, most):
        return -1.0
    for label in range(len(vote.sizes)):
        vote.inside[label] = 0
        vote.available[label] = vote.sizes[label] * is_same_class(vote, label)
    for at in range(near.count):
        vote.available[near.index.labels[near.listed[at]]] += 1
    if spare_votes(vote) < 0:
        begin_proof(s, radius)
        write(s.tree.draft, LEAF)
        return np.inf
    if not list_overtakers(near, vote, True, shared_error(s, radius), s.model.safety, most):
        return -1.0
    bracket.cutoff = radius
    begin_box(s, box[0], box[1])
    for a in range(len(x.screening_points)):
        x.screening_scores[a] = point_score(s, x.screening_points[a])
    for at in range(near.count):
        point = near.index.points[near.listed[at]]
        length = s.model.lengths[point] * c.stretch
        admit(s, point, entry_radius(s, point), length, point_score(s, point))
    s.pool.radius = bracket.max_radius
    start_working_set(s)
    refuted = verify(s, radius, _WORK if may_give_up else np.inf)
    s.limits.work = s.limits.input_work
    if bracket.cutoff == radius:
        bracket.cutoff = cutoff
    bound = min(s.tree.draft.weakest, s.tree.radius)
    return -1.0 if not refuted else np.inf if bound > 0.75 * across else max(bound, 0.0)


@kernel
def _distance(s: Search, box: np.ndarray, furthest: bool) -> float:
    """Return the size of the box's least perturbation, or of its greatest."""
    total, norm = 0.0, s.qp.norm
    for k in range(box.shape[1]):
        side = max(-box[0, k], box[1, k]) if furthest else max(box[0, k], -box[1, k], 0.0)
        total = total + side**2 if norm == L2 else total + side if norm == L1 else max(total, side)
    return np.sqrt(total) if norm == L2 else total


@kernel
def _split(s: Search, c: Cells, column: int, value: float) -> None:
    """Put the nearest open cell's two halves in its place."""
    cell = _pop_nearest(c)
    own = c.cells[cell]
    own.column, own.value, own.child = column, value, c.count
    for side in range(2):
        box = c.boxes[c.count]
        for k in range(box.shape[1]):
            box[0, k], box[1, k] = c.boxes[cell, 0, k], c.boxes[cell, 1, k]
        box[1 - side, column] = value
        _open_cell(s, c, own.depth + 1)


@kernel
def _open_cell(s: Search, c: Cells, depth: int) -> None:
    """Make a cell of the next of `boxes`, and push it on the heap."""
    new, heap, at = c.cells[c.count], c.heap, c.open_count
    new.distance, new.depth, new.child = _distance(s, c.boxes[c.count], False), depth, 0
    new.proof[0] = new.proof[1] = 0
    while at > 0 and c.cells[heap[(at - 1) // 2]].distance > new.distance:
        heap[at] = heap[(at - 1) // 2]
        at = (at - 1) // 2
    heap[at] = c.count
    c.count += 1
    c.open_count += 1


@kernel
def _pop_nearest(c: Cells) -> int:
    c.open_count -= 1
    heap, cells, at = c.heap, c.cells, 0
    nearest, last = heap[0], heap[c.open_count]
    while 2 * at + 1 < c.open_count:
        child = 2 * at + 1
        if child + 1 < c.open_count:
            child += cells[heap[child + 1]].distance < cells[heap[child]].distance
        if cells[heap[child]].distance >= cells[last].distance:
            break
        heap[at], at = heap[child], child
    heap[at] = last
    return nearest


@kernel
def _write_tree(s: Search, c: Cells) -> None:
    """Put the certificate together in `draft`, depth first."""
    draft, stack, count = s.tree.draft, c.heap, 1
    draft.step_count = draft.weight_count = stack[0] = 0
    draft.weakest = s.tree.radius = c.weakest
    while count > 0:
        count -= 1
        cell = c.cells[stack[count]]
        is_empty = cell.child == 0 and cell.proof[0] == cell.proof[1]
        if is_empty or cell.distance >= c.weakest * (1 - 9e-10):  # `keep_if_better` claims less
            write(draft, 0)
            write(draft, LEAF)
        elif cell.child > 0:
            write(draft, SPLIT - cell.column)
            write_weight(draft, cell.value)
            stack[count], stack[count + 1] = cell.child + 1, cell.child
            count += 2
        elif cell.proof[1] > len(c.leaves.steps) or cell.proof[3] > len(c.leaves.weights):
            draft.step_count += len(draft.steps)  # it was too long to keep, and so the whole is
        else:
            _copy(c.leaves, cell.proof[0], cell.proof[1], cell.proof[2], cell.proof[3], draft)


@kernel
def _copy(
    source: ProofBuffer, step: int, step_end: int, weight: int, weight_end: int, to: ProofBuffer
) -> None:
    """Append a part of one buffer to another of its size. What overflowed the one does both."""
    for at in range(step, step_end):
        write(to, source.steps[min(at, len(source.steps) - 1)])
    for at in range(weight, weight_end):
        write_weight(to, source.weights[min(at, len(source.weights) - 1)])
