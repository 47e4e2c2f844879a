"""Readers for scikit-learn's neighbour and centroid models, and for our (k, l) rule."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from standoff._core.errors import StandoffError, Unsupported
from standoff._core.family import Form
from standoff._core.fingerprint import fingerprint
from standoff._core.labels import with_label
from standoff._core.roundoff import DOUBLE, SINGLE
from standoff._families.neighbors.form import COSINE, KnnModel
from standoff._families.neighbors.read.forms import knn_form, minkowski_form
from standoff._families.neighbors.read.metrics import Metric, read_metric
from standoff._families.neighbors.read.settings import n_neighbors_of, outlier_labels, radius_of
from standoff._families.neighbors.read.sparse_rows import require_plain_inputs, stored_rows
from standoff._preprocess.links import Affine, Levels
from standoff._preprocess.outputs import OutputMap
from standoff._preprocess.pipeline import Preprocessing
from standoff._search.task import UNKNOWN


def read_knn(model: Any, preprocess: Preprocessing) -> Form:
    k, inputs = n_neighbors_of(model), preprocess.inputs
    metric, weighted = read_metric(model, inputs), _is_weighted(model) and k > 1
    is_flat = metric.order in (2, COSINE) and not weighted
    points, labels = _training_points(model, preprocess, metric, is_flat)
    return knn_form(inputs, points, labels, model.classes_, metric, k, weighted=weighted)


def read_knn_regressor(model: Any, preprocess: Preprocessing, column: int) -> Form:
    """One neighbour's value is stated by its rank, which leaves no tie with the edge of a band."""
    k, inputs, classes = n_neighbors_of(model), preprocess.inputs, np.arange(3)
    metric, weighted = read_metric(model, inputs), _is_weighted(model)
    points, stored = _stored_points(model, preprocess, metric), np.asarray(model._y)
    if len(stored) != points.shape[0]:
        raise StandoffError("The model's stored values do not match its rows. Fit it again.")
    if (
        stored.dtype.kind not in "biuf"
        or stored.dtype == np.float16
        or not (abs(stored) < 2.0**53 if stored.dtype.kind != "f" else abs(stored) < 1e30).all()
    ):
        raise Unsupported("target values that are enormous, or neither float32 nor float64")
    values = stored.reshape(len(stored), -1)[:, column].astype(float)
    unit, labels = (
        SINGLE if stored.dtype == np.float32 or metric.single else DOUBLE,
        np.zeros(len(values), np.int32),
    )
    form: Any
    if k > 1:
        form = minkowski_form(inputs, points, labels, classes, metric, k=k, weighted=weighted)
        form = replace(form, output_map=OutputMap(), mean_error=4 * (k + 4) * unit)
    else:
        levels, values = np.unique(values, return_inverse=True)
        steps: tuple[Any, ...] = (Levels(levels), *[Affine(unit=unit)] * weighted)
        form = replace(
            knn_form(inputs, points, labels, classes, metric, 1), output_map=OutputMap(steps)
        )
    name = fingerprint(form.fingerprint, stored.astype(float))
    return cast(Form, replace(form, values=1.0 * values, labels=labels + UNKNOWN, fingerprint=name))


def read_kl_neighbors(model: Any, preprocess: Preprocessing) -> Form:
    form = read_knn(model.neighbors_, preprocess)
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


def read_radius_neighbors(model: Any, preprocess: Preprocessing) -> Form:
    radius, inputs = radius_of(model), preprocess.inputs
    metric, weighted = read_metric(model, inputs), _is_weighted(model)
    points, labels = _training_points(model, preprocess, metric)
    classes, positions = model.classes_, set()
    for label in outlier_labels(model):
        if label not in classes.tolist():
            classes = with_label(classes, label)
        positions.add(classes.tolist().index(label))
    outliers = tuple(sorted(positions))
    return minkowski_form(
        inputs, points, labels, classes, metric, weighted=weighted, radius=radius, outliers=outliers
    )


def read_centroids(model: Any, preprocess: Preprocessing) -> Form:
    """Read `NearestCentroid` as 1-NN. With unequal priors it standardises, and adds their logs."""
    euclidean = model.metric == "euclidean"
    require_plain_inputs(preprocess, any_order=euclidean)
    points, priors = stored_rows(model.centroids_), model.class_prior_
    labels, units = np.arange(len(points), dtype=np.int32), np.ones(points.shape[1])
    equal_priors, log_priors = np.isclose(priors, 1 / len(points)).all(), 0.0
    if not (euclidean or (model.metric == "manhattan" and equal_priors)):
        raise Unsupported(f"NearestCentroid with the metric {model.metric!r} and these priors")
    if not equal_priors:
        spread = np.asarray(model.within_class_std_dev_, np.float64)
        if not (priors.min() > 0 and ((spread == 0) | (abs(np.log10(spread + 1e-300)) < 30)).all()):
            raise Unsupported("NearestCentroid with a prior of zero or an extreme spread")
        units = np.divide(1, spread, units, where=spread != 0)
        log_priors = np.log(priors).astype(np.float64)
    metric = Metric(order=2 if euclidean else 1, units=units, expands=euclidean)
    return knn_form(
        preprocess.inputs, points, labels, model.classes_, metric, 1, log_priors=log_priors
    )


def _is_weighted(model: Any) -> bool:
    if callable(model.weights):
        raise Unsupported("callable weights")
    return bool(model.weights == "distance")


def _stored_points(
    model: Any, preprocess: Preprocessing, metric: Metric, may_be_single: bool = False
) -> Any:
    if metric.search == "brute":
        require_plain_inputs(preprocess, metric.any_order)
        return stored_rows(model._fit_X, metric.any_order, may_be_single)
    # A tree may hold its own copy of the points, and then that copy is what it searches.
    return stored_rows(model._tree.data)


def _training_points(
    model: Any, preprocess: Preprocessing, metric: Metric, may_be_single: bool = False
) -> tuple[Any, np.ndarray]:
    points, labels = _stored_points(model, preprocess, metric, may_be_single), np.asarray(model._y)
    if labels.shape != points.shape[:1] or labels.min() < 0 or labels.max() >= len(model.classes_):
        raise StandoffError("The model's stored labels do not match its rows. Fit it again.")
    return points, labels.astype(np.int32)
