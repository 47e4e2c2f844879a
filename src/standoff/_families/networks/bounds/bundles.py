"""The descent of `descent.py` for sixteen sums at once, with CROWN's usual pushes.

Neighbouring neurons draw on nearly the same earlier ones. So a *bundle* of their sums walks down
the network once, and each weight that is read serves all of them.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._families.networks.bounds.circuit import Circuit, shares_runs
from standoff._families.networks.bounds.descent import clear, gap, usual_slope
from standoff._families.networks.bounds.envelope import (
    HELD,
    Bundle,
    Envelope,
    has_planes,
    is_bent,
    tighten,
)
from standoff._families.networks.bounds.lanes import (
    LANES,
    Lanes,
    filled,
    greater,
    is_zero,
    lesser,
    load,
    plus_product,
    store,
    times,
)
from standoff._families.networks.bounds.region import BLOCK, is_box, least
from standoff._families.networks.graph import IDENTITY, RELU

OFFSET = 2  # what a sum bounds, besides the two sides of a neuron: minus a pool's upper offset


@kernel
def add_term(e: Envelope, i: int, factor: float) -> None:
    """Add a neuron to the next sum: its `z` if it is of the layer at hand, else its `h`."""
    b = e.bundle
    b.slopes[i * LANES + b.count] += factor
    b.marks[i // BLOCK] = True


@kernel
def end_sum(e: Envelope, layer: int, i: int, side: int) -> None:
    """Say what the sum bounds. That is taken up once the bundle is full, or at `settle`."""
    b = e.bundle
    b.neurons[b.count], b.sides[b.count], b.count = i, side, b.count + 1
    if b.count == LANES:
        settle(e, layer)


@kernel
def settle(e: Envelope, layer: int) -> None:
    """Bound the sums so far, take up the bounds, and empty the bundle."""
    b = e.bundle
    if b.count == 0:
        return
    store(b.totals, 0, filled(0.0))
    for below in range(layer, 0, -1):
        _substitute(e, e.net.layer_starts[below], e.net.layer_starts[below + 1], below == layer)
    _add_least(e)
    for lane in range(b.count):
        i, value = b.neurons[lane], b.totals[lane] if abs(b.totals[lane]) < np.inf else -np.inf
        if b.sides[lane] == OFFSET:
            e.offsets[i, 1] = max(e.offsets[i, 1], e.net.own * abs(value) - value - e.offsets[i, 0])
        else:
            tighten(e, i, b.sides[lane], value)
    for lane in range(b.count if e.trailed else 0):
        i = b.neurons[lane]
        for k in range(e.net.inputs if is_bent(e, i) else 0):
            e.influence[k] += abs(b.slopes[k * LANES + lane] * e.pull[i])
    for block in range((e.net.inputs + BLOCK - 1) // BLOCK):
        for k in range(block * BLOCK, min(e.net.inputs, (block + 1) * BLOCK) * b.marks[block]):
            store(b.slopes, k, filled(0.0))
        b.marks[block] = False
    b.count = 0


@kernel
def _substitute(e: Envelope, start: int, end: int, is_top: bool) -> None:
    """Put the sources of a layer's neurons in their place."""
    b, net, slopes = e.bundle, e.net, e.bundle.slopes
    total = load(b.totals, 0)
    for block in range(start // BLOCK, (end + BLOCK - 1) // BLOCK):
        if not b.marks[block]:
            continue
        for i in range(max(start, block * BLOCK), min(end, (block + 1) * BLOCK)):
            push = load(slopes, i)
            if is_zero(push):
                continue
            store(slopes, i, filled(0.0))
            kind, low, high = net.kinds[i], e.low[i], e.high[i]
            up, down = greater(0.0, push), lesser(0.0, push)
            if is_top:
                pass
            elif not e.moved[i]:
                total = plus_product(total, up, e.middle[i] - e.spread[i])
                total = plus_product(total, down, e.middle[i] + e.spread[i])
                continue
            elif kind == RELU and high <= 0:
                continue
            elif has_planes(e, i):
                _share_out(e, i, up, down)
                total = plus_product(total, up, e.offsets[i, 0])
                total = plus_product(total, down, e.offsets[i, 1])
                continue
            elif kind != IDENTITY and (kind != RELU or low < 0):
                under, over = usual_slope(kind, 1.0, low, high), usual_slope(kind, -1.0, low, high)
                total = plus_product(total, up, gap(e, i, 1.0, under))
                total = plus_product(total, down, -gap(e, i, -1.0, -over))
                push = plus_product(times(up, under), down, over)
                if is_zero(push):
                    continue
            total = plus_product(total, push, net.bias[i])
            total = plus_product(total, greater(times(push, -1.0), push), -e.noise[i])
            hold(b, net, i, push)
        b.marks[block] = block * BLOCK < start
    release(b, net)
    store(b.totals, 0, total)


@kernel
def _share_out(e: Envelope, i: int, up: Lanes, down: Lanes) -> None:
    b, net = e.bundle, e.net
    for at in range(net.member_starts[i], net.member_starts[i + 1]):
        j, under, over = net.members[at], e.shares[at, 0], e.shares[at, 1]
        if under != 0 or over != 0:
            store(b.slopes, j, plus_product(plus_product(load(b.slopes, j), up, under), down, over))
            b.marks[j // BLOCK] = True


@kernel
def hold(b: Bundle, net: Circuit, i: int, push: Lanes) -> None:
    """Add `push * z[i]`, by `release` at the latest. Channels share one trip to memory."""
    if b.held == HELD or not shares_runs(net, i, b.last_held):
        release(b, net)
    store(b.pushes, b.held, push)
    b.bases[b.held], b.held, b.last_held = net.base[i], b.held + 1, i


@kernel
def release(b: Bundle, net: Circuit) -> None:
    """Add the held pushes times their weights."""
    slopes, weights, i, held, b.held = b.slopes, net.weights, b.last_held, b.held, 0
    if held == 0:
        return
    for place in range(held, HELD if held > 1 else 0):
        store(b.pushes, place, filled(0.0))
        b.bases[place] = b.bases[0]
    p0, p1, p2, p3 = load(b.pushes, 0), load(b.pushes, 1), load(b.pushes, 2), load(b.pushes, 3)
    b0, b1, b2, b3 = b.bases[0], b.bases[1], b.bases[2], b.bases[3]
    for run in range(np.uint64(net.first_run[i]), np.uint64(net.last_run[i])):
        source, length = np.uint64(net.run_source[run]), np.uint64(net.run_length[run])
        offset, block = np.uint64(net.run_weight[run]), np.uint64(BLOCK)
        b.marks[source // block] = b.marks[(source + length - np.uint64(1)) // block] = True
        for k in range(length):
            at, line = offset + k, source + k
            sums = plus_product(load(slopes, line), p0, weights[b0 + at])
            if held > 1:
                sums = plus_product(plus_product(sums, p1, weights[b1 + at]), p2, weights[b2 + at])
                sums = plus_product(sums, p3, weights[b3 + at])
            store(slopes, line, sums)
        for inner in range(source // block, (source + length) // block if length > block else 0):
            b.marks[inner] = True


@kernel
def _add_least(e: Envelope) -> None:
    """Add to each total the least that its slopes on the inputs can give."""
    b, width, total = e.bundle, e.net.inputs, load(e.bundle.totals, 0)
    blocks = (width + BLOCK - 1) // BLOCK
    if is_box(e.region):
        for block in range(blocks):
            for k in range(block * BLOCK, min(width, (block + 1) * BLOCK) * b.marks[block]):
                slopes = load(b.slopes, k)
                lowest = lesser(times(slopes, e.low[k]), times(slopes, e.high[k]))
                total = plus_product(total, lowest, 1.0)
        store(b.totals, 0, total)
        return
    clear(e)
    for lane in range(b.count):
        for block in range(blocks):
            e.marks[block] = b.marks[block]
            for k in range(block * BLOCK, min(width, (block + 1) * BLOCK) * b.marks[block]):
                e.slopes[np.uint64(k)] = b.slopes[np.uint64(k * LANES + lane)]
        b.totals[lane] += least(e.region, e.low, e.high, e.slopes, e.marks, False)
