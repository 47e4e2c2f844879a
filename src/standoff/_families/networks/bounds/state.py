"""Every neuron's pre-activation bounds over a region, with a trail by which splits are undone."""

import numpy as np

from standoff._core.jit import kernel
from standoff._core.simd import LANES, new_table
from standoff._core.structs import struct
from standoff._families.networks.bounds.region import BLOCK, Region, clip_to_radius
from standoff._families.networks.flat_network import (
    IDENTITY,
    PAIR_MAX,
    PAIR_RELU,
    RELU,
    SIGMOID,
    FlatNetwork,
    is_pool,
)

# How back-substitution chooses a neuron's `z_coef`: as CROWN does, from alpha and beta, or not at
# all, since it is given.
DEFAULT, OPTIMISED, GIVEN = range(3)

MOST_DEPTH = 4096  # of a branch-and-bound tree
CHANNELS = 4  # neurons with the same sources that a batch substitutes together
_MOST_TRAIL = 1 << 19
_MOST_CUT_WEIGHTS = 1 << 22  # past them, a ReLU makes do with its triangle


@struct
class Batch:
    """Up to sixteen linear functions of the neurons, one in each lane, for `batched.py`."""

    coefs: np.ndarray  # by neuron; all 0 between batches
    marks: np.ndarray
    constants: np.ndarray
    neurons: np.ndarray  # by lane: the neuron and the side that its function bounds
    sides: np.ndarray
    queued_coefs: np.ndarray  # of the channels that wait to be substituted
    queued_bases: np.ndarray
    count: int = 0
    queued: int = 0
    last_queued: int = 0


