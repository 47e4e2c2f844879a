"""A graph made ready for the engine: its linear layers on a device, and its rounding errors."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
from scipy import sparse

from standoff._core.roundoff import DOUBLE
from standoff._families.networks.engine.device import Array, Device
from standoff._families.networks.graph import Affine, Convolution, Graph, Linear

_CELLS = 1 << 20  # of the widest array of a batch; past them it leaves the cache
_Answer = TypeVar("_Answer")


class Model:
    """Each error here is the model's own, plus `ours` times the sizes that our float64 sums add."""

    def __init__(self, graph: Graph, device: Device) -> None:
        self.graph, self.device, self.cells = graph, device, _CELLS
        self.ours = 8 * (int(graph.starts[-1]) + 16) * DOUBLE
        self.maps: dict[int, ConvolutionMap | SparseMap] = {}  # by value
        self.taps: dict[int, np.ndarray] = {}  # by value: its operands, among all the entries
        self.widths, self.products = [graph.width], [0]  # by value: what a pass through it takes
        for value, layer in enumerate(graph.layers, 1):
            if isinstance(layer, Linear):
                kind = ConvolutionMap if isinstance(layer, Convolution) else SparseMap
                self.maps[value] = made = kind(layer, self)  # type: ignore[arg-type]
                width, products = made.width, made.products
            else:
                self.taps[value] = graph.entries(layer)[layer.taps]
                width, products = layer.size, 2 * layer.taps.size
            self.widths.append(max(width, layer.size))
            self.products.append(products)
        gain = max((each.gain for each in self.maps.values()), default=1.0) + 1
        # While every value is under this, no product or partial sum of the model's overflows.
        self.largest = min(1e15, 1e37 / gain) if graph.single else min(1e100, 1e250 / gain)
        self.underflow = (1e-37 if graph.single else 1e-300) * gain * int(graph.starts[-1])

    def in_batches(self, count: int, width: int, job: Callable[[slice], _Answer]) -> list[_Answer]:
        """Run a job on slices of a range. If memory runs out, go on with smaller ones."""
        answers, done = [], 0
        while done < count:
            part = slice(done, min(count, done + self.batch_size(width)))
            try:
                answers.append(job(part))
                done = part.stop
            except (MemoryError, RuntimeError) as error:
                if not self.device.is_out_of_memory(error):
                    raise
                if part.stop - done == 1:
                    raise MemoryError from None
                self.cells = min(self.cells, (part.stop - done) * width // 8) // 2
        return answers

    def batch_size(self, width: int) -> int:
        # A narrow batch reads all the weights for little work, so it may spill from the cache.
        return max(1, self.cells // width, min(16, 8 * self.cells // width))


class ConvolutionMap:
    """In any order, a sum of `n` products is off by at most `(n + 4) u (|w| . |x| + |bias|)`."""

    def __init__(self, layer: Convolution, model: Model) -> None:
        device, graph, (groups, terms, _) = model.device, model.graph, layer.weights.shape
        self.device, self._shape = device, (groups, terms, -1)
        self._weights = device.put(layer.weights)
        self._magnitudes = abs(self._weights)
        self._taps = self._scatter = None
        self.width = terms
        if layer.taps is not None:
            taps = layer.taps.swapaxes(1, 2).ravel().astype(np.int64)
            kept, sources = np.flatnonzero(taps >= 0), graph.sizes[layer.sources[0]]
            ones = sparse.csr_array((np.ones(len(kept)), (taps[kept], kept)), (sources, len(taps)))
            self._taps, self._scatter, self.width = device.put(taps), device.sparse(ones), len(taps)
        self.products = layer.size * terms // 16 + 2 * self.width  # BLAS is that much quicker
        bias = layer.bias.repeat(layer.size // layer.bias.size)
        self.bias, self.gain = device.put(bias[:, None]), abs(layer.weights).sum(axis=1).max()
        self._rate = (terms + 4) * graph.unit / (1 - (terms + 4) * graph.unit)
        self._rate += graph.product_error + model.ours

    def forward(self, x: Array) -> Array:
        """Return the map of `x`, less the bias."""
        return self._applied(self._weights, x)

    def backward(self, coefs: Array) -> Array:
        groups, _, channels = self._weights.shape
        spread = (self._weights @ coefs.reshape(groups, channels, -1)).reshape(-1, coefs.shape[1])
        return spread if self._scatter is None else self._scatter @ spread

    def radius(self, radius: Array, size: Array) -> Array:
        """Bound how far an output strays, if each input strays by `radius` and is under `size`."""
        stray = self._applied(self._magnitudes, radius + self._rate * size)
        return stray + self._rate * abs(self.bias)

    def _applied(self, weights: Array, x: Array) -> Array:
        xp, count = self.device.xp, x.shape[1]
        if self._taps is not None:
            x = xp.concatenate([x, xp.zeros_like(x[:1])])[self._taps]
        return (weights.swapaxes(1, 2) @ x.reshape(self._shape)).reshape(-1, count)


class SparseMap:
    """As `ConvolutionMap`, for a layer that states its own errors."""

    def __init__(self, layer: Affine, model: Model) -> None:
        device, magnitudes = model.device, abs(layer.matrix)
        errors = model.ours * magnitudes
        errors = errors if layer.errors is None else errors + layer.errors
        self._matrix, self._turned, self._magnitudes, self._errors = (
            device.sparse(sparse.csr_array(matrix))
            for matrix in (layer.matrix, layer.matrix.T, magnitudes, errors)
        )
        self.bias = device.put(layer.bias[:, None])
        self._offset = device.put((layer.error_offset + model.ours * abs(layer.bias))[:, None])
        self.gain = magnitudes.sum(axis=1).max()
        self.width, self.products = (
            layer.matrix.shape[1],
            layer.matrix.nnz + sum(layer.matrix.shape),
        )

    def forward(self, x: Array) -> Array:
        return self._matrix @ x

    def backward(self, coefs: Array) -> Array:
        return self._turned @ coefs

    def radius(self, radius: Array, size: Array) -> Array:
        return self._magnitudes @ radius + self._errors @ size + self._offset
