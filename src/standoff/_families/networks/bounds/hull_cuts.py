"""Cutting planes from the convex hull of one ReLU over the box of its sources.

The triangle relaxation sees only the range of `z = c + w . d`, where `d` is how far the sources are
from the middle of their box, `|d| <= r`. But each source may have a slope of its own (Anderson et
al. 2020, Tjandraatmadja et al. 2020). For any shares `0 <= e <= 1`, with `t = e . (|w| r)`,

    relu(z)  <=  (e w) . d + max(t, c + |w| . r - t).

The offset is least if the two are equal, and that leaves the shares much freedom. It is used to
cancel what the rest of the bound loses on each source. To tune every share would cost a variable
for each weight. Here a source has one *tilt*, which all its readers follow; `flat_certificate.py`
gives the shares that result.

A box forgets that sources move together. So those that are active ReLUs of few inputs, as in a
first convolution, are replaced by their own sources, where their slopes can cancel.
"""

import numpy as np

from standoff._core.jit import add, kernel, larger, smaller
from standoff._families.networks.bounds.region import BLOCK
from standoff._families.networks.bounds.state import Bounds
from standoff._families.networks.flat_certificate import MOST_EXPANDED
from standoff._families.networks.flat_network import RELU


@kernel
def is_expanded(b: Bounds, j: int) -> bool:
    """A split leaves `low` at 0, so this stays the same throughout a tree."""
    net = b.net
    is_active = net.kinds[j] == RELU and b.low[j] > 0 and b.varies[j]
    return bool(is_active and 0 < net.products[j] <= MOST_EXPANDED)


@kernel
def forget_rows(b: Bounds) -> None:
    b.cuts.runs_used = b.cuts.weights_used = 0
    for i in range(len(b.low)):
        b.cuts.first_run[i] = -1


@kernel
def build_row(b: Bounds, i: int) -> bool:
    """Write `z[i]` in terms of the cut's sources, once a query. Say whether there was room."""
    net, cuts, merged = b.net, b.cuts, b.cuts.merged
    if cuts.first_run[i] >= 0:
        return True
    needed = i  # for the sources of its sources
    for run in range(net.first_run[i], net.last_run[i]):
        needed += net.run_length[run]
    if cuts.weights_used + needed > len(cuts.weights):
        return False
    cuts.first_run[i], cuts.bias[i], cuts.error[i] = cuts.runs_used, net.bias[i], b.z_error[i]
    first, past = i, 0
    for run in range(net.first_run[i], net.last_run[i]):
        for k in range(net.run_length[run]):
            j, weight = net.run_source[run] + k, net.weights[net.base[i] + net.run_weight[run] + k]
            if not is_expanded(b, j):
                _append(b, i, j, weight)
                continue
            _append(b, i, j, 0.0)
            cuts.bias[i] += weight * net.bias[j]
            cuts.error[i] += abs(weight) * b.z_error[j]
            for own in range(net.first_run[j], net.last_run[j]):
                source, start = np.int64(net.run_source[own]), net.base[j] + net.run_weight[own]
                first, past = min(first, source), max(past, source + np.int64(net.run_length[own]))  # type: ignore[assignment]
                for at in range(net.run_length[own]):
                    merged[source + at] += weight * net.weights[start + at]
    for j in range(first, past):
        if merged[j] != 0:
            _append(b, i, j, merged[j])
            merged[j] = 0.0
    cuts.last_run[i] = cuts.runs_used
    return True


@kernel
def _append(b: Bounds, i: int, source: int, weight: float) -> None:
    cuts, runs, last = b.cuts, b.cuts.runs, b.cuts.runs_used - 1
    if last < cuts.first_run[i] or runs[last, 0] + runs[last, 2] != source:
        last, cuts.runs_used = last + 1, last + 2
        runs[last, 0], runs[last, 1], runs[last, 2] = source, cuts.weights_used, 0
    runs[last, 2] += 1
    cuts.weights[cuts.weights_used], cuts.weights_used = weight, cuts.weights_used + 1


@kernel
def _run(b: Bounds, run: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    runs = b.cuts.runs
    return np.uint64(runs[run, 0]), np.uint64(runs[run, 1]), np.uint64(runs[run, 2])


@kernel
def measure_box(b: Bounds, i: int) -> None:
    """Set a neuron's `c` and `|w| . r`, from the present bounds of its sources."""
    cuts, weights, mids, radii = b.cuts, b.cuts.weights, b.h_mid, b.h_radius
    centre, spread = cuts.bias[i], 1e-300
    for run in range(cuts.first_run[i], cuts.last_run[i]):
        source, start, length = _run(b, run)
        for k in range(length):
            centre = add(centre, weights[start + k] * mids[source + k])
            spread = add(spread, abs(weights[start + k]) * radii[source + k])
    cuts.centre[i], cuts.spread[i] = centre, spread


@kernel
def substitute_cut(b: Bounds, i: int, h_coef: float) -> float:
    """Replace `h_coef * h[i]`, where `h_coef < 0`, by the cut. Return its constant."""
    cuts, weights, tilts, coefs = b.cuts, b.cuts.weights, b.cuts.tilt, b.coefs
    reach, _, at_mid = _tilted_sums(b, i, b.h_mid)
    of_tilted, of_w, offset = _balanced(b, i, reach)
    factor, rest, share = h_coef * of_tilted, h_coef * of_w, _even_share(b, i)
    for run in range(cuts.first_run[i], cuts.last_run[i]):
        source, start, length = _run(b, run)
        for k in range(length):
            weight = weights[start + k]
            coefs[source + k] += factor * _tilted(weight, share, tilts[source + k]) + rest * weight
        for block in range(np.int64(source) // BLOCK, np.int64(source + length - 1) // BLOCK + 1):
            b.marks[block] = True
    centre = cuts.centre[i]
    b.rounding -= h_coef * (cuts.error[i] + 4 * b.net.bound_error * (abs(centre) + cuts.spread[i]))
    return h_coef * offset - rest * (centre - cuts.bias[i]) - factor * at_mid


@kernel
def cut_at(b: Bounds, i: int, h: np.ndarray, z: float) -> float:
    """Return the cut's bound on `h[i]`, given the sources and the pre-activation that they make."""
    reach, at_h, at_mid = _tilted_sums(b, i, h)
    of_tilted, of_w, offset = _balanced(b, i, reach)
    return of_tilted * (at_h - at_mid) + of_w * (z - b.cuts.centre[i]) + offset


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
    weights, tilts, mids, radii = b.cuts.weights, b.cuts.tilt, b.h_mid, b.h_radius
    share, reach, at_h, at_mid = _even_share(b, i), 0.0, 0.0, 0.0
    for run in range(b.cuts.first_run[i], b.cuts.last_run[i]):
        source, start, length = _run(b, run)
        for k in range(length):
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
    of_w = (wanted - reach) / (spread - reach + 1e-300)
    return 1 - of_w, of_w, offset
