"""Presolve: from a subproblem to its child, which is the same ensemble in a smaller box.

The budget is propagated to the cells, the trees are copied without the subtrees that are out of
reach (as Veritas prunes them to a box), and cells that no remaining split separates are merged.
So the work of a bound shrinks with the box. For a single tree, this walk does nearly everything.
"""

from numba import int64, uint32

from standoff._core.jit import kernel
from standoff._domains.rules import LINF
from standoff._families.trees.form import EVERY_CLASS
from standoff._families.trees.grid import leaf_margin, required_margin
from standoff._families.trees.solve.state import (
    CLOSED,
    EXCLUDED,
    OPEN,
    OUT_OF_MEMORY,
    Search,
    Subproblem,
    arena_words,
    load,
)


@kernel
def make_child(s: Search, depth: int) -> int:
    """Make `s.sub` the part of the subproblem at `depth` that its branch names, within budget."""
    stack, parent, sub, new = s.stack, s.root, s.sub, depth + 1
    if depth > 0:
        parent = s.parent
        load(s, parent, depth)
    cells, extras = int64(parent.starts[parent.columns]), int64(parent.extra_starts[parent.splits])
    end = stack.end[depth] + arena_words(parent.splits, extras, cells, parent.columns, s.root.trees)
    if new == len(stack.start) or end > len(s.arena):
        return OUT_OF_MEMORY
    s.work += 4 * cells + 200
    _apply_branch(s, parent)
    if s.grid.max_changes and not _propagate_count(s, parent):
        return CLOSED
    stack.spent[new] = _propagate_budget(s, parent)
    if stack.spent[new] > s.query.budget:
        return CLOSED
    stack.start[new], stack.end[new] = stack.end[depth], end
    stack.max_splits[new], stack.max_extras[new] = parent.splits, extras
    stack.max_cells[new], stack.max_columns[new] = cells, parent.columns
    stack.budget_multiplier[new] = stack.budget_multiplier[depth]
    stack.count_multiplier[new], stack.changes[new] = (
        stack.count_multiplier[depth],
        stack.changes[depth],
    )
    stack.competitor[new] = s.query.competitor
    stack.low[new] = stack.high[new] = stack.inside[new] = stack.pending[new] = 0
    load(s, sub, new)
    _copy_trees(s, parent, sub)
    _merge_cells(s, parent, sub)
    _renumber_breakpoints(s, parent, sub)
    stack.splits[new], stack.trees[new], stack.columns[new] = sub.splits, sub.trees, sub.columns
    sub.required = _attainable_margin(s, sub)
    return OPEN


@kernel
def _apply_branch(s: Search, parent: Subproblem) -> None:
    stack, costs, inherited, depth = s.stack, s.presolve.int_cost, parent.int_cost, parent.depth
    for c in range(parent.starts[parent.columns]):
        costs[c] = inherited[c]
    low, high, j = stack.low[depth], stack.high[depth], stack.branch_column[depth]
    if high > low:
        for c in range(parent.starts[j], parent.starts[j + 1]):
            if (low <= c < high) != (stack.inside[depth] != 0):
                costs[c] = EXCLUDED


@kernel
def _propagate_count(s: Search, parent: Subproblem) -> bool:
    """Say if the changes that the box forces are allowed. If no more are, exclude all others."""
    costs, changes, starts = s.presolve.int_cost, s.row.changes, parent.starts
    spare = s.grid.max_changes - s.stack.changes[parent.depth]
    for turn in range(2):
        for j in range(parent.columns if turn == 0 or spare == 0 else 0):
            forced = True
            for c in range(starts[j], starts[j + 1]):
                forced &= costs[c] == EXCLUDED or changes[parent.cheapest[c]]
            spare -= forced and turn == 0
            for c in range(starts[j], starts[j + 1]):
                if turn == 1 and not forced and changes[parent.cheapest[c]]:
                    costs[c] = EXCLUDED
    s.sub.spare_changes = spare
    return spare >= 0


@kernel
def _propagate_budget(s: Search, parent: Subproblem) -> int:
    """Return the cost of the box's cheapest point, and exclude the cells that are over budget."""
    p, starts, additive = s.presolve, parent.starts, s.grid.norm != LINF
    costs, least_before, least_from = p.int_cost, p.least_before, p.least_from
    spent = s.stack.spent[parent.depth]
    for j in range(parent.columns):
        least = EXCLUDED
        for c in range(starts[j], starts[j + 1]):
            least = min(least, costs[c])
        spent = spent + least if additive else max(spent, least)
        p.paid[parent.grid_column[j]] = least * additive
    s.sub.spare = (s.query.budget - spent) * additive
    limit = s.sub.spare if additive else s.query.budget
    for j in range(parent.columns):
        k, first, end = parent.grid_column[j], starts[j], starts[j + 1]
        paid, p.paid[k], least = p.paid[k], 0, EXCLUDED
        for c in range(first, end):
            extra = costs[c] - paid
            costs[c], least_before[c] = extra if extra <= limit else EXCLUDED, least
            least = min(least, extra * additive if extra <= limit else EXCLUDED)
        least = EXCLUDED
        for back in range(end - first):
            c = uint32(end - 1 - back)
            least = min(least, costs[c] if additive or costs[c] == EXCLUDED else 0)
            least_from[c] = least
    return spent


