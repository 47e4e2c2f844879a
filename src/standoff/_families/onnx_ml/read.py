"""From an ONNX model for tables to the form of its head, behind its steps."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit, softmax

from standoff._core.errors import MISREAD, Unsupported
from standoff._core.family import Form
from standoff._core.roundoff import SINGLE
from standoff._domains.space import Categories, Space
from standoff._families.linear.plain import Linear
from standoff._families.networks.read.perceptron import read_perceptron
from standoff._families.onnx_ml import operators
from standoff._families.onnx_ml.heads import Dense, Head, Member, Trees, head_of
from standoff._families.onnx_ml.inputs import whole_range
from standoff._families.onnx_ml.model import OnnxTable
from standoff._families.onnx_ml.steps import Front
from standoff._families.onnx_ml.votes import Votes
from standoff._families.trees.form import EVERY_CLASS
from standoff._families.trees.read.aggregation import Sum
from standoff._families.trees.read.compose import column_steps, compose
from standoff._families.trees.read.native import with_neighbours
from standoff._families.trees.read.nodes import Nodes, RawTree
from standoff._preprocess.pipeline import Preprocessing
from standoff._preprocess.probes import require_agreement

_PROBES = 64
_LINK_ERROR = 64 * SINGLE  # of a probability
_LINKS: dict[str | None, Callable[[np.ndarray], np.ndarray]] = {
    "": lambda raw: raw,
    "sigmoid": expit,
    "softmax": lambda raw: softmax(raw, axis=1),
}


class _Decision(NamedTuple):
    """The label is the largest raw score, once `cut` is added to the first."""

    cut: float = 0.0
    slack: float = 0.0  # a margin up to this may be lost on the way to the label
    is_by_last: bool = False  # the first of two scores counts as 0

    def applied(self, raw: np.ndarray) -> np.ndarray:
        first = np.arange(raw.shape[1]) == 0
        return np.where(first, self.cut + raw * (not self.is_by_last), raw)


class _OnWholeNumbers(Preprocessing):
    """Probes an input of integers only at those."""

    dtypes: list[np.dtype]

    def probes(self, unreadable: np.ndarray) -> np.ndarray:
        points = super().probes(unreadable)
        for k, column in enumerate(self.space.table.numeric.tolist()):
            if self.dtypes[column].kind in "biu":
                points[:, k] = np.rint(points[:, k]).clip(*whole_range(self.dtypes[column]))
        return points


def read_onnx_table(
    model: OnnxTable, space: Space, as_given: Callable[..., Any], threshold: float | None
) -> Form:
    head, cut, is_raw = _head(model)
    if not hasattr(model, "classes_"):
        raise Unsupported("a label that does not name each class once")
    model.session.require_plain_kernels()
    names = [m.features for m in head.members] if isinstance(head, Trees) else [head.features]
    front = Front(model.graph_steps, model.session.proto, model.inputs, list(dict.fromkeys(names)))
    preprocess = _OnWholeNumbers([front], space, as_given)
    preprocess.dtypes = model.inputs.dtypes
    decision = _decision(head, cut if threshold is None else threshold, is_raw)
    if isinstance(head, Trees):
        form, points, raw = _trees(model, head, decision, preprocess, front.is_double)
    else:
        form, points, raw = _dense(model, head, decision, preprocess)
    rows = as_given(points, np.zeros(len(points), int))
    _require_same_answers(model, head, decision if threshold is None else None, rows, raw)
    return form


def onnx_categories(model: OnnxTable) -> dict[int, Categories]:
    """Return the columns that are encoded, and those that trees only compare with some codes."""
    if not model.inputs.width:
        return {}
    listed: dict[int, list[np.ndarray]] = {}
    ordered = set(model.graph_steps.computed_on)
    with suppress(Unsupported):
        head = _head(model)[0] if _tests_equality(model) else None
        for features, forest, _ in head.members if isinstance(head, Trees) else ():
            origins = model.graph_steps.origins(model.graph_steps.value(features).entries)
            columns = origins[forest.feature.clip(0, len(origins) - 1)]
            ordered.update(columns[(forest.mode > 0) & (forest.mode < operators.EQUAL)].tolist())
            for node, codes in forest.members.items():
                listed.setdefault(int(columns[node]), []).append(codes)
    coded = {
        column: Categories(with_neighbours(codes.astype(int)).astype(object))
        for column, own in listed.items()
        if column not in ordered and ((codes := np.concatenate(own)) % 1 == 0).all()
    }
    return coded | model.graph_steps.categories


def _tests_equality(model: OnnxTable) -> bool:
    lists = (own for node in model.session.proto.graph.node for own in node.attribute)
    modes = {mode for own in lists if own.name == "nodes_modes" for mode in own.strings}
    return bool(modes & {b"BRANCH_EQ", b"BRANCH_NEQ"})


def _head(model: OnnxTable) -> tuple[Any, float | None, bool]:
    """Return the head, any cut on its scores, and whether the label is its operator's own."""
    nodes = model.session.nodes
    if not model.labels_itself:
        return head_of(nodes, str(model.output)), None, False
    rule = nodes.label_rule(str(model.output))
    if rule.axis not in (None, 1, -1):
        raise Unsupported("an ArgMax that is not over all the scores of a row")
    return head_of(nodes, rule.scores), rule.cut, rule.is_own


