"""An upper bound on the margin in a box, by Lagrangian relaxation (dual decomposition).

In the program of Kantchelian, Tygar and Joseph (2016), a tree may take an edge `e` only if its
column's cell agrees with `e`. Give that constraint a multiplier `lambda_e >= 0`, and the budget `B`
one called `mu`. The trees and the columns then decouple:

    L(lambda, mu) = sum_t max_path [ margin(path) - sum_{e on path} lambda_e ]
                  + sum_k max_cell [ sum_{e agrees with cell} lambda_e - mu cost(cell) ] + mu B.

A limit on the number of changes is relaxed as the budget is, by a multiplier `nu`.

With no multipliers this is the sum of each tree's best reachable leaf, the bound that Chen and
others (2019) tighten by merging trees, and Veritas (Devos, Meert and Davis, 2021) by best-first
search. Here `L` is minimised by projected subgradient steps, with momentum and Polyak's length.
"""

import numpy as np
from numba import float32, float64, int32, int64, uint32

from standoff._core.jit import add, kernel
from standoff._families.trees.form import LARGEST_VALUE
from standoff._families.trees.grid import BUDGET_BITS, COUNT_BITS, HALF_BITS, LARGEST_MULTIPLIER
from standoff._families.trees.solve.attack import (
    candidate_changes,
    candidate_margin,
    offer_candidate,
)
from standoff._families.trees.solve.state import Search, Subproblem

# Polyak's length is multiplied by a factor, which decays after some steps that gain nothing.
_STEP_FACTOR, _PATIENCE, _DECAY = 1.5, 3, 0.7
_OVERSHOOT = 0.06 * LARGEST_VALUE  # steps aim this far under the required margin
_MOMENTUM = 0.5
_MU_WEIGHT, _LARGEST_MU = 16.0, (1 << 2 * HALF_BITS) - 1  # its weight in a step, against an edge's
_PROGRESS = 0.4  # a round must cut the gap to this share, or else branching is cheaper


@kernel
def minimise_dual(s: Search, sub: Subproblem, round_length: int) -> int:
    """Return the least bound found, and leave its multipliers and the cells' terms in place.

    It stops at once on finding a flip, since the budget has then shrunk.
    """
    dual, mu, depth, budget = s.dual, s.stack.budget_multiplier, sub.depth, s.query.budget
    edges, dual.total_flow = 2 * sub.splits, 0.0
    for e in range(edges):
        dual.direction[e] = dual.flow[e] = 0
    if sub.spare == 0 or edges == 0:
        mu[depth] = 0
    nu, most = s.stack.count_multiplier, s.grid.max_changes
    if sub.spare_changes == 0 or edges == 0:
        nu[depth] = 0
    best, last_round, factor, idle = 1 << 62, 1 << 62, _STEP_FACTOR, 0
    best_mu, best_nu, mu_direction, nu_direction = 0, 0, 0.0, 0.0
    for iteration in range(64 * round_length):
        bound = _lagrangian(s, sub)
        if bound < sub.required:
            return bound
        if (
            dual.cost <= sub.spare
            and dual.changes <= most
            and candidate_margin(s, sub) >= sub.required
        ):
            offer_candidate(s, sub)
            if s.query.budget < budget:
                return bound
        idle += 1
        if bound < best:
            best, best_mu, best_nu, idle = bound, mu[depth], nu[depth], 0
            _copy(sub.multiplier, dual.best_multiplier, edges)
        elif idle >= _PATIENCE:
            factor, idle = factor * _DECAY, 0
        _fill_subgradient(s, sub, float32(1 + iteration))
        if iteration % round_length == 0:
            if best - sub.required > _PROGRESS * (last_round - sub.required):
                if bound == best:
                    return bound
                break
            last_round = best
        square = _update_direction(s, sub, float32(_MOMENTUM))
        mu_direction = _MOMENTUM * mu_direction + (1 - dual.cost / sub.spare if sub.spare else 0.0)
        if mu[depth] == 0:
            mu_direction = min(mu_direction, 0.0)
        if sub.spare_changes:
            nu_direction = _MOMENTUM * nu_direction + (most - dual.changes) / sub.spare_changes
            nu_direction = min(nu_direction, 0.0) if nu[depth] == 0 else nu_direction
        square += _MU_WEIGHT * (mu_direction**2 + nu_direction**2)
        if square == 0:
            break
        length = factor * (bound - sub.required + _OVERSHOOT) / square
        _projected_step(s, sub, float32(length))
        if sub.spare:
            step = length * _MU_WEIGHT * mu_direction * (1 << BUDGET_BITS) / sub.spare
            mu[depth] = int64(min(max(mu[depth] - step, 0.0), _LARGEST_MU))
        if sub.spare_changes:
            step = length * _MU_WEIGHT * nu_direction / (sub.spare_changes << COUNT_BITS)
            nu[depth] = int64(min(max(nu[depth] - step, 0.0), LARGEST_MULTIPLIER))
    mu[depth], nu[depth] = best_mu, best_nu
    _copy(dual.best_multiplier, sub.multiplier, edges)
    return _lagrangian(s, sub)


