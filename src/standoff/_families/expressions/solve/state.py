"""The working memory of a search, and the writing of its certificate.

The search is depth first, and keeps one box at each *level*. Level 0 has the whole problem. Each
level also has its own copy of the trees, without the branches that its box rules out.
"""

from typing import Any

import numpy as np

from standoff._core.jit import kernel
from standoff._core.structs import read_only, struct
from standoff._families.expressions.form import (
    ADD,
    FREE,
    LOOKUP,
    SINGLE,
    SUM,
    TREES,
    WHERE,
    ExpressionGraph,
    Graph,
)
from standoff._families.expressions.problem import SPLIT, most_levels
from standoff._search.proof_buffer import MOST_STEPS, ProofBuffer, write, write_weight

CLOSED, NARROWED, DIVIDED, OUT_OF_WORK, OUT_OF_TIME, OUT_OF_MEMORY, BROKEN = range(7)
MAY_FLIP, FLIPS = 0, 1  # within the model's rounding, and whatever that is
MOST_CONSTRAINTS = 8

_MANY_COLUMNS, _MOST_REFINED = 4, 1024


@struct
class Forests:
    """The trees of every level. An *ensemble* is a TREES node."""

    ensemble: np.ndarray  # by node: its number
    spans: np.ndarray  # by level and ensemble: its first and end root, and its first and end split
    folded: np.ndarray  # by level and ensemble: the range of the trees that are down to one leaf
    ends: np.ndarray  # by level: the roots and the splits that are in use
    roots: np.ndarray
    split: np.ndarray  # its number in the graph
    child: np.ndarray  # by edge: 2 * split, plus 1 for the right one
    # These are for one ensemble at a time, and count from its first split.
    parent_edge: np.ndarray
    spare: np.ndarray  # by edge: the cost that a path has left after it
    paid: np.ndarray  # by edge: what the path has paid in its column
    best: np.ndarray  # the best leaf under a split


@struct
class Requests:
    """The splits that would tighten a bound, each with the gain that is expected of it."""

    node: np.ndarray
    threshold: np.ndarray
    missing_right: np.ndarray
    # By node.
    gain: np.ndarray
    moment: np.ndarray  # the sum of gain times threshold
    count: np.ndarray
    looseness: np.ndarray  # how much of the bound is due to the width of its range
    total: int = 0


@struct
class Search:
    graph: Graph
    forests: Forests
    requests: Requests
    proof: ProofBuffer
    halt: np.ndarray
    report: np.ndarray  # of the last query: its radius, its work, its steps and its weights
    # By level and node.
    low: np.ndarray
    high: np.ndarray
    nan: np.ndarray
    # By level: the split of its box, and whether the second part is still to come.
    split_node: np.ndarray
    split_threshold: np.ndarray
    split_flags: np.ndarray
    pending: np.ndarray
    # What is known of the nodes before any search.
    is_margin: np.ndarray
    has_ensemble: np.ndarray  # it depends on a sum of several trees
    is_wide: np.ndarray  # a sum over many columns, which is split in place of them
    refined: np.ndarray  # the sums whose ranges the relaxation can tighten
    typical: np.ndarray  # by coordinate: a number to fill a blank with
    # The columns of the box at hand.
    least: np.ndarray  # by coordinate: the least cost of its column
    open_numbers: np.ndarray
    open_groups: np.ndarray
    # By node: the last back-substitution, and the marks of one node's ancestors.
    slope: np.ndarray
    marked: np.ndarray
    # Linear functions: a slope for each coordinate, then the constant, then the rounding allowed.
    line: np.ndarray
    aggregate: np.ndarray
    blend: np.ndarray
    constraints: np.ndarray  # the nodes in the aggregate
    multipliers: np.ndarray
    # Points, by coordinate.
    nearest: np.ndarray  # the cheapest of the box
    near: np.ndarray  # the Lagrangian's maximisers on either side of the radius
    far: np.ndarray
    mixed: np.ndarray  # between those two, at the radius; it may hold fractions
    sides: np.ndarray  # two such points, which favour one constraint each
    trial: np.ndarray
    candidate: np.ndarray
    incumbents: np.ndarray  # the cheapest point that MAY_FLIP, and that FLIPS
    incumbent_costs: np.ndarray
    wanted: int = MAY_FLIP
    radius: float = 0.0  # with room for the rounding of costs
    spare: float = 0.0
    fixed_cost: float = 0.0  # of the columns that are not open
    number_count: int = 0
    group_count: int = 0
    constraint_count: int = 0
    mu: float = 0.0
    leaf_low: float = 0.0  # of the tree that is being copied
    leaf_high: float = 0.0
    doubt: int = -1  # the first node of a point that may leave its range, or -1
    direction: float = 0.0  # in which that node, or one that does leave it, should move
    work: int = 0
    random: int = 0


