"""Deciding a specification over boxes of inputs, as VNN-COMP poses it.

It takes turns at PGD (Madry et al. 2018), at bound tightening by ever deeper searches, and at
branch and bound. The threads share what they prove, so no certificate is written.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np
from scipy import sparse

from standoff._core.box_property import BoxProperty, Verdict
from standoff._core.clock import clock
from standoff._core.workers import Workers
from standoff._families.networks.bounds.flat_network import flatten
from standoff._families.networks.bounds.specification import new_specification
from standoff._families.networks.graph import Graph
from standoff._families.networks.solve.branch_and_bound import FALSIFIED, PROVEN
from standoff._families.networks.solve.query import BRANCHING, CROWN, TIGHTENING, run_query
from standoff._families.networks.solve.state import Shared, new_search, new_shared

# Runs the real model on a point of a box. Returns "sat" if that is a counterexample, or else None.
Confirm = Callable[[BoxProperty, np.ndarray], Verdict | None]

_FIRST_STEPS = 80  # of the attack, before any proof
_FEW_NEURONS = 4000  # up to which each neuron can afford a search of its own
_MOST_DEPTH = 200  # of such a search
_PGD_CELLS = 1 << 18  # of all the layers' values, for all the restarts of one round
_PGD_STEPS = 40
# Further behind the largest score, a probability may underflow, and its logarithm loses digits.
_FAR_BEHIND = {"softmax": 80.0, "log_softmax": 1000.0}


def decide(
    graph: Graph,
    head: str,
    boxes: list[BoxProperty],
    confirm: Confirm,
    deadline: float,
    workers: Workers,
) -> Verdict:
    """Say whether any box holds a counterexample. `head` names any softmax after the graph."""
    verifier = _Verifier(graph, head, confirm, deadline, workers)
    # Cheap work on every box comes before dear work on any.
    boxes = [b for b in boxes if not (verifier.attack(b, _FIRST_STEPS) or verifier.prove(b, CROWN))]
    is_safe = all(not verifier.found and verifier.settle(box) for box in boxes)
    return verifier.found or Verdict("unsat" if is_safe else "timeout")


class _Verifier:
    """Each method returns whether it decided the box, by a proof or by a counterexample."""

    def __init__(
        self, graph: Graph, head: str, confirm: Confirm, deadline: float, workers: Workers
    ) -> None:
        self.graph, self.head, self.confirm = graph, head, confirm
        self.deadline, self.workers = deadline, workers
        self.net, self.attacked = flatten(graph), graph.as_single()
        self.random = np.random.default_rng(0)
        self.found: Verdict | None = None

    def settle(self, box: BoxProperty) -> bool:
        """Take ever longer turns. Each starts from what the earlier ones proved."""
        if self.net is None:
            return self.attack(box, None)
        shared = new_shared(len(self.net.kinds), len(self._on_scores(box).disjunct_sizes))
        is_small, seconds = len(self.net.kinds) <= _FEW_NEURONS, 0.5
        if self._on_every_thread(partial(self.prove, box, BRANCHING, seconds, shared)):
            return True
        depth = 0
        while self._left() > 0:
            started = clock()
            if self._on_every_thread(partial(self.attack, box, None, seconds / 4)):
                return True
            # Tight bounds save a search far more time than they cost, so they get most of it.
            while is_small and depth < _MOST_DEPTH and clock() < started + 3 * seconds:
                depth += 2 + depth // 4
                tighten = partial(self.prove, box, TIGHTENING + depth, self._left() / 2, shared)
                if self._on_every_thread(tighten):
                    return True
            seconds = max(2 * seconds, (clock() - started) / 3)
            # A search that is cut off is lost, so the last one gets all the time that is left.
            seconds = np.inf if 4 * seconds > self._left() else seconds
            if self._on_every_thread(partial(self.prove, box, TIGHTENING, seconds, shared)):
                return True
        return False

    def attack(self, box: BoxProperty, steps: int | None, seconds: float = np.inf) -> bool:
        until = min(clock() + seconds, self.deadline)
        with np.errstate(all="ignore"):
            for points in islice(_pgd(self.attacked, self._on_scores(box), self.random), steps):
                if self.found or any(self._confirms(box, point) for point in points):
                    return True
                if clock() > until or self.workers.halt[0]:
                    break
        return False

    def prove(
        self, box: BoxProperty, effort: int, seconds: float = np.inf, shared: Shared | None = None
    ) -> bool:
        if self.net is None:
            return False
        low, high, constraints, constants, sizes = self._on_scores(box)
        search = new_search(self.net, None, len(constants), self.workers.halt)
        search = search._replace(shared=shared or search.shared)  # type: ignore[attr-defined]
        spec = new_specification(self.net.outputs, constraints, constants, sizes)
        r = search.bounds.region
        r.floor[:], r.ceiling[:], r.row[:] = low, high, low / 2 + high / 2
        until = min(clock() + seconds, self.deadline)
        # The model may round a counterexample away. Then look for one with a wider margin.
        for margin in (0.0, 1e-6, 1e-4):
            if (left := until - clock()) <= 0:
                break
            outcome = run_query(search, spec, np.inf, effort, effort == CROWN, left, margin, 0.0)[0]
            if outcome != FALSIFIED or self._confirms(box, search.incumbent.point):
                return outcome in (PROVEN, FALSIFIED)
        return False

    def _on_every_thread(self, job: Callable[[], bool]) -> bool:
        """The first thread to decide the box halts the others."""

        def run(_: int) -> bool:
            if decided := job():
                self.workers.halt[0] = True
            return decided

        decided = any(self.workers.map(run, range(self.workers.count)))
        self.workers.halt[0] = False
        return decided

    def _on_scores(self, box: BoxProperty) -> BoxProperty:
        return _before_softmax(box, self.head, self.graph.unit) if self.head else box

    def _confirms(self, box: BoxProperty, point: np.ndarray) -> bool:
        if verdict := self.confirm(box, point):
            self.found = verdict
        return self.found is not None

    def _left(self) -> float:
        return self.deadline - clock()


def _pgd(graph: Graph, box: BoxProperty, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Take signed gradient steps with momentum from random restarts, without end.

    After each step, yield the few points that look like counterexamples; most often none.
    """
    low, high = box.low.astype(np.float32), box.high.astype(np.float32)
    count = int(np.clip(_PGD_CELLS // sum(graph.sizes), 8, 512))
    order = np.arange(len(box.disjunct_sizes))
    disjunct_of = order.repeat(box.disjunct_sizes)
    while True:
        # Half of the restarts aim at the disjuncts that came nearest in the last round.
        aims = np.append(np.resize(order[:2], count // 2), random.choice(order, count - count // 2))
        points = low + (high - low) * random.random((count, len(low)), np.float32)
        momentum, nearest = np.zeros_like(points), np.full(len(order), np.inf)
        for step in range(_PGD_STEPS):
            outputs, pullback = graph.run(points)
            margins, values = box.margins(outputs)
            nearest = np.fmin(nearest, margins.min(axis=0))
            deepest = np.argsort(margins.min(axis=1))[:4]
            yield points[deepest[margins[deepest].min(axis=1) <= 0]]
            most_violated = np.where(disjunct_of == aims[:, None], values, -np.inf).argmax(axis=1)
            gradients = pullback(box.constraints[most_violated].toarray())
            momentum = 0.6 * momentum + gradients / (abs(gradients).sum(axis=1)[:, None] + 1e-30)
            length = 0.5 * 0.01 ** (step / _PGD_STEPS) * (high - low)
            points = (points - length * np.sign(momentum)).clip(low, high)
        order = np.argsort(nearest)


def _before_softmax(box: BoxProperty, head: str, unit: float) -> BoxProperty:
    """Return disjuncts on the scores that take in every input whose rounded outputs are unsafe.

    Each constraint says that one output is at most another. Rounding keeps the order of the scores,
    but can tie two that are close, or that are both far behind the largest.
    """
    signs, count = box.constraints.sign(), box.constraints.shape[1]
    lesser, greater = signs.indices[signs.data > 0], signs.indices[signs.data < 0]
    pairs, sizes = list(zip(lesser.tolist(), greater.tolist(), strict=True)), box.disjunct_sizes
    disjuncts = [set(pairs[end - n : end]) for end, n in zip(np.cumsum(sizes), sizes, strict=True)]
    alone = {pair for disjunct in disjuncts if len(disjunct) == 1 for pair in disjunct}
    doubted = set[int]()
    for disjunct in disjuncts:
        # A disjunct that makes one output the largest has no tie far behind.
        if not (len(disjunct) == count - 1 and len({b for _, b in disjunct}) == 1):
            doubted.update(a for a, _ in disjunct)
    # Nor has an output that is unsafe as soon as any other reaches it.
    doubted = {a for a in doubted if any((a, k) not in alone for k in range(count) if k != a)}
    far = [(a, k) for a in sorted(doubted) for k in range(count) if k != a]
    behind, ahead = np.array(far, int).reshape(-1, 2).T
    scores, lag = sparse.eye_array(count, format="csr"), _FAR_BEHIND[head]
    slack = (64 + 4 * lag * bool(far)) * unit
    return box._replace(
        constraints=sparse.vstack([signs, scores[behind] - scores[ahead]], format="csr"),
        constants=np.repeat([-slack, lag], [len(pairs), len(far)]),
        disjunct_sizes=[*sizes, *[1] * len(far)],
    )
