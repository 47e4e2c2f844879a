"""Replays a tree of boxes on the whole graph. Every leaf must hold no flip within the radius.

For each target class there is one depth-first run of steps, whose weights are given in brackets:

    RADIUS     [cost]                    from here on, only points up to this cost count
    SPLIT      node, flags [threshold]   two boxes follow: up to the threshold, and above it
    PROPAGATE                            narrow the box by the radius and by interval arithmetic
    RELAX      count, nodes [multipliers]    bound the weighted sum of these nodes by a linear one
    PRUNE      [mu]                      the box is empty, or the last such bound is less than the
                                         weighted sum is anywhere in it

A radius may only fall, and a linear bound lasts while the box in which it was made does. Any
splits and any multipliers give a true bound, so none is trusted.
"""

import numpy as np
from numba import int64

from standoff._core.jit import entry, kernel
from standoff._core.structs import pointer_to, read_only, struct
from standoff._core.workers import Workers
from standoff._domains.rules import LINF, Rules
from standoff._families.expressions.check.intervals import (
    Region,
    new_region,
    propagate,
    within_radius,
)
from standoff._families.expressions.check.relaxation import Linear, back_substitute, dual_bound
from standoff._families.expressions.form import ExpressionGraph
from standoff._families.expressions.problem import (
    MISSING_RIGHT,
    PROPAGATE,
    PRUNE,
    RADIUS,
    RELAX,
    RIGHT_FIRST,
    SPLIT,
    Costs,
    Problem,
    most_levels,
)
from standoff._search.certificates import Proof
from standoff._search.task import Task


@struct
class Replay:
    """One thread's working memory. The stack has the second box of each open SPLIT."""

    region: Region
    line: Linear
    halt: np.ndarray
    cursor: np.ndarray  # the next step, and the next weight
    lows: np.ndarray
    highs: np.ndarray
    nans: np.ndarray
    tops: np.ndarray
    empties: np.ndarray


class ExpressionChecker:
    def __init__(self, form: ExpressionGraph, rules: Rules, workers: Workers) -> None:
        self.problem, self.workers = Problem(form, rules), workers

    def holds(self, task: Task, lower: np.ndarray, proofs: list[Proof]) -> np.ndarray:
        def part(rows: slice) -> list[bool]:
            replay, places = self._replay(), range(rows.start, rows.stop)
            return [self._row_holds(replay, task, k, lower[k], proofs[k]) for k in places]

        return np.concatenate(self.workers.map(part, self.workers.slices(len(lower), 16)))

    def _replay(self) -> Replay:
        graph = self.problem.graph
        shape = most_levels(graph) + 1, len(graph.op)
        return Replay(
            region=new_region(graph),
            line=Linear(np.empty(shape[1])),
            halt=self.workers.halt,
            cursor=np.zeros(2, np.int64),
            lows=np.empty(shape),
            highs=np.empty(shape),
            nans=np.empty(shape, np.bool_),
            tops=np.empty((shape[0], len(graph.roots)), np.int32),
            empties=np.empty(shape[0], np.bool_),
        )

    def _row_holds(self, replay: Replay, task: Task, row: int, lower: float, proof: Proof) -> bool:
        problem, region, replay.cursor[:] = self.problem, replay.region, 0
        steps, weights = read_only(proof[0], np.int32), read_only(proof[1])
        (costs, box), radius = problem.of_row(task, row), problem.cost_under(lower)
        if np.isnan(weights).any() or not radius > 1e-290:
            return False
        for target in problem.targets(task, row):
            region.low[:], region.high[:], region.nan[:] = problem.flipping(box, task, row, target)
            region.tops[:] = problem.graph.roots
            if not _refutes(replay, costs, radius, steps, weights):
                return False
        return replay.cursor.tolist() == [len(steps), len(weights)]


