"""Raising a bound by gradient steps on the relaxation's slopes and the splits' multipliers.

These are the alpha and beta of Xu et al. (2021) and Wang et al. (2021). The gradient is the relaxed
network's forward pass from the input at which the bound is reached.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._families.networks.bounds.circuit import sum_at
from standoff._families.networks.bounds.descent import bound, usual_slope
from standoff._families.networks.bounds.envelope import TUNED, activated, has_planes
from standoff._families.networks.bounds.goals import Goals
from standoff._families.networks.graph import IDENTITY, RELU
from standoff._families.networks.solve.state import Search, wall_at


@kernel
def reset(s: Search, goals: Goals) -> None:
    """Start from CROWN's choice."""
    e = s.e
    for i in s.bent[: s.bent_count]:
        e.rule[i], e.shift[i] = TUNED, 0.0
        e.slope[i] = usual_slope(e.net.kinds[i], 1.0, e.low[i], e.high[i])
    for wall in range(s.first, s.last):
        goals.weights[wall] = s.opening_weights[wall] if s.last - s.first > 1 else 1.0


@kernel
def ascend(s: Search, goals: Goals, cutoff: float, steps: int, pace: float) -> float:
    """Return the best bound of some steps, or the first above the cutoff. Keep its pushes."""
    e, bent, best, earlier = s.e, s.bent[: s.bent_count], -np.inf, -np.inf
    for step in range(steps):
        value = bound(e, goals, s.first, s.last, bent)
        value -= 0.02 * e.allowance
        if value > best or step == 0:
            best = value
            for i in bent:
                s.best_push[i] = e.push[i]
            for wall in range(s.first, s.last):
                s.best_weights[wall] = goals.weights[wall]
        if value > cutoff:
            break
        _forward(s, goals)
        # Stop once the steps that are left could not close the gap at the present rate.
        if step % 4 == 3:
            if (best - earlier) * (steps - step) / 2 < cutoff - best < np.inf:
                break
            earlier = best
        if step + 1 < steps:
            _step(s, goals, step, pace * (1 - 0.8 * step / steps))
    return best


@kernel
def _forward(s: Search, goals: Goals) -> None:
    e, net, h, top = s.e, s.e.net, s.h, 0
    for term in range(goals.wall_starts[s.first], goals.wall_starts[s.last]):
        top = max(top, goals.neurons[term])
    for k in range(net.inputs):
        h[k] = e.region.point[k]
    for i in range(net.inputs, top):
        kind = net.kinds[i]
        if not e.moved[i]:
            h[i] = e.middle[i]
        elif has_planes(e, i):
            side = int(e.pull[i] < 0)
            h[i] = e.offsets[i, side]
            for at in range(net.member_starts[i], net.member_starts[i + 1]):
                h[i] += e.shares[at, side] * h[net.members[at]]
        elif e.rule[i] != TUNED:
            h[i] = 0.0 if kind != IDENTITY and e.high[i] <= 0 else sum_at(net, i, h)
        else:
            s.z[i] = z = sum_at(net, i, h)
            low, high = e.low[i], e.high[i]
            if kind != RELU:
                h[i] = activated(kind, e.touch[i]) + e.slope[i] * (z - e.touch[i])
            elif low >= 0 or high <= 0:
                h[i] = z * (low >= 0)
            else:
                h[i] = e.slope[i] * z if e.pull[i] >= 0 else high * (z - low) / (high - low)


@kernel
def _step(s: Search, goals: Goals, step: int, pace: float) -> None:
    e, bent, typical = s.e, s.bent[: s.bent_count], 0.0
    for i in bent:
        typical += abs(e.pull[i]) / len(bent)
    for i in bent:
        z, pull = s.z[i], e.pull[i]
        if e.net.kinds[i] != RELU:
            e.slope[i] += 0.1 * pace * _adam(s, i, step, pull * (z - e.touch[i]))
        elif e.low[i] < 0 < e.high[i]:
            slope = e.slope[i] + pace * _adam(s, i, step, max(pull, 0.0) * z)
            e.slope[i] = min(max(slope, 0.0), 1.0)
        else:
            shift = e.shift[i] + pace / 2 * max(abs(pull), typical) * _adam(s, i, step, z)
            e.shift[i] = min(shift, 0.0) if e.low[i] >= 0 else max(shift, 0.0)
    if s.last - s.first > 1:
        mean = total = 0.0
        for wall in range(s.first, s.last):
            mean += goals.weights[wall] * wall_at(e.net, goals, wall, s.h)
        for wall in range(s.first, s.last):
            lead = wall_at(e.net, goals, wall, s.h) - mean
            weight = goals.weights[wall] + pace * _adam(s, len(s.z) + wall, step, lead)
            goals.weights[wall] = max(weight, 1e-6)
            total += goals.weights[wall]
        for wall in range(s.first, s.last):
            goals.weights[wall] /= total


@kernel
def _adam(s: Search, at: int, step: int, gradient: float) -> float:
    keep = 1.0 * (step > 0)
    mean = s.moments[at, 0] = keep * 0.6 * s.moments[at, 0] + 0.4 * gradient
    square = s.moments[at, 1] = keep * s.moments[at, 1] + gradient * gradient
    return mean / (np.sqrt(square / (step + 1)) + 1e-300)


@kernel
def save(s: Search, depth: int, restoring: bool) -> None:
    """Keep a node's slopes and shifts for its second child, if there is room; or take them back."""
    e, at = s.e, 2 * depth * s.bent_count
    for i in s.bent[: s.bent_count if at + 2 * s.bent_count <= len(s.saved) else 0]:
        if restoring:
            e.slope[i], e.shift[i] = s.saved[at], s.saved[at + 1]
        else:
            s.saved[at], s.saved[at + 1] = e.slope[i], e.shift[i]
        at += 2
