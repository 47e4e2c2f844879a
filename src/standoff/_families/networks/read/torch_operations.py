"""The operations of PyTorch's dispatcher that can be bounded, and the kernels that they may run in.

No setting is changed: a bound is about the user's own forward call, under the settings in force.
"""

import os
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import torch

from standoff._core.errors import Unsupported
from standoff._core.roundoff import DOUBLE
from standoff._families.networks import functions
from standoff._families.networks.read import blocks
from standoff._families.networks.read.builder import Builder, Tensor, Window

# These form each output as a sum of products. cuDNN, MIOpen and NNPACK may use Winograd or FFT.
_DIRECT = {
    *("CudaDepthwise2d", "CudaDepthwise3d", "Mkldnn", "Slow2d", "Slow3d", "SlowDilated2d"),
    *("SlowDilated3d", "SlowTranspose2d", "SlowTranspose3d"),
}
_WAYS_OUT = {
    "Cudnn": "set torch.backends.cudnn.enabled = False",
    "Miopen": "set torch.backends.cudnn.enabled = False",
    "NnpackSpatial": "call torch.backends.nnpack.set_flags(False)",
}
_BATCH_SIZES = (1, 64)  # the choice of a kernel depends on it
_TF32_OVERRIDES = ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE")
_ONEDNN_MODES = ("DNNL_DEFAULT_FPMATH_MODE", "ONEDNN_DEFAULT_FPMATH_MODE")
_BFLOAT16_PRODUCT = 2.0**-6  # two factors, each cut to 8 bits; TF32 keeps more


def _applying(function: functions.Function) -> Callable[["Operations", Tensor], Tensor]:
    return lambda self, x: self._builder.activated(x, function)


