"""A lower bound on a linear function of the neurons, by back-substitution (CROWN).

The method is that of Zhang et al. (2018). Go through the neurons from last to first. Where the
function has the term `h_coef * h[i]`, choose any number `z_coef`, and use the linear relaxation

    h_coef * h[i]  >=  z_coef * z[i] + intercept,
    intercept = min(h_coef * activation(z) - z_coef * z  for low[i] <= z <= high[i]).

Then replace `z[i]` by the neuron's weights and bias, less `|z_coef|` times its rounding error. What
is left is linear in the inputs, and is minimised over the region.

Every `z_coef` gives a valid bound. CROWN takes `h_coef` times a fixed slope, alpha-CROWN optimises
that slope, beta-CROWN adds the multiplier of a split, and an LP gives its dual variables. So a
certificate stores only `z_coef`, and the checker trusts none of those optimisers.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._families.networks.bounds.hull_cuts import substitute_cut
from standoff._families.networks.bounds.region import BLOCK, minimise_linear
from standoff._families.networks.bounds.specification import Specification
from standoff._families.networks.bounds.state import (
    DEFAULT,
    GIVEN,
    OPTIMISED,
    Bounds,
    activated,
    is_relaxed_pool,
)
from standoff._families.networks.flat_network import IDENTITY, RELU, SIGMOID

_SHORT_RUN = 7  # setting up a vector loop takes longer than this many products


@kernel
def crown_slope(kind: int, h_coef: float, low: float, high: float) -> float:
    """Return the secant's slope; below an unstable ReLU, whichever of 0 and 1 leaves less area."""
    if kind != RELU:
        return (activated(kind, high) - activated(kind, low)) / max(high - low, 1e-300)
    if low >= 0 or high <= 0:
        return 1.0 * (low >= 0)
    # Ranges with `high == -low` are common. The factor keeps rounding from deciding their slope.
    return high / (high - low) if h_coef < 0 else 1.0 * (high > -1.0000123 * low)


@kernel
def intercept(b: Bounds, i: int, h_coef: float, z_coef: float) -> float:
    """Return the minimum in the module's formula, and put the place of it in `z_tight`."""
    kind, low, high = b.net.kinds[i], b.low[i], b.high[i]
    at, lowest, critical = low, h_coef * activated(kind, low) - z_coef * low, 0.0
    if kind != RELU and h_coef != 0:
        # Where the derivative is `z_coef / h_coef`. An error here changes the value by its square.
        steepness = min(z_coef / h_coef * (4.0 if kind == SIGMOID else 1.0), 1.0)
        if steepness > 0:
            critical = np.log((1 + np.sqrt(1 - steepness)) / np.sqrt(steepness)) * -np.sign(h_coef)
            critical *= 2.0 if kind == SIGMOID else 1.0
    for z in (high, min(max(critical, low), high)):
        value = h_coef * activated(kind, z) - z_coef * z
        if value <= lowest:
            at, lowest = z, value
    b.z_tight[i] = at
    return lowest if kind == RELU else lowest - abs(h_coef) * b.net.activation_error


