"""The bracket of one input, from start to end, and the kernel that Python calls on a block.

The first lower bound is the k-NN bound of Wang and others (2019): if a flip needs `m` target points
in the top k, it needs at least the m-th smallest of their entry radii. Then attacks alternate with
verification queries at growing radii (`_search/radius.py`), until the two bounds meet.
"""

import numpy as np

from standoff._core.jit import entry, kernel, now
from standoff._core.structs import pointer_to, struct
from standoff._domains.rules import L2
from standoff._families.neighbors.form import LEAF
from standoff._families.neighbors.solve.attack import attack
from standoff._families.neighbors.solve.branch_and_bound import begin_proof, verify
from standoff._families.neighbors.solve.candidates import (
    add_to_working_set,
    admit_up_to,
    must_stop,
    next_target_radius,
    point_score,
    shared_error,
    shared_error_rate,
    sort_by_key,
)
from standoff._families.neighbors.solve.dual import clear_constraints
from standoff._families.neighbors.solve.screening import (
    NO_CROSS,
    SKIPPED,
    Products,
    fill_entry_radii,
    flips_to,
)
from standoff._families.neighbors.solve.state import FREE, Search
from standoff._families.neighbors.vote import is_same_class, reset_vote, spare_votes
from standoff._search.proof_buffer import has_room, keep, write
from standoff._search.radius import next_radius, next_step
from standoff._search.stopping import DECIDED, FINISHED, OUT_OF_MEMORY, OUT_OF_TIME, PAST_BUDGET
from standoff._search.task import UNKNOWN
from standoff._search.vectors import dot, fill

_REFINEMENT = 24  # one point's costs about as much as the cross products of this many


@struct
class Block:
    """Some inputs, and their answers. An answer is overwritten only by a better one."""

    numbers: np.ndarray  # those that may change
    centred: np.ndarray  # their features
    low: np.ndarray
    high: np.ndarray
    shared_errors: np.ndarray
    max_radii: np.ndarray
    timeouts: np.ndarray
    work: float  # the most for one input
    cautious: bool
    is_swapped: bool  # so an input may have another label than its row as it stands
    labels: np.ndarray  # filled in where UNKNOWN
    lower: np.ndarray
    upper: np.ndarray
    deltas: np.ndarray
    stop: np.ndarray
    would_meet: np.ndarray  # the two ends are no further apart than rounding explains
    seconds: np.ndarray
    proof_ends: np.ndarray  # per input: where its steps and weights end in `kept`, or NO_NEWS


@entry
def search_block(search: Search, products: Products, block: Block, first: int) -> int:
    """Search from the input `first` on, while `kept` has room. Return where it got to."""
    s, p, b = pointer_to(search), pointer_to(products), pointer_to(block)
    for q in range(first, len(b.labels)):
        steps, weights = s.tree.kept.step_count, s.tree.kept.weight_count
        if not is_ready(s):
            return q
        if p.cross_starts[q] != SKIPPED and begin_input(s, b, q, p.winners[q]):
            begin_box(s, b.low[q], b.high[q])
            _screen(s, p, q)
            b.stop[q] = why_stopped(s, _close_bracket(s, steps, weights))
            end_input(s, b, q, steps, weights)
    return len(b.labels)


@kernel
def is_ready(s: Search) -> bool:
    return not s.limits.halt[0] and has_room(s.tree.kept, s.tree.draft)


@kernel
def begin_input(s: Search, b: Block, q: int, winner: int) -> bool:
    """Take up an input whose top k vote for `winner`. Return whether it needs a search."""
    x, bracket, limits, errors = s.input, s.bracket, s.limits, b.shared_errors[q]
    s.vote.label = b.labels[q] = winner if b.labels[q] == UNKNOWN else b.labels[q]
    if b.is_swapped and not b.cautious and b.lower[q] == 0 and flips_to(s.vote, winner):
        b.upper[q] = 0
    x.numbers, x.centred = b.numbers[q], b.centred[q]
    x.numbers_length = np.sqrt(dot(x.numbers, x.numbers))
    x.centred_length = np.sqrt(dot(x.centred, x.centred))
    x.error_constant, x.error_linear, x.error_quadratic = errors[0], errors[1], errors[2]
    x.has_same_class = s.vote.target != UNKNOWN or b.labels[q] < len(s.vote.sizes)
    bracket.lower, bracket.upper, bracket.unrefuted = b.lower[q], np.inf, np.inf
    bracket.cutoff = bracket.max_radius = b.max_radii[q]
    if limits.budget >= 0:
        bracket.cutoff = min(bracket.cutoff, limits.budget * PAST_BUDGET + 1e-11 * b.max_radii[q])
    s.attack.cautious, s.attack.random, s.attack.starts_tried = b.cautious, s.attack.seed, 0
    limits.started, limits.work, limits.input_work, s.qp.work = now(), b.work, b.work, 0.0
    limits.deadline = limits.started + b.timeouts[q] - b.seconds[q]
    return b.upper[q] > 0


