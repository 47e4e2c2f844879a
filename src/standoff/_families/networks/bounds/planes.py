"""One plane above a max pool's window and one below, in place of a chord for each pair.

For any shares `s` of the members `h`, and with 0 as one more candidate if a ReLU follows,

    max(h)  <=  s . h + max(h[j] - s . h  for each j, over the region),

and a descent for each `j` bounds that offset. Chords add up the worst case of every pair, though no
input is worst for all. From below, any average of the candidates will do.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._families.networks.bounds.bundles import OFFSET, add_term, end_sum
from standoff._families.networks.bounds.descent import usual_slope
from standoff._families.networks.bounds.envelope import Envelope
from standoff._families.networks.graph import RELU


@kernel
def fit_planes(e: Envelope, layer: int, i: int) -> None:
    """Choose a pool's shares. Its upper offset is known once the bundle is settled."""
    net, shares, has_zero = e.net, e.shares, e.net.kinds[i] == RELU
    first, last = net.member_starts[i], net.member_starts[i + 1]
    floor, width, size = 0.0 if has_zero else -np.inf, 1e-300, 0.0
    for j in net.members[first:last]:
        floor = max(floor, e.middle[j] - e.spread[j])
        width, size = width + e.spread[j] / (last - first), size + abs(e.middle[j]) + e.spread[j]
    for at in range(first, last):
        j = net.members[at]
        ceiling = e.middle[j] + e.spread[j]
        shares[at, 0] = 2 * e.middle[j] if ceiling >= floor else -np.inf
        shares[at, 1] = ceiling if ceiling >= floor else -np.inf
    centre = 0.0
    for side in range(2):
        _average_the_best(shares[first:last, side], width)
    for at in range(first, last):
        centre += shares[at, 0] * e.middle[net.members[at]]
    for at in range(first, last if has_zero else 0):
        shares[at, 0] *= centre > 1e-6 * width
        shares[at, 1] *= usual_slope(RELU, -1.0, e.low[i], e.high[i])

    # Both offsets allow for the rounding of the shares, and of the sums that they go into.
    e.offsets[i, 0], e.offsets[i, 1] = -2 * net.own * size, -np.inf
    for rival in range(first, last + has_zero):
        j = net.members[min(rival, last - 1)]
        if (e.middle[j] + e.spread[j] if rival < last else 0.0) < floor:
            continue
        is_empty = True
        for at in range(first, last):
            factor = shares[at, 1] - (1.0 if at == rival else 0.0)
            if factor != 0:
                add_term(e, net.members[at], factor)
                is_empty = False
        if is_empty:
            e.offsets[i, 1] = max(e.offsets[i, 1], -e.offsets[i, 0])
        else:
            end_sum(e, layer, i, OFFSET)


@kernel
def _average_the_best(values: np.ndarray, width: float) -> None:
    """Turn values into shares that add up to 1, by their lead over a common level.

    One that trails the best by the width gets none. If all are minus infinity, none gets any.
    """
    best, level, total = -np.inf, -1.0, 0.0
    for value in values:
        best = max(best, value)
    for at in range(len(values)):
        values[at] = max((values[at] - best) / width, -2.0) if best > -np.inf else -2.0
    for _ in range(4):
        leads, count = -1.0, 1e-300
        for value in values:
            leads, count = leads + value * (value > level), count + (value > level)
        level = max(level, leads / count)
    for at in range(len(values)):
        values[at] = max(values[at] - level, 0.0)
        total += values[at]
    for at in range(len(values) if total > 0 else 0):
        values[at] /= total
