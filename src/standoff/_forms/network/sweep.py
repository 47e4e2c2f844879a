"""Bounding each neuron in turn: by intervals, and by a descent where those leave it bent."""

import numpy as np

from standoff._core.jit import add, kernel, now
from standoff._forms.network.descent import clear, descend, expand
from standoff._forms.network.envelope import (
    MOST_DEPTH,
    Envelope,
    activated,
    is_bent,
    remember,
    tighten,
)
from standoff._forms.network.graph import RELU
from standoff._forms.network.region import confine, least


@kernel
def surround(e: Envelope, radius: float, refined: bool, deadline: float) -> bool:
    """Bound every neuron over the region. Return False if time ran out, or a sum may overflow."""
    r = e.region
    r.radius, e.trailed = radius, 0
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
    if in_range and _sweep(e, True, refined, deadline):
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
    net, descents, moves, stale = e.net, 0, False, False
    for k in range(net.inputs):
        note_range(e, k)
        e.influence[k] = 0.0
    for i in range(net.inputs, len(e.low)):
        if anew:
            # The channels at one position share their runs.
            if net.first_run[i] != net.first_run[i - 1] or net.last_run[i] != net.last_run[i - 1]:
                moves = stale = False
                for run in range(net.first_run[i], net.last_run[i]):
                    start, end = net.run_source[run], net.run_source[run] + net.run_length[run]
                    moves |= e.moving[end] > e.moving[start]
                    stale |= e.stale[end] > e.stale[start]
            again = stale or e.moved[i]
            e.moved[i], e.moving[i + 1], e.stale[i + 1] = (
                moves,
                e.moving[i] + moves,
                e.stale[i] + again,
            )
            if not again:
                continue
            e.low[i], e.high[i] = -np.inf, np.inf
        elif not e.moved[i]:
            continue
        if (net.kinds[i] != RELU or e.high[i] > 0) and not add_ranges(e, i):
            return False
        likelier = 1 if e.low[i] + e.high[i] < 0 else 0  # to settle a ReLU on its own
        for side in (likelier, 1 - likelier):
            if refined and is_bent(e, i):
                clear(e)
                total = expand(e, i, 1.0 - 2 * side) + descend(e, i, False)
                total += least(e.region, e.low, e.high, e.slopes, e.marks, False)
                tighten(e, i, side, total - e.allowance)
                for k in range(0 if anew else net.inputs):
                    e.influence[k] += abs(e.slopes[k] * e.pull[i])
                descents += 1
                if descents % 32 == 0 and now() > deadline:
                    return False
        note_range(e, i)
    return True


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
