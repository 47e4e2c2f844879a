"""One verification query: branch and bound on which points are in the top k.

A subproblem is refuted by disjoint cores, as in core-guided MaxSAT. A *core* is a set of halfspace
constraints `a @ d >= b`, with multipliers `lam >= 0` such that

    (sum of lam * a) @ d  <  sum of lam * b      for every d in the box and under the radius.

By weak duality no such `d` meets them all, so one of the same-class points that they hold back must
be in the top k. Cores with no point in common each force one more. When they force more than a
flipping vote can spare, the subproblem is refuted.

For 1-NN the tree has one level, with a QP for each target point. It then has the shortcuts of Wang
and others (2019): screening by one dual variable, sorting the subproblems, and stopping each as
soon as its dual value passes the best witness. `form.py` gives the layout of the certificate.
"""

import numpy as np

from standoff._core.jit import kernel
from standoff._families.neighbors.form import LEAF
from standoff._families.neighbors.solve.attack import try_witness
from standoff._families.neighbors.solve.candidates import (
    admit_up_to,
    exclude,
    is_undecided,
    must_stop,
    pair_bound,
    perturbed_score,
    pop_member,
    push_member,
    relax,
    relax_none,
    reset_top_k,
    shared_error,
    sort_by_key,
    undo_exclusions,
    update_perturbation,
)
from standoff._families.neighbors.solve.coordinate_ascent import ABOVE_LIMIT, OPTIMAL, combine
from standoff._families.neighbors.solve.dual import clear_constraints
from standoff._families.neighbors.solve.primal_qp import (
    SCAN_ALL,
    SCAN_IF_CHEAP,
    SCAN_SAME_CLASS,
    solve_primal_qp,
)
from standoff._families.neighbors.solve.smo import (
    FEASIBLE,
    REFUTED,
    find_core,
    load_member_products,
    load_subproblem,
    out_of_reach,
    release,
    write_core,
)
from standoff._families.neighbors.solve.state import EXCLUDED, FREE, MEMBER, Search
from standoff._families.neighbors.vote import is_same_class, spare_votes
from standoff._search.halfspace import project_on_halfspace
from standoff._search.proof_buffer import write, write_weight

_NEXT, _END, _EXCLUDED = 0, 1, 2  # the columns of `Tree.frames`
_INFEASIBLE = 1 << 30  # as a number of members forced


@kernel
def verify(s: Search, radius: float, work: float) -> bool:
    """Refute every flip under the radius, into `draft`. A witness on the way lowers the radius.

    A node has a run of candidates to branch on. Each in turn is made a member, which gives a child,
    and is then excluded for the children that follow. Return False if work, time or memory ran out.
    """
    s.limits.work, s.pool.new_state = min(s.limits.input_work, s.qp.work + work), EXCLUDED
    admit_up_to(s, radius)
    if radius > s.pool.radius:
        return False
    begin_proof(s, radius)
    reset_top_k(s, radius)
    tree, frames, depth = s.tree, s.tree.frames, 0
    frames[0, _NEXT] = frames[0, _END] = frames[0, _EXCLUDED] = tree.target_count = 0
    for t in range(s.pool.size):
        if not is_same_class(s.vote, s.pool.candidates[t].label):
            tree.targets[tree.target_count] = t
            tree.target_count += 1
    while not must_stop(s):
        frame = frames[depth]
        if frame[_NEXT] < frame[_END] and spare_votes(s.vote) >= 0:
            t = tree.queue[frame[_NEXT]]
            frame[_NEXT] += 1
            if s.pool.candidates[t].entry_radius >= tree.radius:
                exclude(s, t)
                continue
            _write_point(s, t)
            push_member(s, t)
            depth += 1
            frames[depth, _NEXT] = frames[depth, _END] = frame[_END]
            frames[depth, _EXCLUDED] = s.top_k.excluded_count
        elif _refute(s, False):
            if depth == 0:
                return True
            undo_exclusions(s, frame[_EXCLUDED])
            exclude(s, pop_member(s))
            depth -= 1
        else:
            start = frames[depth - 1, _END] if depth > 0 else 0
            if start + s.pool.size > len(tree.queue):
                s.pool.is_full = True
                return False
            frame[_NEXT], frame[_END] = start, start + _branches(s, tree.queue[start:])
        if tree.radius <= s.bracket.lower:
            return True
    return False


@kernel
def _branches(s: Search, out: np.ndarray) -> int:
    """List the candidates to branch on at a node that could not be refuted. Return how many."""
    missing, size = (
        s.vote.n_neighbors - s.top_k.size - spare_votes(s.vote),
        s.tree.smallest_core_size,
    )
    if missing > 0 and s.input.has_same_class:
        return _sorted_targets(s, out, missing == 1)
    if size > 0:
        for at in range(size):
            out[at] = s.top_k.relaxed[s.tree.smallest_core_start + at]
        sort_by_key(s.pool.candidates, out[:size])
        return size
    update_perturbation(s)
    best, best_score = -1, -np.inf
    for t in range(s.pool.size):
        if is_undecided(s, t) and (perturbed_score(s, t, best_score) > best_score or best < 0):
            best, best_score = t, s.pool.candidates[t].perturbed
    s.qp.work += 3 * s.pool.size
    out[0] = best
    return 1


