"""Best-first branch and bound over boxes of the columns that the rules name.

In each box, the cheapest point that obeys the rules gives the multipliers. The trees' solver then
finds the cheapest flip by the tilted costs, which is the box's bound. The *candidate* is that
cheapest point, moved into the flip's cells. If it obeys the rules at the cost of the bound, the box
is done. Otherwise the box is split between the two points, where the rules tell them apart.
"""

import heapq
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from standoff._core.clock import clock
from standoff._core.workers import Workers
from standoff._domains.projection import projected
from standoff._domains.rules import Rules
from standoff._families.linear.solve.nearest import NearestPoints
from standoff._families.side_constraints.boxes import Box
from standoff._families.side_constraints.branching import (
    by_blanks,
    by_changes,
    by_fractions,
    by_moves,
)
from standoff._families.side_constraints.problem import (
    fill_tilted_costs,
    lines_of,
    terms_of,
    tighten,
)
from standoff._families.trees.form import TreeEnsemble
from standoff._families.trees.grid import cost_of, size_under
from standoff._families.trees.solve.solver import TreesSolver
from standoff._families.trees.solve.state import OUT_OF_MEMORY, OUT_OF_TIME
from standoff._search.certificates import NO_PROOF
from standoff._search.task import Brackets, Stop, Task

_GAP = 3e-5  # a proof ends this share under the cheapest flip
# Until there is a witness, a box gets this share of the timeout; the first box three times that.
_DIVE_SHARE = 0.1
_MOST_BOXES = 100_000


class ConstrainedTreesSolver:
    def __init__(self, form: TreeEnsemble, rules: Rules, workers: Workers) -> None:
        self.trees, self.workers = TreesSolver(form, rules, workers), workers

    def solve(self, task: Task) -> Brackets:
        found, problem = task.no_brackets(), _Problem(self.trees, task)
        found.witness[:] = task.rows

        def work(row: int) -> None:
            started, search = clock(), _Search(problem, row)
            found.stop[row] = search.run()
            if search.witness is not None:
                found.witness[row], found.found[row] = search.witness, True
            if not task.cautious:
                bound = search.root.bound()
                found.lower[row] = size_under(np.array(bound), task.norm)
                if bound > 0:
                    found.keep_proof(row, search.root.certificate(bound), self.trees.room)
                task.advance(1)
            found.seconds[row] = clock() - started

        self.workers.map(work, range(len(task.rows)))
        return found


class _Problem:
    """What the rows of one task share."""

    def __init__(self, trees: TreesSolver, task: Task) -> None:
        assert task.rules.relations is not None
        self.trees, self.task, self.relations = trees, task, task.rules.relations
        self.batch, self.terms, self.ends = trees.batch(task), terms_of(task), trees.cell_ends(task)
        self.nearest = NearestPoints(task, trees.workers.halt)
        self.uncapped = replace(task.rules, max_changes=None)
        self.sizes = abs(self.relations.matrix)