def new_search(form: ExpressionGraph, typical: np.ndarray, halt: np.ndarray) -> Search:
    graph = form.graph
    count, width, levels = len(graph.op), graph.width, most_levels(graph) + 2
    requests = 2 * len(graph.feature) + 4 * count

    def points(*shape: int) -> np.ndarray:
        return np.zeros((*shape, width))

    return Search(
        graph=graph,
        forests=_forests(graph, levels),
        requests=Requests(
            node=np.empty(requests, np.int64),
            threshold=np.empty(requests),
            missing_right=np.empty(requests, np.bool_),
            gain=np.zeros(count),
            moment=np.zeros(count),
            count=np.zeros(count, np.int64),
            looseness=np.zeros(count),
        ),
        proof=ProofBuffer(np.empty(MOST_STEPS, np.int32), np.empty(MOST_STEPS // 2)),
        halt=halt,
        report=np.zeros(4),
        low=np.empty((levels, count)),
        high=np.empty((levels, count)),
        nan=np.empty((levels, count), np.bool_),
        split_node=np.zeros(levels, np.int64),
        split_threshold=np.zeros(levels),
        split_flags=np.zeros(levels, np.int64),
        pending=np.zeros(levels, np.bool_),
        is_margin=np.isin(np.arange(count), form.margins),
        **_structure(form),
        typical=read_only(typical),
        least=points(),
        open_numbers=np.empty(width, np.int64),
        open_groups=np.empty(width, np.int64),
        slope=np.zeros(count),
        marked=np.zeros(count, np.bool_),
        line=np.zeros(width + 2),
        aggregate=np.zeros(width + 2),
        blend=np.zeros(width + 2),
        constraints=np.empty(MOST_CONSTRAINTS, np.int64),
        multipliers=np.empty(MOST_CONSTRAINTS),
        nearest=points(),
        near=points(),
        far=points(),
        mixed=points(),
        sides=points(2),
        trial=points(),
        candidate=points(),
        incumbents=points(2),
        incumbent_costs=np.zeros(2),
    )


def _forests(graph: Graph, levels: int) -> Forests:
    nodes, splits, trees = np.flatnonzero(graph.op == TREES), len(graph.feature), len(graph.roots)
    room = 16 * splits + (1 << 20)
    forests = Forests(
        ensemble=np.cumsum(graph.op == TREES) - 1,
        spans=np.zeros((levels, len(nodes), 4), np.int64),
        folded=np.zeros((levels, len(nodes), 2)),
        ends=np.zeros((levels, 2), np.int64),
        roots=np.empty(trees * (levels + 1), np.int32),
        split=np.empty(room, np.int32),
        child=np.empty(2 * room, np.int32),
        parent_edge=np.empty(splits, np.int64),
        spare=np.empty(2 * splits),
        paid=np.empty(2 * splits),
        best=np.empty(splits),
    )
    forests.spans[0, :, 0], forests.spans[0, :, 1] = graph.tree_starts[[nodes, nodes + 1]]
    forests.roots[:trees], forests.ends[0] = graph.roots, (trees, splits)
    forests.split[:splits], forests.child[: 2 * splits] = np.arange(splits), graph.children.ravel()
    return forests


def _structure(form: ExpressionGraph) -> dict[str, Any]:
    nodes, width = form.nodes, form.graph.width
    has_ensemble, is_bent = np.zeros((2, len(nodes)), bool)
    columns = [{k} if k < width else set() for k in range(len(nodes))]  # a few of those under it
    for i, node in enumerate(nodes):
        operands = list(node.operands)
        has_ensemble[i] = len(node.forest.roots if node.forest else ()) > 1
        has_ensemble[i] |= has_ensemble[operands].any()
        for k in operands[: 1 if node.op == LOOKUP else None]:
            columns[i] |= columns[k] if len(columns[i]) < _MANY_COLUMNS else set()
    for i in range(len(nodes) - 1, width - 1, -1):
        if nodes[i].op not in (SUM, ADD, SINGLE, FREE, WHERE):
            is_bent[list(nodes[i].operands)] = True
    counts = np.array(list(map(len, columns)))
    is_sum = np.isin(form.graph.op, (SUM, ADD)) & is_bent & ~has_ensemble
    is_wide = is_sum & (counts >= _MANY_COLUMNS)
    refined = np.flatnonzero(is_sum & (counts > 1))
    return {
        "has_ensemble": has_ensemble,
        "is_wide": is_wide & (is_wide.sum() <= width),
        "refined": refined if len(refined) <= _MOST_REFINED else refined[:0],
    }


@kernel
def write_step(s: Search, kind: int, weight: float) -> None:
    write(s.proof, kind)
    write_weight(s.proof, weight)


@kernel
def write_split(s: Search, node: int, threshold: float, flags: int) -> None:
    write_step(s, SPLIT, threshold)
    write(s.proof, node)
    write(s.proof, flags)


@kernel
def copy(source: np.ndarray, target: np.ndarray) -> None:
    for k in range(len(source)):
        target[k] = source[k]
