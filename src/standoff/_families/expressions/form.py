"""A model as a graph of scalar operations. Node `k < width` is coordinate `k` of the `Space`.

A node stands for the float that the model itself computes there: a number, an infinity or NaN. A
blank number is NaN, so the flags of the `Space` are not used. With `x` the operands:

    FREE      a coordinate or a constant: anything in the node's domain
    LOOKUP    `weights[j]`, where `x[j]` is the member of a one-hot group that is 1
    SUM       `weights @ x + constant`, give or take `errors @ |x| + error`
    ADD, MULTIPLY, DIVIDE, MAXIMUM    as in float64, with no error
    SINGLE    anything between the two float32 numbers around `x[0]`
    FLOOR     its floor
    FUNCTION  one of `functions.py`, with the exponent `constant`, give or take the share `error`
    TABLE     the rising polyline through `knots`, give or take `error` within each segment's ends
    WHERE     `x[1]` if `x[0]` is 1, and `x[2]` if it is 0
    ORDER     the operand that comes at the place `constant`, from 0, in rising order
    TREES     a sum of trees, each of whose leaves is a range. Comparisons are trees of one split

A denominator of zero is +0, or has either sign where the `constant` of DIVIDE is 1. Where a node
leaves its domain the model raises, so such a row is no flip.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from standoff._core.structs import read_only, struct
from standoff._domains.followers import Affine
from standoff._domains.rules import Rules
from standoff._preprocess.inputs import InputMap
from standoff._preprocess.outputs import OutputMap
from standoff._search.task import Task

FREE, LOOKUP, SUM, ADD, MULTIPLY, DIVIDE, MAXIMUM, SINGLE, FLOOR = range(9)
FUNCTION, TABLE, WHERE, ORDER, TREES = range(9, 14)

ABOVE_ZERO = 5e-324
_NONE = np.empty(0)


class Forest(NamedTuple):
    """A value goes right if it is above the threshold. Leaf `j` is written `~j`.

    Any sum of one leaf's end from each tree is exact in float64.
    """

    roots: np.ndarray
    children: np.ndarray  # (splits, 2)
    feature: np.ndarray  # a place among the node's operands
    threshold: np.ndarray
    missing_right: np.ndarray
    leaves: np.ndarray  # (leaves, 2): the least and the greatest value

    @classmethod
    def joined(cls, forests: list["Forest"]) -> "Forest":
        whole, pairs = np.empty(0, int), np.empty((0, 2), int)
        parts, splits, leaves = [cls(whole, pairs, whole, _NONE, whole > 0, pairs)], 0, 0
        for own in forests:
            roots, children = (x + np.where(x < 0, -leaves, splits) for x in own[:2])
            parts.append(own._replace(roots=roots, children=children))
            splits, leaves = splits + len(own.feature), leaves + len(own.leaves)
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def reached(self) -> "Forest":
        """Return the same trees, without the splits that no root leads to."""
        kept, nodes = np.zeros(len(self.feature), bool), self.roots
        while len(nodes := nodes[nodes >= 0]):
            kept[nodes], nodes = True, self.children[nodes].ravel()
        places = np.append(np.cumsum(kept) - 1, 0)
        roots, children = (
            np.where(links < 0, links, places[links.clip(-1)])
            for links in (self.roots, self.children[kept])
        )
        feature, threshold, missing_right = (part[kept] for part in self[2:5])
        return Forest(roots, children, feature, threshold, missing_right, self.leaves)


class Node(NamedTuple):
    op: int
    operands: tuple[int, ...] = ()
    weights: np.ndarray = _NONE
    errors: np.ndarray = _NONE
    constant: float = 0.0
    error: float = 0.0
    function: int = 0
    knots: np.ndarray = np.empty((0, 2))
    forest: Forest | None = None
    # The domain.
    floor: float = -np.inf
    ceiling: float = np.inf
    takes_nan: bool = True


@struct
class Graph:
    """The nodes, for kernels. Node `i` owns `starts[i]:starts[i + 1]` of the operands."""

    width: int
    op: np.ndarray
    starts: np.ndarray
    operand: np.ndarray
    weight: np.ndarray
    term_error: np.ndarray
    constant: np.ndarray
    error: np.ndarray
    function: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray
    takes_nan: np.ndarray
    knot_starts: np.ndarray
    knots: np.ndarray
    tree_starts: np.ndarray
    roots: np.ndarray
    children: np.ndarray
    feature: np.ndarray  # a node
    threshold: np.ndarray
    after: np.ndarray  # the next float
    missing_right: np.ndarray
    leaves: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class ExpressionGraph:
    """Class `c` beats class `j` where the node `margins[c, j]` is at least `needed[c, j]`.

    The label beats every other class, unless a margin is NaN: then it may be any.
    """

    method: ClassVar = "expressions"
    norms: ClassVar = ("l2", "l1", "linf", "l0")
    closes: ClassVar = True
    examples: ClassVar = None
    labels: ClassVar = np.empty(0, int)

    nodes: tuple[Node, ...]  # each comes after its operands
    margins: np.ndarray
    needed: np.ndarray
    inputs: InputMap  # only for what the model cannot take
    classes: np.ndarray
    fingerprint: str
    output_map: OutputMap | None = None  # of a regressor, whose offsets shift `needed` by row
    derived: dict[int, int] = field(default_factory=dict)  # by coordinate: its formula's node

    def proves_labels(self, task: Task) -> bool:
        return False

    @cached_property
    def graph(self) -> Graph:
        return flattened(self.nodes, len(self.inputs.unreadable))


def flattened(nodes: tuple[Node, ...], width: int) -> Graph:
    def starts(counts: list[int]) -> np.ndarray:
        return read_only(np.cumsum([0, *counts]), np.int64)

    def by_operand(name: str) -> np.ndarray:
        parts = (np.resize(getattr(node, name), len(node.operands)) for node in nodes)
        return read_only(np.concatenate(list(parts)))

    def by_node(name: str, dtype: type = np.float64) -> np.ndarray:
        return read_only([getattr(node, name) for node in nodes], dtype)

    forest = Forest.joined(
        [
            node.forest._replace(feature=np.array(node.operands, int)[node.forest.feature])
            for node in nodes
            if node.forest is not None
        ]
    )
    with np.errstate(over="ignore"):
        after = np.nextafter(forest.threshold, np.inf)
    return Graph(
        width=width,
        op=by_node("op", np.int64),
        starts=starts([len(node.operands) for node in nodes]),
        operand=read_only([k for node in nodes for k in node.operands], np.int64),
        weight=by_operand("weights"),
        term_error=by_operand("errors"),
        constant=by_node("constant"),
        error=by_node("error"),
        function=by_node("function", np.int64),
        floor=by_node("floor"),
        ceiling=by_node("ceiling"),
        takes_nan=by_node("takes_nan", np.bool_),
        knot_starts=starts([len(node.knots) for node in nodes]),
        knots=read_only(np.concatenate([node.knots for node in nodes])),
        tree_starts=starts([len(node.forest.roots) if node.forest else 0 for node in nodes]),
        roots=read_only(forest.roots, np.int32),
        children=read_only(forest.children, np.int32),
        feature=read_only(forest.feature, np.int32),
        threshold=read_only(forest.threshold),
        after=read_only(after),
        missing_right=read_only(forest.missing_right, np.bool_),
        leaves=read_only(forest.leaves),
    )


def add_sum(
    nodes: list[Node], terms: Affine, error: float, rules: Rules, at: dict[int, int]
) -> int:
    """Append a node for a sum of columns, give or take a share of its terms, and return it.

    `at` gives the node of each derived coordinate.
    """
    operands, weights, owners = [], [], np.where(rules.grouped, rules.column, -1)
    used = np.flatnonzero((terms.slopes != 0) | terms.blanks)
    for owner in np.unique(owners[used]).tolist():
        members = np.flatnonzero(owners == owner)
        if owner < 0:
            numbers = np.intersect1d(members, np.flatnonzero(terms.slopes)).tolist()
            operands += [at.get(k, k) for k in numbers]
            weights += terms.slopes[numbers].tolist()
        else:
            values = np.where(terms.blanks, np.nan, terms.slopes)[members]
            nodes.append(Node(LOOKUP, tuple(members.tolist()), values))
            operands.append(len(nodes) - 1)
            weights.append(1.0)
    own, offset = np.array(weights), terms.offset
    nodes.append(
        Node(SUM, tuple(operands), own, error * abs(own), offset, error * abs(offset))
        if operands
        else Node(FREE, floor=offset, ceiling=offset, takes_nan=False)
    )
    return len(nodes) - 1
