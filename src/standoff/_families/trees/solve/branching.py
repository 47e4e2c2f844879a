"""One verification query, by depth-first branch and bound over boxes of cells.

Each box is presolved, then pruned if its dual bound is under the required margin. Otherwise cells
are fixed by reduced cost: with `gap = bound - required`, a cell goes if its term is more than `gap`
under its column's best. Then the box is divided. Each step is written to the certificate.

Veritas (Devos, Meert and Davis, 2021) searches the same boxes best first, by one leaf per tree.
"""

import numpy as np
from numba import float64, int64

from standoff._core.jit import kernel, now
from standoff._domains.rules import L0, LINF
from standoff._families.trees.form import LARGEST_VALUE
from standoff._families.trees.grid import (
    BRANCH,
    BUDGET_BITS,
    FIX,
    HALF_BITS,
    PRUNE,
    budget_under,
    integer_cost,
)
from standoff._families.trees.solve.attack import lift_candidate, local_search, strongest_competitor
from standoff._families.trees.solve.presolve import make_child
from standoff._families.trees.solve.relaxation import minimise_dual
from standoff._families.trees.solve.state import (
    CLOSED,
    EXCLUDED,
    OPEN,
    OUT_OF_MEMORY,
    OUT_OF_TIME,
    OUT_OF_WORK,
    Certificate,
    Search,
    Subproblem,
)

_COLD_ROUND, _WARM_ROUND = 20, 10  # subgradient steps: from zero, and from the parent's multipliers
_ENOUGH_FIXED = 0.2  # with this share of its cells gone, a box is bounded again and not divided
_LOCAL_SEARCH_SHARE, _LOCAL_SEARCH_PATIENCE = 0.1, 4
_LEAST_LOSS = 0.03 * LARGEST_VALUE  # of an edge that has no multiplier yet
_COLUMN_WEIGHT = 0.2  # of a column's own loss, against its trees'
_MINUS_INFINITY = -(1 << 62)


@kernel
def start_query(s: Search, target: int, radius: float) -> None:
    """Choose the unit of cost for this radius, and round every cell's cost to it."""
    q, unit, int_costs, costs, bits = s.query, np.inf, s.root.int_cost, s.row.costs, 0
    if radius < np.inf:
        unit = 2.0 ** (np.floor(np.log2(radius * (1 + 1e-9))) + 1 - BUDGET_BITS)
    for c in range(len(costs)):
        int_costs[c] = min(integer_cost(costs[c], unit, radius), EXCLUDED)
        bits |= int_costs[c] & (EXCLUDED - 1)
    q.target, q.competitor, q.radius, q.unit = target, s.row.label, radius, unit
    q.bits, q.budget = bits, budget_under(radius, unit, bits)


@kernel
def branch_and_bound(s: Search, work_limit: float) -> int:
    """Rule out every point within the budget, which shrinks below each flip that turns up."""
    stack, depth, until, upper = s.stack, 0, s.work + work_limit, s.primal.upper
    while True:
        if s.halt[0] or now() > s.row.deadline:
            return OUT_OF_TIME
        if s.work > until:
            return OUT_OF_WORK
        # Under L-infinity each flip is barely inside the radius, so bisection gets there sooner.
        if s.grid.norm == LINF and 1.2 * s.progress.proven[s.query.target] < s.primal.upper < upper:
            return OUT_OF_WORK
        state = make_child(s, depth)
        if state == CLOSED:
            _write_bound(s, PRUNE, 0, 0)
        elif state == OPEN:
            depth += 1
            state = _bound_and_divide(s, s.sub)
        if state == OUT_OF_MEMORY:
            return OUT_OF_MEMORY
        if state == CLOSED:
            while depth > 0 and not stack.pending[depth]:
                depth -= 1
            if depth == 0:
                return CLOSED
            stack.pending[depth], stack.inside[depth] = 0, 1 - stack.inside[depth]
            s.query.competitor = stack.competitor[depth]


@kernel
def _bound_and_divide(s: Search, sub: Subproblem) -> int:
    """Prune the subproblem, or else note on the stack which part of it to search next."""
    budget, mu = s.query.budget, s.stack.budget_multiplier
    bound = minimise_dual(s, sub, int64(_COLD_ROUND if sub.depth == 1 else _WARM_ROUND))
    if bound < sub.required:
        _write_bound(s, PRUNE, sub.splits, mu[sub.depth])
        return CLOSED
    if s.query.budget < budget:
        if s.grid.norm != LINF:
            local_search(s, sub, int64(_LOCAL_SEARCH_PATIENCE))
        return OPEN
    if s.query.must_beat_all:
        lift_candidate(s, sub)
        s.query.competitor = strongest_competitor(s)[0]
    fixed = _fix_by_reduced_cost(s, sub, bound - sub.required)
    if fixed:
        _write_bound(s, FIX, sub.splits, mu[sub.depth])
    if fixed < _ENOUGH_FIXED * sub.starts[sub.columns] and _choose_branch(s, sub):
        _write_branch(s, sub)
    if s.primal.work < _LOCAL_SEARCH_SHARE * s.work:
        local_search(s, sub, int64(_LOCAL_SEARCH_PATIENCE))
    return OPEN


@kernel
def _fix_by_reduced_cost(s: Search, sub: Subproblem, gap: int) -> int:
    """Exclude the cells that would take the bound under the required margin. Return how many."""
    term, count = s.dual.cell_term, 0
    for j in range(sub.columns):
        least = term[s.primal.sub_cells[sub.grid_column[j]]] - gap
        for c in range(sub.starts[j], sub.starts[j + 1]):
            if term[c] < least:
                sub.int_cost[c], count = EXCLUDED, count + 1
    return count


