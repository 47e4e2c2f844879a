"""Witnesses from the points at which a node's relaxation is weakest."""

import numpy as np

from standoff._core.jit import kernel
from standoff._domains.rules import LINF
from standoff._families.networks.bounds.circuit import sum_at
from standoff._families.networks.bounds.envelope import activated
from standoff._families.networks.bounds.goals import Goals
from standoff._families.networks.bounds.region import size_of
from standoff._families.networks.solve.state import Search, wall_at


@kernel
def is_breached(s: Search, goals: Goals) -> bool:
    """Try the relaxation's best point. If it is a witness, keep it as near as it goes."""
    e, r, trial = s.e, s.e.region, s.trial
    for k in range(len(trial)):
        value = (
            r.row[k] + np.trunc((r.point[k] - r.row[k]) * (1 + 1e-9)) if r.whole[k] else r.point[k]
        )
        trial[k] = min(max(value, e.low[k]), e.high[k])
    for group in range(len(r.group_starts) - 1):
        members = r.members[r.group_starts[group] : r.group_starts[group + 1]]
        best = members[0]
        for k in members:
            best = k if r.point[k] > r.point[best] else best
        for k in members:
            trial[k] = 1.0 * (k == best)
    size = size_of(r, trial)
    if not (size <= r.radius * (1 + 1e-8) and _clearance(s, goals, trial) <= -s.margin):
        return False
    s.nearest, near, far = size, 0.0, 1.0
    for k in range(len(trial)):
        s.witness[k] = r.point[k] = trial[k]
    while s.gap > 0 and far - near > 0.02 * s.gap:
        share = (near + far) / 2
        for k in range(len(trial)):
            change = r.point[k] - r.row[k]
            if r.norm == LINF:
                reach = share * size * r.scale[k]
                change = min(max(change, -reach), reach)
            else:
                change *= share
            change = np.trunc(change) if r.whole[k] else change
            trial[k] = r.point[k] if r.grouped[k] else r.row[k] + change
        if _clearance(s, goals, trial) > -s.margin:
            near = share
            continue
        far, s.nearest = share, size_of(r, trial)
        for k in range(len(trial)):
            s.witness[k] = trial[k]
    return True


@kernel
def highest_wall(s: Search, goals: Goals, point: np.ndarray) -> int:
    """Return the wall of the case at hand that a point of the region is farthest from breaching."""
    _evaluate(s, point)
    highest, most = s.first, -np.inf
    for wall in range(s.first, s.last):
        value = wall_at(s.e.net, goals, wall, s.exact)
        if value > most:
            highest, most = wall, value
    return highest


@kernel
def _clearance(s: Search, goals: Goals, point: np.ndarray) -> float:
    """Return how far a point of the region is from breaching all the walls of some case."""
    _evaluate(s, point)
    least = np.inf
    for case in range(len(goals.case_starts) - 1):
        most = -np.inf
        for wall in range(goals.case_starts[case], goals.case_starts[case + 1]):
            most = max(most, wall_at(s.e.net, goals, wall, s.exact))
        least = min(least, most)
    return least


@kernel
def _evaluate(s: Search, point: np.ndarray) -> None:
    e, net, h = s.e, s.e.net, s.exact
    for k in range(net.inputs):
        h[k] = point[k]
    for i in range(net.inputs, len(h)):
        if not e.moved[i]:
            h[i] = e.middle[i]
        else:
            h[i] = activated(net.kinds[i], sum_at(net, i, h))
