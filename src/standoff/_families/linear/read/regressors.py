"""Readers for the regressors whose raw score is linear in their features."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import linear_model, svm

from standoff._core.errors import Unsupported
from standoff._core.roundoff import DOUBLE, SINGLE
from standoff._domains.table import dense
from standoff._families.linear.decision_rule import DecisionRule
from standoff._families.linear.form import LinearModel
from standoff._families.linear.read.models import ONE_SCORE
from standoff._families.linear.read.weights import Weights, compose, mapped_scores, require_no_half
from standoff._preprocess.links import Overflow, link_of
from standoff._preprocess.outputs import OutputMap, predictions
from standoff._preprocess.pipeline import Preprocessing

_NAMES = """
    ARDRegression BayesianRidge ElasticNet ElasticNetCV GammaRegressor HuberRegressor Lars LarsCV
    Lasso LassoCV LassoLars LassoLarsCV LassoLarsIC LinearRegression MultiTaskElasticNet
    MultiTaskElasticNetCV MultiTaskLasso MultiTaskLassoCV OrthogonalMatchingPursuit
    OrthogonalMatchingPursuitCV PassiveAggressiveRegressor PoissonRegressor QuantileRegressor Ridge
    RidgeCV SGDRegressor TheilSenRegressor TweedieRegressor
"""
# Some are gone from later versions of scikit-learn.
REGRESSORS = (
    *(getattr(linear_model, name) for name in _NAMES.split() if hasattr(linear_model, name)),
    *(svm.LinearSVR, svm.SVR, svm.NuSVR),
)


def read_linear_regressor(model: Any, preprocess: Preprocessing, column: int) -> LinearModel:
    weights = _weights(model, preprocess, column)
    form = replace(compose(preprocess, weights, np.arange(2)), lattice_step=0.0)
    unit = SINGLE if form.single else DOUBLE
    link = link_of(model._base_loss, unit) if hasattr(model, "_base_loss") else ()
    overflow = (Overflow(unit),) * form.single
    output_map, space = OutputMap((*overflow, *link)), preprocess.space
    probes, features = preprocess.probed
    points = form.inputs.clip(probes, space.nullable, space.flags)
    output_map.require_agreement(
        points @ form.slopes[0] + form.intercepts[0],
        abs(points) @ form.errors[0] + form.error_offset[0],
        predictions(model, features, column),
    )
    return mapped_scores(replace(form, output_map=output_map), ONE_SCORE, form.decision_rule)


def with_signs(form: LinearModel, signs: np.ndarray) -> LinearModel:
    """Return the form whose classes score these multiples of the raw score."""
    return mapped_scores(form, np.outer(signs, [0, 1]), DecisionRule(classes=len(signs)))


def _weights(model: Any, preprocess: Preprocessing, column: int) -> Weights:
    if type(model) not in (svm.SVR, svm.NuSVR):
        require_no_half(preprocess, model.coef_.dtype)
        slopes = np.atleast_2d(dense(model.coef_))
        return Weights.of(slopes[column], np.resize(model.intercept_, len(slopes))[column])
    if model.kernel != "linear":
        raise Unsupported(f"{type(model).__name__} with a kernel that is not linear")
    # The library goes through the support vectors, not through their sum.
    duals, vectors = dense(model.dual_coef_), model.support_vectors_
    weights = Weights.of(duals @ vectors, model.intercept_)
    return replace(weights, sizes=abs(duals) @ abs(vectors), terms=2 * sum(vectors.shape))
