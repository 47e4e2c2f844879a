"""alpha-beta-CROWN: raising a subproblem's bound by projected gradient ascent, with Adam.

The variables are the slope `0 <= alpha <= 1` under each unstable ReLU (Xu et al. 2021), the
Lagrange multiplier `beta` of each split (Wang et al. 2021), and the weights of the disjunct's
constraints. `cut_ascent.py` adds those of the cuts. In the terms of `bounds/crown.py`,

    z_coef = h_coef * alpha           for an unstable ReLU with h_coef > 0, a sigmoid or a tanh,
    z_coef = h_coef * slope + beta    for a split ReLU: beta <= 0 if it is active, else beta >= 0.

The gradients come from the relaxed network's forward pass, at the input where the bound is reached.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._families.networks.bounds.crown import crown_slope, lower_bound
from standoff._families.networks.bounds.specification import Specification
from standoff._families.networks.bounds.state import OPTIMISED, activated, is_relaxed_pool
from standoff._families.networks.flat_network import RELU, pre_activation
from standoff._families.networks.solve.cut_ascent import (
    keep_cuts,
    measure_boxes,
    reset_cuts,
    step_cuts,
    with_cut,
)
from standoff._families.networks.solve.state import Search, adam, constraint_at


@kernel
def initialise(s: Search, spec: Specification) -> None:
    """Start from CROWN's slopes."""
    b = s.bounds
    for i in s.unstable[: s.unstable_count]:
        b.alpha[i], b.beta[i] = crown_slope(b.net.kinds[i], 1.0, b.low[i], b.high[i]), 0.0
    reset_cuts(s)
    for c in range(s.first, s.last):
        spec.weights[c] = s.ascent.initial_weights[c] if s.last - s.first > 1 else 1.0


@kernel
def ascend(s: Search, spec: Specification, cutoff: float, steps: int, rate: float) -> float:
    """Return the best bound of some steps, or the first above the cutoff. Keep its multipliers."""
    b, unstable, best, earlier = s.bounds, s.unstable[: s.unstable_count], -np.inf, -np.inf
    for i in unstable:
        b.rule[i] = OPTIMISED
    if s.ascent.has_cuts:
        measure_boxes(s)
    for step in range(steps):
        value = lower_bound(b, spec, s.first, s.last, unstable)
        value -= 0.02 * b.rounding  # the checker's replay may round another way
        if value > best or step == 0:
            best = value
            for i in unstable:
                # A certificate need not store what CROWN would choose anyway.
                usual = b.h_coef[i] * crown_slope(RELU, b.h_coef[i], b.low[i], b.high[i])
                is_usual = b.net.kinds[i] == RELU and b.z_coef[i] == usual
                s.best_z_coef[i] = np.nan if is_usual else b.z_coef[i]
            for c in range(s.first, s.last):
                s.best_weights[c] = spec.weights[c]
            if s.ascent.has_cuts:
                keep_cuts(s)
        if value > cutoff:
            break
        _relaxed_forward(s)
        # Stop once the steps that are left could not reach the cutoff at the present pace.
        if step % 4 == 3:
            if (best - earlier) * (steps - step) / 2 < cutoff - best < np.inf:
                break
            earlier = best
        if step + 1 < steps:
            _step(s, spec, step, rate * (1 - 0.8 * step / steps))
    return best


@kernel
def _relaxed_forward(s: Search) -> None:
    b, net, h, cone = s.bounds, s.bounds.net, s.h, s.cone
    for k in cone.members[: cone.inputs]:
        h[k] = b.region.point[k]
    for i in cone.members[cone.inputs : cone.count]:
        kind = net.kinds[i]
        if is_relaxed_pool(b, i):
            side = int(b.h_coef[i] < 0)
            h[i] = b.pool_offsets[i, side]
            for at in range(net.member_starts[i], net.member_starts[i + 1]):
                h[i] += b.pool_slopes[at, side] * h[net.members[at]]
        elif b.rule[i] != OPTIMISED:
            h[i] = pre_activation(net, i, h)
        else:
            s.z[i] = z = pre_activation(net, i, h)
            low, high = b.low[i], b.high[i]
            if kind != RELU:
                h[i] = activated(kind, b.z_tight[i]) + b.alpha[i] * (z - b.z_tight[i])
            elif low >= 0 or high <= 0:
                h[i] = z * (low >= 0)
            elif b.h_coef[i] >= 0:
                h[i] = b.alpha[i] * z
            else:
                h[i] = with_cut(s, i, z, high * (z - low) / (high - low))


@kernel
def _step(s: Search, spec: Specification, step: int, rate: float) -> None:
    b, unstable, typical = s.bounds, s.unstable[: s.unstable_count], 0.0
    for i in unstable:
        typical += abs(b.h_coef[i]) / len(unstable)
    for i in unstable:
        z, h_coef = s.z[i], b.h_coef[i]
        if b.net.kinds[i] != RELU:
            b.alpha[i] += 0.1 * rate * adam(s, 0, i, step, h_coef * (z - b.z_tight[i]))
        elif b.low[i] < 0 < b.high[i]:
            alpha = b.alpha[i] + rate * adam(s, 0, i, step, max(h_coef, 0.0) * z)
            b.alpha[i] = min(max(alpha, 0.0), 1.0)
        else:
            beta = b.beta[i] + rate / 2 * max(abs(h_coef), typical) * adam(s, 0, i, step, z)
            b.beta[i] = min(beta, 0.0) if b.low[i] >= 0 else max(beta, 0.0)
    if s.ascent.has_cuts:
        step_cuts(s, step, rate)
    if s.last - s.first > 1:
        mean = total = 0.0
        for c in range(s.first, s.last):
            mean += spec.weights[c] * constraint_at(b.net, spec, c, s.h)
        for c in range(s.first, s.last):
            gradient = constraint_at(b.net, spec, c, s.h) - mean
            weight = spec.weights[c] + rate * adam(s, 0, len(s.z) + c, step, gradient)
            spec.weights[c] = max(weight, 1e-6)
            total += spec.weights[c]
        for c in range(s.first, s.last):
            spec.weights[c] /= total


@kernel
def warm_start(s: Search, depth: int, restoring: bool) -> None:
    """Save a node's variables for its second child, if there is room; or restore them."""
    b, saved, cuts = s.bounds, s.ascent.saved, s.ascent.unrounded
    neurons = s.unstable[: s.unstable_count]
    neurons = s.cone.members[: s.cone.count] if s.ascent.has_cuts else neurons
    for at in range(len(neurons) if (depth + 1) * len(neurons) <= len(saved) else 0):
        i, own = neurons[at], saved[depth * len(neurons) + at]
        if restoring:
            b.alpha[i], b.beta[i], cuts[i, 0], cuts[i, 1] = own[0], own[1], own[2], own[3]
        else:
            own[0], own[1], own[2], own[3] = b.alpha[i], b.beta[i], cuts[i, 0], cuts[i, 1]
