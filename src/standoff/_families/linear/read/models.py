"""Readers for the classifiers whose scores are linear in their features."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from standoff._domains.table import dense
from standoff._families.linear.decision_rule import DecisionRule
from standoff._families.linear.form import LinearModel, lattice_step_of
from standoff._families.linear.read.weights import (
    Weights,
    compose,
    mapped_scores,
    require_no_half,
    with_scores_compared,
)
from standoff._preprocess.pipeline import Preprocessing

ONE_SCORE = [[0], [1]]  # for two classes: the first scores 0


def read_coefficients(model: Any, preprocess: Preprocessing) -> LinearModel:
    require_no_half(preprocess, model.coef_.dtype)
    weights = Weights.of(model.coef_, model.intercept_)
    form = compose(preprocess, weights, model.classes_)
    with_scores_compared(form, preprocess, model.decision_function)
    if len(weights.slopes) == 1:
        return mapped_scores(form, ONE_SCORE, form.decision_rule)
    return form.named()


def read_counts(model: Any, preprocess: Preprocessing) -> LinearModel:
    """Multinomial naive Bayes, or complement naive Bayes, which has no prior."""
    prior = 0.0 if hasattr(model, "feature_all_") else model.class_log_prior_
    form = compose(preprocess, Weights.of(model.feature_log_prob_, prior), model.classes_)
    return with_scores_compared(form, preprocess, model.predict_joint_log_proba).named()


def read_linear_kernel(model: Any, preprocess: Preprocessing) -> LinearModel:
    duals, vectors = pair_duals(model), model.support_vectors_
    entries = vectors.data if sparse.issparse(vectors) else vectors
    weights = Weights.of(duals @ vectors, model.intercept_)
    # The library goes through the support vectors, not through their sum.
    step = min(lattice_step_of(duals) * lattice_step_of(entries), lattice_step_of(model.intercept_))
    sizes, terms = abs(duals) @ abs(vectors), 2 * sum(vectors.shape)
    weights = replace(weights, sizes=sizes, terms=terms, lattice_step=step)
    form = with_scores_compared(
        compose(preprocess, weights, model.classes_), preprocess, pair_scores(model)
    )
    return mapped_scores(form, *pair_decision_rule(model))


def pair_duals(model: Any) -> np.ndarray:
    """Return each support vector's dual coefficient in each one-vs-one classifier."""
    duals, count = dense(model.dual_coef_), len(model.classes_)
    if count == 2:
        return duals
    owners = np.repeat(np.arange(count), model.n_support_)
    return np.array(
        [
            duals[second - 1] * (owners == first) + duals[first] * (owners == second)
            for first, second in zip(*np.triu_indices(count, 1), strict=True)
        ]
    )


def pair_scores(model: Any) -> Callable[[np.ndarray], np.ndarray]:
    pairwise = copy(model)
    pairwise.decision_function_shape = "ovo"
    return pairwise.decision_function


def pair_decision_rule(model: Any) -> tuple[ArrayLike, DecisionRule]:
    """Return the linear map from an `SVC`'s scores to its decision rule's, and that rule."""
    if len(model.classes_) == 2:
        return ONE_SCORE, DecisionRule(classes=2, ties_to_last=True)
    decision_rule = DecisionRule.one_vs_one(len(model.classes_), ranked=bool(model.break_ties))
    return decision_rule.scores_from_pairs(), decision_rule
