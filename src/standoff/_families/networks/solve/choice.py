"""What to split at a node that its bound leaves open."""

import numpy as np

from standoff._core.jit import kernel
from standoff._families.networks.bounds.envelope import activated
from standoff._families.networks.graph import RELU
from standoff._families.networks.solve.state import Search

FEW_INPUTS = 12  # up to which the box itself is split


@kernel
def choose(s: Search, by_inputs: bool, has_program: bool) -> tuple[int, float, int]:
    """Return what to split, or -1; where; and the side to take first."""
    e, r, best, most = s.e, s.e.region, -1, 0.0
    for k in range(e.net.inputs if by_inputs else 0):
        score = (e.high[k] - e.low[k]) * (abs(e.slopes[k]) + e.influence[k] / 2 + 1e-200)
        if score > most and e.high[k] - e.low[k] > 1e-9 * abs(e.low[k]):
            best, most = k, score
    if best >= 0:
        middle = (e.low[best] + e.high[best]) / 2
        return best, middle, int(r.point[best] > middle)
    for k in r.members[: 0 if has_program else len(r.members)]:
        if 0.01 < r.point[k] < 0.99 and e.low[k] < e.high[k]:
            return k, 0.0, 1
    gained = promised = 1e-300
    for i in s.bent[: s.bent_count]:
        gained, promised = gained + s.gains[i, 0], promised + s.gains[i, 1]
    for i in s.bent[: s.bent_count]:
        if not _is_open(s, i):
            continue
        low, high, pull, kind = e.low[i], e.high[i], e.pull[i], e.net.kinds[i]
        slack = abs(s.h[i] - activated(kind, min(max(s.z[i], low), high)))
        if has_program and slack < 1e-9 * (high - low):
            continue
        widest = -low * high / (high - low) if kind == RELU else min(high - low, 4.0) ** 2 / 40
        strength = max(-pull, 0.0) + 0.05 * abs(pull) + 1e-30 if kind == RELU else abs(pull)
        promise = strength * (slack + widest) / 2
        # Scale it by how far this neuron's splits, and all the others, have kept their promise.
        usual = 1e-3 + gained / promised
        score = promise * ((s.gains[i, 0] + promise * usual) / (s.gains[i, 1] + promise + 1e-300))
        if score > most or best < 0:
            best, most, s.promise = i, score, promise
    if best >= 0:
        where = 0.0 if e.net.kinds[best] == RELU else (e.low[best] + e.high[best]) / 2
        return best, where, int(s.z[best] > where)
    for k in range(e.net.inputs):
        fraction = abs(r.point[k] - np.rint(r.point[k]))
        # Among few inputs, fixing one is better than giving up on a point that is whole already.
        fraction += 1e-6 * (e.moving[e.net.inputs] <= FEW_INPUTS)
        if r.whole[k] and e.low[k] < e.high[k] and fraction > max(most, 1e-9):
            best, most = k, fraction
    if best < 0:
        return best, 0.0, 0
    where = min(max(np.floor(r.point[best]), e.low[best]), e.high[best] - 1)
    return best, where, int(r.point[best] - where > 0.5)


@kernel
def _is_open(s: Search, i: int) -> bool:
    """Say whether splitting a bent neuron can still help."""
    e = s.e
    if e.net.kinds[i] == RELU:
        return bool(e.low[i] < 0 < e.high[i])
    return bool(e.high[i] - e.low[i] > 1e-4)
