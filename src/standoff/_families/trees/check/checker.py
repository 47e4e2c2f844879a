"""Replays a branch-and-bound certificate on the whole ensemble, in exact integer arithmetic.

For each target class, the weights give a unit of cost and the steps a depth-first tree of boxes:

    BRANCH  column, first cell, end cell, whether the part inside that range comes first
    FIX     competitor, the two halves of mu, a count, and that many pairs (edge, lambda)
    PRUNE   the same

By weak duality, any multipliers `lambda, mu >= 0` bound the margin within the box and the budget:

    sum over trees    max over paths  [ leaf margin - sum of lambda on the path ]
  + sum over columns  max over cells  [ sum of lambda on the edges that it takes - mu * its cost ]
  + mu * budget.

A pair whose edge is one past the last gives the multiplier on `max_changes`, a second such budget.

So none is trusted. PRUNE must bring this under the required margin. FIX removes each cell whose
reduced cost would. Unlike the solver, the checker never simplifies a tree or merges cells.
"""

import math

import numpy as np
from numba import int64

from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to, read_only, struct
from standoff._core.workers import Workers
from standoff._domains.rules import LINF, Rules
from standoff._families.trees.form import TreeEnsemble
from standoff._families.trees.grid import (
    BRANCH,
    BUDGET_BITS,
    COUNT_BITS,
    FIX,
    HALF_BITS,
    LARGEST_MULTIPLIER,
    PRUNE,
    UNREACHABLE,
    Grid,
    Inputs,
    base_scores,
    budget_under,
    cost_of,
    fill_costs,
    grid_of,
    inputs_of,
    integer_cost,
    leaf_margin,
    line_of,
    required_margin,
)
from standoff._search.certificates import Proof
from standoff._search.task import UNKNOWN, Task

_IN_BOX = 1 << 30  # in place of the depth at which a cell was excluded
_MINUS_INFINITY = -(1 << 62)
_FAILED = -1


@struct
class Replay:
    """One thread's working memory."""

    grid: Grid
    halt: np.ndarray
    targeted: bool
    base: np.ndarray  # by class: the row's base score
    # By cell.
    costs: np.ndarray
    changes: np.ndarray  # it counts against `max_changes`
    int_costs: np.ndarray
    excluded_at: np.ndarray
    extra: np.ndarray  # its integer cost beyond the column's least, or UNREACHABLE
    least_before: np.ndarray  # the least `extra` among the column's earlier cells
    least_from: np.ndarray  # and among the rest
    cell_term: np.ndarray  # of the Lagrangian
    # By column.
    missing: np.ndarray
    best: np.ndarray
    may_stay: np.ndarray  # it has a cell in the box that is no change
    paid: np.ndarray  # by the path that is being walked
    multiplier: np.ndarray  # by edge
    walk: np.ndarray  # the stack of a walk over one tree
    branches: np.ndarray  # where each open BRANCH stands in the proof, or ~that on its second part
    budget: int = 0
    spare: int = 0  # the budget, less what every point of the box costs
    sample: int = 0  # the margin of one leaf from each tree
    bits: int = 0  # every other margin differs from it by a multiple of the lowest of these