@kernel
def begin_box(s: Search, low: np.ndarray, high: np.ndarray) -> None:
    """Start on these limits of the perturbation, with an empty pool."""
    pool, qp = s.pool, s.qp
    pool.size = pool.working_size = pool.pair_count = s.top_k.relaxed_count = 0
    pool.radius, pool.is_full, pool.new_state, pool.next_scan = -1.0, False, FREE, 0.0
    s.perturbation.travelled, s.perturbation.version, pool.refinements = 0.0, 0, -1
    fill(s.perturbation.delta, 0.0)
    qp.low, qp.high, qp.least_level = low, high, 0.0
    s.gram.count, s.gram.scored, s.gram.is_usable = 0, 0, len(s.gram.rows) > 0
    for k in range(len(low)):
        qp.least_level = max(qp.least_level, low[k], -high[k])
        s.gram.is_usable &= min(high[k], -low[k]) == np.inf
    clear_constraints(qp)


@kernel
def end_input(s: Search, b: Block, q: int, steps: int, weights: int) -> None:
    """Hand in whichever end is better. The input's proof starts from these places in `kept`."""
    kept, bracket = s.tree.kept, s.bracket
    if bracket.lower > b.lower[q]:
        b.lower[q] = bracket.lower
        b.proof_ends[q, 0], b.proof_ends[q, 1] = kept.step_count, kept.weight_count
    else:
        kept.step_count, kept.weight_count = steps, weights
    if bracket.upper < b.upper[q]:
        b.upper[q] = bracket.upper
        for k in range(len(bracket.delta)):
            b.deltas[q, k] = bracket.delta[k]
    # The nearest flip may need a longer step past its tie than the witness did. That step is less
    # than what rounding takes from the proof.
    least_flip, lost = bracket.upper - bracket.margin, bracket.unrefuted - bracket.lower
    b.would_meet[q] = np.isfinite(least_flip) and bracket.unrefuted + lost >= least_flip * (
        1 - 1e-4
    )
    b.seconds[q] += now() - s.limits.started


@kernel
def why_stopped(s: Search, finished: bool) -> int:
    bracket, budget = s.bracket, s.limits.budget
    if not finished and not bracket.upper <= budget:
        return OUT_OF_MEMORY if s.pool.is_full else OUT_OF_TIME
    return DECIDED if bracket.upper <= budget or bracket.lower > budget >= 0 else FINISHED


@kernel
def _screen(s: Search, p: Products, q: int) -> None:
    x, pool, at = s.input, s.pool, p.cross_starts[q]
    x.scores32, x.screening_points = (
        p.scores32[q],
        p.screening_points[p.starts[q] : p.starts[q + 1]],
    )
    x.scaled_length = p.lengths[q]
    count, refined = len(x.screening_points), pool.refined
    for a in range(count):
        x.screening_scores[a] = point_score(s, x.screening_points[a])
    # The float32 screen is for L2, with cross products. Any other needs a closer look at a point.
    if s.qp.norm != L2 or at == NO_CROSS:
        pool.refinements = count * len(refined) // _REFINEMENT if at == NO_CROSS else 1 << 62
        for point in range(len(refined)):
            refined[point] = False
    error, rate = s.model.safety * shared_error(s, 0.0), s.model.safety * shared_error_rate(s)
    cross = p.cross[:0] if at == NO_CROSS else p.cross[at : at + count]
    fill_entry_radii(
        s.model.float32, x.scores32, x.screening_points, cross, p.lengths[q],
        error, rate, s.qp.stretch, pool.entry_radii, pool.least_radii, pool.spans,
    )  # fmt: skip


@kernel
def _close_bracket(s: Search, steps: int, weights: int) -> bool:
    """Close in from both sides, and say if they met. Proofs go from these places in `kept`."""
    bracket, budget = s.bracket, s.limits.budget
    reset_vote(s.vote)
    spare = spare_votes(s.vote)
    proven = _screening_bound(s, s.vote.n_neighbors - spare) if spare >= 0 else np.inf
    begin_proof(s, proven)
    write(s.tree.draft, LEAF)
    keep_if_better(s, steps, weights)
    if bracket.lower >= bracket.cutoff * (1 - 1e-8) or bracket.lower > budget >= 0:
        return True
    start_working_set(s)
    return _iterative_deepening(s, max(proven, bracket.lower), steps, weights)


