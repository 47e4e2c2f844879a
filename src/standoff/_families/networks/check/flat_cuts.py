"""The checker's own cutting plane above a ReLU, in terms of its sources.

Let `z = c + w . d`, where the sources are `d` away from their centres, and `|d| <= r`. The output
is 0 or `z`, so for any slopes `s` it is at most `s . d + max(|s| . r, c + |w - s| . r)`.
"""

from typing import TYPE_CHECKING

import numpy as np

from standoff._core.jit import add, kernel, larger, smaller
from standoff._families.networks.flat_certificate import MOST_EXPANDED
from standoff._families.networks.flat_network import RELU

if TYPE_CHECKING:
    from standoff._families.networks.check.flat_planes import Relaxation


@kernel
def is_expanded(b: "Relaxation", j: int) -> bool:
    """Say whether a source is replaced by its own. Its output must then be its pre-activation."""
    is_active = b.net.kinds[j] == RELU and b.low[j] > 0
    return bool(is_active and b.varies[j] and 0 < b.net.products[j] <= MOST_EXPANDED)


@kernel
def substitute_cut(b: "Relaxation", i: int, h_coef: float, block: int) -> float:
    """Put `h_coef * s` on the sources, for `h_coef <= 0`. Return the constant that is left."""
    count, c, error = _list_sources(b, i)
    sources, weights, centres, radii = b.row_sources[:count], b.row_weights, b.centre, b.radius
    spread, reach = 1e-300, 0.0
    for k, j in enumerate(sources):
        c, spread = add(c, weights[k] * centres[j]), add(spread, abs(weights[k]) * radii[j])
    even = min(max((1 + c / spread) / 2, 0.0), 1.0)
    for k, j in enumerate(sources):
        reach = add(reach, abs(weights[k]) * radii[j] * _share(weights[k], even, b.tilts[j]))
    keep, rest = 1.0, 0.0
    if reach > even * spread:
        keep = even * spread / reach
    elif reach < even * spread:
        keep = min((1 - even) * spread / (spread - reach), 1.0)
        rest = 1 - keep
    if_off = if_on = at_centres = 0.0
    for k, j in enumerate(sources):
        slope = weights[k] * (keep * _share(weights[k], even, b.tilts[j]) + rest)
        b.coefs[j], b.marks[j // block] = b.coefs[j] + h_coef * slope, True
        if_off, if_on = if_off + abs(slope) * radii[j], if_on + abs(weights[k] - slope) * radii[j]
        at_centres += slope * centres[j]
    return h_coef * (max(if_off, c + if_on) - at_centres + error)


@kernel
def _list_sources(b: "Relaxation", i: int) -> tuple[int, float, float]:
    """Put the terms of `z[i]` in the row. Return their count, the bias, and the rounding error."""
    net, sources, weights, places = b.net, b.row_sources, b.row_weights, b.row_places
    count, bias, error = 0, net.bias[i], b.error[i]
    for run in range(net.first_run[i], net.last_run[i]):
        for k in range(net.run_length[run]):
            j, weight = net.run_source[run] + k, net.weights[net.base[i] + net.run_weight[run] + k]
            if not is_expanded(b, j):
                sources[count], weights[count], count = j, weight, count + 1
                continue
            bias, error = bias + weight * net.bias[j], error + abs(weight) * b.error[j]
            for own in range(net.first_run[j], net.last_run[j]):
                for at in range(net.run_length[own]):
                    inner = net.run_source[own] + at
                    if places[inner] < 0:
                        places[inner], sources[count], weights[count] = count, inner, 0.0
                        count += 1
                    factor = net.weights[net.base[j] + net.run_weight[own] + at]
                    weights[places[inner]] += weight * factor
    for j in sources[:count]:
        places[j] = -1
    return count, bias, error


@kernel
def _share(weight: float, even: float, tilt: float) -> float:
    return smaller(larger(even + np.sign(weight) * tilt, 0.0), 1.0)
