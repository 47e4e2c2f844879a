"""A network as one list of neurons, which is the shape that bounds are computed on.

The inputs come first. Every other neuron is `h[i] = activation(z[i])`, where the pre-activation
`z[i]` is its bias plus a few *runs*: dot products of consecutive weights with consecutive earlier
neurons. A dense neuron has one run. The layout is channels-last, so a convolution's has one for
each line of its window, and shares its weights. A max pool is a tree of pairwise maxima, each
`max(a, b) = b + relu(a - b)`.
"""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from standoff._core.jit import add, kernel
from standoff._core.roundoff import DOUBLE
from standoff._core.structs import struct
from standoff._families.networks import functions
from standoff._families.networks.graph import Activation, Affine, Convolution, Graph, Layer, MaxPool

IDENTITY, RELU, SIGMOID, TANH = range(4)
_KINDS = {functions.RELU: RELU, functions.SIGMOID: SIGMOID, functions.TANH: TANH}
MOST_NEURONS = 1 << 20

# Flags: in the window of a max pool; one of the pool's `relu(a - b)`; one of its `max(a, b)`.
POOL_MEMBER, PAIR_RELU, PAIR_MAX = 1, 2, 4


@struct
class FlatNetwork:
    """The neurons, what the model states of its rounding, and the search's allowance for that.

    A convolution's neuron adds up `products[i]` products. Any other is stated to be off by at most
    `error_weights . |h| + stated_error[i]`. The checker reads no field after `stated_error`.

    The search takes it that `z[i]`, as the model computes it, is off by at most

        (per_term[i] * terms + relative[i]) * (error_weights . |h|) + absolute[i],

    where `terms` counts the sources that can be other than 0. The bounds are computed in float64,
    and `bound_error * (|weights| . |h|)` more covers their own rounding.
    """

    inputs: int
    kinds: np.ndarray  # of activation
    operands: np.ndarray  # (neurons, 2): `a` and `b` where `z[i]` is `max(a, b)`, else -1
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
    outputs: np.ndarray  # neurons with no activation
    error_weights: np.ndarray
    products: np.ndarray
    stated_error: np.ndarray
    per_term: np.ndarray
    relative: np.ndarray
    absolute: np.ndarray
    bound_error: float
    activation_error: float  # of a sigmoid or tanh
    largest: float  # no sum below this can overflow


@kernel
def pre_activation(net: FlatNetwork, i: int, h: np.ndarray) -> float:
    """Return `z[i]`, given the earlier neurons."""
    total, weights = net.bias[i], net.weights
    for run in range(net.first_run[i], net.last_run[i]):
        source = np.uint64(net.run_source[run])
        start = np.uint64(net.base[i]) + np.uint64(net.run_weight[run])
        for k in range(np.uint64(net.run_length[run])):
            total = add(total, weights[start + k] * h[source + k])
    return total


@kernel
def is_pool(net: FlatNetwork, i: int) -> bool:
    """Say whether a neuron is the output of a max pool."""
    return bool(net.member_starts[i] < net.member_starts[i + 1])


@kernel
def shares_runs(net: FlatNetwork, i: int, j: int) -> bool:
    """Say whether two neurons are channels at one position, which have the same sources."""
    first, last = net.first_run[i], net.last_run[i]
    return bool(first < last and first == net.first_run[j] and last == net.last_run[j])


def _is_neuron(layer: Layer) -> bool:
    if isinstance(layer, Activation):
        return layer.function in _KINDS and layer.places is None
    return isinstance(layer, Convolution | Affine | MaxPool)


def flatten(graph: Graph) -> FlatNetwork | None:
    """Return the graph's neurons, or None if there are too many, or it has other layers."""
    pools = (2 * layer.windows.size for layer in graph.layers if isinstance(layer, MaxPool))
    if sum(graph.sizes) + sum(pools) > MOST_NEURONS or not all(map(_is_neuron, graph.layers)):
        return None
    flat = _Flattener(graph)
    readers = Counter(source for layer in graph.layers for source in layer.sources)
    places, fresh = [np.arange(graph.width)], [False]
    for layer in graph.layers:
        given, before = np.concatenate([places[k] for k in layer.sources]), flat.count
        if isinstance(layer, Activation):
            # Neurons that nothing else reads take the activation themselves.
            alone = fresh[layer.sources[0]] and readers[layer.sources[0]] == 1
            # The max-pool relaxation takes in a ReLU, but no sigmoid or tanh.
            pooled = alone and isinstance(graph.layers[layer.sources[0] - 1], MaxPool)
            kind = _KINDS[layer.function]
            made = given if alone and (kind == RELU or not pooled) else flat.copy(given)
            flat.activations.append((made, kind))
        elif isinstance(layer, Convolution):
            made = flat.convolution(layer, given)
        elif isinstance(layer, MaxPool):
            made = flat.max_pool(given[layer.windows])
        elif isinstance(layer, Affine):
            made = flat.affine(layer, given)
        places.append(made)
        fresh.append(not isinstance(layer, Activation) and flat.count > before)
    last = graph.layers[-1]
    is_sum = isinstance(last, Convolution) or (isinstance(last, Affine) and last.errors is not None)
    return flat.finished(places[-1] if is_sum else flat.copy(places[-1]))


