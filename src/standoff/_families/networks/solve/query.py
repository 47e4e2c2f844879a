"""One verification query: does any input within a radius meet some disjunct of a specification?

The bounds are propagated once, and CROWN rules out the disjuncts that it can. Each of the others
gets a branch and bound, the weakest first. Before those, the pre-activation bounds may be tightened
by optimising each in turn, as in optimisation-based bound tightening (Tjeng et al. 2019).
"""

import numpy as np

from standoff._core.jit import entry, kernel, now
from standoff._core.structs import pointer_to
from standoff._families.networks import flat_certificate as certificate
from standoff._families.networks.bounds.crown import lower_bound, neuron_objective
from standoff._families.networks.bounds.hull_cuts import forget_rows
from standoff._families.networks.bounds.propagation import propagate
from standoff._families.networks.bounds.specification import Specification
from standoff._families.networks.bounds.state import MOST_DEPTH, is_unstable, tighten
from standoff._families.networks.flat_network import RELU
from standoff._families.networks.solve.branch_and_bound import (
    OVERFLOW,
    PROVEN,
    TIMED_OUT,
    UNDECIDED,
    branch_and_bound,
    most_violated,
    write_leaf,
)
from standoff._families.networks.solve.cone import clear_unstable
from standoff._families.networks.solve.state import FREE, RULED_OUT, TAKEN, Search
from standoff._search.proof_buffer import write, write_weight

# The effort: pre-activation bounds by intervals, or by CROWN; then optimised slopes; then splits;
# and bound tightening before the splits. `TIGHTENING + depth` only tightens the shared bounds, each
# with splits to that depth.
INTERVALS, CROWN, ALPHA_CROWN, BRANCHING, TIGHTENING = range(5)


@entry
def run_query(
    search: Search,
    specification: Specification,
    radius: float,
    effort: int,
    relaxes_pools: bool,
    seconds: float,
    margin: float,
    gap: float,
) -> tuple[int, float, float, float, int, int]:
    """Return the outcome, the radius that it is for, the least bound of any disjunct, the size of
    any counterexample, and the two lengths of the proof.

    With a `gap`, a counterexample does not end the search: the radius shrinks to just short of it.
    The max-pool relaxation is tighter than a pool's ReLUs, but the search cannot split it.
    """
    s, spec = pointer_to(search), pointer_to(specification)
    b, draft = s.bounds, s.draft
    s.deadline, s.incumbent.margin, s.gap = now() + seconds, margin, gap
    opening = certificate.BY_POOL_RELAXATION if relaxes_pools else certificate.BY_CROWN
    opening = certificate.BY_INTERVALS if effort == INTERVALS else opening
    write(draft, opening)
    write_weight(draft, radius)
    outcome, lowest = OVERFLOW, -np.inf
    if propagate(b, radius, opening, s.deadline):
        forget_rows(b)
        _read_shared_bounds(s, len(b.low))
        outcome, lowest = _rule_out_disjuncts(s, spec, effort)
        clear_unstable(s)
    elif now() > s.deadline:
        outcome = TIMED_OUT
    return outcome, b.region.radius, lowest, s.incumbent.size, draft.step_count, draft.weight_count


@kernel
def _rule_out_disjuncts(s: Search, spec: Specification, effort: int) -> tuple[int, float]:
    starts, lowest = spec.disjunct_starts, np.inf
    bounds = s.disjunct_bounds[: len(starts) - 1]
    for d in range(len(bounds)):
        s.first, s.last = starts[d], starts[d + 1]
        bounds[d] = _crown_bound(s, spec)
        if (bounds[d] > 0 or effort < ALPHA_CROWN) and bounds[d] < lowest:
            lowest, s.rounding[0] = bounds[d], s.bounds.rounding
        if bounds[d] > 0:
            write(s.draft, certificate.DISJUNCT)
            write(s.draft, d)
            write_leaf(s)
    if effort < ALPHA_CROWN:
        return PROVEN if lowest > 0 else UNDECIDED, lowest
    must_tighten, shared = effort >= TIGHTENING, s.shared.disjuncts
    most_depth = 0 if effort == ALPHA_CROWN else MOST_DEPTH
    for d in range(len(shared)):
        if bounds[d] > 0:
            shared[d] = RULED_OUT
    for _ in range(len(bounds)):
        d = _weakest(s, bounds)
        if d < 0:
            break
        if must_tighten and not _tighten_bounds(s, spec, effort - TIGHTENING):
            return TIMED_OUT, bounds[d]
        if effort > TIGHTENING:
            return UNDECIDED, bounds[d]
        must_tighten, s.first, s.last = False, starts[d], starts[d + 1]
        write(s.draft, certificate.DISJUNCT)
        write(s.draft, d)
        if len(shared):
            shared[d] = TAKEN
        outcome, value = branch_and_bound(s, spec, len(s.bounds.low), 0.0, most_depth)
        bounds[d], lowest = np.inf, min(lowest, value)
        if len(shared):
            shared[d] = RULED_OUT if outcome == PROVEN else FREE
        if outcome != PROVEN and not (outcome == UNDECIDED and len(shared) and most_depth > 0):
            return outcome, lowest
    for d in range(len(shared)):
        if shared[d] != RULED_OUT:
            return UNDECIDED, lowest
    return PROVEN, lowest


