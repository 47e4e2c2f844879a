"""One reader for each kind of step: from the features that go in to those that come out."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import decomposition, preprocessing, random_projection
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.neighbors import NeighborhoodComponentsAnalysis

from standoff._core.errors import StandoffError, Unsupported
from standoff._core.registry import Composable, is_plug_in, reader_of, register, register_deferred
from standoff._domains.space import category_key
from standoff._preprocess.affine import Affine
from standoff._preprocess.features import Features, side_by_side
from standoff._preprocess.monotone import MONOTONE
from standoff._preprocess.native_codes import NativeCodes
from standoff._preprocess.steps import ENCODERS, branches, fill_values, flattened, imputed, selected


def through(steps: list[Any], features: Features) -> Features:
    for step in flattened(steps):
        if (parts := branches(step)) is not None:
            features = side_by_side([_branch(features, *part) for part in parts])
        elif (columns := selected(step)) is not None:
            features = features.take(columns)
        else:
            features = _read(step).compose(features)
    return features


def _read(step: Any) -> Composable:
    # LDA is a classifier too, and its entry in the registry is for that.
    if type(step) is LinearDiscriminantAnalysis:
        return _discriminants(step)
    if (reader := reader_of(step)) is None:
        raise Unsupported(f"the step {type(step).__name__}")
    if not isinstance(plain := reader(step), Affine) and is_plug_in(step):
        raise StandoffError(
            f"The reader of {type(step).__name__} returned {plain!r:.80}. For a step, return an "
            "Affine from standoff.forms."
        )
    return plain


def _branch(features: Features, step: Any, columns: Any, weight: Any) -> Features:
    output = through([step], features.take(columns))
    weights = np.broadcast_to(weight, output.count)
    if (weights == 1).all():
        return output
    if weights.dtype.kind != "f" and features.narrow and not output.roundings:
        raise Unsupported("whole transformer_weights on narrow columns, which may overflow")
    return output.times(weights)


def _standardised(features: Features, centre: Any, spread: Any) -> Features:
    features = features if centre is None else features.plus(-centre)
    return features if spread is None else features.times(1 / spread)


def _min_max(step: Any, features: Features) -> Features:
    if step.clip:
        # A column that was constant is given a range of 1.
        span = np.where(step.data_range_ < 10 * np.finfo(step.scale_.dtype).eps, 1, 0)
        low, high = np.array(step.feature_range, step.scale_.dtype)
        scale = (high - low) / np.where(span, 1, step.data_range_)
        shift = low - step.data_min_ * scale
        if not np.array_equal([step.scale_, step.min_], [scale, shift], equal_nan=True):
            raise Unsupported("a scaler that clips to another range than it was fitted for")
        features = _clipped(features, step.data_min_, step.data_max_ + span)
    return features.times(step.scale_).plus(step.min_)


def _max_abs(step: Any, features: Features) -> Features:
    if getattr(step, "clip", False):
        features = _clipped(features, -step.scale_, step.scale_)
    return features.times(1 / step.scale_)


def _clipped(features: Features, floor: np.ndarray, ceiling: np.ndarray) -> Features:
    """Clip features that are copies of the table's numbers."""
    features = features.numbers()
    matrix, ends = features.matrix, features.ends.copy()
    if features.roundings or features.monotone_steps:
        return features.through_monotone(
            "a scaler that clips after another step has changed the numbers"
        )
    columns = np.repeat(np.arange(features.count), np.diff(matrix.indptr))
    free = matrix.indices < features.numbers_count
    if ((matrix.data < floor[columns]) | (matrix.data > ceiling[columns]))[~free].any():
        raise Unsupported("a scaler that clips a category")
    rows, columns = matrix.indices[free], columns[free]
    ends[0, rows] = np.maximum(ends[0, rows], floor[columns])
    ends[1, rows] = np.minimum(ends[1, rows], ceiling[columns])
    return replace(features, ends=ends)


def _principal_components(step: Any, features: Features) -> Features:
    features = _standardised(features, step.mean_, None).times(step.components_.T)
    if not step.whiten:
        return features
    spread = np.sqrt(step.explained_variance_)
    return features.times(1 / spread.clip(np.finfo(spread.dtype).eps))


def _discriminants(step: Any) -> Affine:
    center = step.xbar_ if step.solver == "svd" else None
    return Affine(step.scalings_[:, : step._max_components], center=center)


def _impute(step: Any, features: Features) -> Features:
    mark, fills = step.missing_values, fill_values(step)
    by_nan = mark is pd.NA or mark != mark
    if not by_nan and len(features.lookups) < features.count:
        raise Unsupported(f"an imputer that takes the number {mark!r} for a missing value")
    if step.add_indicator and any(bend.edge > -np.inf for bend in features.monotone_steps):
        raise Unsupported("an imputer that marks the values which another step cannot take")
    matrix, sizes = features.matrix.tocoo(copy=True), features.sizes.tocoo(copy=True)
    offsets, gaps = features.matrix[-1:].toarray()[0], np.isnan(matrix.data)
    flags = sparse.lil_array(matrix.shape)
    flags[matrix.row[gaps], matrix.col[gaps]] = 1
    numbers = np.array(
        [fill if isinstance(fill, int | float) else np.nan for fill in fills.tolist()]
    )
    matrix.data[gaps] = (numbers - offsets)[matrix.col[gaps]]
    gaps = np.isnan(sizes.data)
    sizes.data[gaps] = (abs(numbers) + abs(offsets))[sizes.col[gaps]]
    lookups = dict(features.lookups)
    for j, lookup in features.lookups.items():
        if lookup.values is not None:
            missing = is_missing_mark(lookup.values, mark)
            flags[lookup.coordinates[missing], j] = 1
            lookups[j] = lookup._replace(values=np.where(missing, fills.tolist()[j], lookup.values))
    filled = replace(features, matrix=matrix.tocsc(), sizes=sizes.tocsc(), lookups=lookups)
    parts = [filled.take(imputed(step))]
    if step.add_indicator:
        parts.append(features.holding(flags).take(step.indicator_.features_))
    return side_by_side(parts)


