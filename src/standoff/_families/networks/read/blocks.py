"""Layers that the libraries run as one kernel, written in the steps of a `Builder`.

Each allows for the rounding of any of the usual ways to compute it, and not only of these steps.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from standoff._core.errors import Unsupported
from standoff._families.networks.functions import RELU, RSQRT, SIGMOID, SQUARE, TANH
from standoff._families.networks.graph import Affine
from standoff._families.networks.read.builder import Builder, Tensor, Window


def variance(b: Builder, squares: Tensor, mean: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    """Average the squared deviations. A kernel may take `E[x^2] - E[x]^2`, which cancels."""
    average = b.mean(squares, axes, keep)
    roundings = 4 * (squares.size // average.size + 4)
    mean_square = b.activated(mean, SQUARE)._replace(shape=average.shape)
    return b.with_error(b.with_error(average, roundings, average), roundings, mean_square)


def standardised(
    b: Builder, x: Tensor, count: int, epsilon: float, scale: Any, shift: Any
) -> Tensor:
    """Layer, group or instance normalisation, over each `count` consecutive entries."""
    groups = x._replace(shape=(x.size // count, count))
    mean = b.mean(groups, [1], True)
    # A kernel may scale `x` and the mean apart, and then subtract.
    centred = b.summed((groups, 1), (mean, -1), roundings=12)
    spread = b.summed((variance(b, b.activated(centred, SQUARE), mean, [1], True), 1), (epsilon, 1))
    y = b.multiplied(centred, b.activated(spread, RSQRT))._replace(shape=x.shape)
    scale, shift = 1.0 if scale is None else scale, 0.0 if shift is None else shift
    return b.summed((y, scale), (shift, 1), roundings=6)


def attention(b: Builder, query: Any, key: Any, value: Any, scale: float, mask: Any) -> Tensor:
    """Return `softmax(scale * query @ key.T + mask) @ value`, for a constant mask."""
    scores = b.matrix_product(query, b.rearranged([key], np.matrix_transpose))
    scores = b.added(b.multiplied(scores, scale), mask)
    return b.matrix_product(b.softmax(scores, -1, "softmax"), value)


def transposed_convolution(
    b: Builder, x: Tensor, weights: np.ndarray, bias: Any, window: Window, groups: int
) -> Tensor:
    """Convolve with the mirrored weights, after putting zeros between the entries.

    The window's `before` and `after` are what is cut from the ends of the output.
    """
    spans = (np.array(window.sizes) - 1) * window.dilations

    def spread(places: np.ndarray) -> np.ndarray:
        sides = (np.array(x.shape[2:]) - 1) * window.strides + 1
        spaced: Any = np.zeros((*x.shape[:2], *sides), places.dtype)
        spaced[..., *(slice(None, None, stride) for stride in window.strides)] = places
        more = np.maximum(0, np.negative(window.after))
        spaced = np.pad(spaced, [(0, 0), (0, 0), *zip(spans, spans + more, strict=True)])
        ends = spaced.shape[2:] - more - window.after
        return spaced[..., *map(slice, window.before, ends)]

    turned = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    turned = np.flip(turned.reshape(-1, *turned.shape[2:]), tuple(range(2, weights.ndim)))
    ones, zeros = [1] * len(spans), [0] * len(spans)
    plain = Window(window.sizes, ones, zeros, zeros, window.dilations)
    return b.convolved(b.rearranged([x], spread), turned, bias, plain, groups)


def interpolated(b: Builder, x: Tensor, axis: int, positions: np.ndarray) -> Tensor:
    """Interpolate linearly along an axis, at these fractional places."""
    side, (before, after) = x.shape[axis], (prod(x.shape[:axis]), prod(x.shape[axis + 1 :]))
    distances = abs(positions.clip(0, side - 1)[:, None] - np.arange(side))

    def along_axis(weights: np.ndarray) -> sparse.csr_array:
        inner = sparse.kron(sparse.csr_array(weights), sparse.eye_array(after), format="csr")
        return sparse.csr_array(sparse.kron(sparse.eye_array(before), inner, format="csr"))

    # The model's own position is rounded, which shifts weight between the neighbours.
    errors = along_axis((distances < 1.5) * (4 * side + 16) * b.unit)
    matrix = along_axis((1 - distances).clip(0))
    bias = np.zeros(matrix.shape[0])
    y = b.affine(Affine(sources=b.sources([x]), matrix=matrix, bias=bias, errors=errors))
    return y._replace(shape=(*x.shape[:axis], len(positions), *x.shape[axis + 1 :]))


class Cell(NamedTuple):
    """One direction of one recurrent layer. Its gates are in PyTorch's order."""

    kind: str  # "lstm", "gru", "gru_reset_first", "rnn_tanh" or "rnn_relu"
    input_weights: np.ndarray  # (gates * hidden, features)
    state_weights: np.ndarray
    input_bias: Any = 0.0
    state_bias: Any = 0.0

    def step(self, b: Builder, x: Any, state: Sequence[Any]) -> list[Tensor]:
        """Return the next hidden state; for an LSTM, also the next cell state."""
        h, (gates, hidden) = b.tensor(state[0]), self.state_weights.shape
        roundings = self.input_weights.shape[1] + hidden + 8
        biases = np.array([np.broadcast_to(bias, gates) for bias in self[3:]], float)

        def sums(rows: slice, state: Tensor) -> Tensor:
            both = b.rearranged([x, state], lambda *parts: np.concatenate(parts, axis=-1))
            weights = np.hstack([self.input_weights[rows], self.state_weights[rows]])
            terms = (b.dense(both, weights.T), 1), (biases[0, rows], 1), (biases[1, rows], 1)
            return b.summed(*terms, roundings=roundings)

        def gate(of: Tensor, number: int, function: Any) -> Tensor:
            return b.activated(of, function, of.places[:, number * hidden : (number + 1) * hidden])

        if self.kind.startswith("rnn"):
            return [b.activated(sums(slice(None), h), TANH if self.kind == "rnn_tanh" else RELU)]
        if self.kind == "lstm":
            z = sums(slice(None), h)
            enter, keep, new, show = (gate(z, k, TANH if k == 2 else SIGMOID) for k in range(4))
            c = b.summed((b.multiplied(keep, state[1]), 1), (b.multiplied(enter, new), 1))
            return [b.multiplied(show, b.activated(c, TANH)), c]
        z, last = sums(slice(2 * hidden), h), slice(2 * hidden, None)
        reset, keep = gate(z, 0, SIGMOID), gate(z, 1, SIGMOID)
        if self.kind == "gru":
            own = b.dense(b.tensor(x), self.input_weights[last].T, biases[0, last])
            past = b.multiplied(reset, b.dense(h, self.state_weights[last].T, biases[1, last]))
            new = b.activated(b.summed((own, 1), (past, 1), roundings=roundings), TANH)
        else:
            new = b.activated(sums(last, b.multiplied(reset, h)), TANH)
        change = b.multiplied(keep, b.summed((h, 1), (new, -1), roundings=8))
        return [b.summed((new, 1), (change, 1), roundings=8)]


def recurrent(
    b: Builder, x: Tensor, cells: Sequence[Cell], states: Sequence[Sequence[Any]]
) -> tuple[Tensor, list[list[Tensor]]]:
    """Run over (steps, batch, features), forward with the first cell and back with any second.

    Return (steps, directions, batch, hidden), and each direction's last state.
    """
    if b.product_error:
        raise Unsupported("a recurrent layer in reduced precision")
    steps, outputs, last = [taken(b, x, t) for t in range(x.shape[0])], [], []
    for cell, state, order in zip(cells, states, (1, -1), strict=False):
        hidden = []
        for step in steps[::order]:
            state = cell.step(b, step, state)
            hidden.append(state[0])
        outputs.append(stacked(b, hidden[::order]))
        last.append(list(state))
    return stacked(b, outputs, 1), last


def taken(b: Builder, x: Any, index: int) -> Any:
    return b.rearranged([x], lambda p: p[index]) if isinstance(x, Tensor) else x[index]


def stacked(b: Builder, parts: Sequence[Any], axis: int = 0) -> Tensor:
    return b.rearranged(parts, lambda *places: np.stack(places, axis))