class TreesChecker:
    def __init__(self, form: TreeEnsemble, rules: Rules, workers: Workers) -> None:
        self.form, self.grid, self.workers = form, grid_of(form, rules), workers

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        bases, inputs = base_scores(self.form, task), inputs_of(task)

        def part(rows: slice) -> list[bool]:
            replay, holds = self.replay(task), []
            for k in range(rows.start, rows.stop):
                replay.base[:] = bases[min(k, len(bases) - 1)]
                _load_costs(replay, inputs, k)
                radius = cost_of(lower[k], task.norm)
                holds.append(self.proves(replay, task, k, radius, proofs[k]))
            return holds

        return np.concatenate(self.workers.map(part, self.workers.slices(len(lower), 64)))

    def replay(self, task: Task) -> Replay:
        grid = self.grid
        cells, columns = len(grid.low), len(grid.cut_error)
        return Replay(
            grid=grid,
            halt=self.workers.halt,
            targeted=bool(task.target != UNKNOWN),
            base=np.empty(len(grid.base), np.int64),
            costs=np.empty(cells),
            changes=np.empty(cells, np.bool_),
            may_stay=np.empty(columns, np.bool_),
            int_costs=np.empty(cells, np.int64),
            excluded_at=np.empty(cells, np.int64),
            extra=np.empty(cells, np.int64),
            least_before=np.empty(cells, np.int64),
            least_from=np.empty(cells, np.int64),
            cell_term=np.empty(cells, np.int64),
            missing=np.empty(columns, np.bool_),
            best=np.empty(columns, np.int64),
            paid=np.zeros(columns, np.int64),
            multiplier=np.zeros(len(grid.children) + 1, np.int64),
            walk=np.empty((2 * len(grid.column) + 2, 5), np.int64),
            branches=np.empty(1 << 14, np.int64),
        )

    def proves(self, replay: Replay, task: Task, row: int, radius: float, proof: Proof) -> bool:
        """Say whether no flip costs less than the radius, by the costs that are in the replay."""
        steps, units = read_only(proof[0], np.int32), proof[1].tolist()
        label, at = int(task.labels[row]), 0
        if len(units) != len(self.grid.base) or not radius > 0:
            return False
        for target, unit in enumerate(units):
            if target == label or task.target not in (UNKNOWN, target):
                continue
            exact = unit == np.inf or (math.frexp(unit)[0] == 0.5 and 1e-300 < unit < 1e295)
            if not (exact and radius <= unit * (1 << BUDGET_BITS)):
                return False
            if (at := _refutes(replay, label, target, radius, unit, steps, at)) < 0:
                return False
        return at == len(steps)


@entry
def _load_costs(replay: Replay, inputs: Inputs, row: int) -> None:
    r, low, high = (
        pointer_to(replay),
        inputs.low[line_of(inputs.low, row)],
        inputs.high[line_of(inputs.high, row)],
    )
    fill_costs(r.grid, pointer_to(inputs), row, low, high, r.costs, r.missing)
    for c in range(len(r.costs)):
        r.changes[c] = r.costs[c] > 0


@entry
def _refutes(
    replay: Replay,
    label: int,
    target: int,
    radius: float,
    unit: float,
    proof: np.ndarray,
    at: int,
) -> int:
    """Follow from `at` the proof that the target cannot win in a radius. Return its end, or -1."""
    r, depth = pointer_to(replay), 0
    bits = 0
    for c in range(len(r.costs)):
        r.int_costs[c], r.excluded_at[c] = integer_cost(r.costs[c], unit, radius), _IN_BOX
        bits |= r.int_costs[c] % UNREACHABLE
    r.budget = budget_under(radius, unit, bits)
    while at + 5 <= len(proof) and not r.halt[0]:
        kind, competitor, count = proof[at], int64(proof[at + 1]), int64(proof[at + 4])
        if kind == BRANCH:
            if depth == len(r.branches) or not 0 <= proof[at + 1] < len(r.missing):
                return _FAILED
            r.branches[depth], depth = at, depth + 1
            _enter_part(r, proof[at:], proof[at + 4] != 0, depth)
            at += 5
            continue
        # A targeted attack has to beat every class. An untargeted one only has to beat the label.
        must_be_beaten = competitor == label or (
            r.targeted and competitor != target and 0 <= competitor < len(r.grid.base)
        )
        end = at + 5 + 2 * count
        if not (kind in (FIX, PRUNE) and must_be_beaten and at + 5 <= end <= len(proof)):
            return _FAILED
        mu = (int64(proof[at + 2]) << HALF_BITS) + proof[at + 3]
        if not (0 <= mu < 1 << 2 * HALF_BITS and _are_multipliers(r, proof[at + 5 : end])):
            return _FAILED
        gap, at = _gap(r, proof[at + 5 : end], mu, target, competitor), end
        if kind == FIX:
            _fix_by_reduced_cost(r, gap, depth)
            continue
        if gap >= 0:
            return _FAILED
        while depth > 0 and r.branches[depth - 1] < 0:
            depth -= 1
        if depth == 0:
            return at
        branch = r.branches[depth - 1]
        r.branches[depth - 1] = ~branch
        _enter_part(r, proof[branch:], proof[branch + 4] == 0, depth)
    return _FAILED


