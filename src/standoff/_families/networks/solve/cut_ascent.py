"""Tuning the cuts of `bounds/hull_cuts.py`, beside the slopes and multipliers of `alpha_beta.py`.

A cut's weight rises where the cut is under the triangle at the relaxation's minimiser. A source's
tilt moves against the side of its range that the minimiser is on. That is dual averaging (Nesterov
2009) on the slopes, whose gradient is the same for every reader of the source. Both are rounded to
the steps that a certificate stores.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._families.networks.bounds.hull_cuts import build_row, cut_at, is_expanded, measure_box
from standoff._families.networks.bounds.propagation import bound_output
from standoff._families.networks.flat_certificate import CUT_STEPS, CUTS
from standoff._families.networks.flat_network import RELU, shares_runs
from standoff._families.networks.solve.cone import mark_sources
from standoff._families.networks.solve.state import Search, adam
from standoff._search.proof_buffer import write

_MOST_TILT = 3.0  # past 1 it changes no slope, but takes longer to come back
_MOST_LOOSENESS = 4.0  # of a neuron's range over the box, beside its own, for a cut to be of use


@kernel
def reset_cuts(s: Search) -> None:
    b, a = s.bounds, s.ascent
    for i in s.cone.members[: s.cone.count]:
        b.cuts.weight[i] = b.cuts.tilt[i] = a.unrounded[i, 0] = a.unrounded[i, 1] = 0.0


@kernel
def measure_boxes(s: Search) -> None:
    """Take in the splits so far. A neuron with a `spread` of 0 then has no cut."""
    b, cuts, a = s.bounds, s.bounds.cuts, s.ascent
    for i in s.cone.members[: s.cone.count]:
        bound_output(b, i)
    for i in s.unstable[: s.unstable_count]:
        cuts.spread[i] = 0.0
        if b.net.kinds[i] == RELU and b.low[i] < 0 < b.high[i] and build_row(b, i):
            measure_box(b, i)
            looseness = 2 * cuts.spread[i] / (b.high[i] - b.low[i])
            if looseness > _MOST_LOOSENESS:
                cuts.spread[i] = 0.0
            elif looseness < 1.01:  # then the cut with no tilt is the triangle
                a.unrounded[i, 0] = 1.0
        cuts.weight[i] = _rounded(a.unrounded[i, 0]) * (cuts.spread[i] > 0)
    for i in s.cone.members[: s.cone.count]:
        cuts.tilt[i] = _rounded(a.unrounded[i, 1])


@kernel
def with_cut(s: Search, i: int, z: float, triangle: float) -> float:
    """Return a ReLU's output in the relaxed network, where it is bounded from above."""
    b = s.bounds
    if not (s.ascent.has_cuts and b.cuts.spread[i] > 0):
        return triangle
    depth = s.ascent.depths[i] = triangle - cut_at(b, i, s.h, z)
    return triangle - b.cuts.weight[i] * depth


@kernel
def step_cuts(s: Search, step: int, rate: float) -> None:
    b, cuts, a, keep = s.bounds, s.bounds.cuts, s.ascent, 1.0 * (step > 0)
    momentum, unrounded = a.momentum, a.unrounded
    for i in s.unstable[: s.unstable_count]:
        if cuts.spread[i] > 0:
            depth = a.depths[i] if b.h_coef[i] < 0 else 0.0
            change = rate * adam(s, 1, i, step, depth)
            unrounded[i, 0] = min(max(unrounded[i, 0] + change, 0.0), 1.0)
            cuts.weight[i] = _rounded(unrounded[i, 0])
    for i in s.cone.members[: s.cone.count]:
        side = min(max((s.h[i] - b.h_mid[i]) / (b.h_radius[i] + 1e-300), -1.0), 1.0)
        momentum[i] = keep * 0.6 * momentum[i] + 0.4 * side
        unrounded[i, 1] = min(max(unrounded[i, 1] - rate * momentum[i], -_MOST_TILT), _MOST_TILT)
        cuts.tilt[i] = _rounded(unrounded[i, 1])


@kernel
def keep_cuts(s: Search) -> None:
    b, best = s.bounds, s.ascent.best_cuts
    for i in s.cone.members[: s.cone.count]:
        best[i, 0] = np.rint(b.cuts.weight[i] * CUT_STEPS) * (b.h_coef[i] < 0)
        best[i, 1] = np.rint(b.cuts.tilt[i] * CUT_STEPS)


@kernel
def write_cuts(s: Search) -> None:
    """Write the cuts that the best bound used, if there are any."""
    best, marks, count, last = s.ascent.best_cuts, s.cone.marks, 0, 0
    for i in s.unstable[: s.unstable_count]:
        count += best[i, 0] > 0
    if count == 0:
        return
    write(s.draft, CUTS)
    write(s.draft, count)
    for i in s.unstable[: s.unstable_count]:
        if best[i, 0] > 0:
            write(s.draft, i * 256 + best[i, 0])
            if not shares_runs(s.bounds.net, i, last):
                mark_sources(s, i)
            last = i
    # In rising order, so that the sources of sources are not expanded in their turn.
    for j in range(last):
        if marks[j] and is_expanded(s.bounds, j):
            mark_sources(s, j)
    packed = held = 0
    for j in range(last):
        if marks[j]:
            marks[j], packed, held = False, packed | (best[j, 1] & 255) << 8 * held, held + 1
            if held == 4:
                write(s.draft, packed)
                packed = held = 0
    if held:
        write(s.draft, packed)


@kernel
def _rounded(value: float) -> float:
    return np.rint(min(max(value, -1.0), 1.0) * CUT_STEPS) / CUT_STEPS
