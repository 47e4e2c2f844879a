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
    admit_more,
    admit_up_to,
    must_stop,
    point_score,
    shared_error,
    shared_error_rate,
    sort_by_key,
)
from standoff._families.neighbors.solve.dual import clear_constraints
from standoff._families.neighbors.solve.screening import SAFETY, fill_entry_radii
from standoff._families.neighbors.solve.state import FREE, Search
from standoff._families.neighbors.vote import is_same_class, reset_vote, spare_votes
from standoff._search.proof_buffer import NO_NEWS, has_room, keep, write
from standoff._search.radius import next_radius, next_step
from standoff._search.stopping import DECIDED, FINISHED, OUT_OF_MEMORY, OUT_OF_TIME, PAST_BUDGET
from standoff._search.task import UNKNOWN
from standoff._search.vectors import dot, fill


@struct
class Block:
    """Some inputs, and their answers. An answer is overwritten only by a better one."""

    numbers: np.ndarray  # those that may change
    centred: np.ndarray  # their features
    low: np.ndarray
    high: np.ndarray
    lengths: np.ndarray  # scaled for the float32 model
    shared_errors: np.ndarray
    max_radii: np.ndarray
    scores32: np.ndarray
    cross: np.ndarray  # the products of each screening point's gradient with every gradient
    screening_points: np.ndarray
    screening_starts: np.ndarray
    timeouts: np.ndarray
    work: float  # the most for one input
    cautious: bool
    labels: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    deltas: np.ndarray
    stop: np.ndarray
    seconds: np.ndarray
    proof_ends: np.ndarray  # per input: where its steps and weights end in `kept`, or NO_NEWS


@entry
def search_block(search: Search, block: Block, first: int) -> int:
    """Search from the input `first` on, while `kept` has room. Return where it got to."""
    s, b = pointer_to(search), pointer_to(block)
    kept, bracket = s.tree.kept, s.bracket
    s.attack.cautious, s.limits.input_work = b.cautious, b.work
    for q in range(first, len(b.labels)):
        steps, weights = kept.step_count, kept.weight_count
        if s.limits.halt[0] or not has_room(kept, s.tree.draft):
            return q
        b.proof_ends[q, 0] = b.proof_ends[q, 1] = NO_NEWS
        if b.upper[q] == 0:
            continue
        started = now()
        s.limits.deadline = started + b.timeouts[q]
        _reset(s, b, q)
        _screen(s, b, q)
        b.stop[q] = _close_bracket(s, steps, weights)
        if bracket.lower > b.lower[q]:
            b.lower[q] = bracket.lower
            b.proof_ends[q, 0], b.proof_ends[q, 1] = kept.step_count, kept.weight_count
        else:
            kept.step_count, kept.weight_count = steps, weights
        if bracket.upper < b.upper[q]:
            b.upper[q] = bracket.upper
            for k in range(len(bracket.delta)):
                b.deltas[q, k] = bracket.delta[k]
        b.seconds[q] += now() - started
    return len(b.labels)


@kernel
def _reset(s: Search, b: Block, q: int) -> None:
    x, bracket, pool, qp, errors = s.input, s.bracket, s.pool, s.qp, b.shared_errors[q]
    x.numbers, x.centred, x.scores32 = b.numbers[q], b.centred[q], b.scores32[q]
    x.numbers_length = np.sqrt(dot(x.numbers, x.numbers))
    x.centred_length = np.sqrt(dot(x.centred, x.centred))
    x.error_constant, x.error_linear, x.error_quadratic = errors[0], errors[1], errors[2]
    s.vote.label = b.labels[q]
    x.has_same_class = s.vote.target != UNKNOWN or b.labels[q] < len(s.vote.sizes)
    bracket.lower, bracket.upper = b.lower[q], np.inf
    bracket.cutoff = bracket.max_radius = b.max_radii[q]
    if s.limits.budget >= 0:
        bracket.cutoff = min(bracket.cutoff, s.limits.budget * PAST_BUDGET + 1e-11 * b.max_radii[q])
    pool.size = pool.working_size = pool.pair_count = s.top_k.relaxed_count = 0
    pool.radius, pool.is_full, pool.new_state, pool.next_scan = -1.0, False, FREE, 0.0
    s.attack.random, s.attack.starts_tried, s.limits.work = s.attack.seed, 0, b.work
    s.perturbation.travelled, s.perturbation.version = 0.0, 0
    fill(s.perturbation.delta, 0.0)
    qp.low, qp.high, qp.least_level, qp.work = b.low[q], b.high[q], 0.0, 0.0
    for k in range(len(x.numbers)):
        qp.least_level = max(qp.least_level, qp.low[k], -qp.high[k])
    clear_constraints(qp)


