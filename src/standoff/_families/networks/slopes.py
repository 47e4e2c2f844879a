"""The slopes that a relaxation may take, and so the meaning of `alpha` in a certificate.

A nonlinear term `f(z)`, over a box of operands, is bounded by a plane from below (side 1) and from
above (side -1). Any slopes will do, since the offset is worked out for them. So nothing here is
trusted. But saved certificates rely on these choices, so they must not change. Each is continuous
in the box, so that a replay that rounds another way finds nearly the same planes.

    term       alpha = 0                     alpha = 1                  alpha = 2
    ReLU       0 below, the secant above     1 below, the secant above
    smooth     the least secant of a quarter the secant                 the greatest of a quarter
    product    one plane of McCormick's      the other
    maximum    the likeliest member below    all that can win
    logsumexp  a tangent below, and the chords of the exponentials above; for any alpha
"""

import numpy as np

from standoff._families.networks.functions import RELU, Function
from standoff._families.networks.graph import Activation, LogSumExp, MaxPool, Nonlinear

ALPHA_STEPS = 127  # in one unit of alpha, as a certificate stores it


def slope_options(layer: Nonlinear, low: np.ndarray, high: np.ndarray, side: int) -> np.ndarray:
    """Given (operands, ...) bounds, return the slopes at each whole alpha, on a new axis."""
    if isinstance(layer, Activation) and layer.function is RELU:
        active = high > 0
        if side > 0:
            return np.array([active & (low >= 0), active], float)
        secant = np.where(low >= 0, active, high.clip(0) / np.maximum(high - low, 1e-300))
        return np.array([secant, secant])
    if isinstance(layer, Activation):
        return _secants(layer.function, low, high)
    if isinstance(layer, MaxPool):
        return _shares(low, high, side)
    if isinstance(layer, LogSumExp):
        return np.array([_tangent(low, high) if side > 0 else _chords(layer, low, high)] * 2)
    first, second = (low, high) if side > 0 else (high, low)
    return np.array([[first[1], low[0]], [second[1], high[0]]])


def usual_alpha(layer: Nonlinear, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Below a ReLU this is CROWN's choice, of whichever slope leaves less area, but smoothed."""
    if isinstance(layer, Activation) and layer.function is RELU:
        return (0.5 + 25 * (high[0] + low[0]) / np.maximum(high[0] - low[0], 1e-300)).clip(0, 1)
    usual = 1.0 if isinstance(layer, Activation) else 0.0 if isinstance(layer, MaxPool) else 0.5
    return np.full(low.shape[1:], usual)


def slopes_at(options: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    slopes = options[0]
    for k in range(1, len(options)):
        slopes = slopes + (alpha - (k - 1)).clip(0, 1) * (options[k] - options[k - 1])
    return slopes


def _secants(f: Function, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    width = high - low
    values = f.value(np.array([low, *(low + width * k / 4 for k in (1, 2, 3)), high]))
    quarters = np.diff(values, axis=0) / (width / 4)
    secants = np.array([quarters.min(axis=0), quarters.mean(axis=0), quarters.max(axis=0)])
    # Over so short a range, a difference is mostly rounding.
    is_short = width <= 1e-7 * (abs(low) + abs(high)) + 1e-100
    return np.where(is_short, f.slope(high), secants) if is_short.any() else secants


def _shares(low: np.ndarray, high: np.ndarray, side: int) -> np.ndarray:
    """Return weights of a window's members that add up to 1, or from above to at most 1."""
    width, middle = np.maximum(high - low, 1e-100), low / 2 + high / 2
    reach = (high - low.max(axis=0)).clip(0) / width
    if side < 0:
        return np.array([reach / np.maximum(reach.sum(axis=0), 1)] * 2)
    lead = np.exp(20 * (middle - middle.max(axis=0)) / width.max(axis=0))
    shares = np.array([(reach + 1e-30) * lead, reach + 1e-30 * lead])
    return shares / shares.sum(axis=1, keepdims=True)


def _tangent(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    middle = low / 2 + high / 2
    shares = np.exp(middle - middle.max(axis=0))
    return shares / shares.sum(axis=0)


def _chords(layer: LogSumExp, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    width = np.maximum(high - low, 1e-100)
    return np.exp(high - tangent_level(layer, low, high)) * -np.expm1(-width) / width


def tangent_level(layer: LogSumExp, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return a good `t` for `logsumexp(z) <= t - 1 + sum(exp(z - t))`, which holds for any."""
    return np.logaddexp(layer.combine(low), layer.combine(high)) - np.log(2)
