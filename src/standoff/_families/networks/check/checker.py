"""Replaying the proof of a network's bound.

A proof is one part, or for a patch one part for each window, after its top, left and side. A part
says how the neurons are first bounded, with the radius; then lemmas and cases, each with a tree:

    LEMMA neuron side     the least of the tree's leaves bounds that neuron
    CASE case             every leaf must be above 0; the part ends with its last case
    SPLIT neuron side     with a value: the tree for that side of it, then for the other
    REFRESH               bound all neurons again
    SHRINK                with a smaller radius, which is all that the part claims from here on
    LEAF count neurons    with a weight for each wall, and a push for each neuron

Or a part is BY_ROOFS alone, with the radius that its roofs are built for; for a patch, their side.
"""

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to, read_only, struct
from standoff._core.workers import Workers
from standoff._domains.rules import Rules
from standoff._families.networks.bounds.descent import aim_at, bound
from standoff._families.networks.bounds.envelope import (
    BY_ROOFS,
    CASE,
    GIVEN,
    LEAF,
    LEMMA,
    MOST_DEPTH,
    REFRESH,
    SHRINK,
    SPLIT,
    USUAL,
    Envelope,
    new_envelope,
    split,
    tighten,
    undo,
)
from standoff._families.networks.bounds.goals import Goals
from standoff._families.networks.bounds.reach import Reach
from standoff._families.networks.bounds.region import centre_on, confine, new_region
from standoff._families.networks.bounds.sweep import refresh, surround
from standoff._families.networks.bounds.windows import Windows
from standoff._families.networks.form import Network
from standoff._families.networks.graph import IDENTITY
from standoff._search.certificates import Proof
from standoff._search.task import Task


@struct
class _Reader:
    steps: np.ndarray
    weights: np.ndarray
    at: np.ndarray  # how many of each have been read
    pending: np.ndarray  # by depth: the neuron, the side still to prove or -1, the trail's length
    values: np.ndarray
    done: np.ndarray  # by case


class NetworkChecker:
    def __init__(self, form: Network, rules: Rules, workers: Workers) -> None:
        self.form, self.rules, self.workers = form, rules, workers

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        # Any change at all is one column, or one pixel.
        holds = (lower <= 1) & (task.norm in ("l0", "patch"))
        holds |= task.labels == task.target
        if (net := self.form.circuit) is None:
            return holds

        def replay(rows: slice) -> None:
            e = new_envelope(net, new_region(net.inputs, self.rules))
            for row in np.arange(len(lower))[rows][~holds[rows]].tolist():
                if not self.workers.halt[0]:
                    holds[row] = self._row_holds(e, task, row, lower[row], proofs[row])

        self.workers.map(replay, self.workers.slices(len(lower), 16))
        return holds

    def _row_holds(self, e: Envelope, task: Task, row: int, lower: float, proof: Proof) -> bool:
        goals, region = self.form.goals(task, row), e.region
        reader = _Reader(
            steps=read_only(proof[0], np.int64),
            weights=read_only(proof[1]),
            at=np.zeros(2, np.int64),
            pending=np.empty((MOST_DEPTH, 3), np.int64),
            values=np.empty(MOST_DEPTH),
            done=np.empty(len(goals.case_starts) - 1, bool),
        )
        low, high = centre_on(region, task, row)
        if task.norm != "patch":
            claim = np.ceil(lower) - 1 if task.norm == "l0" else lower
            if reader.steps[:1].tolist() == [BY_ROOFS] and len(reader.weights):
                radius = reader.weights[0]
                return (
                    task.norm != "linf"
                    and not self.rules.groups
                    and claim <= radius
                    and claim <= Reach(e).radius(goals, radius, np.inf)
                )
            return bool(_replay(e, goals, reader) >= claim)
        windows = Windows(self.rules.image)
        while len(window := reader.steps[reader.at[0] :][:3]) == 3 and window.min() >= 0:
            reader.at[0] += 3
            if reader.steps[reader.at[0] :][:1].tolist() == [BY_ROOFS]:
                reader.at[0], side = reader.at[0] + 1, int(window[2])
                windows.open(region, low, high, 0, 0, windows.longest)
                windows.add(Reach(e).places(goals, windows.image, side, np.inf), side)
                continue
            windows.open(region, low, high, *window)
            if _replay(e, goals, reader) < np.inf:
                return False
            windows.proven.append(tuple(window))
        return not windows.uncovered(int(min(np.ceil(lower) - 1, windows.longest))).any()


