"""One reader for each kind of step: from the nodes that go in to those that come out.

A reader follows the library's own operations where a tie can matter. It is given the features as
numbers, and the unit roundoff of the narrowest dtype that the step meets.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.interpolate import PPoly
from sklearn import preprocessing

from standoff._core.errors import Unsupported
from standoff._core.roundoff import DOUBLE, SINGLE
from standoff._families.expressions import functions
from standoff._families.expressions.read.builder import Builder
from standoff._preprocess.features import Features
from standoff._preprocess.transformers import through

_QUANTILE_EDGE = 1e-7  # scikit-learn's BOUNDS_THRESHOLD
_REPEATED_KNOTS = "a SplineTransformer whose knots are repeated (use fewer)"


@dataclass(frozen=True)
class Numbers:
    """What a step is given."""

    builder: Builder
    nodes: list[int]
    is_single: bool
    is_sparse: bool
    feeds_trees: bool

    @property
    def unit(self) -> float:
        return SINGLE if self.is_single else DOUBLE

    def each(
        self, nodes: list[int], operation: Callable[[int, int], int], values: Any
    ) -> list[int]:
        """Apply an operation to each node and its own parameter, unless there are none."""
        if values is None:
            return nodes
        b, single = self.builder, self.is_single
        if not np.isfinite(values).all():
            raise Unsupported("a step with a parameter that is not finite")
        constants = (b.single(b.constant(value), single) for value in values)
        return [b.single(operation(x, c), single) for x, c in zip(nodes, constants, strict=True)]

    def clipped(self, nodes: list[int], low: float, high: float) -> list[int]:
        raised = self.each(nodes, self.builder.maximum, np.full(len(nodes), low))
        return self.each(raised, self.builder.minimum, np.full(len(nodes), high))


def _standardised(given: Numbers, nodes: list[int], centre: Any, spread: Any) -> list[int]:
    b = given.builder
    nodes = given.each(nodes, b.subtract, centre)
    if given.is_sparse and spread is not None:  # it multiplies by the reciprocal
        return [
            b.sum([x], [1 / s], relative=4 * given.unit) for x, s in zip(nodes, spread, strict=True)
        ]
    return given.each(nodes, b.divide, spread)


def _standard(step: Any, given: Numbers) -> list[int]:
    centre, spread = step.mean_ if step.with_mean else None, step.scale_ if step.with_std else None
    return _standardised(given, given.nodes, centre, spread)


def _min_max(step: Any, given: Numbers) -> list[int]:
    b = given.builder
    nodes = given.each(given.each(given.nodes, b.multiply, step.scale_), b.add, step.min_)
    return given.clipped(nodes, *step.feature_range) if step.clip else nodes


def _max_abs(step: Any, given: Numbers) -> list[int]:
    nodes = _standardised(given, given.nodes, None, step.scale_)
    return given.clipped(nodes, -1.0, 1.0) if getattr(step, "clip", False) else nodes


def _binarize(step: Any, given: Numbers) -> list[int]:
    b, cut = given.builder, float(step.threshold)
    if given.is_single and float(np.float32(cut)) != cut:
        return [b.above(b.subtract(x, b.single(b.constant(cut))), 0.0) for x in given.nodes]
    return [b.above(x, cut) for x in given.nodes]


def _bins(step: Any, given: Numbers) -> list[int]:
    b, features = given.builder, []
    for x, edges in zip(given.nodes, step.bin_edges_, strict=True):
        x = b.single(x, step.dtype is not None and step.dtype == np.float32)
        cuts, count = np.nextafter(edges[1:-1].astype(float), -np.inf), len(edges) - 1
        tables = [np.arange(count)] if step.encode == "ordinal" else np.eye(count)
        features += [b.steps(x, cuts, table) for table in tables]
    return features


def _polynomial(step: Any, given: Numbers) -> list[int]:
    b, features = given.builder, []
    for powers in step.powers_:
        factors = [b.power(given.nodes[k], int(powers[k])) for k in np.flatnonzero(powers)]
        product, degree = b.all_of(factors), int(powers.sum())
        # Past two factors, the order of the products matters.
        rounded = (
            b.sum([product], [1.0], relative=2 * degree * given.unit) if degree > 2 else product
        )
        features.append(b.single(rounded, given.is_single and degree == 2))
    return features


def _normalise(step: Any, given: Numbers) -> list[int]:
    b, nodes, relative = given.builder, given.nodes, (len(given.nodes) + 4) * given.unit
    if step.norm == "max":
        norm = reduce(b.maximum, map(b.absolute, nodes))
    elif step.norm == "l1":
        norm = b.sum(list(map(b.absolute, nodes)), 1.0, relative=relative)
    else:
        squares = b.sum([b.multiply(x, x) for x in nodes], 1.0, relative=relative)
        # A square can underflow.
        squares = b.maximum(b.sum([squares], [1.0], error=1e-44 * given.is_single), b.constant(0.0))
        norm = b.function(functions.POWER, squares, given.unit, 0.5)
    least = 5e-324 if given.is_sparse else 20 * DOUBLE
    if given.is_single and not given.is_sparse:
        is_large = b.at_least(b.subtract(norm, b.anything(least, 20 * SINGLE)), 0.0)
    else:
        is_large = b.at_least(norm, least)
    divisor = b.where(is_large, norm, b.constant(1.0))
    return [b.single(b.divide(x, divisor), given.is_single) for x in nodes]


def _power(step: Any, given: Numbers) -> list[int]:
    b, unit, features = given.builder, given.unit, []

    def box_cox(log: int, exponent: float) -> int:
        if abs(exponent) < 1e-15:
            return log
        grown = b.function(functions.EXPM1, b.sum([log], [exponent], relative=8 * unit), unit)
        return b.sum([grown], [1 / exponent], relative=8 * unit)

    for x, exponent in zip(given.nodes, step.lambdas_.tolist(), strict=True):
        if step.method == "box-cox":
            b.require(x, 5e-324)
            features.append(box_cox(b.function(functions.LOG, x, unit), exponent))
        else:
            sides = (b.maximum(side, b.constant(0.0)) for side in (x, b.negative(x)))
            above, below = (b.function(functions.LOG1P, side, unit) for side in sides)
            features.append(b.subtract(box_cox(above, exponent), box_cox(below, 2 - exponent)))
    if not step.standardize:
        return features
    return _standardised(given, features, step._scaler.mean_, step._scaler.scale_)


def _quantiles(step: Any, given: Numbers) -> list[int]:
    """The library averages two interpolations, so it jumps on either side of a repeated value."""
    if given.is_sparse:
        raise Unsupported("a QuantileTransformer on sparse rows")
    b, levels, features = given.builder, step.references_, []
    for x, quantiles in zip(given.nodes, step.quantiles_.T.astype(float), strict=True):
        low, high = quantiles[[0, -1]]
        repeated = np.append(quantiles[1:][np.diff(quantiles) == 0], [low, high])
        at = np.unique(
            [*quantiles, *np.nextafter(repeated, np.inf), *np.nextafter(repeated, -np.inf)]
        )
        ranks = (
            np.interp(at, quantiles, levels) - np.interp(-at, -quantiles[::-1], -levels[::-1])
        ) / 2
        if step.output_distribution == "uniform":
            ranks[at == high], ranks[at == low] = 1, 0
        rank = b.polyline(x, np.column_stack([at, np.maximum.accumulate(ranks)]), 0.0)
        rank = b.sum([rank], [1.0], relative=16 * given.unit)
        if step.output_distribution == "normal":
            edge = b.single(b.constant(_QUANTILE_EDGE), given.is_single)
            ends = (b.single(move(x, edge), given.is_single) for move in (b.add, b.subtract))
            rank = b.where(b.above(next(ends), high), b.constant(1.0), rank)
            rank = b.where(
                b.steps(next(ends), [np.nextafter(low, -np.inf)], [1, 0]), b.constant(0.0), rank
            )
            least = 2 * (_QUANTILE_EDGE - np.spacing(1)) - 1
            centred = b.clip(b.sum([rank], [2.0], -1.0), least, -least)
            normal = b.function(functions.ERFINV, centred, given.unit)
            rank = b.sum([normal], [2**0.5], error=1e-8 + given.is_single * 1e-5)
        features.append(rank)
    return features


def _splines(step: Any, given: Numbers) -> list[int]:
    """A spline is its value at the first knot, plus what each piece adds up to the argument."""
    b, degree, way, features = given.builder, step.degree, step.extrapolation, []
    if degree == 0 or (way == "linear" and degree == 1):
        raise Unsupported(f"a SplineTransformer of degree {degree} that extrapolates in this way")
    for x, spline in zip(given.nodes, step.bsplines_, strict=True):
        knots = np.unique(spline.t[degree:-degree])
        if len(knots) < 2 or (way != "constant" and len(knots) < len(spline.t) - 2 * degree):
            raise Unsupported(_REPEATED_KNOTS)
        terms = _spline_terms(given, x, knots, degree, way)
        for basis in range(spline.c.shape[1] - (not step.include_bias)):
            weights, start = _spline_weights(spline, basis, knots, way)
            error = 1e-13 * len(knots) + 64 * given.unit
            value = b.sum(terms, weights, start, error=error, relative=64 * given.unit)
            if given.feeds_trees and way != "periodic":
                # LightGBM cuts at 0, and outside its support a spline is exactly that.
                first, last = spline.t[[basis, basis + degree + 1]]
                inner = knots if way == "constant" else knots[1:-1]
                first = first if first in inner else -np.inf
                last = np.nextafter(last, -np.inf) if last in inner else np.inf
                value = b.where(b.steps(x, [first, last], [0, 1, 0], 1), value, b.constant(0.0))
            if getattr(step, "handle_missing", "") == "zeros":
                value = b.where(b.is_nan(x), b.constant(0.0), value)
            features.append(value)
    return features


def _spline_terms(given: Numbers, x: int, knots: np.ndarray, degree: int, way: str) -> list[int]:
    """Return the powers of how far `x` reaches into each piece; and past the ends, for a line."""
    b, ends = given.builder, knots.copy()
    first, last, zero = map(b.constant, (knots[0], knots[-1], 0.0))
    if way == "error":
        b.require(x, knots[0], knots[-1])
    elif way == "continue":
        ends[[0, -1]] = -np.inf, np.inf
    elif way == "periodic":
        period = knots[-1] - knots[0]
        turns = b.floor(b.divide(b.subtract(x, first), b.constant(period)))
        x = b.sum([x, turns], [1.0, -period], relative=4 * given.unit)
    pieces = zip(knots, pairwise(ends), strict=False)
    offsets = [b.subtract(b.clip(x, *own), b.constant(knot)) for knot, own in pieces]
    terms = [b.power(offset, power) for offset in offsets for power in range(degree, 0, -1)]
    if way == "linear":
        terms += [b.minimum(b.subtract(x, first), zero), b.maximum(b.subtract(x, last), zero)]
    return terms


def _spline_weights(spline: Any, basis: int, knots: np.ndarray, way: str) -> tuple[Any, float]:
    """Return one basis function's weight on each term, and its value at the first knot."""
    poly = PPoly.from_spline((spline.t, spline.c[:, basis], spline.k))
    pieces = poly.c[:, poly.x.searchsorted(knots[:-1], "right") - 1]
    at_first, at_last = spline(knots[[0, -1]])[:, basis]
    reached = [np.polyval(c, width) for c, width in zip(pieces.T, np.diff(knots), strict=True)]
    if not np.allclose([at_first, *reached], [*pieces[-1], at_last], 0, 1e-13):  # it jumps
        raise Unsupported(_REPEATED_KNOTS)
    slopes = spline(knots[[0, -1]], 1)[:, basis] if way == "linear" else []
    return np.append(pieces[:-1].T, slopes), float(pieces[-1, 0])


