"""A k-d tree (Bentley, 1975) over the training points of a Euclidean model with few columns.

Coordinates are `units * (features - origin)`, in which a score is a constant less half a squared
distance. The tree only groups the points: a box holds its own points whatever their order is. The
solver and the checker each have their own bound on a box.
"""

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._core.roundoff import DOUBLE
from standoff._core.structs import pointer_to, read_only, struct
from standoff._families.neighbors.scores import AffineScores
from standoff._families.neighbors.vote import Vote
from standoff._search.task import UNKNOWN

# By the number of columns: the fewest training points for which the index pays.
LEAST_INDEXED = {1: 256, 2: 512, 3: 2048, 4: 1 << 17}
LEAF_SIZE = 16  # on average, at most
_SAMPLE = 15  # points whose median splits a node
_SHARED_BIT = 62  # of a set of classes: it stands for this class and all later ones


@struct
class Index:
    """The root is node 1, the children of `i` are `2i` and `2i + 1`, and the last half are leaves.

    A *place* is a position in the tree's order. The rounding error of a difference of two half
    squared distances from `z`, for the input `x`, is at most the two points' `errors`, plus
    `error_rate * (|x|^2 + |z|^2)`, plus the error that all scores share.
    """

    points: np.ndarray  # by place: the row of the training set
    places: np.ndarray  # by row
    coordinates: np.ndarray  # by place, as are the next two
    labels: np.ndarray
    errors: np.ndarray
    spans: np.ndarray  # by node: its first place, and one past its last
    boxes: np.ndarray  # (node, least or greatest, coordinate)
    classes: np.ndarray  # a bit for each that the node holds
    node_errors: np.ndarray  # the greatest of its points'
    directions: np.ndarray  # a perturbation `d` adds `d @ directions` to the coordinates
    units: np.ndarray
    error_rate: float


def _columns(scores: AffineScores) -> int:
    """Cells divide the columns that may change, and the tree the features. Both must be few."""
    return max(int(scores.form.slopes.shape[1]), len(scores.jacobian.columns))


def can_index(scores: AffineScores) -> bool:
    return scores.form.ranks_by_distance and _columns(scores) in LEAST_INDEXED


def index_pays(scores: AffineScores) -> bool:
    return can_index(scores) and len(scores.form.labels) >= LEAST_INDEXED[_columns(scores)]


