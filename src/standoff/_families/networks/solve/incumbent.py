"""The primal heuristic of branch and bound: try a relaxation's minimiser as a counterexample."""

import numpy as np

from standoff._core.jit import kernel
from standoff._domains.rules import LINF
from standoff._families.networks.bounds.flat_network import pre_activation
from standoff._families.networks.bounds.region import size_of
from standoff._families.networks.bounds.specification import Specification
from standoff._families.networks.bounds.state import activated
from standoff._families.networks.solve.state import Search, constraint_at


@kernel
def finds_counterexample(s: Search, spec: Specification) -> bool:
    """Round the minimiser and try it. If it is a counterexample, bisect toward the row."""
    b, r, best, trial = s.bounds, s.bounds.region, s.incumbent, s.incumbent.trial
    for k in range(len(trial)):
        value = r.point[k]
        if r.integer[k]:
            value = r.row[k] + np.trunc((value - r.row[k]) * (1 + 1e-9))
        trial[k] = min(max(value, b.low[k]), b.high[k])
    for group in range(len(r.group_starts) - 1):
        members = r.members[r.group_starts[group] : r.group_starts[group + 1]]
        hottest = members[0]
        for k in members:
            hottest = k if r.point[k] > r.point[hottest] else hottest
        for k in members:
            trial[k] = 1.0 * (k == hottest)
    size = size_of(r, trial)
    if not (size <= r.radius * (1 + 1e-8) and _margin(s, spec, trial) <= -best.margin):
        return False
    best.size, near, far = size, 0.0, 1.0
    for k in range(len(trial)):
        best.point[k] = r.point[k] = trial[k]
    while s.gap > 0 and far - near > 0.02 * s.gap:
        share = (near + far) / 2
        for k in range(len(trial)):
            delta = r.point[k] - r.row[k]
            if r.norm == LINF:
                extent = share * size * r.scale[k]
                delta = min(max(delta, -extent), extent)
            else:
                delta *= share
            delta = np.trunc(delta) if r.integer[k] else delta
            trial[k] = r.point[k] if r.grouped[k] else r.row[k] + delta
        if _margin(s, spec, trial) > -best.margin:
            near = share
            continue
        far, best.size = share, size_of(r, trial)
        for k in range(len(trial)):
            best.point[k] = trial[k]
    return True


@kernel
def most_violated(s: Search, spec: Specification, point: np.ndarray) -> int:
    """Return the constraint of the current disjunct that a point is farthest from meeting."""
    _forward(s, point)
    highest, most = s.first, -np.inf
    for c in range(s.first, s.last):
        value = constraint_at(s.bounds.net, spec, c, s.incumbent.h)
        if value > most:
            highest, most = c, value
    return highest


@kernel
def _margin(s: Search, spec: Specification, point: np.ndarray) -> float:
    """Return how far a point is from meeting all the constraints of some disjunct."""
    _forward(s, point)
    least = np.inf
    for disjunct in range(len(spec.disjunct_starts) - 1):
        most = -np.inf
        for c in range(spec.disjunct_starts[disjunct], spec.disjunct_starts[disjunct + 1]):
            most = max(most, constraint_at(s.bounds.net, spec, c, s.incumbent.h))
        least = min(least, most)
    return least


@kernel
def _forward(s: Search, point: np.ndarray) -> None:
    """Run the network on a point of the region."""
    b, net, h = s.bounds, s.bounds.net, s.incumbent.h
    for k in range(net.inputs):
        h[k] = point[k]
    for i in range(net.inputs, len(h)):
        h[i] = activated(net.kinds[i], pre_activation(net, i, h)) if b.varies[i] else b.h_mid[i]
