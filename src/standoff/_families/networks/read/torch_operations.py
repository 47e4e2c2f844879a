"""The operations of PyTorch's dispatcher that can be bounded, and the kernels that they may run in.

No setting is changed: a bound is about the user's own forward call, under the settings in force.
"""

import os
from typing import Any

import numpy as np
import torch

from standoff._core.errors import Unsupported
from standoff._families.networks.graph import RELU, SIGMOID, TANH
from standoff._families.networks.read.builder import Builder, Tensor, Window

# These form each output as a sum of products. cuDNN, MIOpen and NNPACK may use Winograd or FFT.
_DIRECT = {
    *("CudaDepthwise2d", "CudaDepthwise3d", "Mkldnn", "Slow2d", "Slow3d", "SlowDilated2d"),
    "SlowDilated3d",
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


class Operations:
    """One method for each of the dispatcher's operations, less its underscores."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder

    def to_copy(self, x: Tensor, **where: Any) -> Tensor:
        return x

    def add(self, x: Any, y: Any, alpha: float = 1) -> Tensor:
        return self._builder.summed((x, 1), (y, alpha))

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

    def mm(self, x: Tensor, weights: np.ndarray) -> Tensor:
        return self._builder.dense(x, weights)

    def mv(self, x: Tensor, weights: np.ndarray) -> Tensor:
        return self._builder.dense(x, weights[:, None])

    def addmm(self, bias: np.ndarray, x: Tensor, weights: np.ndarray) -> Tensor:
        if bias.ndim == 2 and len(bias) > 1:
            # The bias is a term of the same sum, so it takes all of that sum's roundings.
            product = self._builder.dense(x, weights)
            return self._builder.summed((product, 1), (bias, 1), roundings=len(weights) + 4)
        return self._builder.dense(x, weights, bias.astype(float))

    def convolution(self, x: Tensor, weights: np.ndarray, bias: Any, *settings: Any) -> Tensor:
        strides, padding, dilations, transposed, _, groups = settings[:6]
        if transposed:
            raise Unsupported("a transposed convolution")
        window = _window(weights.ndim - 2, weights.shape[2:], strides, padding, dilations)
        return self._builder.convolved(x, weights, 0.0 if bias is None else bias, window, groups)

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

    def mean(self, x: Tensor, axes: Any, keep: bool = False) -> Tensor:
        return self._builder.mean(x, axes, keep)

    def native_batch_norm(self, x: Tensor, scale: Any, shift: Any, *settings: Any) -> Tensor:
        mean, variance, training, _, epsilon = settings
        if training:
            raise Unsupported("a normalisation by the statistics of the batch")
        scale, shift = 1.0 if scale is None else scale, 0.0 if shift is None else shift
        return self._builder.normalised(x, scale, shift, mean, variance, epsilon)

    cudnn_batch_norm = miopen_batch_norm = native_batch_norm

    def relu(self, x: Tensor) -> Tensor:
        return self._builder.activated(x, RELU)

    def sigmoid(self, x: Tensor) -> Tensor:
        return self._builder.activated(x, SIGMOID)

    def tanh(self, x: Tensor) -> Tensor:
        return self._builder.activated(x, TANH)

    def leaky_relu(self, x: Tensor, slope: float = 0.01) -> Tensor:
        return self._builder.leaky(x, slope)

    def hardtanh(self, x: Tensor, low: float = -1.0, high: float = 1.0) -> Tensor:
        return self._builder.clipped(x, low, high)

    def clamp(self, x: Tensor, low: Any = None, high: Any = None) -> Tensor:
        return self._builder.clipped(x, low, high)

    clamp_min = clamp

    def softmax(self, x: Tensor, axis: int, widens: bool) -> Tensor:
        return self._builder.softmax(x, axis, "softmax")

    def log_softmax(self, x: Tensor, axis: int, widens: bool) -> Tensor:
        return self._builder.softmax(x, axis, "log_softmax")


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
    parts = (getattr(torch.backends.mkldnn, name, None) for name in ("matmul", "conv"))
    by_default = any(os.environ.get(name, "strict").lower() != "strict" for name in _ONEDNN_MODES)
    return _BFLOAT16_PRODUCT * (by_default or any(map(_is_reduced, parts)))


def require_direct_convolution(x: Any, *arguments: Any) -> None:
    """Take the arguments of `aten.convolution`, and ask PyTorch which kernel it gives them to."""
    for size in _BATCH_SIZES:
        batch = x[:1].expand(size * len(x), *x.shape[1:])
        kernel = torch._C._select_conv_backend(batch, *arguments).name
        if kernel not in _DIRECT:
            way_out = _WAYS_OUT.get(kernel, "use float64 on the CPU")
            raise Unsupported(f"the rounding of {kernel} convolutions; for bounds, {way_out}")


def _is_reduced(backend: Any) -> bool:
    if hasattr(backend, "fp32_precision"):
        return backend.fp32_precision not in ("none", "ieee")
    return bool(torch.get_float32_matmul_precision() != "highest")  # before PyTorch 2.9
