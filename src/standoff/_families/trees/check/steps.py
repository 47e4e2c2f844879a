"""The steps of a proof for a tree ensemble. Any tolls give a true bound, so none is trusted."""

import numpy as np
from numba import int64

from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to, struct
from standoff._domains.rules import LINF
from standoff._families.trees.grid import (
    BARRED,
    BUDGET_BITS,
    CLOSE,
    LARGEST_TOLL,
    RATE_BITS,
    SPLIT,
    TRIM,
    Grid,
    budget_under,
    fill_costs,
    gain_at,
    gain_needed,
    steps_of,
)

_ALIVE = 1 << 30  # in place of the depth at which a cell was ruled out
_NOTHING = -(1 << 62)
_FAILED = -1


@struct
class Replay:
    grid: Grid
    halt: np.ndarray
    targeted: bool
    costs: np.ndarray
    missing: np.ndarray
    steps: np.ndarray
    died: np.ndarray
    extra: np.ndarray  # steps beyond the column's least, or BARRED
    before: np.ndarray  # the least of those among the column's earlier cells
    onward: np.ndarray
    worth: np.ndarray
    best: np.ndarray
    paid: np.ndarray
    toll: np.ndarray
    path: np.ndarray
    branches: np.ndarray  # where each open SPLIT stands in the proof, or ~that on its second part
    budget: int = 0
    room: int = 0
    sample: int = 0  # the gain of one leaf from each tree
    bits: int = 0  # every other gain differs from it by a multiple of the lowest of these


@entry
def refutes(
    replay: Replay,
    row: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    label: int,
    rival: int,
    cost: float,
    unit: float,
    proof: np.ndarray,
    at: int,
) -> int:
    """Follow from `at` the proof that the rival cannot win under `cost`. Return its end, or -1."""
    r, depth = pointer_to(replay), 0
    fill_costs(r.grid, row, low, high, r.costs, r.missing)
    bits = 0
    for c in range(len(r.costs)):
        r.steps[c], r.died[c] = steps_of(r.costs[c], unit, cost), _ALIVE
        bits |= r.steps[c] % BARRED
    r.budget = budget_under(cost, unit, bits)
    while at + 5 <= len(proof) and not r.halt[0]:
        kind, holder, count = proof[at], int64(proof[at + 1]), int64(proof[at + 4])
        if kind == SPLIT:
            if depth == len(r.branches) or not 0 <= proof[at + 1] < len(r.missing):
                return _FAILED
            r.branches[depth], depth = at, depth + 1
            _keep_part(r, proof[at:], proof[at + 4] != 0, depth)
            at += 5
            continue
        # A target has to beat every class. Any other rival only has to beat the label.
        matters = holder == label or (
            r.targeted and holder != rival and 0 <= holder < len(r.grid.base)
        )
        end = at + 5 + 2 * count
        if not (kind in (TRIM, CLOSE) and matters and at + 5 <= end <= len(proof)):
            return _FAILED
        rate = (int64(proof[at + 2]) << RATE_BITS) + proof[at + 3]
        if not (0 <= rate < 1 << 2 * RATE_BITS and _are_tolls(r, proof[at + 5 : end])):
            return _FAILED
        spare, at = _spare_gain(r, proof[at + 5 : end], rate, rival, holder), end
        if kind == TRIM:
            _trim(r, spare, depth)
            continue
        if spare >= 0:
            return _FAILED
        while depth > 0 and r.branches[depth - 1] < 0:
            depth -= 1
        if depth == 0:
            return at
        branch = r.branches[depth - 1]
        r.branches[depth - 1] = ~branch
        _keep_part(r, proof[branch:], proof[branch + 4] == 0, depth)
    return _FAILED


@kernel
def _keep_part(r: Replay, step: np.ndarray, inside: bool, depth: int) -> None:
    """Go back to the box that was split, and keep the cells inside a range, or those outside."""
    k, died = step[1], r.died
    for c in range(len(died)):
        died[c] = _ALIVE if died[c] >= depth else died[c]
    for c in range(r.grid.cell_starts[k], r.grid.cell_starts[k + 1]):
        if (step[2] <= c < step[3]) != inside:
            died[c] = min(died[c], depth)


@kernel
def _are_tolls(r: Replay, pairs: np.ndarray) -> bool:
    """Say whether these are edges, in any order, each with a toll that cannot overflow a sum."""
    for j in range(0, len(pairs), 2):
        if not (0 <= pairs[j] < len(r.toll) and 0 <= pairs[j + 1] <= LARGEST_TOLL):
            return False
    return len(pairs) < 1 << 30


@kernel
def _trim(r: Replay, spare: int, depth: int) -> None:
    for k in range(len(r.best)):
        for c in range(r.grid.cell_starts[k], r.grid.cell_starts[k + 1]):
            if spare < 0 or r.extra[c] == BARRED or r.best[k] - r.worth[c] > spare:
                r.died[c] = min(r.died[c], depth)


