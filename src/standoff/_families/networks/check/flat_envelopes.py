"""The checker's own concave envelopes, for threats in which the columns share one budget.

A perturbation is a vector `m >= 0` of moves: each column's rise and its fall. Under L1 and L2 a
move is in units of the scale. Otherwise it is a share of the way to the column's limit, and the
shares add up. If `a <= p + A . m` and `b <= q + B . m` with `p >= q`, and `E = max(B - A, 0)`, then

    max(a, b)  <=  p + (A + max(E - cap, 0)) . m + max(min(E, cap) . m - (p - q), 0)

for any `cap`. The last term is bounded over the budget. That is the plane above a ReLU or a
maximum. The plane below is the piece that is active at the row.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from standoff._core.jit import add, entry, kernel, larger, smaller
from standoff._core.structs import pointer_to, struct
from standoff._domains.image import Image
from standoff._domains.rules import L1, L2
from standoff._families.networks.check.flat_bounds import is_unstable, needs_bounds, start_query
from standoff._families.networks.check.flat_inputs import OUTWARD, most_gain
from standoff._families.networks.check.flat_planes import (
    BLOCK,
    MOST_TERMS,
    Relaxation,
    activation,
    add_coef,
    back_substitute,
    bound_by_intervals,
    checked,
    least_offset,
    narrow,
    relax,
)
from standoff._families.networks.check.flat_trees import Constraints, add_constraint
from standoff._families.networks.check.graph_inputs import gain_in_l1, gain_in_l2
from standoff._families.networks.flat_network import IDENTITY, PAIR_RELU, RELU, pre_activation
from standoff._families.networks.graph import Unsafe

_MOST_LOSSES = 1 << 22
_LAST_SUMS = 1 + 1e-9  # for their rounding


@struct
class _Moves:
    steps: np.ndarray  # the change of its column for each unit of a move
    rooms: np.ndarray
    at_row: np.ndarray  # each neuron's output, by which the planes below are chosen
    # Two linear functions of the moves. Only the first `count` of `listed` have a coefficient.
    listed: np.ndarray
    places: np.ndarray  # of each move in that list, if it is there
    lines: np.ndarray  # (2, moves), in the order of the list
    budget: float
    count: int = 0
    terms: int = 0  # of the envelopes so far


def holds_within(
    b: Relaxation, spec: Constraints, unsafe: Unsafe, built_for: float, radius: float
) -> bool:
    """Say whether the envelopes for one radius rule out every disjunct within another."""
    margins, losses, rooms = _linear_bounds(b, spec, built_for)
    gain = gain_in_l2 if b.inputs.norm == L2 else gain_in_l1
    with np.errstate(all="ignore"):
        lost = gain(losses, np.broadcast_to(rooms, losses.shape), radius * _LAST_SUMS)
    return bool(radius <= built_for and unsafe.best_of_each(lost * _LAST_SUMS < margins).all())


def safe_corners(
    b: Relaxation, spec: Constraints, unsafe: Unsafe, image: Image, side: int
) -> np.ndarray:
    """Mark each top and left at which the envelopes rule out a patch of this side."""
    window = min(side, image.height), min(side, image.width)
    margins, losses, _ = _linear_bounds(b, spec, len(image.places) * window[0] * window[1])
    # A pixel either rises or falls.
    by_pixel = losses.reshape(len(losses), -1, 2).max(axis=2)[:, image.places].sum(axis=1)
    lost = sliding_window_view(by_pixel, window, (1, 2)).sum(axis=(3, 4))
    return unsafe.best_of_each(lost * _LAST_SUMS < margins[:, None, None]).min(axis=0)


def _linear_bounds(b: Relaxation, spec: Constraints, radius: float) -> tuple[np.ndarray, ...]:
    """Bound each constraint from below by `margin - losses . m`. Also return each move's room."""
    width, count = 2 * b.net.inputs, len(spec.constants)
    budget = float(radius) * OUTWARD
    moves = _Moves(
        steps=np.zeros(width),
        rooms=np.zeros(width),
        at_row=np.zeros(len(b.low)),
        listed=np.zeros(width, np.uint32),
        places=np.zeros(width, np.int64),
        lines=np.zeros((2, width)),
        budget=max(budget * budget, 1e-300) if b.inputs.norm == L2 else budget,
    )
    margins = np.full(count, -np.inf)
    if not 0 < radius < np.inf or len(b.inputs.members) or count * width > _MOST_LOSSES:
        return margins, np.zeros((1, width)), moves.rooms
    losses = np.zeros((count, width))
    _fill(b, spec, moves, float(radius), margins, losses)
    return margins, losses.clip(0), moves.rooms