@kernel
def _sorted_targets(s: Search, out: np.ndarray, is_last: bool) -> int:
    """Try each target point as the next member, exclude those refuted at once, and sort the rest.

    For the last member, the most promising goes first, to find a witness early. Before that the
    least promising does: it is soon refuted, and is then out of the way of all the others.
    """
    tree, count = s.tree, 0
    tree.probing = True
    for at in range(tree.target_count):
        t = tree.targets[at]
        candidate = s.pool.candidates[t]
        if not is_undecided(s, t):
            continue
        if candidate.entry_radius >= tree.radius:
            exclude(s, t)
            continue
        steps = tree.draft.step_count
        _write_point(s, t)
        push_member(s, t)
        refuted = _refute(s, is_last)
        pop_member(s)
        if refuted:
            exclude(s, t)
        else:
            tree.draft.step_count = steps
            candidate.key = tree.hardness if is_last else -tree.hardness
            out[count] = t
            count += 1
        if at % 16 == 0 and must_stop(s):
            break
    tree.probing = False
    s.qp.work += 2 * tree.target_count
    if s.top_k.size == 0:  # what the root excludes stays out
        kept = 0
        for at in range(tree.target_count):
            tree.targets[kept] = tree.targets[at]
            kept += s.pool.candidates[tree.targets[at]].state == FREE
        tree.target_count = kept
    if tree.sorts:
        sort_by_key(s.pool.candidates, out[:count])
    return count


@kernel
def _refute(s: Search, screen_only: bool) -> bool:
    """Write a leaf for the current subproblem. Failing that, note its hardness and least core."""
    tree, draft, spare = s.tree, s.tree.draft, spare_votes(s.vote)
    steps, weights, weakest = draft.step_count, draft.weight_count, draft.weakest
    write(draft, LEAF)
    relax_none(s)
    tree.cores = tree.claimed = tree.smallest_core_size = 0
    tree.hardness = 0.0
    s.qp.work += 40 + 2 * len(s.top_k.class_spare)
    if spare >= 0 and s.top_k.size > 0:
        if s.gram.is_usable and s.qp.work > s.gram.after:
            is_settled = _cores_by_smo(s, spare)
        else:
            _cores_by_screening(s, spare)
            is_settled = tree.claimed > spare
        if not is_settled and not screen_only:
            _cores_by_qp(s, spare)
    if tree.claimed > spare:
        if steps < len(draft.steps):
            draft.steps[steps] = LEAF - tree.cores
        return True
    tree.hardness += tree.claimed
    draft.step_count, draft.weight_count, draft.weakest = steps, weights, weakest
    return False


@kernel
def _count_core(s: Search, first_relaxed: int) -> None:
    """Count the core just written, whose undecided points were relaxed from this place on."""
    tree, size = s.tree, s.top_k.relaxed_count - first_relaxed
    tree.cores += 1
    tree.claimed += 1 if size > 0 else _INFEASIBLE
    if size < tree.smallest_core_size or tree.smallest_core_size == 0:
        tree.smallest_core_start, tree.smallest_core_size = first_relaxed, size


@kernel
def _cores_by_screening(s: Search, spare: int) -> None:
    """Find cores of one constraint: the pair points that some member cannot overtake."""
    tree, candidates = s.tree, s.pool.candidates
    for place in range(s.top_k.size - 1, -1, -1):
        member = s.top_k.members[place]
        if is_same_class(s.vote, candidates[member].label):
            continue
        s.qp.work += 3 * s.pool.pair_count
        for number in range(s.pool.pair_count):
            t = s.pool.pair_points[number]
            if candidates[t].state == MEMBER or candidates[t].relaxed:
                continue
            bound = pair_bound(s, member, number)
            if bound < tree.radius:
                tree.hardness = max(tree.hardness, bound / tree.radius)
                continue
            write(tree.draft, 1)
            _write_point(s, member)
            _write_point(s, t)
            first_relaxed = s.top_k.relaxed_count
            if is_undecided(s, t):
                relax(s, t)
            _count_core(s, first_relaxed)
            if tree.claimed > spare:
                return


