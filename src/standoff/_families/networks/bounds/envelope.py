"""The range of every neuron over a region, with room to narrow them and to go back."""

import numpy as np

from standoff._core.jit import kernel
from standoff._core.structs import struct
from standoff._families.networks.bounds.circuit import EXCESS, WINNER, Circuit, is_pool
from standoff._families.networks.bounds.lanes import LANES, new_table
from standoff._families.networks.bounds.region import BLOCK, Region, confine
from standoff._families.networks.graph import IDENTITY, RELU, SIGMOID

# How a neuron's push is chosen: as CROWN does; as `pull * slope + shift`; or as `shift`.
USUAL, TUNED, GIVEN = range(3)

# The steps of a proof. See `_families/networks/check/checker.py`.
CASE, LEMMA, SPLIT, REFRESH, SHRINK, LEAF = range(6)
# How a part of a proof opens: with intervals alone, with descents, with roofs, or with descents
# that take a max pool's planes.
BY_INTERVALS, BY_CHORDS, BY_ROOFS, BY_PLANES = range(4)

MOST_DEPTH = 4096
HELD = 4  # neurons of a bundle that are expanded together
_MOST_TRAIL = 1 << 19


@struct
class Bundle:
    """Room for `bundles.py`."""

    slopes: np.ndarray  # lanes for each neuron, all 0 between bundles
    marks: np.ndarray
    totals: np.ndarray
    neurons: np.ndarray  # by lane: what its sum bounds
    sides: np.ndarray
    pushes: np.ndarray  # of the neurons that are held
    bases: np.ndarray
    count: int = 0
    held: int = 0
    last_held: int = 0


def new_bundle(count: int) -> Bundle:
    return Bundle(
        slopes=new_table(count),
        marks=np.zeros(count // BLOCK + 1, bool),
        totals=new_table(1),
        neurons=np.zeros(LANES, np.int64),
        sides=np.zeros(LANES, np.int64),
        pushes=new_table(HELD),
        bases=np.zeros(HELD, np.uint64),
    )


@struct
class Envelope:
    net: Circuit
    region: Region
    bundle: Bundle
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
    # Each pool's plane from below and from above. Only `surround` sets them, so they hold for every
    # part of the region.
    shares: np.ndarray  # (members, 2)
    offsets: np.ndarray  # (neurons, 2)
    trail_neurons: np.ndarray
    trail: np.ndarray  # (entries, 3): the low, high and noise to go back to
    trailed: int = 0
    by_planes: bool = False
    allowance: float = 0.0  # what the last descent gave up for rounding


def new_envelope(net: Circuit, region: Region) -> Envelope:
    count = len(net.kinds)
    vectors = ("low", "high", "noise", "middle", "spread", "slopes", "slope", "shift", "pull")
    return Envelope(
        net=net,
        region=region,
        bundle=new_bundle(count),
        shares=np.zeros((len(net.members), 2)),
        offsets=np.zeros((count, 2)),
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
    if e.by_planes and e.net.roles[i] & (EXCESS | WINNER):
        return False
    return kind != IDENTITY and e.moved[i] and (kind != RELU or e.low[i] < 0 < e.high[i])


@kernel
def has_planes(e: Envelope, i: int) -> bool:
    """Say whether a neuron that moves is a pool's output, which its planes stand in for."""
    return bool(e.by_planes and is_pool(e.net, i))


@kernel
def tighten(e: Envelope, i: int, side: int, value: float) -> None:
    """Take up that `z[i]` (side 0), or `-z[i]`, is at least this."""
    if side == 0 and value > e.low[i]:
        e.low[i] = min(value, e.high[i])
    elif side == 1 and -value < e.high[i]:
        e.high[i] = max(-value, e.low[i])


@kernel
def remember(e: Envelope, i: int) -> None:
    at = e.trailed
    e.trail_neurons[at], e.trailed = i, at + 1
    e.trail[at, 0], e.trail[at, 1], e.trail[at, 2] = e.low[i], e.high[i], e.noise[i]


@kernel
def split(e: Envelope, i: int, value: float, side: int) -> None:
    """Keep the part of a range that is at most the value (side 0), or else the rest of it."""
    remember(e, i)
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
