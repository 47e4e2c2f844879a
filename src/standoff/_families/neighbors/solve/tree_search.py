"""What the search over cells asks of the k-d tree: the nearest points, and those that may overtake.

A point `p` stays behind a screening point `q` throughout a box if `|z - q|^2 - |z - p|^2 < 0` for
every `z` in it. That is a sum over the coordinates. Each term is linear in `z`, so it is greatest
at an end of the box, and there the best `p` of a node is the nearest. So the test is exact for a
node's box, as it is for one point.
"""

import numpy as np

from standoff._core.jit import kernel, larger, smaller
from standoff._core.structs import struct
from standoff._families.neighbors.index import Index, class_bit, class_bits, is_leaf
from standoff._families.neighbors.vote import Vote, is_same_class

_DEPTH = 64  # more than any tree's


@struct
class TreeSearch:
    """Everything here is in the index's coordinates, and names points by their places."""

    index: Index
    input: np.ndarray
    box: np.ndarray  # where a cell's perturbations can take the input
    centre: np.ndarray
    top: np.ndarray  # the nearest points to the centre, in order
    top_squares: np.ndarray
    screening: np.ndarray
    listed: np.ndarray
    ends: np.ndarray  # (screening point, end of the box, coordinate): their squared distance
    margins: np.ndarray  # per screening point: its own and the shared rounding, in those units
    stack: np.ndarray  # of nodes
    stack_squares: np.ndarray
    count: int = 0  # of `listed`
    distinct: int = 0  # the same, but for duplicates that lie side by side


def new_tree_search(index: Index, top: int) -> TreeSearch:
    count, width = index.coordinates.shape
    top = min(top, count)
    return TreeSearch(
        index=index,
        input=np.empty(width),
        box=np.empty((2, width)),
        centre=np.empty(width),
        top=np.empty(top, np.int64),
        top_squares=np.empty(top),
        screening=np.empty(0, np.int64),
        listed=np.empty(count, np.int32),
        ends=np.empty((top, 2, width)),
        margins=np.empty(top),
        stack=np.empty(_DEPTH, np.int64),
        stack_squares=np.empty(_DEPTH),
    )


@kernel
def aim_at(t: TreeSearch, cell: np.ndarray) -> None:
    """Set `box` and `centre` for this box of perturbations."""
    for k in range(len(t.input)):
        low = high = t.input[k]
        size = abs(low)
        for column in range(cell.shape[1]):
            rate = t.index.directions[column, k]
            first, second = rate * cell[0, column], rate * cell[1, column]
            low, high = low + min(first, second), high + max(first, second)
            size += max(abs(first), abs(second))
        t.box[0, k], t.box[1, k] = low - 1e-14 * size, high + 1e-14 * size
        t.centre[k] = (low + high) / 2


@kernel
def _square_to(t: TreeSearch, node: int) -> float:
    total, boxes = 0.0, t.index.boxes
    for k in range(len(t.centre)):
        z = t.centre[k]
        total += larger(larger(boxes[node, 0, k] - z, z - boxes[node, 1, k]), 0.0) ** 2
    return total


@kernel
def find_nearest(t: TreeSearch, classes: int, wanted: int) -> None:
    """Put the points of these classes that are nearest the centre at the start of `top`."""
    index, top, squares, stack, bounds = t.index, t.top, t.top_squares, t.stack, t.stack_squares
    found, cut, waiting = 0, np.inf, 1
    stack[0], bounds[0] = 1, 0.0
    while waiting > 0:
        waiting -= 1
        node = stack[waiting]
        if (found == wanted and bounds[waiting] >= cut) or index.classes[node] & classes == 0:
            continue
        if not is_leaf(index, node):
            first, second = _square_to(t, 2 * node), _square_to(t, 2 * node + 1)
            nearer = 2 * node + (second < first)
            stack[waiting], stack[waiting + 1] = nearer ^ 1, nearer
            bounds[waiting], bounds[waiting + 1] = larger(first, second), smaller(first, second)
            waiting += 2
            continue
        for place in range(index.spans[node, 0], index.spans[node, 1]):
            square = 0.0
            for k in range(len(t.centre)):
                square += (index.coordinates[place, k] - t.centre[k]) ** 2
            if (found < wanted or square < cut) and class_bit(index.labels[place]) & classes:
                found = min(found + 1, wanted)
                at = found - 1
                while at > 0 and squares[at - 1] > square:
                    top[at], squares[at] = top[at - 1], squares[at - 1]
                    at -= 1
                top[at], squares[at] = place, square
                cut = squares[found - 1]


@kernel
def list_overtakers(
    t: TreeSearch, vote: Vote, same_class: bool, shared_error: float, safety: float, most: int
) -> bool:
    """List the same-class points, or else the target points, that may overtake a screening point.

    Return False as soon as more than `most` distinct points are listed.
    """
    index, stack, classes, size = t.index, t.stack, class_bits(vote, same_class), 0.0
    for k in range(len(t.input)):
        size += t.input[k] ** 2 + max(t.box[0, k] ** 2, t.box[1, k] ** 2)
    for a in range(len(t.screening)):
        place = t.screening[a]
        t.margins[a] = 2 * safety * (index.errors[place] + index.error_rate * size + shared_error)
        for k in range(len(t.input)):
            for end in range(2):
                t.ends[a, end, k] = (t.box[end, k] - index.coordinates[place, k]) ** 2
    stack[0], waiting = 1, 1
    while waiting > 0:
        waiting -= 1
        node = stack[waiting]
        margin = 2 * safety * index.node_errors[node]
        if index.classes[node] & classes == 0:
            continue
        if not _may_overtake(t, index.boxes[node, 0], index.boxes[node, 1], margin):
            continue
        if not is_leaf(index, node):
            stack[waiting], stack[waiting + 1] = 2 * node + 1, 2 * node
            waiting += 2
            continue
        for place in range(index.spans[node, 0], index.spans[node, 1]):
            point = index.coordinates[place]
            if is_same_class(vote, index.labels[place]) == same_class and _may_overtake(
                t, point, point, margin
            ):
                differs = t.count == 0
                for k in range(len(point) if t.count > 0 else 0):
                    differs |= point[k] != index.coordinates[t.listed[t.count - 1], k]
                t.listed[t.count] = place
                t.count += 1
                t.distinct += differs
        if t.distinct > most:
            return False
    return True


@kernel
def _may_overtake(t: TreeSearch, least: np.ndarray, greatest: np.ndarray, margin: float) -> bool:
    box, ends = t.box, t.ends
    for a in range(len(t.screening)):
        gain = margin + t.margins[a]
        for k in range(len(least)):
            low, high = box[0, k], box[1, k]
            from_low = low - larger(least[k], smaller(low, greatest[k]))
            from_high = high - larger(least[k], smaller(high, greatest[k]))
            gain += larger(ends[a, 0, k] - from_low**2, ends[a, 1, k] - from_high**2)
        if not gain < 0:
            return True
    return False
