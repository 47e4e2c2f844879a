"""Back-substitution (CROWN; Zhang et al. 2018) on any graph (Xu et al. 2020), for one input set.

A linear function of a value is rewritten in terms of its sources, down to the input. A nonlinear
term takes its lower plane where its coefficient `c` is positive, and else its upper one. With the
mean `M` of the two planes and their half difference `D`, that is `c M + |c| D`.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from standoff._families.networks.engine import planes
from standoff._families.networks.engine.device import Array
from standoff._families.networks.engine.inputs import Inputs
from standoff._families.networks.engine.intervals import SLACK, Intervals
from standoff._families.networks.engine.maps import Model
from standoff._families.networks.functions import RELU
from standoff._families.networks.graph import (
    Activation,
    Linear,
    MaxPool,
    Nonlinear,
    Product,
    Unsafe,
)
from standoff._families.networks.slopes import slope_options, slopes_at, usual_alpha

_PRODUCTS_A_SECOND = 1e9  # in the units of `Model.products`, on one core


class Step(Protocol):
    def backward(self, coefs: Array) -> tuple[Array, Array]:
        """Return the coefficients on a layer's sources, and the constant that is left."""


class Bound(NamedTuple):
    values: np.ndarray  # a lower bound on each function
    slack: np.ndarray  # by which it must pass 0 for a replay to pass too
    points: np.ndarray  # the inputs at which the relaxation reaches it


class LinearStep:
    def __init__(self, model: Model, value: int, errors: np.ndarray) -> None:
        self.map, self._errors = model.maps[value], model.device.put(errors[:, 0])

    def backward(self, coefs: Array) -> tuple[Array, Array]:
        return self.map.backward(coefs), self.map.bias[:, 0] @ coefs - self._errors @ abs(coefs)


