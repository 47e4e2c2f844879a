"""Reading an ONNX graph, for a batch of one row."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from math import prod
from operator import itemgetter
from typing import Any

import numpy as np

from standoff._core.errors import Unsupported
from standoff._families.networks import functions
from standoff._families.networks.read import blocks
from standoff._families.networks.read.builder import MOST_CELLS, Builder, Tensor, Window

_FLOAT, _DOUBLE = 1, 11  # in `onnx.TensorProto`
# An attribute is a float32, also in a float64 graph, and so is its default.
_ALPHA, _EPSILON, _FIFTH, *_SELU = np.array([0.01, 1e-5, 0.2, 1.6732632, 1.050701], "f").tolist()
_IN_GELU = np.array(
    [0.5, 1, 2**0.5, 0.5**0.5, 0.044715, *(2 / np.pi) ** 0.5 * np.array([1, 0.044715])]
)
# Where each entry of an axis that is upsampled by some factor lies in the original.
_ALIGNMENTS: dict[str, Callable[[int, int], np.ndarray]] = {
    "half_pixel": lambda side, factor: (np.arange(side * factor) + 0.5) / factor - 0.5,
    "align_corners": lambda side, factor: np.linspace(0, side - 1, side * factor),
}


def read_graph(
    model: Any, shapes: dict[str, tuple[int, ...]], output: str, single: bool
) -> tuple[Builder, Tensor]:
    """Follow the inputs, of these shapes, to the output. A row holds them end to end."""
    from onnx import numpy_helper

    width = sum(map(prod, shapes.values()))
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    reader = _Reader(Builder(width, 2.0**-24 if single else 2.0**-53, fuses=True), opset)
    values: dict[str, Any] = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
    values[""], start = None, 0
    for name, shape in shapes.items():
        places = np.arange(start, start := start + prod(shape)).reshape(shape)
        values[name] = reader.builder.rearranged([Tensor(0, (width,))], itemgetter(places))
    may_fuse_gelu = any(node.op_type in ("Erf", "Tanh") for node in model.graph.node)
    needed = _needed(model.graph.node, output)
    unknown = [(node_name(*each), describe(each[1])) for each in needed if not _is_known(each[1])]
    for place, node in needed:
        own = node_name(place, node)
        where = f"{describe(node)} (node {own})"
        if not _is_known(node):
            raise Unsupported(where, places=unknown)
        try:
            given = [values[name] for name in node.input]
            reader.output_count = len(node.output)
            made = _OPERATORS[node.op_type](reader, *given, **attributes(node))
            if may_fuse_gelu and node.op_type in ("Add", "Mul", "Div") and isinstance(made, Tensor):
                made = _with_either_constant(reader.builder, made, node.op_type, given)
            outputs = zip(node.output, made if isinstance(made, list) else [made], strict=False)
            values |= {name: value for name, value in outputs if name}
        except Unsupported as cause:
            raise Unsupported(
                f"{cause}, in {where}", places=[(own, str(cause)), *unknown]
            ) from None
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):
            unread = [(own, f"this use of {describe(node)}"), *unknown]
            raise Unsupported(f"this use of {where}", places=unread) from None
    if not isinstance(values.get(output), Tensor):
        raise Unsupported("an ONNX output that does not depend on the input")
    return reader.builder, values[output]


def _with_either_constant(
    builder: Builder, y: Tensor, operator: str, operands: list[Any]
) -> Tensor:
    """The runtime takes a GELU that is written out, with nearly its constants, for its own."""
    for constant in operands:
        if not isinstance(constant, Tensor) and constant.size == 1:
            error = abs(float(constant.item()) / _IN_GELU - 1).min()
            if builder.unit < error < 1e-4:
                y = builder.with_error(
                    y, 2 * error / builder.unit, None if operator == "Add" else y
                )
    return y


def _is_known(node: Any) -> bool:
    domains = ("ai.onnx.ml",) if node.op_type == "Scaler" else ("", "ai.onnx")
    return node.domain in domains and node.op_type in _OPERATORS


def node_name(place: int, node: Any) -> str:
    return str(node.name or place)


def describe(node: Any) -> str:
    return f"the ONNX operator {node.op_type}"


def attributes(node: Any) -> dict[str, Any]:
    from onnx import helper, numpy_helper

    def plain(attribute: Any) -> Any:
        value = helper.get_attribute_value(attribute)
        value = numpy_helper.to_array(value) if attribute.type == attribute.TENSOR else value
        return value.decode() if isinstance(value, bytes) else value

    return {attribute.name: plain(attribute) for attribute in node.attribute}


def _needed(nodes: Any, output: str) -> list[tuple[int, Any]]:
    wanted, needed = {output}, []
    for place, node in reversed(list(enumerate(nodes))):
        if wanted.intersection(node.output):
            wanted.update(filter(None, node.input))
            needed.append((place, node))
    return needed[::-1]


def _applying(function: functions.Function) -> Callable[["_Reader", Tensor], Tensor]:
    return lambda self, x: self.builder.activated(x, function)


class _Reader:
    """One method for each operator. An attribute that a method does not name is refused."""

    def __init__(self, builder: Builder, opset: int) -> None:
        self.builder, self.opset, self.output_count = builder, opset, 1
        # The runtime may fuse a layer normalisation that is written out, and round it another way.
        # So each mean is kept, and is passed on to a deviation from it, and to the square of that.
        self._means: dict[int, Tensor] = {}

    def moved(self, parts: list[Any], move: Callable[..., np.ndarray]) -> Any:
        if not any(isinstance(part, Tensor) for part in parts):
            if 2 * sum(part.size for part in parts) > MOST_CELLS:
                raise Unsupported("an enormous constant")
            return move(*parts)
        return self.builder.rearranged(parts, move)

    def Add(self, x: Any, y: Any) -> Any:
        return self.builder.added(x, y) if _varies(x, y) else x + y

    def Sub(self, x: Any, y: Any) -> Any:
        if not _varies(x, y):
            return x - y
        if not (isinstance(y, Tensor) and y.value in self._means):
            return self.builder.summed((x, 1), (y, -1))
        deviation = self.builder.summed((x, 1), (y, -1), roundings=12)
        self._means[deviation.value] = y
        return deviation

    def Sum(self, *terms: Any) -> Any:
        return self.builder.summed(*((x, 1) for x in terms), roundings=len(terms) + 2)

    def Mul(self, x: Any, y: Any) -> Any:
        if isinstance(x, Tensor) and x is y:
            return self.Pow(x, np.array(2))
        return self.builder.multiplied(x, y) if _varies(x, y) else x * y

    def Pow(self, x: Tensor, exponent: np.ndarray) -> Tensor:
        y = self.builder.power(x, exponent.item())
        if x.value in self._means and exponent == 2:
            self._means[y.value] = self._means[x.value]
        return y._replace(shape=np.broadcast_shapes(x.shape, exponent.shape))

    def Div(self, x: Any, y: Any) -> Any:
        if _varies(x, y):
            return self.builder.divided(x, y)
        return x / y if x.dtype.kind == "f" else np.trunc(x / y).astype(x.dtype)

    def Neg(self, x: Any) -> Any:
        return self.builder.summed((x, -1)) if _varies(x) else -x

    def MatMul(self, x: Any, y: Any) -> Any:
        return self.builder.matrix_product(x, y)

    def Gemm(
        self,
        x: Any,
        y: Any,
        bias: Any = None,
        *,
        alpha: float = 1.0,
        beta: float = 1.0,
        transA: int = 0,
        transB: int = 0,
        broadcast: int = 0,
    ) -> Any:
        x, y = (self.Transpose(m) if turned else m for m, turned in ((x, transA), (y, transB)))
        product = self.MatMul(x, y)
        if bias is None and alpha == 1:
            return product
        return self.builder.summed((product, alpha), (0.0 if bias is None else bias, beta))

    def Conv(
        self, x: Tensor, weights: Any, bias: Any = None, *, group: int = 1, **window: Any
    ) -> Tensor:
        sliding = _window(x, **{**window, "kernel_shape": weights.shape[2:]})
        return self.builder.convolved(x, weights, 0.0 if bias is None else bias, sliding, group)

    def ConvTranspose(
        self,
        x: Tensor,
        weights: Any,
        bias: Any = None,
        *,
        group: int = 1,
        output_padding: Any = 0,
        **window: Any,
    ) -> Tensor:
        if window.get("auto_pad", "NOTSET") != "NOTSET":
            raise Unsupported("auto_pad")
        sliding = _window(x, **{**window, "kernel_shape": weights.shape[2:]})
        sliding = sliding._replace(after=np.subtract(sliding.after, output_padding).tolist())
        growth = np.multiply(x.shape[2:], sliding.strides) + np.negative(sliding.after).clip(0)
        _limit(x.shape[1] * prod((growth + np.multiply(sliding.sizes, sliding.dilations)).tolist()))
        bias = 0.0 if bias is None else bias
        return blocks.transposed_convolution(self.builder, x, weights, bias, sliding, group)

    def Resize(
        self,
        x: Tensor,
        roi: Any = None,
        scales: Any = None,
        sizes: Any = None,
        *,
        mode: str = "nearest",
        coordinate_transformation_mode: str = "half_pixel",
        nearest_mode: str = "round_prefer_floor",
        cubic_coeff_a: float = 0.0,
        **others: Any,
    ) -> Tensor:
        factors, rest = np.divmod(scales, 1) if sizes is None else np.divmod(sizes, x.shape)
        way = coordinate_transformation_mode.removeprefix("pytorch_")
        repeats = (way, nearest_mode) in (
            ("asymmetric", "floor"),
            ("half_pixel", "round_prefer_floor"),
        )
        is_known = repeats if mode == "nearest" else mode == "linear" and way in _ALIGNMENTS
        changed = any(value not in (0, "stretch") for value in others.values())
        if rest.any() or factors.min() < 1 or changed or not is_known:
            raise Unsupported("a way of resizing other than plain upsampling by a whole factor")
        _limit(x.size * prod(factors.tolist()))
        for axis in np.flatnonzero(factors > 1).tolist():
            factor, side = int(factors[axis]), x.shape[axis]
            if mode == "nearest":
                x = self.moved([x], partial(np.repeat, repeats=factor, axis=axis))
            else:
                x = blocks.interpolated(self.builder, x, axis, _ALIGNMENTS[way](side, factor))
        return x

    def MaxPool(self, x: Tensor, *, storage_order: int = 0, **window: Any) -> Tensor:
        return self.builder.max_pooled(x, _window(x, **window))

    def AveragePool(self, x: Tensor, *, count_include_pad: int = 0, **window: Any) -> Tensor:
        if count_include_pad and window.get("ceil_mode"):
            raise ValueError  # versions of the runtime divide by different counts
        return self.builder.mean_pooled(x, _window(x, **window), bool(count_include_pad))

    def GlobalAveragePool(self, x: Tensor) -> Tensor:
        return self.builder.mean(x, range(2, len(x.shape)), True)

    def GlobalMaxPool(self, x: Tensor) -> Tensor:
        return self.MaxPool(x, kernel_shape=x.shape[2:])

    def ReduceMean(
        self, x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        if (axes := _reduced_axes(x, axes, noop_with_empty_axes)) is None:
            return x
        layer = self.builder.layers[x.value - 1 : x.value]
        if x.value in self._means and getattr(layer[0], "function", None) is functions.SQUARE:
            return blocks.variance(self.builder, x, self._means[x.value], axes, bool(keepdims))
        mean = self.builder.mean(x, axes, bool(keepdims))
        return self._means.setdefault(mean.value, mean)

    def ReduceSum(
        self, x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        if (axes := _reduced_axes(x, axes, noop_with_empty_axes)) is None:
            return x
        return self.builder.mean(x, axes, bool(keepdims), divides=False)

    def LayerNormalization(
        self,
        x: Tensor,
        scale: Any,
        shift: Any = None,
        *,
        axis: int = -1,
        epsilon: float = _EPSILON,
        stash_type: int = _FLOAT,
    ) -> Tensor:
        # In a float64 graph, `stash_type` lets the runtime keep the statistics in float32.
        if stash_type != (_FLOAT if self.builder.unit > 2.0**-53 else _DOUBLE):
            raise Unsupported("statistics in another dtype")
        return blocks.standardised(self.builder, x, prod(x.shape[axis:]), epsilon, scale, shift)

    def InstanceNormalization(self, x: Tensor, *affine: Any, epsilon: float = _EPSILON) -> Tensor:
        scale, shift = (part.reshape(-1, *[1] * (len(x.shape) - 2)) for part in affine)
        return blocks.standardised(self.builder, x, prod(x.shape[2:]), epsilon, scale, shift)

    def LSTM(self, *given: Any, input_forget: int = 0, **settings: Any) -> list[Tensor]:
        if input_forget or any(part is not None for part in given[7:]):
            raise Unsupported("peepholes, or coupled gates")
        return self._recurrent("lstm", [0, 2, 3, 1], *given[:7], **settings)

    def GRU(self, *given: Any, linear_before_reset: int = 0, **settings: Any) -> list[Tensor]:
        kind = "gru" if linear_before_reset else "gru_reset_first"
        return self._recurrent(kind, [1, 0, 2], *given, **settings)

    def RNN(self, *given: Any, activations: Any = (b"Tanh",), **settings: Any) -> list[Tensor]:
        (name,) = set(activations)
        kind = {b"Tanh": "rnn_tanh", b"Relu": "rnn_relu"}[name]
        return self._recurrent(kind, [0], *given, **settings)

    def _recurrent(
        self,
        kind: str,
        order: list[int],
        x: Tensor,
        input_weights: np.ndarray,
        state_weights: np.ndarray,
        biases: Any = None,
        lengths: Any = None,
        *first: Any,
        hidden_size: int,
        direction: str = "forward",
        layout: int = 0,
    ) -> list[Tensor]:
        """`order` takes the gates to PyTorch's order."""
        if (
            layout
            or direction == "reverse"
            or (lengths is not None and (lengths != x.shape[0]).any())
        ):
            raise Unsupported("a batch axis first, a reverse direction, or shorter sequences")
        count, gates = input_weights.shape[:2]
        rows = np.arange(gates).reshape(len(order), hidden_size)[order].ravel()
        biases = np.zeros((count, 2 * gates)) if biases is None else biases
        parts = zip(input_weights, state_weights, *np.split(biases, 2, axis=1), strict=True)
        cells = [blocks.Cell(kind, *(part[rows] for part in each)) for each in parts]
        zeros = np.zeros((count, x.shape[1], hidden_size))
        first = tuple(zeros if part is None else part for part in (*first, None, None))
        states = [[blocks.taken(self.builder, part, k) for part in first[:2]] for k in range(count)]
        y, last = blocks.recurrent(self.builder, x, cells, states)
        return [y, *(blocks.stacked(self.builder, part) for part in zip(*last, strict=True))]

    def BatchNormalization(
        self,
        x: Tensor,
        *statistics: Any,
        epsilon: float = _EPSILON,
        momentum: float = 0.0,
        spatial: int = 1,
        training_mode: int = 0,
    ) -> Tensor:
        if training_mode or not spatial:
            raise Unsupported("statistics that are not stored for each channel")
        return self.builder.normalised(x, *statistics, epsilon)  # type: ignore[call-arg]

    def Scaler(self, x: Tensor, *, offset: list[float], scale: list[float]) -> Tensor:
        if len(x.shape) > 2:
            raise ValueError
        return self.Mul(self.Sub(self.Cast(x, to=_FLOAT), np.array(offset)), np.array(scale))

    Relu, Sigmoid = _applying(functions.RELU), _applying(functions.SIGMOID)
    Tanh, Erf = _applying(functions.TANH), _applying(functions.ERF)
    Mish, HardSwish = _applying(functions.MISH), _applying(functions.HARD_SWISH)
    Exp, Log = _applying(functions.EXP), _applying(functions.LOG)
    Sign, Reciprocal = _applying(functions.SIGN), _applying(functions.RECIPROCAL)
    Softplus = _applying(functions.softplus(np.inf))

    def Sqrt(self, x: Any) -> Any:
        return self.builder.activated(x, functions.SQRT) if _varies(x) else np.sqrt(x)

    def Gelu(self, x: Tensor, *, approximate: str = "none") -> Tensor:
        y = self.builder.activated(x, functions.GELUS[approximate])
        # The operator's definition has float32 constants, also in a float64 graph.
        roundings = 2.0**-24 / self.builder.unit
        return self.builder.with_error(y, roundings, x) if roundings > 1 else y

    def Elu(self, x: Tensor, *, alpha: float = 1.0) -> Tensor:
        return self.builder.activated(x, functions.elu(1, alpha, 1))

    def Selu(self, x: Tensor, *, alpha: float = _SELU[0], gamma: float = _SELU[1]) -> Tensor:
        return self.builder.activated(x, functions.elu(gamma, alpha * gamma, 1))

    def HardSigmoid(self, x: Tensor, *, alpha: float = _FIFTH, beta: float = 0.5) -> Tensor:
        return self.builder.clipped(self.builder.summed((x, alpha), (beta, 1)), 0, 1)

    def Abs(self, x: Tensor) -> Tensor:
        return self.builder.leaky(x, -1.0)

    def PRelu(self, x: Tensor, slope: np.ndarray) -> Tensor:
        return self.builder.leaky(x, slope)

    def LeakyRelu(self, x: Tensor, *, alpha: float = _ALPHA) -> Tensor:
        return self.builder.leaky(x, alpha)

    def Clip(self, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
        return self.builder.clipped(x, min, max)

    def Softmax(self, x: Tensor, *, axis: int | None = None) -> Tensor:
        return self._softmax(x, axis, "softmax")

    def LogSoftmax(self, x: Tensor, *, axis: int | None = None) -> Tensor:
        return self._softmax(x, axis, "log_softmax")

    def _softmax(self, x: Tensor, axis: int | None, head: str) -> Tensor:
        if self.opset >= 13:
            return self.builder.softmax(x, -1 if axis is None else axis, head)
        lines = self.Flatten(x, axis=1 if axis is None else axis)
        return self.builder.softmax(lines, 1, head)._replace(shape=x.shape)

    def Identity(self, x: Any) -> Any:
        return x

    def Dropout(self, x: Any, ratio: Any = None, training: Any = None, *, seed: int = 0) -> Any:
        if training:
            raise Unsupported("dropout that is switched on")
        return x

    def Cast(self, x: Any, *, to: int, saturate: int = 1) -> Any:
        from onnx.helper import tensor_dtype_to_np_dtype

        if not _varies(x):
            return x.astype(tensor_dtype_to_np_dtype(to))
        if to not in (_FLOAT, _DOUBLE) or (to == _FLOAT and self.builder.unit < 2.0**-24):
            raise Unsupported("a cast to a narrower type")
        return x

    def Constant(self, **value: Any) -> np.ndarray:
        ((name, given),) = value.items()
        return np.asarray(given, np.float32 if "float" in name else None)

    def ConstantOfShape(self, shape: np.ndarray, *, value: Any = 0.0) -> np.ndarray:
        _limit(prod(shape.tolist()))
        return np.full(shape, np.ravel(value)[0])

    def Shape(self, x: Any, *, start: int = 0, end: int | None = None) -> np.ndarray:
        return np.array(x.shape[start:end], np.int64)

    def Flatten(self, x: Any, *, axis: int = 1) -> Any:
        return self.moved([x], lambda p: p.reshape(prod(p.shape[:axis]), -1))

    def Reshape(self, x: Any, shape: np.ndarray, *, allowzero: int = 0) -> Any:
        sides = [side or x.shape[axis] for axis, side in enumerate(shape.tolist())]
        return self.moved([x], lambda p: p.reshape(sides))

    def Transpose(self, x: Any, *, perm: Any = None) -> Any:
        return self.moved([x], lambda p: p.transpose(perm))

    def Squeeze(self, x: Any, axes: Any = None) -> Any:
        return self.moved([x], lambda p: p.squeeze(None if axes is None else tuple(axes)))

    def Unsqueeze(self, x: Any, axes: Any) -> Any:
        return self.moved([x], lambda p: np.expand_dims(p, tuple(np.ravel(axes))))

    def Concat(self, *parts: Any, axis: int) -> Any:
        return self.moved(list(parts), lambda *p: np.concatenate(p, axis))

    def Split(self, x: Any, split: Any = None, *, axis: int = 0, num_outputs: int = 0) -> list[Any]:
        even = np.full(self.output_count, -(-x.shape[axis] // self.output_count))
        ends = np.cumsum([0, *(even if split is None else split)])
        return [self.Slice(x, [start], [end], [axis]) for start, end in pairwise(ends)]

    def Expand(self, x: Any, shape: np.ndarray) -> Any:
        _limit(prod(sides := np.broadcast_shapes(x.shape, tuple(shape.tolist()))))
        return self.moved([x], lambda p: np.broadcast_to(p, sides))

    def Where(self, condition: np.ndarray, x: Any, y: Any) -> Any:
        _varies(condition, x, y)
        if isinstance(y, Tensor) and not isinstance(x, Tensor):
            condition, x, y = ~_constant(condition), y, x
        if isinstance(x, Tensor) and not isinstance(y, Tensor):
            return self.Add(self.Mul(x, _constant(condition)), np.where(condition, 0, y))
        return self.moved([x, y], lambda *parts: np.choose(~_constant(condition), parts))

    def Equal(self, x: Any, y: Any) -> np.ndarray:
        _varies(x, y)
        return np.equal(_constant(x), _constant(y))

    def Trilu(self, x: Any, diagonal: Any = 0, *, upper: int = 1) -> Any:
        return self.moved([x], lambda p: (np.triu if upper else np.tril)(p, int(diagonal)))

    def Mod(self, x: Any, y: Any) -> np.ndarray:
        _varies(x, y)
        return np.mod(_constant(x), _constant(y))

    def Gather(self, x: Any, indices: np.ndarray, *, axis: int = 0) -> Any:
        _limit(prod(x.shape) // x.shape[axis] * indices.size)
        return self.moved([x], lambda p: p.take(indices, axis))

    def Slice(self, x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
        cuts = [slice(None)] * len(x.shape)
        for k, axis in enumerate(range(len(starts)) if axes is None else axes):
            start, end, step = int(starts[k]), int(ends[k]), 1 if steps is None else int(steps[k])
            if step < 0 and (start < -x.shape[axis] or end >= 2**31 - 1):
                raise Unsupported("a backward slice with an end out of range")
            cuts[axis] = slice(start, end, step)
        return self.moved([x], lambda p: p[tuple(cuts)])

    def Pad(self, x: Any, pads: Any, value: Any = None, *, mode: Any = "constant") -> Any:
        if value:
            raise Unsupported("padding with a value other than 0")
        widths = np.reshape(pads, (2, -1)).T
        _limit(prod((x.shape + widths.sum(axis=1)).tolist()))
        return self.moved([x], lambda p: np.pad(p, widths, mode))


_OPERATORS = {name: method for name, method in vars(_Reader).items() if name[0].isupper()}


def _varies(*operands: Any) -> bool:
    _limit(prod(np.broadcast_shapes(*(operand.shape for operand in operands))))
    return any(isinstance(operand, Tensor) for operand in operands)


def _reduced_axes(x: Tensor, axes: Any, noop_with_empty_axes: int) -> list[int] | None:
    """An empty list stands for every axis or, if the node says so, for no reduction."""
    listed = [] if axes is None else [int(axis) for axis in axes]
    return listed or (None if noop_with_empty_axes else list(range(len(x.shape))))


def _constant(operand: Any) -> np.ndarray:
    if isinstance(operand, Tensor):
        raise Unsupported("an operand that depends on the input")
    return np.asarray(operand)


def _limit(cells: int) -> None:
    if cells > MOST_CELLS:
        raise Unsupported(f"a value of more than {MOST_CELLS:,} numbers")


def _window(
    x: Tensor,
    *,
    kernel_shape: Any,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Window:
    count = len(kernel_shape)
    strides, dilations = strides or [1] * count, dilations or [1] * count
    before, after = np.reshape(pads or [0] * 2 * count, (2, count))
    # In the cases that are refused, onnxruntime parts from the format's definition.
    if auto_pad == "VALID" and any(pads or ()):
        raise Unsupported("pads together with auto_pad")
    if auto_pad.startswith("SAME"):
        sides, spans = np.array(x.shape[-count:]), (np.array(kernel_shape) - 1) * dilations + 1
        total = (-(-sides // strides) - 1) * strides + spans - sides
        if total.min() < -1 or (spans != kernel_shape).any():
            raise Unsupported("auto_pad with a dilation, or a stride that leaves the edge out")
        total = total.clip(0)
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        after = total - before
    padding = before.tolist(), after.tolist()
    return Window(kernel_shape, strides, *padding, dilations, bool(ceil_mode))
