"""The arrays in ONNX-ML's classifiers. onnxruntime follows some of their indices with no check."""

from typing import Any, NamedTuple

import numpy as np

from standoff._core.errors import StandoffError
from standoff._core.tree_indices import tree_fault
from standoff._families.networks.read.onnx_graph import attributes
from standoff._families.networks.read.onnx_labels import class_names

MODES = ("LEAF", "BRANCH_LEQ", "BRANCH_LT", "BRANCH_GT", "BRANCH_GTE", "BRANCH_EQ", "BRANCH_NEQ")
LEAF, AT_MOST, UNDER, ABOVE, AT_LEAST, EQUAL, UNEQUAL = range(len(MODES))

_DEEPEST = 5000  # onnxruntime builds a tree by recursion


class Forest(NamedTuple):
    """The nodes of all the trees of one operator, with children counted from their tree's root."""

    starts: np.ndarray  # of each tree, and then the end
    mode: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    if_true: np.ndarray
    if_false: np.ndarray
    missing_is_true: np.ndarray
    members: dict[int, np.ndarray]  # by node that tests equality: the values that pass
    # By weight.
    node: np.ndarray
    output: np.ndarray
    weight: np.ndarray
    base: np.ndarray
    outputs: int

    @property
    def is_reached(self) -> np.ndarray:
        """Mark the leaves that are a root or a child."""
        roots, splits = np.repeat(self.starts[:-1], np.diff(self.starts)), self.mode != LEAF
        children = (np.stack([self.if_true, self.if_false]) + roots)[:, splits]
        return np.isin(np.arange(len(roots)), np.append(children, self.starts)) & ~splits


def require_sound_operators(proto: Any) -> None:
    for place, node in enumerate(proto.graph.node):
        try:
            if node.op_type in ("TreeEnsembleClassifier", "TreeEnsembleRegressor"):
                forest_of(node)
            elif node.op_type == "LinearClassifier":
                coefficients_of(node)
        except (KeyError, TypeError, ValueError) as fault:
            cause = f"it lacks {fault}" if isinstance(fault, KeyError) else fault
            raise StandoffError(
                f"Node {node.name or place} ({node.op_type}) is damaged: {cause}. Export it again."
            ) from None


def coefficients_of(node: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return a `LinearClassifier`'s weights, with a row for each score, and its intercepts."""
    own = attributes(node)
    weights, intercepts = np.float32(own["coefficients"]), np.float32(own["intercepts"])
    count, classes = np.size(intercepts), len(class_names(node))
    if not count or weights.size % count or classes != max(count, 2):
        raise ValueError("its coefficients, intercepts and classes do not match")
    return weights.reshape(count, -1), np.asarray(intercepts)


def forest_of(node: Any) -> Forest:
    own = attributes(node)
    prefix = "class" if node.op_type == "TreeEnsembleClassifier" else "target"

    def floats(name: str) -> np.ndarray:
        return np.array(own.get(f"{name}_as_tensor", own.get(name, ())), float).ravel()

    tree, number, feature, *children = (
        np.array(own[f"nodes_{name}ids"], np.int64)
        for name in ("tree", "node", "feature", "truenode", "falsenode")
    )
    if (
        not set(own["nodes_modes"])
        <= (codes := {m.encode(): k for k, m in enumerate(MODES)}).keys()
    ):
        raise ValueError("a node's mode is unknown")
    mode, threshold = np.array([codes[m] for m in own["nodes_modes"]]), floats("nodes_values")
    missing = np.array(own.get("nodes_missing_value_tracks_true") or np.zeros(len(tree))) == 1
    places = [np.array(own[f"{prefix}_{name}"], np.int64) for name in ("treeids", "nodeids", "ids")]
    weight, base = floats(f"{prefix}_weights"), floats("base_values")
    by_node = (tree, number, feature, *children, mode, threshold, missing)
    if any(len({len(array) for array in group}) > 1 for group in (by_node, (*places, weight))):
        raise ValueError("its lists differ in length")
    outputs = len(class_names(node)) if prefix == "class" else own["n_targets"]
    is_listed = (places[2] >= 0) & (places[2] < outputs)
    if not is_listed.all() or len(base) not in (0, outputs, outputs == 2) or not len(weight):
        raise ValueError("its weights or base values do not match its classes")

    starts = np.flatnonzero(np.diff(tree, prepend=tree[:1] - 1, append=tree[-1:] + 1))
    index = _Index(tree, number)
    if len(np.unique(tree)) != len(starts) - 1:
        raise ValueError("the nodes of a tree are not together")
    is_leaf = mode == LEAF
    if_true, if_false = (index(tree, np.where(is_leaf, number, child)) for child in children)
    members = _folded(mode, feature, threshold, if_true, if_false, missing)
    roots = np.repeat(starts[:-1], np.diff(starts))
    forest = Forest(
        *(starts, mode, feature, threshold, if_true - roots, if_false - roots, missing, members),
        *(index(*places[:2]), places[2], weight, base, outputs),
    )
    for k in range(len(starts) - 1):
        at = slice(starts[k], starts[k + 1])
        parts = forest.if_true[at], forest.if_false[at], feature[at], mode[at] == LEAF
        if fault := tree_fault(*parts, 1 << 31):
            raise ValueError(f"in tree {k}, {fault}")
    level = starts[:-1]
    for _ in range(_DEEPEST):
        if not len(level := level[mode[level] != LEAF]):
            return forest
        level = np.append(if_true[level], if_false[level])
    raise ValueError(f"a tree is deeper than {_DEEPEST:,}")


class _Index:
    """Finds a node's place by its tree and its own number."""

    def __init__(self, tree: np.ndarray, number: np.ndarray) -> None:
        keys = self._keys(tree, number)
        self._order = keys.argsort()
        self._sorted = keys[self._order]
        if not np.diff(self._sorted).all():
            raise ValueError("two nodes have one number")

    def _keys(self, tree: np.ndarray, number: np.ndarray) -> np.ndarray:
        if ((tree | number) >> 31).any():
            raise ValueError("the number of a tree or of a node is out of range")
        return tree << 31 | number

    def __call__(self, tree: np.ndarray, number: np.ndarray) -> np.ndarray:
        places = self._sorted.searchsorted(keys := self._keys(tree, number))
        if not np.array_equal(np.append(self._sorted, -1)[places], keys):
            raise ValueError("it names a node that it lacks")
        return self._order[places]


def _folded(
    mode: np.ndarray,
    feature: np.ndarray,
    threshold: np.ndarray,
    if_true: np.ndarray,
    if_false: np.ndarray,
    missing: np.ndarray,
) -> dict[int, np.ndarray]:
    """Join each chain of equalities that share their true child, as a set of categories is written.

    The arrays are changed: the chain's other nodes become leaves that nothing reaches.
    """
    members = {}
    for k in np.flatnonzero(mode >= EQUAL).tolist():
        values = [threshold[k]]
        while mode[k] == mode[j := if_false[k]] == EQUAL and j != k and if_true[j] == if_true[k]:
            if feature[j] != feature[k] or j in members:
                break
            values.append(threshold[j])
            mode[j], if_false[k], missing[k] = LEAF, if_false[j], missing[k] | missing[j]
        if mode[k] != LEAF:
            members[k] = np.array(values)
    return members
