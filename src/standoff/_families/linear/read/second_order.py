"""Readers for Gaussian naive Bayes, quadratic discriminant analysis and kernel SVMs."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.errors import Unsupported
from standoff._core.family import Form
from standoff._core.fingerprint import fingerprint
from standoff._domains.table import dense
from standoff._families.linear.decision_rule import DecisionRule
from standoff._families.linear.form import GaussianScores, KernelScores, SecondOrderModel
from standoff._families.linear.read.models import (
    pair_decision_rule,
    pair_duals,
    pair_scores,
    read_linear_kernel,
)
from standoff._families.linear.read.weights import require_no_half
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.probes import real_scores, require_agreement

_MOST_TERMS = 1 << 20  # a column of n one-hot categories has n^2


def read_gaussian_bayes(model: Any, preprocess: Preprocessing) -> Form:
    variances, priors = model.var_.astype(float), np.asarray(model.class_prior_)
    _require_spread(variances, priors, model.var_.dtype)
    logs = np.log(2 * np.pi * variances) / 2
    whitenings = [sparse.diags_array(row**-0.5).tocsr() for row in variances]
    form = _gaussians(
        model, preprocess, model.theta_, whitenings, logs, priors, model.predict_joint_log_proba
    )
    return replace(form, separable=_is_column_wise(preprocess))


def _is_column_wise(preprocess: Preprocessing) -> bool:
    """Say whether each feature follows one column at most, and the exact search has the room."""
    positions = preprocess.space.positions
    reached = (abs(preprocess.inputs.matrix) + preprocess.inputs.errors).tocoo()
    columns = np.full(reached.shape[1], -1)
    columns[reached.col] = positions[reached.row]
    terms = np.bincount(positions)[columns[columns >= 0]].sum()
    return bool((columns[reached.col] == positions[reached.row]).all() and terms <= _MOST_TERMS)


def read_quadratic(model: Any, preprocess: Preprocessing) -> Form:
    variances = [np.asarray(s, float) for s in model.scalings_]
    priors = np.asarray(model.priors_)
    _require_spread(np.concatenate(variances), priors, model.scalings_[0].dtype)
    whitenings = [axes * row**-0.5 for axes, row in zip(model.rotations_, variances, strict=True)]
    logs = [np.log(row) / 2 for row in variances]
    return _gaussians(
        model, preprocess, model.means_, whitenings, logs, priors, model._decision_function
    )


def read_support_vectors(model: Any, preprocess: Preprocessing) -> Form:
    kernel = model.kernel if isinstance(model.kernel, str) else "callable"
    if len(model.n_support_) != len(model.classes_):
        raise Unsupported("an SVC fitted with a weight of zero on a whole class")
    if kernel == "linear":
        return read_linear_kernel(model, preprocess)
    known = kernel == "rbf" or (kernel == "poly" and model.degree >= 1)
    if not (known and model._gamma > 0):
        raise Unsupported(f"an SVC with this {kernel} kernel")
    if model.support_vectors_.shape[0] * model.support_vectors_.shape[1] > 1 << 27:
        raise Unsupported("an SVC whose support vectors take more than 1 GB")
    vectors, (score_map, rule) = dense(model.support_vectors_), pair_decision_rule(model)
    origin = vectors.mean(axis=0) * (kernel == "rbf")
    scores = KernelScores(
        vectors=vectors - origin,
        origin=origin,
        duals=pair_duals(model),
        intercepts=np.array(model.intercept_, float),
        gamma=float(model._gamma),
        degree=int(model.degree) * (kernel == "poly"),
        constant=float(model.coef0) * (kernel == "poly"),
    )
    settings = scores.gamma, scores.degree, scores.constant, rule.settings, model.classes_.tolist()
    form = SecondOrderModel(
        inputs=preprocess.inputs,
        scores=scores,
        score_map=np.array(score_map, float),
        decision_rule=rule,
        classes=model.classes_,
        examples=vectors,
        labels=np.repeat(np.arange(len(model.classes_)), model.n_support_),
        fingerprint=fingerprint(settings, vectors, scores.duals, scores.intercepts),
        single=False,
    )
    return _confirmed(form, preprocess, pair_scores(model))


def _require_spread(variances: np.ndarray, priors: np.ndarray, dtype: np.dtype) -> None:
    if not (variances.min() > 1e-100 and variances.max() < 1e100 and priors.min() > 0):
        raise Unsupported("a class with a prior or a variance of zero")
    # Beyond these, float32 squares underflow or overflow, and their error is no longer relative.
    if dtype.itemsize < 8 and not (variances.min() > 1e-30 and variances.max() < 1e30):
        raise Unsupported("a variance too small or too large for float32 (fit on float64 rows)")


def _gaussians(
    model: Any,
    preprocess: Preprocessing,
    means: np.ndarray,
    whitenings: list[np.ndarray | sparse.csr_array],
    logs: Iterable[np.ndarray],
    priors: np.ndarray,
    method: Callable[[Any], Any],
) -> SecondOrderModel:
    require_no_half(preprocess, means.dtype)
    # Parameters in float32 have their roots and logarithms taken in float32, whatever the input.
    single = means.dtype.itemsize < 8
    rounding = (means.shape[1] + 8) * (2.0**-23 * single + 2.0**-50)
    # Given priors keep their own dtype, in which the model takes their logarithm to within 4 ulps.
    # They need not sum to 1, so that logarithm can have either sign.
    log_priors, unit = np.log(priors.astype(float)), float(np.finfo(np.log(priors).dtype).eps)
    prior_sizes = abs(log_priors) * max(1.0, 4 * unit / rounding)
    intercepts = log_priors - [row.sum() for row in logs]
    scores = GaussianScores(
        means=means.astype(float),
        whitenings=whitenings,
        intercepts=intercepts,
        intercept_sizes=1 + prior_sizes + [(abs(row) + 1).sum() for row in logs],
        rounding=rounding,
    )
    form = SecondOrderModel(
        inputs=preprocess.inputs,
        scores=scores,
        score_map=np.eye(len(means)),
        decision_rule=DecisionRule(classes=len(means)),
        classes=model.classes_,
        examples=scores.means,
        labels=np.arange(len(means)),
        fingerprint=fingerprint(model.classes_.tolist(), means, intercepts.astype(np.float32)),
        single=single,
    )
    return _confirmed(form, preprocess, method)


def _confirmed(
    form: SecondOrderModel, preprocess: Preprocessing, method: Callable[[Any], Any]
) -> SecondOrderModel:
    """Compare the scores with the classifier's own."""
    features, scores = dense(preprocess.probed[1]).astype(float), form.scores
    with np.errstate(over="ignore", invalid="ignore"):
        allowed = scores.errors(scores.magnitudes(features), np.zeros(len(features)))
        require_agreement(
            scores.values(features), real_scores(preprocess.probed[1], method), allowed
        )
    return form