@entry
def _replay(envelope: Envelope, goals_given: Goals, reader: _Reader) -> float:
    """Return the radius within which the next part of a proof rules out every case, or -1."""
    e, goals, r = pointer_to(envelope), pointer_to(goals_given), pointer_to(reader)
    opening, radius = _step(r), _weight(r)
    if not (radius >= 0 and surround(e, radius, opening, np.inf)):
        return -1.0
    for case in range(len(r.done)):
        r.done[case] = False
    left = len(r.done)
    while left:
        step, subject = _step(r), _step(r)
        if step == LEMMA and e.net.inputs <= subject < len(e.low) and e.moved[subject]:
            side = _step(r) & 1
            wall = aim_at(goals, subject, side)
            value = _tree(e, goals, r, wall, wall + 1, True)
            if value == -np.inf:
                return -1.0
            tighten(e, subject, side, value)
        elif step == CASE and 0 <= subject < len(r.done) and not r.done[subject]:
            first, last = goals.case_starts[subject], goals.case_starts[subject + 1]
            if not _tree(e, goals, r, first, last, False) > 0:
                return -1.0
            r.done[subject], left = True, left - 1
        else:
            return -1.0
    return e.region.radius


@kernel
def _tree(e: Envelope, goals: Goals, r: _Reader, first: int, last: int, is_lemma: bool) -> float:
    """Return the least bound among a tree's leaves; minus infinity if the tree is malformed."""
    depth, lowest, root = 0, np.inf, e.trailed
    while True:
        step = _step(r)
        if step == SPLIT:
            i, side, value = _step(r), _step(r) & 1, _weight(r)
            if not (0 <= i < len(e.low) and depth < MOST_DEPTH and e.moved[i]):
                return -np.inf
            if not (e.low[i] <= value <= e.high[i] or (i < e.net.inputs and value == value)):
                return -np.inf
            r.pending[depth, 0], r.pending[depth, 1], r.pending[depth, 2] = i, 1 - side, e.trailed
            r.values[depth], depth = value, depth + 1
            split(e, i, value, side)
        elif step == REFRESH:
            if not refresh(e):
                return -np.inf
        elif step == SHRINK:
            radius = _weight(r)
            if not 0 <= radius <= e.region.radius:
                return -np.inf
            e.region.radius = radius
            confine(e.region, e.low, e.high)
        elif step == LEAF:
            lowest = min(lowest, _leaf(e, goals, r, first, last, is_lemma))
            while depth > 0 and r.pending[depth - 1, 1] < 0:
                depth -= 1
            if depth == 0 or lowest == -np.inf:
                undo(e, root)
                return lowest
            undo(e, r.pending[depth - 1, 2])
            split(e, r.pending[depth - 1, 0], r.values[depth - 1], r.pending[depth - 1, 1])
            r.pending[depth - 1, 1] = -1
        else:
            return -np.inf


@kernel
def _leaf(e: Envelope, goals: Goals, r: _Reader, first: int, last: int, is_lemma: bool) -> float:
    count, valid = _step(r), True
    if not 0 <= count <= len(r.steps) - r.at[0]:
        return -np.inf
    chosen = r.steps[r.at[0] : r.at[0] + count]
    r.at[0] += count
    for i in chosen:
        if not (e.net.inputs <= i < len(e.low) and e.net.kinds[i] != IDENTITY):
            return -np.inf
    for wall in range(first, last):
        goals.weights[wall] = weight = _weight(r)
        valid &= weight == 1 if is_lemma else 0 <= weight < 1e100
    for i in chosen:
        e.rule[i], e.shift[i] = GIVEN, _weight(r)
        valid &= abs(e.shift[i]) < 1e150
    value = bound(e, goals, first, last, chosen) if valid else -np.inf
    for i in chosen:
        e.rule[i] = USUAL
    return value


@kernel
def _step(r: _Reader) -> int:
    r.at[0] += 1
    return r.steps[r.at[0] - 1] if r.at[0] <= len(r.steps) else -1


@kernel
def _weight(r: _Reader) -> float:
    r.at[1] += 1
    return r.weights[r.at[1] - 1] if r.at[1] <= len(r.weights) else np.nan
