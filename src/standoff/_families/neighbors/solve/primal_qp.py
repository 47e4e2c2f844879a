"""The primal QP (Wang and others, 2019): the least perturbation that gives a chosen top k.

    minimise  ||d||   subject to   a_ij @ d >= b_ij,   low <= d <= high
    a_ij = gradient_j - gradient_i,   b_ij = score_i - score_j

A training point's *score* is affine in `d`, with that gradient, and is largest for the nearest
point (`scores.py`). There is one halfspace constraint for each member `j` of the top k and each
point `i` that must stay behind it. For Euclidean 1-NN at the input `z` that is the paper's QP for
the target point `x_j`: `a_ij = x_j - x_i` and `b_ij = (|z - x_j|^2 - |z - x_i|^2) / 2`, for each
same-class `x_i`.

Few constraints ever bind. So the QP is solved in its dual (`dual.py`), and a constraint gets a dual
variable only once it is the most violated, which is the greedy choice of `coordinate_ascent.py`.
"""

import numpy as np

from standoff._core.jit import add, kernel
from standoff._families.neighbors.rows import row_difference
from standoff._families.neighbors.solve.candidates import (
    add_to_working_set,
    admit_up_to,
    is_constrained,
    must_stop,
    perturbed_score,
    score,
    shared_error,
    update_perturbation,
)
from standoff._families.neighbors.solve.coordinate_ascent import (
    OPTIMAL,
    STALLED,
    add_constraint,
    ascend,
    delta_noise,
    drop_constraint,
    recompute,
)
from standoff._families.neighbors.solve.state import MEMBER, Search
from standoff._families.neighbors.vote import is_same_class

# Whose constraints are tested, beyond the working set, before a solution is accepted.
SCAN_IF_CHEAP, SCAN_SAME_CLASS, SCAN_ALL = 0, 1, 2


@kernel
def solve_primal_qp(s: Search, limit: float, scan: int) -> int:
    """Solve for the current top k, or show its optimum to be above `limit`, from a warm start."""
    qp, c, candidates = s.qp, s.qp.constraints, s.pool.candidates
    _keep_valid_constraints(s)
    for _ in range(200 + 20 * len(c.gaps)):
        status = ascend(qp, limit)
        if status != OPTIMAL:
            return status
        update_perturbation(s)
        above, below = _most_violated(s)
        if below < 0 and (scan != SCAN_IF_CHEAP or qp.work >= s.pool.next_scan):
            _scan_pool(s, scan)
            above, below = _most_violated(s)
        if below < 0:
            return OPTIMAL
        if c.size == len(c.gaps) or must_stop(s):
            break
        normal = c.normals[c.size]
        row_difference(s.model.gradients, candidates[above].point, candidates[below].point, normal)
        add_constraint(qp, above, below, _gap(s, above, below))
    return STALLED


@kernel
def _keep_valid_constraints(s: Search) -> None:
    c, dropped = s.qp.constraints, False
    for i in range(c.size - 1, -1, -1):
        if s.pool.candidates[c.above[i]].state == MEMBER and is_constrained(s, c.below[i]):
            c.gaps[i] = _gap(s, c.above[i], c.below[i])
        else:
            drop_constraint(s.qp, i)
            dropped = True
    if dropped:
        recompute(s.qp)


@kernel
def _gap(s: Search, above: int, below: int) -> float:
    gap = score(s, below) - score(s, above)
    return gap + (_margin(s, above, below) if s.attack.strict else 0.0)


@kernel
def score_tolerance(s: Search) -> float:
    """Return how far out of order an optimal perturbation may leave two scores."""
    c, longest = s.qp.constraints, 0.0
    for i in range(c.size):
        longest = max(longest, c.squares[i])
    return s.qp.score_noise + delta_noise(s.qp) * np.sqrt(longest)


@kernel
def _margin(s: Search, above: int, below: int) -> float:
    """Return how far ahead a witness must put one point, for the model itself to see it ahead."""
    first, second = s.pool.candidates[above], s.pool.candidates[below]
    if first.label == second.label:
        return 0.0
    normal, numbers, delta = s.qp.scratch, s.input.numbers, s.qp.delta
    row_difference(s.model.gradients, first.point, second.point, normal)
    cast = square = 0.0
    for k in range(len(normal)):
        cast = add(cast, abs(normal[k]) * (abs(numbers[k]) + abs(delta[k])))
        square = add(square, normal[k] * normal[k])
    s.qp.work += 20 + len(normal) / 2
    # Nothing separates duplicate points. The model may favour ours, and if not, we are asked again.
    if square == 0 and not s.attack.cautious:
        return 0.0
    margin = s.attack.resolution * cast + _model_margin(s, first.error + second.error)
    return margin + 8 * score_tolerance(s)


@kernel
def _model_margin(s: Search, own_errors: float) -> float:
    # Rounding seldom comes near its bound, and a smaller step keeps the bracket tight.
    return (own_errors + shared_error(s, s.qp.size)) * (2.0 if s.attack.cautious else 0.125)


@kernel
def _threshold(s: Search) -> float:
    """Return the score below which a candidate is surely behind every member."""
    lowest, band = np.inf, 0.0
    for at in range(s.top_k.size):
        t = s.top_k.members[at]
        lowest = min(lowest, perturbed_score(s, t, -np.inf))
        if s.attack.strict:  # a generous guess at the largest margin
            member, length = s.pool.candidates[t], s.input.numbers_length + np.sqrt(s.qp.square)
            cast = 8 * s.attack.resolution * member.length * length
            margin = cast + _model_margin(s, 8 * abs(member.error))
            band = max(band, margin + 16 * score_tolerance(s))
    return lowest - band


@kernel
def _most_violated(s: Search) -> tuple[int, int]:
    """Return the member and the working candidate that are furthest out of order, or (-1, -1)."""
    threshold, worst = _threshold(s), score_tolerance(s)
    above = below = -1
    for at in range(s.pool.working_size):
        t = s.pool.working[at]
        if not is_constrained(s, t):
            continue
        ahead = perturbed_score(s, t, threshold + worst)
        if ahead < threshold + worst:
            continue
        for place in range(s.top_k.size):
            member = s.top_k.members[place]
            violation = ahead - s.pool.candidates[member].perturbed
            violation += _margin(s, member, t) if s.attack.strict else 0.0
            if violation > worst:
                worst, above, below = violation, member, t
    s.qp.work += 20 + 4 * s.pool.working_size
    return above, below


@kernel
def _scan_pool(s: Search, scan: int) -> None:
    """Add the candidates whose constraints are most violated to the working set."""
    qp, started, strict = s.qp, s.qp.work, s.attack.strict
    within = qp.size * (1 + 1e-6)
    if scan != SCAN_IF_CHEAP:
        admit_up_to(s, within)
    leading = threshold = _threshold(s) + (0.0 if strict else score_tolerance(s))
    for t in range(s.pool.size):
        candidate = s.pool.candidates[t]
        if candidate.working or candidate.entry_radius > within:
            continue
        if scan == SCAN_SAME_CLASS and not is_same_class(s.vote, candidate.label):
            continue
        if is_constrained(s, t) and perturbed_score(s, t, threshold) >= threshold:
            leading = max(leading, candidate.perturbed)
            if strict or candidate.perturbed >= (threshold + leading) / 2:
                add_to_working_set(s, t)
    qp.work += 3 * s.pool.size
    s.pool.next_scan = qp.work + 4 * (qp.work - started)
