"""Deciding whether any input within a radius breaches a case, by depth-first branch and bound.

A box of few inputs is split along the inputs, until few neurons are bent. Then neurons are split.
A node is bounded by its linear program where that fits, and else by gradient steps on the slopes.
"""

import numpy as np

from standoff._core.jit import entry, kernel, now
from standoff._core.rules import LINF
from standoff._core.structs import pointer_to
from standoff._forms.network.descent import aim_at, bound
from standoff._forms.network.envelope import (
    CASE,
    LEAF,
    LEMMA,
    MOST_DEPTH,
    REFRESH,
    SHRINK,
    SPLIT,
    USUAL,
    activated,
    is_bent,
    split,
    tighten,
    undo,
)
from standoff._forms.network.goals import Goals
from standoff._forms.network.graph import RELU
from standoff._forms.network.region import confine, size_of
from standoff._forms.network.sweep import refresh, surround
from standoff._solvers.drafts import write, write_weight
from standoff._solvers.network.program import build, fits, optimise
from standoff._solvers.network.slopes import ascend, reset, save
from standoff._solvers.network.state import Search, clearance, is_open

# How hard to try: with intervals or with refined bounds; with tuned slopes; with splits; and with
# lemmas on the neurons' ranges first.
INTERVALS, REFINED, TUNING, BRANCHING, LEMMAS, DEEP_LEMMAS = range(6)
PROVEN, BREACHED, OPEN, STOPPED, OUT_OF_RANGE = range(5)

_FEW_INPUTS, _FEW_BENT, _LEMMA_DEPTH = 12, 30, 4


@entry
def decide(
    search: Search,
    goals_given: Goals,
    radius: float,
    effort: int,
    seconds: float,
    margin: float,
    gap: float,
) -> tuple[int, float, float, float, int, int]:
    """Return the outcome, the radius that it is for, the least bound of any case, the size of any
    witness, and the lengths of the proof.

    With a `gap`, a witness does not end the search: the radius shrinks to just short of it.
    """
    s, goals = pointer_to(search), pointer_to(goals_given)
    s.deadline, s.margin, s.gap = now() + seconds, margin, gap
    write(s.draft, effort >= REFINED)
    write_weight(s.draft, radius)
    outcome, lowest = OUT_OF_RANGE, -np.inf
    if surround(s.e, radius, effort >= REFINED, s.deadline):
        outcome, lowest = _all_cases(s, goals, effort)
        _forget(s)
    elif now() > s.deadline:
        outcome = STOPPED
    draft = s.draft
    return outcome, s.e.region.radius, lowest, s.nearest, draft.step_count, draft.weight_count


@kernel
def _all_cases(s: Search, goals: Goals, effort: int) -> tuple[int, float]:
    e, bounds, lowest = s.e, s.case_bounds[: len(goals.case_starts) - 1], np.inf
    for case in range(len(bounds)):
        s.first, s.last = goals.case_starts[case], goals.case_starts[case + 1]
        for wall in range(s.first, s.last):
            goals.weights[wall] = s.best_weights[wall] = 1 / (s.last - s.first)
        bounds[case] = bound(e, goals, s.first, s.last, s.bent[:0]) - 0.02 * e.allowance
        if (bounds[case] > 0 or effort < TUNING) and bounds[case] < lowest:
            lowest, s.rounding[0] = bounds[case], e.allowance
        if bounds[case] > 0:
            write(s.draft, CASE)
            write(s.draft, case)
            _write_leaf(s)
    if effort < TUNING:
        return PROVEN if lowest > 0 else OPEN, lowest
    has_lemmas = effort < LEMMAS
    while True:
        # The weakest case is the likeliest to be breached, which would save the work on the others.
        case = 0
        for other in range(len(bounds)):
            case = other if bounds[other] < bounds[case] else case
        if bounds[case] > 0:
            return PROVEN, lowest
        if not has_lemmas and not _lemmas(s, goals, effort == DEEP_LEMMAS):
            return STOPPED, bounds[case]
        has_lemmas, s.first, s.last = True, goals.case_starts[case], goals.case_starts[case + 1]
        write(s.draft, CASE)
        write(s.draft, case)
        outcome, value = _tree(s, goals, len(e.low), 0.0, 0 if effort == TUNING else MOST_DEPTH)
        bounds[case], lowest = np.inf, min(lowest, value)
        if outcome != PROVEN:
            return outcome, lowest


