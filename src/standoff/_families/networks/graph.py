"""A network as a list of layers, each a function from flat rows to flat rows.

Value 0 is the input, and value `k + 1` is the output of layer `k`. The last value holds the scores.
A layer is given its sources end to end. It is linear, or else each output is a sum of `terms`
values `combine(z)`, where `z` holds the operands at `taps`. Those are (operands, terms * outputs).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from standoff._core.box_property import greatest_by_disjunct
from standoff._core.errors import Unsupported
from standoff._core.roundoff import DOUBLE
from standoff._families.networks.functions import Function

MOST_VALUES = 1 << 22  # of all the layers, for one row, in a network that gets a bound

# A vector-Jacobian product: from a weight for each score of each row, to the input gradients.
Pullback = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False, kw_only=True)
class Convolution:
    """A convolution, by im2col; or a dense layer. Its output is (groups, channels, positions)."""

    sources: tuple[int, ...]
    taps: np.ndarray | None  # (groups, positions, k) places in the source, -1 for padding
    weights: np.ndarray  # (groups, k, channels). With no taps, k is the whole source.
    bias: np.ndarray  # (groups, channels)

    @property
    def size(self) -> int:
        return self.bias.size * (1 if self.taps is None else self.taps.shape[1])

    def forward(self, x: np.ndarray) -> np.ndarray:
        if self.taps is None:
            return x @ self.weights[0] + self.bias
        padded = np.concatenate([x, np.zeros_like(x[:, :1])], axis=1)
        sums = padded.take(self.taps, axis=1) @ self.weights + self.bias[:, None]
        return sums.swapaxes(2, 3).reshape(len(x), -1)

    def backward(self, grad: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        if self.taps is None:
            return grad @ self.weights[0].T
        grad = grad.reshape(len(x), *self.bias.shape, -1).swapaxes(2, 3)
        return _scattered(self.taps.ravel(), grad @ self.weights.swapaxes(1, 2), x)


@dataclass(frozen=True, eq=False, kw_only=True)
class Affine:
    """`matrix @ x + bias` for a sparse matrix, where `x` is the sources end to end.

    As the model computes it, it is off by at most `errors @ |x| + error_offset`. With no `errors`,
    it only copies values.
    """

    sources: tuple[int, ...]
    matrix: sparse.csr_array
    bias: np.ndarray
    errors: sparse.csr_array | None = None
    error_offset: np.ndarray | float = 0.0

    @property
    def size(self) -> int:
        return len(self.bias)

    def forward(self, x: np.ndarray) -> np.ndarray:
        return (self.matrix @ x.T).T + self.bias

    def backward(self, grad: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (self.matrix.T @ grad.T).T


@dataclass(frozen=True, eq=False, kw_only=True)
class MaxPool:
    sources: tuple[int, ...]
    windows: np.ndarray  # (size, k) places in the source
    terms: ClassVar = 1

    @property
    def taps(self) -> np.ndarray:
        return self.windows.T

    def combine(self, z: np.ndarray) -> np.ndarray:
        return z.max(axis=0)

    @property
    def size(self) -> int:
        return len(self.windows)

    def forward(self, x: np.ndarray) -> np.ndarray:
        return x.take(self.windows.T, axis=1).max(axis=1)

    def backward(self, grad: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        wins = x.take(self.windows.T, axis=1) == y[:, None]
        shares = grad / np.maximum(wins.sum(axis=1, dtype=grad.dtype), 1)
        return _scattered(self.windows.T.ravel(), wins * shares[:, None], x)


@dataclass(frozen=True, eq=False, kw_only=True)
class Activation:
    sources: tuple[int, ...]
    function: Function
    size: int
    places: np.ndarray | None = None  # in the source, unless it takes all in order
    terms: ClassVar = 1

    @cached_property
    def taps(self) -> np.ndarray:
        return (np.arange(self.size) if self.places is None else self.places)[None]

    def combine(self, z: np.ndarray) -> np.ndarray:
        return self.function.value(z[0])

    def forward(self, x: np.ndarray) -> np.ndarray:
        return self.function.value(x if self.places is None else x.take(self.places, axis=1))

    def backward(self, grad: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        slope = self.function.attack_slope or self.function.slope
        if self.places is None:
            return grad * slope(x)
        return _scattered(self.places, grad * slope(x.take(self.places, axis=1)), x)


@dataclass(frozen=True, eq=False, kw_only=True)
class Product:
    """Sums of products of two values, as in attention or a gate."""

    sources: tuple[int, ...]
    taps: np.ndarray
    terms: int

    @property
    def size(self) -> int:
        return self.taps.shape[1] // self.terms

    def combine(self, z: np.ndarray) -> np.ndarray:
        return z[0] * z[1]

    def forward(self, x: np.ndarray) -> np.ndarray:
        return x.take(self.taps, axis=1).prod(axis=1).reshape(len(x), self.terms, -1).sum(axis=1)

    def backward(self, grad: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        shares = x.take(self.taps[::-1], axis=1) * np.tile(grad, self.terms)[:, None]
        return _scattered(self.taps.ravel(), shares, x)


@dataclass(frozen=True, eq=False, kw_only=True)
class LogSumExp:
    """A part of a softmax. It is exact: the softmax's own rounding is allowed for after it."""

    sources: tuple[int, ...]
    taps: np.ndarray
    terms: ClassVar = 1

    @property
    def size(self) -> int:
        return self.taps.shape[1]

    def combine(self, z: np.ndarray) -> np.ndarray:
        largest = z.max(axis=0)
        return largest + np.log(np.exp(z - largest).sum(axis=0))

    def forward(self, x: np.ndarray) -> np.ndarray:
        return self.combine(x.take(self.taps, axis=1).swapaxes(0, 1))

    def backward(self, grad: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        shares = np.exp(x.take(self.taps, axis=1) - y[:, None]) * grad[:, None]
        return _scattered(self.taps.ravel(), shares, x)


Linear = Convolution | Affine
Nonlinear = MaxPool | Activation | Product | LogSumExp
Layer = Linear | Nonlinear


@dataclass(frozen=True, eq=False, kw_only=True)
class Graph:
    width: int
    layers: tuple[Layer, ...]
    unit: float  # the unit roundoff of the model's arithmetic
    product_error: float = 0.0  # a further relative error of each product in a convolution

    @cached_property
    def sizes(self) -> list[int]:
        return [self.width, *(layer.size for layer in self.layers)]

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each value starts, in the list of all their entries."""
        return np.cumsum([0, *self.sizes])

    @property
    def is_too_large(self) -> bool:
        """Say whether it has too many values to get a bound."""
        return bool(self.starts[-1] > MOST_VALUES)

    @property
    def single(self) -> bool:
        return self.unit > DOUBLE

    def entries(self, layer: Layer) -> np.ndarray:
        """Return the places of a layer's sources in the list of all entries."""
        return np.concatenate([np.arange(*self.starts[v : v + 2]) for v in layer.sources])

    def without_rounding(self) -> "Graph":
        """Return the same weights in real arithmetic, up to our own float64 in reading them."""
        share = DOUBLE / self.unit

        def finer(layer: Layer) -> Layer:
            if not isinstance(layer, Affine) or layer.errors is None:
                return layer
            errors, offset = layer.errors * share, layer.error_offset * share
            return replace(layer, errors=errors, error_offset=offset)

        return replace(self, layers=tuple(map(finer, self.layers)), unit=DOUBLE, product_error=0.0)

    def as_single(self) -> "Graph":
        """Return a copy that computes in float32, for the attacks."""

        def cast(layer: Any) -> Layer:
            names = [name for name in ("weights", "matrix", "bias") if hasattr(layer, name)]
            return replace(layer, **{n: getattr(layer, n).astype(np.float32) for n in names})

        return replace(self, layers=tuple(map(cast, self.layers)))

    def run(self, points: np.ndarray) -> tuple[np.ndarray, Pullback]:
        """Return the scores, and the backward pass."""
        values, given = [points], []
        for layer in self.layers:
            parts = [values[source] for source in layer.sources]
            given.append(parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1))
            values.append(layer.forward(given[-1]))

        def pullback(weights: np.ndarray) -> np.ndarray:
            grads = {len(self.layers): weights.astype(points.dtype)}
            for k, layer in reversed(list(enumerate(self.layers))):
                grad, start = layer.backward(grads.pop(k + 1), given[k], values[k + 1]), 0
                for source in layer.sources:
                    part = grad[:, start : start + self.sizes[source]]
                    grads[source] = grads[source] + part if source in grads else part
                    start += self.sizes[source]
            return grads[0]

        return values[-1], pullback


class Unsafe(NamedTuple):
    """The outputs `y` to rule out: all of `constraints @ y + constants <= 0`, in some disjunct."""

    constraints: sparse.csr_array  # disjunct after disjunct
    constants: np.ndarray
    sizes: np.ndarray  # of the disjuncts

    def best_of_each(self, values: np.ndarray) -> np.ndarray:
        """Given a value for each constraint, return the greatest of each disjunct."""
        return greatest_by_disjunct(values, self.sizes)


def require_few_values(count: int) -> None:
    """Raise `Unsupported` for a network with too many values to get a bound."""
    if count > MOST_VALUES:
        raise Unsupported(f"a network whose layers hold more than {MOST_VALUES:,} values")


def _scattered(places: np.ndarray, shares: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Add each row's shares up at their places. Those at -1 are dropped."""
    width = like.shape[1]
    entries = np.ones(len(places), like.dtype), places + 1, np.arange(len(places) + 1)
    adder = sparse.csc_array(entries, (width + 1, len(places)))
    return (adder @ shares.reshape(len(like), -1).T)[1:].T