def new_batch(count: int) -> Batch:
    return Batch(
        coefs=new_table(count),
        marks=np.zeros(count // BLOCK + 1, bool),
        constants=new_table(1),
        neurons=np.zeros(LANES, np.int64),
        sides=np.zeros(LANES, np.int64),
        queued_coefs=new_table(CHANNELS),
        queued_bases=np.zeros(CHANNELS, np.uint64),
    )


@struct
class Cuts:
    """The state of `hull_cuts.py`, by neuron."""

    tilt: np.ndarray  # as a source
    weight: np.ndarray  # the share of its `h_coef` that takes the cut, and not the triangle
    centre: np.ndarray  # of its pre-activation over the box of its sources
    spread: np.ndarray  # half the width of that
    # Its pre-activation in terms of those sources, as a `FlatNetwork` has it.
    bias: np.ndarray
    error: np.ndarray
    merged: np.ndarray  # the weights that are being added up; all 0 between rows
    first_run: np.ndarray  # -1 until its row is built
    last_run: np.ndarray
    runs: np.ndarray  # (runs, 3): the first source, the place of its weight, and the length
    weights: np.ndarray
    runs_used: int = 0
    weights_used: int = 0


def _new_cuts(net: FlatNetwork) -> Cuts:
    count = len(net.kinds)
    runs, weights = np.empty((_MOST_CUT_WEIGHTS, 3), np.int32), np.empty(_MOST_CUT_WEIGHTS)
    return Cuts(*np.zeros((7, count)), *np.zeros((2, count), np.int64), runs, weights)  # type: ignore[call-arg]


@struct
class Bounds:
    """Arrays are by neuron. `z` is a neuron's pre-activation, and `h` is its output."""

    net: FlatNetwork
    region: Region
    batch: Batch
    cuts: Cuts
    low: np.ndarray  # of z; for an input, of itself
    high: np.ndarray
    z_error: np.ndarray  # the most that rounding adds to z
    h_mid: np.ndarray
    h_radius: np.ndarray
    varies: np.ndarray  # whether it depends on an input that is not fixed
    varying_before: np.ndarray  # [i] counts those before neuron i
    stale_before: np.ndarray  # the same, for those whose bounds must be computed again
    fixed_inputs: np.ndarray  # their values as of the last propagation; NaN for the others
    influence: np.ndarray  # of each input on the looseness of the bounds: a hint for branching
    # Back-substitution; see `crown.py`.
    coefs: np.ndarray  # of the linear function, on its way down
    marks: np.ndarray  # by block of neurons: whether any may have a coefficient
    rule: np.ndarray
    alpha: np.ndarray  # the slope of the lower relaxation
    beta: np.ndarray  # the multiplier of a split, with its sign
    h_coef: np.ndarray  # as of the last pass, where the rule is not the default
    z_coef: np.ndarray
    z_tight: np.ndarray  # where the relaxation touches the activation
    # Each max pool's lower and upper relaxation. Only `propagate` sets them, so they hold for every
    # subproblem.
    pool_slopes: np.ndarray  # (members, 2)
    pool_offsets: np.ndarray  # (neurons, 2)
    trail_neurons: np.ndarray
    trail: np.ndarray  # (entries, 3): the low, high and z_error to go back to
    trail_length: int = 0
    relaxes_pools: bool = False  # as wholes, and not ReLU by ReLU
    rounding: float = 0.0  # what the last pass subtracted for rounding errors


def new_bounds(net: FlatNetwork, region: Region) -> Bounds:
    count = len(net.kinds)
    ranges = ("low", "high", "z_error", "h_mid", "h_radius")
    multipliers = ("coefs", "alpha", "beta", "h_coef", "z_coef", "z_tight")
    return Bounds(
        net=net,
        region=region,
        batch=new_batch(count),
        cuts=_new_cuts(net),
        varies=np.ones(count, bool),
        varying_before=np.zeros(count + 1, np.int32),
        stale_before=np.zeros(count + 1, np.int32),
        fixed_inputs=np.full(net.inputs, np.nan),
        influence=np.zeros(net.inputs),
        marks=np.zeros(count // BLOCK + 1, bool),
        rule=np.zeros(count, np.int8),
        pool_slopes=np.zeros((len(net.members), 2)),
        pool_offsets=np.zeros((count, 2)),
        trail_neurons=np.empty(_MOST_TRAIL, np.int64),
        trail=np.empty((_MOST_TRAIL, 3)),
        **{name: np.zeros(count) for name in ranges + multipliers},  # type: ignore[arg-type]
    )


@kernel
def activated(kind: int, z: float) -> float:
    if kind == IDENTITY:
        return z
    if kind == RELU:
        return max(z, 0.0)
    return 0.5 + 0.5 * np.tanh(0.5 * z) if kind == SIGMOID else np.tanh(z)


@kernel
def is_unstable(b: Bounds, i: int) -> bool:
    """Say whether a neuron varies over a range on which its activation is not linear."""
    kind = b.net.kinds[i]
    if b.relaxes_pools and b.net.roles[i] & (PAIR_RELU | PAIR_MAX):
        return False
    return kind != IDENTITY and b.varies[i] and (kind != RELU or b.low[i] < 0 < b.high[i])


@kernel
def is_relaxed_pool(b: Bounds, i: int) -> bool:
    """Say whether the max-pool relaxation stands in for this neuron, if it varies."""
    return bool(b.relaxes_pools and is_pool(b.net, i))


@kernel
def tighten(b: Bounds, i: int, side: int, value: float) -> None:
    """Record that `z[i]` (side 0), or `-z[i]`, is at least this."""
    if side == 0 and value > b.low[i]:
        b.low[i] = min(value, b.high[i])
    elif side == 1 and -value < b.high[i]:
        b.high[i] = max(-value, b.low[i])


@kernel
def remember(b: Bounds, i: int) -> None:
    at = b.trail_length
    b.trail_neurons[at], b.trail_length = i, at + 1
    b.trail[at, 0], b.trail[at, 1], b.trail[at, 2] = b.low[i], b.high[i], b.z_error[i]


@kernel
def split(b: Bounds, i: int, value: float, side: int) -> None:
    """Keep the part of a range that is at most the value (side 0), or else the rest of it."""
    remember(b, i)
    is_input = i < b.net.inputs
    # A frozen column may be listed as an integer and yet hold a fraction.
    integer = is_input and b.region.integer[i] and b.varies[i]
    if side == 0:
        b.high[i] = min(b.high[i], np.floor(value) if integer else value)
    else:
        b.low[i] = max(b.low[i], np.floor(value) + 1 if integer else value)
    if is_input:
        clip_to_radius(b.region, b.low, b.high)


@kernel
def undo(b: Bounds, trail_length: int) -> None:
    """Go back to the bounds as they were when the trail was this long."""
    inputs_changed = False
    while b.trail_length > trail_length:
        b.trail_length = at = b.trail_length - 1
        i = b.trail_neurons[at]
        b.low[i], b.high[i], b.z_error[i] = b.trail[at, 0], b.trail[at, 1], b.trail[at, 2]
        inputs_changed |= i < b.net.inputs
    if inputs_changed:
        clip_to_radius(b.region, b.low, b.high)
