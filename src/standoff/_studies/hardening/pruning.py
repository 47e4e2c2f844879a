"""Adversarial pruning, after Yang, Rashtchian, Wang and Chaudhuri (2020).

Drop as few training rows as can be, so that no two of different classes stay within a radius. That
is a minimum vertex cover: exact for two classes, by a matching, and greedy for more.
"""

import heapq
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, maximum_bipartite_matching

from standoff._studies.hardening.context import Context, Defence, Recipe

_OPPOSITE = 64  # the nearest rows of other classes that are kept track of, for each row


def defence(context: Context) -> Defence | None:
    """A recipe's strength is the share of rows that have another class within its radius."""
    if context.neighbourhood is None:
        return None
    opposite = cache(_nearest_opposite)

    def recipe(strength: float) -> Recipe:
        nearest = opposite(context)[0][:, 0]
        radius = np.quantile(nearest, min(strength, 1)) * max(strength, 1)
        return Recipe(
            lambda _: f"pruning at radius {radius:.3g}", partial(_pruned, opposite, radius)
        )

    return Defence(recipe, (0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 0.95, 1.0, 1.3), 3)


def _nearest_opposite(context: Context) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and places of each row's nearest rows of other classes."""
    space = context.neighbourhood
    assert space is not None
    features, y = space.features(context.examples.X), context.examples.y
    distances, places = np.full((len(y), _OPPOSITE), np.inf), np.zeros((len(y), _OPPOSITE), int)
    for label in np.unique(y):
        own, others = np.flatnonzero(y == label), np.flatnonzero(y != label)
        if count := min(_OPPOSITE, len(others)):
            found = space.index(features[others]).kneighbors(features[own], count)
            distances[own, :count], places[own, :count] = found[0], others[found[1]]
    return distances, places


def _pruned(
    opposite: Callable[[Context], tuple[np.ndarray, np.ndarray]], radius: float, context: Context
) -> Iterator[Any]:
    (distances, places), trainer = opposite(context), context.training.trainer
    rows, ranks = np.nonzero(distances <= radius)
    edges = np.ones(len(rows), bool), (rows, places[rows, ranks])
    graph = sparse.csr_array(edges, shape=(len(places), len(places)))
    codes = trainer.codes(context.examples.y)
    dropped = cover(graph + graph.T, codes)
    # A class that lost every row keeps its safest, so that the new model has the same classes.
    for code in np.setdiff1d(codes, codes[~dropped]):
        dropped[np.where(codes == code, distances[:, 0], -1).argmax()] = False
    yield trainer.refit(context.examples[~dropped])


def cover(graph: sparse.csr_array, codes: np.ndarray) -> np.ndarray:
    """Mark rows that touch every edge of a symmetric graph, whose edges join different classes."""
    return _by_matching(graph, codes == 0) if codes.max() <= 1 else _greedily(graph)


def _by_matching(graph: sparse.csr_array, left: np.ndarray) -> np.ndarray:
    """König's theorem: follow alternating paths from the unmatched rows on the left."""
    count, rightward = len(left), sparse.csr_array(graph.multiply(left[:, None]))
    rightward.eliminate_zeros()
    partners = maximum_bipartite_matching(rightward, perm_type="column")
    matched, free = np.flatnonzero(partners >= 0), np.flatnonzero(left & (partners < 0))
    tails, heads = rightward.nonzero()
    tails = np.concatenate([tails, partners[matched], np.full(len(free), count)])
    heads = np.concatenate([heads, matched, free])
    paths = sparse.csr_array((np.ones(len(tails)), (tails, heads)), shape=(count + 1, count + 1))
    reached = np.isin(np.arange(count), breadth_first_order(paths, count, True, False))
    return left != reached


def _greedily(graph: sparse.csr_array) -> np.ndarray:
    """Drop the row with most edges, again and again. Then take back any that need not go."""
    edges = np.split(graph.indices, graph.indptr[1:-1])
    degrees, dropped, order = np.diff(graph.indptr), np.zeros(len(edges), bool), []
    heap = sorted((-degree, row) for row, degree in enumerate(degrees.tolist()) if degree)
    while heap:
        degree, row = heapq.heappop(heap)
        if degrees[row] == -degree:
            dropped[row] = True
            degrees[edges[row]] -= 1
            order.append(row)
        elif degrees[row] > 0:
            heapq.heappush(heap, (-int(degrees[row]), row))
    for row in reversed(order):
        dropped[row] = not dropped[edges[row]].all()
    return dropped
