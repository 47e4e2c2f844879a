"""Reading back from a graph's prediction to its features: what scores it, and how they are cut.

Raw scores have a column for each class. A single one is the second of two, beside a first of 0.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from standoff._core.errors import Unsupported
from standoff._families.networks.read.onnx_graph import attributes, describe
from standoff._families.networks.read.onnx_labels import Nodes, class_names
from standoff._families.onnx_ml.operators import LEAF, Forest, coefficients_of, forest_of

_LINKS = {"NONE": "", "LOGISTIC": "sigmoid", "SOFTMAX": "softmax"}
_ACTIVATIONS = {"Relu": "relu", "Sigmoid": "logistic", "Tanh": "tanh"}
_MOST_MEMBERS = 1 << 14


class Member(NamedTuple):
    features: str
    forest: Forest
    values: np.ndarray  # by node: (nodes, 1) for a single score, or (nodes, classes)


@dataclass(frozen=True, eq=False, kw_only=True)
class Head:
    """The graph's scores are `link(raw)`. Its operator's own label cuts the raw margin at `cut`."""

    link: str | None  # "", "sigmoid" or "softmax"; None for any other function
    cut: float = 0.0
    is_pair: bool = False  # there are two scores, which are linked from `-s` and `s`

    @property
    def sums_to_one(self) -> bool:
        return self.link == "softmax" or (self.link == "sigmoid" and self.is_pair)


@dataclass(frozen=True, eq=False, kw_only=True)
class Trees(Head):
    """The raw scores are `base` plus the members' leaves, all times `scale`."""

    members: list[Member]
    base: np.ndarray
    scale: float = 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Dense(Head):
    """Layers of weights and biases, with one activation between them. With none, the features."""

    features: str
    layers: list[tuple[np.ndarray, np.ndarray]]
    activation: str = "identity"


def head_of(nodes: Nodes, scores: str) -> Head:
    """Return the head that makes these scores, or raise `Unsupported`."""
    try:
        return _head(nodes, _plain(nodes, scores))
    except (AttributeError, IndexError, KeyError, RecursionError, TypeError, ValueError):
        raise Unsupported("the way in which this ONNX graph combines its scores") from None


def _plain(nodes: Nodes, name: str) -> str:
    """Follow scores back through what leaves them as they are."""
    while cast := nodes.maker(name := nodes.source(name, "ZipMap"), "Cast"):
        is_classifier = nodes.maker(nodes.source(cast.input[0]), *_CLASSIFIERS)
        if attributes(cast)["to"] not in (1, 11) or not is_classifier:
            break
        name = cast.input[0]
    return name


def _head(nodes: Nodes, name: str) -> Head:
    node = nodes.maker(name)
    operator = node.op_type if node else ""
    if operator in _CLASSIFIERS and name == node.output[1]:
        return _CLASSIFIERS[operator](node)
    if operator == "Normalizer":
        head = _head(nodes, _plain(nodes, node.input[0]))
        keeps = attributes(node).get("norm") == "L1" and head.sums_to_one
        return head if keeps else replace(head, link=None)
    if second := nodes.second_of_two(name):
        head = _head(nodes, nodes.source(second))
        return replace(head, link=head.link if head.link == "sigmoid" else None, is_pair=True)
    if operator == "Sigmoid" or (operator == "Softmax" and attributes(node).get("axis", 1) != 0):
        return replace(_dense(nodes, node.input[0]), link=operator.lower())
    if operator == "Div" and (power := nodes.maker(node.input[0], "Exp")):
        _require_total(nodes, node.input[1], node.input[0])
        return replace(_sum_of_trees(nodes, power.input[0]), link="softmax")
    before = {each.op_type for each in nodes.needed([name])}
    if "TreeEnsembleClassifier" in before:
        return _sum_of_trees(nodes, name)
    if "LinearClassifier" in before:
        raise Unsupported(f"linear models that are followed by {describe(node)}")
    return _dense(nodes, name)


