"""Distances that come apart by column, and the layout of their certificate.

Where each feature follows one column at most, a change `v` to the columns leaves training point `i`
at the differences `gains * (v - centres[i])`. Let `D_i` be the sum of their sizes (Manhattan), the
sum of their squares (Euclidean), or the largest of their sizes (Chebyshev). Let `tau` be the `D` of
the k-th neighbour, or of the radius. A point's *ratio* is `D_i / tau`. It is at most 1 for a member
of the neighbourhood, and gives its weight. For any other point it counts as above 1, even in a tie.

A certificate lists the candidates for membership, and then splits the ranges of these variables:

    v[k]          each feature's change, in its column's own units
    changed[k]    1 if that counts as a change under L0, and 0 if it is zero
    ratio[i]      of each candidate, by its place in the list
    facet[i]      which difference is its Chebyshev distance: k for +v[k], width + k for -v[k]
    winner        the class that the vote flips to
    face[f]       `sign * gains[k] * v[k] - tau`, numbered likewise. Under Chebyshev the
                  neighbourhood is a cube, and a point is outside once a face has passed it

    proof = count, candidate * count, node * goals       a regressor has a goal for each edge
    node  = 2 variable, lower, upper    takes a weight: up to that value; from it (or the next) on
          | 2 variable + 1, upper, lower
          | VOTE                        no members that the ranges allow flip the vote
          | DUAL - count, (point, side) * count          takes count + 1 weights
          | AGAIN                       the last DUAL once more
          | EMPTY                       no cube within the radius has such faces and members
          | INSIDE, point               it is no member, but no such cube leaves it outside
          | PROBE, node                 no point that such a cube cannot hold is a member

A DUAL has Lagrange multipliers for the budget, and for so many constraints. The side FAR stands for
`D_i >= least ratio * tau`. Any other stands for `D_i <= greatest ratio * tau`, and under Chebyshev
is the facet that bounds `D_i` from below. The point LATEST is the one that was split on last.

The "point" WEIGHTS stands for the weighted vote itself: the winner outweighs the class `side`, or a
regressor's mean is past the edge. A weight is convex in its ratio, so over the ratio's range
it lies under its secant, and over its tangent at the middle. With those lines in place of the
weights, and times `tau`, the vote is linear in `tau` and the members' `D`.
"""

from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.roundoff import DOUBLE
from standoff._families.neighbors.form import MinkowskiModel
from standoff._preprocess.jacobian import Jacobian
from standoff._search.task import UNKNOWN, Task

VOTE, AGAIN, EMPTY, INSIDE, PROBE, DUAL = -1, -2, -3, -4, -5, -6
FAR = LATEST = -1
WEIGHTS = -2
MOST_CONSTRAINTS, MOST_TERMS = 64, 192  # a term is one point's `D`
WEIGHT_ERROR = 1e-6  # of a class's total weight, as a share of it
SMALLEST, LARGEST = 1e-30, 1e30  # radii, scales and distances between these cannot overflow
_WIDEST = 1 << 15  # the allowance for rounding in the sum of the columns' costs counts on it


class SeparableDistances:
    """A model and a threat, feature by feature. A feature that cannot move has an empty range."""

    def __init__(self, form: MinkowskiModel, jacobian: Jacobian, entries: Any) -> None:
        self.form, self.jacobian, width = form, jacobian, len(form.transform)
        self._moving, self._sources = entries.col, entries.row
        self._columns = jacobian.columns[self._sources]
        self._slopes, self.scale = np.ones((2, width))
        self.integer = np.zeros(width, bool)
        self._slopes[self._moving] = entries.data
        self.scale[self._moving] = jacobian.rules.scale[self._columns]
        self.integer[self._moving] = jacobian.rules.integer[self._columns]
        self.gains = abs(self._slopes) * form.transform

    @classmethod
    def of(cls, form: MinkowskiModel, jacobian: Jacobian) -> "SeparableDistances | None":
        """Return None unless the metric, and the steps in front of it, keep the columns apart."""
        if not form.has_separable_metric or form.radius > LARGEST or len(form.transform) > _WIDEST:
            return None
        entries = sparse.coo_array(form.inputs.matrix[jacobian.columns])
        entries.eliminate_zeros()
        if entries.nnz == 0 or any(len(np.unique(at)) < entries.nnz for at in entries.coords):
            return None
        own = cls(form, jacobian, entries)
        sizes = np.concatenate([abs(own._slopes), own.scale, own.gains[own.gains > 0]])
        return own if sizes.min() >= SMALLEST and sizes.max() <= LARGEST else None

    def centres(self, features: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Return the changes that bring an input's features onto these training points."""
        return np.ascontiguousarray((self.form.examples[points] - features) / self._slopes)

    def limits(self, task: Task) -> np.ndarray:
        """Return the least and the greatest `v` of a task's one row."""
        box = np.zeros((2, len(self.gains)))
        box[:, self._moving] = np.concatenate(self.jacobian.limits(task))[:, self._sources]
        return box

    def moved(self, row: np.ndarray, change: np.ndarray) -> np.ndarray:
        row = row.copy()
        row[self._columns] += change[self._moving]
        return row

    def sizes(self, row: np.ndarray) -> np.ndarray:
        """Return the size of the value in each moving feature's column."""
        sizes = np.zeros(len(self.gains))
        sizes[self._moving] = abs(row[self._columns])
        return sizes

    def ranges(self, box: np.ndarray, candidates: int) -> np.ndarray:
        """Return the least and the greatest value of every variable, before any split."""
        width = len(self.gains)
        ends = [0, 0, 0, 0, -np.inf], [1, np.inf, 2 * width - 1, len(self.form.classes) - 1, np.inf]
        return np.hstack(
            [box, np.repeat(ends, [width, candidates, candidates, 1, 2 * width], axis=1)]
        )

    def errors(self, row: np.ndarray, reach: np.ndarray, longest: float) -> tuple[float, float]:
        """Bound how far the model's distances, and then its `D`, are from exact.

        This holds for `|v| <= reach`, if no distance there is beyond `longest`.
        """
        form, sizes = self.form, self.moved(abs(row), reach)[None]
        width, features = len(reach), abs(form.inputs.features(row[None])[0])
        length = float(np.linalg.norm(features + reach * abs(self._slopes)))
        error = np.sqrt(width) * self.jacobian.rounding_error(sizes, form.transform)[0]
        error += np.sqrt(width) * form.cast_error * length + 3 * form.underflow * form.ball_tree
        error += 4 * form.relative_error * (longest + error) + 1e-150
        # Near underflow, a weight of 1 / distance overflows, and the model takes the distance as 0.
        of_power = 2.0**20 * form.underflow**form.power
        of_power += form.expands * 2 * (width + 8) * DOUBLE * (2 * length + longest + error) ** 2
        of_power += error if form.power == 1 else (2 * longest + error) * error
        return error + of_power ** (1 / form.power), of_power


def goals(form: MinkowskiModel, task: Task) -> list[tuple[float, float]]:
    """Return the `(a, b)` of each edge that one row may cross. A classifier has a single goal."""
    if form.values is None:
        return [(0.0, 0.0)]
    slopes, offsets = form.edges(task)
    wanted = [c for c in range(len(form.classes)) if task.target in (UNKNOWN, c)]
    return [(slopes[0, c], offsets[0, c]) for c in wanted if c != task.labels[0]]
