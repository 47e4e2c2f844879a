"""Turning stored rows and a metric into affine scores, with the rounding of docs/rounding.md."""

from typing import Any, TypedDict

import numpy as np
from scipy import sparse

from standoff._core.errors import Unsupported
from standoff._core.roundoff import DOUBLE, LARGEST, SINGLE
from standoff._families.neighbors.form import Rounding
from standoff._families.neighbors.read.metrics import COSINE, Metric
from standoff._search.vectors import squared_lengths


class Scores(TypedDict):
    slopes: Any
    shift: np.ndarray
    origin: np.ndarray
    intercepts: np.ndarray
    lengths: np.ndarray
    extent: float
    rounding: Rounding


def affine_scores(points: Any, metric: Metric, bonus: np.ndarray | float = 0.0) -> Scores:
    """Return scores that rank the rows by `bonus - distance^2 / 2`, or by cosine."""
    if metric.order == COSINE:
        return _cosine_scores(points, metric)
    count, width = points.shape
    plain = metric.matrix is None and bool((metric.units == 1).all())
    if sparse.issparse(points) and not plain:
        points = points.toarray()
    zero = np.zeros(width)
    # Any origin is right. One amid the data keeps our own sums precise when they lie far from 0.
    origin = zero if sparse.issparse(points) else np.median(points[:: 1 + count // 64], axis=0)
    squares = squared_lengths(points, origin)
    extent = float(np.sqrt(squares.max()))
    _refuse_enormous(extent + np.abs(origin).max())
    slopes, shift, half_squares = points, origin, squares / 2
    if not plain:
        centred = points - origin
        slopes = centred * metric.units**2 if metric.matrix is None else centred @ metric.matrix
        shift, half_squares = zero, np.einsum("ij,ij->i", slopes, centred) / 2
        squares = squared_lengths(centred * metric.units, zero)

    mixing = float(np.abs(metric.correlation).sum(axis=1).max())
    unit = (width + 8) * DOUBLE * mixing
    centred_share = (5 if plain else 10) * unit  # three for us; the rest for a sum of differences
    rows, constant, quadratic = centred_share * squares, 0.0, centred_share
    if metric.search == "ball_tree":
        constant, quadratic = 10 * unit * squares.max(), quadratic + 6 * unit
        constant += 9 * metric.floor**2 / unit  # its radii can underflow
    offset = float(np.linalg.norm(origin * metric.units)) if metric.expands else 0.0
    rows = rows + metric.expands * unit * (np.sqrt(squares) + offset) ** 2
    rounding = Rounding(
        rows=rows + (2 * unit * np.abs(bonus) + metric.floor**2),
        units=metric.units,
        constant=constant + unit * offset**2,
        linear=2 * unit * offset,
        quadratic=quadratic + metric.expands * unit,
        relative=metric.single * 5 * SINGLE,
        metric=metric.matrix,
        single=metric.single,
    )
    return Scores(
        slopes=slopes,
        shift=shift,
        origin=origin,
        intercepts=bonus - half_squares,
        lengths=mixing * np.sqrt(squares) * (1 + 1e-9),
        extent=extent or 1.0,
        rounding=rounding,
    )


def cosine_errors(points: Any, single: bool) -> tuple[float, float]:
    """Bound the error of a cosine: the row's own part, and a factor that all rows share.

    The first is from the row's length, the product and the subtraction from 1. Zeros add up
    exactly, so only the row's other entries count. The second is from the input's length.
    """
    width, unit = points.shape[1], SINGLE if single else DOUBLE
    entries = np.diff(points.indptr) if sparse.issparse(points) else np.count_nonzero(points, 1)
    compounding = (2 * width + 16) * unit
    if compounding > 0.5:
        raise Unsupported(f"the metric 'cosine' on {width} columns of float32 (pass X as float64)")
    unit *= 1.01 / (1 - compounding)
    ours = 4 * (width + 8) * DOUBLE
    return float((1.5 * entries.max() + 12) * unit + ours), (width / 2 + 4) * unit


def row_lengths(points: Any) -> np.ndarray:
    """Return the lengths that cosine divides by."""
    lengths = np.sqrt(squared_lengths(points, np.zeros(points.shape[1])))
    if lengths.max() > 1e15 or ((lengths < 1e-5) & (abs(points).sum(axis=1) > 0)).any():
        # The library leaves very short rows as they are, and overflows on long float32 ones.
        raise Unsupported("the metric 'cosine' on rows shorter than 1e-5 or longer than 1e15")
    return lengths


def _cosine_scores(points: Any, metric: Metric) -> Scores:
    count, width = points.shape
    lengths, zero = row_lengths(points), np.zeros(width)
    inverse = np.divide(1, lengths, np.zeros(count), where=lengths > 0)
    slopes = points * inverse[:, None]
    own, shared = cosine_errors(points, metric.single)
    # A shared factor keeps the order, but for ties among cosines that it pushes past 1 or -1.
    # Those are within `own + shared` of each other, and each of the two rows bears half.
    precision = max(own, (own + shared) / 2)
    rounding = Rounding(
        rows=np.zeros(count),
        units=metric.units,
        # An input under ten ulps long is not normalised, so its cosines vanish beside the 1.
        constant=4 * (SINGLE if metric.single else DOUBLE),
        linear=precision,
        single=metric.single,
    )
    return Scores(
        slopes=slopes.tocsr() if sparse.issparse(slopes) else slopes,
        shift=zero,
        origin=zero,
        intercepts=np.zeros(count),
        lengths=np.full(count, 1 + 1e-9),
        extent=float(np.median(lengths)) or 1.0,
        rounding=rounding,
    )


def _refuse_enormous(size: float) -> None:
    if not size < LARGEST:
        raise Unsupported(f"training values beyond {LARGEST:g}")
