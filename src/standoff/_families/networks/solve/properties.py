"""Deciding a specification over boxes of inputs, as VNN-COMP poses it.

It takes turns at the attacks of `falsify.py`, at bound tightening by ever deeper searches, and at
branch and bound. The compiled search's threads share what they prove, which leaves no certificate.
So where one is wanted, such a box is then proven again by one thread alone.
"""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import islice

import numpy as np

from standoff._core.box_property import BoxProperty, Verdict
from standoff._core.clock import clock
from standoff._core.errors import Unsupported
from standoff._core.workers import Workers
from standoff._families.networks.box_specification import (
    before_softmax,
    only_compares_outputs,
    posed,
)
from standoff._families.networks.engine.device import Device
from standoff._families.networks.engine.maps import Model
from standoff._families.networks.flat_network import flatten
from standoff._families.networks.graph import Graph
from standoff._families.networks.solve.branch_and_bound import FALSIFIED, FEW_INPUTS, PROVEN
from standoff._families.networks.solve.falsify import Outputs, pgd, random_search
from standoff._families.networks.solve.query import BRANCHING, CROWN, TIGHTENING
from standoff._families.networks.solve.state import Shared, new_shared
from standoff._families.networks.solve.verifiers import FlatVerifier, GraphVerifier, Verifier
from standoff._search.certificates import Proof

# Runs the real model on a point of a box. Returns "sat" if that is a counterexample, or else None.
Confirm = Callable[[BoxProperty, np.ndarray], Verdict | None]

_FIRST_STEPS = 80  # of the attack, before any proof
_FEW_NEURONS = 4000  # up to which each neuron can afford a search of its own
_MOST_DEPTH = 200  # of such a search
_LONGEST_ATTACK = 60.0  # seconds, where there is neither a proof to try nor a deadline


def decide(
    graph: Graph | None,
    head: str,
    boxes: list[BoxProperty],
    confirm: Confirm,
    deadline: float,
    workers: Workers,
    outputs: Outputs,
    unproven: str,
    certifies: bool = False,
) -> Verdict:
    """Say whether any box holds a counterexample. `head` names any softmax after the graph.

    `outputs` runs the real model. `unproven` names any part of it that the graph leaves out.
    """
    verifier = _Verifier(graph, head, boxes, confirm, deadline, workers, unproven)
    if boxes and verifier.unproven:
        if not any(verifier.attack(box, _FIRST_STEPS) for box in boxes):
            verifier.only_attack(boxes, outputs)
        return (verifier.found or Verdict("unknown"))._replace(unproven=verifier.unproven)
    # Cheap work on every box comes before dear work on any.
    left = [b for b in boxes if not (verifier.attack(b, _FIRST_STEPS) or verifier.prove(b, CROWN))]
    is_safe = all(not verifier.found and verifier.settle(box) for box in left)
    if verifier.found or not is_safe:
        return verifier.found or Verdict("timeout")
    return Verdict("unsat", proofs=[*map(verifier.certificate, boxes)] if certifies else None)


