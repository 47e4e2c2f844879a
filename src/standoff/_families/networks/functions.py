"""The functions of one number that a network can apply. A new one is one more entry here.

Each states facts only: its value, its derivative, where it changes between convex and concave, and
how accurately the libraries compute it. The relaxations and the checker work from those.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

_Map = Callable[[np.ndarray], np.ndarray]

# The libraries' kernels are within a few units of roundoff, and their quickest `exp` within 40.
_BOUNDED, _GROWING, _RELATIVE = (32.0, 0.0, 0.0), (64.0, 64.0, 0.0), (0.0, 0.0, 64.0)


@dataclass(frozen=True, eq=False)
class Function:
    """Between its kinks and inflections, it is smooth, and either convex or concave.

    With `errors = (a, b, c)`, the model's `h = f(z)` is off by at most `u (a + b |z| + c |h|)`,
    where `u` is its unit roundoff.
    """

    name: str
    value: _Map
    slope: _Map
    errors: tuple[float, float, float]
    inflections: tuple[float, ...] = ()
    kinks: tuple[float, ...] = ()  # where it, or its derivative, jumps: to the last digit
    domain: str = "real"  # or "positive", or "nonzero"
    attack_slope: _Map | None = None  # stands in for a derivative that shows no direction


def _s_shaped(name: str, value: _Map, slope: _Map) -> Function:
    # A saturated unit keeps a trace of slope, so that an attack still has a direction.
    return Function(
        name, value, slope, _BOUNDED, (0.0,), attack_slope=lambda z: np.maximum(slope(z), 1e-12)
    )


def _normal(z: np.ndarray) -> np.ndarray:
    return np.exp(-z * z / 2) / (2 * np.pi) ** 0.5


def _logistic_slope(z: np.ndarray) -> np.ndarray:
    return special.expit(z) * special.expit(-z)


def _gate(z: np.ndarray) -> np.ndarray:
    """Return the argument of the sigmoid in GELU's approximation by tanh."""
    return (8 / np.pi) ** 0.5 * z * (1 + 0.044715 * z * z)


def _tanh_gelu_slope(z: np.ndarray) -> np.ndarray:
    z = z.clip(-100, 100)
    inner = (8 / np.pi) ** 0.5 * (1 + 3 * 0.044715 * z * z)
    return special.expit(_gate(z)) + z * _logistic_slope(_gate(z)) * inner


def _mish_slope(z: np.ndarray) -> np.ndarray:
    gate = np.tanh(np.logaddexp(z, 0))
    return gate + z * (1 - gate * gate) * special.expit(z)


RELU = Function(
    "relu", lambda z: np.maximum(z, 0), lambda z: (z > 0).astype(z.dtype), (0, 0, 0), kinks=(0.0,)
)
SIGMOID = _s_shaped("sigmoid", special.expit, _logistic_slope)
TANH = _s_shaped("tanh", np.tanh, lambda z: 4 * _logistic_slope(2 * z))
ERF = _s_shaped("erf", special.erf, lambda z: 8**0.5 * _normal(2**0.5 * z))
GELU = Function(
    "gelu",
    lambda z: z * special.ndtr(z),
    lambda z: special.ndtr(z) + z * _normal(z),
    _GROWING,
    (-(2**0.5), 2**0.5),
)
TANH_GELU = Function(
    "gelu by tanh",
    lambda z: z * special.expit(_gate(z.clip(-100, 100))),
    _tanh_gelu_slope,
    _GROWING,
    (-1.418504008791, 1.418504008791),
)
GELUS = {"none": GELU, "tanh": TANH_GELU}  # by `approximate`, as PyTorch and ONNX name it
SILU = Function(
    "silu",
    lambda z: z * special.expit(z),
    lambda z: special.expit(z) + z * _logistic_slope(z),
    _GROWING,
    (-2.399357280515, 2.399357280515),
)
MISH = Function(
    "mish",
    lambda z: z * np.tanh(np.logaddexp(z, 0)),
    _mish_slope,
    _GROWING,
    (-2.256376396361, 1.490571179485),
)
HARD_SWISH = Function(
    "hard swish",
    lambda z: z * (z / 6 + 0.5).clip(0, 1),
    lambda z: np.where(abs(z) < 3, z / 3 + 0.5, z > 0),
    _GROWING,
    kinks=(-3.0, 3.0),
)
SIGN = Function(
    "sign",
    np.sign,
    np.zeros_like,
    (0, 0, 0),
    kinks=(0.0,),
    # A straight-through estimator, as binarised networks are trained with.
    attack_slope=lambda z: 1 / (1 + np.square(z / (z.std(axis=-1, keepdims=True) + 1e-30) * 2)),
)
EXP = Function("exp", np.exp, np.exp, _RELATIVE)
LOG = Function("log", np.log, lambda z: 1 / z, (32.0, 0.0, 32.0), domain="positive")
SQUARE = Function("square", np.square, lambda z: 2 * z, (0.0, 0.0, 8.0))
SQRT = Function("sqrt", np.sqrt, lambda z: 0.5 / np.sqrt(z), _RELATIVE, domain="positive")
RSQRT = Function("rsqrt", lambda z: z**-0.5, lambda z: -0.5 * z**-1.5, _RELATIVE, domain="positive")
RECIPROCAL = Function(
    "reciprocal", lambda z: 1 / z, lambda z: -1 / z**2, _RELATIVE, domain="nonzero"
)
POWERS = {2: SQUARE, 0.5: SQRT, -0.5: RSQRT, -1: RECIPROCAL}


def elu(scale: float, below: float, rate: float) -> Function:
    """Return `scale * z` above 0, and `below * (exp(rate * z) - 1)` elsewhere."""
    if not rate > 0:  # `exp` would grow, and so would the rounding of its argument
        raise ValueError("the rate of an ELU must be positive")
    size = 64 * (abs(scale) + abs(below))
    return Function(
        f"elu {scale!r} {below!r} {rate!r}",
        lambda z: np.where(z > 0, scale * z, below * np.expm1(rate * z.clip(max=0))),
        lambda z: np.where(z > 0, scale, below * rate * np.exp(rate * z.clip(max=0))),
        (size, size, 64.0),
        kinks=(0.0,),
    )


def softplus(linear_from: float) -> Function:
    """Return `log(1 + exp(z))`, or `z` once that passes `linear_from`, where it jumps down."""
    return Function(
        f"softplus {linear_from!r}",
        lambda z: np.where(z > linear_from, z, np.logaddexp(z, 0)),
        lambda z: np.where(z > linear_from, 1, special.expit(z)),
        _GROWING,
        kinks=(linear_from,) * bool(linear_from < np.inf),
    )
