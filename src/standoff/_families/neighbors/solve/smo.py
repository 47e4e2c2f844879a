"""Cores from remembered products of gradients, by sequential minimal optimisation (Platt, 1998).

Under L2 with no box, "every member scores as high as every point that is held back" is the problem
of a hard-margin support vector machine. Its dual has a weight `c` for each point, at least 0 for a
member and at most 0 for the others, with a sum of 0. Any such weights prove

    ||d||  >=  -(c @ scores) / sqrt(c @ G @ c),      where G[i, j] = gradient_i @ gradient_j.

A step moves weight between the two points that are furthest out of order, and reads two rows of
`G`. A long search meets the same points again and again, so the rows are kept, in float32, and no
step touches the columns. Whatever is too close to call in float32 is left to `primal_qp.py`.

A *slot* is a place in the working set or, after its last, among the members.
"""

import numpy as np

from standoff._core.jit import kernel, larger
from standoff._core.roundoff import SINGLE
from standoff._families.neighbors.solve.candidates import (
    is_constrained,
    is_undecided,
    product32,
    relax,
    score,
    shared_error,
)
from standoff._families.neighbors.solve.state import Search
from standoff._search.proof_buffer import write, write_weight

REFUTED, FEASIBLE, UNSURE = 0, 1, 2
_MOST_STEPS = 200
_UNDERFLOW = 1e-30


@kernel
def load_subproblem(s: Search, slots: int) -> None:
    """Take the members, and those of the first working candidates that are held back."""
    g, pool, float32 = s.gram, s.pool, s.model.float32
    if g.count + s.top_k.size + 4 * len(g.support) > len(g.rows):
        for t in range(pool.size):
            pool.candidates[t].row = -1
        g.count = 0
    g.slots = slots = min(slots, pool.working_size, g.rows.shape[1])
    unit = float32.gradient_unit * float32.radius_unit
    for slot in range(g.scored, slots):
        t = pool.working[slot]
        g.working_scores[slot] = (score(s, t) - s.model.safety * pool.candidates[t].error) / unit
        g.squares[slot] = float32.squares[pool.candidates[t].point]
    g.scored = max(g.scored, slots)
    # Scores count from a member's, so that float32 has digits to spare.
    g.origin = score(s, s.top_k.members[0]) / unit
    scores, held = g.working_scores, g.held
    for slot in range(slots):
        held[slot] = scores[slot] - g.origin if is_constrained(s, pool.working[slot]) else -np.inf
    for place in range(s.top_k.size):
        t = s.top_k.members[place]
        ahead = score(s, t)
        ahead += s.model.safety * (pool.candidates[t].error + shared_error(s, s.tree.radius))
        g.member_scores[place], g.member_rows[place] = ahead / unit - g.origin, _row(s, t)
    s.qp.work += 50 + 3 * slots


@kernel
def _product(s: Search, first: int, second: int) -> float:
    return product32(s, s.pool.candidates[first].point, s.pool.candidates[second].point)


@kernel
def _row(s: Search, t: int) -> int:
    """Return the number of a candidate's row of `G`, filled in for every working slot."""
    g, candidate = s.gram, s.pool.candidates[t]
    if candidate.row < 0:
        candidate.row, g.filled[g.count] = g.count, 0
        g.count += 1
        for earlier in range(g.count):
            g.among[candidate.row, earlier] = np.nan
    row = candidate.row
    for slot in range(g.filled[row], g.slots):
        g.rows[row, slot] = _product(s, t, s.pool.working[slot])
    g.filled[row] = max(g.filled[row], g.slots)
    return row


@kernel
def load_member_products(s: Search) -> None:
    g, members = s.gram, s.top_k.members
    for i in range(s.top_k.size):
        for j in range(i + 1):
            rows = g.member_rows[i], g.member_rows[j]
            known = g.among[max(rows)]
            if np.isnan(known[min(rows)]):
                known[min(rows)] = _product(s, members[i], members[j])
            g.member_products[i, j] = g.member_products[j, i] = known[min(rows)]


