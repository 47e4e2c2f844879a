"""Neighbour models whose walls are not flat, bounded by the triangle inequality.

A change of size `r` moves every distance by at most `speed * r`, so each stored row stays within a
shell around the input. If no placing of the rows within their shells changes the vote, `r` is safe.
That covers every Minkowski metric, weights by distance, and a fixed radius. The radius itself is
the whole proof.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from standoff._core.jit import entry, kernel
from standoff._core.roundoff import DOUBLE
from standoff._core.structs import pointer_to, struct
from standoff._core.threat import NORM_ORDERS
from standoff._domains.table import dense
from standoff._preprocess.inputs import InputMap
from standoff._preprocess.jacobian import Jacobian
from standoff._search.task import UNKNOWN, Task


@dataclass(frozen=True, eq=False, kw_only=True)
class MinkowskiModel:
    """The `n_neighbors` nearest rows vote or, with no seats, all within `radius`. Ties go to the first.

    Distance is the `order`-norm of `(x - row) @ mixing`, where a vector stands for a diagonal; or
    one less the cosine, where `order` is 0.
    """

    method: ClassVar = "shells"
    norms: ClassVar = ("l2", "l1", "linf")
    closes: ClassVar = False

    inputs: InputMap
    examples: Any  # (n, width) float64, dense or CSR
    order: float
    mixing: np.ndarray
    labels: np.ndarray
    voters: int
    classes: np.ndarray
    n_neighbors: int
    radius: float
    outliers: tuple[int, ...]  # the labels that the model may give where no row is in the radius
    weighted: bool  # votes weigh 1 / distance
    precision: float  # relative error of one distance, the model's and ours together
    expands: bool  # the model computes |x|^2 - 2 x.p + |p|^2, which loses more
    limit: float  # with a feature beyond this, the model's distances may overflow
    power: float
    floor: float  # underflow moves `distance ** power` by less than `floor ** power`
    by_centres: bool  # a ball tree, which adds and subtracts distances that may have underflowed
    fingerprint: str

    def proves_labels(self, task: Task) -> bool:
        return False

    def around(
        self, row: np.ndarray, label: int, target: int, jacobian: Jacobian, speed: float
    ) -> "Surroundings":
        """Sort the stored rows by their distance from one input."""
        point = self.inputs.features(row[None])[0]
        drift = jacobian.drift(row[None], np.ones(len(point)))[0] * self._reach()
        distances, length = self._distances(point), float(np.linalg.norm(point))
        order = np.argsort(distances, kind="stable")
        # Under cosine these are sines of angles. Tiny inputs are not normalised.
        unit = 1.0 if self.order else length if length > 1e-5 else 0.0
        expansion = 2 * (len(point) + 8) * DOUBLE if self.expands else 0.0
        return Surroundings(
            distances=distances[order],
            labels=self.labels[order].astype(np.int64),
            most=np.zeros(self.voters),
            least=np.zeros(self.voters),
            speed=speed / unit if unit else np.inf,
            drift=(drift / unit if unit else 0.0) + 3 * self.floor * self.by_centres,
            angular=self.order == 0,
            precision=self.precision,
            expansion=expansion,
            power=self.power,
            floor=self.floor,
            clear=self.floor * 2 ** (60 / self.power),
            length=length,
            n_neighbors=self.n_neighbors,
            radius=self.radius,
            outlier_flips=any(c != label and target in (UNKNOWN, c) for c in self.outliers),
            weighted=self.weighted,
            label=int(label),
            target=int(target),
        )

    def _distances(self, point: np.ndarray) -> np.ndarray:
        parts, rows = [], max(1, (1 << 18) // len(point))
        for start in range(0, len(self.labels), rows):
            part = dense(self.examples[start : start + rows])
            if self.order == 0:
                lengths = np.linalg.norm(part, axis=1) * np.linalg.norm(point)
                cosines = np.divide(part @ point, lengths, np.zeros(len(part)), where=lengths > 0)
                parts.append(1 - cosines)
            elif self.power not in (1, 2):
                parts.append(_lengths((part - point) * self.mixing, self.order))
            elif self.mixing.ndim == 1 and (self.mixing == 1).all():
                parts.append(cdist(point[None], part, "minkowski", p=self.order)[0])
            else:
                mix = np.multiply if self.mixing.ndim == 1 else np.matmul
                parts.append(np.linalg.norm(mix(part - point, self.mixing), self.order, axis=1))
        return np.concatenate(parts)

    def speed(self, jacobian: Jacobian) -> float:
        """Return the most that a change of size 1 moves a distance."""
        order, threat = self.order or 2.0, NORM_ORDERS[jacobian.rules.norm]
        mixing = self.mixing if self.mixing.ndim == 2 else sparse.diags_array(self.mixing)
        moves = sparse.csr_array(jacobian.directions @ mixing)
        largest = abs(moves).max()
        if largest == 0:
            return 0.0
        moves = moves / largest
        moves.eliminate_zeros()
        tops = np.maximum(abs(moves).max(axis=1).toarray().ravel(), 1e-300)
        sizes = tops * sparse.linalg.norm(_rows_over(moves, tops), order, axis=1)
        # Hölder's inequality: between the two orders where each feature follows one column.
        apart = np.bincount(moves.indices).max() == 1
        excess = (1 / order if apart else 1) - 1 / threat
        speed = _lengths(sizes[None], 1 / excess if excess > 0 else np.inf)[0]
        if not apart and max(moves.shape) <= 3000:
            spread = moves.shape[1] ** max(0.0, 1 / order - 0.5)
            speed = min(speed, jacobian.stretch * spread * np.linalg.norm(moves.toarray(), 2))
        rounding = jacobian.drift_rate(np.ones(moves.shape[1])) * self._reach()
        return float(largest * speed + rounding) * (1 + 1e-9)

    def _reach(self) -> float:
        """Bound the distance between two points whose Euclidean distance is 1."""
        largest = (
            np.abs(self.mixing).sum(axis=-1).max() if self.mixing.ndim == 2 else self.mixing.max()
        )
        return float(largest * np.sqrt(len(self.mixing)))


def _lengths(rows: np.ndarray, order: float) -> np.ndarray:
    """Return each row's norm. Scaled to a largest entry of 1, its powers stay within range."""
    tops = np.maximum(np.abs(rows).max(axis=1), 1e-300)
    return tops * np.linalg.norm(rows / tops[:, None], order, axis=1)


