"""Screening (Wang and others, 2019): one dual variable rules most training points out at once.

The *screening points* of an input are a few near points that cannot all stay in a top k that flips;
for 1-NN, the nearest point. So point `j` can take part in a flip only if it overtakes one of them,
say `i`. The dual with only that constraint's variable has a closed form, and gives

    ||d||  >=  entry_radius(j)  =  min over i of  (score_i - score_j) / ||gradient_j - gradient_i||*

where `*` marks the dual norm. A point whose entry radius is above the query's is dropped, both as a
subproblem and as a constraint. One float32 matrix product gives every score, and one for each
screening point gives every Euclidean length. In many columns the second kind is put off: the scores
alone bound the lengths well enough for most inputs (`_bound_spans`).
"""

from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.jit import add, entry, kernel, larger, smaller
from standoff._core.roundoff import SINGLE
from standoff._core.structs import pointer_to, read_only, struct
from standoff._core.workers import Workers
from standoff._families.neighbors.rows import Rows, ScaledRows, row_dot, squared_lengths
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
from standoff._search.vectors import fill

CHUNK = 128  # points that share one entry in a summary, so that most are skipped unread
NO_CROSS, SKIPPED = -1, -2
_UNDERFLOW = 1e-35  # more than one product can lose below float32's range


def safety_of(scores: AffineScores) -> float:
    """Return how many times over the solver allows for the rounding that a proof needs.

    The checker allows for it once. The rest makes it agree, however its own sums come out.
    """
    return 1 + 2 * (scores.form.rounding.own_share if scores.jacobian.is_plain else 1.0)


@struct
class Float32Model:
    """Gradients are in `gradient_unit`, radii in `radius_unit`, and scores in their product."""

    gradients: np.ndarray  # each to be multiplied by its factor; empty for a sparse model
    factors: np.ndarray
    intercepts: np.ndarray
    squares: np.ndarray  # at least each gradient's, plus its share of a product's error
    lengths: np.ndarray  # times an input's length, bounds the error of their product
    errors: np.ndarray  # the rest of each score's error
    gradient_unit: float
    radius_unit: float


def no_float32_model(radius_unit: float) -> Float32Model:
    """Return a stand-in, for a search that screens with an index."""
    gradients, none = read_only(np.empty((0, 0)), "f"), np.empty(0, np.float32)
    return Float32Model(gradients, none, none, none, none, none, 1.0, radius_unit)


class Screen:
    """The model in float32, scaled by powers of two so that nothing overflows."""

    def __init__(self, scores: AffineScores, workers: Workers) -> None:
        form, gradients = scores.form, scores.gradients
        lengths = form.lengths * form.rounding.units.max()
        self.units = form.rounding.units / form.rounding.units.max()
        slope_unit, self.input_unit = power_of_two(lengths.max()), power_of_two(form.extent)
        if (
            isinstance(form.slopes, ScaledRows)
            and scores.jacobian.is_plain
            and not form.shift.any()
        ):
            self.slopes, factors = form.slopes.values, form.slopes.factors / slope_unit
            squares = (lengths / slope_unit) ** 2
        else:
            self.slopes, squares = _as_float32(form.slopes, form.shift, slope_unit, workers)
            factors = np.ones(len(lengths))
        self.gradients, unit = self.slopes, slope_unit
        if not scores.jacobian.is_plain:
            unit = power_of_two(max(gradients.max(), -gradients.min()) or slope_unit)
            self.gradients, squares = _as_float32(gradients, scores.shift, unit, workers)
        # The sum, the casts and factors on either side of it, and the steps in `fill_entry_radii`.
        width, safety = max(form.slopes.shape[1], gradients.shape[1]), safety_of(scores)
        terms = (width + 20) * SINGLE
        error = terms / (1 - terms) + 2 * safety * form.rounding.relative
        floor, score_unit = width * _UNDERFLOW * max(1, factors.max()), slope_unit * self.input_unit
        intercepts = form.intercepts / score_unit
        own_errors = safety * form.rounding.points / score_unit
        dense = np.empty((0, 0)) if sparse.issparse(gradients) else self.gradients
        with np.errstate(over="ignore"):
            self.model = Float32Model(
                gradients=read_only(dense, "f"),
                factors=factors.astype(np.float32),
                intercepts=intercepts.astype(np.float32),
                squares=(squares * (1 + 2 * error) + floor).astype(np.float32),
                lengths=(lengths * (error / slope_unit) + floor).astype(np.float32),
                errors=(np.abs(intercepts) * error + own_errors + floor).astype(np.float32),
                gradient_unit=unit,
                radius_unit=score_unit / unit,
            )

    def scaled_gradients(self, points: np.ndarray) -> Any:
        some = self.gradients[points]
        return some if sparse.issparse(some) else some * self.model.factors[points, None]


def power_of_two(size: float) -> float:
    return float(np.ldexp(1.0, np.frexp(max(size, 1e-120))[1]))


