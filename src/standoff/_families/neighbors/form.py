"""The two forms of a nearest-neighbour classifier, and the layout of a k-NN certificate.

Half the squared distance from `x` to a training point `p` is `|x|^2 / 2 - (p @ x - |p|^2 / 2)`. The
first term is the same for every point, so the nearest points are those with the highest affine
*score*. The same holds for any Euclidean metric after a linear map, and for cosine similarity. Such
a model is a `KnnModel`, and its decision regions are unions of polyhedra. Any other is a
`MinkowskiModel`.

A certificate for a `KnnModel` is a run of int32 steps, with float64 multipliers taken in order:

    proof = count, screening point * count, node
          | SPLIT - column, proof, proof        with a value: the perturbation is under it; over it
    node  = point, node, node        the point is in the top k; it is not
          | LEAF - count, core * count
    core  = count, (above, below) * count        with `count` multipliers, unless count is 1

A *core* is a set of halfspace constraints `score(above) >= score(below)`, with multipliers which
show that no perturbation under the radius meets them all.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from standoff._preprocess.inputs import InputMap
from standoff._preprocess.outputs import OutputMap
from standoff._search.task import Task

LEAF = SPLIT = -1
MOST_SPLITS = 1024  # on the way to one cell
COSINE = 0.0  # in place of the order of a norm


def most_constraints(width: int) -> int:
    """Return the most constraints in one core. The bounds on rounding error count on it."""
    return min(width + 4, 512)


def _keeps_apart(inputs: InputMap) -> bool:
    """Say whether each coordinate feeds one feature at most."""
    return bool(np.diff(inputs.matrix.indptr).max() <= 1)


def _norms(separable: bool) -> tuple[str, ...]:
    return ("l2", "l1", "linf", "l0") if separable else ("l2", "l1", "linf")


@dataclass(frozen=True, eq=False, kw_only=True)
class Rounding:
    """How far a score, as the model or as we compute it, can be from its exact value.

    With `t = |units * (x - origin)|`, the score of point `i` is off by at most

        points[i] + constant + linear * t + quadratic * t^2 + relative * (ceiling(x) - score_i(x))

    where `ceiling(x) = (x - origin) @ metric @ (x - origin) / 2`, so that the last bracket is half
    a squared distance. docs/methods/rounding.md derives each term.
    """

    points: np.ndarray
    units: np.ndarray
    constant: float = 0.0
    linear: float = 0.0
    quadratic: float = 0.0
    relative: float = 0.0
    metric: np.ndarray | None = None  # None for `diag(units^2)`
    single: bool = False  # much of it is there only because the model is given float32
    own_share: float = 1.0  # at most this much of it is for our own sums, and not the model's


@dataclass(frozen=True, eq=False, kw_only=True)
class KnnModel:
    """The `n_neighbors` points with the highest scores vote, as `vote.py` says.

    At the features `x`, point `i` scores `(slopes[i] - shift) @ (x - origin) + intercepts[i]`.
    """

    method: ClassVar = "ranking"
    closes: ClassVar = True

    inputs: InputMap
    slopes: Any  # (n, width) float64: dense, CSR or `ScaledRows`
    shift: np.ndarray
    origin: np.ndarray
    intercepts: np.ndarray
    lengths: np.ndarray  # at least |(slopes[i] - shift) / units|
    extent: float  # how far from `origin` the data reach
    limit: float  # with a feature beyond this, the model's distances may overflow
    labels: np.ndarray  # (n,) int32
    class_sizes: np.ndarray
    classes: np.ndarray  # as the user spelled them; then the abstention, if the model has one
    n_neighbors: int
    quorum: int = 1
    vote_offset: int = 0
    ties_to_first: bool  # otherwise a tied vote may go to any of the tied classes
    rounding: Rounding
    fingerprint: str
    examples: Any  # the training points, dense or CSR
    ranks_by_distance: bool  # a score is a constant less `|units * (x - example)|^2 / 2`; all dense
    output_map: OutputMap | None = None  # of a regressor with one neighbour
    values: np.ndarray | None = None  # its raw score at each training point
    # Reads it as distances, which L0 needs. None if those do not come apart by column.
    read_distances: "Callable[[], MinkowskiModel] | None" = None

    @property
    def norms(self) -> tuple[str, ...]:
        is_plain_vote = self.quorum == 1 and self.vote_offset == 0
        return _norms(bool(self.read_distances) and is_plain_vote and _keeps_apart(self.inputs))

    def as_distances(self) -> "MinkowskiModel":
        assert self.read_distances is not None
        kept = ("inputs", "labels", "classes", "output_map", "values")
        return replace(self.read_distances(), **{name: getattr(self, name) for name in kept})

    def proves_labels(self, task: Task) -> bool:
        return task.bounds_show_labels and self.output_map is None and task.norm != "l0"

    def classifiers(self, task: Task) -> Iterator[tuple["KnnModel", np.ndarray]]:
        """Label a regressor's points by the rows' bands. Yield each classifier, with its rows."""
        assert self.output_map is not None
        assert self.values is not None
        offsets, scores = (
            self.output_map.offsets(task)[task.cautious],
            np.outer(self.values, self.output_map.signs),
        )
        lines, which = np.unique(offsets, axis=0, return_inverse=True)
        for k, line in enumerate(lines):
            labels = (scores + line).argmax(axis=1).astype(np.int32)
            sizes = np.bincount(labels, minlength=len(self.classes))
            own = replace(self, labels=labels, class_sizes=sizes, output_map=None, values=None)
            yield own, np.flatnonzero(which.ravel() == k)

    @property
    def is_constant(self) -> bool:
        return bool(self.class_sizes[0] == len(self.labels))


@dataclass(frozen=True, eq=False, kw_only=True)
class MinkowskiModel:
    """The `n_neighbors` nearest points vote or, where that is 0, all the points within `radius`.

    Distance is the `order`-norm of `(x - point) @ transform`, where a vector stands for a diagonal;
    or one less the cosine, where `order` is COSINE. `separable.py` lays out its certificate.
    Where that is empty, the bound follows from the triangle inequality alone.
    """

    method: ClassVar = "shells"

    inputs: InputMap
    examples: Any  # (n, width) float64 training points, dense or CSR
    order: float
    transform: np.ndarray
    labels: np.ndarray
    classes: np.ndarray
    n_neighbors: int
    radius: float
    outliers: tuple[int, ...]  # the labels that the model may give where no point is in the radius
    weighted: bool  # votes weigh 1 / distance
    ties_to_first: bool  # otherwise a tied vote may go to any of the tied classes
    # The rounding of the model's search.
    relative_error: float  # of one distance, the model's and ours together
    cast_error: float  # times the input's norm: what a cast to float32 adds to that
    expands: bool  # the model computes |x|^2 - 2 x.p + |p|^2, which cancels
    limit: float  # with a feature beyond this, the model's distances may overflow
    power: float  # what each difference is raised to before they are added up
    underflow: float  # underflow moves `distance ** power` by less than `underflow ** power`
    ball_tree: bool  # which adds and subtracts distances that may have underflowed
    fingerprint: str
    output_map: OutputMap | None = None  # of a regressor, whose raw score is the neighbours' mean
    values: np.ndarray | None = None  # of each training point
    mean_error: float = 0.0  # the rounding of that mean, as a share of the largest value in it

    @property
    def has_separable_metric(self) -> bool:
        """Whether the branch and bound of `separable.py` knows its metric and its storage."""
        is_dense = isinstance(self.examples, np.ndarray)
        return is_dense and self.order in (1, 2, np.inf) and self.transform.ndim == 1

    @property
    def closes(self) -> bool:
        return self.has_separable_metric and _keeps_apart(self.inputs)

    @property
    def norms(self) -> tuple[str, ...]:
        return _norms(self.closes)

    def proves_labels(self, task: Task) -> bool:
        return False

    def edges(self, task: Task) -> tuple[np.ndarray, np.ndarray]:
        """Return `(a, b)`, by row and class: a flip to that class needs `a * mean + b >= 0`."""
        assert self.output_map is not None
        signs, offsets = self.output_map.signs, self.output_map.offsets(task)[0]
        own = task.labels[:, None]
        return signs - signs[own], offsets - np.take_along_axis(offsets, own, axis=1)
