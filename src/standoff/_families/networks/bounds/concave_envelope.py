"""Bounds that are exact at the row, for threats in which the columns share one budget.

The triangle relaxation is loose even at the row, as if each neuron had the whole budget to itself.
Here a perturbation is a vector `m >= 0` of *moves*: its positive and its negative part in each
column. If `a <= p + A . m` and `b <= q + B . m` with `p >= q`, then

    max(a, b)  <=  p + (A + max(B - A - cap, 0)) . m

for any `cap` with `min(max(B - A, 0), cap) . m <= p - q` over the region. Under L1 that is the
concave envelope over a simplex (Behl et al. 2021), and the name serves for the other norms too.
Back-substitution takes the envelope where it needs a ReLU or a maximum from above. From below it
takes the piece that is active at the row. Each constraint ends as `margin - losses . m`, which
gives a safe radius in closed form.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from standoff._core.jit import add, entry, kernel, larger, now
from standoff._core.structs import pointer_to, struct
from standoff._domains.image import Image
from standoff._domains.rules import L1, L2
from standoff._families.networks.bounds.crown import (
    clear,
    crown_slope,
    intercept,
    load_constraints,
    substitute,
)
from standoff._families.networks.bounds.propagation import (
    bound_by_intervals,
    bound_output,
    propagate,
)
from standoff._families.networks.bounds.region import (
    BLOCK,
    OUTWARD,
    Region,
    knapsack_bound,
    new_region,
)
from standoff._families.networks.bounds.specification import Specification
from standoff._families.networks.bounds.state import Bounds, activated, is_unstable, tighten
from standoff._families.networks.flat_certificate import BY_INTERVALS
from standoff._families.networks.flat_network import (
    IDENTITY,
    PAIR_RELU,
    RELU,
    pre_activation,
)

_MOST_ENTRIES = 1 << 21  # past them, a neuron makes do with the triangle relaxation
_MOST_LOSSES = 1 << 22
_INWARD = 1 - 1e-8  # for the rounding of the sums that turn losses into a radius


@struct
class Envelopes:
    """Neuron `i` has `h <= heights[i] + slopes . m[moves]`, over entries `starts[i]:ends[i]`."""

    bounds: Bounds
    ball: Region  # of the moves; only its knapsack, its norm and its budget are used
    steps: np.ndarray  # by move: the change of its column for each unit, or 0 if it has no room
    limits: np.ndarray
    h_at_row: np.ndarray
    slope_at_row: np.ndarray  # of each ReLU
    heights: np.ndarray
    starts: np.ndarray  # -1 for a neuron with no envelope
    ends: np.ndarray
    moves: np.ndarray  # by entry
    slopes: np.ndarray
    losses: np.ndarray  # (2, moves): the coefficients of two functions, during back-substitution
    second: np.ndarray  # the second of them, entry by entry
    used: int = 0


def new_envelopes(b: Bounds) -> Envelopes:
    """Return room for envelopes. They are built around the row that the region holds by then."""
    count, moves = len(b.low), 2 * b.net.inputs
    return Envelopes(
        bounds=b,
        ball=new_region(moves)._replace(norm=L2 if b.region.norm == L2 else L1),  # type: ignore[attr-defined]
        steps=np.zeros(moves),
        limits=np.zeros(moves),
        h_at_row=np.zeros(count),
        slope_at_row=np.zeros(count),
        heights=np.zeros(count),
        starts=np.zeros(count, np.int32),
        ends=np.zeros(count, np.int32),
        moves=np.empty(_MOST_ENTRIES + moves, np.uint32),
        slopes=np.empty(_MOST_ENTRIES + moves),
        losses=np.zeros((2, moves)),
        second=np.zeros(moves),
    )


def safe_radius(e: Envelopes, spec: Specification, built_for: float, seconds: float) -> float:
    """Return the radius at which the linear bounds reach 0. They hold only within `built_for`."""
    margins, losses = _margins_and_losses(e, spec, built_for, seconds)
    if not margins.any():
        return 0.0
    with np.errstate(all="ignore"):
        if e.ball.norm == L2:
            radii = margins / np.hypot.reduce(losses, axis=1)
        else:
            radii = _l1_radii(margins, losses, e.limits)
    radii = np.where((margins > 0) & (radii > 0), radii, 0.0)
    return float(_over_disjuncts(spec, radii) * _INWARD)


def safe_positions(
    e: Envelopes, spec: Specification, image: Image, side: int, seconds: float
) -> np.ndarray:
    """Return (positions, 2): each top and left at which a patch of this side is ruled out."""
    window = min(side, image.height), min(side, image.width)
    columns = len(image.places) * window[0] * window[1]
    margins, losses = _margins_and_losses(e, spec, columns, seconds)
    if not margins.any():
        return np.empty((0, 2), int)
    by_pixel = np.maximum(losses[:, ::2], losses[:, 1::2])[:, image.places].sum(axis=1)
    by_position = sliding_window_view(by_pixel, (1, *window)).sum(axis=(3, 4, 5))
    return np.argwhere(_over_disjuncts(spec, by_position < margins[:, None, None]))


def _margins_and_losses(
    e: Envelopes, spec: Specification, radius: float, seconds: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each constraint's linear bound. Where there is none, the margin is 0."""
    constraints, moves = spec.disjunct_starts[-1], len(e.steps)
    margins = np.zeros(constraints)
    if constraints * moves > _MOST_LOSSES or not 0 < radius < np.inf:
        return margins, np.empty(0)
    losses = np.zeros((constraints, moves))
    linear_bounds(e, spec, float(radius), float(seconds), margins, losses)
    is_finite = np.isfinite(margins) & np.isfinite(losses).all(axis=1)
    return np.where(is_finite, margins.clip(0) * _INWARD, 0.0), losses.clip(0)


