"""Bounding each neuron in turn: by intervals, and by a descent where those leave it bent."""

import numpy as np

from standoff._core.jit import add, kernel, now
from standoff._families.networks.bounds.bundles import add_term, end_sum, settle
from standoff._families.networks.bounds.circuit import MEMBER, shares_runs
from standoff._families.networks.bounds.envelope import (
    BY_INTERVALS,
    BY_PLANES,
    MOST_DEPTH,
    Envelope,
    activated,
    has_planes,
    is_bent,
    remember,
    tighten,
)
from standoff._families.networks.bounds.planes import fit_planes
from standoff._families.networks.bounds.region import confine, is_box
from standoff._families.networks.graph import RELU


@kernel
def surround(e: Envelope, radius: float, opening: int, deadline: float) -> bool:
    """Bound every neuron over the region. Return False if time ran out, or a sum may overflow."""
    r = e.region
    r.radius, e.trailed, e.by_planes = radius, 0, opening == BY_PLANES
    for k in range(e.net.inputs):
        e.low[k], e.high[k] = r.floor[k], r.ceiling[k]
    confine(r, e.low, e.high)
    in_range = True
    for k in range(e.net.inputs):
        in_range &= -e.net.largest < e.low[k] and e.high[k] < e.net.largest
        moves = e.low[k] < e.high[k]
        e.moved[k], e.moving[k + 1] = moves, e.moving[k] + moves
        e.stale[k + 1] = e.stale[k] + (moves or e.low[k] != e.known_row[k])
        e.known_row[k] = np.nan if moves else e.low[k]
    if in_range and _sweep(e, True, opening != BY_INTERVALS, deadline):
        return True
    for k in range(e.net.inputs):
        e.known_row[k] = np.nan
    return False


@kernel
def refresh(e: Envelope) -> bool:
    """Tighten every bound after a split of the input. Return False if there is no room to."""
    if e.trailed + len(e.low) + MOST_DEPTH > len(e.trail):
        return False
    for i in range(e.net.inputs, len(e.low)):
        if e.moved[i]:
            remember(e, i)
    return e.region.spare < 0 or _sweep(e, False, True, np.inf)


@kernel
def _sweep(e: Envelope, anew: bool, refined: bool, deadline: float) -> bool:
    net, in_order = e.net, True
    for k in range(net.inputs):
        note_range(e, k)
        e.influence[k] = 0.0
    for layer in range(1, len(net.layer_starts) - 1):
        start, end = net.layer_starts[layer], net.layer_starts[layer + 1]
        if anew:
            _mark_stale(e, start, end)
        # Over a box, the intervals of the first layer are exact.
        descends = refined and not (layer == 1 and is_box(e.region))
        for i in range(start, end):
            if not (in_order and _is_due(e, i, anew)):
                continue
            in_order = (net.kinds[i] == RELU and e.high[i] <= 0) or add_ranges(e, i)
            if in_order and descends and (is_bent(e, i) or (anew and _is_member(e, i))):
                for side in range(2):
                    add_term(e, i, 1.0 - 2 * side)
                    end_sum(e, layer, i, side)
                in_order = e.bundle.count > 0 or now() <= deadline
            if in_order and anew and e.moved[i] and has_planes(e, i):
                fit_planes(e, layer, i)
                in_order = i % 16 > 0 or now() <= deadline
        settle(e, layer)
        if not in_order:
            return False
        for i in range(start, end):
            if _is_due(e, i, anew):
                note_range(e, i)
    return True


@kernel
def _mark_stale(e: Envelope, start: int, end: int) -> None:
    """Find the neurons of a layer that move, and drop the ranges that no longer hold."""
    net, moves, stale = e.net, False, False
    for i in range(start, end):
        if i == start or not shares_runs(net, i, i - 1):
            moves = stale = False
            for run in range(net.first_run[i], net.last_run[i]):
                source, past = net.run_source[run], net.run_source[run] + net.run_length[run]
                moves |= e.moving[past] > e.moving[source]
                stale |= e.stale[past] > e.stale[source]
        again = stale or e.moved[i]
        e.moved[i], e.moving[i + 1], e.stale[i + 1] = moves, e.moving[i] + moves, e.stale[i] + again
        if again:
            e.low[i], e.high[i] = -np.inf, np.inf


@kernel
def _is_due(e: Envelope, i: int, anew: bool) -> bool:
    return bool(e.stale[i + 1] > e.stale[i] if anew else e.moved[i])


@kernel
def _is_member(e: Envelope, i: int) -> bool:
    """Say whether a pool's planes will be chosen by this neuron's range."""
    return bool(e.by_planes and e.net.roles[i] == MEMBER and e.moved[i])


@kernel
def add_ranges(e: Envelope, i: int) -> bool:
    """Bound a neuron and its rounding by interval arithmetic. Return False if it may overflow."""
    net, centre, spread, size, error, terms = e.net, 0.0, 0.0, 0.0, 0.0, 0.0
    weights, sizes, middles, spreads = net.weights, net.sizes, e.middle, e.spread
    for run in range(net.first_run[i], net.last_run[i]):
        source = np.uint64(net.run_source[run])
        start = np.uint64(net.base[i]) + np.uint64(net.run_weight[run])
        for k in range(np.uint64(net.run_length[run])):
            weight, extent = weights[start + k], abs(middles[source + k]) + spreads[source + k]
            centre = add(centre, weight * middles[source + k])
            spread = add(spread, abs(weight) * spreads[source + k])
            size, error = add(size, abs(weight) * extent), add(error, sizes[start + k] * extent)
            terms = add(terms, 1.0 if extent > 0 else 0.0)
    noise = (net.per_term[i] * terms + net.relative[i]) * error + net.own * size + net.absolute[i]
    e.noise[i] = noise = noise * (1 + net.own)
    tighten(e, i, 0, centre + net.bias[i] - spread - noise)
    tighten(e, i, 1, -centre - net.bias[i] - spread - noise)
    if net.rivals[i, 0] >= 0:
        low = high = -np.inf
        for j in (net.rivals[i, 0], net.rivals[i, 1]):
            reach = spreads[j] + net.own * (abs(middles[j]) + spreads[j]) + noise
            low, high = max(low, middles[j] - reach), max(high, middles[j] + reach)
        tighten(e, i, 0, low)
        tighten(e, i, 1, -high)
    return size + abs(net.bias[i]) + noise < net.largest


@kernel
def note_range(e: Envelope, i: int) -> None:
    kind = e.net.kinds[i]
    low, high = activated(kind, e.low[i]), activated(kind, e.high[i])
    e.middle[i], e.spread[i] = (low + high) / 2, (high - low) / 2
    if kind > RELU:
        e.spread[i] += e.net.curve_error
