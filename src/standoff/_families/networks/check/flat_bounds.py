"""The checker's own pre-activation bounds: intervals, then CROWN, and the planes of max pools."""

import numpy as np

from standoff._core.jit import kernel
from standoff._core.simd import LANES
from standoff._families.networks.check.flat_inputs import is_box, restrict
from standoff._families.networks.check.flat_planes import (
    Relaxation,
    add_coef,
    bound_by_intervals,
    minimise,
    narrow,
    relax,
)
from standoff._families.networks.flat_network import (
    IDENTITY,
    PAIR_MAX,
    PAIR_RELU,
    POOL_MEMBER,
    RELU,
    is_pool,
)

_POOL_OFFSET = 2  # in place of a side: the function bounds minus the offset of a pool's upper plane


@kernel
def start_query(b: Relaxation, radius: float) -> bool:
    """Cut the inputs' box to the radius, and forget each range that may no longer hold.

    A neuron that varies neither now nor in the last query keeps its range. So the caller marks
    every neuron as varying whenever a fixed input gets another value.
    """
    net, b.inputs.radius = b.net, radius
    restrict(b.inputs, b.low, b.high)
    for i in range(len(b.low)):
        varies = i < net.inputs and b.low[i] < b.high[i]
        for run in range(net.first_run[i], net.last_run[i]):
            source = net.run_source[run]
            varies |= b.counts[source + net.run_length[run]] > b.counts[source]
        if i >= net.inputs and (varies or b.varies[i]):
            b.low[i], b.high[i] = -np.inf, np.inf
        b.varies[i], b.counts[i + 1] = varies, b.counts[i] + varies
    for k in range(net.inputs):
        relax(b, k)
    return b.inputs.budget >= 0 and b.greatest < b.limit


@kernel
def needs_bounds(b: Relaxation, i: int) -> bool:
    return bool(b.varies[i] or b.low[i] == -np.inf)


@kernel
def is_unstable(b: Relaxation, i: int) -> bool:
    kind = b.net.kinds[i]
    return bool(b.varies[i] and kind != IDENTITY and (kind != RELU or b.low[i] < 0 < b.high[i]))


@kernel
def bound_layers(b: Relaxation, by_crown: bool, sets_pools: bool) -> bool:
    """Narrow the range of every neuron, layer by layer. Return False if a sum may overflow."""
    net = b.net
    for k in range(net.inputs):
        relax(b, k)
    for layer in range(1, len(net.layer_starts) - 1):
        start, end, in_range = net.layer_starts[layer], net.layer_starts[layer + 1], True
        is_exact = layer == 1 and is_box(b.inputs)
        for i in range(start, end):
            if not needs_bounds(b, i) or (net.kinds[i] == RELU and b.high[i] <= 0):
                continue
            in_range = in_range and bound_by_intervals(b, i)
            if not (in_range and b.varies[i]):
                continue
            if b.relaxes_pools and net.roles[i] & (PAIR_RELU | PAIR_MAX):
                if sets_pools and is_pool(net, i):
                    _relax_pool(b, start, i)
            elif by_crown and not is_exact:
                feeds_pool = sets_pools and net.roles[i] == POOL_MEMBER
                for side in range(2 if feeds_pool or is_unstable(b, i) else 0):
                    add_coef(b, i, LANES, b.queued, 1.0 - 2 * side)
                    _queue(b, start, i, side)
        _bound_queue(b, start)
        if not in_range:
            return False
        for i in range(start, end):
            relax(b, i)
    return True


@kernel
def _queue(b: Relaxation, top: int, i: int, side: int) -> None:
    """Say what the function in the next lane bounds."""
    b.subjects[b.queued, 0], b.subjects[b.queued, 1] = i, side
    b.queued += 1
    if b.queued == LANES:
        _bound_queue(b, top)


@kernel
def _bound_queue(b: Relaxation, top: int) -> None:
    if b.queued:
        minimise(b, top, LANES, b.queued)
    for lane in range(b.queued):
        i, side, least = b.subjects[lane, 0], b.subjects[lane, 1], b.totals[lane]
        if side == _POOL_OFFSET:
            b.offsets[i, 1] = max(b.offsets[i, 1], b.own * abs(least) - least - b.offsets[i, 0])
        else:
            narrow(b, i, side, least)
    b.queued = 0


@kernel
def _relax_pool(b: Relaxation, top: int, i: int) -> None:
    """Give a max pool planes in terms of its window `h`, in which a ReLU after it counts as a 0.

    Below, any average will do. Above, `max(h) <= s . h + max(h[j] - s . h  for each j)` for any
    `s`, where `j` need only be the members that can be the greatest.
    """
    net, has_zero, first = b.net, b.net.kinds[i] == RELU, b.net.member_starts[i]
    window = net.members[first : net.member_starts[i + 1]]
    count, floor, size = len(window), 0.0 if has_zero else -np.inf, 0.0
    for j in window:
        floor, size = max(floor, b.centre[j] - b.radius[j]), size + abs(b.centre[j]) + b.radius[j]
    for side in range(2):
        start = 2 * first + side * count
        b.slopes[i, side], b.term_starts[i, side], b.term_ends[i, side] = 0.0, start, start + count
        for k in range(count):
            b.sources[start + k] = window[k]
        _choose_shares(b, i, window, floor, side, b.factors[start : start + count])
    # The offset below allows only for rounding: of the shares, and of the sums that they go into.
    b.offsets[i, 0] = -2 * b.own * size
    b.offsets[i, 1] = -np.inf
    shares = b.factors[b.term_starts[i, 1] : b.term_ends[i, 1]]
    for winner in range(count + has_zero):
        if (b.centre[window[winner]] + b.radius[window[winner]] if winner < count else 0) >= floor:
            for k in range(count):
                add_coef(b, window[k], LANES, b.queued, shares[k] - (k == winner))
            _queue(b, top, i, _POOL_OFFSET)


@kernel
def _choose_shares(
    b: Relaxation, i: int, window: np.ndarray, floor: float, side: int, shares: np.ndarray
) -> None:
    """Choose as the search does: a sparsemax of twice the centres below, and of the tops above.

    The shares are not negative, and add up to 1. Only before a ReLU can they add up to less.
    """
    width, best, level, total, mean = 1e-300, -np.inf, -1.0, 0.0, 0.0
    for k, j in enumerate(window):
        top = b.centre[j] + b.radius[j]
        shares[k] = -np.inf if top < floor else top if side else 2 * b.centre[j]
        width, best = width + b.radius[j] / len(window), max(best, shares[k])
    for k in range(len(window)):
        shares[k] = max((shares[k] - best) / width, -2.0) if shares[k] > -np.inf else -2.0
    for _ in range(4):
        excess, count = -1.0, 1e-300
        for share in shares:
            excess, count = (excess + share, count + 1) if share > level else (excess, count)
        level = max(level, excess / count)
    for k, j in enumerate(window):
        shares[k] = max(shares[k] - level, 0.0)
        total, mean = total + shares[k], mean + shares[k] * b.centre[j]
    low, high, scale = b.low[i], b.high[i], 1.0
    if b.net.kinds[i] == RELU and side == 0:
        scale = 1.0 if mean > 1e-6 * width * total else 0.0
    elif b.net.kinds[i] == RELU and low < 0:
        scale = high / (high - low) if high > 0 else 0.0
    for k in range(len(window) if total > 0 else 0):
        shares[k] = shares[k] / total * scale
