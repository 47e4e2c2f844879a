"""Adversarial pruning, after Yang, Rashtchian, Wang and Chaudhuri (2020).

Drop as few training rows as can be, so that no two of different classes stay within a radius. That
is a least vertex cover: exact for two classes, by a matching, and greedy for more.
"""

import heapq
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, maximum_bipartite_matching

from standoff._studies.distances import Neighbourhood
from standoff._studies.hardening.workshop import Family, Recipe, Workshop

_RIVALS = 64  # the nearest rows of other classes that are kept track of, for each row


def family(shop: Workshop) -> Family | None:
    """A recipe's strength is the share of rows that have another class within its radius."""
    if Neighbourhood.of(shop.training.trainer, shop.plain) is None:
        return None
    rivals = cache(_rivals)

    def recipe(strength: float) -> Recipe:
        nearest = rivals(shop)[0][:, 0]
        radius = np.quantile(nearest, min(strength, 1)) * max(strength, 1)
        return Recipe(lambda _: f"pruning at radius {radius:.3g}", partial(_models, rivals, radius))

    return Family(recipe, (0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 0.95, 1.0, 1.3), 3)


def _rivals(shop: Workshop) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and places of each row's nearest rows of other classes."""
    space = Neighbourhood.of(shop.training.trainer, shop.plain)
    assert space is not None
    features, y = space.features(shop.examples.X), shop.examples.y
    distances, places = np.full((len(y), _RIVALS), np.inf), np.zeros((len(y), _RIVALS), int)
    for label in np.unique(y):
        own, others = np.flatnonzero(y == label), np.flatnonzero(y != label)
        if count := min(_RIVALS, len(others)):
            found = space.index(features[others]).kneighbors(features[own], count)
            distances[own, :count], places[own, :count] = found[0], others[found[1]]
    return distances, places


def _models(rivals: Any, radius: float, shop: Workshop) -> Iterator[Any]:
    (distances, places), trainer = rivals(shop), shop.training.trainer
    rows, ranks = np.nonzero(distances <= radius)
    edges = np.ones(len(rows), bool), (rows, places[rows, ranks])
    graph = sparse.csr_array(edges, shape=(len(places), len(places)))
    codes = trainer.codes(shop.examples.y)
    dropped = cover(graph + graph.T, codes)
    # A class that lost every row keeps its safest, so that the new model has the same classes.
    for code in np.setdiff1d(codes, codes[~dropped]):
        dropped[np.where(codes == code, distances[:, 0], -1).argmax()] = False
    yield trainer.refit(shop.examples[~dropped])


def cover(graph: Any, codes: np.ndarray) -> np.ndarray:
    """Mark rows that touch every edge of a symmetric graph, whose edges join different classes."""
    return _by_matching(graph, codes == 0) if codes.max() <= 1 else _greedily(graph)


def _by_matching(graph: Any, left: np.ndarray) -> np.ndarray:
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


def _greedily(graph: Any) -> np.ndarray:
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
