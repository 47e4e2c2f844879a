"""Readers for one-vs-all and all-vs-all votes among linear classifiers."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from sklearn.neighbors import NearestCentroid

from standoff._core.errors import Unsupported
from standoff._forms import Form
from standoff._forms.election import Election
from standoff._forms.linear import Linear
from standoff._readers.cutoffs import CUT_OFFS, Read, at_threshold, has_plain_score
from standoff._readers.pipeline import Front
from standoff._readers.steps import innermost
from standoff._readers.weights import mixed


def read_one_vs_rest(model: Any, front: Front, read: Read) -> Form:
    if len(model.estimators_) == 1:
        member = model.estimators_[0]
        scored = hasattr(member, "decision_function")
        method, cut = ("decision_function", 0.0) if scored else ("predict_proba", 0.5)
        form = at_threshold(member, front, read, cut, method, ties_to_last=False)
        return replace(form, classes=model.classes_)
    members = _members(model, front, read)
    leads = np.kron(np.eye(len(members)), [-1, 1])
    return mixed(_stacked(members, model.classes_), leads, Election(classes=len(members)))


def read_one_vs_one(model: Any, front: Front, read: Read) -> Form:
    if getattr(model, "pairwise_indices_", None) is not None:
        raise Unsupported("a precomputed kernel")
    if len(model.estimators_) == 1:
        # With a score, the vote is not enough: the sum of the two is cut at 0.
        member = model.estimators_[0]
        if hasattr(member, "decision_function") and _parts_from_its_score(member):
            raise Unsupported(f"a OneVsOneClassifier around {type(innermost(member)).__name__}")
        return replace(read(member, front), classes=model.classes_)
    members, election = _members(model, front, read), Election.of_pairs(len(model.classes_), True)
    form = _stacked(members, model.classes_)
    # A duel's second class is the one that its member gives a tie to.
    leads = np.kron(np.eye(len(members)), [1, -1])
    if not members[0].election.ties_to_last:
        election, leads = replace(election, duels=election.duels[:, ::-1].copy()), -leads
    if len({member.election.ties_to_last for member in members}) > 1:
        form = replace(form, grain=0.0)  # no one rule decides a tie
    return mixed(form, election.from_duels() @ leads, election)


def _parts_from_its_score(model: Any) -> bool:
    """Say whether a model's label can differ from the sign of its `decision_function`."""
    return isinstance(innermost(model), (*CUT_OFFS, NearestCentroid))


def _members(model: Any, front: Front, read: Read) -> list[Linear]:
    name, members = type(model).__name__, []
    for member in model.estimators_:
        form = read(member, front)
        if not (isinstance(form, Linear) and has_plain_score(member)):
            raise Unsupported(f"a {name} around {type(innermost(member)).__name__}")
        members.append(form)
    for form in members:
        ends = [form.inputs.floor, form.inputs.ceiling]
        if not np.array_equal(ends, [members[0].inputs.floor, members[0].inputs.ceiling]):
            raise Unsupported(f"a {name} whose members clip their inputs differently")
    return members


def _stacked(members: list[Linear], classes: np.ndarray) -> Linear:
    unreadable = reduce(np.logical_or, (form.inputs.unreadable for form in members))
    arrays: dict[str, Any] = {
        name: np.concatenate([getattr(form, name) for form in members])
        for name in ("slopes", "intercepts", "errors", "error_offset")
    }
    return replace(
        members[0],
        inputs=replace(members[0].inputs, unreadable=unreadable),
        grain=min(form.grain for form in members),
        single=any(form.single for form in members),
        classes=classes,
        **arrays,
    )
