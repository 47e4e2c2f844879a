"""Pre-activation bounds: interval propagation, then CROWN for the unstable neurons.

A max pool is a tree of ReLUs, and their triangle relaxations add up the worst case of every pair,
though no input is worst for all. The *max-pool relaxation* bounds the window as a whole. For any
slopes `s` on its members `h`, and with 0 as one more candidate if a ReLU follows,

    max(h)  <=  s . h + max(h[j] - s . h  for each j, over the region),

and CROWN bounds that offset for each `j`. From below, any average of the candidates will do.
"""

import numpy as np

from standoff._core.jit import add, kernel, now
from standoff._families.networks.bounds.batched import (
    POOL_OFFSET,
    add_term,
    end_function,
    run_batch,
)
from standoff._families.networks.bounds.crown import crown_slope
from standoff._families.networks.bounds.region import clip_to_radius, is_box
from standoff._families.networks.bounds.state import (
    MOST_DEPTH,
    Bounds,
    activated,
    is_relaxed_pool,
    is_unstable,
    remember,
    tighten,
)
from standoff._families.networks.flat_certificate import BY_INTERVALS, BY_POOL_RELAXATION
from standoff._families.networks.flat_network import POOL_MEMBER, RELU, shares_runs


@kernel
def propagate(b: Bounds, radius: float, opening: int, deadline: float) -> bool:
    """Bound every neuron over the region. Return False if time ran out, or a sum may overflow.

    A neuron that depends only on inputs that are fixed as they were last time keeps its bounds.
    """
    r = b.region
    r.radius, b.trail_length, b.relaxes_pools = radius, 0, opening == BY_POOL_RELAXATION
    for k in range(b.net.inputs):
        b.low[k], b.high[k] = r.floor[k], r.ceiling[k]
    clip_to_radius(r, b.low, b.high)
    in_range = True
    for k in range(b.net.inputs):
        in_range &= -b.net.largest < b.low[k] and b.high[k] < b.net.largest
        varies = b.low[k] < b.high[k]
        b.varies[k], b.varying_before[k + 1] = varies, b.varying_before[k] + varies
        b.stale_before[k + 1] = b.stale_before[k] + (varies or b.low[k] != b.fixed_inputs[k])
        b.fixed_inputs[k] = np.nan if varies else b.low[k]
    if in_range and _bound_layers(b, True, opening != BY_INTERVALS, deadline):
        return True
    for k in range(b.net.inputs):
        b.fixed_inputs[k] = np.nan
    return False


@kernel
def propagate_again(b: Bounds) -> bool:
    """Tighten every bound after a split of the input. Return False if the trail has no room."""
    if b.trail_length + len(b.low) + MOST_DEPTH > len(b.trail):
        return False
    for i in range(b.net.inputs, len(b.low)):
        if b.varies[i]:
            remember(b, i)
    return b.region.budget < 0 or _bound_layers(b, False, True, np.inf)


@kernel
def _bound_layers(b: Bounds, at_root: bool, by_crown: bool, deadline: float) -> bool:
    net, ok = b.net, True
    for k in range(net.inputs):
        bound_output(b, k)
        b.influence[k] = 0.0
    for layer in range(1, len(net.layer_starts) - 1):
        start, end = net.layer_starts[layer], net.layer_starts[layer + 1]
        if at_root:
            _mark_stale(b, start, end)
        # Over a box, the intervals of the first layer are exact.
        refines = by_crown and not (layer == 1 and is_box(b.region))
        for i in range(start, end):
            if not (ok and _needs_bounds(b, i, at_root)):
                continue
            ok = (net.kinds[i] == RELU and b.high[i] <= 0) or bound_by_intervals(b, i)
            feeds_pool = at_root and b.relaxes_pools and net.roles[i] == POOL_MEMBER and b.varies[i]
            if ok and refines and (is_unstable(b, i) or feeds_pool):
                for side in range(2):
                    add_term(b, i, 1.0 - 2 * side)
                    end_function(b, layer, i, side)
                ok = b.batch.count > 0 or now() <= deadline
            if ok and at_root and b.varies[i] and is_relaxed_pool(b, i):
                _relax_pool(b, layer, i)
                ok = i % 16 > 0 or now() <= deadline
        run_batch(b, layer)
        if not ok:
            return False
        for i in range(start, end):
            if _needs_bounds(b, i, at_root):
                bound_output(b, i)
    return True


@kernel
def _mark_stale(b: Bounds, start: int, end: int) -> None:
    """Find the neurons of a layer that vary, and drop the bounds that no longer hold."""
    net, varies, stale = b.net, False, False
    for i in range(start, end):
        if i == start or not shares_runs(net, i, i - 1):
            varies = stale = False
            for run in range(net.first_run[i], net.last_run[i]):
                source, past = net.run_source[run], net.run_source[run] + net.run_length[run]
                varies |= b.varying_before[past] > b.varying_before[source]
                stale |= b.stale_before[past] > b.stale_before[source]
        again = stale or b.varies[i]
        b.varies[i], b.varying_before[i + 1] = varies, b.varying_before[i] + varies
        b.stale_before[i + 1] = b.stale_before[i] + again
        if again:
            b.low[i], b.high[i] = -np.inf, np.inf


