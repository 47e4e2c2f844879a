"""One verification query on the graph engine: intervals, CROWN, then branch and bound.

The search takes a batch of the weakest subproblems at a time, from all the disjuncts. It splits the
operand of any nonlinear term: a ReLU's at 0, and any other in the middle, as GenBaB does (Shi et
al. 2025). The format of its certificate is in `graph_certificate.py`.
"""

import heapq
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np

from standoff._core.clock import clock
from standoff._families.networks import graph_certificate as certificate
from standoff._families.networks.engine.ascent import Ascent, Split, Subproblem, Unstable
from standoff._families.networks.engine.crown import Bounds, FixedPlanes
from standoff._families.networks.engine.inputs import Inputs
from standoff._families.networks.engine.maps import Model
from standoff._families.networks.graph import Linear, Unsafe
from standoff._search.certificates import Proof

_MOST_BYTES = 1 << 28  # of the subproblems' alphas, which are most of a certificate
_MOST_BATCH = 256
_HOPELESS = -1e9  # a bound by intervals that back-substitution alone will not mend


class Query:
    """`lowest` is the least bound of a disjunct so far. Once that is above 0, there is a proof."""

    def __init__(
        self, model: Model, inputs: Inputs, unsafe: Unsafe, seconds: float, halt: np.ndarray
    ) -> None:
        self.model, self.unsafe, self._halt = model, unsafe, halt
        self.bounds, self._deadline = Bounds(model, inputs), clock() + seconds
        self.lowest, self._trees = _HOPELESS, list[Subproblem]()
        self._unstable: dict[int, Unstable] = {}
        self._margins = np.full(len(unsafe.constants), -np.inf)

    def is_late(self) -> bool:
        return bool(clock() > self._deadline or self._halt[0])

    def propagate(self, refining_seconds: float) -> bool:
        """Bound each constraint alone. Return False on a timeout, or if a value may overflow."""
        if not self.bounds.propagate(refining_seconds, self.is_late):
            return False
        self._margins = self.bounds.margins(self.unsafe)[:, 0]
        is_open = (self.unsafe.best_of_each(self._margins) <= 0).repeat(self.unsafe.sizes)
        constraints = np.flatnonzero(
            is_open & ((self._margins > _HOPELESS) | (refining_seconds > 0))
        )

        def bound(part: slice) -> None:
            some = constraints[part]
            found = self.bounds.least_sum(
                self.unsafe, 1.0 * (np.arange(len(is_open))[:, None] == some)
            )
            self._margins[some] = np.maximum(self._margins[some], found.values - found.slack)

        self.model.in_batches(len(constraints), max(*self.model.widths, len(is_open)), bound)
        self.lowest = max(self.unsafe.best_of_each(self._margins).min(initial=np.inf), _HOPELESS)
        return True

    def search(self, branches: bool, is_counterexample: Callable[[np.ndarray], bool]) -> None:
        """Tune the open disjuncts' bounds and, if asked, split until every subproblem is closed."""
        self._trees = self._roots()
        cells = sum(terms.planes.size for terms in self._unstable.values()) // 4
        cells += max(*self.model.widths, len(self._margins))
        order, kept = count(), 0
        waiting = [(-np.inf, next(order), root) for root in self._trees]
        while waiting and not self.is_late() and kept < _MOST_BYTES:
            size = min(len(waiting), self.model.batch_size(cells), _MOST_BATCH)
            batch = [heapq.heappop(waiting)[2] for _ in range(size)]
            for part in self.model.in_batches(size, cells, lambda p, b=batch: self._tuned(b[p])):  # type: ignore[misc]
                if part and is_counterexample(np.array([each.point for each in part])):
                    return
                for node, _, entry, at in part:
                    if entry < 0 or not branches:
                        self.lowest = max(self.lowest, node.bound)
                        return
                    node.children = tuple(_child(node, Split(entry, at, s)) for s in (-1, 1))
                    kept += len(node.alpha) + 400 + 16 * len(node.splits)
                    node.alpha = node.alpha[:0].copy()
                    for child in node.children:
                        heapq.heappush(waiting, (node.bound, next(order), child))
        self.lowest = max(self.lowest, waiting[0][0]) if waiting else np.finfo(float).tiny

    def proof(self, radius: float) -> Proof:
        steps: list[np.ndarray | list[int]] = [[certificate.BY_GRAPH, len(self.bounds.refined)]]
        steps += [self.bounds.refined, [len(self._trees), len(self._unstable)]]
        weights: list[np.ndarray | list[float]] = [[radius]]
        for value, terms in self._unstable.items():
            steps += [[value], certificate.packed(np.packbits(terms.mask))]
        for root in self._trees:
            steps.append([root.disjunct])
            waiting = [root]
            while waiting:
                if (node := waiting.pop()).children:
                    split = node.children[0].splits[-1]
                    steps.append([split.entry])
                    weights.append([split.point])
                    waiting += node.children[::-1]
                else:
                    steps += [[certificate.LEAF], certificate.packed(node.alpha)]
                    weights += [node.weights, node.beta]
        return np.concatenate(steps, dtype=np.int32, casting="unsafe"), np.concatenate(weights)

    def _roots(self) -> list[Subproblem]:
        for value, layer in enumerate(self.bounds.graph.layers, 1):
            if not isinstance(layer, Linear):
                usual = self.bounds.step(value)
                assert isinstance(usual, FixedPlanes)
                if (terms := Unstable(self.bounds, value, layer, usual)).count:
                    self._unstable[value] = terms
        alpha = np.concatenate([np.empty(0, np.uint8), *(t.alpha for t in self._unstable.values())])
        margins, roots = np.split(self._margins, np.cumsum(self.unsafe.sizes)[:-1]), []
        for disjunct in np.argsort([own.max() for own in margins]).tolist():
            if (own := margins[disjunct]).max() <= 0:
                weights = 0.1 / len(own) + 0.9 * (np.arange(len(own)) == own.argmax())
                roots.append(Subproblem(disjunct, weights / weights.sum(), alpha))
        return roots

    def _tuned(self, batch: list[Subproblem]) -> list["_Open"]:
        ascent = Ascent(self.bounds, self._unstable, self.unsafe, batch)
        points = ascent.run(*((12, 0.2) if batch[0].splits else (40, 0.4)), self.is_late)
        if all(node.bound > 0 for node in batch):
            return []
        entries, at = ascent.best_splits()
        if ((entries < 0) & [node.bound <= 0 for node in batch]).any():
            # With nothing left to split, only the multipliers can close it.
            points = ascent.run(200, 0.05, self.is_late)
        every = map(_Open, batch, points.T, entries.tolist(), at.tolist())
        return [each for each in every if not each.node.bound > 0]


class _Open(NamedTuple):
    node: Subproblem
    point: np.ndarray  # that minimises its relaxation
    entry: int  # to split, or -1
    at: float


def _child(node: Subproblem, split: Split) -> Subproblem:
    beta = np.append(node.beta, 0.0)
    return Subproblem(node.disjunct, node.weights, node.alpha, (*node.splits, split), beta)