@entry
def _fill(
    relaxation: Relaxation,
    unsafe: Constraints,
    moves: _Moves,
    radius: float,
    margins: np.ndarray,
    losses: np.ndarray,
) -> None:
    b, spec, m = pointer_to(relaxation), pointer_to(unsafe), pointer_to(moves)
    net, row, is_scaled = b.net, b.inputs.row, b.inputs.norm == L1 or b.inputs.norm == L2
    if not start_query(b, radius if is_scaled else np.inf):
        return
    for move in range(len(m.steps)):
        k = move // 2
        way, m.at_row[k] = (b.low[k] if move % 2 else b.high[k]) - row[k], row[k]
        m.steps[move] = np.sign(way) * b.inputs.scale[k] if is_scaled else way
        m.rooms[move] = OUTWARD * (abs(way) / b.inputs.scale[k] if is_scaled else 1.0)
    for i in range(net.inputs, len(b.low)):
        z = pre_activation(net, i, m.at_row)
        m.at_row[i] = activation(net.kinds[i], z)
        if needs_bounds(b, i) and not bound_by_intervals(b, i):
            return
        _relax_by_envelope(b, m, i, z)
    for c in range(len(margins)):
        m.count, terms = 0, spec.term_starts[c + 1] - spec.term_starts[c]
        constant = add_constraint(b, spec, c, 1.0, terms)
        margins[c] = constant - _bound_negative(b, m, len(b.low), 0)
        for at in range(m.count):
            losses[c, m.listed[at]] = m.lines[0, at]


@kernel
def _relax_by_envelope(b: Relaxation, m: _Moves, i: int, z_at_row: float) -> None:
    kind, height = b.net.kinds[i], np.inf
    if b.varies[i] and not b.net.roles[i] & PAIR_RELU and (kind != RELU or b.high[i] > 0):
        height = _bound_from_above(b, m, i, z_at_row)
    relax(b, i)
    if kind == RELU and is_unstable(b, i):
        b.slopes[i, 0] = (1 + np.sign(z_at_row)) / 2
        b.offsets[i, 0] = least_offset(b, i, 1.0, b.slopes[i, 0])
    if kind > RELU or (kind == RELU and b.high[i] <= 0) or not height < np.inf:
        return
    if kind == RELU:
        height = _envelope(b, m, height, 0.0)
    if m.terms + m.count <= MOST_TERMS and height < np.inf:
        b.slopes[i, 1], b.offsets[i, 1], b.term_starts[i, 1] = 0.0, height, m.terms
        for at in range(m.count):
            b.sources[m.terms], b.factors[m.terms] = len(b.low) + m.listed[at], m.lines[0, at]
            m.terms += m.lines[0, at] != 0
        b.term_ends[i, 1] = m.terms


@kernel
def _bound_from_above(b: Relaxation, m: _Moves, i: int, z_at_row: float) -> float:
    """Narrow the range of a maximum or an unstable neuron, and bound its `z` from above.

    That bound is the height that is returned, plus the first line. Other neurons get infinity.
    """
    first, second, m.count = b.net.operands[i, 0], b.net.operands[i, 1], 0
    if first >= 0:
        height = _envelope(b, m, _bound_output(b, m, first, 0), _bound_output(b, m, second, 1))
    else:
        if is_unstable(b, i) and (z_at_row > 0 or b.net.kinds[i] != RELU):
            add_coef(b, i, 1, 0, 1.0)
            narrow(b, i, 0, -_bound_negative(b, m, i, 0) - _most_of_line(b, m))
        if not is_unstable(b, i):
            return np.inf
        m.count = 0
        add_coef(b, i, 1, 0, -1.0)
        height = _bound_negative(b, m, i, 0)
    if b.net.kinds[i] != IDENTITY:
        narrow(b, i, 1, -height - _most_of_line(b, m))
    return height


