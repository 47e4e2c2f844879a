"""One row's bracket, and the single proofs that raise its lower end."""

import numpy as np

from standoff._core.clock import clock
from standoff._families.networks.bounds.envelope import BY_ROOFS
from standoff._families.networks.bounds.goals import Goals
from standoff._families.networks.bounds.reach import Reach
from standoff._families.networks.bounds.region import centre_on
from standoff._families.networks.solve.cases import BRANCHING, decide
from standoff._families.networks.solve.state import Search
from standoff._families.networks.solve.tree import OPEN, OUT_OF_RANGE, PROVEN, STOPPED
from standoff._search.certificates import NO_PROOF, Proof
from standoff._search.task import Stop, Task

CLOSE = 3e-5  # a proof stops short of a witness by this share, which still counts as exact
_REPEATABLE = 1 - 1e-7  # another machine may round a replay of the roofs another way
_FEW_NEURONS = 1000  # up to which a search can hope to split all that it needs of the max pools


class Rungs:
    """`lower` always has its proof, or None for one too long to keep."""

    def __init__(
        self,
        search: Search,
        reach: Reach | None,
        goals: Goals,
        task: Task,
        row: int,
        margin: float,
        seconds: float,
    ) -> None:
        self.reach = reach
        self.search, self.goals, self.task, self.margin = search, goals, task, margin
        self.deadline, self.stop = clock() + float(seconds), Stop.FINISHED
        self.lower = 1.0 if task.norm in ("l0", "patch") else 0.0
        self.proof: Proof | None = NO_PROOF
        self.upper, self.witness = np.inf, task.rows[row]
        self.low, self.high = centre_on(search.e.region, task, row)
        search.gains[:] = 0
        self.gap, self.value, self.radius = CLOSE, 0.0, 0.0
        self.took = self.plain_time = 0.0
        self.has_pools = len(search.e.net.members) > 0
        # Planes prove more in a given time, but only a search by chords can close the bracket.
        self.by_planes = self.has_pools and len(search.z) > _FEW_NEURONS and seconds < np.inf

    def _try(self, radius: float, effort: int, seconds: float) -> int:
        rules, counts = self.task.rules, self.task.norm == "l0"
        if self.task.norm == "linf" and radius > 0 and rules.integer[rules.movable].all():
            # Only whole steps are allowed, so nothing new comes in before the next one.
            scales = rules.scale[rules.movable & ~rules.grouped]
            swaps = self.search.e.region.swaps[rules.movable & rules.grouped]
            steps = np.append((np.floor(radius * scales) + 1) / scales, swaps[swaps > radius])
            radius = max(radius, steps.min(initial=np.inf) * (1 - 1e-9))
        outcome, proof = self._decide(
            np.inf if radius >= self._diameter() else radius, effort, seconds
        )
        if outcome == PROVEN and self.radius + counts > self.lower:
            self.lower, self.proof = self.radius + counts, proof
        return outcome

    def _try_roofs(self, radius: float) -> float:
        """Return how far the roofs for this radius reach."""
        assert self.reach is not None
        started, counts = clock(), self.task.norm == "l0"
        reached = self.reach.radius(self.goals, radius, self._left())
        self.took = clock() - started
        lower = min(radius, reached * _REPEATABLE)
        if (lower := np.floor(lower) + 1 if counts else lower) > self.lower:
            self.lower, self.proof = lower, (np.array([BY_ROOFS], np.int32), np.array([radius]))
        return reached

    def _decide(self, radius: float, effort: int, seconds: float) -> tuple[int, Proof | None]:
        s, started = self.search, clock()
        counts = self.task.norm in ("l0", "patch")
        by_planes = self.by_planes if effort >= BRANCHING else self.has_pools
        gap = 0.0 if counts or by_planes or self.task.budget else self.gap
        outcome, self.radius, self.value, nearest, steps, weights = decide(
            s, self.goals, float(radius), effort, by_planes, seconds, self.margin, gap
        )
        self.took = clock() - started
        if nearest < np.inf:
            size = self.task.rules.sizes(s.e.region.row[None], s.witness[None])[0]
            if size < self.upper:
                self.upper, self.witness = size, s.witness.copy()
        if outcome == OPEN and counts and by_planes and effort >= BRANCHING:
            self.by_planes = False
            return self._decide(radius, effort, seconds - self.took)
        if outcome in (STOPPED, OUT_OF_RANGE) and counts:
            self.stop = Stop.TIME if outcome == STOPPED else Stop.FINISHED
        if outcome != PROVEN or steps > len(s.draft.steps) or weights > len(s.draft.weights):
            return outcome, None
        return outcome, (s.draft.steps[:steps].copy(), s.draft.weights[:weights].copy())

    def _diameter(self) -> float:
        """Return a radius that takes in every allowed input."""
        region, rules = self.search.e.region, self.task.rules
        reach = np.maximum(region.row - self.low, self.high - region.row) / rules.scale
        if not np.isfinite(reach).all():
            return np.inf
        costs = (np.sign(reach) if rules.norm == "l0" else reach) * np.where(
            rules.grouped, region.swaps, 1.0
        )
        return float(np.linalg.norm(costs, {"l2": 2, "l1": 1, "l0": 1}.get(rules.norm, np.inf)))

    def _left(self) -> float:
        return self.deadline - clock()

    def _is_done(self) -> bool:
        budget = np.nan if self.task.budget is None else self.task.budget
        if self.lower >= self.upper * (1 - self.gap) or self.lower > budget or self.upper <= budget:
            return True
        return bool(self.search.halt[0])
