"""The triangle-inequality bound, for neighbour models whose decision boundaries are not flat.

A perturbation `d` moves every distance by at most `L * ||d||`, where `L` is a Lipschitz constant of
the metric behind the preprocessing. So within a radius `r`, the distance to training point `i` lies
in the interval

    [distance_i - L r - error,  distance_i + L r + error].

If no choice of distances from their intervals flips the vote, `r` is safe. That covers every
Minkowski metric, weights by distance, and a fixed radius. The test is monotone in `r`, so the
radius search is a bisection.

For a regressor, each point has a *gain*: how far its value is past an edge of the band, times the
most favourable of its weights. No flip is possible if every possible top k has a negative total.
"""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from standoff._core.clock import clock
from standoff._core.jit import entry, kernel
from standoff._core.roundoff import DOUBLE
from standoff._core.structs import pointer_to, struct
from standoff._core.threat import NORM_ORDERS
from standoff._core.workers import PerThread, Workers
from standoff._domains.rules import Rules
from standoff._domains.table import dense
from standoff._families.neighbors.form import COSINE, MinkowskiModel
from standoff._families.neighbors.overflow import overflow_radii, stays_in_range
from standoff._families.neighbors.separable import SeparableDistances
from standoff._families.neighbors.solve.separable.deepening import Deepening
from standoff._families.neighbors.solve.separable.queries import Queries
from standoff._preprocess.jacobian import Jacobian
from standoff._search.certificates import ProofRoom
from standoff._search.proof_buffer import ProofBuffer, new_proof_buffer
from standoff._search.radius import largest_safe_radius
from standoff._search.task import UNKNOWN, Brackets, Stop, Task

_CELLS_AT_ONCE = 1 << 18


class MinkowskiSolver:
    """For rows whose labels are known. Where distances come apart by column, it then branches."""

    def __init__(self, form: MinkowskiModel, rules: Rules, workers: Workers) -> None:
        self.form, self.workers, self.jacobian = form, workers, Jacobian(form.inputs, rules)
        self.lipschitz = lipschitz_constant(form, self.jacobian)
        self.separable = SeparableDistances.of(form, self.jacobian)
        self.proof_room = ProofRoom()
        self.buffers: PerThread[ProofBuffer] = PerThread()

    def solve(self, task: Task) -> Brackets:
        found, caps = task.no_brackets(), self.jacobian.swap_costs(task)
        in_range = overflow_radii(self.form.limit, self.jacobian, task.rows) * (1 - 1e-6)
        if task.norm == "l0":
            found.lower[:] = 1
        else:
            self._triangle_bounds(task, in_range, found)
        found.lower[task.labels == task.target] = np.inf
        if self.separable is not None:
            rows = np.flatnonzero((found.lower < caps) & (found.stop == Stop.FINISHED)).tolist()
            self.workers.map(lambda k: self._deepen(task, k, in_range[k], caps[k], found), rows)
        found.lower = np.minimum(found.lower, caps)
        return found

    def _deepen(self, task: Task, row: int, in_range: float, cap: float, found: Brackets) -> None:
        assert self.separable is not None
        started, own = clock(), task.part(slice(row, row + 1))
        distances = _distances(self.form, self.form.inputs.features(own.rows)[0])
        buffer = self.buffers.get(lambda: new_proof_buffer(1))
        queries = Queries(self.separable, own, distances, buffer, self.workers.halt)
        search = Deepening(queries, found.lower[row], in_range, cap)
        search.run()
        found.lower[row], found.stop[row] = search.lower, search.stop
        if search.proof is not None:
            found.keep_proof(row, search.proof, self.proof_room)
        found.witness[row] = self.separable.moved(own.rows[0], queries.witness)
        found.found[row] = queries.upper < np.inf
        found.seconds[row] += clock() - started
        task.advance(1)

    def _triangle_bounds(self, task: Task, in_range: np.ndarray, found: Brackets) -> None:
        usable = np.flatnonzero(in_range > 0)

        def bound(block: slice) -> None:
            started, rows = clock(), usable[block]
            found.lower[rows] = _largest_safe_radii(self._intervals(task.part(rows)))
            found.seconds[rows] = (clock() - started) / len(rows)

        size = _CELLS_AT_ONCE // len(self.form.labels)
        self.workers.map(bound, self.workers.slices(len(usable), size))
        cut = (in_range == 0) | ~stays_in_range(found.lower, in_range)
        found.lower[cut], found.stop[cut] = in_range[cut], Stop.RANGE

    def _intervals(self, task: Task) -> "Intervals":
        form, features = self.form, self.form.inputs.features(task.rows)
        width, lengths = features.shape[1], np.linalg.norm(features, axis=1)
        distances = np.array([_distances(form, point) for point in features])
        order = np.argsort(distances, kind="stable")
        errors = self.jacobian.rounding_error(task.rows, np.ones(width)) * _per_euclidean_unit(form)
        if form.cast_error:
            errors += form.cast_error * np.linalg.norm(features, form.order, axis=1)
        rates = np.full(len(features), self.lipschitz)
        if form.order == COSINE:  # these become sines of angles; tiny inputs are not normalised
            inverse = np.divide(1, lengths, np.zeros(len(lengths)), where=lengths > 1e-5)
            rates, errors = np.where(inverse > 0, rates * inverse, np.inf), errors * inverse
        outliers = np.array([c for c in form.outliers if task.target in (UNKNOWN, c)], int)
        none = np.empty((0, 0))
        slopes, offsets = (none, none) if form.values is None else form.edges(task)
        return Intervals(
            n_neighbors=form.n_neighbors,
            ball_radius=form.radius,
            weighted=form.weighted,
            ties_to_first=form.ties_to_first,
            angular=form.order == COSINE,
            target=int(task.target),
            relative_error=form.relative_error,
            expansion_error=2 * (width + 8) * DOUBLE * form.expands,
            power=form.power,
            underflow=form.underflow,
            no_underflow=form.underflow * 2 ** (60 / form.power),
            all_distances=np.take_along_axis(distances, order, axis=1),
            all_labels=form.labels[order].astype(np.int64),
            own_labels=task.labels.astype(np.int64),
            lengths=lengths,
            rates=rates,
            input_errors=errors + 3 * form.underflow * form.ball_tree,
            outlier_flips=(task.labels[:, None] != outliers).any(axis=1),
            all_values=none if form.values is None else form.values[order],
            edge_slopes=slopes,
            edge_offsets=offsets,
            mean_error=form.mean_error,
            best_gains=np.empty(form.n_neighbors),
            most=np.zeros(len(form.classes)),
            least=np.zeros(len(form.classes)),
            distances=np.empty(0),
            labels=np.empty(0, np.int64),
        )