@kernel
def _screen(s: Search, b: Block, q: int) -> None:
    x, pool, own = s.input, s.pool, slice(b.screening_starts[q], b.screening_starts[q + 1])
    x.screening_points = b.screening_points[own]
    for a in range(len(x.screening_points)):
        x.screening_scores[a] = point_score(s, x.screening_points[a])
    if s.qp.norm != L2:
        refined = pool.refined
        for point in range(len(refined)):
            refined[point] = False
    error, rate = SAFETY * shared_error(s, 0.0), SAFETY * shared_error_rate(s)
    fill_entry_radii(
        s.model.float32, x.scores32, x.screening_points, b.cross[own], b.lengths[q],
        error, rate, s.qp.stretch, pool.entry_radii, pool.least_radii,
    )  # fmt: skip


@kernel
def _close_bracket(s: Search, steps: int, weights: int) -> int:
    """Close in from both sides, and say why it stopped. Proofs go from these places in `kept`."""
    bracket, budget = s.bracket, s.limits.budget
    reset_vote(s.vote)
    spare = spare_votes(s.vote)
    proven = _screening_bound(s, s.vote.n_neighbors - spare) if spare >= 0 else np.inf
    begin_proof(s, proven)
    write(s.tree.draft, LEAF)
    _keep_if_better(s, steps, weights)
    if bracket.lower < bracket.cutoff * (1 - 1e-8) and not bracket.lower > budget >= 0:
        _start_working_set(s)
        closed = _iterative_deepening(s, max(proven, bracket.lower), steps, weights)
        if not closed and not bracket.upper <= budget:
            return OUT_OF_MEMORY if s.pool.is_full else OUT_OF_TIME
    return DECIDED if bracket.upper <= budget or bracket.lower > budget >= 0 else FINISHED


@kernel
def _keep_if_better(s: Search, steps: int, weights: int) -> None:
    """Take the finished draft as the input's proof, and store it from these places in `kept`."""
    lower = min(s.tree.draft.weakest, s.tree.radius) * (1 - 1e-9)
    if lower > s.bracket.lower:
        s.bracket.lower = lower
        keep(s.tree.draft, s.tree.kept, steps, weights)


@kernel
def _screening_bound(s: Search, needed: int) -> float:
    """Return the radius under which fewer than `needed` target points can enter the top k."""
    pool, targets, count, seen = s.pool, s.tree.queue, 0, 0
    admit_up_to(s, 0.0)
    while True:
        for t in range(seen, pool.size):
            candidate = pool.candidates[t]
            if not is_same_class(s.vote, candidate.label):
                candidate.key, targets[count] = candidate.entry_radius, t
                count += 1
        seen = pool.size
        if count >= needed or pool.radius >= s.bracket.cutoff or not admit_more(s):
            break
    sort_by_key(pool.candidates, targets[:count])
    radius = pool.radius * (needed > 0)
    if count >= needed > 0:
        radius = pool.candidates[targets[needed - 1]].entry_radius
    return max(0.0, min(radius, pool.radius, s.bracket.cutoff))


@kernel
def _start_working_set(s: Search) -> None:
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
            _keep_if_better(s, steps, weights)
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