@kernel
def _lemmas(s: Search, goals: Goals, deep: bool) -> bool:
    """Tighten the range of each bent neuron that lies behind others. Return False on a timeout."""
    e, draft, first_bent = s.e, s.draft, len(s.e.low)
    for i in range(e.net.inputs, len(e.low)):
        last_run = e.net.last_run[i] - 1
        likelier = 1 if e.low[i] + e.high[i] < 0 else 0
        for side in (likelier, 1 - likelier):
            if not is_bent(e, i) or last_run < e.net.first_run[i]:
                continue
            first_bent = min(first_bent, i)
            if e.net.run_source[last_run] + e.net.run_length[last_run] <= first_bent:
                continue
            for step in (LEMMA, i, side):
                write(draft, step)
            s.first = aim_at(goals, i, side)
            s.last = s.first + 1
            cutoff = 0.0 if e.net.kinds[i] == RELU else np.inf
            outcome, value = _tree(s, goals, i, cutoff, _LEMMA_DEPTH if deep else 0)
            if outcome == STOPPED:
                return False
            tighten(e, i, side, value)
    return True


@kernel
def _forget(s: Search) -> None:
    for i in s.bent[: s.bent_count]:
        s.e.rule[i] = USUAL
    s.bent_count = 0


@kernel
def _collect(s: Search, goals: Goals, top: int) -> None:
    _forget(s)
    for i in range(s.e.net.inputs, top):
        s.bent[s.bent_count] = i
        s.bent_count += is_bent(s.e, i)
    reset(s, goals)


@kernel
def _tree(s: Search, goals: Goals, top: int, cutoff: float, most_depth: int) -> tuple[int, float]:
    """Prove the case or lemma at hand. Return the outcome, and the least bound of a leaf."""
    e, path, depth, root, lowest = s.e, s.path, 0, s.e.trailed, np.inf
    is_lemma = top < len(e.low)
    few_inputs = e.moving[e.net.inputs] <= _FEW_INPUTS and not is_lemma and most_depth > 0
    # Neurons are split from this depth down. Above it, each node has its own bent neurons.
    settled, has_program, returning = MOST_DEPTH + 1, False, False
    while True:
        if now() > s.deadline or s.halt[0]:
            return STOPPED, -np.inf
        by_inputs = False
        if depth < settled:
            if depth > 0 and refresh(e):
                write(s.draft, REFRESH)
            _collect(s, goals, top)
            for i in s.bent[: s.bent_count if few_inputs else 0]:
                by_inputs |= e.net.kinds[i] != RELU
            by_inputs |= few_inputs and e.region.norm == LINF and s.bent_count > _FEW_BENT
            has_program = fits(s) and most_depth > 0
            steps = 8 if by_inputs or has_program or is_lemma else 40
            value = ascend(s, goals, cutoff, steps, 0.4)
            settled, has_program = (
                MOST_DEPTH + 1 if by_inputs else depth,
                has_program and not by_inputs,
            )
            if has_program and value <= cutoff:
                build(s, goals)
                value = optimise(s, goals, cutoff, is_lemma)
        elif has_program:
            value = optimise(s, goals, cutoff, is_lemma)
        else:
            value = ascend(s, goals, cutoff, 12, 0.2)
        if depth > settled and not returning:
            i = path.neuron[depth - 1]
            s.gains[i, 0] += max(min(value, cutoff) - path.bound[depth - 1], 0.0)
            s.gains[i, 1] += path.promise[depth - 1]
        returning = False

        if value <= cutoff:
            if not is_lemma and _is_breached(s, goals):
                if s.gap == 0 or most_depth == 0:
                    return BREACHED, value
                _shrink(s, s.nearest)
                returning = True
                continue
            i, where, side = _choose(s, by_inputs, has_program)
            if i >= 0 and depth < most_depth:
                path.neuron[depth], path.other_side[depth] = i, 1 - side
                path.trailed[depth], path.value[depth], path.bound[depth] = e.trailed, where, value
                path.promise[depth] = s.promise
                for step in (SPLIT, i, side):
                    write(s.draft, step)
                write_weight(s.draft, where)
                if depth >= settled and not has_program:
                    save(s, depth - settled, False)
                split(e, i, where, side)
                depth += 1
                continue
            if not is_lemma:
                if not has_program and most_depth > 0:
                    value = ascend(s, goals, cutoff, 200, 0.05)
                if value <= cutoff:
                    # Rounding or a tie keeps this node open, so claim a little less.
                    if not 0 < s.gap < 0.1 or most_depth == 0:
                        return OPEN, value
                    _shrink(s, e.region.radius)
                    s.gap, returning = 2 * s.gap, True
                    continue

        _write_leaf(s)
        lowest = min(lowest, value)
        while depth > 0 and path.other_side[depth - 1] < 0:
            depth -= 1
        if depth == 0:
            undo(e, root)
            return PROVEN, lowest
        undo(e, path.trailed[depth - 1])
        if depth <= settled:
            settled = MOST_DEPTH + 1
        elif not has_program:
            save(s, depth - 1 - settled, True)
        split(e, path.neuron[depth - 1], path.value[depth - 1], path.other_side[depth - 1])
        path.other_side[depth - 1] = -1


@kernel
def _write_leaf(s: Search) -> None:
    write(s.draft, LEAF)
    write(s.draft, s.bent_count)
    for wall in range(s.first, s.last):
        write_weight(s.draft, s.best_weights[wall])
    for i in s.bent[: s.bent_count]:
        write(s.draft, i)
        write_weight(s.draft, s.best_push[i])


