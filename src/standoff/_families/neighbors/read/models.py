"""Readers for scikit-learn's neighbour and centroid classifiers, and for our (k, l) rule."""

from dataclasses import replace
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, Unsupported
from standoff._core.family import Form
from standoff._core.fingerprint import fingerprint
from standoff._core.labels import with_label
from standoff._families.neighbors.form import KnnModel
from standoff._families.neighbors.read.forms import knn_form, minkowski_form
from standoff._families.neighbors.read.metrics import Metric, read_metric
from standoff._families.neighbors.read.settings import n_neighbors_of, outlier_labels, radius_of
from standoff._families.neighbors.read.sparse_rows import require_plain_inputs, stored_rows
from standoff._preprocess.pipeline import Preprocessing


def read_knn(model: Any, preprocess: Preprocessing) -> Form:
    k, inputs = n_neighbors_of(model), preprocess.inputs
    metric, weighted = read_metric(model, inputs), _is_weighted(model) and k > 1
    points, labels = _training_points(model, preprocess, metric)
    return knn_form(inputs, points, labels, model.classes_, metric, k, weighted=weighted)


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


def _training_points(
    model: Any, preprocess: Preprocessing, metric: Metric
) -> tuple[Any, np.ndarray]:
    if metric.search == "brute":
        require_plain_inputs(preprocess, metric.any_order)
        points = stored_rows(model._fit_X, metric.any_order)
    else:
        # A tree may hold its own copy of the points, and then that copy is what it searches.
        points = stored_rows(model._tree.data)
    labels = np.asarray(model._y)
    if labels.shape != points.shape[:1] or labels.min() < 0 or labels.max() >= len(model.classes_):
        raise StandoffError("The model's stored labels do not match its rows. Fit it again.")
    return points, labels.astype(np.int32)
