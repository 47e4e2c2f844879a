"""Building a `Graph` from operations on tensors, which every library's reader shares."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from standoff._core.errors import Unsupported
from standoff._families.networks import functions
from standoff._families.networks.functions import RELU, SIGMOID, Function
from standoff._families.networks.graph import (
    Activation,
    Affine,
    Convolution,
    Graph,
    Layer,
    LogSumExp,
    MaxPool,
    Product,
)

MOST_CELLS = 1 << 27  # of all the values and windows of one row
_MASKED = "minus infinity, other than as the mask of a softmax"

_Shape = tuple[int, ...]


class Tensor(NamedTuple):
    """A value that depends on the input, for a batch of one row."""

    value: int
    shape: tuple[int, ...]
    head: str = ""  # "softmax" or "log_softmax" if that is still to be applied; or "mask"

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def places(self) -> np.ndarray:
        return np.arange(self.size).reshape(self.shape)


class Window(NamedTuple):
    """How a window slides over the last axes."""

    sizes: Sequence[int]
    strides: Sequence[int]
    before: Sequence[int]  # padding
    after: Sequence[int]
    dilations: Sequence[int]
    ceiling: bool = False  # a last window may hang over the padding's end


class Builder:
    """Operands are `Tensor`s or constant arrays."""

    def __init__(self, width: int, unit: float, fuses: bool = False) -> None:
        self.width, self.unit, self.product_error = width, unit, 0.0
        self.fuses = fuses  # the runtime may fold a step into the convolution before it
        self.layers: list[Layer] = []
        self._terms, self._cells, self.values = [0], 0, width
        self._masks: dict[int, np.ndarray] = {}  # by value: the entries that are allowed
        self._softmaxes: dict[tuple[int, str], int] = {}  # those that waited, and were not last

    def dense(self, x: Tensor, weights: np.ndarray, bias: Any = 0.0) -> Tensor:
        """Return `x @ weights + bias`."""
        (terms, channels), lines = weights.shape, prod(x.shape[:-1])
        if x.shape[-1] != terms:
            raise ValueError(f"a layer takes {terms} numbers, and is given {x.shape[-1]}")
        taps = None if lines == 1 else np.arange(x.size).reshape(1, lines, terms)
        y = self._convolution(x, taps, weights[None], bias, (channels, lines))
        return self.rearranged([y], lambda p: p.T.reshape(*x.shape[:-1], channels))

    def convolved(
        self, x: Tensor, weights: np.ndarray, bias: Any, window: Window, groups: int
    ) -> Tensor:
        if x.shape[:2] != (1, weights.shape[1] * groups):
            raise ValueError(f"a convolution takes {weights.shape[1] * groups} channels")
        taps, sides = self._windows(x, window)
        taps = taps.reshape(groups, weights.shape[1], prod(sides), -1).swapaxes(1, 2)
        taps = taps.reshape(groups, prod(sides), -1).clip(-1)
        stacked = weights.reshape(groups, -1, taps.shape[2]).swapaxes(1, 2)
        return self._convolution(x, taps, stacked, bias, (1, len(weights), *sides))

    def max_pooled(self, x: Tensor, window: Window) -> Tensor:
        before = self.layers[x.value - 1] if x.value and not x.head else None
        if isinstance(before, Activation) and before.function is RELU and before.places is None:
            # The two commute, and this way round there are fewer ReLUs.
            pooled = self.max_pooled(x._replace(value=before.sources[0]), window)
            return self.activated(pooled, RELU)
        taps, sides = self._windows(x, window)
        if (taps.max(axis=1) < 0).any():
            raise Unsupported("a pooling window that holds only padding")
        taps = np.where(taps < 0, taps.max(axis=1, keepdims=True), taps)
        layer = MaxPool(sources=self.sources([x]), windows=taps)
        return self._add(layer, (*x.shape[: -len(sides)], *sides))

    def mean_pooled(self, x: Tensor, window: Window, counts_padding: bool) -> Tensor:
        taps, sides = self._windows(x, window)
        counts = (taps >= (-1 if counts_padding else 0)).sum(axis=1)
        return self.averaged(x, taps, counts, (*x.shape[: -len(sides)], *sides))

    def mean(self, x: Tensor, axes: Sequence[int], keep: bool, divides: bool = True) -> Tensor:
        shape = x.places.sum(axis=tuple(axes), keepdims=keep).shape
        taps = np.moveaxis(x.places, axes, range(-len(axes), 0)).reshape(prod(shape), -1)
        return self.averaged(x, taps, np.full(len(taps), taps.shape[1] if divides else 1), shape)

    def averaged(self, x: Tensor, taps: np.ndarray, counts: np.ndarray, shape: _Shape) -> Tensor:
        rows, _ = at = np.nonzero(taps >= 0)
        matrix = sparse.csr_array((1 / counts[rows], (rows, taps[at])), (len(taps), x.size))
        return self._rounded([x], matrix, np.zeros(len(taps)), 0.0, taps.shape[1] + 2, shape)

    def summed(self, *terms: tuple[Any, Any], bias_size: Any = 0.0, roundings: int = 3) -> Tensor:
        """Return the sum of each operand times its constant factor, with broadcasting."""
        shape = np.broadcast_shapes(*(_shape(part) for term in terms for part in term))
        self._count(prod(shape))
        tensors = [(x, factor) for x, factor in terms if isinstance(x, Tensor)]
        constants = [np.multiply(x, f, dtype=float) for x, f in terms if not isinstance(x, Tensor)]
        bias = np.broadcast_to(sum(constants, np.zeros(shape)), shape).ravel()
        (x, factor), before = tensors[0], self.layers[tensors[0][0].value - 1 : tensors[0][0].value]
        is_bias = len(tensors) == 1 and np.all(factor == 1) and x.size == len(bias) and not x.head
        for layer in before if is_bias and len(constants) == 1 and not np.any(bias_size) else ():
            if isinstance(layer, Convolution) and layer.taps is None and not layer.bias.any():
                biased = replace(layer, bias=bias[None].copy())
                return self._add(biased, shape, layer.weights.shape[1])
        blocks = []
        for x, factor in tensors:
            places = np.broadcast_to(x.places, shape).ravel()
            entries = np.broadcast_to(np.asarray(factor, float), shape).flatten()
            starts = np.arange(len(bias) + 1)
            blocks.append(sparse.csr_array((entries, places, starts), (len(bias), x.size)))
        sizes = sum(map(abs, constants), np.zeros(shape)) + bias_size
        sizes = np.broadcast_to(sizes, shape).ravel()
        matrix = sparse.hstack(blocks, format="csr")
        return self._rounded([x for x, _ in tensors], matrix, bias, sizes, roundings, shape)

    def multiplied(self, x: Any, y: Any) -> Tensor:
        if not (isinstance(x, Tensor) and isinstance(y, Tensor)):
            return self.summed((x, y) if isinstance(x, Tensor) else (y, x))
        if x == y:
            return self.activated(x, functions.SQUARE)
        return self._products(x, y, lambda a, b: (a[..., None], b[..., None]))

    def matrix_product(self, x: Any, y: Any) -> Tensor:
        """Return `x @ y`, as NumPy would."""
        if isinstance(x, Tensor) and not isinstance(y, Tensor) and y.ndim <= 2:
            product = self.dense(x, y.reshape(len(y), -1))
            return product._replace(shape=product.shape[:-1]) if y.ndim == 1 else product
        if not isinstance(x, Tensor) and x.ndim <= 2 and len(y.shape) == 1:
            return self.matrix_product(y, x.T)
        if not isinstance(x, Tensor) and x.ndim == 2:
            turned = self.dense(self.rearranged([y], np.matrix_transpose), x.T)
            return self.rearranged([turned], np.matrix_transpose)
        return self._products(
            self.tensor(x), self.tensor(y), lambda a, b: (a[..., None, :], b.mT[..., None, :, :])
        )

    def divided(self, x: Any, y: Any) -> Tensor:
        if isinstance(y, Tensor):
            return self.multiplied(x, self.activated(y, functions.RECIPROCAL))
        with np.errstate(divide="ignore"):
            return self.summed((x, 1 / np.asarray(y, float)))

    def power(self, x: Tensor, exponent: float) -> Tensor:
        if exponent == 3:
            return self.multiplied(self.power(x, 2), x)
        if exponent not in functions.POWERS:
            raise Unsupported(f"a power of {exponent}")
        return self.activated(x, functions.POWERS[exponent])

    def normalised(
        self, x: Tensor, scale: Any, shift: Any, mean: Any, variance: Any, epsilon: float
    ) -> Tensor:
        """Batch normalisation, by its stored statistics."""
        scale, shift, mean, variance = (
            np.reshape(part, (-1, *[1] * (len(x.shape) - 2))).astype(float)
            for part in (scale, shift, mean, variance)
        )
        factor = scale / np.sqrt(variance + epsilon)
        return self.summed((x, factor), (mean, -factor), (shift, 1.0), roundings=12)

    def activated(self, x: Tensor, function: Function, places: np.ndarray | None = None) -> Tensor:
        """Apply a function to every entry, or to those at some places."""
        shape, taken = (x.shape, None) if places is None else (places.shape, places.ravel())
        sources, size = self.sources([x]), prod(shape)
        layer = Activation(sources=sources, function=function, size=size, places=taken)
        return self._add(layer, shape)

    def leaky(self, x: Tensor, slope: Any) -> Tensor:
        slope = np.asarray(slope, float)
        return self.summed((x, slope), (self.activated(x, RELU), 1 - slope), roundings=5)

    def clipped(self, x: Tensor, low: Any, high: Any) -> Tensor:
        low, high = -np.inf if low is None else low, np.inf if high is None else high
        far = 1e38 if self.unit > 2.0**-53 else 1e300  # past any value that a bound allows for
        floored, capped = np.greater(low, np.float64(-far)), np.less(high, np.float64(far))
        if floored.all():
            x = self.activated(x if np.all(low == 0) else self.summed((x, 1), (low, -1)), RELU)
            x = x if np.all(low == 0) else self.summed((x, 1), (low, 1))
        elif floored.any():
            shortfall = self.summed((x, -1.0 * floored), (np.where(floored, low, 0), 1))
            x = self.summed((x, 1), (self.activated(shortfall, RELU), 1))
        if capped.any():
            excess = self.summed((x, 1.0 * capped), (np.where(capped, high, 0), -1))
            x = self.summed((x, 1), (self.activated(excess, RELU), -1))
        return x

    def added(self, x: Any, y: Any) -> Tensor:
        """Return the sum. A constant with minus infinity is a mask, which only a softmax takes."""
        x, y = (x, y) if isinstance(x, Tensor) else (y, x)
        if isinstance(y, Tensor) or not (hidden := np.isneginf(y)).any():
            return self.summed((x, 1), (y, 1))
        total = self.summed((x, 1), (np.where(hidden, 0.0, y), 1))
        self._masks[total.value] = np.broadcast_to(~hidden, total.shape)
        return total._replace(head="mask")

    def softmax(self, x: Tensor, axis: int, head: str) -> Tensor:
        """Return a softmax or its logarithm. One over all entries waits, as it may be last."""
        if x.head == "mask" and head == "softmax":
            allowed = self._masks[x.value].reshape(x.shape)
            return self._softmax(x._replace(head=""), axis, head, allowed)
        if not x.head and x.shape[axis] == x.size:
            return x._replace(head=head)
        return self._softmax(x, axis, head)

    def tensor(self, operand: Any) -> Tensor:
        """Return a constant as a layer with no weights."""
        if isinstance(operand, Tensor):
            return operand
        bias = _finite(np.array(operand, float).ravel())
        nothing = sparse.csr_array((len(bias), self.width))
        return self._add(Affine(sources=(0,), matrix=nothing, bias=bias), np.shape(operand))

    def with_error(self, x: Tensor, roundings: float, by: Tensor | None = None) -> Tensor:
        """Allow the model a further error of this many unit roundoffs, times any `|by|`."""
        parts, error = [x] if by is None else [x, by], roundings * self.unit
        matrix = sparse.eye_array(x.size, sum(part.size for part in parts), format="csr")
        errors = 0 * matrix
        if by is not None:
            places = x.size + np.broadcast_to(by.places, x.shape).ravel()
            entries = np.full(x.size, error), places, np.arange(x.size + 1)
            errors = sparse.csr_array(entries, matrix.shape)
        layer = Affine(
            sources=self.sources(parts),
            matrix=matrix,
            bias=np.zeros(x.size),
            errors=errors,
            error_offset=error * (by is None),
        )
        return self._add(layer, x.shape)

    def rearranged(self, parts: Sequence[Any], move: Callable[..., np.ndarray]) -> Tensor:
        """Apply a function that only moves, copies or drops entries, or pads with zeros."""
        parts = [self.tensor(part) for part in parts]
        return self.gathered(parts, np.asarray(move(*self.numbered(parts))))

    def numbered(self, parts: Sequence[Tensor]) -> list[np.ndarray]:
        """Number the entries of these tensors from 1, so that 0 can stand for padding."""
        starts = np.cumsum([1, *(x.size for x in parts)])
        return [start + x.places for x, start in zip(parts, starts, strict=False)]

    def gathered(self, parts: Sequence[Tensor], moved: np.ndarray) -> Tensor:
        """Return the entries that have these numbers."""
        width = sum(x.size for x in parts)
        self._count(moved.size)
        places = moved.ravel() - 1
        if len(parts) == 1 and np.array_equal(places, np.arange(width)):
            return parts[0]._replace(shape=moved.shape)
        rows = np.flatnonzero(places >= 0)
        entries = np.ones(len(rows)), (rows, places[rows])
        matrix = sparse.csr_array(entries, (len(places), width))
        layer = Affine(sources=self.sources(parts), matrix=matrix, bias=np.zeros(len(places)))
        return self._add(layer, moved.shape, max(self._terms[x.value] for x in parts))

    def affine(self, layer: Affine) -> Tensor:
        return self._add(layer, (1, layer.size))

    def without_sigmoid(self, x: Tensor) -> Tensor:
        """Take a final sigmoid off the outputs, as a head."""
        layer = self.layers[x.value - 1] if x.value else None
        if (
            not x.head
            and isinstance(layer, Activation)
            and layer.function is SIGMOID
            and layer.places is None
        ):
            return Tensor(layer.sources[0], x.shape, "sigmoid")
        return x

    def graph(self, output: Tensor) -> Graph:
        """Return the layers that this value needs."""
        if output.head == "mask":
            raise Unsupported(_MASKED)
        needed = {output.value}
        for value in range(output.value, 0, -1):
            needed |= set(self.layers[value - 1].sources if value in needed else ())
        places = {value: place for place, value in enumerate(sorted(needed))}
        layers = [self.layers[value - 1] for value in places if value]
        if not layers:
            raise Unsupported("a network that returns its input")
        layers = [replace(k, sources=tuple(places[s] for s in k.sources)) for k in layers]
        return Graph(
            width=self.width, layers=tuple(layers), unit=self.unit, product_error=self.product_error
        )

    def _products(self, x: Tensor, y: Tensor, pair: Callable[..., Any]) -> Tensor:
        """Given the places of both, `pair` lines up the factors. The last axis is summed."""
        (first, left), (second, right) = self._uncopied(x), self._uncopied(y)
        sources = tuple(dict.fromkeys((first, second)))
        right = right + (self.layers[first - 1].size if first else self.width) * (first != second)
        factors = np.broadcast_arrays(*pair(left, right))
        self._count(2 * factors[0].size)
        *shape, terms = factors[0].shape
        _require_few(terms, self.unit)
        taps = np.stack([np.moveaxis(places, -1, 0).ravel() for places in factors])
        return self._add(Product(sources=sources, taps=taps, terms=terms), tuple(shape), terms)

    def _uncopied(self, x: Tensor) -> tuple[int, np.ndarray]:
        """Return the value that a tensor is a copy of, and its places there."""
        (value,), places = self.sources([x]), x.places
        while value and isinstance(layer := self.layers[value - 1], Affine):
            is_copy = layer.errors is None and (np.diff(layer.matrix.indptr) == 1).all()
            if not is_copy or len(layer.sources) > 1:
                break
            (value,), places = layer.sources, layer.matrix.indices[places]
        return value, places

    def _softmax(self, x: Tensor, axis: int, head: str, allowed: Any = True) -> Tensor:
        """Return `exp(c - logsumexp(c))`, or 0 where it is not allowed; or else its logarithm.

        `c` is `x` less its mean, which has narrower bounds. The libraries subtract the maximum and
        divide, which is off by a few roundings a term.
        """
        lines = np.moveaxis(x.places, axis, -1)
        kept = np.moveaxis(np.broadcast_to(allowed, x.shape), axis, -1).reshape(-1, lines.shape[-1])
        owners, counts = np.nonzero(kept)[0], kept.sum(axis=1)
        if not counts.all():
            raise Unsupported("a mask that hides all that a softmax is given")
        taps = np.where(kept, np.cumsum(kept).reshape(kept.shape) - 1, -1)

        def less(values: Tensor, by_line: Tensor) -> Tensor:
            return self.summed((values, 1), (self.rearranged([by_line], lambda p: p[owners]), -1))

        scores = self.rearranged([x], lambda p: p.ravel()[lines.reshape(kept.shape)[kept]])
        centred = less(scores, self.averaged(scores, taps, counts, counts.shape))
        # A place that is not allowed reads a last entry, which is too low to add anything.
        parts = [centred] if kept.all() else [centred, self.tensor([-1000.0])]
        total = LogSumExp(sources=self.sources(parts), taps=taps.T % (centred.size + 1))
        y = less(centred, self._add(total, counts.shape))
        y = self.activated(y, functions.EXP) if head == "softmax" else self.with_error(y, 16, y)
        y = self.with_error(y, 2 * kept.shape[1] + 256)
        places = np.moveaxis(taps.reshape(lines.shape), -1, axis)
        return self.rearranged([y], lambda p: np.append(p, 0)[places])

    def _convolution(
        self, x: Tensor, taps: np.ndarray | None, weights: np.ndarray, bias: Any, shape: _Shape
    ) -> Tensor:
        groups, terms, channels = weights.shape
        _require_few(terms, self.unit)
        bias = np.broadcast_to(np.asarray(bias, float).ravel(), groups * channels)
        layer = Convolution(
            sources=self.sources([x]),
            taps=taps,
            weights=np.array(_finite(weights), float, order="C"),
            bias=_finite(bias).reshape(groups, channels).copy(),
        )
        return self._add(layer, shape, terms)

    def _rounded(
        self,
        parts: list[Tensor],
        matrix: sparse.csr_array,
        bias: np.ndarray,
        bias_size: Any,
        roundings: int,
        shape: _Shape,
    ) -> Tensor:
        # Folded into the convolution before it, a step's terms go through its whole sum.
        folded = max(self._terms[x.value] for x in parts) * self.fuses
        error = (roundings + folded) * self.unit / (1 - (roundings + folded) * self.unit)
        _finite(matrix.data), _finite(bias)
        layer = Affine(
            sources=self.sources(parts),
            matrix=matrix,
            bias=bias.copy(),
            errors=abs(matrix) * error,
            error_offset=bias_size * error,
        )
        return self._add(layer, shape, folded)

    def _windows(self, x: Tensor, w: Window) -> tuple[np.ndarray, tuple[int, ...]]:
        """Return each window's places, -1 in the padding and -2 past it; and the output's sides."""
        count, kept = len(w.sizes), [(0, 0)] * (len(x.shape) - len(w.sizes))
        spans = (np.array(w.sizes) - 1) * w.dilations + 1
        lengths = np.array(x.shape[-count:]) + w.before + w.after
        travel = lengths - spans + (np.array(w.strides) - 1) * w.ceiling
        if min(*w.strides, *w.dilations, *w.sizes) < 1 or (travel < 0).any():
            raise ValueError(f"a window of {tuple(w.sizes)} does not fit the shape {x.shape}")
        sides = travel // w.strides + 1
        sides -= w.ceiling & ((sides - 1) * w.strides >= lengths - w.after)
        leading = prod(x.shape[:-count])
        self._count(leading * max(prod(lengths.tolist()), prod(sides.tolist()) * prod(w.sizes)))
        places = np.arange(x.size, dtype=np.int32).reshape(x.shape)
        places = np.pad(places, [*kept, *zip(w.before, w.after, strict=True)], constant_values=-1)
        past = ((sides - 1) * w.strides + spans - lengths).clip(0)
        places = np.pad(places, [*kept, *((0, more) for more in past)], constant_values=-2)
        views: Any = sliding_window_view(places, tuple(spans), tuple(range(-count, 0)))
        steps = [slice(0, n * stride, stride) for n, stride in zip(sides, w.strides, strict=True)]
        taps = views[..., *steps, *(slice(None, None, d) for d in w.dilations)]
        return taps.reshape(-1, prod(w.sizes)), tuple(sides.tolist())

    def sources(self, parts: Sequence[Tensor]) -> tuple[int, ...]:
        for x in parts:
            if x.head == "mask":
                raise Unsupported(_MASKED)
            if x.head and (x.value, x.head) not in self._softmaxes:
                scores = Tensor(x.value, (x.size,))
                self._softmaxes[x.value, x.head] = self._softmax(scores, 0, x.head).value
        return tuple(self._softmaxes.get((x.value, x.head), x.value) for x in parts)

    def _count(self, cells: int) -> None:
        self._cells += cells
        if self._cells > MOST_CELLS:
            raise Unsupported(f"a network whose layers hold more than {MOST_CELLS:,} numbers a row")

    def _add(self, layer: Layer, shape: _Shape, terms: int = 0) -> Tensor:
        self._count(layer.size)
        self.values += layer.size
        self.layers.append(layer)
        self._terms.append(terms)
        return Tensor(len(self.layers), tuple(shape))


def _require_few(terms: int, unit: float) -> None:
    if (terms + 4) * unit > 0.1:
        raise Unsupported(f"a float32 sum of {terms:,} terms")


def _shape(operand: Any) -> _Shape:
    return operand.shape if isinstance(operand, Tensor) else np.shape(operand)


def _finite(values: np.ndarray) -> np.ndarray:
    if not (abs(values) < np.float64(1e100)).all():
        raise Unsupported("weights that are infinite or enormous")
    return values