@kernel
def _copy_trees(s: Search, parent: Subproblem, sub: Subproblem) -> None:
    """A decided tree becomes a constant, unless the competitor may change, and its margin too."""
    q, constant = s.query, s.stack.constant[parent.depth]
    sub.splits = sub.trees = 0
    for t in range(parent.trees):
        tree, slot = parent.grid_tree[t], sub.root_slot + sub.trees
        output = s.grid.outputs[tree]
        if q.must_beat_all or output == EVERY_CLASS or output == q.target or output == q.competitor:
            _copy_tree(s, parent, sub, parent.root_slot + t, slot, tree)
            if sub.child[slot] < 0 and not q.must_beat_all:
                constant += sub.margin[slot]
            else:
                sub.grid_tree[sub.trees] = tree
                sub.trees += 1
    s.stack.constant[sub.depth] = constant
    s.work += 10 * sub.splits + 10 * parent.trees


@kernel
def _copy_tree(
    s: Search, parent: Subproblem, sub: Subproblem, source: int, slot: int, tree: int
) -> None:
    """Copy one tree, depth first. In each column a path pays for the dearest side that it takes.

    `first_break` holds each split's number in the parent, until `_renumber_breakpoints`.
    """
    child, margin, paid, sides = sub.child, sub.margin, s.presolve.paid, s.presolve.side_costs
    q, count, depth, spare = s.query, sub.splits, 0, sub.spare
    from_grid = parent.depth == 0 or q.must_beat_all
    while True:
        node = parent.child[uint32(source)]
        if node >= 0:
            split = uint32(node)
            k = parent.column[split]
            left, right = _costs_of_sides(s, parent, split)
            left, right = max(left - paid[k], 0), max(right - paid[k], 0)
            if max(left, right) > spare:
                source = 2 * node + (left > spare)
                continue
            child[slot], sub.parent_slot[count], sub.first_break[count] = count, slot, split
            sub.grid_split[count], sub.column[count] = parent.grid_split[split], k
            sub.multiplier[2 * count] = parent.multiplier[2 * node]  # a warm start
            sub.multiplier[2 * count + 1] = parent.multiplier[2 * node + 1]
            sides[depth, 0], sides[depth, 1] = left, right
            paid[k] += left
            source, slot, spare = 2 * node, 2 * count, spare - left
            count, depth = count + 1, depth + 1
            continue
        child[slot] = node
        if from_grid:
            own = leaf_margin(s.grid, tree, ~node, q.target, q.competitor)
            margin[slot] = own + s.row.error_sign * s.grid.leaf_error[~node]
        else:
            margin[slot] = parent.margin[uint32(source)]
        while depth > 0 and slot & 1:
            done, depth = slot >> 1, depth - 1
            paid[sub.column[done]] -= sides[depth, 1]
            spare, above = spare + sides[depth, 1], int64(sub.parent_slot[done])
            equal_leaves = (child[slot] & child[slot - 1] < 0) & (margin[slot] == margin[slot - 1])
            if equal_leaves and not q.must_beat_all:
                child[above], margin[above], count = child[slot], margin[slot], count - 1
            slot = above
        if depth == 0:
            sub.splits = count
            return
        dearer = sides[depth - 1, 1] - sides[depth - 1, 0]
        paid[sub.column[slot >> 1]] += dearer
        source, slot, spare = 2 * int64(sub.first_break[slot >> 1]) + 1, slot + 1, spare - dearer


