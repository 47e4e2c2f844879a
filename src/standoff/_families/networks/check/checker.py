"""Checking a network's bounds: which query each claim needs, and which replay proves that query.

A query's first step says how it was proven: by the graph engine (`graph_*.py`), or by the compiled
search (`flat_*.py`). Neither replay shares any bound code with a search.
"""

from functools import cached_property

import numpy as np

from standoff._core.workers import PerThread, Workers
from standoff._domains.image import Image
from standoff._domains.rules import Rules
from standoff._families.networks import flat_certificate
from standoff._families.networks.check.flat_envelopes import holds_within, safe_corners
from standoff._families.networks.check.flat_inputs import input_set
from standoff._families.networks.check.flat_planes import Relaxation, new_relaxation
from standoff._families.networks.check.flat_trees import constraints_of, new_trail, proven_radius
from standoff._families.networks.check.graph_bounds import LayerBounds
from standoff._families.networks.check.graph_inputs import Ball
from standoff._families.networks.check.graph_replay import (
    Malformed,
    Reader,
    Replay,
    safe_by_intervals,
)
from standoff._families.networks.flat_network import FlatNetwork
from standoff._families.networks.form import Network
from standoff._families.networks.graph import Unsafe
from standoff._families.networks.graph_certificate import BY_GRAPH, BY_INTERVALS
from standoff._search.certificates import Proof
from standoff._search.task import Task

_CELLS = 1 << 19  # of all the values of the rows that intervals take together
# The openings that the compiled search's trees follow.
_BEFORE_TREES = (
    flat_certificate.BY_INTERVALS,
    flat_certificate.BY_CROWN,
    flat_certificate.BY_POOL_RELAXATION,
)


