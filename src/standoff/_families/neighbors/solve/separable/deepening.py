"""One input from start to end: a first witness, then proofs for a growing radius.

The proofs give every tie to the attacker, and the attacks give it to the model. So where the proofs
end at a tie that no change can break, the attacks go on from there, for the nearest clear flip.
"""

import numpy as np

from standoff._core.threat import NORM_ORDERS
from standoff._families.neighbors.separable import LARGEST, SMALLEST
from standoff._families.neighbors.solve.separable.queries import Queries
from standoff._families.neighbors.solve.separable.witness import GAP
from standoff._search.certificates import Proof
from standoff._search.radius import next_radius, next_step
from standoff._search.stopping import PAST_BUDGET
from standoff._search.task import Stop

# Work is counted in terms of the Lagrangian, of which a second has about 80 million.
_ATTACK_WORK, _FIRST_PROOF_WORK, _LITTLE_WORK = 2e4, 1.2e5, 6e3  # for each feature
_GROWTH, _FIRST_ATTACKS, _LAST_ATTACKS = 4.0, 4, 6


class Deepening:
    """The schedule of one row's queries. `queries` keeps the witness."""

    def __init__(self, queries: Queries, lower: float, in_range: float, cap: float) -> None:
        """`lower` is proven already. The search stops short of `in_range`, past which the model's
        distances may overflow, and of `cap`, the cost of changing a category.
        """
        self.queries, self.lower, self.stop = queries, lower, Stop.FINISHED
        self.proof: Proof | None = None
        task, sizes = queries.task, queries.reach / queries.separable.scale
        self._budget, self._width, self._is_l0 = task.budget, len(sizes), task.norm == "l0"
        corner, budget = float(np.linalg.norm(sizes, NORM_ORDERS[task.norm])), task.budget
        self._proven, self._whole_box = (
            (lower - 1, corner) if self._is_l0 else (lower, corner * 1.001)
        )
        if self._is_l0:
            fits = np.linalg.norm(sizes) <= min(in_range, LARGEST)
            tops = [
                (np.ceil(cap) - 1) if fits else 0,
                np.inf if budget is None else np.floor(budget),
            ]
        else:  # rounding grows with the change, so without a box every claim has to end somewhere
            extent = max(queries.distances.max(), queries.edge) or 1.0
            far = 64 * extent / (queries.lipschitz or np.inf)
            tops = [far, LARGEST, in_range, cap, np.inf if budget is None else budget * PAST_BUDGET]
        self._top = float(min(self._whole_box, *tops))

    def run(self) -> None:
        if not (self.queries.lipschitz > 0 and self._is_open()):
            return
        self._find_witness()
        self._prove()
        for turn in range(_LAST_ATTACKS if self.stop == Stop.FINISHED else 0):
            if not self._improve_witness(_ATTACK_WORK * self._width * _GROWTH**turn):
                break

    def _last_radius(self) -> float:
        """Return the radius whose proof would end the search."""
        upper = self.queries.upper
        if self._budget is not None and upper <= self._budget:
            return 0.0
        return min(self._top, upper - 1 if self._is_l0 else upper * (1 - GAP))

    def _is_open(self) -> bool:
        return self._last_radius() > max(self._proven, SMALLEST)

    def _find_witness(self) -> None:
        """Attack with little work at each of some growing radii."""
        queries, failures = self.queries, 0
        guess = max(queries.edge / 4, 1e-3 * queries.distances.max()) / queries.lipschitz
        radius = self._proven + 1 if self._is_l0 else max(3 * self._proven, guess) or self._top
        while queries.upper == np.inf and failures < _FIRST_ATTACKS:
            radius = min(radius, self._top)
            stop = queries.ask(self._proven, radius, False, _ATTACK_WORK * self._width).stop
            failures += _FIRST_ATTACKS if radius == self._top else stop != Stop.FINISHED
            radius = np.ceil(1.5 * radius) if self._is_l0 else 1.6 * radius

    def _improve_witness(self, work: float) -> bool:
        """Attack just under the witness. Say whether more work might find a nearer one."""
        if not self._last_radius() > max(self._proven * (1 + GAP), SMALLEST):
            return False
        answer = self.queries.ask(self._proven, self._last_radius(), False, work)
        return answer.stop == Stop.TIME and answer.work > 0

    def _prove(self) -> None:
        """Query growing radii until one meets a flip.

        The work can jump with the radius. A query that takes far more than the last is given up,
        for one with half the step. Each time that the work has doubled, the attack gets a turn.
        """
        allowed, attacked = _FIRST_PROOF_WORK * self._width, _ATTACK_WORK * self._width
        step, last_work, ceiling = (
            np.inf if self.queries.upper < np.inf else self._proven,
            0.0,
            np.inf,
        )
        while self._is_open() and ceiling > self._proven:
            top = min(ceiling, self._last_radius())
            radius = next_radius(self._proven, step or top, top)
            if self._is_l0 or self._budget is not None:
                radius, allowed = self._proven + 1 if self._budget is None else top, np.inf
            answer = self.queries.ask(self._proven, radius, True, allowed)
            ceiling = answer.radius if answer.radius < radius else ceiling
            step = answer.radius - self._proven
            if answer.stop == Stop.TIME and answer.work > allowed:
                step, allowed = step / 2, 1.5 * allowed
            elif answer.stop != Stop.FINISHED:
                self.stop = answer.stop
                return
            elif answer.proof is None:  # a flip lies at the radius that is proven
                return
            else:
                self._keep(answer.radius, answer.proof)
                is_little = last_work < _LITTLE_WORK * self._width
                step = 2 * step if is_little else next_step(step, answer.work / last_work, _GROWTH)
                last_work, allowed = answer.work, max(allowed, 3 * _GROWTH * answer.work)
            if answer.work > 2 * attacked:
                attacked = answer.work
                self._improve_witness(answer.work / 2)

    def _keep(self, radius: float, proof: Proof) -> None:
        self._proven, self.proof = radius, proof
        self.lower = np.inf if radius >= self._whole_box else radius + self._is_l0
