"""A network as one list of neurons, which is the shape that bounds are computed on.

The inputs come first. Every other neuron is `h[i] = activation(z[i])`, where `z[i]` is its bias
plus a few *runs*: dot products of consecutive weights with consecutive earlier neurons. A dense
neuron has one run. Channels lie side by side, so a convolution's has one for each line of its
window, and shares its weights. `max(a, b)` is `b + relu(a - b)`.
"""

from collections import Counter
from typing import Any

import numpy as np
from scipy import sparse

from standoff._core.jit import add, kernel
from standoff._core.roundoff import DOUBLE
from standoff._core.structs import struct
from standoff._families.networks.graph import (
    IDENTITY,
    RELU,
    Activation,
    Filter,
    Graph,
    Largest,
    Mix,
)

MOST_NEURONS = 1 << 20

# Flags: in a window of a max pool; one of the pool's `relu(a - b)`; one of its `max(a, b)`.
MEMBER, EXCESS, WINNER = 1, 2, 4


@struct
class Circuit:
    """As the model computes it, `z[i]` is off by at most

        (per_term[i] * terms + relative[i]) * (sizes . |h|) + own * (|weights| . |h|) + absolute[i],

    where `terms` counts the sources that can be other than 0. The share `own` is for our rounding.
    """

    inputs: int
    kinds: np.ndarray
    rivals: np.ndarray  # (neurons, 2): `a` and `b` where `z[i]` is `max(a, b)`, else -1
    roles: np.ndarray  # in a max pool
    member_starts: np.ndarray  # one more than there are neurons; only a pool's output has members
    members: np.ndarray  # its whole window
    layer_starts: np.ndarray  # a neuron's sources all lie in earlier layers; the inputs are layer 0
    bias: np.ndarray
    first_run: np.ndarray
    last_run: np.ndarray  # one past it
    base: np.ndarray  # where the neuron's weights start
    run_source: np.ndarray
    run_weight: np.ndarray  # from the base
    run_length: np.ndarray
    weights: np.ndarray
    sizes: np.ndarray
    per_term: np.ndarray
    relative: np.ndarray
    absolute: np.ndarray
    own: float
    curve_error: float  # of a sigmoid or tanh
    largest: float  # no sum below this can overflow
    outputs: np.ndarray  # neurons with no activation


@kernel
def sum_at(net: Circuit, i: int, h: np.ndarray) -> float:
    """Return `z[i]`, given the earlier neurons."""
    total, weights = net.bias[i], net.weights
    for run in range(net.first_run[i], net.last_run[i]):
        source = np.uint64(net.run_source[run])
        start = np.uint64(net.base[i]) + np.uint64(net.run_weight[run])
        for k in range(np.uint64(net.run_length[run])):
            total = add(total, weights[start + k] * h[source + k])
    return total


@kernel
def is_pool(net: Circuit, i: int) -> bool:
    """Say whether a neuron is the output of a max pool."""
    return bool(net.member_starts[i] < net.member_starts[i + 1])


@kernel
def shares_runs(net: Circuit, i: int, j: int) -> bool:
    """Say whether two neurons are channels at one position, which have the same sources."""
    first, last = net.first_run[i], net.last_run[i]
    return bool(first < last and first == net.first_run[j] and last == net.last_run[j])


def neuron_count(graph: Graph) -> int:
    """Return a bound on the size of the graph's circuit."""
    pools = (2 * layer.windows.size for layer in graph.layers if isinstance(layer, Largest))
    return sum(graph.sizes) + sum(pools)


