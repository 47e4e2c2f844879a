"""Passes over the network in sixteen SIMD lanes, so that each weight that is read serves them all.

`run_batch` is the back-substitution of `crown.py` with CROWN's slopes, for the bounds of
neighbouring neurons, which depend on nearly the same earlier ones. `run_network` is the plain
forward and backward pass, for attacks on a network so small that a library's set-up would dominate.
"""

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._core.simd import (
    LANES,
    Lanes,
    filled,
    greater,
    is_zero,
    lesser,
    load,
    new_table,
    plus_product,
    store,
    times,
    where_at_least,
)
from standoff._core.structs import pointer_to, read_only
from standoff._families.networks.bounds.crown import clear, crown_slope, intercept
from standoff._families.networks.bounds.region import BLOCK, is_box, minimise_linear
from standoff._families.networks.bounds.state import (
    CHANNELS,
    Batch,
    Bounds,
    activated,
    is_relaxed_pool,
    is_unstable,
    new_batch,
    tighten,
)
from standoff._families.networks.flat_network import (
    IDENTITY,
    PAIR_MAX,
    PAIR_RELU,
    RELU,
    SIGMOID,
    FlatNetwork,
    is_pool,
    shares_runs,
)
from standoff._families.networks.graph import Pullback

POOL_OFFSET = 2  # in place of a neuron's side: the function bounds minus a pool's upper offset
FEW_NEURONS = 1 << 16  # past them, the tables leave the cache and the libraries win