@kernel
def _spare_gain(r: Replay, pairs: np.ndarray, rate: int, rival: int, holder: int) -> int:
    """Return the bound on the gain in the box, less the gain needed."""
    if not _measure_box(r):
        return _NOTHING
    for j in range(0, len(pairs), 2):
        r.toll[pairs[j]] += pairs[j + 1]
    bound = _earnings(r, pairs, rate) + (rate * r.room >> BUDGET_BITS) + (rate > 0)
    r.sample = r.bits = 0
    for tree in range(len(r.grid.roots)):
        bound += _best_leaf(r, tree, rival, holder)
    for j in range(0, len(pairs), 2):
        r.toll[pairs[j]] = 0
    needed = gain_needed(r.grid, rival, holder) - r.grid.slack
    if r.bits == 0:
        return bound - needed if r.sample >= needed else _NOTHING
    return bound - needed - (r.sample - needed) % (r.bits & -r.bits)


@kernel
def _measure_box(r: Replay) -> bool:
    """Find the steps that each cell takes beyond its column's least. Say if any point is left."""
    starts, adds, spent = r.grid.cell_starts, r.grid.norm != LINF, 0
    for k in range(len(r.best)):
        least = BARRED
        for c in range(starts[k], starts[k + 1]):
            least = min(least, r.steps[c] if r.died[c] == _ALIVE else BARRED)
        r.best[k], spent = least * adds, spent + least * adds
        if least > r.budget or spent > r.budget:
            return False
    r.room = (r.budget - spent) * adds
    for k in range(len(r.best)):
        least = BARRED
        for c in range(starts[k], starts[k + 1]):
            extra = r.steps[c] - r.best[k]
            within = r.died[c] == _ALIVE and extra <= r.budget - spent
            r.extra[c], r.before[c] = extra * adds if within else BARRED, least
            least = min(least, r.extra[c])
        least = BARRED
        for c in range(starts[k + 1] - 1, starts[k] - 1, -1):
            least = r.onward[c] = min(least, r.extra[c])
    return True


@kernel
def _earnings(r: Replay, pairs: np.ndarray, rate: int) -> int:
    """Return the most that the columns earn: tolls of the edges that agree, less their price."""
    grid, worth, total = r.grid, r.worth, 0
    for c in range(len(worth)):
        worth[c] = 0
    for j in range(0, len(pairs), 2):
        split, right, toll = pairs[j] >> 1, pairs[j] & 1, int64(pairs[j + 1])
        if r.missing[grid.column[split]]:
            total += toll
            continue
        total, change = total + toll * (1 - right), toll * (2 * right - 1)
        for place in range(grid.toggle_starts[split], grid.toggle_starts[split + 1]):
            worth[grid.toggles[place]] += change
            change = -change
    for k in range(len(r.best)):
        earned, best = 0, _NOTHING
        for c in range(grid.cell_starts[k], grid.cell_starts[k + 1]):
            earned += worth[c]
            if r.extra[c] != BARRED:
                worth[c] = earned - (rate * r.extra[c] >> BUDGET_BITS)
                best = max(best, worth[c])
        r.best[k], total = best, total + best
    return total


@kernel
def _best_leaf(r: Replay, tree: int, rival: int, holder: int) -> int:
    """Return the best gain less tolls, among the leaves whose paths fit the box and the budget."""
    grid, path, best, sample = r.grid, r.path, _NOTHING, _NOTHING
    # An entry is a node, with the tolls and the room on the way to it, and a payment to record.
    # One with no room only puts a payment back.
    depth = _push(path, 0, grid.roots[tree], 0, r.room, 0, r.paid[0])
    while depth:
        depth -= 1
        node, tolls, room = path[depth, 0], path[depth, 1], path[depth, 2]
        r.paid[path[depth, 3]] = path[depth, 4]
        if room >= 0 and node < 0:
            gain = gain_at(grid, tree, ~node, rival, holder) + grid.doubt[~node]
            best, sample = max(best, gain - tolls), gain if sample == _NOTHING else sample
            r.bits |= gain - sample
        elif room >= 0:
            k = grid.column[node]
            paid, sides = r.paid[k], _steps_to_sides(r, node)
            depth = _push(path, depth, 0, 0, -1, k, paid)
            for side in range(2):
                edge, due = 2 * node + side, max(sides[side], paid)
                if due - paid <= room:
                    child, left = grid.children[edge], room - due + paid
                    depth = _push(path, depth, child, tolls + r.toll[edge], left, k, due)
    r.sample += sample
    return best


@kernel
def _push(path: np.ndarray, depth: int, node: int, tolls: int, room: int, k: int, paid: int) -> int:
    path[depth, 0], path[depth, 1], path[depth, 2] = node, tolls, room
    path[depth, 3], path[depth, 4] = k, paid
    return depth + 1


@kernel
def _steps_to_sides(r: Replay, split: int) -> tuple[int, int]:
    grid = r.grid
    if r.missing[grid.column[split]]:
        return (BARRED, 0) if grid.missing_right[split] else (0, BARRED)
    toggles = grid.toggles[grid.toggle_starts[split] : grid.toggle_starts[split + 1]]
    passed, ahead = r.before[toggles[0]], BARRED
    for j in range(1, len(toggles)):
        for c in range(toggles[j - 1], toggles[j]):
            ahead = min(ahead, r.extra[c])
        passed, ahead = ahead, passed
    ahead = min(ahead, r.onward[toggles[-1]])
    return (passed, ahead) if len(toggles) % 2 else (ahead, passed)
