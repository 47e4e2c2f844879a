"""Readers for one-vs-all and all-vs-all votes among linear classifiers."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from sklearn.neighbors import NearestCentroid

from standoff._core.errors import Unsupported
from standoff._core.family import Form
from standoff._core.registry import is_plug_in
from standoff._families.composite.cutoffs import CUT_OFFS, Read, at_threshold, has_plain_score
from standoff._families.linear.decision_rule import DecisionRule
from standoff._families.linear.form import LinearModel
from standoff._families.linear.read.weights import mapped_scores
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.steps import innermost, require_input_kept


def read_one_vs_rest(model: Any, preprocess: Preprocessing, read: Read) -> Form:
    require_input_kept(model)
    if len(model.estimators_) == 1:
        member = model.estimators_[0]
        scored = hasattr(member, "decision_function")
        method, cut = ("decision_function", 0.0) if scored else ("predict_proba", 0.5)
        form = at_threshold(member, preprocess, read, cut, method, ties_to_last=False)
        return replace(form, classes=model.classes_)
    members = _members(model, preprocess, read)
    leads = np.kron(np.eye(len(members)), [-1, 1])
    return mapped_scores(
        _stacked(members, model.classes_), leads, DecisionRule(classes=len(members))
    )


def read_one_vs_one(model: Any, preprocess: Preprocessing, read: Read) -> Form:
    require_input_kept(model)
    if getattr(model, "pairwise_indices_", None) is not None:
        raise Unsupported("a precomputed kernel")
    if len(model.estimators_) == 1:
        # With a score, the vote is not enough: the sum of the two is cut at 0.
        member = model.estimators_[0]
        if hasattr(member, "decision_function") and _parts_from_its_score(member):
            raise Unsupported(f"a OneVsOneClassifier around {type(innermost(member)).__name__}")
        return replace(read(member, preprocess), classes=model.classes_)
    members, decision_rule = (
        _members(model, preprocess, read),
        DecisionRule.one_vs_one(len(model.classes_), True),
    )
    form = _stacked(members, model.classes_)
    # A pair's second class is the one that its member gives a tie to.
    leads = np.kron(np.eye(len(members)), [1, -1])
    if not members[0].decision_rule.ties_to_last:
        decision_rule, leads = (
            replace(decision_rule, pairs=decision_rule.pairs[:, ::-1].copy()),
            -leads,
        )
    if len({member.decision_rule.ties_to_last for member in members}) > 1:
        form = replace(form, lattice_step=0.0)  # no one rule decides a tie
    return mapped_scores(form, decision_rule.scores_from_pairs() @ leads, decision_rule)


def _parts_from_its_score(model: Any) -> bool:
    """Say whether a model's label can differ from the sign of its `decision_function`."""
    last = innermost(model)
    return isinstance(last, (*CUT_OFFS, NearestCentroid)) or is_plug_in(last)


def _members(model: Any, preprocess: Preprocessing, read: Read) -> list[LinearModel]:
    name, members = type(model).__name__, []
    for member in model.estimators_:
        form = read(member, preprocess)
        if not (isinstance(form, LinearModel) and has_plain_score(member)):
            raise Unsupported(f"a {name} around {type(innermost(member)).__name__}")
        members.append(form)
    for form in members:
        ends = [form.inputs.floor, form.inputs.ceiling]
        if not np.array_equal(ends, [members[0].inputs.floor, members[0].inputs.ceiling]):
            raise Unsupported(f"a {name} whose members clip their inputs differently")
    return members


def _stacked(members: list[LinearModel], classes: np.ndarray) -> LinearModel:
    unreadable = reduce(np.logical_or, (form.inputs.unreadable for form in members))
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(form, name) for form in members])
        for name in ("slopes", "intercepts", "errors", "error_offset")
    }
    return replace(
        members[0],
        inputs=replace(members[0].inputs, unreadable=unreadable),
        lattice_step=min(form.lattice_step for form in members),
        single=any(form.single for form in members),
        classes=classes,
        **arrays,
    )
