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
    by_values,
)
from standoff._families.side_constraints.problem import Problem, RowProblem
from standoff._families.trees.form import TreeEnsemble
from standoff._families.trees.grid import cost_of, size_under
from standoff._families.trees.solve.solver import TreesSolver
from standoff._families.trees.solve.state import OUT_OF_MEMORY, OUT_OF_TIME
from standoff._search.certificates import NO_PROOF
from standoff._search.task import Brackets, Stop, Task

_GAP = 3e-5  # a proof ends this share under the cheapest flip
# Until there is a witness, a box gets this share of the timeout; the first box three times that.
_DIVE_SHARE = 0.1
_INWARD = 1e-9  # how far a cheapest point keeps within the range of a derived column
_NEARLY_FREE = 1e-250  # a cost that only breaks ties
_NEAR = 1e-4  # a candidate that is off a rule by this share may be mended by rounding
_MOST_BOXES = 100_000


class ConstrainedTreesSolver:
    def __init__(self, form: TreeEnsemble, rules: Rules, workers: Workers) -> None:
        self.trees, self.workers = TreesSolver(form, rules, workers), workers

    def solve(self, task: Task) -> Brackets:
        found, shared = task.no_brackets(), _Shared(self.trees, task)
        found.witness[:] = task.rows

        def work(row: int) -> None:
            started, search = clock(), _Search(shared, row)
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


class _Shared(Problem):
    """What the searches of one task share."""

    def __init__(self, trees: TreesSolver, task: Task) -> None:
        super().__init__(trees.grid, task)
        self.trees, self.asked = trees, task
        self.batch, self.ends = trees.batch(self.task), trees.cell_ends(task)
        # In the search for a cheapest point, a derived column stays out, with the rules on it.
        rules = replace(task.rules, relations=self.relations)
        self.nearest = NearestPoints(replace(task, rules=rules), trees.workers.halt)
        self.on_derived = self.relations.matrix[:, self.quotients.at].any(axis=1)
        self.uncapped = replace(task.rules, max_changes=None)


