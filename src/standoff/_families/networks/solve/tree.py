"""Bounding one case or lemma by depth-first branch and bound.

A box of few inputs is split along the inputs, until few neurons are bent. Then neurons are split.
A node is bounded by its linear program where that fits, and else by gradient steps on the slopes.
"""

import numpy as np

from standoff._core.jit import kernel, now
from standoff._domains.rules import LINF
from standoff._families.networks.bounds.envelope import (
    LEAF,
    MOST_DEPTH,
    REFRESH,
    SHRINK,
    SPLIT,
    USUAL,
    is_bent,
    split,
    undo,
)
from standoff._families.networks.bounds.goals import Goals
from standoff._families.networks.bounds.region import confine
from standoff._families.networks.bounds.sweep import refresh
from standoff._families.networks.graph import RELU
from standoff._families.networks.solve.breach import is_breached
from standoff._families.networks.solve.choice import FEW_INPUTS, choose
from standoff._families.networks.solve.program import build, fits, optimise
from standoff._families.networks.solve.slopes import ascend, reset, save
from standoff._families.networks.solve.state import Search
from standoff._search.proof_buffer import write, write_weight

PROVEN, BREACHED, OPEN, STOPPED, OUT_OF_RANGE = range(5)

_FEW_BENT = 30


@kernel
def prove(s: Search, goals: Goals, top: int, cutoff: float, most_depth: int) -> tuple[int, float]:
    """Prove the case or lemma at hand. Return the outcome, and the least bound of a leaf."""
    e, path, depth, root, lowest = s.e, s.path, 0, s.e.trailed, np.inf
    is_lemma = top < len(e.low)
    few_inputs = e.moving[e.net.inputs] <= FEW_INPUTS and not is_lemma and most_depth > 0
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
            if not is_lemma and is_breached(s, goals):
                if s.gap == 0 or most_depth == 0:
                    return BREACHED, value
                _shrink(s, s.nearest)
                returning = True
                continue
            i, where, side = choose(s, by_inputs, has_program)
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
                    value, is_witness = _refine_weights(s, goals, value)
                    if is_witness and s.gap == 0:
                        return BREACHED, value
                    if is_witness:
                        _shrink(s, s.nearest)
                        returning = True
                        continue
                # Where only the verdict counts, a counterexample may still lie in another node.
                if value <= cutoff and not (len(s.findings.cases) and most_depth > 0):
                    # Rounding or a tie keeps this node open, so claim a little less.
                    if not 0 < s.gap < 0.1 or most_depth == 0:
                        return OPEN, value
                    _shrink(s, e.region.radius)
                    s.gap, returning = 2 * s.gap, True
                    continue

        write_leaf(s)
        lowest = min(lowest, value)
        # A lemma is only as good as its worst leaf, so the others need be no better.
        cutoff = min(cutoff, lowest) if is_lemma else cutoff
        while depth > 0 and path.other_side[depth - 1] < 0:
            depth -= 1
        if depth == 0:
            undo(e, root)
            return PROVEN if is_lemma or lowest > cutoff else OPEN, lowest
        undo(e, path.trailed[depth - 1])
        if depth <= settled:
            settled = MOST_DEPTH + 1
        elif not has_program:
            save(s, depth - 1 - settled, True)
        split(e, path.neuron[depth - 1], path.value[depth - 1], path.other_side[depth - 1])
        path.other_side[depth - 1] = -1


@kernel
def _refine_weights(s: Search, goals: Goals, value: float) -> tuple[float, bool]:
    """Take ever shorter steps at a leaf. Return its bound, and whether it gave a witness.

    Where several walls meet at the optimum, the relaxation's best point breaches them all only once
    their weights are accurate.
    """
    pace = 0.05
    while s.last - s.first > 1 and value <= 0 and pace > 1e-5 and now() < s.deadline:
        if is_breached(s, goals):
            return value, True
        value, pace = ascend(s, goals, 0.0, 40, pace), 0.8 * pace
    return value, False


@kernel
def write_leaf(s: Search) -> None:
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
def forget(s: Search) -> None:
    for i in s.bent[: s.bent_count]:
        s.e.rule[i] = USUAL
    s.bent_count = 0


@kernel
def _collect(s: Search, goals: Goals, top: int) -> None:
    forget(s)
    for i in range(s.e.net.inputs, top):
        s.bent[s.bent_count] = i
        s.bent_count += is_bent(s.e, i)
    reset(s, goals)
