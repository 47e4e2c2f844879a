"""Upper bounds: a greedy attack after the QP-greedy of Wang and others (2019), and its witness.

The attack adds target points to the top k one by one, each the highest after the perturbation so
far. It relaxes the constraints of the same-class points with the largest multipliers, as many as
the vote can spare, and solves the primal QP. Restarts begin from other target points, or from the
best witness with a member or two taken out.

The QP's solution only reaches a tie. For a witness it is solved again, with a margin on every
constraint between two classes.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._families.neighbors.solve.candidates import (
    admit_more,
    must_stop,
    perturbed_score,
    pop_member,
    push_member,
    relax,
    relax_none,
    reset_top_k,
    sort_by_key,
    spare_with,
    update_perturbation,
)
from standoff._families.neighbors.solve.coordinate_ascent import OPTIMAL
from standoff._families.neighbors.solve.dual import clear_constraints
from standoff._families.neighbors.solve.primal_qp import (
    SCAN_ALL,
    SCAN_IF_CHEAP,
    SCAN_SAME_CLASS,
    score_tolerance,
    solve_primal_qp,
)
from standoff._families.neighbors.solve.screening import flips_to
from standoff._families.neighbors.solve.state import FREE, MEMBER, Search
from standoff._families.neighbors.vote import is_same_class, reset_vote, spare_votes, winner


@kernel
def attack(s: Search, work: float) -> None:
    """Attack once, and restart until this much work is done."""
    until = s.qp.work + work
    s.limits.work, s.pool.new_state = s.limits.input_work, FREE
    while not must_stop(s):
        reset_top_k(s, np.inf)
        reset_vote(s.vote)  # it may draw on points that are not yet in the pool
        if s.bracket.upper < np.inf and _draw(s, 3) > 0:
            _qp_greedy(s, _start_near_best(s), _draw(s, 2) == 0)
        elif _start_from_next_target(s):
            _qp_greedy(s, -1, s.attack.starts_tried == 1 or _draw(s, 2) == 0)
        if s.qp.work >= until:
            return


@kernel
def _draw(s: Search, count: int) -> int:
    s.attack.random = (s.attack.random * 1103515245 + 12345) % (1 << 31)
    return (s.attack.random >> 8) % count


@kernel
def _start_from_next_target(s: Search) -> bool:
    """Take the target points in turn, by rising entry radius."""
    count, queue = 0, s.tree.queue
    for t in range(s.pool.size):
        candidate = s.pool.candidates[t]
        if not is_same_class(s.vote, candidate.label) and spare_with(s, candidate.label) >= 0:
            candidate.key, queue[count] = candidate.entry_radius, t
            count += 1
    s.qp.work += 100 + 30 * count
    if count == 0:
        admit_more(s)
        return False
    sort_by_key(s.pool.candidates, queue[:count])
    push_member(s, queue[s.attack.starts_tried % count])
    s.attack.starts_tried += 1
    return True


@kernel
def _start_near_best(s: Search) -> int:
    """Take the best witness's top k but for one or two. Return one that must not come back."""
    k, banned = s.vote.n_neighbors, -1
    first, second = _draw(s, k), _draw(s, 2 * k)
    for at in range(k):
        t = s.bracket.members[at]
        same_class = is_same_class(s.vote, s.pool.candidates[t].label)
        if at in (first, second):
            banned = banned if same_class else t
        elif same_class:
            relax(s, t)
        else:
            push_member(s, t)
    return banned


@kernel
def _qp_greedy(s: Search, banned: int, one_class: bool) -> None:
    vote, needs_target = s.vote, False
    while not must_stop(s):
        spare, free = spare_votes(vote), vote.n_neighbors - s.top_k.size
        if spare < 0:
            return
        needs_target = needs_target or spare < free
        if needs_target or s.top_k.relaxed_count < spare:
            if s.top_k.size > 0:  # only for guidance, so it may run past the cutoff
                solve_primal_qp(s, min(2 * s.bracket.cutoff, s.bracket.max_radius), SCAN_IF_CHEAP)
            if needs_target:
                if not _push_best_target(s, banned, one_class):
                    return
                needs_target = False
                continue
            if _relax_largest_multiplier(s):
                continue
        status = solve_primal_qp(s, s.bracket.cutoff, SCAN_SAME_CLASS)
        if status != OPTIMAL or try_witness(s) or free == 0:
            return
        relax_none(s)
        needs_target = True


