"""The two ways to answer a verification query, behind one interface.

The compiled search goes neuron by neuron. It is the quicker on the layers that it knows: dense,
convolutional, pooling, ReLU, sigmoid and tanh. The graph engine takes every other network.
"""

from typing import NamedTuple

import numpy as np

from standoff._domains.rules import Rules
from standoff._families.networks.bounds.concave_envelope import Envelopes, new_envelopes
from standoff._families.networks.bounds.region import new_region
from standoff._families.networks.bounds.specification import Specification, new_specification
from standoff._families.networks.engine.inputs import Inputs
from standoff._families.networks.engine.maps import Model
from standoff._families.networks.engine.search import Query
from standoff._families.networks.flat_network import FlatNetwork
from standoff._families.networks.graph import Unsafe
from standoff._families.networks.solve import query
from standoff._families.networks.solve.branch_and_bound import (
    FALSIFIED,
    OVERFLOW,
    PROVEN,
    TIMED_OUT,
    UNDECIDED,
)
from standoff._families.networks.solve.state import Shared, new_search
from standoff._search.certificates import Proof


class Answer(NamedTuple):
    outcome: int
    radius: float  # that the outcome is for
    bound: float  # the least of any disjunct
    rounding: float  # what that bound lost to rounding, at the radius 0
    point: np.ndarray | None  # a counterexample
    proof: Proof | None


class FlatVerifier:
    tightens = True  # the pre-activation bounds, if asked
    spec: Specification

    def __init__(
        self,
        net: FlatNetwork,
        rules: Rules | None,
        constraints: int,
        halt: np.ndarray,
        shared: Shared | None = None,
    ) -> None:
        self.search, self.halt = new_search(net, rules, constraints, halt), halt
        self.search = self.search._replace(shared=shared or self.search.shared)  # type: ignore[attr-defined]
        self.region, self.neurons = self.search.bounds.region, len(net.kinds)
        self.has_pools = len(net.members) > 0
        has_budget = rules is not None and rules.norm != "linf" and not rules.groups
        self.envelopes = new_envelopes(self.search.bounds) if has_budget else None

    def start(self, unsafe: Unsafe) -> None:
        self.spec = new_specification(self.search.bounds.net.outputs, *unsafe)
        self.search.pseudocosts[:] = 0

    def query(
        self,
        radius: float,
        effort: int,
        relaxes_pools: bool,
        seconds: float,
        margin: float,
        gap: float,
    ) -> Answer:
        """Ask about the inputs of `region` within the radius. See `query.run_query`."""
        s, draft = self.search, self.search.draft
        outcome, radius, bound, size, steps, weights = query.run_query(
            s, self.spec, radius, effort, relaxes_pools, seconds, margin, gap
        )
        is_kept = outcome == PROVEN and steps <= len(draft.steps) and weights <= len(draft.weights)
        proof = (draft.steps[:steps].copy(), draft.weights[:weights].copy()) if is_kept else None
        point = s.incumbent.point.copy() if size < np.inf else None
        return Answer(outcome, radius, bound, float(s.rounding[0]), point, proof)


class GraphVerifier:
    tightens = False
    has_pools = False  # that have a choice of relaxations
    envelopes: Envelopes | None = None
    spec: Specification

    def __init__(self, model: Model, rules: Rules | None, halt: np.ndarray) -> None:
        self.model, self.rules, self.halt = model, rules, halt
        self.region, self.neurons = (
            new_region(model.graph.width, rules),
            int(model.graph.starts[-1]),
        )

    def start(self, unsafe: Unsafe) -> None:
        self.unsafe = unsafe

    def query(
        self,
        radius: float,
        effort: int,
        relaxes_pools: bool,
        seconds: float,
        margin: float,
        gap: float,
    ) -> Answer:
        r, found = self.region, list[np.ndarray]()
        inputs = Inputs(r.floor, r.ceiling, r.row)
        if self.rules is not None:
            inputs = Inputs.around(r.row, r.floor, r.ceiling, self.rules, radius)

        def is_counterexample(points: np.ndarray) -> bool:
            if self.rules is not None:
                points = self.rules.allowed(points, inputs.low, inputs.high)
                sizes = self.rules.sizes(np.tile(r.row, (len(points), 1)), points)
                points = points[sizes <= radius * (1 + 1e-8)]
            found.extend(points[self._margins(points) <= -margin] if len(points) else ())
            return bool(found)

        with np.errstate(all="ignore"):
            # Intervals are the bound of last resort, and quick, so they always finish.
            seconds = np.inf if effort == query.INTERVALS else seconds
            asked = Query(self.model, inputs, self.unsafe, seconds, self.halt)
            is_bounded = asked.propagate(0.0 if effort == query.INTERVALS else 0.7 * seconds)
            if is_bounded and asked.lowest <= 0 and effort >= query.ALPHA_CROWN:
                asked.search(effort >= query.BRANCHING, is_counterexample)
            rounding = self._margins(r.row[None])[0] - asked.lowest if radius == 0 else 0.0
        if asked.lowest > 0:
            return Answer(PROVEN, radius, asked.lowest, rounding, None, asked.proof(radius))
        outcome = TIMED_OUT if asked.is_late() else UNDECIDED if is_bounded else OVERFLOW
        point = found[0].copy() if found else None
        return Answer(FALSIFIED if found else outcome, radius, asked.lowest, rounding, point, None)

    def _margins(self, points: np.ndarray) -> np.ndarray:
        """Return how far each point is from meeting all the constraints of some disjunct."""
        values = self.unsafe.constraints @ self.model.graph.run(points)[0].T
        return self.unsafe.best_of_each(values + self.unsafe.constants[:, None]).min(axis=0)


Verifier = FlatVerifier | GraphVerifier