def is_missing_mark(values: np.ndarray, mark: Any) -> np.ndarray:
    """Mark the categories that an imputer with these `missing_values` fills."""
    blanks = [np.nan, pd.NA, None] if mark is pd.NA else [np.nan, pd.NA] if mark != mark else [mark]
    keys = set(map(category_key, blanks))
    return np.array([category_key(value) in keys for value in values], bool)


def encoded_categories(step: Any, columns: list[Any]) -> list[tuple[Any, np.ndarray]]:
    """Ask an encoder what it makes of each column's values, and on which of them it raises."""
    count = max(map(len, columns))
    cells, refused = np.empty((count, len(columns)), object), np.zeros((count, len(columns)), bool)
    for j, (values, known) in enumerate(zip(columns, step.categories_, strict=True)):
        # The library hands on a nullable column's NA as NaN.
        cells[:, j] = [np.nan if v is pd.NA else v for v in np.resize(np.asarray(values), count)]
        if known.dtype.kind in "mM":
            raise Unsupported("an encoder of dates or durations (pass them as text)")
        if getattr(step, "handle_unknown", None) == "error":
            keys = set(map(category_key, known.tolist()))
            refused[:, j] = [category_key(value) not in keys for value in cells[:, j]]
            cells[refused[:, j], j] = known[0]
    with warnings.catch_warnings(action="ignore"):  # of unknown categories, and of column names
        encoded = step.transform(cells)
    encoded = encoded if sparse.issparse(encoded) else np.asarray(encoded, float)
    encoded = sparse.csc_array(encoded, dtype=float)
    widths = getattr(step, "_n_features_outs", [encoded.shape[1] // len(columns)] * len(columns))
    starts = np.cumsum([0, *widths])
    return [
        (encoded[: len(values), starts[j] : starts[j + 1]], refused[: len(values), j])
        for j, values in enumerate(columns)
    ]


def _encode(step: Any, features: Features) -> Features:
    lookups = [features.lookups.get(j) for j in range(features.count)]
    tables = [lookup for lookup in lookups if lookup is not None and lookup.values is not None]
    if len(tables) < features.count:
        raise Unsupported(f"a {type(step).__name__} of numbers that another step has changed")
    parts, blocks = [], encoded_categories(step, [lookup.values for lookup in tables])
    for lookup, (encoded, refused) in zip(tables, blocks, strict=True):
        codes, block = len(lookup.coordinates), encoded.tolil()
        block[np.flatnonzero(refused), : min(block.shape[1], 1)] = np.nan
        places = np.ones(codes), (lookup.coordinates, np.arange(codes))
        placed = sparse.csc_array(places, (features.matrix.shape[0], codes)) @ block.tocsc()
        part = features.holding(placed)
        if type(step) is preprocessing.OrdinalEncoder and not refused.any():
            values = block.toarray()[:, 0].astype(object)  # another encoder may read these
            part = features.holding(placed.shape, {0: lookup._replace(values=values)})
        parts.append(part)
    return replace(side_by_side(parts), single=features.single or _is_single(step))


def _is_single(encoder: Any) -> bool:
    """Say whether a step after this encoder may be handed a type that it computes in float32."""
    dtype = np.dtype(getattr(encoder, "dtype", float))
    return dtype.kind == "f" and dtype.itemsize < 8


for _projection in (
    decomposition.TruncatedSVD,
    NeighborhoodComponentsAnalysis,
    random_projection.GaussianRandomProjection,
    random_projection.SparseRandomProjection,
):
    register(_projection)(lambda step: Affine(step.components_.T))
register(decomposition.FastICA)(
    lambda step: Affine(step.components_.T, center=step.mean_ if step.whiten else None)
)
register_deferred(
    lambda step, features: _standardised(
        features, step.mean_ if step.with_mean else None, step.scale_ if step.with_std else None
    ),
    preprocessing.StandardScaler,
)
register_deferred(
    lambda step, features: _standardised(features, step.center_, step.scale_),
    preprocessing.RobustScaler,
)
register_deferred(_min_max, preprocessing.MinMaxScaler)
register_deferred(_max_abs, preprocessing.MaxAbsScaler)
register_deferred(_principal_components, decomposition.PCA, decomposition.IncrementalPCA)
register_deferred(_impute, SimpleImputer)
register_deferred(_encode, *ENCODERS)
register_deferred(NativeCodes.read, NativeCodes)
for _step, _reader in MONOTONE.items():
    register_deferred(_reader, _step)
