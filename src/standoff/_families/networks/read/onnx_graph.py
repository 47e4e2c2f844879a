"""Reading an ONNX graph, for a batch of one row."""

from collections.abc import Callable
from math import prod
from operator import itemgetter
from typing import Any

import numpy as np

from standoff._core.errors import Unsupported
from standoff._families.networks.graph import RELU, SIGMOID, TANH
from standoff._families.networks.read.builder import MOST_CELLS, Builder, Tensor, Window

_FLOAT, _DOUBLE = 1, 11  # in `onnx.TensorProto`
# An attribute is a float32, also in a float64 graph, and so is its default.
_ALPHA, _EPSILON = float(np.float32(0.01)), float(np.float32(1e-5))


def read_graph(
    model: Any, shapes: dict[str, tuple[int, ...]], output: str, single: bool
) -> tuple[Builder, Tensor]:
    """Follow the inputs, of these shapes, to the output. A row holds them end to end."""
    from onnx import numpy_helper

    width = sum(map(prod, shapes.values()))
    reader = _Reader(Builder(width, 2.0**-24 if single else 2.0**-53, fuses=True))
    values: dict[str, Any] = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
    values[""], start = None, 0
    for name, shape in shapes.items():
        places = np.arange(start, start := start + prod(shape)).reshape(shape)
        values[name] = reader.builder.rearranged([Tensor(0, (width,))], itemgetter(places))
    for place, node in _needed(model.graph.node, output):
        where = f"{describe(node)} (node {node.name or place})"
        domains = ("ai.onnx.ml",) if node.op_type == "Scaler" else ("", "ai.onnx")
        if node.domain not in domains or node.op_type not in _OPERATORS:
            raise Unsupported(where)
        try:
            given = [values[name] for name in node.input]
            values[node.output[0]] = _OPERATORS[node.op_type](reader, *given, **attributes(node))
        except Unsupported as cause:
            raise Unsupported(f"{cause}, in {where}") from None
        except (AttributeError, IndexError, KeyError, TypeError, ValueError):
            raise Unsupported(f"this use of {where}") from None
    if not isinstance(values.get(output), Tensor):
        raise Unsupported("an ONNX output that does not depend on the input")
    return reader.builder, values[output]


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


class _Reader:
    """One method for each operator. An attribute that a method does not name is refused."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder

    def moved(self, parts: list[Any], move: Callable[..., np.ndarray]) -> Any:
        if not any(isinstance(part, Tensor) for part in parts):
            if 2 * sum(part.size for part in parts) > MOST_CELLS:
                raise Unsupported("an enormous constant")
            return move(*parts)
        return self.builder.rearranged([Tensor(*part) for part in parts], move)

    def Add(self, x: Any, y: Any) -> Any:
        return self.builder.summed((x, 1), (y, 1)) if _varies(x, y) else x + y

    def Sub(self, x: Any, y: Any) -> Any:
        return self.builder.summed((x, 1), (y, -1)) if _varies(x, y) else x - y

    def Sum(self, *terms: Any) -> Any:
        return self.builder.summed(*((x, 1) for x in terms), roundings=len(terms) + 2)

    def Mul(self, x: Any, y: Any) -> Any:
        return self.builder.multiplied(x, y) if _varies(x, y) else x * y

    def Div(self, x: Any, y: Any) -> Any:
        if _varies(x, y):
            return self.builder.divided(x, y)
        return x / y if x.dtype.kind == "f" else np.trunc(x / y).astype(x.dtype)

    def Neg(self, x: Any) -> Any:
        return self.builder.summed((x, -1)) if _varies(x) else -x

    def MatMul(self, x: Any, y: Any) -> Any:
        if isinstance(x, Tensor):
            product = self.builder.dense(x, y.reshape(len(y), -1) if y.ndim == 1 else y)
            return product._replace(shape=product.shape[:-1]) if y.ndim == 1 else product
        if len(y.shape) == 1:
            return self.builder.dense(y, x.T)
        turned = self.builder.dense(self.moved([y], lambda p: p.swapaxes(-1, -2)), x.T)
        return self.moved([turned], lambda p: p.swapaxes(-1, -2))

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
        axes = [] if axes is None else [int(axis) for axis in axes]
        if not axes and noop_with_empty_axes:
            return x
        return self.builder.mean(x, axes or range(len(x.shape)), bool(keepdims))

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

    def Relu(self, x: Tensor) -> Tensor:
        return self.builder.activated(x, RELU)

    def Sigmoid(self, x: Tensor) -> Tensor:
        return self.builder.activated(x, SIGMOID)

    def Tanh(self, x: Tensor) -> Tensor:
        return self.builder.activated(x, TANH)

    def LeakyRelu(self, x: Tensor, *, alpha: float = _ALPHA) -> Tensor:
        return self.builder.leaky(x, alpha)

    def Clip(self, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
        return self.builder.clipped(x, min, max)

    def Softmax(self, x: Tensor, *, axis: int = -1) -> Tensor:
        return self.builder.softmax(x, axis, "softmax")

    def LogSoftmax(self, x: Tensor, *, axis: int = -1) -> Tensor:
        return self.builder.softmax(x, axis, "log_softmax")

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
