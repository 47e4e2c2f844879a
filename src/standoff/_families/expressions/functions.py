"""The smooth functions of one number that a graph can apply. Only facts are stated here, no bounds.

Each rises over its domain, and takes each slope at no more than one point and its mirror image.
"""

import math

import numpy as np

from standoff._core.jit import kernel

LOG, LOG1P, EXP, EXPM1, POWER, TANH, ARCTAN, ARCSINH, ERFINV = range(9)

_HALF_ROOT_PI = math.sqrt(math.pi) / 2


@kernel
def domain_start(function: int) -> float:
    """Under this, the function gives NaN. That of ERFINV is only given numbers in (-1, 1)."""
    return 0.0 if function in (LOG, POWER) else -1.0 if function == LOG1P else -np.inf


@kernel
def value(function: int, exponent: float, x: float) -> float:
    if function == LOG:
        return np.log(x)
    if function == LOG1P:
        return np.log1p(x)
    if function == EXP:
        return np.exp(x)
    if function == EXPM1:
        return np.expm1(x)
    if function == POWER:
        return np.sqrt(x) if exponent == 0.5 else x**exponent
    if function == TANH:
        return np.tanh(x)
    if function == ARCTAN:
        return np.arctan(x)
    if function == ARCSINH:
        return np.arcsinh(x)
    # Newton's method, from Winitzki's (2008) approximation, which is good to three digits.
    size = abs(x)
    log = np.log1p(-size * size)
    middle = 2 / (np.pi * 0.147) + log / 2
    y = np.sqrt(max(np.sqrt(middle * middle - log / 0.147) - middle, 0.0))
    for _ in range(5):
        excess = math.erf(y) - size if size < 0.5 else 1 - size - math.erfc(y)
        y -= excess * _HALF_ROOT_PI * np.exp(y * y)
    return math.copysign(y, x)


@kernel
def point_of_slope(function: int, exponent: float, slope: float) -> float:
    """Return where the derivative is `slope`, or NaN. For an odd function, also at minus that."""
    if function in (LOG, LOG1P):
        return 1 / slope - (function == LOG1P)
    if function in (EXP, EXPM1):
        return np.log(slope)
    if function == POWER:
        return (slope / exponent) ** (1 / (exponent - 1))
    if function == TANH:
        return np.arccosh(1 / np.sqrt(slope))
    if function == ARCTAN:
        return np.sqrt(1 / slope - 1)
    if function == ARCSINH:
        return np.sqrt(1 / slope - 1) * np.sqrt(1 / slope + 1)
    return math.erf(np.sqrt(np.log(slope / _HALF_ROOT_PI)))