@kernel
def _enter_part(r: Replay, branch: np.ndarray, inside: bool, depth: int) -> None:
    """Go back to the box that branched, and keep the cells inside a range, or those outside."""
    k, excluded_at = branch[1], r.excluded_at
    for c in range(len(excluded_at)):
        excluded_at[c] = _IN_BOX if excluded_at[c] >= depth else excluded_at[c]
    for c in range(r.grid.cell_starts[k], r.grid.cell_starts[k + 1]):
        if (branch[2] <= c < branch[3]) != inside:
            excluded_at[c] = min(excluded_at[c], depth)


@kernel
def _are_multipliers(r: Replay, pairs: np.ndarray) -> bool:
    """Say whether these are edges, in any order, with multipliers that cannot overflow a sum."""
    known = len(r.grid.children) + (r.grid.max_changes > 0)
    for j in range(0, len(pairs), 2):
        known = len(r.grid.children) if j and pairs[j - 2] == len(r.grid.children) else known
        if not (0 <= pairs[j] < known and 0 <= pairs[j + 1] <= LARGEST_MULTIPLIER):
            return False
    return len(pairs) < 1 << 30


@kernel
def _fix_by_reduced_cost(r: Replay, gap: int, depth: int) -> None:
    for k in range(len(r.best)):
        for c in range(r.grid.cell_starts[k], r.grid.cell_starts[k + 1]):
            if gap < 0 or r.extra[c] == UNREACHABLE or r.best[k] - r.cell_term[c] > gap:
                r.excluded_at[c] = min(r.excluded_at[c], depth)


@kernel
def _gap(r: Replay, pairs: np.ndarray, mu: int, target: int, competitor: int) -> int:
    """Return the dual bound on the margin, less the least sufficient margin that leaves sum to."""
    spare_changes = _spare_changes(r) if r.grid.max_changes else 1
    if spare_changes < 0 or not _propagate_budget(r, spare_changes == 0):
        return _MINUS_INFINITY
    for j in range(0, len(pairs), 2):
        r.multiplier[pairs[j]] += pairs[j + 1]
    bound = _column_terms(r, pairs, mu) + (mu * r.spare >> BUDGET_BITS) + (mu > 0)
    r.sample = r.bits = 0
    for tree in range(len(r.grid.roots)):
        bound += _tree_term(r, tree, target, competitor)
    for j in range(0, len(pairs), 2):
        r.multiplier[pairs[j]] = 0
    required = required_margin(r.base, target, competitor) - r.grid.sum_error
    if r.bits == 0:
        return bound - required if r.sample >= required else _MINUS_INFINITY
    return bound - required - (r.sample - required) % (r.bits & -r.bits)


@kernel
def _spare_changes(r: Replay) -> int:
    """Return `max_changes`, less the columns that change at every point of the box."""
    spare = r.grid.max_changes
    for k in range(len(r.best)):
        r.may_stay[k] = False
        for c in range(r.grid.cell_starts[k], r.grid.cell_starts[k + 1]):
            is_in = r.excluded_at[c] == _IN_BOX and r.int_costs[c] != UNREACHABLE
            r.may_stay[k] |= is_in and not r.changes[c]
        spare -= not r.may_stay[k]
    return spare


@kernel
def _propagate_budget(r: Replay, must_stay: bool) -> bool:
    """Find each cell's cost beyond its column's least. Say if the box has a point in the budget.

    With `must_stay`, no column changes that need not.
    """
    starts, additive, spent = r.grid.cell_starts, r.grid.norm != LINF, 0
    for k in range(len(r.best)):
        least = UNREACHABLE
        for c in range(starts[k], starts[k + 1]):
            least = min(least, r.int_costs[c] if r.excluded_at[c] == _IN_BOX else UNREACHABLE)
        r.best[k], spent = least * additive, spent + least * additive
        if least > r.budget or spent > r.budget:
            return False
    r.spare = (r.budget - spent) * additive
    for k in range(len(r.best)):
        least = UNREACHABLE
        for c in range(starts[k], starts[k + 1]):
            extra = r.int_costs[c] - r.best[k]
            within = r.excluded_at[c] == _IN_BOX and extra <= r.budget - spent
            within &= not (must_stay and r.may_stay[k] and r.changes[c])
            r.extra[c], r.least_before[c] = extra * additive if within else UNREACHABLE, least
            least = min(least, r.extra[c])
        least = UNREACHABLE
        for c in range(starts[k + 1] - 1, starts[k] - 1, -1):
            least = r.least_from[c] = min(least, r.extra[c])
    return True