def linear_map(step: Any, given: Numbers) -> list[int]:
    """Any other step that is read at all is affine."""
    count = len(given.nodes)
    same = sparse.csc_array(sparse.eye_array(count + 1, count))
    features = Features(
        matrix=same,
        sizes=same,
        lookups={},
        ends=np.tile([[-np.inf], [np.inf]], count),
        numbers_count=count,
        narrow=given.is_single,
        single=given.is_single,
    )
    inputs = through([step], features).finished(np.dtype(float), False)
    return given.builder.affine(given.nodes, inputs)


# Each of these raises on an infinity, and on NaN unless its tags say otherwise.
READERS: dict[type, Callable[[Any, Numbers], list[int]]] = {
    preprocessing.Binarizer: _binarize,
    preprocessing.KBinsDiscretizer: _bins,
    preprocessing.MaxAbsScaler: _max_abs,
    preprocessing.MinMaxScaler: _min_max,
    preprocessing.Normalizer: _normalise,
    preprocessing.PolynomialFeatures: _polynomial,
    preprocessing.PowerTransformer: _power,
    preprocessing.QuantileTransformer: _quantiles,
    preprocessing.RobustScaler: lambda step, given: _standardised(
        given, given.nodes, step.center_, step.scale_
    ),
    preprocessing.SplineTransformer: _splines,
    preprocessing.StandardScaler: _standard,
}