def _rows_over(matrix: Any, divisors: np.ndarray) -> Any:
    data = matrix.data / np.repeat(divisors, np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


@struct
class Surroundings:
    distances: np.ndarray  # ascending
    labels: np.ndarray
    most: np.ndarray  # per class: the greatest weight that it can have
    least: np.ndarray
    speed: float
    drift: float  # how far rounding in the pipeline, or underflow in a ball tree, moves a distance
    angular: bool
    precision: float
    expansion: float
    power: float
    floor: float
    clear: float  # from here up, underflow is lost in `precision`
    length: float
    n_neighbors: int
    radius: float
    outlier_flips: bool  # having no row within the radius may count as a flip
    weighted: bool
    label: int
    target: int
    move: float = 0.0


@entry
def may_flip(surroundings: Surroundings, size: float) -> bool:
    """Return False only if no change up to this size can flip the label."""
    s = pointer_to(surroundings)
    s.move = s.drift + (s.speed * size if size > 0 and s.speed > 0 else 0.0)
    if s.label == s.target:
        return False
    if s.n_neighbors == 0:
        return _may_flip_within_radius(s)
    for rival in range(len(s.most)):
        if rival != s.label and s.target in (UNKNOWN, rival) and _may_win_seats(s, rival):
            return True
    return False


@kernel
def _shell(s: Surroundings, i: int, side: float) -> float:
    """Return the least (side -1) or greatest (side 1) distance that the model may see to row i."""
    if s.angular:
        if not s.move < 0.5:
            return 1 + 2 * side
        angle = np.arccos(min(1.0, max(-1.0, 1 - s.distances[i] - side * s.precision)))
        angle = min(np.pi, max(0.0, angle + side * np.arcsin(s.move)))
        return max(0.0, 1 - np.cos(angle) + side * s.precision)
    if s.move == np.inf:
        return max(0.0, side * np.inf)
    # A ball tree prunes by distances to centres, which can be as long as the longest.
    reach = s.distances[-1] + s.move
    distance = max(0.0, s.distances[i] + side * (s.move + 4 * s.precision * reach + 1e-150))
    if s.expansion > 0:
        distance = np.sqrt(max(0.0, distance**2 + side * s.expansion * (2 * s.length + reach) ** 2))
    if distance >= s.clear:
        return distance
    unit = max(distance, s.floor)
    total = (distance / unit) ** s.power + side * (s.floor / unit) ** s.power
    return unit * max(0.0, total) ** (1 / s.power)


@kernel
def _weight(s: Surroundings, distance: float) -> float:
    return 1 / max(distance, 0.0) if s.weighted else 1.0


@kernel
def _may_win(s: Surroundings, rival: int, most: float) -> bool:
    """Say whether this much weight could beat the label, or under a target every other class."""
    for c in range(len(s.least)):
        if c != rival and (c == s.label or s.target != UNKNOWN):
            if s.weighted:
                if most * (1 + 1e-6) < s.least[c]:
                    return False
            elif most + (rival < c) <= s.least[c]:
                return False
    return True


@kernel
def _may_flip_within_radius(s: Surroundings) -> bool:
    for c in range(len(s.most)):
        s.most[c] = s.least[c] = 0.0
    for i in range(len(s.distances)):
        near, far = _shell(s, i, -1.0), _shell(s, i, 1.0)
        if near > s.radius:
            break
        s.most[s.labels[i]] += _weight(s, near)
        s.least[s.labels[i]] += _weight(s, far) if far <= s.radius else 0.0
    if s.outlier_flips and _shell(s, 0, 1.0) > s.radius:
        return True
    for rival in range(len(s.most)):
        wanted = rival != s.label and s.target in (UNKNOWN, rival)
        if wanted and s.most[rival] > 0 and _may_win(s, rival, s.most[rival]):
            return True
    return False


@kernel
def _may_win_seats(s: Surroundings, rival: int) -> bool:
    """Try each number of seats for the rival. Its last row drags in all that are surely nearer."""
    count, last_seat = len(s.distances), _shell(s, s.n_neighbors - 1, 1.0)
    first_without = _shell(s, s.n_neighbors, -1.0) if s.n_neighbors < count else np.inf
    candidates = bystanders = 0
    while candidates < count and _shell(s, candidates, -1.0) <= last_seat:
        bystanders += s.labels[candidates] != rival and s.labels[candidates] != s.label
        candidates += 1
    most, taken = 0.0, 0
    for i in range(candidates):
        if s.labels[i] != rival:
            continue
        near = _shell(s, i, -1.0)
        most, taken = most + _weight(s, near), taken + 1
        for c in range(len(s.least)):
            s.least[c] = 0.0
        forced = defenders = 0
        for j in range(candidates):
            far = _shell(s, j, 1.0)
            if not far < max(near, first_without):
                break
            s.least[s.labels[j]] += _weight(s, far)
            forced += s.labels[j] != rival
            defenders += s.labels[j] == s.label
        if forced + taken > s.n_neighbors:
            return False
        unfilled = s.n_neighbors - taken - bystanders - defenders  # only the label's rows are left
        s.least[s.label] += unfilled * _weight(s, last_seat) if unfilled > 0 else 0.0
        if _may_win(s, rival, most):
            return True
    return False