def _over_disjuncts(spec: Specification, by_constraint: np.ndarray) -> np.ndarray:
    """One constraint rules a disjunct out, and every disjunct must be ruled out."""
    return np.maximum.reduceat(by_constraint, spec.disjunct_starts[:-1]).min(axis=0)


def _l1_radii(margins: np.ndarray, losses: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """For any Lagrange multiplier `t`, `losses . m <= t * radius + max(losses - t, 0) . limits`."""
    order = np.argsort(-losses, axis=1)
    ranked = np.take_along_axis(losses, order, axis=1)
    last = ((ranked * limits[order]).cumsum(axis=1) >= margins[:, None]).argmax(axis=1)
    multipliers = ranked[np.arange(len(last)), last] * (losses @ limits >= margins)
    return (margins - (losses - multipliers[:, None]).clip(0) @ limits) / multipliers


@entry
def linear_bounds(
    envelopes: Envelopes,
    specification: Specification,
    radius: float,
    seconds: float,
    margins: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Bound each constraint from below by `margins - losses . m`, for the moves within the radius.

    Under L1 and L2 a move is in units of the scale. Otherwise it is a share of the way to the
    column's limit, and the shares add up. If time runs out, or there is no such bound, nothing is
    written.
    """
    e, spec, deadline = pointer_to(envelopes), pointer_to(specification), now() + seconds
    b, net = e.bounds, e.bounds.net
    if not _set_moves(e, radius, deadline):
        return
    for i in range(net.inputs, len(b.low)):
        z, e.starts[i] = pre_activation(net, i, e.h_at_row), -1
        e.h_at_row[i], e.slope_at_row[i] = activated(net.kinds[i], z), 0.5 + 0.5 * np.sign(z)
        if b.varies[i] and (net.kinds[i] != RELU or b.high[i] > 0):
            if not bound_by_intervals(b, i) or (i % 32 == 0 and now() > deadline):
                return
            if not net.roles[i] & PAIR_RELU:
                _build_envelope(e, i, z)
            bound_output(b, i)
    for c in range(len(margins)):
        spec.weights[c] = 1.0
        total, top = load_constraints(b, spec, c, c + 1)
        margins[c] = total + _back_substitute(e, top, 0)
        for move in range(len(e.steps)):
            losses[c, move], e.losses[0, move] = e.losses[0, move], 0.0


@kernel
def _set_moves(e: Envelopes, radius: float, deadline: float) -> bool:
    b, r = e.bounds, e.bounds.region
    is_scaled = r.norm == L1 or r.norm == L2
    if len(r.members) or not propagate(b, radius if is_scaled else np.inf, BY_INTERVALS, deadline):
        return False
    for k in range(b.net.inputs):
        if r.nearest[k] != r.row[k]:
            return False
        e.h_at_row[k] = r.row[k]
        for side, end in enumerate((b.high[k], b.low[k])):
            way = end - r.row[k]
            e.steps[2 * k + side] = np.sign(way) * r.scale[k] if is_scaled else way
            e.limits[2 * k + side] = OUTWARD * (abs(way) / r.scale[k] if is_scaled else 1.0)
    e.ball.budget = (radius * OUTWARD) ** (2 if r.norm == L2 else 1)
    return True


@kernel
def _build_envelope(e: Envelopes, i: int, z: float) -> None:
    """Tighten a neuron's bounds, and give it an envelope if it is a maximum or an unstable ReLU."""
    b, net, kind = e.bounds, e.bounds.net, e.bounds.net.kinds[i]
    if net.operands[i, 0] >= 0 and kind <= RELU:
        if kind == RELU and b.high[i] <= 0:
            return
        clear(b)
        first = _upper_bound(e, net.operands[i, 0], 0)
        second = _upper_bound(e, net.operands[i, 1], 1)
        count = _gather(e)
        height = _envelope_of_max(e, count, first, second)
    else:
        if is_unstable(b, i) and (z > 0 or kind != RELU):
            clear(b)
            lowest = substitute(b, i, 1.0) + _back_substitute(e, i, 0)
            tighten(b, i, 0, lowest - _maximise(e, _gather(e)))
        if not is_unstable(b, i):
            return
        clear(b)
        height = -substitute(b, i, -1.0) - _back_substitute(e, i, 0)
        count = _gather(e)
    if kind != IDENTITY:
        tighten(b, i, 1, -height - _maximise(e, count))
    if kind > RELU or (kind == RELU and b.high[i] <= 0):
        return
    if kind == RELU:
        height = _envelope_of_max(e, count, height, 0.0)
    if e.used + count <= _MOST_ENTRIES and abs(height) < np.inf:
        e.heights[i], e.starts[i] = height, e.used
        for at in range(e.used, e.used + count):
            e.moves[e.used], e.slopes[e.used] = e.moves[at], e.slopes[at]
            e.used += e.slopes[at] != 0
        e.ends[i] = e.used


@kernel
def _upper_bound(e: Envelopes, i: int, line: int) -> float:
    """Bound `h[i]` from above by a constant, which is returned, plus `losses[line] . m`."""
    b = e.bounds
    b.coefs[i], b.marks[i // BLOCK] = -1.0, True
    b.rounding = b.net.bound_error * (abs(b.h_mid[i]) + b.h_radius[i])
    return -_back_substitute(e, i + 1, line)


@kernel
def _back_substitute(e: Envelopes, top: int, line: int) -> float:
    """Bound the function from below by a constant, which is returned, less `losses[line] . m`."""
    b, net, coefs, total = e.bounds, e.bounds.net, e.bounds.coefs, 0.0
    losses, marks, moves, slopes = e.losses[line], b.marks, e.moves, e.slopes
    for block in range((top - 1) // BLOCK, net.inputs // BLOCK - 1, -1):
        if not marks[block]:
            continue
        for i in range(min(top, (block + 1) * BLOCK) - 1, max(net.inputs, block * BLOCK) - 1, -1):
            z_coef = h_coef = coefs[i]
            if h_coef == 0:
                continue
            kind, low, high, coefs[i] = net.kinds[i], b.low[i], b.high[i], 0.0
            if not b.varies[i]:
                total += h_coef * b.h_mid[i] - abs(h_coef) * b.h_radius[i]
                continue
            if h_coef < 0 and e.starts[i] >= 0:
                total += h_coef * e.heights[i]
                for at in range(np.uint64(e.starts[i]), np.uint64(e.ends[i])):
                    losses[moves[at]] -= h_coef * slopes[at]
                    marks[moves[at] // np.uint32(2 * BLOCK)] = True
                continue
            if kind == RELU and (high <= 0 or (h_coef > 0 and low < 0)):
                z_coef = h_coef * e.slope_at_row[i] * (high > 0)
            elif is_unstable(b, i):
                z_coef = h_coef * crown_slope(kind, h_coef, low, high)
                total += intercept(b, i, h_coef, z_coef)
            if z_coef != 0:
                total += substitute(b, i, z_coef)
        marks[block] = block * BLOCK < net.inputs
    row, steps = b.region.row, e.steps
    for block in range((net.inputs + BLOCK - 1) // BLOCK):
        end = min(net.inputs, (block + 1) * BLOCK) if marks[block] else 0
        for k in range(np.uint64(block * BLOCK), np.uint64(end)):
            coef, coefs[k], rise = coefs[k], 0.0, k + k
            total = add(total, coef * row[k])
            losses[rise] -= coef * steps[rise]
            losses[rise + np.uint64(1)] -= coef * steps[rise + np.uint64(1)]
    return total - b.rounding


@kernel
def _gather(e: Envelopes) -> int:
    """Empty the two lines of `losses` into the next free entries and `second`. Return how many."""
    count, one, other = np.uint64(0), e.losses[0], e.losses[1]
    moves, slopes, second = e.moves[e.used :], e.slopes[e.used :], e.second
    for block in range((e.bounds.net.inputs + BLOCK - 1) // BLOCK):
        end = min(len(one), 2 * (block + 1) * BLOCK) if e.bounds.marks[block] else 0
        for move in range(np.uint64(2 * block * BLOCK), np.uint64(end)):
            if (one[move] != 0) | (other[move] != 0):
                moves[count], slopes[count], second[count] = move, one[move], other[move]
                one[move] = other[move] = 0.0
                count += np.uint64(1)
    return np.int64(count)  # type: ignore[return-value]


@kernel
def _maximise(e: Envelopes, count: int) -> float:
    """Bound `slopes . m` from above, for the gathered entries."""
    r, items = e.ball, 0
    for at in range(e.used, e.used + count):
        r.gains[items], r.amounts[items] = e.slopes[at], e.limits[e.moves[at]]
        items += e.slopes[at] > 0
    return knapsack_bound(r, items) * (OUTWARD + e.bounds.net.bound_error)


@kernel
def _envelope_of_max(e: Envelopes, count: int, p: float, q: float) -> float:
    """Turn the gathered entries into the envelope of `max(p + slopes . m, q + second . m)`.

    Return its height.
    """
    r, slopes, second = e.ball, e.slopes[e.used :], e.second
    lead, size = abs(p - q), abs(p) + abs(q)
    for at in range(count):
        size = add(size, (abs(slopes[at]) + abs(second[at])) * e.limits[e.moves[e.used + at]])
    for at in range(count):
        ahead, behind = (slopes[at], second[at]) if p >= q else (second[at], slopes[at])
        slopes[at], second[at] = ahead, larger(behind - ahead, 0.0)
    cap = lead / r.budget
    if r.norm == L2:
        # Each round raises the cap, and keeps the length of the capped entries within the lead.
        cap = 0.0
        for _ in range(4):
            left, over = lead * lead / r.budget, 0.0
            for at in range(count):
                left = add(left, -second[at] * second[at] if second[at] <= cap else 0.0)
                over = add(over, 1.0 if second[at] > cap else 0.0)
            cap = max(cap, np.sqrt(max(left, 0.0) / over)) if over > 0 else cap
    for at in range(count):
        slopes[at], second[at] = slopes[at] + larger(second[at] - cap, 0.0), 0.0
    return max(p, q) + e.bounds.net.bound_error * size