def _largest_safe_radii(intervals: "Intervals") -> np.ndarray:
    def is_safe(radii: np.ndarray, margin: float = 2.0) -> np.ndarray:
        safe = np.empty(len(radii), np.bool_)
        _verify(intervals, radii, margin, safe)
        return safe

    # The checker's distances may round another way, so allow for twice the error that it does.
    count = len(intervals.own_labels)
    radii = largest_safe_radius(is_safe, count) * (1 - 1e-9)
    return np.where(is_safe(np.full(count, np.inf), margin=1.0), np.inf, radii)


def lipschitz_constant(form: MinkowskiModel, jacobian: Jacobian) -> float:
    """Bound how far a perturbation of norm 1 moves a distance; under cosine, the features."""
    order, threat_order = form.order or 2.0, NORM_ORDERS[jacobian.rules.norm] or 1.0
    transform = form.transform if form.transform.ndim == 2 else sparse.diags_array(form.transform)
    matrix = sparse.csr_array(jacobian.directions @ transform)
    largest = abs(matrix).max()
    if largest == 0:
        return 0.0
    matrix = matrix / largest
    matrix.eliminate_zeros()
    tops, scaled = np.maximum(abs(matrix).max(axis=1).toarray().ravel(), 1e-300), matrix.copy()
    scaled.data /= np.repeat(tops, np.diff(matrix.indptr))
    row_norms = tops * sparse.linalg.norm(scaled, order, axis=1)
    # Hölder's inequality: between the two orders where each feature follows one column.
    disjoint = np.bincount(matrix.indices).max() == 1
    excess = (1 / order if disjoint else 1) - 1 / threat_order
    bound = _norms(row_norms[None], 1 / excess if excess > 0 else np.inf)[0]
    if not disjoint and max(matrix.shape) <= 3000:
        from_euclidean = matrix.shape[1] ** max(0.0, 1 / order - 0.5)
        bound = min(
            bound, jacobian.l2_radius * from_euclidean * np.linalg.norm(matrix.toarray(), 2)
        )
    rounding = jacobian.rounding_error_slope(np.ones(matrix.shape[1])) * _per_euclidean_unit(form)
    return float(largest * bound + rounding) * (1 + 1e-9)


def _per_euclidean_unit(form: MinkowskiModel) -> float:
    """Bound the distance between two points whose Euclidean distance is 1."""
    entries = np.abs(form.transform).reshape(len(form.transform), -1)
    return float(entries.sum(axis=1).max() * np.sqrt(len(entries)))


