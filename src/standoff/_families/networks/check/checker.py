"""Checking a network's bounds: which query each claim needs, and which replay proves that query.

A query's first step says which engine wrote it. The graph engine's are replayed by code of the
checker's own (`graph_replay.py`). The compiled search's share its arithmetic (`flat_replay.py`).
"""

from functools import cached_property

import numpy as np

from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._families.networks.bounds.certificate import BY_ENVELOPES, PatchCover
from standoff._families.networks.bounds.concave_envelope import (
    new_envelopes,
    safe_positions,
    safe_radius,
)
from standoff._families.networks.bounds.flat_network import FlatNetwork
from standoff._families.networks.bounds.region import centre_on, new_region
from standoff._families.networks.bounds.specification import new_specification
from standoff._families.networks.bounds.state import new_bounds
from standoff._families.networks.check.flat_replay import proven_radius
from standoff._families.networks.check.graph_bounds import LayerBounds
from standoff._families.networks.check.graph_inputs import Ball
from standoff._families.networks.check.graph_replay import (
    Malformed,
    Reader,
    Replay,
    safe_by_intervals,
)
from standoff._families.networks.form import Network
from standoff._families.networks.graph import MOST_VALUES, Unsafe
from standoff._families.networks.graph_certificate import BY_GRAPH, BY_INTERVALS
from standoff._search.certificates import Proof
from standoff._search.task import Task

_CELLS = 1 << 19  # of all the values of the rows that intervals take together


class NetworkChecker:
    def __init__(self, form: Network, rules: Rules, workers: Workers) -> None:
        self.form, self.rules, self.workers = form, rules, workers

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        # Any perturbation at all is one column, or one pixel.
        holds = (lower <= 1) & (task.norm in ("l0", "patch"))
        holds |= task.labels == task.target
        if self.form.graph is None or self.form.graph.starts[-1] > MOST_VALUES:
            return holds
        is_batched = np.array([_opening(proof) == BY_INTERVALS for proof in proofs], bool)
        is_batched &= task.norm == "linf"

        def by_intervals(rows: np.ndarray) -> None:
            ball = Ball.within(lower[rows].max(), task.rows[rows], *task.box(rows), self.rules)
            with np.errstate(all="ignore"):
                holds[rows] = safe_by_intervals(self.layers, ball, self.form.grouped(task, rows))

        def one_by_one(rows: np.ndarray) -> None:
            replayer = Replayer(self.layers, self.form.flat, self.rules)
            for row in rows.tolist():
                if not self.workers.halt[0]:
                    unsafe = self.form.unsafe(task, row)
                    holds[row] = replayer.row_holds(task, row, unsafe, lower[row], proofs[row])

        batches, most = [], max(4, _CELLS // int(self.form.graph.starts[-1]))
        for radius in np.unique(lower[is_batched & ~holds]):
            rows = np.flatnonzero(is_batched & ~holds & (lower == radius))
            rows = rows[np.argsort(task.labels[rows], kind="stable")]
            batches += [rows[part] for part in self.workers.slices(len(rows), most)]
        rows = np.flatnonzero(~is_batched & ~holds)
        self.workers.map(by_intervals, batches)
        self.workers.map(one_by_one, [rows[part] for part in self.workers.slices(len(rows), 16)])
        return holds

    @cached_property
    def layers(self) -> LayerBounds:
        assert self.form.graph is not None
        return LayerBounds(self.form.graph)


class Replayer:
    """The working memory of one thread. With no rules, it takes only boxes."""

    def __init__(self, layers: LayerBounds, net: FlatNetwork | None, rules: Rules | None) -> None:
        self.layers, self.rules = layers, rules
        self.region = new_region(layers.graph.width, rules)
        self.bounds = None if net is None else new_bounds(net, self.region)

    def box_holds(self, low: np.ndarray, high: np.ndarray, unsafe: Unsafe, proof: Proof) -> bool:
        r = self.region
        r.floor[:], r.ceiling[:], r.row[:] = low, high, low / 2 + high / 2
        self._start(unsafe)
        return self._query(proof)[0] == np.inf

    def row_holds(self, task: Task, row: int, unsafe: Unsafe, lower: float, proof: Proof) -> bool:
        limits = centre_on(self.region, task, row)
        self._start(unsafe)
        if task.norm == "patch":
            return self._covers(PatchCover(task.rules.image), limits, lower, proof)
        claim = np.ceil(lower) - 1 if task.norm == "l0" else lower
        if _opening(proof) == BY_ENVELOPES and len(proof[1]) and self.bounds:
            radius = proof[1][0]
            applies = task.norm != "linf" and not task.rules.groups and claim <= radius
            return applies and claim <= safe_radius(
                new_envelopes(self.bounds), self._spec, radius, np.inf
            )
        return bool(self._query(proof)[0] >= claim)

    def _start(self, unsafe: Unsafe) -> None:
        self._unsafe = unsafe
        if self.bounds is not None:
            self._spec = new_specification(self.bounds.net.outputs, *unsafe)

    def _covers(
        self,
        cover: PatchCover,
        limits: tuple[np.ndarray, np.ndarray],
        lower: float,
        proof: Proof,
    ) -> bool:
        """Say whether the windows that are proven hold every patch that is smaller than claimed."""
        while len(window := proof[0][:3].tolist()) == 3 and min(window) >= 0:
            proof = proof[0][3:], proof[1]
            if _opening(proof) == BY_ENVELOPES and self.bounds:
                proof, side = (proof[0][1:], proof[1]), window[2]
                cover.free_window(self.region, *limits, 0, 0, cover.longest)
                envelopes = new_envelopes(self.bounds)
                cover.add(safe_positions(envelopes, self._spec, cover.image, side, np.inf), side)
                continue
            cover.free_window(self.region, *limits, *window)
            radius, proof = self._query(proof)
            if radius < np.inf:
                return False
            cover.proven.append(tuple(window))
        return not cover.uncovered(int(min(np.ceil(lower) - 1, cover.longest))).any()

    def _query(self, proof: Proof) -> tuple[float, Proof]:
        """Return the radius that the next query proves, or -1; and the rest of the proof."""
        if _opening(proof) != BY_GRAPH:
            if self.bounds is None:
                return -1.0, proof
            return proven_radius(self.bounds, self._spec, proof)
        reader, r = Reader(proof[0][1:], proof[1]), self.region
        try:
            radius = float(reader.numbers(1, most=np.inf)[0])
            with np.errstate(all="ignore"):
                ball = Ball(r.floor, r.ceiling, r.row)
                if self.rules is not None:
                    ball = Ball.within(radius, r.row, r.floor, r.ceiling, self.rules)
                holds = Replay(self.layers, ball, self._unsafe, reader).holds()
        except Malformed:
            return -1.0, proof
        return radius if holds else -1.0, (reader.steps, reader.weights)


def _opening(proof: Proof) -> int:
    return int(proof[0][0]) if len(proof[0]) else -1
