"""Screening (Wang and others, 2019): one dual variable rules most training points out at once.

The *screening points* of an input are a few near points that cannot all stay in a top k that flips;
for 1-NN, the nearest point. So point `j` can take part in a flip only if it overtakes one of them,
say `i`. The dual with only that constraint's variable has a closed form, and gives

    ||d||  >=  entry_radius(j)  =  min over i of  (score_i - score_j) / ||gradient_j - gradient_i||*

where `*` marks the dual norm. A point whose entry radius is above the query's is dropped, both as a
subproblem and as a constraint. One float32 matrix product gives every score, and one for each
screening point gives every Euclidean length.
"""

from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.jit import add, entry, kernel, larger, smaller
from standoff._core.roundoff import SINGLE
from standoff._core.structs import pointer_to, read_only, struct
from standoff._core.workers import Workers
from standoff._families.neighbors.scores import AffineScores
from standoff._families.neighbors.vote import (
    Vote,
    add_votes,
    is_same_class,
    reset_vote,
    spare_votes,
    winner,
)
from standoff._search.task import UNKNOWN
from standoff._search.vectors import Stored, fill, row_dot, squared_lengths

CHUNK = 128  # points that share one entry in a summary, so that most are skipped unread

# The solver allows for three times the rounding that a proof needs. The checker allows for it
# once, and so agrees however its own sums come out.
SAFETY = 3.0

_UNDERFLOW = 1e-35  # more than one product can lose below float32's range


@struct
class Float32Model:
    """Gradients are in `gradient_unit`, radii in `radius_unit`, and scores in their product."""

    gradients: np.ndarray  # empty for a sparse model
    intercepts: np.ndarray
    squares: np.ndarray  # at least each gradient's, plus its share of a product's error
    lengths: np.ndarray  # times an input's length, bounds the error of their product
    errors: np.ndarray  # the rest of each score's error
    gradient_unit: float
    radius_unit: float


class Screen:
    """The model in float32, scaled by powers of two so that nothing overflows."""

    def __init__(self, scores: AffineScores, workers: Workers) -> None:
        form, gradients = scores.form, scores.gradients
        lengths = form.lengths * form.rounding.units.max()
        self.units = form.rounding.units / form.rounding.units.max()
        slope_unit, self.input_unit = _power_of_two(lengths.max()), _power_of_two(form.extent)
        self.slopes, squares = _as_float32(form.slopes, form.shift, slope_unit, workers)
        self.gradients, unit = self.slopes, slope_unit
        if not scores.jacobian.is_plain:
            unit = _power_of_two(max(gradients.max(), -gradients.min()) or slope_unit)
            self.gradients, squares = _as_float32(gradients, scores.shift, unit, workers)
        # The sum, the casts on either side of it, and the few float32 steps in `fill_entry_radii`.
        width = max(form.slopes.shape[1], gradients.shape[1])
        terms = (width + 16) * SINGLE
        error = terms / (1 - terms) + 2 * SAFETY * form.rounding.relative
        floor, score_unit = width * _UNDERFLOW, slope_unit * self.input_unit
        intercepts = form.intercepts / score_unit
        own_errors = SAFETY * form.rounding.points / score_unit
        with np.errstate(over="ignore"):
            self.model = Float32Model(
                gradients=np.empty((0, 0), "f") if sparse.issparse(gradients) else self.gradients,
                intercepts=intercepts.astype(np.float32),
                squares=(squares * (1 + 2 * error) + floor).astype(np.float32),
                lengths=(lengths * (error / slope_unit) + floor).astype(np.float32),
                errors=(np.abs(intercepts) * error + own_errors + floor).astype(np.float32),
                gradient_unit=unit,
                radius_unit=score_unit / unit,
            )


def _power_of_two(size: float) -> float:
    return float(np.ldexp(1.0, np.frexp(max(size, 1e-120))[1]))


