"""The training points that pass the screen: admitting them, scoring them, and deciding on them."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from standoff._core.jit import add, kernel, now, smaller
from standoff._domains.rules import L2
from standoff._families.neighbors.rows import row_difference, row_dot
from standoff._families.neighbors.solve.screening import CHUNK
from standoff._families.neighbors.solve.state import EXCLUDED, FREE, MEMBER, Search
from standoff._families.neighbors.vote import add_votes, is_same_class, spare_votes_after
from standoff._search.task import UNKNOWN
from standoff._search.vectors import dual_norm

# A float32 score is seldom further off than this. Those only steer the search, so that will do.
_USUAL_ERROR = 4e-6


@kernel
def must_stop(s: Search) -> bool:
    """Say whether the work allowed is spent, or the input is broken at the budget."""
    limits = s.limits
    spent = s.qp.work > limits.work or s.bracket.upper <= limits.budget
    return spent or limits.halt[0] or now() > limits.deadline


@kernel
def admit_up_to(s: Search, radius: float) -> None:
    """Admit every point with at most this entry radius, or find that the pool is full."""
    pool, unit = s.pool, s.model.float32.radius_unit
    if radius <= pool.radius or pool.is_full:
        return
    cut = np.float32(min(radius / unit * (1 + 1e-6), 3e38))
    if 0 <= pool.refinements < len(pool.refined) and _count_unrefined(s, cut) > pool.refinements:
        pool.is_full, s.limits.work, s.limits.input_work = True, -1.0, -1.0
        return
    for chunk in range(len(pool.least_radii)):
        if pool.least_radii[chunk] > cut:
            continue
        radii, least = pool.entry_radii[chunk * CHUNK : (chunk + 1) * CHUNK], np.float32(np.inf)
        for start in range(0, len(radii), 32):
            within = _bits_within(radii[start : start + 32], cut)
            while within:
                i = start + trailing_zeros(within)
                point, within = chunk * CHUNK + i, within & (within - 1)
                if pool.refinements >= 0 and not pool.refined[point]:
                    pool.refined[point] = True
                    pool.refinements -= 1
                    better = _radius32(s, point) if s.qp.norm == L2 else entry_radius(s, point)
                    radii[i] = max(radii[i], min(better / unit * (1 - 1e-6), 1e38))
                if radii[i] <= cut:
                    _admit_screened(s, point, radii[i] * unit)
                    radii[i] = np.inf
        for i in range(len(radii)):
            least = smaller(least, radii[i])
        pool.least_radii[chunk] = least
        s.qp.work += CHUNK
    pool.radius = radius


@kernel
def _bits_within(radii: np.ndarray, cut: np.float32) -> int:
    """Mark up to 32 points without a branch, which would be mispredicted."""
    bits = 0
    for i in range(len(radii)):
        bits |= (1 if radii[i] <= cut else 0) << i
    return bits


@kernel
def _count_unrefined(s: Search, cut: np.float32) -> int:
    pool, count = s.pool, 0
    for chunk in range(len(pool.least_radii)):
        if pool.least_radii[chunk] <= cut:
            part = slice(chunk * CHUNK, (chunk + 1) * CHUNK)
            radii, refined = pool.entry_radii[part], pool.refined[part]
            for i in range(len(radii)):
                count += (radii[i] <= cut) & (not refined[i])
    return count


@kernel
def admit_more(s: Search) -> bool:
    """Admit at least one more point, if there is one."""
    pool, before = s.pool, s.pool.size
    while pool.size == before and before < len(pool.entry_radii) and not pool.is_full:
        least = np.float32(np.inf)
        for chunk in range(len(pool.least_radii)):
            least = smaller(least, pool.least_radii[chunk])
        admit_up_to(s, max(1.3 * pool.radius, float(least) * s.model.float32.radius_unit))
    return pool.size > before


@kernel
def next_target_radius(s: Search) -> float:
    """Return the least entry radius of the target points that are not in the pool."""
    pool, least, is_targeted = s.pool, np.float32(np.inf), s.vote.target != UNKNOWN
    named = np.int32(s.vote.target if is_targeted else s.vote.label)
    for chunk in range(len(pool.least_radii)):
        if pool.least_radii[chunk] < least:
            part = slice(chunk * CHUNK, (chunk + 1) * CHUNK)
            radii, labels = pool.entry_radii[part], s.model.labels[part]
            for i in range(len(radii)):
                radius, is_target = radii[i], (labels[i] == named) == is_targeted
                least = smaller(least, radius if is_target else np.float32(np.inf))
    return float(least) * s.model.float32.radius_unit


@kernel
def _admit_screened(s: Search, point: int, radius: float) -> None:
    float32 = s.model.float32
    unit = float32.gradient_unit * float32.radius_unit
    size = s.model.lengths[point] * s.input.centred_length + abs(float32.intercepts[point]) * unit
    length = np.sqrt(float32.squares[point]) * float32.gradient_unit
    admit(s, point, radius, length, s.input.scores32[point] * unit + _USUAL_ERROR * size)


@kernel
def admit(s: Search, point: int, radius: float, length: float, ceiling: float) -> None:
    """Add a point, given its entry radius, and at least its gradient's length and its score."""
    new = s.pool.candidates[s.pool.size]
    s.pool.size += 1
    new.point, new.label, new.entry_radius, new.length = (
        point,
        s.model.labels[point],
        radius,
        length,
    )
    new.state, new.working, new.relaxed, new.compared = s.pool.new_state, False, False, 0
    new.score32 = new.perturbed = ceiling
    new.score, new.travelled, new.version, new.row = np.nan, 0.0, -1, -1
    s.qp.work += 10