@kernel
def _rounding(s: Search) -> float:
    """Bound a product's error, as a share of the two lengths."""
    return 1.01 * (len(s.qp.delta) + 8) * SINGLE


@kernel
def out_of_reach(s: Search, place: int, first: int) -> int:
    """Return the next slot, from `first` on, that this member cannot overtake; or else -1."""
    g, float32 = s.gram, s.model.float32
    products, held, squares = g.rows[g.member_rows[place]], g.held, g.squares
    # Each of `squares` allows for its share of a product's error.
    square = float32.squares[s.pool.candidates[s.top_k.members[place]].point]
    own = np.float32(g.member_scores[place] + 1e-6 * abs(g.member_scores[place]))
    reach = np.float32(min(1.0001 * (s.tree.radius / float32.radius_unit) ** 2, 1e30))
    zero, tiny, shrink = np.float32(0), np.float32(_UNDERFLOW), np.float32(1e-6)
    for start in range(first, g.slots, 32):
        end, any_out = min(start + 32, g.slots), np.float32(-1)
        scores, own_squares, own_products = held[start:end], squares[start:end], products[start:end]
        for i in range(len(scores)):
            gap = larger(scores[i] - shrink * abs(scores[i]) - own, zero)
            span = own_squares[i] + square - (own_products[i] + own_products[i])
            g.leads[i] = gap * gap - reach * span - tiny
            any_out = larger(any_out, g.leads[i])
        s.qp.work += 12
        for i in range(len(scores) if any_out > 0 else 0):
            if g.leads[i] > 0:
                return start + i
    return -1


@kernel
def find_core(s: Search) -> int:
    """Raise the dual from zero until it passes the radius, or plainly cannot. Set `size`."""
    g, members, slots = s.gram, s.top_k.size, s.gram.slots
    values, held, support, weights, own = g.values[:slots], g.held, g.support, g.weights, g.own
    highest = np.float32(-np.inf)
    for slot in range(slots):
        values[slot] = held[slot]
        highest = larger(highest, values[slot])
    for place in range(members):
        own[place], g.member_weights[place] = g.member_scores[place], 0.0
    goal = (s.tree.radius / s.model.float32.radius_unit) ** 2
    g.support_size, g.size, gap, square, total = 0, 0.0, 0.0, 0.0, 0.0
    for _ in range(_MOST_STEPS):
        # Weight goes to the lowest point that can take it, from the highest that can give it.
        low, high, least, most = -1, -1, np.inf, np.float64(highest)
        for place in range(members):
            if own[place] < least:
                low, least = slots + place, own[place]
            if own[place] > most and g.member_weights[place] > 0:
                high, most = slots + place, own[place]
        for at in range(g.support_size):
            if values[support[at]] < least and weights[support[at]] < 0:
                low, least = support[at], np.float64(values[support[at]])
        violation = most - least
        if not violation > 0:
            return FEASIBLE
        if square > 0 and violation * total < g.patience * (goal - g.size**2):
            return FEASIBLE
        if high < 0:
            high = _slot_of(values, highest)
            if not _join_support(s, high):
                return UNSURE
        first, second = g.rows[_row_at(s, low)], g.rows[_row_at(s, high)]
        span = _entry(s, low, low) + _entry(s, high, high) - 2 * _entry(s, low, high)
        if not span > 0:
            return UNSURE
        step = violation / span
        step = min(step, -weights[low]) if low < slots else step
        step = min(step, g.member_weights[high - slots]) if high >= slots else step
        lead = _score_at(s, high) - _score_at(s, low)
        gap, square = gap + step * lead, square + step * (2 * (lead - violation) + step * span)
        for slot, change in ((low, step), (high, -step)):
            if slot < slots:
                weights[slot] += change
            else:
                g.member_weights[slot - slots] += change
                total += change
        g.size = gap / np.sqrt(square)
        if g.size**2 > goal * 1.001 and gap > 0:
            return REFUTED if _is_proven(s, goal) else UNSURE
        highest, step32 = np.float32(-np.inf), np.float32(step)
        for slot in range(slots):
            values[slot] += step32 * (first[slot] - second[slot])
            highest = larger(highest, values[slot])
        for place in range(members):
            own[place] += step * (_entry(s, low, slots + place) - _entry(s, high, slots + place))
        s.qp.work += 60 + slots / 4
    return UNSURE