def _as_float32(
    slopes: Any, shift: np.ndarray, unit: float, workers: Workers
) -> tuple[Any, np.ndarray]:
    """Return `(slopes - shift) / unit` in float32, and its rows' squared lengths."""
    if sparse.issparse(slopes):
        return (slopes / unit).astype(np.float32), squared_lengths(slopes / unit, shift)
    matrix, squares = np.empty(slopes.shape, np.float32), np.empty(len(slopes))
    slopes, shift = read_only(slopes), read_only(shift)
    workers.map(
        lambda part: _fill_float32(slopes[part], shift, unit, matrix[part], squares[part]),
        workers.slices(len(slopes), (1 << 24) // len(shift)),
    )
    return matrix, squares


@entry
def _fill_float32(
    slopes: np.ndarray, shift: np.ndarray, unit: float, out: np.ndarray, squares: np.ndarray
) -> None:
    inverse = 1 / unit
    for i in range(len(out)):
        total = 0.0
        for k in range(len(shift)):
            value = (slopes[i, k] - shift[k]) * inverse
            out[i, k] = value
            total = add(total, value * value)
        squares[i] = total


@struct
class Nearest:
    """What `choose_screening_points` reads and writes, for a block of inputs."""

    slopes: Stored
    intercepts: np.ndarray
    intercepts32: np.ndarray
    point_labels: np.ndarray
    vote: Vote
    top: np.ndarray  # a few more than k points
    top_scores: np.ndarray
    # Per input.
    centred: np.ndarray
    scores32: np.ndarray  # the float32 products; the intercepts are added in place
    labels: np.ndarray  # filled in where UNKNOWN
    winners: np.ndarray  # the labels that the top k vote for
    screening_points: np.ndarray
    starts: np.ndarray  # of each input's screening points


@entry
def choose_screening_points(nearest: Nearest) -> None:
    """Label each input, and take its nearest points until no flipping top k holds them all."""
    n = pointer_to(nearest)
    vote, top = n.vote, n.top
    n.starts[0] = 0
    for q in range(len(n.labels)):
        _find_top(n, n.scores32[q])
        for i in range(len(top)):  # float32 may have put near-ties in the wrong order
            point = top[i]
            _insert(n, i, point, row_dot(n.slopes, point, n.centred[q]) + n.intercepts[point])
        reset_vote(vote)
        for i in range(vote.n_neighbors):
            add_votes(vote, n.point_labels[top[i]], 1)
        n.winners[q] = winner(vote, vote.inside)
        vote.label = n.labels[q] = n.winners[q] if n.labels[q] == UNKNOWN else n.labels[q]
        reset_vote(vote)
        start = end = n.starts[q]
        for turn in range(2 * len(top)):  # same-class points first
            point = top[turn % len(top)]
            if end - start == vote.n_neighbors or spare_votes(vote) < 0:
                break
            if is_same_class(vote, n.point_labels[point]) == (turn < len(top)):
                add_votes(vote, n.point_labels[point], 1)
                n.screening_points[end] = point
                end += 1
        # On a tie the nearest points may flip the vote themselves. Then nothing is screened.
        n.starts[q + 1] = end if spare_votes(vote) < 0 else start


@kernel
def _insert(n: Nearest, at: int, point: int, score: float) -> None:
    """Put a point in order among the first `at` of `top`."""
    top, scores = n.top, n.top_scores
    while at > 0 and scores[at - 1] < score:
        top[at], scores[at] = top[at - 1], scores[at - 1]
        at -= 1
    top[at], scores[at] = point, score


@kernel
def _find_top(n: Nearest, scores32: np.ndarray) -> None:
    wanted, found = len(n.top), 0
    for start in range(0, len(scores32), CHUNK):
        part, intercepts = scores32[start : start + CHUNK], n.intercepts32[start:]
        best = np.float32(-np.inf)
        for i in range(len(part)):
            part[i] += intercepts[i]
            best = larger(best, part[i])
        if found < wanted or best > n.top_scores[wanted - 1]:
            for i in range(len(part)):
                if found < wanted or part[i] > n.top_scores[wanted - 1]:
                    found = min(found + 1, wanted)
                    _insert(n, found - 1, start + i, np.float64(part[i]))


@kernel
def fill_entry_radii(
    model: Float32Model,
    scores32: np.ndarray,
    screening_points: np.ndarray,
    cross: np.ndarray,
    length: float,
    shared_error: float,
    error_rate: float,
    stretch: float,
    radii: np.ndarray,
    least: np.ndarray,
) -> None:
    """Bound every point's entry radius from below, in `radius_unit`, and note each chunk's least.

    `cross[a]` holds the products of the gradient of screening point `a`. `length` is the input's,
    scaled. Rounding may swap two scores that are within `shared_error + error_rate * radius`.
    """
    zero, length32 = np.float32(0), np.float32(length)
    extra = np.float32(error_rate / (model.gradient_unit * stretch) + 1e-30)
    shrink = np.float32((1 - 1e-5) / stretch)
    if len(screening_points) == 0:
        fill(radii, 0.0)
        fill(least, 0.0)
    for a in range(len(screening_points)):
        point = screening_points[a]
        error = model.errors[point] + model.lengths[point] * length
        error += shared_error / (model.gradient_unit * model.radius_unit)
        floor, square = np.float32(scores32[point] - 1.001 * error), model.squares[point]
        for chunk in range(len(least)):
            part = slice(chunk * CHUNK, (chunk + 1) * CHUNK)
            scores, products, out = scores32[part], cross[a][part], radii[part]
            errors, lengths, squares = model.errors[part], model.lengths[part], model.squares[part]
            nearest = np.float32(np.inf)
            for i in range(len(out)):
                gap = floor - (scores[i] + (errors[i] + lengths[i] * length32))
                span = np.sqrt(larger(zero, (squares[i] + square) - (products[i] + products[i])))
                bound = gap * shrink / (span + extra) if gap > 0 else zero
                out[i] = bound if a == 0 else smaller(bound, out[i])
                nearest = smaller(nearest, out[i])
            least[chunk] = nearest
