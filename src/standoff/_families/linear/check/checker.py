"""Re-proving a `LinearModel` bound, trusting none of its proof's numbers (`_families/linear/subproblem.py`)."""

import numpy as np

from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to, struct
from standoff._core.workers import Workers
from standoff._domains.rules import L0, LINF, Rules
from standoff._families.linear.form import LinearModel
from standoff._families.linear.prices import best_profit, narrow, set_radius, split
from standoff._families.linear.subproblem import (
    LEAF,
    MAX_CONSTRAINTS,
    Contest,
    add_up,
    as_one_wall,
    is_rival,
    is_wall,
    load,
    may_win,
    open_box,
)
from standoff._families.linear.variables import LinearScores
from standoff._search.certificates import Proof, joined
from standoff._search.linear_gain import gains_less
from standoff._search.task import UNKNOWN, Task


class LinearChecker:
    def __init__(self, form: LinearModel, rules: Rules, workers: Workers) -> None:
        self.scores, self.workers = LinearScores(form, rules), workers

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        """Say for each row whether its proof shows that no change under `lower` flips it."""
        holds = np.zeros(len(lower), np.bool_)

        def block(rows: slice) -> None:
            contest = self.scores.contest(task.part(rows))
            steps, step_starts, weights, weight_starts = joined(proofs[rows])
            path, seen = np.empty((np.diff(step_starts).max(), 5)), np.empty(contest.classes, bool)
            replay = _Replay(steps, step_starts, weights, weight_starts, path, seen)
            _replay_all(contest, replay, lower[rows].copy(), holds[rows])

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
def _replay_all(contest: Contest, replay: _Replay, lower: np.ndarray, holds: np.ndarray) -> None:
    c, r = pointer_to(contest), pointer_to(replay)
    for row in range(len(lower)):
        load(c, row)
        set_radius(c, lower[row])
        r.step_at, r.step_end = r.step_starts[row], r.step_starts[row + 1]
        r.weight_at, r.weight_end = r.weight_starts[row], r.weight_starts[row + 1]
        holds[row] = _trees_hold(c, r) if r.step_at < r.step_end else _lone_walls_hold(c)


@kernel
def _lone_walls_hold(c: Contest) -> bool:
    open_box(c)
    for rival in range(c.classes):
        c.rival = rival
        if not is_rival(c, rival):
            continue
        if len(c.pairs) or len(c.low) > len(c.scale):
            return False
        need = as_one_wall(c)
        if c.norm == L0 or c.radius == np.inf:
            if not _greatest_gains(c) < need:
                return False
        elif not gains_less(c.pull, need, c.radius, c.norm, c.near_low, c.near_high):
            return False
    return True


@kernel
def _greatest_gains(c: Contest) -> float:
    """Add up the gains of as many columns as the radius allows, each moved to its bound."""
    gains, total = c.point, 0.0
    for k in range(len(gains)):
        room = c.near_high[k] if c.pull[k] > 0 else c.near_low[k]
        gains[k] = c.pull[k] * room if c.pull[k] != 0 else 0.0
        total += gains[k]
    if c.allowance >= len(gains):
        return total
    total = 0.0
    for _ in range(int(c.allowance)):
        best = 0
        for k in range(len(gains)):
            best = k if gains[k] > gains[best] else best
        total, gains[best] = total + gains[best], 0.0
    return total


@kernel
def _trees_hold(c: Contest, r: _Replay) -> bool:
    for other in range(c.classes):
        r.seen[other] = False
    while r.step_at < r.step_end:
        c.rival, r.step_at = r.steps[r.step_at], r.step_at + 1
        if not (0 <= c.rival < c.classes and _tree_holds(c, r)):
            return False
        r.seen[c.rival] = True
    missing = 0
    for other in range(c.classes):
        missing += is_rival(c, other) and not r.seen[other]
    return missing == 0


@kernel
def _tree_holds(c: Contest, r: _Replay) -> bool:
    open_box(c)
    path, depth = r.path, 0
    while r.step_at < r.step_end:
        step, r.step_at = r.steps[r.step_at], r.step_at + 1
        if step > LEAF:
            at, frame = step // 4, path[depth]
            if step & 2:
                if at >= len(c.winners) or c.winners[at] != UNKNOWN:
                    return False
                c.winners[at] = step & 1
            else:
                if at >= len(c.low) or r.weight_at == r.weight_end:
                    return False
                frame[1], frame[2], frame[3] = r.weights[r.weight_at], c.low[at], c.high[at]
                r.weight_at += 1
                if not (abs(frame[1]) < 1e300 if at < len(c.scale) else frame[1] == 0):
                    return False
                split(c, at, frame[1], step & 1)
            frame[0], frame[4], depth = step, 1, depth + 1
            continue
        if not _leaf_holds(c, r, LEAF - step):
            return False
        while depth > 0:
            frame = path[depth - 1]
            step, again = int(frame[0]), frame[4] == 1
            at, frame[4] = step // 4, 2
            if step & 2:
                c.winners[at] = 1 - (step & 1) if again else UNKNOWN
            else:
                c.low[at], c.high[at] = frame[2], frame[3]
                if again:
                    split(c, at, frame[1], 1 - (step & 1))
            if again:
                break
            depth -= 1
        if depth == 0:
            return True
    return False


@kernel
def _leaf_holds(c: Contest, r: _Replay, count: int) -> bool:
    if count > min(MAX_CONSTRAINTS, r.step_end - r.step_at, r.weight_end - r.weight_at):
        return False
    walls = r.steps[r.step_at : r.step_at + count]
    weights = r.weights[r.weight_at : r.weight_at + count]
    r.step_at, r.weight_at = r.step_at + count, r.weight_at + count
    if not (may_win(c) and narrow(c)):
        return True
    for at in range(count):
        known = 0 <= walls[at] < c.classes + len(c.winners) and is_wall(c, walls[at])
        if not (known and 1e-150 < weights[at] < 1e150):
            return False
    need = add_up(c, walls, weights)
    if c.norm != LINF and need - best_profit(c, True, c.near_low, c.near_high) > c.allowance:
        return True
    return need - best_profit(c, False, c.near_low, c.near_high) > 1e-280
