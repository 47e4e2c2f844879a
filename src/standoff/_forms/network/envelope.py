"""Bounds on every neuron over a region, by back-substitution (CROWN; Zhang et al. 2018).

To bound a sum from below, walk down the neurons. Where the sum has `pull * h[i]`, choose any
number `push`, and use

    pull * h[i]  >=  push * z[i] + min(pull * activation(z) - push * z  for low[i] <= z <= high[i]).

Then put the neuron's weights in the place of `z[i]`, less `|push|` times its rounding error. What
is left is linear in the inputs. Every choice of pushes is valid: slopes, the multipliers of splits
and the duals of a linear program are all just ways to choose them. docs/networks.md has the rest.
"""

import numpy as np

from standoff._core.jit import add, kernel, now
from standoff._core.structs import struct
from standoff._forms.network.circuit import Circuit
from standoff._forms.network.goals import Goals
from standoff._forms.network.graph import IDENTITY, RELU, SIGMOID
from standoff._forms.network.region import BLOCK, Region, confine, least

# How a neuron's push is chosen: as CROWN does; as `pull * slope + shift`; or as `shift`.
USUAL, TUNED, GIVEN = range(3)

# The steps of a proof. See `_check/network.py`.
CASE, LEMMA, SPLIT, REFRESH, SHRINK, LEAF = range(6)

MOST_DEPTH = 4096
_MOST_TRAIL = 1 << 19


@struct
class Envelope:
    net: Circuit
    region: Region
    low: np.ndarray  # of z; for an input, of itself
    high: np.ndarray
    noise: np.ndarray  # the most that rounding adds to z
    middle: np.ndarray  # of h
    spread: np.ndarray
    moving: np.ndarray  # [i] counts the neurons before i that a change of the input reaches
    stale: np.ndarray  # the same, for those whose bounds must be worked out again
    moved: np.ndarray
    known_row: np.ndarray  # the values of the inputs that did not move, as of the last bounds
    slopes: np.ndarray  # the coefficients of the sum on its way down
    marks: np.ndarray
    rule: np.ndarray
    slope: np.ndarray
    shift: np.ndarray
    pull: np.ndarray  # as of the last descent, for neurons whose rule is not the usual
    push: np.ndarray
    touch: np.ndarray  # the z at which the minimum was
    influence: np.ndarray  # of each input on the looseness of the bounds; only a hint
    trail_neurons: np.ndarray
    trail: np.ndarray  # (entries, 3): the low, high and noise to go back to
    trailed: int = 0
    allowance: float = 0.0  # what the last descent gave up for rounding