@kernel
def add_to_working_set(s: Search, t: int) -> None:
    pool, candidate = s.pool, s.pool.candidates[t]
    if candidate.working:
        return
    candidate.working = True
    pool.working[pool.working_size] = t
    pool.working_size += 1
    if pool.pair_count < len(pool.pair_points) and is_same_class(s.vote, candidate.label):
        pool.pair_points[pool.pair_count] = t
        pool.pair_count += 1


@kernel
def sort_by_key(candidates: np.ndarray, some: np.ndarray) -> None:
    """Shell sort, ascending: it needs no memory, and is quick on the short lists that are usual."""
    gap = 1
    while 3 * gap < len(some):
        gap = 3 * gap + 1
    while gap > 0:
        for i in range(gap, len(some)):
            t, at = some[i], i
            while at >= gap and candidates[some[at - gap]].key > candidates[t].key:
                some[at] = some[at - gap]
                at -= gap
            some[at] = t
        gap //= 3


# Scores at the input in float64, and the screening bounds that follow from them.


@kernel
def point_score(s: Search, point: int) -> float:
    s.qp.work += 10 + len(s.input.centred) / 3
    return row_dot(s.model.slopes, point, s.input.centred) + s.model.intercepts[point]


@kernel
def score(s: Search, t: int) -> float:
    """Return a candidate's score at the input, and see that its `error` is set."""
    candidate = s.pool.candidates[t]
    if np.isnan(candidate.score):
        candidate.score = point_score(s, candidate.point)
        candidate.error = _own_error(s, candidate.point, candidate.score)
    return candidate.score


@kernel
def _own_error(s: Search, point: int, score: float) -> float:
    return s.model.errors[point] - 2 * s.model.relative_error * score


@kernel
def shared_error(s: Search, radius: float) -> float:
    """Bound the rounding between two scores within this radius, less the two points' own shares."""
    x = s.input
    return 2 * (x.error_constant + (x.error_linear + x.error_quadratic * radius) * radius)


@kernel
def shared_error_rate(s: Search) -> float:
    """Bound how fast `shared_error` grows, up to the cutoff."""
    return 2 * (s.input.error_linear + s.input.error_quadratic * s.bracket.cutoff)


@kernel
def _one_constraint_bound(s: Search, point: int, own: float, other: int, ahead: float) -> float:
    """Return a radius below which the point, scoring `own`, stays behind one scoring `ahead`."""
    errors = _own_error(s, point, own) + _own_error(s, other, ahead) + shared_error(s, 0.0)
    gap, qp = ahead - own - s.model.safety * errors, s.qp
    if not gap > 0:
        return 0.0
    row_difference(s.model.gradients, point, other, qp.scratch)
    qp.work += 15 + len(qp.scratch) / 3
    return gap / (dual_norm(qp.scratch, qp.norm) + s.model.safety * shared_error_rate(s))


