"""The checker's own cutting plane above a ReLU, in terms of its sources.

Let `z = c + w . d`, where the sources are `d` away from their centres, and `|d| <= r`. The output
is 0 or `z`, so for any slopes `s` it is at most `s . d + max(|s| . r, c + |w - s| . r)`.
"""

from typing import TYPE_CHECKING

import numpy as np

from standoff._core.jit import add, kernel, larger, smaller

if TYPE_CHECKING:
    from standoff._families.networks.check.flat_planes import Relaxation


@kernel
def substitute_cut(b: "Relaxation", i: int, h_coef: float) -> float:
    """Put `h_coef * s` on the sources, for `h_coef <= 0`. Return the constant that is left."""
    net, weights, coefs, tilts = b.net, b.net.weights, b.coefs, b.tilts
    centres, radii = b.centre, b.radius
    c, share, keep, rest = _choose_slopes(b, i)
    if_off = if_on = at_centres = 0.0
    for run in range(net.first_run[i], net.last_run[i]):
        source = np.uint64(net.run_source[run])
        start = np.uint64(net.base[i]) + np.uint64(net.run_weight[run])
        for k in range(np.uint64(net.run_length[run])):
            weight, j = weights[start + k], source + k
            slope = weight * (keep * _share_of(weight, share, tilts[j]) + rest)
            coefs[j] += h_coef * slope
            if_off = add(if_off, abs(slope) * radii[j])
            if_on = add(if_on, abs(weight - slope) * radii[j])
            at_centres = add(at_centres, slope * centres[j])
    return h_coef * (max(if_off, c + if_on) - at_centres + b.error[i])


@kernel
def _choose_slopes(b: "Relaxation", i: int) -> tuple[float, float, float, float]:
    """Return `c`; and the even share, and the factor and the term that balance the tilted ones."""
    net, weights, centres, radii, tilts = b.net, b.net.weights, b.centre, b.radius, b.tilts
    share = 0.0
    for _ in range(2):  # the first pass finds the even share
        c, spread, reach, used = net.bias[i], 1e-300, 0.0, share
        for run in range(net.first_run[i], net.last_run[i]):
            source = np.uint64(net.run_source[run])
            start = np.uint64(net.base[i]) + np.uint64(net.run_weight[run])
            for k in range(np.uint64(net.run_length[run])):
                weight, j = weights[start + k], source + k
                c, spread = add(c, weight * centres[j]), add(spread, abs(weight) * radii[j])
                reach = add(reach, abs(weight) * radii[j] * _share_of(weight, used, tilts[j]))
        share = min(max((1 + c / spread) / 2, 0.0), 1.0)
    if reach > share * spread:
        return c, share, share * spread / reach, 0.0
    keep = (1 - share) * spread / (spread - reach) if reach < share * spread else 1.0
    return c, share, min(keep, 1.0), 1 - min(keep, 1.0)


@kernel
def _share_of(weight: float, share: float, tilt: float) -> float:
    return smaller(larger(share + (tilt if weight > 0 else -tilt), 0.0), 1.0)