@kernel
def _crown_bound(s: Search, spec: Specification) -> float:
    """Bound the current disjunct with no search, and keep the weights of its constraints for one.

    The mean of several constraints can be below 0 at the row itself, as it is for a target class in
    second place. So the constraint that is most violated there is also tried alone.
    """
    value = _weighted_bound(s, spec, -1)
    if value > 0 or s.last - s.first == 1:
        return value
    alone = _weighted_bound(s, spec, most_violated(s, spec, s.bounds.region.nearest))
    return alone if alone >= value else _weighted_bound(s, spec, -1)


@kernel
def _weighted_bound(s: Search, spec: Specification, only: int) -> float:
    """Bound one constraint, or with -1 the mean of them all."""
    for c in range(s.first, s.last):
        weight = 1 / (s.last - s.first) if only < 0 else 1.0 * (c == only)
        spec.weights[c] = s.best_weights[c] = s.ascent.initial_weights[c] = weight
    return lower_bound(s.bounds, spec, s.first, s.last, s.unstable[:0]) - 0.02 * s.bounds.rounding


@kernel
def _weakest(s: Search, bounds: np.ndarray) -> int:
    """Return the disjunct likeliest to have a counterexample, which would save the rest; or -1."""
    weakest, shared = -1, s.shared.disjuncts
    for d in range(len(bounds)):
        is_free = bounds[d] <= 0 and (len(shared) == 0 or shared[d] == FREE)
        if is_free and (weakest < 0 or bounds[d] < bounds[weakest]):
            weakest = d
    return weakest


@kernel
def _tighten_bounds(s: Search, spec: Specification, depth: int) -> bool:
    """Tighten each unstable neuron past the first layer that has any. Return False on a timeout."""
    b, shared, is_past = s.bounds, s.shared, False
    for layer in range(1, len(b.net.layer_starts) - 1):
        start, end = b.net.layer_starts[layer], b.net.layer_starts[layer + 1]
        for i in range(start, end if is_past else start):
            likelier = 1 if b.low[i] + b.high[i] < 0 else 0  # to make a ReLU stable on its own
            for side in (likelier, 1 - likelier):
                if is_unstable(b, i) and len(shared.disjuncts):
                    _read_shared_bounds(s, i + 1)
                    if shared.depths[i, side] >= depth:
                        continue
                    shared.depths[i, side] = depth
                if not is_unstable(b, i):
                    continue
                for step in (certificate.TIGHTEN, i, side):
                    write(s.draft, step)
                s.first = neuron_objective(spec, i, side)
                s.last = s.first + 1
                cutoff = 0.0 if b.net.kinds[i] == RELU else np.inf
                outcome, value = branch_and_bound(s, spec, start, cutoff, depth)
                if outcome == TIMED_OUT:
                    return False
                # The cuts' slopes depend on the ranges, so the checker must take just the same.
                write(s.draft, certificate.CLAIM)
                write_weight(s.draft, value)
                tighten(b, i, side, value)
                if len(shared.disjuncts) and value > shared.bounds[i, side]:
                    shared.bounds[i, side] = value
        for i in range(start, end):
            is_past |= is_unstable(b, i)
    _read_shared_bounds(s, len(b.low))
    return True


@kernel
def _read_shared_bounds(s: Search, top: int) -> None:
    known = s.shared.bounds
    for i in range(s.bounds.net.inputs, min(top, len(known))):
        for side in range(2):
            tighten(s.bounds, i, side, known[i, side])
