"""Deciding a property of an ONNX network, as the VNN-COMP competitions pose it."""

from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from standoff._core.clock import clock
from standoff._core.errors import StandoffError, Unsupported
from standoff._core.unsafe import Unsafe
from standoff._core.workers import Workers
from standoff._families.networks.bounds.circuit import MOST_NEURONS, circuit_of, neuron_count
from standoff._families.networks.bounds.goals import goals_of
from standoff._families.networks.bounds.ties import on_scores
from standoff._families.networks.read.onnx_model import OnnxModel
from standoff._families.networks.read.runtime import require_same_outputs
from standoff._families.networks.solve.cases import BRANCHING, LEMMAS, REFINED, decide
from standoff._families.networks.solve.counterexamples import suspects
from standoff._families.networks.solve.state import Findings, new_findings, new_search
from standoff._families.networks.solve.tree import BREACHED, PROVEN

_FIRST_STEPS = 80  # of the attack, before any proof
_FEW_NEURONS = 4000  # up to which each neuron can afford a search of its own
_MOST_DEPTH = 200  # of such a search


class Verdict(NamedTuple):
    word: str  # "unsat", "sat" or "timeout"
    inputs: np.ndarray | None = None
    outputs: np.ndarray | None = None  # as onnxruntime gives them


def verify(model: OnnxModel, boxes: list[Unsafe], seconds: float, n_jobs: int = -1) -> Verdict:
    with Workers(n_jobs) as workers:
        verifier = _Verifier(model, boxes, seconds, workers)
        # Cheap work on every box comes before dear work on any.
        boxes = [
            box
            for box in boxes
            if not (verifier.attack(box, _FIRST_STEPS) or verifier.prove(box, REFINED))
        ]
        for box in boxes:
            if verifier.found or not verifier.settle(box):
                break
        else:
            return verifier.found or Verdict("unsat")
        return verifier.found or Verdict("timeout")


def _samples(boxes: list[Unsafe]) -> np.ndarray:
    """Return a few points of the boxes, short of any that would overflow."""
    some = list(islice(cycle(boxes), 8))
    low, high = np.clip([[box.low for box in some], [box.high for box in some]], -1e9, 1e9)
    return low + (high - low) * np.random.default_rng(0).random(low.shape)


class _Verifier:
    def __init__(
        self, model: OnnxModel, boxes: list[Unsafe], seconds: float, workers: Workers
    ) -> None:
        self.model, self.workers, self.deadline = model, workers, clock() + seconds
        self.found: Verdict | None = None
        self.random = np.random.default_rng(0)
        try:
            builder, output = model.traced()
            self.graph = builder.graph(output)
            if boxes:
                require_same_outputs(model, self.graph, output.head, _samples(boxes))
        except Unsupported as cause:
            raise StandoffError(
                f"standoff cannot reason about {cause}. Replace that layer."
            ) from None
        self.head = output.head
        for box in boxes if output.head else ():
            compares = (np.diff(box.walls.indptr) == 2).all() and not box.walls.sum(axis=1).any()
            if box.constants.any() or not compares:
                raise StandoffError(
                    "The network ends in a softmax, so the property can only compare one output "
                    "with another. Export the network without its softmax."
                )
        self.net = circuit_of(self.graph) if neuron_count(self.graph) <= MOST_NEURONS else None
        self.searched = self.graph.as_single()

    def settle(self, box: Unsafe) -> bool:
        """Take turns at attacking, narrowing the neurons' ranges, and searching, ever longer.

        The threads share what they have proved, so a later turn starts from there.
        """
        if self.net is None:
            return self.attack(box, None)
        found = new_findings(len(self.net.kinds), len(self._on_scores(box).case_sizes))
        is_small, seconds = len(self.net.kinds) <= _FEW_NEURONS, 0.5
        if self._on_every_thread(partial(self.prove, box, BRANCHING, seconds, found)):
            return True
        depth = 0
        while self._left() > 0:
            started = clock()
            if self._on_every_thread(partial(self.attack, box, None, seconds / 4)):
                return True
            # Narrow ranges save a search far more time than they cost, so they get most of it.
            while is_small and depth < _MOST_DEPTH and clock() < started + 3 * seconds:
                depth += 2 + depth // 4
                narrow = partial(self.prove, box, LEMMAS + depth, self._left() / 2, found)
                if self._on_every_thread(narrow):
                    return True
            seconds = max(2 * seconds, (clock() - started) / 3)
            # A search that is cut off is lost, so the last one gets all the time that is left.
            seconds = np.inf if 4 * seconds > self._left() else seconds
            if self._on_every_thread(partial(self.prove, box, LEMMAS, seconds, found)):
                return True
        return False

    def _on_every_thread(self, job: Callable[[], bool]) -> bool:
        """Return whether any thread settles the box, which halts the others."""

        def run(_: int) -> bool:
            if settled := job():
                self.workers.halt[0] = True
            return settled

        settled = any(self.workers.map(run, range(self.workers.count)))
        self.workers.halt[0] = False
        return settled

    def attack(self, box: Unsafe, steps: int | None, seconds: float = np.inf) -> bool:
        until = min(clock() + seconds, self.deadline)
        with np.errstate(all="ignore"):
            for points in islice(suspects(self.searched, self._on_scores(box), self.random), steps):
                if self.found or any(self._confirms(box, point) for point in points):
                    return True
                if clock() > until or self.workers.halt[0]:
                    break
        return False

    def prove(
        self, box: Unsafe, effort: int, seconds: float = np.inf, found: Findings | None = None
    ) -> bool:
        """Return whether the box is settled, by a proof or by a counterexample."""
        if self.net is None:
            return False
        _, _, walls, constants, case_sizes = self._on_scores(box)
        search = new_search(self.net, None, len(constants), self.workers.halt)
        search = search._replace(findings=found or search.findings)  # type: ignore[attr-defined]
        goals = goals_of(self.net.outputs, walls, constants, case_sizes)
        region = search.e.region
        region.floor[:], region.ceiling[:], region.row[:] = (
            box.low,
            box.high,
            box.low / 2 + box.high / 2,
        )
        until = clock() + seconds
        for margin in (0.0, 1e-6, 1e-4):
            left = min(until - clock(), self._left())
            outcome = (
                decide(search, goals, np.inf, effort, effort == REFINED, left, margin, 0.0)[0]
                if left > 0
                else None
            )
            if outcome != BREACHED or self._confirms(box, search.witness):
                return outcome in (PROVEN, BREACHED)
        return False

    def _on_scores(self, box: Unsafe) -> Unsafe:
        return on_scores(box, self.head, self.graph.unit) if self.head else box

    def _confirms(self, box: Unsafe, point: np.ndarray) -> bool:
        """Round a point into the box, and keep it if onnxruntime's outputs are unsafe."""
        point = point.astype(self.model.dtype)
        point = np.where(point < box.low, np.nextafter(point, point + np.inf), point)
        point = np.where(point > box.high, np.nextafter(point, point - np.inf), point)
        inputs = point.astype(float).clip(box.low, box.high)  # where no float32 lies inside
        outputs = self.model.decision_function(inputs[None])
        if box.clearances(outputs)[0].min() <= 0:
            self.found = Verdict("sat", inputs, outputs[0])
        return self.found is not None

    def _left(self) -> float:
        return self.deadline - clock()