@kernel
def _needs_bounds(b: Bounds, i: int, at_root: bool) -> bool:
    return bool(b.stale_before[i + 1] > b.stale_before[i] if at_root else b.varies[i])


@kernel
def bound_by_intervals(b: Bounds, i: int) -> bool:
    """Bound `z[i]` and its rounding error. Return False if it may overflow."""
    net, centre, spread, size, error, terms = b.net, 0.0, 0.0, 0.0, 0.0, 0.0
    weights, error_weights, mids, radii = net.weights, net.error_weights, b.h_mid, b.h_radius
    for run in range(net.first_run[i], net.last_run[i]):
        source = np.uint64(net.run_source[run])
        start = np.uint64(net.base[i]) + np.uint64(net.run_weight[run])
        for k in range(np.uint64(net.run_length[run])):
            weight, extent = weights[start + k], abs(mids[source + k]) + radii[source + k]
            centre = add(centre, weight * mids[source + k])
            spread = add(spread, abs(weight) * radii[source + k])
            size = add(size, abs(weight) * extent)
            error = add(error, error_weights[start + k] * extent)
            terms = add(terms, 1.0 if extent > 0 else 0.0)
    error *= net.per_term[i] * terms + net.relative[i]
    error = error + net.bound_error * size + net.absolute[i]
    b.z_error[i] = error = error * (1 + net.bound_error)
    tighten(b, i, 0, centre + net.bias[i] - spread - error)
    tighten(b, i, 1, -centre - net.bias[i] - spread - error)
    if net.operands[i, 0] >= 0:  # a maximum's interval is tighter than that of `b + relu(a - b)`
        low = high = -np.inf
        for j in (net.operands[i, 0], net.operands[i, 1]):
            radius = radii[j] + net.bound_error * (abs(mids[j]) + radii[j]) + error
            low, high = max(low, mids[j] - radius), max(high, mids[j] + radius)
        tighten(b, i, 0, low)
        tighten(b, i, 1, -high)
    return size + abs(net.bias[i]) + error < net.largest


@kernel
def bound_output(b: Bounds, i: int) -> None:
    """Bound `h[i]`, given the bounds on `z[i]`."""
    kind = b.net.kinds[i]
    low, high = activated(kind, b.low[i]), activated(kind, b.high[i])
    b.h_mid[i], b.h_radius[i] = (low + high) / 2, (high - low) / 2
    if kind > RELU:
        b.h_radius[i] += b.net.activation_error


@kernel
def _relax_pool(b: Bounds, layer: int, i: int) -> None:
    """Choose the slopes of a pool's relaxation. Its upper offset is known once the batch is run."""
    net, slopes, offsets, has_zero = b.net, b.pool_slopes, b.pool_offsets, b.net.kinds[i] == RELU
    first, last = net.member_starts[i], net.member_starts[i + 1]
    floor, width, size = 0.0 if has_zero else -np.inf, 1e-300, 0.0
    for j in net.members[first:last]:
        floor = max(floor, b.h_mid[j] - b.h_radius[j])
        width, size = width + b.h_radius[j] / (last - first), size + abs(b.h_mid[j]) + b.h_radius[j]
    for at in range(first, last):
        j = net.members[at]
        ceiling = b.h_mid[j] + b.h_radius[j]
        slopes[at, 0] = 2 * b.h_mid[j] if ceiling >= floor else -np.inf
        slopes[at, 1] = ceiling if ceiling >= floor else -np.inf
    centre = 0.0
    for side in range(2):
        _sparsemax(slopes[first:last, side], width)
    for at in range(first, last):
        centre += slopes[at, 0] * b.h_mid[net.members[at]]
    for at in range(first, last if has_zero else 0):
        slopes[at, 0] *= centre > 1e-6 * width
        slopes[at, 1] *= crown_slope(RELU, -1.0, b.low[i], b.high[i])

    # Both offsets allow for the rounding of the slopes, and of the sums that they go into.
    offsets[i, 0], offsets[i, 1] = -2 * net.bound_error * size, -np.inf
    for candidate in range(first, last + has_zero):
        j = net.members[min(candidate, last - 1)]
        if (b.h_mid[j] + b.h_radius[j] if candidate < last else 0.0) < floor:
            continue
        is_empty = True
        for at in range(first, last):
            factor = slopes[at, 1] - (1.0 if at == candidate else 0.0)
            if factor != 0:
                add_term(b, net.members[at], factor)
                is_empty = False
        if is_empty:
            offsets[i, 1] = max(offsets[i, 1], -offsets[i, 0])
        else:
            end_function(b, layer, i, POOL_OFFSET)


@kernel
def _sparsemax(values: np.ndarray, width: float) -> None:
    """Project `values / width` onto the probability simplex, approximately and in place.

    A value that trails the best by the width becomes 0. So do all, if all are minus infinity.
    """
    best, level, total = -np.inf, -1.0, 0.0
    for value in values:
        best = max(best, value)
    for at in range(len(values)):
        values[at] = max((values[at] - best) / width, -2.0) if best > -np.inf else -2.0
    for _ in range(4):
        leads, count = -1.0, 1e-300
        for value in values:
            leads, count = leads + value * (value > level), count + (value > level)
        level = max(level, leads / count)
    for at in range(len(values)):
        values[at] = max(values[at] - level, 0.0)
        total += values[at]
    for at in range(len(values) if total > 0 else 0):
        values[at] /= total