@kernel
def _cores_by_smo(s: Search, spare: int) -> bool:
    """Find cores from remembered products. Return whether that leaves nothing for the QP to do."""
    tree, free = s.tree, s.vote.n_neighbors - s.top_k.size
    # Most lone members cannot overtake the nearest few, and then need no other products.
    for turn in range(1 if s.top_k.size > 1 else 0, 2):
        load_subproblem(s, s.pool.working_size if turn else 32)
        for place in range(s.top_k.size - 1, -1, -1):
            slot = out_of_reach(s, place, 0)
            while slot >= 0:
                first_relaxed = s.top_k.relaxed_count
                write(tree.draft, 1)
                _write_point(s, s.top_k.members[place])
                _write_point(s, s.pool.working[slot])
                release(s, slot, 0.0)
                _count_core(s, first_relaxed)
                if tree.claimed > spare:
                    return True
                slot = out_of_reach(s, place, slot + 1)
    load_member_products(s)
    while True:
        outcome = find_core(s)
        if outcome != REFUTED:
            break
        first_relaxed = s.top_k.relaxed_count
        write_core(s)
        _count_core(s, first_relaxed)
        if tree.claimed > spare:
            return True
    tree.hardness = min(s.gram.size * s.model.float32.radius_unit / tree.radius, 1.0)
    may_flip = spare == free and s.top_k.relaxed_count <= spare and not tree.probing
    # Only the QP finds witnesses, and adds to the working set.
    return outcome == FEASIBLE and free > 0 and not may_flip and s.qp.work < s.pool.next_scan


@kernel
def _cores_by_qp(s: Search, spare: int) -> None:
    """Solve for a core and relax its points, until the QP is feasible. Take any flip so found."""
    tree, draft, c = s.tree, s.tree.draft, s.qp.constraints
    free, scan, is_warm = s.vote.n_neighbors - s.top_k.size, SCAN_IF_CHEAP, True
    while tree.claimed <= spare:
        may_flip = spare == free and s.top_k.relaxed_count <= spare
        scan = max(scan, SCAN_SAME_CLASS) if may_flip else SCAN_IF_CHEAP
        status = solve_primal_qp(s, tree.radius, scan)
        if status == OPTIMAL and may_flip and not tree.probing:
            radius = tree.radius
            try_witness(s)
            if tree.radius < radius:
                continue
            if scan == SCAN_SAME_CLASS:
                scan = SCAN_ALL
                continue
            status = solve_primal_qp(s, tree.radius, scan)
        # With a full top k there is nothing left to branch on: the core proves what it can.
        if status != ABOVE_LIMIT and free > 0:
            tree.hardness = min(s.qp.size / tree.radius, 1.0)
            return
        if status != ABOVE_LIMIT and not (tree.probing or must_stop(s)):  # those drafts are dropped
            s.bracket.unrefuted = min(s.bracket.unrefuted, s.qp.size)
        steps, weights = draft.step_count, draft.weight_count
        bound = _write_core(s)
        if is_warm and bound < tree.radius * (1 - 1e-5):
            # Large multipliers left by another subproblem can drown this core in their rounding.
            draft.step_count, draft.weight_count, is_warm = steps, weights, False
            clear_constraints(s.qp)
            continue
        draft.weakest, is_warm = min(draft.weakest, bound), True
        first_relaxed = s.top_k.relaxed_count
        for i in range(c.size):
            if c.multipliers[i] > 0 and is_undecided(s, c.below[i]):
                candidate = s.pool.candidates[c.below[i]]
                if not candidate.relaxed:
                    relax(s, c.below[i])
                    candidate.key = 0.0
                candidate.key -= c.multipliers[i] * np.sqrt(c.squares[i])
        _count_core(s, first_relaxed)


@kernel
def begin_proof(s: Search, radius: float) -> None:
    draft, screening_points = s.tree.draft, s.input.screening_points
    draft.step_count = draft.weight_count = 0
    draft.weakest = s.tree.radius = radius
    write(draft, len(screening_points))
    for a in range(len(screening_points)):
        write(draft, screening_points[a])


@kernel
def _write_point(s: Search, t: int) -> None:
    write(s.tree.draft, s.pool.candidates[t].point)


@kernel
def _write_core(s: Search) -> float:
    """Write the QP's constraints and multipliers. Return the lower bound that they prove."""
    qp, c, draft = s.qp, s.qp.constraints, s.tree.draft
    total, count = 0.0, 0
    for i in range(c.size):
        total += c.multipliers[i]
        count += c.multipliers[i] > 0
    write(draft, count)
    safety = s.model.safety
    gap = -safety * shared_error(s, s.tree.radius)
    for i in range(c.size):
        share = qp.direction[i] = c.multipliers[i] / total
        if c.multipliers[i] > 0:
            above, below = s.pool.candidates[c.above[i]], s.pool.candidates[c.below[i]]
            gap += share * (below.score - above.score - safety * (below.error + above.error))
            _write_point(s, c.above[i])
            _write_point(s, c.below[i])
            if count > 1:
                write_weight(draft, share)
    combine(qp, qp.direction, qp.scratch)
    bound = project_on_halfspace(qp.scratch, gap, qp.norm, qp.low, qp.high, s.tree.scratch)
    return bound if count > 0 and bound > 0 else 0.0
