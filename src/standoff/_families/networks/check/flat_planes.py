"""The checker's own linear relaxation of a list of neurons, and back-substitution through it.

Each neuron has a range for its pre-activation `z`, a bound on the rounding error of `z`, and a
plane below (side 0) and above (side 1) its output:

    slope * z + offset + sum(factor * v  for each of the plane's terms).

Only a max pool and a concave envelope have terms. Their `v` is an earlier output, or a move of an
input, which is numbered after the neurons. The offset is worked out for the slope, so any slope
will do. No sum here has more terms than there are neurons, and all the terms of a bound add up to a
few times `|z_coef| * (|weights| . |h| + |bias|)` for each neuron. So `own` of that, as a part of
the neuron's error, pays for the checker's float64.
"""

import numpy as np

from standoff._core.jit import add, kernel
from standoff._core.roundoff import DOUBLE
from standoff._core.simd import (
    LANES,
    filled,
    greater,
    is_zero,
    lesser,
    load,
    new_table,
    plus_product,
    store,
    times,
    where_at_least,
)
from standoff._core.structs import struct
from standoff._families.networks import functions
from standoff._families.networks.check.flat_cuts import substitute_cut
from standoff._families.networks.check.flat_inputs import (
    InputSet,
    input_set,
    is_box,
    least_over_inputs,
)
from standoff._families.networks.flat_network import IDENTITY, RELU, SIGMOID, FlatNetwork, is_pool
from standoff._families.networks.graph import Graph

BLOCK = 32  # neurons that share a mark of whether any has a coefficient
MOST_TERMS = 1 << 21  # of all the envelopes. The search gives later neurons none either.
_LARGEST_COEF = 1e150  # so that no product with a weight, or with a neuron's size, overflows


@struct
class Relaxation:
    net: FlatNetwork
    inputs: InputSet
    unit: float  # the model's unit roundoff
    product_error: float
    s_shaped_error: float  # of a sigmoid or tanh: the model's, and ours
    own: float
    underflow: float
    limit: float  # no sum below this overflows in the model
    # By neuron.
    varies: np.ndarray  # whether it depends on an input that is not fixed
    low: np.ndarray
    high: np.ndarray
    error: np.ndarray
    centre: np.ndarray  # of the range of its output
    radius: np.ndarray
    slopes: np.ndarray  # (neurons, sides)
    offsets: np.ndarray
    term_starts: np.ndarray
    term_ends: np.ndarray
    given: np.ndarray  # the `z_coef` that a leaf gives it, or NaN
    cut_weights: np.ndarray  # the share of it that a leaf bounds from above by a cut
    tilts: np.ndarray  # for the slopes of those cuts
    row_places: np.ndarray  # among the terms of the cut that is being made, or -1
    row_sources: np.ndarray  # by those terms
    row_weights: np.ndarray
    # By term of a plane.
    sources: np.ndarray
    factors: np.ndarray
    # The functions: one, or `LANES`. Their coefficients are by neuron, then lane; all 0 when idle.
    coefs: np.ndarray
    marks: np.ndarray
    totals: np.ndarray
    subjects: np.ndarray  # (lanes, 2): the neuron that each bounds, and which of its bounds
    columns: np.ndarray  # the inputs that have a coefficient
    counts: np.ndarray  # [i] of the neurons before i that vary
    queued: int = 0
    relaxes_pools: bool = False
    greatest: float = 0.0  # the size of any neuron, at most