def _distances(form: MinkowskiModel, point: np.ndarray) -> np.ndarray:
    parts, step, transform = [], max(1, _CELLS_AT_ONCE // len(point)), form.transform
    for start in range(0, len(form.labels), step):
        part = dense(form.examples[start : start + step])
        if form.order == COSINE:
            lengths = np.linalg.norm(part, axis=1) * np.linalg.norm(point)
            cosines = np.divide(part @ point, lengths, np.zeros(len(part)), where=lengths > 0)
            parts.append(1 - cosines)
        elif form.power not in (1, 2):
            parts.append(_norms((part - point) * transform, form.order))
        elif transform.ndim == 1 and (transform == 1).all():
            parts.append(cdist(point[None], part, "minkowski", p=form.order)[0])
        else:
            apply = np.multiply if transform.ndim == 1 else np.matmul
            parts.append(np.linalg.norm(apply(part - point, transform), form.order, axis=1))
    return np.concatenate(parts)


def _norms(rows: np.ndarray, order: float) -> np.ndarray:
    """Return each row's norm. Scaled to a largest entry of 1, its powers stay within range."""
    tops = np.maximum(np.abs(rows).max(axis=1), 1e-300)
    return tops * np.linalg.norm(rows / tops[:, None], order, axis=1)


@struct
class Intervals:
    """The distances from a block of inputs to every training point, and how they can move."""

    # The decision rule.
    n_neighbors: int
    ball_radius: float
    weighted: bool
    ties_to_first: bool
    angular: bool
    target: int
    # Its rounding.
    relative_error: float
    expansion_error: float
    power: float
    underflow: float
    no_underflow: float  # from this distance up, underflow is lost in `relative_error`
    # Per input.
    all_distances: np.ndarray  # ascending
    all_labels: np.ndarray  # of the points in that order
    own_labels: np.ndarray
    lengths: np.ndarray
    rates: np.ndarray  # how far a perturbation of norm 1 moves a distance
    input_errors: np.ndarray  # how far the input's rounding, or a ball tree's underflow, does
    outlier_flips: np.ndarray  # having no point within the ball may count as a flip
    # For a regressor; else empty.
    all_values: np.ndarray  # per input, in the order of the distances
    edge_slopes: np.ndarray  # per input and class, from `MinkowskiModel.edges`
    edge_offsets: np.ndarray
    mean_error: float
    best_gains: np.ndarray  # falling
    # Per class: the greatest and least weight of its votes.
    most: np.ndarray
    least: np.ndarray
    # The input that is being verified.
    distances: np.ndarray
    labels: np.ndarray
    label: int = 0
    length: float = 0.0
    half_width: float = 0.0


@entry
def _verify(intervals: Intervals, radii: np.ndarray, margin: float, safe: np.ndarray) -> None:
    """Mark the inputs that no perturbation within their radius can flip."""
    s = pointer_to(intervals)
    s.relative_error *= margin
    s.mean_error *= margin
    for q in range(len(radii)):
        s.distances, s.labels = s.all_distances[q], s.all_labels[q]
        s.label, s.length = s.own_labels[q], s.lengths[q]
        s.half_width = s.input_errors[q] + (s.rates[q] * radii[q] if s.rates[q] > 0 else 0.0)
        may_flip = _may_leave_band(s, q) if len(s.all_values) else _may_flip(s, s.outlier_flips[q])
        safe[q] = s.label == s.target or not may_flip


@kernel
def _may_leave_band(s: Intervals, q: int) -> bool:
    for c in range(len(s.most)):
        if c != s.label and s.target in (UNKNOWN, c):
            for first_out in range(s.n_neighbors):
                if not _total_gain(s, q, c, first_out) < 0:
                    return True
    return False


@kernel
def _total_gain(s: Intervals, q: int, target: int, first_out: int) -> float:
    """Bound any top k with all the points before this one, and none that is surely further."""
    slope, offset, best = s.edge_slopes[q, target], s.edge_offsets[q, target], s.best_gains
    free, reach, total = s.n_neighbors - first_out, _end(s, first_out, 1.0), 0.0
    for place in range(free):
        best[place] = -np.inf
    for i in range(len(s.distances)):
        near, value = _end(s, i, -1.0), slope * s.all_values[q, i]
        if near > reach:
            break
        gain = value + offset + s.mean_error * (abs(value) + abs(offset)) + 1e-300
        gain *= _weight(s, near if gain >= 0 else _end(s, i, 1.0))
        if i < first_out:
            total += gain
        elif gain > best[free - 1]:
            for place in range(free):
                best[place], gain = max(best[place], gain), min(best[place], gain)
    for place in range(free):
        total += best[place]
    return total if best[free - 1] > -np.inf else -np.inf  # too few points are near enough


@kernel
def _may_flip(s: Intervals, outlier_flips: bool) -> bool:
    if s.n_neighbors == 0:
        if outlier_flips and _end(s, 0, 1.0) > s.ball_radius:
            return True
        _weigh_ball(s)
    for c in range(len(s.most)):
        if c == s.label or s.target not in (UNKNOWN, c):
            continue
        if s.n_neighbors > 0 and _may_win_top_k(s, c):
            return True
        if s.n_neighbors == 0 and s.most[c] > 0 and _may_win(s, c, s.most[c]):
            return True
    return False


@kernel
def _end(s: Intervals, i: int, side: float) -> float:
    """Return the least (side -1) or greatest (side 1) distance that the model may see to `i`."""
    if s.angular:
        if not s.half_width < 0.5:
            return 1 + 2 * side
        angle = np.arccos(min(1.0, max(-1.0, 1 - s.distances[i] - side * s.relative_error)))
        angle = min(np.pi, max(0.0, angle + side * np.arcsin(s.half_width)))
        return max(0.0, 1 - np.cos(angle) + side * s.relative_error)
    if s.half_width == np.inf:
        return max(0.0, side * np.inf)
    # A ball tree prunes by distances to centres, which can be as long as the longest.
    longest = s.distances[-1] + s.half_width
    end = max(0.0, s.distances[i] + side * (s.half_width + 4 * s.relative_error * longest + 1e-150))
    if s.expansion_error > 0:
        end = np.sqrt(max(0.0, end**2 + side * s.expansion_error * (2 * s.length + longest) ** 2))
    if end >= s.no_underflow:
        return end
    unit = max(end, s.underflow)
    total = (end / unit) ** s.power + side * (s.underflow / unit) ** s.power
    return unit * max(0.0, total) ** (1 / s.power)


@kernel
def _weight(s: Intervals, distance: float) -> float:
    return 1 / max(distance, 0.0) if s.weighted else 1.0


@kernel
def _may_win(s: Intervals, target: int, most: float) -> bool:
    """Say whether this much weight could beat the label, or under a target every other class."""
    for c in range(len(s.least)):
        if c != target and (c == s.label or s.target != UNKNOWN):
            if s.weighted:
                if most * (1 + 1e-6) < s.least[c]:
                    return False
            elif most + (target < c or not s.ties_to_first) <= s.least[c]:
                return False
    return True


@kernel
def _weigh_ball(s: Intervals) -> None:
    """Bound each class's weight among the points within `ball_radius`."""
    for c in range(len(s.most)):
        s.most[c] = s.least[c] = 0.0
    for i in range(len(s.distances)):
        near, far = _end(s, i, -1.0), _end(s, i, 1.0)
        if near > s.ball_radius:
            break
        s.most[s.labels[i]] += _weight(s, near)
        s.least[s.labels[i]] += _weight(s, far) if far <= s.ball_radius else 0.0


@kernel
def _may_win_top_k(s: Intervals, target: int) -> bool:
    """Try each number of the target class's points in the top k.

    The last of them brings in every point that is surely nearer.
    """
    k, count = s.n_neighbors, len(s.distances)
    kth_far, next_near = _end(s, k - 1, 1.0), _end(s, k, -1.0) if k < count else np.inf
    candidates = third_class = 0
    while candidates < count and _end(s, candidates, -1.0) <= kth_far:
        third_class += s.labels[candidates] != target and s.labels[candidates] != s.label
        candidates += 1
    most, taken = 0.0, 0
    for i in range(candidates):
        if s.labels[i] != target:
            continue
        near = _end(s, i, -1.0)
        most, taken = most + _weight(s, near), taken + 1
        for c in range(len(s.least)):
            s.least[c] = 0.0
        forced = same_class = 0
        for j in range(candidates):
            far = _end(s, j, 1.0)
            if not far < max(near, next_near):
                break
            s.least[s.labels[j]] += _weight(s, far)
            forced += s.labels[j] != target
            same_class += s.labels[j] == s.label
        if forced + taken > k:
            return False
        unfilled = k - taken - third_class - same_class  # only same-class points are left for these
        s.least[s.label] += unfilled * _weight(s, kth_far) if unfilled > 0 else 0.0
        if _may_win(s, target, most):
            return True
    return False
