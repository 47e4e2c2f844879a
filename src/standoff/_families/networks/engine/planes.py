"""Linear relaxations of the nonlinear layers: for given slopes, the nearest plane on one side.

For a term `f(z)` over a box of operands, and `side` 1 or -1, that plane has the offset

    side * min(side * (f(z) - slopes . z)  for low <= z <= high),

less the rounding error of the term. With slopes of 0, that is an end of the term's interval.
"""

from itertools import pairwise

import numpy as np
from scipy import special

from standoff._families.networks.engine.maps import Model
from standoff._families.networks.functions import RELU, Function
from standoff._families.networks.graph import Activation, LogSumExp, MaxPool, Nonlinear
from standoff._families.networks.slopes import tangent_level

_MOST_STEPS = 60


def interval(
    model: Model, layer: Nonlinear, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Bound each term, given (operands, terms, ...). It is NaN where the term may be undefined."""
    if isinstance(layer, MaxPool) or (isinstance(layer, Activation) and layer.function is RELU):
        return layer.combine(low), layer.combine(high)
    if isinstance(layer, LogSumExp):
        error = term_error(model, layer, low, high)
        return layer.combine(low) - error, layer.combine(high) + error
    flat = np.zeros_like(low)
    return offsets(model, layer, low, high, flat, 1), offsets(model, layer, low, high, flat, -1)


def offsets(
    model: Model, layer: Nonlinear, low: np.ndarray, high: np.ndarray, slopes: np.ndarray, side: int
) -> np.ndarray:
    sizes = np.maximum(-low, high)
    if isinstance(layer, Activation):
        least = _least(layer.function, low[0], high[0], slopes[0], side)
    elif isinstance(layer, MaxPool):
        # From below, the slopes are an average. From above, try each member as the largest.
        widest = (high - slopes * (high - low)).max(axis=0) - (slopes * low).sum(axis=0)
        least = np.zeros_like(widest) if side > 0 else -widest
    elif isinstance(layer, LogSumExp) and side > 0:
        least = special.entr(slopes).sum(axis=0)  # its conjugate, since the slopes are an average
    elif isinstance(layer, LogSumExp):
        level = tangent_level(layer, low, high)
        excess = np.maximum(*(np.exp(end - level) - slopes * end for end in (low, high)))
        least = 1 - level - excess.sum(axis=0)
    else:
        corners = [(x, y) for x in (low[0], high[0]) for y in (low[1], high[1])]
        least = np.min([side * ((x - slopes[1]) * y - slopes[0] * x) for x, y in corners], axis=0)
    own = model.ours * ((abs(slopes) * sizes).sum(axis=0) + abs(least))
    return side * (least - own - term_error(model, layer, low, high))


def term_error(model: Model, layer: Nonlinear, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    graph, sizes = model.graph, np.maximum(-low, high)
    if isinstance(layer, MaxPool | LogSumExp):
        return model.ours * (sizes.max(axis=0) + 4 * isinstance(layer, LogSumExp))
    if not isinstance(layer, Activation):
        rate = (layer.terms + 4) * graph.unit / (1 - (layer.terms + 4) * graph.unit)
        return (rate + graph.product_error + model.ours) * sizes[0] * sizes[1] + model.underflow
    if layer.function is RELU:
        return model.ours * sizes[0] + model.underflow
    constant, per_z, per_h = layer.function.errors
    # Where a function has an error relative to its value, it is largest at an end.
    largest = np.maximum(abs(layer.combine(low)), abs(layer.combine(high)))
    roundings = constant + per_z * sizes[0] + per_h * largest
    return (graph.unit + 2.0**-52) * roundings + model.ours * largest + model.underflow


def _least(
    f: Function, low: np.ndarray, high: np.ndarray, slope: np.ndarray, side: int
) -> np.ndarray:
    """Return the least of `g(z) = side * (f(z) - slope * z)`, piece by piece."""
    breaks = sorted((*f.kinks, *f.inflections))
    points = (low, high, *(np.clip(point, low, high) for point in breaks))
    least = np.min([side * (f.value(z) - slope * z) for z in points], axis=0)
    for start, end in pairwise([-np.inf, *breaks, np.inf] if f is not RELU else ()):
        a = np.maximum(low, np.nextafter(start, np.inf))
        b = np.minimum(high, np.nextafter(end, -np.inf))
        if (inside := a <= b).any():
            piece = _least_on_piece(f, a[inside], b[inside], slope[inside], side)
            least[inside] = np.minimum(least[inside], piece)
    if f.domain == "real":
        return least
    return np.where((low > 0) | ((high < 0) & (f.domain == "nonzero")), least, np.nan)


def _least_on_piece(
    f: Function, a: np.ndarray, b: np.ndarray, slope: np.ndarray, side: int
) -> np.ndarray:
    """If `g` falls at `a` and rises at `b`, it is convex, and lies above each of its tangents.

    The Illinois method finds a tangent that is nearly flat. Otherwise the least is at an end.
    """
    least = np.minimum(side * (f.value(a) - slope * a), side * (f.value(b) - slope * b))
    at_a, at_b = side * (f.slope(a) - slope), side * (f.slope(b) - slope)
    left = np.flatnonzero((at_a < 0) & (at_b > 0))
    a, b, at_a, at_b, slope = (part[left] for part in (a, b, at_a, at_b, slope))
    enough = 1e-12 * np.minimum(-at_a, at_b) * (b - a) + 1e-16 * abs(least[left])
    for step in range(_MOST_STEPS if len(left) else 0):
        # The root stays between `a` and `b`, and `b` is the latest guess.
        z = (a + b) / 2 if step % 6 == 5 else a + (b - a) * (at_a / (at_a - at_b))
        z = z.clip(np.minimum(a, b), np.maximum(a, b))
        at_z = side * (f.slope(z) - slope)
        crossed = (at_z > 0) != (at_b > 0)
        a, at_a, b, at_b = np.where(crossed, b, a), np.where(crossed, at_b, at_a / 2), z, at_z
        doubt = abs(at_b * (b - a))
        if (done := (doubt <= enough) | (step == _MOST_STEPS - 1)).any():
            tangent = side * (f.value(b[done]) - slope[done] * b[done]) - doubt[done]
            least[left[done]] = np.minimum(least[left[done]], tangent)
            if done.all():
                break
            left, a, b, at_a, at_b, slope, enough = (
                part[~done] for part in (left, a, b, at_a, at_b, slope, enough)
            )
    return least