@kernel
def _push_best_target(s: Search, banned: int, one_class: bool) -> bool:
    update_perturbation(s)
    best, best_rank, best_score, start = -1, -1, -np.inf, 0
    while True:
        for t in range(start, s.pool.size):
            candidate = s.pool.candidates[t]
            if candidate.state != FREE or t == banned or is_same_class(s.vote, candidate.label):
                continue
            spare = spare_with(s, candidate.label)
            rank = 2 * spare + (one_class and s.vote.inside[candidate.label] > 0)
            if spare < 0 or rank < best_rank:
                continue
            score = perturbed_score(s, t, best_score if rank == best_rank else -np.inf)
            if rank > best_rank or score > best_score:
                best, best_rank, best_score = t, rank, score
        s.qp.work += 20 + 3 * (s.pool.size - start)
        start = s.pool.size
        if best >= 0:
            push_member(s, best)
            return True
        if s.pool.radius >= s.bracket.cutoff or not admit_more(s):
            return False


@kernel
def _relax_largest_multiplier(s: Search) -> bool:
    c, best, most = s.qp.constraints, -1, 0.0
    for i in range(c.size):
        t, total = c.below[i], 0.0
        for j in range(c.size):
            total += c.multipliers[j] * np.sqrt(c.squares[j]) * (c.below[j] == t)
        candidate = s.pool.candidates[t]
        if total > most and is_same_class(s.vote, candidate.label) and not candidate.relaxed:
            best, most = t, total
    if best >= 0:
        relax(s, best)
    return best >= 0


@kernel
def try_witness(s: Search) -> bool:
    """Say whether the QP's solution flips the vote. If so, keep it and lower the cutoff."""
    size, bracket = s.qp.size, s.bracket
    if not _flips(s):
        return False
    if size < bracket.upper * (1 - 2e-5):
        _step_past_ties(s)
    # The cutoff stays close enough to the witness for the bracket to count as closed.
    cutoff = max(min(size, bracket.upper) * (1 - 1e-7), bracket.upper * (1 - 5e-5) - 5e-7)
    bracket.cutoff = min(bracket.cutoff, cutoff)
    s.tree.radius = min(s.tree.radius, cutoff)
    return True


@kernel
def _flips(s: Search) -> bool:
    """Fill `top` with the top k after the perturbation. Tied scores go the attacker's way."""
    vote, candidates, top, counts = s.vote, s.pool.candidates, s.attack.top, s.attack.counts
    update_perturbation(s)
    found, cut, tie, within = 0, -np.inf, 3 * score_tolerance(s), s.qp.size * (1 + 1e-6)
    for order in range(-s.top_k.size, s.pool.size):  # the members first, for an early cut
        t = s.top_k.members[order + s.top_k.size] if order < 0 else order
        candidate = candidates[t]
        if order >= 0 and (candidate.state == MEMBER or candidate.entry_radius > within):
            continue
        favour = tie * (2 if order < 0 else 0 if is_same_class(vote, candidate.label) else 1)
        candidate.key = perturbed_score(s, t, cut - favour) + favour
        if found < vote.n_neighbors or candidate.key > cut:
            found = min(found + 1, vote.n_neighbors)
            at = found - 1
            while at > 0 and candidates[top[at - 1]].key < candidate.key:
                top[at] = top[at - 1]
                at -= 1
            top[at] = t
            cut = candidates[top[found - 1]].key if found == vote.n_neighbors else cut
    s.qp.work += 4 * s.pool.size
    if found < vote.n_neighbors:
        return False
    for c in range(len(counts)):
        counts[c] = 0
    for at in range(found):
        counts[candidates[top[at]].label] += 1
    label = winner(vote, counts)
    if s.attack.cautious and not vote.ties_to_first:  # its refusal may have been of a tied vote
        for c in range(label + 1, len(counts)):
            if counts[c] == counts[label]:
                return False
    return flips_to(vote, label)


@kernel
def _step_past_ties(s: Search) -> None:
    """Solve again with `top` as the members, and with margins. Then restore the subproblem."""
    qp, bracket, top, saved = s.qp, s.bracket, s.attack.top, s.attack.saved
    k, members, at_tie = s.vote.n_neighbors, s.top_k.size, qp.size
    for at in range(members - 1, -1, -1):
        saved[at] = pop_member(s)
    for at in range(k):
        saved[k + at] = s.pool.candidates[top[at]].state
        push_member(s, top[at])
    s.attack.strict = True
    status = solve_primal_qp(s, min(bracket.upper, bracket.max_radius), SCAN_ALL)
    if status == OPTIMAL and qp.size <= s.pool.radius:  # or points that matter may be missing
        bracket.upper, bracket.margin = qp.size, max(qp.size - at_tie, 0.0)
        for column in range(len(qp.delta)):
            bracket.delta[column] = qp.delta[column]
        for at in range(k):
            bracket.members[at] = top[at]
    else:
        # Constraints that only the margins set at odds leave multipliers too large to start from.
        clear_constraints(qp)
    s.attack.strict = False
    for at in range(k - 1, -1, -1):
        s.pool.candidates[pop_member(s)].state = saved[k + at]
    for at in range(members):
        push_member(s, saved[at])