def new_index(scores: AffineScores) -> Index:
    """Return the tree, which is of no use until it is `labelled`."""
    form, (count, width) = scores.form, scores.form.slopes.shape
    nodes, units = 2 << (count // LEAF_SIZE).bit_length(), form.rounding.units
    coordinates = (form.examples - form.origin) * units
    points, spans = np.arange(count, dtype=np.int32), np.zeros((nodes, 2), np.int64)
    spans[1, 1], places = count, np.full(count, -1, np.int32)
    _arrange(coordinates.T.copy(), points, spans, np.empty(count, np.uint8), np.empty(_SAMPLE))
    places[points] = np.arange(count, dtype=np.int32)
    assert places.min() == 0, "the index lost a point"
    # `-2 * relative * score` is at most `relative * (2 |p|^2 + |x|^2)`. The rest is for the
    # subtractions, squares and sum in a bound on a box.
    rate = 2 * form.rounding.relative + 64 * DOUBLE
    index = Index(
        points=points,
        places=places,
        coordinates=coordinates.take(points, axis=0),
        labels=read_only([], np.int32),
        errors=(form.rounding.points - 2 * rate * form.intercepts).take(points),
        spans=spans,
        boxes=np.empty((nodes, 2, width)),
        classes=np.empty(0, np.int64),
        node_errors=np.zeros(nodes),
        directions=np.ascontiguousarray(scores.jacobian.directions.toarray() * units),
        units=read_only(units),
        error_rate=float(rate),
    )
    _fill_boxes(index)
    return index


def labelled(index: Index, labels: np.ndarray) -> Index:
    """Return the same tree for these labels of the points. A regressor has many."""
    own = read_only(labels.take(index.points), np.int32)
    index = index._replace(labels=own, classes=np.zeros(len(index.spans), np.int64))  # type: ignore[attr-defined]
    _fill_classes(index)
    return index


@entry
def _arrange(
    columns: np.ndarray, points: np.ndarray, spans: np.ndarray, left: np.ndarray, sample: np.ndarray
) -> None:
    """Split each node on its widest column, at the median of a sample."""
    for node in range(1, len(spans) // 2):
        start, end = spans[node, 0], spans[node, 1]
        middle, step = start, 1 + (end - start) // len(sample)
        if end > start:
            widest, extent = 0, 0.0
            for k in range(len(columns)):
                least, most = np.inf, -np.inf
                for at in range(start, end, step):
                    least, most = min(least, columns[k, at]), max(most, columns[k, at])
                if most - least > extent:
                    widest, extent = k, most - least
            values, goes_left = columns[widest][start:end], left[start:end]
            pivot = _median(values, step, sample)
            for at in range(len(values)):  # ties go both ways, which keeps the halves even
                goes_left[at] = (values[at] < pivot) | ((values[at] == pivot) & (at & 1 == 0))
            for k in range(len(columns)):
                _partition(columns[k][start:end], goes_left)
            middle += _partition(points[start:end], goes_left)
        spans[2 * node, 0], spans[2 * node, 1] = start, middle
        spans[2 * node + 1, 0], spans[2 * node + 1, 1] = middle, end


@kernel
def _median(values: np.ndarray, step: int, sample: np.ndarray) -> float:
    count = 0
    for at in range(0, len(values), step):
        place = count
        while place > 0 and sample[place - 1] > values[at]:
            sample[place] = sample[place - 1]
            place -= 1
        sample[place] = values[at]
        count += 1
    return (sample[(count - 1) // 2] + sample[count // 2]) / 2


@kernel
def _partition(values: np.ndarray, goes_left: np.ndarray) -> np.int64:
    """Lomuto's partition, with no branch to mispredict. Return how many went left."""
    count = np.uint64(0)
    for at in range(len(values)):
        values[at], values[count] = values[count], values[at]
        count += goes_left[at]
    return np.int64(count)


@entry
def _fill_boxes(given: Index) -> None:
    """Fill in each node's box and error, from the leaves up."""
    index = pointer_to(given)
    boxes, errors = index.boxes, index.node_errors
    for node in range(len(boxes) - 1, 0, -1):
        first, second = 2 * node, 2 * node + 1
        start, end = index.spans[node, 0], index.spans[node, 1]
        for k in range(boxes.shape[2]):
            least, most = np.inf, -np.inf
            if is_leaf(index, node):
                for at in range(start, end):
                    value = index.coordinates[at, k]
                    least, most = min(least, value), max(most, value)
            else:
                least = min(boxes[first, 0, k], boxes[second, 0, k])
                most = max(boxes[first, 1, k], boxes[second, 1, k])
            boxes[node, 0, k], boxes[node, 1, k] = least, most
        if is_leaf(index, node):
            for at in range(start, end):
                errors[node] = max(errors[node], index.errors[at])
        else:
            errors[node] = max(errors[first], errors[second])


@entry
def _fill_classes(given: Index) -> None:
    index = pointer_to(given)
    for node in range(len(index.classes) - 1, 0, -1):
        if is_leaf(index, node):
            for at in range(index.spans[node, 0], index.spans[node, 1]):
                index.classes[node] |= class_bit(index.labels[at])
        index.classes[node // 2] |= index.classes[node]


@kernel
def is_leaf(index: Index, node: int) -> bool:
    return 2 * node >= len(index.spans)


@kernel
def class_bit(label: int) -> int:
    return 1 << min(label, _SHARED_BIT)


@kernel
def class_bits(vote: Vote, same_class: bool) -> int:
    """Return the bits of all the classes of same-class points, or else of target points."""
    is_targeted = vote.target != UNKNOWN
    named = class_bit(vote.target if is_targeted else vote.label)
    return named if same_class != is_targeted else ~named | class_bit(_SHARED_BIT)
