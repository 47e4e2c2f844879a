"""Readers for the classifiers that compare an input with stored rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, Unsupported
from standoff._core.family import Form
from standoff._core.fingerprint import fingerprint
from standoff._core.labels import with_label
from standoff._core.roundoff import DOUBLE, LARGEST, SINGLE
from standoff._families.neighbors.form import KnnModel
from standoff._families.neighbors.minkowski import MinkowskiModel
from standoff._families.neighbors.read.metrics import COSINE, Metric, read_metric
from standoff._families.neighbors.read.scores import affine_scores, cosine_errors, row_lengths
from standoff._families.neighbors.read.settings import n_neighbors_of, outlier_labels, radius_of
from standoff._families.neighbors.read.sparse_rows import require_plain_inputs, stored_rows
from standoff._preprocess.inputs import InputMap
from standoff._preprocess.pipeline import Preprocessing
from standoff._search.task import UNKNOWN


def read_k_neighbours(model: Any, preprocess: Preprocessing) -> Form:
    n_neighbors = n_neighbors_of(model)
    metric, weighted = (
        read_metric(model, preprocess.inputs),
        _is_weighted(model) and n_neighbors > 1,
    )
    points, labels = _training_rows(model, preprocess, metric)
    if weighted or metric.order not in (2, COSINE):
        return _shells(
            preprocess.inputs,
            points,
            labels,
            model.classes_,
            metric,
            n_neighbors=n_neighbors,
            weighted=weighted,
        )
    return _ranking(preprocess.inputs, points, labels, model.classes_, metric, n_neighbors)


def read_kl_neighbours(model: Any, preprocess: Preprocessing) -> Form:
    form = read_k_neighbours(model.neighbors_, preprocess)
    if not isinstance(form, KnnModel) or model.neighbors_.weights != "uniform":
        raise Unsupported("a KLNeighborsClassifier whose inner model was changed")
    if model.l not in range(1, form.n_neighbors + 1):
        raise Unsupported(
            f"l={model.l!r} of {form.n_neighbors} neighbours (mend l, and fit it again)"
        )
    return replace(
        form,
        quorum=int(model.l),
        classes=with_label(model.classes_, model.abstain_label_),
        fingerprint=fingerprint((form.fingerprint, int(model.l))),
    )


def read_radius_neighbours(model: Any, preprocess: Preprocessing) -> Form:
    radius = radius_of(model)
    metric, weighted = read_metric(model, preprocess.inputs), _is_weighted(model)
    points, labels = _training_rows(model, preprocess, metric)
    classes, outliers = model.classes_, set()
    for label in outlier_labels(model):
        if label not in classes.tolist():
            classes = with_label(classes, label)
        outliers.add(classes.tolist().index(label))
    return _shells(
        preprocess.inputs,
        points,
        labels,
        classes,
        metric,
        weighted=weighted,
        radius=radius,
        outliers=tuple(sorted(outliers)),
    )


def read_centroids(model: Any, preprocess: Preprocessing) -> Form:
    require_plain_inputs(preprocess, any_order=model.metric == "euclidean")
    points, priors = stored_rows(model.centroids_), model.class_prior_
    labels, units = np.arange(len(points), dtype=np.int32), np.ones(points.shape[1])
    equal_priors = np.isclose(priors, 1 / len(points)).all()
    if model.metric == "manhattan" and equal_priors:
        return _shells(
            preprocess.inputs,
            points,
            labels,
            model.classes_,
            Metric(order=1, units=units),
            n_neighbors=1,
        )
    if model.metric != "euclidean":
        raise Unsupported(f"NearestCentroid with the metric {model.metric!r} and these priors")
    if equal_priors:
        return _ranking(
            preprocess.inputs,
            points,
            labels,
            model.classes_,
            Metric(order=2, units=units, expands=True),
            1,
        )
    spread = np.asarray(model.within_class_std_dev_, np.float64)
    if not (priors.min() > 0 and ((spread == 0) | (abs(np.log10(spread + 1e-300)) < 30)).all()):
        raise Unsupported("NearestCentroid with a prior of zero or an extreme spread")
    metric = Metric(order=2, units=np.divide(1, spread, units, where=spread != 0), expands=True)
    return _ranking(
        preprocess.inputs,
        points,
        labels,
        model.classes_,
        metric,
        1,
        np.log(priors).astype(np.float64),
    )


def _is_weighted(model: Any) -> bool:
    if callable(model.weights):
        raise Unsupported("callable weights")
    return bool(model.weights == "distance")


def _training_rows(model: Any, preprocess: Preprocessing, metric: Metric) -> tuple[Any, np.ndarray]:
    if metric.search == "brute":
        require_plain_inputs(preprocess, metric.any_order)
        points = stored_rows(model._fit_X, metric.any_order)
    else:
        # A tree may hold its own copy of the rows, and then that copy is what it searches.
        points = stored_rows(model._tree.data)
    labels = np.asarray(model._y)
    if labels.shape != points.shape[:1] or labels.min() < 0 or labels.max() >= len(model.classes_):
        raise StandoffError("The model's stored labels do not match its rows. Fit it again.")
    return points, labels.astype(np.int32)


def _name(points: Any, labels: np.ndarray, metric: Metric, *settings: Any, bonus: Any = 0) -> str:
    # Powers and logarithms may round another way on another machine, so they count as float32.
    derived = np.append(metric.units, bonus).astype(np.float32)
    matrix = np.empty(0) if metric.matrix is None else metric.matrix
    return fingerprint((float(metric.order), *settings), points, labels, matrix, derived)


def _limit(points: Any, metric: Metric, answers: int) -> float:
    """Return how large a feature may be. With one possible answer, an overflow changes nothing."""
    if answers == 1:
        return np.inf
    # Values beyond LARGEST are refused anyway, so most models need no pass over their rows.
    if metric.limit < LARGEST and not max(points.max(), -points.min()) < metric.limit:
        remedy = "scale the data down" + ", or pass X as float64" * metric.single
        raise Unsupported(
            f"training values beyond {metric.limit:.3g}, whose distances to the power "
            f"{metric.power:g} may overflow ({remedy})"
        )
    return metric.limit


def _ranking(
    inputs: InputMap,
    points: Any,
    labels: np.ndarray,
    classes: np.ndarray,
    metric: Metric,
    n_neighbors: int,
    bonus: np.ndarray | float = 0.0,
) -> KnnModel:
    return KnnModel(
        inputs=inputs,
        **affine_scores(points, metric, bonus),
        limit=_limit(points, metric, len(classes)),
        labels=labels,
        class_sizes=np.bincount(labels, minlength=len(classes)),
        classes=classes,
        n_neighbors=n_neighbors,
        quorum=1,
        fingerprint=_name(points, labels, metric, n_neighbors, classes.tolist(), bonus=bonus),
        examples=points,
    )


def _shells(
    inputs: InputMap,
    points: Any,
    labels: np.ndarray,
    classes: np.ndarray,
    metric: Metric,
    *,
    n_neighbors: int = 0,
    weighted: bool = False,
    radius: float = 0.0,
    outliers: tuple[int, ...] = (),
) -> MinkowskiModel:
    width, mixing = points.shape[1], metric.units
    if not max(points.max(), -points.min()) < LARGEST:
        raise Unsupported(f"training values beyond {LARGEST:g}")
    precision = 4 * (width + 8) * DOUBLE + metric.single * 2.0**-22
    if metric.power not in (1, 2):
        precision += 2.0**-43  # `1 / p` is rounded, and a root multiplies that by a logarithm
    if metric.sums_single:
        precision += np.expm1(width * SINGLE)
    if metric.order == COSINE:
        row_lengths(points)
        precision = sum(cosine_errors(points, metric.single))
    elif metric.matrix is not None:
        mixing = metric.units[:, None] * np.linalg.cholesky(metric.correlation)
        precision *= width / np.linalg.eigvalsh(metric.correlation)[0]
    return MinkowskiModel(
        inputs=inputs,
        examples=points,
        order=metric.order,
        mixing=mixing,
        labels=labels,
        voters=len(classes),
        classes=classes,
        n_neighbors=n_neighbors,
        radius=radius,
        outliers=outliers,
        weighted=weighted,
        precision=float(precision),
        expands=metric.expands,
        limit=_limit(points, metric, len(classes)),
        power=metric.power,
        floor=metric.floor,
        by_centres=metric.search == "ball_tree",
        fingerprint=_name(
            points,
            labels,
            metric,
            n_neighbors,
            weighted,
            radius,
            *(outliers or [UNKNOWN]),
            classes.tolist(),
        ),
    )
