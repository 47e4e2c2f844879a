"""From a VNN-LIB property to what a proof must rule out, in terms of a graph's last value.

For linear constraints on the inputs, a copy of those joins the outputs, so each gets a Lagrange
multiplier. Constraints on a final softmax are restated on the scores before it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from standoff._core.box_property import BoxProperty
from standoff._core.errors import Unsupported
from standoff._families.networks.graph import Affine, Graph, Unsafe, require_few_values

# Further behind the largest score, a probability may underflow, and its logarithm loses digits.
_FAR_BEHIND = {"softmax": 80.0, "log_softmax": 1000.0}


class Posed(NamedTuple):
    graph: Graph
    unsafe: list[Unsafe]  # by box


def posed(graph: Graph, head: str, boxes: list[BoxProperty]) -> Posed:
    """`head` names any softmax after the graph. Raise `Unsupported` if no proof can be made."""
    if head and not all(map(only_compares_outputs, boxes)):
        raise Unsupported("a final softmax whose outputs are not just compared in pairs")
    require_few_values(graph.starts[-1])
    on_scores = [before_softmax(box, head, graph.unit) if head else box for box in boxes]
    return Posed(
        _with_inputs(graph) if any(box.constrains_inputs for box in boxes) else graph,
        [Unsafe(box.constraints, box.constants, np.array(box.disjunct_sizes)) for box in on_scores],
    )


def _with_inputs(graph: Graph) -> Graph:
    """Return the graph with a copy of its inputs after its outputs."""
    size = graph.sizes[-1] + graph.width
    matrix = sparse.eye_array(size, format="csr")
    copy = Affine(sources=(len(graph.layers), 0), matrix=matrix, bias=np.zeros(size))
    return replace(graph, layers=(*graph.layers, copy))


def only_compares_outputs(box: BoxProperty) -> bool:
    """Say whether each constraint that has an output is that one output is at most another."""
    marked = box.on_outputs()
    rows = box.constraints[marked]
    are_pairs = (np.diff(rows.indptr) == 2).all() and (rows.indices < box.outputs).all()
    return bool(are_pairs and not rows.sum(axis=1).any() and not box.constants[marked].any())


def before_softmax(box: BoxProperty, head: str, unit: float) -> BoxProperty:
    """Return disjuncts on the scores that take in every input whose rounded outputs are unsafe.

    Each constraint on outputs says that one is at most another. Rounding keeps the order of the
    scores, but can tie two that are close, or that are both far behind the largest.
    """
    marked, count, sizes = box.on_outputs(), box.outputs, box.disjunct_sizes
    signs = box.constraints[marked].sign()
    pairs = np.full((len(marked), 2), -1)
    pairs[marked] = np.column_stack([signs.indices[signs.data > 0], signs.indices[signs.data < 0]])
    disjuncts = [set(map(tuple, part.tolist())) for part in np.split(pairs, np.cumsum(sizes)[:-1])]
    alone = {pair for disjunct in disjuncts if len(disjunct) == 1 for pair in disjunct}
    doubted = set[int]()
    for disjunct in disjuncts:
        disjunct.discard((-1, -1))  # the constraints on inputs
        # A disjunct that makes one output the largest has no tie far behind.
        if not (len(disjunct) == count - 1 and len({b for _, b in disjunct}) == 1):
            doubted.update(a for a, _ in disjunct)
    # Nor has an output that is unsafe as soon as any other reaches it.
    doubted = {a for a in doubted if any((a, k) not in alone for k in range(count) if k != a)}
    far = [(a, k) for a in sorted(doubted) for k in range(count) if k != a]
    behind, ahead = np.array(far, int).reshape(-1, 2).T
    scores, lag = sparse.eye_array(count, box.constraints.shape[1], format="csr"), _FAR_BEHIND[head]
    slack, near = (64 + 4 * lag * bool(far)) * unit, box.constraints.copy()
    near.data = np.where(near.indices < count, np.sign(near.data), near.data)
    return box._replace(
        constraints=sparse.vstack([near, scores[behind] - scores[ahead]], format="csr"),
        constants=np.append(np.where(marked, -slack, box.constants), [lag] * len(far)),
        disjunct_sizes=[*sizes, *[1] * len(far)],
    )
