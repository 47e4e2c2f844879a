"""The settings that a neighbour model's `predict` reads afresh, so that `set_params` changes them.

Brute force with uniform weights has a shortcut, taken or not by the dtype and layout of the input.
It goes by the settings as they are now. Every other path goes by those that `fit` saw.
"""

from numbers import Integral, Real
from typing import Any

import numpy as np

from standoff._core.errors import StandoffError, Unsupported

_WITHOUT_SHORTCUT = ("euclidean", "cosine", "mahalanobis")


def _may_take_shortcut(model: Any) -> bool:
    if model._fit_method != "brute" or model.weights != "uniform":
        return False
    return not (model.metric in _WITHOUT_SHORTCUT or (model.metric == "minkowski" and model.p == 2))


def fitted_metric(model: Any) -> tuple[Any, dict[str, Any]]:
    """Return the name and parameters of the metric, provided that every path uses it."""
    name, parameters = _simplest(model.effective_metric_, model.effective_metric_params_)
    if model.metric == "precomputed":
        raise Unsupported("the metric 'precomputed'")
    if _may_take_shortcut(model):
        # The shortcut takes `p` from the model, even where `metric_params` has its own.
        power = {"p": model.p} if model.metric == "minkowski" else {}
        live_name, live = _simplest(model.metric, {**(model.metric_params or {}), **power})
        same = live_name == name and live.keys() == parameters.keys()
        if not (same and all(np.array_equal(live[key], parameters[key]) for key in live)):
            raise Unsupported(
                "a model whose metric, p or metric_params differ from the metric that it was "
                "fitted with (give p once, and fit it again)"
            )
    return name, parameters


def _simplest(name: Any, parameters: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    given = {key: value for key, value in parameters.items() if value is not None}
    names = {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}
    if name == "minkowski" and given.keys() == {"p"} and given["p"] in names:
        return names[given["p"]], {}
    return name, given


def n_neighbors_of(model: Any) -> int:
    n_neighbors = model.n_neighbors
    if not isinstance(n_neighbors, Integral) or int(n_neighbors) < 1:
        raise StandoffError(
            f"The model has n_neighbors={n_neighbors!r}, so it cannot predict. "
            "Set it to a whole number, 1 or more."
        )
    if n_neighbors > model.n_samples_fit_:
        raise StandoffError(
            f"The model asks for {n_neighbors} neighbours, but was fitted on "
            f"{model.n_samples_fit_} rows. Lower n_neighbors, or fit it on more rows."
        )
    return int(n_neighbors)


def radius_of(model: Any) -> float:
    radius = model.radius
    if not isinstance(radius, Real) or not float(radius) >= 0:
        raise StandoffError(f"The model has radius={radius!r}. Set it to a number, 0 or more.")
    if isinstance(radius, np.generic) and model._fit_method == "brute":
        # Brute force may square it in its own dtype.
        with np.errstate(all="ignore"):
            if float(np.square(radius)) != np.square(float(radius)):
                raise Unsupported(f"a radius of type {radius.dtype} (set it to a Python float)")
    return float(radius)


def outlier_labels(model: Any) -> list[Any]:
    """Return the labels that an input with no point within the radius may get."""
    labels = [] if model.outlier_label_ is None else [model.outlier_label_[0]]
    if _may_take_shortcut(model):
        # The shortcut compares `outlier_label` with the classes' positions, not with the classes.
        labels += [c for at, c in enumerate(model.classes_) if np.any(at == model.outlier_label)]
    return labels