@entry
def _refutes(
    replay: Replay, row: Costs, least_radius: float, steps: np.ndarray, weights: np.ndarray
) -> bool:
    """Follow, from the cursor on, the proof that no point of the box is within `least_radius`."""
    p, costs = pointer_to(replay), pointer_to(row)
    r, line, at, used = p.region, p.line, p.cursor[0], p.cursor[1]
    depth, radius, empty = 0, np.inf, False
    relaxed, relaxed_depth = (0, 0, 0), -1  # where its nodes and multipliers are, and their count
    slack = 1 + (r.graph.width + 16) * 2.0**-48  # for the rounding of costs
    while at < len(steps) and not p.halt[0]:
        kind, at = steps[at], at + 1
        if kind == PROPAGATE:
            empty = empty or not (within_radius(r, costs, radius * slack) and propagate(r, costs))
            continue
        if used >= len(weights):
            return False
        weight, used = weights[used], used + 1
        if kind == RADIUS and least_radius <= weight <= radius:
            radius = weight
            empty = empty or not within_radius(r, costs, radius * slack)
        elif kind == SPLIT and at + 2 <= len(steps) and depth < len(p.empties):
            node, flags, at = int64(steps[at]), int64(steps[at + 1]), at + 2
            if not 0 <= node < len(r.low):
                return False
            _save(p, depth)
            _keep(p.lows[depth], p.highs[depth], p.nans[depth], node, weight, flags ^ RIGHT_FIRST)
            _keep(r.low, r.high, r.nan, node, weight, flags)
            p.empties[depth], depth = empty, depth + 1
        elif kind == RELAX and at < len(steps):
            count, at, used = int64(steps[at]), at + 1, used - 1
            if not (0 < count <= len(steps) - at and count <= len(weights) - used):
                return False
            for i in range(len(line.slopes)):
                line.slopes[i] = 0.0
            for j in range(count):
                node = int64(steps[at + j])
                # Not a coordinate: a flag is no column, so the dual bound would miss its slope.
                if not r.graph.width <= node < len(r.low) or line.slopes[node] != 0:
                    return False
                line.slopes[node] = weights[used + j]
            back_substitute(r, line)
            relaxed, relaxed_depth, at, used = (at, used, count), depth, at + count, used + count
        elif kind == PRUNE and 0 <= weight < np.inf:
            if not empty:
                if relaxed_depth < 0 or (weight > 0 and costs.norm == LINF):
                    return False
                least = _least_sum(r, steps[relaxed[0] :], weights[relaxed[1] :], relaxed[2])
                if not dual_bound(r, costs, line, weight, radius * slack) < least:
                    return False
            if depth == 0:
                p.cursor[0], p.cursor[1] = at, used
                return True
            depth -= 1
            _restore(p, depth)
            empty, relaxed_depth = p.empties[depth], relaxed_depth if relaxed_depth <= depth else -1
        else:
            return False
    return False


@kernel
def _save(p: Replay, depth: int) -> None:
    r = p.region
    for i in range(len(r.low)):
        p.lows[depth, i], p.highs[depth, i], p.nans[depth, i] = r.low[i], r.high[i], r.nan[i]
    for tree in range(len(r.tops)):
        p.tops[depth, tree] = r.tops[tree]


@kernel
def _restore(p: Replay, depth: int) -> None:
    r = p.region
    for i in range(len(r.low)):
        r.low[i], r.high[i], r.nan[i] = p.lows[depth, i], p.highs[depth, i], p.nans[depth, i]
    for tree in range(len(r.tops)):
        r.tops[tree] = p.tops[depth, tree]


@kernel
def _least_sum(r: Region, nodes: np.ndarray, multipliers: np.ndarray, count: int) -> float:
    total = magnitude = 0.0
    for j in range(count):
        term = multipliers[j] * (r.low[nodes[j]] if multipliers[j] > 0 else r.high[nodes[j]])
        total, magnitude = total + (-np.inf if r.nan[nodes[j]] else term), magnitude + abs(term)
    return total - magnitude * (count + 2) * 2.0**-52


@kernel
def _keep(
    low: np.ndarray, high: np.ndarray, nan: np.ndarray, node: int, threshold: float, flags: int
) -> None:
    """Keep the part of a box that these flags put first."""
    if flags & RIGHT_FIRST:
        low[node] = max(low[node], np.nextafter(threshold, np.inf))
        high[node] = high[node] if threshold < np.inf else -np.inf
    else:
        high[node] = min(high[node], threshold)
    nan[node] &= (flags & RIGHT_FIRST != 0) == (flags & MISSING_RIGHT != 0)
