"""Which of PyTorch's kernels the rounding argument covers, under the settings now in force.

Nothing is pinned: a bound is about the user's own forward call, which runs under their settings.
"""

import os
from typing import Any

import torch

from standoff._core.errors import Unsupported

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