def _decision(head: Head, cut: float | None, is_raw: bool) -> _Decision:
    if is_raw:
        return _Decision(head.cut)
    # Separate sigmoids reach 1 together, so the largest need not be that of the largest raw score.
    if head.link is None or (head.link == "sigmoid" and cut is None and not head.is_pair):
        raise Unsupported("the way in which this ONNX graph turns its scores into probabilities")
    if cut is None:
        is_exact = head.link == "" and not head.cut
        return _Decision(head.cut, 0.0 if is_exact else 8 * _LINK_ERROR)
    if head.link == "":
        return _Decision(cut, 4 * SINGLE * abs(cut) + 1e-44, True)
    with np.errstate(all="ignore"):
        logits = logit(cut + np.array([-1, 0, 1]) * _LINK_ERROR)
    if not np.isfinite(logits).all():
        raise Unsupported(f"a threshold of {cut:g}, which only rounding reaches")
    return _Decision(float(logits[1]), float(np.ptp(logits)), head.link == "sigmoid")


def _trees(
    model: OnnxTable, head: Trees, decision: _Decision, preprocess: Preprocessing, is_double: bool
) -> tuple[Form, np.ndarray, np.ndarray]:
    """Return the form, some probe rows, and their raw scores."""
    steps, first, width = column_steps(preprocess), {}, 0
    for name in dict.fromkeys(member.features for member in head.members):
        first[name], width = width, width + model.graph_steps.value(name).entries.size
    trees = [
        tree
        for member in head.members
        for tree in _raw_trees(member, first[member.features], is_double)
    ]
    nodes = Nodes.of(trees, width)
    nodes = nodes if is_double else nodes.on_float32()
    outputs = np.full(len(trees), 1 if nodes.values.shape[1] == 1 else EVERY_CLASS)
    points = steps.probes(steps.inputs.unreadable)[:_PROBES]
    raw = Sum(outputs=outputs, base=head.base).evaluate(nodes, nodes.leaves(steps.features(points)))

    if decision.is_by_last and nodes.values.shape[1] == 2:
        nodes, outputs = replace(nodes, values=nodes.values[:, 1:]), np.ones_like(outputs)
    elif nodes.values.shape[1] > 2 and (scored := _scored_classes(nodes)) is not None:
        nodes, outputs = replace(nodes, values=nodes.values.sum(axis=1, keepdims=True)), scored
    base = decision.applied(head.base[None] * head.scale)[0] / head.scale
    summed = {"outputs": outputs, "base": base, "precision": SINGLE}
    is_vote = not (decision.slack or head.base.any() or is_double) and len(set(outputs)) == 1
    aggregation: Sum
    is_vote &= head.scale == 1 or len(trees) > 1
    if is_vote and (nodes.values.shape[1] > 1 or len(base) == 2):
        is_serial = model.session.is_serial and len(head.members) == 1
        aggregation = Votes(**summed, is_serial=is_serial)
    else:
        aggregation = Sum(**summed, link_error=decision.slack / head.scale)
    return compose(nodes, aggregation, steps, model.classes_), points, raw[0] * head.scale


def _scored_classes(nodes: Nodes) -> np.ndarray | None:
    """Return the one class that each tree scores, as in boosting, or None if any scores more."""
    scores = np.zeros((len(nodes.roots), nodes.values.shape[1]), bool)
    np.logical_or.at(scores, nodes.tree, nodes.values != 0)
    is_boosted = scores.sum(axis=1).max() == 1 and nodes.values.min() < 0
    return scores.argmax(axis=1) if is_boosted else None