def circuit_of(graph: Graph) -> Circuit:
    wiring = _Wiring(graph)
    readers = Counter(source for layer in graph.layers for source in layer.sources)
    places, fresh = [np.arange(graph.width)], [False]
    for layer in graph.layers:
        given, before = np.concatenate([places[k] for k in layer.sources]), wiring.count
        if isinstance(layer, Activation):
            # Neurons that nothing else reads take the activation themselves.
            alone = fresh[layer.sources[0]] and readers[layer.sources[0]] == 1
            # Planes over a pool take in a ReLU, but no curve.
            pooled = alone and isinstance(graph.layers[layer.sources[0] - 1], Largest)
            made = given if alone and (layer.kind == RELU or not pooled) else wiring.copy(given)
            wiring.activations.append((made, layer.kind))
        elif isinstance(layer, Filter):
            made = wiring.filter(layer, given)
        elif isinstance(layer, Largest):
            made = wiring.largest(given[layer.windows])
        else:
            made = wiring.mix(layer, given)
        places.append(made)
        fresh.append(not isinstance(layer, Activation) and wiring.count > before)
    last = graph.layers[-1]
    is_sum = isinstance(last, Filter) or (isinstance(last, Mix) and last.errors is not None)
    return wiring.finished(places[-1] if is_sum else wiring.copy(places[-1]))