class FixedPlanes:
    """A nonlinear layer's planes, as (sides, operands + 1, terms): slopes, and then the offset."""

    def __init__(self, model: Model, layer: Nonlinear, both: np.ndarray) -> None:
        self.both, self._device = both, model.device
        self._layer, self._sources = layer, sum(model.graph.sizes[v] for v in layer.sources)
        parts = (both[0] + both[1]) / 2, (both[0] - both[1]) / 2
        self._offsets = [
            self._device.put(p[-1].reshape(layer.terms, -1).sum(axis=0)) for p in parts
        ]
        self._matrices = [
            self._matrix(parts[0]),
            self._matrix(parts[1]) if parts[1][:-1].any() else None,
        ]
        self._turned = [None if m is None else self._device.sparse(m.T) for m in self._matrices]
        self._forward: list[Array] = []

    def backward(self, coefs: Array) -> tuple[Array, Array]:
        (mean, half), sizes = self._turned, abs(coefs)
        below = mean @ coefs if half is None else mean @ coefs + half @ sizes
        return below, self._offsets[0] @ coefs + self._offsets[1] @ sizes

    def forward(self, x: Array, signs: Array) -> Array:
        """Return the planes' values, on the side of each sign."""
        self._forward = self._forward or [
            self._device.sparse(m) for m in self._matrices if m is not None
        ]
        spread = self._offsets[1][:, None]
        spread = spread + self._forward[1] @ x if len(self._forward) > 1 else spread
        return self._forward[0] @ x + self._offsets[0][:, None] + signs * spread

    def _matrix(self, plane: np.ndarray) -> sparse.csr_array:
        size = self._layer.size
        slopes, taps = (part.reshape(-1, size).T.ravel() for part in (plane[:-1], self._layer.taps))
        starts = np.arange(size + 1) * (len(taps) // size)
        return sparse.csr_array((slopes, taps, starts), (size, self._sources))


class Bounds(Intervals):
    """Every value's bounds over one set of inputs."""

    def __init__(self, model: Model, inputs: Inputs) -> None:
        super().__init__(model, inputs.low[:, None], inputs.high[:, None])
        self.inputs, self.refined = inputs, list[int]()
        self._steps: dict[int, LinearStep | FixedPlanes] = {}

    def propagate(self, seconds: float, is_late: Callable[[], bool]) -> bool:
        """Bound each value by intervals, and each operand by CROWN too as far as the seconds last.

        Return whether it finished.
        """
        graph, readers = self.graph, dict[int, list[Nonlinear]]()
        for layer in graph.layers:
            for source in () if isinstance(layer, Linear) else layer.sources:
                readers.setdefault(source, []).append(layer)  # type: ignore[arg-type]
        for value, layer in enumerate(graph.layers, 1):
            low, high = self.bound(value)
            # The interval of a function of one refined operand is as tight as it can be.
            is_tight = isinstance(layer, Activation | MaxPool)
            is_tight |= value in self.model.maps and layer.sources == (0,) and not self.inputs.rules
            if value in readers and not is_tight and seconds > 0:
                only_relus = all(getattr(r, "function", None) is RELU for r in readers[value])
                entries = np.flatnonzero((low < 0) & (high > 0) if only_relus else low < high)
                cost = 2 * len(entries) * sum(self.model.products[: value + 1]) / _PRODUCTS_A_SECOND
                if 0 < cost <= seconds:
                    seconds -= cost
                    self._refine(value, entries, low[:, 0], high[:, 0], is_late)
            self.keep(value, low, high)
            if not self.is_valid[0] or is_late():
                return False
        return True

    def step(self, value: int) -> LinearStep | FixedPlanes:
        if value not in self._steps:
            layer = self.graph.layers[value - 1]
            self._steps[value] = (
                LinearStep(self.model, value, self.error(value))
                if isinstance(layer, Linear)
                else FixedPlanes(self.model, layer, self._usual_planes(value, layer))
            )
        return self._steps[value]

    def least(
        self,
        top: int,
        coefs: Array,
        steps: Mapping[int, Step] = {},
        added: Mapping[int, tuple[Array, Array]] = {},
    ) -> Bound:
        """Bound `coefs.T @ value` for the value `top`.

        `steps` stand in for the usual ones, and `added` holds more coefficients at some places.
        """
        device, graph, waiting = self.model.device, self.graph, {top: coefs}
        total = size = 0 * coefs[0]
        for value in range(top, -1, -1):
            if (coefs := waiting.pop(value, None)) is None:
                continue
            if value in added:
                coefs = coefs + 0.0  # it may be a view of another value's
                coefs[added[value][0]] += added[value][1]
            if value == 0:
                break
            below, constant = (steps.get(value) or self.step(value)).backward(coefs)
            total, size, start = total + constant, size + abs(constant), 0
            for source in graph.layers[value - 1].sources:
                part = below[start : (start := start + graph.sizes[source])]
                waiting[source] = waiting[source] + part if source in waiting else part
        coefs = device.get(coefs)
        least, points = self.inputs.minimise(coefs)
        values = device.get(total) + least - self.cast_error[:, 0] @ abs(coefs)
        slack = SLACK * (device.get(size) + abs(least))
        return Bound(np.where(abs(values) < np.inf, values, -np.inf), slack, points)

    def least_sum(
        self,
        unsafe: Unsafe,
        weights: np.ndarray,
        steps: Mapping[int, Step] = {},
        added: Mapping[int, tuple[Array, Array]] = {},
    ) -> Bound:
        """Bound the sums of the constraints that have these (constraints, sums) weights."""
        last, factors = len(self.graph.layers), unsafe.constraints
        bound = self.least(last, self.model.device.put(factors.T @ weights), steps, added)
        sizes = np.maximum(-self.low[self.span(last), 0], self.high[self.span(last), 0])
        errors = self.model.ours * (abs(factors) @ sizes + abs(unsafe.constants))
        return bound._replace(values=bound.values + (unsafe.constants - errors) @ weights)

    def _refine(
        self,
        value: int,
        entries: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
        is_late: Callable[[], bool],
    ) -> None:
        def refine(part: slice) -> None:
            if not is_late():
                some, count = entries[part], len(entries[part])
                coefs = np.zeros((len(low), 2 * count))
                coefs[some, np.arange(count)], coefs[some, count + np.arange(count)] = 1, -1
                least = self.least(value, self.model.device.put(coefs)).values
                low[some] = np.maximum(low[some], least[:count])
                high[some] = np.minimum(high[some], -least[count:])

        self.model.in_batches(len(entries), 2 * max(self.model.widths[: value + 1]), refine)
        self.refined.append(value)

    def _usual_planes(self, value: int, layer: Nonlinear) -> np.ndarray:
        low, high = (end[..., 0] for end in self.operands(value))
        alpha, both = usual_alpha(layer, low, high), []
        is_parallel = (
            isinstance(layer, Activation | Product) and getattr(layer, "function", None) is not RELU
        )
        for side in (1, -1):
            if side > 0 or not is_parallel:
                slopes = slopes_at(slope_options(layer, low, high, side), alpha)
            both.append([*slopes, planes.offsets(self.model, layer, low, high, slopes, side)])
        return np.array(both)
