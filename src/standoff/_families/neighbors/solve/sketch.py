"""A float32 copy of the model, whose matrix products put most rows out of reach at once.

A flip must unseat one of a few *anchors*, rows near the input that cannot all keep their seats. So
a row can take part only if it overtakes an anchor, and for that the change must be at least

    reach = (score of the anchor - score of the row) / |slope of the row - slope of the anchor|.

One product gives every score, and one per anchor gives every length.
"""

from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.jit import add, entry, kernel, larger, smaller
from standoff._core.roundoff import SINGLE
from standoff._core.structs import read_only, struct
from standoff._core.workers import Workers
from standoff._families.neighbors.scores import AffineScores
from standoff._search.vectors import fill, squared_lengths

CHUNK = 128  # rows that share one entry in a summary, so that most are skipped unread

# The solver allows for three times the rounding that a proof needs. The checker allows for it
# once, and so agrees however its own sums come out.
SAFETY = 3.0

_UNDERFLOW = 1e-35  # more than one product can lose below float32's range


@struct
class Sketch:
    """To suit float32, moves are in `move_unit`, sizes in `size_unit`, scores in their product."""

    slopes: np.ndarray  # along the columns that may change; empty for a sparse model
    intercepts: np.ndarray
    squares: np.ndarray  # at least each slope's squared length, plus its share of a product's error
    lengths: np.ndarray  # times an input's length, bounds the error of their product
    errors: np.ndarray  # the rest of each score's error
    move_unit: float
    size_unit: float


class Screen:
    """Builds the sketch, and takes products with it."""

    def __init__(self, moving: AffineScores, workers: Workers) -> None:
        form, width = moving.form, max(moving.form.slopes.shape[1], moving.gradients.shape[1])
        lengths = form.lengths * form.rounding.units.max()
        self.units = form.rounding.units / form.rounding.units.max()
        slope_unit, self.input_unit = _power_of_two(lengths.max()), _power_of_two(form.extent)
        self.rows, squares = _shrunk(form.slopes, form.shift, slope_unit, workers)
        self.moves, move_unit = self.rows, slope_unit
        if not moving.jacobian.is_plain:
            move_unit = _power_of_two(
                max(moving.gradients.max(), -moving.gradients.min()) or slope_unit
            )
            self.moves, squares = _shrunk(moving.gradients, moving.shift, move_unit, workers)
        # The sum, the casts on either side of it, and the few float32 steps in `fill_reach`.
        terms = (width + 16) * SINGLE
        error = terms / (1 - terms) + 2 * SAFETY * form.rounding.relative
        floor, score_unit = width * _UNDERFLOW, slope_unit * self.input_unit
        intercepts = form.intercepts / score_unit
        own_errors = SAFETY * form.rounding.points / score_unit
        with np.errstate(over="ignore"):
            self.sketch = Sketch(
                slopes=np.empty((0, 0), np.float32) if sparse.issparse(self.moves) else self.moves,
                intercepts=intercepts.astype(np.float32),
                squares=(squares * (1 + 2 * error) + floor).astype(np.float32),
                lengths=(lengths * (error / slope_unit) + floor).astype(np.float32),
                errors=(np.abs(intercepts) * error + own_errors + floor).astype(np.float32),
                move_unit=move_unit,
                size_unit=score_unit / move_unit,
            )


def products(vectors: Any, matrix: Any, room: np.ndarray) -> np.ndarray:
    """Multiply each float32 vector by every row, in `room` if that is large enough."""
    shape = (vectors.shape[0], matrix.shape[0])
    if sparse.issparse(matrix):
        return (sparse.csr_array(vectors) @ matrix.T).toarray(order="C")
    size = shape[0] * shape[1]
    return np.matmul(vectors, matrix.T, room[:size].reshape(shape) if size <= len(room) else None)


def _shrunk(
    slopes: Any, shift: np.ndarray, unit: float, workers: Workers
) -> tuple[Any, np.ndarray]:
    """Return `(slopes - shift) / unit` in float32, and its rows' squared lengths."""
    if sparse.issparse(slopes):
        return (slopes / unit).astype(np.float32), squared_lengths(slopes / unit, shift)
    matrix, squares = np.empty(slopes.shape, np.float32), np.empty(len(slopes))
    slopes, shift = read_only(slopes), read_only(shift)
    workers.map(
        lambda part: _shrink(slopes[part], shift, unit, matrix[part], squares[part]),
        workers.slices(len(slopes), (1 << 24) // len(shift)),
    )
    return matrix, squares


def _power_of_two(size: float) -> float:
    return float(np.ldexp(1.0, np.frexp(max(size, 1e-120))[1]))


@entry
def _shrink(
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


@kernel
def fill_reach(
    sketch: Sketch,
    rough: np.ndarray,
    anchors: np.ndarray,
    cross: np.ndarray,
    length: float,
    slack: float,
    tilt: float,
    stretch: float,
    reach: np.ndarray,
    least: np.ndarray,
) -> None:
    """Bound every row's reach from below, in units of `size_unit`, and note each chunk's least.

    `cross[a]` holds the products of anchor `a`'s slope. `length` is the input's, as scaled for the
    sketch. Two scores may swap places by rounding if they are within `slack + tilt * size`.
    """
    zero, length32 = np.float32(0), np.float32(length)
    extra = np.float32(tilt / (sketch.move_unit * stretch) + 1e-30)
    shrink = np.float32((1 - 1e-5) / stretch)
    if len(anchors) == 0:
        fill(reach, 0.0)
        fill(least, 0.0)
    for a in range(len(anchors)):
        anchor = anchors[a]
        error = sketch.errors[anchor] + sketch.lengths[anchor] * length
        error += slack / (sketch.move_unit * sketch.size_unit)
        floor, square = np.float32(rough[anchor] - 1.001 * error), sketch.squares[anchor]
        for chunk in range(len(least)):
            rows = slice(chunk * CHUNK, (chunk + 1) * CHUNK)
            scores, products, out = rough[rows], cross[a][rows], reach[rows]
            errors = sketch.errors[rows]
            lengths = sketch.lengths[rows]
            squares = sketch.squares[rows]
            nearest = np.float32(np.inf)
            for i in range(len(out)):
                gap = floor - (scores[i] + (errors[i] + lengths[i] * length32))
                span = np.sqrt(larger(zero, (squares[i] + square) - (products[i] + products[i])))
                bound = gap * shrink / (span + extra) if gap > 0 else zero
                out[i] = bound if a == 0 else smaller(bound, out[i])
                nearest = smaller(nearest, out[i])
            least[chunk] = nearest