class Operations:
    """One method for each of the dispatcher's operations, less its underscores."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def to_copy(self, x: Tensor, **where: Any) -> Tensor:
        return x

    def add(self, x: Any, y: Any, alpha: float = 1) -> Tensor:
        return self._builder.added(x, y) if alpha == 1 else self.sub(x, y, -alpha)

    def masked_fill(self, x: Tensor, mask: np.ndarray, value: float) -> Tensor:
        return self._builder.added(self.mul(x, 1 - mask), np.where(mask, value, 0.0))

    def sub(self, x: Any, y: Any, alpha: float = 1) -> Tensor:
        return self._builder.summed((x, 1), (y, -alpha))

    def rsub(self, x: Any, y: Any, alpha: float = 1) -> Tensor:
        return self.sub(y, x, alpha)

    def neg(self, x: Tensor) -> Tensor:
        return self._builder.summed((x, -1))

    def mul(self, x: Any, y: Any) -> Tensor:
        return self._builder.multiplied(x, y)

    def div(self, x: Any, y: Any) -> Tensor:
        return self._builder.divided(x, y)

    def mm(self, x: Any, y: Any) -> Tensor:
        return self._builder.matrix_product(x, y)

    mv = bmm = mm

    def addmm(self, bias: Any, x: Any, y: Any) -> Tensor:
        is_layer = isinstance(x, Tensor) and not isinstance(y, Tensor) and y.ndim == 2
        if is_layer and not isinstance(bias, Tensor) and prod(bias.shape[:-1]) == 1:
            return self._builder.dense(x, y, bias.astype(float))
        if not isinstance(bias, Tensor) and np.isneginf(bias).any():
            finite = np.where(hidden := np.isneginf(bias), 0.0, bias)
            return self.add(self.addmm(finite, x, y), np.where(hidden, -np.inf, 0.0))
        # The bias is a term of the same sum, so it takes all of that sum's roundings.
        return self._builder.summed((self.mm(x, y), 1), (bias, 1), roundings=x.shape[-1] + 4)

    baddbmm = addmm

    def convolution(self, x: Tensor, weights: np.ndarray, bias: Any, *settings: Any) -> Tensor:
        strides, padding, dilations, transposed, more, groups = settings[:6]
        window = _window(weights.ndim - 2, weights.shape[2:], strides, padding, dilations)
        bias = 0.0 if bias is None else bias
        if not transposed:
            return self._builder.convolved(x, weights, bias, window, groups)
        window = window._replace(after=np.subtract(window.after, more).tolist())
        return blocks.transposed_convolution(self._builder, x, weights, bias, window, groups)

    def upsample_bilinear2d(self, x: Tensor, sides: Any, aligned: bool, *scales: Any) -> Tensor:
        for k, side in enumerate(sides):
            places, before = np.arange(side), x.shape[2 + k]
            step = 1 / scales[k] if k < len(scales) and scales[k] else before / side
            if side == before and step != 1 and not aligned:  # some kernels then only copy
                raise Unsupported("a scale factor that leaves a side as it is")
            places = np.linspace(0, before - 1, side) if aligned else (places + 0.5) * step - 0.5
            x = blocks.interpolated(self._builder, x, 2 + k, places)
        return x

    upsample_linear1d = upsample_trilinear3d = upsample_bilinear2d

    def max_pool2d_with_indices(self, x: Tensor, *window: Any) -> Tensor:
        return self._builder.max_pooled(x, _window(2, *window))

    def max_pool3d_with_indices(self, x: Tensor, *window: Any) -> Tensor:
        return self._builder.max_pooled(x, _window(3, *window))

    def avg_pool2d(
        self,
        x: Tensor,
        sizes: Any,
        strides: Any = (),
        padding: Any = 0,
        ceiling: bool = False,
        counts_padding: bool = True,
    ) -> Tensor:
        window = _window(2, sizes, strides, padding, 1, ceiling)
        return self._builder.mean_pooled(x, window, counts_padding)

    def adaptive_avg_pool2d(self, x: Tensor, sides: Any) -> Tensor:
        return self._builder.mean_pooled(x, _even_window(x, sides), True)

    def adaptive_max_pool2d(self, x: Tensor, sides: Any) -> Tensor:
        return self._builder.max_pooled(x, _even_window(x, sides))

    def mean(self, x: Tensor, axes: Any = None, keep: bool = False) -> Tensor:
        return self._builder.mean(x, axes or range(len(x.shape)), keep)

    def sum(self, x: Tensor, axes: Any = None, keep: bool = False) -> Tensor:
        return self._builder.mean(x, axes or range(len(x.shape)), keep, divides=False)

    def native_batch_norm(self, x: Tensor, scale: Any, shift: Any, *settings: Any) -> Tensor:
        mean, variance, training, _, epsilon = settings
        if training:
            raise Unsupported("a normalisation by the statistics of the batch")
        scale, shift = 1.0 if scale is None else scale, 0.0 if shift is None else shift
        return self._builder.normalised(x, scale, shift, mean, variance, epsilon)

    cudnn_batch_norm = miopen_batch_norm = native_batch_norm

    def native_layer_norm(
        self, x: Tensor, sides: Any, scale: Any, shift: Any, eps: float
    ) -> Tensor:
        return blocks.standardised(self._builder, x, prod(sides), eps, scale, shift)

    def native_group_norm(self, x: Tensor, scale: Any, shift: Any, *settings: Any) -> Tensor:
        _, channels, positions, groups, eps = settings
        shape = (channels, *[1] * (len(x.shape) - 2))
        scale, shift = (None if part is None else part.reshape(shape) for part in (scale, shift))
        count = channels // groups * positions
        return blocks.standardised(self._builder, x, count, eps, scale, shift)

    def scaled_dot_product_flash_attention_for_cpu(
        self,
        query: Any,
        key: Any,
        value: Any,
        dropout: float = 0.0,
        is_causal: bool = False,
        attn_mask: Any = None,
        scale: float | None = None,
    ) -> Tensor:
        mask = np.zeros((query.shape[-2], key.shape[-2])) + (0 if attn_mask is None else attn_mask)
        if is_causal:
            mask = np.where(np.tri(*mask.shape[-2:]), mask, -np.inf)
        scale = query.shape[-1] ** -0.5 if scale is None else scale
        return blocks.attention(self._builder, query, key, value, scale, mask)

    relu, sigmoid = _applying(functions.RELU), _applying(functions.SIGMOID)
    tanh, erf = _applying(functions.TANH), _applying(functions.ERF)
    silu, mish = _applying(functions.SILU), _applying(functions.MISH)
    hardswish, sign = _applying(functions.HARD_SWISH), _applying(functions.SIGN)
    exp, log = _applying(functions.EXP), _applying(functions.LOG)
    sqrt, rsqrt = _applying(functions.SQRT), _applying(functions.RSQRT)
    reciprocal, sgn = _applying(functions.RECIPROCAL), sign

    def gelu(self, x: Tensor, approximate: str = "none") -> Tensor:
        function = functions.GELUS[approximate]
        return self._builder.activated(x, function)

    def elu(self, x: Tensor, alpha: float = 1, scale: float = 1, rate: float = 1) -> Tensor:
        return self._builder.activated(x, functions.elu(scale, alpha * scale, rate))

    def celu(self, x: Tensor, alpha: float = 1) -> Tensor:
        return self.elu(x, alpha, 1, 1 / alpha)

    def softplus(self, x: Tensor, rate: float = 1, linear_from: float = 20) -> Tensor:
        b, function = self._builder, functions.softplus(linear_from)
        if not linear_from <= (most := 88 if b.unit > DOUBLE else 709):
            raise Unsupported(f"a softplus with a threshold above {most}, whose `exp` can overflow")
        if rate == 1 and linear_from == float(np.float32(linear_from)):
            return b.activated(x, function)
        # The side of the jump depends on how the product and the threshold round.
        return b.divided(b.activated(b.summed((x, rate), roundings=5), function), rate)

    def pow(self, x: Tensor, exponent: float) -> Tensor:
        return self._builder.power(x, exponent)

    def abs(self, x: Tensor) -> Tensor:
        return self._builder.leaky(x, -1.0)

    def hardsigmoid(self, x: Tensor) -> Tensor:
        return self._builder.clipped(self._builder.summed((x, 1 / 6), (0.5, 1), roundings=5), 0, 1)

    def leaky_relu(self, x: Tensor, slope: float = 0.01) -> Tensor:
        return self._builder.leaky(x, slope)

    prelu_kernel = leaky_relu

    def hardtanh(self, x: Tensor, low: float = -1.0, high: float = 1.0) -> Tensor:
        return self._builder.clipped(x, low, high)

    def clamp(self, x: Tensor, low: Any = None, high: Any = None) -> Tensor:
        return self._builder.clipped(x, low, high)

    clamp_min = clamp

    def softmax(self, x: Tensor, axis: int, widens: bool = False) -> Tensor:
        return self._builder.softmax(x, axis, "softmax")

    safe_softmax = softmax

    def log_softmax(self, x: Tensor, axis: int, widens: bool) -> Tensor:
        return self._builder.softmax(x, axis, "log_softmax")


def recurrent(builder: Builder, name: str, x: Any, first: Any, *rest: Any) -> list[Tensor]:
    """Take the arguments of `torch.lstm`, `torch.gru_cell` or their like. Return as they do."""
    kind, first = name.removesuffix("_cell"), first if name.startswith("lstm") else [first]
    if kind != name:
        weights = (part for part in rest if part is not None)
        return blocks.Cell(kind, *weights).step(builder, x, first)
    weights, has_biases, depth, dropout, training, is_bidirectional, batch_first = rest
    directions, each = 1 + is_bidirectional, 2 + 2 * has_biases
    if len(weights) != depth * directions * each or (dropout and training):
        raise Unsupported("a recurrent layer with projections, or dropout that is switched on")
    cells = [blocks.Cell(kind, *weights[k : k + each]) for k in range(0, len(weights), each)]
    x, last = builder.rearranged([x], lambda p: p.swapaxes(0, int(batch_first))), []
    for start in range(0, len(cells), directions):
        own = range(start, start + directions)
        states = [[blocks.taken(builder, part, k) for part in first] for k in own]
        x, states = blocks.recurrent(builder, x, [cells[k] for k in own], states)
        x = builder.rearranged([x], lambda p: p.swapaxes(1, 2).reshape(len(p), p.shape[2], -1))
        last += states
    x = builder.rearranged([x], lambda p: p.swapaxes(0, int(batch_first)))
    return [x, *(blocks.stacked(builder, part) for part in zip(*last, strict=True))]


def _window(
    axes: int,
    sizes: Any,
    strides: Any = (),
    padding: Any = 0,
    dilations: Any = 1,
    ceiling: bool = False,
) -> Window:
    parts = (sizes, strides or sizes, padding, padding, dilations)
    return Window(*(np.broadcast_to(part, axes).tolist() for part in parts), ceiling)  # type: ignore[call-arg]


def _even_window(x: Tensor, sides: Any) -> Window:
    sizes, rest = np.divmod(x.shape[-2:], sides)
    if rest.any():
        raise Unsupported("adaptive pooling to a size that does not divide the image")
    return _window(2, sizes.tolist())


def require_same_fast_path(module: torch.nn.Module) -> None:
    """Without gradients, an encoder layer runs as one kernel, which takes its parts to be stock."""
    nn, functional = torch.nn, torch.nn.functional
    for layer in module.modules():
        if isinstance(layer, nn.TransformerEncoderLayer) and layer.activation_relu_or_gelu:
            f, is_gelu = layer.activation, layer.activation_relu_or_gelu == 2
            function, kind = (functional.gelu, nn.GELU) if is_gelu else (functional.relu, nn.ReLU)
            is_exact = f is function or (type(f) is kind and vars(f).get("approximate") != "tanh")
            parts = layer.self_attn, layer.linear1, layer.linear2, layer.norm1, layer.norm2
            stock = nn.MultiheadAttention, nn.Linear, nn.Linear, nn.LayerNorm, nn.LayerNorm
            is_stock = is_exact and tuple(map(type, parts)) == stock
            if not is_stock and torch.backends.mha.get_fastpath_enabled():
                raise Unsupported(
                    "a TransformerEncoderLayer whose fused kernel computes another function; for "
                    "bounds, call torch.backends.mha.set_fastpath_enabled(False)"
                )


def require_known_device(device: Any, is_compiled: bool) -> None:
    if device.type != "cpu" and (device.type != "cuda" or is_compiled):
        kernels = "compiled kernels" if is_compiled else "kernels"
        raise Unsupported(
            f"the rounding of {kernels} on {device.type!r}; for bounds, run the module on the CPU"
        )


def product_error(device: Any, dtype: Any) -> float:
    """Bound the further relative error of one product in a dense layer or a convolution."""
    if dtype != torch.float32:
        return 0.0
    if device.type == "cuda":
        # Tensor cores do not add as IEEE 754 says, so no allowance is known to cover them.
        overridden = any(os.environ.get(name) == "1" for name in _TF32_OVERRIDES)
        if overridden or _is_reduced(torch.backends.cuda.matmul):
            raise Unsupported(
                "products in TF32; for bounds, call torch.set_float32_matmul_precision('highest')"
            )
        return 0.0
    parts = (getattr(torch.backends.mkldnn, name, None) for name in ("matmul", "conv", "rnn"))
    by_default = any(os.environ.get(name, "strict").lower() != "strict" for name in _ONEDNN_MODES)
    return _BFLOAT16_PRODUCT * (by_default or any(map(_is_reduced, parts)))


def require_direct_convolution(x: Any, *arguments: Any) -> None:
    """Take the arguments of `aten.convolution`, and ask PyTorch which kernel it gives them to."""
    for size in _BATCH_SIZES:
        batch = x[:1].expand(size * len(x), *x.shape[1:])
        backend = torch._C._select_conv_backend(batch, *arguments)
        # oneDNN's transposed convolution has no name in Python.
        is_onednn = backend.value == torch._C._ConvBackend.Mkldnn.value + 1
        kernel = "Mkldnn" if is_onednn else backend.name
        if kernel not in _DIRECT:
            way_out = _WAYS_OUT.get(kernel, "use float64 on the CPU")
            raise Unsupported(f"the rounding of {kernel} convolutions; for bounds, {way_out}")


def _is_reduced(backend: Any) -> bool:
    if hasattr(backend, "fp32_precision"):
        return backend.fp32_precision not in ("none", "ieee")
    return bool(torch.get_float32_matmul_precision() != "highest")  # before PyTorch 2.9