def _raw_trees(member: Member, first_feature: int, is_double: bool) -> list[RawTree]:
    """Put every comparison as `x <= threshold`, for features of the operator's own dtype."""
    forest, dtype = member.forest, np.float64 if is_double else np.float32
    mode, threshold = forest.mode, forest.threshold
    if (threshold != (narrow := threshold.astype(dtype)))[mode != operators.LEAF].any():
        raise Unsupported("ONNX thresholds that are NaN, or wider than their features")
    is_strict = np.isin(mode, (operators.UNDER, operators.AT_LEAST))
    if (is_strict & (threshold == -np.inf)).any():
        raise Unsupported("an ONNX threshold of minus infinity")
    with np.errstate(over="ignore"):
        threshold = np.where(is_strict, np.nextafter(narrow, dtype(-np.inf)), narrow)
    is_turned = np.isin(mode, (operators.ABOVE, operators.AT_LEAST, operators.UNEQUAL))
    left = np.where(is_turned, forest.if_false, forest.if_true)
    right = np.where(is_turned, forest.if_true, forest.if_false)
    missing_is_true = forest.missing_is_true | (mode == operators.UNEQUAL)
    parts = np.where(mode == operators.LEAF, -1, left), right, forest.feature + first_feature
    arrays = *parts, threshold, missing_is_true == is_turned, member.values
    sets: list[dict[int, np.ndarray]] = [{} for _ in forest.starts]
    for node, codes in forest.members.items():
        tree = int(forest.starts.searchsorted(node, "right")) - 1
        sets[tree][node - int(forest.starts[tree])] = codes
    return [
        RawTree._make([*(array[start:end] for array in arrays), False, own])
        for (start, end), own in zip(pairwise(forest.starts.tolist()), sets, strict=False)
    ]


def _dense(
    model: OnnxTable, head: Dense, decision: _Decision, preprocess: Preprocessing
) -> tuple[Form, np.ndarray, np.ndarray]:
    """Return the form, some probe rows, and their raw scores."""
    (points, features), classes = preprocess.probed, model.classes_
    identity = np.eye(features.shape[1], dtype=np.float32), np.zeros(features.shape[1], np.float32)
    layers = head.layers or [identity]
    if layers[0][0].shape[0] != features.shape[1] or max(len(layers[-1][1]), 2) != len(classes):
        raise Unsupported("ONNX weights that do not match their features or classes")

    def raw_scores(features: np.ndarray) -> np.ndarray:
        bend = {"relu": lambda x: x.clip(0), "logistic": expit, "tanh": np.tanh}.get(
            head.activation
        )
        for depth, (weights, bias) in enumerate(layers):
            features = (
                bend(features) if depth and bend else features.astype(float)
            ) @ weights + bias
        return features if features.shape[1] > 1 else np.hstack([0 * features, features])

    weights, bias = layers[-1]
    if decision.is_by_last:
        weights, bias = weights[:, -1:], bias[-1:]
    form: Any
    if len(layers) == 1:
        form = Linear(weights.T, bias, classes).compose(preprocess)
    elif len(classes) == 2 and len(bias) == 2:
        raise Unsupported("an ONNX network with two outputs for two classes, behind encoders")
    else:
        perceptron = SimpleNamespace(
            coefs_=[*(layer[0] for layer in layers[:-1]), weights],
            intercepts_=[*(layer[1] for layer in layers[:-1]), bias],
            activation=head.activation,
            out_activation_="logistic" if len(bias) == 1 else "softmax",
            n_outputs_=len(bias),
            classes_=classes,
            predict_proba=lambda features: softmax(raw_scores(features), axis=1),
        )
        form = read_perceptron(perceptron, preprocess)
    if decision.cut or decision.slack:
        form = _with_slack(form, decision)
    return form, points, raw_scores(features)


def _with_slack(form: Any, decision: _Decision) -> Any:
    if len(form.classes) == 2 or not hasattr(form, "error_offset"):
        return form.cut_at(decision.cut, decision.slack, False, 1.0)
    return replace(form, error_offset=form.error_offset + decision.slack).named()


def _require_same_answers(
    model: OnnxTable, head: Head, decision: _Decision | None, rows: Any, raw: np.ndarray
) -> None:
    """Compare our reading with the runtime on some rows, since another release may differ.

    With no `decision`, the prediction is a cut on the scores, which are compared instead.
    """
    allowed = 1e-3 * (1 + abs(raw).max(axis=1))
    try:
        real = model.predict(rows) if decision else model.decision_function(rows)[:, -1]
    except Exception as error:
        raise Unsupported(f"a model that raised {error!r} on rows like these") from None
    if raw.shape[1] != len(model.classes_):
        raise Unsupported(MISREAD)
    if decision is None:
        return require_agreement(_LINKS[head.link](raw)[:, -1], real, allowed)
    ours = decision.applied(raw)
    own = np.where(real[:, None] == model.classes_, ours, -np.inf).max(axis=1)
    require_agreement(own, ours.max(axis=1), allowed)
