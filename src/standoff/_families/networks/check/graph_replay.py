"""Replaying a certificate of the graph engine, whose format is in `graph_certificate.py`.

It bounds every value again, sees that each tree's leaves cover the inputs, and bounds each leaf by
its Lagrangian. Any slopes, and any multipliers of the right sign, give a valid bound.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from standoff._families.networks.check.graph_bounds import (
    LayerBounds,
    bias_of,
    on_sources,
    operands,
    slope_matrix,
)
from standoff._families.networks.check.graph_inputs import Ball
from standoff._families.networks.functions import RELU
from standoff._families.networks.graph import Linear, Nonlinear, Unsafe
from standoff._families.networks.graph_certificate import LEAF
from standoff._families.networks.slopes import ALPHA_STEPS, slope_options, slopes_at, usual_alpha

_CELLS = 1 << 20  # of the widest array of a batch


class Malformed(Exception):
    """The steps or the weights of a certificate end too soon, or are out of range."""


class Reader:
    def __init__(self, steps: np.ndarray, weights: np.ndarray) -> None:
        self.steps, self.weights = steps, weights

    def step(self, least: int, past: float) -> int:
        if not (len(self.steps) and least <= self.steps[0] < past):
            raise Malformed
        step, self.steps = int(self.steps[0]), self.steps[1:]
        return step

    def bytes(self, count: int) -> np.ndarray:
        taken, self.steps = np.split(self.steps, [-(-count // 4)])
        if 4 * len(taken) < count:
            raise Malformed
        return taken.astype("<i4").view(np.uint8)[:count]

    def numbers(self, count: int, least: float = 0.0, most: float = 1e100) -> np.ndarray:
        taken, self.weights = np.split(self.weights, [count])
        if len(taken) < count or not ((least <= taken) & (taken <= most)).all():
            raise Malformed
        return taken


class _Leaf(NamedTuple):
    splits: tuple[tuple[int, float, int], ...]  # entry, point, and the sign of `z - point`
    alpha: np.ndarray
    weights: np.ndarray
    beta: np.ndarray


class Boxes:
    """The bounds on every entry, for each of a batch of boxes of inputs."""

    def __init__(self, layers: LayerBounds, low: np.ndarray, high: np.ndarray) -> None:
        self.layers, self.graph = layers, layers.graph
        self.cast_error = layers.cast_error(np.maximum(abs(low), abs(high)))
        self.ends = [np.array([low - self.cast_error, high + self.cast_error])]

    def given(self, layer: Linear | Nonlinear) -> np.ndarray:
        parts = [self.ends[source] for source in layer.sources]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)

    def add_next(self) -> None:
        layer = self.graph.layers[len(self.ends) - 1]
        self.ends.append(self.layers.interval(layer, *self.given(layer)))

    def in_range(self) -> np.ndarray:
        return (
            np.max([abs(ends).max(axis=(0, 2)) for ends in self.ends], axis=0) < self.layers.limit
        )

    def margins(self, unsafe: Unsafe, boxes: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Bound (constraints, boxes) by intervals: of the outputs, or of a last layer's sources."""
        layer, factors, (low, high) = (
            self.graph.layers[-1],
            unsafe.constraints,
            self.ends[-1][:, boxes],
        )
        sizes = abs(factors) @ np.maximum(abs(low), abs(high)).T + abs(unsafe.constants)[:, None]
        constants = unsafe.constants[:, None] - self.layers.own * sizes
        least = factors @ (low + high).T / 2 - abs(factors) @ (high - low).T / 2
        if isinstance(layer, Linear) and factors.shape[0] * layer.size <= _CELLS:
            low, high = self.given(layer)[:, boxes]
            errors = self.layers.linear_error(layer, np.maximum(abs(low), abs(high)))
            merged = on_sources(layer, factors.toarray(), low.shape[1])
            nearer = merged.clip(min=0) @ low.T + merged.clip(max=0) @ high.T
            least = np.fmax(
                least, nearer + (factors @ bias_of(layer))[:, None] - abs(factors) @ errors.T
            )
        return least + constants


def safe_by_intervals(layers: LayerBounds, ball: Ball, specifications: Any) -> np.ndarray:
    """`specifications` yields each `Unsafe`, with the places of its rows."""
    boxes = Boxes(layers, ball.low, ball.high)
    for _ in layers.graph.layers:
        boxes.add_next()
    safe = boxes.in_range()
    for unsafe, places in specifications:
        safe[places] &= (unsafe.best_of_each(boxes.margins(unsafe, places)) > 0).all(axis=0)
    return safe