@kernel
def _shrink(s: Search, size: float) -> None:
    r = s.e.region
    r.radius = min(size, r.radius) * (1 - s.gap)
    write(s.draft, SHRINK)
    write_weight(s.draft, r.radius)
    confine(r, s.e.low, s.e.high)


@kernel
def _is_breached(s: Search, goals: Goals) -> bool:
    """Try the relaxation's best point. If it is a witness, keep it as near as it goes."""
    e, r, trial = s.e, s.e.region, s.trial
    for k in range(len(trial)):
        value = (
            r.row[k] + np.trunc((r.point[k] - r.row[k]) * (1 + 1e-9)) if r.whole[k] else r.point[k]
        )
        trial[k] = min(max(value, e.low[k]), e.high[k])
    for group in range(len(r.group_starts) - 1):
        members = r.members[r.group_starts[group] : r.group_starts[group + 1]]
        best = members[0]
        for k in members:
            best = k if r.point[k] > r.point[best] else best
        for k in members:
            trial[k] = 1.0 * (k == best)
    size = size_of(r, trial)
    if not (size <= r.radius * (1 + 1e-8) and clearance(s, goals, trial) <= -s.margin):
        return False
    s.nearest, near, far = size, 0.0, 1.0
    for k in range(len(trial)):
        s.witness[k] = r.point[k] = trial[k]
    while s.gap > 0 and far - near > 0.02 * s.gap:
        share = (near + far) / 2
        for k in range(len(trial)):
            change = r.point[k] - r.row[k]
            if r.norm == LINF:
                reach = share * size * r.scale[k]
                change = min(max(change, -reach), reach)
            else:
                change *= share
            change = np.trunc(change) if r.whole[k] else change
            trial[k] = r.point[k] if r.grouped[k] else r.row[k] + change
        if clearance(s, goals, trial) > -s.margin:
            near = share
            continue
        far, s.nearest = share, size_of(r, trial)
        for k in range(len(trial)):
            s.witness[k] = trial[k]
    return True


@kernel
def _choose(s: Search, by_inputs: bool, has_program: bool) -> tuple[int, float, int]:
    """Return what to split, or -1; where; and the side to take first."""
    e, r, best, most = s.e, s.e.region, -1, 0.0
    for k in range(e.net.inputs if by_inputs else 0):
        score = (e.high[k] - e.low[k]) * (abs(e.slopes[k]) + e.influence[k] / 2 + 1e-200)
        if score > most and e.high[k] - e.low[k] > 1e-9 * abs(e.low[k]):
            best, most = k, score
    if best >= 0:
        middle = (e.low[best] + e.high[best]) / 2
        return best, middle, int(r.point[best] > middle)
    for k in r.members[: 0 if has_program else len(r.members)]:
        if 0.01 < r.point[k] < 0.99 and e.low[k] < e.high[k]:
            return k, 0.0, 1
    gained = promised = 1e-300
    for i in s.bent[: s.bent_count]:
        gained, promised = gained + s.gains[i, 0], promised + s.gains[i, 1]
    for i in s.bent[: s.bent_count]:
        if not is_open(s, i):
            continue
        low, high, pull, kind = e.low[i], e.high[i], e.pull[i], e.net.kinds[i]
        slack = abs(s.h[i] - activated(kind, min(max(s.z[i], low), high)))
        if has_program and slack < 1e-9 * (high - low):
            continue
        widest = -low * high / (high - low) if kind == RELU else min(high - low, 4.0) ** 2 / 40
        strength = max(-pull, 0.0) + 0.05 * abs(pull) + 1e-30 if kind == RELU else abs(pull)
        promise = strength * (slack + widest) / 2
        # Scale it by how far this neuron's splits, and all the others, have kept their promise.
        usual = 1e-3 + gained / promised
        score = promise * ((s.gains[i, 0] + promise * usual) / (s.gains[i, 1] + promise + 1e-300))
        if score > most or best < 0:
            best, most, s.promise = i, score, promise
    if best >= 0:
        where = 0.0 if e.net.kinds[best] == RELU else (e.low[best] + e.high[best]) / 2
        return best, where, int(s.z[best] > where)
    for k in range(e.net.inputs):
        fraction = abs(r.point[k] - np.rint(r.point[k]))
        # Among few inputs, fixing one is better than giving up on a point that is whole already.
        fraction += 1e-6 * (e.moving[e.net.inputs] <= _FEW_INPUTS)
        if r.whole[k] and e.low[k] < e.high[k] and fraction > max(most, 1e-9):
            best, most = k, fraction
    if best < 0:
        return best, 0.0, 0
    where = min(max(np.floor(r.point[best]), e.low[best]), e.high[best] - 1)
    return best, where, int(r.point[best] - where > 0.5)
