"""Cutting planes from the convex hull of one ReLU over the box of its sources.

The triangle relaxation sees only the range of `z = c + w . d`, where `d` is how far the sources are
from the middle of their box, `|d| <= r`. But each source may have a slope of its own (Anderson et
al. 2020, Tjandraatmadja et al. 2020). For any shares `0 <= e <= 1`, with `t = e . (|w| r)`,

    relu(z)  <=  (e w) . d + max(t, c + |w| . r - t).

The offset is least if the two are equal, and that leaves the shares much freedom. It is used to
cancel what the rest of the bound loses on each source. To tune every share would cost a variable
for each weight. Here a source has one *tilt*, which all its readers follow; `flat_certificate.py`
gives the shares that result.
"""

import numpy as np

from standoff._core.jit import add, kernel, larger, smaller
from standoff._families.networks.bounds.state import Bounds


@kernel
def measure_box(b: Bounds, i: int) -> None:
    """Set a neuron's `c` and `|w| . r`, from the present bounds of its sources."""
    net, weights, mids, radii = b.net, b.net.weights, b.h_mid, b.h_radius
    centre, spread = net.bias[i], 1e-300
    for run in range(net.first_run[i], net.last_run[i]):
        source = np.uint64(net.run_source[run])
        start = np.uint64(net.base[i]) + np.uint64(net.run_weight[run])
        for k in range(np.uint64(net.run_length[run])):
            centre = add(centre, weights[start + k] * mids[source + k])
            spread = add(spread, abs(weights[start + k]) * radii[source + k])
    b.cuts.centre[i], b.cuts.spread[i] = centre, spread


@kernel
def substitute_cut(b: Bounds, i: int, h_coef: float) -> tuple[float, float]:
    """Replace `h_coef * h[i]`, where `h_coef < 0`, by the cut.

    Return its constant, and a coefficient on `z[i]` that is still to be substituted.
    """
    net, weights, tilts, coefs = b.net, b.net.weights, b.cuts.tilt, b.coefs
    reach, _, at_mid = _tilted_sums(b, i, b.h_mid)
    of_tilted, of_z, offset = _balanced(b, i, reach)
    factor, centre, share = h_coef * of_tilted, b.cuts.centre[i], _even_share(b, i)
    for run in range(net.first_run[i], net.last_run[i]):
        source = np.uint64(net.run_source[run])
        start = np.uint64(net.base[i]) + np.uint64(net.run_weight[run])
        for k in range(np.uint64(net.run_length[run])):
            coefs[source + k] += factor * _tilted(weights[start + k], share, tilts[source + k])
    b.rounding -= h_coef * (b.z_error[i] + 4 * net.bound_error * (abs(centre) + b.cuts.spread[i]))
    return h_coef * (offset - of_z * centre) - factor * at_mid, h_coef * of_z


@kernel
def cut_at(b: Bounds, i: int, h: np.ndarray, z: float) -> float:
    """Return the cut's bound on `h[i]`, given the sources and the pre-activation that they make."""
    reach, at_h, at_mid = _tilted_sums(b, i, h)
    of_tilted, of_z, offset = _balanced(b, i, reach)
    return of_tilted * (at_h - at_mid) + of_z * (z - b.cuts.centre[i]) + offset


@kernel
def _even_share(b: Bounds, i: int) -> float:
    return min(max(0.5 + 0.5 * b.cuts.centre[i] / b.cuts.spread[i], 0.0), 1.0)


@kernel
def _tilted(weight: float, share: float, tilt: float) -> float:
    slope = share * weight + tilt * abs(weight)
    return larger(smaller(slope, larger(weight, 0.0)), smaller(weight, 0.0))


@kernel
def _tilted_sums(b: Bounds, i: int, h: np.ndarray) -> tuple[float, float, float]:
    """Return `t` for the tilted slopes, and their products with `h` and with the box's middle."""
    net, weights, tilts, mids, radii = b.net, b.net.weights, b.cuts.tilt, b.h_mid, b.h_radius
    share, reach, at_h, at_mid = _even_share(b, i), 0.0, 0.0, 0.0
    for run in range(net.first_run[i], net.last_run[i]):
        source = np.uint64(net.run_source[run])
        start = np.uint64(net.base[i]) + np.uint64(net.run_weight[run])
        for k in range(np.uint64(net.run_length[run])):
            slope = _tilted(weights[start + k], share, tilts[source + k])
            reach = add(reach, abs(slope) * radii[source + k])
            at_h, at_mid = add(at_h, slope * h[source + k]), add(at_mid, slope * mids[source + k])
    return reach, at_h, at_mid


@kernel
def _balanced(b: Bounds, i: int, reach: float) -> tuple[float, float, float]:
    """Return how much of the tilted slopes, and of `w`, gives the least offset; and that offset."""
    spread = b.cuts.spread[i]
    wanted = _even_share(b, i) * spread
    offset = max(wanted, b.cuts.centre[i] + spread - wanted)
    if reach > wanted:
        return wanted / reach, 0.0, offset
    of_z = (wanted - reach) / (spread - reach + 1e-300)
    return 1 - of_z, of_z, offset