class NetworkChecker:
    def __init__(self, form: Network, rules: Rules, workers: Workers) -> None:
        self.form, self.rules, self.workers = form, rules, workers
        self._layers = None if form.graph is None else LayerBounds(form.graph)
        self._replayers: PerThread[Replayer] = PerThread()

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        # Any perturbation at all is one column, or one pixel.
        holds = (lower <= 1) & (task.norm in ("l0", "patch"))
        holds |= task.labels == task.target
        if (layers := self._layers) is None or layers.graph.is_too_large:
            return holds
        is_batched = np.array([_opening(proof) == BY_INTERVALS for proof in proofs], bool)
        is_batched &= task.norm == "linf"

        def by_intervals(rows: np.ndarray) -> None:
            ball = Ball.within(lower[rows].max(), task.rows[rows], *task.box(rows), self.rules)
            with np.errstate(all="ignore"):
                holds[rows] = safe_by_intervals(layers, ball, self.form.grouped(task, rows))

        def one_by_one(rows: np.ndarray) -> None:
            replayer = self._replayers.get(lambda: Replayer(layers, self.form.flat, self.rules))
            for row in rows.tolist():
                if not self.workers.halt[0]:
                    unsafe = self.form.unsafe(task, row)
                    holds[row] = replayer.row_holds(task, row, unsafe, lower[row], proofs[row])

        batches, most = [], max(4, _CELLS // layers.count)
        for radius in np.unique(lower[is_batched & ~holds]):
            rows = np.flatnonzero(is_batched & ~holds & (lower == radius))
            rows = rows[np.argsort(task.labels[rows], kind="stable")]
            batches += [rows[part] for part in self.workers.slices(len(rows), most)]
        rows = np.flatnonzero(~is_batched & ~holds)
        self.workers.map(by_intervals, batches)
        self.workers.map(one_by_one, [rows[part] for part in self.workers.slices(len(rows), 16)])
        return holds


class Replayer:
    """The working memory of one thread. With no rules, it takes only boxes."""

    def __init__(self, layers: LayerBounds, net: FlatNetwork | None, rules: Rules | None) -> None:
        self.layers, self.rules = layers, rules
        self._flat = None if net is None else new_relaxation(net, layers.graph)

    def box_holds(self, low: np.ndarray, high: np.ndarray, unsafe: Unsafe, proof: Proof) -> bool:
        self._start(low / 2 + high / 2, unsafe)
        return self._query(low, high, proof)[0] == np.inf

    def row_holds(self, task: Task, row: int, unsafe: Unsafe, lower: float, proof: Proof) -> bool:
        self._start(point := task.rows[row], unsafe)
        low, high = (side[0] for side in task.box(slice(row, row + 1)))
        low, high = np.minimum(low, point), np.maximum(high, point)
        claim = np.ceil(lower) - 1 if task.norm in ("l0", "patch") else lower
        if task.rules.image is not None:
            return self._covers(task.rules.image, low, high, claim, proof)
        if _opening(proof) == flat_certificate.BY_ENVELOPES:
            if task.norm == "linf" or not len(proof[1]) or (b := self._over(low, high)) is None:
                return False
            return holds_within(b, self._spec, unsafe, proof[1][0], claim)
        return bool(self._query(low, high, proof)[0] >= claim)

    def _start(self, row: np.ndarray, unsafe: Unsafe) -> None:
        self._row, self._unsafe = row, unsafe
        if self._flat is not None:
            self._flat = self._flat._replace(inputs=input_set(row, self.rules))  # type: ignore[attr-defined]
            self._flat.varies[:] = True  # so that no range of another row is kept
            self._spec = constraints_of(unsafe, self._flat.net.outputs)

    def _over(self, low: np.ndarray, high: np.ndarray) -> Relaxation | None:
        """Return the neurons, if the compiled search takes this graph, with their inputs' box."""
        if self._flat is not None:
            self._flat.low[: len(low)], self._flat.high[: len(high)] = low, high
        return self._flat

    def _covers(
        self, image: Image, low: np.ndarray, high: np.ndarray, claim: float, proof: Proof
    ) -> bool:
        """Say whether each patch of the claimed side lies in a window that is proven."""
        height, width = int(min(claim, image.height)), int(min(claim, image.width))
        sides = np.zeros((image.height, image.width), int)  # of the windows, by top and left
        while len(window := proof[0][:3].tolist()) == 3 and min(window) >= 0:
            (top, left, side), proof = window, (proof[0][3:], proof[1])
            if _opening(proof) == flat_certificate.BY_ENVELOPES:
                if side == 0 or (b := self._over(low, high)) is None:
                    return False
                proof = proof[0][1:], proof[1]
                is_safe = safe_corners(b, self._spec, self._unsafe, image, side)
                corners = sides[: is_safe.shape[0], : is_safe.shape[1]]
                corners[is_safe] = corners[is_safe].clip(side)
            else:
                inside = image.places[:, top : top + side, left : left + side].ravel()
                floor, ceiling = self._row.copy(), self._row.copy()
                floor[inside], ceiling[inside] = low[inside], high[inside]
                radius, proof = self._query(floor, ceiling, proof)
                if radius < np.inf:
                    return False
                if top < image.height and left < image.width:
                    sides[top, left] = max(sides[top, left], side)
        is_covered = np.zeros((image.height - height + 1, image.width - width + 1), bool)
        for top, left in np.argwhere(sides >= max(height, width)).tolist():
            past = sides[top, left] + 1
            is_covered[top : top + past - height, left : left + past - width] = True
        return bool(is_covered.all())

    def _query(self, low: np.ndarray, high: np.ndarray, proof: Proof) -> tuple[float, Proof]:
        """Return the radius that the next query proves, or -1; and the rest of the proof."""
        if _opening(proof) in _BEFORE_TREES and (b := self._over(low, high)) is not None:
            return proven_radius(b, self._spec, self._trail, proof)
        if _opening(proof) != BY_GRAPH:
            return -1.0, proof
        reader = Reader(proof[0][1:], proof[1])
        try:
            radius = float(reader.numbers(1, most=np.inf)[0])
            with np.errstate(all="ignore"):
                ball = Ball(low, high, self._row)
                if self.rules is not None:
                    ball = Ball.within(radius, self._row, low, high, self.rules)
                holds = Replay(self.layers, ball, self._unsafe, reader).holds()
        except Malformed:
            return -1.0, proof
        return radius if holds else -1.0, (reader.steps, reader.weights)

    @cached_property
    def _trail(self) -> np.ndarray:
        return new_trail()


def _opening(proof: Proof) -> int:
    return int(proof[0][0]) if len(proof[0]) else -1