class _Wiring:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.count, self.runs, self.stored = graph, 0, 0, 0
        self.parts: dict[str, list[np.ndarray]] = {}
        self.activations: list[tuple[np.ndarray, int]] = []
        self.contests: list[tuple[np.ndarray, ...]] = []
        self.pools: list[tuple[np.ndarray, np.ndarray]] = []
        self.layer_starts = [0]
        self._neurons(graph.width, bias=0.0, first_run=0, last_run=0, base=0, absolute=0.0)

    def filter(self, layer: Filter, given: np.ndarray) -> np.ndarray:
        every_tap = np.arange(len(given))[None, None] if layer.taps is None else layer.taps
        made, unit = [], self.graph.unit
        for taps, weights, bias in zip(every_tap, layer.weights, layer.bias, strict=True):
            sources = np.where(taps < 0, -1, given[taps])
            order = np.argsort(sources[(taps >= 0).sum(axis=1).argmax()], kind="stable")
            sources, (positions, terms) = sources[:, order], taps.shape
            owners, offsets = np.nonzero(sources >= 0)
            starts = self._runs(owners, sources[owners, offsets], offsets, positions)
            base = self._store(weights[order].T.ravel(), abs(weights[order].T).ravel())
            # Errors compound, and the cast of the input and the bias each add a rounding.
            step = unit / (1 - (terms + 4) * unit)
            neurons = self._neurons(
                positions * len(bias),
                bias=np.tile(bias, positions),
                first_run=starts[:-1].repeat(len(bias)),
                last_run=starts[1:].repeat(len(bias)),
                base=np.tile(base + terms * np.arange(len(bias)), positions),
                per_term=step,
                relative=4 * step + self.graph.coarseness,
                absolute=np.tile(abs(bias) * (terms + 4) * step, positions),
            )
            made.append(neurons.reshape(positions, -1).T.ravel())
        return np.concatenate(made)

    def mix(self, layer: Mix, given: np.ndarray) -> np.ndarray:
        matrix = layer.matrix
        if layer.errors is None and (np.diff(matrix.indptr) == 1).all():
            return given[matrix.indices]
        # One complex matrix keeps the weights and their errors on the same entries.
        both = sparse.csr_array(
            matrix + 1j * (0 * matrix if layer.errors is None else layer.errors)
        )
        both.sort_indices()
        return self._sums(
            both.indptr, given[both.indices], both.data, layer.bias, layer.error_offset
        )

    def copy(self, given: np.ndarray) -> np.ndarray:
        return self._signed(given[:, None], [1 + 2j * self.graph.unit])

    def largest(self, windows: np.ndarray) -> np.ndarray:
        order = np.argsort(windows[:, 0], kind="stable")  # channels side by side
        members = windows = windows[order]
        while (count := windows.shape[1]) > 1:
            first, second = windows[:, : count - 1 : 2].ravel(), windows[:, 1::2].ravel()
            excess = self._signed(np.column_stack([first, second]), [1, -1])
            self.activations.append((excess, RELU))
            winners = self._signed(np.column_stack([second, excess]), [1, 1])
            self.contests.append((winners, excess, np.column_stack([first, second])))
            windows = np.hstack([winners.reshape(len(windows), -1), windows[:, count // 2 * 2 :]])
        self.pools += [(windows[:, 0], members)] * (members.shape[1] > 1)
        return windows[np.argsort(order), 0]

    def finished(self, outputs: np.ndarray) -> Circuit:
        arrays: dict[str, Any] = {}
        for name, parts in self.parts.items():
            is_index = "run" in name or name == "base"
            arrays[name] = np.concatenate(
                parts, dtype=np.uint32 if is_index else np.float64, casting="unsafe"
            )
        kinds = np.full(self.count, IDENTITY, np.int8)
        for neurons, kind in self.activations:
            kinds[neurons] = kind
        rivals, roles = np.full((self.count, 2), -1, np.int32), np.zeros(self.count, np.int8)
        for winners, excess, pairs in self.contests:
            rivals[winners], roles[excess], roles[winners] = pairs, EXCESS, WINNER
        member_counts = np.zeros(self.count + 1, np.int64)
        for neurons, members in self.pools:
            member_counts[neurons + 1] = members.shape[1]
            roles[members] |= MEMBER
        single, own = self.graph.single, 8 * (self.count + 16) * DOUBLE
        underflow = (1e-37 if single else 1e-300) * (self.count + abs(arrays["weights"]).sum())
        arrays["absolute"] += own * abs(arrays["bias"]) + underflow
        return Circuit(
            inputs=self.graph.width,
            kinds=kinds,
            rivals=rivals,
            roles=roles,
            member_starts=member_counts.cumsum(),
            members=np.concatenate([np.empty(0, np.int64), *(m.ravel() for _, m in self.pools)]),
            layer_starts=np.array(self.layer_starts, np.int64),
            own=own,
            curve_error=32 * self.graph.unit + 2.0**-46,
            largest=1e37 if single else 1e150,
            outputs=outputs.astype(np.int64),
            **arrays,
        )

    def _signed(self, sources: np.ndarray, weights: list[complex]) -> np.ndarray:
        starts = np.arange(len(sources) + 1) * len(weights)
        return self._sums(starts, sources.ravel(), np.tile(weights, len(sources)), 0.0, 0.0)

    def _sums(
        self, starts: np.ndarray, sources: np.ndarray, entries: np.ndarray, bias: Any, error: Any
    ) -> np.ndarray:
        """Add a neuron for each row of a CSR matrix, whose imaginary parts are its errors."""
        count = len(starts) - 1
        owners = np.arange(count).repeat(np.diff(starts))
        runs = self._runs(owners, sources, np.arange(len(sources)), count)
        base = self._store(entries.real, entries.imag)
        return self._neurons(
            count, bias=bias, first_run=runs[:-1], last_run=runs[1:], base=base, absolute=error
        )

    def _runs(
        self, owners: np.ndarray, sources: np.ndarray, offsets: np.ndarray, count: int
    ) -> np.ndarray:
        """Join neighbouring terms into runs. Return where each owner's runs start."""
        opens = np.ones(len(owners), bool)
        opens[1:] = (np.diff(owners) != 0) | (np.diff(sources) != 1) | (np.diff(offsets) != 1)
        at, before = np.flatnonzero(opens), self.runs
        lengths = np.diff(at, append=len(owners))
        self._append(len(at), run_source=sources[at], run_weight=offsets[at], run_length=lengths)
        self.runs += len(at)
        return before + np.searchsorted(owners[at], np.arange(count + 1))

    def _store(self, weights: np.ndarray, sizes: np.ndarray) -> int:
        self._append(len(weights), weights=weights, sizes=sizes)
        self.stored += len(weights)
        return self.stored - len(weights)

    def _neurons(self, count: int, **fields: Any) -> np.ndarray:
        self._append(count, **{"per_term": 0.0, "relative": 1.0, **fields})
        self.count += count
        self.layer_starts.append(self.count)
        return np.arange(self.count - count, self.count)

    def _append(self, count: int, **fields: Any) -> None:
        for name, values in fields.items():
            self.parts.setdefault(name, []).append(np.broadcast_to(values, count))