@kernel
def _costs_of_sides(s: Search, parent: Subproblem, split: int) -> tuple[int, int]:
    """Return the least extra cost of a cell that goes left at a split, and of one going right."""
    p, start, extras = s.presolve, parent.first_break[split], parent.extra_starts
    least_before, least_from = p.least_before, p.least_from
    if parent.depth == 0 and s.row.missing[parent.column[split]]:
        return (EXCLUDED, 0) if s.grid.missing_right[split] else (0, EXCLUDED)
    passed, ahead = int64(least_before[start]), EXCLUDED
    for j in range(extras[split], extras[split + 1]):
        end = parent.extra_break[j]
        if least_before[start] == EXCLUDED:
            ahead = min(ahead, least_before[end])
        elif least_from[end] == EXCLUDED:
            ahead = min(ahead, least_from[start])
        else:
            for c in range(start, end):
                cost = p.int_cost[c]
                ahead = min(ahead, cost if s.sub.spare > 0 or cost == EXCLUDED else 0)
        passed, ahead, start = ahead, passed, end
    ahead = min(ahead, least_from[start])
    return (ahead, passed) if (extras[split + 1] - extras[split]) & 1 else (passed, ahead)


@kernel
def _merge_cells(s: Search, parent: Subproblem, sub: Subproblem) -> None:
    """Join the cells that no split separates. A column with one cell left is fixed there."""
    p, new_costs = s.presolve, sub.int_cost
    is_break, costs, merged = p.is_break, p.int_cost, p.merged
    for c in range(parent.starts[parent.columns]):
        is_break[c] = 0
    for i in range(sub.splits):
        split = sub.first_break[i]
        is_break[parent.first_break[split]] = 1
        for j in range(parent.extra_starts[split], parent.extra_starts[split + 1]):
            is_break[parent.extra_break[j]] = 1
    count, columns, exact, changes = 0, 0, s.row.costs, s.row.changes
    for j in range(parent.columns):
        first, k, opens = count, parent.grid_column[j], True
        for c in range(parent.starts[j], parent.starts[j + 1]):
            merged[c], opens = count, opens | (is_break[c] != 0)
            if costs[c] == EXCLUDED:
                continue
            if opens:
                new_costs[count], sub.earliest[count] = EXCLUDED, parent.earliest[c]
                count, opens = count + 1, False
            # Rounded costs can tie, and then a cell that is no change must stand for the rest.
            if costs[c] < new_costs[count - 1] or (
                costs[c] == new_costs[count - 1]
                and exact[parent.cheapest[c]] < exact[sub.cheapest[count - 1]]
            ):
                new_costs[count - 1], sub.cheapest[count - 1] = costs[c], parent.cheapest[c]
        if count == first + 1:
            s.primal.cells[k], count = sub.cheapest[first], first
            s.stack.changes[sub.depth] += changes[sub.cheapest[first]]
        else:
            sub.grid_column[columns], sub.starts[columns] = k, first
            p.first[k], p.end[k], columns = first, count, columns + 1
    sub.starts[columns], sub.columns = count, columns


@kernel
def _renumber_breakpoints(s: Search, parent: Subproblem, sub: Subproblem) -> None:
    merged, extra_break, count = s.presolve.merged, sub.extra_break, 0
    for i in range(sub.splits):
        split, start = sub.first_break[i], count
        first, sub.extra_starts[i] = int64(merged[parent.first_break[split]]), count
        for j in range(parent.extra_starts[split], parent.extra_starts[split + 1]):
            cell = int64(merged[parent.extra_break[j]])
            if cell == s.presolve.end[sub.column[i]]:
                break
            # Two breakpoints at one cell cancel.
            if first < 0:
                first = cell
            elif count == start and cell == first:
                first = -1
            elif count > start and cell == extra_break[count - 1]:
                count -= 1
            else:
                extra_break[count], sub.extra_edge[count] = cell, 2 * i + (count - start) % 2
                count += 1
        sub.first_break[i] = first
    sub.extra_starts[sub.splits] = count


@kernel
def _attainable_margin(s: Search, sub: Subproblem) -> int:
    """Round the required margin up to one that the leaves can sum to, and seed the relaxation.

    Where each tree casts a whole vote, the margins lie on a coarse lattice.
    """
    sample, bits = s.stack.constant[sub.depth], 0
    child, margin, subtree_term = sub.child, sub.margin, s.dual.subtree_term
    for t in range(sub.trees):
        slot = sub.root_slot + t
        subtree_term[slot] = margin[slot]
        while child[slot] >= 0:
            slot = 2 * child[slot]
        sample += margin[slot]
    leftmost = 0
    for i in range(sub.splits):
        if sub.parent_slot[i] >= sub.root_slot:
            slot = 2 * i
            while child[slot] >= 0:
                slot = 2 * child[slot]
            leftmost = int64(margin[slot])
        for slot in range(2 * i, 2 * i + 2):
            subtree_term[slot] = margin[slot]
            bits |= (margin[slot] - leftmost) * (child[slot] < 0)
    required = required_margin(s.row.base, s.query.target, s.query.competitor)
    required -= s.row.error_sign * s.grid.sum_error
    return required + ((sample - required) & ((bits & -bits) - 1)) if bits else required
