"""A bound on a sum of neurons over a region, by back-substitution (CROWN; Zhang et al. 2018).

To bound a sum from below, walk down the neurons. Where the sum has `pull * h[i]`, choose any
number `push`, and use

    pull * h[i]  >=  push * z[i] + min(pull * activation(z) - push * z  for low[i] <= z <= high[i]).

Then put the neuron's weights in the place of `z[i]`, less `|push|` times its rounding error. What
is left is linear in the inputs. Every choice of pushes is valid: slopes, the multipliers of splits
and the duals of a linear program are all just ways to choose them. docs/networks.md has the rest.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._families.networks.bounds.envelope import (
    GIVEN,
    TUNED,
    USUAL,
    Envelope,
    activated,
    has_planes,
)
from standoff._families.networks.bounds.goals import Goals
from standoff._families.networks.bounds.region import BLOCK, least
from standoff._families.networks.graph import IDENTITY, RELU, SIGMOID

_SHORT_RUN = 7  # setting up a vector loop takes longer than this many products


@kernel
def usual_slope(kind: int, pull: float, low: float, high: float) -> float:
    if kind != RELU:
        return (activated(kind, high) - activated(kind, low)) / max(high - low, 1e-300)
    if low >= 0 or high <= 0:
        return 1.0 * (low >= 0)
    # The odd factor keeps ranges that are symmetric away from the jump.
    return high / (high - low) if pull < 0 else 1.0 * (high > -1.0000123 * low)


@kernel
def gap(e: Envelope, i: int, pull: float, push: float) -> float:
    """Return the minimum in the module's formula, and note where it is."""
    kind, low, high = e.net.kinds[i], e.low[i], e.high[i]
    at, lowest, turn = low, pull * activated(kind, low) - push * low, 0.0
    if kind != RELU and pull != 0:
        # Where the curve's slope is `push / pull`. An error here changes the value by its square.
        steepness = min(push / pull * (4.0 if kind == SIGMOID else 1.0), 1.0)
        if steepness > 0:
            turn = np.log((1 + np.sqrt(1 - steepness)) / np.sqrt(steepness)) * -np.sign(pull)
            turn *= 2.0 if kind == SIGMOID else 1.0
    for z in (high, min(max(turn, low), high)):
        value = pull * activated(kind, z) - push * z
        if value <= lowest:
            at, lowest = z, value
    e.touch[i] = at
    return lowest if kind == RELU else lowest - abs(pull) * e.net.curve_error


@kernel
def expand(e: Envelope, i: int, push: float) -> float:
    """Add `push * z[i]` to the sum. Return its constant part."""
    net, slopes, marks, weights = e.net, e.slopes, e.marks, e.net.weights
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
                slopes[source + k] += push * weights[start + k]
            continue
        for k in range(length):
            slopes[source + k] += push * weights[start + k]
        for inner in range(source // block + one, (source + length - one) // block):
            marks[inner] = True
    e.allowance += abs(push) * e.noise[i]
    return push * net.bias[i]


@kernel
def descend(e: Envelope, top: int) -> float:
    """Substitute every neuron below `top`. Return the constant; the inputs' slopes remain."""
    net, slopes, total = e.net, e.slopes, 0.0
    for block in range((top - 1) // BLOCK, net.inputs // BLOCK - 1, -1):
        if not e.marks[block]:
            continue
        for i in range(min(top, (block + 1) * BLOCK) - 1, max(net.inputs, block * BLOCK) - 1, -1):
            pull, rule = slopes[i], e.rule[i]
            if pull == 0 and rule == USUAL:
                continue
            kind, low, high, slopes[i] = net.kinds[i], e.low[i], e.high[i], 0.0
            if not e.moved[i]:
                total += pull * e.middle[i] - abs(pull) * e.spread[i]
                continue
            if rule == USUAL and has_planes(e, i):
                total += _take_plane(e, i, pull)
                continue
            if rule == USUAL and (kind == IDENTITY or (kind == RELU and low >= 0)):
                push = pull
            elif rule == USUAL and kind == RELU and high <= 0:
                continue
            else:
                if rule == GIVEN:
                    push = e.shift[i]
                elif rule == TUNED and (kind != RELU or (pull > 0 and low < 0 < high)):
                    push = pull * e.slope[i]
                else:
                    push = pull * usual_slope(kind, pull, low, high)
                    push += e.shift[i] if rule == TUNED else 0.0
                total += gap(e, i, pull, push)
                e.pull[i], e.push[i] = pull, push
            if push != 0:
                total += expand(e, i, push)
        e.marks[block] = block * BLOCK < net.inputs
    return total


@kernel
def _take_plane(e: Envelope, i: int, pull: float) -> float:
    """Put a pool's members in the place of `pull * h[i]`. Return the constant."""
    net, side, e.pull[i] = e.net, int(pull < 0), pull
    for at in range(net.member_starts[i], net.member_starts[i + 1]):
        e.slopes[net.members[at]] += pull * e.shares[at, side]
        e.marks[net.members[at] // BLOCK] = True
    return pull * e.offsets[i, side]


@kernel
def clear(e: Envelope) -> None:
    """Make ready for a new sum."""
    e.allowance = 0.0
    for block in range((e.net.inputs + BLOCK - 1) // BLOCK):
        if e.marks[block]:
            e.marks[block] = False
            for k in range(block * BLOCK, min(e.net.inputs, (block + 1) * BLOCK)):
                e.slopes[k] = 0.0


@kernel
def add_walls(e: Envelope, goals: Goals, first: int, last: int) -> tuple[float, int]:
    """Start a sum of some walls, by their weights. Return its constant, and its top neuron."""
    clear(e)
    total, top = 0.0, e.net.inputs
    for wall in range(first, last):
        weight = goals.weights[wall]
        total += weight * goals.constants[wall]
        e.allowance += abs(weight * goals.constants[wall]) * e.net.own
        for term in range(goals.wall_starts[wall], goals.wall_starts[wall + 1]):
            total += expand(e, goals.neurons[term], weight * goals.factors[term])
            top = max(top, goals.neurons[term])
    return total, top


@kernel
def bound(e: Envelope, goals: Goals, first: int, last: int, chosen: np.ndarray) -> float:
    """Bound a sum of walls from below. `chosen` lists the neurons that have their own rule."""
    total, top = add_walls(e, goals, first, last)
    for i in chosen:
        e.marks[i // BLOCK] |= i < top
    total += descend(e, top)
    total += least(e.region, e.low, e.high, e.slopes, e.marks, True) - e.allowance
    return total if total == total and e.allowance < 1e290 else -np.inf


@kernel
def aim_at(goals: Goals, i: int, side: int) -> int:
    """Make the spare wall `z[i]` (side 0) or `-z[i]`, and return it."""
    wall = len(goals.constants) - 1
    goals.neurons[-1], goals.factors[-1], goals.weights[wall] = i, 1.0 - 2 * side, 1.0
    return wall