@kernel
def _column_terms(r: Replay, pairs: np.ndarray, mu: int) -> int:
    """Return the sum of the columns' maxima. Their terms are first written as differences."""
    grid, term, nu = r.grid, r.cell_term, r.multiplier[-1] << COUNT_BITS
    total = nu * grid.max_changes
    for c in range(len(term)):
        term[c] = 0
    for j in range(0, len(pairs), 2):
        split, right, multiplier = pairs[j] >> 1, pairs[j] & 1, int64(pairs[j + 1])
        if split == len(grid.column):
            continue
        if r.missing[grid.column[split]]:
            total += multiplier
            continue
        total, jump = total + multiplier * (1 - right), multiplier * (2 * right - 1)
        for place in range(grid.break_starts[split], grid.break_starts[split + 1]):
            term[grid.breakpoints[place]] += jump
            jump = -jump
    for k in range(len(r.best)):
        running, best = 0, _MINUS_INFINITY
        for c in range(grid.cell_starts[k], grid.cell_starts[k + 1]):
            running += term[c]
            if r.extra[c] != UNREACHABLE:
                term[c] = running - (mu * r.extra[c] >> BUDGET_BITS) - nu * r.changes[c]
                best = max(best, term[c])
        r.best[k], total = best, total + best
    return total


@kernel
def _tree_term(r: Replay, tree: int, target: int, competitor: int) -> int:
    """Return one tree's maximum, among the paths that fit the box and the budget."""
    grid, walk, best, sample = r.grid, r.walk, _MINUS_INFINITY, _MINUS_INFINITY
    # An entry is a node, the multipliers and the spare budget on the way to it, and what the path
    # has paid in one column. One with a negative budget only restores that payment.
    depth = _push(walk, 0, grid.roots[tree], 0, r.spare, 0, r.paid[0])
    while depth:
        depth -= 1
        node, total, spare = walk[depth, 0], walk[depth, 1], walk[depth, 2]
        r.paid[walk[depth, 3]] = walk[depth, 4]
        if spare >= 0 and node < 0:
            margin = leaf_margin(grid, tree, ~node, target, competitor) + grid.leaf_error[~node]
            best = max(best, margin - total)
            sample = margin if sample == _MINUS_INFINITY else sample
            r.bits |= margin - sample
        elif spare >= 0:
            k = grid.column[node]
            paid, sides = r.paid[k], _costs_of_sides(r, node)
            depth = _push(walk, depth, 0, 0, -1, k, paid)
            for side in range(2):
                edge, due = 2 * node + side, max(sides[side], paid)
                if due - paid <= spare:
                    child, rest = grid.children[edge], spare - due + paid
                    depth = _push(walk, depth, child, total + r.multiplier[edge], rest, k, due)
    r.sample += sample
    return best


@kernel
def _push(walk: np.ndarray, at: int, node: int, total: int, spare: int, k: int, paid: int) -> int:
    walk[at, 0], walk[at, 1], walk[at, 2], walk[at, 3], walk[at, 4] = node, total, spare, k, paid
    return at + 1


@kernel
def _costs_of_sides(r: Replay, split: int) -> tuple[int, int]:
    """Return the least extra cost of a cell that goes left at a split, and of one going right."""
    grid = r.grid
    if r.missing[grid.column[split]]:
        return (UNREACHABLE, 0) if grid.missing_right[split] else (0, UNREACHABLE)
    breakpoints = grid.breakpoints[grid.break_starts[split] : grid.break_starts[split + 1]]
    passed, ahead = r.least_before[breakpoints[0]], UNREACHABLE
    for j in range(1, len(breakpoints)):
        for c in range(breakpoints[j - 1], breakpoints[j]):
            ahead = min(ahead, r.extra[c])
        passed, ahead = ahead, passed
    ahead = min(ahead, r.least_from[breakpoints[-1]])
    return (passed, ahead) if len(breakpoints) % 2 else (ahead, passed)