@kernel
def _bound_output(b: Relaxation, m: _Moves, i: int, line: int) -> float:
    add_coef(b, i, 1, 0, -1.0)
    return _bound_negative(b, m, i + 1, line) + b.own * (abs(b.centre[i]) + b.radius[i])


@kernel
def _bound_negative(b: Relaxation, m: _Moves, top: int, line: int) -> float:
    """Bound minus the function from above: by the height that is returned, plus this line."""
    back_substitute(b, top, 1)
    coefs, marks, width, first = b.coefs, b.marks, b.net.inputs, len(b.low)
    row, steps, listed, places, lines = b.inputs.row, m.steps, m.listed, m.places, m.lines
    total, size, count = b.totals[0], 0.0, m.count
    for block in range((width - 1) // BLOCK + 1):
        for k in range(block * BLOCK, min(width, (block + 1) * BLOCK) if marks[block] else 0):
            coef = coefs[k]
            if coef != 0:
                total, coefs[k] = total + coef * row[k], 0.0
                for move in (2 * k, 2 * k + 1):
                    coefs[first + move] += coef * steps[move]
                    marks[(first + move) // BLOCK] = True
    for block in range(first // BLOCK, len(marks)):
        end = min(len(steps), (block + 1) * BLOCK - first) if marks[block] else 0
        for move in range(max(0, block * BLOCK - first), end):
            coef = coefs[first + move]
            if coef != 0:
                at = places[move]
                if at >= count or listed[at] != move:
                    at, count = count, count + 1
                    listed[at], places[move], lines[1 - line, at] = move, at, 0.0
                lines[line, at], coefs[first + move] = -coef, 0.0
                size += abs(coef) * m.rooms[move]
    for block in range(len(marks)):
        marks[block] = False
    m.count = count
    return -checked(b, total) if size < 1e290 else np.inf


@kernel
def _most_of_line(b: Relaxation, m: _Moves) -> float:
    s, items = b.inputs, 0
    for at in range(m.count):
        s.gains[items], s.rooms[items] = m.lines[0, at], m.rooms[m.listed[at]]
        items += m.lines[0, at] > 0
    return most_gain(s.gains[:items], s.rooms[:items], m.budget, s.norm) * (OUTWARD + b.own)


@kernel
def _envelope(b: Relaxation, m: _Moves, p: float, q: float) -> float:
    """Make the first line the envelope of the two, whose heights are given. Return its height."""
    if not (p < np.inf and q < np.inf):
        return np.inf
    first, second = m.lines[0, : m.count], m.lines[1, : m.count]
    lead, size, squares = abs(p - q), abs(p) + abs(q), 0.0
    for at in range(len(first)):
        size = add(size, (abs(first[at]) + abs(second[at])) * m.rooms[m.listed[at]])
        ahead, behind = (first[at], second[at]) if p >= q else (second[at], first[at])
        first[at], second[at] = ahead, larger(behind - ahead, 0.0)
    cap = _cap_in_l2(second, lead * lead / m.budget) if b.inputs.norm == L2 else lead / m.budget
    for at in range(len(first)):
        capped = smaller(second[at], cap)
        first[at], second[at] = first[at] + (second[at] - capped), 0.0
        squares = add(squares, capped * capped)
    reach = np.sqrt(squares * m.budget) if b.inputs.norm == L2 else cap * m.budget
    return max(p, q) + max(reach - lead, 0.0) + b.own * size


@kernel
def _cap_in_l2(values: np.ndarray, most: float) -> float:
    """Raise a cap in four rounds, as the search does, while the capped squares stay within this."""
    cap = 0.0
    for _ in range(4):
        left, over = most, 0.0
        for k in range(len(values)):
            value = values[k]
            left = add(left, 0.0 if value > cap else -value * value)
            over = add(over, 1.0 if value > cap else 0.0)
        if over > 0 and left > 0:
            cap = max(cap, np.sqrt(left / over))
    return cap
