"""Forward and backward passes of a small network, for sixteen points at a time.

On a few dozen images, a library spends longer setting up each layer than computing it.
"""

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to, read_only
from standoff._families.networks.bounds.batched_crown import enqueue, flush
from standoff._families.networks.bounds.flat_network import (
    PAIR_MAX,
    PAIR_RELU,
    FlatNetwork,
    is_pool,
    shares_runs,
)
from standoff._families.networks.bounds.simd import (
    LANES,
    Lanes,
    filled,
    greater,
    is_zero,
    load,
    new_table,
    plus_product,
    store,
    times,
    where_at_least,
)
from standoff._families.networks.bounds.state import CHANNELS, Batch, activated, new_batch
from standoff._families.networks.graph import IDENTITY, RELU, SIGMOID, Pullback

FEW_NEURONS = 1 << 16  # past them, the tables leave the cache and the libraries win


def run(net: FlatNetwork, points: np.ndarray) -> tuple[np.ndarray, Pullback]:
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
def _forward(
    network: FlatNetwork, points: np.ndarray, tables: np.ndarray, outputs: np.ndarray
) -> None:
    net = pointer_to(network)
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
                outputs[first + lane, k] = h[net.outputs[k] * LANES + lane]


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
    network: FlatNetwork,
    room: Batch,
    tables: np.ndarray,
    weights: np.ndarray,
    gradients: np.ndarray,
) -> None:
    net, batch = pointer_to(network), pointer_to(room)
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
            flush(batch, net)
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
        enqueue(batch, net, i, grad)
    for at in range(net.member_starts[i], net.member_starts[i + 1]):
        j = net.members[at]
        won = where_at_least(load(h, j), y, grad)
        store(batch.coefs, j, plus_product(load(batch.coefs, j), won, 1.0))
        grad = plus_product(grad, won, -1.0)
