"""The checker's own bounds on a graph: plain float64 NumPy, which shares no code with the engine.

It takes from the form each layer's weights and forward pass, and each function's facts. It takes
from `slopes.py` only numbers that it does not have to trust. Arrays are (batch, entries).
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from standoff._core.roundoff import DOUBLE
from standoff._families.networks.functions import RELU, Function
from standoff._families.networks.graph import (
    Activation,
    Affine,
    Graph,
    Linear,
    LogSumExp,
    MaxPool,
    Nonlinear,
)
from standoff._families.networks.slopes import tangent_level

_HALVINGS = 64


class LayerBounds:
    """What each layer can give, for a box of its sources, and allowing for all rounding."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.count = graph, int(graph.starts[-1])
        # No sum of ours has more terms than there are entries, in either pass.
        self.own = 8 * (self.count + 16) * DOUBLE

    @cached_property
    def limit(self) -> float:
        """The product of two such values, or of one and any line of weights, stays in range."""
        square_root, largest = (1.1e15, 1.1e37) if self.graph.single else (1.1e100, 1.1e250)
        return min(square_root, largest / self._gain)

    @cached_property
    def underflow(self) -> float:
        return (1e-37 if self.graph.single else 1e-300) * self._gain * self.count

    @cached_property
    def _absolute(self) -> dict[Linear, Linear]:
        """A copy of all the weights, which only the graph engine's certificates need."""
        return {
            layer: replace(layer, matrix=abs(layer.matrix), bias=0 * layer.bias)
            if isinstance(layer, Affine)
            else replace(layer, weights=abs(layer.weights), bias=0 * layer.bias)
            for layer in self.graph.layers
            if isinstance(layer, Linear)
        }

    @cached_property
    def _gain(self) -> float:
        lines = (k.matrix if isinstance(k, Affine) else k.weights for k in self._absolute.values())
        return float(max([1.0, *(weights.sum(axis=1).max() for weights in lines)]))

    def sum_error(self, terms: int) -> float:
        """Bound the error of a sum of products, as a share of the sum of their sizes."""
        roundings = (terms + 4) * self.graph.unit
        return roundings / (1 - roundings) + self.graph.product_error

    def cast_error(self, sizes: np.ndarray) -> np.ndarray:
        return (self.graph.unit + self.own) * sizes + self.underflow

    def linear_error(
        self, layer: Linear, sizes: np.ndarray, radii: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """Bound how far an output is from the exact map of a point within `radii` of the input."""
        absolute = self._absolute[layer]
        if isinstance(layer, Affine):
            errors = absolute.forward(radii + self.own * sizes) + self.own * abs(layer.bias)
            stated = 0.0 if layer.errors is None else (layer.errors @ sizes.T).T
            return errors + stated + layer.error_offset + self.underflow
        rate = self.sum_error(layer.weights.shape[1]) + self.own
        return absolute.forward(radii + rate * sizes) + rate * abs(bias_of(layer)) + self.underflow

    def interval(self, layer: Linear | Nonlinear, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Return the two ends of a layer's outputs."""
        if isinstance(layer, Linear):
            centres = layer.forward((low + high) / 2)
            radii = self.linear_error(layer, np.maximum(abs(low), abs(high)), (high - low) / 2)
            return np.array([centres - radii, centres + radii])
        if isinstance(layer, MaxPool) or getattr(layer, "function", None) is RELU:
            return np.array([layer.forward(low), layer.forward(high)])
        if isinstance(layer, LogSumExp):
            error = self.own * (operands(layer, np.maximum(abs(low), abs(high))).max(axis=0) + 4)
            return np.array([layer.forward(low) - error, layer.forward(high) + error])
        low, high = operands(layer, low), operands(layer, high)
        ends = [sign * self.least(layer, low, high, 0 * low, sign) for sign in (1.0, -1.0)]
        return np.reshape(ends, (2, -1, layer.terms, layer.size)).sum(axis=2)

    def least(
        self,
        layer: Nonlinear,
        low: np.ndarray,
        high: np.ndarray,
        slopes: np.ndarray,
        sign: np.ndarray | float,
    ) -> np.ndarray:
        """Bound `sign * (term - slopes . z)` from below, over a box of (operands, ...)."""
        low, high, slopes, sign = np.broadcast_arrays(low, high, slopes, sign)
        sizes, sign = np.maximum(abs(low), abs(high)), sign[0]
        if isinstance(layer, Activation):
            f = layer.function
            least = _least_of_function(f, low[0], high[0], slopes[0], sign)
            size = np.maximum(abs(f.value(low[0])), abs(f.value(high[0])))
            roundings = f.errors[0] + f.errors[1] * sizes[0] + f.errors[2] * size
            error = (self.graph.unit + 2 * DOUBLE) * roundings + self.own * size + self.underflow
        elif isinstance(layer, MaxPool):
            least, error = _least_of_maximum(low, high, slopes, sign), self.own * sizes.max(axis=0)
        elif isinstance(layer, LogSumExp):
            least = _least_of_log_sum(low, high, slopes, sign, tangent_level(layer, low, high))
            error = self.own * (sizes.max(axis=0) + 4)
        else:
            xs, ys = np.array([low[0], high[0]] * 2), np.array([low[1]] * 2 + [high[1]] * 2)
            least = (sign * (xs * ys - slopes[0] * xs - slopes[1] * ys)).min(axis=0)
            error = (self.sum_error(layer.terms) + self.own) * sizes.prod(axis=0) + self.underflow
        return least - error - self.own * (abs(least) + (abs(slopes) * sizes).sum(axis=0))


def bias_of(layer: Linear) -> np.ndarray:
    return layer.bias.repeat(layer.size // layer.bias.size)


def operands(layer: Nonlinear, given: np.ndarray) -> np.ndarray:
    """Return (operands, batch, terms)."""
    return given[:, layer.taps].swapaxes(0, 1)


def on_sources(layer: Linear, coefs: np.ndarray, sources: int) -> np.ndarray:
    """Return the coefficients on a layer's sources, given those on its outputs."""
    return layer.backward(coefs, np.empty((len(coefs), sources)), coefs)


def slope_matrix(layer: Nonlinear, slopes: np.ndarray, sources: int) -> sparse.csr_array:
    """Return (sources, outputs), given (operands, terms)."""
    outputs = np.broadcast_to(np.arange(slopes.shape[1]) % layer.size, slopes.shape)
    places = layer.taps.ravel(), outputs.ravel()
    return sparse.csr_array((slopes.ravel(), places), (sources, layer.size))


def _least_of_maximum(
    low: np.ndarray, high: np.ndarray, slopes: np.ndarray, sign: np.ndarray
) -> np.ndarray:
    """The maximum is at least any average of the members, and it is one of them."""

    def least_of_linear(coefs: np.ndarray) -> np.ndarray:
        return np.minimum(coefs * low, coefs * high)

    shares = slopes.clip(1e-300)
    below = least_of_linear(shares / shares.sum(axis=0) - slopes).sum(axis=0)
    others = least_of_linear(slopes)
    above = (others.sum(axis=0) - others + least_of_linear(slopes - 1)).min(axis=0)
    return np.where(sign > 0, below, above)


def _least_of_log_sum(
    low: np.ndarray, high: np.ndarray, slopes: np.ndarray, sign: np.ndarray, level: np.ndarray
) -> np.ndarray:
    """It is at least any average plus its entropy. Above, the logarithm is under any tangent."""
    shares = slopes.clip(1e-300) / slopes.clip(1e-300).sum(axis=0)
    rest = np.minimum((shares - slopes) * low, (shares - slopes) * high)
    below = (rest - shares * np.log(shares)).sum(axis=0)
    ends = np.array([low, high])
    above = (slopes * ends - np.exp(ends - level)).min(axis=0).sum(axis=0) + 1 - level
    return np.where(sign > 0, below, above)


def _least_of_function(
    f: Function, low: np.ndarray, high: np.ndarray, slope: np.ndarray, sign: np.ndarray
) -> np.ndarray:
    """Try the ends of each smooth piece. Bisect on the derivative where the least lies between."""

    def value(z: np.ndarray, at: np.ndarray | slice = slice(None)) -> np.ndarray:
        return sign[at] * (f.value(z) - slope[at] * z)

    def derivative(z: np.ndarray, at: np.ndarray | slice = slice(None)) -> np.ndarray:
        return sign[at] * (f.slope(z) - slope[at])

    shape, (low, high, slope, sign) = low.shape, (part.ravel() for part in (low, high, slope, sign))
    least, start = np.minimum(value(low), value(high)), low
    for point in (*sorted(f.kinks + f.inflections), np.inf):
        least = np.minimum(least, value(np.clip(point, low, high)))
        if f is RELU:
            continue
        a, b = start, np.clip(np.nextafter(point, -np.inf), low, high)
        start = np.clip(np.nextafter(point, np.inf), low, high)
        least = np.minimum(least, np.minimum(value(a), value(b)))
        at = np.flatnonzero((derivative(a) < 0) & (derivative(b) > 0))
        a, b = a[at], b[at]
        # A convex function lies above its tangent at `b`. Stop once that loses next to nothing.
        enough = 1e-13 * np.minimum(-derivative(a, at), derivative(b, at)) * (b - a)
        for halving in range(_HALVINGS if len(at) else 0):
            middle = (a + b) / 2
            rises = derivative(middle, at) > 0
            a, b = np.where(rises, a, middle), np.where(rises, middle, b)
            if halving % 4 == 3 and halving > 20 and (derivative(b, at) * (b - a) <= enough).all():
                break
        least[at] = np.minimum(least[at], value(b, at) - derivative(b, at) * (b - a))
    if f.domain != "real":
        least[(low <= 0) & ((high >= 0) | (f.domain == "positive"))] = np.nan
    return least.reshape(shape)
