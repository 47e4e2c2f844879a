"""Interval bound propagation (Gowal et al. 2018), over a batch of boxes."""

import numpy as np

from standoff._families.networks.engine import planes
from standoff._families.networks.engine.maps import Model
from standoff._families.networks.graph import Activation, Linear, Unsafe

SLACK = 1e-8  # of the sizes in a bound's sum: the checker's replay may round another way


class Intervals:
    """`low` and `high` are (entries, boxes). `is_valid` marks the boxes with no overflow or NaN."""

    def __init__(self, model: Model, low: np.ndarray, high: np.ndarray) -> None:
        self.model, self.graph = model, model.graph
        self.low, self.high = np.empty((2, self.graph.starts[-1], low.shape[1]))
        self.is_valid = np.ones(low.shape[1], bool)
        # The model casts its input.
        self.cast_error = (self.graph.unit + model.ours) * np.maximum(-low, high) + model.underflow
        self.keep(0, low - self.cast_error, high + self.cast_error)

    def span(self, value: int) -> slice:
        return slice(*self.graph.starts[value : value + 2])

    def keep(self, value: int, low: np.ndarray, high: np.ndarray) -> None:
        self.low[self.span(value)], self.high[self.span(value)] = low, high
        self.is_valid &= np.maximum(-low.min(axis=0), high.max(axis=0)) < self.model.largest

    def given(self, value: int) -> list[np.ndarray]:
        """Return the bounds on a layer's sources."""
        spans = [self.span(source) for source in self.graph.layers[value - 1].sources]
        return [
            end[spans[0]] if len(spans) == 1 else np.concatenate([end[span] for span in spans])
            for end in (self.low, self.high)
        ]

    def operands(self, value: int) -> list[np.ndarray]:
        layer = self.graph.layers[value - 1]
        if isinstance(layer, Activation) and layer.places is None:
            return [end[None] for end in self.given(value)]
        return [end[self.model.taps[value]] for end in (self.low, self.high)]

    def bound(self, value: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a value's interval, from those of its sources."""
        layer, model, device = self.graph.layers[value - 1], self.model, self.model.device
        if not isinstance(layer, Linear):
            low, high = planes.interval(model, layer, *self.operands(value))
            if layer.terms == 1:
                return low, high
            shape = layer.terms, layer.size, -1
            return low.reshape(shape).sum(axis=0), high.reshape(shape).sum(axis=0)
        low, high = map(device.put, self.given(value))
        middle, radius, linear = (low + high) / 2, (high - low) / 2, model.maps[value]
        radius = linear.radius(radius, abs(middle) + radius) + model.underflow
        middle = linear.forward(middle) + linear.bias
        return device.get(middle - radius), device.get(middle + radius)

    def error(self, value: int, boxes: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Bound the rounding error of a linear layer."""
        low, high = (end[:, boxes] for end in self.given(value))
        sizes = self.model.device.put(np.maximum(-low, high))
        errors = self.model.maps[value].radius(0 * sizes, sizes)
        return self.model.device.get(errors) + self.model.underflow

    def margins(self, unsafe: Unsafe, boxes: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Bound (constraints, boxes). A last linear layer is first merged with the constraints."""
        last, model = len(self.graph.layers), self.model
        low, high = (end[self.span(last)][:, boxes] for end in (self.low, self.high))
        factors, constants = unsafe.constraints, unsafe.constants[:, None]
        sizes = abs(factors) @ np.maximum(-low, high) + abs(constants)
        if last in model.maps and factors.shape[0] * model.widths[last] <= model.cells:
            linear, device = model.maps[last], model.device
            constants = constants + factors @ device.get(linear.bias)
            constants = constants - abs(factors) @ self.error(last, boxes)
            factors = device.get(linear.backward(device.put(factors.T.toarray()))).T
            low, high = (end[:, boxes] for end in self.given(last))
        least = factors @ (low + high) / 2 - abs(factors) @ (high - low) / 2 + constants
        return np.where(self.is_valid[boxes], least - (SLACK + model.ours) * sizes, -np.inf)


def propagated(model: Model, low: np.ndarray, high: np.ndarray) -> Intervals:
    intervals = Intervals(model, low, high)
    for value in range(1, len(model.graph.sizes)):
        intervals.keep(value, *intervals.bound(value))
    return intervals