@kernel
def entry_radius(s: Search, point: int) -> float:
    x, own, radius = s.input, point_score(s, point), 0.0
    for a in range(len(x.screening_points)):
        bound = _one_constraint_bound(s, point, own, x.screening_points[a], x.screening_scores[a])
        radius = bound if a == 0 else min(radius, bound)
    return radius


@kernel
def product32(s: Search, one: int, other: int) -> float:
    """Multiply two points' gradients in the float32 model."""
    float32 = s.model.float32
    left, right, total = float32.gradients[one], float32.gradients[other], np.float32(0)
    for k in range(len(left)):
        total = add(total, left[k] * right[k])
    s.qp.work += 8 + len(left) / 12
    return total * float32.factors[one] * float32.factors[other]


@kernel
def _radius32(s: Search, point: int) -> float:
    """Bound `entry_radius` under L2 from the float32 model, which has half as much to read."""
    x, float32, safety, radius = s.input, s.model.float32, s.model.safety, np.inf
    own = x.scores32[point] + (float32.errors[point] + float32.lengths[point] * x.scaled_length)
    own = own * float32.gradient_unit * float32.radius_unit + safety * shared_error(s, 0.0)
    for a in range(len(x.screening_points)):
        other, ahead = x.screening_points[a], x.screening_scores[a]
        square = float32.squares[point] + float32.squares[other] - 2.0 * product32(s, point, other)
        span = np.sqrt(max(square, 0.0)) * float32.gradient_unit + safety * shared_error_rate(s)
        gap = ahead - safety * _own_error(s, other, ahead) - own
        radius = min(radius, gap / span if gap > 0 else 0.0)
    return radius


@kernel
def pair_bound(s: Search, t: int, number: int) -> float:
    """Return a radius below which the candidate stays behind the pair point with this number."""
    pool, candidate, unit = s.pool, s.pool.candidates[t], s.model.float32.radius_unit
    if t >= len(pool.pair_bounds):
        return 0.0
    while candidate.compared <= number:
        other = pool.pair_points[candidate.compared]
        point = pool.candidates[other].point
        bound = _one_constraint_bound(s, candidate.point, score(s, t), point, score(s, other))
        pool.pair_bounds[t, candidate.compared] = min(bound / unit * (1 - 1e-6), 1e38)
        candidate.compared += 1
    return pool.pair_bounds[t, number] * unit


# Scores after the perturbation. A score moves by at most its gradient's length times the path.


@kernel
def update_perturbation(s: Search) -> None:
    """Score candidates at the QP's current solution from now on."""
    new, delta, delta32 = s.qp.delta, s.perturbation.delta, s.perturbation.delta32
    square, inverse = 0.0, 1 / s.model.float32.radius_unit
    for k in range(len(new)):
        square = add(square, (new[k] - delta[k]) ** 2)
        delta[k] = new[k]
        delta32[k] = new[k] * inverse
    if square > 0:
        s.perturbation.travelled += np.sqrt(square)
        s.perturbation.version += 1
    s.qp.work += 10 + len(new) / 4


@kernel
def perturbed_score(s: Search, t: int, threshold: float) -> float:
    """Return the candidate's score after the perturbation, or any ceiling under the threshold."""
    candidate = s.pool.candidates[t]
    path = s.perturbation.travelled - candidate.travelled
    ceiling = candidate.perturbed + candidate.length * path
    if ceiling < threshold or candidate.version == s.perturbation.version:
        return ceiling
    return _rescore(s, t, threshold)