def _as_float32(
    slopes: Any, shift: np.ndarray, unit: float, workers: Workers
) -> tuple[Any, np.ndarray]:
    """Return `(slopes - shift) / unit` in float32, and its rows' squared lengths."""
    if sparse.issparse(slopes):
        return (slopes / unit).astype(np.float32), squared_lengths(slopes / unit, shift)
    matrix, squares, shift = np.empty(slopes.shape, "f"), np.empty(len(slopes)), read_only(shift)
    workers.map(
        lambda part: _fill_float32(
            read_only(slopes[part]), shift, unit, matrix[part], squares[part]
        ),
        workers.slices(len(slopes), (1 << 20) // len(shift)),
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
class Products:
    """The float32 products of a block of inputs, and their screening points."""

    lengths: np.ndarray  # of the inputs, scaled for the float32 model
    scores32: np.ndarray  # the factors and intercepts are applied in place
    winners: np.ndarray  # the labels that the top k vote for
    screening_points: np.ndarray
    starts: np.ndarray  # of each input's screening points
    cross: np.ndarray  # the products of some screening points' gradients with every gradient
    cross_starts: np.ndarray  # of each input's rows there; or NO_CROSS, or SKIPPED


@struct
class Nearest:
    """What `choose_screening_points` reads, and its scratch."""

    slopes: Rows
    intercepts: np.ndarray
    float32: Float32Model
    point_labels: np.ndarray
    vote: Vote
    top: np.ndarray  # a few more than k points
    top_scores: np.ndarray


@entry
def choose_screening_points(
    nearest: Nearest, products: Products, centred: np.ndarray, labels: np.ndarray
) -> None:
    """Find each input's nearest points, their vote, and its screening points among them."""
    n, p = pointer_to(nearest), pointer_to(products)
    vote, top = n.vote, n.top
    p.starts[0] = 0
    for q in range(len(labels)):
        _find_top(n, p.scores32[q])
        for i in range(len(top)):  # float32 may have put near-ties in the wrong order
            point = top[i]
            _insert(n, i, point, row_dot(n.slopes, point, centred[q]) + n.intercepts[point])
        p.winners[q] = vote_of(vote, n.point_labels, top)
        vote.label = p.winners[q] if labels[q] == UNKNOWN else labels[q]
        own = p.screening_points[p.starts[q] :]
        p.starts[q + 1] = p.starts[q] + take_screening_points(vote, n.point_labels, top, own)


@kernel
def vote_of(vote: Vote, labels: np.ndarray, top: np.ndarray) -> int:
    """Return the label that the first k of these points vote for."""
    reset_vote(vote)
    for i in range(vote.n_neighbors):
        add_votes(vote, labels[top[i]], 1)
    return winner(vote, vote.inside)


@kernel
def flips_to(vote: Vote, label: int) -> bool:
    return label != vote.label and (vote.target == UNKNOWN or label == vote.target)


@kernel
def take_screening_points(vote: Vote, labels: np.ndarray, top: np.ndarray, out: np.ndarray) -> int:
    """Take from the nearest points until no flipping top k holds them all. Return how many.

    The nearest points may flip the vote themselves, as on a tie. Then there are none.
    """
    reset_vote(vote)
    count = 0
    for turn in range(2 * len(top)):  # same-class points first
        point = top[turn % len(top)]
        if count == vote.n_neighbors or spare_votes(vote) < 0:
            break
        if is_same_class(vote, labels[point]) == (turn < len(top)):
            add_votes(vote, labels[point], 1)
            out[count] = point
            count += 1
    return count if spare_votes(vote) < 0 else 0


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
        part, best = scores32[start : start + CHUNK], np.float32(-np.inf)
        factors, intercepts = n.float32.factors[start:], n.float32.intercepts[start:]
        for i in range(len(part)):
            part[i] = part[i] * factors[i] + intercepts[i]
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
    spans: np.ndarray,
) -> None:
    """Bound every point's entry radius from below, in `radius_unit`, and note each chunk's least.

    `cross[a]`, if there is any, holds the products of the gradient of screening point `a`. `length`
    is the input's, scaled. Rounding may swap two scores that are within
    `shared_error + error_rate * radius`. `spans` is scratch for one chunk.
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
            scores, out, factors = scores32[part], radii[part], model.factors[part]
            errors, lengths, squares = model.errors[part], model.lengths[part], model.squares[part]
            if len(cross):
                products = cross[a][part]
                for i in range(len(out)):
                    product = products[i] * factors[i]
                    spans[i] = (squares[i] + square) - (product + product)
            else:
                _bound_spans(model, scores32, point, part, length32, spans)
            nearest = np.float32(np.inf)
            for i in range(len(out)):
                gap = floor - (scores[i] + (errors[i] + lengths[i] * length32))
                span = np.sqrt(larger(zero, spans[i]))
                bound = gap * shrink / (span + extra) if gap > 0 else zero
                out[i] = bound if a == 0 else smaller(bound, out[i])
                nearest = smaller(nearest, out[i])
            least[chunk] = nearest


@kernel
def _bound_spans(
    model: Float32Model,
    scores32: np.ndarray,
    point: int,
    part: slice,
    length: np.float32,
    out: np.ndarray,
) -> None:
    """Bound `|gradient_j - gradient_point|^2` from above by the scores alone, for a chunk of `j`.

    Where the gradients are the slopes, a score gives a gradient's part along the input. At worst,
    what is left of two gradients points in opposite ways.
    """
    along, error, across = _components(
        scores32[point] - model.intercepts[point],
        model.errors[point] + model.lengths[point] * length,
        model.squares[point],
        np.float32(1) / length,
    )
    scores, intercepts, inverse = scores32[part], model.intercepts[part], np.float32(1) / length
    errors, lengths, squares = model.errors[part], model.lengths[part], model.squares[part]
    for i in range(len(scores)):
        own = _components(
            scores[i] - intercepts[i], errors[i] + lengths[i] * length, squares[i], inverse
        )
        apart, opposed = abs(own[0] - along) + (own[1] + error), own[2] + across
        out[i] = apart * apart + opposed * opposed


@kernel
def _components(product: Any, error: Any, square: Any, inverse: Any) -> Any:
    """Return a gradient's length along the input, its error, and the most that lies across."""
    along, error, zero = product * inverse, error * inverse, np.float32(0)
    least = larger(zero, abs(along) - error)
    return along, error, np.sqrt(larger(zero, square - least * least))