@kernel
def keep_if_better(s: Search, steps: int, weights: int) -> None:
    """Take the finished draft as the input's proof, and store it from these places in `kept`."""
    lower = min(s.tree.draft.weakest, s.tree.radius) * (1 - 1e-9)
    if lower > s.bracket.lower:
        s.bracket.lower = lower
        keep(s.tree.draft, s.tree.kept, steps, weights)


@kernel
def _screening_bound(s: Search, needed: int) -> float:
    """Return the radius under which fewer than `needed` target points can enter the top k."""
    pool, targets, count, seen = s.pool, s.tree.queue, 0, 0
    while True:
        # A little further than needed, since the search will soon go there.
        before, goal = pool.radius, 1.06 * next_target_radius(s) if needed > 0 else 0.0
        admit_up_to(s, min(goal, s.bracket.cutoff))
        for t in range(seen, pool.size):
            candidate = pool.candidates[t]
            if not is_same_class(s.vote, candidate.label):
                candidate.key, targets[count] = candidate.entry_radius, t
                count += 1
        seen = pool.size
        if count >= needed or pool.radius >= s.bracket.cutoff or not pool.radius > before:
            break
    sort_by_key(pool.candidates, targets[:count])
    radius = pool.radius * (needed > 0)
    if count >= needed > 0:
        radius = pool.candidates[targets[needed - 1]].entry_radius
    return max(0.0, min(radius, pool.radius, s.bracket.cutoff))


@kernel
def start_working_set(s: Search) -> None:
    """Begin with the nearest same-class points, and size the noise in a score by them."""
    candidates, best = s.pool.candidates, s.tree.queue
    count, wanted = 0, max(1, len(s.pool.pair_points) // 2)
    for t in range(s.pool.size):
        score = candidates[t].score32
        if is_same_class(s.vote, candidates[t].label) and (
            count < wanted or score > candidates[best[count - 1]].score32
        ):
            count = min(count + 1, wanted)
            at = count - 1
            while at > 0 and candidates[best[at - 1]].score32 < score:
                best[at] = best[at - 1]
                at -= 1
            best[at] = t
    for at in range(count):
        add_to_working_set(s, best[at])
    magnitude = 0.0
    for at in range(count if count > 0 else s.pool.size):
        point = candidates[best[at] if count > 0 else at].point
        product = s.model.lengths[point] * s.input.centred_length
        magnitude = max(magnitude, product + abs(s.model.intercepts[point]))
    s.qp.score_noise = 4e-15 * magnitude + 1e-290


@kernel
def _iterative_deepening(s: Search, proven: float, steps: int, weights: int) -> bool:
    """Take turns at attacking and at verifying ever larger radii. Return whether the two met.

    This visits the subproblems in the order of their bounds, as a best-first search would, but
    keeps no queue of them. Each query aims at three times the work of the last.
    """
    bracket, pool, is_1nn = s.bracket, s.pool, s.vote.n_neighbors == 1
    effort, step = 2e4 + 100.0 * len(s.input.numbers), 0.0
    # Most inputs close in one query, so the first aims straight at the cutoff.
    allowed = (s.limits.deadline - now()) * 5e8 if is_1nn else 10 * effort
    if s.tree.sorts:
        attack(s, 0.0 if is_1nn else effort)
    radius = bracket.cutoff
    while bracket.cutoff > bracket.lower * (1 + 1e-8):
        started = s.qp.work
        if verify(s, radius, allowed):
            keep_if_better(s, steps, weights)
            if s.tree.radius >= bracket.cutoff:
                return True
            step = next_step(step, (s.qp.work - started) / effort, 3.0)
            proven, effort = radius, max(effort, s.qp.work - started)
        elif step > 0:
            effort, step = 2 * effort, step / 2
        else:
            step = (min(bracket.cutoff, 2 * max(proven, 1e-4 * bracket.max_radius)) - proven) / 4
        s.limits.work = s.limits.input_work
        if must_stop(s) or (pool.is_full and proven >= pool.radius):
            return False
        attack(s, effort / 2)
        radius = next_radius(proven, step, bracket.cutoff)
        radius, allowed = min(radius, pool.radius) if pool.is_full else radius, 12 * effort
    return True