def _linear(node: Any) -> Dense:
    weights, intercepts = coefficients_of(node)
    link = _LINKS.get(attributes(node).get("post_transform", "NONE"))
    # What it makes of a single score differs between releases.
    link = link if len(weights) > 1 else None
    is_pair = len(weights) == 2 and not (weights.sum(axis=0).any() or intercepts.sum())
    layers = [(weights.T, intercepts)]
    return Dense(link=link, is_pair=is_pair, features=node.input[0], layers=layers)


def _dense(nodes: Nodes, name: str) -> Dense:
    """With no activation, the whole way from the columns is one affine map."""
    layers, activations, start = [], set[str](), name
    while True:
        bias = nodes.maker(nodes.source(name), "Add")
        product = bias and nodes.maker(bias.input[0], "MatMul")
        parts = [nodes.constant(node.input[1]) for node in (product, bias) if product]
        if not parts or any(part is None for part in parts):
            break
        layers.append((parts[0], np.broadcast_to(parts[1], (1, parts[0].shape[1]))[0]))
        if not (node := nodes.maker(nodes.source(product.input[0]), *_ACTIVATIONS)):
            if len(activations) != 1:
                break
            activation, features = activations.pop(), product.input[0]
            return Dense(link="", features=features, layers=layers[::-1], activation=activation)
        name = node.input[0]
        activations.add(_ACTIVATIONS[node.op_type])
    return Dense(link="", features=start, layers=[])


def _ensemble(node: Any) -> Trees:
    """The rules for two classes are onnxruntime's, since the standard has none."""
    named = (own.s.decode() for own in node.attribute if own.name == "post_transform")
    forest, transform = forest_of(node), next(named, "NONE")
    link, values = _LINKS.get(transform), np.zeros((len(forest.mode), forest.outputs))
    counts = np.zeros(values.shape, np.int8)
    values[forest.node, forest.output], counts[forest.node, forest.output] = forest.weight, 1
    if counts.sum() < len(forest.weight) or counts[forest.mode != LEAF].any():
        raise Unsupported(
            "an ONNX tree with two weights for one class at a leaf, or one at a split"
        )
    base, cut = forest.base, 0.0
    if forest.outputs > 2:
        # A class for which a row meets no weight cannot win.
        lacking = np.add.reduceat(forest.is_reached[:, None] > counts, forest.starts[:-1]) > 0
        if not len(base) and lacking.all(axis=0).any():
            raise Unsupported("ONNX trees that leave a class with no score")
        base = base if len(base) else np.zeros(forest.outputs)
    elif len(base) < 2 and not forest.output.any():
        if forest.weight.min() >= 0 and transform != "NONE":
            raise Unsupported("boosted ONNX trees with no negative leaf, which runtimes cut at 0.5")
        values, base, cut = values[:, :1], np.append(0.0, base.sum()), 0.5 * (values.min() >= 0)
        link = None if link == "softmax" else link
    elif not len(base) and not values.sum(axis=1).any() and _has_plain_labels(node):
        values, base, link = values[:, 1:], np.zeros(2), None if link == "softmax" else link
    else:
        raise Unsupported("ONNX trees for two classes, with a weight or a base value for each")
    members = [Member(node.input[0], forest, values)]
    return Trees(link=link, cut=cut, is_pair=forest.outputs == 2, members=members, base=base)


def _has_plain_labels(node: Any) -> bool:
    """With weights for both of two classes, the runtime gives 0 and 1 for any numbers."""
    return class_names(node).dtype.kind == "U" or class_names(node).tolist() == [0, 1]


_CLASSIFIERS: dict[str, Any] = {"LinearClassifier": _linear, "TreeEnsembleClassifier": _ensemble}