def new_envelope(net: Circuit, region: Region) -> Envelope:
    count = len(net.kinds)
    vectors = ("low", "high", "noise", "middle", "spread", "slopes", "slope", "shift", "pull")
    return Envelope(
        net=net,
        region=region,
        moving=np.zeros(count + 1, np.int32),
        stale=np.zeros(count + 1, np.int32),
        moved=np.ones(count, bool),
        known_row=np.full(net.inputs, np.nan),
        marks=np.zeros(count // BLOCK + 1, bool),
        rule=np.zeros(count, np.int8),
        influence=np.zeros(net.inputs),
        trail_neurons=np.empty(_MOST_TRAIL, np.int64),
        trail=np.empty((_MOST_TRAIL, 3)),
        **{name: np.zeros(count) for name in (*vectors, "push", "touch")},  # type: ignore[arg-type]
    )


@kernel
def activated(kind: int, z: float) -> float:
    if kind == IDENTITY:
        return z
    if kind == RELU:
        return max(z, 0.0)
    return 0.5 + 0.5 * np.tanh(0.5 * z) if kind == SIGMOID else np.tanh(z)


@kernel
def is_bent(e: Envelope, i: int) -> bool:
    """Say whether the input moves the neuron over a range in which it is not linear."""
    kind = e.net.kinds[i]
    return kind != IDENTITY and e.moved[i] and (kind != RELU or e.low[i] < 0 < e.high[i])


@kernel
def usual_slope(kind: int, pull: float, low: float, high: float) -> float:
    if kind != RELU:
        return (activated(kind, high) - activated(kind, low)) / max(high - low, 1e-300)
    if low >= 0 or high <= 0:
        return 1.0 * (low >= 0)
    # The odd factor keeps ranges that are symmetric away from the jump.
    return high / (high - low) if pull < 0 else 1.0 * (high > -1.0000123 * low)


@kernel
def _gap(e: Envelope, i: int, pull: float, push: float) -> float:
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
    net, slopes, weights = e.net, e.slopes, e.net.weights
    for run in range(net.first_run[i], net.last_run[i]):
        source, length = np.uint64(net.run_source[run]), np.uint64(net.run_length[run])
        start = np.uint64(net.base[i]) + np.uint64(net.run_weight[run])
        for k in range(length):
            slopes[source + k] += push * weights[start + k]
        for block in range(np.int64(source) // BLOCK, (np.int64(source + length) - 1) // BLOCK + 1):
            e.marks[block] = True
    e.allowance += abs(push) * e.noise[i]
    return push * net.bias[i]


@kernel
def descend(e: Envelope, top: int, tuned: bool) -> float:
    """Substitute every neuron below `top`. Return the constant; the inputs' slopes remain."""
    net, slopes, total = e.net, e.slopes, 0.0
    for block in range((top - 1) // BLOCK, net.inputs // BLOCK - 1, -1):
        if not e.marks[block]:
            continue
        for i in range(min(top, (block + 1) * BLOCK) - 1, max(net.inputs, block * BLOCK) - 1, -1):
            pull, rule = slopes[i], e.rule[i] if tuned else USUAL
            if pull == 0 and rule == USUAL:
                continue
            kind, low, high, slopes[i] = net.kinds[i], e.low[i], e.high[i], 0.0
            if not e.moved[i]:
                total += pull * e.middle[i] - abs(pull) * e.spread[i]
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
                total += _gap(e, i, pull, push)
                if tuned:
                    e.pull[i], e.push[i] = pull, push
            if push != 0:
                total += expand(e, i, push)
        e.marks[block] = block * BLOCK < net.inputs
    return total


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
    total += descend(e, top, True)
    total += least(e.region, e.low, e.high, e.slopes, e.marks, True) - e.allowance
    return total if total == total and e.allowance < 1e290 else -np.inf


@kernel
def aim_at(goals: Goals, i: int, side: int) -> int:
    """Make the spare wall `z[i]` (side 0) or `-z[i]`, and return it."""
    wall = len(goals.constants) - 1
    goals.neurons[-1], goals.factors[-1], goals.weights[wall] = i, 1.0 - 2 * side, 1.0
    return wall


@kernel
def tighten(e: Envelope, i: int, side: int, value: float) -> None:
    """Take up that `z[i]` (side 0), or `-z[i]`, is at least this."""
    if side == 0 and value > e.low[i]:
        e.low[i] = min(value, e.high[i])
    elif side == 1 and -value < e.high[i]:
        e.high[i] = max(-value, e.low[i])


@kernel
def surround(e: Envelope, radius: float, refined: bool, deadline: float) -> bool:
    """Bound every neuron over the region. Return False if time ran out, or a sum may overflow."""
    r = e.region
    r.radius, e.trailed = radius, 0
    for k in range(e.net.inputs):
        e.low[k], e.high[k] = r.floor[k], r.ceiling[k]
    confine(r, e.low, e.high)
    in_range = True
    for k in range(e.net.inputs):
        in_range &= -e.net.largest < e.low[k] and e.high[k] < e.net.largest
        moves = e.low[k] < e.high[k]
        e.moved[k], e.moving[k + 1] = moves, e.moving[k] + moves
        e.stale[k + 1] = e.stale[k] + (moves or e.low[k] != e.known_row[k])
        e.known_row[k] = np.nan if moves else e.low[k]
    if in_range and _sweep(e, True, refined, deadline):
        return True
    for k in range(e.net.inputs):
        e.known_row[k] = np.nan
    return False


@kernel
def refresh(e: Envelope) -> bool:
    """Tighten every bound after a split of the input. Return False if there is no room to."""
    if e.trailed + len(e.low) + MOST_DEPTH > len(e.trail):
        return False
    for i in range(e.net.inputs, len(e.low)):
        if e.moved[i]:
            _remember(e, i)
    return e.region.spare < 0 or _sweep(e, False, True, np.inf)


@kernel
def _sweep(e: Envelope, anew: bool, refined: bool, deadline: float) -> bool:
    net, descents, moves, stale = e.net, 0, False, False
    for k in range(net.inputs):
        _note_range(e, k)
        e.influence[k] = 0.0
    for i in range(net.inputs, len(e.low)):
        if anew:
            # The channels at one position share their runs.
            if net.first_run[i] != net.first_run[i - 1] or net.last_run[i] != net.last_run[i - 1]:
                moves = stale = False
                for run in range(net.first_run[i], net.last_run[i]):
                    start, end = net.run_source[run], net.run_source[run] + net.run_length[run]
                    moves |= e.moving[end] > e.moving[start]
                    stale |= e.stale[end] > e.stale[start]
            again = stale or e.moved[i]
            e.moved[i], e.moving[i + 1], e.stale[i + 1] = (
                moves,
                e.moving[i] + moves,
                e.stale[i] + again,
            )
            if not again:
                continue
            e.low[i], e.high[i] = -np.inf, np.inf
        elif not e.moved[i]:
            continue
        if (net.kinds[i] != RELU or e.high[i] > 0) and not _add_ranges(e, i):
            return False
        likelier = 1 if e.low[i] + e.high[i] < 0 else 0  # to settle a ReLU on its own
        for side in (likelier, 1 - likelier):
            if refined and is_bent(e, i):
                clear(e)
                total = expand(e, i, 1.0 - 2 * side) + descend(e, i, False)
                total += least(e.region, e.low, e.high, e.slopes, e.marks, False)
                tighten(e, i, side, total - e.allowance)
                for k in range(0 if anew else net.inputs):
                    e.influence[k] += abs(e.slopes[k] * e.pull[i])
                descents += 1
                if descents % 32 == 0 and now() > deadline:
                    return False
        _note_range(e, i)
    return True


@kernel
def _add_ranges(e: Envelope, i: int) -> bool:
    """Bound a neuron and its rounding by interval arithmetic. Return False if it may overflow."""
    net, centre, spread, size, error, terms = e.net, 0.0, 0.0, 0.0, 0.0, 0.0
    weights, sizes, middles, spreads = net.weights, net.sizes, e.middle, e.spread
    for run in range(net.first_run[i], net.last_run[i]):
        source = np.uint64(net.run_source[run])
        start = np.uint64(net.base[i]) + np.uint64(net.run_weight[run])
        for k in range(np.uint64(net.run_length[run])):
            weight, extent = weights[start + k], abs(middles[source + k]) + spreads[source + k]
            centre = add(centre, weight * middles[source + k])
            spread = add(spread, abs(weight) * spreads[source + k])
            size, error = add(size, abs(weight) * extent), add(error, sizes[start + k] * extent)
            terms = add(terms, 1.0 if extent > 0 else 0.0)
    noise = (net.per_term[i] * terms + net.relative[i]) * error + net.own * size + net.absolute[i]
    e.noise[i] = noise = noise * (1 + net.own)
    tighten(e, i, 0, centre + net.bias[i] - spread - noise)
    tighten(e, i, 1, -centre - net.bias[i] - spread - noise)
    return size + abs(net.bias[i]) + noise < net.largest


@kernel
def _note_range(e: Envelope, i: int) -> None:
    kind = e.net.kinds[i]
    low, high = activated(kind, e.low[i]), activated(kind, e.high[i])
    e.middle[i], e.spread[i] = (low + high) / 2, (high - low) / 2
    if kind > RELU:
        e.spread[i] += e.net.curve_error


@kernel
def _remember(e: Envelope, i: int) -> None:
    at = e.trailed
    e.trail_neurons[at], e.trailed = i, at + 1
    e.trail[at, 0], e.trail[at, 1], e.trail[at, 2] = e.low[i], e.high[i], e.noise[i]


@kernel
def split(e: Envelope, i: int, value: float, side: int) -> None:
    """Keep the part of a range that is at most the value (side 0), or else the rest of it."""
    _remember(e, i)
    is_input = i < e.net.inputs
    # A frozen column may be listed as whole and yet hold a fraction.
    whole = is_input and e.region.whole[i] and e.moved[i]
    if side == 0:
        e.high[i] = min(e.high[i], np.floor(value) if whole else value)
    else:
        e.low[i] = max(e.low[i], np.floor(value) + 1 if whole else value)
    if is_input:
        confine(e.region, e.low, e.high)


@kernel
def undo(e: Envelope, trailed: int) -> None:
    """Go back to the bounds as they were when the trail was this long."""
    inputs_changed = False
    while e.trailed > trailed:
        e.trailed = at = e.trailed - 1
        i = e.trail_neurons[at]
        e.low[i], e.high[i], e.noise[i] = e.trail[at, 0], e.trail[at, 1], e.trail[at, 2]
        inputs_changed |= i < e.net.inputs
    if inputs_changed:
        confine(e.region, e.low, e.high)
