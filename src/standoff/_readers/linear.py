"""Readers for the classifiers whose scores are linear in their features."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.table import dense
from standoff._forms.election import Election
from standoff._forms.linear import Linear, grain_of
from standoff._readers.pipeline import Front
from standoff._readers.weights import Weights, behind, confirmed, mixed, require_no_half

ONE_SCORE = [[0], [1]]  # for two classes: the first scores 0


def read_coefficients(model: Any, front: Front) -> Linear:
    require_no_half(front, model.coef_.dtype)
    weights = Weights.of(model.coef_, model.intercept_)
    form = confirmed(behind(front, weights, model.classes_), front, model.decision_function)
    return mixed(form, ONE_SCORE, form.election) if len(weights.slopes) == 1 else form.named()


def read_counts(model: Any, front: Front) -> Linear:
    """Multinomial naive Bayes, or complement naive Bayes, which has no prior."""
    prior = 0.0 if hasattr(model, "feature_all_") else model.class_log_prior_
    form = behind(front, Weights.of(model.feature_log_prob_, prior), model.classes_)
    return confirmed(form, front, model.predict_joint_log_proba).named()


def read_linear_kernel(model: Any, front: Front) -> Linear:
    duals, vectors = pair_duals(model), model.support_vectors_
    entries = vectors.data if sparse.issparse(vectors) else vectors
    weights = Weights.of(duals @ vectors, model.intercept_)
    # The library goes through the support vectors, not through their sum.
    weights = replace(
        weights,
        sizes=abs(duals) @ abs(vectors),
        terms=2 * sum(vectors.shape),
        grain=min(grain_of(duals) * grain_of(entries), grain_of(model.intercept_)),
    )
    form = confirmed(behind(front, weights, model.classes_), front, pair_scores(model))
    return mixed(form, *pair_election(model))


def pair_duals(model: Any) -> np.ndarray:
    """Return each support vector's weight in each of an `SVC`'s scores."""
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


def pair_scores(model: Any) -> Any:
    pairwise = copy(model)
    pairwise.decision_function_shape = "ovo"
    return pairwise.decision_function


def pair_election(model: Any) -> tuple[Any, Election]:
    """Return how an `SVC`'s scores are mixed, and how they then elect."""
    if len(model.classes_) == 2:
        return ONE_SCORE, Election(classes=2, ties_to_last=True)
    election = Election.of_pairs(len(model.classes_), ranked=bool(model.break_ties))
    return election.from_duels(), election
