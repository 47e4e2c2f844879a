"""alpha-beta-CROWN: raising a subproblem's bound by projected gradient ascent, with Adam.

The variables are the slope `0 <= alpha <= 1` under each unstable ReLU (Xu et al. 2021), the
Lagrange multiplier `beta` of each split (Wang et al. 2021), and the weights of the disjunct's
constraints. In the terms of `bounds/crown.py`,

    z_coef = h_coef * alpha           for an unstable ReLU with h_coef > 0, a sigmoid or a tanh,
    z_coef = h_coef * slope + beta    for a split ReLU: beta <= 0 if it is active, else beta >= 0.

The gradients come from the relaxed network's forward pass, at the input where the bound is reached.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._families.networks.bounds.crown import crown_slope, lower_bound
from standoff._families.networks.bounds.specification import Specification
from standoff._families.networks.bounds.state import OPTIMISED, activated, is_relaxed_pool
from standoff._families.networks.flat_network import IDENTITY, RELU, pre_activation
from standoff._families.networks.solve.state import Search, constraint_at


@kernel
def initialise(s: Search, spec: Specification) -> None:
    """Start from CROWN's slopes."""
    b = s.bounds
    for i in s.unstable[: s.unstable_count]:
        b.rule[i], b.beta[i] = OPTIMISED, 0.0
        b.alpha[i] = crown_slope(b.net.kinds[i], 1.0, b.low[i], b.high[i])
    for c in range(s.first, s.last):
        spec.weights[c] = s.ascent.initial_weights[c] if s.last - s.first > 1 else 1.0


@kernel
def ascend(s: Search, spec: Specification, cutoff: float, steps: int, rate: float) -> float:
    """Return the best bound of some steps, or the first above the cutoff. Keep its multipliers."""
    b, unstable, best, earlier = s.bounds, s.unstable[: s.unstable_count], -np.inf, -np.inf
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
        if value > cutoff:
            break
        _relaxed_forward(s, spec)
        # Stop once the steps that are left could not reach the cutoff at the present pace.
        if step % 4 == 3:
            if (best - earlier) * (steps - step) / 2 < cutoff - best < np.inf:
                break
            earlier = best
        if step + 1 < steps:
            _step(s, spec, step, rate * (1 - 0.8 * step / steps))
    return best


@kernel
def _relaxed_forward(s: Search, spec: Specification) -> None:
    b, net, h, top = s.bounds, s.bounds.net, s.h, 0
    for term in range(spec.constraint_starts[s.first], spec.constraint_starts[s.last]):
        top = max(top, spec.neurons[term])
    for k in range(net.inputs):
        h[k] = b.region.point[k]
    for i in range(net.inputs, top):
        kind = net.kinds[i]
        if not b.varies[i]:
            h[i] = b.h_mid[i]
        elif is_relaxed_pool(b, i):
            side = int(b.h_coef[i] < 0)
            h[i] = b.pool_offsets[i, side]
            for at in range(net.member_starts[i], net.member_starts[i + 1]):
                h[i] += b.pool_slopes[at, side] * h[net.members[at]]
        elif b.rule[i] != OPTIMISED:
            h[i] = 0.0 if kind != IDENTITY and b.high[i] <= 0 else pre_activation(net, i, h)
        else:
            s.z[i] = z = pre_activation(net, i, h)
            low, high = b.low[i], b.high[i]
            if kind != RELU:
                h[i] = activated(kind, b.z_tight[i]) + b.alpha[i] * (z - b.z_tight[i])
            elif low >= 0 or high <= 0:
                h[i] = z * (low >= 0)
            else:
                h[i] = b.alpha[i] * z if b.h_coef[i] >= 0 else high * (z - low) / (high - low)


@kernel
def _step(s: Search, spec: Specification, step: int, rate: float) -> None:
    b, unstable, typical = s.bounds, s.unstable[: s.unstable_count], 0.0
    for i in unstable:
        typical += abs(b.h_coef[i]) / len(unstable)
    for i in unstable:
        z, h_coef = s.z[i], b.h_coef[i]
        if b.net.kinds[i] != RELU:
            b.alpha[i] += 0.1 * rate * _adam(s, i, step, h_coef * (z - b.z_tight[i]))
        elif b.low[i] < 0 < b.high[i]:
            alpha = b.alpha[i] + rate * _adam(s, i, step, max(h_coef, 0.0) * z)
            b.alpha[i] = min(max(alpha, 0.0), 1.0)
        else:
            beta = b.beta[i] + rate / 2 * max(abs(h_coef), typical) * _adam(s, i, step, z)
            b.beta[i] = min(beta, 0.0) if b.low[i] >= 0 else max(beta, 0.0)
    if s.last - s.first > 1:
        mean = total = 0.0
        for c in range(s.first, s.last):
            mean += spec.weights[c] * constraint_at(b.net, spec, c, s.h)
        for c in range(s.first, s.last):
            gradient = constraint_at(b.net, spec, c, s.h) - mean
            weight = spec.weights[c] + rate * _adam(s, len(s.z) + c, step, gradient)
            spec.weights[c] = max(weight, 1e-6)
            total += spec.weights[c]
        for c in range(s.first, s.last):
            spec.weights[c] /= total


@kernel
def _adam(s: Search, at: int, step: int, gradient: float) -> float:
    moments, keep = s.ascent.moments, 1.0 * (step > 0)
    mean = moments[at, 0] = keep * 0.6 * moments[at, 0] + 0.4 * gradient
    square = moments[at, 1] = keep * moments[at, 1] + gradient * gradient
    return mean / (np.sqrt(square / (step + 1)) + 1e-300)


@kernel
def warm_start(s: Search, depth: int, restoring: bool) -> None:
    """Save a node's alphas and betas for its second child, if there is room; or restore them."""
    b, saved, count = s.bounds, s.ascent.saved, s.unstable_count
    at = 2 * depth * count
    for i in s.unstable[: count if at + 2 * count <= len(saved) else 0]:
        if restoring:
            b.alpha[i], b.beta[i] = saved[at], saved[at + 1]
        else:
            saved[at], saved[at + 1] = b.alpha[i], b.beta[i]
        at += 2
