"""A form from training points and a metric. See docs/methods/rounding.md for its errors."""

from functools import partial
from typing import Any, TypedDict

import numpy as np
from scipy import sparse

from standoff._core.errors import Unsupported
from standoff._core.fingerprint import fingerprint
from standoff._core.roundoff import DOUBLE, LARGEST, SINGLE
from standoff._families.neighbors.form import COSINE, KnnModel, MinkowskiModel, Rounding
from standoff._families.neighbors.read.metrics import Metric
from standoff._families.neighbors.rows import ScaledRows, squared_lengths
from standoff._preprocess.inputs import InputMap
from standoff._search.task import UNKNOWN

_SMALL_SHARE = 1e-3  # far more than float64 sums have in the error of float32 sums
_LONGEST_COSINE = 1e15


def knn_form(
    inputs: InputMap,
    points: Any,
    labels: np.ndarray,
    classes: np.ndarray,
    metric: Metric,
    k: int,
    *,
    weighted: bool = False,
    log_priors: np.ndarray | float = 0.0,
) -> KnnModel | MinkowskiModel:
    """Return the vote of the `k` nearest points: as a `KnnModel`, if it can be one."""
    if weighted or metric.order not in (2, COSINE):
        return minkowski_form(inputs, points, labels, classes, metric, k=k, weighted=weighted)
    is_cosine = metric.order == COSINE
    scores = _cosine_scores(points, metric) if is_cosine else _scores(points, metric, log_priors)
    is_separable = not (is_cosine or sparse.issparse(points) or np.any(log_priors))
    is_separable = is_separable and metric.matrix is None
    distances = partial(minkowski_form, inputs, points, labels, classes, metric, k=k)
    return KnnModel(
        inputs=inputs,
        **scores,
        limit=_overflow_limit(points, metric, len(classes)),
        labels=labels,
        class_sizes=np.bincount(labels, minlength=len(classes)),
        classes=classes,
        n_neighbors=k,
        ties_to_first=metric.ties_to_first,
        fingerprint=_fingerprint(points, labels, metric, (k, classes.tolist()), log_priors),
        examples=points,
        ranks_by_distance=is_separable,
        read_distances=distances if is_separable else None,
    )


def minkowski_form(
    inputs: InputMap,
    points: Any,
    labels: np.ndarray,
    classes: np.ndarray,
    metric: Metric,
    *,
    k: int = 0,
    weighted: bool = False,
    radius: float = 0.0,
    outliers: tuple[int, ...] = (),
) -> MinkowskiModel:
    width, transform = points.shape[1], metric.units
    _refuse_enormous(max(points.max(), -points.min()))
    error = 4 * (width + 8) * DOUBLE + metric.single * 2.0**-22
    if metric.power not in (1, 2):
        error += 2.0**-43  # `1 / p` is rounded, and a root multiplies that by a logarithm
    if metric.sums_single:
        error += np.expm1(width * SINGLE)
    if metric.order == COSINE:
        _cosine_lengths(points)
        error = sum(_cosine_errors(points, metric))
    elif metric.matrix is not None:
        transform = metric.units[:, None] * np.linalg.cholesky(metric.correlation)
        error *= width / np.linalg.eigvalsh(metric.correlation)[0]
    settings = (k, weighted, radius, *(outliers or [UNKNOWN]), classes.tolist())
    return MinkowskiModel(
        inputs=inputs,
        examples=points,
        order=metric.order,
        transform=transform,
        labels=labels,
        classes=classes,
        n_neighbors=k,
        radius=radius,
        outliers=outliers,
        weighted=weighted,
        ties_to_first=metric.ties_to_first,
        relative_error=float(error),
        cast_error=2 * SINGLE * (metric.is_opaque and metric.single),
        expands=metric.expands,
        limit=_overflow_limit(points, metric, len(classes)),
        power=metric.power,
        underflow=metric.underflow,
        ball_tree=metric.may_use_ball_tree,
        fingerprint=_fingerprint(points, labels, metric, settings),
    )