class _Flattener:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.count, self.runs, self.stored = graph, 0, 0, 0
        self.parts: dict[str, list[np.ndarray]] = {}
        self.activations: list[tuple[np.ndarray, int]] = []
        self.pairwise: list[tuple[np.ndarray, ...]] = []
        self.pools: list[tuple[np.ndarray, np.ndarray]] = []
        self.layer_starts = [0]
        self._neurons(graph.width, bias=0.0, first_run=0, last_run=0, base=0)

    def convolution(self, layer: Convolution, given: np.ndarray) -> np.ndarray:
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
                products=terms,
                per_term=step,
                relative=4 * step + self.graph.product_error,
                absolute=np.tile(abs(bias) * (terms + 4) * step, positions),
            )
            made.append(neurons.reshape(positions, -1).T.ravel())
        return np.concatenate(made)

    def affine(self, layer: Affine, given: np.ndarray) -> np.ndarray:
        matrix = layer.matrix
        if layer.errors is None and (np.diff(matrix.indptr) == 1).all():
            return given[matrix.indices]
        # One complex matrix keeps the weights and their errors on the same entries.
        errors = 0 * matrix if layer.errors is None else layer.errors
        both = sparse.csr_array(matrix + 1j * errors)
        both.sort_indices()
        sources = given[both.indices]
        return self._sums(both.indptr, sources, both.data, layer.bias, layer.error_offset)

    def copy(self, given: np.ndarray) -> np.ndarray:
        return self._weighted_sums(given[:, None], [1 + 2j * self.graph.unit])

    def max_pool(self, windows: np.ndarray) -> np.ndarray:
        order = np.argsort(windows[:, 0], kind="stable")  # channels side by side
        members = windows = windows[order]
        while (count := windows.shape[1]) > 1:
            first, second = windows[:, : count - 1 : 2].ravel(), windows[:, 1::2].ravel()
            relus = self._weighted_sums(np.column_stack([first, second]), [1, -1])
            self.activations.append((relus, RELU))
            maxima = self._weighted_sums(np.column_stack([second, relus]), [1, 1])
            self.pairwise.append((maxima, relus, np.column_stack([first, second])))
            windows = np.hstack([maxima.reshape(len(windows), -1), windows[:, count // 2 * 2 :]])
        self.pools += [(windows[:, 0], members)] * (members.shape[1] > 1)
        return windows[np.argsort(order), 0]

    def finished(self, outputs: np.ndarray) -> FlatNetwork:
        arrays: dict[str, Any] = {}
        for name, parts in self.parts.items():
            dtype = np.uint32 if "run" in name or name == "base" else np.float64
            arrays[name] = np.concatenate(parts, dtype=dtype, casting="unsafe")
        kinds = np.full(self.count, IDENTITY, np.int8)
        for neurons, kind in self.activations:
            kinds[neurons] = kind
        operands, roles = np.full((self.count, 2), -1, np.int32), np.zeros(self.count, np.int8)
        for maxima, relus, pairs in self.pairwise:
            operands[maxima], roles[relus], roles[maxima] = pairs, PAIR_RELU, PAIR_MAX
        member_counts = np.zeros(self.count + 1, np.int64)
        for neurons, members in self.pools:
            member_counts[neurons + 1] = members.shape[1]
            roles[members] |= POOL_MEMBER
        single, bound_error = self.graph.single, 8 * (self.count + 16) * DOUBLE
        underflow = (1e-37 if single else 1e-300) * (self.count + abs(arrays["weights"]).sum())
        arrays["absolute"] += arrays["stated_error"]
        arrays["absolute"] += bound_error * abs(arrays["bias"]) + underflow
        return FlatNetwork(
            inputs=self.graph.width,
            kinds=kinds,
            operands=operands,
            roles=roles,
            member_starts=member_counts.cumsum(),
            members=np.concatenate([np.empty(0, np.int64), *(m.ravel() for _, m in self.pools)]),
            layer_starts=np.array(self.layer_starts, np.int64),
            bound_error=bound_error,
            activation_error=32 * self.graph.unit + 2.0**-46,
            largest=1e37 if single else 1e150,
            outputs=outputs.astype(np.int64),
            **arrays,
        )

    def _weighted_sums(self, sources: np.ndarray, weights: list[complex]) -> np.ndarray:
        starts = np.arange(len(sources) + 1) * len(weights)
        return self._sums(starts, sources.ravel(), np.tile(weights, len(sources)), 0.0, 0.0)

    def _sums(
        self,
        starts: np.ndarray,
        sources: np.ndarray,
        entries: np.ndarray,
        bias: ArrayLike,
        error: ArrayLike,
    ) -> np.ndarray:
        """Add a neuron for each row of a CSR matrix, whose imaginary parts are its errors."""
        count = len(starts) - 1
        owners = np.arange(count).repeat(np.diff(starts))
        runs = self._runs(owners, sources, np.arange(len(sources)), count)
        base = self._store(entries.real, entries.imag)
        return self._neurons(
            count, bias=bias, first_run=runs[:-1], last_run=runs[1:], base=base, stated_error=error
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

    def _store(self, weights: np.ndarray, error_weights: np.ndarray) -> int:
        self._append(len(weights), weights=weights, error_weights=error_weights)
        self.stored += len(weights)
        return self.stored - len(weights)

    def _neurons(self, count: int, **fields: ArrayLike) -> np.ndarray:
        exact = dict.fromkeys(("products", "stated_error", "per_term", "absolute"), 0.0)
        self._append(count, **{**exact, "relative": 1.0, **fields})
        self.count += count
        self.layer_starts.append(self.count)
        return np.arange(self.count - count, self.count)

    def _append(self, count: int, **fields: ArrayLike) -> None:
        for name, values in fields.items():
            self.parts.setdefault(name, []).append(np.broadcast_to(values, count))