@kernel
def _copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for e in range(count):
        target[e] = source[e]


@kernel
def _lagrangian(s: Search, sub: Subproblem) -> int:
    """Return `L`: the trees from the leaves up, then the columns by prefix sums over their cells.

    The columns' best cells become the primal candidate.
    """
    subtree, term, goes_right = s.dual.subtree_term, s.dual.cell_term, s.dual.goes_right
    multiplier, parent_slot, first_break = sub.multiplier, sub.parent_slot, sub.first_break
    costs, starts = sub.int_cost, sub.starts
    mu, total = s.stack.budget_multiplier[sub.depth], s.stack.constant[sub.depth]
    s.work += sub.splits + starts[sub.columns] + 4 * sub.trees + 20
    for c in range(starts[sub.columns]):
        term[c] = 0
    for back in range(sub.splits):
        i = uint32(sub.splits - 1 - back)
        left, right = uint32(2 * i), uint32(2 * i + 1)
        by_left, by_right = subtree[left] - multiplier[left], subtree[right] - multiplier[right]
        goes_right[i], subtree[parent_slot[i]] = by_right > by_left, max(by_left, by_right)
        term[first_break[i]] += int64(multiplier[right]) - multiplier[left]
        total += multiplier[left]
    for j in range(sub.extra_starts[sub.splits]):
        edge = sub.extra_edge[j]
        term[sub.extra_break[j]] += int64(multiplier[edge]) - multiplier[edge ^ 1]
    for t in range(sub.trees):
        total += subtree[sub.root_slot + t]
    nu = s.stack.count_multiplier[sub.depth] << COUNT_BITS
    for j in range(sub.columns if nu else 0):
        charged = 0
        for c in range(starts[j], starts[j + 1]):
            charge = nu * s.row.changes[sub.cheapest[c]]
            term[c], charged = term[c] - charge + charged, charge
    cost = 0
    for j in range(sub.columns):
        running, best = 0, -(1 << 62)
        pick = starts[j]
        for c in range(starts[j], starts[j + 1]):
            running += term[c]
            own = term[c] = running - (mu * costs[c] >> BUDGET_BITS)
            # Of two cells with equal terms, the cheaper makes the better witness.
            own = (own << 5) - (costs[c] >> (BUDGET_BITS - 5))
            pick, best = c if own > best else pick, max(own, best)
        s.primal.sub_cells[sub.grid_column[j]] = pick
        total, cost = total + term[pick], cost + costs[pick]
    s.dual.cost = cost if sub.spare else 0
    if s.grid.max_changes:
        s.dual.changes = candidate_changes(s, sub)
        total += nu * (s.grid.max_changes - s.stack.changes[sub.depth])
    # The checker may round `mu * cost` otherwise, by one in each column.
    return total + (mu * sub.spare >> BUDGET_BITS) + (mu > 0) * (s.root.columns + 2)


@kernel
def _fill_subgradient(s: Search, sub: Subproblem, weight: float) -> None:
    """An edge's entry is 1 if its column's cell agrees with it, less 1 if its tree takes it."""
    gradient, goes_right, cells = s.dual.subgradient, s.dual.goes_right, s.primal.sub_cells
    column, first_break, child = sub.column, sub.first_break, sub.child
    for i in range(sub.splits):
        right = cells[column[i]] >= first_break[i]
        gradient[2 * i], gradient[2 * i + 1] = not right, right
    for j in range(sub.extra_starts[sub.splits]):
        edge = sub.extra_edge[j]
        passed = cells[column[edge >> 1]] >= sub.extra_break[j]
        gradient[edge] ^= passed
        gradient[edge ^ 1] ^= passed
    for t in range(sub.trees):
        node = child[sub.root_slot + t]
        while node >= 0:
            taken = uint32(2 * node + goes_right[uint32(node)])
            gradient[taken] -= 1
            s.dual.flow[taken] += weight
            node = child[taken]
    s.dual.total_flow += weight


@kernel
def _update_direction(s: Search, sub: Subproblem, momentum: float) -> float:
    """Blend the subgradient into the direction, and return its squared length."""
    direction, gradient, multiplier = s.dual.direction, s.dual.subgradient, sub.multiplier
    square = zero = float32(0)
    for e in range(2 * sub.splits):
        own = momentum * direction[e] + float32(gradient[e])
        own = zero if (multiplier[e] == 0) & (own > zero) else own
        direction[e], square = own, add(square, own * own)
    return float64(square)


@kernel
def _projected_step(s: Search, sub: Subproblem, length: float) -> None:
    direction, multiplier = s.dual.direction, sub.multiplier
    zero, largest = float32(0), float32(LARGEST_MULTIPLIER)
    for e in range(2 * sub.splits):
        own = float32(multiplier[e]) - length * direction[e]
        own = own if own > zero else zero
        multiplier[e] = int32(own if own < largest else largest)
