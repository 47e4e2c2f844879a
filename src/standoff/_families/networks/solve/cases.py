"""Deciding whether any input within a radius breaches a case."""

import numpy as np

from standoff._core.jit import entry, kernel, now
from standoff._core.structs import pointer_to
from standoff._families.networks.bounds.descent import aim_at, bound
from standoff._families.networks.bounds.envelope import (
    BY_CHORDS,
    BY_INTERVALS,
    BY_PLANES,
    CASE,
    LEMMA,
    MOST_DEPTH,
    is_bent,
    tighten,
)
from standoff._families.networks.bounds.goals import Goals
from standoff._families.networks.bounds.sweep import surround
from standoff._families.networks.graph import RELU
from standoff._families.networks.solve.breach import highest_wall
from standoff._families.networks.solve.state import FREE, RULED_OUT, TAKEN, Search
from standoff._families.networks.solve.tree import (
    OPEN,
    OUT_OF_RANGE,
    PROVEN,
    STOPPED,
    forget,
    prove,
    write_leaf,
)
from standoff._search.proof_buffer import write, write_weight

# How hard to try: with intervals or with refined bounds; with tuned slopes; with splits; and with
# lemmas on the neurons' ranges first. `LEMMAS + depth` adds only lemmas to the findings, each with
# splits to that depth.
INTERVALS, REFINED, TUNING, BRANCHING, LEMMAS = range(5)


@entry
def decide(
    search: Search,
    goals_given: Goals,
    radius: float,
    effort: int,
    by_planes: bool,
    seconds: float,
    margin: float,
    gap: float,
) -> tuple[int, float, float, float, int, int]:
    """Return the outcome, the radius that it is for, the least bound of any case, the size of any
    witness, and the lengths of the proof.

    With a `gap`, a witness does not end the search: the radius shrinks to just short of it. Planes
    are tighter than chords, but the search cannot split the pools that they stand in for.
    """
    s, goals = pointer_to(search), pointer_to(goals_given)
    s.deadline, s.margin, s.gap = now() + seconds, margin, gap
    opening = BY_INTERVALS if effort == INTERVALS else BY_PLANES if by_planes else BY_CHORDS
    write(s.draft, opening)
    write_weight(s.draft, radius)
    outcome, lowest = OUT_OF_RANGE, -np.inf
    if surround(s.e, radius, opening, s.deadline):
        _take_up_findings(s, len(s.e.low))
        outcome, lowest = _all_cases(s, goals, effort)
        forget(s)
    elif now() > s.deadline:
        outcome = STOPPED
    draft = s.draft
    return outcome, s.e.region.radius, lowest, s.nearest, draft.step_count, draft.weight_count


@kernel
def _all_cases(s: Search, goals: Goals, effort: int) -> tuple[int, float]:
    e, bounds, lowest = s.e, s.case_bounds[: len(goals.case_starts) - 1], np.inf
    for case in range(len(bounds)):
        s.first, s.last = goals.case_starts[case], goals.case_starts[case + 1]
        bounds[case] = _opening_bound(s, goals)
        if (bounds[case] > 0 or effort < TUNING) and bounds[case] < lowest:
            lowest, s.rounding[0] = bounds[case], e.allowance
        if bounds[case] > 0:
            write(s.draft, CASE)
            write(s.draft, case)
            write_leaf(s)
    if effort < TUNING:
        return PROVEN if lowest > 0 else OPEN, lowest
    has_lemmas, shared = effort < LEMMAS, s.findings.cases
    for case in range(len(shared)):
        if bounds[case] > 0:
            shared[case] = RULED_OUT
    for _ in range(len(bounds)):
        case = _weakest(s, bounds)
        if case < 0:
            break
        if not has_lemmas and not _lemmas(s, goals, effort - LEMMAS):
            return STOPPED, bounds[case]
        if effort > LEMMAS:
            return OPEN, bounds[case]
        has_lemmas, s.first, s.last = True, goals.case_starts[case], goals.case_starts[case + 1]
        write(s.draft, CASE)
        write(s.draft, case)
        if len(shared):
            shared[case] = TAKEN
        outcome, value = prove(s, goals, len(e.low), 0.0, 0 if effort == TUNING else MOST_DEPTH)
        bounds[case], lowest = np.inf, min(lowest, value)
        if len(shared):
            shared[case] = RULED_OUT if outcome == PROVEN else FREE
        if outcome != PROVEN and not (outcome == OPEN and len(shared) and effort > TUNING):
            return outcome, lowest
    for case in range(len(shared)):
        if shared[case] != RULED_OUT:
            return OPEN, lowest
    return PROVEN, lowest