@kernel
def _rescore(s: Search, t: int, threshold: float) -> float:
    candidate, float32, delta = s.pool.candidates[t], s.model.float32, s.perturbation.delta
    candidate.travelled, width = s.perturbation.travelled, len(delta)
    if width >= 8 and len(float32.gradients) and threshold > -np.inf:
        gradient, delta32 = float32.gradients[candidate.point], s.perturbation.delta32
        product = np.float32(0)
        for k in range(width):
            product = add(product, gradient[k] * delta32[k])
        # A gradient from outside the working set is seldom in the cache.
        s.qp.work += 10 + width * (0.1 if candidate.working else 0.5)
        gain = product * float32.factors[candidate.point] * float32.gradient_unit
        gain *= float32.radius_unit
        error = _USUAL_ERROR * candidate.length * np.sqrt(s.qp.square)
        candidate.perturbed = candidate.score32 + gain + error
        if candidate.perturbed < threshold:
            return candidate.perturbed
    candidate.perturbed = score(s, t) + row_dot(s.model.gradients, candidate.point, delta)
    candidate.version = s.perturbation.version
    s.qp.work += 10 + width / 5
    return candidate.perturbed


# The decisions that make up a subproblem.


@kernel
def reset_top_k(s: Search, radius: float) -> None:
    """Undo every decision, and exclude the candidates that cannot enter under this radius."""
    vote = s.vote
    for c in range(len(vote.inside)):
        vote.inside[c] = vote.available[c] = 0
    for t in range(s.pool.size):
        candidate = s.pool.candidates[t]
        candidate.state = FREE if candidate.entry_radius < radius else EXCLUDED
        vote.available[candidate.label] += candidate.entry_radius < radius
    s.top_k.size = s.top_k.excluded_count = 0
    s.qp.work += 2 * s.pool.size
    relax_none(s)
    _forget_spares(s)


@kernel
def push_member(s: Search, t: int) -> None:
    candidate = s.pool.candidates[t]
    candidate.state = MEMBER
    s.top_k.members[s.top_k.size] = t
    s.top_k.size += 1
    add_votes(s.vote, candidate.label, 1)
    _forget_spares(s)


@kernel
def pop_member(s: Search) -> int:
    s.top_k.size -= 1
    t = s.top_k.members[s.top_k.size]
    candidate = s.pool.candidates[t]
    candidate.state = FREE
    add_votes(s.vote, candidate.label, -1)
    _forget_spares(s)
    return t


@kernel
def exclude(s: Search, t: int) -> None:
    candidate = s.pool.candidates[t]
    candidate.state = EXCLUDED
    s.top_k.excluded[s.top_k.excluded_count] = t
    s.top_k.excluded_count += 1
    s.vote.available[candidate.label] -= 1
    _forget_spares(s)


@kernel
def undo_exclusions(s: Search, kept: int) -> None:
    while s.top_k.excluded_count > kept:
        s.top_k.excluded_count -= 1
        candidate = s.pool.candidates[s.top_k.excluded[s.top_k.excluded_count]]
        candidate.state = FREE
        s.vote.available[candidate.label] += 1
    _forget_spares(s)


@kernel
def relax(s: Search, t: int) -> None:
    s.pool.candidates[t].relaxed = True
    s.top_k.relaxed[s.top_k.relaxed_count] = t
    s.top_k.relaxed_count += 1


@kernel
def relax_none(s: Search) -> None:
    for at in range(s.top_k.relaxed_count):
        s.pool.candidates[s.top_k.relaxed[at]].relaxed = False
    s.top_k.relaxed_count = 0


@kernel
def _forget_spares(s: Search) -> None:
    spares = s.top_k.class_spare
    for c in range(len(spares)):
        spares[c] = -2


@kernel
def spare_with(s: Search, label: int) -> int:
    """Return `spare_votes` once a point of this class is a member; -1 bars the class."""
    spares = s.top_k.class_spare
    if spares[label] == -2:
        full = s.top_k.size == s.vote.n_neighbors
        spares[label] = -1 if full else spare_votes_after(s.vote, label)
        s.qp.work += 10 + 2 * len(spares)
    return spares[label]


@kernel
def is_undecided(s: Search, t: int) -> bool:
    candidate = s.pool.candidates[t]
    return candidate.state == FREE and spare_with(s, candidate.label) >= 0


@kernel
def is_constrained(s: Search, t: int) -> bool:
    """Say whether the QP holds this candidate behind every member."""
    candidate = s.pool.candidates[t]
    if candidate.state != FREE:
        return candidate.state == EXCLUDED
    if is_same_class(s.vote, candidate.label) and not candidate.relaxed:
        return True
    return spare_with(s, candidate.label) < 0