@kernel
def _slot_of(values: np.ndarray, value: np.float32) -> int:
    found = np.int32(0)
    for slot in range(len(values)):
        found = max(found, np.int32(slot) if values[slot] == value else np.int32(0))
    return np.int64(found)  # type: ignore[return-value]


@kernel
def _join_support(s: Search, slot: int) -> bool:
    g = s.gram
    for at in range(g.support_size):
        if g.support[at] == slot:
            return True
    if g.support_size == len(g.support) or g.count == len(g.rows):
        return False
    g.support[g.support_size], g.weights[slot] = slot, 0.0
    g.slot_rows[slot] = _row(s, s.pool.working[slot])
    g.support_size += 1
    return True


@kernel
def _row_at(s: Search, slot: int) -> int:
    g = s.gram
    return g.slot_rows[slot] if slot < g.slots else g.member_rows[slot - g.slots]


@kernel
def _entry(s: Search, first: int, second: int) -> float:
    g, least, most = s.gram, min(first, second), max(first, second)
    if least >= g.slots:
        return np.float64(g.member_products[least - g.slots, most - g.slots])
    return np.float64(g.rows[_row_at(s, most), least])


@kernel
def _score_at(s: Search, slot: int) -> float:
    g = s.gram
    return g.working_scores[slot] - g.origin if slot < g.slots else g.member_scores[slot - g.slots]


@kernel
def _is_proven(s: Search, goal: float) -> bool:
    """Gather the points that have weight, and work the bound out afresh, with its rounding."""
    g, count, gap, length, total = s.gram, 0, 0.0, 0.0, 0.0
    for at in range(-s.top_k.size, g.support_size):
        slot = g.slots + s.top_k.size + at if at < 0 else g.support[at]
        weight = g.member_weights[slot - g.slots] if at < 0 else g.weights[slot]
        if weight != 0:
            g.core[count], g.core_weights[count] = slot, weight
            gap -= weight * _score_at(s, slot)
            length += abs(weight) * np.sqrt(_entry(s, slot, slot) + _UNDERFLOW)
            total += abs(weight)
            count += 1
    square = 1.001 * _rounding(s) * length**2 + _UNDERFLOW * total**2
    for i in range(count):
        for j in range(i + 1):
            product = g.core_weights[i] * g.core_weights[j] * _entry(s, g.core[i], g.core[j])
            square += product if i == j else 2 * product
    g.core_size = count
    s.qp.work += 2 * count**2
    return gap > 0 and gap**2 > goal * square * (1 + 1e-6) and count <= len(s.qp.constraints.gaps)


@kernel
def write_core(s: Search) -> None:
    """Write the core as pairs of a member and a point held back, and relax those points."""
    g, draft, candidates = s.gram, s.tree.draft, s.pool.candidates
    core, weights, members, total = g.core, g.core_weights, 0, 0.0
    while core[members] >= g.slots:
        total += weights[members]
        members += 1
    for at in range(members, g.core_size):
        release(s, core[at], weights[at])
    write(draft, g.core_size - 1)
    above, below = 0, members  # the north-west corner rule of transportation problems
    for _ in range(g.core_size - 1):
        share = max(0.0, min(weights[above], -weights[below]))
        write(draft, candidates[s.top_k.members[core[above] - g.slots]].point)
        write(draft, candidates[s.pool.working[core[below]]].point)
        if g.core_size > 2:
            write_weight(draft, min(share / total, 1.0))
        weights[above] -= share
        weights[below] += share
        if below == g.core_size - 1 or (above < members - 1 and weights[above] <= -weights[below]):
            above += 1
        else:
            below += 1


@kernel
def release(s: Search, slot: int, key: float) -> None:
    """Relax a point that a core holds back, unless it is out of the top k in any case."""
    t = s.pool.working[slot]
    if is_undecided(s, t):
        relax(s, t)
        s.pool.candidates[t].key, s.gram.held[slot] = key, -np.inf