class _Scores(TypedDict):
    slopes: Any
    shift: np.ndarray
    origin: np.ndarray
    intercepts: np.ndarray
    lengths: np.ndarray
    extent: float
    rounding: Rounding


def _scores(points: Any, metric: Metric, log_priors: np.ndarray | float) -> _Scores:
    """Return affine scores that rank the points by `log_priors - distance^2 / 2`."""
    count, width = points.shape
    plain = metric.matrix is None and bool((metric.units == 1).all())
    if sparse.issparse(points) and not plain:
        points = points.toarray()
    zero = np.zeros(width)
    # Any origin is right. One amid the data keeps our own sums precise when they lie far from 0.
    some = points[:: 1 + count // 64].astype(np.float64)
    origin = zero if sparse.issparse(points) else np.median(some, axis=0)
    squares = squared_lengths(points, origin)
    extent = float(np.sqrt(squares.max()))
    _refuse_enormous(extent + np.abs(origin).max())
    slopes, shift, half_squares = points, origin, squares / 2
    if plain and points.dtype == np.float32:
        slopes = ScaledRows(points, np.ones(count))
    elif not plain:
        centred = points - origin
        slopes = centred * metric.units**2 if metric.matrix is None else centred @ metric.matrix
        shift, half_squares = zero, np.einsum("ij,ij->i", slopes, centred) / 2
        squares = squared_lengths(centred * metric.units, zero)

    row_sum = float(np.abs(metric.correlation).sum(axis=1).max())
    gamma = (width + 8) * DOUBLE * row_sum  # the relative error of one sum of products
    centred_error = (5 if plain else 10) * gamma  # three for us; the rest for a sum of differences
    own, constant, quadratic = centred_error * squares, 0.0, centred_error
    if metric.may_use_ball_tree:
        constant, quadratic = 10 * gamma * squares.max(), quadratic + 6 * gamma
        constant += 9 * metric.underflow**2 / gamma  # its radii can underflow
    # The expanded square is off by this times |p|^2 + |x|^2, and so is a direct sum in float32.
    expansion = metric.expands * gamma + metric.sums_single * float(np.expm1((width + 16) * SINGLE))
    offset = float(np.linalg.norm(origin * metric.units)) if expansion else 0.0
    own = own + expansion * (np.sqrt(squares) + offset) ** 2
    rounding = Rounding(
        points=own + (2 * gamma * np.abs(log_priors) + metric.underflow**2),
        units=metric.units,
        constant=constant + expansion * offset**2,
        linear=2 * expansion * offset,
        quadratic=quadratic + expansion,
        relative=metric.single * 5 * SINGLE,
        metric=metric.matrix,
        single=metric.single,
        own_share=_SMALL_SHARE if metric.sums_single else 1.0,
    )
    return _Scores(
        slopes=slopes,
        shift=shift,
        origin=origin,
        intercepts=log_priors - half_squares,
        lengths=row_sum * np.sqrt(squares) * (1 + 1e-9),
        extent=extent or 1.0,
        rounding=rounding,
    )


def _cosine_scores(points: Any, metric: Metric) -> _Scores:
    """Return the scores `p @ x / |p|`."""
    count, width = points.shape
    lengths, zero = _cosine_lengths(points), np.zeros(width)
    factors = np.divide(1, lengths, np.zeros(count), where=lengths > 0)
    is_single = points.dtype == np.float32
    slopes: Any = ScaledRows(points, factors) if is_single else points * factors[:, None]
    own, shared = _cosine_errors(points, metric)
    rounding = Rounding(
        points=np.zeros(count),
        units=metric.units,
        # An input under ten ulps long is not normalised, so its cosines vanish beside the 1.
        constant=4 * (SINGLE if metric.single else DOUBLE),
        # A shared factor keeps the order, but for ties among cosines that it pushes past 1 or -1.
        # Those are within `own + shared` of each other, and each of the two points bears half.
        linear=max(own, (own + shared) / 2),
        single=metric.single,
        own_share=_SMALL_SHARE if metric.single else 1.0,
    )
    return _Scores(
        slopes=slopes.tocsr() if sparse.issparse(slopes) else slopes,
        shift=zero,
        origin=zero,
        intercepts=np.zeros(count),
        lengths=np.full(count, 1 + 1e-9),
        extent=float(np.median(lengths)) or 1.0,
        rounding=rounding,
    )


def _cosine_errors(points: Any, metric: Metric) -> tuple[float, float]:
    """Bound the error of a cosine: the point's own part, and a factor that all points share.

    The first is from the point's length, the product and the subtraction from 1. Zeros add up
    exactly, so only the point's other entries count. The second is from the input's length.
    """
    width, unit = points.shape[1], SINGLE if metric.single else DOUBLE
    # An opaque search may take the Euclidean distance between unit vectors, over every column.
    roundings = 4 * width + 24 if metric.is_opaque else 1.5 * _most_entries(points) + 12
    compounding = max(2 * width + 16, roundings) * unit
    if compounding > 0.5:
        raise Unsupported(f"the metric 'cosine' on {width} columns of float32 (pass X as float64)")
    unit *= 1.01 / (1 - compounding)
    ours = 4 * (width + 8) * DOUBLE
    return float(roundings * unit + ours), (width / 2 + 4) * unit


def _most_entries(points: Any) -> int:
    """Return the most values in one row that are not zero."""
    if sparse.issparse(points):
        return int(np.diff(points.indptr).max())
    most, step = 0, 1 + (1 << 18) // points.shape[1]
    for at in range(0, len(points), step):
        most = max(most, int(np.count_nonzero(points[at : at + step], axis=1).max()))
        if most == points.shape[1]:
            break
    return most


def _cosine_lengths(points: Any) -> np.ndarray:
    """Return the lengths that a cosine divides by."""
    lengths = np.sqrt(squared_lengths(points, np.zeros(points.shape[1])))
    if lengths.max() > _LONGEST_COSINE or abs(points[np.flatnonzero(lengths < 1e-5)]).sum() > 0:
        # scikit-learn leaves very short rows as they are, and overflows on long float32 ones.
        raise Unsupported("the metric 'cosine' on rows shorter than 1e-5 or longer than 1e15")
    return lengths


def _refuse_enormous(size: float) -> None:
    if not size < LARGEST:
        raise Unsupported(f"training values beyond {LARGEST:g}")


def _overflow_limit(points: Any, metric: Metric, answers: int) -> float:
    """Return how large a feature may be. With one possible answer, an overflow changes nothing."""
    if answers == 1:
        return np.inf
    # Larger values are refused anyway, so most models need no pass over their points.
    largest = _LONGEST_COSINE if metric.order == COSINE else LARGEST
    if metric.limit <= largest and not float(max(points.max(), -points.min())) < metric.limit:
        remedy = "scale the data down" + ", or pass X as float64" * metric.single
        raise Unsupported(
            f"training values beyond {metric.limit:.3g}, whose distances to the power "
            f"{metric.power:g} may overflow ({remedy})"
        )
    return metric.limit


def _fingerprint(
    points: Any,
    labels: np.ndarray,
    metric: Metric,
    settings: tuple[object, ...],
    log_priors: np.ndarray | float = 0.0,
) -> str:
    # Powers and logarithms may round another way on another machine, so they count as float32.
    derived = np.append(metric.units, log_priors).astype(np.float32)
    matrix = np.empty(0) if metric.matrix is None else metric.matrix
    opaque = "opaque, ties to first" if metric.ties_to_first else "opaque"
    settings = (float(metric.order), *settings, *[opaque] * metric.is_opaque)
    return fingerprint(settings, points, labels, matrix, derived)