def new_relaxation(net: FlatNetwork, graph: Graph) -> Relaxation:
    count, width = len(net.kinds), net.inputs
    terms = max(2 * len(net.members), MOST_TERMS)
    roundings = max(functions.SIGMOID.errors[0], functions.TANH.errors[0])
    return Relaxation(
        net=net,
        inputs=input_set(np.zeros(width), None),
        unit=float(graph.unit),
        product_error=float(graph.product_error),
        s_shaped_error=roundings * graph.unit + 64 * DOUBLE,
        own=8 * (count + 16) * DOUBLE,
        # Each step may flush its result to 0, and each source may be read as 0.
        underflow=(1e-37 if graph.single else 1e-300) * float(count + abs(net.weights).sum()),
        limit=1e37 if graph.single else 1e150,
        varies=np.ones(count, bool),
        **{name: np.zeros(count) for name in ("low", "high", "error", "centre", "radius")},  # type: ignore[arg-type]
        slopes=np.zeros((count, 2)),
        offsets=np.zeros((count, 2)),
        term_starts=np.zeros((count, 2), np.uint32),
        term_ends=np.zeros((count, 2), np.uint32),
        given=np.full(count, np.nan),
        cut_weights=np.zeros(count),
        tilts=np.zeros(count),
        row_places=np.full(count, -1),
        row_sources=np.empty(count + len(net.weights), np.uint32),
        row_weights=np.empty(count + len(net.weights)),
        sources=np.empty(terms, np.uint32),
        factors=np.empty(terms),
        coefs=new_table(count),
        marks=np.zeros((count + 2 * width) // BLOCK + 1, bool),
        totals=new_table(1),
        subjects=np.zeros((LANES, 2), np.int64),
        columns=np.zeros(width, np.uint32),
        counts=np.zeros(count + 1, np.int64),
    )


@kernel
def activation(kind: int, z: float) -> float:
    if kind <= RELU:
        return z if kind == IDENTITY or z > 0 else 0.0
    return (1 + np.tanh(z / 2)) / 2 if kind == SIGMOID else np.tanh(z)


@kernel
def least_offset(b: Relaxation, i: int, h_coef: float, z_coef: float) -> float:
    """Bound `h_coef * h - z_coef * z` from below: at the ends, the kink or the local minimum."""
    kind, low, high, inner, error = b.net.kinds[i], b.low[i], b.high[i], 0.0, 0.0
    if kind > RELU:
        # The derivative of tanh is 1 / cosh(z)^2, and the sigmoid's is 1 / (2 cosh(z / 2))^2.
        stretch, error = 2.0 if kind == SIGMOID else 1.0, abs(h_coef) * b.s_shaped_error
        share = stretch * stretch * z_coef / h_coef
        if 0 < share < 1:
            inner = -np.sign(h_coef) * stretch * np.arccosh(1 / np.sqrt(share))
    least = np.inf
    for z in (low, high, min(max(inner, low), high)):
        least = min(least, h_coef * activation(kind, z) - z_coef * z)
    return least - error


@kernel
def relax(b: Relaxation, i: int) -> None:
    """Bound a neuron's output, and give it CROWN's planes over its present range."""
    kind, low, high = b.net.kinds[i], b.low[i], b.high[i]
    least, most = activation(kind, low), activation(kind, high)
    b.centre[i], b.greatest = (least + most) / 2, max(b.greatest, -low, high)
    b.radius[i] = (most - least) / 2 + (b.s_shaped_error if kind > RELU else 0.0)
    if b.varies[i] and b.relaxes_pools and is_pool(b.net, i):
        return  # it keeps the planes that hold for the whole query
    if not b.varies[i]:
        under = over = 0.0
        below, above = b.centre[i] - b.radius[i], b.centre[i] + b.radius[i]
    elif kind == IDENTITY or (kind == RELU and not low < 0 < high):
        under = over = 1.0 if kind == IDENTITY or low >= 0 else 0.0
        below = above = 0.0
    else:
        under = over = (most - least) / max(high - low, 1e-300)
        if kind == RELU:  # whichever leaves less area, with ties settled as the search does
            under = 1.0 if high > -1.0000123 * low else 0.0
        below, above = least_offset(b, i, 1.0, under), -least_offset(b, i, -1.0, -over)
    b.slopes[i, 0], b.slopes[i, 1], b.offsets[i, 0], b.offsets[i, 1] = under, over, below, above
    b.term_ends[i, 0] = b.term_ends[i, 1] = 0


@kernel
def narrow(b: Relaxation, i: int, side: int, value: float) -> None:
    """Record that `z` (side 0), or `-z`, is at least this. Past the other end, no input is left."""
    if side == 0 and value > b.low[i]:
        b.low[i] = min(value, b.high[i])
    if side == 1 and -value < b.high[i]:
        b.high[i] = max(-value, b.low[i])


@kernel
def add_coef(b: Relaxation, i: int, lanes: int, lane: int, coef: float) -> None:
    b.coefs[i * lanes + lane] += coef
    b.marks[i // BLOCK] = True


@kernel
def back_substitute(b: Relaxation, top: int, lanes: int) -> None:
    """Bound each function from below by its total, plus coefficients on the inputs and moves.

    A coefficient is on a neuron's output; but from `top` on, it is on the pre-activation.
    """
    store(b.totals, 0, filled(0.0))
    count, width = len(b.low), b.net.inputs
    for block in range((count - 1) // BLOCK, width // BLOCK - 1, -1):
        end = min(count, (block + 1) * BLOCK) if b.marks[block] else 0
        for i in range(end - 1, max(width, block * BLOCK) - 1, -1):
            if lanes == 1 and (b.coefs[i] != 0 or not np.isnan(b.given[i])):
                _substitute_one(b, i, i < top)
            elif lanes > 1 and not is_zero(load(b.coefs, i)):
                _substitute_lanes(b, i, i < top)


@kernel
def _substitute_one(b: Relaxation, i: int, is_output: bool) -> None:
    """Replace an output by a plane, and `z` by its weights and bias, less its rounding error."""
    net, coefs, marks, weights = b.net, b.coefs, b.marks, b.net.weights
    h_coef = z_coef = coefs[i]
    cut_size = max(-coefs[i], 0.0) * b.cut_weights[i]
    coefs[i], side, total = 0.0, int(h_coef < 0), 0.0
    if cut_size > 0:
        b.totals[0] += substitute_cut(b, i, -cut_size, BLOCK)
        h_coef += cut_size
    if not np.isnan(b.given[i]):
        z_coef, total = b.given[i], least_offset(b, i, h_coef, b.given[i])
    elif is_output:
        z_coef, total = h_coef * b.slopes[i, side], h_coef * b.offsets[i, side]
        sources, factors = b.sources, b.factors
        for term in range(b.term_starts[i, side], b.term_ends[i, side]):
            coefs[sources[term]] += h_coef * factors[term]
            marks[sources[term] // np.uint32(BLOCK)] = True
    b.totals[0] += total + z_coef * net.bias[i] - abs(z_coef) * b.error[i]
    if not abs(z_coef) + cut_size < _LARGEST_COEF:
        b.totals[0] = -np.inf
    if z_coef != 0:
        for run in range(net.first_run[i], net.last_run[i]):
            source, start, length = _marked_run(b, i, run)
            for k in range(length):
                coefs[source + k] += z_coef * weights[start + k]


@kernel
def _substitute_lanes(b: Relaxation, i: int, is_output: bool) -> None:
    """Do the same in every lane. A positive coefficient takes the plane below."""
    net, coefs, weights = b.net, b.coefs, b.net.weights
    h_coefs = z_coefs = load(coefs, i)
    totals = load(b.totals, 0)
    store(coefs, i, filled(0.0))
    if is_output:
        z_coefs = filled(0.0)
        for side in range(2):
            part = lesser(0.0, h_coefs) if side else greater(0.0, h_coefs)
            z_coefs = plus_product(z_coefs, part, b.slopes[i, side])
            totals = plus_product(totals, part, b.offsets[i, side])
            for term in range(b.term_starts[i, side], b.term_ends[i, side]):
                j = b.sources[term]
                store(coefs, j, plus_product(load(coefs, j), part, b.factors[term]))
                b.marks[j // BLOCK] = True
    sizes = greater(times(z_coefs, -1.0), z_coefs)
    totals = plus_product(plus_product(totals, z_coefs, net.bias[i]), sizes, -b.error[i])
    store(b.totals, 0, plus_product(totals, where_at_least(sizes, _LARGEST_COEF, np.inf), -1.0))
    if not is_zero(z_coefs):
        for run in range(net.first_run[i], net.last_run[i]):
            source, start, length = _marked_run(b, i, run)
            for k in range(length):
                sums = plus_product(load(coefs, source + k), z_coefs, weights[start + k])
                store(coefs, source + k, sums)


@kernel
def _marked_run(b: Relaxation, i: int, run: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    """Mark a run's sources. Return the first of them, the place of its weight, and their count."""
    net, block = b.net, np.uint64(BLOCK)
    source, length = np.uint64(net.run_source[run]), np.uint64(net.run_length[run])
    first, last = source // block, (source + length - np.uint64(1)) // block
    b.marks[first] = b.marks[last] = True
    for between in range(first + np.uint64(1), last):
        b.marks[between] = True
    return source, np.uint64(net.base[i]) + np.uint64(net.run_weight[run]), length


@kernel
def minimise(b: Relaxation, top: int, lanes: int, wanted: int) -> None:
    """Put a lower bound on each of the first functions in `totals`, and clear them all."""
    back_substitute(b, top, lanes)
    width, coefs, count = b.net.inputs, b.coefs, 0
    for block in range((width - 1) // BLOCK + 1):
        for k in range(block * BLOCK, min(width, (block + 1) * BLOCK) if b.marks[block] else 0):
            b.columns[count] = k
            count += coefs[k] != 0 if lanes == 1 else not is_zero(load(coefs, k))
    columns = b.columns[:count]
    if lanes > 1 and is_box(b.inputs):
        totals = load(b.totals, 0)
        for k in columns:
            ends = times(load(coefs, k), b.low[k]), times(load(coefs, k), b.high[k])
            totals = plus_product(totals, lesser(ends[0], ends[1]), 1.0)
        store(b.totals, 0, totals)
    else:
        for lane in range(wanted):
            line = coefs[lane::lanes]
            b.totals[lane] += least_over_inputs(b.inputs, b.low, b.high, line, columns)
    for lane in range(wanted):
        b.totals[lane] = checked(b, b.totals[lane])
    for k in columns:
        if lanes == 1:
            coefs[k] = 0.0
        else:
            store(coefs, k, filled(0.0))
    for block in range(len(b.marks)):
        b.marks[block] = False


@kernel
def checked(b: Relaxation, total: float) -> float:
    """Return a lower bound less what underflow can have added, or minus infinity on overflow."""
    return total - 1e-305 * (1 + b.greatest) if total < np.inf else -np.inf


@kernel
def bound_by_intervals(b: Relaxation, i: int) -> bool:
    """Narrow a neuron's range, and bound its rounding error. Return False if it may overflow.

    A sum of `n` products that are not 0, in any order, takes each through at most `n` roundings.
    Four more allow for the casts and the bias, and `k` roundings come to `k u / (1 - k u)`.
    """
    net, centres, radii = b.net, b.centre, b.radius
    weights, error_weights = net.weights, net.error_weights
    centre = spread = size = stated = nonzero = 0.0
    for run in range(net.first_run[i], net.last_run[i]):
        source = np.uint64(net.run_source[run])
        start = np.uint64(net.base[i]) + np.uint64(net.run_weight[run])
        for k in range(np.uint64(net.run_length[run])):
            weight, middle, radius = weights[start + k], centres[source + k], radii[source + k]
            centre, spread = add(centre, weight * middle), add(spread, abs(weight) * radius)
            size = add(size, abs(weight) * (abs(middle) + radius))
            stated = add(stated, error_weights[start + k] * (abs(middle) + radius))
            nonzero = add(nonzero, 1.0 if abs(middle) + radius > 0 else 0.0)
    bias, error = net.bias[i], stated + net.stated_error[i]
    if net.products[i] > 0:
        most = net.products[i] + 4
        error = ((nonzero + 4) * size + most * abs(bias)) * b.unit / (1 - most * b.unit)
        error += b.product_error * size
    size += abs(bias)
    b.error[i] = error = (error + b.own * size + b.underflow) * (1 + b.own)
    narrow(b, i, 0, centre + bias - spread - error)
    narrow(b, i, 1, -centre - bias - spread - error)
    if net.operands[i, 0] >= 0:  # `z` is the greater of two outputs
        low = high = -np.inf
        for j in net.operands[i]:
            radius = radii[j] + b.own * (abs(centres[j]) + radii[j]) + error
            low, high = max(low, centres[j] - radius), max(high, centres[j] + radius)
        narrow(b, i, 0, low)
        narrow(b, i, 1, -high)
    return size + error < b.limit