@kernel
def add_term(b: Bounds, i: int, factor: float) -> None:
    """Add a neuron to the next function: its `z` if it is of the current layer, else its `h`."""
    batch = b.batch
    batch.coefs[i * LANES + batch.count] += factor
    batch.marks[i // BLOCK] = True


@kernel
def end_function(b: Bounds, layer: int, i: int, side: int) -> None:
    """Say what the function bounds. That is recorded once the batch is full, or at `run_batch`."""
    batch = b.batch
    batch.neurons[batch.count], batch.sides[batch.count], batch.count = i, side, batch.count + 1
    if batch.count == LANES:
        run_batch(b, layer)


@kernel
def run_batch(b: Bounds, layer: int) -> None:
    """Bound the functions so far, record the bounds, and empty the batch."""
    batch, starts, offsets = b.batch, b.net.layer_starts, b.pool_offsets
    if batch.count == 0:
        return
    store(batch.constants, 0, filled(0.0))
    for below in range(layer, 0, -1):
        _substitute_layer(b, starts[below], starts[below + 1], below == layer)
    _minimise_over_inputs(b)
    for lane in range(batch.count):
        i, value = batch.neurons[lane], batch.constants[lane]
        value = value if abs(value) < np.inf else -np.inf
        if batch.sides[lane] == POOL_OFFSET:
            offset = b.net.bound_error * abs(value) - value - offsets[i, 0]
            offsets[i, 1] = max(offsets[i, 1], offset)
        else:
            tighten(b, i, batch.sides[lane], value)
    for lane in range(batch.count if b.trail_length else 0):
        i = batch.neurons[lane]
        for k in range(b.net.inputs if is_unstable(b, i) else 0):
            b.influence[k] += abs(batch.coefs[k * LANES + lane] * b.h_coef[i])
    for block in range((b.net.inputs + BLOCK - 1) // BLOCK):
        for k in range(block * BLOCK, min(b.net.inputs, (block + 1) * BLOCK) * batch.marks[block]):
            store(batch.coefs, k, filled(0.0))
        batch.marks[block] = False
    batch.count = 0


@kernel
def _substitute_layer(b: Bounds, start: int, end: int, is_top: bool) -> None:
    """Relax a layer's neurons, and replace them by their sources."""
    batch, net, coefs = b.batch, b.net, b.batch.coefs
    total = load(batch.constants, 0)
    for block in range(start // BLOCK, (end + BLOCK - 1) // BLOCK):
        if not batch.marks[block]:
            continue
        for i in range(max(start, block * BLOCK), min(end, (block + 1) * BLOCK)):
            coef = load(coefs, i)
            if is_zero(coef):
                continue
            store(coefs, i, filled(0.0))
            kind, low, high = net.kinds[i], b.low[i], b.high[i]
            positive, negative = greater(0.0, coef), lesser(0.0, coef)
            if is_top:
                pass
            elif not b.varies[i]:
                total = plus_product(total, positive, b.h_mid[i] - b.h_radius[i])
                total = plus_product(total, negative, b.h_mid[i] + b.h_radius[i])
                continue
            elif kind == RELU and high <= 0:
                continue
            elif is_relaxed_pool(b, i):
                _substitute_pool(b, i, positive, negative)
                total = plus_product(total, positive, b.pool_offsets[i, 0])
                total = plus_product(total, negative, b.pool_offsets[i, 1])
                continue
            elif kind != IDENTITY and (kind != RELU or low < 0):
                under, over = crown_slope(kind, 1.0, low, high), crown_slope(kind, -1.0, low, high)
                total = plus_product(total, positive, intercept(b, i, 1.0, under))
                total = plus_product(total, negative, -intercept(b, i, -1.0, -over))
                coef = plus_product(times(positive, under), negative, over)
                if is_zero(coef):
                    continue
            total = plus_product(total, coef, net.bias[i])
            total = plus_product(total, greater(times(coef, -1.0), coef), -b.z_error[i])
            _enqueue(batch, net, i, coef)
        batch.marks[block] = block * BLOCK < start
    _flush(batch, net)
    store(batch.constants, 0, total)


@kernel
def _substitute_pool(b: Bounds, i: int, positive: Lanes, negative: Lanes) -> None:
    batch, net = b.batch, b.net
    for at in range(net.member_starts[i], net.member_starts[i + 1]):
        j, under, over = net.members[at], b.pool_slopes[at, 0], b.pool_slopes[at, 1]
        if under != 0 or over != 0:
            coef = plus_product(load(batch.coefs, j), positive, under)
            store(batch.coefs, j, plus_product(coef, negative, over))
            batch.marks[j // BLOCK] = True


@kernel
def _enqueue(batch: Batch, net: FlatNetwork, i: int, z_coef: Lanes) -> None:
    """Substitute `z_coef * z[i]`, by `flush` at the latest. Channels share one trip to memory."""
    if batch.queued == CHANNELS or not shares_runs(net, i, batch.last_queued):
        _flush(batch, net)
    at = batch.queued
    store(batch.queued_coefs, at, z_coef)
    batch.queued_bases[at], batch.queued, batch.last_queued = net.base[i], at + 1, i


@kernel
def _flush(batch: Batch, net: FlatNetwork) -> None:
    """Add the queued coefficients times their neurons' weights."""
    coefs, weights, i = batch.coefs, net.weights, batch.last_queued
    queue, bases, queued, batch.queued = batch.queued_coefs, batch.queued_bases, batch.queued, 0
    if queued == 0:
        return
    for place in range(queued, CHANNELS if queued > 1 else 0):
        store(queue, place, filled(0.0))
        bases[place] = bases[0]
    c0, c1, c2, c3 = load(queue, 0), load(queue, 1), load(queue, 2), load(queue, 3)
    b0, b1, b2, b3 = bases[0], bases[1], bases[2], bases[3]
    for run in range(np.uint64(net.first_run[i]), np.uint64(net.last_run[i])):
        source, length = np.uint64(net.run_source[run]), np.uint64(net.run_length[run])
        offset, block = np.uint64(net.run_weight[run]), np.uint64(BLOCK)
        batch.marks[source // block] = batch.marks[(source + length - np.uint64(1)) // block] = True
        for k in range(length):
            at, line = offset + k, source + k
            sums = plus_product(load(coefs, line), c0, weights[b0 + at])
            if queued > 1:
                sums = plus_product(plus_product(sums, c1, weights[b1 + at]), c2, weights[b2 + at])
                sums = plus_product(sums, c3, weights[b3 + at])
            store(coefs, line, sums)
        for inner in range(source // block, (source + length) // block if length > block else 0):
            batch.marks[inner] = True


@kernel
def _minimise_over_inputs(b: Bounds) -> None:
    """Add to each constant the least that its coefficients on the inputs can give."""
    batch, width, total = b.batch, b.net.inputs, load(b.batch.constants, 0)
    blocks = (width + BLOCK - 1) // BLOCK
    if is_box(b.region):
        for block in range(blocks):
            for k in range(block * BLOCK, min(width, (block + 1) * BLOCK) * batch.marks[block]):
                coef = load(batch.coefs, k)
                lowest = lesser(times(coef, b.low[k]), times(coef, b.high[k]))
                total = plus_product(total, lowest, 1.0)
        store(batch.constants, 0, total)
        return
    clear(b)
    for lane in range(batch.count):
        for block in range(blocks):
            b.marks[block] = batch.marks[block]
            for k in range(block * BLOCK, min(width, (block + 1) * BLOCK) * batch.marks[block]):
                b.coefs[np.uint64(k)] = batch.coefs[np.uint64(k * LANES + lane)]
        batch.constants[lane] += minimise_linear(b.region, b.low, b.high, b.coefs, b.marks, False)


def run_network(net: FlatNetwork, points: np.ndarray) -> tuple[np.ndarray, Pullback]:
    """As `Graph.run`."""
    count, parts = len(net.kinds), -(-len(points) // LANES)
    tables = new_table(parts * count, np.empty).reshape(parts, count * LANES)
    outputs = np.empty((len(points), len(net.outputs)))
    _forward(net, read_only(points), tables, outputs)

    def pullback(weights: np.ndarray) -> np.ndarray:
        gradients = np.empty(points.shape)
        _backward(net, new_batch(count), tables, read_only(weights), gradients)
        return gradients

    return outputs, pullback


@entry
def _forward(flat: FlatNetwork, points: np.ndarray, tables: np.ndarray, out: np.ndarray) -> None:
    net = pointer_to(flat)
    for part in range(len(tables)):
        h, first = tables[part], part * LANES
        for lane in range(LANES):
            point = points[min(first + lane, len(points) - 1)]
            for k in range(net.inputs):
                h[np.uint64(k * LANES + lane)] = point[k]
        i = net.inputs
        while i < len(net.kinds):
            if not net.roles[i] & (PAIR_RELU | PAIR_MAX):
                i += _forward_neurons(net, h, i)
                continue
            if is_pool(net, i):
                largest = filled(-np.inf)
                for at in range(net.member_starts[i], net.member_starts[i + 1]):
                    largest = greater(largest, load(h, net.members[at]))
                _activate(net, h, i, largest)
            i += 1
        for lane in range(min(LANES, len(points) - first)):
            for k in range(len(net.outputs)):
                out[first + lane, k] = h[net.outputs[k] * LANES + lane]


@kernel
def _forward_neurons(net: FlatNetwork, h: np.ndarray, i: int) -> int:
    """Compute this neuron, and the next three if they have the same sources. Return how many."""
    last, weights = i + CHANNELS - 1, net.weights
    step = 1 if last < len(net.kinds) and shares_runs(net, i, last) else 0
    i1, i2, i3 = i + step, i + 2 * step, i + 3 * step
    z0, z1 = filled(net.bias[i]), filled(net.bias[i1])
    z2, z3 = filled(net.bias[i2]), filled(net.bias[i3])
    b0, b1 = np.uint64(net.base[i]), np.uint64(net.base[i1])
    b2, b3 = np.uint64(net.base[i2]), np.uint64(net.base[i3])
    for run in range(np.uint64(net.first_run[i]), np.uint64(net.last_run[i])):
        source, offset = np.uint64(net.run_source[run]), np.uint64(net.run_weight[run])
        for k in range(np.uint64(net.run_length[run])):
            x, at = load(h, source + k), offset + k
            z0, z1 = plus_product(z0, x, weights[b0 + at]), plus_product(z1, x, weights[b1 + at])
            z2, z3 = plus_product(z2, x, weights[b2 + at]), plus_product(z3, x, weights[b3 + at])
    _activate(net, h, i, z0)
    if step:
        _activate(net, h, i1, z1)
        _activate(net, h, i2, z2)
        _activate(net, h, i3, z3)
    return 1 + 3 * step


@kernel
def _activate(net: FlatNetwork, h: np.ndarray, i: int, z: Lanes) -> None:
    kind = net.kinds[i]
    store(h, i, greater(0.0, z) if kind == RELU else z)
    for at in range(i * LANES, (i + 1) * LANES if kind > RELU else 0):
        h[at] = activated(kind, h[at])


@entry
def _backward(
    flat: FlatNetwork,
    room: Batch,
    tables: np.ndarray,
    weights: np.ndarray,
    gradients: np.ndarray,
) -> None:
    net, batch = pointer_to(flat), pointer_to(room)
    for part in range(len(tables)):
        h, first, coefs = tables[part], part * LANES, batch.coefs
        used = min(LANES, len(weights) - first)
        for lane in range(used):
            for k in range(len(net.outputs)):
                coefs[net.outputs[k] * LANES + lane] += weights[first + lane, k]
        for layer in range(len(net.layer_starts) - 2, 0, -1):
            for i in range(net.layer_starts[layer], net.layer_starts[layer + 1]):
                if is_pool(net, i) or not net.roles[i] & (PAIR_RELU | PAIR_MAX):
                    _backward_neuron(net, batch, h, i)
            _flush(batch, net)
        for lane in range(used):
            gradient = gradients[first + lane]
            for k in range(net.inputs):
                gradient[k] = coefs[np.uint64(k * LANES + lane)]
        for k in range(net.inputs):
            store(coefs, k, filled(0.0))


@kernel
def _backward_neuron(net: FlatNetwork, batch: Batch, h: np.ndarray, i: int) -> None:
    grad, y, kind = load(batch.coefs, i), load(h, i), net.kinds[i]
    store(batch.coefs, i, filled(0.0))
    if kind == RELU:
        grad = where_at_least(y, 1e-300, grad)
    elif kind != IDENTITY:
        # A saturated unit keeps a trace of slope, so that an attack still has a direction.
        slope = plus_product(y if kind == SIGMOID else filled(1.0), y, times(y, -1.0))
        grad = times(grad, greater(1e-12, slope))
    if is_zero(grad):
        return
    if not net.roles[i] & PAIR_MAX:
        _enqueue(batch, net, i, grad)
    for at in range(net.member_starts[i], net.member_starts[i + 1]):
        j = net.members[at]
        won = where_at_least(load(h, j), y, grad)
        store(batch.coefs, j, plus_product(load(batch.coefs, j), won, 1.0))
        grad = plus_product(grad, won, -1.0)