class _Search:
    def __init__(self, problem: _Problem, row: int) -> None:
        self.problem, self.row, self.task = problem, row, problem.task
        self.rules, self.relations, self.own = (
            self.task.rules,
            problem.relations,
            self.task.rows[row],
        )
        self.grid, inputs = problem.trees.grid, problem.batch.inputs
        self.given = self.grid, inputs, problem.terms, row
        low, high, weight, self.swap_costs = lines_of(inputs, row)
        self.root, self.weight = Box(np.array([low, high])), weight
        self.limits, self.deadline = problem.terms.limits[row], clock() + self.task.timeout
        self.cutoff, self.upper = problem.batch.goal, np.inf  # a cost, and a size
        self.witness: np.ndarray | None = None
        self.stop = Stop.SINGLE if self.rules.dtype == np.float32 else Stop.FINISHED

    def run(self) -> Stop:
        """Dive to a first witness, and from then on take the box with the weakest bound."""
        waiting, order = list[tuple[float, int, Box]](), count()
        dive: Box | None = self.root
        for _ in range(_MOST_BOXES):
            box, dive = dive or heapq.heappop(waiting)[2], None
            for part in self._explore(box) if box.inherited < self.cutoff else ():
                if dive is None and self.witness is None and part is not box:
                    dive = part
                else:
                    heapq.heappush(waiting, (part.inherited, next(order), part))
            if self.upper <= (self.task.budget or 0) or not (waiting or dive):
                return self.stop
            if clock() > self.deadline or self.problem.trees.workers.halt[0]:
                return Stop.TIME
        return Stop.MEMORY

    def _explore(self, box: Box) -> list[Box]:
        """Bound a box. Return what is left of it, first the part that holds its candidate."""
        reach, ends, multipliers = self.cutoff, box.ends.copy(), np.zeros(len(self.limits))
        if not tighten(*self.given, reach, ends):
            box.mark_empty(reach, multipliers)
            return []
        start, box.is_unfinished = self._cheapest(ends), False
        if is_tied := bool(self._excess(start, ends[1]).any()):
            point, found = self.problem.nearest.find(self.row, ends)
            if point is None and self._tilt(ends, found, False) > 1e-270:
                box.mark_empty(reach, found)
                return []
            start = start if point is None else point
            # At the full multipliers a column's cost is flat, and rounding could tilt it too far.
            multipliers = (
                found * (point is not None and self.rules.norm in ("l1", "l2")) * (1 - 1e-8)
            )
        if (cells := self._bound(box, reach, ends, multipliers)) is None:
            return [box] if box.is_unfinished else []
        trees = self.problem.trees
        candidate = trees.witnesses(self.rules, start[None], cells[None], self.problem.ends)[0][0]
        self._offer(candidate, cells)
        if box.proven >= self.cutoff:
            return []
        for k, threshold in self._branches(start, candidate, is_tied):
            if ends[0, k] <= threshold < ends[1, k]:
                box.divide(k, threshold)
                return box.parts[:: -1 if candidate[k] > threshold else 1]
        return [box] if self.cutoff < reach or box.is_unfinished else []

    def _tilt(self, ends: np.ndarray, multipliers: np.ndarray, with_cost: bool) -> float:
        own = self.problem.trees.search().row
        cells = own.costs, own.changes, own.missing
        return fill_tilted_costs(*self.given, ends, multipliers, with_cost, cells)

    def _bound(
        self, box: Box, reach: float, ends: np.ndarray, multipliers: np.ndarray
    ) -> np.ndarray | None:
        """Have the trees bound a box. Return the cells of its cheapest flip, if one is in reach."""
        batch, row, offset = self.problem.batch, self.row, self._tilt(ends, multipliers, True)
        if not offset >= 0:
            multipliers[:] = 0
            offset = self._tilt(ends, multipliers, True)
        if offset >= reach:
            box.mark_bounded(
                reach, multipliers, offset, 0.0, (NO_PROOF[0], np.zeros(len(self.grid.base)))
            )
            return None
        seconds = max(self.deadline - clock(), 0.0)
        if self.witness is None and box.tries == 0:
            seconds = min(seconds, self.task.timeout * _DIVE_SHARE * (1 + 2 * (box is self.root)))
        goal = (reach - offset) * (1 + 1e-9 * (offset > 0))
        proof = self.problem.trees.solve_costs(batch, row, goal, seconds)
        box.mark_bounded(reach, multipliers, offset, batch.proven[row], proof)
        box.tries, box.is_unfinished = box.tries + 1, batch.ended[row] == OUT_OF_TIME
        self.stop = Stop.MEMORY if batch.ended[row] == OUT_OF_MEMORY else self.stop
        return batch.cells[row].copy() if batch.found[row] and box.proven < self.cutoff else None

    def _cheapest(self, ends: np.ndarray) -> np.ndarray:
        """Return the box's cheapest point, whatever the rules. Its blanks are filled."""
        point = self.problem.nearest.rows[self.row].clip(*ends)
        for members, _ in self.rules.groups:
            if point[members].sum() != 1:
                costs = np.where(ends[1, members] > 0, self.swap_costs[members], np.inf)
                point[members] = np.arange(len(members)) == costs.argmin()
        return point

    def _excess(self, point: np.ndarray, blanks: np.ndarray) -> np.ndarray:
        """Return how far a point is over each rule that none of these blanks lifts."""
        relations = self.relations
        over = relations.matrix @ point - self.limits
        room = relations.error * (
            self.problem.sizes @ abs(point) + abs(self.limits.clip(max=1e300))
        )
        return np.where((over > room) & ~(relations.lifts @ (blanks >= 1)), over, 0.0)

    def _offer(self, candidate: np.ndarray, cells: np.ndarray) -> None:
        """Keep a candidate that obeys the rules, or can be made to within its cells."""
        rules, problem, own = self.rules, self.problem, self.own[None]
        is_far = self._excess(candidate, candidate) > 1e-6 * (problem.sizes @ abs(candidate))
        if self.witness is not None and is_far.any():
            return
        at = np.flatnonzero(~rules.grouped[: self.grid.numeric])
        least, most, low, high = problem.ends[:, cells[at]]
        box = np.array([candidate, candidate])
        box[0, at] = np.maximum(self.root.ends[0, at], np.minimum(low, candidate[at]))
        box[1, at] = np.minimum(self.root.ends[1, at], np.maximum(high, candidate[at]))
        box[:, rules.nullable[candidate[rules.flags] > 0]] = 0
        point = projected(problem.uncapped, own, candidate[None], box[:1], box[1:])
        size, changes = rules.sizes(own, point)[0], rules.changed(own, point).sum()
        is_kept = np.array_equal(point[0].clip(*box), point[0]) and (least <= most).all()
        if is_kept and size < self.upper and changes <= (rules.max_changes or np.inf):
            self.upper, self.witness = size, point[0]
            # A budget has put the cutoff just over it, and any flip under that ends the search.
            if self.task.budget is None:
                self.cutoff = size if rules.norm == "l0" else cost_of(size * (1 - _GAP), rules.norm)

    def _branches(
        self, start: np.ndarray, candidate: np.ndarray, is_tied: bool
    ) -> Iterator[tuple[int, float]]:
        """Yield splits, the best first. `is_tied` says that the rules moved the cheapest point."""
        rules, broken = self.rules, self._excess(candidate, candidate) > 0
        named = self.problem.sizes[broken | is_tied].any(axis=0)
        sizes = abs(candidate - start) * np.where(rules.grouped, self.swap_costs, self.weight)
        yield from by_blanks(self.relations.lifts[broken])
        yield from by_moves(rules, self.grid, sizes * named, start, candidate)
        numbers = named & ~rules.grouped
        yield from by_fractions(numbers & rules.integer, candidate)
        if rules.norm == "l0" or rules.max_changes:
            yield from by_changes(numbers, self.own, candidate)