@kernel
def substitute(b: Bounds, i: int, z_coef: float) -> float:
    """Add `z_coef * z[i]` to the function, in terms of earlier neurons. Return its constant."""
    net, coefs, marks, weights = b.net, b.coefs, b.marks, b.net.weights
    sources, lengths, offsets = net.run_source, net.run_length, net.run_weight
    base, block, one = np.uint64(net.base[i]), np.uint64(BLOCK), np.uint64(1)
    for run in range(np.uint64(net.first_run[i]), np.uint64(net.last_run[i])):
        source, length = np.uint64(sources[run]), np.uint64(lengths[run])
        start = base + np.uint64(offsets[run])
        marks[source // block] = marks[(source + length - one) // block] = True
        if length <= _SHORT_RUN:
            for k in range(np.uint64(_SHORT_RUN)):
                if k >= length:
                    break
                coefs[source + k] += z_coef * weights[start + k]
            continue
        for k in range(length):
            coefs[source + k] += z_coef * weights[start + k]
        for inner in range(source // block + one, (source + length - one) // block):
            marks[inner] = True
    b.rounding += abs(z_coef) * b.z_error[i]
    return z_coef * net.bias[i]


@kernel
def back_substitute(b: Bounds, top: int) -> float:
    """Substitute every neuron before `top`. Return the constant; the inputs' `coefs` remain."""
    net, coefs, total = b.net, b.coefs, 0.0
    for block in range((top - 1) // BLOCK, net.inputs // BLOCK - 1, -1):
        if not b.marks[block]:
            continue
        for i in range(min(top, (block + 1) * BLOCK) - 1, max(net.inputs, block * BLOCK) - 1, -1):
            h_coef, rule = coefs[i], b.rule[i]
            if h_coef == 0 and rule == DEFAULT:
                continue
            kind, low, high, coefs[i] = net.kinds[i], b.low[i], b.high[i], 0.0
            if not b.varies[i]:
                total += h_coef * b.h_mid[i] - abs(h_coef) * b.h_radius[i]
                continue
            if rule == DEFAULT and is_relaxed_pool(b, i):
                total += _substitute_pool(b, i, h_coef)
                continue
            if rule == DEFAULT and (kind == IDENTITY or (kind == RELU and low >= 0)):
                z_coef = h_coef
            elif rule == DEFAULT and kind == RELU and high <= 0:
                continue
            elif rule == OPTIMISED and h_coef * b.cuts.weight[i] < 0 and low < 0 < high:
                total += substitute_cut(b, i, h_coef * b.cuts.weight[i])
                chord = h_coef * (1 - b.cuts.weight[i]) * high / (high - low)
                total += substitute(b, i, chord) - chord * low if chord != 0 else 0.0
                b.h_coef[i], b.z_coef[i] = h_coef, h_coef * crown_slope(kind, h_coef, low, high)
                continue
            else:
                if rule == GIVEN:
                    z_coef = b.z_coef[i]
                elif rule == OPTIMISED and (kind != RELU or (h_coef > 0 and low < 0 < high)):
                    z_coef = h_coef * b.alpha[i]
                else:
                    z_coef = h_coef * crown_slope(kind, h_coef, low, high)
                    z_coef += b.beta[i] if rule == OPTIMISED else 0.0
                total += intercept(b, i, h_coef, z_coef)
                b.h_coef[i], b.z_coef[i] = h_coef, z_coef
            if z_coef != 0:
                total += substitute(b, i, z_coef)
        b.marks[block] = block * BLOCK < net.inputs
    return total


@kernel
def _substitute_pool(b: Bounds, i: int, h_coef: float) -> float:
    """Replace `h_coef * h[i]` by the max-pool relaxation. Return its constant."""
    net, side, b.h_coef[i] = b.net, int(h_coef < 0), h_coef
    for at in range(net.member_starts[i], net.member_starts[i + 1]):
        b.coefs[net.members[at]] += h_coef * b.pool_slopes[at, side]
        b.marks[net.members[at] // BLOCK] = True
    return h_coef * b.pool_offsets[i, side]


@kernel
def clear(b: Bounds) -> None:
    """Start again from the function 0."""
    b.rounding = 0.0
    for block in range((b.net.inputs + BLOCK - 1) // BLOCK):
        if b.marks[block]:
            b.marks[block] = False
            for k in range(block * BLOCK, min(b.net.inputs, (block + 1) * BLOCK)):
                b.coefs[k] = 0.0


@kernel
def load_constraints(b: Bounds, spec: Specification, first: int, last: int) -> tuple[float, int]:
    """Start from a weighted sum of constraints. Return its constant, and its last neuron."""
    clear(b)
    total, top = 0.0, b.net.inputs
    for c in range(first, last):
        weight = spec.weights[c]
        total += weight * spec.constants[c]
        b.rounding += abs(weight * spec.constants[c]) * b.net.bound_error
        for term in range(spec.constraint_starts[c], spec.constraint_starts[c + 1]):
            total += substitute(b, spec.neurons[term], weight * spec.factors[term])
            top = max(top, spec.neurons[term])
    return total, top


@kernel
def lower_bound(b: Bounds, spec: Specification, first: int, last: int, tuned: np.ndarray) -> float:
    """Bound a weighted sum of constraints. `tuned` lists the neurons with a rule of their own."""
    total, top = load_constraints(b, spec, first, last)
    for i in tuned:
        b.marks[i // BLOCK] |= i < top
    total += back_substitute(b, top)
    total += minimise_linear(b.region, b.low, b.high, b.coefs, b.marks, True) - b.rounding
    return total if total == total and b.rounding < 1e290 else -np.inf


@kernel
def neuron_objective(spec: Specification, i: int, side: int) -> int:
    """Make the spare constraint `z[i]` (side 0) or `-z[i]`, and return its index."""
    spare = len(spec.constants) - 1
    spec.neurons[-1], spec.factors[-1], spec.weights[spare] = i, 1.0 - 2 * side, 1.0
    return spare