class _Search:
    def __init__(self, shared: _Shared, row: int) -> None:
        self.shared, self.row, self.task, self.rules = shared, row, shared.asked, shared.asked.rules
        self.problem, self.derived = RowProblem(shared, row), shared.quotients.at
        self.root, self.deadline = Box(self.problem.root), clock() + self.task.timeout
        self.cutoff, self.upper = shared.batch.goal, np.inf  # a cost, and a size
        self.witness: np.ndarray | None = None
        self._stuck: list[tuple[float, Box]] = []  # that no branch helps, each after its last reach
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
            while self._stuck and self._stuck[0][0] > self.cutoff:  # a lower cutoff may close it
                box = self._stuck.pop(0)[1]
                heapq.heappush(waiting, (max(box.inherited, box.proven), next(order), box))
            if self.upper <= (self.task.budget or 0) or not (waiting or dive):
                return self.stop
            if clock() > self.deadline or self.shared.trees.workers.halt[0]:
                return Stop.TIME
        return Stop.MEMORY

    def _explore(self, box: Box) -> list[Box]:
        """Bound a box. Return what is left of it, first the part that holds its candidate."""
        shared, problem, box.is_unfinished = self.shared, self.problem, False
        reach, ends, multipliers = self.cutoff, box.ends.copy(), np.zeros(len(problem.limits))
        if not problem.tighten(reach, ends):
            box.mark_empty(reach, multipliers)
            return []
        matrix, limits = problem.matrix.copy(), np.where(shared.on_derived, np.inf, problem.limits)
        if len(self.derived):
            rules = shared.quotients.rules(problem.ranged, _INWARD)
            matrix[problem.of_box], limits[problem.of_box] = rules
        start = self._cheapest(ends)
        if is_tied := bool(self._broken(start, ends[1], matrix, limits).any()):
            point, found = shared.nearest.find(self.row, ends, matrix, limits)
            if (
                point is None
                and problem.tilt(ends, found, False, shared.trees.search().row) > 1e-270
            ):
                box.mark_empty(reach, found)
                return []
            start = start if point is None else point
            # At the full multipliers a column's cost is flat, and rounding could tilt it too far.
            multipliers = (
                found * (point is not None and self.rules.norm in ("l1", "l2")) * (1 - 1e-8)
            )
        start[self.derived] = shared.quotients.near(start).clip(*ends[:, self.derived])
        if (cells := self._bound(box, reach, ends, multipliers, start)) is None:
            return [box] if box.is_unfinished else []
        candidate = shared.trees.witnesses(self.rules, start[None], cells[None], shared.ends)[0][0]
        real = candidate.copy()  # its derived columns follow from the others
        real[self.derived] = shared.quotients.near(candidate)
        candidate[self.derived] = real[self.derived].clip(*shared.ends[:2, cells[self.derived]])
        is_far = self._broken(real, real, problem.matrix, problem.limits, _NEAR).any()
        if np.allclose(real, candidate, _NEAR, _NEAR**2) and not (is_far and self.upper < np.inf):
            self._offer(candidate, cells)
        if box.proven >= self.cutoff:
            return []
        for k, threshold in self._branches(start, candidate, real, ends, is_tied):
            if ends[0, k] <= threshold < ends[1, k]:
                box.divide(k, threshold)
                return box.parts[:: -1 if candidate[k] > threshold else 1]
        if not box.is_unfinished:
            self._stuck.append((reach, box))
        return [box] if box.is_unfinished else []

    def _bound(
        self, box: Box, reach: float, ends: np.ndarray, multipliers: np.ndarray, start: np.ndarray
    ) -> np.ndarray | None:
        """Have the trees bound a box. Return the cells of its cheapest flip, if one is in reach."""
        grid, batch, row, own = (
            self.shared.grid,
            self.shared.batch,
            self.row,
            self.shared.trees.search().row,
        )
        if not (offset := self.problem.tilt(ends, multipliers, True, own)) >= 0:
            multipliers[:] = 0
            offset = self.problem.tilt(ends, multipliers, True, own)
        if offset >= reach:
            box.mark_bounded(
                reach, multipliers, offset, 0.0, (NO_PROOF[0], np.zeros(len(grid.base)))
            )
            return None
        for k in self.derived.tolist():  # of its free cells, the nearest are tried first
            cells = slice(*grid.cell_starts[k : k + 2])
            places = np.arange(cells.stop - cells.start) - grid.high[cells].searchsorted(start[k])
            own.costs[cells] += _NEARLY_FREE * abs(places)
        seconds = max(self.deadline - clock(), 0.0)
        if self.witness is None and box.tries == 0:
            seconds = min(seconds, self.task.timeout * _DIVE_SHARE * (1 + 2 * (box is self.root)))
        goal = (reach - offset) * (1 + 1e-9 * (offset > 0))
        proof = self.shared.trees.solve_costs(batch, row, goal, seconds)
        tilted = batch.proven[row] if batch.proven[row] > 1e20 * _NEARLY_FREE else 0.0
        box.mark_bounded(reach, multipliers, offset, tilted, proof)
        box.tries, box.is_unfinished = box.tries + 1, batch.ended[row] == OUT_OF_TIME
        self.stop = Stop.MEMORY if batch.ended[row] == OUT_OF_MEMORY else self.stop
        return batch.cells[row].copy() if batch.found[row] and box.proven < self.cutoff else None

    def _cheapest(self, ends: np.ndarray) -> np.ndarray:
        """Return the box's cheapest point, whatever the rules. Its blanks are filled."""
        point = self.shared.nearest.rows[self.row].clip(*ends)
        for members, _ in self.rules.groups:
            if point[members].sum() != 1:
                costs = np.where(ends[1, members] > 0, self.problem.swap_cost[members], np.inf)
                point[members] = np.arange(len(members)) == costs.argmin()
        return point

    def _broken(
        self,
        point: np.ndarray,
        blanks: np.ndarray,
        matrix: np.ndarray,
        limits: np.ndarray,
        share: float = 0.0,
    ) -> np.ndarray:
        """Mark the rules that none of these blanks lifts, and a point breaks by over this share."""
        relations = self.shared.relations
        room = np.maximum(relations.error, share) * (
            abs(matrix) @ abs(point) + abs(limits.clip(max=1e300))
        )
        return (matrix @ point - limits > room) & ~(relations.lifts @ (blanks >= 1))

    def _offer(self, candidate: np.ndarray, cells: np.ndarray) -> None:
        """Keep a candidate that obeys the rules, or can be made to within its cells."""
        rules, shared, own = self.rules, self.shared, self.task.rows[self.row : self.row + 1]
        at = np.flatnonzero(~rules.grouped[: shared.grid.numeric])
        least, most, low, high = shared.ends[:, cells[at]]
        box = np.array([candidate, candidate])
        box[0, at] = np.maximum(self.root.ends[0, at], np.minimum(low, candidate[at]))
        box[1, at] = np.minimum(self.root.ends[1, at], np.maximum(high, candidate[at]))
        held = box.copy()
        held[:, rules.nullable[candidate[rules.flags] > 0]] = held[:, self.derived] = 0
        point = projected(shared.uncapped, own, candidate[None].clip(*held), held[:1], held[1:])
        size, changes = rules.sizes(own, point)[0], rules.changed(own, point).sum()
        values = shared.quotients.values(point)[0].astype(rules.dtype)
        is_kept = np.array_equal(point[0].clip(*held), point[0]) and (least <= most).all()
        is_kept = is_kept and np.array_equal(values.clip(*box[:, self.derived]), values)
        if is_kept and size < self.upper and changes <= (rules.max_changes or np.inf):
            self.upper, self.witness = size, point[0]
            # A budget has put the cutoff just over it, and any flip under that ends the search.
            if self.task.budget is None:
                self.cutoff = size if rules.norm == "l0" else cost_of(size * (1 - _GAP), rules.norm)

    def _branches(
        self,
        start: np.ndarray,
        candidate: np.ndarray,
        real: np.ndarray,
        ends: np.ndarray,
        is_tied: bool,
    ) -> Iterator[tuple[int, float]]:
        """Yield splits, the best first. `is_tied` says that the rules moved the cheapest point."""
        rules, shared, problem = self.rules, self.shared, self.problem
        broken = self._broken(real, real, problem.matrix, problem.limits)
        named = shared.relations.matrix[broken | is_tied].any(axis=0) & (problem.weight > 0)
        sizes = abs(candidate - start) * np.where(rules.grouped, problem.swap_cost, problem.weight)
        yield from by_blanks(shared.relations.lifts[broken])
        if len(self.derived):
            yield from shared.quotients.signs_in_doubt(ends)
            is_apart = (real != candidate) & (real == real.clip(*ends))
            yield from by_moves(rules, shared.grid, 1.0 * is_apart, real, candidate)
        yield from by_moves(rules, shared.grid, sizes * named, start, candidate)
        numbers = shared.relations.matrix.any(axis=0) & ~rules.grouped & (problem.weight > 0)
        yield from by_fractions(numbers & rules.integer, candidate)
        if rules.norm == "l0" or rules.max_changes:
            yield from by_changes(numbers, self.task.rows[self.row], candidate)
        if len(self.derived):
            yield from by_values(numbers & rules.integer, candidate)