@kernel
def _opening_bound(s: Search, goals: Goals) -> float:
    """Bound the case at hand with no search, and keep the weights of its walls for one.

    The mean of several walls can be below 0 at the row itself, as it is for a target in second
    place. So the wall that is highest there is also tried alone.
    """
    value = _weighted_bound(s, goals, -1)
    if value > 0 or s.last - s.first == 1:
        return value
    alone = _weighted_bound(s, goals, highest_wall(s, goals, s.e.region.home))
    return alone if alone >= value else _weighted_bound(s, goals, -1)


@kernel
def _weighted_bound(s: Search, goals: Goals, only: int) -> float:
    """Bound one wall, or with -1 the mean of them all."""
    for wall in range(s.first, s.last):
        weight = 1 / (s.last - s.first) if only < 0 else 1.0 * (wall == only)
        goals.weights[wall] = s.best_weights[wall] = s.opening_weights[wall] = weight
    return bound(s.e, goals, s.first, s.last, s.bent[:0]) - 0.02 * s.e.allowance


@kernel
def _weakest(s: Search, bounds: np.ndarray) -> int:
    """Return the case that is likeliest to be breached, which would save the others; or -1."""
    weakest, shared = -1, s.findings.cases
    for case in range(len(bounds)):
        is_free = bounds[case] <= 0 and (len(shared) == 0 or shared[case] == FREE)
        if is_free and (weakest < 0 or bounds[case] < bounds[weakest]):
            weakest = case
    return weakest


@kernel
def _lemmas(s: Search, goals: Goals, depth: int) -> bool:
    """Tighten the range of each bent neuron that lies behind others. Return False on a timeout."""
    e, found, is_behind = s.e, s.findings, False
    for layer in range(1, len(e.net.layer_starts) - 1):
        start, end = e.net.layer_starts[layer], e.net.layer_starts[layer + 1]
        for i in range(start, end if is_behind else start):
            likelier = 1 if e.low[i] + e.high[i] < 0 else 0  # to settle a ReLU on its own
            for side in (likelier, 1 - likelier):
                if is_bent(e, i) and len(found.cases):
                    _take_up_findings(s, i + 1)
                    if found.depths[i, side] >= depth:
                        continue
                    found.depths[i, side] = depth
                if not is_bent(e, i):
                    continue
                for step in (LEMMA, i, side):
                    write(s.draft, step)
                s.first = aim_at(goals, i, side)
                s.last = s.first + 1
                cutoff = 0.0 if e.net.kinds[i] == RELU else np.inf
                outcome, value = prove(s, goals, start, cutoff, depth)
                if outcome == STOPPED:
                    return False
                tighten(e, i, side, value)
                if len(found.cases) and value > found.ranges[i, side]:
                    found.ranges[i, side] = value
        for i in range(start, end):
            is_behind |= is_bent(e, i)
    _take_up_findings(s, len(e.low))
    return True


@kernel
def _take_up_findings(s: Search, top: int) -> None:
    ranges = s.findings.ranges
    for i in range(s.e.net.inputs, min(top, len(ranges))):
        for side in range(2):
            tighten(s.e, i, side, ranges[i, side])