@kernel
def _choose_branch(s: Search, sub: Subproblem) -> bool:
    """Branch where the product of the two sides' estimated losses of bound is greatest, if at all.

    This is the product rule of pseudocost branching (Achterberg, 2007). A side loses where trees
    have lately gone the other way, and if the column's best cell is not on it.
    """
    stack, dual, depth, costs, best = s.stack, s.dual, sub.depth, sub.int_cost, -1.0
    term, best_from, weight = dual.cell_term, dual.best_term_from, _COLUMN_WEIGHT * dual.total_flow
    _fill_flow_losses(s, sub)
    for j in range(sub.columns):
        first, end = int64(sub.starts[j]), int64(sub.starts[j + 1])
        left_loses, right_loses, before, top = 0.0, 0.0, _MINUS_INFINITY, _MINUS_INFINITY
        for c in range(end - 1, first - 1, -1):
            left_loses += dual.right_flow_loss[c]
            top = best_from[c] = max(top, term[c] if costs[c] < EXCLUDED else _MINUS_INFINITY)
        for c in range(first, end):
            right_loses += dual.left_flow_loss[c]
            if min(before, best_from[c]) > _MINUS_INFINITY:
                left = left_loses + weight * (top - before) + 1e3
                right = right_loses + weight * (top - best_from[c]) + 1e3
                if left * right > best:
                    best, stack.branch_column[depth] = left * right, j
                    stack.low[depth], stack.high[depth], stack.inside[depth] = (
                        first,
                        c,
                        left < right,
                    )
            before = max(before, term[c] if costs[c] < EXCLUDED else _MINUS_INFINITY)
            left_loses -= dual.right_flow_loss[c]
    if best >= 0 and (s.grid.norm == L0 or s.grid.max_changes):
        _branch_on_support(s, sub)
    stack.pending[depth] = best >= 0
    return best >= 0


@kernel
def _fill_flow_losses(s: Search, sub: Subproblem) -> None:
    """Add up, at each breakpoint, what its trees would lose if they could not go left, or right."""
    dual, multiplier = s.dual, sub.multiplier
    left_loss, right_loss = dual.left_flow_loss, dual.right_flow_loss
    for c in range(sub.starts[sub.columns]):
        left_loss[c] = right_loss[c] = 0
    for i in range(sub.splits):
        left, right, c = multiplier[2 * i], multiplier[2 * i + 1], sub.first_break[i]
        lead = float64(dual.subtree_term[2 * i] - left - dual.subtree_term[2 * i + 1] + right)
        left_loss[c] += dual.flow[2 * i] * (left + right / 2 + max(lead, 0) + _LEAST_LOSS)
        right_loss[c] += dual.flow[2 * i + 1] * (right + left / 2 - min(lead, 0) + _LEAST_LOSS)


@kernel
def _branch_on_support(s: Search, sub: Subproblem) -> None:
    """Where changes are counted, any move counts the same. So first: does the column move?"""
    stack, depth, stay, moves = s.stack, sub.depth, -1, False
    j = stack.branch_column[depth]
    for c in range(sub.starts[j], sub.starts[j + 1]):
        is_change = s.row.changes[sub.cheapest[c]] if s.grid.max_changes else sub.int_cost[c] > 0
        if sub.int_cost[c] < EXCLUDED:
            stay, moves = stay if is_change else int64(c), moves or is_change
    if stay >= 0 and moves:
        stack.low[depth], stack.high[depth], stack.inside[depth] = stay, stay + 1, 0


@kernel
def _write(proof: Certificate, step: int) -> None:
    proof.steps[min(proof.written, proof.end)] = step
    proof.written += 1


@kernel
def _write_branch(s: Search, sub: Subproblem) -> None:
    proof, stack, depth = s.certificate, s.stack, sub.depth
    j, high = stack.branch_column[depth], stack.high[depth]
    k, to_end = sub.grid_column[j], high == sub.starts[j + 1]
    _write(proof, BRANCH)
    _write(proof, k)
    _write(proof, sub.earliest[stack.low[depth]])
    _write(proof, s.grid.cell_starts[k + 1] if to_end else int64(sub.earliest[high]))
    _write(proof, stack.inside[depth])


@kernel
def _write_bound(s: Search, kind: int, splits: int, mu: int) -> None:
    """Write a FIX or a PRUNE, with the multipliers of so many splits that are not zero."""
    proof, sub, count_at = s.certificate, s.sub, s.certificate.written + 4
    _write(proof, kind)
    _write(proof, s.stack.competitor[sub.depth] if splits else s.query.competitor)
    _write(proof, mu >> HALF_BITS)
    _write(proof, mu & ((1 << HALF_BITS) - 1))
    _write(proof, 0)
    if proof.written + 4 * splits + 2 >= proof.end:
        proof.written += proof.end
        return
    steps, at = proof.steps, proof.written
    for e in range(2 * splits):
        steps[at], steps[at + 1] = 2 * sub.grid_split[e >> 1] + (e & 1), sub.multiplier[e]
        at += 2 * (sub.multiplier[e] != 0)
    nu = s.stack.count_multiplier[sub.depth]
    if splits > 0 and nu > 0:
        steps[at], steps[at + 1], at = len(s.grid.children), nu, at + 2
    steps[count_at], proof.written = (at - proof.written) // 2, at