class Replay(Boxes):
    """One query, from the step after its opening and the weight after its radius."""

    def __init__(self, layers: LayerBounds, ball: Ball, unsafe: Unsafe, reader: Reader) -> None:
        super().__init__(layers, ball.low[None], ball.high[None])
        self.ball, self.unsafe, self.reader = ball, unsafe, reader
        self.unstable: dict[int, np.ndarray] = {}  # by value: the terms whose alphas are given
        self._usual, self._error = cache(self._usual_planes), cache(self._linear_error)
        widths = [np.size(getattr(layer, "taps", 0)) for layer in self.graph.layers]
        self._batch = max(8, _CELLS // max(*widths, *self.graph.sizes, len(unsafe.constants)))

    def holds(self) -> bool:
        reader, unsafe, values = self.reader, self.unsafe, len(self.graph.sizes)
        refined = {reader.step(1, values) for _ in range(reader.step(0, values))}
        for value in range(1, values):
            self.add_next()
            if value in refined:
                self._refine(value)
        trees = reader.step(0, len(unsafe.sizes) + 1)
        for _ in range(reader.step(0, values)):
            layer = self.graph.layers[(value := reader.step(1, values)) - 1]
            if isinstance(layer, Linear) or value in self.unstable:
                raise Malformed
            count = layer.taps.shape[1]
            self.unstable[value] = np.flatnonzero(
                np.unpackbits(reader.bytes(-(-count // 8)))[:count]
            )
        closed = unsafe.best_of_each(self.margins(unsafe)[:, 0]) > 0
        for _ in range(trees):
            disjunct = reader.step(0, len(closed))
            leaves, closed[disjunct] = list(self._leaves(unsafe.sizes[disjunct])), True
            for start in range(0, len(leaves), self._batch):
                if not (
                    self._least_of_leaves(disjunct, leaves[start : start + self._batch]) > 0
                ).all():
                    return False
        rest, margins = (
            np.flatnonzero(~closed.repeat(unsafe.sizes)),
            np.zeros(len(unsafe.constants)),
        )
        for some in np.array_split(rest, -(-len(rest) // self._batch)) if len(rest) else ():
            margins[some] = self._least_sum(1.0 * (some[:, None] == np.arange(len(margins))))
        return bool(self.in_range()[0] and (closed | (unsafe.best_of_each(margins) > 0)).all())

    def _leaves(self, constraints: int) -> Iterator[_Leaf]:
        """Read a tree. Each split is followed by both of its sides, so the leaves cover all."""
        reader, terms = self.reader, sum(map(len, self.unstable.values()))
        waiting: list[tuple[tuple[int, float, int], ...]] = [()]
        while waiting:
            path = waiting.pop()
            if (entry := reader.step(LEAF, self.layers.count)) == LEAF:
                alpha = reader.bytes(terms)
                yield _Leaf(path, alpha, reader.numbers(constraints), reader.numbers(len(path)))
            elif len(path) < 4096:
                point = float(reader.numbers(1, -1e100)[0])
                waiting += [(*path, (entry, point, 1)), (*path, (entry, point, -1))]
            else:
                raise Malformed

    def _refine(self, value: int) -> None:
        (low,), (high,) = self.ends[value]
        readers = [k for k in self.graph.layers if value in k.sources and not isinstance(k, Linear)]
        only_relus = all(getattr(layer, "function", None) is RELU for layer in readers)
        entries = np.flatnonzero((low < 0) & (high > 0) if only_relus else low < high)
        for start in range(0, len(entries), self._batch):
            some = entries[start : start + self._batch]
            coefs = 1.0 * (some[:, None] == np.arange(len(low)))
            low[some] = np.fmax(low[some], self._least(value, coefs))
            high[some] = np.fmin(high[some], -self._least(value, -coefs))

    def _least_of_leaves(self, disjunct: int, leaves: list[_Leaf]) -> np.ndarray:
        """In a leaf, `sign * (z - point) >= 0`. So taking `beta` times that off lowers nothing."""
        weights, first = (
            np.zeros((len(leaves), len(self.unsafe.constants))),
            sum(self.unsafe.sizes[:disjunct]),
        )
        weights[:, first : first + self.unsafe.sizes[disjunct]] = [leaf.weights for leaf in leaves]
        added: dict[int, np.ndarray] = {}
        ends, constants = list(self.ends), np.zeros(len(leaves))
        for k, leaf in enumerate(leaves):
            for (entry, point, sign), beta in zip(leaf.splits, leaf.beta, strict=True):
                value = int(np.searchsorted(self.graph.starts, entry, "right")) - 1
                place = entry - self.graph.starts[value]
                if value not in added:
                    added[value] = np.zeros((len(leaves), self.graph.sizes[value]))
                    ends[value] = self.ends[value].repeat(len(leaves), axis=1)
                low, high = ends[value][:, k, place]
                # A point outside the range narrows it no further than to one end.
                ends[value][int(sign < 0), k, place] = min(max(point, low), high)
                added[value][k, place] -= beta * sign
                size = max(abs(point), *abs(self.ends[value][:, 0, place]))
                constants[k] += beta * (sign * point - 3 * self.layers.own * size)
        alphas = np.array([leaf.alpha for leaf in leaves]) / ALPHA_STEPS
        parts = np.split(alphas, np.cumsum([*map(len, self.unstable.values())], dtype=int), axis=1)
        tuned = {value: (ends, alpha) for value, alpha in zip(self.unstable, parts, strict=False)}
        return constants + self._least_sum(weights, tuned, added)

    def _least_sum(self, weights: np.ndarray, *leaves: Any) -> np.ndarray:
        factors, constants = self.unsafe.constraints, self.unsafe.constants
        sizes = abs(factors) @ abs(self.ends[-1]).max(axis=(0, 1)) + abs(constants)
        least = self._least(len(self.ends) - 1, (factors.T @ weights.T).T, *leaves)
        return least + weights @ (constants - self.layers.own * sizes)

    def _least(self, top: int, coefs: np.ndarray, tuned: Any = (), added: Any = ()) -> np.ndarray:
        """Bound `coefs @ value`, by replacing each value with its sources, from the last down."""
        total, pending = np.zeros(len(coefs)), dict(added)
        pending[top] = coefs + pending.get(top, 0.0)
        for value in range(top, 0, -1):
            if value not in pending:
                continue
            coefs, layer = pending.pop(value), self.graph.layers[value - 1]
            sizes = [self.graph.sizes[source] for source in layer.sources]
            if isinstance(layer, Linear):
                total += coefs @ bias_of(layer) - abs(coefs) @ self._error(layer)
                below = on_sources(layer, coefs, sum(sizes))
            else:
                (under, over), (least, most) = self._usual(layer, value in tuned and value)
                positive, negative = coefs.clip(min=0), coefs.clip(max=0)
                total += positive @ least + negative @ most
                below = (under @ positive.T + over @ negative.T).T
                if value in tuned:
                    total += self._add_tuned(
                        layer, self.unstable[value], coefs, below, *tuned[value]
                    )
            for source, part in zip(
                layer.sources, np.split(below, np.cumsum(sizes), 1), strict=False
            ):
                pending[source] = pending[source] + part if source in pending else part
        total += self.ball.least(pending[0]) - abs(pending[0]) @ self.cast_error[0]
        # Tiny multipliers underflow, and then the error of a coefficient is not relative to it.
        total -= 1e-305 * (1 + sum(abs(ends).max() for ends in self.ends))
        return np.where(np.isfinite(total), total, -np.inf)

    def _add_tuned(
        self,
        layer: Nonlinear,
        terms: np.ndarray,
        coefs: np.ndarray,
        below: np.ndarray,
        ends: list[np.ndarray],
        alpha: np.ndarray,
    ) -> np.ndarray:
        """Add these terms' planes, over each leaf's own bounds, to `below`. Return the rest."""
        count, taps, coefs = len(coefs), layer.taps[:, terms], coefs[:, terms % layer.size]
        given = [np.broadcast_to(ends[v], (2, count, self.graph.sizes[v])) for v in layer.sources]
        low, high = np.concatenate(given, axis=2)[:, :, taps].swapaxes(1, 2)
        under, over = (slopes_at(slope_options(layer, low, high, side), alpha) for side in (1, -1))
        slopes, signs = np.where(coefs > 0, under, over), np.where(coefs > 0, 1.0, -1.0)
        for places, shares in zip(taps, slopes * coefs, strict=True):
            np.add.at(below.T, places, shares.T)
        return (abs(coefs) * self.layers.least(layer, low, high, slopes, signs)).sum(axis=1)

    def _linear_error(self, layer: Linear) -> np.ndarray:
        return self.layers.linear_error(layer, abs(self.given(layer)).max(axis=0))[0]

    def _usual_planes(self, layer: Nonlinear, tuned: int) -> tuple[list[Any], list[np.ndarray]]:
        """Return the slopes and offsets from below and above; less the terms of a `tuned` value."""
        low, high = (operands(layer, end)[:, 0] for end in self.given(layer))
        alpha, kept = usual_alpha(layer, low, high), np.ones(low.shape[1])
        kept[self.unstable[tuned] if tuned else []] = 0
        matrices, offsets = [], []
        for side in (1, -1):
            slopes = slopes_at(slope_options(layer, low, high, side), alpha)
            least = self.layers.least(layer, low, high, slopes, side) * kept
            matrices.append(slope_matrix(layer, slopes * kept, self.given(layer).shape[2]))
            offsets.append(side * least.reshape(layer.terms, -1).sum(axis=0))
        return matrices, offsets