class _Verifier:
    """Each method returns whether it decided the box, by a proof or by a counterexample."""

    def __init__(
        self,
        graph: Graph | None,
        head: str,
        boxes: list[BoxProperty],
        confirm: Confirm,
        deadline: float,
        workers: Workers,
        unproven: str,
    ) -> None:
        self.head, self.confirm, self.deadline, self.workers = head, confirm, deadline, workers
        self.attacked = graph and graph.as_single()
        self.unit, self.net = graph.unit if graph else 0.0, None
        try:
            if graph and not unproven:
                self.graph, unsafe = posed(graph, head, boxes)
                self.net, self.unsafe = (
                    flatten(self.graph),
                    dict(zip(map(id, boxes), unsafe, strict=True)),
                )
        except Unsupported as cause:
            unproven = str(cause)
        self.proofs: dict[int, Proof | None] = {}  # by the `id` of a box
        self.unproven = unproven  # why `prove` can prove nothing, if so
        self.random = np.random.default_rng(0)
        self.found: Verdict | None = None

    def only_attack(self, boxes: list[BoxProperty], outputs: Outputs) -> None:
        """Give every box ever longer turns. The graph may be wrong, so the real model gets some."""
        self.deadline = clock() + _LONGEST_ATTACK if self.deadline == np.inf else self.deadline
        seconds = 0.1
        while self._left() > 0:
            seconds = min(2 * seconds, 0.01 + self._left() / len(boxes))
            for box in boxes:
                share = 0.25 if self.attacked else 1.0
                blind = partial(self.attack, box, None, share * seconds, outputs)
                guided = partial(self.attack, box, None, (1 - share) * seconds)
                if self._on_every_thread(blind) or self._on_every_thread(guided):
                    return
                if self._left() <= 0:
                    return

    def settle(self, box: BoxProperty) -> bool:
        """Take ever longer turns. Each starts from what the earlier ones proved."""
        if self.net is None:
            return self._settle_on_graph(box)
        shared = new_shared(len(self.net.kinds), len(self.unsafe[id(box)].sizes))
        is_small, seconds = len(self.net.kinds) <= _FEW_NEURONS, 0.5
        # A box of few inputs is split, which tightens the bounds anyway.
        effort = TIGHTENING if is_small and (box.low < box.high).sum() > FEW_INPUTS else BRANCHING
        if self._on_every_thread(partial(self.prove, box, effort, seconds, shared)):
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

    def certificate(self, box: BoxProperty) -> Proof | None:
        """Return the proof of a box that is safe, if there is time and room to write it."""
        efforts = iter([BRANCHING, TIGHTENING])
        if id(box) not in self.proofs and self.workers.count == 1:
            self.prove(box, next(efforts), min(self._left() / 4, 5))
        if id(box) not in self.proofs:
            self._on_every_thread(
                lambda: (e := next(efforts, None)) is not None and self.prove(box, e)
            )
        return self.proofs.get(id(box))

    def _settle_on_graph(self, box: BoxProperty) -> bool:
        """One thread proves, and any others attack. Those go on alone if the proof gives up."""
        if self._on_every_thread(partial(self.attack, box, None, min(self._left() / 20, 10))):
            return True
        provers = iter([partial(self.prove, box, BRANCHING)])
        attack = partial(self.attack, box, None, _LONGEST_ATTACK)
        if self._on_every_thread(lambda: next(provers, attack)()):
            return True
        seconds = _LONGEST_ATTACK if self.deadline == np.inf else np.inf
        return self._on_every_thread(partial(self.attack, box, None, seconds))

    def attack(
        self,
        box: BoxProperty,
        steps: int | None,
        seconds: float = np.inf,
        outputs: Outputs | None = None,
    ) -> bool:
        """Follow the graph's gradients or, given the real model's `outputs`, search at random."""
        if outputs:
            search = random_search(outputs, box, self.random)
        elif self.attacked is None:
            return False
        elif self.head and only_compares_outputs(box):
            search = pgd(self.attacked, "", before_softmax(box, self.head, self.unit), self.random)
        else:
            search = pgd(self.attacked, self.head, box, self.random)
        until = min(clock() + seconds, self.deadline)
        with np.errstate(all="ignore"):
            for points in islice(search, steps):
                if self.found or any(self._confirms(box, point) for point in points):
                    return True
                if clock() > until or self.workers.halt[0]:
                    break
        return False

    def prove(
        self, box: BoxProperty, effort: int, seconds: float = np.inf, shared: Shared | None = None
    ) -> bool:
        low, high, unsafe = box.low, box.high, self.unsafe[id(box)]
        verifier: Verifier
        if self.net is None:
            verifier = GraphVerifier(self._model, None, self.workers.halt)
        else:
            verifier = FlatVerifier(
                self.net, None, len(unsafe.constants), self.workers.halt, shared
            )
        verifier.start(unsafe)
        r = verifier.region
        r.floor[:], r.ceiling[:], r.row[:] = low, high, low / 2 + high / 2
        until = min(clock() + seconds, self.deadline)
        # The model may round a counterexample away. Then look for one with a wider margin.
        for margin in (0.0, 1e-6, 1e-4):
            if (left := until - clock()) <= 0:
                break
            answer = verifier.query(np.inf, effort, effort == CROWN, left, margin, 0.0)
            if answer.outcome == PROVEN and shared is None:
                self.proofs[id(box)] = answer.proof
            if answer.outcome != FALSIFIED or self._confirms(box, answer.point):
                return answer.outcome in (PROVEN, FALSIFIED)
        return False

    @cached_property
    def _model(self) -> Model:
        return Model(self.graph, Device())

    def _on_every_thread(self, job: Callable[[], bool]) -> bool:
        """The first thread to decide the box halts the others."""

        def run(_: int) -> bool:
            if decided := job():
                self.workers.halt[0] = True
            return decided

        decided = any(self.workers.map(run, range(self.workers.count)))
        self.workers.halt[0] = False
        return decided

    def _confirms(self, box: BoxProperty, point: np.ndarray | None) -> bool:
        if point is not None and (verdict := self.confirm(box, point)):
            self.found = verdict
        return self.found is not None

    def _left(self) -> float:
        return self.deadline - clock()
