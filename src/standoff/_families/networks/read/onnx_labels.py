"""Reading how an ONNX graph gets from its scores to its own label output."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from standoff._core.errors import Unsupported
from standoff._families.networks.read.onnx_graph import attributes, describe

_SHAPING = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
_IS_ABOVE = {"Greater": True, "GreaterOrEqual": True, "Less": False, "LessOrEqual": False}

_Step = Callable[[np.ndarray], np.ndarray]


class LabelRule(NamedTuple):
    """A decision on some scores, then steps that only rename what was decided."""

    decided: str  # the value that the graph decides on
    scores: str  # the same, or the one column that matters
    axis: int | None  # of an ArgMax
    cut: float | None  # with a cut, the second class is the one above it
    steps: tuple[_Step, ...]
    is_own: bool = False  # a classifier of `ai.onnx.ml` decides, on scores that it does not give

    def classes(self, count: int) -> np.ndarray:
        """Return the label that each of `count` decisions gives."""
        return reduce(lambda labels, step: step(labels), self.steps, np.arange(count))


class Nodes:
    """A graph's nodes, by the values that they make."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self._makers = {name: node for node in graph.node for name in node.output}
        self._stored = {tensor.name: tensor for tensor in graph.initializer}

    def maker(self, name: str, *operators: str) -> Any:
        """Return the node that makes this value, if it is one of these operators."""
        node: Any = self._makers.get(name)
        is_standard = node is not None and node.domain in ("", "ai.onnx", "ai.onnx.ml")
        return node if is_standard and (not operators or node.op_type in operators) else None

    def source(self, name: str, *passed: str) -> str:
        """Follow a value back through Identity and these other operators."""
        while node := self.maker(name, "Identity", *passed):
            name = node.input[0]
        return name

    def needed(self, names: Sequence[str]) -> list[Any]:
        """Return the nodes that these values depend on, in the graph's order."""
        wanted, needed = set(names), []
        for node in reversed(self._graph.node):
            if not wanted.isdisjoint(node.output):
                wanted.update(filter(None, node.input))
                needed.append(node)
        return needed[::-1]

    def constant(self, name: str) -> Any:
        """Return a stored value, or None."""
        from onnx import numpy_helper

        if (name := self.source(name)) in self._stored:
            return numpy_helper.to_array(self._stored[name])
        node = self.maker(name, "Constant")
        return node and attributes(node).get("value")

    def label_rule(self, name: str) -> LabelRule:
        """Follow a label back to the decision that it comes from, or raise `Unsupported`."""
        steps: tuple[_Step, ...] = ()
        while node := self.maker(name := self.source(name, *_SHAPING)):
            if rule := self._decision(node, name):
                return rule._replace(steps=rule.steps + steps)
            name, step = self._renaming(node)
            steps = step, *steps
        raise Unsupported("a label that does not come from the network's scores")

    def _decision(self, node: Any, name: str) -> LabelRule | None:
        if node.op_type.endswith("Classifier") and name in node.output[:-1]:
            scores = node.output[1]
            return LabelRule(scores, scores, -1, None, (class_names(node).take,), True)
        options, constants = attributes(node), [*map(self.constant, node.input)]
        if node.op_type == "ArgMax":
            scores, axis = self.source(node.input[0]), options.get("axis", 0)
            if axis in (1, -1) and (second := self.second_of_two(scores)):
                return LabelRule(scores, second, None, 0.5, ())
            return LabelRule(scores, scores, axis, None, ())
        if node.op_type == "Binarizer":
            scores = self.source(node.input[0])
            return LabelRule(scores, scores, None, options.get("threshold", 0.0), ())
        if node.op_type in _IS_ABOVE and (constants[0] is None) != (constants[1] is None):
            side = int(constants[0] is not None)  # of the scores
            scores, cut = self.source(node.input[side]), constants[1 - side]
            if cut.size == 1:
                above = int(_IS_ABOVE[node.op_type] != side)
                return LabelRule(scores, scores, None, cut.item(), (partial(np.equal, above),))
        return None

    def second_of_two(self, scores: str) -> str | None:
        """Return `p` if the scores are `1 - p` and `p`, of which the second leads past 0.5."""
        pair = self.maker(scores, "Concat")
        if not pair or len(pair.input) != 2 or attributes(pair)["axis"] not in (1, -1):
            return None
        rest = self.maker(pair.input[0], "Sub")
        is_rest = rest and np.array_equal(np.ravel(self.constant(rest.input[0])), [1])
        return pair.input[1] if is_rest and rest.input[1] == pair.input[1] else None

    def _renaming(self, node: Any) -> tuple[str, _Step]:
        """Return the value that a node renames entry by entry, and how."""
        from onnx.helper import tensor_dtype_to_np_dtype

        first, *others = map(self.constant, node.input or [""])
        if node.op_type == "Cast":
            dtype = tensor_dtype_to_np_dtype(attributes(node)["to"])
            if dtype.kind in "biuf":
                return node.input[0], lambda labels: labels.astype(dtype)
        if node.op_type in ("ArrayFeatureExtractor", "Gather") and np.ndim(first) == 1:
            return node.input[1], first.take
        if node.op_type == "Where" and all(k is not None and k.size == 1 for k in others):
            return node.input[0], lambda labels: np.where(labels, *map(np.ravel, others))
        raise Unsupported(f"a label that comes from {describe(node)}")


def class_names(node: Any) -> np.ndarray:
    """Return the classes that a classifier or a ZipMap of `ai.onnx.ml` lists."""
    lists = (own for own in node.attribute if own.name.startswith("classlabels"))
    return np.array([k for own in lists for k in (*own.ints, *map(bytes.decode, own.strings))])