def _sum_of_trees(nodes: Nodes, name: str) -> Trees:
    """Read bagging and AdaBoost, which have an operator for each tree."""
    node, scale = nodes.maker(nodes.source(name)), 1.0
    while node.op_type in ("Mul", "Div"):
        factor = nodes.constant(node.input[1]).item()
        scale *= factor if node.op_type == "Mul" else 1 / factor
        node = nodes.maker(nodes.source(node.input[0]))
    if node.op_type == "ReduceMean":
        own, stack = attributes(node), nodes.maker(node.input[0], "Concat")
        axes = own["axes"] if "axes" in own else nodes.constant(node.input[1])
        if (list(axes), own.get("keepdims"), attributes(stack)["axis"]) != ([0], 0, 0):
            raise ValueError
        layers = [nodes.maker(part, "Reshape") for part in stack.input]
        if any(nodes.constant(layer.input[1])[:2].tolist() != [1, -1] for layer in layers):
            raise ValueError
        terms, scale = [layer.input[0] for layer in layers], scale / len(layers)
    elif node.op_type == "Sum":
        terms = list(node.input)
    else:
        raise Unsupported(f"trees that are followed by {describe(node)}")
    if not (1e-20 < scale < 1e20 and len(terms) <= _MOST_MEMBERS):
        raise ValueError
    members = [_member(nodes, term) for term in terms]
    (classes,) = {member.values.shape[1] for member in members}
    return Trees(link="", members=members, base=np.zeros(classes), scale=scale)


def _member(nodes: Nodes, name: str) -> Member:
    """Return one tree, with what the steps after it make of each leaf."""
    node = nodes.maker(name := _plain(nodes, name))
    if node.op_type == "Mul":
        member = _member(nodes, node.input[0])
        weight = nodes.constant(node.input[1])
        return member._replace(values=member.values.astype(weight.dtype) * weight.reshape(()))
    if node.op_type == "Where":  # a vote for the likeliest class
        equal = nodes.maker(node.input[0], "Equal")
        best = nodes.maker(equal.input[0], "ArgMax")
        member, ones = _member(nodes, best.input[0]), nodes.maker(node.input[1], "ConstantOfShape")
        classes = np.arange(member.values.shape[1])
        is_plain = attributes(best) in ({"axis": 1}, {"axis": 1, "keepdims": 1})
        if not is_plain or nodes.constant(equal.input[1]).tolist() != [classes.tolist()]:
            raise ValueError
        vote, rest = attributes(ones)["value"].item(), nodes.constant(node.input[2]).item()
        wins = member.values.argmax(axis=1)[:, None] == classes
        return member._replace(values=np.where(wins, vote, rest))
    if node.op_type != "TreeEnsembleClassifier" or name != node.output[1]:
        raise Unsupported(f"an ensemble whose members end in {describe(node)}")
    tree = _ensemble(node)
    (member,), values = tree.members, tree.members[0].values.astype(np.float32)
    is_share = tree.link == "" and not tree.base.any() and (values.shape[1] > 1 or tree.cut)
    if not is_share or len(member.forest.starts) > 2:
        raise Unsupported("an ONNX ensemble of ensembles")
    return member._replace(
        values=values if values.shape[1] > 1 else np.hstack([1 - values, values])
    )


def _require_total(nodes: Nodes, name: str, powers: str) -> None:
    """Match the sum of a softmax that is written out. skl2onnx adds 1 to it, where it is under 1.

    That keeps the order of the classes. Of two, whose scores are opposite, it is never so small.
    """
    guarded = nodes.maker(name, "Add")
    total = nodes.maker(nodes.source(guarded.input[0] if guarded else name, "Reshape"), "ReduceSum")
    own = attributes(total)
    axes = own["axes"] if "axes" in own else nodes.constant(total.input[1])
    if total.input[0] != powers or list(axes) != [1]:
        raise ValueError
    if guarded:
        test = nodes.maker(nodes.maker(guarded.input[1], "Cast").input[0], "Equal")
        whole = nodes.maker(test.input[0], "Cast")
        if whole.input[0] != guarded.input[0] or nodes.constant(test.input[1]).any():
            raise ValueError
