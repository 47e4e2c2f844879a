"""Replaying a linear model's certificate, whose format is in `subproblem`.

The branches must cover every case, and at each leaf the multipliers must refute the node by weak
duality. No number in the proof is trusted. The subproblem and its Lagrangian are shared with the
solver. The search, the simplex method and the closed form are not.
"""

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to, struct
from standoff._core.workers import Workers
from standoff._domains.rules import L0, LINF, Rules
from standoff._families.linear.form import LinearModel
from standoff._families.linear.lagrangian import aggregate, conjugate, set_radius, tighten_bounds
from standoff._families.linear.subproblem import (
    LEAF,
    MAX_CONSTRAINTS,
    Subproblem,
    branch,
    go_to_root,
    is_implied,
    is_target,
    load_halfspace,
    load_row,
    may_win_vote,
)
from standoff._families.linear.variables import LinearScores
from standoff._search.certificates import Proof, joined
from standoff._search.linear_gain import gains_less
from standoff._search.task import UNKNOWN, Task


class LinearChecker:
    def __init__(self, form: LinearModel, rules: Rules, workers: Workers) -> None:
        self.scores, self.workers = LinearScores(form, rules), workers

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        """Say for each row whether its proof shows that no perturbation under `lower` flips it."""
        holds = np.zeros(len(lower), np.bool_)

        def block(rows: slice) -> None:
            p = self.scores.subproblem(task.part(rows))
            steps, step_starts, weights, weight_starts = joined(proofs[rows])
            path, seen = np.empty((np.diff(step_starts).max(), 5)), np.empty(p.classes, bool)
            replay = _Replay(steps, step_starts, weights, weight_starts, path, seen)
            _replay_all(p, replay, lower[rows].copy(), holds[rows])

        self.workers.map(block, self.workers.slices(len(lower), self.scores.rows_at_once(4096)))
        return holds


@struct
class _Replay:
    steps: np.ndarray
    step_starts: np.ndarray
    weights: np.ndarray
    weight_starts: np.ndarray
    path: np.ndarray  # per depth: the step, its value, the range before it, and the children begun
    seen: np.ndarray  # per class
    step_at: int = 0
    step_end: int = 0
    weight_at: int = 0
    weight_end: int = 0


@entry
def _replay_all(problem: Subproblem, replay: _Replay, lower: np.ndarray, holds: np.ndarray) -> None:
    p, r = pointer_to(problem), pointer_to(replay)
    for row in range(len(lower)):
        load_row(p, row)
        set_radius(p, lower[row])
        r.step_at, r.step_end = r.step_starts[row], r.step_starts[row + 1]
        r.weight_at, r.weight_end = r.weight_starts[row], r.weight_starts[row + 1]
        holds[row] = _trees_hold(p, r) if r.step_at < r.step_end else _halfspaces_hold(p)


@kernel
def _halfspaces_hold(p: Subproblem) -> bool:
    go_to_root(p)
    for target in range(p.classes):
        p.target = target
        if not is_target(p, target):
            continue
        if len(p.pairs) or len(p.low) > len(p.scale):
            return False
        rhs = load_halfspace(p)
        if p.norm == L0 or p.radius == np.inf:
            if not _greatest_gains(p) < rhs:
                return False
        elif not gains_less(p.normal, rhs, p.radius, p.norm, p.tight_low, p.tight_high):
            return False
    return True


@kernel
def _greatest_gains(p: Subproblem) -> float:
    """Add up the gains of as many columns as the radius allows, each moved to its bound."""
    gains, total = p.point, 0.0
    for k in range(len(gains)):
        room = p.tight_high[k] if p.normal[k] > 0 else p.tight_low[k]
        gains[k] = p.normal[k] * room if p.normal[k] != 0 else 0.0
        total += gains[k]
    if p.max_cost >= len(gains):
        return total
    total = 0.0
    for _ in range(int(p.max_cost)):
        best = 0
        for k in range(len(gains)):
            best = k if gains[k] > gains[best] else best
        total, gains[best] = total + gains[best], 0.0
    return total


@kernel
def _trees_hold(p: Subproblem, r: _Replay) -> bool:
    for other in range(p.classes):
        r.seen[other] = False
    while r.step_at < r.step_end:
        p.target, r.step_at = r.steps[r.step_at], r.step_at + 1
        if not (0 <= p.target < p.classes and _tree_holds(p, r)):
            return False
        r.seen[p.target] = True
    missing = 0
    for other in range(p.classes):
        missing += is_target(p, other) and not r.seen[other]
    return missing == 0


@kernel
def _tree_holds(p: Subproblem, r: _Replay) -> bool:
    go_to_root(p)
    path, depth = r.path, 0
    while r.step_at < r.step_end:
        step, r.step_at = r.steps[r.step_at], r.step_at + 1
        if step > LEAF:
            at, node = step // 4, path[depth]
            if step & 2:
                if at >= len(p.winners) or p.winners[at] != UNKNOWN:
                    return False
            else:
                if at >= len(p.low) or r.weight_at == r.weight_end:
                    return False
                node[1], node[2], node[3] = r.weights[r.weight_at], p.low[at], p.high[at]
                r.weight_at += 1
                if not (abs(node[1]) < 1e300 if at < len(p.scale) else node[1] == 0):
                    return False
            branch(p, step, node[1], step & 1)
            node[0], node[4], depth = step, 1, depth + 1
            continue
        if not _leaf_holds(p, r, LEAF - step):
            return False
        while depth > 0:
            node = path[depth - 1]
            step = int(node[0])
            if step & 2:
                p.winners[step // 4] = UNKNOWN
            else:
                p.low[step // 4], p.high[step // 4] = node[2], node[3]
            if node[4] == 1:
                node[4] = 2
                branch(p, step, node[1], 1 - (step & 1))
                break
            depth -= 1
        if depth == 0:
            return True
    return False


@kernel
def _leaf_holds(p: Subproblem, r: _Replay, count: int) -> bool:
    if count > min(MAX_CONSTRAINTS, r.step_end - r.step_at, r.weight_end - r.weight_at):
        return False
    constraints = r.steps[r.step_at : r.step_at + count]
    multipliers = r.weights[r.weight_at : r.weight_at + count]
    r.step_at, r.weight_at = r.step_at + count, r.weight_at + count
    if not (may_win_vote(p) and tighten_bounds(p)):
        return True
    for at in range(count):
        known = constraints[at] >= 0 and is_implied(p, constraints[at])
        if not (known and 1e-150 < multipliers[at] < 1e150):
            return False
    rhs = aggregate(p, constraints, multipliers)
    if p.norm != LINF and rhs - conjugate(p, True, p.tight_low, p.tight_high) > p.max_cost:
        return True
    return rhs - conjugate(p, False, p.tight_low, p.tight_high) > 1e-280
